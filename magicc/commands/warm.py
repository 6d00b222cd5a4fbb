import re
from pathlib import Path

import click

from magicc.commands.invocation import Invocation, checking, config_argument, save_case_option, set_option
from magicc.config.load import load_config
from magicc.errors import InputError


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
@click.option("--remote", metavar="URL", help="Pull from URL, compile what is new, validate, and push.")
@click.option("--no-push", is_flag=True, help="With --remote, stop before the push.")
@click.option("--fresh", is_flag=True, help="Reuse nothing, from DIR or from the remote.")
@click.option("--shard", metavar="I/N", help="Build part I of N, counted from 1, for `cache merge`.")
@click.option("--ray", metavar="ADDRESS", help="Compile on a Ray cluster, for each kind of GPU in it.")
@save_case_option
@set_option
@checking
def command(
    invocation: Invocation,
    config_file: Path,
    out: Path | None,
    native: bool,
    remote: str | None,
    no_push: bool,
    fresh: bool,
    shard: str | None,
    ray: str | None,
    overrides: tuple[str, ...],
) -> None:
    """Compile the range into a bundle that a fresh process can start from.

    A rerun compiles only what is missing or has changed. Workers spread over the visible GPUs.

    \b
    Example:
      magicc warm configs/split_block.yaml --out dist/bundle
      magicc warm magicc.yaml --remote s3://models/ranker
      magicc warm magicc.yaml --shard 1/4 --out shards/1
      magicc warm magicc.yaml --ray auto --out dist/bundle
    """
    place = _shard(shard) if shard is not None else None
    if no_push and remote is None:
        raise InputError("usage", "--no-push needs --remote", hint="without it, nothing is pushed anyway")
    if remote == "":
        raise InputError("usage", "--remote is empty", hint="name a folder, or an s3, gs or https URL")
    if ray is not None and (place or invocation.save_case):
        raise InputError("usage", "--ray takes neither --shard nor --save-case", hint="drop one of them")
    config = load_config(config_file, overrides)
    with invocation.options(config if ray is None else None) as options:
        from magicc.bundle.records import Shard
        from magicc.cluster.records import WarmOrder
        from magicc.prove.terminal import show_warm

        order = WarmOrder(str(config_file), overrides, native, fresh, Shard(*place) if place else None)
        if remote is None and ray is None:
            from magicc.prove.warm import Reuse, warm

            report = warm(config, out, options, native=native, shard=order.shard, reuse=None if fresh else Reuse())
        else:
            from magicc.bundle.remote.warm import Remote, warm_remote
            from magicc.cluster.ray.warm import warm_ray

            target = Remote(remote, not no_push, invocation.fail_on, invocation.require_proof) if remote else None
            if ray is not None:
                report = warm_ray(config, order, out, ray, target, options)
            elif target:
                report = warm_remote(config, order, out, target, options)
    invocation.finish(report, show_warm)


def _shard(typed: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", typed.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError("usage", f"--shard is {typed!r}", hint="write I/N, with I from 1 to N, as in 1/4")
    return int(found[1]), int(found[2])
