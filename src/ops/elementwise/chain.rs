//! Chains of element-wise functions, as fusion builds them and kernels run them. All the tensors of a chain have one
//! shape: that of its result, in the coordinates of the kernel that runs it.

use super::chain_arguments::is_coalesced;
use super::*;
use crate::kernels::kernel::Function;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// What the kernel itself has computed.
    Input(usize),
    Operand(usize),
    Step(usize),
}

/// A tensor that a chain loads.
#[derive(Clone, Copy, PartialEq)]
pub struct Operand {
    /// Of a table, its first entry.
    pub view: Tensor,
    pub table: Option<Table>,
}

/// For each row, an id chooses one of several entries, as in GET_ROWS and ADD_ID.
#[derive(Clone, Copy, PartialEq)]
pub struct Table {
    /// I32.
    pub ids: Tensor,
    pub n_entries: u64,
    pub entry_stride: u64,
    /// What an id outside the table gives, if not zero.
    pub missing_is_nan: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Step {
    pub function: Function,
    pub parameters: [f32; 4],
    pub n_parameters: usize,
    pub values: [Value; 2],
}

#[derive(Clone, PartialEq)]
pub struct Chain {
    pub(super) operands: Vec<Operand>,
    pub(super) steps: Vec<Step>,
    pub result: Value,
}

/// A chain, and the tensor that gets its result.
#[derive(Clone)]
pub struct Epilogue {
    pub chain: Chain,
    pub dst: Tensor,
}

impl Operand {
    pub fn direct(view: Tensor) -> Self {
        Self { view, table: None }
    }

    /// `entries` has the shape of `dst` or is broadcast to it, except in dimension 1, along which its entries lie.
    /// `ids` has the coordinates of `dst`'s rows.
    pub fn indexed(entries: Tensor, ids: Tensor, dst: &Tensor, missing_is_nan: bool) -> Option<Self> {
        let (n_entries, entry_stride) = (entries.shape[1], entries.strides[1]);
        let table = Table { ids: ids.broadcast_to(dst.shape)?, n_entries, entry_stride, missing_is_nan };
        Some(Self { view: entries.part(1, 0, 1).broadcast_to(dst.shape)?, table: Some(table) })
    }
}

impl Chain {
    /// Gives the kernel's own result as it is.
    pub const EMPTY: Self = Self { operands: Vec::new(), steps: Vec::new(), result: Value::Input(0) };

    pub fn load(operand: Operand) -> Self {
        Self { operands: vec![operand], steps: Vec::new(), result: Value::Operand(0) }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }

    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The tensor that it gives, if it does no more than load one.
    pub fn as_view(&self) -> Option<Tensor> {
        match self.operands[..] {
            [Operand { view, table: None }] if self.result == Value::Operand(0) => Some(view),
            _ => None,
        }
    }

    pub fn add_operand(&mut self, operand: Operand) -> Value {
        Value::Operand(index_after_adding(&mut self.operands, operand))
    }

    pub fn add_step(&mut self, step: Step) -> Value {
        Value::Step(index_after_adding(&mut self.steps, step))
    }

    /// Adds another chain's steps, and gives their result. `input` takes the place of its first input, and `operand`
    /// says what takes that of each of its operands.
    pub fn append(
        &mut self,
        other: &Self,
        input: Value,
        mut operand: impl FnMut(&mut Self, Operand) -> Option<Value>,
    ) -> Option<Value> {
        let operands: Vec<_> = other.operands.iter().map(|own| operand(self, *own)).collect::<Option<_>>()?;
        let mut steps = Vec::new();
        let renamed = |value, steps: &[Value]| match value {
            Value::Input(0) => input,
            Value::Input(_) => value,
            Value::Operand(index) => operands[index],
            Value::Step(index) => steps[index],
        };
        for step in &other.steps {
            steps.push(self.add_step(Step { values: step.values.map(|value| renamed(value, &steps)), ..*step }));
        }
        Some(renamed(other.result, &steps))
    }

    /// The same for a chain that keeps its operands.
    pub fn append_whole(&mut self, other: &Self, input: Value) -> Value {
        self.append(other, input, |chain, operand| Some(chain.add_operand(operand))).expect("no operand is refused")
    }

    /// The same chain with `operand`'s answers in place of its operands.
    pub fn substituted(&self, operand: impl FnMut(&mut Self, Operand) -> Option<Value>) -> Option<Self> {
        let mut chain = Self::EMPTY;
        chain.result = chain.append(self, Value::Input(0), operand)?;
        Some(chain)
    }

    /// The chain in other coordinates, given how to change one tensor to those.
    pub fn with_views(&self, change: impl Fn(&Tensor) -> Option<Tensor>) -> Option<Self> {
        let mut chain = self.clone();
        for operand in &mut chain.operands {
            operand.view = change(&operand.view)?;
            if let Some(table) = &mut operand.table {
                table.ids = change(&table.ids)?;
            }
        }
        Some(chain)
    }

    pub fn part(&self, dimension: usize, start: u64, length: u64) -> Self {
        self.with_views(|view| Some(view.part(dimension, start, length))).expect("every tensor has such a part")
    }

    /// Whether the kernel can load four neighbours at a time.
    pub fn is_vectorizable(&self) -> bool {
        self.operands.iter().all(|Operand { view, table }| {
            let entries_align =
                table.is_none_or(|table| table.entry_stride.is_multiple_of(4 * view.kind.block_bytes()));
            view.strides[0] == 0 || (is_vectorizable(view, 4) && entries_align)
        })
    }

    pub fn reads_any_of(&self, tensor: &Tensor) -> bool {
        self.operands.iter().any(|operand| operand.whole().overlaps(tensor))
    }
}

fn index_after_adding<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Operand {
    /// All that may be read of it.
    pub(super) fn whole(&self) -> Tensor {
        let Some(table) = self.table else { return self.view };
        let bytes = self.view.range().end - self.view.location + (table.n_entries - 1) * table.entry_stride;
        self.view.with_shape([bytes / self.view.kind.block_bytes(), 1, 1, 1])
    }
}

impl Epilogue {
    /// Stores the kernel's own result.
    pub fn plain(dst: Tensor) -> Self {
        Self { chain: Chain::EMPTY, dst }
    }

    pub fn part(&self, dimension: usize, start: u64, length: u64) -> Self {
        Self { chain: self.chain.part(dimension, start, length), dst: self.dst.part(dimension, start, length) }
    }

    /// The chain that gives a view of the result, in that view's coordinates. Nothing if the result is rounded.
    pub fn chain_for(&self, view: &Tensor) -> Option<Chain> {
        if self.dst.kind != Type::F32 || view.kind != Type::F32 {
            return None;
        }
        if view.is_same_view(&self.dst) {
            return Some(self.chain.clone());
        }
        // A chain without operands has no tensor that could be found not to fit.
        self.dst.seen_through(&self.dst, view)?;
        self.chain.with_views(|own| own.seen_through(&self.dst, view))
    }

    /// In the coordinates of `result`, of which the operand `view` must have each element once.
    pub fn aligned_with(&self, view: &Tensor, result: &Tensor) -> Option<Self> {
        if view.is_same_view(result) {
            return Some(self.clone());
        }
        let mut order = [0, 1, 2, 3];
        order.sort_by_key(|&d| (view.shape[d] == 1, view.strides[d]));
        if !view.permuted(order).has_same_elements(result) || !result.is_contiguous() {
            return None;
        }
        let align = |tensor: &Tensor| tensor.permuted(order).reshaped(result.shape);
        Some(Self { chain: self.chain.with_views(align)?, dst: align(&self.dst).filter(is_coalesced)? })
    }
}
