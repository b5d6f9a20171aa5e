"""The load tools' roots, as clients/NAME/client.toml describes them."""

from dataclasses import dataclass
from functools import cache

from sealbench.build.builder import Builder
from sealbench.build.rootfs import Rootfs, build_rootfs
from sealbench.build.supplied import find_supplied
from sealbench.model.catalog import DATA
from sealbench.model.documents import Strict, read_toml, validate
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings
from sealbench.model.workload import RootPath, RootSpec

_CLIENTS = DATA / "clients"


class ClientSpec(Strict):
    program: RootPath
    root: RootSpec
    remedy: str = ""


@dataclass(frozen=True)
class ToolRootfs:
    root: Rootfs
    version: str


@cache
def client_spec(tool: str) -> ClientSpec:
    file = _CLIENTS / tool / "client.toml"
    return validate(ClientSpec, read_toml(file), str(file))


def tool_obstacle(tool: str, settings: Settings) -> str | None:
    spec = client_spec(tool)
    try:
        for name in spec.root.programs.values():
            find_supplied(name, _CLIENTS / tool, settings)
    except SealbenchError as error:
        return f"{error.message}: {spec.remedy or error.hint}"
    return None


def tool_rootfs(builder: Builder, tool: str) -> ToolRootfs:
    spec = client_spec(tool)
    root = build_rootfs(builder, spec.root, _CLIENTS / tool, tool)
    if supplied := root.entry.manifest.supplied.get(spec.program):
        return ToolRootfs(root, supplied["digest"][:19])
    return ToolRootfs(root, root.entry.packages[spec.root.packages[0]]["version"])
