"""What a pasted terminal shows besides a report: the load, failed runs and interim reports."""

import json
import re

import pytest

from sealbench.tools import FORMATS
from sealbench.tools.figures import UnreadableError
from support.load_outputs import OWN, only_reading, own

QUIET = "GET: 1000.00 requests per second\n"


def read(tool, text):
    return [reading for run in FORMATS[tool].read(text) for reading in run]


def scenario(file, command):
    return read(file.partition(".")[0], f"{command}\n{own(file)}")[0].measurement.scenario


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("$ taskset -c 3 redis-benchmark -q", "get"),
        ("$ docker run -d -P --name redis-benchmark img redis-benchmark -P16 -q", "get/pipeline=16"),
        ("$ ssh -c aes -p 22 lab 'redis-benchmark -q -r 500' | tee -c 9", "get/keys=500"),
        (
            "$ redis-benchmark --tls \\\n  -a hunter2 -d 64 -c 8 2>&1 # -P 4",
            "get/connections=8/value_size=64/tls=true",
        ),
        ("$ redis-benchmark -P 16\n$ redis-benchmark", "get"),
        ("$ redis-benchmark -d $SIZE --future-option 7", "get/future_option=7"),
    ],
)
def test_only_the_tools_own_options_name_the_load(command, name):
    assert only_reading("redis-benchmark", f"{command}\n{QUIET}").measurement.scenario == name


def test_a_loop_over_a_setting_that_no_report_shows_is_refused():
    with pytest.raises(UnreadableError, match=r"value_size as \$d"):
        read("redis-benchmark", f"$ for d in 1 9; do redis-benchmark -d $d -q; done\n{QUIET * 2}")


@pytest.mark.parametrize(
    ("file", "command", "same", "other"),
    [
        ("wrk.txt", "wrk {} http://a/", "-d9s -H 'Authorization: Bearer x'", "-s post.lua"),
        ("wrk.txt", "wrk {} http://a/", "--timeout 9s", "-H 'Connection: close'"),
        ("wrk2.txt", "setarch -R wrk {} -R 50 http://a/", "-L", "--script=post.lua"),
        ("memtier_benchmark.txt", "memtier_benchmark -x 1 {}", "-s lab --data-size=32", "--pipeline 8"),
        ("memtier_benchmark.txt", "memtier_benchmark -x 1 {}", "--hide-histogram", "--key-pattern=G:G"),
        ("vegeta.txt", "echo GET http://a/ | vegeta attack -rate=100 {}", "-duration 1s", "-keepalive=false"),
        ("vegeta.txt", "echo GET http://a/{} | vegeta attack -rate=100", " ", "large"),
    ],
)
def test_a_setting_is_in_the_name_if_it_changes_the_load(file, command, same, other):
    plain, alike, unlike = (scenario(file, "$ " + command.format(each)) for each in ("", same, other))
    assert plain == alike != unlike


def test_a_query_is_part_of_the_load():
    texts = (re.sub(r"(test @ \S+)", rf"\1?size={size}", own("wrk.txt")) for size in (1, 999))
    assert len({only_reading("wrk", text).measurement.scenario for text in texts}) == 2


@pytest.mark.parametrize(("writes", "reads", "ratio"), [(500, 500, "1:1"), (701, 299, "7:3"), (9, 0, "1:0")])
def test_memtiers_table_shows_its_ratio(writes, reads, ratio):
    text = re.sub(r"(Sets +)\S+", rf"\g<1>{writes}", own("memtier_benchmark.txt"))
    text = re.sub(r"(Gets +)\S+", rf"\g<1>{reads}", text)
    assert only_reading("memtier_benchmark", text).measurement.parameters["ratio"] == ratio


def udp_report(size, datagrams):
    """Rounded to three digits, as iperf3 prints."""

    def amount(value, step):
        power = max(power for power in range(4) if value >= step**power)
        value /= step**power
        return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {' KMG'[power].strip()}"

    sent = size * datagrams
    row = f"[  5] 0.00-10.00 sec {amount(sent, 1024)}Bytes {amount(sent * 0.8, 1000)}bits/sec"
    rows = (f"{row} 0.010 ms 0/{datagrams} (0%) {side}\n" for side in ("sender", "receiver"))
    return "Connecting to host a, port 5201\n" + "".join(rows)


@pytest.mark.parametrize("size", [64, 128, 256, 512, 1000, 1024, 1400, 1448, 1460, 8192])
def test_iperf3s_text_shows_the_size_of_its_datagrams(size):
    readings = (only_reading("iperf3", udp_report(size, count)) for count in range(9_001, 3_000_000, 9_973))
    assert {each.measurement.parameters["message_size"] for each in readings} == {size}


def test_a_run_that_both_ends_of_iperf3_show_is_one_run():
    client = udp_report(64, 9000).replace("5201\n", "5201\n[  5] local a port 9 connected to a port 5201\n")
    server = "Accepted connection from a, port 8\n[  5] local a port 5201 connected to a port 9\n"
    server += client.splitlines()[-1] + "\niperf3: interrupt - the server has terminated\n"
    for text in (client + server, f"{client}Server output:\n{server}", server):
        assert only_reading("iperf3", text).problems == ()


@pytest.mark.parametrize(
    ("tool", "good", "failure"),
    [
        ("wrk", own("wrk.txt"), "unable to resolve lab:http Name or service not known"),
        ("wrk2", own("wrk2.txt"), "unable to connect to lab:80 Connection refused"),
        ("redis-benchmark", QUIET, "Could not connect to Redis at lab:6379: Connection refused"),
        ("memtier_benchmark", own("memtier_benchmark.txt"), "error: failed to prepare thread 0 for test."),
        ("iperf3", udp_report(64, 9000), "iperf3: error - unable to connect to server: Connection refused"),
    ],
    ids=lambda value: value[:12],
)
def test_a_run_that_could_not_start_is_kept_as_invalid_beside_the_others(tool, good, failure):
    for text in (f"{failure}\n{good}{good}", f"{good}{failure}\n{good}", f"{good}{good}{failure}\n"):
        assert sorted(bool(each.problems) for each in read(tool, text)) == [False, False, True]


def test_errors_that_were_saved_after_memtiers_table_count_against_it():
    text = own("memtier_benchmark.txt") + "server a:1 handle error response: -NOAUTH\n"
    assert "NOAUTH" in only_reading("memtier_benchmark", text).problems[0]


@pytest.mark.parametrize("text", ['"nginx","1200.00"', "nginx: 1200.00 requests per second"])
def test_a_likeness_is_not_redis_benchmark(text):
    assert read("redis-benchmark", text) == []


@pytest.mark.parametrize(
    "text", ["SET,96.42", '"op","ms"\n"SET","1.25"', "test,rps_k\nGET,1.25", '"GET","0.431"']
)
def test_rows_that_could_hold_anything_say_what_would_settle_it(text):
    with pytest.raises(UnreadableError, match="test,rps"):
        read("redis-benchmark", text)


def test_vegetas_interim_reports_are_no_runs():
    final = json.loads(own("vegeta.json"))
    interim = final | {"requests": 50, "status_codes": {"200": 50}}
    other = final | {"earliest": "another time"}
    found = read("vegeta", "\n".join(map(json.dumps, (interim, final, other))))
    assert [each.value("requests") for each in found] == [100, 100]


@pytest.mark.parametrize(
    ("pattern", "replacement", "flag"),
    [
        (r"4 connections", "400 connections", "unanswered-connections"),
        (r"(Req/Sec +(\S+) +)\S+", r"\1\2", "unsteady"),
    ],
)
def test_an_imported_run_is_flagged_by_what_its_text_shows(pattern, replacement, flag):
    assert only_reading("wrk", own("wrk.txt")).measurement.flags == ()
    assert only_reading("wrk", re.sub(pattern, replacement, own("wrk.txt"))).measurement.flags == (flag,)


@pytest.mark.parametrize(("last", "flags"), [(900, ()), (10, ("unsteady",))])
def test_a_collapse_shows_in_each_tools_progress(last, flags):
    rates = [1000] * 5 + [last] * 5
    redis = "".join(f"GET: rps={rate}.0 (overall: 500.0) avg_msec=1\n" for rate in rates) + QUIET
    memtier = json.loads(own("memtier_benchmark.json"))
    memtier["ALL STATS"]["Totals"]["Time-Serie"] = {str(n): {"Count": rate} for n, rate in enumerate(rates)}
    lines = "".join(
        f"[  5] {n}.00-{n + 1}.00 sec 1 MBytes {rate} Mbits/sec\n" for n, rate in enumerate(rates)
    )
    texts = {
        "redis-benchmark": redis,
        "memtier_benchmark": json.dumps(memtier),
        "iperf3": udp_report(64, 9000).replace("5201\n", f"5201\n{lines}"),
    }
    assert {
        tool: only_reading(tool, text).measurement.flags for tool, text in texts.items()
    } == dict.fromkeys(texts, flags)


def test_a_fio_job_that_failed_before_any_report_is_an_invalid_run():
    text = (OWN.parent / "benchmark_outputs/fio.two-runs-and-a-failure.txt").read_text()
    small, large, failed = (reading for (reading,) in FORMATS["fio"].read(text))
    assert "/bs=4k/" in small.measurement.scenario
    assert "/bs=64k/" in large.measurement.scenario
    assert (small.problems, failed.problems) == ((), ("a job failed: No such file or directory",))
