"""Answer the parent's jobs."""

import os
import resource
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch

from magicc.agent.canary import require_working_hooks
from magicc.agent.compare.restore import modules_of
from magicc.agent.export import export_package
from magicc.agent.worker.arguments import sign
from magicc.agent.worker.inputs import Arguments, Inputs
from magicc.agent.worker.model import (
    SourceWatch,
    build_model,
    build_with_borrowed_weights,
    choose_device,
    import_edited,
    lend_weights,
    place_model,
    vary_weights,
    weight_bytes,
)
from magicc.agent.worker.ranks import join_group, rank_variables
from magicc.agent.worker.subject import Subject
from magicc.bundle.compilers import CACHE_VARIABLES
from magicc.bundle.torch_cache.backends import ANY_WORLD, BACKEND_CACHE, relocate
from magicc.config.records import Command
from magicc.dynamo import pins, places
from magicc.dynamo.keys import keep_variables_out
from magicc.dynamo.names import COMPILE_THREADS, RECOMPILE_LIMIT, VEC_ISA_OK
from magicc.dynamo.pins import EVERY_FRAME
from magicc.dynamo.queries import sources_take_dims
from magicc.dynamo.settings import apply_setting, read_setting
from magicc.errors import InputError
from magicc.procs.capacity import free_host_bytes
from magicc.procs.job import (
    Built,
    Call,
    Describe,
    Described,
    Export,
    Exported,
    Job,
    Lend,
    Lent,
    Setup,
    Sign,
    Signed,
    Spent,
    VaryWeights,
)
from magicc.serve.backends import use_backend_root
from magicc.serve.environment import describe_environment, require_compiler
from magicc.serve.fit import accept_any_model
from magicc.serve.load import load
from magicc.serve.pins import apply_pins, guard_entries, use_cache_folder
from magicc.serve.precompiled import save_frames, trace_every_frame
from magicc.trace.outcome import Outcome

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


class Jobs:
    def answer(self, job: Job) -> Built | Described | Signed | Exported | Lent | Outcome | Spent:
        match job:
            case Setup():
                self.prepare(job)
                return self.adopt(None if job.inputs_only else self._build(job))
            case Lend():
                return lend_weights(self._model, self._device, Path(job.file))
            case VaryWeights():
                vary_weights(self._model, borrowed=set())
                return Lent()
            case Describe():
                return Described(describe_environment(self._device))
            case Sign():
                return sign(self._inputs, job.local_sizes, job.symbolic)
            case Export():
                place_model(self._model, self._device)
                arguments = self._inputs.make(job.local_sizes, 0)
                return export_package(job, self._model, arguments, self._device, self._setup.config.compile or {})
            case Call() if self._subject.is_spent_for(job):
                return Spent()
            case Call():
                return replace(self._subject.call(job), sources=self._sources.new_sources())

    def _build(self, setup: Setup) -> Any:
        if setup.weights:
            model, borrowed = build_with_borrowed_weights(setup.config, self._device, Path(setup.weights))
        else:
            model, borrowed = build_model(setup.config), set()
        if setup.packages:
            place_model(model, self._device)
            vary_weights(model, borrowed)
        return model

    @cached_property
    def _subject(self) -> Subject:
        return Subject(self._setup, self._model, self._inputs, self._device, self._compiled)

    def prepare(self, setup: Setup) -> None:
        """All that must be in place before the user's code is imported."""
        config = setup.config
        self._setup = setup
        if setup.placement:
            os.environ.update(rank_variables(setup.placement, config))
        require_working_hooks(str(torch.__version__))
        self._device = choose_device(config)
        if config.edits:
            import_edited(config.edits)
        _limit_memory(self._device)
        # The meter sees only this process, and the workers are the parallelism already.
        apply_setting(COMPILE_THREADS, 1)
        if setup.temporary:
            tempfile.tempdir = setup.temporary
            keep_variables_out()  # what this process builds goes into the bundle
        if setup.bundle:
            accept_any_model()
            if not setup.native:
                load(setup.bundle)
        else:
            _configure(setup, self._device)
        if config.guards == "dropped":
            trace_every_frame()
        if setup.placement:
            join_group(setup.placement, config)
        self._cache_folder = os.environ.get(_CACHE_VARIABLE)
        self._sources = SourceWatch(from_start=isinstance(config.model, Command))

    def adopt(
        self, model: Any, compiled: Callable[..., Any] | None = None, first_call: Arguments | None = None
    ) -> Built:
        """Take the model, with the callable that a program has compiled from it."""
        config = self._setup.config
        if self._cache_folder and os.environ.get(_CACHE_VARIABLE) != self._cache_folder:
            raise InputError(
                "user-code",
                f"the model's code sets {_CACHE_VARIABLE}, so its graphs would go past the bundle",
                location=config.place(config.model_key if compiled is None else "command"),
                hint="use os.environ.setdefault there, or remove the line",
            )
        self._model, self._compiled = model, compiled
        self._inputs = Inputs(config, self._device, first_call)
        layers = modules_of(model) if config.is_program or isinstance(model, torch.nn.Module) else []
        return Built(
            device=self._device,
            threads=torch.get_num_threads(),
            weight_bytes=weight_bytes(layers),
            process_bytes=psutil.Process().memory_info().rss,
            code=self._sources.code(self._model, layers, config),
            recompile_limit=read_setting(RECOMPILE_LIMIT),
            sources_take_dims=sources_take_dims(),
            takes_first_call=self._inputs.takes_first_call,
            build_bytes=torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0,
        )


def _configure(setup: Setup, device: str) -> None:
    config = setup.config
    if setup.cache:
        compilers = [name for name in (*CACHE_VARIABLES, *config.caches) if name not in config.env]
        use_cache_folder(Path(setup.cache), device, compilers)
        guard_entries(device, serving=False)
        if not (setup.surveys or setup.backend):
            save_frames(Path(setup.cache), setup.builds_packages)
        if config.compile is None:
            _place_backend(setup, Path(setup.cache))
    if config.threads:
        torch.set_num_threads(config.threads)
    for name, value in config.settings.items():
        try:
            apply_setting(name, value)
        except InputError as error:
            error.location = config.place(f"settings.{name}")
            raise
    if config.compile is not None:
        require_compiler(config.compile, device)
    pins.build_atomically()
    if setup.pins:
        learns = setup.surveys and not setup.pins.dynamic
        apply_pins(setup.pins if learns else replace(setup.pins, dynamic={EVERY_FRAME: ()} | setup.pins.dynamic))
    if setup.diagnose:
        places.mark_guards()
        # The probe of the CPU takes seconds, and has no bearing on any guard.
        apply_setting(VEC_ISA_OK, config.settings.get(VEC_ISA_OK, True))


def _place_backend(setup: Setup, cache: Path) -> None:
    """A backend has one slot for each region, so a process that should compile must not find another's graph in it."""
    if setup.keeps_backend:
        relocate(cache)
    else:
        cache.mkdir(parents=True, exist_ok=True)
        cache = Path(tempfile.mkdtemp(dir=cache))
    root = cache / BACKEND_CACHE / (f"cp{setup.placement.cp}" if setup.placement else ANY_WORLD)
    use_backend_root(lambda: root)


def _limit_memory(device: str) -> None:
    """Make too large a request raise in this worker, before the kernel kills a process of its own choice."""
    if device == "cpu":  # CUDA reserves far more address space than it uses
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = psutil.Process().memory_info().data + free_host_bytes()
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
