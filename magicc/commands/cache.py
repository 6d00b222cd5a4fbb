from pathlib import Path

import click

from magicc.commands import cache_ship
from magicc.commands.cache_units import AGE, SIZE
from magicc.commands.invocation import Invocation, config_argument, reporting, set_option
from magicc.errors import Exit

_path_argument = click.argument("path", required=False, type=click.Path(path_type=Path))


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group("cache", cls=_InOrder)
def command() -> None:
    """List, verify, collect and ship bundles and torch's caches.

    A PATH is a bundle, a folder of bundles, or a cache folder of Inductor, Triton or MagiCompiler. Without one, it is
    the store that `warm` writes to without --out.

    \b
    Example:
      magicc cache ls
      magicc cache verify /tmp/torchinductor_$USER --repair
      magicc cache push dist/bundle s3://models/ranker
    """


@command.command("ls")
@_path_argument
@reporting
def ls(invocation: Invocation, path: Path | None) -> None:
    """List bundles or graphs, one to a line.

    \b
    Example:
      magicc cache ls dist/bundle
    """
    from magicc.bundle.manage.listing import list_cache
    from magicc.bundle.manage.terminal_listing import show_listing

    invocation.finish(list_cache(path, detailed=False), show_listing)


@command.command("show")
@_path_argument
@reporting
def show(invocation: Invocation, path: Path | None) -> None:
    """Show the guards, kernels and autotuning results in full.

    PATH may also be one entry under fxgraph/.

    \b
    Example:
      magicc cache show dist/bundle
    """
    from magicc.bundle.manage.listing import list_cache
    from magicc.bundle.manage.terminal_listing import show_details

    invocation.finish(list_cache(path, detailed=True), show_details)


@command.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@reporting
def diff(invocation: Invocation, a: Path, b: Path) -> None:
    """Say why two bundles, cache folders or entries differ.

    Exits 1 if they do.

    \b
    Example:
      magicc cache diff dist/bundle other/bundle
    """
    from magicc.bundle.manage.diff import diff
    from magicc.bundle.manage.terminal_listing import show_diff

    report = diff(a, b)
    invocation.finish(report, show_diff, Exit.CLEAN if report.same else Exit.FINDINGS)


@command.command("verify")
@_path_argument
@click.option("--repair", is_flag=True, help="Move the bad files to a quarantine folder.")
@reporting
def verify(invocation: Invocation, path: Path | None, repair: bool) -> None:
    """Find damaged, missing and foreign files.

    \b
    Example:
      magicc cache verify dist/bundle
    """
    from magicc.bundle.manage.terminal import show_verify
    from magicc.bundle.manage.verify import verify

    invocation.finish(verify(path, repair), show_verify)


@command.command("gc")
@_path_argument
@click.option("--max-size", type=SIZE, help="Remove the least recently used until this much is left.")
@click.option("--max-age", type=AGE, help="Remove what was not used for this long.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would go.")
@reporting
def gc(invocation: Invocation, path: Path | None, max_size: int | None, max_age: int | None, dry_run: bool) -> None:
    """Remove what was used least recently.

    What a running process uses stays, and so does anything that is not a cache.

    \b
    Example:
      magicc cache gc --max-size 20GB --max-age 30d --dry-run
    """
    from magicc.bundle.manage.collect import collect
    from magicc.bundle.manage.terminal import show_collect

    # Sparing what is in use is the job done right, so it is no failure.
    invocation.finish(collect(path, max_size, max_age, dry_run), show_collect, Exit.CLEAN)


@command.command("key")
@config_argument
@set_option
@reporting
def key(invocation: Invocation, config_file: Path, overrides: tuple[str, ...]) -> None:
    """Print a digest of what `warm` would build here.

    It covers the config, the model's source and this machine. The model is built, and nothing is compiled.

    \b
    Example:
      magicc cache key configs/split_block.yaml
    """
    from magicc.config.load import load_config

    config = load_config(config_file, overrides)
    with invocation.options(config) as options:
        from magicc.bundle.manage.key import key
        from magicc.bundle.manage.terminal import show_key

        report = key(config, options)
    invocation.finish(report, show_key)


for shipping in (cache_ship.merge, cache_ship.pack, cache_ship.unpack, cache_ship.push, cache_ship.pull):
    command.add_command(shipping)
