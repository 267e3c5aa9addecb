use super::functions::apply;
use super::*;
use crate::kernels::kernel::{FUNCTIONS, Function};

const K: u64 = 4096;

/// Tensors of F32, one after the other.
#[derive(Default)]
struct Contents(Vec<f32>);

impl Contents {
    fn add(&mut self, shape: [u64; 4], values: impl IntoIterator<Item = f32>) -> Tensor {
        let tensor = Tensor::contiguous(Type::F32, shape, 4 * self.0.len() as u64);
        self.0.extend(values.into_iter().take(tensor.elements() as usize));
        tensor
    }

    fn add_random(&mut self, shape: [u64; 4]) -> Tensor {
        let mut random = fastrand::Rng::with_seed(self.0.len() as u64);
        self.add(shape, std::iter::repeat_with(|| 2.0 * random.f32() - 1.0))
    }

    /// The first elements of the last node's result.
    fn estimates(&self, nodes: &[&Node], uses_matrix_units: bool, count: u64) -> Vec<Estimate> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.0);
        let mut read = |range: std::ops::Range<u64>| Ok(bytes[range.start as usize..range.end as usize].to_vec());
        let arithmetic = Arithmetic { uses_matrix_units, heeds_hadamard_hint: false };
        let mut reference = Reference::new(nodes, arithmetic, Inputs::new(&mut read));
        (0..count).map(|row| reference.result(nodes.len() - 1, [row, 0, 0, 0]).unwrap()).collect()
    }
}

fn node(number: u32, op: &'static str, shape: [u64; 4], sources: &[Tensor]) -> Node {
    let result = Tensor { producer: Some(number), ..Tensor::contiguous(Type::F32, shape, 1 << 40) };
    let sources = sources.iter().copied().map(Some).collect();
    Node { op, parameters: [0; 16], result, sources, readers: None, is_movable: false }
}

fn tells(estimate: &Estimate) -> bool {
    !estimate.allows(estimate.without_products)
}

#[test]
fn a_long_dot_product_allows_rounding_to_f16_and_no_missing_part() {
    let mut contents = Contents::default();
    let (weights, input) = (contents.add_random([K, 64, 1, 1]), contents.add_random([K, 1, 1, 1]));
    let estimates = contents.estimates(&[&node(0, "MUL_MAT", [64, 1, 1, 1], &[weights, input])], true, 64);
    let (rows, column) = contents.0.split_at(64 * K as usize);
    let rounded = |value: &f32| half::f16::from_f32(*value).to_f32();
    let mut caught = 0;
    for (row, estimate) in rows.chunks(K as usize).zip(estimates) {
        let products = || row.iter().zip(column).map(|(weight, factor)| rounded(weight) * rounded(factor));
        assert!(estimate.allows(products().sum::<f32>().into()), "{estimate:?}");
        caught += usize::from(!estimate.allows(products().skip(32).sum::<f32>().into()));
    }
    assert!(caught >= 16, "one block of 128 was missed in all but {caught} of 64 rows");
}

#[test]
fn zeros_nan_and_a_huge_residual_tell_nothing() {
    for (factor, residual, is_telling) in
        [(1.0, 1.0, true), (0.0, 1.0, false), (f32::NAN, 1.0, false), (1.0, 1e12, false)]
    {
        let mut contents = Contents::default();
        let (weights, input) = (contents.add_random([64, 1, 1, 1]), contents.add([64, 1, 1, 1], [factor; 64]));
        let product = node(0, "MUL_MAT", [1; 4], &[weights, input]);
        let sum = node(1, "ADD", [1; 4], &[product.result, contents.add([1; 4], [residual])]);
        assert_eq!(tells(&contents.estimates(&[&product, &sum], false, 1)[0]), is_telling, "{factor} {residual}");
    }
}

#[test]
fn attention_to_one_key_tells_nothing_of_the_scores() {
    for (n_keys, is_telling) in [(1, false), (2, true)] {
        let mut contents = Contents::default();
        let sources = [1, n_keys, n_keys].map(|rows| contents.add_random([64, rows, 1, 1]));
        let mut attention = node(0, "FLASH_ATTN_EXT", [64, 1, 1, 1], &sources);
        attention.parameters[0] = 1f32.to_bits();
        assert_eq!(contents.estimates(&[&attention], false, 64).iter().any(tells), is_telling);
    }
}

#[test]
fn every_function_allows_its_value_anywhere_in_its_operands_bounds() {
    let mut random = fastrand::Rng::with_seed(1);
    let parameters = [1.702, 7.0, 0.5, -1e-6];
    for info in FUNCTIONS {
        for _ in 0..2000 {
            let [(x, near_x), (y, near_y)] = [(); 2].map(|()| {
                let (value, radius) = (16.0 * random.f64() - 8.0, 10f64.powf(4.0 * random.f64() - 4.0));
                (Estimate::exact(value).widened(radius), Estimate::exact(value + radius * (2.0 * random.f64() - 1.0)))
            });
            let (bounds, near) =
                (apply(info.function, x, y, parameters), apply(info.function, near_x, near_y, parameters));
            assert!(bounds.allows(near.value), "{} of {x:?} and {y:?}: {near:?} is outside {bounds:?}", info.op);
        }
    }
    let step = |value| apply(Function::Step, Estimate::exact(value).widened(0.1), Estimate::exact(0.0), [0.0; 4]);
    assert!(step(0.05).allows(0.0) && !step(0.2).allows(0.0));
}
