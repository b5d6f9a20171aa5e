"""What a runtime's file may say, and what it is told otherwise."""

import codecs

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from sealbench.runtimes import runtime_class
from sealbench.runtimes.declared.address import parse_address
from sealbench.runtimes.declared.catalog import read_runtime_file
from sealbench.runtimes.declared.spec import filled
from support.own_runtimes import ELSEWHERE
from support.sweeps import TRICKS

BUNDLE = {"takes": "bundle", "start": ["run", "{bundle}"], "stop": ["end", "{name}"]}
TEE = {"approach": "VM-based", "tees": {"snp": {}}}


@pytest.fixture(autouse=True)
def at_the_desk(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"strat": []}, "unknown key 'strat' (did you mean 'start'?"),
        ({"start": "run {bundle}"}, "write its words as a list"),
        ({"start": ["run", "{bundel}"]}, "no placeholder {bundel}: did you mean 'bundle'?"),
        ({"start": ["run", "{bundle}", "{disk}"]}, "no placeholder {disk}"),
        ({"start": ["run"]}, "no command is given what it takes: pass {bundle}"),
        ({"start": ["/bin/bash", "-ec", "run {bundle}"]}, "a shell would read a value as code"),
        ({"start": ["./up.sh", "{bundle}"]}, "list a script of yours in `files`"),
        ({"start": []}, "no command is given what it takes"),
        ({"stop": None}, "key 'stop' is missing"),
        ({"files": ["../up.sh"]}, "is not in this file's folder"),
        ({"start": ["{packages}/usr/bin/run", "{bundle}"]}, "no placeholder {packages}"),
        ({"packages": ["run"], "version": ["{packages}/usr/bin/run"]}, "'version' has no placeholder"),
        ({"packages": ["--yes"]}, "is not the name of a Debian package"),
        ({"files": ["up.sh"]}, "there is no file 'up.sh'"),
        (
            {"stop": ["end", "{address}"], "address": {"pattern": "(.*)"}},
            "'stop' has no placeholder {address}",
        ),
        ({"address": {"pattern": ".*"}}, "must have one group"),
        ({"address": "example.org:80"}, "no IPv4 address"),
        ({"parameters": {"name": "x"}}, "sealbench's own placeholder"),
        ({"parameters": {"flag": "--id={name}"}}, "not searched for placeholders"),
        ({"parameters": {"flag": True}}, "write text in quotes"),
        ({"parameters": {"more": ["a"]}, "stop": ["end", "x{more}"]}, "must be a word of its own"),
        ({"takes": "disk", "start": ["{run_sh}"]}, "a disk needs its 'guest'"),
        ({"takes": "disk", "start": ["{run_sh}"], "guest": "native"}, "write sealed"),
        ({"takes": "disk", "start": ["{run_sh}"], "guest": "vm", "format": "aws"}, "no placeholder {run_sh}"),
        (TEE, "a TEE needs proof"),
        (TEE | {"evidence": {"command": ["cat", "old.bin"]}}, "must be given {nonce}"),
        (TEE | {"evidence": {"host": True}}, "remove [tees]"),
        (TEE | {"evidence": {"port": 7777}}, "a container has no report port"),
        (TEE | {"evidence": {"port": 7777, "host": True}}, "give one of"),
        (TEE | {"tees": {"sev": {}}}, "give reports: snp or tdx"),
        (
            {"tees": {"snp": {"size": "c"}}, "evidence": {"command": ["ask", "{nonce}"]}},
            "value for the plain twin",
        ),
        ({"tees": {"snp": {}}, "evidence": {"command": ["ask", "{nonce}"]}}, "needs its 'approach'"),
    ],
)
def test_a_fault_is_named_with_its_file(desk, keys, told):
    file = desk.declare("mine", **{key: value for key, value in (BUNDLE | keys).items() if value is not None})
    with pytest.raises(SealbenchError) as refusal:
        runtime_class(Target("mine"))
    assert str(refusal.value).startswith(str(file))
    assert told in str(refusal.value)


@pytest.mark.parametrize("name", ["native", "sealed", "runc", "gvisor"])
def test_it_cannot_take_a_built_in_name(desk, name):
    desk.declare(name, **BUNDLE)
    with pytest.raises(SealbenchError, match="one of sealbench's own runtimes"):
        runtime_class(Target(name))


def test_a_tee_that_the_file_does_not_offer_is_refused(desk):
    desk.declare("mine", **BUNDLE)
    with pytest.raises(SealbenchError, match=r"mine does not run under snp.*\[evidence\]"):
        runtime_class(Target("mine", "snp"))


def test_the_digest_follows_what_it_says_and_its_helpers_and_not_how_it_was_saved(desk):
    (helper := desk.folder / "runtimes/up.sh").write_text("one")
    file = desk.declare("mine", **BUNDLE, files=["up.sh"])
    first, text = read_runtime_file(file).digest, file.read_text()
    file.write_bytes(codecs.BOM_UTF16_LE + f"# Mine\n{text}".replace("\n", " \r\n").encode("utf-16-le"))
    assert read_runtime_file(file).digest == first
    helper.write_text("two")
    second = read_runtime_file(file).digest
    file.write_text(text.replace('"run"', '"walk"'))
    assert len({first, second, read_runtime_file(file).digest}) == 3


def test_a_file_among_results_is_not_read(desk):
    desk.declare("mine", **BUNDLE)
    for name in ("sweep.json", "trials.jsonl"):
        (desk.folder / name).touch()
    with pytest.raises(SealbenchError, match="anybody may have written"):
        runtime_class(Target("mine"))


@seed(25)
@settings(max_examples=100, deadline=None, database=None)
@given(st.text(), st.lists(st.text(), max_size=3).map(tuple))
def test_a_value_stays_text_in_its_own_argument(text, items):
    words = filled(["run", "--id={a}", "{b}", "${a}", "{{a}}", "%{a}", "{.a}"], {"a": text, "b": items})
    assert words == ["run", f"--id={text}", *items, "${a}", "{{a}}", "%{a}", "{.a}"]


@pytest.mark.parametrize(
    "text",
    ["", "None", "10.0.0", "10.0.0.1:0", "10.0.0.1:65536", "010.0.0.1", "10.0.0.1 10.0.0.2", "0.0.0.0"],
)
def test_nonsense_is_no_address(text):
    with pytest.raises(ValueError, match="no IPv4 address"):
        parse_address(text)


@seed(25)
@settings(max_examples=100, deadline=None, database=None)
@given(st.ip_addresses(v=4) | st.ip_addresses(network="169.254.0.0/16"), st.integers(1, 65535))
def test_an_address_is_read_unless_no_server_can_have_it(ip, port):
    if ip.is_link_local or ip.packed[0] == 0 or ip.packed[0] >= 224:
        with pytest.raises(ValueError, match="no IPv4 address"):
            parse_address(f"{ip}:{port}")
    else:
        assert parse_address(f" {ip}:{port}\n") == (str(ip), port)


@pytest.mark.system
def test_what_it_cannot_run_is_refused_by_name(desk):
    desk.declare("service", **ELSEWHERE)
    desk.declare("picture", takes="image", start=["true", "{image}"], stop=[], address="127.0.0.1:9")
    desk.declare("absent", **BUNDLE | {"start": ["no-such-program", "{bundle}"]})
    desk.sweep(f"{TRICKS},fio", "service,picture,absent", status=2)
    assert "service cannot run tricks, fio: it takes nothing from sealbench" in desk.said
    assert "picture cannot run tricks: it shows that it has ended only by its output" in desk.said
    assert "picture cannot run fio: it needs disk, and only a bundle" in desk.said
    assert "the host lacks the program 'no-such-program'" in desk.said


@pytest.mark.system
def test_list_and_doctor_show_them_and_a_bare_sweep_runs_none(desk):
    desk.declare("service", **ELSEWHERE)
    desk.declare("broken", takes="all")
    cells = desk.runner("list", "hello", "--json").json["cells"]
    assert {"service", "runc", "gvisor"} <= {cell["target"] for cell in cells}
    checks = {check["name"]: check for check in desk.runner("doctor", "--json").json["checks"]}
    assert (checks["service"]["ok"], checks["file of broken"]["ok"]) == (True, False)
    planned = desk.runner("sweep", "--workload", "hello", "--dry-run")
    assert (planned.status, "service" in planned.out, "native" in planned.out) == (0, False, True)


@pytest.mark.system
def test_a_refusal_for_want_of_a_tee_points_to_the_cloud(desk):
    desk.sweep(TRICKS, "runc:tdx", status=2)
    assert "no sign of being a tdx guest" in desk.said
    assert "docs/how-to/cloud-vms.md" in desk.said
