"""One step of text generation with a Hugging Face decoder and its KV cache."""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

NAME = "distilbert/distilgpt2"
CONFIG = AutoConfig.from_pretrained(NAME)


def decoder(**changes: Any) -> nn.Module:
    return AutoModelForCausalLM.from_pretrained(NAME, **changes).eval()


def inputs(batch: int, new: int, past: int, after_prefill: int, device: torch.device) -> dict[str, Any]:
    cache = DynamicCache(config=CONFIG)
    if past > 0:
        for layer in cache.layers:
            keys, values = (_states(batch, past, after_prefill, device) for _ in range(2))
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
    return {
        "input_ids": torch.randint(CONFIG.vocab_size, (batch, new), device=device),
        "attention_mask": torch.ones(batch, past + new, dtype=torch.int64, device=device),
        "cache": cache,
        "logits_to_keep": 1,
    }


def _states(batch: int, past: int, after_prefill: int, device: torch.device) -> torch.Tensor:
    """A compiled prefill leaves the tokens outside the heads in memory, and each later step the reverse."""
    heads, width = CONFIG.n_head, CONFIG.n_embd // CONFIG.n_head
    strides = (width, heads * width) if after_prefill else (past * width, width)
    shape = (batch, heads, past, width)
    return torch.empty_strided(shape, (heads * past * width, *strides, 1), device=device).normal_()
