"""Every private function that magicc patches or calls by name, in one table.

    def count(original, *args, **kwargs):
        traces.append(args[0])
        return original(*args, **kwargs)

    with Patch.TRACE.listening(count):
        compiled(x)

A function is replaced once, however many listeners it has, and is put back when the last one leaves. `magicc doctor`
looks up every row. This module imports nothing of torch's before a row is used.
"""

import enum
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from magicc.errors import CannotRunError

Around = Callable[..., Any]  # called as `around(original, *args, **kwargs)`
Safely = Callable[..., Any]  # called as `safely(action, *args)`, and reports an error instead of raising it

OPTIONAL = True  # only a saving, or not in every release, so its absence is no error


class Patchable:
    """One private function, with its listeners.

    `target` is `module:dotted.name`, which holds for every supported torch. Where releases differ, it maps the first
    release that has each name to that name: `{"2.11": old, "2.17": new}`. An older torch, or one with None, needs none.
    """

    def __init__(self, target: str | dict[str, str | None], reason: str, is_optional: bool = False) -> None:
        self._targets = target
        self.reason = reason
        self.is_optional = is_optional
        self._listeners: list[Around] = []
        self._outermost: Around | None = None
        self._chain: Around | None = None
        self._original: Any = None
        self._restore: Callable[[], bool] | None = None

    @property
    def target(self) -> str | None:
        if isinstance(self._targets, str):
            return self._targets
        installed = _release(import_module("torch").__version__)
        reached = [first for first in self._targets if _release(first) <= installed]
        return self._targets[max(reached, key=_release)] if reached else None

    @property
    def applies(self) -> bool:
        """Whether this torch needs it, and its package is installed."""
        package = re.split("[.:]", self.target or "")[0]
        return bool(package) and (package in sys.modules or find_spec(package) is not None)

    @property
    def is_installed(self) -> bool:
        return self._restore is not None

    def find(self) -> Any:
        """What the target is now. It imports the target's module."""
        return getattr(*self._locate())

    def listen(self, around: Around, safely: Safely | None = None, is_outermost: bool = False) -> None:
        """Make each call `around(original, *args, **kwargs)`. The latest listener is the outermost, unless one asks.

        With `safely`, nothing is imported: the patch goes in once the program has imported the target's module.
        """
        if around in self._listeners or (target := self.target) is None:
            return
        self._listeners.append(around)
        self._outermost = around if is_outermost else self._outermost
        self._listeners.sort(key=lambda each: each is self._outermost)
        if safely is None:
            self._connect()
        else:
            when_imported(target.partition(":")[0], lambda: safely(self._connect))

    def forget(self, around: Around) -> None:
        if around in self._listeners:
            self._listeners.remove(around)
        if not self._listeners:
            self.undo()
        elif self._chain:
            self._connect()

    @contextmanager
    def listening(self, around: Around) -> Iterator[None]:
        try:
            self.listen(around)
            yield
        finally:
            self.forget(around)

    def replace(self, stand_in: Callable[..., Any]) -> None:
        """Put `stand_in` in the target's place, where a listener would add frames that Dynamo must not see."""
        owner, attribute = self._locate()
        stored, is_own = inspect.getattr_static(owner, attribute), attribute in vars(owner)
        placed = staticmethod(stand_in) if isinstance(stored, staticmethod | classmethod) else stand_in
        setattr(owner, attribute, placed)

        def restore() -> bool:
            if vars(owner).get(attribute) is not placed:
                return False  # the program has patched it since, and its patch calls ours
            setattr(owner, attribute, stored) if is_own else delattr(owner, attribute)
            return True

        self._restore = restore

    def undo(self) -> None:
        self._listeners.clear()
        self._chain = None
        if self._restore and self._restore():
            self._restore = None

    def _connect(self) -> None:
        if not self._listeners:
            return
        if not self.is_installed:
            try:
                original = self._original = self.find()
            except CannotRunError:
                self._listeners.clear()
                if self.is_optional:
                    return
                raise

            @functools.wraps(original)
            def patched(*args: Any, **kwargs: Any) -> Any:
                return (self._chain or original)(*args, **kwargs)

            self.replace(patched)
        self._chain = functools.reduce(_inside, self._listeners, self._original)

    def _locate(self) -> tuple[Any, str]:
        module, _, path = (self.target or "").partition(":")
        *owners, attribute = path.split(".")
        try:
            owner = functools.reduce(getattr, owners, import_module(module))
            getattr(owner, attribute)
        except (ImportError, AttributeError) as error:
            package = module.partition(".")[0]
            release = f"torch {import_module('torch').__version__}" if package == "torch" else f"this {package}"
            raise CannotRunError(
                "missing-hook",
                f"{release} has no {module}.{path}, which magicc needs {self.reason} ({error})",
                hint=f"use a {package} release that magicc supports; `magicc doctor` probes every hook of torch's",
            ) from None
        return owner, attribute


@enum.unique
class Patch(Patchable, enum.Enum):
    """Each row is a target and the reason for it."""

    # Counting and explaining compiles: observer.py and meter.py
    TRACE = "torch._dynamo.convert_frame:_compile", "to see each trace"
    STRUCTURED_LOG = "torch._logging:trace_structured", "to hear of failed guards, graph breaks and bypassed caches"
    AUTOGRAD_LOAD = (
        "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.try_load",
        "to see hits and misses of AOTAutograd's cache",
    )
    AUTOGRAD_LOOKUP = (
        "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache._lookup",
        "to learn AOTAutograd's key",
    )
    COMPILE_GRAPH = "torch._inductor.compile_fx:_compile_fx_inner", "to see a graph reach Inductor, a late backward too"
    FX_KEY = "torch._inductor.codecache:FxGraphCache.prepare_key", "to learn Inductor's key, or why it has none"
    FX_LOOKUP = "torch._inductor.codecache:FxGraphCache.load_with_key", "to see hits of Inductor's cache"
    FX_SAVE = "torch._inductor.codecache:FxGraphCache._write_to_local_cache", "to notice a graph that is not saved"
    CODEGEN = "torch._inductor.compile_fx:fx_codegen_and_compile", "to count compiles"
    AUTOTUNE = "torch._inductor.runtime.triton_heuristics:CachingAutotuner.bench", "to count autotunes"
    TRITON_AUTOTUNE = "triton.runtime.autotuner:Autotuner._bench", "to count autotunes of the model's own kernels"
    START_PROCESS = "subprocess:Popen._execute_child", "to count kernel builds"
    TRITON_LAUNCH = "triton.runtime.jit:KernelInterface.__getitem__", "to see the kernels that a model launches"
    IGNORED_GUARD = (
        "torch.fx.experimental.symbolic_shapes:ShapeEnv._check_frozen",
        "to notice guards of a late backward, which torch discards",
    )

    # Reading guards: frames.py, places.py, origins.py and broadcasts.py
    BUILD_GUARDS = (
        "torch._dynamo.guards:CheckFunctionManager.__init__",
        "to know which frame is guarded, and to drop guards",
    )
    FINISH_GUARDS = (
        "torch._dynamo.guards:CheckFunctionManager.compile_check_fn",
        "to read guards after the backend has added its own",
    )
    SHAPE_GUARDS = (
        "torch.fx.experimental.symbolic_shapes:ShapeEnv.produce_guards_verbose",
        "to get each shape guard with its cause",
    )
    PRINT_SOURCE = (
        "torch.fx.experimental.symbolic_shapes:ShapeGuardPythonPrinter.print_source",
        "to get the sources that shape guards name",
    )
    CALL_BACKEND = "torch._dynamo.output_graph:OutputGraph.call_user_compiler", "to save its graph, or use a stand-in"
    GUARD_HELPERS = "torch._dynamo.guards:_get_closure_vars", "to evaluate a source as a guard would"
    INSTALL_GRAPH = "torch._dynamo.output_graph:OutputGraph.install_global_unsafe", "to see a graph run"
    STACK_SUMMARY = (
        "torch.fx.experimental.symbolic_shapes:ShapeEnv._get_stack_summary",
        "to find the user's line behind a guard",
    )
    CLEAR_EFFECTS = "torch._dynamo.side_effects:SideEffects.clear", "to see the state that a frame writes"
    MARK_DYNAMIC = "torch._dynamo:mark_dynamic", "to name the line that marked an input"
    FAKE_DISPATCH = (
        "torch._subclasses.fake_tensor:FakeTensorMode.dispatch",
        "to list the sizes that operations broadcast",
    )
    LOWER_GRAPH = "torch._inductor.graph:GraphLowering.__init__", "to read the guards that Inductor adds to a package"

    # Finding regions: regions.py
    COMPILE = "torch:compile", "to see each compiled region"
    INITIALIZE_MODULE = "torch._dynamo.eval_frame:OptimizedModule._initialize", "to see a copy of a compiled module"

    # Recording a failure in a backward pass: agent/recorder/backward.py
    RUN_BACKWARD = "torch.autograd:_engine_run_backward", "to see a backward begin, end and fail"
    NEXT_NODE = "torch.autograd:_get_sequence_nr", "to know which call made a node"

    # Making a cache safe to reuse and to move: keys.py, pins.py, builds.py and autotuning.py
    AUTOGRAD_KEY = (
        "torch._functorch._aot_autograd.autograd_cache:autograd_cache_key",
        "to add what AOTAutograd's key leaves out",
    )
    GRAPH_KEY = "torch._inductor.codecache:compiled_fx_graph_hash", "to add what Inductor's key leaves out"
    KEY_INTEGER = (
        {"2.11": None, "2.16": "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCachePickler._reduce_symint"},
        "to leave the first value of a dynamic integer out of AOTAutograd's key",
    )
    VARIABLES_TEXT = (
        "torch._dynamo.repro.after_aot:generate_env_vars_string",
        "to keep environment variables out of entries",
    )
    AUTOMATIC_DYNAMIC = (
        "torch._dynamo.variables.builder:process_automatic_dynamic",
        "to fix what is dynamic, whatever came before",
    )
    CACHE_SIZE = "torch._dynamo.convert_frame:compute_cache_size", "to count graphs by model, not by a decorator's code"
    KERNEL_HASH = "torch._inductor.codecache:get_hash", "to leave installation paths out of kernel names"
    RUN_COMPILER = "torch._inductor.cpp_builder:run_compile_cmd", "to link under a temporary name"
    PRECOMPILE_HEADER = "torch._inductor.codecache:_precompile_header", "to skip a header that a hit does not need"
    FIND_RESULT = (
        "torch._inductor.runtime.triton_heuristics:check_autotune_cache",
        "to find autotuning results in a cache that has moved",
    )
    CHOOSE_LAUNCHER = (
        "torch._inductor.runtime.triton_heuristics:CachingAutotuner.autotune_to_one_config",
        "to keep the autotuning results that torch does not",
    )
    RERUN_WITH_SEED = (
        "torch._prims.rng_prims:graphsafe_run_with_rng_state",
        "to let torch 2.11 cache a checkpointed graph",
    )
    TRITON_RUN = "triton.runtime.autotuner:Autotuner.run", "to cache the autotuning of a kernel defined before `load`"
    TRITON_CACHE = "triton.runtime.cache:get_cache_manager", "to serve the bundle before Triton opens its cache"

    # Serving one bundle on unlike hosts: hosts.py
    KEY_FIELDS = "torch._inductor.codecache:FxGraphHashDetails.__init__", "to key a graph by the devices that it uses"
    OPTIMIZATION_FLAGS = "torch._inductor.cpp_builder:_get_optimization_cflags", "to build a GPU package for any CPU"
    HAS_AMX = "torch.cpu:_is_amx_tile_supported", "to use the kernels of a CPU without AMX"
    HAS_BF16 = "torch.cpu:_is_avx512_bf16_supported", "to use the kernels of a CPU without BF16"
    HAS_VNNI = "torch.cpu:_is_vnni_supported", "to use the kernels of a CPU without VNNI"
    VECTOR_SETS = "torch._inductor.cpu_vec_isa:valid_vec_isa_list", "to make Inductor look at the CPU again"

    # Saving guards, bytecode and graphs for another process: portable/
    GUARD_FRAME = "torch._dynamo.convert_frame:DynamoOutput.build_guards", "to save a frame's guards"
    TRACE_ATTEMPT = "torch._dynamo.convert_frame:trace_frame", "to save that Dynamo leaves a frame to Python"
    AUTOGRAD_HIT = (
        "torch._functorch._aot_autograd.aot_autograd_result:GenericAOTAutogradResult.wrap_post_compile",
        "to save a graph that came from AOTAutograd's cache",
    )
    GRAPH_HIT = "torch._inductor.codecache:FxGraphCache.cache_hit_post_compile", "to save a graph before it is loaded"
    AUTOGRAD_ENTRY = (
        "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.make_entry",
        "to save a graph that was just compiled",
    )
    WANTS_ENTRY = (
        "torch._functorch._aot_autograd.graph_compile:should_bundle_autograd_cache",
        "to get an entry for a graph that Inductor has no key for",
    )
    AUTOGRAD_SAVE = (
        "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache.save",
        "to know which frame a late backward is for",
    )
    AUTOGRAD_CACHE_INFO = (
        "torch._functorch._aot_autograd.schemas:AOTAutogradCacheInfo",
        "to get an entry for a graph that has no key",
    )
    LOAD_MODULE = "torch._inductor.codecache:_reload_python_module", "to run a wrapper from its saved bytecode"
    CPP_KERNEL = "torch._inductor.async_compile:AsyncCompile.cpp_pybinding", "to find a kernel's library by its source"
    LOAD_LIBRARY = "torch._inductor.codecache:CppPythonBindingsCodeCache._load_library", "to load that library"
    TORCH_HASH_OF_KERNELS = (
        "torch._inductor.async_compile:torch_key",
        "to find saved kernels without hashing torch",
        OPTIONAL,
    )
    REMOTE_TUNING = (
        "torch._inductor.runtime.autotune_cache:inductor_meta_from_config",
        "to load a graph without hashing Triton for a remote cache",
        OPTIONAL,
    )
    OPTIMIZER_ARGUMENTS = (
        "torch._dynamo.variables.optimizer:OptimizerVariable.get_python_args",
        "to set up an optimizer's state as a trace does",
    )
    ASSUME_CONSTANT = (
        "torch._dynamo.variables.functions:invoke_and_store_as_constant",
        "to note the results that a trace takes for constant",
    )
    LOAD_ATTRIBUTE = (
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase._load_attr",
        "to guard an attribute whose absence raised an AttributeError",
    )
    TRACE_CALL = (
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.call_function",
        "to notice the calls that a trace answers with no guard",
    )
    ITERATE_SET = (
        {"2.11": None, "2.16": "torch._dynamo.variables.sets:BaseSetVariable.tp_iter_impl"},
        "to notice a loop over a set, which is no longer a call of `iter`",
    )
    CALL_TORCH_FUNCTION = (
        "torch._dynamo.variables.torch:TorchInGraphFunctionVariable.call_function",
        "to take, for a package's guards, the branches that export takes",
    )
    IS_IN_CLOSURE = (
        "torch._dynamo.variables.builder:is_from_closure_source",
        "to guard a class that is reached through a closure's cell",
    )
    DICT_ITEM = (
        {
            "2.11": "torch._dynamo.variables.dicts:ConstDictVariable.getitem_const_raise_exception_if_absent",
            "2.16": None,
        },
        "to guard a key whose absence raised a KeyError",
    )

    # Keeping a model in the process group that magicc gave it: groups.py
    INIT_GROUP = "torch.distributed:init_process_group", "to choose the rank and the backend"
    INIT_GROUP_IN_C10D = "torch.distributed.distributed_c10d:init_process_group", "to choose them under its other name"
    INIT_GROUP_IN_MESH = (
        "torch.distributed.device_mesh:init_process_group",
        "to choose them for a device mesh",
        OPTIONAL,
    )
    MAKE_GROUP = "torch.distributed.distributed_c10d:_new_process_group_helper", "to keep subgroups on that backend"
    MAKE_REDUCER = (
        "torch.nn.parallel.distributed:DistributedDataParallel._ddp_init_helper",
        "to let DDP run a backward in a fake group",
    )
    REDUCER_HOOK = "torch.distributed:_register_comm_hook", "to leave out DDP's hooks in a fake group"
    BUILT_IN_REDUCER_HOOK = "torch.distributed:_register_builtin_comm_hook", "to leave out those written in C++"

    # Serving a group inside any world: group_aliases.py
    REGISTER_GROUP = "torch.distributed.distributed_c10d:_register_process_group", "to give a group an alias"
    FORGET_GROUP = "torch.distributed.distributed_c10d:_unregister_process_group", "to pass an alias to a new group"
    FIND_GROUP = "torch.distributed.distributed_c10d:_resolve_process_group", "to find the group that a graph names"

    # Skipping work that a hit does not need: shortcuts.py
    PARSE_TEMPLATE = (
        "torch._inductor.codegen.common:KernelTemplate._template_from_string",
        "to parse a kernel template only when it is used",
        OPTIONAL,
    )
    PRINT_SIZES = (
        "torch._dynamo.output_graph:OutputGraph.get_graph_sizes_structured",
        "to skip a metric that only TORCH_TRACE shows",
        OPTIONAL,
    )
    WAKE_POOL = "torch._inductor.async_compile:AsyncCompile.wakeup", "to start no compile workers for a hit", OPTIONAL

    # Builds by ninja: serve/extensions.py
    BUILD_EXTENSION = "torch.utils.cpp_extension:_run_ninja_build", "to take an extension from a bundle"
    BUILD_FLASHINFER = "flashinfer.jit.cpp_ext:run_ninja", "to take FlashInfer's kernels from a bundle", OPTIONAL

    # MagiCompiler, which keeps a cache of its own: serve/backends.py
    MAGI_CALL = "magi_compiler._api:_run_orchestration", "to point it at the bundle, and to run its model in eager"
    MAGI_SAVE = "magi_compiler.magi_backend.magi_backend:CompilerManager.save_to_file", "to write its index by rename"
    MAGI_HASH = "magi_compiler.utils.hash:compute_hash", "to leave its cache folder out of its key"
    MAGI_CODE_HASH = (
        "magi_compiler.utils.hash:compute_code_hash_with_content",
        "to leave the model's paths out of its key",
    )

    # Only read or called, never replaced
    RESUMED_CODE = (
        "torch._dynamo.resume_execution:ContinueExecutionCache.generated_code_metadata",
        "to name the frame after a graph break",
    )
    COMPILING_CONTEXT = "torch._dynamo.eval_frame:OptimizeContext", "to tell a compiled module from a disabled one"
    TRACED_CODE = "torch._guards:TracingContext.get_traced_code", "to list the files behind a miss"
    CURRENT_TRACE = "torch._guards:CompileContext.current_trace_id", "to tie a graph to its trace"
    CACHE_FOLDER = "torch._inductor.runtime.cache_dir_utils:cache_dir", "to know which cache was asked"
    CONFIG_AS_DICT = "torch.utils._config_module:ConfigModule._get_dict", "to find changed settings"
    GET_KERNEL = (
        "torch._higher_order_ops.triton_kernel_wrap:kernel_side_table.get_kernel",
        "to key a Triton kernel by its content",
    )
    GET_CONSTANTS = (
        "torch._higher_order_ops.triton_kernel_wrap:kernel_side_table.get_constant_args",
        "to key a Triton kernel by its constants",
    )
    KERNEL_SOURCE = (
        "torch._inductor.codegen.wrapper:user_defined_triton_kernel_transitive_closure_source_code",
        "to read a Triton kernel's source",
    )
    FAKE_STORE = "torch.testing._internal.distributed.fake_pg:FakeStore", "to compile for a rank without its peers"
    COLLECTIVES_ENTERED = (
        "torch.distributed:ProcessGroup._get_sequence_number_for_group",
        "to see which ranks wait in a collective",
    )
    SAVE_PRECOMPILED = (
        "torch._dynamo.precompile_context:PrecompileContext.save_to_dynamo_cache",
        "to time torch's own precompile in a bench",
        OPTIONAL,
    )
    TORCH_HASH = "torch._inductor.codecache:torch_key", "to hash torch once for all workers"
    TRACE_RULES = "torch._dynamo.trace_rules:get_torch_obj_rule_map", "to build Dynamo's rules once for all workers"
    TRITON_HASH = "triton.runtime.cache:triton_key", "to hash Triton during the imports", OPTIONAL


def directly(action: Callable[..., Any], *args: Any) -> Any:
    """The `Safely` that lets errors through."""
    return action(*args)


def _inside(inner: Around, around: Around) -> Around:
    return functools.partial(around, inner)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Call `action` as soon as the module `name` has run: now, if it already has."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Waiting(name, action))


class _Waiting:
    """An import finder. It stays in place afterwards, because another thread may be going through the list."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._actions = [action]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or not self._actions:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._name and self._actions:
                self._actions.pop()()

        spec.loader.exec_module = exec_module
        found: ModuleSpec = spec
        return found
