from pathlib import Path

import click

from magicc.cli.invocation import Invocation, checking, config_argument, save_case_option, set_option
from magicc.config import load_config


@click.command("warm")
@config_argument
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The bundle.  [default: in the user's cache]",
)
@click.option("--native", is_flag=True, help="Also build AOTInductor packages, which start as fast as eager.")
@save_case_option
@set_option
@checking
def command(
    invocation: Invocation, config_file: Path, out: Path | None, native: bool, overrides: tuple[str, ...]
) -> None:
    """Compile the range into a bundle that a fresh process can start from.

    A rerun compiles only what is missing or has changed.

    \b
    Example:
      magicc warm configs/split_block.yaml --out dist/bundle
    """
    config = load_config(config_file, overrides)
    with invocation.options(config) as options:
        from magicc.render.plan import show_warm
        from magicc.workflows.warm import warm

        report = warm(config, out, options, native=native)
    invocation.finish(report, show_warm)
