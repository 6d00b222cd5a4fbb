from pathlib import Path

import click

from magicc.bench.records import CONTENDERS, PARTS, PROCESS_CONTENDERS
from magicc.commands.invocation import ConfigOrCommand, Invocation, reporting, set_option
from magicc.config.load import load_config
from magicc.errors import InputError, did_you_mean

_NAMES = tuple(dict.fromkeys([*CONTENDERS, *PROCESS_CONTENDERS]))


@click.command("bench", cls=ConfigOrCommand)
@click.argument("config_file", metavar="[CONFIG | -- COMMAND...]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--only",
    "parts",
    multiple=True,
    metavar="PART",
    help=f"Time only {', '.join(PARTS[:-1])} or {PARTS[-1]}. Repeatable.",
)
@click.option(
    "--contenders", multiple=True, metavar="A,B", help=f"Whose start to time.  [default: {', '.join(_NAMES)}]"
)
@click.option("--repeats", type=click.IntRange(min=1), default=3, metavar="N", help="Runs to a median.  [default: 3]")
@click.option("--bundle", type=click.Path(path_type=Path), metavar="DIR", help="Start from this bundle, not a new one.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Worker processes of `warm`.")
@set_option
@reporting
def command(
    invocation: Invocation,
    config_file: Path | None,
    argv: tuple[str, ...],
    parts: tuple[str, ...],
    contenders: tuple[str, ...],
    repeats: int,
    bundle: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Time starting, warming, the command line and recording, beside the stock alternatives.

    A program or a command is timed from its launch to its first result, and then in its steady state.
    Every run is a new process with empty caches, one at a time. Exits 1 if magicc itself fails, misses its
    bundle or differs from eager.

    \b
    Example:
      magicc bench configs/transformer.yaml
      magicc bench magicc.yaml --only start --contenders mega-cache,magicc
      magicc bench magicc.yaml --only process
      magicc bench -- python serve.py
    """
    parts, contenders = _chosen("--only", parts, PARTS), _chosen("--contenders", contenders, _NAMES) or _NAMES
    if argv and (config_file or overrides or {*parts} - {"process"}):
        raise InputError("usage", "a command takes no CONFIG, --set or --only", hint="drop one of them")
    if not (argv or config_file):
        raise click.UsageError("Missing argument 'CONFIG', or a command after `--`.")
    config = load_config(config_file, overrides) if config_file else None
    # Without the config, so that no import of torch runs beside the timed processes.
    with invocation.options() as options:
        from magicc.bench.race import Race, bench, bench_command
        from magicc.bench.terminal import show_bench

        if config and config_file:
            report = bench(config, Race(config_file, overrides, parts, contenders, repeats, bundle), options)
        else:
            report = bench_command(argv, contenders, repeats, bundle, options.progress)
    invocation.finish(report, show_bench)


def _chosen(flag: str, values: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip().replace("_", "-") for value in values for name in value.split(",")]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"choose from {', '.join(known)}"
            raise InputError("usage", f"{flag} has no `{name}`", hint=hint)
    return tuple(name for name in known if name in names)
