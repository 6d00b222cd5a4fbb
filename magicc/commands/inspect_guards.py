from dataclasses import replace
from pathlib import Path

import click

from magicc.commands.invocation import Invocation, checking, config_argument, save_case_option, set_option
from magicc.commands.reports import ReviewedCommand, report_options
from magicc.config.expressions import parse_point
from magicc.config.load import config_file_of, load_config
from magicc.errors import InputError


@click.command("inspect-guards", cls=ReviewedCommand)
@config_argument
@click.option("--first", metavar="A=1,B=2", help="The request that compiles first.  [default: the config's]")
@click.option("--against", metavar="A=3,B=4", help="Also compile this one, and show the two side by side.")
@click.option("--strict-shapes", is_flag=True, help="Also check that no dynamic size is a broadcasting 1.")
@save_case_option
@set_option
@report_options
@checking
def command(
    invocation: Invocation,
    config_file: Path,
    first: str | None,
    against: str | None,
    strict_shapes: bool,
    overrides: tuple[str, ...],
) -> None:
    """Find what a graph assumes and the range violates, and run the request that breaks it.

    With no first request it tries every class of them, up to 48. Given a bundle or a cache folder in place of
    CONFIG, it lists the stored guards and symbols.

    \b
    Examples:
      magicc inspect-guards configs/split_block.yaml \\
        --first video=128,audio=0,text=0 --set guards=dropped
      magicc inspect-guards magicc.yaml --baseline main.json --html report.html
    """
    from magicc.explain.guards.terminal import show_inspection

    if config_file.is_dir() and not config_file_of(config_file).is_file():
        from magicc.explain.guards.inspection import inspect_stored

        if first or against or strict_shapes or overrides:
            raise InputError("usage", "a stored cache can only be listed", hint="name a config to use these flags")
        invocation.finish(inspect_stored(config_file), show_inspection)
    config = load_config(config_file, overrides)
    if first is not None:
        config = replace(config, first=parse_point(first, config, "--first"))
    if against is not None and config.first is None:
        raise InputError("usage", "--against needs a first request to compare with", hint="add --first")
    other = None if against is None else parse_point(against, config, "--against")
    with invocation.options(config) as options:
        from magicc.explain.guards.inspection import Questions, inspect_guards

        report = inspect_guards(config, Questions(other, strict_shapes), options)
    invocation.finish(report, show_inspection)
