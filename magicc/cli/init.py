from pathlib import Path

import click

from magicc.cli.invocation import Invocation, reporting


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@reporting
def command(invocation: Invocation, folder: Path) -> None:
    """Write DIR/magicc.yaml, a starter config, and a small model for it. Never overwrites a file.

    \b
    Example:
      magicc init demo
    """
    from magicc.render.init import show_init
    from magicc.workflows.init import init

    invocation.finish(init(folder), show_init)
