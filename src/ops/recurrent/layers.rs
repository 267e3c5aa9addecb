//! ggml's recurrent ops, each as a [`Recurrence`].

use super::recurrence::{Recurrence, Rule, Snapshots};
use super::*;

/// A contiguous tensor's values in another shape.
fn reshaped(tensor: Tensor, shape: [u64; 4]) -> Selection<Tensor> {
    require(
        tensor.is_contiguous() && tensor.elements() == Tensor { shape, ..tensor }.elements(),
        "the shapes do not fit",
    )?;
    Ok(Tensor::contiguous(tensor.kind, shape, tensor.location))
}

/// The same for every token and sequence.
fn timeless(tensor: Tensor) -> Tensor {
    Tensor { strides: [tensor.strides[0], tensor.strides[1], 0, 0], ..tensor }
}

/// GATED_DELTA_NET.
pub fn delta_net(node: &Node, settings: &Settings) -> Selection<Operation> {
    let [queries, keys, values, decays, rates, states] = operands(node, 6, 1)?;
    require(settings.ggml_version != "0.9.7", "the op's meaning is unsettled in ggml 0.9.7")?;
    require_f32(node.tensors())?;
    let [size, heads, tokens, sequences] = values.shape;
    let one_each = [1, heads, tokens, sequences];
    let gates_fit = rates.shape == one_each && [one_each, values.shape].contains(&decays.shape);
    require(gates_fit && keys.shape[0] == size, "the shapes do not fit")?;

    // Before ggml 0.15, the source has a slot for each snapshot, of which a sequence starts from its first.
    let slots = states.elements() / (size * size).saturating_mul(heads * sequences);
    let snapshots = match node.parameters[0] {
        0 => Snapshots { count: slots, is_newest_last: true },
        count => Snapshots::newest_first(count),
    };
    let states = reshaped(states, [size, size, heads * slots, sequences])?;
    let (rates, scale) = (Some(rates), (size as f32).sqrt().recip());
    let (rule, result, probes, refills, ids) = (Rule::Delta, node.result, None, None, None);
    Recurrence { rule, queries, keys, values, decays, rates, probes, refills, states, ids, scale, snapshots, result }
        .into_operation()
}

/// SSM_SCAN. The heads that share their B and C count as one head with all their rows.
pub fn state_space(node: &Node) -> Selection<Operation> {
    let [states, values, steps, decays, keys, queries, ids] = operands(node, 7, 1)?;
    require_f32(&[states, values, steps, decays, keys, queries, node.result])?;
    let ([head_rows, heads, tokens, sequences], [size, groups, ..]) = (values.shape, keys.shape);
    require(ids.kind == Type::I32 && ids.is_contiguous() && ids.elements() == sequences, "the ids do not fit")?;
    require(
        heads.is_multiple_of(groups)
            && states.shape[..3] == [size, head_rows, heads]
            && queries.shape == keys.shape
            && [[1, heads, 1, 1], [size, heads, 1, 1]].contains(&decays.shape),
        "the shapes do not fit",
    )?;
    let token = Tensor { shape: [head_rows, heads, 1, 1], ..values };
    require(token.is_contiguous(), "the rows are not contiguous")?;

    let (rows, [_, _, token_stride, sequence_stride]) = (head_rows * heads / groups, values.strides);
    let (shape, strides) = ([rows, groups, tokens, sequences], [4, 4 * rows, token_stride, sequence_stride]);
    Recurrence {
        rule: Rule::StateSpace,
        queries,
        keys,
        values: Tensor { shape, strides, ..values },
        decays: timeless(decays),
        rates: Some(reshaped(steps, [1, heads, tokens, sequences])?),
        probes: None,
        refills: None,
        states: reshaped(states, [size, rows, groups, states.shape[3]])?,
        ids: Some(ids),
        scale: 1.0,
        snapshots: Snapshots::newest_first(node.parameters[0]),
        result: node.result,
    }
    .into_operation()
}

/// GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7, whose sequences follow each other in one dimension of tokens.
pub fn linear_attention(node: &Node) -> Selection<Operation> {
    let (rule, [queries, keys, values, decays, states], probes, refills) = match node.op {
        "RWKV_WKV6" => {
            let [k, v, r, bonus, w, states] = operands(node, 6, 0)?;
            (Rule::Rwkv6, [r, k, v, w, states], Some(bonus), None)
        }
        "RWKV_WKV7" => {
            let [r, w, k, v, a, b, states] = operands(node, 7, 0)?;
            (Rule::Rwkv7, [r, k, v, w, states], Some(a), Some(b))
        }
        _ => {
            let [k, v, q, g, states] = operands(node, 5, 1)?;
            (Rule::GatedLinear, [q, k, v, g, states], None, None)
        }
    };
    require_f32(node.tensors())?;
    let ([size, heads, all_tokens, _], sequences) = (keys.shape, states.shape[1]);
    let by_sequence = |tensor| reshaped(tensor, [size, heads, all_tokens / sequences, sequences]);
    let probe = |tensor| match rule {
        Rule::Rwkv6 => reshaped(tensor, [size, heads, 1, 1]).map(timeless),
        _ => by_sequence(tensor),
    };
    let states = reshaped(states, [size, size, heads, sequences])?;
    Recurrence {
        rule,
        queries: by_sequence(queries)?,
        keys: by_sequence(keys)?,
        values: by_sequence(values)?,
        decays: by_sequence(decays)?,
        rates: None,
        probes: probes.map(probe).transpose()?,
        refills: refills.map(by_sequence).transpose()?,
        states: if rule == Rule::Rwkv7 { states } else { states.permuted([1, 0, 2, 3]) },
        ids: None,
        scale: if rule == Rule::GatedLinear { node.float(0) } else { 1.0 },
        snapshots: Snapshots::newest_first(1),
        result: node.result,
    }
    .into_operation()
}
