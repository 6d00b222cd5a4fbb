"""The real workflows give a report what it takes to accept its findings and to draw it."""

from dataclasses import replace

from magicc.bundle.manage.key import key
from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.report.accept import apply_ignores
from magicc.report.page.slices import HOLE, Slicer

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
