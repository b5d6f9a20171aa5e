"""runner setup"""

import logging
import sys
import tomllib
from importlib.resources import files
from typing import Annotated

import typer

from sealbench.cli.options import Json
from sealbench.cli.output import print_json
from sealbench.model.errors import SealbenchError

log = logging.getLogger(__name__)

app = typer.Typer(help="Install what this machine lacks.", no_args_is_help=True)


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


def _from_official_packages(
    context: typer.Context,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be done.")] = False,
    codename: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take the packages of this system.")
    ] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Download from URL/HOST/PATH.")] = None,
) -> None:
    from sealbench.commands.setup import Setup
    from sealbench.model.settings import load_settings

    setup = Setup.of(context.info_name or "", load_settings(), mirror, codename)
    print(f"To install {setup.name}, sealbench will:", *(f"- {step}" for step in setup.steps()), sep="\n")
    if dry_run:
        return
    if not yes and not (sys.stdin.isatty() and typer.confirm("Go on?", err=True)):
        raise SealbenchError("nothing was installed", "add --yes to go on without being asked")
    setup.install()
    log.info(f"installed {setup.name}")


for _name in tomllib.loads(files("sealbench.commands").joinpath("official_packages.toml").read_text()):
    app.command(_name, help=f"Install {_name} from its official packages, after showing how.")(
        _from_official_packages
    )
