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

fn dense(kind: Type, k: u64, rows: u64, columns: u64) -> Node {
    matmul(tensor(kind, [k, rows, 1, 1], 1), tensor(Type::F32, [k, columns, 1, 1], 2))
}

#[test]
fn half_floats_take_over_from_decodes_kernels_unless_precision_forbids() {
    for (kind, columns) in [(Q4_0, 17), (Type::F16, 9), (Type::BF16, 9)] {
        let gains: &[_] = if kind == Q4_0 { &[Kernel::RowGains] } else { &[] };
        let mut node = dense(kind, 128, 4096, columns);
        assert_eq!(kernels(node.clone()), [&[Kernel::Src1ToF16], gains, &[Kernel::MulMatXmx]].concat());
        node.parameters[3] = 10;
        assert_eq!(kernels(node), [Kernel::MulMatF]);
    }
    assert_eq!(kernels(dense(Type::F32, 128, 4096, 9)), [Kernel::MulMatF]);
}

#[test]
fn narrow_batches_take_the_integer_mode() {
    use Kernel::{MulMatVecQ, MulMatVecXmx, MulMatXmx};
    for device in [XMX, DeviceProfile::XE_HPG, DeviceProfile::NVIDIA] {
        let last = |columns| calls_on(device, &[dense(Q4_0, 256, 4096, columns)]).last().unwrap().variant.kernel;
        assert_eq!([2, 3, 8, 16, 17].map(last), [MulMatVecQ, MulMatVecXmx, MulMatVecXmx, MulMatVecXmx, MulMatXmx]);
    }
}

#[test]
fn tiles_have_twice_the_columns_only_where_they_fill_their_waves() {
    let column_tiles = |rows| calls_on(DeviceProfile::NVIDIA, &[dense(Q4_0, 256, rows, 512)]).last().unwrap().groups[1];
    assert_eq!([4096, 8192, 8960, 28672].map(column_tiles), [8, 4, 8, 4]);
}

#[test]
fn routers_and_gates_give_every_core_a_group() {
    for device in [XMX, DeviceProfile::XE_HPG] {
        for (rows, columns) in [(256, 512), (32, 512), (1, 512), (256, 16), (32, 16), (256, 64)] {
            let groups = calls_on(device, &[dense(Type::F32, 2048, rows, columns)])[0].groups;
            assert!(u64::from(groups.iter().product::<u32>()) >= device.cores, "{rows}x{columns}: {groups:?}");
        }
    }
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
