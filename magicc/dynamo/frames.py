"""See each frame that Dynamo compiles, with all its guards.

No public hook exists. `CheckFunctionManager` runs after the backend, so it sees the guards that the backend added.
"""

import ast
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import torch

from magicc.dynamo import places
from magicc.dynamo.guard_kinds import Source, SourceGuard, source_guards
from magicc.dynamo.naming import FrameName, name_frame
from magicc.dynamo.patches import Around, Patch, Safely, directly
from magicc.dynamo.portable import listeners
from magicc.dynamo.symbols import as_first_seen, print_symbolic, symbolic_expression
from magicc.location import Location

_overruled: list[bool] = []
_BOTH_BOUNDS = re.compile(r"(?P<lower>-?\d+ <= (.+)) and (?P<upper>\2 <= -?\d+)")
_ABSENT = object()


@dataclass(frozen=True)
class ShapeGuard:
    code: str  # Python, over sources
    remark: str  # torch's account of where it came from
    location: Location | None
    is_assert: bool = False


class CompiledFrame:
    """A view of Dynamo's state at the end of a compile, valid only during the callback."""

    def __init__(
        self,
        code: CodeType,
        output: Any,
        builder: Any,
        kept: list[Any],
        described: list[tuple[str, str]],
        referred: Sequence[Any] = (),
    ) -> None:
        """`described` is each shape guard with torch's remark on it, and `referred` the sources that they name."""
        self.code = code
        self.scope: dict[str, Any] = output.local_scope
        self.name = name_frame(code, self.scope)
        self.graph_names = [name for name in output.installed_globals if name.startswith("__compiled_fn")]
        self.has_graph = bool(self.graph_names)
        self.keeps_every_guard = len(kept) >= len(output.guards)
        kinds = {guard.create_fn_name() for guard in output.guards} & {"SHAPE_ENV", "TENSOR_MATCH"}
        self.guarded = kinds <= {guard.create_fn_name() for guard in kept} and not any(_overruled)
        self.graph: torch.fx.Graph = output.graph
        self._output = output
        self._shape_env = output.shape_env
        self._builder = builder
        self._described = described
        self._referred = referred
        numbers = dict(self._tracked_numbers())
        self._first_seen = {source: as_first_seen(number) for source, number in numbers.items()}
        self._symbols = {source: symbolic_expression(number) for source, number in numbers.items()}
        # A symbol belongs to the source that it was made for, even after a guard has equated others with it.
        self._sources: dict[Any, str] = {}
        for expression_of in (as_first_seen, symbolic_expression):
            for source, number in numbers.items():
                self._sources.setdefault(expression_of(number), source)

    def wrap_graph(self, wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> None:
        """Make the frame's bytecode call `wrap(name, graph)` in place of its graph."""
        for name in self.graph_names:
            self._output.global_scope[name] = wrap(name, self._output.global_scope[name])

    def symbolic_sources(self) -> set[str]:
        return set(self._symbols)

    def source_scope(self) -> dict[str, Any]:
        """The globals in which a source's name can be evaluated, given the frame's locals as `L`."""
        return {**Patch.GUARD_HELPERS.find()(), "G": self._output.global_scope}

    def source(self, code: str) -> Source | None:
        """The source that a shape guard or `over_sources` prints as `code`."""
        found = self._printed.get(code)
        return None if found is None else Source(found, self._builder.get)

    @cached_property
    def _printed(self) -> dict[str, Any]:
        from torch._dynamo.source import TensorProperty, TensorPropertySource

        sources = [*self._referred, *(each for group in self._shape_env.var_to_sources.values() for each in group)]
        for tracked in self._shape_env.tracked_fakes or ():
            sources.append(tracked.source)
            for dim in range(tracked.fake.dim() if isinstance(tracked.fake, torch.Tensor) else 0):
                traits = (TensorProperty.SIZE, TensorProperty.STRIDE)
                sources += [TensorPropertySource(tracked.source, trait, dim) for trait in traits]
        printed = {}
        for source in sources:
            with suppress(SyntaxError):  # a symbol that no input has
                printed[ast.unparse(ast.parse(source.name, mode="eval"))] = source
        return printed

    def graph_break(self) -> str | None:
        reason = self._output.compile_subgraph_reason
        if reason is None or not reason.graph_break:
            return None
        return str(places.in_stack(reason.user_stack) or self.name.name)

    def break_reason(self) -> str:
        """torch's account of `graph_break`."""
        return str(self._output.compile_subgraph_reason.reason)

    def last_line(self) -> Location | None:
        lines = (places.in_text(node.meta.get("stack_trace")) for node in reversed(self.graph.nodes))
        return next(filter(None, lines), None)

    def source_guards(self) -> Iterator[SourceGuard]:
        def locate(stack: Any) -> Location | None:
            return self.name.outside_wrappers(places.in_stack(stack))

        return source_guards(self._output, self._builder.get, locate)

    def written_state(self) -> Iterator[tuple[Source, str | None]]:
        return written_state(self._output, self._builder.get)

    def shape_guards(self) -> Iterator[ShapeGuard]:
        for code, remark in self._described:
            if bounds := _BOTH_BOUNDS.fullmatch(code):
                # A symbol's range comes as one guard, though each end has its own cause.
                lower, _, upper = remark.rpartition(" and <<")
                yield ShapeGuard(bounds["lower"], lower or remark, places.in_text(lower))
                yield ShapeGuard(bounds["upper"], "", places.in_text(f"<<{upper}" if lower else None))
            else:
                yield ShapeGuard(code, remark, places.in_text(remark) or self._equated_at(code))
        for asserts in self._shape_env.deferred_runtime_asserts.values():
            for check in asserts:
                # One that reads tensor values has no source, and no size can break it.
                if (asserted := self.over_sources(self._shape_env.replace(check.expr))) is not None:
                    yield ShapeGuard(asserted, "", self._assert_location(check), is_assert=True)

    def symbol(self, source: str) -> str | None:
        return str(self._symbols[source]) if source in self._symbols else None

    def ranges(self) -> dict[str, str]:
        known = self._shape_env.var_to_range
        return {
            str(symbol): f"{known[symbol].lower}..{known[symbol].upper}".replace("int_oo", "inf")
            for symbol in self._sources
            if symbol in known
        }

    def specialized_at(self, source: str) -> Location | None:
        """Where the source's symbol was replaced by a number, if it ever had a symbol."""
        symbol = self._shape_env.source_to_var.get(source)
        for _ in self._shape_env.replacements:
            if found := places.in_text(str(self._shape_env.replacements_slocs.get(symbol))):
                return found
            symbol = self._shape_env.replacements.get(symbol)
        return None

    def returned_sizes(self) -> Iterator[str]:
        for result in self.graph.find_nodes(op="output"):
            for node in result.all_input_nodes:
                value = node.meta.get("example_value")
                for number in value.shape if isinstance(value, torch.Tensor) else [value]:
                    expression = symbolic_expression(number)
                    if expression is not None and (code := self.over_sources(expression)):
                        yield code

    def over_sources(self, expression: Any) -> str | None:
        """A sympy expression as Python over sources, or None if a symbol in it has no source."""
        with suppress(KeyError, IndexError):
            return print_symbolic(
                expression,
                lambda symbol: self._sources.get(symbol) or self._shape_env.var_to_sources[symbol][0].name,
            )
        return None

    def _tracked_numbers(self) -> Iterator[tuple[str, Any]]:
        for tracked in self._shape_env.tracked_fakes or ():
            name, fake = tracked.source.name, tracked.fake
            numbers = {name: fake}
            if isinstance(fake, torch.Tensor) and fake.layout == torch.strided and not fake.is_nested:
                numbers = {f"{name}.size()[{dim}]": size for dim, size in enumerate(fake.shape)}
                numbers |= {f"{name}.stride()[{dim}]": stride for dim, stride in enumerate(fake.stride())}
            for source, number in numbers.items():
                if symbolic_expression(number) is not None:
                    yield source, number

    def _equated_at(self, code: str) -> Location | None:
        """torch does not say where an unbacked symbol was replaced, but it knows."""
        replaced = self._shape_env.replacements_slocs
        remarks = (str(replaced.get(symbol)) for source, symbol in self._first_seen.items() if source in code)
        return next(filter(None, map(places.in_text, remarks)), None) if " == " in code else None

    def _assert_location(self, check: Any) -> Location | None:
        """An assert keeps only torch's own stack, but its node in the graph has the user's."""
        for node in self.graph.nodes:
            if "_assert_scalar" in str(node.target) and str(check.expr) in str(node.args[1:]):
                return places.in_text(node.meta.get("stack_trace"))
        return None


def watch_frames(
    on_frame: Callable[[CompiledFrame], None], *, drop_guards: bool = False, safely: Safely | None = None
) -> None:
    """Call `on_frame` after each compile. With `drop_guards`, every graph is then reused unchecked."""
    attempt = safely or directly
    codes: list[CodeType] = []
    described: list[tuple[str, str]] = []
    referred: list[Any] = []

    def build(original: Around, manager: Any, code: CodeType, *args: Any, **kwargs: Any) -> None:
        codes.append(code)
        described.clear()
        referred.clear()
        try:
            original(manager, code, *args, **kwargs)
        finally:
            codes.pop()

    def produce(original: Around, *args: Any, **kwargs: Any) -> Any:
        printed = original(*args, **kwargs)
        if codes:
            attempt(describe, printed)
        return printed

    def describe(printed: Sequence[Any]) -> None:
        plain, verbose = printed[0].exprs, printed[1].exprs
        described[:] = [(code, text.partition("  # ")[2]) for code, text in zip(plain, verbose, strict=True)]

    def refer(original: Around, printer: Any, source: Any) -> Any:
        if codes:
            referred.append(source)
        return original(printer, source)

    def finish(original: Around, manager: Any, builder: Any, kept: list[Any], *args: Any, **kwargs: Any) -> None:
        original(manager, builder, kept, *args, **kwargs)
        attempt(read, manager, builder, kept)

    def read(manager: Any, builder: Any, kept: list[Any]) -> None:
        # `aot_compile` rebuilds guards from a stored copy, which has no graph or symbols to read.
        if hasattr(manager.output_graph, "installed_globals"):
            on_frame(CompiledFrame(codes[-1], manager.output_graph, builder, kept, list(described), list(referred)))

    Patch.CLEAR_EFFECTS.listen(_keep_side_effects, safely)
    if drop_guards:
        Patch.BUILD_GUARDS.listen(_build_no_guards, safely)
    Patch.BUILD_GUARDS.listen(build, safely)
    Patch.SHAPE_GUARDS.listen(produce, safely)
    Patch.PRINT_SOURCE.listen(refer, safely)
    Patch.FINISH_GUARDS.listen(finish, safely)


def keep_every_guard() -> None:
    """Overrule the program's `guard_filter_fn`. A frame that had one still reads as unguarded."""

    def build(original: Around, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(Patch.BUILD_GUARDS.find()).bind(*args, **kwargs)
        _overruled[:] = [call.arguments.pop("guard_filter_fn", None) is not None]
        original(*call.args, **call.kwargs)

    Patch.BUILD_GUARDS.listen(build)


def _build_no_guards(original: Around, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(Patch.BUILD_GUARDS.find()).bind(*args, **kwargs)
    call.arguments["guard_filter_fn"] = lambda guards: [False] * len(guards)
    original(*call.args, **call.kwargs)


def watch_graph_runs(
    on_run: Callable[[str], object],
    on_unguarded: Callable[[str], object] | None = None,
    on_entry: Callable[[str, FrameType], object] | None = None,
) -> None:
    """Call `on_run` with the frame's name whenever a compiled graph runs: the only sure sign of no fall-back.

    `on_unguarded` hears of it too if the caller ran Dynamo's bytecode itself, as MagiCompiler and vLLM do.
    Where the first bundles have another name for the frame, `on_run` is called with that too.
    `on_entry` gets the graph's own name, one of `CompiledFrame.graph_names`, and the Python frame that calls it.
    """

    def install(original: Around, output: Any, name: str, value: Any) -> None:
        frame = name_frame(output.traced_code[0], output.local_scope)
        original(output, name, watched(frame, name, value) if name.startswith("__compiled_fn") else value)

    def watched(frame: FrameName, name: str, value: Callable[..., Any]) -> Any:
        names = dict.fromkeys([frame.name, frame.code_name])

        def graph(*args: Any, **kwargs: Any) -> Any:
            for each in names:
                on_run(each)
            if on_unguarded and not _is_under_dynamo(sys._getframe(2)):
                on_unguarded(frame.name)
            if on_entry:
                on_entry(name, sys._getframe(2))
            return value(*args, **kwargs)

        return torch.compiler.disable(graph)

    Patch.INSTALL_GRAPH.listen(install)
    listeners.around_graph.append(watched)


def caller_of_graph(name: str) -> FrameType:
    """From inside a graph's wrapper, the rewritten frame that called it. Other wrappers may lie between."""
    return next(frame for frame, _ in traceback.walk_stack(sys._getframe()) if name in frame.f_code.co_names)


def _is_under_dynamo(frame: FrameType | None) -> bool:
    """Whether the nearest of torch's wrappers is that of `compile`, as opposed to that of `disable`, or none."""
    while frame and not frame.f_code.co_filename.endswith("_dynamo/eval_frame.py"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "compile_wrapper"


def _keep_side_effects(original: Around, effects: Any) -> None:
    """Dynamo forgets which objects a trace changed before it builds the guards."""
    existing = [each for each in effects.id_to_variable.values() if each.source and not _is_new(each)]
    vars(effects).setdefault("changed_objects", []).extend(filter(effects.is_modified, existing))
    original(effects)


def _is_new(variable: Any) -> bool:
    return type(variable.mutation_type).__name__.endswith("New")


def written_state(output: Any, evaluate: Callable[[Any], Any]) -> Iterator[tuple[Source, str | None]]:
    """Each existing object that gets another value under a name. The name is None if it has no names, as a list."""
    effects = output.side_effects
    for variable in vars(effects).get("changed_objects", ()):
        try:
            source = Source(_named(variable.source), evaluate)
        except NotImplementedError:  # a source without a name, which no guard can read
            continue
        stored = effects.store_attr_mutations.get(variable, {})
        if not stored and isinstance(items := getattr(variable, "items", None), dict):
            stored = {key.vt.as_python_constant(): new for key, new in items.items() if key.vt.is_python_constant()}
            yield from ((source, str(name)) for name in source.value.keys() - stored.keys())
        elif not stored:
            yield source, None
        for name, new in stored.items():
            if not _is_same(_current(source, name), new, evaluate):
                yield source, None if name == "cell_contents" else str(name)


def _named(source: Any) -> Any:
    from torch._dynamo.source import LocalCellSource, LocalSource

    return LocalSource(source.local_name) if isinstance(source, LocalCellSource) else source


def _current(source: Source, name: Any) -> Any:
    try:
        owner = source.value
        return owner[name] if isinstance(owner, dict) else getattr(owner, name)
    except Exception:  # a global's source names the value itself, and a property may raise anything
        return _ABSENT


def _is_same(current: Any, new: Any, evaluate: Callable[[Any], Any]) -> bool:
    """Code often sets a flag and restores it."""
    try:
        if new.source is not None:
            return evaluate(new.source) is current
        value = new.as_python_constant()
        return type(value) is type(current) and bool(value == current)
    except Exception:  # not a constant
        return False
