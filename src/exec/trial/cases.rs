//! The graphs of the trials: the parts of a language model, for one token, for a few and for a prompt.

use super::formats::{IQ4_NL, MXFP4, Q4_0, Q4_K, Q5_0, Q5_K, Q6_K, Q8_0};
use super::graph::Graph;
use crate::config;
use crate::ggml::{Tensor, Type};

/// Each has kernels of its own. The prompt leaves its last tile partly empty.
const BATCHES: [u64; 3] = [1, 4, PROMPT];
const PROMPT: u64 = 40;
const WIDTH: u64 = 256;
const HEAD_SIZE: u64 = 128;
const FEW_KEYS: u64 = 256;
/// Decode takes so many in tiles and splits.
const MANY_KEYS: u64 = 1024;

const COMMONEST_FORMATS: [Type; 4] = [Q4_K, Q6_K, Q8_0, Type::F16];
const OTHER_FORMATS: [Type; 7] = [Q4_0, Q5_0, Q5_K, IQ4_NL, MXFP4, Type::BF16, Type::F32];

pub struct Case {
    pub name: String,
    pub build: Box<dyn Fn(&mut Graph)>,
}

fn case(part: &str, tokens: u64, build: impl Fn(&mut Graph, u64) + 'static) -> Case {
    let name = format!("{part}, {tokens} token{}", if tokens == 1 { "" } else { "s" });
    Case { name, build: Box::new(move |graph| build(graph, tokens)) }
}

fn matmul_case(kind: Type, tokens: u64) -> Case {
    case(&format!("matmul of {}", kind.name().to_uppercase()), tokens, move |graph, tokens| {
        matmul(graph, kind, [512, 80, tokens]);
    })
}

fn attention_case(cache: Type, keys: u64, tokens: u64) -> Option<Case> {
    let part = format!("attention to {keys} keys of {}", cache.name().to_uppercase());
    let build = move |graph: &mut Graph, tokens| attention(graph, cache, keys, tokens);
    config::get().flash_attention.then(|| case(&part, tokens, build))
}

/// The ways in which a quantized model uses the matrix units.
pub fn on_matrix_units() -> Vec<Case> {
    [matmul_case(Q8_0, 4), matmul_case(Q8_0, PROMPT)]
        .into_iter()
        .chain(attention_case(Type::F16, FEW_KEYS, PROMPT))
        .collect()
}

/// The quick ones launch every hot kernel. The others add formats.
pub fn all(is_quick: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    let other_formats = if is_quick { &[][..] } else { &OTHER_FORMATS };
    for &kind in COMMONEST_FORMATS.iter().chain(other_formats) {
        cases.extend(BATCHES.map(|tokens| matmul_case(kind, tokens)));
    }
    cases.extend([
        case("matmul with long rows", PROMPT, |graph, tokens| matmul(graph, Q4_K, [8192, 16, tokens])),
        case("matmul in F32", 256, |graph, tokens| matmul(graph, Type::F32, [64, 128, tokens])),
        case("Q, K and V of F16", 1, |graph, tokens| projections(graph, Type::F16, tokens)),
    ]);
    for tokens in BATCHES {
        cases.push(case("feed-forward layer", tokens, feed_forward));
        cases.push(case("Q, K and V of Q4_K", tokens, |graph, tokens| projections(graph, Q4_K, tokens)));
    }
    for (keys, tokens) in [(FEW_KEYS, 1), (MANY_KEYS, 1), (FEW_KEYS, PROMPT)] {
        cases.extend(attention_case(Type::F16, keys, tokens));
        cases.extend(attention_case(Q8_0, keys, tokens).filter(|_| !is_quick));
    }
    for tokens in [1, PROMPT] {
        cases.push(case("experts", tokens, experts));
        cases.push(case("gated delta net", tokens, delta_net));
    }
    cases.extend(small_ops());
    cases
}

fn small_ops() -> [Case; 9] {
    let on_rows = |part, length, op: fn(&mut Graph, Tensor)| {
        case(part, 4, move |graph, tokens| {
            let x = graph.activations(&[length, tokens]);
            op(graph, x);
        })
    };
    [
        on_rows("norm", WIDTH, |graph, x| _ = graph.rms_norm(x)),
        on_rows("sum", WIDTH, |graph, x| _ = graph.sum(x, x)),
        on_rows("chain of maps", WIDTH, |graph, x| {
            let gate = graph.silu(x);
            graph.mul(gate, x);
        }),
        on_rows("copy to F16", WIDTH, |graph, x| _ = graph.copy_as(Type::F16, x)),
        on_rows("write to the cache", WIDTH, Graph::write_to_cache),
        on_rows("RoPE", WIDTH, |graph, x| {
            let positions = positions(graph, x.shape[1]);
            graph.rope(in_heads(x), positions);
        }),
        on_rows("masked soft max", WIDTH, |graph, x| {
            let mask = causal_mask(graph, WIDTH, x.shape[1]);
            graph.soft_max(x, Some(mask));
        }),
        on_rows("short convolution", 11, |graph, x| {
            let taps = graph.activations(&[4, x.shape[1]]);
            graph.ssm_conv(x, taps);
        }),
        case("embeddings", 4, |graph, tokens| {
            let table = graph.weights(Q4_K, &[WIDTH, 32]);
            let ids = graph.given(Type::I32, &[tokens], |token| (7 * token + 3) as f32);
            graph.get_rows(table, ids);
        }),
    ]
}

fn matmul(graph: &mut Graph, kind: Type, [k, rows, tokens]: [u64; 3]) {
    let x = graph.activations(&[k, tokens]);
    graph.mul_mat(kind, rows, x);
}

fn feed_forward(graph: &mut Graph, tokens: u64) {
    let x = graph.activations(&[WIDTH, tokens]);
    let normalized = graph.rms_norm(x);
    let [gate, up] = [(); 2].map(|()| graph.mul_mat(Q4_K, WIDTH, normalized));
    let hidden = graph.swiglu(gate, up);
    let down = graph.mul_mat(Q4_K, WIDTH, hidden);
    // A residual of the usual size would hide a wrong product.
    let residual = graph.random(Type::F32, &[WIDTH, tokens], 0.1);
    graph.sum(down, residual);
}

fn in_heads(x: Tensor) -> Tensor {
    x.with_shape([HEAD_SIZE, x.shape[0] / HEAD_SIZE, x.shape[1], 1])
}

fn positions(graph: &mut Graph, tokens: u64) -> Tensor {
    graph.given(Type::I32, &[tokens], |token| (token + 17) as f32)
}

fn projections(graph: &mut Graph, kind: Type, tokens: u64) {
    let (x, positions) = (graph.activations(&[WIDTH, tokens]), positions(graph, tokens));
    let normalized = graph.rms_norm(x);
    let [q, k, v] = [WIDTH, HEAD_SIZE, HEAD_SIZE].map(|rows| graph.mul_mat(kind, rows, normalized));
    graph.rope(in_heads(q), positions);
    let rotated = graph.rope(in_heads(k), positions);
    graph.write_to_cache(rotated.with_shape(k.shape));
    graph.write_to_cache(v);
}

/// The last few keys are unused, as in a padded cache.
fn causal_mask(graph: &mut Graph, keys: u64, tokens: u64) -> Tensor {
    let is_visible = |index| index % keys < keys - tokens - 5 + index / keys;
    graph.given(Type::F16, &[keys, tokens], |index| if is_visible(index) { 0.0 } else { f32::NEG_INFINITY })
}

fn attention(graph: &mut Graph, cache: Type, keys: u64, tokens: u64) {
    let by_head = |tensor: Tensor| tensor.permuted([0, 2, 1, 3]);
    // Large queries make the weights differ.
    let q = by_head(graph.random(Type::F32, &[HEAD_SIZE, 4, tokens], 2.0));
    let [k, v] = [(); 2].map(|()| by_head(graph.random(cache, &[HEAD_SIZE, 2, keys], 1.0)));
    let mask = causal_mask(graph, keys, tokens);
    graph.flash_attention(q, k, v, mask);
}

/// The router's logits are given, since rounding in its matmul may rightly choose another expert.
fn experts(graph: &mut Graph, tokens: u64) {
    const EXPERTS: u64 = 4;
    const USED: u64 = 2;
    let logits = graph.given(Type::F32, &[EXPERTS, tokens], |index| (index * 7 % 11) as f32 / 4.0);
    let scores = graph.soft_max(logits, None);
    let ids = graph.top_k(scores, USED);
    let shares = graph.get_rows(scores.with_shape([1, EXPERTS, tokens, 1]), ids);

    let x = graph.activations(&[WIDTH, 1, tokens]);
    let [gate, up, down] = [WIDTH, WIDTH, 64].map(|rows| graph.weights(Q4_K, &[WIDTH, rows, EXPERTS]));
    let [gate, up] = [gate, up].map(|weights| graph.mul_mat_id(weights, x, ids));
    let hidden = graph.swiglu(gate, up);
    let outputs = graph.mul_mat_id(down, hidden, ids);
    let terms = graph.mul(outputs, shares);
    let [first, second] = [0, 1].map(|slot| terms.part(1, slot, 1).permuted([0, 2, 1, 3]));
    graph.sum(first, second);
}

fn delta_net(graph: &mut Graph, tokens: u64) {
    const HEADS: u64 = 2;
    let vectors = [HEAD_SIZE, HEADS, tokens];
    // Keys longer than 1 would make the states grow without bound.
    let [q, k, v] = [10.0, 0.12, 1.0].map(|size| graph.random(Type::F32, &vectors, size));
    let gate = graph.given(Type::F32, &[1, HEADS, tokens], |index| -0.01 * (1 + index % 5) as f32);
    let beta = graph.given(Type::F32, &[1, HEADS, tokens], |index| 0.2 * (1 + index % 4) as f32);
    let states = graph.activations(&[HEAD_SIZE, HEAD_SIZE, HEADS]);
    graph.gated_delta_net([q, k, v, gate, beta, states]);
}
