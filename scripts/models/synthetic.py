"""Writes a GGUF file with a real model's shapes and random weights, for measuring speed."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from synthetic_blocks import Blocks, random_blocks
from synthetic_shapes import MODELS, Shape
from synthetic_tensors import WEIGHTS, Tensor, list_tensors


def choose_shape(
    model: str,
    weights: str | None = None,
    layers: int | None = None,
    vocabulary: int | None = None,
    experts: int | None = None,
) -> Shape:
    """The model, with whatever is given in place of its own. Raises ValueError."""
    if model not in MODELS:
        raise ValueError(f"unknown model '{model}'; choose from: {' '.join(MODELS)}")
    if weights and weights.upper() not in WEIGHTS:
        raise ValueError(f"unknown type '{weights}'; choose from: {' '.join(WEIGHTS)}")
    if any(size is not None and size < 1 for size in (layers, vocabulary, experts)):
        raise ValueError("the numbers of layers, tokens and experts must be positive")

    shape = MODELS[model]
    shape = replace(
        shape,
        weights=(weights or shape.weights).upper(),
        layers=layers or shape.layers,
        vocabulary=vocabulary or shape.vocabulary,
    )
    if shape.latent and shape.layers in (26, 27):
        raise ValueError(f"llama.cpp takes {model} with {shape.layers} layers for DeepSeek-V2-Lite")
    if experts is None:
        return shape
    if not shape.experts:
        raise ValueError(f"{model} has no experts")
    if experts < shape.experts.used:
        raise ValueError(f"{model} needs at least {shape.experts.used} experts")
    return replace(shape, experts=replace(shape.experts, count=experts))


def add_metadata(out: gguf.GGUFWriter, shape: Shape) -> None:
    out.add_block_count(shape.layers)
    out.add_context_length(131072)
    out.add_embedding_length(shape.width)
    out.add_feed_forward_length(shape.feed_forward_width)
    out.add_head_count(shape.heads)
    out.add_head_count_kv(shape.kv_heads)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_rope_dimension_count(shape.rope_size)
    out.add_vocab_size(shape.vocabulary)
    if latent := shape.latent:
        out.add_q_lora_rank(latent.query_rank)
        out.add_kv_lora_rank(latent.kv_rank)
        out.add_key_length(latent.kv_rank + shape.rope_size)
        out.add_value_length(latent.kv_rank)
        out.add_key_length_mla(shape.head_size)
        out.add_value_length_mla(shape.head_size)
    else:
        out.add_key_length(shape.head_size)
        out.add_value_length(shape.head_size)
    if shape.window:
        out.add_sliding_window(shape.window.tokens)
    if net := shape.delta_net:
        out.add_rope_dimension_sections([11, 11, 10, 0])
        out.add_full_attention_interval(net.period)
        out.add_ssm_conv_kernel(net.convolution)
        out.add_ssm_inner_size(net.value_heads * net.head_size)
        out.add_ssm_state_size(net.head_size)
        out.add_ssm_time_step_rank(net.value_heads)
        out.add_ssm_group_count(net.key_heads)
    if experts := shape.experts:
        out.add_expert_count(experts.count)
        out.add_expert_used_count(experts.used)
        out.add_expert_feed_forward_length(experts.width)
        if shape.architecture == "qwen35moe":
            out.add_expert_shared_feed_forward_length(experts.width)
        if shape.architecture == "deepseek2":
            out.add_leading_dense_block_count(experts.dense_layers)
            out.add_expert_shared_count(1)
            out.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
            out.add_expert_weights_norm(True)
            out.add_expert_weights_scale(1.8)


def add_tokenizer(out: gguf.GGUFWriter, size: int) -> None:
    """Has the special tokens, the bytes, and numbers for words."""
    tokens = {
        "<unk>": gguf.TokenType.UNKNOWN,
        "<s>": gguf.TokenType.CONTROL,
        "</s>": gguf.TokenType.CONTROL,
    }
    tokens |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    tokens |= {f"\u2581{index}": gguf.TokenType.NORMAL for index in range(len(tokens), size)}
    out.add_tokenizer_model("llama")
    out.add_token_list(list(tokens))
    out.add_token_types(list(tokens.values()))


class RandomWeights:
    """Writes tensors' data without ever holding a large one."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.pools: dict[tuple[Type, float], Blocks] = {}

    def write(self, tensor: Tensor, file: BinaryIO) -> None:
        if tensor.mean:
            values = self.random.normal(tensor.mean, tensor.deviation, tensor.sizes)
            file.write(values.astype(np.float32).tobytes())
            return

        key = tensor.kind, tensor.deviation
        if key not in self.pools:
            self.pools[key] = random_blocks(*key, self.random)
        pool = self.pools[key]
        start = int(self.random.integers(len(pool)))
        left = tensor.size_in_bytes // pool.shape[1]
        while left:
            blocks = pool[start : start + left]
            file.write(blocks.data)
            start, left = 0, left - len(blocks)


def write(shape: Shape, path: Path, has_tokenizer: bool = False) -> None:
    tensors = list_tensors(shape)
    header = gguf.GGUFWriter(path, shape.architecture)
    add_metadata(header, shape)
    if has_tokenizer:
        add_tokenizer(header, shape.vocabulary)
    else:
        header.add_tokenizer_model("none")
    for tensor in tensors:
        # With any NumPy type but uint8, the sizes count values and not bytes.
        header.add_tensor_info(
            tensor.name, tensor.sizes, np.dtype(np.float32), tensor.size_in_bytes, tensor.kind
        )
    header.write_header_to_file()
    header.write_kv_data_to_file()
    header.write_ti_data_to_file()
    header.close()

    weights = RandomWeights()
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % header.data_alignment))
        for tensor in tensors:
            weights.write(tensor, file)
            file.write(bytes(-tensor.size_in_bytes % header.data_alignment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"one of: {' '.join(MODELS)}")
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--tokenizer", action="store_true", help="add one, which llama-server needs"
    )
    changes = parser.add_argument_group("in place of the model's own")
    changes.add_argument("--type", help=f"one of: {' '.join(WEIGHTS)}")
    changes.add_argument("--layers", type=int, metavar="N")
    changes.add_argument("--vocabulary", type=int, metavar="N")
    changes.add_argument("--experts", type=int, metavar="N")
    options = parser.parse_args()
    try:
        shape = choose_shape(
            options.model, options.type, options.layers, options.vocabulary, options.experts
        )
    except ValueError as error:
        parser.error(str(error))
    write(shape, options.output, options.tokenizer)


if __name__ == "__main__":
    main()
