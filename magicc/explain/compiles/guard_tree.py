"""Read the guard tree that torch prints for a graph into the values that it depends on, in the user's names."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from magicc.trace.compilations import Compilation
from magicc.trace.sources import format_source

_LEAF = re.compile(r"\+- (?!DIMENSION_|NO_HASATTR|DICT_CONTAINS|\w+_ALIASING)([A-Z_]+): (.*)")
_TYPED = re.compile(r": source=(.+?), (?:accessed_by=.*?, )?type=<(?:class|enum) '(.+?)'>")
_TENSOR = re.compile(
    r"check_tensor\((.+), \w+, DispatchKeySet\((.*?)\), torch\.(\w+), device=(\w+), requires_grad=(\w+), "
    r"size=\[(.*?)\], stride=(?:\[(.*?)\])?"
)
_IDENTITY = re.compile(r"___check_(obj|type)_id\((.+), (\d+)\)(?:, type=(.*))?")
# Each pattern starts with a literal and each common replacement is a C function, since a log may hold millions.
_RENAMINGS: Sequence[tuple[re.Pattern[str], Any]] = (
    (re.compile(r"\._modules\['(\d+)'\]"), "[{0[1]}]".format),
    (re.compile(r"___(?:from_numpy|as_tensor)\(([^()]*)\)(?:\.item\(\))?"), r"\1"),
    (re.compile(r"dict\.__len__\("), "len("),
    (re.compile(r"dict\.keys\("), "("),
    (re.compile(r"list\(\(([^()]*)\)\)"), r"list(\1)"),
)
_QUOTED = re.compile(r"""(.*? == (?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")) *(?:  # (.*))?""")
_KEYWORD = re.compile(r"kwargs(?<![\w.]kwargs)\['(\w+)'\]")
_IMPORTED = re.compile(r"__import_(\w+)")
_CALLEE = re.compile(r"(?<![\w.'])fn\b")
_NOISE = re.compile(
    r"__builtins_dict|__dict__|__code__|__defaults__|__kwdefaults__|__closure__|^(\w+\()*torch\.|^_?_?id\("
)
_DTYPES = {5: "float16", 6: "float32", 7: "float64", 15: "bfloat16"}
GRAD_MODE, AUTOCAST, THREADS, DEFAULT_DTYPE = "grad mode", "autocast", "the thread count", "the default dtype"
STATE_NAMES = {"grad_mode": GRAD_MODE, "num_threads": THREADS, "default_dtype": DEFAULT_DTYPE}


@dataclass
class Guards:
    """What one graph depends on."""

    values: dict[str, str] = field(default_factory=dict)  # that it needs: `x.shape[1]`, `self.scale`, `type(cache)`
    dynamic: dict[str, str] = field(default_factory=dict)  # that were traced as symbols, as they were then
    conditions: dict[str, str] = field(default_factory=dict)  # on those symbols, each with torch's comment
    notes: dict[str, str] = field(default_factory=dict)  # torch's comment on each tensor, with the line that read it
    value_notes: dict[str, str] = field(default_factory=dict)  # the same for each plain value
    all_notes: tuple[str, ...] = ()  # each distinct one, of any guard
    objects: dict[str, str] = field(default_factory=dict)  # a name for each that is guarded by its id
    live: dict[str, str] = field(default_factory=dict)  # read from the frame, though the graph may not need them
    is_wrapped: bool = False  # the frame is torch's wrapper, and calls the user's module `fn`

    def value(self, expression: str) -> str | None:
        return self.values.get(expression) or self.dynamic.get(expression) or self.live.get(expression)

    def changed_in(self, later: "Guards") -> list[str]:
        """What this graph needs that had another value when `later` was traced."""
        known = later.live | later.dynamic | later.values
        return [name for name, value in self.values.items() if known.get(name, value) != value]

    def in_users_names(self, text: str) -> str:
        for pattern, replacement in _RENAMINGS:
            text = pattern.sub(replacement, text)
        text = _IMPORTED.sub(lambda found: found[1].replace("_dot_", "."), _KEYWORD.sub(r"\1", format_source(text)))
        return _CALLEE.sub("self", text) if self.is_wrapped else text

    def listed(self) -> Iterator[str]:
        """One line for each tensor, value and condition. What a user never changes, such as a builtin, is left out."""
        tensors = {name: self._tensor(name) for name in self.notes}
        yield from (f"{name}: {text}" for name, text in tensors.items() if not name.startswith("self"))
        yield from self.conditions
        for name, value in self.values.items():
            is_trait = name.rpartition(".")[0] in tensors
            if not (is_trait or name.startswith("type(") or _NOISE.search(name) or name in _QUIET_STATE):
                yield f"{name} is {value}"
        yield from (f"{name}: {text}" for name, text in tensors.items() if name.startswith("self"))

    def _tensor(self, name: str) -> str:
        sizes = (self.values.get(f"{name}.shape[{dim}]", "*") for dim in range(int(self.values[f"{name}.ndim"])))
        learns = ", requires grad" if self.values[f"{name}.requires_grad"] == "True" else ""
        return f"{self.values[f'{name}.dtype']}[{', '.join(sizes)}] on {self.values[f'{name}.device']}{learns}"


_QUIET_STATE = (
    *("allow_bf16_reduce", "allow_fp16_reduce", "allow_tf32", "deterministic_algorithms"),
    *("deterministic_algorithms_warn_only", "torch_function", "torch_function_all_disabled", "the default device"),
)


def read_guards(compilation: Compilation) -> Guards:
    tree, symbols, objects = compilation.guard_tree, compilation.symbols, compilation.objects
    guards = Guards(is_wrapped="(key='fn'," in tree and "(key='self'," not in tree and "(key='args'," in tree)
    leaves = [(kind, *split_comment(text)) for kind, text in _LEAF.findall(tree)]
    guards.all_notes = tuple(dict.fromkeys(note for _, _, note in leaves))
    typed = _TYPED.findall(tree)
    # A model has thousands of guards, so all are renamed in one pass.
    texts = [*(code for _, code, _ in leaves), *(source for source, _ in typed), *symbols]
    renamed = iter(guards.in_users_names("\n".join(text.replace("\n", " ") for text in texts)).split("\n"))
    for (kind, _, note), code in zip(leaves, renamed, strict=False):
        _read_leaf(guards, kind, code.strip(), note, objects)
    for (_, name), source in zip(typed, renamed, strict=False):
        guards.values[f"type({source})"] = class_name(name)
    guards.dynamic = dict(zip(renamed, symbols.values(), strict=False))
    guards.live = {guards.in_users_names(source): value for source, value in compilation.values.items()}
    return guards


def split_comment(text: str) -> tuple[str, str]:
    """A guard and torch's comment on it. A string that the guard compares may look like a comment."""
    code, _, note = text.partition("  # ")
    if (" == '" in code or ' == "' in code) and (quoted := _QUOTED.fullmatch(text)):
        return quoted[1], quoted[2] or ""
    return code, note


def class_name(text: str) -> str:
    """`Options` for `<class '__main__.main.<locals>.Options'>`."""
    return text.removesuffix("'>").rpartition("'")[2].rpartition(".")[2]


def device_of(dispatch_keys: str) -> str:
    return dispatch_keys.partition(",")[0].lower()


def _read_leaf(guards: Guards, kind: str, code: str, note: str, objects: Mapping[str, str]) -> None:
    if tensor := _TENSOR.match(code):
        guards.notes[tensor[1]] = note
        guards.values.update((f"{tensor[1]}.{trait}", value) for trait, value in _traits(*tensor.groups()[1:]))
    elif kind == "GLOBAL_STATE":
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            guards.values.update(_global_state(json.loads(code.partition(" against ")[2])))
    elif kind == "DEFAULT_DEVICE":
        guards.values["the default device"] = code.partition(" == ")[2]
    elif identity := _IDENTITY.fullmatch(code):
        of, source, number, shown = identity.groups()
        source = source if of == "obj" else f"type({source})"
        guards.values[f"id({source})"] = number
        if name := objects.get(number) or (of == "obj" and _shown_object(shown or "")):
            guards.objects[source] = name
    elif kind == "LAMBDA_GUARD":
        if re.search(" (<=?|>=?|[=!]=) ", code) and not code.startswith("torch."):
            guards.conditions[code] = note
    elif kind == "DICT_LENGTH" and code.startswith("not "):
        guards.values[f"len({code[4:]})"] = "0"
    elif code.endswith(" is None"):
        guards.values[code.removesuffix(" is None")] = "None"
    elif " == " in code and not code.startswith(("hasattr(", "torch.", "((")):
        source, _, value = code.partition(" == ")
        guards.values[source], guards.value_notes[source] = value, note


def _traits(
    keys: str, dtype: str, index: str, requires_grad: str, sizes: str, strides: str | None
) -> Iterator[tuple[str, str]]:
    yield "dtype", dtype
    yield "device", device_of(keys) + (f":{index}" if index.isdecimal() else "")
    yield "requires_grad", requires_grad
    yield "ndim", str(len(sizes.split(", ")) if sizes else 0)
    for trait, numbers in (("shape[{}]", sizes), ("stride({})", strides or "")):
        yield from ((trait.format(dim), each) for dim, each in enumerate(numbers.split(", ")) if each.isdecimal())


def _global_state(state: dict[str, object]) -> Iterator[tuple[str, str]]:
    for name, value in state.items():
        if name == "autocast_state" and isinstance(value, dict):
            dtypes = [_DTYPES.get(each, "on") for each, on in zip(value["dtype"], value["enabled"], strict=True) if on]
            yield AUTOCAST, dtypes[0] if dtypes else "off"
        elif name == "default_dtype" and isinstance(value, int):
            yield DEFAULT_DTYPE, _DTYPES.get(value, str(value))
        else:
            yield STATE_NAMES.get(name, name), ("on" if value else "off") if isinstance(value, bool) else str(value)


def _shown_object(text: str) -> str | None:
    """torch 2.11 prints the object itself, and later versions only its type."""
    if code := re.match(r'<code object (\S+) at \w+, file ".*?([^/]+)", line (\d+)', text):
        return f"{code[1]} at {code[2]}:{code[3]}"
    member = re.fullmatch(r"<(\w+\.\w+): .*>", text)
    return member[1] if member else None
