"""The `cache` subcommands that move bundles."""

from pathlib import Path

import click

from magicc.commands.cache_units import SIZE
from magicc.commands.invocation import Command, Invocation, reporting, set_option

_PATH = click.Path(path_type=Path)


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


@click.command("merge")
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

    invocation.finish(merge(bundles, out, overrides), show_shipped)


@click.command("pack")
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

    invocation.finish(pack(bundle, file), show_shipped)


@click.command("unpack")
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

    invocation.finish(unpack(file, out, expect, Limits(max_size, max_files)), show_shipped)


@click.command("push")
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

    invocation.finish(push(bundle, url), show_shipped)


@click.command("pull")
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

    report = pull(url, out, expect, Limits(max_size, max_files), None if any_machine else ThisMachine())
    invocation.finish(report, show_shipped)
