-- For wrk and wrk2. Standard input may hold whole requests, one on each line in hexadecimal, which are sent
-- in turn. The one argument is the pipeline depth.

local input

function setup(thread)
  input = input or io.read("*a")
  thread:set("cycle", input)
end

function init(args)
  local depth, requests, batches = tonumber(args[1]), {}, {}
  for line in cycle:gmatch("%x+") do
    requests[#requests + 1] = line:gsub("..", function(byte) return string.char(tonumber(byte, 16)) end)
  end
  -- Defining request() makes wrk call into Lua for every request, so do it only when needed.
  if #requests == 0 and depth == 1 then return end
  requests[1] = requests[1] or wrk.format()
  for turn = 1, #requests do
    local batch = {}
    for place = 1, depth do batch[place] = requests[((turn - 1) * depth + place - 1) % #requests + 1] end
    batches[turn] = table.concat(batch)
  end
  local turn = 0
  request = function()
    turn = turn % #batches + 1
    return batches[turn]
  end
end
