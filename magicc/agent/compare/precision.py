"""Run a model in a higher precision than its own, or with other rounding errors.

Both work operator by operator, so the weights are never changed, and never copied as a whole.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from magicc.dynamo import operators
from magicc.dynamo.faults import is_out_of_memory
from magicc.dynamo.operators import Intercept, map_leaves, tensors_in

Widths = dict[torch.dtype, torch.dtype]
HALF: Widths = {torch.bfloat16: torch.float32, torch.float16: torch.float32}
SINGLE: Widths = {torch.float32: torch.float64, torch.complex64: torch.complex128}

_aten = torch.ops.aten
_LOOKUPS = (_aten.embedding.default, _aten.index_select.default, _aten.index.Tensor, _aten.gather.default)
_MAX_SCORE_BYTES = 1 << 31
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _cast(tree: Any, widths: Widths) -> Any:
    """Convert the tensors in a value, and the dtypes that it names."""

    def cast(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) and leaf.dtype in widths:
            return leaf.to(widths[leaf.dtype])
        return widths.get(leaf, leaf) if isinstance(leaf, torch.dtype) else leaf

    return map_leaves(cast, tree)


class Widening:
    """Computes in the wider dtype whatever the model would compute in a narrow one."""

    def __init__(self, widths: Widths) -> None:
        self._widths = widths
        self.seen: set[torch.dtype] = set()  # the narrow dtypes that the model used

    @contextmanager
    def applied(self) -> Iterator[None]:
        with _full_precision(), sdpa_kernel(_ATTENTION_KERNELS), _Composites(self), Intercept(self._run):
            yield

    def widen(self, tree: Any) -> Any:
        def note(leaf: Any) -> None:
            dtype = leaf.dtype if isinstance(leaf, torch.Tensor) else leaf
            if isinstance(dtype, torch.dtype) and dtype in self._widths:
                self.seen.add(dtype)

        map_leaves(note, tree)
        return _cast(tree, self._widths)

    def _narrowings(self) -> Widths:
        return {self._widths[dtype]: dtype for dtype in sorted(self.seen, key=str)}

    def _run(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator is _aten.view.dtype:
            narrow = self._narrowings().get(args[0].dtype)
            # The model means the bits of the dtype that it believes it has.
            is_of_narrow_bits = narrow is not None and narrow.itemsize == args[1].itemsize
            return operator(args[0].to(narrow) if is_of_narrow_bits else args[0], args[1])
        # Autograd insists that a weight's gradient has the weight's dtype.
        if operators.only_relabels(operator) or (operator is _aten._to_copy.default and operators.is_in_backward()):
            return operator(*args, **kwargs)
        written = operators.written_by(operator, args, kwargs)
        # A lookup is exact, and a seeded generator gives other numbers for another dtype.
        is_drawn = operators.may_draw(operator) and not tensors_in(args)
        if operator in _LOOKUPS or is_drawn or kwargs.get("generator") is not None:
            return operator(*args, **kwargs) if written else self.widen(operator(*args, **kwargs))
        if operator in operators.SOFTMAXES and args[0].dtype in self._widths:
            args = (*args[:2], False)
        try:
            return self._run_wide(operator, args, kwargs, written)
        except Exception as error:
            if is_out_of_memory(error) or not self.seen:
                raise
        # A kernel that exists only in the narrow dtype keeps its own rounding.
        return self._write_back(operator, written, *_cast((args, kwargs), self._narrowings()))

    def _run_wide(self, operator: Any, args: Any, kwargs: Any, written: list[torch.Tensor]) -> Any:
        result = self._write_back(operator, written, *self.widen((args, kwargs)))
        return result if written else self.widen(result)

    @staticmethod
    def _write_back(operator: Any, written: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        """Run it on converted arguments, and pass its writes on to the tensors that they stand for."""
        result = operator(*args, **kwargs)
        originals = {}
        for original, copy in zip(written, operators.written_by(operator, args, kwargs), strict=True):
            if copy is not original:
                (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
                originals[id(copy)] = original
        return map_leaves(lambda leaf: originals.get(id(leaf), leaf), result) if originals else result


class _Composites(TorchFunctionMode):
    """Functions that choose a kernel or check dtypes before any operator is dispatched."""

    def __init__(self, widening: Widening) -> None:
        super().__init__()
        self._widening = widening

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _NEED_ONE_DTYPE:
            args, kwargs = self._widening.widen((args, kwargs))
        return (_attention if func is scaled_dot_product_attention else func)(*args, **kwargs or {})


_NEED_ONE_DTYPE = (
    scaled_dot_product_attention,
    torch.nn.functional.multi_head_attention_forward,
    torch.nn.functional.bilinear,
    torch.nn.functional.prelu,
    torch.tensordot,
    torch.lstm,
    torch.gru,
    torch.rnn_tanh,
    torch.rnn_relu,
)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Attention in blocks of queries, so that memory stays linear even if no fused kernel takes this dtype."""
    if query.is_nested:
        return scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa:  # CUDA's only fused kernel for float32 takes no grouped heads
        key, value = (each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value))
    queries, keys = query.size(-2), key.size(-2)
    step = max(1, _MAX_SCORE_BYTES // max(1, math.prod(query.shape[:-2]) * keys * query.element_size()))
    if queries <= step:
        return scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)
    blocks = []
    for start in range(0, queries, step):
        block, mask = query[..., start : start + step, :], attn_mask
        if is_causal:
            mask = torch.ones(block.size(-2), keys, dtype=torch.bool, device=query.device).tril(start)
        elif mask is not None and mask.dim() > 1 and mask.size(-2) > 1:
            mask = mask[..., start : start + step, :]
        blocks.append(scaled_dot_product_attention(block, key, value, mask, dropout_p, scale=scale))
    return torch.cat(blocks, -2)


@contextmanager
def _full_precision() -> Iterator[None]:
    """Switch off TF32, and autocast's cache, which would fill with a copy of every weight."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for backend in (backends.cuda.matmul, backends.cudnn.conv):
            if torch.cuda.is_initialized() and backend.fp32_precision == "tf32":
                stack.callback(setattr, backend, "fp32_precision", "tf32")
                backend.fp32_precision = "ieee"
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        yield


@contextmanager
def random_rounding(widths: Widths, seed: int) -> Iterator[None]:
    """Each narrow result is rounded up or down at random, which gives another sample of eager's rounding error.

    The model sees its usual dtypes, and a result that is exact stays so.
    """
    generators: dict[torch.device, torch.Generator] = {}

    def round_randomly(rounded: torch.Tensor, exact: torch.Tensor) -> None:
        if rounded.device not in generators:
            generators[rounded.device] = torch.Generator(rounded.device).manual_seed(seed)
        nearest = exact.to(rounded.dtype)
        error = exact - nearest
        other = torch.nextafter(nearest, torch.full_like(nearest, math.inf).copysign(error).to(rounded.dtype))
        draw = torch.rand(exact.shape, generator=generators[rounded.device], device=rounded.device)
        chosen = torch.where(draw * (other - nearest).abs() < error.abs(), other, nearest)
        # The kernel's own error, such as that of a long sum, stays in.
        rounded.copy_(torch.where(nearest.isfinite() & rounded.isfinite(), rounded + (chosen - nearest), rounded))

    def is_rounded(tensor: torch.Tensor) -> bool:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
        return is_plain and tensor.dtype in widths and tensor.is_floating_point()

    def run(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        inputs = tensors_in((args, kwargs))
        if (
            getattr(operator, "namespace", None) != "aten"
            or not any(map(is_rounded, tensors_in(result)))
            or operators.only_relabels(operator)
            or operators.written_by(operator, args, kwargs)
            or operator in _LOOKUPS
            or kwargs.get("generator") is not None
            or not inputs
        ):
            return result
        try:
            wide = operator(*_cast(args, widths), **_cast(kwargs, widths))
        except RuntimeError:  # no kernel for the wider dtype
            return result
        for rounded, exact in zip(tensors_in(result), tensors_in(wide), strict=False):
            if is_rounded(rounded) and rounded.shape == exact.shape and all(rounded is not each for each in inputs):
                round_randomly(rounded, exact)
        return result

    with Intercept(run):
        yield
