"""What a command says when it is interrupted: what was kept, and how to go on."""

import click

_AGAIN = "the same command starts over"
_UNTOUCHED = "any bundle that was already there is whole"
# For the commands that write something, what an interruption leaves and what to do next.
_LEFT = {
    "warm": (_UNTOUCHED, "run the same command, which compiles only what is missing"),
    "fix": ("the config and the code are edited only at the very end", f"{_AGAIN}; --quick tries fewer remedies"),
    "repro": ("what --shrink had found is not kept", f"{_AGAIN}; --budget limits --shrink"),
    "cache verify": ("what --repair had moved is in the quarantine folder", "run the same command"),
    "cache gc": ("what was removed stays removed, and every other bundle is whole", "run the same command"),
    "cache merge": (_UNTOUCHED, _AGAIN),
    "cache pack": ("any archive that was already there is whole", _AGAIN),
    "cache unpack": (_UNTOUCHED, _AGAIN),
    "cache pull": (_UNTOUCHED, _AGAIN),
    "cache push": ("the remote offers only whole bundles", "run the same command"),
}


def explain_interruption(context: click.Context, interruption: KeyboardInterrupt) -> str:
    """The notes of `interruption` say what the work that it stopped has kept."""
    name = " ".join(str(each.command.name) for each in (context.parent, context) if each and each.parent)
    left, advice = _LEFT.get(name, ("nothing was kept, and nothing was judged", _AGAIN))
    if context.params.get("fresh"):
        advice = "run it without --fresh, to reuse what was compiled"
    kept = "; ".join([*getattr(interruption, "__notes__", ()), left])
    return f"interrupted: {kept}\n  to go on   {advice}"
