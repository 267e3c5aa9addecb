//! The ops of a trial, each with its plainest definition.

use super::graph::{Graph, row_indices, shape};
use crate::ggml::{Tensor, Type};

const EPS: f32 = 1e-5;
const FREQ_BASE: f32 = 10_000.0;
/// ggml's `GGML_SORT_ORDER_DESC`.
const DESCENDING: u32 = 1;

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

fn soft_max(scores: Vec<f32>) -> Vec<f32> {
    let largest = scores.iter().copied().fold(f32::MIN, f32::max);
    let sum: f32 = scores.iter().map(|score| (score - largest).exp()).sum();
    scores.iter().map(|score| (score - largest).exp() / sum).collect()
}

fn floats(shape: [u64; 4]) -> (Type, [u64; 4]) {
    (Type::F32, shape)
}

impl Graph {
    fn binary(&mut self, op: &'static str, a: Tensor, b: Tensor, function: fn(f32, f32) -> f32) -> Tensor {
        self.add(op, floats(a.shape), &[a, b], |graph, index| {
            let pairs = graph.row(&a, index).iter().zip(graph.row(&b, index).iter().cycle());
            pairs.map(|(a, b)| function(*a, *b)).collect()
        })
    }

    pub fn sum(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.binary("ADD", a, b, |a, b| a + b)
    }

    pub fn mul(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.binary("MUL", a, b, |a, b| a * b)
    }

    pub fn swiglu(&mut self, gate: Tensor, up: Tensor) -> Tensor {
        self.binary("SWIGLU", gate, up, |gate, up| silu(gate) * up)
    }

    pub fn silu(&mut self, x: Tensor) -> Tensor {
        self.add("SILU", floats(x.shape), &[x], |graph, index| graph.row(&x, index).iter().map(|x| silu(*x)).collect())
    }

    pub fn copy_as(&mut self, kind: Type, x: Tensor) -> Tensor {
        self.add("CPY", (kind, x.shape), &[x], |graph, index| graph.row(&x, index).to_vec())
    }

    /// With its weights, as models have it.
    pub fn rms_norm(&mut self, x: Tensor) -> Tensor {
        let normalized = self.add("RMS_NORM", floats(x.shape), &[x], |graph, index| {
            let row = graph.row(&x, index);
            let root = (dot(row, row) / row.len() as f32 + EPS).sqrt();
            row.iter().map(|value| value / root).collect()
        });
        self.set_parameters(&[EPS.to_bits()]);
        let gains = self.activations(&x.shape[..1]);
        self.mul(normalized, gains)
    }

    /// With new weights.
    pub fn mul_mat(&mut self, kind: Type, rows: u64, x: Tensor) -> Tensor {
        let weights = self.weights(kind, &[x.shape[0], rows]);
        self.add("MUL_MAT", floats(shape(&[rows, x.shape[1]])), &[weights, x], |graph, index| {
            (0..rows).map(|row| dot(graph.row(&weights, [row, 0, 0]), graph.row(&x, index))).collect()
        })
    }

    pub fn mul_mat_id(&mut self, experts: Tensor, x: Tensor, ids: Tensor) -> Tensor {
        let (rows, [slots, tokens, ..]) = (experts.shape[1], ids.shape);
        self.add("MUL_MAT_ID", floats([rows, slots, tokens, 1]), &[experts, x, ids], |graph, [slot, token, _]| {
            let (expert, column) = (graph.row(&ids, [token, 0, 0])[slot as usize], graph.row(&x, [slot, token, 0]));
            (0..rows).map(|row| dot(graph.row(&experts, [row, expert as u64, 0]), column)).collect()
        })
    }

    pub fn get_rows(&mut self, table: Tensor, ids: Tensor) -> Tensor {
        let result = [table.shape[0], ids.shape[0], ids.shape[1], 1];
        self.add("GET_ROWS", floats(result), &[table, ids], |graph, [index, matrix, _]| {
            graph.row(&table, [graph.row(&ids, [matrix, 0, 0])[index as usize] as u64, matrix, 0]).to_vec()
        })
    }

    /// Into every other row of a new cache of half floats.
    pub fn write_to_cache(&mut self, x: Tensor) {
        let [length, tokens, ..] = x.shape;
        let cache = self.random(Type::F16, &[length, 2 * tokens], 1.0);
        let ids = self.given(Type::I64, &[tokens], |token| (2 * token + 1) as f32);
        let row = |[row, ..]: [u64; 3]| match row % 2 {
            0 => self.row(&cache, [row, 0, 0]),
            _ => self.row(&x, [row / 2, 0, 0]),
        };
        let values = row_indices(cache.shape).flat_map(row).copied().collect();
        self.add_into("SET_ROWS", cache, &[x, ids, cache], values);
    }

    /// Rotates neighbours, as Llama does.
    pub fn rope(&mut self, x: Tensor, positions: Tensor) -> Tensor {
        let head_size = x.shape[0];
        let result = self.add("ROPE", floats(x.shape), &[x, positions], |graph, index| {
            let position = graph.row(&positions, [0; 3])[index[1] as usize];
            let rotated = |(pair, values): (usize, &[f32])| {
                let (sin, cos) = (position * FREQ_BASE.powf(-2.0 * pair as f32 / head_size as f32)).sin_cos();
                [values[0] * cos - values[1] * sin, values[0] * sin + values[1] * cos]
            };
            graph.row(&x, index).chunks(2).enumerate().flat_map(rotated).collect()
        });
        let [base, one, zero, beta_fast] = [FREQ_BASE, 1.0, 0.0, 32.0].map(f32::to_bits);
        self.set_parameters(&[0, head_size as u32, 0, 0, 4096, base, one, zero, one, beta_fast, one]);
        result
    }

    pub fn soft_max(&mut self, x: Tensor, mask: Option<Tensor>) -> Tensor {
        let sources: Vec<_> = [x].into_iter().chain(mask).collect();
        let result = self.add("SOFT_MAX", floats(x.shape), &sources, |graph, index| {
            let bias = |key: usize| mask.map_or(0.0, |mask| graph.row(&mask, index)[key]);
            soft_max(graph.row(&x, index).iter().enumerate().map(|(key, score)| score + bias(key)).collect())
        });
        self.set_parameters(&[1f32.to_bits()]);
        result
    }

    /// The indices of each row's largest values, which are a view of all of them in order.
    pub fn top_k(&mut self, scores: Tensor, k: u64) -> Tensor {
        let ranked = self.add("ARGSORT", (Type::I32, scores.shape), &[scores], |graph, index| {
            let row = graph.row(&scores, index);
            let mut order: Vec<_> = (0..row.len()).collect();
            order.sort_by(|a, b| row[*b].total_cmp(&row[*a]));
            order.into_iter().map(|index| index as f32).collect()
        });
        self.set_parameters(&[DESCENDING]);
        ranked.part(0, 0, k)
    }

    pub fn flash_attention(&mut self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) {
        let [head_size, tokens, heads, _] = q.shape;
        let (scale, group) = ((head_size as f32).sqrt().recip(), heads / k.shape[2]);
        let result = floats([head_size, heads, tokens, 1]);
        self.add("FLASH_ATTN_EXT", result, &[q, k, v, mask], |graph, [head, token, _]| {
            let (query, biases) = (graph.row(&q, [token, head, 0]), graph.row(&mask, [token, 0, 0]));
            let score = |(key, bias): (u64, &f32)| scale * dot(query, graph.row(&k, [key, head / group, 0])) + bias;
            let mut mean = vec![0.0; head_size as usize];
            for (key, weight) in (0..).zip(soft_max((0..).zip(biases).map(score).collect())) {
                for (sum, value) in mean.iter_mut().zip(graph.row(&v, [key, head / group, 0])) {
                    *sum += weight * value;
                }
            }
            mean
        });
        self.set_parameters(&[scale.to_bits()]);
    }

    /// `x` has each channel's history in a row.
    pub fn ssm_conv(&mut self, x: Tensor, taps: Tensor) -> Tensor {
        let (channels, tokens) = (x.shape[1], x.shape[0] + 1 - taps.shape[0]);
        self.add("SSM_CONV", floats([channels, tokens, 1, 1]), &[x, taps], |graph, [token, ..]| {
            let output = |index| dot(&graph.row(&x, index)[token as usize..], graph.row(&taps, index));
            row_indices(x.shape).map(output).collect()
        })
    }

    /// Its result has the outputs, and then the last states.
    pub fn gated_delta_net(&mut self, sources: [Tensor; 6]) {
        let [q, k, v, gate, beta, states] = sources;
        let [size, heads, tokens, _] = v.shape;
        let (mut values, mut states) = (Vec::new(), self.values_of(&states));
        for index in row_indices(v.shape) {
            let (key, decay) = (self.row(&k, index), self.row(&gate, index)[0].exp());
            let state_rows = states.chunks_mut(size as usize).skip((index[0] * size) as usize);
            for (row, value) in state_rows.zip(self.row(&v, index)) {
                let correction = (value - decay * dot(row, key)) * self.row(&beta, index)[0];
                for (element, key) in row.iter_mut().zip(key) {
                    *element = decay * *element + correction * key;
                }
                values.push(dot(row, self.row(&q, index)) / (size as f32).sqrt());
            }
        }
        values.extend(states);
        let width = (size * heads) as usize;
        self.add("GATED_DELTA_NET", floats([size * heads, tokens + size, 1, 1]), &sources, |_, [row, ..]| {
            values[row as usize * width..][..width].to_vec()
        });
        self.set_parameters(&[1]);
    }
}
