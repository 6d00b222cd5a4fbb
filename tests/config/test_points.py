import pytest

from magicc.config.expressions import parse_point
from magicc.errors import InputError
from magicc.location import Location


@pytest.mark.parametrize(
    "text",
    [
        "text=77,audio=8,video=1024",
        "video=1k audio=8 text=77",
        " video = 1_024 , audio=8, text=77, cp=2,",
        "{video: 1024, audio: 8, text: 77}",
    ],
)
def test_a_point_is_completed_and_ordered(load, full, text):
    point = parse_point(text, load(full), "--first")
    assert list(point.items()) == [("video", 1024), ("audio", 8), ("text", 77), ("cp", 2), ("rank", 0)]


def test_a_size_with_one_value_may_be_left_out(load, small):
    assert parse_point("n=3", load(small("")), "--first") == {"n": 3, "m": 2}


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "no value for `video`, `audio`, `text`"),
        ("video", "NAME=VALUE"),
        ("video=1,video=2", "twice"),
        ("vidoe=1", "did you mean `video`"),
        ("video=1,024,audio=0,text=0", "`1,024`"),
        ("video=64,audio=9,text=0", "such as 8"),
        ("video=64,audio=0,text=1", "one of 0, 77, 256"),
        ("video=64,audio=0,text=0,cp=3", "one of 2, 4"),
        ("video=64,audio=0,text=0,cp=4,rank=4", "0..3"),
        ("video=1,audio=0,text=0", "does not satisfy"),
    ],
)
def test_mistakes(load, full, text, part):
    with pytest.raises(InputError) as caught:
        parse_point(text, load(full), "--against")
    assert caught.value.location == Location(f"--against {text}")
    assert part in str(caught.value)
