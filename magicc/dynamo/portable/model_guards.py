"""Trace one call of a model, to learn what a native package of it depends on."""

from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch
from torch._dynamo import config
from torch._dynamo.exc import Unsupported, UserError
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting

from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.places import is_installed, is_model_code
from magicc.dynamo.portable.graphs import require_guarded_code
from magicc.dynamo.portable.guards import Match, SavedGuards, readable
from magicc.dynamo.portable.objects import MismatchError, UnportableError, is_fixed
from magicc.dynamo.portable.recording import GuardRecording
from magicc.dynamo.portable.state import THREADS, ProcessState
from magicc.dynamo.portable.tracing import when_guarded

_Flag = tuple[Any, str, Any]  # the source of an object, one of its attributes, and that attribute's value
_ANSWERS_OF_EXPORT = {"is_dynamo_compiling": False, "is_exporting": True}


class _TracedError(Exception):
    """Ends the call before anything runs."""


def _stop(*_: Any) -> None:
    raise _TracedError


def _call(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], extra: torch.Tensor) -> Any:
    return model(*args, **kwargs), extra + 1  # so that there is a graph, whatever the model does


def trace_guards(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: Collection[torch.Tensor]
) -> SavedGuards:
    """The guards on all but the arguments, over the variable `model`. `inputs` are the tensors that a package takes."""
    outcome: list[SavedGuards | UnportableError] = []
    flags: list[_Flag] = []
    extra = torch.zeros(())

    def backend(graph: Any, examples: list[Any]) -> Any:
        try:
            flags[:] = _harmless_writes(InstructionTranslator.current_tx())
            _require_known_tensors(graph, examples, [*inputs, extra])
            require_guarded_code(graph)
        except UnportableError as error:
            outcome.append(error)
        return _stop

    def save(traced: Any, constants: Any) -> None:
        try:
            recording = GuardRecording(call.__code__, traced.tracer_output.output_graph, state, constants)
            _require_one_path(recording.traced)
            for flag in flags:
                recording.require_equal(*flag)
            outcome.append(_for_a_package(recording))
        except UnportableError as error:
            outcome.append(error)

    # A package has every number built in, and a module of its own keeps Dynamo's globals out of this one.
    call = FunctionType(_call.__code__.replace(), {"__name__": "<model>"})
    call.__globals__["__builtins__"] = __builtins__
    with (
        torch.no_grad(),
        config.patch(specialize_int=True, specialize_float=True),
        Patch.CALL_TORCH_FUNCTION.listening(_answer_as_export),
        when_guarded(save),
    ):
        state = ProcessState()
        try:
            torch.compile(call, backend=backend, fullgraph=True, dynamic=False)(model, args, kwargs, extra)
        except _TracedError:
            pass
        except (Unsupported, UserError) as error:
            raise UnportableError(f"Dynamo cannot trace it whole: {str(error).strip().splitlines()[0]}") from None
    if not outcome:
        raise UnportableError("Dynamo does not trace it")
    if isinstance(saved := outcome[0], UnportableError):
        raise saved
    try:
        Match(saved, {"model": model}, {}, state)
    except MismatchError as error:
        raise UnportableError(f"its guards fail on the model that they were made for: {error}") from None
    return saved


def _answer_as_export(original: Around, function: Any, tx: Any, *args: Any, **kwargs: Any) -> Any:
    """Dynamo makes the guards and export makes the package, so both must take the same branches."""
    for name, answer in _ANSWERS_OF_EXPORT.items():
        if function.value is getattr(torch.compiler, name) and not is_fixed(tx.f_code.co_filename):
            return ConstantVariable.create(answer)
    return original(function, tx, *args, **kwargs)


def _for_a_package(recording: GuardRecording) -> SavedGuards:
    """A package never runs autograd, and brings its own threads, so neither counts unless its code asks."""
    saved = recording.save(on_gpu=False, leave_out=("args", "kwargs", "extra"))
    saved["scope"] = None
    saved["reads_requires_grad"] = not recording.names.isdisjoint(("requires_grad", "grad_fn", "is_leaf"))
    if "get_num_threads" not in recording.names:
        del saved["state"][THREADS]
    for *_, checks in saved["nodes"]:
        for traits in (check[2] for check in checks if check[0] == "tensor_match"):
            del traits["dispatch keys"]
            if "requires_grad" not in recording.names:
                del traits["requires_grad"]
    return saved


def _require_one_path(traced: list[CodeType]) -> None:
    """A package would take export's branch, and the program that it stands in for takes Dynamo's."""
    for code in traced:
        asked = [name for name in _ANSWERS_OF_EXPORT if name in code.co_names]
        if asked and is_model_code(code.co_filename) and not is_installed(code.co_filename):
            raise UnportableError(f"{code.co_qualname} asks {asked[0]}(), so export may take another branch")


def _require_known_tensors(graph: Any, examples: list[Any], inputs: list[torch.Tensor]) -> None:
    known = set(map(id, inputs))
    if not known.issuperset(map(id, (*graph.parameters(), *graph.buffers()))):
        raise UnportableError("it takes for constant a tensor that none of its modules holds")
    for node, example in zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True):
        if isinstance(example, torch.Tensor) and id(example) not in known:
            name = _name(node._dynamo_source)
            raise UnportableError(f"it reads {name}, which is not a parameter, buffer or attribute of its modules")


def _harmless_writes(tx: Any) -> Iterator[_Flag]:
    """A package does nothing but return. It may drop only a write of the value that is there already."""
    if tx.output.random_calls:
        raise UnportableError("it draws numbers from Python's `random`")
    if tx.debug_locals:
        raise UnportableError("a call prints or logs")
    effects = tx.output.side_effects
    for variable in effects._get_modified_vars():
        if not isinstance(variable.mutation_type, AttributeMutationExisting | ValueMutationExisting):
            continue
        owner, value = _name(variable.source), getattr(variable, "value", None)
        stores = effects.store_attr_mutations.get(variable)
        if not stores or isinstance(value, dict | list | set):
            raise UnportableError(f"a call changes {owner}")
        for name, stored in stores.items():
            before = getattr(value, name, ...)
            is_plain = (before is None or type(before) in (bool, int, str)) and stored.is_python_constant()
            if not is_plain or repr(stored.as_python_constant()) != repr(before):
                raise UnportableError(f"a call changes {owner if owner == name else f'{owner}.{name}'}")
            yield variable.source, name, before


def _name(source: Any) -> str:
    return readable(source.name) if source else "something that outlives it"
