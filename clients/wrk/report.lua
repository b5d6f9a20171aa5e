-- Adds a finer latency distribution to wrk.

dofile("/usr/share/wrk/requests.lua")

function done(summary, latency, requests)
  for _, rank in ipairs({ 1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 90, 95, 97.5, 99, 99.5, 99.9, 99.99 }) do
    -- wrk gives 0 for a rank that rounds past its last sample.
    local value = latency:percentile(rank)
    io.write(string.format("percentile %.3f %d\n", rank, value > 0 and value or latency.max))
  end
  io.write(string.format("percentile 100.000 %d\n", latency.max))
  -- A slow and a fast one of the rates that each thread notes ten times a second.
  local fast = requests:percentile(95)
  io.write(string.format("rates %d %d\n", requests:percentile(10), fast > 0 and fast or requests.max))
end
