//! Large ops are cut into short launches, which together do all the work.

use super::{Q4_0, calls_on, matmul, node};
use crate::driver::DeviceProfile;
use crate::ggml::{Node, Tensor, Type};
use crate::kernels::{Call, Constants, Kernel, kernel};
use crate::ops::cost::LONGEST_LAUNCH;

const UHD: DeviceProfile = DeviceProfile::XE_LP.with_cores(2);
const ARC_A310: DeviceProfile = DeviceProfile::XE_HPG.with_cores(6);
/// What a core of those does in the longest launch at its peak, in F32 and on the matrix units.
const PEAK_MULTIPLICATIONS: u64 = 50_000_000_000;
const PEAK_MATRIX_MULTIPLICATIONS: u64 = 500_000_000_000;

fn tensor(kind: Type, shape: [u64; 4], slot: u64) -> Tensor {
    Tensor::contiguous(kind, shape, slot << 36)
}

fn with_parameters(mut node: Node, words: &[u32]) -> Node {
    node.parameters[..words.len()].copy_from_slice(words);
    node
}

/// `multiplications` counts what a launch of `kernel` does from its grid, and so not from the estimate.
fn assert_is_cut(device: DeviceProfile, node: Node, kernel: Kernel, all: u64, multiplications: impl Fn(&Call) -> u64) {
    let calls = calls_on(device, &[node]);
    assert!(calls.iter().all(|call| call.work().time_on(&device) <= LONGEST_LAUNCH), "{kernel:?}");
    let shares: Vec<_> = calls.iter().filter(|call| call.variant.kernel == kernel).map(multiplications).collect();
    let peak = match kernel {
        Kernel::MulMatXmx => PEAK_MATRIX_MULTIPLICATIONS,
        Kernel::MulMatQ => 4 * PEAK_MULTIPLICATIONS,
        _ => PEAK_MULTIPLICATIONS,
    };
    assert!(all > 2 * peak * device.cores, "{kernel:?} needs no cutting");
    assert_eq!(shares.iter().sum::<u64>(), all, "{kernel:?}");
    assert!(shares.iter().all(|share| *share < peak * device.cores / 2), "{kernel:?}: {shares:?}");
}

fn groups(call: &Call) -> u64 {
    call.groups.iter().map(|count| u64::from(*count)).product()
}

#[test]
fn matmuls_of_every_kind_are_cut_by_the_speed_of_the_device() {
    let (length, rows, columns) = (8192, 1 << 19, 2048);
    let dense = |kind| {
        let node = matmul(tensor(kind, [length, rows, 1, 1], 1), tensor(Type::F32, [length, columns, 1, 1], 2));
        Node { result: Tensor { location: 3 << 36, ..node.result }, ..node }
    };
    let all = length * rows * columns;
    let items = |call: &Call| groups(call) * u64::from(call.variant.group_size());
    assert_is_cut(UHD, dense(Type::F16), Kernel::MulMatF, all, |call| groups(call) * 64 * 64 * length);
    assert_is_cut(UHD, dense(Q4_0), Kernel::MulMatQ, all, |call| {
        let tile = kernel::MulMatQConsts::of(&call.variant).unwrap();
        items(call) * tile.item_rows * tile.columns * length
    });
    assert_is_cut(ARC_A310, dense(Q4_0), Kernel::MulMatXmx, all, |call| {
        let tile = kernel::MulMatXmxConsts::of(&call.variant).unwrap();
        items(call) / 8 * tile.sub_group_rows * tile.columns * length
    });
}

#[test]
fn a_convolution_is_cut() {
    let (filter, image) = (tensor(Type::F16, [3, 3, 256, 256], 1), tensor(Type::F32, [1024, 1024, 256, 1], 2));
    let convolution = node("CONV_2D", Tensor { location: 3 << 36, ..image }, &[filter, image]);
    assert_is_cut(UHD, with_parameters(convolution, &[1; 6]), Kernel::Conv, filter.elements() << 20, |call| {
        let tile = kernel::ConvConsts::of(&call.variant).unwrap();
        groups(call) * u64::from(call.variant.group_size()) * tile.item_rows * tile.item_columns * 9 * 256
    });
}

#[test]
fn a_depthwise_convolution_and_an_outer_matmul_are_cut() {
    let (filter, image) = (tensor(Type::F32, [15, 15, 1, 1024], 1), tensor(Type::F32, [1024, 1024, 1024, 1], 2));
    let depthwise = node("CONV_2D_DW", Tensor { location: 3 << 36, ..image }, &[filter, image]);
    let depthwise = with_parameters(depthwise, &[1, 1, 7, 7, 1, 1]);
    assert_is_cut(UHD, depthwise, Kernel::PoolConvDw, 225 << 30, |call| groups(call) * 256 * 225);

    let square = |slot| tensor(Type::F32, [8192, 8192, 1, 1], slot);
    let outer = node("OUT_PROD", square(3), &[square(1), square(2)]);
    assert_is_cut(UHD, outer, Kernel::OutProd, 1 << 39, |call| groups(call) * 256 * 8 * 2 * 8192);
}

#[test]
fn the_scores_of_sparse_attention_are_cut() {
    let (keys, tokens) = (1 << 17, 512);
    let sources = [
        tensor(Type::F32, [128, 64, tokens, 1], 1),
        tensor(Type::F16, [128, 1, keys, 1], 2),
        tensor(Type::F32, [64, tokens, 1, 1], 3),
        tensor(Type::F16, [keys, tokens, 1, 1], 4),
    ];
    let scores = node("LIGHTNING_INDEXER", tensor(Type::F32, [keys, tokens, 1, 1], 5), &sources);
    assert_is_cut(UHD, scores, Kernel::LightningIndexer, 128 * 64 * tokens * keys, |call| groups(call) * 64 * 64 * 128);
}

#[test]
fn a_token_costs_its_own_rows_of_a_table_or_cache() {
    let (table, row) = (tensor(Type::F16, [4096, 1 << 20, 1, 1], 1), tensor(Type::F32, [4096, 1, 1, 1], 2));
    let id = tensor(Type::I32, [1; 4], 3);
    for call in calls_on(UHD, &[node("GET_ROWS", row, &[table, id]), node("SET_ROWS", table, &[row, id])]) {
        assert!(call.work().bytes <= 8 * 4096);
    }
}
