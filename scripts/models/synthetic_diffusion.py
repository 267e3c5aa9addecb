"""Writes a model with Stable Diffusion 1.5's shapes and random weights, and no image encoder."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

VOCABULARY, TOKENS, TEXT_WIDTH, TEXT_LAYERS = 49408, 77, 768, 12
LATENT_CHANNELS, TIME_WIDTH = 4, 1280
UNET_WIDTHS = (320, 640, 1280, 1280)
LEVELS_WITH_ATTENTION = 3
DECODER_WIDTHS = (128, 256, 512, 512)
DISTINCT_VALUES = 1_000_003

Tensors = Iterator[tuple[str, tuple[int, ...]]]


def layer(name: str, *shape: int) -> Tensors:
    """A norm, a matrix or a convolution, by its number of dimensions."""
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]


def convolution(name: str, inputs: int, outputs: int, size: int = 3) -> Tensors:
    return layer(name, outputs, inputs, size, size)


def text_encoder(name: str) -> Tensors:
    yield f"{name}.embeddings.token_embedding.weight", (VOCABULARY, TEXT_WIDTH)
    yield f"{name}.embeddings.position_embedding.weight", (TOKENS, TEXT_WIDTH)
    for index in range(TEXT_LAYERS):
        block = f"{name}.encoder.layers.{index}"
        for part in ("q", "k", "v", "out"):
            yield from layer(f"{block}.self_attn.{part}_proj", TEXT_WIDTH, TEXT_WIDTH)
        yield from layer(f"{block}.layer_norm1", TEXT_WIDTH)
        yield from layer(f"{block}.layer_norm2", TEXT_WIDTH)
        yield from layer(f"{block}.mlp.fc1", 4 * TEXT_WIDTH, TEXT_WIDTH)
        yield from layer(f"{block}.mlp.fc2", TEXT_WIDTH, 4 * TEXT_WIDTH)
    yield from layer(f"{name}.final_layer_norm", TEXT_WIDTH)


def unet_residual(name: str, inputs: int, width: int) -> Tensors:
    yield from layer(f"{name}.in_layers.0", inputs)
    yield from convolution(f"{name}.in_layers.2", inputs, width)
    yield from layer(f"{name}.emb_layers.1", width, TIME_WIDTH)
    yield from layer(f"{name}.out_layers.0", width)
    yield from convolution(f"{name}.out_layers.3", width, width)
    if inputs != width:
        yield from convolution(f"{name}.skip_connection", inputs, width, 1)


def unet_transformer(name: str, width: int) -> Tensors:
    yield from layer(f"{name}.norm", width)
    yield from convolution(f"{name}.proj_in", width, width, 1)
    yield from convolution(f"{name}.proj_out", width, width, 1)
    block = f"{name}.transformer_blocks.0"
    for attention, context in (("attn1", width), ("attn2", TEXT_WIDTH)):
        for part, inputs in (("q", width), ("k", context), ("v", context)):
            yield f"{block}.{attention}.to_{part}.weight", (width, inputs)
        yield from layer(f"{block}.{attention}.to_out.0", width, width)
    for index in (1, 2, 3):
        yield from layer(f"{block}.norm{index}", width)
    yield from layer(f"{block}.ff.net.0.proj", 8 * width, width)
    yield from layer(f"{block}.ff.net.2", width, 4 * width)


def unet(name: str) -> Tensors:
    channels = UNET_WIDTHS[0]
    yield from layer(f"{name}.time_embed.0", TIME_WIDTH, channels)
    yield from layer(f"{name}.time_embed.2", TIME_WIDTH, TIME_WIDTH)
    yield from convolution(f"{name}.input_blocks.0.0", LATENT_CHANNELS, channels)

    # Each block on the way down hands its result to one on the way up.
    skips = [channels]
    for level, width in enumerate(UNET_WIDTHS):
        for _ in range(2):
            block = f"{name}.input_blocks.{len(skips)}"
            yield from unet_residual(f"{block}.0", channels, width)
            if level < LEVELS_WITH_ATTENTION:
                yield from unet_transformer(f"{block}.1", width)
            channels = width
            skips.append(width)
        if level < len(UNET_WIDTHS) - 1:
            yield from convolution(f"{name}.input_blocks.{len(skips)}.0.op", width, width)
            skips.append(width)

    yield from unet_residual(f"{name}.middle_block.0", channels, channels)
    yield from unet_transformer(f"{name}.middle_block.1", channels)
    yield from unet_residual(f"{name}.middle_block.2", channels, channels)

    for index, skip in enumerate(reversed(skips)):
        level = len(UNET_WIDTHS) - 1 - index // 3
        block, width = f"{name}.output_blocks.{index}", UNET_WIDTHS[level]
        has_attention = level < LEVELS_WITH_ATTENTION
        yield from unet_residual(f"{block}.0", channels + skip, width)
        if has_attention:
            yield from unet_transformer(f"{block}.1", width)
        if level > 0 and index % 3 == 2:
            yield from convolution(f"{block}.{2 if has_attention else 1}.conv", width, width)
        channels = width
    yield from layer(f"{name}.out.0", channels)
    yield from convolution(f"{name}.out.2", channels, LATENT_CHANNELS)


def decoder_residual(name: str, inputs: int, width: int) -> Tensors:
    yield from layer(f"{name}.norm1", inputs)
    yield from convolution(f"{name}.conv1", inputs, width)
    yield from layer(f"{name}.norm2", width)
    yield from convolution(f"{name}.conv2", width, width)
    if inputs != width:
        yield from convolution(f"{name}.nin_shortcut", inputs, width, 1)


def decoder(name: str) -> Tensors:
    channels = DECODER_WIDTHS[-1]
    yield from convolution(f"{name}.conv_in", LATENT_CHANNELS, channels)
    for index in (1, 2):
        yield from decoder_residual(f"{name}.mid.block_{index}", channels, channels)
    yield from layer(f"{name}.mid.attn_1.norm", channels)
    for part in ("q", "k", "v", "proj_out"):
        yield from convolution(f"{name}.mid.attn_1.{part}", channels, channels, 1)
    for level, width in reversed(list(enumerate(DECODER_WIDTHS))):
        for index in range(3):
            yield from decoder_residual(f"{name}.up.{level}.block.{index}", channels, width)
            channels = width
        if level > 0:
            yield from convolution(f"{name}.up.{level}.upsample.conv", width, width)
    yield from layer(f"{name}.norm_out", channels)
    yield from convolution(f"{name}.conv_out", channels, 3)


def tensors() -> Tensors:
    yield from text_encoder("cond_stage_model.transformer.text_model")
    yield from unet("model.diffusion_model")
    yield from convolution("first_stage_model.post_quant_conv", LATENT_CHANNELS, LATENT_CHANNELS, 1)
    yield from decoder("first_stage_model.decoder")


def weights() -> Iterator[tuple[str, NDArray[np.float16]]]:
    """Each layer keeps the size of its input, so that every part shows in the image."""
    generator = np.random.default_rng(0)
    distinct = generator.standard_normal(DISTINCT_VALUES, np.float32)
    for name, shape in tensors():
        values = np.resize(np.roll(distinct, generator.integers(DISTINCT_VALUES)), shape)
        if len(shape) > 1:
            values /= math.sqrt(math.prod(shape[1:]))
        else:
            values = 0.05 * values + (1 if name.endswith("weight") else 0)
        yield name, values.astype(np.float16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    save_file(dict(weights()), parser.parse_args().output)


if __name__ == "__main__":
    main()
