"""Attention over a sequence that is split among ranks, with an all-to-all before and after it (Ulysses)."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn

HEAD = 16


class Ulysses(nn.Module):
    def __init__(self, heads: int, group: dist.ProcessGroup) -> None:
        super().__init__()
        self.group = group
        self.qkv = nn.Linear(heads * HEAD, 3 * heads * HEAD)
        self.out = nn.Linear(heads * HEAD, heads * HEAD)

    def forward(self, x: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        """`x` holds this rank's tokens, and `lengths` every rank's number of them."""
        cp, mine = len(lengths), x.shape[0]
        # Each rank gives up its tokens for all the tokens of some heads.
        qkv = self.qkv(x).unflatten(1, (cp, -1)).transpose(0, 1).flatten(0, 1)
        qkv = collectives.all_to_all_single(qkv, lengths, [mine] * cp, self.group)
        q, k, v = qkv.unflatten(1, (3, -1, HEAD)).permute(1, 2, 0, 3)
        mixed = F.scaled_dot_product_attention(q[None], k[None], v[None])[0].transpose(0, 1).flatten(1)
        mixed = collectives.all_to_all_single(mixed.contiguous(), [mine] * cp, lengths, self.group)
        return x + self.out(mixed.unflatten(0, (cp, mine)).transpose(0, 1).flatten(1))


def block(heads: int = 8, group: dist.ProcessGroup | None = None) -> nn.Module:
    """A service whose world is larger passes its CP group."""
    torch.manual_seed(0)
    return Ulysses(heads, group or dist.group.WORLD).eval()
