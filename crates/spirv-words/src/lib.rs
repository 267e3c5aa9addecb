//! Walks the instructions of a SPIR-V module, so that single words can be read or replaced.

use spirv::{Op, Word};

const HEADER_WORDS: usize = 5;

pub struct Module {
    pub words: Vec<Word>,
}

pub struct Instruction<'a> {
    /// Nothing for an opcode that the `spirv` crate does not know.
    pub op: Option<Op>,
    pub operands: &'a [Word],
    /// The index of the first operand among the module's words.
    pub operands_start: usize,
}

impl Module {
    /// Nothing unless the bytes are a header and then whole instructions.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else { return None };
        let module = Self { words: words.iter().copied().map(Word::from_le_bytes).collect() };
        let end = module.instructions().last().map_or(HEADER_WORDS, |last| last.operands_start + last.operands.len());
        (end == module.words.len() && module.words[0] == spirv::MAGIC_NUMBER).then_some(module)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// The major and the minor version.
    pub fn version(&self) -> (u8, u8) {
        let [_, minor, major, _] = self.words[1].to_le_bytes();
        (major, minor)
    }

    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        let mut start = HEADER_WORDS;
        std::iter::from_fn(move || {
            let first = *self.words.get(start)?;
            let (operands_start, end) = (start + 1, start + (first >> 16) as usize);
            let operands = self.words.get(operands_start..end)?;
            start = end;
            Some(Instruction { op: Op::from_u32(first & 0xffff), operands, operands_start })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_instructions_make_a_module() {
        let header = [spirv::MAGIC_NUMBER, 0x0001_0200, 0, 1, 0];
        let read = |rest: &[Word]| Module::read(&Module { words: [&header, rest].concat() }.to_bytes());
        let capability = 2 << 16 | Op::Capability as Word;

        let module = read(&[capability, 6]).unwrap();
        let found: Vec<_> = module.instructions().map(|one| (one.op, one.operands, one.operands_start)).collect();
        assert_eq!((module.version(), found), ((1, 2), vec![(Some(Op::Capability), &[6][..], 6)]));
        assert!(read(&[capability]).is_none() && read(&[0]).is_none() && Module::read(&[]).is_none());
    }
}
