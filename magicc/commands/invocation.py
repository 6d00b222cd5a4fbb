"""What all commands share: their common flags, and the way from a report or an error to an exit code."""

from __future__ import annotations

import errno
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from magicc.commands.reports import FILE_HELP
from magicc.errors import CannotRunError, Exit, InputError, MagiccError

if TYPE_CHECKING:
    from rich.console import Console

    from magicc.commands.reports import Review
    from magicc.config.records import Config
    from magicc.prove.session import Options
    from magicc.report.records import Report

R = TypeVar("R", bound="Report")
Command = Callable[..., None]
_UNPROVED = ("sampled", "recorded")

config_argument = click.argument("config_file", metavar="CONFIG", type=click.Path(path_type=Path))
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a config key; VALUE is YAML."
)
save_case_option = click.option(
    "--save-case", type=click.Path(path_type=Path), metavar="DIR", help="Save each finding as a case for `repro`."
)


class ConfigOrCommand(click.Command):
    """What follows `--` is a command, and not the config."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        after = args[at + 1 :]
        is_config = len(after) == 1 and (after[0].endswith((".yaml", ".yml", ".json")) or Path(after[0]).is_dir())
        rest = super().parse_args(ctx, args if is_config else args[:at])
        ctx.params["argv"] = () if is_config else tuple(after)
        return rest


def _cache_variables(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        from magicc.config.running import is_cache_variable

        if not is_cache_variable(name):
            raise click.BadParameter(f"{name!r} is not a variable that names only a compiler's cache")
    return names


keep_cache_option = click.option(
    "--keep-cache",
    "caches",
    multiple=True,
    callback=_cache_variables,
    metavar="VARIABLE",
    help="Also bundle the compiler cache whose folder this variable names.",
)


@dataclass(frozen=True)
class Invocation:
    as_json: bool
    quiet: bool
    verbose: bool
    jobs: int | None = None
    fail_on: str = "warning"
    require_proof: bool = False
    save_case: Path | None = None
    review: Review | None = None

    @contextmanager
    def options(self, config: Config | None = None) -> Iterator[Options]:
        """The options for a command's work. With `config`, a worker starts importing torch at once."""
        from magicc.procs.launcher import Launcher

        with Launcher(config.environ) if config else nullcontext() as launcher:
            if launcher:
                launcher.prepare()
            from magicc.prove.session import Options
            from magicc.report.terminal import shown_progress

            with shown_progress(self.quiet, self.verbose) as progress:
                yield Options(self.jobs, progress, launcher, self.save_case)

    def doing(self, title: str) -> AbstractContextManager[object]:
        """Show the time that work without stages takes."""
        from magicc.report.terminal import shown_progress

        return shown_progress(self.quiet, self.verbose, title)

    def finish(
        self, report: R, show: Callable[[Console, R], None], code: Exit | Callable[[R], Exit] | None = None
    ) -> NoReturn:
        """Set aside what is accepted, print the report, and exit with `code`, or else by findings and coverage."""
        from magicc.report.accept import apply_ignores
        from magicc.report.json import report_json
        from magicc.report.terminal import console, labelled

        report = apply_ignores(report)
        if self.review:
            report = self.review.against_baseline(report)
        code = self._exit_code(report) if code is None else code if isinstance(code, Exit) else code(report)
        printing = nullcontext() if self.review is None else self.review.conclude(report, show, code)
        with printing:
            if self.as_json:
                click.echo(report_json(report, code == Exit.CLEAN))
            else:
                show(console(), report)
        if self._lacks_proof(report) and report.coverage:
            unmet = f"--require-proof is not met: the cover is only {report.coverage.evidence}"
            labelled(console(stderr=True), "failed", unmet, "red", indent=0)
        sys.exit(code)

    def _exit_code(self, report: Report) -> Exit:
        failing = ("error",) if self.fail_on == "error" else ("error", "warning")
        found = any(finding.severity in failing for finding in report.findings)
        return Exit.FINDINGS if found or self._lacks_proof(report) else Exit.CLEAN

    def _lacks_proof(self, report: Report) -> bool:
        return self.require_proof and (report.coverage is None or report.coverage.evidence in _UNPROVED)


def reporting(command: Command, more_options: Sequence[Callable[[Command], Command]] = ()) -> Command:
    """Add the output flags, pass them to the command as `invocation`, and show any error."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        shared = {name: arguments.pop(name) for name in Invocation.__dataclass_fields__ if name in arguments}
        invocation = Invocation(**shared, review=_review(arguments, shared))
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        try:
            if invocation.review:
                invocation.review.start()
            command(invocation=invocation, **arguments)
        except MagiccError as error:
            _fail(invocation, error)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(Exit.FINDINGS)
        except OSError as error:
            _fail(invocation, _from_system(error))
        except KeyboardInterrupt as interruption:
            from magicc.commands.interruption import explain_interruption

            click.echo(explain_interruption(click.get_current_context(), interruption), err=True)
            sys.exit(Exit.INTERRUPTED)

    options = [
        *more_options,
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout."),
        click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
        click.option("-v", "--verbose", is_flag=True, help="Show every step, as plain lines."),
    ]
    decorated: Command = run
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def checking(command: Command) -> Command:
    """`reporting`, for a command that runs workers and judges a range."""
    jobs_help = "Worker processes.  [default: as cores and memory allow]"
    options = [
        click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help=jobs_help),
        click.option(
            "--fail-on",
            type=click.Choice(["warning", "error"]),
            default="warning",
            show_default=True,
            help="The least severity that gives exit 1.",
        ),
        click.option("--require-proof", is_flag=True, help="Exit 1 if the cover is only sampled or recorded."),
    ]
    return reporting(command, options)


def _review(arguments: dict[str, Any], shared: dict[str, Any]) -> Review | None:
    """Take the flags of `report_options` out of the arguments."""
    if "baseline" not in arguments:
        return None
    from magicc.commands.reports import Review

    context = click.get_current_context()
    subject = next(each.name for each in context.command.params if isinstance(each, click.Argument))
    files = {kind: file for kind in FILE_HELP if (file := arguments.pop(kind))}
    rules = {name: shared[name] for name in ("fail_on", "require_proof") if name in shared}
    return Review(str(context.command.name), arguments[str(subject)], files, arguments.pop("baseline"), **rules)


def _from_system(error: OSError) -> MagiccError:
    message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return CannotRunError("disk-full", message, hint="free some space and run it again")
    return InputError("file", message, hint="check the path and its permissions")


def _fail(invocation: Invocation, error: MagiccError) -> NoReturn:
    from magicc.report.terminal import console, show_error

    with nullcontext() if invocation.review is None else invocation.review.stop(error):
        show_error(console(stderr=True), error)
    if invocation.as_json:
        from magicc.report.json import error_json

        click.echo(error_json(click.get_current_context().command_path.partition(" ")[2], error))
    sys.exit(error.exit_code)
