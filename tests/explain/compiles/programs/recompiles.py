"""One recompile of each kind, and the same code after the fix that magicc advises.

`python recompiles.py broken|fixed [NAME...]`. The name of each compiled function or class starts with its case's.
"""

import collections
import contextlib
import dataclasses
import enum
import sys
import types

import torch
from torch import nn

CASES = {}
STEP = 0


def case(function):
    CASES[function.__name__] = function
    return function


def compiled(function, **options):
    return torch.compile(function, backend="eager", **options)


def ones(*sizes, **options):
    return torch.ones(*(sizes or (4,)), **options)


@case
def layer_index(fixed):
    class LayerIndex(nn.Module):
        def __init__(self, layer_idx):
            super().__init__()
            self.layer_idx = layer_idx

        def forward(self, x, extras):
            return x + (extras if fixed else extras[self.layer_idx])

    extras = ones(3, 4)
    for block in map(LayerIndex, range(3)):
        block.compile(backend="eager")
        block(ones(), extras[block.layer_idx] if fixed else extras)


@case
def step_counter(fixed):
    class StepCounter(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = torch.tensor(0) if fixed else 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    model = compiled(StepCounter())
    for _ in range(3):
        model(ones())


@case
def global_number(fixed):
    global STEP

    @compiled
    def global_number(x):
        return x + STEP

    for step in range(2):
        STEP = torch.tensor(step) if fixed else step
        global_number(ones())


@case
def int_argument(fixed):
    def int_argument(x, position):
        return x + position

    function = compiled(int_argument, dynamic=fixed or None)
    for position in (3, 4, 5):
        function(ones(), position)


@case
def moving_float(fixed):
    @compiled
    def moving_float(weight, group):
        return torch.add(weight, weight * group["lr"]) if fixed else torch.add(weight, weight, alpha=group["lr"])

    for rate in (0.1, 0.05):
        moving_float(ones(), {"lr": torch.tensor(rate) if fixed else rate})


@case
def string(fixed):
    @compiled
    def string(x, request_id):
        return x + 1 if request_id != "probe" else x

    for request_id in ("a1", "b2"):
        string(ones(), False if fixed else request_id)


@case
def adapter(fixed):
    class Adapter(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ParameterDict({"ink": ones()})
            self.active = "ink"

        def forward(self, x):
            return x * self.down[self.active]

    model = Adapter()
    fast = compiled(model)
    fast(ones())
    if fixed:
        model.down["ink"].data.copy_(ones() * 2)
    else:
        model.down["oil"], model.active = ones() * 2, "oil"
    fast(ones())


@case
def flag(fixed):
    def flag(x, negate):
        return torch.where(negate, -x, x) if fixed else -x if negate else x + 0

    function = compiled(flag)
    for negate in (True, False):
        function(ones(), torch.tensor(negate) if fixed else negate)


@case
def training(fixed):
    class Training(nn.Module):
        def forward(self, x):
            return nn.functional.dropout(x, 0.5, self.training)

    model = Training().train(not fixed)
    fast = compiled(model)
    fast(ones())
    model.eval()
    fast(ones())


@case
def optional(fixed):
    @compiled
    def optional(x, mask):
        return x + 1 if mask is None else x * mask

    optional(ones(), ones() if fixed else None)
    optional(ones(), ones())


@case
def tensor_then_none(fixed):
    @compiled
    def tensor_then_none(x, mask):
        return x + 1 if mask is None else x * mask

    tensor_then_none(ones(), ones())
    tensor_then_none(ones(), ones() if fixed else None)


@case
def container_type(fixed):
    @compiled
    def container_type(parts):
        return parts[0] + parts[1]

    container_type([ones(), ones()])
    container_type([ones(), ones()] if fixed else (ones(), ones()))


@case
def new_class(fixed):
    @compiled
    def new_class(x, options):
        return x * options.scale

    def make():
        return dataclasses.make_dataclass("Options", ["scale"])

    once = make()
    for _ in range(2):
        new_class(ones(), (once if fixed else make())(2))


@case
def function_argument(fixed):
    def function_argument(x, activation):
        return activation(x)

    def outside(x):
        return x + 1

    for activation in (lambda x: x.sin(), lambda x: x.cos()):
        activation(compiled(outside)(ones())) if fixed else compiled(function_argument)(ones(), activation)


@case
def enum_member(fixed):
    class Mode(enum.Enum):
        FAST = 1
        EXACT = 2

    @compiled
    def enum_member(x, mode):
        return x * mode if fixed else x * mode.value

    for mode in Mode:
        enum_member(ones(), torch.tensor(mode.value) if fixed else mode)


@case
def list_length(fixed):
    @compiled
    def list_length(parts):
        return parts.sum(0) if fixed else sum(parts)

    for count in (2, 3):
        parts = [ones() for _ in range(count)]
        if fixed:
            parts = torch.stack(parts)
            torch._dynamo.mark_dynamic(parts, 0)
        list_length(parts)


@case
def dict_keys(fixed):
    @compiled
    def dict_keys(batch):
        return sum(batch.values())

    dict_keys({"ids": ones(), "mask": ones()})
    dict_keys({"ids": ones(), "mask": ones()} if fixed else {"mask": ones(), "ids": ones()})


@case
def missing_key(fixed):
    @compiled
    def missing_key(batch):
        return batch["ids"] + (batch["bias"] * 2 if "bias" in batch else 0)

    missing_key({"ids": ones(), "bias": ones()})
    missing_key({"ids": ones(), "bias": ones() * 0} if fixed else {"ids": ones()})


@case
def lazy_attribute(fixed):
    class LazyAttribute(nn.Module):
        def forward(self, x):
            if not hasattr(self, "table"):
                self.table = torch.arange(4)
            return x + self.table

    model = LazyAttribute()
    if fixed:
        model(ones())
    fast = compiled(model)
    fast(ones())
    fast(ones())


@case
def set_member(fixed):
    @compiled
    def set_member(x, seen):
        return x + 1 if "first" in seen else x + 2

    set_member(ones(), {"first"} if fixed else {"other"})
    set_member(ones(), {"first"})


@case
def size(fixed):
    @compiled
    def size(x, y):
        return x + y

    for rows in (2, 3):
        x, y = ones(rows, 4), ones(rows, 4)
        for each in (x, y) if fixed else ():
            torch._dynamo.mark_dynamic(each, 0)
        size(x, y)


@case
def size_one(fixed):
    def size_one(x):
        return x + 1

    function = compiled(size_one, dynamic=True)
    for rows in (5, 1):
        x = ones(rows, 4)
        if fixed:
            torch._dynamo.decorators.mark_unbacked(x, 0)
        function(x)


@case
def size_branch(fixed):
    def size_branch(x):
        return x * 2 if x.shape[0] > 8 else x + 1

    function = compiled(size_branch, dynamic=True)
    for rows in (5, 20):
        function(ones(32 if fixed else rows))


@case
def equal_sizes(fixed):
    def equal_sizes(x, y):
        return x.sum() + y.sum()

    with torch.fx.experimental._config.patch(use_duck_shape=not fixed):
        function = compiled(equal_sizes, dynamic=True)
        function(ones(4), ones(4))
        function(ones(4), ones(6))


@case
def parameter_size(fixed):
    class ParameterSize(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gain = nn.Parameter(ones(width))

        def forward(self):
            return self.gain * 2

    with torch._dynamo.config.patch(force_parameter_static_shapes=not fixed):
        for width in (4, 6):
            compiled(ParameterSize(width), dynamic=True)()


@case
def rank(fixed):
    @compiled
    def rank(x):
        return x + 1

    rank(ones(1, 4))
    rank(ones(4).reshape(1, 4) if fixed else ones(4))


@case
def stride(fixed):
    @compiled
    def stride(x):
        return x + 1

    stride(ones(4, 4))
    stride(ones(4, 4).t().contiguous() if fixed else ones(4, 4).t())


@case
def dtype(fixed):
    @compiled
    def dtype(x):
        return x + 1

    dtype(ones())
    dtype(ones(dtype=torch.float64).to(torch.float32 if fixed else torch.float64))


@case
def device(fixed):
    @compiled
    def device(x):
        return x + 1

    device(ones(device="meta"))
    device(ones().to("meta") if fixed else ones())


@case
def requires_grad(fixed):
    @compiled
    def requires_grad(hidden):
        return hidden * 2

    requires_grad(ones().requires_grad_(fixed))
    requires_grad(ones().requires_grad_())


@case
def inference_tensor(fixed):
    @compiled
    def inference_tensor(x):
        return x + 1

    with torch.inference_mode():
        made_inside = ones()
    with torch.no_grad():
        inference_tensor(ones())
        inference_tensor(made_inside.clone() if fixed else made_inside)


@case
def parameter_or_tensor(fixed):
    @compiled
    def parameter_or_tensor(weight):
        return weight + 1

    weight = nn.Parameter(ones())
    parameter_or_tensor(weight.view_as(weight) if fixed else weight)
    parameter_or_tensor(ones(requires_grad=True))


@case
def marked(fixed):
    @compiled
    def marked(x):
        return x + 1

    for call in range(2):
        x = ones()
        if fixed or call:
            torch._dynamo.mark_dynamic(x, 0)
        marked(x)


@case
def same_tensor(fixed):
    @compiled
    def same_tensor(query, key):
        return query * key

    x = ones()
    same_tensor(x, ones())
    same_tensor(x, x.view_as(x) if fixed else x)


@case
def no_longer_same(fixed):
    @compiled
    def no_longer_same(query, key):
        return query * key

    x = ones()
    no_longer_same(x, x.view_as(x) if fixed else x)
    no_longer_same(x, ones())


def under(function, fixed, context):
    """Call it outside the context and then inside, or inside both times."""
    for each in (context if fixed else contextlib.nullcontext, context):
        x = ones()
        with each():
            function(x)


@contextlib.contextmanager
def setting(put, value, before):
    put(value)
    yield
    put(before)


@case
def grad_mode(fixed):
    @compiled
    def grad_mode(x):
        return x + 1

    under(grad_mode, fixed, torch.no_grad)


@case
def autocast(fixed):
    @compiled
    def autocast(x):
        return x @ x

    under(autocast, fixed, lambda: torch.autocast("cpu"))


@case
def threads(fixed):
    @compiled
    def threads(x):
        return x + 1

    before = torch.get_num_threads()
    under(threads, fixed, lambda: setting(torch.set_num_threads, before + 1, before))


@case
def default_dtype(fixed):
    @compiled
    def default_dtype(x):
        return x + 1

    under(default_dtype, fixed, lambda: setting(torch.set_default_dtype, torch.float64, torch.float32))


@case
def deterministic(fixed):
    @compiled
    def deterministic(x):
        return x + 1

    under(deterministic, fixed, lambda: setting(torch.use_deterministic_algorithms, True, False))


@case
def default_device(fixed):
    @compiled
    def default_device(x):
        return x + 1

    under(default_device, fixed, lambda: torch.device("cpu"))


@case
def forward_ad(fixed):
    @compiled
    def forward_ad(x):
        return torch.autograd.forward_ad.unpack_dual(x).primal + 1

    under(forward_ad, fixed, torch.autograd.forward_ad.dual_level)


@case
def hook(fixed):
    class Hook(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Tanh()

        def forward(self, x):
            return self.inner(x)

    model = Hook()
    fast = compiled(model)
    handle = model.inner.register_forward_hook(lambda module, args, output: output * 2)
    fast(ones())
    if not fixed:
        handle.remove()
        model.inner.register_forward_hook(lambda module, args, output: output * 2)
    fast(ones())


@case
def backend(fixed):
    def backend(x):
        return x + 1

    def make():
        return lambda graph, inputs: graph.forward

    once = make()
    for _ in range(2):
        torch.compile(backend, backend=once if fixed else make())(ones())


@case
def closure(fixed):
    def make(scale):
        def closure(x):
            return x * len(scale)

        return closure

    for scale in ("a", "bb"):
        compiled(make(ones() if fixed else scale))(ones())


@case
def iterator(fixed):
    @compiled
    def iterator(x, steps):
        return x + (steps if fixed else next(steps))

    steps = iter(range(5))
    for _ in range(2):
        iterator(ones(), torch.tensor(next(steps)) if fixed else steps)


@case
def freed_object(fixed):
    @compiled
    def freed_object(x, library):
        return x + library.offset

    def make():
        library = types.ModuleType("library")
        library.offset = 1
        return library

    once = make()
    for _ in range(2):
        freed_object(ones(), once if fixed else make())


@case
def growing_cache(fixed):
    @compiled
    def growing_cache(x, cache):
        return x + sum(cache)

    cache = collections.deque([ones(), ones()], maxlen=2 if fixed else None)
    for _ in range(2):
        growing_cache(ones(), cache)
        cache.append(ones())


@case
def loop_count(fixed):
    def loop_count(x, steps):
        for _ in range(0 if fixed else steps):
            x = x + 1
        return x + steps

    function = compiled(loop_count, dynamic=True)
    for steps in (3, 4):
        function(ones(), torch.tensor(steps) if fixed else steps)


@case
def static_size(fixed):
    def static_size(x):
        return x + 1

    function = compiled(static_size, dynamic=None if fixed else False)
    for rows in (2, 3):
        x = ones(rows)
        if fixed:
            torch._dynamo.mark_dynamic(x, 0)
        function(x)


@case
def loop_over_rows(fixed):
    def loop_over_rows(x):
        return x.sum(0) if fixed else sum(x[row] for row in range(x.shape[0]))

    function = compiled(loop_over_rows, dynamic=True)
    for rows in (2, 3):
        function(ones(rows, 5))


@case
def constant(fixed):
    @compiled
    def constant(x, dtype):
        return x + 1 if fixed else x.to(dtype).float() + 1

    for dtype in (torch.float16, torch.float64):
        constant(ones().to(dtype).float(), None) if fixed else constant(ones(), dtype)


@case
def cycled_momentum(fixed):
    @compiled
    def cycled_momentum(x, optimizer):
        return torch.add(x, x, alpha=optimizer.param_groups[0]["momentum"])

    optimizer = torch.optim.SGD([nn.Parameter(ones())], momentum=0.9)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10, cycle_momentum=not fixed)
    for _ in range(2):
        cycled_momentum(ones(), types.SimpleNamespace(param_groups=optimizer.param_groups))
        optimizer.step()
        scheduler.step()


@case
def tensor_replaced(fixed):
    @compiled
    def tensor_replaced(x, group):
        return x * group["lr"]

    group = {"lr": torch.tensor(0.1)}
    tensor_replaced(ones(), group)
    group["lr"] = group["lr"].fill_(0.05) if fixed else 0.05
    tensor_replaced(ones(), group)


@case
def break_result(fixed):
    @compiled
    def break_result(x, count):
        total = count.item()
        return x + total

    with torch._dynamo.config.patch(capture_scalar_outputs=fixed):
        for count in (2, 3):
            break_result(ones(), torch.tensor(count))


@case
def longer_cache(fixed):
    @compiled
    def longer_cache(x, kv_cache):
        return x + kv_cache.sum(0)

    for length in (2, 3):
        longer_cache(ones(), ones(8 if fixed else length, 4))


@case
def cache_for_each_layer(fixed):
    """The first guard to fail is on the earlier block's slot, which that block has filled."""

    class CacheForEachLayer(nn.Module):
        def __init__(self, layer_idx):
            super().__init__()
            self.layer_idx = layer_idx

        def forward(self, slots, x):
            slot = slots if fixed else slots[self.layer_idx]
            if not slot["filled"]:
                slot["filled"] = True
            return x + 1

    slots = [{"filled": False} for _ in range(3)]
    for block in map(CacheForEachLayer, range(3)):
        compiled(block)(slots[block.layer_idx] if fixed else slots, ones())


@case
def frozen(fixed):
    @compiled
    def frozen(x, gain):
        return x * gain

    gain = nn.Parameter(ones(), requires_grad=not fixed)
    frozen(ones(), gain)
    frozen(ones(), gain.requires_grad_(False))


@case
def dropout_rate(fixed):
    @compiled
    def dropout_rate(x, drop):
        return x * drop if fixed else drop(x)

    for drop in (nn.Dropout(0.1), nn.Dropout(0.2)):
        dropout_rate(ones(), drop(ones()) if fixed else drop)


@case
def int_then_float(fixed):
    @compiled
    def int_then_float(x, scale):
        return x * scale

    for scale in (2, 2.5):
        int_then_float(ones(), torch.tensor(float(scale)) if fixed else scale)


# These are about how a guard is read, and have no fix of their own to run.


def decode_step():
    def forwarding(function):
        def wrapper(**kwargs):
            given = {key: each for key, each in kwargs.items() if each is not None}
            return function(**given)

        return wrapper

    @compiled
    @forwarding
    def decode_step(ids, table, past=None):
        hidden = table[ids]
        return hidden if past is None else torch.cat([past, hidden], 1)

    table = ones(4, 2)
    past = decode_step(ids=ones(1, 5).long(), table=table, past=None)
    decode_step(ids=ones(1, 1).long(), table=table, past=past)


def misleading_names():
    class Policy:
        noise = "none"

        def __init__(self):
            self.exploration, self.use_hooks = "greedy", False

    @compiled
    def misleading_names(x, policy):
        return x + (policy.exploration == "greedy") + policy.use_hooks + len(policy.noise)

    policy = Policy()
    misleading_names(ones(), policy)
    for name, value in (("exploration", "soft"), ("use_hooks", True), ("noise", "white")):
        setattr(policy, name, value)
        misleading_names(ones(), policy)


def odd_values():
    @compiled
    def odd_values(x, text, limit):
        return x.clamp(max=limit) * len(text)

    for text, limit in (("it's  # x.shape[0]", float("nan")), ("b", float("nan")), ("b", 1.0)):
        odd_values(ones(), text, limit)


def one_size_with_three_causes():
    @compiled
    def one_size_with_three_causes(batch):
        x = batch["obs/rgb"]
        return x + 1 if x.shape[0] > 8 else x * 2

    for rows in (3, 4, 1, 12):
        one_size_with_three_causes({"obs/rgb": ones(rows, 2)})


def back_to_the_first_layout():
    @compiled
    def back_to_the_first_layout(x, negate):
        return -x if negate else x + 1

    for x, negate in ((ones(4, 4), False), (ones(4, 4).t(), False), (ones(4, 4), True)):
        back_to_the_first_layout(x, negate)


READINGS = (decode_step, misleading_names, odd_values, one_size_with_three_causes, back_to_the_first_layout)


@case
def reset(fixed):
    @compiled
    def reset(x):
        return x + 1

    reset(ones())
    if not fixed:
        torch.compiler.reset()
    reset(ones())


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        CASES[name](sys.argv[1] == "fixed")
    for reading in READINGS if sys.argv[1:] == ["broken"] else ():
        reading()
