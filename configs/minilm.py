"""A sentence encoder from Hugging Face, with mean pooling."""

from typing import Any

import torch
from torch import nn
from transformers import AutoModel


class Encoder(nn.Module):
    def __init__(self, name: str, **changes: Any) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(name, add_pooling_layer=False, **changes)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1)


def encoder(name: str = "sentence-transformers/all-MiniLM-L6-v2", **changes: Any) -> nn.Module:
    return Encoder(name, **changes).eval()
