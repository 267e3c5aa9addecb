"""Random blocks of any ggml type, whose values have a mean of 0 and a chosen deviation."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]  # one a row

# Random gigabytes are slow to make, so this many random blocks repeat. As the number is prime, the
# repetition never lines up with the rows.
DISTINCT_BLOCKS = 65521
# So many are dequantized to find the scale that gives the deviation.
SAMPLE_BLOCKS = 2048

FLOAT_TYPES = (Type.F32, Type.F16, Type.BF16)
# Where a block holds its f16 scale, in bytes.
SCALE_OFFSETS = {
    **dict.fromkeys((Type.Q1_0, Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0), 0),
    **dict.fromkeys((Type.IQ1_S, Type.IQ2_XXS, Type.IQ2_XS, Type.IQ2_S), 0),
    **dict.fromkeys((Type.IQ3_XXS, Type.IQ3_S, Type.IQ4_NL, Type.IQ4_XS), 0),
    **{Type.Q2_K: 80, Type.Q3_K: 108, Type.Q4_K: 0, Type.Q5_K: 0, Type.Q6_K: 208},
    **{Type.TQ1_0: 52, Type.TQ2_0: 64},
}
# These follow the scale with an f16 that shifts the values.
TYPES_WITH_MINIMUM = (Type.Q4_1, Type.Q5_1, Type.Q2_K, Type.Q4_K, Type.Q5_K)
# These start with so many scales, each a float of one byte.
BYTE_SCALES = {Type.MXFP4: 1, Type.NVFP4: 4}

WEIGHT_TYPES = (*FLOAT_TYPES, *SCALE_OFFSETS, Type.IQ1_M, *BYTE_SCALES)


def random_blocks(kind: Type, deviation: float, random: np.random.Generator) -> Blocks:
    if kind in FLOAT_TYPES:
        values = random.normal(0, deviation, (DISTINCT_BLOCKS, 1)).astype(np.float32)
        return gguf.quantize(values, kind).view(np.uint8)

    _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(DISTINCT_BLOCKS, block_bytes), dtype=np.uint8)
    sample = blocks[:SAMPLE_BLOCKS].copy()
    if kind in BYTE_SCALES:
        blocks[:, : BYTE_SCALES[kind]] = nearest_byte_scale(kind, sample[:64], deviation)
    elif kind in TYPES_WITH_MINIMUM:
        ratio = -values_of(kind, sample, 1, 0).mean() / values_of(kind, sample, 0, 1).mean()
        scale = deviation / values_of(kind, sample, 1, ratio).std()
        set_scales(kind, blocks, np.array([scale, scale * ratio]))
    else:
        # Random quants need not average 0, and matrices whose values do not would drive all tokens
        # to the same activations. Scales of both signs cancel that.
        scale = deviation / np.sqrt(np.square(values_of(kind, sample, 1)).mean())
        set_scales(kind, blocks, random.choice([-scale, scale], (DISTINCT_BLOCKS, 1)))
    return blocks


def set_scales(kind: Type, blocks: Blocks, scales: NDArray[np.float64]) -> None:
    """The last axis of `scales` has the scale, and the minimum if the type has one."""
    halves = scales.astype(np.float16)
    if kind == Type.IQ1_M:
        # Its scale is spread over the top four bits of the last four 16-bit words.
        nibbles = (halves.view(np.uint16) >> np.arange(0, 16, 4)) & 0xF
        blocks[:, -7::2] = (blocks[:, -7::2] & 0xF) | (nibbles << 4)
    else:
        start = SCALE_OFFSETS[kind]
        blocks[:, start : start + 2 * halves.shape[-1]] = halves.view(np.uint8)


def values_of(kind: Type, sample: Blocks, *scales: float) -> NDArray[np.float32]:
    if kind == Type.Q1_0:
        # The gguf package cannot dequantize it. Every value is the scale, with either sign.
        return np.array([-scales[0], scales[0]], np.float32)
    set_scales(kind, sample, np.array(scales, np.float64))
    return gguf.dequantize(sample, kind)


def nearest_byte_scale(kind: Type, sample: Blocks, deviation: float) -> int:
    def error(byte: int) -> float:
        sample[:, : BYTE_SCALES[kind]] = byte
        return abs(float(gguf.dequantize(sample, kind).std()) - deviation)

    return min(range(1, 128), key=error)
