"""How a project's services stand to each other: which is measured, their order, their names and ports."""

import graphlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sealbench.commands.compose.findings import Findings
from sealbench.commands.compose.project import Project
from sealbench.commands.compose.service import Service
from sealbench.commands.compose.syntax import COMPLETED, ports
from sealbench.commands.image_workload import Ask
from sealbench.model.documents import validate
from sealbench.model.errors import SealbenchError, unknown
from sealbench.model.startable import HOST_NAME, Startable


def waited_for(project: Project, condition: str) -> set[str]:
    return {
        name
        for service in project.services.values()
        for name, dependency in service.dependencies.items()
        if dependency.condition == condition
    }


def measured_service(project: Project, given: str | None, ask: Ask) -> str:
    """Without asking, only the one service that publishes a port and that no other needs."""
    once = waited_for(project, COMPLETED)
    servers = [each for name, each in project.services.items() if name not in once]
    needed = {name for each in project.services.values() for name in each.dependencies}
    published = [each for each in servers if each.ports] or servers
    likely = [each.name for each in (servers if len(servers) == 1 else published) if each.name not in needed]
    names = [each.name for each in servers]
    if not names:
        raise SealbenchError(
            "no service keeps running", "name a Compose file that has a server, or its --profile"
        )
    if not given and len(likely) == 1:
        return likely[0]
    name = given or ask(f"Which of {', '.join(names)} is to be measured?", "--service").strip()
    if name in once or name in project.absent:
        raise SealbenchError(f"{name} is left out, or runs only once", f"measure one of {', '.join(names)}")
    if name not in names:
        raise unknown("service", name, names)
    return name


def start_order(
    project: Project, measured: str | None, names: dict[str, list[str]], findings: Findings
) -> list[str]:
    """By `depends_on`, and otherwise after the services that it names, since nothing is restarted here."""
    graph: dict[str, list[str]] = {}
    for name, service in project.services.items():
        graph[name], key = [], service.key("depends_on" if service.depends_on else "links")
        for other, dependency in service.dependencies.items():
            if other in project.services:
                graph[name].append(other)
            elif dependency.required and other not in project.absent:
                findings.refuse(key, f"no service {other!r} is started", "fix its name, or add its --profile")
        if measured in graph[name] and name != measured:
            findings.refuse(
                key,
                f"it waits for {measured}, which is measured and so starts last",
                f"leave it out with --without {name}, or let it start before {measured}",
            )
    sorter, order, ready = graphlib.TopologicalSorter(graph), list[str](), set[str]()
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        fault = f"it leads in a circle: {' -> '.join(circle)}"
        findings.refuse(f"services.{circle[0]}.depends_on", fault, "remove one step")
        return list(graph)
    named = {
        name: {other for other in graph.keys() - {name, measured} if _mentions(service, names[other])}
        for name, service in project.services.items()
    }
    while ready := ready | {*sorter.get_ready()}:
        order.append(
            min((name for name in graph if name in ready), key=lambda name: bool(named[name] - {*order}))
        )
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order


def _settings(service: Service) -> str:
    return "\n".join([*filter(None, service.environment.values()), *(service.command or ())])


def _mentions(service: Service, names: list[str]) -> bool:
    return not {*re.findall(r"[\w.-]+", _settings(service))}.isdisjoint(names)


def host_names(project: Project, findings: Findings) -> dict[str, list[str]]:
    """Those of each service, beginning with its own."""
    found = {name: [name] for name in project.services}
    owners = {name.lower(): name for name in project.services}
    links = [link.partition(":") for each in project.services.values() for link in each.links]
    for name, service in project.services.items():
        linked = [alias for target, _, alias in links if target == name]
        for alias in filter(
            None, [name, service.container_name, service.hostname, *service.aliases, *linked]
        ):
            if (owner := owners.setdefault(alias.lower(), name)) != name:
                findings.refuse(f"services.{name}", f"{owner} has the host name {alias!r} too", "rename one")
            elif alias.lower() not in map(str.lower, found[name]):
                found[name].append(alias)
        if service.hostname:
            findings.note(f"others reach it by its `hostname`, but it calls itself {HOST_NAME}", name)
        with findings.at(f"services.{name}"):
            validate(Startable, {"aliases": found[name]}, "its host names")
    return found


def image_ports(config: Mapping[str, Any]) -> list[int]:
    exposed = [
        each for each in config.get("ExposedPorts") or {} if re.fullmatch(r"[1-9][0-9]{0,4}(/tcp)?", each)
    ]
    return sorted(port for port, _ in ports(exposed))


def measured_port(service: Service, config: Mapping[str, Any], given: int | None, ask: Ask) -> int:
    """The container's, also where the user names the one that it is published as."""
    pairs = service.ports or service.expose or [(port, "") for port in image_ports(config)]
    own = list(dict.fromkeys(port for port, _ in pairs))
    if not given and len(own) == 1:
        return own[0]
    known = f"the ports {', '.join(map(str, own))}" if own else "no TCP port"
    answer = given or ask(f"{service.name} has {known}. Which one serves?", "--port").strip()
    if not re.fullmatch(r"[1-9][0-9]{0,4}", str(answer)) or int(answer) > 65535:
        raise SealbenchError(f"{answer!r} is not a port", "give a number from 1 to 65535 with --port")
    published = (port for port, outer in pairs if outer == str(answer))
    return int(answer) if int(answer) in own else next(published, int(answer))


def awaited_port(
    service: Service,
    names: list[str],
    others: Iterable[Service],
    config: Mapping[str, Any],
    *,
    has_health: bool,
) -> int | None:
    """One that it is known to open. A worker that shares the image of a server opens none of the image's."""
    host = "|".join(map(re.escape, names))
    address = re.compile(rf"(?:^|[\s@=,;(]|//)(?:{host}):([0-9]{{1,5}})(?![\w@.:-])")
    named = [int(port) for each in others for port in address.findall(_settings(each))]
    own, exposed = [port for port, _ in (*service.ports, *service.expose)], image_ports(config)
    known = [*(port for port in named if port in (*own, *exposed)), *own]
    if not has_health and _starts_as_its_image(service, config):
        known += exposed
    return next(iter(known), None)


def _starts_as_its_image(service: Service, config: Mapping[str, Any]) -> bool:
    """Or with further options, of which none seems to move its port."""
    usual, words = config.get("Cmd") or [], service.command or []
    added = words[len(usual) :] if words[: len(usual)] == usual else words
    # DB_PORT is another service's, and PGPORT or PORT its own.
    moves = any(re.search(r"(?i)port|listen|^-p$", word) for word in added) or any(
        re.fullmatch(r"[A-Z]*PORT", name) for name in service.environment
    )
    return service.entrypoint is None and all(word.startswith("-") for word in added[:1]) and not moves
