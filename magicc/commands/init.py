from pathlib import Path

import click

from magicc.commands.invocation import Invocation, reporting
from magicc.errors import InputError


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "recording",
    type=click.Path(path_type=Path),
    metavar="RECORDING",
    help="Draft the config from what `run --record` saw.",
)
@click.option("--region", metavar="NAME", help="Draft only this recorded region.")
@reporting
def command(invocation: Invocation, folder: Path, recording: Path | None, region: str | None) -> None:
    """Write DIR/magicc.yaml: a starter with a small model, or a draft from a recording. Never overwrites a file.

    \b
    Example:
      magicc init demo
      magicc run --record traffic -- python serve.py
      magicc init --from traffic
    """
    from magicc.starter.init import init, init_from
    from magicc.starter.terminal import show_init

    if region is not None and recording is None:
        raise InputError("usage", "--region names a region of a recording", hint="add --from RECORDING")
    invocation.finish(init(folder) if recording is None else init_from(folder, recording, region), show_init)
