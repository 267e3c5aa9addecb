"""Writes whisper-tiny in whisper.cpp's own file format, with F16 matrices."""

import argparse
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

import hub

REPOSITORY = "openai/whisper-tiny"
MAGIC = int.from_bytes(b"ggml", "big")
MOSTLY_F16 = 1

HEADER_FIELDS = (
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
)

# From Hugging Face's tensor names to whisper.cpp's, applied in this order.
RENAMINGS = {
    "model.": "",
    "layers.": "blocks.",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "final_layer_norm": "mlp_ln",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def write_ints(out: BinaryIO, *values: int) -> None:
    out.write(struct.pack(f"<{len(values)}i", *values))


def write_header(out: BinaryIO) -> None:
    config = hub.read_json(REPOSITORY, "config.json")
    write_ints(out, MAGIC, *(config[field] for field in HEADER_FIELDS), MOSTLY_F16)


def write_mel_filters(out: BinaryIO) -> None:
    preprocessor = hub.read_json(REPOSITORY, "preprocessor_config.json")
    filters = np.array(preprocessor["mel_filters"], np.float32)
    write_ints(out, *filters.shape)
    out.write(filters.tobytes())


def write_vocabulary(out: BinaryIO) -> None:
    # The source spells a printable byte as itself, and the others as U+0100 onwards.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(0x100 + index): byte for index, byte in enumerate(others)}

    tokens = hub.tokens_by_id(hub.read_json(REPOSITORY, "vocab.json"))
    write_ints(out, len(tokens))
    for token in tokens:
        write_ints(out, len(token))
        out.write(bytes(byte_of[character] for character in token))


def write_weights(out: BinaryIO) -> None:
    for name, values in hub.read_weights(REPOSITORY).items():
        for old, new in RENAMINGS.items():
            name = name.replace(old, new)
        is_f16 = values.ndim > 1 and "positional" not in name
        is_convolution_bias = "conv" in name and name.endswith("bias")
        shape = (*values.shape, 1) if is_convolution_bias else values.shape
        write_ints(out, len(shape), len(name), is_f16, *reversed(shape))
        out.write(name.encode())
        out.write(values.astype(np.float16 if is_f16 else np.float32).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    with parser.parse_args().output.open("wb") as out:
        write_header(out)
        write_mel_filters(out)
        write_vocabulary(out)
        write_weights(out)


if __name__ == "__main__":
    main()
