//! GATED_DELTA_NET, SSM_SCAN, GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7, each as a [`Recurrence`].

use super::recurrence::{Fused, Recurrence, Snapshots};
use super::*;
use crate::kernels::kernel::RecurrenceRule;

/// A contiguous tensor's elements in another shape.
fn reshaped(tensor: Tensor, shape: [u64; 4]) -> Selection<Tensor> {
    require(
        tensor.is_contiguous() && tensor.elements() == Tensor { shape, ..tensor }.elements(),
        "the shapes do not fit",
    )?;
    Ok(tensor.with_shape(shape))
}

/// For an input that is the same for every token and sequence.
fn broadcast_over_tokens(tensor: Tensor) -> Tensor {
    Tensor { strides: [tensor.strides[0], tensor.strides[1], 0, 0], ..tensor }
}

pub fn gated_delta_net(node: &Node, settings: &Settings) -> Selection<Operation> {
    let [q, k, v, g, beta, states] = operands(node, 6, 1)?;
    require(settings.ggml_version != "0.9.7", "the op's meaning is unsettled in ggml 0.9.7")?;
    require_f32(node.tensors())?;
    let [head_size, n_heads, n_tokens, n_sequences] = v.shape;
    let one_per_head = [1, n_heads, n_tokens, n_sequences];
    let gates_fit = beta.shape == one_per_head && (g.shape == one_per_head || g.shape == v.shape);
    require(gates_fit && k.shape[0] == head_size, "the shapes do not fit")?;

    // Before ggml 0.15, no parameter counts the snapshots. Instead the initial states have a slot for each, and a
    // sequence starts from its first slot.
    let n_slots = states.elements() / (head_size * head_size).saturating_mul(n_heads * n_sequences);
    let snapshots = match node.parameters[0] {
        0 => Snapshots { count: n_slots, is_newest_last: true },
        count => Snapshots::newest_first(count),
    };
    Recurrence {
        rule: RecurrenceRule::DeltaNet,
        q,
        k,
        v,
        decay: g,
        rate: Some(beta),
        probe: None,
        refill: None,
        states: reshaped(states, [head_size, head_size, n_heads * n_slots, n_sequences])?,
        ids: None,
        scale: (head_size as f32).sqrt().recip(),
        snapshots,
        dst: node.result,
        fused: Fused::default(),
    }
    .into_operation()
}

/// The heads of a group share their B and C, and so count as one head that has all their rows.
pub fn ssm_scan(node: &Node) -> Selection<Operation> {
    let [states, x, dt, a, b, c, ids] = operands(node, 7, 1)?;
    require_f32(&[states, x, dt, a, b, c, node.result])?;
    let [head_rows, n_heads, n_tokens, n_sequences] = x.shape;
    let [state_size, n_groups, ..] = b.shape;
    require(ids.kind == Type::I32 && ids.is_contiguous() && ids.elements() == n_sequences, "the ids do not fit")?;
    require(
        n_heads.is_multiple_of(n_groups)
            && states.shape[..3] == [state_size, head_rows, n_heads]
            && c.shape == b.shape
            && (a.shape == [1, n_heads, 1, 1] || a.shape == [state_size, n_heads, 1, 1]),
        "the shapes do not fit",
    )?;
    let one_token = Tensor { shape: [head_rows, n_heads, 1, 1], ..x };
    require(one_token.is_contiguous(), "the rows are not contiguous")?;

    let group_rows = head_rows * n_heads / n_groups;
    let x_by_group = Tensor {
        shape: [group_rows, n_groups, n_tokens, n_sequences],
        strides: [4, 4 * group_rows, x.strides[2], x.strides[3]],
        ..x
    };
    Recurrence {
        rule: RecurrenceRule::SsmScan,
        q: c,
        k: b,
        v: x_by_group,
        decay: broadcast_over_tokens(a),
        rate: Some(reshaped(dt, [1, n_heads, n_tokens, n_sequences])?),
        probe: None,
        refill: None,
        states: reshaped(states, [state_size, group_rows, n_groups, states.shape[3]])?,
        ids: Some(ids),
        scale: 1.0,
        snapshots: Snapshots::newest_first(node.parameters[0]),
        dst: node.result,
        fused: Fused::default(),
    }
    .into_operation()
}

/// GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7, whose sequences follow each other in one dimension of tokens.
pub fn linear_attention(node: &Node) -> Selection<Operation> {
    let (rule, q, k, v, decay, states);
    let (mut probe, mut refill) = (None, None);
    match node.op {
        "RWKV_WKV6" => {
            rule = RecurrenceRule::Rwkv6;
            let bonus;
            [k, v, q, bonus, decay, states] = operands(node, 6, 0)?;
            probe = Some(bonus);
        }
        "RWKV_WKV7" => {
            rule = RecurrenceRule::Rwkv7;
            let (a, b);
            [q, decay, k, v, a, b, states] = operands(node, 7, 0)?;
            (probe, refill) = (Some(a), Some(b));
        }
        _ => {
            rule = RecurrenceRule::GatedLinear;
            [k, v, q, decay, states] = operands(node, 5, 1)?;
        }
    }
    require_f32(node.tensors())?;
    let [head_size, n_heads, all_tokens, _] = k.shape;
    let n_sequences = states.shape[1];
    let by_sequence = |tensor| reshaped(tensor, [head_size, n_heads, all_tokens / n_sequences, n_sequences]);
    let probe = match probe {
        None => None,
        Some(bonus) if rule == RecurrenceRule::Rwkv6 => {
            Some(broadcast_over_tokens(reshaped(bonus, [head_size, n_heads, 1, 1])?))
        }
        Some(probe) => Some(by_sequence(probe)?),
    };
    // Only RWKV_WKV7 stores its states with a row for each element of v.
    let states = reshaped(states, [head_size, head_size, n_heads, n_sequences])?;
    let states = if rule == RecurrenceRule::Rwkv7 { states } else { states.permuted([1, 0, 2, 3]) };
    Recurrence {
        rule,
        q: by_sequence(q)?,
        k: by_sequence(k)?,
        v: by_sequence(v)?,
        decay: by_sequence(decay)?,
        rate: None,
        probe,
        refill: refill.map(by_sequence).transpose()?,
        states,
        ids: None,
        scale: if rule == RecurrenceRule::GatedLinear { node.float(0) } else { 1.0 },
        snapshots: Snapshots::newest_first(1),
        dst: node.result,
        fused: Fused::default(),
    }
    .into_operation()
}
