"""The commands in the README and the manual, as they stand there.

Whatever reads results is run on the example, and a sweep as a dry run. The commands that build or start
something have tests of their own, so here only their flags are parsed.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from sealbench.cli import app
from sealbench.model.catalog import DATA
from sealbench.model.trial import Conditions
from sealbench.store import ResultsFolder
from support.trials import measured, rate, series, trial, write_folder

PAGES = [DATA / "README.md", *sorted(DATA.glob("docs/**/*.md"))]
ONLY_PARSED = {
    "clean",
    "doctor",
    "image",
    "leak-check",
    "list",
    "new-workload",
    "setup",
    "tcb",
    "tune",
    "--resume",
    "--repeat",
}
# Those that the pages in docs/how-to/ write.
OWN_WORKLOADS = dict.fromkeys(("shop", "store", "market"), "--server") | dict.fromkeys(
    ("sorter", "nap", "squeeze")
)
FOLDERS = ["example", "one", "first", "sorter", "pair", "cloud", "stack", "any", "any/shards/1"]
HOSTS = ["lab1", "plain", "cvm", "encrypted", "sealed"]


def lines_of(program):
    pattern = rf"^ *(?:[A-Z_]+=\S+ )?(?:\.venv/bin/)?{program} ([a-z-].*?)(?:  .*| # .*)?$"
    for page in PAGES:
        code = re.findall(r"^    .*$|^```sh\n[^`]*```", page.read_text(), re.MULTILINE)
        for line in re.findall(pattern, "\n".join(code), re.MULTILINE):
            yield pytest.param(
                re.sub(r"[][]", "", line).replace("DIR", "results/any"), id=f"{page.stem}: {line}"
            )


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DATA / "docs" / page).read_text(), re.DOTALL)[1]


def run(*arguments):
    return app(list(arguments), standalone_mode=False)


def invent_what_the_example_lacks(results):
    speeds = [measured(scenario, rate(1)) for scenario in ("integer", "float")]
    for cpu, target in (("intel", "native@lab1"), ("amd", "native@lab2")):
        kernels = trial(target, 1, *speeds, workload="kernels", conditions=Conditions(cpu_model=cpu))
        write_folder(results / cpu, [kernels])
    for name in ("before", "after"):
        write_folder(results / name, series("vm", [1000, 1001, 999]) + series("vm:snp", [900, 901, 899]))
    ResultsFolder(results / "any").append([trial("vm", 1, measured("get", rate(1, "vm_exits")))])


def invent_other_peoples_study(folder):
    """Files with the names of those in docs/how-to/import.md."""
    (folder / "redis/results_1").mkdir(parents=True)
    for rate_of_get, name in enumerate(
        ("native", "bm-gramine-sgx", "efi", "td", "gramine-vm", "gramine-tdx"), 1
    ):
        (folder / f"redis/results_1/{name}_redis-benchmark_1_threads.txt").write_text(
            f'"GET","{rate_of_get}.00"\n'
        )


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with every file that the commands name. Its hosts lead nowhere."""
    folder = tmp_path_factory.mktemp("desk")
    for name in FOLDERS:
        shutil.copytree(DATA / "results/example", folder / "results" / name)
    invent_what_the_example_lacks(folder / "results")
    (folder / "docs").symlink_to(DATA / "docs")
    (folder / "my-plan.toml").write_text(block("reference/plans.md", "toml"))
    (folder / "cloud.toml").write_text(block("how-to/cloud-vms.md", "toml"))
    (folder / "runtimes").mkdir()
    (folder / "runtimes/crun.toml").write_text(block("how-to/own-runtime.md", "toml"))
    shutil.copy(DATA / "examples/runtimes/gcp.sh", folder / "runtimes")
    for name in ("gcp-sealed", "gcp-vm"):
        shutil.copy(DATA / "examples/runtimes/gcp-sealed.toml", folder / f"runtimes/{name}.toml")
    (folder / "ssh_config").write_text("ProxyCommand false\n")
    entries = (f'[hosts.{name}]\nssh = "{name}"\nssh_config = "ssh_config"\n' for name in HOSTS)
    (folder / "hosts.toml").write_text("".join(entries))
    for name, tool in (("plain", "wrk"), ("snp", "wrk2")):
        shutil.copy(DATA / f"tests/tools/outputs/{tool}.txt", folder / f"{name}-1.txt")
    (folder / "study/vm/web").mkdir(parents=True)
    shutil.copy(folder / "plain-1.txt", folder / "study/vm/web/run-1.txt")
    invent_other_peoples_study(folder)
    shutil.copy(DATA / "tests/tools/benchmark_outputs/hyperfine.targets.json", folder / "xz.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, flag in OWN_WORKLOADS.items():
            run("new-workload", name, *filter(None, [flag]))
        yield folder


@pytest.mark.parametrize("line", list(lines_of("runner")))
@pytest.mark.system
def test_a_runner_command_works(desk, line):
    words = [
        str(each)
        for word in shlex.split(line)
        for each in (sorted(Path().glob(word)) if "*" in word and "{" not in word else [word])
    ]
    if ONLY_PARSED & {*words[:2]}:
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        assert not command.make_context("runner", words).args
    else:
        assert not run(*words, *(["--dry-run"] if words[0] == "sweep" else []))


def test_no_two_pages_sweep_into_one_folder():
    """A sweep refuses a folder that holds results, and a reader goes from page to page."""
    folders = [name for page in PAGES for name in {*re.findall(r"--out (results/\w+)", page.read_text())}]
    assert folders
    assert len(folders) == len(set(folders)), sorted(folders)


@pytest.mark.parametrize("line", list(lines_of("make")))
def test_a_make_target_exists(line):
    assert f"\n{line.split()[0]}:" in (DATA / "Makefile").read_text()


def test_the_python_example_works(desk):
    names = {}
    exec(block("reference/results.md", "python"), names)
    assert {row["target"] for row in names["rows"]} == {trial.target for trial in names["trials"]}
    assert len(names["samples"]) > len(names["trials"])
