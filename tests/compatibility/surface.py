"""The names that a user's scripts and configs rely on."""

import inspect
import json
from importlib.resources import files

import click

import magicc
from magicc.cli import main


def commands(command=main, words=()):
    """Each command that does work, by its words: `warm`, `cache ls`."""
    if not isinstance(command, click.Group):
        return {" ".join(words): command}
    context = click.Context(command)
    found = {}
    for name in command.list_commands(context):
        found |= commands(command.get_command(context, name), (*words, name))
    return found


def surface():
    schema = json.loads(files("magicc").joinpath("config/schema.json").read_text())
    return {
        "commands": {name: _parameters(command) for name, command in commands().items()},
        "config": dict.fromkeys(sorted(_config_words(schema, schema["definitions"])), True),
        "python": {name: _signature(getattr(magicc, name)) for name in magicc.__all__},
    }


def _parameters(command):
    """Flags by each spelling, and arguments by their place. The names that the code gives them are its own."""
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    found = {f"argument {place}": {"required": each.required} for place, each in enumerate(arguments, 1)}
    for option in command.params:
        if isinstance(option, click.Option):
            facts = {"takes_value": not option.is_flag, "repeats": option.multiple, "required": option.required}
            if isinstance(option.default, int | float | str) and not option.is_flag:
                facts["default"] = option.default
            if isinstance(option.type, click.Choice):
                facts["choices"] = dict.fromkeys(option.type.choices, True)
            found |= dict.fromkeys(option.opts, facts)
    return found


def _config_words(node, definitions, key="", within=()):
    """Each dotted key of the schema, and `key=word` for each word that it may be given."""
    if (name := node.get("$ref", "").rpartition("/")[2]) and name not in within:
        yield from _config_words(definitions[name], definitions, key, (*within, name))
    yield from (f"{key}={word}" for word in node.get("enum", ()))
    for name, child in node.get("properties", {}).items():
        dotted = f"{key}.{name}".lstrip(".")
        yield dotted
        yield from _config_words(child, definitions, dotted, within)
    for child in [*node.get("anyOf", ()), *node.get("allOf", ()), node.get("items"), node.get("additionalProperties")]:
        if isinstance(child, dict):
            yield from _config_words(child, definitions, key, within)


def _signature(function):
    found = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = found[parameter.name] = {"kind": parameter.kind.name}
        if parameter.kind < parameter.VAR_POSITIONAL:
            facts["place"] = place
        if parameter.default is not parameter.empty:
            facts["default"] = repr(parameter.default)
    return found
