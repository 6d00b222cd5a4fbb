import pytest
from kit import CONFIGS, codes

from magicc.config.load import load_config
from magicc.errors import CannotRunError, InputError
from magicc.prove.plan import plan

OBLIVIOUS = "settings.torch.fx.experimental._config.backed_size_oblivious=true"
ONE_SIZE = """
    sizes: {n: 2..100000}
    inputs: [{shape: [n, 3]}]
    compile: {dynamic: true, backend: aot_eager}
"""
FUNCTION_INPUTS = ONE_SIZE.replace("[{shape: [n, 3]}]", "model.py:inputs")


def model(body, more=""):
    return f"def build():\n    def forward(x, *rest):\n        {body}\n    return forward\n{more}"


def conditions(report):
    return sorted(cell.conditions for cell in report.cells)


def verdict(report):
    return report.coverage.evidence, report.coverage.complete, report.coverage.graphs


@pytest.mark.parametrize(("overrides", "graphs"), [([], 26), ([OBLIVIOUS], 1)])
def test_the_split_block(options, overrides, graphs):
    config = load_config(CONFIGS / "split_block.yaml", ["device=cpu", "compile.backend=eager", *overrides])
    report = plan(config, options)
    assert verdict(report) == ("proved", True, graphs)
    assert len(report.points) == graphs and not report.findings


def test_one_odd_size_in_a_huge_range_is_found(project, options):
    report = plan(project(model("return x.sin() if len(x) == 77777 else x.cos()"), ONE_SIZE), options)
    assert conditions(report) == [("n != 77777",), ("n == 77777",)]
    assert verdict(report) == ("proved", True, 2)


def test_guards_that_the_backend_adds_count(project, options):
    report = plan(
        project(model("return x[:, 0].sum()"), ONE_SIZE, "compile.backend=inductor", "first={n: 100}"), options
    )
    assert ("n <= 4096",) in conditions(report)
    assert report.coverage.complete


def test_a_model_that_specializes_on_every_length_stops_early(project, options):
    config = project(model("return sum(x[at] for at in range(len(x)))"), ONE_SIZE, "sizes.n=2..90")
    report = plan(config, options)
    (finding,) = report.findings
    assert (finding.code, report.coverage.complete) == ("graph-budget", False)
    assert finding.assumes.startswith("n == ") and not eval(finding.assumes, {}, finding.witness)
    assert report.coverage.graphs < 8


def test_a_few_static_sizes_are_each_compiled(project, options):
    config = project(model("return x + 1"), ONE_SIZE, "sizes.n=[2, 7, 64, 65, 300]", "compile.dynamic=false")
    assert verdict(plan(config, options)) == ("proved", True, 5)


def test_the_default_mode_pins_only_what_varies(project, options):
    report = plan(
        project(model("return x * rest[0]"), ONE_SIZE, "compile.dynamic=null", "inputs=[{shape: [n, 3]}, n]"), options
    )
    assert verdict(report) == ("proved", True, 1)
    assert list(report.pins.dynamic.values()) == [("L['rest'][0]", "L['x'].size()[0]")]


def test_dropped_guards_need_one_graph_for_everything(project, options):
    report = plan(project(model("return x + 1"), ONE_SIZE, "sizes.n=1..9", "guards=dropped"), options)
    assert [(finding.code, finding.witness) for finding in report.findings] == [("uncovered", {"n": 1})]


def test_an_inputs_function_is_followed_through_its_branches(project, options):
    inputs = "def inputs(n):\n    return (torch.ones(n, dtype=torch.float64 if n == 4242 else torch.float32),)"
    report = plan(project(model("return x + 1", inputs), FUNCTION_INPUTS), options)
    assert verdict(report) == ("proved", True, 2)
    assert {"n": 4242} in report.points


@pytest.mark.parametrize(("sizes", "expected"), [("2..40", ("enumerated", True, 1)), ("2..9999", ("sampled", None, 1))])
def test_an_inputs_function_that_needs_real_numbers(project, options, sizes, expected):
    inputs = "def inputs(n):\n    return (torch.ones({n: 2 * n}[n]),)"
    assert (
        verdict(plan(project(model("return x + 1", inputs), FUNCTION_INPUTS, f"sizes.n={sizes}"), options)) == expected
    )


def test_a_size_that_reaches_the_model_through_a_global_is_not_proved(project, options):
    inputs = "STATE = {}\ndef inputs(n):\n    STATE['n'] = n\n    return (torch.ones(4),)"
    report = plan(project(model("return x * STATE['n']", inputs), FUNCTION_INPUTS, "compile.dynamic=false"), options)
    assert report.coverage.complete is not True


def test_each_branch_of_an_inputs_function_is_traced_even_if_the_arguments_look_alike(project, options):
    inputs = "STATE = {}\ndef inputs(n):\n    STATE['odd'] = bool(n == 77)\n    return (torch.ones(n),)"
    report = plan(project(model("return x.sin() if STATE['odd'] else x.cos()", inputs), FUNCTION_INPUTS), options)
    assert (conditions(report), verdict(report)) == ([("n != 77",), ("n == 77",)], ("sampled", None, 2))


def test_other_points_are_confirmed_without_a_trace(project, options):
    inputs = "def inputs(n):\n    return (torch.ones(n, 3),)"
    report = plan(project(model("return x + 1", inputs), FUNCTION_INPUTS), options)
    assert (verdict(report), report.counts.traces) == (("proved", True, 1), 1)


def test_a_constant_that_is_new_in_each_request_exceeds_the_budget(project, options):
    inputs = "def inputs(n):\n    return torch.ones(n), 1 / n"
    assert codes(plan(project(model("return x * rest[0]", inputs), FUNCTION_INPUTS), options)) == ["graph-budget"]


def test_dropped_guards_cannot_serve_two_modes(project, options):
    config = project("def build(): return torch.nn.PReLU()", ONE_SIZE, "guards=dropped", "modes=[train, inference]")
    assert codes(plan(config, options)) == ["grad-mode"]


def test_a_view_as_input_is_proved(project, options):
    inputs = "def inputs(n):\n    return (torch.ones(n + 1, 8)[1:, :3],)"
    assert verdict(plan(project(model("return x + 1", inputs), FUNCTION_INPUTS), options)) == ("proved", True, 1)


def test_a_graph_break_is_followed_but_never_called_a_proof(project, options):
    body = "y = x.repeat(2, 1); torch._dynamo.graph_break(); return y.sin() if len(y) > 5000 else y.cos()"
    report = plan(project(model(body), ONE_SIZE), options)
    assert conditions(report) == [("n <= 2500",), ("n >= 2501",)]
    assert verdict(report) == ("inferred", True, 3)
    assert [(each.source, each.expression) for each in report.coverage.relations] == [("y.shape[0]", "2 * n")]


def test_without_pins_nothing_is_proved(project, options):
    assert verdict(plan(project(model("return x + 1"), ONE_SIZE, "pins=off"), options)) == ("sampled", None, 1)


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (
            "def build():\n    hidden = torch.compiler.disable(torch.sin)\n    return lambda x: hidden(x)",
            "eager-fallback",
        ),
        (model("CALLS.append(1); return x * len(CALLS)", "CALLS = []"), "unstable-guards"),
    ],
)
def test_a_call_that_no_cache_can_serve_is_a_finding(project, options, source, code):
    report = plan(project(source, ONE_SIZE), options)
    assert (codes(report), report.coverage.complete) == ([code], False)


@pytest.mark.parametrize(
    ("source", "overrides", "words"),
    [
        ("import missing_package", [], "model.py:2  import missing_package"),
        ("def build(:", [], "SyntaxError"),
        ("def biuld(): pass", [], "did you mean `biuld`?"),
        ("def build(): return 3", [], "cannot be called"),
        (model("return x @ x"), ["sizes.n=4..9"], "fails on these inputs without torch.compile"),
        (model("return x"), ["where=[n > 5, n < 3]"], "no declared request meets `n < 3`"),
        (model("return x"), ["settings.torch._dynamo.config.recompile_limt=3"], "did you mean `recompile_limit`?"),
        (model("return x"), ["compile.backend=inductr"], "inductr"),
    ],
)
def test_a_mistake_is_an_input_error_with_its_place(project, options, source, overrides, words):
    with pytest.raises(InputError) as raised:
        plan(project(source, ONE_SIZE, *overrides), options)
    assert words in str(raised.value)
    assert raised.value.location and raised.value.hint


def test_a_missing_gpu_cannot_run(project, options):
    with pytest.raises(CannotRunError, match="cuda:63"):
        plan(project(model("return x"), ONE_SIZE, "device=cuda:63"), options)
