"""Export a function of tensors, compile it with AOTInductor, and read what the result assumes."""

import builtins
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from magicc.dynamo.extensions import describe_ops
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.symbols import as_first_seen, print_symbolic

_IGNORED_GUARDS = "ignored_backward_guard"


class ExportError(Exception):
    """The function cannot be made into a package that is safe to serve."""


class _Flat(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self.function(tensors)


def build_package(
    function: Callable[[list[torch.Tensor]], Any],
    tensors: Sequence[torch.Tensor],
    dynamic: Sequence[Sequence[int]],
    oblivious: bool,
    file: Path,
    options: dict[str, Any],
) -> list[str]:
    """Write the package, given torch.compile's `options`. Returns its conditions over `L['t0']`, `L['t1']`..."""
    from torch._inductor import aoti_compile_and_package, list_mode_options
    from torch.export import Dim, export
    from torch.fx.experimental import _config

    tuning = {**list_mode_options(options.get("mode") or "default"), **(options.get("options") or {})}
    tuning.pop("triton.cudagraphs", None)  # a package launches its kernels from C++
    existing = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    lowered: list[Any] = []

    def lower(original: Around, graph: Any, *args: Any, **kwargs: Any) -> None:
        original(graph, *args, **kwargs)
        lowered.append(graph.sizevars.shape_env)

    settings = _config.patch(backed_size_oblivious=oblivious, use_duck_shape=False)
    with Patch.LOWER_GRAPH.listening(lower), torch.no_grad(), settings:
        shapes = [dict.fromkeys(dims, Dim.AUTO) for dims in dynamic]
        with _symbolic_len():
            program = export(_Flat(function), (list(tensors),), dynamic_shapes=(shapes,), strict=False)
        if any(constant is each for constant in program.constants.values() for each in existing):
            raise ExportError("it reads a tensor that is not a parameter, buffer or attribute of one of its modules")
        if describe_ops(program.graph_module, with_backward=False)[0]:
            raise ExportError("it calls a custom op, and only the cached tier can tell when that changes")
        inputs = set(program.graph_signature.user_inputs)
        fakes = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in inputs]
        shape_env = fakes[0].fake_mode.shape_env
        shape_env.frozen = False  # export considers its guards final, but Inductor has more to add
        ignored = shape_env.counter[_IGNORED_GUARDS]
        aoti_compile_and_package(program, package_path=str(file), inductor_configs=tuning)
        # Inductor adds guards of its own, which count only if they went where they can be read.
        if (
            not lowered
            or any(each is not shape_env for each in lowered)
            or shape_env.counter[_IGNORED_GUARDS] > ignored
        ):
            raise ExportError("this torch does not keep the guards that Inductor adds to a package")
        return _conditions(shape_env, fakes)


@contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's `len` insists on a plain int, which would fix that size. Dynamo keeps it symbolic, and so must this."""
    original = builtins.len

    def symbolic(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else original(value)

    builtins.len = symbolic
    try:
        yield
    finally:
        builtins.len = original


def _conditions(shape_env: Any, fakes: list[torch.Tensor]) -> list[str]:
    from torch._dynamo.source import LocalSource

    sources = [LocalSource(f"t{at}") for at in range(len(fakes))]
    guards = shape_env.produce_guards(fakes, sources, ignore_static=False)
    names = {
        as_first_seen(size): f"L['t{at}'].size()[{dim}]"
        for at, fake in enumerate(fakes)
        for dim, size in enumerate(fake.shape)
        if isinstance(size, torch.SymInt)
    }
    # An assert on the inputs would raise inside the package, so such a request is kept from it instead.
    asserts = [check.expr for checks in shape_env.deferred_runtime_asserts.values() for check in checks]
    readable = [each for each in asserts if each.free_symbols <= names.keys()]
    return [*guards, *(print_symbolic(each, names.__getitem__) for each in readable)]
