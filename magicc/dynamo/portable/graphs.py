"""Keep the graph that Inductor compiled for a frame, with its backward, and load it with no key and no trace.

What is kept is AOTAutograd's own cache entry with Inductor's graphs inside it, less all that serves only for debugging.
"""

import contextvars
import copy
import dataclasses
import functools
import hashlib
import inspect
import json
import pickle
import sys
import time
import types
from collections.abc import Callable
from collections.abc import Set as AbstractSet
from typing import Any

import torch

from magicc.dynamo.extensions import custom_op_names, describe_op, describe_passes
from magicc.dynamo.group_aliases import SavedGroups, groups_in
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.portable.aliasing import changed_inputs
from magicc.dynamo.portable.objects import UnportableError, is_fixed
from magicc.dynamo.portable.shortcuts import find_shortcuts, taking, watch_kernels
from magicc.dynamo.queries import innermost_backend, is_inductor

# Dynamo has traced the functions that these take, so it has guarded what they read.
_TRACED_OPERATORS = (
    *("tag_activation_checkpoint", "autograd_function_apply", "cond", "while_loop", "scan", "associative_scan"),
    *("map_impl", "invoke_subgraph", "flex_attention", "hints_wrapper", "wrap_with_autocast"),
    *("wrap_with_set_grad_enabled", "triton_kernel_wrapper_mutation", "triton_kernel_wrapper_functional"),
)
# Those of Dynamo's settings that change what a program does, each with its default.
_MEANINGFUL_SETTINGS = {
    "replay_side_effects": True,
    "ignore_logging_functions": set(),
    "numpy_default_float": "float64",
    "numpy_default_complex": "complex128",
    "numpy_default_int": "int64",
    "use_numpy_random_stream": False,
    "trace_numpy": True,
}
_GRAPH_TEXTS = ("runnable_graph_str", "inductor_post_grad_graph_str")
_UNKEYED = "magicc-unkeyed-"
_AS_LOADED = "_magicc_as_loaded"


def inductor_of(backend: Any) -> Any:
    """What `torch.compile` made of its mode and options. Raises for any other backend."""
    if not is_inductor(backend := innermost_backend(backend)):
        name = getattr(backend, "compiler_name", None) or getattr(backend, "__qualname__", type(backend).__name__)
        if name == str(given := getattr(backend, "compiler_fn", None)):  # an object with no name of its own
            name = type(given).__name__
        raise UnportableError("DDP splits its graph" if "DDPOptimizer" in name else f"its backend is {name}")
    return backend


def compiler_settings(inductor: Any, is_whole: bool) -> dict[str, str]:
    """Digests of all that decides the code of a graph, besides its guards."""
    from torch._functorch import config as functorch
    from torch._inductor import config
    from torch.fx.experimental import _config as shapes

    cuda = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    settings = {
        "the release of torch or Python": [torch.__version__, torch.version.git_version, sys.implementation.cache_tag],
        "a keyword of torch.compile": [inductor.config, inductor.dynamic, is_whole],
        "a setting of Inductor's": _in_key(config),
        "a setting of AOTAutograd's": [_in_key(functorch, "_"), shapes.backed_size_oblivious],
        "a setting of torch.compiler's": [torch.compiler.config.cache_key_tag, config.force_disable_caches],
        "a custom pass": describe_passes(),
        "a setting in torch.backends": [
            *(cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()),
            *(cuda.cudnn_sdp_enabled(), cuda.matmul.fp32_precision, cudnn.enabled, cudnn.conv.fp32_precision),
            *(torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()),
        ],
    }
    for name, default in _MEANINGFUL_SETTINGS.items():
        if (value := getattr(torch._dynamo.config, name)) != default:
            settings[f"Dynamo's {name}"] = sorted(map(_as_json, value)) if isinstance(default, set) else [value]
    texts = {name: json.dumps(each, sort_keys=True, default=_as_json) for name, each in settings.items()}
    return {name: hashlib.sha256(text.encode()).hexdigest()[:16] for name, text in texts.items()}


def _in_key(config: Any, *ignored: str) -> dict[str, Any]:
    """The settings that torch's own keys hold. `save_config_portable` takes twenty times as long to say so."""
    prefixes = (*ignored, *getattr(config, "_cache_config_ignore_prefix", ()))
    return {
        name: getattr(config, name)
        for name, entry in config._config.items()
        if not (name.startswith(prefixes) or entry.alias or getattr(entry, "deprecated", False))
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, AbstractSet):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else repr(value)


class CapturedGraph:
    """One call of the backend. Its `content` may come late, with the first backward."""

    def __init__(self, module: Any, examples: list[Any]) -> None:
        self.content: bytes | None = None
        self.obstacle: str | None = None
        self.when_done: Callable[[], None] = lambda: None
        self.lookups = 0
        self.on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in examples)
        self.needs_grad = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in examples)
        # AOTAutograd passes these before the arguments: the tensors that Dynamo knows by their addresses.
        members = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
        self.held = [tensor for _, tensor in members]
        self.input_ids = [*map(id, self.held), *map(id, examples)]
        self.changed: set[int] = set()  # the places of those that it writes to
        self.custom_ops: dict[str, str | None] = {}
        self.groups: SavedGroups = {}
        try:
            self.groups = _groups_of(module)
            _require_plain_graph(module, examples)
            require_guarded_code(module)
            self.custom_ops = {name: describe_op(name, torch.is_grad_enabled()) for name in custom_op_names(module)}
            if hidden := [name for name, digest in self.custom_ops.items() if digest is None]:
                raise UnportableError(f"the custom op {hidden[0]} has a body or a backward that cannot be checked")
        except UnportableError as error:
            self.obstacle = str(error)

    def finish(self, entry: Any, graphs: Callable[[], list[bytes]]) -> None:
        try:
            if not self.obstacle:
                if (changed := changed_inputs(entry, len(self.input_ids))) is None:
                    raise UnportableError("it changes a tensor that shares memory with another of its inputs")
                self.changed, self.content = changed, _pack(entry, graphs())
        except UnportableError as error:
            self.obstacle = str(error)
        except Exception as error:  # this runs inside the program's compile, or its backward
            self.obstacle = f"its graph cannot be saved: {error}"
        self.when_done()


capturing: contextvars.ContextVar[CapturedGraph | None] = contextvars.ContextVar("capturing", default=None)


@functools.cache
def watch_graphs() -> None:
    """From now on, the graph in `capturing` gets its content, whether torch's caches hit, miss or have no key."""
    from torch._functorch import config as functorch

    waiting: dict[str, list[CapturedGraph]] = {}  # by AOTAutograd's key
    made: dict[int, tuple[list[Any], bool]] = {}  # for each new entry, its functions and whether torch may save it
    loaded: contextvars.ContextVar[list[bytes] | None] = contextvars.ContextVar("loaded", default=None)

    def look_up(original: Around, module: Any, inputs: Any, settings: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(module, inputs, settings, *args, **kwargs)
        if (graph := capturing.get()) is None:
            return result
        graph.lookups += 1
        function, settings = result if isinstance(result, tuple) else (result, settings)  # 2.11 changes it in place
        if function is None:
            if settings.cache_info is None:  # without one, torch makes no entry
                info = Patch.AUTOGRAD_CACHE_INFO.find()(f"{_UNKEYED}{id(graph)}", time.time_ns(), forward_symints=[])
                object.__setattr__(settings, "cache_info", info)
            waiting.setdefault(settings.cache_info.cache_key, []).append(graph)
        return result

    def hit(original: Around, entry: Any, *args: Any, **kwargs: Any) -> Any:
        if (graph := capturing.get()) is None:
            return original(entry, *args, **kwargs)
        before, token = copy.copy(entry), loaded.set(graphs := list[bytes]())
        before.runtime_metadata = copy.copy(entry.runtime_metadata)
        try:
            function = original(entry, *args, **kwargs)
        finally:
            loaded.reset(token)
        graph.finish(before, lambda: graphs)
        return function

    def load_graph(original: Around, compiled: Any, *args: Any, **kwargs: Any) -> Any:
        # A kernel that has been loaded can no longer be pickled.
        setattr(compiled, _AS_LOADED, content := _pickled(compiled))
        if (graphs := loaded.get()) is not None:
            graphs.append(content)
        return original(compiled, *args, **kwargs)

    def compile_graph(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(module, *args, **kwargs)
        inputs = list(module.graph.find_nodes(op="placeholder"))
        if isinstance(compiled, types.FunctionType) and len(module.graph.nodes) == len(inputs) + 1 and waiting:
            (outputs,) = module.graph.find_nodes(op="output")[0].args
            picks = [(inputs.index(each), None) if each in inputs else (None, each) for each in outputs]
            setattr(compiled, _AS_LOADED, pickle.dumps(picks))  # Inductor does not compile what computes nothing
        return compiled

    def make_entry(original: Around, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(Patch.AUTOGRAD_ENTRY.find()).bind(*args, **kwargs).arguments
        functions = {name: call[name] for name in ("compiled_fw_func", "compiled_bw_func") if call[name] is not None}
        is_keyed = functorch.bundled_autograd_cache or all(
            getattr(each, "_fx_graph_cache_key", None) for each in functions.values()
        )
        keyed = {} if is_keyed else dict.fromkeys(functions, types.SimpleNamespace(_fx_graph_cache_key=_UNKEYED))
        entry = original(**call | keyed)
        made[id(entry)] = [*functions.values()], is_keyed
        return entry

    def save(original: Around, key: str, entry: Any, *args: Any, **kwargs: Any) -> Any:
        functions, is_keyed = made.pop(id(entry), ([], True))
        for graph in waiting.pop(key, ()):
            graph.finish(entry, lambda: [*map(_pickled, functions)])
        return original(key, entry, *args, **kwargs) if is_keyed and not key.startswith(_UNKEYED) else None

    watch_kernels()
    Patch.WANTS_ENTRY.listen(lambda original: bool(waiting) or original())
    Patch.AUTOGRAD_LOAD.listen(look_up)
    Patch.AUTOGRAD_HIT.listen(hit)
    Patch.GRAPH_HIT.listen(load_graph)
    Patch.COMPILE_GRAPH.listen(compile_graph)
    Patch.AUTOGRAD_ENTRY.listen(make_entry)
    Patch.AUTOGRAD_SAVE.listen(save)


class _PassThrough:
    """A graph that computes nothing. Each output is the input of some index, or else a constant."""

    _boxed_call = True

    def __init__(self, picks: list[tuple[int | None, Any]]) -> None:
        self._picks = picks

    def post_compile(self, *_: Any) -> None: ...

    def __call__(self, inputs: list[Any]) -> list[Any]:
        return [constant if index is None else inputs[index] for index, constant in self._picks]


def load_graph(content: bytes, inductor: Any, held: list[torch.Tensor]) -> Callable[..., Any]:
    """The function that Dynamo's bytecode calls."""
    from torch._inductor import config
    from torch._inductor.cudagraph_utils import BoxedDeviceIndex
    from torch._inductor.utils import BoxedBool

    entry, shortcuts = pickle.loads(content)
    for part in filter(None, (entry.compiled_fw, entry.compiled_bw)):
        graph = pickle.loads(part.result)
        part.result = _PassThrough(graph) if isinstance(graph, list) else graph
    # A mode's CUDA graphs are among its options. With more threads, the first Triton kernel would start a pool.
    with config.patch({**inductor.config, "compile_threads": 1}), taking(shortcuts):
        boxes = {
            "cudagraphs": BoxedBool(config.triton.cudagraphs),
            "boxed_forward_device_index": BoxedDeviceIndex(None),
        }
        boxed = entry.wrap_post_compile([], entry.sanitized_aot_config, boxes)

    def forward(*args: Any) -> Any:
        return boxed([*held, *args])

    return forward


def _pack(entry: Any, graphs: list[bytes]) -> bytes:
    from torch._functorch._aot_autograd import aot_autograd_result as results

    if len(graphs) != (2 if entry.compiled_bw else 1):
        raise UnportableError("Inductor did not compile its graph as one")
    fields = {field.name: getattr(entry, field.name) for field in dataclasses.fields(entry)}
    fields |= {name: None for name in fields if name.endswith("_str")}
    # The frame's guards include the entry's.
    fields |= {"guards_expr": None, "compiled_fw": results.BundledCompiledForward(graphs[0])}
    if backward := entry.compiled_bw:
        fields["compiled_bw"] = results.BundledCompiledBackward(
            result=graphs[1],
            backward_state_indices=backward.backward_state_indices,
            num_symints_saved_for_bw_=backward.num_symints_saved_for_bw_,
        )
    compiled = [each for each in map(pickle.loads, graphs) if not isinstance(each, list)]
    return pickle.dumps((results.BundledAOTAutogradResult(**fields), find_shortcuts(compiled)))


def _pickled(compiled: Any) -> bytes:
    from torch._inductor.output_code import CompiledFxGraph

    while (
        not isinstance(compiled, CompiledFxGraph)
        and not hasattr(compiled, _AS_LOADED)
        and hasattr(compiled, "__wrapped__")
    ):
        compiled = compiled.__wrapped__
    if content := getattr(compiled, _AS_LOADED, None):
        return bytes(content)
    if not isinstance(compiled, CompiledFxGraph):
        raise UnportableError("Inductor did not compile its graph")
    graph = copy.copy(compiled)
    graph.prepare_for_serialization()
    graph._fx_graph_cache_debug_lines = graph.inductor_provenance_mapping_str = None
    graph.inductor_provenance_stack_traces_str = None
    for name in _GRAPH_TEXTS:
        setattr(graph, name, "")
    if bundle := graph._triton_bundle:  # the kernels' files are in Triton's cache, beside this
        graph._triton_bundle = dataclasses.replace(bundle, kernel_artifacts=[])
    return pickle.dumps(graph)


def _groups_of(module: Any) -> SavedGroups:
    try:
        return groups_in(module)
    except (RuntimeError, KeyError):
        raise UnportableError("its graph names a process group whose members torch does not know") from None


def _require_plain_graph(module: Any, examples: list[Any]) -> None:
    from torch._inductor import config

    if config.freezing:
        raise UnportableError("freezing builds the weights into its graph")
    if any(isinstance(each, list | tuple | dict) for each in examples) or module.meta.get("cudagraph_annotation"):
        raise UnportableError("torch puts a wrapper around its graph")


def require_guarded_code(module: Any) -> None:
    """AOTAutograd runs whatever a graph calls, and no guard covers what that reads."""
    for each in module.modules():
        if not isinstance(each, torch.fx.GraphModule) and each is not module and type(each) is not torch.nn.Module:
            raise UnportableError(f"its graph calls a {type(each).__name__} that Dynamo did not trace")
        for node in each.graph.nodes if isinstance(each, torch.fx.GraphModule) else ():
            if node.op == "call_function" and not _is_known(node.target):
                name = getattr(node.target, "__qualname__", None) or node.target.__name__
                raise UnportableError(f"its graph calls {name}, whose code has no guards")


def _is_known(target: Any) -> bool:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return target.name() in _TRACED_OPERATORS
    if isinstance(target, types.FunctionType):
        is_einops = target.__module__.startswith("einops.")  # pure, and guarded by its code
        return is_einops or (is_fixed(target.__code__.co_filename) and "trampoline" not in target.__name__)
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return True
    home = getattr(target, "__module__", None) or getattr(target, "__objclass__", type(target)).__module__
    return home.partition(".")[0] in ("torch", "_operator", "math", "builtins")
