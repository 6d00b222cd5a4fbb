"""Toy models that behave like real ones."""

import pytest
import torch
from judging import judged
from kit import codes

from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.explain.remedies.fix import fix
from magicc.prove.outcomes import fault_finding
from magicc.prove.plan import plan

CACHE = """
    class Base:
        def length(self, layer=0):
            return self.layers[layer].shape[0] if self.layers else 0

    class Cache(Base):
        def __init__(self, layers):
            self.layers = layers

        def length(self):
            return super().length()

    def build():
        def step(x, cache):
            out = x + cache.length()
            cache.layers = [torch.cat([*cache.layers, x])]
            return out
        return step

    def inputs(new, past):
        return torch.randn(new, 3), Cache([torch.randn(past, 3)] if past > 0 else [])
"""
SCALED = """
    def build():
        return lambda x, scale: x * scale

    def inputs(n, k):
        return torch.randn(n, 3), k / 10

    def as_tensors(n, k):
        return torch.randn(n, 3), torch.tensor([k / 10, n, 1])
"""
SCALED_CONFIG = "sizes: {n: 2..9, k: 1..12}\ninputs: model.py:inputs\ncompile: {backend: aot_eager}\nmax_graphs: 6"


def verdict(report):
    return report.coverage.evidence, report.coverage.complete, report.coverage.graphs


def test_a_cache_object_with_inherited_methods_is_proved(project, options):
    config = "sizes: {new: 2..50, past: 0..500}\nwhere: past != 1\ninputs: model.py:inputs\ncompile: {backend: eager}"
    assert verdict(plan(project(CACHE, config), options)) == ("proved", True, 2)


@pytest.mark.parametrize(("flipped", "expected"), [("0", ["stride"]), ("[0, 1]", [])])
def test_a_cache_that_is_left_in_an_undeclared_layout(project, options, flipped, expected):
    source = """
        def build():
            def step(cache):
                cache[0] = cache[0].t().contiguous().t() + 1
            return step

        def inputs(flipped):
            return ([torch.empty_strided((4, 3), (1, 4) if flipped else (3, 1)).zero_()],)
    """
    config = (
        f"sizes: {{flipped: {flipped}}}\nfirst: {{flipped: 0}}\ninputs: model.py:inputs\ncompile: {{backend: eager}}"
    )
    report = inspect_guards(project(source, config), Questions(), options)
    carried = [finding for finding in report.findings if finding.witness is None]
    assert [finding.code for finding in carried] == expected
    assert all("args[0][0]" in finding.message and "strides [1, 4]" in finding.because for finding in carried)


def test_a_tensor_that_only_a_rare_branch_passes_is_dynamic_too(project, options):
    source = """
        def build():
            return lambda x, extra=None: x.sin() if extra is None else extra.cos()

        def inputs(n):
            return (torch.ones(n), torch.ones(n + 1)) if n > 900 else (torch.ones(n),)
    """
    config = project(source, "sizes: {n: 2..1000}\ninputs: model.py:inputs\ncompile: {backend: eager}")
    assert verdict(plan(config, options)) == ("proved", True, 2)


def test_a_varying_float_is_an_input_in_the_default_mode(project, options):
    report = plan(project(SCALED, SCALED_CONFIG), options)
    assert verdict(report)[1:] == (True, 1)
    assert "L['scale']" in report.pins.dynamic["build.<locals>.<lambda>"]


def test_a_float_that_is_built_in_gets_its_own_advice_and_the_advice_works(project, options):
    wide = ["compile.dynamic=true", "sizes.n=2..4000", "sizes.k=1..100", "max_graphs=20"]
    report = plan(project(SCALED, SCALED_CONFIG, *wide), options)
    assert codes(report) == ["graph-budget"] and report.findings[0].assumes.startswith("k == ")
    assert report.findings[0].fix.startswith("pass scale as a tensor")
    assert verdict(plan(project(SCALED, SCALED_CONFIG, *wide, "inputs=model.py:as_tensors"), options)) == (
        "proved",
        True,
        1,
    )


@pytest.mark.parametrize("use", ["x.sin() if scale > 0.15 else x.cos()", "torch.layer_norm(x, [3], eps=scale)"])
def test_a_float_that_torch_cannot_take_as_an_input_stays_a_constant(project, options, use):
    report = plan(project(SCALED.replace("x * scale", use), SCALED_CONFIG, "sizes.k=1..3"), options)
    assert verdict(report)[1:] == (True, 3) and "L['scale']" not in report.pins.dynamic["build.<locals>.<lambda>"]


def test_every_static_input_is_named_and_not_only_the_mask(project, options):
    source = "def build():\n    return lambda ids, mask: ids * mask"
    config = "sizes: {n: 2..9}\nfirst: {n: 4}\ninputs: [{shape: [n]}, {shape: [n]}]\ncompile: {backend: eager}"
    (finding,) = inspect_guards(project(source, config), Questions(), options).findings
    assert "ids.size(0)" in finding.because and "mask.size(0)" in finding.because


def test_a_quick_fix_stops_at_one_remedy_that_names_the_cache_too(project, options):
    config = "sizes: {new: 2..50, past: 0..500}\ninputs: model.py:inputs\ncompile: {backend: eager}"
    source = CACHE.replace("past > 0", "past > 400")
    report = fix(project(source, config), None, options, quick=True)
    _, remedy = report.remedies
    assert remedy.verdict == "verified" and "untried" in report.notes[-1]
    assert "L['cache'].layers[0]" in remedy.changes["settings.torch.compiler.config.dynamic_sources"]


@pytest.mark.parametrize(("gap", "advice"), [(2e-4, "`tolerance: {atol: 0.001}`"), (0.5, "must not serve")])
def test_rounding_beside_large_logits_is_reported_with_the_tolerance_that_it_needs(gap, advice):
    verdict = judged(lambda x: x + torch.tensor([0, gap]), lambda x: x + 0, lambda: torch.tensor([30.0, 0.0]))
    assert advice in fault_finding(verdict.fault).fix


def test_a_setting_that_is_in_force_is_not_advised(project, options):
    source = "def build():\n    return lambda x: x.sin() if len(x) > 1 else x.cos()"
    config = "sizes: {n: 1..9}\nfirst: {n: 4}\ninputs: [{shape: [n]}]\ncompile: {dynamic: true, backend: eager}"
    oblivious = "settings.torch.fx.experimental._config.backed_size_oblivious=true"
    (finding,) = inspect_guards(project(source, config, oblivious), Questions(), options).findings
    assert finding.code == "zero-one" and "despite" in finding.because and "oblivious" not in finding.fix
