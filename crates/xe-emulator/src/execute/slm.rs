//! A work-group's shared local memory, which finds races.
//!
//! Between two barriers no byte may be written by one thread and used by another. Threads take turns, so it is enough
//! to check each access against what the earlier threads did. Several may store the same value, as when they raise a flag:
//! the order cannot matter.

use crate::error::Fault;
use crate::memory::poison;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Atomic,
}

const USES: [Use; 3] = [Use::Read, Use::Write, Use::Atomic];

impl Use {
    fn races_with(self, other: Self) -> bool {
        self == Self::Write || self != other
    }

    fn race(self, offset: usize) -> Fault {
        Fault::Race { offset, other: ["read", "wrote", "atomically changed"][self as usize] }
    }
}

/// A bit for each byte.
#[derive(Default)]
struct ByteSet {
    words: Vec<u64>,
    /// Outside these words, all are zero.
    used: Range<usize>,
}

/// The words of a `ByteSet` that a range of bytes touches, with its bits in each.
#[inline(always)]
fn words_of(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (bytes.start / 64..bytes.end.div_ceil(64)).map(move |word| {
        let (from, to) = (bytes.start.saturating_sub(64 * word), (bytes.end - 64 * word).min(64));
        (word, u64::MAX >> (64 - (to - from)) << from)
    })
}

impl ByteSet {
    #[inline(always)]
    fn insert(&mut self, word: usize, bits: u64) {
        self.words[word] |= bits;
        self.used =
            if self.used.is_empty() { word..word + 1 } else { self.used.start.min(word)..self.used.end.max(word + 1) };
    }

    fn clear(&mut self) {
        self.words[std::mem::take(&mut self.used)].fill(0);
    }

    fn take_all(&mut self, other: &mut Self) {
        let used = other.used.clone();
        if !used.is_empty() {
            self.insert(used.start, 0);
            self.insert(used.end - 1, 0);
            self.words[used.clone()].iter_mut().zip(&other.words[used]).for_each(|(word, other)| *word |= other);
            other.clear();
        }
    }
}

/// An access between a thread's signal and its wait. That barrier does not order it with what follows.
struct Unordered {
    thread: usize,
    how: Use,
    bytes: Range<usize>,
}

#[derive(Default)]
pub struct Slm {
    bytes: Vec<u8>,
    /// For each use, since the last barrier.
    by_this_thread: [ByteSet; 3],
    by_earlier_threads: [ByteSet; 3],
    unordered: Vec<Unordered>,
    unordered_at_last_barrier: Vec<Unordered>,
}

impl Slm {
    pub fn reset(&mut self, size: usize) {
        self.bytes.resize(size, 0);
        poison(&mut self.bytes);
        for set in self.by_this_thread.iter_mut().chain(&mut self.by_earlier_threads) {
            set.clear();
            set.words.resize(size.div_ceil(64), 0);
        }
        self.unordered.clear();
        self.unordered_at_last_barrier.clear();
    }

    /// Takes a store that `access` has refused, if it only repeats another thread's and nobody has looked at that.
    pub fn repeat_store(&mut self, start: usize, bytes: &[u8]) -> bool {
        let range = start..start + bytes.len();
        let is_used = |how: Use| {
            let set = &self.by_earlier_threads[how as usize];
            words_of(range.clone()).any(|(word, bits)| set.words[word] & bits != 0)
        };
        let is_repeat = self.bytes.get(range.clone()) == Some(bytes) && USES.map(is_used) == [false, true, false];
        if is_repeat {
            words_of(range).for_each(|(word, bits)| self.by_this_thread[Use::Write as usize].insert(word, bits));
        }
        is_repeat
    }

    #[inline(always)]
    pub fn access(
        &mut self,
        bytes: Range<usize>,
        how: Use,
        thread: usize,
        has_signalled: bool,
    ) -> Result<&mut [u8], Fault> {
        if bytes.end > self.bytes.len() {
            let (offset, size) = (bytes.start as u64, self.bytes.len() as u64);
            return Err(Fault::Outside { what: "SLM", offset, bytes: bytes.len(), size });
        }
        for (word, bits) in words_of(bytes.clone()) {
            for other in USES {
                if how.races_with(other) && self.by_earlier_threads[other as usize].words[word] & bits != 0 {
                    return Err(other.race(bytes.start));
                }
            }
            self.by_this_thread[how as usize].insert(word, bits);
        }
        for other in &self.unordered_at_last_barrier {
            let overlaps = other.bytes.start < bytes.end && bytes.start < other.bytes.end;
            if overlaps && other.thread != thread && how.races_with(other.how) {
                return Err(other.how.race(bytes.start));
            }
        }
        if has_signalled {
            self.unordered.push(Unordered { thread, how, bytes: bytes.clone() });
        }
        Ok(&mut self.bytes[bytes])
    }

    pub fn end_turn(&mut self) {
        for (earlier, this) in self.by_earlier_threads.iter_mut().zip(&mut self.by_this_thread) {
            earlier.take_all(this);
        }
    }

    pub fn pass_barrier(&mut self) {
        self.by_earlier_threads.iter_mut().for_each(ByteSet::clear);
        self.unordered_at_last_barrier = std::mem::take(&mut self.unordered);
    }
}
