"""Small models that keep a value in a random kind of Python place, each with a change to that value.

python tests/random_models.py 1000             # the checks alone
python tests/random_models.py 30 --packages    # with a real native package for each
"""

import argparse
import collections
import importlib
import json
import os
import random
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
from torch._dynamo.symbolic_convert import _import_module

from magicc.agent.export import export_package
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.portable.guards import Match
from magicc.dynamo.portable.model_guards import trace_guards
from magicc.dynamo.portable.objects import MismatchError
from magicc.dynamo.portable.recording import GuardRecording
from magicc.dynamo.portable.state import ProcessState
from magicc.dynamo.portable.tracing import when_guarded
from magicc.dynamo.portable.tree import build_tree
from magicc.errors import MagiccError
from magicc.procs.job import Export
from magicc.serve.native.model import NativeModel
from magicc.serve.native.records import Index, Package, PackagePart
from magicc.serve.native.state import ModelGuards

PRELUDE = """
import collections, dataclasses, enum, functools, os, types
import torch
import torch.nn.functional as F
from torch import nn

class Mode(enum.Enum):
    LOW = 2.0
    HIGH = 3.0

class Plain:
    def __init__(self, item): self.item = item
    def __call__(self): return self.item
    def get(self): return self.item
    @property
    def held(self): return self.item

class Dynamic:
    def __init__(self, item): self.table = {"item": item}
    def __getattr__(self, name):
        if name == "item": return self.table[name]
        raise AttributeError(name)

class Layer(nn.Module):
    def __init__(self, item):
        super().__init__()
        self.item = item
    def forward(self): return self.item

@dataclasses.dataclass
class Data: item: object
@dataclasses.dataclass(slots=True)
class Slots: item: object
@dataclasses.dataclass(frozen=True)
class Frozen: item: object
Named = collections.namedtuple("Named", "item")

def closure(item): return lambda: item
def default(item): return lambda item=item: item
def keyword(item): return lambda *, item=item: item
def identity(item): return item
def made_class(value):
    class Made:
        item = value
    return Made
def doubled(x): return x * 2
def tripled(x): return x * 3
def marked(item):
    def function(): pass
    function.item = item
    return function

def lookup(table):
    try: return table["k"]
    except KeyError: return 2.0
def fetch(holder):
    try: return holder.extra
    except AttributeError: return 2.0
def first(items):
    try: return items[0]
    except IndexError: return 2.0
@torch.compiler.assume_constant_result
def assumed(): return SCALE
@functools.lru_cache
@torch.compiler.assume_constant_result
def probed(): return SCALE

def scaling(by):
    def decorate(cls):
        inner = cls.__init__
        def __init__(self): inner(self); self.item *= by
        cls.__init__ = __init__
        return cls
    return decorate
@scaling(1.0)
@dataclasses.dataclass
class Wrapped: item: float = 2.0
def cell(function, name): return function.__closure__[function.__code__.co_freevars.index(name)]
@dataclasses.dataclass
class Preset: item: float = 2.0

class Tabled:
    def __init__(self, table={"k": 2.0}): self.item = table["k"]

def constant(value): return property(lambda self: value)
class Held:
    item, fixed = 2.0, constant(2.0)
    @staticmethod
    def still(x, by=2.0): return x * by
    @classmethod
    def shared(cls, x, by=2.0): return x * by
def preset(value): return collections.namedtuple("Pair", "first second", defaults=[value])
Pair = preset(2.0)
def ask(holder):
    try: return getattr(holder, "extra")
    except AttributeError: return 2.0

class Double:
    def apply(self, x): return x * 2
class Triple:
    def apply(self, x): return x * 3
"""

# The value as warmed, another, and how `forward` uses `v`.
VALUES = {
    "float": ("2.0", "3.0", "x * v"),
    "int": ("2", "3", "x * v"),
    "bool": ("True", "False", "x * 2 if v else x"),
    "text": ("'sin'", "'cos'", "x.sin() if v == 'sin' else x.cos()"),
    "optional": ("None", "3.0", "x if v is None else x * v"),
    "dtype": ("torch.float64", "torch.float16", "x.to(v).float()"),
    "enum": ("Mode.LOW", "Mode.HIGH", "x * v.value"),
    "enum identity": ("Mode.LOW", "Mode.HIGH", "x * 2 if v is Mode.LOW else x"),
    "torch function": ("F.gelu", "F.silu", "v(x)"),
    "operator": ("torch.sin", "torch.cos", "v(x)"),
    "function": ("doubled", "tripled", "v(x)"),
    "lambda": ("(lambda x: x * 2)", "(lambda x: x * 3)", "v(x)"),
    "class": ("Double", "Triple", "v().apply(x)"),
    "instance": ("Double()", "Triple()", "v.apply(x)"),
    "activation": ("nn.GELU()", "nn.GELU('tanh')", "v(x * 3)"),
    "length": ("[1, 1]", "[1, 1, 1]", "x * len(v)"),
    "member": ("{'a'}", "{'b'}", "x * 2 if 'a' in v else x"),
    "key": ("{'b': 1}", "{'a': 1}", "x * 2 if 'a' in v else x"),
    "order": ("{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}", "x * list(v.values())[0]"),
}
# How to hold `{}`, how to read it from `{}`, and how to put `{new}` in its place, if that can be done.
HOLDERS = {
    "list": ("[{}]", "{}[0]", "{}[0] = {new}"),
    "tuple": ("({},)", "{}[0]", None),
    "dict": ("dict(k={})", "{}['k']", "{}['k'] = {new}"),
    "ordered dict": ("collections.OrderedDict(k={})", "{}.get('k')", "{}['k'] = {new}"),
    "deque": ("collections.deque([{}])", "{}[0]", "{}[0] = {new}"),
    "object": ("Plain({})", "{}.item", "{}.item = {new}"),
    "callable": ("Plain({})", "{}()", "{}.item = {new}"),
    "property": ("Plain({})", "{}.held", "{}.item = {new}"),
    "bound method": ("Plain({}).get", "{}()", "{}.__self__.item = {new}"),
    "__getattr__": ("Dynamic({})", "{}.item", "{}.table['item'] = {new}"),
    "namespace": ("types.SimpleNamespace(item={})", "{}.item", "{}.item = {new}"),
    "dataclass": ("Data({})", "{}.item", "{}.item = {new}"),
    "slots": ("Slots({})", "{}.item", "{}.item = {new}"),
    "frozen": ("Frozen({})", "{}.item", "object.__setattr__({}, 'item', {new})"),
    "named tuple": ("Named({})", "{}.item", None),
    "closure": ("closure({})", "{}()", "{}.__closure__[0].cell_contents = {new}"),
    "default": ("default({})", "{}()", "{}.__defaults__ = ({new},)"),
    "keyword default": ("keyword({})", "{}()", "{}.__kwdefaults__['item'] = {new}"),
    "partial": ("functools.partial(identity, item={})", "{}()", "{}.keywords['item'] = {new}"),
    "local class": ("made_class({})", "{}.item", "{}.item = {new}"),
    "function attribute": ("marked({})", "{}.item", "{}.item = {new}"),
    "layer": ("Layer({})", "{}()", "{}.item = {new}"),
}
# Where the outermost holder is: the statement that sets it, and the expression in `forward`.
ROOTS = {
    "attribute": ("self.kept = {}", "self.kept"),
    "class attribute": ("Net.kept = {}", "Net.kept"),
    "inherited attribute": ("Base.kept = {}", "self.kept"),
    "global": ("globals()['KEPT'] = {}", "KEPT"),
    "imported in forward": ("__import__(HELPER).kept = {}", "helper.kept"),
}
# Changes of other kinds: what `__init__` adds, what `forward` returns, and the change.
SPECIAL = {
    "absent attribute": ("pass", "x * getattr(self, 'extra', 2.0)", "self.extra = 3.0"),
    "absent class attribute": ("pass", "x * getattr(self, 'extra', 2.0)", "Base.extra = 3.0"),
    "hasattr": ("self.o = Plain(1)", "x * 3 if hasattr(self.o, 'extra') else x", "self.o.extra = 1"),
    "patched method": ("pass", "self.step(x)", "Base.step = lambda self, x: x * 3"),
    "overridden method": ("pass", "self.step(x)", "Net.step = lambda self, x: x * 3"),
    "shadowed method": ("pass", "self.step(x)", "self.step = tripled"),
    "patched super": ("pass", "super().step(x)", "Base.step = lambda self, x: x * 3"),
    "patched static method": ("pass", "self.still(x)", "Base.still = staticmethod(tripled)"),
    "patched class method": ("pass", "self.shared(x)", "Base.shared = classmethod(lambda cls, x: x * 3)"),
    "patched property": ("self.o = Plain(2.0)", "x * self.o.held", "Plain.held = property(lambda self: 3.0)"),
    "patched __call__": ("self.o = Plain(2.0)", "x * self.o()", "Plain.__call__ = lambda self: 3.0"),
    "patched __init__": ("pass", "x * Plain(2.0).item", "Plain.__init__ = lambda self, _: vars(self).update(item=3.0)"),
    "patched forward": ("self.a = Layer(2.0)", "x * self.a()", "Layer.forward = lambda self: 3.0"),
    "replaced code": ("pass", "doubled(x)", "doubled.__code__ = tripled.__code__"),
    "replaced global function": ("pass", "doubled(x)", "globals()['doubled'] = tripled"),
    "shadowed builtin": ("pass", "x * abs(-2)", "globals()['abs'] = identity"),
    "method's default": ("pass", "self.scaled(x)", "Base.scaled.__defaults__ = (3.0,)"),
    "changed class": ("self.o = Double()", "self.o.apply(x)", "self.o.__class__ = Triple"),
    "hook": ("self.a = nn.ReLU()", "self.a(x)", "self.a.register_forward_hook(lambda m, a, out: out + 1)"),
    "pre-hook": ("self.a = nn.ReLU()", "self.a(x)", "self.a.register_forward_pre_hook(lambda m, a: a[0] + 1)"),
    "appended layer": ("self.a = nn.Sequential(nn.ReLU())", "self.a(x)", "self.a.append(nn.Softplus())"),
    "training": ("self.a = nn.Dropout(1.0).eval()", "self.a(x)", "self.a.train()"),
    "ModuleDict order": (
        "self.a = nn.ModuleDict(dict(p=nn.ReLU(), q=nn.Softplus()))",
        "[each(x) for each in self.a.values()][0]",
        "self.a['p'] = self.a.pop('p')",
    ),
    "OrderedDict order": (
        "self.a = collections.OrderedDict(p=2.0, q=3.0)",
        "x * [each for each in self.a.values()][0]",
        "self.a.move_to_end('p')",
    ),
    "environment": ("pass", "x * float(os.environ.get('KEPT_SCALE', '2'))", "os.environ['KEPT_SCALE'] = '3'"),
    "patched torch function": ("pass", "F.softsign(x)", "F.softsign = tripled"),
    "patched torch layer": ("self.a = nn.Softsign()", "self.a(x)", "nn.Softsign.forward = lambda self, x: x * 3"),
    "class in a closure": ("self.a = closure(Double)", "self.a()().apply(x)", "self.a = closure(Triple)"),
    "id of a layer": (
        "self.a = Layer(2.0); self.b = closure(self.a)",
        "x * 2 if {id(self.a): 1}.get(id(self.b())) else x",
        "self.b = closure(Layer(2.0))",
    ),
    "default of a field": ("pass", "x * Preset().item", "Preset.__init__.__defaults__ = (3.0,)"),
    "table as a default": ("pass", "x * Tabled().item", "Tabled.__init__.__defaults__[0]['k'] = 3.0"),
    "closure of __init__": ("pass", "x * Wrapped().item", "cell(Wrapped.__init__, 'by').cell_contents = 3.0"),
    "wrapped __init__": (
        "pass",
        "x * Wrapped().item",
        "cell(Wrapped.__init__, 'inner').cell_contents.__defaults__ = (3.0,)",
    ),
    "caught KeyError": ("self.a = {}", "x * lookup(self.a)", "self.a['k'] = 3.0"),
    "caught AttributeError": ("self.a = Plain(1)", "x * fetch(self.a)", "self.a.extra = 3.0"),
    "caught IndexError": ("self.a = []", "x * first(self.a)", "self.a.append(3.0)"),
    "assumed constant": ("pass", "x * assumed() * probed()", "globals()['SCALE'] = 3.0"),
    "absent from a module": ("pass", "x * getattr(helper, 'extra', 2.0)", "helper.extra = 3.0"),
    "absent from a function": ("pass", "x * 3 if hasattr(doubled, 'extra') else x", "doubled.extra = 1"),
    "absent from a new object": ("pass", "x * getattr(Plain(1), 'extra', 2.0)", "Plain.extra = 3.0"),
    "absent from __dict__": ("self.a = Plain(1)", "x * self.a.__dict__.get('extra', 2.0)", "self.a.extra = 3.0"),
    "caught from getattr": ("self.a = Plain(1)", "x * ask(self.a)", "self.a.extra = 3.0"),
    "constant of __class__": ("self.a = Held()", "x * self.a.__class__.item", "Held.item = 3.0"),
    "static method's default": ("pass", "Held().still(x)", "Held.still.__defaults__ = (3.0,)"),
    "class method's default": ("pass", "Held().shared(x)", "Held.shared.__func__.__defaults__ = (3.0,)"),
    "closure of a property": ("pass", "x * Held().fixed", "Held.fixed = constant(3.0)"),
    "named tuple's default": ("pass", "x * Pair(1).second", "globals()['Pair'] = preset(3.0)"),
    "set order": ("self.a = set([8, 16])", "x * [each for each in self.a][0]", "self.a = set([16, 8])"),
    "member of a set of text": (
        "self.a = {'a', 'b'}",
        "x * (1 + any(k in 'a' for k in self.a))",
        "self.a = {'b', 'c'}",
    ),
    "two objects made one": (
        "self.a, self.b = Plain(1), Plain(1)",
        "x * 3 if self.a is self.b else x",
        "self.b = self.a",
    ),
    "constant from the environment": ("pass", "x * SCALE", "globals()['SCALE'] = 3.0"),
}
MODEL = """
HELPER = {helper!r}
SCALE = float(os.environ.get("UNSET_SCALE", 2))

class Base(nn.Module):
    def step(self, x): return x * 2
    def scaled(self, x, by=2.0): return x * by
    @staticmethod
    def still(x): return x * 2
    @classmethod
    def shared(cls, x): return x * 2

class Net(Base):
    def __init__(self):
        super().__init__()
        {setup}

    def forward(self, x):
        import {helper} as helper
        v = {read}
        return {result}

def entry(model, x):
    return model(x), x + 1

def change(self):
    import {helper} as helper
    {change}
"""
X = torch.linspace(-1, 2, 6)


@dataclass
class Case:
    kinds: tuple
    module: str
    source: str
    is_changed_before_load: bool


def draw(seed):
    rng, module = random.Random(seed), f"kept_{seed}"
    if seed % 3 == 0:  # in turn, so that a short run has each
        kinds = (list(SPECIAL)[seed // 3 % len(SPECIAL)],)
        (setup, result, change), read = SPECIAL[kinds[0]], "None"
    else:
        kinds = (rng.choice(list(ROOTS)), *rng.choices(list(HOLDERS), k=rng.randint(0, 3)), rng.choice(list(VALUES)))
        (store, read), holders, (old, new, result) = ROOTS[kinds[0]], kinds[1:-1], VALUES[kinds[-1]]
        if kinds[0] == "inherited attribute":  # a function would become a method
            holders = ("tuple", *holders)

        def held(value, depth):
            for holder in reversed(holders[depth:]):
                value = HOLDERS[holder][0].format(value)
            return value

        setup, changes = store.format(held(old, 0)), [store.format(held(new, 0))]
        for depth, (_, reader, writer) in enumerate(HOLDERS[each] for each in holders):
            if writer:
                changes.append(writer.format(read, new=held(new, depth + 1)))
            read = reader.format(read)
        change = rng.choice(changes)
    source = PRELUDE + MODEL.format(helper=f"{module}_helper", setup=setup, read=read, result=result, change=change)
    # The author of an assumed constant has promised that it does not change within a process. Nor does torch's tree
    # notice that two objects have become one.
    return Case(kinds, module, source, rng.random() < 0.5 or kinds[0] in ("assumed constant", "two objects made one"))


@contextmanager
def imported(case, folder):
    """As a new process would have it: no class, function or module is the same object as before."""
    for name, source in ((case.module, case.source), (f"{case.module}_helper", "")):
        (folder / f"{name}.py").write_text(source)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    _import_module.cache_clear()  # Dynamo remembers modules by name
    try:
        with torch.no_grad(), _undoing(torch.nn.functional, "softsign"), _undoing(torch.nn.Softsign, "forward"):
            yield importlib.import_module(case.module)
    finally:
        sys.path.remove(str(folder))
        os.environ.pop("KEPT_SCALE", None)
        for name in (case.module, f"{case.module}_helper"):
            sys.modules.pop(name, None)


def _undoing(owner, name):
    return mock.patch.object(owner, name, getattr(owner, name))


def checks_alone(model, folder):
    """A package is stood in for by its output, which is all that it would give for the one input."""
    empty = PackagePart("tuple")
    guards = trace_guards(model, (X,), {}, [X])
    package = Package("", {}, False, empty, empty, empty, {}, (), (), {}, {}, model_guards=guards)
    output = model(X)

    def load(model):
        checks = ModelGuards(model, package)

        def serve(x):
            if difference := checks.difference():
                raise MagiccError("uncovered", difference, hint="")
            return output

        return serve

    return load


def checks_of_a_frame(model, folder):
    """The same for the precompiled tier, where torch's own tree checks each call."""
    saved, state, entry = [], ProcessState(), sys.modules[type(model).__module__].entry

    def save(traced, constants):
        saved.append(GuardRecording(entry.__code__, traced.tracer_output.output_graph, state, constants).save(False))

    with when_guarded(save):
        output, _ = torch.compile(entry, backend="eager", fullgraph=True, dynamic=False)(model, X)
    torch.compiler.reset()

    def load(model):
        variables, scope = {"model": model, "x": X}, vars(sys.modules[type(model).__module__])
        try:
            tree = build_tree(Match(json.loads(json.dumps(saved[0])), variables, scope, ProcessState()), scope)
        except MismatchError as error:
            raise MagiccError("uncovered", str(error), hint="") from None

        def serve(x):
            if not tree.root.check(variables):
                raise MagiccError("uncovered", str(tree.root.check_verbose(variables).verbose_code_parts), hint="")
            return output

        return serve

    return load


def real_package(model, folder):
    job = Export({}, (), False, str(folder / "graph.pt2"))
    exported = export_package(job, model, Arguments((X,), {}), "cpu", {})
    assert exported.package, exported.obstacle
    return lambda model: NativeModel(model, Index((exported.package,)), folder, "cpu", fallback=None)


def trial(case, folder, build=checks_alone):
    """Returns "refused", or "right" if the changed model got eager's result. Anything else raises."""
    with imported(case, folder) as module:
        load = build(module.Net(), folder)
    with imported(case, folder) as module:
        model = module.Net()
        served, before = load(model), model(X)
        torch.testing.assert_close(served(X), before)  # so refusing everything fails
    with imported(case, folder) as module:
        model = module.Net()
        if not case.is_changed_before_load:
            served = load(model)
            served(X)
        module.change(model)
        expected = model(X)
        assert not torch.allclose(expected, before), "the change makes no difference"
        try:
            got = (load(model) if case.is_changed_before_load else served)(X)
        except MagiccError as error:
            assert error.message
            return "refused"
        torch.testing.assert_close(got, expected)
        return "right"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--packages", dest="build", action="store_const", const=real_package, default=checks_alone)
    parser.add_argument("--precompiled", dest="build", action="store_const", const=checks_of_a_frame)
    options, outcomes = parser.parse_args(), collections.Counter()
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcomes[trial(draw(seed), Path(folder), options.build)] += 1
            except Exception as error:
                outcomes[type(error).__name__] += 1
                print(seed, draw(seed).kinds, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes.keys() - {"refused", "right"}))
