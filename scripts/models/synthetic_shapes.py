"""The sizes of the models that synthetic.py writes."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Experts:
    count: int
    used: int
    width: int  # of each one's feed-forward layer
    shared: bool = False  # whether one more, as wide, serves every token
    dense_layers: int = 0  # the first layers, which have no experts


@dataclass(frozen=True)
class SlidingWindow:
    tokens: int
    period: int  # the last of so many layers sees the whole context


@dataclass(frozen=True)
class DeltaNet:
    """A recurrent layer in place of attention. The defaults are those of Qwen3.5."""

    period: int = 4  # the last of so many layers keeps its attention
    key_heads: int = 16
    value_heads: int = 32
    head_size: int = 128
    convolution: int = 4


@dataclass(frozen=True)
class LatentAttention:
    query_rank: int
    kv_rank: int


@dataclass(frozen=True)
class Shape:
    architecture: str  # llama.cpp's name for it
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    weights: str = "Q4_K_M"  # a ggml type or a mix, in capitals
    partial_rope: int | None = None  # how many of a head's values rotate, unless all do
    experts: Experts | None = None
    window: SlidingWindow | None = None
    delta_net: DeltaNet | None = None
    latent: LatentAttention | None = None

    @property
    def rope_size(self) -> int:
        return self.partial_rope or self.head_size

    def is_recurrent(self, layer: int) -> bool:
        return self.delta_net is not None and (layer + 1) % self.delta_net.period != 0

    def cached_values(self, context: float) -> float:
        """How many values of the KV cache a token reads after `context` others."""
        per_token = 2 * self.kv_heads * self.head_size
        if self.latent:
            per_token = self.latent.kv_rank + self.rope_size
        tokens = 0.0
        for layer in range(self.layers):
            if self.window and (layer + 1) % self.window.period != 0:
                tokens += min(context, self.window.tokens)
            elif not self.is_recurrent(layer):
                tokens += context
        return tokens * per_token


# The largest keep only some of their layers, which saves disk and time and changes no kernel.
SHAPES = {
    "llama-8b": Shape(
        architecture="llama", layers=32, width=4096, feed_forward_width=14336,
        heads=32, kv_heads=8, head_size=128, vocabulary=128256,
    ),
    "llama-70b": Shape(
        architecture="llama", layers=24, width=8192, feed_forward_width=28672,
        heads=64, kv_heads=8, head_size=128, vocabulary=128256,
    ),
    "qwen2.5-1.5b": Shape(
        architecture="qwen2", layers=28, width=1536, feed_forward_width=8960,
        heads=12, kv_heads=2, head_size=128, vocabulary=151936,
    ),
    "gemma3-12b": Shape(
        architecture="gemma3", layers=48, width=3840, feed_forward_width=15360,
        heads=16, kv_heads=8, head_size=256, vocabulary=262208,
        window=SlidingWindow(tokens=1024, period=6),
    ),
    "gemma2-2b": Shape(
        architecture="gemma2", layers=26, width=2304, feed_forward_width=9216,
        heads=8, kv_heads=4, head_size=256, vocabulary=256000,
        window=SlidingWindow(tokens=4096, period=2),
    ),
    "qwen3.5-9b": Shape(
        architecture="qwen35", layers=32, width=4096, feed_forward_width=12288,
        heads=16, kv_heads=4, head_size=256, vocabulary=248320,
        partial_rope=64, delta_net=DeltaNet(),
    ),
    "qwen3.5-35b": Shape(
        architecture="qwen35moe", layers=20, width=2048, feed_forward_width=512,
        heads=16, kv_heads=2, head_size=256, vocabulary=248320,
        partial_rope=64, delta_net=DeltaNet(),
        experts=Experts(count=256, used=8, width=512, shared=True),
    ),
    "gpt-oss-20b": Shape(
        architecture="gpt-oss", layers=24, width=2880, feed_forward_width=2880,
        heads=64, kv_heads=8, head_size=64, vocabulary=201088,
        weights="MXFP4", window=SlidingWindow(tokens=128, period=2),
        experts=Experts(count=32, used=4, width=2880),
    ),
    "glm-4.7-flash": Shape(
        architecture="deepseek2", layers=24, width=2048, feed_forward_width=10240,
        heads=20, kv_heads=1, head_size=256, vocabulary=154880,
        partial_rope=64, latent=LatentAttention(query_rank=768, kv_rank=512),
        experts=Experts(count=64, used=4, width=1536, shared=True, dense_layers=1),
    ),
}  # fmt: skip

# Every name that the scripts take.
MODELS = SHAPES | {
    "q4_0": replace(SHAPES["llama-8b"], weights="Q4_0"),
    "q4_k_m": SHAPES["llama-8b"],
    "q8_0": replace(SHAPES["llama-8b"], weights="Q8_0"),
    # A quarter of the layers of Qwen3-30B-A3B.
    "moe": Shape(
        architecture="qwen3moe", layers=12, width=2048, feed_forward_width=768,
        heads=32, kv_heads=4, head_size=128, vocabulary=151936,
        experts=Experts(count=128, used=8, width=768),
    ),
}  # fmt: skip
