"""An image finds what `docker run --user` would give it, as far as each runtime allows."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomli_w
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sealbench.build.compiler import compile_program
from sealbench.model.target import Target
from sealbench.model.workload import Workload
from sealbench.runtimes.base import BASE_ENVIRONMENT, Program
from sealbench.runtimes.container import as_in_container
from support.cli import RUNNER, runner, trials_in, write_workload
from support.runtimes import needs_gramine, needs_unikraft
from support.sweeps import console_of

FILES = {
    "etc/passwd": "nobody:x:65534:65534::/nonexistent:/bin/false\napp:x:1000:1000::/home/app:/bin/false",
    "etc/group": "app:x:1000:\naudio:x:29:other,app\nvideo:x:44:apple\nssl:x:103:app",
    "etc/hostname": "the-builder\n",
    "opt/hosts": "10.1.2.3 database",
    "home/app/.local/module": "installed",
    "tmp/conf/settings": "set",
    "tmp/seed": "sown",
}
EVERYWHERE = {
    "localhost": "127.0.0.1",
    "database": "10.1.2.3",
    "/etc/hostname": "sealbench",
    "HOME": "/home/app",
    "module": "installed",
    "settings": "set",
    "seed": "sown",
    "folder": "/absent/so far",
    **{f"writes {folder}": "yes" for folder in ("HOME", ".", "/tmp", "/tmp/empty")},
}
FIELDS = ["", "app", "1000", "65534", "/", "/..", "/" + "x" * 300, "9" * 30, "-1", "a\0b", "\r", "²"]
LOGS = ("/dev/stdout", "/dev/stderr", "/proc/self/fd/1", "/proc/1/fd/1", "/proc/1/fd/2")
ON_LINUX = {
    "name": "sealbench",
    "writes /dev/shm": "yes",
    "writes /etc": "no",
    "first's root": "own",
    "first's environment": "",
    **{f"logs {path}": "yes" for path in LOGS},
}


def lay_out(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    (tree / "tmp").mkdir(exist_ok=True)
    return tree


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    tree = lay_out(folder / "tree", FILES)
    (tree / "tmp/empty").mkdir()
    (tree / "etc/hosts").symlink_to("/opt/hosts")
    compile_program(Path(__file__).parent, ["surroundings.c"], [], tree / "bin/surroundings")
    described = {
        "description": "Looks around",
        "category": "cpu",
        "command": ["/bin/surroundings"],
        "user": "1000:1000",
        "workdir": "/absent/so far",
        "root": {"image": str(tree), "keep": ["/bin", "/etc", "/home", "/tmp"]},
        "scenarios": {"look": {"timeout": 60}},
    }
    return write_workload(folder, "around", tomli_w.dumps(described))


def seen(workload, target, out, prefix=()):
    flags = ("--workload", workload, "--target", target, "--rounds", 1, "--out", out)
    done = runner("sweep", *flags, program=[*prefix, *RUNNER])
    assert done.status == 0, done.err
    (trial,) = trials_in(out)
    return dict(re.findall(r"<(.*?)=(.*)>", console_of(out, trial)))


@pytest.mark.system
@pytest.mark.parametrize(
    "target",
    [
        "native",
        "sealed+stock-kernel",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("microvm", "vm")),
    ],
)
def test_linux_gives_all_of_it(workload, target, tmp_path):
    found = seen(workload, target, tmp_path / "out")
    # That of its network card, so that a server which binds to its own name is reached.
    assert re.fullmatch(r"198\.18\.0\.\d+", address := found.pop("name resolves"))
    assert found == EVERYWHERE | ON_LINUX | {"HOSTNAME resolves": address, "groups": "29,103,"}


@pytest.mark.system
def test_an_ordinary_user_gives_all_but_further_groups(workload, tmp_path):
    found = seen(workload, "native", tmp_path / "out", ("unshare", "--map-user=1001", "--map-group=1001"))
    assert found.items() >= (EVERYWHERE | ON_LINUX).items()
    assert found["name resolves"].startswith("198.18.0.")


@pytest.mark.system
@needs_gramine
def test_gramine_gives_the_files_the_names_and_the_logs(workload, tmp_path):
    found = seen(workload, "gramine", tmp_path / "out")
    assert found.items() >= (EVERYWHERE | {f"logs {path}": "yes" for path in LOGS}).items()
    assert (found["name resolves"], found["HOSTNAME resolves"]) == ("127.0.0.1", "0.0.0.0")
    assert found["writes /dev/shm"] == "yes"


@pytest.mark.system
@needs_unikraft
def test_unikraft_gives_the_files_and_the_names(workload, tmp_path):
    found = seen(workload, "unikraft", tmp_path / "out")
    assert found.items() >= EVERYWHERE.items()
    assert (found["name resolves"], found["HOSTNAME resolves"]) == ("0.0.0.0", "0.0.0.0")


def contained(tree, *, image="an image", **keys):
    described = {"name": "w", "folder": tree, "description": "", "category": "cpu", "command": ["/p"]}
    workload = Workload(**described, root={"image": image}, scenarios={"s": {}}, **keys)
    program = Program(workload, Target("native"), ("/p",), BASE_ENVIRONMENT | workload.environment, 1, 1)
    return as_in_container(SimpleNamespace(path=tree, file=lambda path: tree / path.lstrip("/")), program)


@pytest.mark.parametrize(
    ("keys", "home", "groups"),
    [
        ({"user": "1000:1000"}, "/home/app", (29, 103)),
        ({"user": "1000:44"}, "/home/app", ()),
        ({"user": "1000", "environment": {"HOME": "/opt"}}, "/opt", (29, 103)),
        ({"user": "1000", "environment": {"HOME": ""}}, "/home/app", (29, 103)),
        ({"user": "4321:0"}, "/", ()),
        ({"user": "4321", "image": None}, "/tmp", ()),
        ({"user": "65534"}, "/nonexistent", ()),
        ({}, "/tmp", ()),
    ],
)
def test_the_home_and_the_groups_are_the_users(tmp_path, keys, home, groups):
    program = contained(lay_out(tmp_path, FILES), **keys)
    assert (program.environment["HOME"], program.groups) == (home, groups)
    assert ("HOSTNAME" in program.environment) == ("image" not in keys)


@seed(23)
@settings(max_examples=60, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(FIELDS), max_size=8).map(":".join), max_size=4).map("\n".join))
def test_no_account_file_keeps_an_image_from_starting(tmp_path_factory, text):
    tree = lay_out(tmp_path_factory.mktemp("tree"), {"etc/passwd": text, "etc/group": text})
    for keys in ({}, {"user": "1000"}):
        program = contained(tree, **keys)
        assert program.environment["HOME"]
        assert "\0" not in program.environment["HOME"]
        assert set(program.groups) <= {1000, 65534}
        assert program.also_writable == ()


def test_a_value_with_a_nul_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold a NUL"):
        contained(tmp_path, environment={"A": "one\0B=two"})


def test_a_folder_is_copied_once_and_a_large_one_only_on_request(tmp_path):
    tree = lay_out(tmp_path, FILES)
    assert list(contained(tree, user="1000", workdir="/home/app/.local").writable) == ["/home/app", "/tmp"]
    assert contained(tree, user="1000", writable={"/home": "disk"}).also_writable == ("/tmp",)
    with (tree / "home/app/model").open("wb") as model:
        model.truncate(65 << 20)
    assert contained(tree, user="1000").also_writable == ("/tmp",)
