//! How prompts' matmuls are bound, without a device.

use super::{Q4_0, calls_on, matmul, node};
use crate::driver::{Argument, DeviceProfile};
use crate::ggml::{Node, Tensor, Type};
use crate::kernels::{Call, Constants, Kernel, kernel};

const XMX: DeviceProfile = DeviceProfile::XE2;

pub fn tensor(kind: Type, shape: [u64; 4], slot: u64) -> Tensor {
    Tensor::contiguous(kind, shape, slot << 36)
}

fn kernels(node: Node) -> Vec<Kernel> {
    calls_on(XMX, &[node]).iter().map(|call| call.variant.kernel).collect()
}

pub fn largest_scratch(call: &Call) -> u64 {
    let is_scratch = |address: u64| address >= 1 << 40;
    let sizes = call.arguments.iter().map(|argument| match argument {
        Argument::Pointer(Some(span)) if is_scratch(span.range().start) => span.size(),
        _ => 0,
    });
    sizes.max().unwrap_or(0)
}

#[test]
fn the_matrix_units_take_over_at_nine_columns_unless_precision_forbids() {
    let dense = |kind, columns| matmul(tensor(kind, [256, 4096, 1, 1], 1), tensor(Type::F32, [256, columns, 1, 1], 2));
    assert_eq!(kernels(dense(Q4_0, 8)), [Kernel::QuantizeQ8_1, Kernel::MulMatVecQ]);
    for kind in [Q4_0, Type::F16, Type::BF16] {
        let gains: &[_] = if kind == Q4_0 { &[Kernel::RowGains] } else { &[] };
        assert_eq!(kernels(dense(kind, 9)), [&[Kernel::Src1ToF16], gains, &[Kernel::MulMatXmx]].concat());
        let mut precise = dense(kind, 9);
        precise.parameters[3] = 10;
        assert_eq!(kernels(precise), [Kernel::MulMatF]);
    }
    assert_eq!(kernels(dense(Type::F32, 9)), [Kernel::MulMatF]);
}

#[test]
fn all_the_experts_share_one_launch() {
    let sources = [
        tensor(Q4_0, [2048, 768, 128, 1], 1),
        tensor(Type::F32, [2048, 1, 512, 1], 2),
        tensor(Type::I32, [8, 512, 1, 1], 3),
    ];
    let experts = node("MUL_MAT_ID", tensor(Type::F32, [768, 8, 512, 1], 4), &sources);
    assert_eq!(kernels(experts), [Kernel::ExpertSort, Kernel::Src1ToF16, Kernel::RowGains, Kernel::MulMatXmx]);
}

#[test]
fn a_huge_matmul_is_cut_into_pieces_of_bounded_scratch() {
    let huge = matmul(tensor(Q4_0, [16384, 4096, 1, 1], 1), tensor(Type::F32, [16384, 8192, 1, 1], 2));
    let calls = calls_on(XMX, &[huge]);
    let matmuls = calls.iter().filter(|call| call.variant.kernel == Kernel::MulMatXmx);
    assert_eq!(
        matmuls
            .map(|call| u64::from(call.groups[1]) * kernel::MulMatXmxConsts::of(&call.variant).unwrap().columns)
            .sum::<u64>(),
        8192
    );
    assert!(calls.iter().all(|call| largest_scratch(call) < 40 << 20));
}
