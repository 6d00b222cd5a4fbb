"""The command line. Each command is imported only when it runs, so `--help` stays instant."""

from importlib import import_module

import click

import magicc

# The module in `magicc.commands`, and the line that `magicc --help` shows.
_COMMANDS = {
    "init": ("init", "Write a starter config with its model."),
    "plan": ("plan", "List the requests that must be compiled to cover the range."),
    "warm": ("warm", "Compile a range, or all that a command compiles, into a bundle."),
    "validate": ("validate", "Show that fresh processes compile nothing and match eager."),
    "inspect-guards": ("inspect_guards", "Find what a graph assumes and the range violates."),
    "fix": ("fix", "Try remedies, verify each, and write the best into the config."),
    "repro": ("repro", "Replay a case with its history, shrink it, or bisect it."),
    "run": ("run", "Run a program as it is: serve, record and explain misses."),
    "explain": ("explain", "Say why a job compiled, from its TORCH_TRACE log."),
    "cache": ("cache", "List, verify, collect and ship bundles and torch's caches."),
    "bench": ("bench", "Time starting and warming, beside the stock alternatives."),
    "doctor": ("doctor", "Check the compiler, GPU, Triton and torch hooks."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"magicc.commands.{_COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group("magicc", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(magicc.__version__)
def main() -> None:
    """Warm, prove and debug torch.compile caches for models whose input sizes vary.

    \b
    Example:
      magicc warm --out bundle -- python serve.py
      magicc run --bundle bundle -- python serve.py

    \b
    For a declared range:
      magicc init demo
      magicc warm demo/magicc.yaml --out demo/bundle
      magicc validate demo/bundle

    Exit codes: 0 clean, 1 findings, 2 bad input, 3 cannot run here.
    """
