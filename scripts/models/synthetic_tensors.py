"""The tensors that llama.cpp expects of each architecture, and the type that each one gets."""

import itertools
import math
from dataclasses import dataclass

import gguf
from gguf import GGMLQuantizationType as Type

from synthetic_blocks import FLOAT_TYPES, WEIGHT_TYPES
from synthetic_shapes import DeltaNet, Experts, LatentAttention, Shape

# Q4_K_M is Q4_K, with Q6_K for the V and down matrices of every other layer.
# MIXED gives a layer's matrices these types in turn, as "dynamic" quantizations do.
MIXED_TYPES = (Type.Q4_K, Type.Q5_K, Type.IQ4_XS, Type.Q6_K, Type.Q3_K, Type.Q8_0, Type.IQ3_S)
WEIGHTS = ("Q4_K_M", "MIXED", *(kind.name for kind in WEIGHT_TYPES))

MATRIX_DEVIATION = 0.015
# Random attention makes tokens more alike with every layer, until they all choose the same experts.
# An embedding that outweighs what the layers add keeps them apart.
ROUTED_EMBEDDING_DEVIATION = 16.0


@dataclass(frozen=True)
class Tensor:
    name: str
    kind: Type
    sizes: tuple[int, ...]  # the row's length last
    deviation: float
    mean: float = 0.0  # only for F32

    @property
    def size_in_bytes(self) -> int:
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[self.kind]
        return math.prod(self.sizes) // block_values * block_bytes


def base_type(shape: Shape) -> Type:
    return Type.Q4_K if shape.weights in ("Q4_K_M", "MIXED") else Type[shape.weights]


def dense_type(shape: Shape) -> Type:
    """Of the matrices that are no expert's. In gpt-oss only the experts are coarser than Q8_0."""
    base = base_type(shape)
    return Type.Q8_0 if shape.architecture == "gpt-oss" and base not in FLOAT_TYPES else base


def matrix(name: str, kind: Type, *sizes: int, deviation: float = MATRIX_DEVIATION) -> Tensor:
    """Rows that hold no whole number of the type's blocks get Q8_0, whose blocks are short."""
    block_values, _ = gguf.GGML_QUANT_SIZES[kind]
    return Tensor(name, Type.Q8_0 if sizes[-1] % block_values else kind, sizes, deviation)


class Layer:
    """Lists the tensors of one layer."""

    def __init__(self, shape: Shape, index: int) -> None:
        self.shape = shape
        self.index = index
        self.tensors: list[Tensor] = []
        self.mixed_types = itertools.islice(itertools.cycle(MIXED_TYPES), index, None)

        self.add_norms()
        if shape.delta_net and shape.is_recurrent(index):
            self.add_delta_net(shape.delta_net)
        elif shape.latent:
            self.add_latent_attention(shape.latent)
        else:
            self.add_attention()
        if shape.experts and index >= shape.experts.dense_layers:
            self.add_experts(shape.experts)
        else:
            self.add_feed_forward("", shape.feed_forward_width)

    def matrix(self, name: str, *sizes: int, sensitive: bool = False) -> None:
        kind = base_type(self.shape) if name.endswith("_exps") else dense_type(self.shape)
        if self.shape.weights == "MIXED":
            kind = next(self.mixed_types)
        elif self.shape.weights == "Q4_K_M" and sensitive and self.index % 2 == 0:
            kind = Type.Q6_K
        self.tensors.append(matrix(f"blk.{self.index}.{name}.weight", kind, *sizes))

    def floats(self, name: str, *sizes: int, deviation: float = 0.02, mean: float = 0.0) -> None:
        self.tensors.append(Tensor(f"blk.{self.index}.{name}", Type.F32, sizes, deviation, mean))

    def norm(self, name: str, width: int) -> None:
        self.floats(f"{name}.weight", width, mean=1.0)

    def add_norms(self) -> None:
        match self.shape.architecture:
            case "gemma2" | "gemma3":
                names = ["post_attention_norm", "ffn_norm", "post_ffw_norm"]
            case "qwen35" | "qwen35moe" | "gpt-oss":
                names = ["post_attention_norm"]
            case _:
                names = ["ffn_norm"]
        for name in ["attn_norm", *names]:
            self.norm(name, self.shape.width)

    def add_attention(self) -> None:
        shape = self.shape
        queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
        # Beside delta nets, the same matrix also computes a gate for each value of the result.
        self.matrix("attn_q", 2 * queries if shape.delta_net else queries, shape.width)
        self.matrix("attn_k", keys, shape.width)
        self.matrix("attn_v", keys, shape.width, sensitive=True)
        self.matrix("attn_output", shape.width, queries)
        if shape.architecture in ("gemma3", "qwen3moe", "qwen35", "qwen35moe"):
            self.norm("attn_q_norm", shape.head_size)
            self.norm("attn_k_norm", shape.head_size)
        if shape.architecture in ("qwen2", "gpt-oss"):
            self.floats("attn_q.bias", queries)
            self.floats("attn_k.bias", keys)
            self.floats("attn_v.bias", keys)
        if shape.architecture == "gpt-oss":
            self.floats("attn_output.bias", shape.width)
            self.floats("attn_sinks.weight", shape.heads)

    def add_latent_attention(self, latent: LatentAttention) -> None:
        shape = self.shape
        self.matrix("attn_q_a", latent.query_rank, shape.width)
        self.norm("attn_q_a_norm", latent.query_rank)
        self.matrix("attn_q_b", shape.heads * shape.head_size, latent.query_rank)
        self.matrix("attn_kv_a_mqa", latent.kv_rank + shape.rope_size, shape.width)
        self.norm("attn_kv_a_norm", latent.kv_rank)
        self.matrix("attn_k_b", shape.heads, latent.kv_rank, shape.head_size - shape.rope_size)
        self.matrix("attn_v_b", shape.heads, shape.head_size, latent.kv_rank)
        self.matrix("attn_output", shape.width, shape.heads * shape.head_size)

    def add_delta_net(self, net: DeltaNet) -> None:
        width = self.shape.width
        values = net.value_heads * net.head_size
        channels = 2 * net.key_heads * net.head_size + values
        self.matrix("attn_qkv", channels, width, sensitive=True)
        self.matrix("attn_gate", values, width)
        self.matrix("ssm_alpha", net.value_heads, width)
        self.matrix("ssm_beta", net.value_heads, width)
        self.matrix("ssm_out", width, values)
        self.norm("ssm_norm", net.head_size)
        self.floats("ssm_conv1d.weight", channels, net.convolution, deviation=0.3)
        self.floats("ssm_dt.bias", net.value_heads)
        # The state decays only while these are negative.
        self.floats("ssm_a", net.value_heads, deviation=0.01, mean=-0.1)

    def add_feed_forward(self, suffix: str, hidden: int, *experts: int) -> None:
        self.matrix(f"ffn_gate{suffix}", *experts, hidden, self.shape.width)
        self.matrix(f"ffn_up{suffix}", *experts, hidden, self.shape.width)
        self.matrix(f"ffn_down{suffix}", *experts, self.shape.width, hidden, sensitive=True)

    def add_experts(self, experts: Experts) -> None:
        self.floats("ffn_gate_inp.weight", experts.count, self.shape.width)
        self.add_feed_forward("_exps", experts.width, experts.count)
        if experts.shared:
            self.add_feed_forward("_shexp", experts.width)
        match self.shape.architecture:
            case "qwen35moe":
                self.floats("ffn_gate_inp_shexp.weight", self.shape.width)
            case "deepseek2":
                self.floats("exp_probs_b.bias", experts.count, deviation=0.005)
            case "gpt-oss":
                self.floats("ffn_gate_inp.bias", experts.count)
                self.floats("ffn_gate_exps.bias", experts.count, experts.width)
                self.floats("ffn_up_exps.bias", experts.count, experts.width)
                self.floats("ffn_down_exps.bias", experts.count, self.shape.width)


def shares_embedding(shape: Shape) -> bool:
    """Whether the embedding is the output matrix too."""
    return shape.architecture == "gemma2"


def list_tensors(shape: Shape) -> list[Tensor]:
    dense, sizes = dense_type(shape), (shape.vocabulary, shape.width)
    deviation = ROUTED_EMBEDDING_DEVIATION if shape.experts else MATRIX_DEVIATION
    tensors = [
        matrix("token_embd.weight", dense, *sizes, deviation=deviation),
        Tensor("output_norm.weight", Type.F32, (shape.width,), deviation=0.02, mean=1.0),
    ]
    if not shares_embedding(shape):
        kind = dense if dense in (Type.Q8_0, *FLOAT_TYPES) else Type.Q6_K
        tensors.append(matrix("output.weight", kind, *sizes))
    for index in range(shape.layers):
        tensors += Layer(shape, index).tensors
    return tensors


def weight_bytes_per_token(shape: Shape) -> float:
    total = 0.0
    for tensor in list_tensors(shape):
        if shape.experts and "_exps" in tensor.name:
            total += tensor.size_in_bytes * shape.experts.used / shape.experts.count
        elif tensor.name != "token_embd.weight" or shares_embedding(shape):
            total += tensor.size_in_bytes
    return total
