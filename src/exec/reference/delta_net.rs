//! GATED_DELTA_NET with one decay for each head, for one row of a head's state at a time.

use super::{Coordinates, Estimate, Reference, Row, coordinates_of, index_of, require_short, source};
use crate::error::Result;
use crate::ggml::{Node, Tensor};
use std::rc::Rc;

/// The relative error of a product whose factors are each two BF16s, with a margin.
const PRECISION: f64 = 1.0 / (1 << 14) as f64;
/// Of a vector's length. Beyond it, products may overflow or underflow in F32.
const LARGEST: f64 = 1e10;

/// What one row of a state goes through.
pub(super) struct History {
    /// By token.
    outputs: Vec<Estimate>,
    /// The row after each of the last tokens, with the oldest first.
    snapshots: Vec<Vec<Estimate>>,
}

fn length_of(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(|value| value * value).sum::<f64>().sqrt()
}

/// Of the row, and of its error.
fn lengths_of(row: &Row) -> [f64; 2] {
    [&row.values, &row.radii].map(|values| length_of(values.iter().map(|value| f64::from(*value))))
}

fn dot(state: &[f64], row: &Row) -> f64 {
    state.iter().zip(&row.values).map(|(own, other)| own * f64::from(*other)).sum()
}

/// The part of the node's result before the snapshots.
pub fn outputs_of_delta_net(node: &Node) -> Tensor {
    let [size, n_heads, n_tokens, n_sequences] = source(node, 2).shape;
    node.result.with_shape([size * n_heads, n_tokens * n_sequences, 1, 1])
}

impl Reference<'_> {
    pub(super) fn delta_net(&mut self, index: usize, at: Coordinates) -> Result<Estimate> {
        let node = self.nodes[index];
        let (values, position) = (source(node, 2), index_of(at, node.result.shape));
        let [size, n_heads, _, n_sequences] = values.shape;
        let Some(position) = position.checked_sub(values.elements()) else {
            let [row, head, token, sequence] = coordinates_of(position, values.shape);
            return Ok(self.history(index, [row, head, sequence, 0])?.outputs[token as usize]);
        };
        let shape = [size, size, n_heads, n_sequences];
        let ([column, row, head, sequence], slot) = (coordinates_of(position, shape), position / snapshot_values(node));
        // Before ggml 0.15, no parameter counts the snapshots, and the newest is the last.
        let age = if node.parameters[0] == 0 { n_snapshots(node) - 1 - slot } else { slot };
        let history = self.history(index, [row, head, sequence, 0])?;
        Ok(history.snapshots.iter().rev().nth(age as usize).map_or(Estimate::UNKNOWN, |row| row[column as usize]))
    }

    fn history(&mut self, index: usize, at: Coordinates) -> Result<Rc<History>> {
        if !self.histories.contains_key(&(index, at)) {
            let history = self.follow_row(self.nodes[index], at)?;
            self.histories.insert((index, at), Rc::new(history));
        }
        Ok(self.histories[&(index, at)].clone())
    }

    /// An error is bounded by its length. A token lengthens it only if its rate overshoots the value.
    fn follow_row(&mut self, node: &Node, [row, head, sequence, _]: Coordinates) -> Result<History> {
        let [q, k, v, gate, beta, states] = [0, 1, 2, 3, 4, 5].map(|index| source(node, index));
        let [size, _, n_tokens, n_sequences] = v.shape;
        require_short(n_tokens)?;
        let first = sequence * (states.elements() / n_sequences) + (head * size + row) * size;
        let initial = self.gathered(&states, (first..first + size).map(|i| Some(coordinates_of(i, states.shape))))?;
        let (mut state, [mut length, mut error]) =
            (Vec::from_iter(initial.values.iter().map(|value| f64::from(*value))), lengths_of(&initial));

        let (mut history, mut is_in_range) = (History { outputs: Vec::new(), snapshots: Vec::new() }, true);
        for token in 0..n_tokens {
            self.inputs.spend(4 * size)?;
            let mut row_of =
                |of: &Tensor| self.row(of, [head % of.shape[1], token, sequence / (n_sequences / of.shape[3])]);
            let (query, key) = (row_of(&q)?, row_of(&k)?);
            let ([q_length, q_error], [k_length, k_error]) = (lengths_of(&query), lengths_of(&key));
            let value = self.element(&v, [row, head, token, sequence])?;
            let log_decay = self.element(&gate, [0, head, token, sequence])?;
            let rate = self.element(&beta, [0, head, token, sequence])?;
            let decay = log_decay.value.exp();

            error = decay * (error + length * (log_decay.radius.exp_m1() + PRECISION));
            let recalled_bound = decay * length * k_length;
            let update = rate.value * (value.value - decay * dot(&state, &key));
            let update_error = (rate.radius + PRECISION * rate.value.abs()) * (value.value.abs() + recalled_bound)
                + rate.value.abs() * (value.radius + decay * length * k_error);
            error = error * (1.0 - rate.value * k_length * k_length).abs().max(1.0)
                + update_error * k_length
                + update.abs() * k_error;
            for (own, key) in state.iter_mut().zip(&key.values) {
                *own = decay * *own + update * f64::from(*key);
            }
            length = length_of(state.iter().copied());
            is_in_range &= [length, q_length, k_length, decay, error].iter().all(|each| *each < LARGEST)
                && [q_length, k_length].iter().all(|each| *each == 0.0 || *each > 1.0 / LARGEST);

            let scale = (size as f64).sqrt().recip();
            let radius = scale * ((error + PRECISION * length) * q_length + length * q_error);
            history.outputs.push(Estimate { value: scale * dot(&state, &query), radius, without_products: 0.0 });
            if n_tokens - token <= n_snapshots(node) {
                let estimate = |value: &f64| Estimate { value: *value, radius: error, without_products: 0.0 };
                history.snapshots.push(state.iter().map(estimate).collect());
            }
        }
        // A chunk's tokens are multiplied together, so one that is not finite spoils the earlier ones too.
        if !is_in_range {
            history.outputs.fill(Estimate::UNKNOWN);
            history.snapshots.clear();
        }
        Ok(history)
    }
}

/// Of all heads and sequences.
fn snapshot_values(node: &Node) -> u64 {
    let [size, n_heads, _, n_sequences] = source(node, 2).shape;
    size * size * n_heads * n_sequences
}

fn n_snapshots(node: &Node) -> u64 {
    (node.result.elements() - source(node, 2).elements()) / snapshot_values(node)
}
