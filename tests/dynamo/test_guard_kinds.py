"""The contract with torch: magicc knows each kind of guard, and the keywords that it reads them by."""

import inspect

from torch._dynamo.guards import GuardBuilder
from torch._guards import GuardEnvExpr

from magicc.dynamo.guard_kinds import KINDS

BUILDERS = {name: member for name, member in vars(GuardBuilder).items() if name.isupper() and callable(member)}


def test_every_kind_of_guard_in_this_torch_has_a_reading():
    kinds = BUILDERS.keys() | {each.__name__ for each in GuardEnvExpr.__subclasses__()}
    assert {"TENSOR_MATCH", "StorageOverlap"} <= kinds
    assert kinds - KINDS.keys() == set()


def test_operands_go_by_torchs_keywords():
    operands = {name: KINDS[name].operand for name in BUILDERS if KINDS[name].operand} | {"DUPLICATE_INPUT": "source_b"}
    if list(inspect.signature(BUILDERS["HASATTR"]).parameters) == ["self", "guard"]:
        del operands["HASATTR"]  # torch 2.11 has the attribute in the source
    assert {
        name for name, word in operands.items() if word not in inspect.signature(BUILDERS[name]).parameters
    } == set()
