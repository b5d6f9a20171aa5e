"""`runner archive`, and a reviewer who has nothing but that file."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import zipfile

import pytest

from support.archives import contents, leaks, rewrite
from support.cli import RUNNER, runner, trials_in, write_workload
from support.trials import series, write_folder

WORKLOAD = """
description = "Prints what it was given"
category = "cpu"
command = ["/usr/bin/tell", "--requirepass", "madeup-argument", "{tokenizer}", "{dsn}", "{pin}", "{mode}"]
environment.DB_PASS = "madeup-environment"
root.compile."/usr/bin/tell".sources = ["tell.c"]
root.files = { "/app" = "app" }
root.packages = ["libc6"]

[scenarios.run.parameters]
tokenizer = "wordpiece"
dsn = ["postgres://app:madeup-axis@db/shop", "none"]
pin = 48151623
mode = "plain"
"""
SOURCE = r"""#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    while (--count)
        puts(words[count]);
    puts(getenv("DB_PASS"));
    printf("@sealbench begin\n@sealbench metric time %zu s\n@sealbench end\n", strlen(words[3]));
}
"""
PLAN = """
description = "madeup-description"
workloads = ["./teller"]
targets = ["native"]
rounds = 2
parameters.teller.mode = "madeup-plan"
root.teller.files."/etc/extra" = "extra.txt"
"""
APP = {".env.production": "madeup-dotenv", ".git/config": "madeup-git", "config.json": "madeup-json"}
SECRETS = ("madeup", "48151623", "wordpiece")


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """A real sweep in `study`, and its archive."""
    home = tmp_path_factory.mktemp("author")
    folder = write_workload(home, "teller", WORKLOAD, tell_c=SOURCE, diary_txt="madeup-diary")
    for name, text in APP.items():
        (folder / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "app" / name).write_text(text)
    (home / "plan.toml").write_text(PLAN)
    (home / "extra.txt").write_text("madeup-extra")
    done = runner("sweep", "plan.toml", "--out", "study", "--html", cwd=home)
    assert done.status == 0, done.err + done.out
    (home / "study/raw/notes.txt").write_text("madeup-stray")
    (home / "said").write_text(runner("archive", "study", cwd=home).err)
    return home


@pytest.fixture
def desk(author, tmp_path):
    """A reviewer's folder, with the archive alone."""
    shutil.copy(author / "study.zip", tmp_path)
    return tmp_path


def times(folder):
    return [
        s.value for t in trials_in(folder) for m in t.measurements for s in m.samples if s.metric == "time"
    ]


@pytest.mark.system
def test_it_holds_only_digests_of_what_is_the_users_own_and_lists_that(author):
    members = contents(author / "study.zip")
    assert leaks(author / "study.zip", SECRETS) == []
    assert sorted(name for name in members if name.startswith("inputs/")) == [
        f"inputs/{name}" for name in ("digests.json", "packages.json", "plan.toml")
    ]
    digests = json.loads(members["inputs/digests.json"])
    own = ("tell.c", "workload.toml", *(f"app/{name}" for name in APP))
    assert digests.keys() == {"files/teller/etc/extra", *(f"workloads/teller/{name}" for name in own)}
    assert digests["workloads/teller/tell.c"] == f"sha256:{hashlib.sha256(SOURCE.encode()).hexdigest()}"
    for text in ((author / "said").read_text(), members["README.txt"].decode()):
        assert re.search("What identifies the machine: .*cpu model", text)
        assert all(name in text for name in (*digests, "teller/tokenizer", "output: the consoles"))


@pytest.mark.system
@pytest.mark.parametrize(
    "command",
    [
        *(f"report study --all --format {form}" for form in ("html", "md", "latex", "csv", "json")),
        *(f"export study --format {form}" for form in ("csv", "json")),
        "compare study study.zip --all --format md",
    ],
)
def test_nothing_else_that_is_made_for_sharing_holds_them(author, command):
    text = runner(*command.split(), cwd=author).out + (author / "study/report.html").read_text()
    assert "dsn=none" in text
    assert [word for word in SECRETS if word in text] == []


@pytest.mark.system
def test_the_terminal_shows_them_and_so_does_a_file_when_asked(author):
    assert "madeup-axis" in runner("report", "study", "--by-scenario", cwd=author).out
    assert "--include-own" in runner("export", "study", cwd=author).err
    assert "madeup-axis" in runner("export", "study", "--include-own", cwd=author).out
    assert "madeup-plan" in runner("report", "study", "--format", "html", "--include-own", cwd=author).out


@pytest.mark.system
def test_a_plot_has_no_value_of_the_users_in_it_or_in_its_name(author, tmp_path):
    assert runner("report", "study", "--plots", tmp_path, "--plot-format", "svg", cwd=author).status == 0
    assert [file for file in tmp_path.iterdir() if "madeup" in file.name + file.read_text()] == []


@pytest.mark.system
def test_it_is_read_with_an_empty_cache_and_checked_with_sha256sum(author, desk):
    bare = {"cwd": desk, "env": {"SEALBENCH_CACHE": desk / "cache"}}
    rows = runner("report", "study", "--format", "json", cwd=author).json["rows"]
    assert runner("report", "study.zip", "--format", "json", **bare).json["rows"] == rows
    assert runner("verify", "study.zip", **bare).status == 0
    assert list(desk.iterdir()) == [desk / "study.zip"]
    shutil.unpack_archive(desk / "study.zip", desk / "unpacked")
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=desk / "unpacked", check=True)


@pytest.mark.system
def test_an_archive_and_its_folder_are_one_sweep(author):
    rows = runner("report", "study", "study.zip", "--format", "json", "--include-own", cwd=author).json[
        "rows"
    ]
    assert {row["n"] for row in rows} == {2}
    shown = runner("compare", "study", "study.zip", "--all", cwd=author).out
    assert "dsn=digest:" in shown
    assert "differs" not in shown


@pytest.mark.system
def test_a_repeat_names_what_it_needs_and_then_measures_the_same(author, desk):
    refused = runner("sweep", "--repeat", "study.zip", cwd=desk)
    assert refused.status == 2
    for need in ("workload teller: workload.toml", "parameters.teller.mode", "/etc/extra", "--workload"):
        assert need in refused.err
    given = ("sweep", author / "plan.toml", "--workload", author / "teller", "--repeat", "study.zip")
    again = runner(*given, "--out", "again", cwd=desk)
    assert again.status == 0, again.err
    assert times(desk / "again") == times(author / "study") == [len("wordpiece")] * 4


@pytest.mark.system
@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("teller/workload.toml", ("wordpiece", "bpe"), "workloads/teller/workload.toml"),
        ("teller/app/config.json", ("json", "other"), "workloads/teller/app/config.json"),
        ("extra.txt", ("extra", "other"), "files/teller/etc/extra"),
        ("plan.toml", ("madeup-plan", "other"), "teller.mode"),
    ],
)
def test_a_repeat_with_other_files_or_values_is_refused(author, desk, file, change, cause):
    shutil.copytree(author, desk, dirs_exist_ok=True)
    (desk / file).write_text((desk / file).read_text().replace(*change))
    done = runner("sweep", "plan.toml", "--workload", "./teller", "--repeat", "study.zip", cwd=desk)
    assert done.status == 2
    assert f"not those that study.zip measured: {cause}" in done.err


@pytest.mark.system
def test_what_is_included_is_listed_first_and_needs_a_yes(author, tmp_path):
    command = ("archive", "study", "-o", tmp_path / "a.zip", "--include", "workloads/teller/app/.git")
    asked = runner(*command, cwd=author)
    assert (asked.status, (tmp_path / "a.zip").exists()) == (2, False)
    assert re.search(r"as they are.*\n  workloads/teller/app/.git/config\n", asked.err)
    assert runner(*command, "--yes", cwd=author).status == 0
    assert leaks(tmp_path / "a.zip", SECRETS) == ["inputs/workloads/teller/app/.git/config"]
    assert "did you mean 'output'" in runner(*command[:3], "b.zip", "--include", "outptu", cwd=author).err


@pytest.mark.system
def test_with_all_included_its_own_command_repeats_it_and_names_a_package_that_differs(author, tmp_path):
    runner("archive", "study", "-o", tmp_path / "all.zip", "--include", "*", "--yes", cwd=author)
    members = contents(tmp_path / "all.zip")
    assert not [name for name, data in members.items() if b"madeup-diary" in data or b"madeup-stray" in data]
    command = re.search(r"runner (sweep .*)", members["README.txt"].decode())[1]
    again = runner(*shlex.split(command), "--out", "again", cwd=tmp_path)
    assert again.status == 0, again.err
    assert "every package and program has the version" in again.err
    assert [each.id for each in trials_in(tmp_path / "again")] == [e.id for e in trials_in(author / "study")]
    versions = tmp_path / "again/inputs/packages.json"
    versions.write_text(re.sub(r'"libc6": ".*?"', '"libc6": "2.0-1"', versions.read_text()))
    assert "teller.libc6: 2.0-1 -> " in runner("sweep", "--repeat", "again", cwd=tmp_path).err


@pytest.mark.system
def test_the_folder_keeps_its_copies_from_other_users_and_from_git(author):
    assert (author / "study/inputs/workloads").stat().st_mode & 0o077 == 0
    subprocess.run(["git", "init", "-q", author], check=True)
    listed = subprocess.check_output(
        ["git", "-C", author, "ls-files", "-o", "--exclude-standard", "study/inputs"]
    )
    assert b"plan.toml" in listed
    assert b"teller" not in listed


@pytest.mark.system
def test_a_sweep_of_shipped_workloads_keeps_its_consoles_and_repeats_from_its_archive_alone(tmp_path):
    plan = 'workloads = "kernels"\nscenarios = "integer"\ntargets = "native"\nrounds = 1\n'
    (tmp_path / "plan.toml").write_text(plan + "parameters.kernels.seconds = 0.2\n")
    assert runner("sweep", "plan.toml", "--out", "study", cwd=tmp_path).status == 0
    assert "digests" not in runner("archive", "study", cwd=tmp_path).err
    assert leaks(tmp_path / "study.zip", ["@sealbench end"])
    assert trials_in(tmp_path / "study.zip") == trials_in(tmp_path / "study")
    # The reviewer has a workload of the same name.
    write_workload(tmp_path / "desk/workloads", "kernels", WORKLOAD)
    planned = runner("sweep", "--repeat", "../study.zip", "--dry-run", "--json", cwd=tmp_path / "desk").json
    assert [(each["target"], each["scenarios"]) for each in planned["trials"]] == [("native", ["integer"])]
    assert not (tmp_path / "desk/results").exists()
    again = runner("sweep", "--repeat", "../study.zip", "--out", "again", cwd=tmp_path / "desk")
    assert again.status == 0, again.err
    assert trials_in(tmp_path / "desk/again")[0].measurements[0].parameters["seconds"] == 0.2


@pytest.mark.system
def test_a_failed_trial_leaks_neither_in_its_cause_nor_in_the_names_of_its_files(tmp_path):
    source = SOURCE.replace("@sealbench end", "@sealbench fail wrong password madeup-failure")
    (write_workload(tmp_path, "teller", WORKLOAD, tell_c=source) / "app").mkdir()
    dies = SOURCE.replace("    printf", "    return 3;\n    printf")
    (write_workload(tmp_path, "dier", WORKLOAD, tell_c=dies) / "app").mkdir()
    sweep = (
        "sweep",
        "--workload",
        "./teller,./dier",
        "--target",
        "native",
        "--rounds",
        "1",
        "--out",
        "study",
    )
    assert "madeup-failure" in runner(*sweep, cwd=tmp_path).out
    runner("archive", "study", cwd=tmp_path)
    assert leaks(tmp_path / "study.zip", SECRETS) == []
    causes = {each.workload: each.problems[0] for each in trials_in(tmp_path / "study.zip")}
    assert causes["teller"] == "run: the job failed its own check: [withheld]"
    assert "the program exited with 3" in causes["dier"]


def test_a_value_that_is_also_a_name_or_a_figure_changes_neither(tmp_path):
    plan = {"parameters": {"postgres": {"password": "postgres", "pin": 250000}}}
    write_folder(tmp_path / "study", series("vm", [250000, 250001], workload="postgres"), plan=plan)
    assert "postgres/password, postgres/pin" in runner("archive", "study", cwd=tmp_path).err
    assert trials_in(tmp_path / "study.zip") == trials_in(tmp_path / "study")
    stored = json.loads(contents(tmp_path / "study.zip")["sweep.json"])["plan"]["parameters"]["postgres"]
    assert [value[:7] for value in stored.values()] == ["digest:", "digest:"]


@pytest.fixture
def small(tmp_path):
    write_folder(tmp_path / "study", series("vm", [100, 101]))
    assert runner("archive", "study", cwd=tmp_path).out == "study.zip\n"
    return tmp_path / "study.zip"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda members: members | {"trials.jsonl": b""}, "trials.jsonl in .* has changed"),
        (lambda members: members | {"SHA256SUMS": b"00  ../above\n"}, "points outside it"),
        (lambda members: {"sweep.json": members["sweep.json"]}, "nor a whole archive"),
        (lambda members: {k: v for k, v in members.items() if k != "trials.jsonl"}, "nor a whole archive"),
        (
            lambda m: m | {"SHA256SUMS": re.sub(b".*trials.jsonl\n", b"", m["SHA256SUMS"])},
            "no checksum for trials",
        ),
    ],
)
def test_a_damaged_archive_is_refused(small, damage, cause):
    rewrite(small, damage(contents(small)))
    done = runner("report", small)
    assert done.status == 2
    assert re.search(cause, done.err)


def test_an_archive_that_was_cut_short_is_refused(small):
    small.write_bytes(small.read_bytes()[:-40])
    assert "get the file again" in runner("report", small).err


@pytest.mark.parametrize(
    "command", ["archive study", "report study.zip --output study.zip", "sweep --resume study.zip"]
)
def test_nothing_overwrites_an_archive(small, command):
    before = small.read_bytes()
    assert runner(*command.split(), cwd=small.parent).status == 2
    assert small.read_bytes() == before


@pytest.mark.slow
def test_a_member_far_larger_than_the_memory_allowed_is_read(small):
    members, block, size = contents(small), bytes(1 << 20), 1200
    digest = hashlib.sha256()
    with zipfile.ZipFile(small, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("raw/large", "w") as member:
            for _ in range(size):
                member.write(block)
                digest.update(block)
        members["SHA256SUMS"] += f"{digest.hexdigest()}  raw/large\n".encode()
        for name, data in members.items():
            archive.writestr(name, data)
    limited = ["prlimit", f"--data={size << 19}", *RUNNER]
    done = runner("export", small, program=limited, env={"OPENBLAS_NUM_THREADS": 1})
    assert (done.status, done.out.count("throughput")) == (0, 2)
