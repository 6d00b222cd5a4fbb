"""The real workflows give a report what it takes to accept its findings and to draw it."""

from dataclasses import replace

from magicc.space.slices import HOLE, Slicer
from magicc.workflows.accept import apply_ignores
from magicc.workflows.cache.key import key
from magicc.workflows.inspect_guards import Questions, inspect_guards

MODEL = """
def build():
    return lambda x: x.sin() if x.shape[0] > 512 else x.cos()
"""
CONFIG = """
sizes: {n: 2..4096}
first: {n: 8}
inputs: [{shape: [n]}]
compile: {dynamic: true, backend: eager}
ignore: {code: range, place: model.py:4, reason: both are warmed}
"""


def test_a_real_finding_is_accepted_and_drawn(project, options):
    config = project(MODEL, CONFIG)
    report = apply_ignores(inspect_guards(config, Questions(), options))
    assert (report.findings, [each.finding.witness for each in report.accepted]) == ((), [{"n": 513}])
    slicer = Slicer(report.declared, report.cells)
    assert [slicer.serving({"n": n}) for n in (512, 513)] == [0, HOLE]
    assert key(config, options).key == key(replace(config, ignore=()), options).key
