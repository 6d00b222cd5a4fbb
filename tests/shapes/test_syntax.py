import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from magicc.shapes.expr import ExpressionError, evaluate, holds, names_in, parse

NAMES = ("a", "video")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

OPERATORS = st.sampled_from(["+", "-", "*", "==", "!=", "<", "<=", ">", ">=", "and", "or"])
expressions = st.recursive(
    st.sampled_from(NAMES) | st.integers(0, 99).map(str),
    lambda inner: st.one_of(
        st.builds("({}  {} {})".format, inner, OPERATORS, inner),
        st.builds("({}{}{})".format, inner, st.sampled_from(["//", "%"]), st.sampled_from(["3", "-4"])),
        st.builds("{}({},{})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("({}({}))".format, st.sampled_from(["abs", "-", "not", "a**2+"]), inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
    ),
    max_leaves=6,
)
WORDS = "a video b 0 2 1.5 'x' ( ) [ ] , . : + - * ** / // % < = == << & not if else in min floor"


@seeded
@given(expressions, st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 2**62))))
def test_canonical_text_is_stable_and_means_what_python_means(text, point):
    canonical = parse(text, NAMES)
    assert parse(canonical, NAMES) == canonical
    assert evaluate(canonical, point) == eval(text, {}, point)
    assert names_in(canonical) <= set(NAMES)


@seeded
@given(st.lists(st.sampled_from(WORDS.split()), max_size=7).map(" ".join) | st.text("a1(.\\\0\n#é", max_size=6))
def test_any_text_is_refused_or_gives_an_integer(text):
    try:
        value = evaluate(parse(text, NAMES), {"a": 3, "video": 5})
    except (ExpressionError, ZeroDivisionError):
        return
    assert isinstance(value, int)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "a.real",
            "a[0]",
            "len(a)",
            "floor(a)",
            "min(a)",
            "abs(a, a)",
            "min(a, 1, key=a)",
            "min",
            "(a := 1)",
        ),
        *("lambda: 1", "'a'", "1.5", "a / 2", "a // 0", "a << 1", "a & 1", "a is 1", "a, a", ""),
        *("2 ** a", "a ** -1", "a ** 65", "(a ** 2) ** 2"),
        pytest.param("1" * 1001, id="long"),
    ],
)
def test_refused(text):
    with pytest.raises(ExpressionError):
        parse(text, NAMES)


def test_a_misspelt_size_gets_a_suggestion():
    with pytest.raises(ExpressionError) as caught:
        parse("vidoe + 1", NAMES)
    assert caught.value.hint == "did you mean `video`?"


def test_a_condition_that_cannot_be_computed_does_not_hold():
    assert not holds("4 % a == 0", {"a": 0})
