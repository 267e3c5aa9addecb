//! Intel's GPUs by PCI device id, and the oldest software to try with each. `docs/drivers.md` has the same table.

use std::ops::RangeInclusive;

/// One of Intel's releases, which are YEAR.WEEK.BUILD. The driver's file name gives only the build.
#[derive(Clone, Copy)]
pub struct Release {
    pub name: &'static str,
    pub build: u32,
}

const fn release(name: &'static str, build: u32) -> Release {
    Release { name, build }
}

/// The oldest that is advised for any chip.
pub const OLDEST_RELEASE: Release = release("23.43", 27642);
/// From this one on, chips before the 11th generation have a driver of their own, which stays at this release.
pub const LEGACY_RELEASE: Release = release("24.35", 30872);

pub struct Chip {
    pub name: &'static str,
    ids: &'static [RangeInclusive<u16>],
    pub is_card: bool,
    /// Nothing where we know of no release.
    pub kernel: Option<[u32; 2]>,
    pub kernel_driver: &'static str,
    pub driver: Release,
    pub is_legacy: bool,
}

const fn integrated(
    name: &'static str,
    ids: &'static [RangeInclusive<u16>],
    kernel: Option<[u32; 2]>,
    kernel_driver: &'static str,
    driver: Release,
) -> Chip {
    Chip { name, ids, is_card: false, kernel, kernel_driver, driver, is_legacy: false }
}

const fn card(
    name: &'static str,
    ids: &'static [RangeInclusive<u16>],
    kernel: Option<[u32; 2]>,
    kernel_driver: &'static str,
    driver: Release,
) -> Chip {
    Chip { is_card: true, ..integrated(name, ids, kernel, kernel_driver, driver) }
}

const GEN9_AND_GEN11: &[RangeInclusive<u16>] =
    &[0x1902..=0x193d, 0x5902..=0x593d, 0x3e90..=0x3ea9, 0x9b21..=0x9bf6, 0x8a50..=0x8a5c];
const XE_LP: &[RangeInclusive<u16>] = &[0x9a40..=0x9aff, 0x4c80..=0x4c9f, 0x4620..=0x46ff, 0xa720..=0xa7ff];
const MAX: &[RangeInclusive<u16>] = &[0x0bd0..=0x0bdb, 0x0b69..=0x0b69, 0x0b6e..=0x0b6e];
const METEOR_LAKE: &[RangeInclusive<u16>] = &[0x7d40..=0x7d40, 0x7d45..=0x7d45, 0x7d55..=0x7d55, 0x7dd5..=0x7dd5];
const ARROW_LAKE: &[RangeInclusive<u16>] = &[0x7d41..=0x7d41, 0x7d51..=0x7d51, 0x7d67..=0x7d67, 0x7dd1..=0x7dd1];
const FIRST_ARC_B: &[RangeInclusive<u16>] = &[0xe202..=0xe202, 0xe20b..=0xe20d, 0xe212..=0xe212];

/// The first row that has an id counts.
const CHIPS: [Chip; 17] = [
    Chip {
        is_legacy: true,
        ..integrated("HD, UHD or Iris, 6th to 10th generation", GEN9_AND_GEN11, None, "i915", OLDEST_RELEASE)
    },
    integrated("Iris Xe or UHD, 11th to 14th generation", XE_LP, Some([5, 19]), "i915", OLDEST_RELEASE),
    integrated("Meteor Lake", METEOR_LAKE, Some([6, 7]), "i915", OLDEST_RELEASE),
    integrated("Arrow Lake", ARROW_LAKE, Some([6, 9]), "i915", release("24.35", 30872)),
    integrated("Lunar Lake", &[0x6420..=0x64bf], Some([6, 12]), "xe", release("24.48", 31907)),
    integrated("Panther Lake", &[0xb080..=0xb0bf], Some([6, 17]), "xe", release("25.40", 35563)),
    integrated("Wildcat Lake", &[0xfd80..=0xfd81], None, "xe", release("25.27", 34303)),
    integrated("Nova Lake S", &[0xd740..=0xd745], None, "xe", release("26.01", 36711)),
    integrated("Nova Lake P", &[0xd74a..=0xd75f], None, "xe", release("26.18", 38308)),
    card("DG1", &[0x4905..=0x4909], None, "i915", OLDEST_RELEASE),
    card("Arc A", &[0x4f80..=0x4f8f, 0x5690..=0x56cf], Some([6, 2]), "i915", OLDEST_RELEASE),
    card("Arc B", FIRST_ARC_B, Some([6, 12]), "xe", release("24.48", 31907)),
    card("Arc Pro B60", &[0xe211..=0xe211], Some([6, 12]), "xe", release("25.18", 33578)),
    card("Arc Pro B65 or B70", &[0xe220..=0xe223], Some([6, 12]), "xe", release("25.27", 34303)),
    card("Another Battlemage card", &[0xe202..=0xe22f], Some([6, 12]), "xe", release("25.31", 34666)),
    card("Data Center GPU Max", MAX, None, "i915", OLDEST_RELEASE),
    card("Crescent Island", &[0x674c..=0x6750], None, "xe", release("26.01", 36711)),
];

pub fn by_id(id: u16) -> Option<&'static Chip> {
    CHIPS.iter().find(|chip| chip.ids.iter().any(|ids| ids.contains(&id)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_this_table() {
        let row = |Chip { name, kernel, kernel_driver, driver, .. }: &Chip| {
            let kernel = kernel.map_or("unknown".into(), |[major, minor]| format!("{major}.{minor}"));
            format!("| {name} | {kernel} | `{kernel_driver}` | {} |\n", driver.name)
        };
        let table: String = CHIPS.iter().map(row).collect();
        assert!(include_str!("../../../docs/drivers.md").contains(&table), "docs/drivers.md needs:\n{table}");
    }
}
