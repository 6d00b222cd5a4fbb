"""Put a process in the state that a cache was warmed in. Warming and serving both go through here."""

import os
from pathlib import Path

from magicc.records.pins import Pins
from magicc.torchapi.autotuning import find_results_in_this_cache
from magicc.torchapi.pins import lift_recompile_limit, name_kernels_portably, pin_dynamic_sources
from magicc.torchapi.settings import apply_setting


def use_cache_folder(folder: Path, device: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    # Left to itself, Triton keeps its driver and launchers in the home folder.
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TRITON_CACHE_AUTOTUNING"] = "1"
    if device != "cpu":
        find_results_in_this_cache()


def apply_pins(pins: Pins) -> None:
    for name, value in pins.settings.items():
        apply_setting(name, value)
    pin_dynamic_sources(pins.dynamic)
    lift_recompile_limit(pins.recompile_limit)
    if pins.portable_kernels:
        name_kernels_portably()
