//! The positional builder, for the kernels that do not declare their interfaces yet.
#![allow(dead_code)]

use super::arguments::to_uint;
use super::call::Choice;
use super::{Call, Extent, Grid, Kernel, Tile, Variant};
use crate::driver::DeviceSpan;
use crate::ggml::Type;
use bytemuck::NoUninit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Constant {
    GroupSize, Lanes, SourceType, SecondType, TargetType, SourceWide, SecondWide, Reordered, Columns, Rows, Depth,
    Indexed, Mode, HasSecond, KeySize, ValueSize, FloatDot,
}

impl Variant {
    pub fn constant(&self, constant: Constant) -> u32 {
        self.constants[constant as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LegacyTile {
    pub groups: [u64; 3],
    pub items: u64,
    pub rows: u64,
    pub columns: u64,
    pub depth: u64,
    pub lanes: u64,
    pub float_dot: bool,
}

impl Call {
    pub fn new(kernel: Kernel) -> Self {
        let (variant, arguments, written) = (Variant::new(kernel), Vec::new(), Default::default());
        Self { variant, arguments, groups: [1; 3], written, choice: None, stated_work: None, is_legacy: true }
    }

    pub fn format(mut self, kind: Type) -> Self {
        self.variant.set_format(kind);
        self
    }

    pub fn constant(mut self, constant: Constant, value: impl Into<u64>) -> Self {
        self.variant.constants[constant as usize] = to_uint(value.into());
        self
    }

    pub fn grid(mut self, groups: [u64; 3], group_size: u64) -> Self {
        self.groups = groups.map(to_uint);
        self.constant(Constant::GroupSize, group_size)
    }

    pub fn tiled(self, tile: LegacyTile) -> Self {
        let call = self.constant(Constant::Rows, tile.rows).constant(Constant::Columns, tile.columns);
        let call = call.constant(Constant::Lanes, tile.lanes).constant(Constant::FloatDot, tile.float_dot);
        call.constant(Constant::Depth, tile.depth).grid(tile.groups, tile.items)
    }

    pub fn choosing(self, sizes: String, tiles: Vec<LegacyTile>) -> Self {
        let tile = |tile: &LegacyTile| {
            let Call { variant, groups, .. } = self.clone().tiled(*tile);
            Tile { variant, groups }
        };
        let choice = (tiles.len() > 1).then(|| Choice::new(sizes, tiles.iter().map(tile).collect()));
        Self { choice, ..self }.tiled(tiles[0])
    }

    pub fn items(self, count: u64) -> Self {
        let grid = Grid::of_items(count);
        self.grid(grid.groups, grid.group_size)
    }

    pub fn pointer(mut self, span: impl Into<Option<DeviceSpan>>) -> Self {
        self.pass_read(span);
        self
    }

    pub fn output(mut self, span: impl Into<Option<DeviceSpan>>) -> Self {
        self.pass_written(span);
        self
    }

    pub fn value(mut self, value: impl NoUninit) -> Self {
        self.pass_value(value);
        self
    }

    pub fn sizes<const N: usize>(mut self, sizes: [u64; N]) -> Self {
        self.pass_uints(sizes);
        self
    }

    pub fn strided(self, span: impl Into<Option<DeviceSpan>>, strides: [u64; 4]) -> Self {
        self.pointer(span).value(strides)
    }

    pub fn extent(self, extent: Extent) -> Self {
        self.value(extent.with_divisors())
    }

    pub fn over(self, extent: Extent) -> Self {
        self.extent(extent).items(extent.0.iter().product())
    }
}
