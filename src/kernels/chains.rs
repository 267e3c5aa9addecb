//! `CHAINS` in `spirv/elementwise/chain.h`: the steps and operands of a launch's prologues and epilogues. They are
//! constants and arguments at once.

use super::Word;
use super::kernel::chain::*;
use super::kernel::{ChainParameters, Function};
use crate::driver::DeviceSpan;
use crate::ggml::Type;

const STEPS: usize = MAX_STEPS as usize;
const OPERANDS: usize = MAX_OPERANDS as usize;

/// Each method that adds something gives nothing if there is no room for it. Else it gives the number by which steps
/// name the new value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chains {
    steps: [u32; STEPS],
    operands: [Option<Operand>; OPERANDS],
    parameters: [f32; MAX_PARAMETERS as usize],
    n_parameters: usize,
    ids: Option<Ids>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub chain: u64,
    pub data: DeviceSpan,
    pub kind: Type,
    /// Zero where it is broadcast, and in dimensions of size 1.
    pub strides: [u64; 4],
    /// For a table, in which the ids choose.
    pub entry_stride: Option<u64>,
    pub missing_is_nan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ids {
    pub data: DeviceSpan,
    pub strides: [u64; 4],
    pub n_entries: u64,
}

impl Operand {
    fn word(self) -> u32 {
        let flags = [
            (self.strides[0] != 0, VARIES_IN_A_ROW),
            (self.strides[1..] != [0; 3], VARIES_BY_ROW),
            (self.entry_stride.is_some(), IS_INDEXED),
            (self.missing_is_nan, MISSING_IS_NAN),
        ];
        let flags: u64 = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum();
        (IS_PRESENT | self.chain << CHAIN_SHIFT | flags).to_word() | self.kind.to_word()
    }
}

impl Chains {
    pub fn add_operand(&mut self, operand: Operand) -> Option<u64> {
        let index = self.operands.iter().position(Option::is_none)?;
        self.operands[index] = Some(operand);
        Some(MAX_INPUTS + index as u64)
    }

    pub fn add_step(&mut self, chain: u64, function: Function, parameters: &[f32], [x, y]: [u64; 2]) -> Option<u64> {
        let index = self.steps.iter().position(|word| *word == 0)?;
        // Steps without parameters all name the first, so that they make no needless variants.
        let first = if parameters.is_empty() { 0 } else { self.n_parameters };
        self.parameters.get_mut(first..first + parameters.len())?.copy_from_slice(parameters);
        self.n_parameters += parameters.len();
        let fields = x << STEP_X_SHIFT | y << STEP_Y_SHIFT | (first as u64) << STEP_FIRST_PARAMETER_SHIFT;
        self.steps[index] = (IS_PRESENT | chain << CHAIN_SHIFT | fields).to_word() | function.to_word();
        Some(MAX_INPUTS + MAX_OPERANDS + index as u64)
    }

    pub fn set_ids(&mut self, ids: Ids) {
        self.ids = Some(ids);
    }

    /// The operands of one chain that are read at the coordinates of its result.
    pub fn direct_operands(self, chain: u64) -> impl Iterator<Item = DeviceSpan> {
        let operands = self.operands.into_iter().flatten();
        operands.filter(move |own| own.chain == chain && own.entry_stride.is_none()).map(|operand| operand.data)
    }

    /// For a launch whose coordinate 0 counts from this position on.
    pub fn starting_at(mut self, first: u64) -> Self {
        for operand in self.operands.iter_mut().flatten() {
            operand.data = operand.data.after(first * operand.strides[0]);
        }
        self
    }

    /// The constants, in the order of their declarations.
    pub(super) fn words(&self) -> [u32; STEPS + OPERANDS] {
        std::array::from_fn(|index| match index.checked_sub(STEPS) {
            None => self.steps[index],
            Some(operand) => self.operands[operand].map_or(0, Operand::word),
        })
    }

    pub(super) fn parameters(&self) -> ChainParameters {
        let (mut strides, mut entry_strides) = ([[0; 4]; 8], [0; 8]);
        for (index, operand) in self.operands.iter().flatten().enumerate() {
            strides[index] = operand.strides;
            entry_strides[index] = operand.entry_stride.unwrap_or(0);
        }
        strides[OPERANDS] = self.ids.map_or([0; 4], |ids| ids.strides);
        let [first_strides, last_strides] = bytemuck::cast(strides);
        let [operand_0, operand_1, operand_2, operand_3, operand_4, operand_5] =
            self.operands.map(|operand| operand.map(|operand| operand.data));
        ChainParameters {
            operand_0,
            operand_1,
            operand_2,
            operand_3,
            operand_4,
            operand_5,
            ids: self.ids.map(|ids| ids.data),
            parameters: self.parameters,
            first_strides,
            last_strides,
            entry_strides,
            n_entries: self.ids.map_or(0, |ids| ids.n_entries),
        }
    }
}

fn field(word: u32, shift: u64) -> u64 {
    u64::from(word >> shift & 15)
}

/// A step as logs have it: `1:ADD(in0,operand2)` adds operand 2 to the input of chain 1.
pub(super) fn show_chain_step(word: u32) -> Option<String> {
    let value = |shift| match field(word, shift) {
        number @ ..MAX_INPUTS => format!("in{number}"),
        number if number < MAX_INPUTS + MAX_OPERANDS => format!("operand{}", number - MAX_INPUTS),
        number => format!("step{}", number - MAX_INPUTS - MAX_OPERANDS),
    };
    (word != 0).then(|| {
        let name = Function::show(word & 255).unwrap_or("COPY".into());
        format!("{}:{name}({},{})", field(word, CHAIN_SHIFT), value(STEP_X_SHIFT), value(STEP_Y_SHIFT))
    })
}

/// An operand as logs have it: its chain, its type, and how it is broadcast.
pub(super) fn show_chain_operand(word: u32) -> Option<String> {
    let has = |flag| u64::from(word) & flag != 0;
    let shape = match (has(VARIES_IN_A_ROW), has(VARIES_BY_ROW)) {
        (false, false) => "scalar",
        (true, false) => "row",
        (false, true) => "column",
        (true, true) => "matrix",
    };
    let table = if has(IS_INDEXED) { "[id]" } else { "" };
    (word != 0).then(|| format!("{}:{}_{shape}{table}", field(word, CHAIN_SHIFT), Type(word & 255).name()))
}
