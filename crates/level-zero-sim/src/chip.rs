//! The GPUs that the driver can play.

const KIB: u32 = 1 << 10;
const GIB: u64 = 1 << 30;

/// What one allocation may hold on chips before Xe-HPC, whose kernels use 32-bit offsets by default.
const STATEFUL_LIMIT: u64 = 4 * GIB - 8 * KIB as u64;

pub const TICK_NANOSECONDS: u64 = 52;

pub struct Chip {
    /// The name in `ZE_SIM_CHIPS`.
    pub key: &'static str,
    pub product: &'static str,
    pub pci_device_id: u32,
    pub ip_version: u32,
    pub integrated: bool,
    /// The others are on `xe`, which lets work take as long as it needs.
    pub is_on_i915: bool,
    pub has_fp64: bool,
    pub has_matrix_units: bool,
    pub slices: u32,
    pub cores_per_slice: u32,
    pub engines_per_core: u32,
    pub threads_per_engine: u32,
    /// In ascending order.
    pub sub_group_sizes: &'static [u32],
    pub max_group_size: u32,
    pub local_memory: u32,
    pub memory: u64,
    pub max_allocation: u64,
}

const fn ip_version(architecture: u32, release: u32) -> u32 {
    architecture << 22 | release << 14
}

const BMG: Chip = Chip {
    key: "bmg",
    product: "Arc B580",
    pci_device_id: 0xe20b,
    ip_version: ip_version(20, 1),
    integrated: false,
    is_on_i915: false,
    has_fp64: true,
    has_matrix_units: true,
    slices: 5,
    cores_per_slice: 4,
    engines_per_core: 8,
    threads_per_engine: 8,
    sub_group_sizes: &[16, 32],
    max_group_size: 1024,
    local_memory: 128 * KIB,
    memory: 12 * GIB,
    max_allocation: 12 * GIB,
};

const LNL: Chip = Chip {
    key: "lnl",
    product: "Lunar Lake",
    pci_device_id: 0x64a0,
    ip_version: ip_version(20, 4),
    integrated: true,
    slices: 2,
    memory: 16 * GIB,
    max_allocation: 16 * GIB,
    ..BMG
};

const PTL: Chip = Chip {
    key: "ptl",
    product: "Panther Lake",
    pci_device_id: 0xb080,
    ip_version: ip_version(30, 0),
    cores_per_slice: 6,
    threads_per_engine: 10,
    ..LNL
};

const DG2: Chip = Chip {
    key: "dg2",
    product: "Arc A770",
    pci_device_id: 0x56a0,
    ip_version: ip_version(12, 55),
    integrated: false,
    is_on_i915: true,
    has_fp64: false,
    has_matrix_units: true,
    slices: 8,
    cores_per_slice: 4,
    engines_per_core: 16,
    threads_per_engine: 8,
    sub_group_sizes: &[8, 16, 32],
    max_group_size: 1024,
    local_memory: 64 * KIB,
    memory: 16 * GIB,
    max_allocation: STATEFUL_LIMIT,
};

const MTL: Chip = Chip {
    key: "mtl",
    product: "Meteor Lake",
    pci_device_id: 0x7d55,
    ip_version: ip_version(12, 71),
    integrated: true,
    has_fp64: true,
    has_matrix_units: false,
    slices: 2,
    ..DG2
};

const TGLLP: Chip = Chip {
    key: "tgllp",
    product: "Tiger Lake",
    pci_device_id: 0x9a49,
    ip_version: ip_version(12, 0),
    has_fp64: false,
    slices: 1,
    cores_per_slice: 6,
    threads_per_engine: 7,
    max_group_size: 512,
    memory: 8 * GIB,
    ..MTL
};

pub static CHIPS: [Chip; 6] = [BMG, LNL, PTL, DG2, MTL, TGLLP];
