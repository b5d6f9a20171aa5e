"""The workload `llm`: choosing its model, sizing its server, and serving."""

import json
import random
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from sealbench.build.builder import Builder
from sealbench.build.data_files import data_file
from sealbench.build.model_profile import profile_of
from sealbench.build.seeded_model import write_seeded
from sealbench.model.catalog import DATA
from sealbench.model.data_source import DataSource
from sealbench.model.errors import SealbenchError
from sealbench.model.quantities import GIB, format_size
from sealbench.model.settings import Settings, load_settings
from sealbench.model.shapes import SHAPES
from sealbench.plan.request import make_request
from support.cli import figures, runner, trials_in, write_workload
from support.data import serving_hub, sha256, skip_without_its_program
from support.sweeps import console_of, sweep
from support.trials import series, write_folder

PAGE = (DATA / "docs/how-to/llm.md").read_text()
QUICK = ("--quick", "--workload", "llm", "--client", "host")
SECRET = "project-nightingale"


def own_model(file, **changes):
    file.parent.mkdir(parents=True, exist_ok=True)
    write_seeded(file, replace(SHAPES["tiny"], **changes))
    # Of the same length as the name that it replaces.
    file.write_bytes(file.read_bytes().replace(b"seeded", b"hushed", 1))
    return file


def cells(plan=None, **flags):
    return make_request(plan, {"workloads": ["llm"], "targets": ["native"], **flags}).cells


def option(cell, name):
    command = cell.programs[0].command
    return command[command.index(name) + 1]


def plan_with(folder, text):
    (folder / "plan.toml").write_text(text)
    return folder / "plan.toml"


def test_the_default_is_a_real_models_shape_and_a_quick_run_takes_a_tiny_one():
    assert [cell.size_suffix for cell in cells() + cells(quick=True)] == ["/model=1b", "/model=tiny"]
    assert [cell.size_suffix for cell in cells(quick=True, model=["8B", "3b"])] == ["/model=8b"]


def test_threads_follow_the_vcpus_and_the_context_the_loads(tmp_path):
    (cell,) = cells(vcpus=[6])
    assert [option(cell, name) for name in ("--threads", "--parallel", "--ctx-size")] == ["6", "8", "10240"]
    plan = plan_with(tmp_path, "[parameters.llm.users]\nconnections = [2, 32]\nprompt_tokens = 3000")
    (large,) = cells(plan, scenarios=["users"])
    assert (option(large, "--parallel"), int(option(large, "--ctx-size"))) == ("32", 32 * 3328)
    assert large.memory > cell.memory + 2 * GIB


def test_a_rate_has_slots_for_requests_that_overlap():
    (cell,) = cells(scenarios=["one-user"], rate=[1])
    assert option(cell, "--parallel") == "8"
    assert [step.tool_parameters.connections for step in cell.steps] == [8]


def test_a_slot_has_room_for_the_longest_of_the_users_prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("short\n" + "é" * 1000)
    (cell,) = cells(
        plan_with(tmp_path, 'parameters.llm.prompts_file = "prompts.txt"'), scenarios=["one-user"]
    )
    assert int(option(cell, "--ctx-size")) >= 2000 + 128


def test_the_page_gives_each_models_memory():
    for cell in cells(model=list(SHAPES)):
        row = re.search(rf"^\| [^|]*`{cell.size['model']}`.*", PAGE, re.MULTILINE)[0]
        assert f"{cell.memory / GIB:g}G" in row.split("|")[-2].replace(",", "").split()


def test_the_pages_plan_takes_its_file_from_its_own_folder(tmp_path):
    file = own_model(tmp_path / "models/mine.gguf")
    plan = plan_with(tmp_path, re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    labels = [cell.size["model"] for cell in make_request(plan, {}).cells]
    assert labels == ["135m"] * 2 + [f"digest:{sha256(file)[:12]}"] * 2


def test_too_little_memory_is_refused_with_the_size_that_fits_before_anything_is_built(tmp_path):
    flags = ("--workload", "llm", "--model", "8b", "--target", "native", "--out", tmp_path / "out")
    done = runner("sweep", *flags, "--memory", "4G")
    (fitting,) = cells(model=["8b"])
    assert (done.status, "building" in done.err) == (2, False)
    assert f"does not fit in 4G: set `memory` to {format_size(fitting.memory)}" in done.err
    assert not cells(model=["8b"], memory=[fitting.memory])[0].obstacle


def test_a_prompt_beyond_the_models_context_is_refused(tmp_path):
    (cell,) = cells(plan_with(tmp_path, "parameters.llm.prompt_tokens = 9000"), model=["135m"])
    assert "the model's context is 8192" in cell.obstacle


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: len(data) // 2], "is cut short"),
        (lambda data: data[:30], "is cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "pointer of Git LFS"),
        (lambda data: b"<!doctype html>", "is no GGUF file"),
        (lambda data: data.replace(b"llama.block_count", b"llama.other_count"), "no whole language model"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, change, message):
    file = own_model(tmp_path / "model.gguf")
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(SealbenchError, match=message):
        cells(model=[str(file)])


def test_a_damaged_head_is_read_or_refused(tmp_path):
    data, chance = own_model(tmp_path / "model.gguf", vocabulary=300).read_bytes(), random.Random(1)
    builder, refused = Builder.create(Settings(cache=tmp_path / "cache")), 0
    for number in range(60):
        damaged = bytearray(data)
        damaged[chance.randrange(4, 700)] = chance.randrange(256)
        (tmp_path / str(number)).write_bytes(damaged)
        try:
            assert profile_of(builder, DataSource("file", str(tmp_path / str(number))))[1].weight_bytes > 0
        except SealbenchError:
            refused += 1
    assert 0 < refused < 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--workload", "llm", "--model", "7b"), "or one of tiny, 135m"),
        (("--workload", "llm", "--model", "hf:owner/model"), "hf:OWNER/REPOSITORY/FILE"),
        (("--workload", "redis", "--model", "1b"), "add --workload llm"),
    ],
)
def test_a_wrong_choice_gets_its_remedy(flags, message):
    done = runner("sweep", "--dry-run", "--target", "native", *flags)
    assert (done.status, message in done.err) == (2, True)


def test_no_mean_pools_two_models(tmp_path):
    for model, cost in (("1b", 1), ("8b", 4)):
        rates = {"vm": [1000, 1001, 999], "vm:snp": [1000 / cost, 1001 / cost, 999 / cost]}
        scenario = f"one-user/model={model}"
        trials = [each for target in rates for each in series(target, rates[target], scenario=scenario)]
        write_folder(tmp_path / model, trials)
    assert "4.00x" in runner("report", tmp_path / "8b").out
    both = " ".join(runner("report", tmp_path / "1b", tmp_path / "8b", "--by-scenario").out.split())
    assert ("a mean would pool several models" in both, "4.00x" in both, "2.00x" in both) == (
        True,
        True,
        False,
    )


@pytest.mark.slow
def test_a_name_on_the_hub_stays_at_its_first_digest_unless_another_is_given(tmp_path):
    old, new = (own_model(tmp_path / f"{layers}.gguf", layers=layers) for layers in (1, 3))

    def choose(name):
        flags = ("--dry-run", "--json", *QUICK, "--target", "native", "--model", name)
        done = runner("sweep", *flags, env=hub.environment(tmp_path / "hf") | {"SEALBENCH_CACHE": tmp_path})
        return done.err if done.status else done.out

    with serving_hub() as hub:
        hub.files["o/r/m.gguf"] = [old.read_bytes()]
        assert f"model=digest:{sha256(old)[:12]}" in choose("hf:o/r/m.gguf")
        hub.files["o/r/m.gguf"].append(new.read_bytes())
        assert f"model=digest:{sha256(old)[:12]}" in choose("hf:o/r/m.gguf")
        assert f"model=digest:{sha256(new)[:12]}" in choose(f"hf:o/r/m.gguf@sha256:{sha256(new)}")
        assert f"has the digest sha256:{sha256(new)}, and not" in choose(f"hf:o/r/m.gguf@sha256:{'0' * 64}")
        assert "Hugging Face has no file o/r/other.gguf" in choose("hf:o/r/other.gguf")
        assert "accept its licence" in choose("hf:gated/model/m.gguf")
    assert not list(tmp_path.glob("hf/**/*.gguf"))
    assert "check the network" in choose("hf:o/r/other.gguf")


@pytest.mark.system
def test_a_file_from_the_hub_is_checked_and_downloaded_once(tmp_path):
    file = own_model(tmp_path / "model.gguf")
    # Other tests' sweeps share the cache, in which a name stays at its digest.
    flags = (*QUICK, "--target", "native", "--model", f"hf:o/r/m.gguf@sha256:{sha256(file)}")
    with serving_hub() as hub:
        hub.files["o/r/m.gguf"], hub.damages = [file.read_bytes()], True
        done = runner("sweep", *flags, "--out", tmp_path / "a", env=hub.environment(tmp_path / "damaged"))
        assert (done.status, "the download of o/r/m.gguf is damaged" in done.err) == (2, True)
        hub.damages, hub.downloads = False, 0
        sweep(tmp_path / "b", *flags, env=hub.environment(tmp_path / "hf"))
        assert hub.downloads == 1
    sweep(tmp_path / "c", *flags, env=hub.environment(tmp_path / "hf"))


def check_served(out, trial):
    measured = figures(trial, "one-user/model=tiny")
    assert measured["output_tokens"] > 0
    assert measured["time_to_first_token_mean"] > 0
    assert figures(trial, "startup/model=tiny")["time_to_ready"] > 0
    ((name, choice),) = trial.conditions.facts
    assert name == "CPU back end"
    # A guest would pay for each line, and a process would not.
    assert console_of(out, trial).partition(f"libggml-cpu-{choice}.so")[2].count("\n") <= 3


@pytest.mark.system
def test_it_serves_as_a_process_and_in_guests(tmp_path):
    trials = sweep(tmp_path / "out", *QUICK, "--target", "native,microvm,sealed+stock-kernel")
    assert len({trial.conditions.root_digest for trial in trials}) == 1
    for trial in trials:
        check_served(tmp_path / "out", trial)


@pytest.mark.parametrize(
    "target",
    [
        *(pytest.param(each, marks=pytest.mark.system) for each in ("runc", "gvisor", "gramine+stock-libc")),
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("vm", "sealed")),
    ],
)
def test_it_serves_on_the_other_runtimes(tmp_path, target):
    skip_without_its_program(target)
    check_served(tmp_path / "out", *sweep(tmp_path / "out", *QUICK, "--target", target))


@pytest.mark.system
def test_the_users_model_is_in_no_archive_and_a_repeat_asks_for_it(tmp_path):
    file, archive = own_model(tmp_path / f"{SECRET}/{SECRET}, 2.gguf"), tmp_path / "study.zip"
    (trial,) = sweep(tmp_path / "out", *QUICK, "--target", "native", "--model", file, "--html")
    assert not runner("archive", tmp_path / "out", "--output", archive).status
    with zipfile.ZipFile(archive) as opened:
        text = "".join(name + opened.read(name).decode(errors="replace") for name in opened.namelist())
    assert not re.search(f"{SECRET}|hushed|load_backend", text + (tmp_path / "out/report.html").read_text())
    assert json.dumps(trial.conditions.facts[0][1]) in text
    repeat = ("sweep", "--repeat", archive, "--out", tmp_path / "again")
    for others in ((), ("--model", own_model(tmp_path / "other.gguf", layers=1))):
        done = runner(*repeat, *others)
        assert (done.status, f"the model sha256:{sha256(file)}" in done.err) == (2, True)
    assert not runner(*repeat, "--model", file.rename(tmp_path / "moved.gguf")).status
    assert trials_in(tmp_path / "again")[0].measurements[1].scenario == trial.measurements[1].scenario
    assert "cannot read" in runner("sweep", "--resume", tmp_path / "out").err


def bytes_written():
    """By this process and all that it has waited for."""
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


@pytest.mark.slow
@pytest.mark.parametrize("targets", ["native", "microvm,vm,sealed+stock-kernel"])
def test_a_large_model_is_loaded_by_the_start_and_neither_copied_nor_held_twice(tmp_path, targets):
    # It computes no token, which would touch mapped weights too, and take an emulated guest long.
    server = (DATA / "workloads/llm/workload.toml").read_text().partition("[scenarios.")[0]
    idle = '[scenarios.idle]\ntool = "wrk"\nparameters = { path = "/health", connections = 1, duration = 1 }'
    workload = write_workload(tmp_path, "idle", server.replace('"--offline"', '"--no-warmup"') + idle)
    size = data_file(Builder.create(load_settings()), DataSource.parse("360m")).size

    def peaks(model):
        # With room for a second copy.
        flags = ("--workload", workload, "--target", targets, "--client", "host", "--memory", "2G")
        trials = sweep(tmp_path / model, *flags, "--model", model)
        return {each.target: figures(each, f"idle/model={model}")["peak_memory"] for each in trials}

    without, before = peaks("tiny"), bytes_written()
    for target, peak in peaks("360m").items():
        assert 0.9 * size < peak - without[target] < 1.5 * size, target
    # Each start reads it once into /dev/null, which fills the host's page cache.
    assert bytes_written() - before - len(without) * size < size / 2
