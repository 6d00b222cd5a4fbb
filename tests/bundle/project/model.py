import torch


class Net(torch.nn.Module):
    """Four graphs, so that a change to one op shows in one result."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        gradient = torch.ops.extras.through(self.weight)
        torch._dynamo.graph_break()
        body = torch.ops.extras.body(x)
        torch._dynamo.graph_break()
        narrow = torch.ops.extras.narrow(x).sin()
        torch._dynamo.graph_break()
        with torch.autocast("cpu"):
            cast = torch.mm(torch.empty(0, 0), torch.empty(0, 0))
        return gradient, body, narrow, torch.ops.extras.scale(x, 100), torch.empty(0), cast


def build():
    import extras  # noqa: F401

    return Net()
