"""Writes a Whisper model with large-v3-turbo's shapes and random weights, for measuring speed."""

import argparse
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

MAGIC = int.from_bytes(b"ggml", "big")
MOSTLY_F16 = 1
VOCABULARY, WIDTH, HEADS, MELS, FREQUENCIES = 51866, 1280, 20, 128, 201
FRAMES, ENCODER_LAYERS = 1500, 32
TOKENS, DECODER_LAYERS = 448, 4
DISTINCT_VALUES = 1_000_003

Tensors = Iterator[tuple[str, tuple[int, ...]]]


def with_bias(name: str, *shape: int) -> Tensors:
    yield f"{name}.weight", shape
    yield f"{name}.bias", (shape[0], 1) if len(shape) == 3 else shape[:1]


def block(name: str, attentions: list[str]) -> Tensors:
    for attention in attentions:
        yield from with_bias(f"{name}.{attention}_ln", WIDTH)
        yield f"{name}.{attention}.key.weight", (WIDTH, WIDTH)
        for part in ("query", "value", "out"):
            yield from with_bias(f"{name}.{attention}.{part}", WIDTH, WIDTH)
    yield from with_bias(f"{name}.mlp_ln", WIDTH)
    yield from with_bias(f"{name}.mlp.0", 4 * WIDTH, WIDTH)
    yield from with_bias(f"{name}.mlp.2", WIDTH, 4 * WIDTH)


def tensors() -> Tensors:
    yield "encoder.positional_embedding", (FRAMES, WIDTH)
    yield from with_bias("encoder.conv1", WIDTH, MELS, 3)
    yield from with_bias("encoder.conv2", WIDTH, WIDTH, 3)
    yield from with_bias("encoder.ln_post", WIDTH)
    for layer in range(ENCODER_LAYERS):
        yield from block(f"encoder.blocks.{layer}", ["attn"])
    yield "decoder.positional_embedding", (TOKENS, WIDTH)
    yield "decoder.token_embedding.weight", (VOCABULARY, WIDTH)
    yield from with_bias("decoder.ln", WIDTH)
    for layer in range(DECODER_LAYERS):
        yield from block(f"decoder.blocks.{layer}", ["attn", "cross_attn"])


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def pieces() -> Iterator[bytes]:
    yield integers(MAGIC, VOCABULARY, FRAMES, WIDTH, HEADS, ENCODER_LAYERS)
    yield integers(TOKENS, WIDTH, HEADS, DECODER_LAYERS, MELS, MOSTLY_F16)
    yield integers(MELS, FREQUENCIES) + bytes(4 * MELS * FREQUENCIES)
    # whisper.cpp makes up the tokens that a file lacks.
    yield integers(0)
    distinct = np.random.default_rng(0).normal(0, 0.02, DISTINCT_VALUES).astype(np.float16)
    for name, shape in tensors():
        is_f16 = len(shape) > 1 and name.endswith("weight")
        values = np.resize(distinct, shape)
        if len(shape) == 1 and name.endswith("weight"):
            values += 1
        yield integers(len(shape), len(name), is_f16, *reversed(shape)) + name.encode()
        yield (values if is_f16 else values.astype(np.float32)).tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    with parser.parse_args().output.open("wb") as out:
        out.writelines(pieces())


if __name__ == "__main__":
    main()
