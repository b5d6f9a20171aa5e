"""runner setup"""

from typing import Annotated

import typer

from sealbench.cli.output import print_json, say

app = typer.Typer(help="Install what this machine lacks into the cache.", no_args_is_help=True)


@app.callback()
def _group() -> None:
    pass


@app.command()
def qemu(
    refresh: Annotated[bool, typer.Option("--refresh", help="Look for newer packages.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Unpack a QEMU and firmware that can launch SNP and TDX guests. The system is not touched."""
    from sealbench.images.builder import Builder
    from sealbench.images.qemu_install import BASE_SUITE, Installation, install
    from sealbench.model.settings import load_settings

    settings = load_settings()
    entry = install(Builder.create(settings, suite=BASE_SUITE, refresh=refresh, announce=say))
    installation = Installation(entry.path)
    version = entry.manifest["version"]
    firmware = sorted(map(str, installation.firmware_folder.iterdir()))
    if as_json:
        print_json({"qemu": str(installation.program), "version": version, "firmware": firmware})
    else:
        print(version, installation.program, *firmware, sep="\n")
    if settings.qemu:
        say(f"sweeps go on using {settings.qemu} until the setting `qemu` is removed")
    else:
        say("sweeps use it from now on, unless only the system's QEMU can launch this host's TEE")
