import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from magicc.commands.invocation import keep_cache_option
from magicc.commands.reports import is_stream
from magicc.errors import Exit, InputError, MagiccError

_PATH = click.Path(path_type=Path)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--bundle", type=_PATH, multiple=True, metavar="BUNDLE", help="Serve the program from this bundle. Repeatable."
)
@click.option("--update", is_flag=True, help="Add to BUNDLE what has to be compiled. It need not exist yet.")
@keep_cache_option
@click.option("--cache", type=_PATH, metavar="DIR", help="Use this plain cache folder of torch's.")
@click.option("--record", type=_PATH, metavar="DIR", help="Log call shapes there, and save a case if a call fails.")
@click.option("--record-values", is_flag=True, help="Put the tensors' values in such a case too.")
@click.option("--strict", is_flag=True, help="Exit 1 after any graph compile, kernel build, autotune or bypass.")
@click.option("--report", type=_PATH, metavar="FILE", help="Write the counts, misses and findings there as JSON.")
@click.option("--html", type=_PATH, metavar="FILE", help="Write one page, with the causes and a timeline.")
@click.option("-q", "--quiet", is_flag=True, help="Show findings and the summary, but not each miss.")
@click.option("-v", "--verbose", is_flag=True, help="Show first calls and hits too, and each miss in full.")
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    bundle: tuple[Path, ...],
    update: bool,
    caches: tuple[str, ...],
    cache: Path | None,
    record: Path | None,
    record_values: bool,
    strict: bool,
    report: Path | None,
    html: Path | None,
    quiet: bool,
    verbose: bool,
    argv: tuple[str, ...],
) -> None:
    """Run an unmodified program: serve it from a bundle, record it, and explain each cache miss.

    Its output, signals and exit status pass through. magicc writes only to stderr.

    \b
    Example:
      magicc run -- python serve.py
      magicc run --bundle cache --update -- python serve.py
      magicc run --record traffic -- python serve.py
      magicc run --bundle dist/bundle --strict -- torchrun train.py
    """
    from magicc.explain.run.bundles import Updating
    from magicc.explain.run.launch import RunRequest, run
    from magicc.procs.program import exit_like

    if bundle and cache:
        raise click.UsageError("--bundle and --cache exclude each other")
    if (update and len(bundle) != 1) or (caches and not update):
        raise click.UsageError("--update needs one --bundle" if update else "--keep-cache needs --update")
    if record_values and not record:
        raise click.UsageError("--record-values needs --record")
    target, status = None, 0
    try:
        target = _prepare_report(report) if report else None
        with _page(html) as write_page:
            request = RunRequest(
                argv, bundle, cache, record, record_values, strict, Updating(caches) if update else None
            )
            result = run(request, _announcer(quiet, verbose))
            status = result.status
            _report(result, target, record)
            write_page(result)
    except (MagiccError, OSError) as fault:
        from magicc.report.json import error_json
        from magicc.report.terminal import console, show_error

        error = fault if isinstance(fault, MagiccError) else InputError("file", str(fault), hint="check the path")
        show_error(console(stderr=True), error)
        with suppress(OSError):
            _write_report(target, error_json("run", error))
        exit_like(status or error.exit_code)
    exit_like(status or (Exit.FINDINGS if strict and not result.is_clean else Exit.CLEAN))


def _announcer(quiet: bool, verbose: bool) -> Callable[[Any], None]:
    @functools.cache
    def made() -> Callable[[Any], None]:  # late, since the command would wait for these imports
        from magicc.explain.run.terminal import Announcer
        from magicc.report.terminal import console

        return Announcer(console(stderr=True), quiet, verbose)

    return lambda news: made()(news)


def _report(result: Any, target: Path | None, record: Path | None) -> None:
    from magicc.explain.run.terminal import show_run
    from magicc.record.records import RUN_REPORT
    from magicc.report.json import report_json
    from magicc.report.terminal import console

    show_run(console(stderr=True), result)
    document = report_json(result, result.is_clean and result.status == 0)
    _write_report(target, document)
    with suppress(OSError):  # the recording's own notes say if its folder has gone
        _write_report(record and record / RUN_REPORT, document)


def _page(file: Path | None) -> AbstractContextManager[Callable[[Any], None]]:
    if file is None:
        return nullcontext(lambda report: None)
    from magicc.commands.report_files import page_for  # it takes long to import, and the command waits

    return page_for(file, "run", Path())


def _prepare_report(report: Path) -> Path:
    """Check that the report can be written, and empty it, before the command starts."""
    report.parent.mkdir(parents=True, exist_ok=True)
    if report.is_dir() or not os.access(report if report.exists() else report.parent, os.W_OK):
        raise InputError("usage", f"the report cannot be written to {report}", hint="name a file that can be written")
    if report.is_file() and not is_stream(report):
        report.write_bytes(b"")  # if this run is killed, an earlier one's verdict must not pass for its own
    return report.absolute()


def _write_report(report: Path | None, text: str) -> None:
    if report:
        with report.open("a" if is_stream(report) else "w") as stream:
            stream.write(f"{text}\n")
