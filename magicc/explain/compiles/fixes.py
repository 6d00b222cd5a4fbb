"""Every kind of failed guard, with its reason among a miss's and its fix. The tests run each fix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GuardFix:
    reason: str  # a name from `misses.reasons`
    text: str  # `{name}` is the value or tensor that changed, and `{dim}` its dimension
    is_global: bool = False  # it is state of the process, so all frames share one cause


_OUTSIDE = "do what depends on it outside the compiled code, and pass the result in as a tensor"
_ALL_SUCH = "and so for every input with that size"

FIXES = {
    # Plain values
    "layer-index": GuardFix(
        "guard", "let the caller look up what {name} selects and pass that in, so that one graph serves all"
    ),
    "counter": GuardFix("guard", "keep {name} in a 0-d tensor: an int in an attribute or a global is a constant"),
    "int": GuardFix("size", "compile with `dynamic=True`, or pass {name} as a 0-d tensor"),
    "pinned-int": GuardFix(
        "size", f"this line needs the exact value of {{name}}, even with `dynamic=True`: {_OUTSIDE}"
    ),
    "float": GuardFix("guard", "make {name} a 0-d tensor, such as `lr=torch.tensor(lr)`, and update it in place"),
    "momentum": GuardFix(
        "guard", "a scheduler moves it: give that `cycle_momentum=False`, and let it move only a tensor `lr`"
    ),
    "tensor-replaced": GuardFix(
        "guard", "change {name} in place, with .fill_() or .copy_(), and do not assign a number"
    ),
    "break-result": GuardFix(
        "guard", "a graph break hands it on as a Python number: mend that break, or keep the value a tensor"
    ),
    "string": GuardFix(
        "guard", "each string gets a graph: test {name} outside the compiled code, and pass the outcome"
    ),
    "adapter": GuardFix(
        "guard", "keep one adapter's name active, and copy the next one's weights into its tensors in place (hot-swap)"
    ),
    "flag": GuardFix("guard", "pass {name} as a bool tensor and choose with `torch.where`, or accept a graph for each"),
    "training": GuardFix(
        "guard", "call .eval() or .train() before the first call; if you need both, this is one graph for each"
    ),
    "optional": GuardFix("guard", "pass {name} in every call: a neutral mask or an empty cache can stand for None"),
    "value": GuardFix("guard", f"{{name}} is a constant of the graph: {_OUTSIDE}"),
    "iterator": GuardFix("guard", "advance {name} outside the compiled code, and pass its item in as a tensor"),
    # Objects and containers
    "type": GuardFix("guard", "convert {name} to one type before the call"),
    "new-class": GuardFix(
        "guard", "the class of {name} is defined anew for each call: define it once, at module level"
    ),
    "function": GuardFix("guard", "each function gets a graph: call {name} outside the compiled code"),
    "object": GuardFix("guard", "create {name} once and reuse it, or pass what is read from it as a tensor"),
    "hook": GuardFix("guard", "register hooks once, before the first call, and leave them in place"),
    "length": GuardFix("guard", "give {name} a fixed length, or stack it into one tensor with a dynamic dimension"),
    "keys": GuardFix(
        "guard", "give {name} the same keys in the same order in every call, with neutral values if unused"
    ),
    "attribute": GuardFix("guard", "give {name} its value in __init__, or by one eager call before compiling"),
    "backend": GuardFix(
        "guard", "call torch.compile once, with one backend object and one set of options, and reuse it"
    ),
    # Tensors
    "size": GuardFix(
        "size", "compile with `dynamic=True`, or first call `torch._dynamo.mark_dynamic({name}, {dim})`, " + _ALL_SUCH
    ),
    "decode-step": GuardFix("size", "none: a prompt and a single token need a graph each, so send both in the warm-up"),
    "growing-cache": GuardFix(
        "size", "allocate the cache once at its full length and write into it, as `cache_implementation='static'` does"
    ),
    "static-size": GuardFix("size", "remove `dynamic=False` and mark that size dynamic, or pad {name} to a few sizes"),
    "pinned-size": GuardFix(
        "size", "this line needs the exact size, as a Python loop over it does: use a tensor operation, or pad {name}"
    ),
    "size-one": GuardFix(
        "size",
        "accept a graph for 0 and 1, or call `torch._dynamo.decorators.mark_unbacked({name}, {dim})` each time, "
        + _ALL_SUCH,
    ),
    "size-branch": GuardFix("size", "pad {name} so that the condition always holds, or warm one request on each side"),
    "equal-sizes": GuardFix(
        "size", "they were equal in the first call: set `torch.fx.experimental._config.use_duck_shape = False`"
    ),
    "parameter-size": GuardFix(
        "size", "set `torch._dynamo.config.force_parameter_static_shapes = False`, and compile with `dynamic=True`"
    ),
    "rank": GuardFix("size", "reshape {name} to one number of dimensions before the call"),
    "marked": GuardFix("size", "mark the same dimensions of the same tensors in every call, from the first"),
    "stride": GuardFix("stride", "call .contiguous() on {name} before the call"),
    "dtype": GuardFix("dtype", "cast {name} to one dtype before the call"),
    "device": GuardFix("device", "move {name} to one device before the call"),
    "gpu-index": GuardFix("gpu-index", "move {name} to one device before the call, with one process for each GPU"),
    "requires-grad": GuardFix(
        "grad-mode", "call .requires_grad_() on {name} where it lacks a gradient, as after a frozen embedding"
    ),
    "frozen": GuardFix(
        "grad-mode", "freeze or unfreeze {name} before the first call, or accept a graph for each stage"
    ),
    "inference-tensor": GuardFix(
        "grad-mode", "use one of inference_mode and no_grad throughout, or .clone() {name} in the mode of the call"
    ),
    "tensor-type": GuardFix(
        "guard", "pass one class of tensor as {name}; `p.view_as(p)` makes a Parameter a plain one"
    ),
    "same-tensor": GuardFix("guard", "never pass one tensor twice: give the second as `x.view_as(x)`"),
    # State of the process
    "grad-mode": GuardFix("grad-mode", "make every call under one grad mode, the warm-up too", is_global=True),
    "autocast": GuardFix("autocast", "make every call under the same autocast, the warm-up too", is_global=True),
    "threads": GuardFix("threads", "call torch.set_num_threads before the first compiled call", is_global=True),
    "default-dtype": GuardFix("dtype", "call torch.set_default_dtype before the first compiled call", is_global=True),
    "setting": GuardFix("setting", "set {name} before the first compiled call", is_global=True),
    "mode": GuardFix("guard", "enter that context around every call or around none, the warm-up too", is_global=True),
    # What torch does not describe
    "new-code": GuardFix("guard", "define and compile the function once, and do not call torch.compiler.reset()"),
    "unknown": GuardFix("guard", "TORCH_LOGS=recompiles_verbose lists every guard that failed"),
}
