"""A model that compiles its block itself, under a torch.compile of the whole."""

import torch


@torch.compile(backend="aot_eager", dynamic=True)
def block(x, carrier):
    video, audio, text = torch.split(x, list(carrier.shape))
    return torch.cat([video + 1, audio * 2, text.sin()])


def forward(x, lengths):
    carrier = torch.empty(()).expand(lengths.tolist())
    if not torch.compiler.is_compiling():
        for dim in range(3):
            torch._dynamo.decorators.mark_unbacked(carrier, dim)
    return block(x, carrier)


def build():
    return forward


def inputs(video, audio, text, device):
    return torch.randn(video + audio + text, 16, device=device), torch.tensor([video, audio, text])
