import math
import os
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import click

from magicc.commands.invocation import (
    ConfigOrCommand,
    Invocation,
    checking,
    keep_cache_option,
    save_case_option,
    set_option,
)
from magicc.commands.units import DURATION
from magicc.config.load import load_config
from magicc.errors import InputError


@click.command("warm", cls=ConfigOrCommand)
@click.argument("config_file", metavar="[CONFIG | -- COMMAND...]", required=False, type=click.Path(path_type=Path))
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
@click.option("--budget", type=DURATION, metavar="TIME", help="Start no new request after TIME, such as 10m.")
@click.option("--once", is_flag=True, help="Run COMMAND once, and not again until it builds nothing.")
@keep_cache_option
@save_case_option
@set_option
@checking
def command(
    invocation: Invocation,
    config_file: Path | None,
    argv: tuple[str, ...],
    out: Path | None,
    native: bool,
    remote: str | None,
    no_push: bool,
    fresh: bool,
    shard: str | None,
    ray: str | None,
    budget: int | None,
    once: bool,
    caches: tuple[str, ...],
    overrides: tuple[str, ...],
) -> None:
    """Compile into a bundle that a fresh process can start from: a config's range, or all that a command compiles.

    A rerun compiles only what is missing or has changed. A config's workers spread over the visible GPUs. A command
    is run again from the bundle, up to three times in all, until it builds nothing.

    \b
    Example:
      magicc warm --out dist/bundle -- python serve.py
      magicc warm configs/split_block.yaml --out dist/bundle
      magicc warm magicc.yaml --remote s3://models/ranker
      magicc warm magicc.yaml --shard 1/4 --out shards/1
      magicc warm magicc.yaml --ray auto --out dist/bundle
    """
    if argv:
        given: dict[str, object] = {
            "CONFIG": config_file,
            "--remote": remote,
            "--no-push": no_push,
            "--shard": shard,
            "--budget": budget is not None,
        }
        given |= {"--ray": ray, "--set": overrides, "--save-case": invocation.save_case, "--jobs": invocation.jobs}
        if unusable := [name for name, value in given.items() if value]:
            raise InputError("usage", f"{unusable[0]} does not go with a command", hint="drop one of them")
        _warm_command(invocation, argv, out, caches, fresh, once, native)
    if config_file is None:
        raise click.UsageError("Missing argument 'CONFIG', or a command after `--`.")
    if once or caches:
        raise InputError("usage", "--once and --keep-cache go with a command", hint="a config has the key `caches`")
    place = _shard(shard) if shard is not None else None
    if no_push and remote is None:
        raise InputError("usage", "--no-push needs --remote", hint="without it, nothing is pushed anyway")
    if remote == "":
        raise InputError("usage", "--remote is empty", hint="name a folder, or an s3, gs or https URL")
    if ray is not None and (place or invocation.save_case or budget is not None):
        raise InputError("usage", "--ray does not go with --shard, --save-case or --budget", hint="drop one of them")
    deadline = math.inf if budget is None else time.monotonic() + budget
    config = load_config(config_file, overrides)
    with invocation.options(config if ray is None else None) as usual:
        from magicc.bundle.records import Shard
        from magicc.cluster.records import WarmOrder
        from magicc.prove.terminal import show_warm

        options = replace(usual, deadline=deadline)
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


def _warm_command(
    invocation: Invocation,
    argv: tuple[str, ...],
    out: Path | None,
    caches: tuple[str, ...],
    fresh: bool,
    once: bool,
    native: bool,
) -> NoReturn:
    from magicc.prove.terminal import CommandProgress, show_command_warm
    from magicc.prove.warm_command import warm_command

    if out is None:
        raise InputError("usage", "a command's bundle needs a place", hint="put `--out DIR` before the `--`")
    stdout = os.dup(1)
    try:
        if invocation.as_json:
            os.dup2(2, 1)  # the report has stdout to itself
        progress = CommandProgress(invocation.quiet)
        report = warm_command(
            argv, out, progress.announce, progress, caches=caches, fresh=fresh, once=once, native=native
        )
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    invocation.finish(report, show_command_warm)


def _shard(typed: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", typed.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError("usage", f"--shard is {typed!r}", hint="write I/N, with I from 1 to N, as in 1/4")
    return int(found[1]), int(found[2])
