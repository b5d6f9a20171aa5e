"""The program in a user's shell, and installed away from the checkout."""

import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sealbench.model.catalog import DATA
from support.cli import RUNNER, trials_in
from support.sweeps import TRICKS

BIN = Path(sys.executable).parent
# Shell commands that leave the program at $PREFIX/bin/runner.
INSTALLERS = {
    "pip": '"$PYTHON" -m venv "$PREFIX" && "$PREFIX/bin/pip" install --quiet "$1"',
    "pipx": 'pipx install --python "$PYTHON" "$1"',
    "uv": '"$UV" tool install --native-tls --python "$PYTHON" "$1"',
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [BIN / "hatchling", "build", "--target=wheel", f"--directory={folder}"], cwd=DATA, check=True
    )
    # pipx takes no URL without a host.
    repository = DATA.as_uri().replace("file://", "git+file://localhost")
    return {"wheel": next(folder.glob("*.whl")), "git": repository}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", INSTALLERS)
def test_an_installed_runner_sweeps_in_an_empty_folder(tmp_path, sources, installer, source):
    if installer == "pipx" and not shutil.which("pipx"):
        pytest.skip("pipx is not installed")
    prefix, empty = tmp_path / "prefix", tmp_path / "empty"
    empty.mkdir()
    places = {f"{tool}_BIN_DIR": prefix / "bin" for tool in ("PIPX", "UV_TOOL")}
    places |= {
        "PIPX_HOME": prefix,
        "UV_TOOL_DIR": prefix / "tools",
        "PYTHON": sys.executable,
        "UV": BIN / "uv",
    }
    script = INSTALLERS[installer]
    subprocess.run(
        ["sh", "-c", script, "sh", sources[source]], env=os.environ | places | {"PREFIX": prefix}, check=True
    )
    flags = ["--quick", "--workload=nginx,kernels", "--target=native", "--client=host"]
    subprocess.run([prefix / "bin/runner", "sweep", *flags], cwd=empty, check=True)
    subprocess.run([prefix / "bin/sealbench", "report", "--output=report.html"], cwd=empty, check=True)
    assert [trial.valid for trial in trials_in(next(empty.glob("results/*")))] == [True, True]
    shutil.rmtree(prefix)


def test_the_shell_completes_commands_and_flags():
    def completions(line):
        asked = {"_RUNNER_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return subprocess.check_output([BIN / "runner"], env=os.environ | asked, text=True).split()

    assert completions("runner sw") == ["sweep"]
    assert completions("runner sweep --ret") == ["--retry-failed"]


def on_a_terminal(command, **variables):
    plain = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=plain | {"TERM": "xterm"} | variables
    ):
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    return shown.decode()


@pytest.mark.system
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(tmp_path):
    sweep = [*RUNNER, "sweep", "--quick", f"--workload={TRICKS}", "--target=native", "--out"]
    colour = re.compile(r"\x1b\[(\d+;)*[349]\d(;\d+)*m")
    assert colour.search(on_a_terminal([*sweep, tmp_path / "a"]))
    sober = on_a_terminal([*sweep, tmp_path / "b"], NO_COLOR="1")
    assert "0/1" in sober
    assert not colour.search(sober)
    piped = subprocess.run([*sweep, tmp_path / "c"], capture_output=True, text=True, check=True)
    assert "[1/1] round 1: tricks on native" in piped.stderr
    assert "\x1b" not in piped.stdout + piped.stderr
