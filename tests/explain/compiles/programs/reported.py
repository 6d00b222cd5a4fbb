"""Recompiles and misses that people have reported, each as a small program.

The expected causes are model-labelled. In order, the programs follow pytorch 128071, 110803, 154707, 133898, 163093
and 93457, torchdynamo 330, xformers 728, pytorch 99091 and 171275, and vllm 20451.

`python reported.py BACKEND [NAME...]`
"""

import sys

import torch
import torch._inductor.config
from torch import nn

CASES = {}
BACKEND = sys.argv[1]


def case(function):
    CASES[function.__name__] = function
    return function


def compiled(function, **options):
    return torch.compile(function, backend=BACKEND, **options)


def square(size=4):
    return torch.ones(size, size)


@case
def state_by_layer_key():
    class Mixer(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.layer_idx = (depth, "conv")

        def forward(self, x, states):
            return x @ states[self.layer_idx]

    states = {(depth, "conv"): square() for depth in range(3)}
    for depth in range(3):
        compiled(Mixer(depth))(square(), states)


@case
def train_then_eval():
    net = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Dropout(0.0)).requires_grad_(False)
    fast = compiled(net)
    for mode in (True, False, True):
        net.train(mode)
        fast(square())


@case
def two_backends():
    def project(x):
        return x @ x

    torch.compile(project, backend="aot_eager")(square())
    compiled(project)(square())


def optimizer_for(kind, **options):
    weight = nn.Parameter(torch.ones(4))
    weight.grad = torch.ones(4)
    return kind([weight], lr=torch.tensor(0.01), **options)


@case
def cycling_betas():
    optimizer = optimizer_for(torch.optim.AdamW)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=10)

    @compiled
    def step():
        optimizer.step()

    for _ in range(3):
        step()
        scheduler.step()


@case
def rate_becomes_float():
    optimizer = optimizer_for(torch.optim.Adamax)

    @compiled
    def step():
        optimizer.step()

    step()
    optimizer.param_groups[0]["lr"] = float(optimizer.param_groups[0]["lr"]) / 2
    step()


@case
def ints_from_a_box():
    @compiled
    def crop(image, box):
        width = int(box[1] - box[0])
        return image[:width] @ image

    for right in (2, 3):
        crop(square(), torch.tensor([0, right]))


@case
def growing_alignments():
    @compiled
    def decode(state, alignments):
        alignments.append(state @ state)
        return alignments[-1]

    alignments = []
    for _ in range(3):
        decode(square(), alignments)


@case
def rotary_table():
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.cached_length, self.table = None, None

        def forward(self, x):
            if x.shape[0] != self.cached_length:
                self.cached_length, self.table = x.shape[0], x.t() @ x
            return x @ self.table

    rotary = compiled(Rotary())
    rotary(square())
    rotary(square())


@case
def step_as_list_index():
    def filter_step(state, observations, t):
        return state @ observations[t]

    step, observations = compiled(filter_step, dynamic=True), [square() for _ in range(5)]
    for t in (2, 3, 4):
        step(square(), observations, t)


@case
def host_path_in_a_setting():
    """The second compile stands for another host."""
    for host in ("a", "b"):

        def cube(x):
            return x @ x @ x

        torch.compiler.reset()
        with torch._inductor.config.patch({"cpp.cxx": (None, "g++", f"/opt/{host}/g++")}):
            torch.compile(cube)(square(6))


@case
def same_piece_under_other_names():
    def first_piece(hidden):
        return hidden.t() @ hidden.t() @ hidden

    def second_piece(residual):
        return residual.t() @ residual.t() @ residual

    torch.compile(first_piece)(square(5))
    torch.compile(second_piece)(square(5))


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        CASES[name]()
