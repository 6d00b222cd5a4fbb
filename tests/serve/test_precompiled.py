"""Save frames, forget all that Dynamo knows, and start a new copy of the code from them.

The graphs use only operations that Inductor leaves to ATen, so that no C++ is compiled.
"""

import collections
import contextlib
import gc
import importlib
import shutil
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.utils import counters

from magicc.bundle.precompiled import FrameFiles, SavedPackage
from magicc.bundle.torch_cache.tags import tagged_key
from magicc.dynamo.keys import tag_keys
from magicc.dynamo.patches import Patch
from magicc.dynamo.portable import aliasing, listeners
from magicc.dynamo.portable.native_graph import native_graph
from magicc.serve.precompiled import save_frames, serve_frames, trace_every_frame

A = torch.arange(9.0).view(3, 3) + torch.eye(3)
BLOCKS = """
class Side(enum.Enum):
    LEFT, RIGHT = 1, 2

class Block(nn.Module):
    def __init__(self, act=torch.t, side=Side.LEFT):
        super().__init__()
        self.act, self.side = act, side
        self.weight = nn.Parameter(torch.arange(9.0).view(3, 3), requires_grad=False)

    def forward(self, x):
        return self.act(self.weight @ x if self.side is Side.LEFT else x @ self.weight)
"""


class Processes:
    """Each call stands for a new process: it imports the source anew, from another folder."""

    def __init__(self, folder):
        self.folder, self.cache, self.starts, self.count = folder, folder / "cache", [], 0

    def start(self, source, switch):
        torch.compiler.reset()
        trace_every_frame()
        counters.clear()
        torch._dynamo.symbolic_convert._import_module.cache_clear()
        self.starts.clear()
        self.count += 1
        (home := self.folder / f"home{self.count}").mkdir()
        (home / "code.py").write_text("import enum, torch\nfrom torch import nn\n" + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(f"code_{switch.__name__}", home / "code.py")
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        switch(self.cache)
        return module

    def warming(self, source):
        return self.start(source, save_frames)

    def serving(self, source):
        return self.start(source, serve_frames)

    @property
    def traces(self):
        return counters["stats"]["unique_graphs"]

    @property
    def tiers(self):
        return {frame.name: (frame.tier, frame.graphs, frame.why) for frame in FrameFiles(self.cache).tiers()}


@pytest.fixture
def processes(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    made = Processes(tmp_path)
    monkeypatch.setattr(listeners, "on_start", [made.starts.append])
    with torch._inductor.config.patch(
        {"compile_threads": 1, "cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    ):
        yield made
    trace_every_frame()
    torch.compiler.reset()
    for name in [name for name in sys.modules if name.startswith("code_s")]:
        del sys.modules[name]


def compiled(block, **options):
    block.compile(**options)
    return block


def test_blocks_that_differ_only_in_a_function_or_an_enum_get_their_own_graphs(processes):
    def blocks(code):
        return [code.Block(), code.Block(act=torch.linalg.inv), code.Block(side=code.Side.RIGHT)]

    x = A + 1
    for block in blocks(code := processes.warming(BLOCKS)):
        block.weight.copy_(A)
        compiled(block)(x)
    assert processes.tiers["Block.forward"][:2] == ("precompiled", 3)
    for block in blocks(code := processes.serving(BLOCKS))[::-1] * 2:
        block.weight.copy_(A.t())
        torch.testing.assert_close(compiled(block)(x), block.forward(x))
    assert processes.traces == 0 and [start.tier for start in processes.starts] == ["precompiled"] * 3

    other = code.Block(act=torch.linalg.inv, side=code.Side.RIGHT)
    other.weight.copy_(A)
    torch.testing.assert_close(compiled(other)(x), other.forward(x))
    assert processes.traces == 1 and processes.starts[-1].tier == "cached"
    assert "self.side is" in processes.starts[-1].why or "self.act is" in processes.starts[-1].why


@pytest.mark.parametrize(
    ("source", "options", "why"),
    [
        (BLOCKS + "# edited", {}, "code.py has changed"),
        (BLOCKS, {"options": {"size_asserts": False}}, "a keyword of torch.compile"),
        (BLOCKS, {"fullgraph": True}, "a keyword of torch.compile"),
    ],
    ids=["source", "options", "fullgraph"],
)
def test_other_source_or_options_are_traced(processes, source, options, why):
    compiled(processes.warming(BLOCKS).Block())(A)
    compiled(processes.serving(source).Block(), **options)(A)
    assert processes.traces == 1 and why in processes.starts[0].why


def test_a_weight_that_changes_in_place_and_a_late_hook_are_seen(processes):
    torch.compile(torch.nn.Sequential(processes.warming(BLOCKS).Block()))(A)
    block = processes.serving(BLOCKS).Block()
    model = torch.compile(torch.nn.Sequential(block))
    before = model(A)
    assert processes.traces == 0
    with block.register_forward_hook(lambda _, __, output: output.t()):
        assert torch.equal(model(A), before.t()) and processes.traces == 1
    block.weight.data = block.weight.data.t()
    assert torch.equal(model(A), block(A))


BREAKS = """
def outer(weight):
    def step(x, log):
        with torch.no_grad():
            y = x @ weight
            torch._dynamo.graph_break()
            log.append(y.shape[0])
        if len(log) > 1:
            y = y @ weight
            torch._dynamo.graph_break()
        return (y @ weight).t(), range(len(log))
    return step
"""


def test_graph_breaks_closures_and_side_effects_with_a_trace_of_what_is_new(processes):
    torch.compile(processes.warming(BREAKS).outer(A.clone()))(A, [])
    step = processes.serving(BREAKS).outer(A.t().contiguous())
    served, log = torch.compile(step), []
    torch.testing.assert_close(served(A, log)[0], step(A, [])[0])
    assert (processes.traces, log) == (0, [3])
    assert [start.frame.rpartition(".")[2] for start in processes.starts] == ["step", "step, after line 8"]
    torch.testing.assert_close(served(A, log)[0], step(A, [3])[0])
    assert processes.traces > 0 and log == [3, 3]


def test_a_closures_graph_break_gives_dynamo_none_of_magiccs_own_code(processes):
    source = BREAKS + "TABLE = torch.ones(2)"  # Dynamo takes up any frame that can reach a tensor
    torch.compile(processes.warming(source).outer(A.clone()))(A, [])
    torch.compile(processes.serving(source).outer(A.clone()))(A, [])
    assert not counters["graph_break"] and not counters["unimplemented"]


def test_a_function_that_a_frame_defines_uses_the_programs_own_globals(processes):
    source = """
    LOG, SCALE = [], 2
    def deferring(x): return x @ x, lambda: LOG.append(SCALE)
    def breaking(x):
        y = x @ x
        torch._dynamo.graph_break()
        return [SCALE for _ in y.shape]
    """
    code = processes.warming(source)
    torch.compile(code.deferring)(A), torch.compile(code.breaking)(A)
    code = processes.serving(source)
    assert torch.compile(code.breaking)(A) == [2, 2]
    code.SCALE = 3
    torch.compile(code.deferring)(A)[1]()
    assert (code.LOG, processes.traces) == ([3], 0)


MAKERS = """
def helper():
    return lambda x: x.t()

def own(x, made):
    made.append(lambda x: x.t())
    return x @ x

def inlined(x, made):
    made.append(helper())
    return x @ x

def after_a_break(x, made):
    x = x @ x
    torch._dynamo.graph_break()
    made.append(lambda x: x.t())
    return x @ x

def apply(x, first, second):
    return first(x) @ second(x)
"""


@pytest.mark.parametrize("maker", ["own", "inlined", "after_a_break"])
def test_a_function_that_a_saved_frame_defines_has_the_programs_own_code(processes, maker):
    def run(code):
        made = []
        getattr(code, maker)(A, made)
        torch.compile(getattr(code, maker))(A, made)
        assert made[0].__code__ is made[1].__code__
        return torch.compile(code.apply)(A, *made)

    run(processes.warming(MAKERS))
    assert torch.equal(run(processes.serving(MAKERS)), A.t() @ A.t())
    assert processes.traces == 0


def test_a_write_reaches_a_module_that_sys_modules_lacks(processes):
    source = "CALLS = 0\ndef count():\n    global CALLS\n    CALLS += 1"

    def call(code):
        torch.compile(lambda x: (x @ x, code.count()))(A)

    call(processes.warming(source))
    del sys.modules[(code := processes.serving(source)).__name__]
    call(code)
    # torch 2.16 reaches the module by its name, so the saved frame does not fit.
    assert (code.CALLS, processes.traces) == (1, int(torch.__version__ >= "2.16"))


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_that_overlap_get_no_graph_that_was_made_for_others(processes, dynamic):
    source = "def f(a, b):\n    a.copy_(a @ a)\n    return b @ b"

    def check(start, offset):
        function = start(source).f
        results = []
        for each in (function, torch.compile(function, dynamic=dynamic, options={"fallback_by_default": True})):
            rows = torch.arange(18.0).view(6, 3)
            results.append((each(rows[:3], rows[offset : offset + 3]), rows))
        torch.testing.assert_close(*results)
        return processes.traces

    with Patch.AUTOGRAD_LOOKUP.listening(aliasing.look_up):
        check(processes.warming, 3)
        assert check(processes.serving, 3) == 0
        assert check(processes.serving, 1) == 1 and "a and b share memory" in processes.starts[0].why
        check(processes.warming, 1)
        assert "shares memory" in processes.tiers["f"][2]
        assert check(processes.serving, 2) == 1


def test_a_frame_is_not_left_to_python_for_a_size_that_the_bundle_lacks(processes):
    source = "def f(x): return x @ x.t() if len(x) else x"
    function = torch.compile(processes.warming(source).f, dynamic=False)
    function(A), function(A[:0])
    function = torch.compile(processes.serving(source).f, dynamic=False)
    function(A[:2]), function(A)
    assert [(start.tier, start.has_graph) for start in processes.starts] == [("cached", False), ("precompiled", True)]


def test_side_effects_that_the_warming_process_switched_off_still_happen(processes):
    source = "SEEN = []\ndef f(x): return x @ x, SEEN.append(1)"
    with torch._dynamo.config.patch(replay_side_effects=False):
        torch.compile(processes.warming(source).f)(A)
    torch.compile((code := processes.serving(source)).f)(A)
    assert code.SEEN == [1] and "replay_side_effects" in processes.starts[0].why


def test_a_saved_graph_is_not_installed_without_end(processes):
    source = "def new(): return type('Made', (), {'on': True})()\ndef f(x, made): return x @ x if made.on else x"
    torch.compile((code := processes.warming(source)).f)(A, code.new())
    function = torch.compile((code := processes.serving(source)).f)
    with torch._dynamo.config.patch(accumulated_recompile_limit=3):
        assert all(torch.equal(function(A, code.new()), A @ A) for _ in range(6))
    assert [start.tier for start in processes.starts] == [*["precompiled"] * 3, "cached"]


@pytest.mark.parametrize("make", ["Counter", "list", "closure"])
def test_two_objects_that_a_frame_writes_to_are_not_taken_for_one(processes, make):
    source = """
    class Counter:
        count = 0
        def __call__(self):
            self.count += 1
            return self.count
    def closure(count=0):
        def step():
            nonlocal count
            return (count := count + 1)
        return step
    def step(each): return each.append(0) or len(each) if isinstance(each, list) else each()
    def f(x, first, second): return x @ x, step(first), step(second)
    """
    new = eval(make, vars(code := processes.warming(source)))
    torch.compile(code.f)(A, new(), new())
    new = eval(make, vars(code := processes.serving(source)))
    assert torch.compile(code.f)(A, one := new(), one)[1:] == (1, 2)
    assert "one object here and two" in processes.starts[0].why
    new = eval(make, vars(code := processes.serving(source)))
    assert torch.compile(code.f)(A, new(), new())[1:] == (1, 1) and processes.traces == 0


def test_a_function_that_only_torch_calls_is_in_the_key_once_it_is_replaced(processes, monkeypatch):
    source, options = "def f(x): return nn.functional.lp_pool1d(x @ x, 1, 1)", {"fallback_by_default": True}
    listening = contextlib.ExitStack()
    for patch in (Patch.AUTOGRAD_KEY, Patch.GRAPH_KEY):
        listening.callback(lambda patch=patch: patch.forget(patch._listeners[-1]))
    tag_keys(lambda key, facts: tagged_key(processes.folder, key, facts)[0], on_cpu=True, serving=True)
    with listening:
        torch.compile(processes.warming(source).f, options=options)(A)
        monkeypatch.setattr(torch.nn.functional, "avg_pool1d", lambda x, *args, **kwargs: x.t())
        function = processes.serving(source).f
        torch.testing.assert_close(torch.compile(function, options=options)(A), function(A))
    assert "F.avg_pool1d" in processes.starts[0].why


def test_a_hook_on_all_modules_is_seen(processes):
    source = BLOCKS + "def f(block, x): return block(x)"
    torch.compile((code := processes.warming(source)).f)(code.Block(), A)
    function, block = torch.compile((code := processes.serving(source)).f), code.Block()
    before = function(block, A)
    assert processes.traces == 0
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, output: output.t()):
        assert torch.equal(function(block, A), before.t())


@pytest.mark.parametrize("device", ["'cpu'", "x.device.type"])
def test_a_graph_break_under_autocast_is_served(processes, device):
    source = f"""
    def f(x):
        with torch.autocast({device}, enabled=False):
            y = x @ x
            torch._dynamo.graph_break()
            return y @ y, 'cpu'
    """
    torch.compile(processes.warming(source).f)(A)
    assert torch.equal(torch.compile(processes.serving(source).f)(A)[0], A @ A @ A @ A) and processes.traces == 0


def test_a_module_that_runs_under_another_name_is_not_imported_again(processes):
    source = "class Tagged(torch.Tensor): pass\ndef f(x): return (x @ x).as_subclass(Tagged)"
    torch.compile(processes.warming(source).f)(A)
    assert type(torch.compile((code := processes.serving(source)).f)(A)) is code.Tagged and processes.traces == 0


def test_a_backward_is_saved_once_it_has_run_even_if_torch_has_no_key_for_the_graph(processes):
    source = """
    from torch.utils.checkpoint import checkpoint
    def loss(x, weight): return checkpoint(lambda x: x @ weight @ weight, x, use_reentrant=False)
    """

    def gradient(function):
        (found,) = torch.autograd.grad(function(x := A.clone().requires_grad_(), A), x, A)
        return found

    loss = torch.compile(processes.warming(source).loss)
    result = loss(A.clone().requires_grad_(), A)
    assert processes.tiers["loss"] == ("cached", 1, "its backward did not run, so it was not compiled")
    result.backward(A)
    assert processes.tiers["loss"][:2] == ("precompiled", 1)
    loss = processes.serving(source).loss
    torch.testing.assert_close(gradient(torch.compile(loss)), gradient(loss))
    assert processes.traces == 0


def test_a_graph_that_computes_nothing_is_saved(processes):
    source = "def same(x): return x.contiguous(), x.float()"
    torch.compile(processes.warming(source).same)(A)
    assert all(each is A for each in torch.compile(processes.serving(source).same)(A)) and processes.traces == 0


def test_guards_that_the_program_drops_are_still_checked(processes):
    source = "def square(x): return x @ x if len(x) == 3 else x.t()"

    def unguarded(code):
        return torch.compile(code.square, options={"guard_filter_fn": lambda guards: [False] * len(guards)})

    unguarded(processes.warming(source))(A)
    served = unguarded(processes.serving(source))
    assert torch.equal(served(A), A @ A) and processes.traces == 0
    assert torch.equal(served(A[:2]), A[:2].t())


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("@torch.compiler.allow_in_graph\ndef hidden(x): return x @ x\ndef f(x): return hidden(x)", "calls hidden"),
        ("import random\ndef f(x): return x @ x, random.uniform(0, 1)", "cannot be"),
    ],
    ids=["allow_in_graph", "random"],
)
def test_a_frame_that_cannot_be_checked_again_stays_cached_and_says_why(processes, source, why):
    torch.compile(processes.warming(source).f)(A)
    assert processes.tiers["f"][0] == "cached" and why in processes.tiers["f"][2]
    torch.compile(processes.serving(source).f)(A)
    assert processes.traces == 1 and why in processes.starts[0].why


def test_the_rank_counts_only_where_the_code_asks_for_it(processes, monkeypatch):
    source = """
    def by_rank(x): return x @ x if torch.distributed.get_rank() == 0 else x.t()
    def for_all(x): return x @ x
    """
    from torch.testing._internal.distributed.fake_pg import FakeStore

    for rank, start in enumerate([processes.warming, processes.serving]):
        torch.distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            code = start(source)
            assert torch.equal(torch.compile(code.by_rank)(A), code.by_rank(A))
            torch.compile(code.for_all)(A)
        finally:
            torch.distributed.destroy_process_group()
    assert [start.tier for start in processes.starts] == ["cached", "precompiled"]
    assert "rank is 1 here and 0" in processes.starts[0].why


def test_two_writers_give_the_same_files_whether_or_not_torchs_cache_hits(processes, tmp_path):
    def names():
        compiled(processes.warming(BLOCKS).Block(act=torch.squeeze))(A)
        return sorted(file.name for file in processes.cache.rglob("*.*"))

    first = names()
    shutil.rmtree(processes.cache)
    assert names() == first and len(first) == 2 and counters["aot_autograd"]["autograd_cache_hit"] == 1
    assert torch.equal(compiled(block := processes.serving(BLOCKS).Block(act=torch.squeeze))(A), block.forward(A))
    assert processes.traces == 0


NATIVE_BLOCKS = """
class Block(nn.Module):
    def __init__(self, scale=0.5):
        super().__init__()
        self.mix, self.scale = nn.Linear(3, 3).requires_grad_(False), scale

    def forward(self, x, rows):
        return self.mix(x)[:rows].relu() * self.scale
"""


def test_one_package_serves_every_block_of_a_class_from_any_thread(processes):
    def save_frames_and_packages(cache):
        save_frames(cache, builds_packages=True)

    code, x = processes.start(NATIVE_BLOCKS, save_frames_and_packages), torch.randn(7, 3)
    for _ in range(2):
        compiled(code.Block(), dynamic=True)(x, 4)
    assert processes.tiers == {"Block.forward": ("native", 1, None)}
    assert FrameFiles(processes.cache).count_packages() == 1
    code = processes.serving(NATIVE_BLOCKS)
    blocks = [compiled(code.Block(), dynamic=True) for _ in range(3)]

    def check(number):
        block, x = blocks[number % 3], torch.randn(6 + number, 3)
        torch.testing.assert_close(block(x, 2 + number % 3), block.forward(x, 2 + number % 3))

    check(0)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(40)))
    assert {(start.tier, start.why) for start in processes.starts} == {("native", None)} and processes.traces == 0
    other = compiled(code.Block(scale=2.0), dynamic=True)
    other.mix.bias.fill_(9)  # so that the scale shows
    torch.testing.assert_close(other(x, 4), other.forward(x, 4))  # a dynamic float is an input of the package
    other.mix = torch.nn.Identity()
    torch.testing.assert_close(other(x, 4), other.forward(x, 4))
    assert processes.starts[-1].tier == "cached"


def test_a_graph_that_turns_grad_mode_on_gets_no_package(processes):
    source = "def f(x, weight):\n    with torch.enable_grad(): return x @ weight"

    def save_frames_and_packages(cache):
        save_frames(cache, builds_packages=True)

    for switch in (save_frames, save_frames_and_packages, serve_frames):  # the second finds the backward in the cache
        with torch.no_grad():
            result = torch.compile(processes.start(source, switch).f)(A, weight := A.clone().requires_grad_())
        result.backward(A)
        assert torch.equal(weight.grad, A.t() @ A)
    assert processes.traces == 0 and "needs autograd" in processes.starts[0].why


def test_ints_that_are_too_large_to_carry_go_to_the_graph(tmp_path):
    graph = native_graph(SavedPackage(carried=(0, 1)), tmp_path / "absent.pt2", lambda why: max)
    assert graph(2**40, 2**41) == 2**41


def test_a_served_model_is_not_kept_alive(processes):
    compiled(processes.warming(BLOCKS).Block())(A)
    block = compiled(processes.serving(BLOCKS).Block())
    block(A)
    weight = weakref.ref(block.weight)
    del block
    gc.collect()
    assert processes.traces == 0 and weight() is None


def test_graphs_that_take_turns_by_size_still_check_everything_else(processes):
    source = (
        "def f(x): return x @ x.t() if torch.is_tensor(x) and len(x) > 4 else x.t() @ x if torch.is_tensor(x) else x"
    )
    small, large = torch.rand(3, 7), torch.rand(6, 7)
    function = torch.compile(processes.warming(source).f, dynamic=True)
    function(small), function(large)
    plain = processes.serving(source).f
    function = torch.compile(plain, dynamic=True)
    for x in (small, large, small, large, small):
        torch.testing.assert_close(function(x), plain(x))
    assert processes.traces == 0
    torch.testing.assert_close(function(small.double()), plain(small.double()))
    assert processes.traces == 1
    assert function(None) is None


TWO_SHAPES = [(3, 7), (6, 2)]
BY_SIZE = """
def f(x, given):
    if isinstance(given, int):
        x = x.t() if given > 4 else x
    elif isinstance(given, dict):
        x = x.t() if "k" in given and len(given["k"]) > 2 else x
    elif not torch.is_tensor(given):
        for _ in given:
            x = x.t()
    return x @ x.t() if x.numel() > 14 else x.t() @ x
"""


@pytest.mark.parametrize(
    ("warmed", "shapes", "other"),
    [
        (({1, 2, 3}, {1, 2, 3}), TWO_SHAPES, lambda: iter([1, 2, 3])),
        (
            ({"k": torch.ones(5)}, {"k": torch.ones(5)}),
            TWO_SHAPES,
            lambda: collections.defaultdict(lambda: torch.ones(5)),
        ),
        ((6, 3), [(1, 1), (1, 1)], lambda: torch.arange(3)),
    ],
    ids=["iterator", "defaultdict", "tensor for an int"],
)
def test_guards_on_sizes_neither_change_nor_trip_on_an_argument_of_another_type(processes, warmed, shapes, other):
    calls = list(zip(map(torch.ones, shapes), warmed, strict=True))
    for start in (processes.warming, processes.serving):
        plain = start(BY_SIZE).f
        function = torch.compile(plain, dynamic=True)
        for call in calls * 3:
            function(*call)
    assert processes.traces == 0
    torch.testing.assert_close(function(calls[0][0], other()), plain(calls[0][0], other()))
