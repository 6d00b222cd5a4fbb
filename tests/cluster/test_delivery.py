from types import SimpleNamespace

from magicc.cluster.terminal import show_delivery
from magicc.report.records import Check, ValidateReport
from magicc.report.terminal import console


def test_a_validation_by_shapes_alone_does_not_read_as_a_match_of_values(capsys):
    checks = tuple(Check({"n": n}, "inference", "planned", "smallest first", "hit", compared=n > 2) for n in (2, 3))
    validation = ValidateReport(command="validate", bundle="bundle", checks=checks)
    show_delivery(console(), SimpleNamespace(validation=validation, kinds=(), remote=None))
    printed = " ".join(capsys.readouterr().out.split())
    assert printed == "validated 2 of 2 requests compiled nothing and matched eager (1 in shape and dtype only)"
