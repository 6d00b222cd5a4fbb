"""Guards of each kind through `plan`: the count of graphs shows that none was passed over."""

import pytest

from magicc.prove.plan import plan

COMPILE = "compile: {backend: eager, dynamic: true}"


def verdict(config, options):
    coverage = plan(config, options).coverage
    assert coverage.complete
    return coverage.evidence, coverage.graphs


def test_guards_on_what_no_request_changes_do_not_cost_the_proof(project, options):
    source = """
        import enum, types

        class Kind(enum.Enum):
            PLAIN = 1

        class Frozen(dict):
            def __getattr__(self, name):
                if name not in self:
                    raise AttributeError(name)
                return self[name]

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.config, self.kinds, self.steps = Frozen(scale=1.5), {"a", "b"}, range(2)
                self.table, self.kind = types.MappingProxyType({"k": 2}), Kind.PLAIN

            def forward(self, x):
                if hasattr(self.config, "blocks") or "c" in self.kinds or self.kind is not Kind.PLAIN:
                    return x
                return x * self.config.scale * len(self.steps) + self.table["k"] + getattr(self, "absent", 0)

        build = Model
    """
    config = project(source, f"sizes: {{n: 2..900}}\ninputs: [{{shape: [n]}}]\n{COMPILE}")
    assert verdict(config, options) == ("proved", 1)


@pytest.mark.parametrize(
    ("test", "usual", "rare"),
    [
        ("hasattr(extra, 'b')", "Box(a=1)", "Box(a=1, b=1)"),
        ("'b' in extra", "{'a': None}", "{'b': None}"),
        ("'b' in extra", "{'a'}", "{'b'}"),
        ("extra is torch.sin", "torch.cos", "torch.sin"),
        ("len(extra) == 2", "(None,)", "(None, None)"),
    ],
)
def test_a_guard_that_one_branch_of_the_inputs_fails_gets_a_graph(project, options, test, usual, rare):
    source = f"""
        class Box:
            def __init__(self, **held):
                vars(self).update(held)

        def build():
            return lambda x, extra: x.sin() if {test} else x.cos()

        def inputs(n):
            return torch.ones(n), {rare} if n == 777 else {usual}
    """
    config = project(source, f"sizes: {{n: 2..900}}\ninputs: model.py:inputs\n{COMPILE}")
    assert verdict(config, options) == ("proved", 2)


@pytest.mark.parametrize("factor", [1.5, 0.7])
def test_a_float_scale_factor(project, options, factor):
    source = f"def build():\n    return lambda x: torch.nn.functional.interpolate(x, scale_factor={factor}).relu()"
    sizes = "sizes: {height: 8..2048, width: 8..2048}\ninputs: [{shape: [1, 2, height, width]}]"
    config = project(source, f"{sizes}\n{COMPILE}", "compile.backend=aot_eager")
    assert verdict(config, options) == ("proved", 1)


def test_a_remainder_by_a_size(project, options):
    source = (
        "def build():\n    return lambda x, k: x.view(-1, k).sum(1) if len(x) % k == 0 else x[: len(x) % k + 1] * 2"
    )
    config = project(source, f"sizes: {{n: 130..65536, k: 2..64}}\ninputs: [{{shape: [n]}}, k]\n{COMPILE}")
    assert verdict(config, options) == ("proved", 2)
