"""Judge a hand-made stand-in for a compiled model, in this process."""

from magicc.agent.compare.eager import Eager
from magicc.agent.compare.running import run_once, take_snapshot
from magicc.agent.worker.inputs import Arguments
from magicc.config.records import Config, ListInput, Reference, Tolerance


def judged(compiled, model, make, mode="inference", **tolerance):
    """`make` gives the one argument."""
    config = Config("", Reference("", ""), ListInput(()), tolerance=Tolerance(**tolerance))
    eager = Eager(model, config, "cpu")
    expected = eager.run(lambda: Arguments((make(),), {}), mode, is_compared=True)
    arguments = Arguments((make(),), {})
    got = run_once(compiled, model, arguments, mode, take_snapshot(arguments, with_memory=True))
    return eager.judge(got, expected)
