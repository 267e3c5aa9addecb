//! A set-associative cache that evicts what was used longest ago.

use crate::execute::LINE_BYTES;

const WAYS: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Line {
    /// Line 0 is never mapped, so that stands for an empty way.
    pub number: u64,
    /// A line is entered when it is asked for. This is when its bytes come.
    pub arrives_at: f64,
    pub is_dirty: bool,
}

pub struct Cache {
    /// In each, the line that was used last comes first.
    sets: Vec<[Line; WAYS]>,
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        Self { sets: vec![Default::default(); bytes / LINE_BYTES as usize / WAYS] }
    }

    /// A hash chooses the set, so that no stride is special.
    fn set(&mut self, number: u64) -> &mut [Line; WAYS] {
        let index = ((number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * self.sets.len() as u64) >> 32;
        &mut self.sets[index as usize]
    }

    pub fn find(&mut self, number: u64) -> Option<&mut Line> {
        let set = self.set(number);
        let way = set.iter().position(|line| line.number == number)?;
        set[..=way].rotate_right(1);
        Some(&mut set[0])
    }

    /// Gives the line that made room.
    pub fn insert(&mut self, line: Line) -> Line {
        let set = self.set(line.number);
        set.rotate_right(1);
        std::mem::replace(&mut set[0], line)
    }
}
