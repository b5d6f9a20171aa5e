"""Plans and flags, through --dry-run."""

from collections import Counter
from itertools import pairwise

import pytest

from sealbench.plan.schedule import shuffled
from support.cli import OWN_HASH_SEED, runner

BASE = 'workloads = ["redis"]\ntargets = ["native", "microvm"]\n'


@pytest.fixture
def dry_run(tmp_path):
    def run(plan, *flags, **env):
        (tmp_path / "plan.toml").write_text(plan)
        done = runner(
            "sweep",
            "plan.toml",
            "--dry-run",
            "--json",
            *flags,
            cwd=tmp_path,
            env={"SEALBENCH_CACHE": tmp_path / "cache", **env},
        )
        assert [path.name for path in tmp_path.iterdir()] == ["plan.toml"], "a dry run builds nothing"
        return done

    return run


@pytest.mark.system
def test_a_grid_and_the_sizes_multiply(dry_run):
    plan = (
        BASE
        + 'scenarios = "get"\nrounds = 2\nvcpus = [1, 2]\nmemory = "2G"\n'
        + "[parameters.redis]\nconnections = [10, 20]"
    )
    trials = dry_run(plan).json["trials"]
    assert len(trials) == 8
    guest = next(each for each in trials if each["target"] == "microvm" and "vcpus=2" in each["scenarios"][0])
    assert guest["scenarios"] == ["get/connections=10/vcpus=2", "get/connections=20/vcpus=2"]
    assert "-smp 2 -m 2048M" in " ".join(guest["argv"])


OVERRIDDEN = """
workloads = ["redis", "nginx"]
targets = ["native", "microvm"]
rounds = 1
vcpus = 4
overrides.redis = { vcpus = 1 }
overrides.nginx = { skip_runtimes = "native" }
"""


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ((), {"redis native": None, "redis microvm": "1", "nginx microvm": "4"}),
        (("--vcpus", 2), {"redis native": None, "redis microvm": "2", "nginx microvm": "2"}),
        (("--target", "native"), {"redis native": None, "nginx native": None}),
    ],
)
@pytest.mark.system
def test_a_workloads_overrides_win_over_the_plan_and_flags_over_both(dry_run, flags, sizes):
    trials = dry_run(OVERRIDDEN, *flags).json["trials"]
    options = {f"{each['workload']} {each['target']}": dict(pairwise(each["argv"])) for each in trials}
    assert {name: own.get("-smp") for name, own in options.items()} == sizes


@pytest.mark.system
def test_each_round_runs_every_target_once_in_a_seeded_order(dry_run):
    def order(seed, **env):
        return [
            (each["round"], each["target"])
            for each in dry_run(BASE + "rounds = 12", "--seed", seed, **env).json["trials"]
        ]

    first = order(1)
    assert first == order(1, **OWN_HASH_SEED) != order(2)
    assert [number for number, _ in first] == sorted([*range(1, 13)] * 2)
    assert len(set(first)) == 24
    assert {target for _, target in first[::2]} == {"native", "microvm"}


def test_every_order_is_about_as_likely():
    counts = Counter(tuple(shuffled("abc", 1, number)) for number in range(6000))
    assert len(counts) == 6
    assert all(880 < count < 1120 for count in counts.values())


@pytest.mark.system
def test_flags_win_over_the_plan_and_quick_is_one_short_round(dry_run):
    (trial,) = dry_run(BASE + "rounds = 9", "--quick", "--target", "vm").json["trials"]
    assert (trial["target"], trial["scenarios"]) == ("vm", ["get"])
    assert len(dry_run(BASE, "--quick", "--rounds", 3).json["trials"]) == 6


@pytest.mark.system
def test_a_variant_is_the_plans_choice(dry_run):
    for variant in ("portable", "full"):
        (trial,) = dry_run(
            f'variant = "{variant}"', "--quick", "--workload", "nginx", "--target", "native"
        ).json["trials"]
        assert f"/etc/nginx/{variant}.conf" in trial["argv"]


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ("overrides.reddis.vcpus = 1", ["overrides", "did you mean 'redis'"]),
        ('overrides.redis.skip_runtimes = ["oclum"]', ["overrides", "did you mean 'occlum'"]),
        ("round = 3", ["'round'", "did you mean 'rounds'"]),
        ('workloads = ["reddis"]', ["workloads", "'reddis'", "did you mean 'redis'"]),
        ('targets = ["microwm"]', ["targets", "'microwm'", "did you mean 'microvm'"]),
        ('targets = ["vm:smp"]', ["did you mean 'snp'"]),
        ('targets = ["vm:sgx"]', ["gramine:sgx"]),
        ('targets = ["microvm+uefy"]', ["did you mean 'uefi'"]),
        (BASE + 'scenarios = ["gett"]', ["scenarios", "did you mean 'get'"]),
        (BASE + 'variant = "ful"', ["did you mean 'full'"]),
        (BASE + "[client]\nvcpu = 2", ["'client.vcpu'", "did you mean 'vcpus'"]),
        (BASE + "[parameters.reddis]\nkeys = 1", ["parameters", "did you mean 'redis'"]),
        (BASE + "[parameters.redis]\nconection = 1", ["parameters.redis", "did you mean 'connections'"]),
        (BASE + "[parameters.redis.gett]\nkeys = 1", ["did you mean 'get'"]),
        (BASE + "[parameters.redis]\nconnections = 0", ["'connections'"]),
        (BASE + "[parameters.redis]\nconnections = []", ["0 points"]),
        ("rounds = 0", ["'rounds'"]),
        ("rounds = 1000000", ["limit"]),
        ("memory = 512", ["'memory", '"4G"']),
        ('[enclave]\nsize = "3G"', ["enclave.size", "power of two"]),
        ("# nothing", ["is empty"]),
        ("rounds = ", ["not valid TOML"]),
    ],
)
def test_a_wrong_plan_names_the_file_the_key_and_the_nearest_name(dry_run, plan, words):
    done = dry_run(plan)
    assert (done.status, done.out) == (2, "")
    for word in ["plan.toml", *words]:
        assert word in done.err


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["sweep", "--workload", "ngnix"], "did you mean 'nginx'"),
        (["sweep", "--client", "docker"], "'vm', 'host' or 'auto'"),
        (["sweep", "demmo"], "did you mean 'demo'"),
        (["image", "--workload", "redis", "--tee", "tdz"], "did you mean 'tdx'"),
        (["image", "--workload", "redis", "--tee", "sgx", "--runtime", "vm"], "does not run under sgx"),
    ],
)
def test_wrong_flags(tmp_path, arguments, word):
    done = runner(*arguments, cwd=tmp_path)
    assert done.status == 2
    assert word in done.err
    assert not list(tmp_path.iterdir())


def test_sizes_times_grid_points_have_a_limit(dry_run):
    sizes = f"rounds = 1\nvcpus = {list(range(1, 51))}\nmemory = {[f'{n}G' for n in range(1, 101)]}\n"
    done = dry_run(
        f'{BASE}scenarios = "get"\n{sizes}[parameters.redis]\nconnections = {list(range(1, 1001))}'
    )
    assert (done.status, "the limit is 200000" in done.err) == (2, True)
