//! What a thread did, for the counts and the timing model.

pub const LINE_BYTES: u64 = 64;
const SLM_BANKS: usize = 16;

pub type GroupTrace = Vec<ThreadTrace>;

#[derive(Default)]
pub struct ThreadTrace {
    /// The index of each instruction that it ran.
    pub steps: Vec<u32>,
    /// One for each step that accessed memory.
    pub traffic: Vec<Traffic>,
    /// The cache lines of those outside SLM, by their numbers. Those in scratch count from the start of the thread's.
    pub lines: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Traffic {
    pub bytes: u16,
    /// The distinct cache lines. In SLM it is the most words that fall into one bank, which are served in turn.
    pub lines: u16,
}

impl ThreadTrace {
    /// Takes the address and length of each piece of one message.
    pub(super) fn record_global(&mut self, pieces: impl Iterator<Item = (u64, usize)>) {
        let (first, mut bytes) = (self.lines.len(), 0);
        for (address, length) in pieces {
            bytes += length;
            for line in address / LINE_BYTES..=(address + length as u64 - 1) / LINE_BYTES {
                if !self.lines[first..].iter().rev().any(|other| *other == line) {
                    self.lines.push(line);
                }
            }
        }
        self.traffic.push(Traffic { bytes: bytes as u16, lines: (self.lines.len() - first) as u16 });
    }

    /// Lanes with the same address are served together.
    pub(super) fn record_slm(&mut self, addresses: &[u64], length: usize) {
        let mut words = [0; SLM_BANKS];
        for (index, &address) in addresses.iter().enumerate() {
            if !addresses[..index].iter().any(|other| other / 4 == address / 4) {
                (0..length.div_ceil(4)).for_each(|word| words[(address as usize / 4 + word) % SLM_BANKS] += 1);
            }
        }
        let lines = words.into_iter().max().unwrap_or(0);
        self.traffic.push(Traffic { bytes: (addresses.len() * length) as u16, lines });
    }
}
