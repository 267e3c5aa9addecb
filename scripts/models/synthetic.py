"""Writes a GGUF file with a real model's shapes and random weights, for measuring speed."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

HEADS = 32
HEAD_SIZE = 128

# For each format, where a block holds its f16 scales, and values that keep activations finite.
SCALES = {
    Type.Q4_0: {0: 3e-3},
    Type.Q8_0: {0: 2e-4},
    Type.Q4_K: {0: 6e-5, 2: 4.5e-4},
    Type.Q6_K: {208: 1e-5},
}

# Random gigabytes are slow to make, so this many random blocks repeat. As the number is prime, the
# repetition never lines up with the rows.
DISTINCT_BLOCKS = 65521


@dataclass(frozen=True)
class Model:
    """The defaults are those of Llama-3-8B."""

    base_type: Type
    finer_type: Type  # of every other layer's V and down matrices, as in the `_M` mixes
    output_type: Type
    architecture: str = "llama"
    layers: int = 32
    width: int = 4096
    feed_forward_width: int = 14336
    kv_heads: int = 8
    vocabulary: int = 128256
    experts: int = 0
    experts_used: int = 0


Q4_K_M = Model(Type.Q4_K, Type.Q6_K, Type.Q6_K)
MODELS = {
    "q4_0": Model(Type.Q4_0, Type.Q4_0, Type.Q6_K),
    "q8_0": Model(Type.Q8_0, Type.Q8_0, Type.Q8_0),
    "q4_k_m": Q4_K_M,
    # A quarter of the layers of Qwen3-30B-A3B.
    "moe": replace(
        Q4_K_M,
        architecture="qwen3moe",
        layers=12,
        width=2048,
        feed_forward_width=768,
        kv_heads=4,
        vocabulary=151936,
        experts=128,
        experts_used=8,
    ),
}


class RandomWeights:
    """Hands out matrices as views into one run of blocks for each format."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.runs = {kind: self.random_blocks(kind) for kind in SCALES}

    def random_blocks(self, kind: Type) -> NDArray[np.uint8]:
        _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = self.random.integers(256, size=(DISTINCT_BLOCKS, block_bytes), dtype=np.uint8)
        for offset, scale in SCALES[kind].items():
            blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
        return blocks

    def matrix(self, kind: Type, shape: tuple[int, ...]) -> NDArray[np.uint8]:
        block_values, _ = gguf.GGML_QUANT_SIZES[kind]
        start = int(self.random.integers(DISTINCT_BLOCKS))
        end = start + math.prod(shape) // block_values
        if end > len(self.runs[kind]):
            repeats = end // DISTINCT_BLOCKS + 2
            self.runs[kind] = np.tile(self.runs[kind][:DISTINCT_BLOCKS], (repeats, 1))
        return self.runs[kind][start:end].reshape(*shape[:-1], -1)


def matrices(model: Model) -> Iterator[tuple[str, Type, tuple[int, ...]]]:
    """Yields the name, format and shape of every quantized tensor."""
    base, width, hidden = model.base_type, model.width, model.feed_forward_width
    suffix, experts = ("_exps", [model.experts]) if model.experts else ("", [])
    yield "token_embd", base, (model.vocabulary, width)
    yield "output", model.output_type, (model.vocabulary, width)
    for layer in range(model.layers):
        finer = model.finer_type if layer % 2 == 0 else base
        yield f"blk.{layer}.attn_q", base, (HEAD_SIZE * HEADS, width)
        yield f"blk.{layer}.attn_k", base, (HEAD_SIZE * model.kv_heads, width)
        yield f"blk.{layer}.attn_v", finer, (HEAD_SIZE * model.kv_heads, width)
        yield f"blk.{layer}.attn_output", base, (width, HEAD_SIZE * HEADS)
        yield f"blk.{layer}.ffn_gate{suffix}", base, (*experts, hidden, width)
        yield f"blk.{layer}.ffn_up{suffix}", base, (*experts, hidden, width)
        yield f"blk.{layer}.ffn_down{suffix}", finer, (*experts, width, hidden)


def float_tensors(
    model: Model, random: np.random.Generator
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    ones, head_ones = np.ones(model.width, np.float32), np.ones(HEAD_SIZE, np.float32)
    yield "output_norm", ones
    for layer in range(model.layers):
        yield f"blk.{layer}.attn_norm", ones
        yield f"blk.{layer}.ffn_norm", ones
        if model.experts:
            yield f"blk.{layer}.attn_q_norm", head_ones
            yield f"blk.{layer}.attn_k_norm", head_ones
            router = random.normal(0, 0.025, (model.experts, model.width))
            yield f"blk.{layer}.ffn_gate_inp", router.astype(np.float32)


def add_architecture(out: gguf.GGUFWriter, model: Model) -> None:
    out.add_block_count(model.layers)
    out.add_context_length(32768)
    out.add_embedding_length(model.width)
    out.add_feed_forward_length(model.feed_forward_width)
    out.add_head_count(HEADS)
    out.add_head_count_kv(model.kv_heads)
    out.add_key_length(HEAD_SIZE)
    out.add_value_length(HEAD_SIZE)
    out.add_layer_norm_rms_eps(1e-5)
    out.add_rope_dimension_count(HEAD_SIZE)
    out.add_vocab_size(model.vocabulary)
    out.add_tokenizer_model("none")
    if model.experts:
        out.add_expert_count(model.experts)
        out.add_expert_used_count(model.experts_used)
        out.add_expert_feed_forward_length(model.feed_forward_width)


def write(model: Model, path: Path) -> None:
    random = np.random.default_rng(0)
    weights = RandomWeights(random)
    out = gguf.GGUFWriter(path, model.architecture)
    add_architecture(out, model)
    for name, kind, shape in matrices(model):
        out.add_tensor(f"{name}.weight", weights.matrix(kind, shape), raw_dtype=kind)
    for name, values in float_tensors(model, random):
        out.add_tensor(f"{name}.weight", values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="instead of the model's own number")
    options = parser.parse_args()
    model = MODELS[options.model]
    write(replace(model, layers=options.layers or model.layers), options.output)


if __name__ == "__main__":
    main()
