"""runner setup"""

import logging
from typing import Annotated

import typer

from sealbench.cli.options import Json
from sealbench.cli.output import print_json

log = logging.getLogger(__name__)

app = typer.Typer(help="Install what this machine lacks into the cache.", no_args_is_help=True)


@app.command()
def qemu(
    refresh: Annotated[bool, typer.Option("--refresh", help="Look for newer packages.")] = False,
    as_json: Json = False,
) -> None:
    """Unpack a QEMU and firmware that can launch SNP and TDX guests. The system is not touched."""
    from sealbench.build.builder import Builder
    from sealbench.model.settings import load_settings
    from sealbench.qemu.unpack import Installation, install

    settings = load_settings()
    entry = install(Builder.create(settings, refresh=refresh))
    installation = Installation(entry.path)
    version = entry.manifest.version
    firmware = sorted(map(str, installation.firmware_folder.iterdir()))
    if as_json:
        print_json({"qemu": str(installation.program), "version": version, "firmware": firmware})
    else:
        print(version, installation.program, *firmware, sep="\n")
    if settings.qemu:
        log.info(f"sweeps go on using {settings.qemu} until the setting `qemu` is removed")
    else:
        log.info("sweeps use it from now on, unless only the system's QEMU can launch this host's TEE")
