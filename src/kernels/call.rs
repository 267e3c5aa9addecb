//! A launch that names its kernel rather than holding it, so that it can be made without a device.

use super::{Constant, Kernel, embedded::CONSTANT_NAMES};
use crate::driver::{Argument, DeviceSpan, Work};
use crate::ggml::Type;
use bytemuck::NoUninit;
use smallvec::SmallVec;
use std::fmt;

/// The most items in a launch, and the largest size of a dimension: `unravel` is right below 2^31.
pub const MAX_ITEMS: u64 = (1 << 31) - 1024;

const DEFAULT_GROUP: u64 = 256;
/// Of a kernel that passes over its arguments once. Most of them go into finding the element.
const OPERATIONS_A_BYTE: u64 = 4;

/// One build of a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    pub kernel: Kernel,
    pub format: Type,
    pub(super) constants: [u32; CONSTANT_NAMES.len()],
}

impl Variant {
    pub fn constant(&self, constant: Constant) -> u32 {
        self.constants[constant as usize]
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.kernel.name())?;
        if self.format.is_quantized() {
            write!(out, " {}", self.format.name())?;
        }
        let mut set = CONSTANT_NAMES.iter().zip(self.constants).filter(|(_, value)| *value != 0);
        set.try_for_each(|(name, value)| write!(out, " {name}={value}"))
    }
}

/// The arguments follow in the order of the kernel's parameters.
#[derive(Clone)]
pub struct Call {
    pub variant: Variant,
    pub arguments: Vec<Argument>,
    pub groups: [u32; 3],
    /// For the tuner: the arguments that the kernel writes, and the other ways to do the same work.
    pub outputs: SmallVec<[usize; 4]>,
    pub choice: Option<Choice>,
    stated_work: Option<Work>,
}

/// One way to divide a kernel's work. The arguments are the same for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tile {
    pub groups: [u64; 3],
    pub items: u64,
    /// The constants of these names, or zero for those that the kernel lacks.
    pub rows: u64,
    pub columns: u64,
    pub depth: u64,
    pub lanes: u64,
    pub float_dot: bool,
}

impl fmt::Display for Tile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "items={} rows={} columns={} depth={}", self.items, self.rows, self.columns, self.depth)?;
        if self.lanes != 0 {
            write!(out, " lanes={}", self.lanes)?;
        }
        out.write_str(if self.float_dot { " dot=float" } else { "" })
    }
}

#[derive(Clone)]
pub struct Choice {
    /// Names the work. Calls with one key get one tile.
    pub key: String,
    /// The default comes first.
    pub tiles: Vec<Tile>,
}

fn narrow(number: u64) -> u32 {
    number.try_into().expect("selection admits only sizes that fit in 32 bits")
}

impl Call {
    pub fn new(kernel: Kernel) -> Self {
        let variant = Variant { kernel, format: Type::F32, constants: [0; _] };
        let (arguments, outputs) = (Vec::with_capacity(12), SmallVec::new());
        Self { variant, arguments, groups: [1; 3], outputs, choice: None, stated_work: None }
    }

    /// For a kernel that does more than pass over its arguments once, or reads only a part of them.
    pub fn costing(self, work: Work) -> Self {
        Self { stated_work: Some(work), ..self }
    }

    pub fn work(&self) -> Work {
        self.stated_work.unwrap_or_else(|| {
            let size = |argument: &Argument| if let Argument::Pointer(Some(span)) = argument { span.size() } else { 0 };
            let bytes = self.arguments.iter().map(size).sum();
            Work { operations: bytes * OPERATIONS_A_BYTE, matrix_operations: 0, bytes }
        })
    }

    /// Chooses the module, for a kernel that is built for several formats.
    pub fn format(mut self, kind: Type) -> Self {
        self.variant.format = if kind.is_quantized() { kind } else { Type::F32 };
        self
    }

    pub fn constant(mut self, constant: Constant, value: impl Into<u64>) -> Self {
        self.variant.constants[constant as usize] = narrow(value.into());
        self
    }

    pub fn grid(mut self, groups: [u64; 3], group_size: u64) -> Self {
        self.groups = groups.map(narrow);
        self.constant(Constant::GroupSize, group_size)
    }

    pub fn tiled(self, tile: Tile) -> Self {
        let call = self.constant(Constant::Rows, tile.rows).constant(Constant::Columns, tile.columns);
        let call = call.constant(Constant::Lanes, tile.lanes).constant(Constant::FloatDot, tile.float_dot);
        call.constant(Constant::Depth, tile.depth).grid(tile.groups, tile.items)
    }

    /// Takes the first tile, and keeps the others for the tuner. `sizes` completes the key.
    pub fn choosing(self, sizes: String, tiles: Vec<Tile>) -> Self {
        let (key, default) = (format!("{} {sizes}", self.variant), tiles[0]);
        Self { choice: (tiles.len() > 1).then_some(Choice { key, tiles }), ..self }.tiled(default)
    }

    /// A flat grid with at least this many items.
    pub fn items(self, count: u64) -> Self {
        self.grid([count.div_ceil(DEFAULT_GROUP), 1, 1], DEFAULT_GROUP)
    }

    pub fn pointer(mut self, span: impl Into<Option<DeviceSpan>>) -> Self {
        self.arguments.push(Argument::Pointer(span.into()));
        self
    }

    /// A pointer that the tuner replaces by one of its own.
    pub fn output(mut self, span: impl Into<Option<DeviceSpan>>) -> Self {
        self.outputs.push(self.arguments.len());
        self.pointer(span)
    }

    pub fn value(mut self, value: impl NoUninit) -> Self {
        self.arguments.push(Argument::Value(bytemuck::bytes_of(&value).into()));
        self
    }

    /// A `uint`, or a vector of them.
    pub fn sizes<const N: usize>(mut self, sizes: [u64; N]) -> Self {
        self.arguments.push(Argument::Value(bytemuck::cast_slice(&sizes.map(narrow)).into()));
        self
    }

    /// A pointer and its `Strides`.
    pub fn strided(self, span: impl Into<Option<DeviceSpan>>, strides: [u64; 4]) -> Self {
        self.pointer(span).value(strides)
    }

    pub fn extent(self, extent: Extent) -> Self {
        let divisors = extent.0.map(|size| divisor(narrow(size)));
        self.value([extent.0.map(narrow), divisors.map(|d| d.0), divisors.map(|d| d.1), [0; 4]])
    }

    /// An extent, and a flat grid with an item for each of its elements.
    pub fn over(self, extent: Extent) -> Self {
        self.extent(extent).items(extent.0.iter().product())
    }
}

/// Four sizes, which a kernel gets along with the means to divide by them.
#[derive(Clone, Copy)]
pub struct Extent(pub [u64; 4]);

impl Extent {
    /// `shape` with `values` neighbours of dimension 0 counted as one.
    pub fn in_runs([first, a, b, c]: [u64; 4], values: u64) -> Self {
        Self([first.div_ceil(values), a, b, c])
    }

    pub fn of_rows([_, a, b, c]: [u64; 4]) -> Self {
        Self([1, a, b, c])
    }
}

/// The multiplier and shift with which `divide` in `spirv/tensor.h` divides by `size`.
fn divisor(size: u32) -> (u32, u32) {
    let power = u64::from(size).next_power_of_two();
    let multiplier = ((power - u64::from(size)) << 32) / u64::from(size) + 1;
    (multiplier as u32, power.ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides_exactly_up_to_the_limit() {
        let largest = MAX_ITEMS as u32 + 1023;
        for size in (1..2000).chain([51865, 128_256, 1 << 20, (1 << 30) + 1, MAX_ITEMS as u32]) {
            let (multiplier, shift) = divisor(size);
            let last_multiple = largest / size * size;
            for n in [0, 1, size - 1, size, size + 1, last_multiple - 1, last_multiple, largest] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / size, "{n} / {size}");
            }
        }
    }
}
