import itertools
import pickle
import random

import pytest
import torch
from kit import CONFIGS, codes

from magicc.config.load import load_config
from magicc.explain.guards.inspection import Questions, inspect_guards, inspect_stored
from magicc.shapes.expr import holds

OBLIVIOUS = "settings.torch.fx.experimental._config.backed_size_oblivious=true"
VIDEO_FIRST = ["first={video: 128, audio: 0, text: 0}", "guards=dropped", "device=cpu"]
TWO_SIZES = """
    sizes: {a: 2..40, b: 2..40}
    first: {a: 12, b: 7}
    inputs: [{shape: [a, 3]}, {shape: [b, 3]}]
    compile: {dynamic: true, backend: aot_eager}
"""


def model(*lines, more=""):
    return "def build():\n    return forward\ndef forward(x, y):\n" + "".join(f"    {line}\n" for line in lines) + more


@pytest.fixture
def inspect(project, options):
    def run(source, *overrides, **questions):
        return inspect_guards(project(source, TWO_SIZES, *overrides), Questions(**questions), options)

    return run


def summary(finding):
    return finding.code, finding.assumes, tuple(finding.witness.values()), finding.effect, finding.location.line


def test_the_video_only_fault_and_its_remedy(options):
    config = load_config(CONFIGS / "split_block.yaml", VIDEO_FIRST)
    against = {"video": 60, "audio": 20, "text": 21, "cp": 1, "rank": 0}
    report = inspect_guards(config, Questions(), options)
    finding = report.findings[0]
    assert (finding.code, finding.assumes, finding.effect) == ("over-unification", "audio == 0 and text == 0", "crash")
    assert finding.witness == {"video": 7, "audio": 1, "text": 0, "cp": 1, "rank": 0}
    assert "torch.split" in finding.location.text and "expected size 8==7" in finding.seen

    cheap = [*VIDEO_FIRST, "compile.backend=aot_eager"]
    diff = inspect_guards(load_config(CONFIGS / "split_block.yaml", cheap), Questions(against), options).diff
    assert diff.merged == ("x.size(0) and sizes[0] became one size in the --first compile",)
    assert ("sizes[1]", "0 (static)", "symbol in 2..inf") in [
        (row.subject, row.first, row.against) for row in diff.rows
    ]

    mended = inspect_guards(load_config(CONFIGS / "split_block.yaml", [*cheap, OBLIVIOUS]), Questions(), options)
    assert not mended.findings and (mended.coverage.evidence, mended.coverage.complete) == ("proved", True)


KINDS = {
    "equal by chance": (
        ["return x.sum(0) / len(x) + y.sum(0) / len(y)"],
        ["first={a: 9, b: 9}", "guards=dropped"],
        ("over-unification", "a == b", (3, 2), "wrong-result", 5),
    ),
    "a branch": (
        ["h = x + y.sum()", "return h * 2 if len(h) > 10 else h"],
        ["guards=dropped"],
        ("range", "a >= 11", (2, 2), "wrong-result", 6),
    ),
    "a remainder": (
        ["h = x + y.sum()", "return h * 2 if len(h) % 3 else h"],
        [],
        ("divisibility", "a % 3 == 0", (2, 2), "recompile", 6),
    ),
    "a loop": (
        ["h = x.sum()", "for row in y.unbind(): h = h + row", "return h"],
        ["sizes.b=5..8"],
        ("constant", "b == 7", (2, 5), "recompile", 6),
    ),
    "a size of one": (
        ["return x.sum() + y"],
        ["sizes.b=1..9", "guards=dropped"],
        ("zero-one", "b >= 2", (2, 1), "unguarded", 5),
    ),
    "a broadcast": (
        ["h = x.sin()", "return h + y"],
        ["sizes.b=1..40", "where=b == a or b == 1", "first={a: 5, b: 5}"],
        ("broadcast", "b >= 2", (2, 1), "recompile", 6),
    ),
    "after a graph break": (
        ["h = torch.cat([x, y])", "torch._dynamo.graph_break()", "return h.sin() if len(h) < 50 else h"],
        [],
        ("range", "b + a <= 49", (40, 10), "recompile", 7),
    ),
    "unbacked sizes made equal": (
        ["h = x.sin()", "return h * y"],
        ["inputs.0.unbacked=[0]", "inputs.1.unbacked=[0]", "sizes.b=1..40", "where=b == a or b == 1", "first.b=12"],
        ("broadcast", "b >= 2", (2, 1), "compile-error", 6),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_cause_gives_one_finding_with_its_smallest_witness(inspect, kind):
    lines, overrides, expected = KINDS[kind]
    assert [summary(finding) for finding in inspect(model(*lines), *overrides).findings] == [expected]


def test_what_the_whole_range_satisfies_is_no_finding(inspect):
    report = inspect(model("return x * y if len(x) < 41 else x"), "where=a == b", "first={a: 9, b: 9}")
    assert not report.findings and (report.coverage.evidence, report.coverage.complete) == ("proved", True)


def test_a_boundary_that_no_guard_excludes_can_be_wrong(inspect):
    source = model("return x[:, :1].squeeze() + y.sum()")
    report = inspect(source, "sizes.a=1..9", "first.a=5", "inputs.0.unbacked=[0]", "compile.backend=inductor")
    assert [summary(finding) for finding in report.findings] == [("mismatch", None, (1, 2), "wrong-result", 5)]


def test_state_that_a_call_advances_is_no_mismatch(inspect):
    source = """
        class build(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.mean, self.norm = torch.zeros(3), torch.nn.BatchNorm1d(3)

            def forward(self, x, y):
                self.mean = 0.5 * self.mean + x.mean(0)
                return self.norm(y) + self.mean + self.norm.running_mean
    """
    assert not inspect(source).findings


def test_a_large_size_that_the_model_cannot_take_is_found(inspect):
    report = inspect(model("return torch.ones(512)[torch.arange(len(x))].sum() + y"), "sizes.a=2..1000")
    assert [(finding.code, finding.witness["a"]) for finding in report.findings] == [("model-error", 1000)]


def test_a_branch_on_data_does_not_compile(inspect):
    report = inspect(model("h = x.sum()", "return y if h > 0 else -y"), "compile.fullgraph=true")
    assert [summary(finding) for finding in report.findings] == [("data-dependent", None, (12, 7), "compile-error", 6)]


def test_without_a_first_request_every_class_is_tried(inspect):
    report = inspect(model("return x.sum(0) / len(x) + y.sum(0) / len(y)"), "first=null", "guards=dropped")
    assert codes(report) == ["over-unification"]
    assert [(order.first["a"] == order.first["b"], order.effect) for order in report.orders] == [
        (False, None),
        (True, "wrong-result"),
    ]


def test_more_graphs_than_the_recompile_limit_is_a_warning(inspect):
    report = inspect(model("return sum(row for row in x.unbind()) + y.sum()"))
    assert [(finding.code, finding.severity) for finding in report.findings] == [
        ("constant", "warning"),
        ("recompile-limit", "warning"),
    ]


@pytest.mark.parametrize(
    ("line", "operation"),
    [
        ("return x * y", "mul"),
        ("return torch.addmm(y, x, torch.ones(3, 3))", "addmm"),
        ("return x.masked_fill(y > 0, 0)", "masked_fill"),
        ("return y[:, None] @ x[:, :, None]", "expand"),
    ],
)
def test_strict_shapes_names_the_operation_that_stretches_a_one(inspect, line, operation):
    overrides = ["sizes.b=1..40", "where=b == a or b == 1", "first={a: 5, b: 5}"]
    report = inspect(model(line), *overrides, strict_shapes=True)
    (finding,) = [finding for finding in report.findings if finding.code == "broadcast"]
    assert report.strict_shapes.holds is False and finding.message.startswith(operation)
    assert (finding.witness, finding.location.line) == ({"a": 2, "b": 1}, 5)


def test_strict_shapes_hold_when_both_sizes_are_one_together(inspect):
    overrides = ["sizes={a: 1..40, b: 1..40}", "where=a == b", "first={a: 5, b: 5}"]
    verdict = inspect(model("return x * y + x[:, :1]"), *overrides, strict_shapes=True).strict_shapes
    assert verdict.holds is True and verdict.operations > 0


def generated_lines(generator):
    numbers = ["len(x)", "len(y)", "len(x) + len(y)", "len(x) * len(y)", "len(x) // 2", "2 * len(y)", "len(x) % 3"]
    lines = ["h = x.sum(0) + y.sum(0)"]
    for step in range(generator.randint(1, 2)):
        left, right = generator.sample([*numbers, *map(str, generator.sample(range(9), 3))], 2)
        lines.append(f"h = h.sin() if {left} {generator.choice(['<', '>=', '==', '!='])} {right} else h + {step}")
    extra = ["h = h + torch.cat([x, y]).chunk(3)[0].sum()", "h = h + x[: len(y)].sum()", "h = h + y[1::2].sum()"]
    return [*lines, generator.choice(extra), "return h"]


@pytest.mark.parametrize("seed", range(8))
def test_the_assumptions_are_exactly_where_torch_reuses_the_graph(inspect, seed):
    generator = random.Random(seed)
    source, first = model(*generated_lines(generator)), {name: generator.randint(0, 7) for name in "ab"}
    report = inspect(source, "sizes={a: 0..7, b: 0..7}", f"first={first}", "compile.backend=eager", "guards=dropped")

    runs, scope = [], {"torch": torch, "__name__": "builtins"}
    exec(source, scope)
    torch.compiler.reset()
    compiled = torch.compile(
        scope["forward"], dynamic=True, backend=lambda graph, _: lambda *args: runs.append(1) or graph(*args)
    )
    compiled(torch.ones(first["a"], 3), torch.ones(first["b"], 3))
    assumed = [finding.assumes for finding in report.findings if finding.assumes]
    for a, b in itertools.product(range(8), repeat=2):
        runs.clear()
        with torch.compiler.set_stance("eager_on_recompile"):
            compiled(torch.ones(a, 3), torch.ones(b, 3))
        assert bool(runs) == all(holds(text, {"a": a, "b": b}) for text in assumed), (source, first, a, b)
    assert assumed


class Bomb:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (self.marker, "w")


class Entry:
    def __init__(self, **fields):
        vars(self).update(fields)


def test_stored_entries_are_listed_without_running_them(tmp_path):
    code = "def call(args):\n    arg0, arg1 = args\n    s7 = arg0\n    assert_size_stride(arg1, (s7, 64), (64, 1))\n"
    entry = Entry(
        source_code=code,
        guards_expr="2 <= L['t0'] and (L['t0'] % 4 == 0 and L['t0'] < 99)",
        _fx_graph_cache_debug_lines=["[abc] example_inputs[0]: ('s7',)"],
        trap=Bomb(str(tmp_path / "ran")),
    )
    folder = tmp_path / "fxgraph/ab/fabc"
    folder.mkdir(parents=True)
    (folder / "whole").write_bytes(pickle.dumps(entry))
    (folder / "cut").write_bytes(pickle.dumps(entry)[:40])
    report = inspect_stored(tmp_path)
    (listed,) = report.entries
    assert (listed.symbols, listed.shapes) == (("s7",), ("arg1: (s7, 64)",))
    assert listed.guards == ("2 <= s7", "(s7 % 4 == 0 and s7 < 99)")
    assert codes(report) == ["damaged"] and not (tmp_path / "ran").exists()
