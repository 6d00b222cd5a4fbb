"""A draft must load, declare every recorded call, and make that call's arguments again."""

import dataclasses
import importlib
import sys
from collections import OrderedDict, namedtuple
from dataclasses import replace

import pytest
import torch
from recorded import call, record, region

from magicc.agent.recorder.forms import keys_of
from magicc.agent.worker.inputs import Arguments, Inputs
from magicc.config.load import load_config
from magicc.config.records import Command, ContextParallel, Reference, Size
from magicc.errors import InputError
from magicc.shapes.range import Range
from magicc.starter.init import init_from

LENGTHS = (5, 12, 7, 9)


@pytest.fixture
def drafted(tmp_path):
    def draft(calls=None, target=None, **options):
        if calls is not None:
            record(tmp_path / "recording", calls, target, **options)
        report = init_from(tmp_path / "draft", tmp_path / "recording")
        return load_config(tmp_path / "draft"), report

    return draft


def outline(args, kwargs):
    numbers = []
    return keys_of([tuple(args), kwargs], numbers, {}), tuple(numbers)


def every_request(config, first=None):
    declared, inputs = Range(config), Inputs(config, "cpu", first and Arguments(*first))
    return [inputs.make(declared.local_sizes(point), 0) for point in declared]


def assert_declares(config, calls):
    made = {outline(each.args, each.kwargs) for each in every_request(config, calls[0])}
    assert {outline(*each) for each in calls} <= made


def test_a_packed_sequence_is_the_sum_of_its_counts(drafted):
    calls = [call(torch.randn(sum(c), 16), c) for c in ([8, 0, 0], [3, 2, 2], [5, 4, 1], [2, 1, 4], [6, 3, 3])]
    config, report = drafted(calls, lambda x, counts: None)
    assert report.drafted.relations == ("x.shape[0] == counts_0 + counts_1 + counts_2",)
    assert config.sizes == (Size("counts_0", 2, 8), Size("counts_1", 0, 4), Size("counts_2", 0, 4))
    assert config.where == ("counts_0 + counts_1 + counts_2 >= 7", "counts_0 + counts_1 + counts_2 <= 12")
    assert config.model == Command(("python", "serve.py"), "..", "step")
    assert (config.threads, config.modes, config.device) == (torch.get_num_threads(), ("inference",), "cpu")
    assert_declares(config, calls)


Pair = namedtuple("Pair", "x n")


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float = 0.5


def marked(n, mark):
    mark(x := torch.randn(n, 4), 0)
    return call(x)


ARGUMENTS = {
    "keywords": lambda n: call(x=torch.randn(2, n).bfloat16(), how="mean", eps=1e-5, mask=None, on=True),
    "both kinds": lambda n: call(torch.randn(n, 4), mask=torch.ones(n, dtype=torch.bool)),
    "nested": lambda n: call({"a": [torch.randn(n), n + 1], "b": (torch.randn(2 * n), -n)}),
    "a keyword called shape": lambda n: call(shape=[n, 3], dtype=torch.float16, device=torch.device("cpu")),
    "a torch.Size": lambda n: call(x := torch.randn(n, 2), x.shape),
    "transposed": lambda n: call(torch.randn(4, n).T),
    "channels last": lambda n: call(torch.randn(2, 3, n, 4).to(memory_format=torch.channels_last)),
    "columns of a wider tensor": lambda n: call(torch.randn(3, 64)[:, :n]),
    "rows at an offset": lambda n: call(torch.randn(64, 4)[n : 2 * n]),
    "expanded": lambda n: call(torch.randn(1, 4).expand(n, 4)),
    "passed twice": lambda n: call(x := torch.randn(n), x),
    "a parameter": lambda n: call(torch.nn.Parameter(torch.randn(n))),
    "a scalar": lambda n: call(torch.tensor(n), torch.randn(n), float("inf")),
    "marked dynamic": lambda n: marked(n, torch._dynamo.mark_dynamic),
    "marked maybe dynamic": lambda n: marked(n, torch._dynamo.maybe_mark_dynamic),
    "made in inference mode": lambda n: call(torch.inference_mode()(torch.randn)(n)),
    "two dtypes and an optional mask": lambda n: (
        call(torch.randn(n).half(), None) if n > 7 else call(torch.randn(n), n)
    ),
    "lists of two lengths": lambda n: call([torch.randn(n)] if n > 7 else [torch.randn(n), torch.randn(n + 1)]),
    "the program's classes": lambda n: call(Batch(torch.randn(n)), Pair(torch.randn(n), n), OrderedDict(k=n)),
    "a module": lambda n: call(torch.nn.ReLU(), torch.randn(n)),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_draft_makes_each_call_again(drafted, name):
    calls = [ARGUMENTS[name](n) for n in LENGTHS]
    config, _ = drafted(calls)
    assert isinstance(config.inputs, Reference) == (name not in ("keywords", "marked dynamic"))
    assert_declares(config, calls)


def cumulative(n):
    return torch.tensor([0, 2, n // 2 + 1, n], dtype=torch.int32)


INTEGERS = {
    "token ids": (lambda n: torch.randint(0, 50, (2, n)), lambda x, ids: torch.zeros(50)[ids]),
    "indices": (lambda n: torch.randperm(n)[:3], lambda x, rows: x[rows]),
    "positions": (torch.arange, lambda x, rows: x[rows]),
    "labels": (
        lambda n: torch.tensor([-100, 3, *[1] * (n - 2)]),
        lambda x, labels: torch.nn.functional.cross_entropy(x, labels),
    ),
    "counts": (lambda n: cumulative(n).diff(), lambda x, counts: x.split(counts.tolist())),
    "offsets": (cumulative, lambda x, offsets: x.split(offsets.diff().tolist())),
    "lengths": (
        lambda n: torch.tensor([n, 2]),
        lambda x, lengths: torch.nn.utils.rnn.pack_padded_sequence(x[:, :2], lengths, enforce_sorted=False),
    ),
}


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_tensors_suit_the_model_at_every_size(drafted, name):
    make, model = INTEGERS[name]
    config, _ = drafted([call(torch.randn(n, 4), make(n)) for n in (5, 40, 7, 22)], model)
    requests = every_request(config)
    for request in requests:
        model(*request.args)
    assert len(requests) == 36
    assert requests[-1].args[1].max() > 1


def test_a_count_stays_under_the_length_that_it_is_taken_from(drafted):
    config, _ = drafted([call(torch.randn(n), k) for n, k in ((5, 2), (20, 11), (9, 9), (14, 3))], lambda x, k: None)
    assert config.where == ("k <= x_dim0",)


def test_static_shapes_declare_only_what_was_seen(drafted):
    shapes = [(2, 8), (4, 5), (2, 11)]
    config, _ = drafted([call(torch.randn(shape)) for shape in shapes], dynamic=False)
    assert sorted(each.args[0].shape for each in every_request(config)) == sorted(shapes)


@pytest.mark.parametrize(("requires_grad", "mode"), [(True, "train"), (False, "grad-enabled")])
def test_the_mode_follows_grad(drafted, requires_grad, mode):
    config, _ = drafted([call(torch.randn(n, requires_grad=requires_grad)) for n in LENGTHS], grad=True)
    assert config.modes == (mode,)


def test_what_is_left_out_is_said(drafted, tmp_path):
    log = record(tmp_path / "recording", [call(torch.randn(n), n / 7) for n in range(2, 9)])
    log.end(log.begin(region(name="decode"), (), {}), None)
    log.fail(log.begin(region(), (torch.randn(99), 0.5), {}), ValueError("too long"))
    with torch.autocast("cpu"):
        log.end(log.begin(region(), (torch.randn(50), 0.5), {}), None)
    config, report = drafted()
    assert (config.sizes[0].high, report.drafted.calls, report.drafted.recorded) == (8, 7, 9)
    for words in ("covers all 2 regions", "1 call that differed", "1 call that failed", "a float with 7 values"):
        assert sum(words in note for note in report.notes) == 1
    assert init_from(tmp_path / "other", tmp_path / "recording", "decode").drafted.calls == 1
    with pytest.raises(InputError, match="did you mean `decode`"):
        init_from(tmp_path / "third", tmp_path / "recording", "decod")


def test_the_ids_of_a_call_that_failed_are_not_drafted(drafted, tmp_path):
    log = record(tmp_path / "recording", [call(torch.tensor([9, 3]))])
    log.fail(log.begin(region(), (torch.tensor([1000, 3]),), {}), IndexError())
    assert drafted()[0].inputs.items[0].values == ("3", "9")


@pytest.mark.gpu
def test_lengths_stay_on_the_cpu_beside_ids_on_a_gpu(drafted):
    calls = [call(torch.arange(n, device="cuda"), torch.tensor([n, 2])) for n in LENGTHS]
    config, _ = drafted(calls)
    ids, lengths = Inputs(config, "cuda:0").make({"arg0_dim0": 6}, 0).args
    assert (config.device, ids.is_cuda, lengths.is_cpu, int(ids.max()) < 6) == ("cuda", True, True, True)


def test_calls_with_an_object_that_the_first_lacks_are_left_out(drafted):
    config, report = drafted([call(torch.randn(n), object() if n > 7 else None) for n in LENGTHS])
    assert (config.sizes, report.drafted.calls) == ((Size("arg0_dim0", 5, 7),), 2)
    assert "left out 2 calls with an object" in report.notes[0]


def test_text_from_the_program_stays_text(drafted):
    key = "a')\nraise SystemExit  # {x: ["
    calls = [call({key: (n,)}, **{"class": n, "rank": 2 * n, "torch": torch.randn(n)}) for n in LENGTHS]
    assert_declares(drafted(calls, name="f\n: [")[0], calls)


@pytest.mark.parametrize("container", [list, tuple])
def test_ranks_that_share_a_sequence_get_its_split(drafted, tmp_path, container):
    local_sizes = [container([(total + 1) // 2, total // 2]) for total in (9, 20, 13, 6)]
    calls = [[call(torch.randn(each[rank], 4), each) for each in local_sizes] for rank in range(2)]
    for rank in range(2):
        record(tmp_path / "recording", calls[rank], lambda x, sizes: None, rank=rank, world=2)
    config, _ = drafted()
    assert config.context_parallel == ContextParallel((2,), ("x_dim0",), "contiguous", collectives=True)
    assert config.sizes == (Size("x_dim0", 6, 20),)
    assert len(config.model.argv) == len(sys.orig_argv)
    assert_declares(config, [*calls[0], *calls[1]])


def test_ranks_with_any_other_split_each_get_their_own_item(drafted, tmp_path):
    calls = [[call(torch.randn(each[rank]), each) for each in ([9, 2], [3, 8], [4, 4])] for rank in range(2)]
    for rank in range(2):
        record(tmp_path / "recording", calls[rank], lambda x, sizes: None, rank=rank, world=2)
    config, report = drafted()
    assert report.drafted.relations == ("x.shape[0] == sizes_0 if rank == 0 else sizes_1",)
    assert_declares(config, [*calls[0], *calls[1]])


LIBRARY = """
import torch
SCALE, WEIGHT = 2, torch.ones(4)
LIMIT = 3
def helper(x): return torch.relu(x)
def pure(x): return helper(x) * LIMIT
def weighted(x): return x * WEIGHT
def limited(x): return x[:LIMIT]
def closure():
    scale = 2
    return lambda x: x * scale
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / "drafted_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("drafted_library")
    del sys.modules["drafted_library"]


def test_a_function_of_a_module_is_the_model_with_its_options_and_settings(drafted, library, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_FREEZING", "1")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/somewhere")
    for of_this_host in ("CXX", "ATEN_CPU_CAPABILITY"):
        monkeypatch.delenv(of_this_host, raising=False)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        config, _ = drafted([call(torch.randn(n)) for n in LENGTHS], library.pure, dynamic=True)
    assert (str(config.model), config.compile) == ("magicc_model.py:build", {"dynamic": True})
    assert config.settings["torch._dynamo.config.capture_scalar_outputs"] is True
    assert config.env == {"TORCHINDUCTOR_FREEZING": "1"}


@pytest.mark.parametrize("choose", [lambda it: it.weighted, lambda it: it.closure(), lambda it: it.limited])
def test_a_function_that_reads_the_programs_state_needs_its_command(drafted, library, choose):
    library.LIMIT = 4
    config, _ = drafted([call(torch.randn(4))], choose(library))
    assert replace(config.model, cwd="") == Command(("python", "serve.py"), "", "step")


def test_layers_that_ran_the_drafted_ones_graphs_are_not_said_to_be_left_cold(tmp_path):
    log = record(tmp_path / "recording", [])
    for name in ("Block.forward", "Block.forward#2", "head"):
        entry = log.begin(region(name=name), (torch.empty(3),), {})
        if "#" not in name:
            log.compiling(entry)
        log.end(entry, None)
    report = init_from(tmp_path, tmp_path / "recording", "Block.forward")
    assert report.notes[0].startswith("the program also calls head, which")
