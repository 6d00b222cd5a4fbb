"""Public architectures as transformers and diffusers ship them, with random weights.

Each is narrow enough for a CPU. With `full`, Llama and Wan have their published sizes and need a GPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
DECODER = ENCODER | {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 1000}


def _built(make: Callable[[], nn.Module], dtype: torch.dtype = torch.float32) -> nn.Module:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return make().to(dtype).eval()


def _from_transformers(name: str, dtype: torch.dtype = torch.float32, **sizes: Any) -> nn.Module:
    import transformers

    kind = getattr(transformers, name)
    return _built(lambda: kind(kind.config_class(**sizes)), dtype)


def _from_diffusers(name: str, dtype: torch.dtype = torch.float32, **sizes: Any) -> nn.Module:
    import diffusers

    return _built(lambda: getattr(diffusers, name)(**sizes), dtype)


def llama(full: bool = False) -> nn.Module:
    published = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
    return _from_transformers("LlamaForCausalLM", torch.bfloat16, **(published if full else DECODER))


def mistral() -> nn.Module:
    return _from_transformers("MistralForCausalLM", **DECODER, num_key_value_heads=2, sliding_window=24)


def gemma3() -> nn.Module:
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
    return _from_transformers(
        "Gemma3ForCausalLM", torch.bfloat16, **DECODER | layers, num_key_value_heads=1, head_dim=16
    )


def mixtral() -> nn.Module:
    return _from_transformers(
        "MixtralForCausalLM", torch.bfloat16, **DECODER, num_key_value_heads=2, num_local_experts=4
    )


def t5() -> nn.Module:
    return _from_transformers("T5EncoderModel", d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, vocab_size=1000)


def bert() -> nn.Module:
    return _from_transformers("BertForSequenceClassification", **ENCODER, vocab_size=1000)


def whisper() -> nn.Module:
    each = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    halves = {f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in each.items()}
    return _from_transformers("WhisperModel", **halves, d_model=32, max_source_positions=50)


def wav2vec2() -> nn.Module:
    convolutions = {"conv_dim": (16, 16), "conv_kernel": (10, 3), "conv_stride": (5, 2), "num_conv_pos_embeddings": 16}
    return _from_transformers("Wav2Vec2ForCTC", **ENCODER, **convolutions)


def clip() -> nn.Module:
    vision = ENCODER | {"image_size": 32, "patch_size": 8}
    return _from_transformers("CLIPModel", text_config=ENCODER, vision_config=vision, projection_dim=16)


def dinov2() -> nn.Module:
    return _from_transformers("Dinov2Model", hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=56)


def convnext() -> nn.Module:
    return _from_transformers("ConvNextForImageClassification", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])


def segformer() -> nn.Module:
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "num_attention_heads": [1, 2]}
    patches = {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [2, 2]}
    return _from_transformers(
        "SegformerForSemanticSegmentation", num_encoder_blocks=2, decoder_hidden_size=16, **stages, **patches
    )


def wan(full: bool = False) -> nn.Module:
    if full:
        return _from_diffusers(
            "WanTransformer3DModel", torch.bfloat16, num_attention_heads=12, ffn_dim=8960, num_layers=30
        )
    return _from_diffusers(
        "WanTransformer3DModel", num_attention_heads=2, attention_head_dim=24, ffn_dim=64, num_layers=1
    )


def flux() -> nn.Module:
    heads = {"attention_head_dim": 16, "num_attention_heads": 2, "axes_dims_rope": (4, 6, 6)}
    text = {"joint_attention_dim": 40, "pooled_projection_dim": 24}
    return _from_diffusers("FluxTransformer2DModel", torch.bfloat16, num_layers=1, num_single_layers=1, **heads, **text)


def unet() -> nn.Module:
    return _from_diffusers(
        "UNet2DConditionModel",
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=24,
        attention_head_dim=2,
    )


def vae() -> nn.Module:
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    decoder: nn.Module = _from_diffusers(
        "AutoencoderKL", **blocks, block_out_channels=(8, 8), norm_num_groups=4
    ).decoder
    return decoder
