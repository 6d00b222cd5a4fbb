"""The schema for editors names what the parser accepts."""

import dataclasses
import json
from importlib.resources import files

import pytest

from magicc.config import inputs, load, model, running, sizes
from magicc.config.records import Config

SCHEMA = json.loads(files("magicc.config").joinpath("schema.json").read_text())
KEYS, DEFINITIONS = SCHEMA["properties"], SCHEMA["definitions"]
NOT_KEYS = {"folder", "places", "is_program", "edits"}


@pytest.mark.parametrize(
    ("published", "parsed"),
    [
        (KEYS, load.KEYS),
        (KEYS, {field.name for field in dataclasses.fields(Config)} - NOT_KEYS | {"command", "program"}),
        (DEFINITIONS["program"]["properties"], model.PROGRAM_KEYS),
        (DEFINITIONS["ignore"]["properties"], running.IGNORE_KEYS),
        (KEYS["context_parallel"]["properties"], sizes.PARALLEL_KEYS),
        (KEYS["context_parallel"]["properties"]["split"]["enum"], sizes.SPLITS),
        (KEYS["tolerance"]["properties"], running.TOLERANCE_KEYS),
        (KEYS["modes"]["anyOf"][0]["enum"], running.MODES),
        (DEFINITIONS["steps"]["properties"], sizes.RANGE_KEYS),
        (DEFINITIONS["tensor"]["properties"], inputs.TENSOR_KEYS),
        (DEFINITIONS["compile"]["properties"], running.KEYWORDS),
        (DEFINITIONS["compile"]["properties"]["mode"]["enum"], running.COMPILE_MODES),
        (DEFINITIONS["dtype"]["anyOf"][0]["enum"], [*inputs.DTYPES, *inputs.ALIASES]),
    ],
)
def test_names(published, parsed):
    assert set(published) == set(parsed)


def test_defaults():
    for name, key in KEYS.items():
        if "default" in key:
            assert key["default"] == getattr(Config, name)
