from pathlib import Path

import click

from magicc.commands.invocation import Invocation, checking, save_case_option, set_option
from magicc.commands.reports import ReviewedCommand, report_options


@click.command("validate", cls=ReviewedCommand)
@click.argument("bundle", type=click.Path(path_type=Path))
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    metavar="CONFIG",
    help="Judge the bundle by this config instead of its own.",
)
@click.option(
    "--random",
    "random_points",
    type=click.IntRange(min=0),
    default=16,
    metavar="N",
    help="Random requests.  [default: 16]",
)
@click.option("--seed", type=int, default=0, metavar="N", help="Seed of the random requests and orders.")
@click.option("--real-ranks", is_flag=True, help="Also send whole requests to real ranks, under torchrun.")
@click.option(
    "--backend",
    type=click.Choice(["auto", "gloo", "nccl"], case_sensitive=False),
    default="auto",
    help="Of the real ranks.  [default: NCCL if each has a GPU]",
)
@click.option(
    "--traffic",
    type=click.Path(path_type=Path),
    metavar="RECORDING",
    help="Also give the share of its requests that the bundle covers.",
)
@save_case_option
@set_option
@report_options
@checking
def command(
    invocation: Invocation,
    bundle: Path,
    config_file: Path | None,
    random_points: int,
    seed: int,
    real_ranks: bool,
    backend: str,
    traffic: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Show in fresh processes that nothing compiles and that results match eager.

    \b
    Example:
      magicc validate dist/bundle
      magicc validate dist/bundle --config wider.yaml
      magicc validate dist/bundle --traffic recording
    """
    from magicc.prove.terminal import show_validation
    from magicc.prove.validate import Sampling, validate

    if backend != "auto" and not real_ranks:
        raise click.UsageError("--backend needs --real-ranks")
    sampling = Sampling(random_points, seed, backend if real_ranks else None, traffic)
    with invocation.options() as options:
        report = validate(bundle, config_file, overrides, sampling, options)
    invocation.finish(report, show_validation)
