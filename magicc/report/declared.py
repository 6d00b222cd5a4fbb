"""What a report keeps of its config, so that it can be judged and drawn without it. It holds no secret."""

from dataclasses import dataclass
from typing import Literal

from magicc.config.records import Config, ContextParallel, Ignore, Mode, Point, Reference, Size


@dataclass(frozen=True)
class Declared:
    model: str
    file: str | None  # the config's
    folder: str
    sizes: tuple[Size, ...] = ()
    where: tuple[str, ...] = ()
    context_parallel: ContextParallel | None = None
    first: Point | None = None
    modes: tuple[Mode, ...] = ("inference",)
    guards: Literal["kept", "dropped"] = "kept"
    ignore: tuple[Ignore, ...] = ()


def declared_in(config: Config) -> Declared:
    place = config.place("")
    return Declared(
        # A command's arguments may hold a token.
        str(config.model) if isinstance(config.model, Reference) else config.model.region or config.model.argv[0],
        place.file if place else None,
        config.folder,
        config.sizes,
        config.where,
        config.context_parallel,
        config.first,
        config.modes,
        config.guards,
        config.ignore,
    )
