"""Hugging Face models as they come, with no wrapper."""

from typing import Any

import transformers
from torch import nn


def load(kind: str, name: str, **changes: Any) -> nn.Module:
    """`changes` go to the model's config, as in `num_hidden_layers: 2`."""
    return getattr(transformers, kind).from_pretrained(name, **changes).eval()
