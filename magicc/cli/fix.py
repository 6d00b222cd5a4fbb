from pathlib import Path

import click

from magicc.cli.invocation import Invocation, checking, config_argument, set_option
from magicc.config import load_config


@click.command("fix")
@config_argument
@click.option("--write", is_flag=True, help="Put the best remedy in the config, keeping its comments.")
@set_option
@checking
def command(invocation: Invocation, config_file: Path, write: bool, overrides: tuple[str, ...]) -> None:
    """Try the remedies that need no change of code, and verify each against eager.

    Exits 0 when a remedy was verified or none is needed.

    \b
    Example:
      magicc fix configs/split_block.yaml --write
    """
    config = load_config(config_file, overrides)
    file = config_file / "magicc.yaml" if config_file.is_dir() else config_file
    with invocation.options(config) as options:
        from magicc.render.fix import show_fix
        from magicc.workflows.fix import fix

        report = fix(config, file if write else None, options)
    invocation.finish(report, show_fix)
