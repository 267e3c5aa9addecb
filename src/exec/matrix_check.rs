//! Tries the matrix units for `ggml-sycl doctor`, which has neither a model nor ggml, and so can run no proof. A small
//! case is compared with sums that the CPU makes.

use super::binding::Binding;
use crate::driver::{DeviceProfile, Gpu};
use crate::error::{Error, Result};
use crate::ggml::{Location, Node, Tensor, Type};
use crate::kernels::{Call, Constants, Kernel, kernel::MulMatXmxConsts};
use crate::memory::{Memory, Rows};
use half::{bf16, f16};

const Q8_0: Type = Type(8);
const LENGTH: usize = 128;
/// Weights' rows, or keys.
const ROWS: usize = 80;
const BUFFER_BYTES: u64 = 128 << 10;

/// What the instructions of a call depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// All quantized formats share their way to half floats. A narrow batch takes the integer mode, where the chip
    /// has a kernel for that.
    MulMat {
        weights: Type,
        is_narrow: bool,
    },
    Attention,
}

impl Path {
    fn of(call: &Call) -> Option<Self> {
        if let Some(consts) = MulMatXmxConsts::of(&call.variant) {
            let weights = if consts.src0_type.is_quantized() { Q8_0 } else { consts.src0_type };
            return Some(Self::MulMat { weights, is_narrow: consts.columns == 16 });
        }
        match call.variant.kernel {
            Kernel::MulMatVecXmx => Some(Self::MulMat { weights: Q8_0, is_narrow: true }),
            Kernel::FlashAttnXmx => Some(Self::Attention),
            _ => None,
        }
    }

    pub fn check(self, gpu: &Gpu, memory: &mut Memory, device: DeviceProfile) -> Result<()> {
        let buffer = memory.allocate(BUFFER_BYTES)?;
        let outcome = self.check_at(buffer.start, gpu, memory, device);
        memory.free(buffer);
        outcome
    }

    fn check_at(self, start: Location, gpu: &Gpu, memory: &mut Memory, device: DeviceProfile) -> Result<()> {
        let (kind, columns) = match self {
            Self::MulMat { weights, is_narrow } => (weights, if is_narrow { 13 } else { 29 }),
            Self::Attention => (Type::F16, 29),
        };
        let (matrix, mut input) = (small_numbers(ROWS * LENGTH, 3), small_numbers(columns * LENGTH, 5));
        if self != Self::Attention {
            // Each block then has a scale of 1 in Q8_1, which is exact too.
            input.iter_mut().step_by(32).for_each(|value| *value = 127.0);
        }
        let scores =
            input.chunks(LENGTH).map(|column| matrix.chunks(LENGTH).map(|row| dot(row, column)).collect::<Vec<_>>());
        let tensor = |kind, shape: [usize; 3], quarter| {
            Tensor::contiguous(
                kind,
                [shape[0], shape[1], shape[2], 1].map(|size| size as u64),
                start + quarter * BUFFER_BYTES / 4,
            )
        };
        let (weights, columns_in) = (tensor(kind, [LENGTH, ROWS, 1], 0), tensor(Type::F32, [LENGTH, columns, 1], 1));

        let mut parameters = [0; 16];
        let (op, sources, result, expected): (_, &[_], _, Vec<_>) = match self {
            Self::MulMat { .. } => (
                "MUL_MAT",
                &[weights, columns_in],
                tensor(Type::F32, [ROWS, columns, 1], 2),
                scores.flatten().collect(),
            ),
            Self::Attention => {
                let scale = 1.0f32 / 128.0;
                parameters[0] = scale.to_bits();
                let means = scores.flat_map(|scores| weighted_mean(&scores, scale, &matrix)).collect();
                ("FLASH_ATTN_EXT", &[columns_in, weights, weights], tensor(Type::F32, [LENGTH, 1, columns], 2), means)
            }
        };
        let sources = sources.iter().copied().map(Some).collect();
        let node = Node { op, parameters, result, sources, readers: None, is_movable: false };

        let mut answers = vec![f32::NAN; expected.len()];
        let whole = |tensor: Tensor| Rows::single(tensor.location, tensor.range().end - tensor.location);
        memory.write(whole(weights), &encode(&matrix, kind))?;
        memory.write(whole(columns_in), bytemuck::cast_slice(&input))?;
        memory.write(whole(result), bytemuck::cast_slice(&answers))?;
        let calls = Binding::of(&[node], &[], memory, device)?.calls;
        assert!(calls.iter().any(|call| Self::of(call) == Some(self)), "the check of {self:?} takes another path");
        memory.kernels.launches(calls)?.iter().try_for_each(|launch| gpu.launch(launch))?;
        memory.read(whole(result), bytemuck::cast_slice_mut(&mut answers))?;

        // The matmuls are exact. Attention rounds its weights to half floats.
        let is_right = |(answer, expected): &(f32, f32)| (answer - expected).abs() < 0.02;
        match answers.into_iter().zip(expected).find(|pair| !is_right(pair)) {
            Some((answer, expected)) => Err(Error::Invalid(format!("{op} computed {answer} instead of {expected}"))),
            None => Ok(()),
        }
    }
}

/// Whole numbers from -8 to 7, which every type holds exactly.
fn small_numbers(count: usize, seed: u64) -> Vec<f32> {
    let number = |index: usize| xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed) % 16;
    (0..count).map(|index| number(index) as f32 - 8.0).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn weighted_mean(scores: &[f32], scale: f32, rows: &[f32]) -> [f32; LENGTH] {
    let weights: Vec<_> = scores.iter().map(|score| (score * scale).exp()).collect();
    let sum =
        |index: usize| weights.iter().zip(rows.chunks(LENGTH)).map(|(weight, row)| weight * row[index]).sum::<f32>();
    std::array::from_fn(|index| sum(index) / weights.iter().sum::<f32>())
}

fn encode(values: &[f32], kind: Type) -> Vec<u8> {
    match kind {
        Type::F16 => values.iter().flat_map(|value| f16::from_f32(*value).to_le_bytes()).collect(),
        Type::BF16 => values.iter().flat_map(|value| bf16::from_f32(*value).to_le_bytes()).collect(),
        _ => {
            let block = |values: &[f32]| {
                let levels = values.iter().map(|value| (value * 8.0) as i8 as u8);
                f16::from_f32(1.0 / 8.0).to_le_bytes().into_iter().chain(levels).collect::<Vec<_>>()
            };
            values.chunks(32).flat_map(block).collect()
        }
    }
}
