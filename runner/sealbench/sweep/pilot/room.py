"""The room that a sweep's hosts have for the client."""

from collections.abc import Iterable

from sealbench.rig.topology import read_topology
from sealbench.sweep.client import Client
from sealbench.sweep.pilot.growth import Room


def find_room(clients: Iterable[Client], server_vcpus: int) -> Room:
    """The least that any host has, since all get the same client."""
    clients = list(clients)
    plan = clients[0].site.plan
    guests = [client for client in clients if client.image]
    queues = (plan.client.queues or 1) if guests else 0
    spare = min(_spare_cores(client, queues, server_vcpus) for client in clients)
    vcpus = None
    if any(client.emulated for client in guests):
        # One thread emulates all its vCPUs.
        vcpus = queues
    elif not any(client.on_bridge for client in clients):
        vcpus = spare
    return Room(
        spare=spare,
        queues=queues,
        # QEMU's own network thread would carry all queues.
        can_add_queues=bool(guests) and not plan.client.queues and all(each.vhost for each in guests),
        vcpus=plan.client.vcpus or vcpus,
        guests=plan.guests,
    )


def _spare_cores(client: Client, queues: int, server_vcpus: int) -> int:
    plan, cores = client.site.plan, len(read_topology(client.site.host))
    if client.on_bridge:
        return max(0, cores - plan.guests * (server_vcpus + 1))
    # A client on a host of its own has all its cores, and needs none for queues.
    return cores + queues
