"""Build torch's C++ guard tree from saved guards that hold, so that each later call is checked as fast as ever."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import guards as dynamo_guards

from magicc.dynamo.portable.early import SortedExpressions
from magicc.dynamo.portable.guards import FRAME_STEPS, ROOT, Match, conjunction, make_function
from magicc.dynamo.portable.objects import MismatchError
from magicc.dynamo.portable.state import ProcessState, has_annotation, has_traced_hooks

_C: Any = torch._C._dynamo.guards
_PLAIN = dynamo_guards.GuardManagerType.GUARD_MANAGER
_ORDERED = dynamo_guards.GuardManagerType.DICT_GUARD_MANAGER
_TAKE_NO_KEY = (
    *("get_generic_dict", "type", "type_dict", "type_mro", "code", "closure", "func_defaults", "func_kwdefaults"),
    *("grad", "weakref_call", "call_function_no_args"),
)
# Given a tensor as its example, torch would skip its checks while the dict that holds it is unchanged: after `half()`.
_CHANGEABLE = object()


def build_tree(match: Match, scope: dict[str, Any]) -> Any:
    """What Dynamo keeps in a cache entry. `scope` is the frame's globals."""
    assert match.state
    tree = dynamo_guards.GuardManagerWrapper()
    root, saved = tree.root, match.saved
    _guard_process(root, match.state)
    own: dict[str, Any] = {}  # what the guards start from that is no global of the program's
    managers: list[Any] = []
    with torch._C.DisableTorchFunction():
        for (parent, step, _, name, checks), key, value in zip(saved["nodes"], match.keys, match.values, strict=True):
            is_ordered = len(checks) > 1 and checks[1][0] == "ordered"
            rest = (name, _CHANGEABLE if isinstance(value, torch.Tensor) else value, _ORDERED if is_ordered else _PLAIN)
            owner = root if parent == ROOT else managers[parent]
            if step in FRAME_STEPS and step != "framelocals":
                table = scope
                if step == "object" or key in saved["made"]:
                    table, start = own, key if step == "object" else match.globals[key]
                    own[key := f"start {len(managers)}"] = start
                owner = root.globals_dict_manager(table, "G", None, _PLAIN)
                step = "global_weakref" if step == "global_weakref" else "dict_getitem"
            reach = getattr(owner, f"{step}_manager")
            managers.append(manager := reach(*rest) if step in _TAKE_NO_KEY else reach(key, *rest))
            for check in checks[2:] if is_ordered else checks:
                _add_check(match, manager, name, value, *check)
        names = [saved["nodes"][index][3] for index in saved["distinct"]]
        if len(names) > 1:
            distinct = [managers[index] for index in saved["distinct"]]
            _C.install_no_tensor_aliasing_guard(distinct, names, [f"check_no_aliasing({', '.join(names)})"], None)
        for shared, apart in saved["overlaps"]:
            groups = [managers[index] for index in shared], [managers[index] for index in apart]
            _C.install_storage_overlapping_guard(*groups, ["the inputs overlap as they did"], None)
        visible = match.globals.as_dict()
        _guard_expressions(root, match.expressions, visible)
    # The tree takes what it finds in its examples for right, so only the slow check can fail here.
    if not (verdict := root.check_verbose(match.variables)).result:
        raise MismatchError(f"it needs {'; '.join(verdict.verbose_code_parts)}")
    tree.closure_vars = {**dynamo_guards.SYMPY_INTERP, **dynamo_guards._get_closure_vars()}
    tree.global_scope, tree.args, tree.verbose_code_parts = {"G": visible}, [], []
    tree.no_tensor_aliasing_sources, tree.diff_guard_root = names, root
    _keep_objects(tree, match)
    return tree


def _guard_expressions(root: Any, expressions: SortedExpressions, scope: dict[str, Any]) -> None:
    if expressions.early:
        # A branch that has failed moves to the front, so a graph for other sizes is passed over with no long walk.
        parts = [f"___check_type_id({source}, {id(cls)})" for source, cls in expressions.types.items()]
        parts += expressions.early
        variables = root.lambda_manager(lambda each: each, "L", None, _PLAIN)
        variables.add_lambda_guard(make_function(conjunction(parts), scope), parts, None)
    if late := expressions.late:
        root.add_epilogue_lambda_guard(make_function(conjunction(late), scope), late, None)


def _guard_process(root: Any, state: ProcessState) -> None:
    root.add_global_state_guard(state.guard, ["___check_global_state()"], None)
    root.add_torch_function_mode_stack_guard(state.modes, ["___check_torch_function_mode_stack()"], None)
    root.add_default_device_guard([f"utils_device.CURRENT_DEVICE == {state.facts['default device']}"], None)
    level = state.facts["forward AD level"]
    root.add_dual_level_match_guard(level, [f"torch.autograd.forward_ad._current_level == {level}"], None)
    root.add_lambda_guard(_is_plain_call, ["no saved-tensor hook is traced, and no FX annotation is set"], None)


def _is_plain_call(_: Any) -> bool:
    return not (has_traced_hooks() or has_annotation())


def _add_check(match: Match, manager: Any, name: str, value: Any, kind: str, *saved: Any) -> None:
    """Each check holds for `value`, so that is the example wherever torch wants one."""
    if kind == "tensor_match":
        traits, keys = saved[1], torch._C._dispatch_keys(value)
        layout = traits["shape"], traits["stride"]
        manager.add_tensor_match_guard(value, *layout, name, [name], None, type(value), keys, *saved[2:])
        return
    arguments: list[Any]
    if kind in ("id_match", "type_match"):
        arguments = [id(value if kind == "id_match" else type(value))]
        text = f"___check_{'obj' if kind == 'id_match' else 'type'}_id({name}, {arguments[0]})"
    elif kind in ("equals_match", "secret"):
        arguments = [value if kind == "secret" else match.objects.decode(saved[0])]
        kind, text = "equals_match", f"{name} == {'...' if kind == 'secret' else repr(arguments[0])}"
    else:
        arguments = [value] if kind in ("mapping_keys", "dict_version") else [*map(match.objects.decode, saved)]
        text = _TEXTS[kind](name, *arguments) if kind in _TEXTS else f"{kind}({name})"
        if kind in ("tuple_iterator_length", "range_iterator_match"):
            arguments.append(id(type(value)))
    getattr(manager, f"add_{kind}_guard")(*arguments, [text], None)


# As Dynamo says them, for its account of a recompile.
_TEXTS: dict[str, Callable[..., str]] = {
    "true_match": "{} == True".format,
    "false_match": "{} == False".format,
    "none_match": "{} is None".format,
    "not_none": "{} is not None".format,
    "length_check": "len({}) == {}".format,
    "dict_length_check": "len({}) == {}".format,
    "no_hasattr": "not hasattr({}, {!r})".format,
    "dict_contains": lambda name, present, key: f"{'' if present else 'not '}___dict_contains({key!r}, {name})",
}


def _keep_objects(tree: Any, match: Match) -> None:
    """An address must not be used again while a guard holds it. What has weights is let go, with the cache entry."""
    tree.kept = []
    reference = weakref.ref(tree)
    for each in match.objects.live():
        if isinstance(each, torch.Tensor | torch.optim.Optimizer):
            weakref.finalize(each, _invalidate, reference).atexit = False
        else:
            tree.kept.append(each)


def _invalidate(reference: Callable[[], Any]) -> None:
    if (tree := reference()) and tree.cache_entry is not None and tree.extra_state is not None:
        gone = dynamo_guards.DeletedGuardManagerWrapper("an object that the graph was for is gone")
        tree.extra_state.invalidate(tree.cache_entry, gone)
