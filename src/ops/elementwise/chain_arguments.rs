//! Turns chains into a launch's arguments.

use super::chain::{Chain, Epilogue, Operand, Step, Table, Value};
use super::*;
use crate::kernels::kernel::Function;
use crate::kernels::{Chains, chains};

/// Up to this many elements, a tensor may be walked across its rows. A larger one needs a kernel that transposes.
const MAX_TRANSPOSED_ELEMENTS: u64 = 16 << 10;

pub fn is_coalesced(tensor: &Tensor) -> bool {
    tensor.has_contiguous_rows() || tensor.strides[0] == 0 || tensor.elements() <= MAX_TRANSPOSED_ELEMENTS
}

/// A kernel finds an operand's elements with 32 bits.
pub const MAX_OPERAND_BYTES: u64 = u32::MAX as u64;

fn require_short_offsets(tensor: &Tensor) -> Result<()> {
    fits(tensor.range().end - tensor.location <= MAX_OPERAND_BYTES, "an operand is too large")
}

fn strides_or_zero(tensor: &Tensor) -> [u64; 4] {
    [0, 1, 2, 3].map(|d| if tensor.shape[d] > 1 { tensor.strides[d] } else { 0 })
}

fn if_room(number: Option<u64>) -> Result<u64> {
    fits(number.is_some(), "the chains are too long")?;
    Ok(number.unwrap_or_default())
}

impl Binder<'_> {
    /// Each chain's number is its index.
    pub(in crate::ops) fn chains(&mut self, list: &[&Chain]) -> Result<Chains> {
        let mut chains = Chains::default();
        let mut tables = list.iter().flat_map(|chain| &chain.operands).filter_map(|operand| operand.table);
        if let Some(Table { ids, n_entries, .. }) = tables.next() {
            fits(tables.all(|other| other.ids == ids && other.n_entries == n_entries), "the tables' ids differ")?;
            let strides = strides_or_zero(&ids);
            fits(strides[0] == 0, "the ids change within a row")?;
            require_short_offsets(&ids)?;
            chains.set_ids(chains::Ids { data: self.span(&ids)?, strides, n_entries });
        }

        for (number, chain) in (0..).zip(list) {
            let (mut operands, mut steps) = (Vec::new(), Vec::new());
            for operand in &chain.operands {
                operands.push(if_room(chains.add_operand(self.operand(number, operand)?))?);
            }
            // The kernel takes the last step for the result.
            let last = chain.steps.len().checked_sub(1).map_or(Value::Input(0), Value::Step);
            let values = [chain.result; 2];
            let copy = Step { function: Function::None, parameters: [0.0; 4], n_parameters: 0, values };
            for step in chain.steps.iter().chain((chain.result != last).then_some(&copy)) {
                let values = step.values.map(|value| match value {
                    Value::Input(index) => index as u64,
                    Value::Operand(index) => operands[index],
                    Value::Step(index) => steps[index],
                });
                let parameters = &step.parameters[..step.n_parameters];
                steps.push(if_room(chains.add_step(number, step.function, parameters, values))?);
            }
        }
        Ok(chains)
    }

    fn operand(&mut self, chain: u64, operand: &Operand) -> Result<chains::Operand> {
        fits(is_coalesced(&operand.view), "an operand is transposed")?;
        require_short_offsets(&operand.whole())?;
        Ok(chains::Operand {
            chain,
            data: self.span(&operand.whole())?,
            kind: operand.view.kind,
            strides: strides_or_zero(&operand.view),
            entry_stride: operand.table.map(|table| if table.n_entries > 1 { table.entry_stride } else { 0 }),
            missing_is_nan: operand.table.is_some_and(|table| table.missing_is_nan),
        })
    }

    /// The bytes of `dst`, for a kernel that stores each result of chain `number` at the coordinates at which it has
    /// just run that chain.
    pub(in crate::ops) fn result_of(&mut self, chains: &Chains, number: u64, dst: &Tensor) -> Result<DeviceSpan> {
        let span = self.span(dst)?;
        chains.direct_operands(number).for_each(|operand| self.works_in_place(operand, span));
        Ok(span)
    }

    /// For a kernel with one chain, and a contiguous F32 result.
    pub(in crate::ops) fn epilogue(&mut self, epilogue: &Epilogue) -> Result<(Chains, DeviceSpan)> {
        epilogue.require_contiguous_f32()?;
        let chains = self.chains(&[&epilogue.chain])?;
        Ok((chains, self.result_of(&chains, 0, &epilogue.dst)?))
    }
}

impl Epilogue {
    pub fn require_contiguous_f32(&self) -> Result<()> {
        fits(self.dst.kind == Type::F32 && self.dst.is_contiguous(), "the result is not contiguous F32")
    }

    pub fn require_vectorizable_operands(&self) -> Result<()> {
        fits(self.chain.is_vectorizable(), "an operand is not aligned")
    }
}
