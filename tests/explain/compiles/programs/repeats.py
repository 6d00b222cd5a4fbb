"""Work that every process repeats, and the same code after the cure that magicc advises.

`python repeats.py broken|fixed [NAME...]`. No case builds a kernel, so Inductor takes little time.
"""

import contextlib
import functools
import logging
import sys
import threading
import zlib

import torch
import torch._inductor.config
from torch import nn
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.utils import checkpoint

CASES = {}
log = logging.getLogger("net")


def case(function):
    CASES[function.__name__] = function
    return function


def square(**options):
    return torch.ones(4, 4, **options)


def traced(function):
    return torch.compile(function, backend="eager")


@case
def first_compile(fixed):
    @torch.compile
    def first_compile(x):
        return x @ x

    first_compile(square(requires_grad=True)).sum().backward()


@case
def float_made_constant(fixed):
    """Dynamo takes the float for a tensor, asks the cache, and starts again."""

    @torch.compile(dynamic=True)
    def float_made_constant(x, scale):
        return torch.addmm(x, x, x, alpha=scale)

    float_made_constant(square(), 0.5)


@case
def autocast_inside(fixed):
    @torch.compile
    def autocast_inside(x):
        if fixed:
            return x @ x
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return x @ x

    with torch.autocast("cpu", dtype=torch.bfloat16) if fixed else contextlib.nullcontext():
        autocast_inside(square(dtype=torch.bfloat16))


@case
def autograd_function(fixed):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        def backward(ctx, grad):
            return grad @ ctx.saved_tensors[0]

    @torch.compile
    def autograd_function(x):
        return Square.apply(x)

    with torch._functorch.config.patch(autograd_cache_allow_custom_autograd_functions=fixed):
        autograd_function(square(requires_grad=True)).sum().backward()


class Tidy(CustomGraphPass):
    def __call__(self, graph):
        graph.eliminate_dead_code()

    def uuid(self):
        return "tidy-1"


@case
def plain_pass(fixed):
    @torch.compile
    def plain_pass(x):
        return x @ x.t()

    with torch._inductor.config.patch(post_grad_custom_post_pass=Tidy() if fixed else lambda graph: None):
        plain_pass(square())


def cube(x):
    return x @ x @ x


@case
def opaque_function(fixed):
    torch.compiler.allow_in_graph(cube)

    @torch.compile
    def opaque_function(x):
        return cube(x)

    with torch._inductor.config.patch(unsafe_marked_cacheable_functions={"__main__.cube": "1"} if fixed else {}):
        opaque_function(square())


def save_nothing(context, operation, *args, **kwargs):
    return checkpoint.CheckpointPolicy.PREFER_RECOMPUTE


POLICY = functools.partial(checkpoint.create_selective_checkpoint_contexts, save_nothing)


@case
def checkpoint_policy(fixed):
    if fixed:
        POLICY.cache_hash = "save-nothing"

    @torch.compile
    def checkpoint_policy(x):
        return checkpoint.checkpoint(lambda y: y.t() @ y.t(), x, use_reentrant=False, context_fn=POLICY)

    with torch.no_grad():
        checkpoint_policy(square())


@case
def frozen(fixed):
    @torch.compile
    def frozen(x):
        return x.t() @ x

    with torch._inductor.config.patch(freezing=not fixed), torch.no_grad():
        frozen(square())


@case
def logged(fixed):
    @traced
    def logged(x):
        x = x + 1
        if not (fixed and torch.compiler.is_compiling()):
            log.info("half way")
        return x * 2

    logged(square())


@case
def printed(fixed):
    def inner(x):
        x = x + 1
        if not (fixed and torch.compiler.is_compiling()):
            print("", end="")
        return x * 2

    @traced
    def printed(x):
        return inner(x + 1) + 1

    printed(square())


@case
def item(fixed):
    @traced
    def item(x):
        scale = x.max().item()
        return x * scale

    with torch._dynamo.config.patch(capture_scalar_outputs=fixed):
        item(square())


@case
def branch(fixed):
    @traced
    def branch(x):
        if fixed:
            return torch.where(x.sum() > 0, x + 1, x - 1)
        if x.sum() > 0:
            return x + 1
        return x - 1

    branch(square())


@case
def in_loop(fixed):
    @traced
    def in_loop(x):
        for _ in range(3):
            x = x + x.nonzero().sum()
        return x

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=fixed):
        in_loop(square())


@case
def extension(fixed):
    @traced
    def extension(x, seed):
        return (x + 1) * (seed or zlib.crc32(b"seed"))

    extension(square(), zlib.crc32(b"seed") if fixed else None)


@case
def disabled(fixed):
    @torch.compiler.disable
    def outside(x):
        return x + 1

    @traced
    def disabled(x):
        return outside(x * 2) * 2

    disabled(square())


def silence(module, args, output):
    return output * 0


@case
def late_hook(fixed):
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=not fixed):
        fast = traced(net)
        fast(square())
        net[0].register_forward_hook(silence)
        assert torch.equal(fast(square()), net(square())) == fixed


@case
def hook_on_one_block(fixed):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.act = nn.Tanh()

        def forward(self, x):
            return self.act(x)

    def doubled(module, args):
        return args[0] * 2

    first, second = Block(), Block()
    second.act.register_forward_pre_hook(doubled)
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=not fixed):
        traced(first)(square())
        assert torch.equal(traced(second)(square()), second(square())) == fixed


@case
def limit(fixed):
    @torch.compile(backend="eager", dynamic=False)
    def limit(x):
        return x + 1

    def work():
        if fixed:
            torch._dynamo.config.recompile_limit = 64
        for width in range(2, 12):
            limit(torch.ones(width))

    torch._dynamo.config.recompile_limit = 64
    worker = threading.Thread(target=work)
    worker.start()
    worker.join()


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        CASES[name](sys.argv[1] == "fixed")
