"""The comparison with a golden file can fail, and passes only what may change."""

import pytest
from compatibility.comparison import differences, pinned

REPORT = {
    "ok": True,
    "graphs": 2,
    "seconds": 1.5,
    "best": None,
    "notes": ["a note"],
    "findings": [{"code": "range", "message": "words", "witness": {"rows": 9}}],
    "misses": [{"reason": "size"}],
}
FINDING = REPORT["findings"][0]


@pytest.mark.parametrize(
    "change",
    [
        {"ok": False},
        {"ok": 1},
        {"graphs": 3},
        {"graphs": "2"},
        {"seconds": "1.5"},
        {"best": "a remedy"},
        {"notes": "a note"},
        {"findings": []},
        {"findings": [FINDING, FINDING]},
        {"findings": [FINDING | {"code": "zero-one"}]},
        {"findings": [FINDING | {"message": None}]},
        {"findings": [FINDING | {"witness": {"rows": 10}}]},
        {"findings": [FINDING | {"witness": None}]},
        {"misses": [{"reason": "stride"}]},
    ],
    ids=str,
)
def test_a_changed_value_is_one_difference(change):
    assert len(differences(pinned(REPORT), REPORT | change)) == 1


@pytest.mark.parametrize("field", REPORT)
def test_a_field_may_not_go(field):
    rest = {name: value for name, value in REPORT.items() if name != field}
    assert differences(pinned(REPORT, anything=["best"]), rest) == [f".{field} is gone"]


def test_wording_times_and_new_fields_may_change():
    later = REPORT | {"seconds": 9, "notes": [], "new": 1, "findings": [FINDING | {"message": "others", "new": 1}]}
    assert differences(pinned(REPORT), later) == []
