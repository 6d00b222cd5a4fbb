from pathlib import Path

import click

from magicc.bench.records import CONTENDERS, PARTS
from magicc.commands.invocation import Invocation, config_argument, reporting, set_option
from magicc.config.load import load_config
from magicc.errors import InputError, did_you_mean


@click.command("bench")
@config_argument
@click.option(
    "--only",
    "parts",
    multiple=True,
    metavar="PART",
    help=f"Time only {', '.join(PARTS[:-1])} or {PARTS[-1]}. Repeatable.",
)
@click.option(
    "--contenders", multiple=True, metavar="A,B", help=f"Whose start to time.  [default: {', '.join(CONTENDERS)}]"
)
@click.option("--repeats", type=click.IntRange(min=1), default=3, metavar="N", help="Runs to a median.  [default: 3]")
@click.option("--bundle", type=click.Path(path_type=Path), metavar="DIR", help="Start from this bundle, not a new one.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Worker processes of `warm`.")
@set_option
@reporting
def command(
    invocation: Invocation,
    config_file: Path,
    parts: tuple[str, ...],
    contenders: tuple[str, ...],
    repeats: int,
    bundle: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Time starting, warming, the command line and recording, beside the stock alternatives.

    Every run is a new process with empty caches, one at a time. Exits 1 if magicc itself fails, misses its
    bundle or differs from eager.

    \b
    Example:
      magicc bench configs/transformer.yaml
      magicc bench magicc.yaml --only start --contenders mega-cache,magicc
      magicc bench magicc.yaml --only record
    """
    parts, contenders = _chosen("--only", parts, PARTS), _chosen("--contenders", contenders, (*CONTENDERS,))
    config = load_config(config_file, overrides)
    # Without the config, so that no import of torch runs beside the timed processes.
    with invocation.options() as options:
        from magicc.bench.race import Race, bench
        from magicc.bench.terminal import show_bench

        report = bench(config, Race(config_file, overrides, parts, contenders, repeats, bundle), options)
    invocation.finish(report, show_bench)


def _chosen(flag: str, values: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip().replace("_", "-") for value in values for name in value.split(",")]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"choose from {', '.join(known)}"
            raise InputError("usage", f"{flag} has no `{name}`", hint=hint)
    return tuple(name for name in known if name in names or not names)
