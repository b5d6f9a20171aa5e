"""The pilot's choices on large hosts, against a model of a server and a client."""

import random
from dataclasses import dataclass

import pytest

from sealbench.hosts.cores import allocate
from sealbench.sweep.pilot.growth import Load, Room, first_size, grow
from sealbench.tools import TOOLS
from sealbench.trial.load.bottleneck import Sides, client_bound_advice


@dataclass
class Model:
    """Requests a second that one CPU of each part can carry. The slowest part sets the rate."""

    server: float
    tool: float
    link: float = 1e9
    server_cpus: int = 1
    guests: int = 1
    runs: int = 0

    def rate(self, size, load):
        workers = load.workers_on(size.cpus[load.name]) * self.guests
        limits = (self.tool * min(workers, size.vcpus), self.link * max(1, size.queues))
        return min(self.server * self.server_cpus * self.guests, *limits)

    def sides(self, size, load):
        self.runs += 1
        rate = self.rate(size, load)
        return Sides(
            target=rate / self.server / self.guests,
            target_cpus=self.server_cpus,
            tool=rate / self.tool,
            tool_threads=load.workers_on(size.cpus[load.name]) * self.guests,
            client_cpus=size.vcpus,
            link=rate / self.link / size.queues if size.queues else 0.0,
        )

    def is_client_bound(self, size, load):
        return bool(client_bound_advice(self.sides(size, load), lambda: False))


def load_of(tool, **given):
    return Load(tool, TOOLS[tool].resolve(given, "a test"))


def room_on(cores, model, **changes):
    spare = cores - model.guests * (model.server_cpus + 1)
    return Room(**{"spare": spare, "queues": 1, "can_add_queues": True, "guests": model.guests} | changes)


def chosen(room, model, load):
    return grow(first_size(room, [load]), room, load, lambda size: model.sides(size, load))


@pytest.mark.parametrize("cores", [8, 32, 128])
def test_redis_gets_the_processes_that_it_needs_and_no_more_on_a_larger_host(cores):
    model, load = Model(server=200e3, tool=110e3), load_of("redis-benchmark")
    room = room_on(cores, model)
    assert model.is_client_bound(first_size(room, [load]), load)
    size = chosen(room, model, load)
    assert (size.vcpus, size.queues, size.cpus[load.name]) == (4, 1, 4)
    assert model.rate(size, load) == 200e3
    assert not model.is_client_bound(size, load)


@pytest.mark.parametrize(
    ("cores", "server_cpus", "vcpus", "queues", "bound"),
    [(8, 4, 2, 1, True), (32, 4, 10, 4, False), (32, 16, 10, 4, True), (128, 16, 25, 16, False)],
)
def test_a_server_on_several_cpus_gets_vcpus_and_queues_as_far_as_the_cores_go(
    cores, server_cpus, vcpus, queues, bound
):
    model = Model(server=100e3, tool=120e3, link=250e3, server_cpus=server_cpus)
    load = load_of("wrk", connections=50)
    size = chosen(room_on(cores, model), model, load)
    assert (size.vcpus, size.queues, model.is_client_bound(size, load)) == (vcpus, queues, bound)
    assert model.runs <= 10


def test_a_slow_server_costs_one_run_and_changes_nothing():
    model, load = Model(server=5e3, tool=100e3), load_of("wrk")
    room = room_on(128, model)
    assert chosen(room, model, load) == first_size(room, [load])
    assert model.runs == 1


def test_vcpus_that_the_tool_does_not_use_go_to_queues():
    model, load = Model(server=20e3, tool=200e3, link=12e3), load_of("wrk")
    size = chosen(room_on(8, model), model, load)
    assert (size.vcpus, size.queues, model.rate(size, load)) == (3, 2, 20e3)


@pytest.mark.parametrize("given", [{"threads": 2}, {"processes": 2}, {"threads": 1}])
def test_workers_that_the_user_gave_are_left_alone(given):
    model, load = Model(server=1e6, tool=50e3), load_of("redis-benchmark", **given)
    size = chosen(room_on(32, model), model, load)
    assert load.parameters.on_cpus(size.cpus[load.name]) == load.parameters


def test_the_users_threads_get_a_vcpu_each():
    model, load = Model(server=1e3, tool=50e3), load_of("wrk", threads=16)
    assert chosen(room_on(32, model), model, load).vcpus == 16


def test_vcpus_and_queues_that_the_user_gave_are_left_alone():
    model, load = Model(server=1e6, tool=50e3, link=50e3), load_of("redis-benchmark")
    size = chosen(room_on(128, model, vcpus=3, queues=2, can_add_queues=False), model, load)
    assert (size.vcpus, size.queues, size.cpus[load.name]) == (3, 2, 3)


def test_connections_that_few_numbers_divide_still_get_threads():
    model, load = Model(server=300e3, tool=100e3), load_of("wrk", connections=47)
    assert not model.is_client_bound(chosen(room_on(128, model), model, load), load)


def test_the_fastest_target_decides_whichever_comes_first():
    slow, fast, load = Model(server=20e3, tool=100e3), Model(server=400e3, tool=100e3), load_of("wrk")
    room, sizes = room_on(32, slow), []
    for models in ((slow, fast), (fast, slow)):
        size = first_size(room, [load])
        for model in models:
            size = grow(size, room, load, lambda size, model=model: model.sides(size, load))
        sizes.append(size)
    assert sizes == 2 * [chosen(room, fast, load)]


@pytest.mark.parametrize("cores", [8, 32, 128])
def test_no_choice_shares_a_core_moves_the_target_or_changes_the_load(cores):
    draw, topology = random.Random(cores), [(cpu,) for cpu in range(cores)]
    for _ in range(300):
        guests = draw.choice([1, 1, 2])
        speeds = (10 ** draw.uniform(3.5, 5.5) for _ in range(3))
        model = Model(*speeds, server_cpus=draw.randint(1, cores // 4), guests=guests)
        tool = draw.choice(["redis-benchmark", "wrk", "memtier_benchmark", "vegeta"])
        rate = {"rate": 1000} if tool == "vegeta" else {}
        load = load_of(tool, connections=draw.choice([1, 8, 47, 50, 256]), **rate)
        room = room_on(cores, model, **draw.choice([{}, {"queues": 0, "can_add_queues": False}]))
        first, size = first_size(room, [load]), chosen(room, model, load)

        before, after = (
            allocate(topology, model.server_cpus, each.vcpus, guests, each.queues) for each in (first, size)
        )
        assert not after.shared
        assert (after.target, after.neighbours) == (before.target, before.neighbours)
        assert size.queues <= size.vcpus
        assert model.rate(size, load) >= model.rate(first, load)
        sized = load.parameters.on_cpus(size.cpus[load.name])
        assert sized.model_dump(exclude={"threads", "processes"}) == load.parameters.model_dump(
            exclude={"threads", "processes"}
        )
