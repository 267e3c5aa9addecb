//! A launch that names its kernel rather than holding it, so that it can be made without a device.

use super::arguments::to_uint;
use super::module::Role;
use super::{Constants, Grid, Kernel, Variant};
use crate::driver::{Argument, DeviceSpan, Work};
use bytemuck::NoUninit;
use smallvec::SmallVec;
use std::fmt;

/// Of a kernel that passes over its arguments once. Most of them go into finding the element.
const OPERATIONS_A_BYTE: u64 = 4;

/// The generated struct of one kernel's arguments. It is the only way to make a [`Call`].
pub trait Launcher: Copy {
    type Consts: Constants;
    /// A [`Grid`], or a [`Region`](super::Region) if the kernel takes one.
    type Grid;

    fn launch(self, consts: Self::Consts, grid: Self::Grid) -> Call;

    /// Takes the first of `tiles`, and keeps all for the tuner. They may differ only in their grids and in the
    /// constants that are declared as tuned. `shape` names the sizes for which one tile should be chosen.
    fn launch_tunable(self, shape: impl fmt::Display, tiles: &[(Self::Consts, Grid)]) -> Call
    where
        Self: Launcher<Grid = Grid>,
    {
        let (consts, grid) = tiles[0];
        let mut call = self.launch(consts, grid);
        if tiles.len() > 1 {
            let tile = |&(consts, grid): &(Self::Consts, Grid)| {
                let mut variant = call.variant.clone();
                consts.set_in(&mut variant);
                variant.set_grid(grid);
                Tile { variant, grid }
            };
            call.choice = Some(Choice::new(shape, tiles.iter().map(tile).collect()));
        }
        call
    }
}

#[derive(Clone)]
pub struct Call {
    pub variant: Variant,
    /// In the order of the kernel's parameters.
    pub arguments: Vec<Argument>,
    pub groups: [u32; 3],
    pub choice: Option<Choice>,
    /// The indices of the pointers that the kernel has not declared `const`.
    written: SmallVec<[usize; 4]>,
    stated_work: Option<Work>,
}

/// One way to divide a call's work. The arguments are the same for all, but for the sizes of arrays in SLM.
#[derive(Clone, PartialEq, Eq)]
pub struct Tile {
    variant: Variant,
    grid: Grid,
}

impl fmt::Display for Tile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.variant.settings(|constant| constant.role == Role::Tuned).join(" "))
    }
}

#[derive(Clone)]
pub struct Choice {
    /// Names the work. Calls with one key get one tile.
    pub key: String,
    /// The default comes first.
    pub tiles: Vec<Tile>,
}

impl Choice {
    fn new(shape: impl fmt::Display, tiles: Vec<Tile>) -> Self {
        let variant = &tiles[0].variant;
        let mut words = vec![variant.module_name()];
        words.extend(variant.settings(|constant| constant.role == Role::Fixed));
        words.push(shape.to_string());
        Self { key: words.join(" "), tiles }
    }
}

impl Call {
    /// For a kernel that does more than pass over its arguments once, or reads only a part of them.
    pub fn costing(self, work: Work) -> Self {
        Self { stated_work: Some(work), ..self }
    }

    pub fn work(&self) -> Work {
        self.stated_work.unwrap_or_else(|| {
            let bytes = self.spans().map(DeviceSpan::size).sum();
            Work { operations: bytes * OPERATIONS_A_BYTE, matrix_operations: 0, bytes }
        })
    }

    /// All the memory that the kernel may read or write.
    pub fn spans(&self) -> impl Iterator<Item = DeviceSpan> {
        self.arguments.iter().filter_map(span_of)
    }

    pub fn read_spans(&self) -> impl Iterator<Item = DeviceSpan> {
        let read = self.arguments.iter().enumerate().filter(|(index, _)| !self.written.contains(index));
        read.filter_map(|(_, argument)| span_of(argument))
    }

    pub fn written_spans(&self) -> impl Iterator<Item = DeviceSpan> {
        self.written.iter().filter_map(|index| span_of(&self.arguments[*index]))
    }

    /// Has the kernel write elsewhere.
    pub fn redirect_writes(&mut self, mut replace: impl FnMut(DeviceSpan) -> DeviceSpan) {
        for index in &self.written {
            if let Argument::Pointer(Some(span)) = &mut self.arguments[*index] {
                *span = replace(*span);
            }
        }
    }

    /// Takes the tile that is written like this, if the call offers one.
    pub fn choose_tile(&mut self, text: &str) -> bool {
        let mut tiles = self.choice.iter().flat_map(|choice| &choice.tiles);
        let Some(tile) = tiles.find(|tile| tile.to_string() == text) else { return false };
        self.variant = tile.variant.clone();
        self.groups = tile.grid.groups.map(to_uint);
        let arrays = self.arguments.iter_mut().filter(|argument| matches!(argument, Argument::Local(_)));
        arrays.zip(tile.grid.slm_arrays).for_each(|(argument, bytes)| *argument = slm_array(bytes));
        true
    }
}

fn slm_array(bytes: u64) -> Argument {
    // Drivers refuse an empty one.
    Argument::Local(to_uint(bytes.max(16)))
}

fn span_of(argument: &Argument) -> Option<DeviceSpan> {
    match argument {
        Argument::Pointer(span) => *span,
        Argument::Value(_) | Argument::Local(_) => None,
    }
}

/// For the generated launchers.
impl Call {
    pub(super) fn without_arguments(kernel: Kernel, consts: impl Constants, grid: Grid) -> Self {
        let mut variant = Variant::new(kernel);
        consts.set_in(&mut variant);
        variant.set_grid(grid);
        let (arguments, groups) = (Vec::with_capacity(40), grid.groups.map(to_uint));
        Self { variant, arguments, groups, choice: None, written: SmallVec::new(), stated_work: None }
    }

    pub(super) fn pass_read(&mut self, span: impl Into<Option<DeviceSpan>>) {
        self.arguments.push(Argument::Pointer(span.into()));
    }

    pub(super) fn pass_written(&mut self, span: impl Into<Option<DeviceSpan>>) {
        self.written.push(self.arguments.len());
        self.arguments.push(Argument::Pointer(span.into()));
    }

    pub(super) fn pass_local(&mut self, grid: Grid) {
        let index = self.arguments.iter().filter(|argument| matches!(argument, Argument::Local(_))).count();
        self.arguments.push(slm_array(grid.slm_arrays[index]));
    }

    pub(super) fn pass_value(&mut self, value: impl NoUninit) {
        self.arguments.push(Argument::Value(bytemuck::bytes_of(&value).into()));
    }

    pub(super) fn pass_uints<const N: usize>(&mut self, numbers: [u64; N]) {
        self.arguments.push(Argument::Value(bytemuck::cast_slice(&numbers.map(to_uint)).into()));
    }
}
