from pathlib import Path

import click

from magicc.commands.invocation import Invocation, checking, config_argument, set_option
from magicc.config.load import config_file_of, load_config


@click.command("fix")
@config_argument
@click.option("--write", is_flag=True, help="Apply the best remedy to the config or the code.")
@click.option("--quick", is_flag=True, help="Stop at the first remedy that is verified, for a large model.")
@set_option
@checking
def command(invocation: Invocation, config_file: Path, write: bool, quick: bool, overrides: tuple[str, ...]) -> None:
    """Try remedies, in settings and in the code, and verify each against eager.

    Exits 0 when a remedy was verified or none is needed.

    \b
    Example:
      magicc fix configs/split_block.yaml --write
    """
    config = load_config(config_file, overrides)
    with invocation.options(config) as options:
        from magicc.explain.remedies.fix import fix
        from magicc.explain.remedies.terminal import show_fix

        report = fix(config, config_file_of(config_file) if write else None, options, quick)
    invocation.finish(report, show_fix)
