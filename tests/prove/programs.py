"""Small whole programs. Each `build` returns the function that serves one request."""

import itertools

import torch
from torch import nn


def compiled(function, **options):
    return torch.compile(function, backend="eager", **options)


def decode_whole(x):
    return x.cos()


def scaled(x, factor=2):
    return x * factor


def decode_tile(x):
    return scaled(x.cos())


def tiled():
    """Only large requests reach `decode_tile`, in a loop whose last tile may have one row."""
    whole, tile = compiled(decode_whole), compiled(decode_tile)

    def request(n):
        x = torch.randn(n, 4)
        return whole(x) if n <= 200 else torch.cat([tile(x[at : at + 64].clone()) for at in range(0, n, 64)])

    return request


def capped():
    """The frame gets `n` rows only while that is small, and past 90 gets one."""
    whole = compiled(decode_whole, dynamic=True)
    return lambda n: whole(torch.randn(n if n <= 90 else 1, 4))


def attend(x, cache):
    return x + (cache.sum() if cache.size(0) % 8 == 0 else cache.mean())


def growing():
    """A cache that only grows, as `generate` keeps one."""
    step, state = compiled(attend), {"cache": torch.ones(0)}

    def request(prompt, new):
        if len(state["cache"]) < prompt + new:
            state["cache"] = torch.ones(prompt + new)
        x = torch.randn(2)
        for _ in range(new):
            x = step(x, state["cache"])
        return x

    return request


def advance(x, position):
    return x * 2 if position == 21 else x + position


def looping():
    """One position in the middle of a long loop takes another branch."""
    step = compiled(advance)

    def request(new):
        x = torch.randn(2)
        for position in range(2, new + 2):
            x = step(x, position)
        return x

    return request


def filtered():
    """How many rows the frame gets depends on the data, and may be none."""
    whole = compiled(decode_whole, dynamic=True)

    def request(n):
        x = torch.randn(n)
        return whole(x[x > 0])

    return request


def training(wrong=False):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)

    def loss_of(x):
        return model(x).square().mean() + (wrong and torch.compiler.is_compiling())

    forward, step = compiled(loss_of), compiled(optimizer.step)

    def request(batch, device):
        loss = forward(torch.randn(batch, 4, device=device))
        loss.backward()
        step()
        optimizer.zero_grad()
        return loss.detach()

    return request


def noisy():
    def shake(x):
        return x + torch.randn(x.shape) * (2 if torch.compiler.is_compiling() else 1)

    shaken = compiled(shake, dynamic=True)
    return lambda n: shaken(torch.randn(n))


def padding_backend(graph, _):
    """Its results are views of a wider buffer, as Inductor's may be."""
    return lambda *inputs: [torch.nn.functional.pad(each, (0, 4))[:, :-4] for each in graph(*inputs)]


def padded():
    first, second = (
        torch.compile(decode_tile, backend=padding_backend, dynamic=True),
        compiled(decode_whole, dynamic=True),
    )
    return lambda n: second(first(torch.randn(3, n)))


class Options:
    pass


def optional(x, options):
    try:
        return x.view(options.shape)
    except AttributeError:
        return x.view(-1)


def probing():
    """Dynamo guards the absent attribute only in a trace that is saved, which takes Inductor."""
    view = torch.compile(optional, dynamic=True)
    return lambda n: view(torch.randn(n, 4), Options())


class Layer(nn.Module):
    late = None  # an instance may get its own

    def __init__(self, width=4):
        super().__init__()
        self.weight, self.bias, self.is_cold = nn.Parameter(torch.ones(4, width)), None, False

    def forward(self, x):
        if len(x) == 137:
            self.is_cold = True
            return x.exp()
        x = x @ self.weight if self.bias is None else x @ self.weight + self.bias
        return x.sin() if self.is_cold or self.late else x.cos()


class Linear(nn.Linear):
    pass


def choosing(what):
    """Large requests give the frame the same numbers as any, and yet need another graph."""
    narrow, wide = compiled(Linear(4, 4)), compiled(Linear(4, 8))

    def request(n):
        with torch.autocast("cpu", enabled=n > 200 and what == "autocast"):
            return (wide if n > 200 and what == "layer" else narrow)(torch.randn(n, 4))

    return request


def leaving(name, at):
    """One request leaves state behind that sends all later ones to another graph."""
    layer = Layer()
    forward = compiled(layer)

    def request(n):
        result = forward(torch.randn(n, 4))
        if n == at:
            setattr(layer, name, {"bias": torch.ones(1), "is_cold": True, "late": bool}[name])
        return result

    return request


def sized_by_the_first():
    step, state = compiled(attend), {}
    return lambda n: step(torch.randn(n), state.setdefault("cache", torch.ones(n)))


def warming_up(x, step):
    return x * step if step < 5000 else x.cos()


def counting(has_warmup):
    step, steps = compiled(warming_up if has_warmup else scaled), itertools.count(1)
    return lambda n: step(torch.randn(n), next(steps))


def asynchronous():
    scale = compiled(scaled)

    async def request(n):
        return scale(torch.randn(3), n)

    return request


def halves(x):
    product = x @ x.t()
    return product[:1], product[1:]


def joined(top, bottom):
    return bottom @ top.t()


def two_stages():
    first, second = torch.compile(halves, dynamic=True), torch.compile(joined, dynamic=True)
    return torch.no_grad()(lambda n: second(*first(torch.randn(n, 2))))
