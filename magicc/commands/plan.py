from dataclasses import replace
from pathlib import Path

import click

from magicc.commands.invocation import Invocation, checking, config_argument, set_option
from magicc.config.load import load_config
from magicc.report.records import declared_in


@click.command("plan")
@config_argument
@set_option
@checking
def command(invocation: Invocation, config_file: Path, overrides: tuple[str, ...]) -> None:
    """List the requests that must be compiled to cover the range.

    It compiles them on the real backend to read their guards, and keeps nothing.

    \b
    Example:
      magicc plan configs/split_block.yaml --set sizes.audio=0..64
    """
    config = load_config(config_file, overrides)
    with invocation.options(config) as options:
        from magicc.prove.plan import plan
        from magicc.prove.terminal import show_plan

        report = plan(config, options)
    invocation.finish(replace(report, declared=declared_in(config)), show_plan)
