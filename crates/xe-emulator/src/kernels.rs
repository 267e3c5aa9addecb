//! The kernels that have been decoded.

use crate::error::Error;
use crate::isa::iga::{Disassembler, instruction_offsets};
use crate::isa::{Isa, Program};
use std::collections::HashMap;

pub struct Kernels {
    isa: Isa,
    disassembler: Disassembler,
    /// By entry point, with the code. The driver may put another kernel where one has been.
    decoded: HashMap<u64, (Vec<u8>, Program)>,
}

impl Kernels {
    pub fn new(isa: Isa) -> Result<Self, Error> {
        Ok(Self { isa, disassembler: Disassembler::new(isa)?, decoded: HashMap::new() })
    }

    /// `memory` starts at the entry point, and goes on beyond the kernel's end.
    pub fn program(&mut self, entry: u64, memory: &[u8]) -> Result<&Program, Error> {
        if !self.decoded.get(&entry).is_some_and(|(code, _)| memory.starts_with(code)) {
            let offsets = instruction_offsets(memory);
            let code = &memory[..offsets[offsets.len() - 1]];
            let program = Program::parse(&self.disassembler.disassemble(code)?, &offsets, self.isa)?;
            self.decoded.insert(entry, (code.to_vec(), program));
        }
        Ok(&self.decoded[&entry].1)
    }
}
