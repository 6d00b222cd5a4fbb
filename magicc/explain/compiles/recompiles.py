"""From torch's account of the guards that failed to what changed, where it was read, and its kind."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from magicc.explain.compiles.fixes import FIXES
from magicc.explain.compiles.guard_tree import (
    AUTOCAST,
    GRAD_MODE,
    STATE_NAMES,
    Guards,
    class_name,
    device_of,
    split_comment,
)
from magicc.explain.compiles.stacks import innermost, noted_line, printed_stack
from magicc.location import Location

ANY_LAYER = re.compile(r"(?<!\.shape)\[\d+\]")
_COMPARED = 16  # of a frame's graphs, which torch lists from the most recently used
_LONGEST_VALUE = 48
_ADAPTER = re.compile(r"adapter|(?<![a-z])q?lora", re.IGNORECASE)
_LAYER_INDEX = re.compile(r"^self\b.*(\b|_)(idx|index|layer|depth|slot|(layer|block)_(id|num|number))$")
_CACHE = re.compile(r"past_key|(kv|[kv]|key|value)_cache|\b(cache|past)\b")
_SET_ON_FIRST_USE = re.compile(r"\.\w*(initiali[sz]ed|cached|ready|built)$")
_HOOKS = re.compile(r"\._(\w+_)?(forward|backward)_(pre_)?hooks")
_DIMENSION = re.compile(r"((?:[\w.]|\[[^\[\]]*\])+?)\.(?:shape\[(\d+)\]|stride\((\d+)\)|storage_offset\(\))")
_SCALAR_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32"}
_STATE_KINDS = {"grad_mode": "grad-mode", "num_threads": "threads", "default_dtype": "default-dtype"}
_MODES = {
    "torch_function_mode_stack": "the torch function mode, which `with torch.device(...)` sets too",
    "CURRENT_DEVICE": "the default device",
    "saved_tensors_hooks": "the saved-tensor hooks",
    "functorch": "the stack of vmap and grad transforms",
    "_current_level": "the level of forward-mode AD",
    "_get_current_annotation": "the FX annotation",
}


@dataclass(frozen=True)
class Recompile:
    kind: str  # a name from `FIXES`
    expression: str  # in the user's names
    was: str | None = None  # None: torch did not say
    now: str | None = None
    name: str | None = None  # what the fix applies to, if that is not the expression
    dim: str = "dim"
    needs: str | None = None  # the guard itself, where it says more than `was`
    said: str | None = None  # the whole sentence, where the usual one does not fit
    location: Location | None = None
    others: tuple[str, ...] = ()  # what else differs from the nearest graph

    @property
    def because(self) -> str:
        sentence = self.said or _sentence(self.expression, self.was, self.now)
        return f"{sentence}; the graph needs {_clipped(self.needs, 100)}" if self.needs else sentence

    @property
    def fix(self) -> str:
        return FIXES[self.kind].text.format(name=self.name or self.expression, dim=self.dim)

    def after_line(self, line: int | None) -> "Recompile":
        """A frame that resumes takes the result of the expression that broke the graph, which has no name."""

        def named(text: str) -> str:
            return re.sub(r"___stack\d+", f"<result of line {line}>", text)

        name, needs, said = (text and named(text) for text in (self.name, self.needs, self.said))
        others = tuple(map(named, self.others))
        return replace(self, expression=named(self.expression), name=name, needs=needs, said=said, others=others)


@dataclass(frozen=True)
class _Failure:
    code: str
    note: str  # torch's comment
    old: Guards
    new: Guards
    is_on_global: bool

    def between(self, kind: str, expression: str, was: str | None = None, now: str | None = None) -> Recompile:
        """With the values that the two graphs had, unless torch's message gives them."""
        return Recompile(kind, expression, was or self.old.value(expression), now or self.new.value(expression))


def explain_recompile(
    failed_guards: Sequence[str], earlier: Callable[[str], Guards | None], new: Guards, files: Sequence[str]
) -> Recompile:
    """`earlier` gives the guards of a compile id. The graph that came nearest to fitting says the most."""
    failures = []
    for text in failed_guards[:_COMPARED]:
        compile_id, _, reason = text.partition(": ")
        failures.append((reason, earlier(compile_id) or Guards()))
    reason, old = min(failures, key=lambda failure: _distance(failure[0], failure[1], new))
    line, _, stack = reason.partition("\nUser stack trace:")
    code, note = split_comment(line)
    failure = _Failure(old.in_users_names(code.strip()), note, old, new, code.startswith("G["))
    first = _read(failure)
    found = _deeper(first, failure)
    if found.expression in old.value_notes and found.expression != first.expression:
        note, stack = old.value_notes[found.expression], ""
    if closure := re.search(r'HINT: guard on "(\w+)"([^,)]*)', note):
        named = (closure[1] + closure[2]).removesuffix(".__code__")
        found = replace(found, expression=named, name=named, needs=None)
    notes = (_pinning(found, new), note, old.notes.get(found.name or found.expression))
    lines = (noted_line(each, files) for each in notes if each)
    location = innermost(printed_stack(stack)) or next(filter(None, lines), None)
    if found.kind == "pinned-int":
        location = noted_line(notes[0] or "", files) or location
    elif "kwargs[" in code:
        location = _line_naming(found.name or found.expression, location, old, files)
    is_other_block = found.kind == "layer-index"
    others = () if is_other_block else differences(old, new, but=(found.expression, *_consequences(found)))
    return replace(found, location=None if FIXES[found.kind].is_global else location, others=others)


def _line_naming(name: str, noted: Location | None, old: Guards, files: Sequence[str]) -> Location | None:
    """torch notes the line that first touched a keyword argument, which may be a decorator's loop over all of them."""
    words = "|".join(re.findall(r"[^\W\d]\w*", name))
    if noted and re.search(rf"\b({words})\b", noted.text):
        return noted
    use = re.compile(rf"\b({words})\b(?! is )")
    lines = (noted_line(note, files) for note in old.all_notes if use.search(note))
    return next((line for line in lines if line and use.search(line.text)), None)


def differences(old: Guards, new: Guards, but: Iterable[str] = ()) -> tuple[str, ...]:
    """A sentence for each value that differs. An id tells a user nothing."""
    names = [name for name in _changed(old, new) if not name.startswith(("id(", *but)) and "__builtins" not in name]
    distinct = set({ANY_LAYER.sub("[]", name): name for name in reversed(names)}.values())
    names = [name for name in names if name in distinct]
    return tuple(_sentence(name, old.value(name), new.value(name)) for name in names[:4])


def _changed(old: Guards, new: Guards) -> list[str]:
    """Without the strides, if they may follow from a size."""
    names = old.changed_in(new)
    has_size = any(".shape[" in name or ".ndim" in name for name in names)
    return [name for name in names if not (has_size and ".stride(" in name)]


def _consequences(found: Recompile) -> tuple[str, ...]:
    """The start of each name whose change only repeats this one."""
    name = found.name or found.expression
    whole = (name,) if found.kind in ("rank", "stride", "keys") else ()
    return f"type({name})", f"list({name})", f"len({name})", "___normalize", "___tuple", *whole


def _distance(reason: str, old: Guards, new: Guards) -> float:
    if not old.values or "BACKEND_MATCH" in reason or "invalidated" in reason:
        return 1e6
    changed = _changed(old, new)
    # One number that changes in every layer's tensors is one change, and another block's graph is never near.
    steps = {"layout" if ".stride(" in name else (old.values[name], new.value(name)) for name in changed}
    has_other_tensors = bool(new.notes) and old.notes.keys() != new.notes.keys()
    least = 0.5 if ".size()[" in reason else 1  # a dynamic size that breaks a condition is nearer than a fixed one
    return max(least, len(steps) + has_other_tensors) + 100 * any(_is_layer_index(name, old) for name in changed)


def _is_layer_index(name: str, old: Guards) -> bool:
    return bool(_LAYER_INDEX.search(name)) and old.values[name].isdecimal()


def _read(failure: _Failure) -> Recompile:
    for pattern, read in _FORMS:
        if found := re.match(pattern, failure.code):
            return read(failure, *found.groups())
    sizes = [found[0] for found in _DIMENSION.finditer(failure.code[:1000])]
    numbers = [
        name for name in failure.old.dynamic if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", failure.code)
    ]
    name, is_equality, value = failure.code.partition(" == ")
    if is_equality and not sizes and numbers in ([], [name]):
        return _value(failure, name, value)
    if sizes or numbers:
        return _condition(failure, [*sizes, *numbers])
    guard = _clipped(failure.code.partition("\n")[0], 160)
    return Recompile("unknown", guard, said=f"this guard failed: {guard}")


def _deeper(found: Recompile, failure: _Failure) -> Recompile:
    """torch names the first guard that it checked, which may only follow from another change."""
    old, new = failure.old, failure.new
    changed = old.changed_in(new)
    for name in changed:
        if _is_layer_index(name, old) and name != found.expression:
            return failure.between("layer-index", name)
    if step := _decode_step(failure):
        return step
    if found.kind in ("size", "size-one") and _CACHE.search(found.expression):
        return replace(found, kind="growing-cache")
    if found.kind == "flag" and _SET_ON_FIRST_USE.search(found.expression) and found.was == "False":
        return _other_size(failure, None) or replace(found, kind="attribute", now="True")
    if found.kind == "stride":
        return _other_size(failure, found.name) or found
    if found.kind in ("keys", "length", "string", "flag", "attribute"):
        for name in changed:
            if not name.startswith(("list(", "len(")) and _selects_weights(name, old):
                return failure.between("adapter", name)
        if found.kind != "flag" and _ADAPTER.search(found.expression):
            return replace(found, kind="adapter")
    if found.kind == "float" and re.search(r"param_groups\[\d+\]\['(betas|momentum)'\]", found.expression):
        return replace(found, kind="momentum")
    if found.kind == "float" and re.search(r"\.p$|drop[^.]*$", found.expression):  # dropout takes no tensor
        return replace(found, kind="value")
    if found.kind == "optional" and found.was == "None" and re.match(r"self\b", found.expression):
        return replace(found, kind="attribute")  # filled on first use
    if found.kind in ("int", "pinned-int", "counter", "float", "flag") and found.expression.startswith("___stack"):
        return replace(found, kind="break-result", needs=None)
    if _HOOKS.search(found.expression):
        module = re.sub(r"^(len|list|type)\(", "", found.expression.partition("._")[0])
        return Recompile("hook", f"the hooks of {module}", said=f"the hooks of {module} have changed")
    return found


def _decode_step(failure: _Failure) -> Recompile | None:
    """From a prompt to one token, a cache is filled and much else changes with it, so no mark can spare the graph."""
    old, new = failure.old, failure.new
    if not any(map(_CACHE.search, (*old.notes, *new.notes))):
        return None
    for name in (*old.values, *old.dynamic):
        is_length = name.endswith(".shape[1]") and not _CACHE.search(name)
        if is_length and (now := new.value(name)) and (old.value(name), now).count("1") == 1:
            return replace(failure.between("decode-step", name), name=name.removesuffix(".shape[1]"))
    return None


def _other_size(failure: _Failure, tensor: str | None) -> Recompile | None:
    """The first size that has changed, of that tensor or of any."""
    for name in failure.old.changed_in(failure.new):
        if (size := _DIMENSION.fullmatch(name)) and size[2] and tensor in (None, size[1]):
            return _size(failure, size[1], size[2], failure.old.values[name], failure.new.value(name) or "")
    return None


def _selects_weights(name: str, old: Guards) -> bool:
    value = old.values[name]
    return value[:1] == "'" and any(value.strip("'") in re.split(r"\W+", tensor)[1:] for tensor in old.notes)


def _pinning(found: Recompile, new: Guards) -> str | None:
    """torch's comment on the guard that fixes a number which the new trace had made dynamic."""
    return new.conditions.get(f"{found.expression} == {found.now}")


def _value(failure: _Failure, name: str, was: str) -> Recompile:
    now = failure.new.value(name)
    if key := re.fullmatch(r"list\((.+)\)\[(\d+)\]", name):
        return replace(failure.between("keys", name, was), expression=f"key {key[2]} of {key[1]}", name=key[1])
    if iterator := re.fullmatch(r"___\w*iter\w*\((.+)\)", name):
        return Recompile("iterator", iterator[1], was, now)
    kind_now = failure.new.value(f"type({name})")
    if now is None and kind_now not in (None, failure.old.value(f"type({name})")):
        return Recompile("type", name, was, f"a {kind_now}")
    if "None" in (was, now):
        kind = "optional"
    elif was in ("True", "False"):
        kind = "training" if name.endswith(".training") else "flag"
    elif was[:1] in "'\"":
        kind = "string"
    elif re.fullmatch(r"-?\d+", was):
        kind = _int_kind(failure, name, now) if re.fullmatch(r"-?\d+", now or was) else "type"
    else:
        kind = "float" if re.fullmatch(r"-?(\d[\d.e+-]*|inf)", was) else "value"
    return Recompile(kind, name, was, now, needs=f"{name} == {was}" if len(name + was) <= _LONGEST_VALUE // 2 else None)


def _int_kind(failure: _Failure, name: str, now: str | None) -> str:
    new = failure.new
    if f"{name} == {now}" in new.conditions or failure.code in failure.old.conditions:
        return "layer-index" if _LAYER_INDEX.search(name) else "pinned-int"
    if name not in new.dynamic and _LAYER_INDEX.search(name):
        return "layer-index"
    is_stored = failure.is_on_global or "integer attributes" in failure.note
    return "counter" if is_stored or ("." in name and name not in new.dynamic) else "int"


def _condition(failure: _Failure, names: Sequence[str]) -> Recompile:
    """A guard on sizes or ints that were dynamic."""
    code, old, new = failure.code, failure.old, failure.new
    # One that is known to have changed, or else one that may have.
    name = min(names, key=lambda each: (old.value(each) == new.value(each), old.value(each) is not None))
    found, dimension = replace(failure.between("size-branch", name), needs=code), _DIMENSION.fullmatch(name)
    if dimension is None:
        return found
    found = replace(found, name=dimension[1], dim=dimension[2] or "dim")
    if "duck sizing" in failure.note:
        shared = re.search(r"the same size (\d+)", failure.note)
        return replace(found, kind="equal-sizes", was=found.was or (shared[1] if shared else None))
    if ".stride(" in code or "storage_offset" in code:
        return replace(found, kind="stride")
    if found.now in ("0", "1") or (found.now is None and re.fullmatch(r"2 <= \S+", code)):
        return replace(found, kind="size-one")
    return replace(found, kind="pinned-size") if re.fullmatch(r"\S+ == \d+", code) else found


def _size(failure: _Failure, tensor: str, dim: str, was: str, now: str) -> Recompile:
    expression, new = f"{tensor}.shape[{dim}]", failure.new
    if "on a parameter" in failure.code or new.value(f"type({tensor})") == "Parameter":
        kind = "parameter-size"
    elif {was, now} & {"0", "1"}:
        kind = "size-one"
    elif expression in new.values:
        kind = "pinned-size" if expression in new.dynamic else "static-size"
    else:
        kind = "size"
    return Recompile(kind, expression, was, now, tensor, dim)


def _trait(kind: str, trait: str) -> Callable[..., Recompile]:
    def read(failure: _Failure, tensor: str, was: str, now: str) -> Recompile:
        was, now = (_SCALAR_TYPES.get(each, each.lower()) for each in (was, now))
        expression = f"{tensor}.{trait}"
        return Recompile(
            kind, expression, failure.old.value(expression) or was, failure.new.value(expression) or now, tensor
        )

    return read


def _stride(failure: _Failure, tensor: str, dim: str, was: str, now: str) -> Recompile:
    return Recompile("stride", f"{tensor}.stride({dim})", was, now, tensor)


def _requires_grad(failure: _Failure, tensor: str, was: str) -> Recompile:
    kind = "frozen" if failure.new.value(f"type({tensor})") == "Parameter" else "requires-grad"
    return Recompile(kind, f"{tensor}.requires_grad", str(was == "1"), str(was != "1"), tensor)


def _dispatch_keys(failure: _Failure, tensor: str, was: str, now: str) -> Recompile:
    if device_of(was) != device_of(now):
        return Recompile("device", f"{tensor}.device", device_of(was), device_of(now), tensor)
    apart = " ".join(sorted(set(was.split(", ")) ^ set(now.split(", "))))
    if "Autocast" in apart:
        return failure.between("autocast", AUTOCAST)
    if "Autograd" not in apart and "ADInplaceOrView" not in apart:
        return Recompile(
            "tensor-type", f"the dispatch keys of {tensor}", name=tensor, said=f"{tensor} differs in {apart}"
        )
    then, here = ("an ordinary tensor" if "Autograd" in each else "an inference tensor" for each in (was, now))
    if then == here:
        then, here = (f"{'outside' if 'ADInplaceOrView' in each else 'under'} inference_mode" for each in (was, now))
    return Recompile("inference-tensor", tensor, then, here)


def _not_that_tensor(failure: _Failure, tensor: str, found: str) -> Recompile:
    was, now = failure.old.value(f"type({tensor})") or "Tensor", class_name(found)
    if now == "NoneType":
        return Recompile("optional", tensor, f"a {was}", "None")
    if now in ("int", "float") and not tensor.isidentifier():
        return Recompile("tensor-replaced", tensor, f"a {was}", "a number")
    return Recompile("tensor-type" if tensor in failure.new.notes else "type", tensor, f"a {was}", f"a {now}")


def _none(failure: _Failure, name: str, negated: str | None) -> Recompile:
    kind_then, kind_now = (guards.value(f"type({name})") for guards in (failure.old, failure.new))
    if negated:
        return Recompile("optional", name, f"a {kind_then or 'value'}", "None")
    return Recompile("optional", name, "None", failure.new.value(name) or f"a {kind_now or 'value'}")


def _type(failure: _Failure, name: str, shown: str | None) -> Recompile:
    was, now = class_name(shown) if shown else failure.old.value(f"type({name})"), failure.new.value(f"type({name})")
    if was and was == now:
        return Recompile("new-class", name, was, now, said=f"{name} is of another class that is also named {was}")
    if now == "NoneType":
        return Recompile("optional", name, was and f"a {was}", "None")
    return Recompile("type", name, was and f"a {was}", now and f"a {now}")


def _identity(failure: _Failure, source: str) -> Recompile:
    was, now = failure.old.objects.get(source), failure.new.objects.get(source)
    name, is_function = source.removesuffix(".__code__"), source.endswith(".__code__")
    is_function |= failure.old.value(f"type({source})") in ("function", "builtin_function_or_method")
    said = None if was and now and was != now else f"{name} is another {'function' if is_function else 'object'} now"
    return Recompile("function" if is_function else "object", name, was, now, said=said)


def _length(failure: _Failure, name: str, was: str = "0") -> Recompile:
    is_dict = "dict" in (failure.old.value(f"type({name})") or "").lower()
    return replace(failure.between("keys" if is_dict else "length", f"len({name})", was), name=name)


def _member(failure: _Failure, negated: str | None, key: str, holder: str) -> Recompile:
    if holder.endswith((".__dict__", "._buffers", "._parameters", "._modules")):
        return _attribute(failure, negated, holder.rpartition(".")[0], key.strip("'"))
    return Recompile("keys", f"{key} in {holder}", str(not negated), str(bool(negated)), holder)


def _set_member(failure: _Failure, negated: str | None, holder: str, key: str) -> Recompile:
    # torch 2.11 prints a guard on absence like one on presence, so only `not` tells which it was.
    return _member(failure, negated, key, holder) if negated else Recompile("keys", f"{key} in {holder}", name=holder)


def _attribute(failure: _Failure, negated: str | None, owner: str, name: str) -> Recompile:
    expression = f"{owner}.{name}"
    if negated and (now := failure.new.value(expression)):  # its class may have given the earlier value
        return Recompile("attribute", expression, "not set on the instance", now)
    return Recompile("attribute", expression, *(("absent", "present") if negated else ("present", "absent")))


def _gone(failure: _Failure, source: str) -> Recompile:
    item = re.fullmatch(r"(.+)\[.*\]", source)
    return Recompile("keys" if item else "attribute", source, "present", "absent", item[1] if item else None)


def _global_state(failure: _Failure, names: str) -> Recompile:
    first = names.split()[0]
    if first.startswith("autocast"):
        return failure.between("autocast", AUTOCAST)
    found = failure.between(_STATE_KINDS.get(first, "setting"), STATE_NAMES.get(first, first))
    if found.expression == GRAD_MODE and found.was and not found.now:
        return replace(found, now="off" if found.was == "on" else "on")
    return found


def _mode(failure: _Failure, clue: str) -> Recompile:
    return Recompile("mode", _MODES[clue], said=f"this call differs in {_MODES[clue]}")


def _shared(failure: _Failure, names: str) -> Recompile:
    listed = " and ".join(sorted(re.findall(r'"(.+?)"', names))[:2]) or "two inputs"
    said = f"{listed} were two tensors, and are now the same one"
    return Recompile("same-tensor", listed, "two tensors", "one tensor", said=said)


def _parted(failure: _Failure, first: str, second: str) -> Recompile:
    listed = " and ".join(sorted((first, second)))
    said = f"{listed} were the same object, and are now two"
    return Recompile(
        "same-tensor" if {first, second} & set(failure.old.notes) else "object", listed, "one", "two", said=said
    )


def _fixed(kind: str, expression: str, said: str) -> Callable[..., Recompile]:
    return lambda failure, *names: Recompile(kind, expression.format(*names), said=said.format(*names))


_TENSOR = r"tensor '(.+)' "
# How torch words each failure. The first that matches counts.
_FORMS: Sequence[tuple[str, Callable[..., Recompile]]] = (
    (_TENSOR + r"size mismatch at index (\d+)\. expected (\d+), actual (\d+)", _size),
    (_TENSOR + r"stride mismatch at index (\d+)\. expected (\d+), actual (\d+)", _stride),
    (_TENSOR + r"rank mismatch\. expected (\d+), actual (\d+)", _trait("rank", "ndim")),
    (_TENSOR + r"dtype mismatch\. expected (\w+), actual (\w+)", _trait("dtype", "dtype")),
    (
        _TENSOR + r"Tensor device index mismatch\. Expected device index to be (.*), actual (.*)",
        _trait("gpu-index", "device"),
    ),
    (_TENSOR + r"requires_grad mismatch\. expected requires_grad=(\d)", _requires_grad),
    (_TENSOR + r"dispatch key set mismatch\. expected \w+\((.*?)\), actual \w+\((.*?)\)", _dispatch_keys),
    (r"expected type of '(.+)' to be .* but found (.+)", _not_that_tensor),
    (
        r".*_dynamo_(?:dim_marking|\w+_indices)",
        _fixed("marked", "the marked dimensions", "an input has other dimensions marked as dynamic or static"),
    ),
    (r"Duplicate tensors? found(.*)", _shared),
    (r"GLOBAL_STATE changed: +(\S.*)", _global_state),
    (rf"(?:___|torch\.|utils_device).*?({'|'.join(_MODES)})", _mode),
    (
        r"BACKEND_MATCH",
        _fixed("backend", "the backend", "it was compiled with another backend object or other options"),
    ),
    (
        r"Cache line invalidated because (.+) got deallocated",
        _fixed("object", "{}", "the earlier {} has been freed, and its graph with it"),
    ),
    (r"___check_type_id\((.+), \d+\)(?:, type=(.*))?", _type),
    (r"___check_obj_id\((.+), \d+\)", _identity),
    (r"___check_metadata\w*\(?(.*?)\)?$", _fixed("tensor-type", "{}", "a tensor subclass has other metadata")),
    (r"___dict_version\((.+)\) ==", _fixed("keys", "{}", "the dict {} has been changed")),
    (r"len\((.+)\) == (\d+)$", _length),
    (r"(not )?___dict_contains\(('.*?'|[^,]+), (.+)\)$", _member),
    (r"(not )?(?:frozen)?set\.__contains__\((.+?), (.+)\)$", _set_member),
    (r"(not )?hasattr\((.+), '(\w+)'\)$", _attribute),
    (r"(?:KeyError on|IndexError on|getattr failed on source) (.+)", _gone),
    (r"""(.+?) == ('.*'|".*")$""", _value),
    (r"(?:\(type.* and )?__math_isnan\((.+?)\)+$", lambda failure, name: failure.between("float", name, "nan")),
    (r"([^=]+) is (not )?None$", _none),
    (r"not (\S+)$", _length),
    (r"(\S+) is (\S+)$", _parted),
)


def _sentence(expression: str, was: str | None, now: str | None) -> str:
    if was and now:
        return f"{expression} was {_clipped(was)} and is now {_clipped(now)}"
    if was or now:
        return (
            f"{expression} was {_clipped(was)} and has changed" if was else f"{expression} is now {_clipped(now or '')}"
        )
    return f"{expression} has changed"


def _clipped(text: str, width: int = _LONGEST_VALUE) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 3]}..."
