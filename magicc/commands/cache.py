"""`magicc cache` and its subcommands."""

from pathlib import Path

import click

from magicc.commands.invocation import Command, Invocation, config_argument, reporting, set_option
from magicc.commands.units import DURATION, SIZE
from magicc.errors import Exit

_path_argument = click.argument("path", required=False, type=click.Path(path_type=Path))
_PATH = click.Path(path_type=Path)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group("cache", cls=_InOrder)
def command() -> None:
    """List, verify, collect and ship bundles and torch's caches.

    A PATH is a bundle, a folder of bundles, or a cache folder of Inductor, Triton or MagiCompiler. `ls`, `show`,
    `verify` and `diff` also read a Mega-Cache file. Without a PATH, it is the store that `warm` writes to by default.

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
    from magicc.bundle.manage.terminal import show_listing

    with invocation.doing("Reading"):
        report = list_cache(path, detailed=False)
    invocation.finish(report, show_listing)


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
    from magicc.bundle.manage.terminal import show_details

    with invocation.doing("Reading"):
        report = list_cache(path, detailed=True)
    invocation.finish(report, show_details)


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
    from magicc.bundle.manage.terminal import show_diff

    with invocation.doing("Comparing"):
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

    with invocation.doing("Verifying"):
        report = verify(path, repair)
    invocation.finish(report, show_verify)


@command.command("gc")
@_path_argument
@click.option("--max-size", type=SIZE, help="Remove the least recently used until this much is left.")
@click.option("--max-age", type=DURATION, metavar="AGE", help="Remove what was not used for this long.")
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

    with invocation.doing("Collecting"):
        report = collect(path, max_size, max_age, dry_run)
    # Sparing what is in use is the job done right, so it is no failure.
    invocation.finish(report, show_collect, Exit.CLEAN)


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


def _receiving(command: Command) -> Command:
    options = [
        click.option("--expect", metavar="DIGEST", help="Take only the bundle with this digest."),
        click.option("--max-size", type=SIZE, default="16GiB", show_default=True, help="Refuse a larger bundle."),
        click.option(
            "--max-files",
            type=click.IntRange(min=0),
            default=200_000,
            show_default=True,
            metavar="N",
            help="Refuse a bundle of more files.",
        ),
    ]
    return reporting(command, options)


@command.command("merge")
@click.argument("bundles", metavar="A B...", nargs=-1, required=True, type=_PATH)
@click.option("-o", "--out", required=True, type=_PATH, metavar="DIR", help="The joined bundle.")
@set_option
@reporting
def merge(invocation: Invocation, bundles: tuple[Path, ...], out: Path, overrides: tuple[str, ...]) -> None:
    """Join bundles of one fingerprint, and prove the cover again.

    The range is the first bundle's, or what --set makes of it. Exits 1 if a part of it has no graph.

    \b
    Example:
      magicc cache merge shard-1 shard-2 --out dist/bundle
    """
    from magicc.bundle.manage.merge import merge
    from magicc.bundle.manage.terminal import show_shipped

    with invocation.doing("Merging"):
        report = merge(bundles, out, overrides)
    invocation.finish(report, show_shipped)


@command.command("pack")
@click.argument("bundle", type=_PATH)
@click.argument("file", type=_PATH)
@reporting
def pack(invocation: Invocation, bundle: Path, file: Path) -> None:
    """Write a bundle as one file, the same bytes each time.

    \b
    Example:
      magicc cache pack dist/bundle model.tar.zst
    """
    from magicc.bundle.manage.terminal import show_shipped
    from magicc.bundle.remote.ship import pack

    with invocation.doing("Packing"):
        report = pack(bundle, file)
    invocation.finish(report, show_shipped)


@command.command("unpack")
@click.argument("file", type=_PATH)
@click.argument("out", metavar="DIR", type=_PATH)
@_receiving
def unpack(invocation: Invocation, file: Path, out: Path, expect: str | None, max_size: int, max_files: int) -> None:
    """Check a packed bundle and put it at DIR.

    A bundle is code: unpack only what you would install.

    \b
    Example:
      magicc cache unpack model.tar.zst dist/bundle
    """
    from magicc.bundle.archive import Limits
    from magicc.bundle.manage.terminal import show_shipped
    from magicc.bundle.remote.ship import unpack

    with invocation.doing("Unpacking"):
        report = unpack(file, out, expect, Limits(max_size, max_files))
    invocation.finish(report, show_shipped)


@command.command("push")
@click.argument("bundle", type=_PATH)
@click.argument("url")
@reporting
def push(invocation: Invocation, bundle: Path, url: str) -> None:
    """Publish a bundle in a folder, S3 or GCS.

    One URL holds one model, with a bundle for each environment.

    \b
    Example:
      magicc cache push dist/bundle s3://models/ranker
    """
    from magicc.bundle.manage.terminal import show_shipped
    from magicc.bundle.remote.ship import push

    with invocation.doing("Pushing"):
        report = push(bundle, url)
    invocation.finish(report, show_shipped)


@command.command("pull")
@click.argument("url")
@click.argument("out", metavar="DIR", type=_PATH)
@click.option("--any-machine", is_flag=True, help="Do not check it against this machine, as in an image build.")
@_receiving
def pull(
    invocation: Invocation, url: str, out: Path, any_machine: bool, expect: str | None, max_size: int, max_files: int
) -> None:
    """Fetch the bundle that fits this machine.

    URL is a folder, S3, GCS or HTTP. Exits 3, with the reasons, if none fits. A bundle is code: pull only from where
    you would install, or pin it with --expect.

    \b
    Example:
      magicc cache pull s3://models/ranker dist/bundle
    """
    from magicc.bundle.archive import Limits
    from magicc.bundle.manage.terminal import show_shipped
    from magicc.bundle.remote.ship import ThisMachine, pull

    with invocation.doing("Pulling"):
        report = pull(url, out, expect, Limits(max_size, max_files), None if any_machine else ThisMachine())
    invocation.finish(report, show_shipped)
