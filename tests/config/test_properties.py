import json

from hypothesis import given, settings
from hypothesis import strategies as st

from magicc.config.dump import to_document
from magicc.config.load import from_document
from magicc.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None)

words = st.sampled_from(["on", "null", "010", "1e3", "", " a ", "n", "é"])
floats = st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | floats | words
data = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=4)
counts = st.integers(0, 2**62)
sizes = (
    counts
    | st.lists(counts, min_size=1, max_size=3)
    | st.builds("{}..{}".format, st.integers(0, 9), st.integers(9, 2**62))
    | st.fixed_dictionaries({"min": st.integers(0, 9), "max": st.integers(9, 99), "step": st.integers(1, 99)})
)
lengths = st.integers(0, 99) | st.sampled_from(["n", "on", "2*n+1k", "max(n, a)//2", "a if n>1 else 0"])
tensors = st.one_of(
    st.fixed_dictionaries(
        {"shape": st.lists(lengths, min_size=1, max_size=3)},
        optional={"dtype": st.just("fp16"), "unbacked": st.just(-1), "dynamic": st.just([0]), **content},
    )
    for content in (
        {"values": st.sampled_from(["0..n-1", "-5..5"])},
        {"fill": lengths | floats | st.booleans() | st.just("-inf"), "requires_grad": st.booleans()},
    )
)
keywords = st.sampled_from(["z", "values", "a", "no"])
inputs = st.recursive(
    tensors | lengths | st.none() | floats | st.fixed_dictionaries({"constant": scalars}),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keywords, inner),
    max_leaves=4,
)
documents = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["net.py:build", "pkg.nets:build"]),
        "sizes": st.fixed_dictionaries({"on": sizes, "n": sizes, "a": sizes}),
        "inputs": st.just("net.py:inputs") | st.lists(inputs, max_size=2) | st.dictionaries(keywords, inputs),
    },
    optional={
        "model_args": st.dictionaries(words, data, max_size=2),
        "dtype": st.just("bf16"),
        "where": st.sampled_from([True, "n>0", ["not n", "0<=a<n or on==1"]]),
        "context_parallel": st.just({"sizes": [4, 1], "over": ["n", "a"]}),
        "compile": st.booleans() | st.fixed_dictionaries({"options": st.dictionaries(words, scalars)}),
        "settings": st.fixed_dictionaries({"torch.a.b": data}),
        "env": st.fixed_dictionaries({"A": words | st.integers()}),
        "tolerance": st.fixed_dictionaries({}, optional={"atol": st.floats(0, 1)}),
    },
)


def assert_survives_storage(config, folder):
    document = to_document(config)
    stored = json.dumps(document, allow_nan=False)
    assert json.loads(stored) == document
    again = from_document(json.loads(stored), folder, "manifest.json")
    assert again == config
    # Equality of dicts ignores order, and takes 1, 1.0 and True for the same.
    assert json.dumps(to_document(again)) == stored


@settings(seeded, max_examples=80)
@given(documents)
def test_a_config_survives_storage(folder, document):
    config = from_document(document, folder, "test")
    assert [size.name for size in config.sizes] == list(document["sizes"])
    if isinstance(document["inputs"], dict):
        assert list(to_document(config)["inputs"]) == list(document["inputs"])
    assert_survives_storage(config, folder)


def test_every_key_survives_storage(load, full, folder):
    assert_survives_storage(load(full), folder)


def test_a_stored_config_takes_overrides(load, full, folder):
    overrides = ["sizes.video=0..200", "inputs.0.dtype=half"]
    assert from_document(to_document(load(full)), folder, "x", overrides) == load(full, *overrides)


PIECES = [
    *(bytes([byte]) for byte in b"[]{}:,-?&*!|>'\"#%@\\\t\r\n .0\x00\xff"),
    *b'null ~ .. <<: &a *a !!binary !%ff --- .nan 1e999 4k "\\ud800" "\\0" \xef\xbb\xbf \xc2\x85'.split(),
    b"9" * 5000,
]


def mangle(data: bytes, random) -> bytes:
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        piece = random.choice([b"", random.choice(PIECES), random.choice(data.split() or [b""])])
        data = data[:at] + piece + data[at + random.choice([0, 1, 3, 12]) :]
    return data


@settings(seeded, max_examples=400)
@given(st.randoms(use_true_random=True), st.booleans())
def test_mangled_input_loads_or_is_explained(load, full, folder, random, in_flag):
    try:
        if in_flag:
            flag = random.choice([b"inputs.0.shape=[video, 2]", b"sizes.text=0..9", b"env.A={}", b"where.0=1<2"])
            config = load(full, mangle(flag, random).decode(errors="surrogateescape"))
        else:
            config = load(mangle(full.encode(), random))
    except InputError as error:
        assert error.code == "config"
        assert error.hint
        assert error.location.line or (in_flag and error.location.file.startswith("--set "))
        assert len(error.message) < 500
    else:
        assert_survives_storage(config, folder)
