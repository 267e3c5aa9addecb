//! FLASH_ATTN_EXT, for one query at a time.

use super::{Coordinates, Estimate, Reference, Row, coordinates_of, require_short, source};
use crate::error::Result;
use crate::ggml::{Node, Tensor};

/// The matrix units stage Q, K and V in F16, where larger values may overflow.
const LARGEST_STAGED: f64 = 3e4;

/// A key that the mask does not hide.
struct Key {
    /// In K and V.
    row: u64,
    score: Estimate,
}

/// One value of the result, before it is divided by the keys' total weight.
#[derive(Clone, Copy, Default)]
struct Sums {
    value: f64,
    error: f64,
    without_products: f64,
}

fn alibi_slope(max_bias: f64, head: u64, n_heads: u64) -> f64 {
    let power_of_two = 1 << n_heads.ilog2();
    let steps = if head < power_of_two { head as f64 + 1.0 } else { (head - power_of_two) as f64 + 0.5 };
    (-max_bias.max(0.0) / power_of_two as f64 * steps).exp2()
}

impl Reference<'_> {
    /// The relative error of a product with a value of K or V.
    fn precision(&self, cache: &Tensor) -> f64 {
        match (self.arithmetic.uses_matrix_units, cache.kind.is_quantized()) {
            (true, true) => 2f64.powi(-8),
            (true, false) => 2f64.powi(-10),
            (false, _) => 2f64.powi(-14),
        }
    }

    fn is_in_range(&self, row: &Row) -> bool {
        row.abs_max < if self.arithmetic.uses_matrix_units { LARGEST_STAGED } else { 1e15 }
    }

    /// Before the mask.
    fn score(&self, node: &Node, query: &Row, key: &Row) -> Estimate {
        let (scale, softcap) = (f64::from(node.float(0)), f64::from(node.float(2)));
        let (mut dot, mut magnitude) = (0.0, 0.0);
        for index in 0..query.values.len() {
            let product = f64::from(query.values[index]) * f64::from(key.values[index]);
            dot += product;
            magnitude += product.abs();
        }
        let (length, precision) = (query.values.len() as f64, self.precision(&source(node, 1)));
        let largest_radius = |row: &Row| f64::from(row.radii.iter().copied().fold(0.0, f32::max));
        let of_sources = length * (largest_radius(query) * key.abs_max + largest_radius(key) * query.abs_max);
        let of_products = precision * (magnitude + query.abs_max * key.abs_max);
        // Small values of Q underflow in F16, before or after they are scaled.
        let underflow = length.sqrt() * key.abs_max * scale.abs().max(1.0) * 2f64.powi(-22);
        let radius = scale.abs() * (of_products + of_sources) + underflow + 1e-5 * softcap.abs();
        let value = if softcap == 0.0 { scale * dot } else { softcap * (scale * dot / softcap).tanh() };
        Estimate { value, radius, without_products: 0.0 }
    }

    /// Nothing if what the kernel reads for this query is too large, or not finite.
    fn visible_keys(
        &mut self,
        node: &Node,
        at: Coordinates,
        [kv_head, kv_sequence]: [u64; 2],
    ) -> Result<Option<Vec<Key>>> {
        let ([q, k, v], [_, head, token, sequence]) = ([0, 1, 2].map(|index| source(node, index)), at);
        let (mask, kv_ids) = (node.source(3), node.source(5));
        let query = self.row(&q, [token, head, sequence])?;
        let slope = alibi_slope(node.float(1).into(), head, q.shape[2]);
        let mask_row = match mask {
            Some(mask) => Some(self.row(&mask, [token, head % mask.shape[2], sequence % mask.shape[3]])?),
            None => None,
        };

        let mut keys = Vec::new();
        let n_keys = kv_ids.map_or(k.shape[1], |ids| ids.shape[0]);
        require_short(n_keys)?;
        for index in 0..n_keys {
            let bias = mask_row.as_ref().map_or(0.0, |mask| slope * f64::from(mask.values[index as usize]));
            let is_hidden = bias == f64::NEG_INFINITY;
            // The matrix units multiply a hidden row of V by zero if another query sees it.
            if is_hidden && !self.arithmetic.uses_matrix_units {
                continue;
            }
            let row = match kv_ids {
                Some(ids) => self.id(&ids, [index, sequence, 0, 0], k.shape[1])?.unwrap_or(k.shape[1] - 1),
                None => index,
            };
            let values = self.row(&v, [row, kv_head, kv_sequence])?;
            if !self.is_in_range(&values) {
                return Ok(None);
            }
            if is_hidden {
                continue;
            }
            self.inputs.spend(k.shape[0] + 2 * v.shape[0])?;
            let key = self.row(&k, [row, kv_head, kv_sequence])?;
            if !(self.is_in_range(&query) && self.is_in_range(&key) && bias.is_finite()) {
                return Ok(None);
            }
            let score = self.score(node, &query, &key).widened(1e-5 * bias.abs());
            keys.push(Key { row, score: Estimate { value: score.value + bias, without_products: bias, ..score } });
        }
        Ok(Some(keys))
    }

    /// The row of the result that starts at these coordinates.
    pub(super) fn attention(&mut self, node: &Node, at: Coordinates) -> Result<Vec<Estimate>> {
        let ([q, k, v], [_, head, _, sequence]) = ([0, 1, 2].map(|index| source(node, index)), at);
        let (kv_head, kv_sequence) = (head / (q.shape[2] / k.shape[2]), sequence / (q.shape[3] / k.shape[3]));
        let sink = match node.source(4) {
            Some(sinks) => self.element(&sinks, coordinates_of(head, sinks.shape))?.value,
            None => f64::NEG_INFINITY,
        };
        let keys = self.visible_keys(node, at, [kv_head, kv_sequence])?.unwrap_or_default();
        if keys.is_empty() {
            return Ok(vec![Estimate::UNKNOWN; v.shape[0] as usize]);
        }

        let peak = keys.iter().map(|key| key.score.value).fold(sink, f64::max);
        let peak_without_products = keys.iter().map(|key| key.score.without_products).fold(sink, f64::max);
        let mut total = (sink - peak).exp();
        let mut total_without_products = (sink - peak_without_products).exp();
        let (mut least_total, mut total_error) = (total, 0.0);
        let mut sums = vec![Sums::default(); v.shape[0] as usize];
        let precision = self.precision(&v);
        let smallest_weight = if self.arithmetic.uses_matrix_units { 2f64.powi(-14) } else { 0.0 };
        for Key { row, score } in keys {
            let weight = (score.value - peak).exp();
            let weight_without_products = (score.without_products - peak_without_products).exp();
            let largest_weight = (score.value + score.radius - peak).exp();
            let weight_error = largest_weight * (1.0 + precision) - weight + weight.min(smallest_weight);
            total += weight;
            total_without_products += weight_without_products;
            least_total += (score.value - score.radius - peak).exp();
            total_error += weight_error;

            let values = self.row(&v, [row, kv_head, kv_sequence])?;
            let staging_error = if v.kind.is_quantized() { precision * values.abs_max } else { 0.0 };
            for (index, sum) in sums.iter_mut().enumerate() {
                let value = f64::from(values.values[index]);
                sum.value += weight * value;
                sum.without_products += weight_without_products * value;
                sum.error += weight_error * value.abs() + largest_weight * (staging_error + values.radius(index));
            }
        }

        // An error in a weight moves the mean towards that key's value, or away from it.
        let mean = |sum: Sums| {
            let value = sum.value / total;
            let radius = (sum.error + total_error * value.abs()) / least_total;
            Estimate { value, radius, without_products: sum.without_products / total_without_products }
        };
        // Subnormal values of V may be taken for zero.
        Ok(sums.into_iter().map(|sum| mean(sum).widened(smallest_weight)).collect())
    }
}
