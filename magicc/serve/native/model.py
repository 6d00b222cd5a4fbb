"""Choose the native package for each call of a model, or say why there is none."""

import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch

from magicc.dynamo.modules import is_autocast_on, is_transformed, is_under_dispatch_mode, never_traced
from magicc.dynamo.package_runner import PackageRunner
from magicc.errors import CannotRunError
from magicc.serve.native.checks import class_named, make_selector, rebuild
from magicc.serve.native.records import Index, Package, PackagePart
from magicc.serve.native.state import Binding, ModelGuards

_NAMED_DIFFERENCES = 4
# Gives what serves a request that no package covers, and its name for the warning.
Fallback = Callable[[], tuple[Callable[..., Any], str]]


class _Graph:
    def __init__(self, package: Package, folder: Path, model: Any, device: torch.device) -> None:
        self.package = package
        self.binding = Binding(model, package, device)
        self.guards = ModelGuards(model, package)
        self.select = make_selector(package, model, device)
        self.find_class = cache(lambda name: class_named(name, model))
        self._runner = PackageRunner(str(folder / package.file), device)

    def run(self, inputs: list[torch.Tensor]) -> Any:
        return rebuild(self.package.output, iter(self._runner(inputs)), self.find_class)


class NativeModel:
    """Runs a request on the first package whose conditions it meets."""

    def __init__(self, model: Any, index: Index, folder: Path, device: str, fallback: Fallback | None) -> None:
        """Without a `fallback`, a request that no package covers raises."""
        self._model = model
        self._device = torch.device(device)
        self._dtype = torch.get_default_dtype()
        self._fallback = fallback
        self._other: tuple[Callable[..., Any], str] | None = None
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._graphs = [_Graph(package, folder, model, self._device) for package in index.packages]
        differences = dict.fromkeys(each for graph in self._graphs for each in self._differences(graph))
        if differences:
            more = len(differences) - _NAMED_DIFFERENCES
            raise CannotRunError(
                "other-model",
                f"the native graphs were built for another model: {'; '.join(list(differences)[:_NAMED_DIFFERENCES])}"
                + (f"; and {more} more" if more > 0 else ""),
                hint="pass the model as the config builds it, already on its device, or warm a bundle for this one",
            )

    @never_traced  # `generate` may give the model to torch.compile
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        chosen = self.choose(args, kwargs)
        if isinstance(chosen, str):
            return self._uncovered(chosen)(*args, **kwargs)
        return chosen[0].run(chosen[1])

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_model"), name)

    def __reduce__(self) -> Any:
        raise TypeError("native graphs cannot be copied or pickled: copy the model, and pass that to magicc.load")

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Graph, list[torch.Tensor]] | str:
        """The graph for a request with its inputs, or why there is none. This is all of a call but the graph."""
        if torch.is_grad_enabled():
            return "grad mode is on; call it under torch.no_grad()"
        if is_autocast_on():
            return "autocast is on"
        if is_transformed():
            return "it is inside a torch.func transform"
        if is_under_dispatch_mode():
            return "a TorchDispatchMode is active"
        if torch.get_default_dtype() is not self._dtype:
            return "the default dtype has changed"
        reasons = []
        for graph in self._graphs:
            inputs = graph.select(args, kwargs)
            if isinstance(inputs, str) and len(args) != len(graph.package.args.items):
                inputs = graph.select(*self._as_exported(graph.package, args, kwargs))
            if isinstance(inputs, str):
                reasons.append(inputs)
                continue
            binding = graph.binding
            if not binding.is_current():
                binding = graph.binding = Binding(self._model, graph.package, self._device)
            if binding.differences or binding.training:
                return [*binding.differences, *binding.training][0]
            return graph.guards.difference() or (graph, binding.tensors + inputs)
        return reasons[0]

    def _as_exported(self, package: Package, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The same call, with as many arguments given by position as the package expects."""
        function = self._model.forward if isinstance(self._model, torch.nn.Module) else self._model
        try:
            parameters = inspect.signature(function).parameters.values()
            names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
            named = dict(**dict(zip(names[: len(args)], args, strict=True)), **kwargs)
            return tuple(named.pop(name) for name in names[: len(package.args.items)]), named
        except (TypeError, ValueError, KeyError):
            return args, kwargs

    def _differences(self, graph: _Graph) -> Iterator[str]:
        yield from graph.binding.differences or filter(None, [graph.guards.difference_at_load()])
        for name in _classes(graph.package.output):
            if graph.find_class(name) is None:
                yield f"its output's class {name} is not imported"

    def _uncovered(self, reason: str) -> Callable[..., Any]:
        if self._fallback is None:
            raise CannotRunError(
                "uncovered", f"no native graph covers this request: {reason}", hint="widen the range and warm again"
            )
        with self._lock:
            self._other = self._other or self._fallback()
            is_new = reason not in self._warned
            self._warned.add(reason)
        if is_new:
            message = f"no native graph covers this request, so it runs {self._other[1]}: {reason}"
            is_module = isinstance(self._model, torch.nn.Module)
            warnings.warn(message, RuntimeWarning, stacklevel=5 if is_module else 3)
        return self._other[0]


def _classes(part: PackagePart) -> Iterator[str]:
    if part.kind == "object":
        yield part.value
    for item in part.items:
        yield from _classes(item)
