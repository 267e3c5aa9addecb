//! Every hardware number that the choice of kernels and tiles depends on, with an entry for each architecture.
//!
//! A new Intel chip needs one entry in [`INTEL_GPUS`]. Until it has one, it gets the numbers of the architecture that
//! it resembles. The Intel entries come from Intel's documents and from the machine code that its compiler makes of
//! our kernels, not from timings.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug)]
pub struct DeviceProfile {
    pub architecture: &'static str,
    pub dialect: Dialect,
    /// Xe cores, multiprocessors or CPU cores: each runs whole work-groups. An entry has the count of one typical chip,
    /// which the driver's count replaces.
    pub cores: u64,
    /// How many of OpenCL's compute units make a core. On an Intel GPU they are the vector engines.
    pub compute_units_per_core: u64,
    /// The work-items that a core runs at once. Dividing a matmul any further only adds reductions.
    pub items_per_core: u64,
    /// The largest work-group that tiles may use.
    pub max_group_size: u64,
    /// The sub-group size that `spirv/common/device.h` gives kernels.
    pub sub_group: u64,
    /// The other sub-group sizes, which the tuner may try.
    pub other_sub_groups: &'static [u64],
    /// How many 32-bit values a work-item can keep in registers, at the usual sub-group size.
    pub item_registers: u64,
    pub item_limits: ItemLimits,
    /// `mul_mat_f` splits K until each core has about this many work-groups.
    pub mul_mat_f_groups_per_core: u64,
    /// `flash_attn_vec` splits its keys until each core has about this many work-groups.
    pub attention_groups_per_core: u64,
    /// For `flash_attn_tile`. Without it, `flash_attn_vec` takes its work too.
    pub attention_without_matrix_units: Option<AttentionTiles>,
    /// Without it and the matrix units, a delta net takes even a prompt token by token.
    pub delta_net_chunks: Option<DeltaNetChunks>,
    pub rates: Rates,
    pub matrix_units: Option<MatrixUnits>,
}

/// The form in which a device takes our kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    SpirV,
    NvidiaSource,
}

/// How much one work-item of each kernel takes on. More would spill registers.
#[derive(Clone, Copy, Debug)]
pub struct ItemLimits {
    /// In decode, the sub-blocks of weights that an item loads at once, times the columns. Loads in flight hide memory's
    /// latency. This is for formats whose block is one sub-block, such as Q4_0.
    pub short_block_loads: u64,
    /// The same for formats with longer blocks, such as Q4_K.
    pub long_block_loads: u64,
    /// The most that it loads at once by default. With more, fused matmuls would spill on Tiger Lake.
    pub default_loads: u64,
    /// Whether Q3_K and NVFP4 must load less than that for two columns or more. They would spill on Tiger Lake.
    pub long_unpacking_spills: bool,
    /// Whether the formats that take longest to unpack should load half as much in decode. While an item unpacks it has
    /// no load in flight, and with long turns the items of a core leave memory idle.
    pub long_unpacking_stalls: bool,
    /// The formats that must load half as much in a narrow batch of 16 columns, since they would spill.
    pub narrow_spills: &'static [&'static str],
    /// Whether `flash_attn_vec` would spill in groups of two queries.
    pub two_queries_spill: bool,
    /// The sums of `mul_mat_f`: 16 or 32.
    pub mul_mat_f_sums: u64,
    /// The sums of a convolution without matrix units.
    pub conv_sums: u64,
    /// The rows of `OUT_PROD`.
    pub out_prod_rows: u64,
    /// The queries of `LIGHTNING_INDEXER`.
    pub indexer_queries: u64,
}

/// How `delta_net_chunks` runs. An item needs about 100 registers.
#[derive(Clone, Copy, Debug)]
pub struct DeltaNetChunks {
    /// Whether the kernel asks for twice the registers, at the price of half the threads.
    pub large_registers: bool,
}

/// What gets done in a second, for estimating how long queued work will take. Each is well below the peak, since an
/// estimate that is too short can trip the kernel driver's watchdog.
#[derive(Clone, Copy, Debug)]
pub struct Rates {
    /// One core's instructions, counted for each lane.
    pub operations: f64,
    /// One core's multiply-adds on the matrix units.
    pub matrix_operations: f64,
    /// The bytes that one core reads or writes.
    pub bytes: f64,
    /// The bytes that the whole device copies or fills. They may have to cross the bus.
    pub copied_bytes: f64,
}

/// One of the bindings in `spirv/common/matrix.h`, and the tiles that suit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixUnits {
    /// As `ggml-sycl doctor` shows it.
    pub name: &'static str,
    /// The sub-group size that the instructions need.
    pub lanes: u64,
    /// The rows of one instruction's result.
    pub tile_rows: u64,
    /// Whether kernels ask for twice the registers, at the price of half the threads.
    pub large_registers: bool,
    /// The sub-groups that a core runs at once, with all the registers that they can have.
    pub sub_groups_per_core: u64,
    /// The most sums that the tuner may give one work-item.
    pub max_item_sums: u64,
    /// The columns of a matmul's tile: as many as leave half of the registers to the sums, or on NVIDIA a quarter.
    pub max_columns: u64,
    /// If tiles of twice as many columns fit the registers without reading ahead, the groups of them that a core runs.
    pub double_tiles_per_core: Option<u64>,
    /// The rows of a matmul that one sub-group computes, in tiles of fewer than 64 columns.
    pub narrow_tile_rows: u64,
    /// The same in tiles of 64 columns or more.
    pub wide_tile_rows: u64,
    /// The most work-items that a matmul's group has by default.
    pub max_default_group_size: u64,
    /// Whether a matmul has the registers to load its next operands while it multiplies.
    pub prefetches: bool,
    /// In a narrow batch, the sub-blocks of a long block that an item loads at once, for 8 columns and for 16.
    pub narrow_loads: [u64; 2],
    /// The work-items of a narrow batch that a core runs at once.
    pub narrow_items_per_core: u64,
    pub attention: AttentionTiles,
}

/// What the tiles of `spirv/attention/flash_attn_tiles.h` are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionTiles {
    /// Of a sub-group.
    pub lanes: u64,
    /// The queries of a sub-group.
    pub tile_rows: u64,
    /// Whether the kernel asks for twice the registers, at the price of half the threads.
    pub large_registers: bool,
    pub has_2d_loads: bool,
    /// Whether V can be read from SLM in the layout of K.
    pub has_transposing_loads: bool,
    /// The values of a head for which a sub-group can keep Q and the sums without spilling.
    pub slice_values: u64,
    /// The same with registers to spare, which makes staging faster.
    pub decode_slice_values: u64,
    /// The queries that a group should have in prefill.
    pub group_queries: u64,
    /// The most sub-groups in a group, the most in one with the narrower slices, and those that a core runs at once.
    pub max_sub_groups: u64,
    pub decode_sub_groups: u64,
    pub sub_groups_per_core: u64,
    /// The sizes in which a group gets its SLM, and what a core has.
    pub slm_kib: &'static [u64],
    pub core_slm_kib: u64,
}

impl AttentionTiles {
    const XMX_8: Self = Self {
        lanes: 8,
        tile_rows: 8,
        large_registers: true,
        has_2d_loads: false,
        has_transposing_loads: false,
        slice_values: 64,
        decode_slice_values: 64,
        group_queries: 128,
        max_sub_groups: 32,
        decode_sub_groups: 32,
        sub_groups_per_core: 64,
        slm_kib: &[4, 8, 16, 32, 64],
        core_slm_kib: 128,
    };

    const XMX_16: Self = Self {
        lanes: 16,
        tile_rows: 16,
        has_2d_loads: true,
        slice_values: 128,
        group_queries: 256,
        decode_sub_groups: 16,
        sub_groups_per_core: 32,
        slm_kib: &[4, 8, 16, 24, 32, 48, 64, 96, 128],
        ..Self::XMX_8
    };

    const MMA: Self = Self {
        lanes: 32,
        tile_rows: 16,
        large_registers: false,
        has_2d_loads: false,
        has_transposing_loads: true,
        slice_values: 256,
        decode_slice_values: 128,
        group_queries: 128,
        max_sub_groups: 8,
        decode_sub_groups: 8,
        // With 12, an H100 takes a second wave.
        sub_groups_per_core: 8,
        slm_kib: &[8, 12, 16, 20, 24, 32, 40, 48],
        core_slm_kib: 128,
    };

    /// These three are for the vector engines, which are slow enough for a group to need few queries.
    const XE_LPG: Self = Self { group_queries: 64, ..Self::XMX_8 };

    const XE_LP: Self = Self {
        large_registers: false,
        slice_values: 32,
        decode_slice_values: 32,
        sub_groups_per_core: 112,
        core_slm_kib: 64,
        ..Self::XE_LPG
    };

    const XE2: Self = Self { has_2d_loads: false, slice_values: 64, group_queries: 64, ..Self::XMX_16 };
}

impl MatrixUnits {
    /// Arc A and Arrow Lake H.
    pub const XMX_8: Self = Self {
        name: "XMX, 8 wide",
        lanes: 8,
        tile_rows: 8,
        large_registers: true,
        sub_groups_per_core: 64,
        max_item_sums: 128,
        max_columns: 64,
        double_tiles_per_core: None,
        narrow_tile_rows: 16,
        wide_tile_rows: 16,
        max_default_group_size: 512,
        prefetches: false,
        narrow_loads: [4, 2],
        narrow_items_per_core: 1024,
        attention: AttentionTiles::XMX_8,
    };

    /// Xe-HPC, Xe2 and later, which also have 2D block loads.
    pub const XMX_16: Self = Self {
        name: "XMX, 16 wide",
        lanes: 16,
        tile_rows: 16,
        sub_groups_per_core: 32,
        max_columns: 128,
        prefetches: true,
        narrow_loads: [4, 4],
        attention: AttentionTiles::XMX_16,
        ..Self::XMX_8
    };

    /// NVIDIA's tensor cores, from Ampere on.
    pub const MMA: Self = Self {
        name: "mma",
        lanes: 32,
        large_registers: false,
        sub_groups_per_core: 12,
        max_columns: 64,
        double_tiles_per_core: Some(2),
        wide_tile_rows: 32,
        max_default_group_size: 128,
        narrow_loads: [8, 8],
        narrow_items_per_core: 512,
        attention: AttentionTiles::MMA,
        ..Self::XMX_16
    };
}

impl Rates {
    /// The slowest chips' rates, which are safe for any.
    const SLOWEST: Self = Self {
        // A quarter of Tiger Lake's peak.
        operations: 40e9,
        // A quarter of Lunar Lake's peak.
        matrix_operations: 500e9,
        // Iris Xe with one channel of memory.
        bytes: 4e9,
        // Two lanes of PCIe 3.0.
        copied_bytes: 2e9,
    };
}

impl DeviceProfile {
    /// Iris Xe, UHD and DG1.
    pub const XE_LP: Self = Self {
        architecture: "Xe-LP",
        dialect: Dialect::SpirV,
        cores: 6,
        compute_units_per_core: 16,
        items_per_core: 1024,
        max_group_size: 512,
        sub_group: 16,
        other_sub_groups: &[8, 32],
        // A thread has 128 registers of 8 values, and runs 16 items.
        item_registers: 64,
        item_limits: ItemLimits {
            short_block_loads: 2,
            long_block_loads: 4,
            default_loads: 2,
            long_unpacking_spills: true,
            long_unpacking_stalls: false,
            narrow_spills: &[],
            two_queries_spill: true,
            mul_mat_f_sums: 16,
            conv_sums: 16,
            out_prod_rows: 2,
            indexer_queries: 8,
        },
        mul_mat_f_groups_per_core: 4,
        attention_groups_per_core: 2,
        attention_without_matrix_units: Some(AttentionTiles::XE_LP),
        delta_net_chunks: None,
        rates: Rates::SLOWEST,
        matrix_units: None,
    };

    /// Meteor Lake, and Arrow Lake other than H.
    pub const XE_LPG: Self = Self {
        architecture: "Xe-LPG",
        cores: 8,
        item_limits: ItemLimits {
            default_loads: 4,
            two_queries_spill: false,
            narrow_spills: &["q2_k", "q3_k"],
            ..Self::XE_LP.item_limits
        },
        attention_without_matrix_units: Some(AttentionTiles::XE_LPG),
        delta_net_chunks: Some(DeltaNetChunks { large_registers: true }),
        ..Self::XE_LP
    };

    /// Arrow Lake H.
    pub const XE_LPG_PLUS: Self =
        Self { architecture: "Xe-LPG+", matrix_units: Some(MatrixUnits::XMX_8), ..Self::XE_LPG };

    /// Arc A.
    pub const XE_HPG: Self =
        Self { architecture: "Xe-HPG", cores: 32, matrix_units: Some(MatrixUnits::XMX_8), ..Self::XE_LPG };

    /// Arc B and Lunar Lake.
    pub const XE2: Self = Self {
        architecture: "Xe2",
        dialect: Dialect::SpirV,
        cores: 20,
        compute_units_per_core: 8,
        items_per_core: 1024,
        max_group_size: 512,
        sub_group: 16,
        other_sub_groups: &[32],
        // A thread has 128 registers of 16 values, and runs 16 items.
        item_registers: 128,
        item_limits: ItemLimits {
            short_block_loads: 4,
            long_block_loads: 32,
            default_loads: 8,
            long_unpacking_spills: false,
            long_unpacking_stalls: true,
            narrow_spills: &["q2_k", "q3_k", "q6_k"],
            two_queries_spill: false,
            mul_mat_f_sums: 32,
            conv_sums: 32,
            out_prod_rows: 4,
            indexer_queries: 16,
        },
        mul_mat_f_groups_per_core: 8,
        attention_groups_per_core: 2,
        attention_without_matrix_units: Some(AttentionTiles::XE2),
        delta_net_chunks: Some(DeltaNetChunks { large_registers: false }),
        rates: Rates::SLOWEST,
        matrix_units: Some(MatrixUnits::XMX_16),
    };

    /// Data Center GPU Max.
    pub const XE_HPC: Self = Self { architecture: "Xe-HPC", cores: 56, ..Self::XE2 };

    /// Panther Lake and Wildcat Lake.
    pub const XE3: Self = Self { architecture: "Xe3", cores: 12, ..Self::XE2 };

    /// Intel's OpenCL runtime for CPUs, and any other vendor's device that has Intel's sub-groups.
    pub const CPU: Self = Self {
        architecture: "CPU",
        cores: 8,
        compute_units_per_core: 1,
        attention_without_matrix_units: None,
        matrix_units: None,
        ..Self::XE2
    };

    pub const NVIDIA: Self = Self {
        architecture: "NVIDIA",
        dialect: Dialect::NvidiaSource,
        cores: 132,
        compute_units_per_core: 1,
        sub_group: 32,
        other_sub_groups: &[],
        // An item may take twice its usual registers, at the price of fewer work-groups.
        item_limits: ItemLimits {
            conv_sums: 64,
            long_unpacking_stalls: false,
            narrow_spills: &[],
            ..Self::XE2.item_limits
        },
        attention_without_matrix_units: None,
        matrix_units: Some(MatrixUnits::MMA),
        ..Self::XE2
    };

    pub const fn with_cores(self, cores: u64) -> Self {
        Self { cores, ..self }
    }

    pub const fn without_matrix_units(self) -> Self {
        Self { matrix_units: None, ..self }
    }
}

/// The architecture and release of an Intel GPU's graphics IP, such as 12.55 for the Arc A770.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct IpVersion {
    architecture: u32,
    release: u32,
}

const fn ip(architecture: u32, release: u32) -> IpVersion {
    IpVersion { architecture, release }
}

impl IpVersion {
    /// From the word that Intel's drivers report, which is zero if they do not know.
    pub fn decode(word: u32) -> Option<Self> {
        (word != 0).then_some(ip(word >> 22, word >> 14 & 0xff))
    }
}

pub(super) const XE_LP_VERSIONS: RangeInclusive<IpVersion> = ip(12, 0)..=ip(12, 10);
pub(super) const XE_HPG_VERSIONS: RangeInclusive<IpVersion> = ip(12, 55)..=ip(12, 57);

struct IntelEntry {
    versions: RangeInclusive<IpVersion>,
    /// The lanes of a vector engine.
    engine_width: u32,
    profile: DeviceProfile,
}

const INTEL_GPUS: [IntelEntry; 7] = [
    IntelEntry { versions: XE_LP_VERSIONS, engine_width: 8, profile: DeviceProfile::XE_LP },
    IntelEntry { versions: XE_HPG_VERSIONS, engine_width: 8, profile: DeviceProfile::XE_HPG },
    IntelEntry { versions: ip(12, 60)..=ip(12, 61), engine_width: 16, profile: DeviceProfile::XE_HPC },
    IntelEntry { versions: ip(12, 70)..=ip(12, 71), engine_width: 8, profile: DeviceProfile::XE_LPG },
    IntelEntry { versions: ip(12, 74)..=ip(12, 74), engine_width: 8, profile: DeviceProfile::XE_LPG_PLUS },
    IntelEntry { versions: ip(20, 0)..=ip(20, 255), engine_width: 16, profile: DeviceProfile::XE2 },
    IntelEntry { versions: ip(30, 0)..=ip(30, 255), engine_width: 16, profile: DeviceProfile::XE3 },
];

/// What a driver says about an Intel GPU.
pub(super) struct IntelGpu {
    /// Old drivers do not report it.
    pub version: Option<IpVersion>,
    pub engine_width: u32,
    pub has_matrix_units: bool,
}

impl IntelGpu {
    /// The driver's word counts for more than the table: an entry that contradicts it is passed over.
    pub fn profile(&self) -> DeviceProfile {
        let is_ours = |entry: &&IntelEntry| {
            self.version.is_some_and(|version| entry.versions.contains(&version))
                && entry.engine_width == self.engine_width
                && (entry.profile.matrix_units.is_some() || !self.has_matrix_units)
        };
        let profile = match INTEL_GPUS.iter().find(is_ours) {
            Some(entry) => entry.profile,
            None if self.engine_width == 8 => DeviceProfile { architecture: "unknown", ..DeviceProfile::XE_HPG },
            None => DeviceProfile { architecture: "unknown", ..DeviceProfile::XE2 },
        };
        if self.has_matrix_units { profile } else { profile.without_matrix_units() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(version: Option<IpVersion>, engine_width: u32, has_matrix_units: bool) -> DeviceProfile {
        IntelGpu { version, engine_width, has_matrix_units }.profile()
    }

    #[test]
    fn a_chip_finds_its_entry_by_its_ip_version() {
        let arc_a770 = profile(IpVersion::decode(0x030d_c008), 8, true);
        assert_eq!((arc_a770.architecture, arc_a770.matrix_units), ("Xe-HPG", Some(MatrixUnits::XMX_8)));
        assert_eq!(profile(Some(ip(12, 71)), 8, false).architecture, "Xe-LPG");
        assert_eq!(profile(Some(ip(20, 4)), 16, true).architecture, "Xe2");
    }

    #[test]
    fn a_chip_without_an_entry_gets_the_numbers_for_its_engines() {
        for version in [None, Some(ip(9, 0)), Some(ip(40, 0))] {
            let (narrow, wide) = (profile(version, 8, false), profile(version, 16, true));
            assert_eq!((narrow.item_registers, narrow.matrix_units), (64, None));
            assert_eq!((wide.item_registers, wide.matrix_units), (128, Some(MatrixUnits::XMX_16)));
        }
    }

    #[test]
    fn the_driver_decides_whether_there_are_matrix_units() {
        assert_eq!(profile(Some(ip(12, 61)), 16, false).matrix_units, None);
        assert_eq!(profile(Some(ip(12, 71)), 8, true).matrix_units, Some(MatrixUnits::XMX_8));
    }
}
