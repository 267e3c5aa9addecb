//! What an operation reads and writes. It is bound for a trial, which chooses its kernels, and those declare the rest.

use crate::driver::{DeviceProfile, DeviceSpan};
use crate::error::Result;
use crate::ggml::{Location, Tensor};
use crate::memory::{Addresses, RowGains, Scratch, Weights};
use crate::ops::{Binder, Operation, fits};
use std::ops::Range;

/// Checking a fused step against itself takes time with the square of the tensors that its launches ask for.
const MAX_FUSED_REQUESTS: usize = 1024;

/// Some bytes of one value.
#[derive(Clone)]
pub struct Access {
    pub producer: Option<u32>,
    pub bytes: Range<Location>,
}

impl Access {
    pub fn of(tensor: &Tensor) -> Self {
        Self { producer: tensor.producer, bytes: tensor.range() }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }

    pub fn is_of_same_value(&self, other: &Self) -> bool {
        self.producer == other.producer && self.overlaps(other)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.producer == other.producer && self.bytes.start <= other.bytes.start && other.bytes.end <= self.bytes.end
    }
}

#[derive(Default)]
pub struct Footprint {
    pub reads: Vec<Access>,
    pub writes: Vec<Access>,
}

impl Footprint {
    /// Like any binding, this settles the layouts of the operation's weights.
    pub fn of_node(operation: &Operation, memory: &mut dyn Addresses, device: DeviceProfile) -> Result<Self> {
        Ok(Trial::of(operation, memory, device)?.footprint())
    }

    /// Fails if the operation's kernel refuses it, or would overwrite what it still has to read.
    pub fn of_fusion(operation: &Operation, memory: &mut dyn Addresses, device: DeviceProfile) -> Result<Self> {
        let trial = Trial::of(operation, memory, device)?;
        trial.check_against_itself()?;
        Ok(trial.footprint())
    }

    /// Whether the order of the two matters.
    pub fn has_hazard_with(&self, other: &Self) -> bool {
        self.writes.iter().any(|write| other.reads.iter().chain(&other.writes).any(|access| access.overlaps(write)))
            || self.reads.iter().any(|read| other.writes_any_of(read))
    }

    pub fn writes_any_of(&self, access: &Access) -> bool {
        self.writes.iter().any(|write| write.overlaps(access))
    }
}

/// One call for a tensor's bytes, or for scratch.
struct Request {
    /// Of the imagined span that answered it.
    start: u64,
    tensor: Option<Tensor>,
    /// Whether the operation reads only what it has written there itself.
    is_borrowed: bool,
    /// The indices of launches.
    last_read: Option<usize>,
    first_write: Option<usize>,
}

/// Answers each request with addresses of its own, so that a launch's arguments lead back to the tensors.
struct Requests<'a> {
    memory: &'a mut dyn Addresses,
    list: Vec<Request>,
    free: u64,
}

impl Requests<'_> {
    fn add(&mut self, tensor: Option<Tensor>, bytes: u64) -> DeviceSpan {
        let start = self.free;
        // With a gap, so that the end of one span is not the start of the next.
        self.free += bytes + 1;
        self.list.push(Request { start, tensor, is_borrowed: false, last_read: None, first_write: None });
        DeviceSpan::imagined(start..start + bytes)
    }

    fn add_tensor(&mut self, tensor: &Tensor) -> DeviceSpan {
        self.add(Some(*tensor), tensor.range().end - tensor.location)
    }

    fn index_of(&self, span: DeviceSpan) -> usize {
        self.list.partition_point(|request| request.start <= span.range().start) - 1
    }
}

impl Addresses for Requests<'_> {
    fn plain(&mut self, tensor: &Tensor) -> Result<DeviceSpan> {
        self.memory.plain(tensor)?;
        Ok(self.add_tensor(tensor))
    }

    fn weights(&mut self, tensor: &Tensor) -> Result<Weights> {
        Ok(self.memory.weights(tensor)?.imagined_at(self.add_tensor(tensor).range().start))
    }

    fn weights_for_matmul(&mut self, tensor: &Tensor) -> Result<Weights> {
        Ok(self.memory.weights_for_matmul(tensor)?.imagined_at(self.add_tensor(tensor).range().start))
    }

    fn kept_gains(&mut self, _: &Tensor) -> Result<Option<RowGains>> {
        Ok(None)
    }

    fn scratch(&mut self, _: Scratch, size: u64) -> Result<DeviceSpan> {
        Ok(self.add(None, size))
    }
}

struct Trial {
    requests: Vec<Request>,
    /// The pairs of a read and a written request that may share bytes.
    overwrites: Vec<(usize, usize)>,
}

impl Trial {
    fn of(operation: &Operation, memory: &mut dyn Addresses, device: DeviceProfile) -> Result<Self> {
        let mut requests = Requests { memory, list: Vec::new(), free: 0 };
        let mut binder = Binder::new(&mut requests, device);
        binder.is_trial = true;
        operation.bind(&mut binder)?;
        let (claims, borrowed) = (std::mem::take(&mut binder.overwrites), std::mem::take(&mut binder.borrowed));
        let calls = binder.into_calls();

        for (launch, call) in calls.iter().enumerate() {
            for span in call.read_spans().filter(|span| span.size() > 0) {
                let index = requests.index_of(span);
                requests.list[index].last_read = Some(launch);
            }
            for span in call.written_spans().filter(|span| span.size() > 0) {
                let index = requests.index_of(span);
                requests.list[index].first_write.get_or_insert(launch);
            }
        }
        let mut overwrites = Vec::new();
        for span in borrowed {
            let index = requests.index_of(span);
            requests.list[index].is_borrowed = true;
            overwrites.push((index, index));
        }
        for claim in claims {
            let (read, written) = (requests.index_of(claim.read), requests.index_of(claim.written));
            let tensors = requests.list[read].tensor.zip(requests.list[written].tensor);
            if !claim.needs_same_view || tensors.is_some_and(|(read, written)| read.is_same_view(&written)) {
                overwrites.push((read, written));
            }
        }
        Ok(Self { requests: requests.list, overwrites })
    }

    /// Work-groups run in any order, so a launch may write only what no launch from then on reads or writes otherwise.
    fn check_against_itself(&self) -> Result<()> {
        fits(self.requests.len() <= MAX_FUSED_REQUESTS, "it takes too many launches")?;
        for (write_index, write) in self.requests.iter().enumerate() {
            let (Some(written), Some(launch)) = (write.tensor, write.first_write) else { continue };
            for (index, other) in self.requests.iter().enumerate() {
                let Some(tensor) = other.tensor.filter(|tensor| tensor.overlaps(&written)) else { continue };
                let is_read_later = other.last_read.is_some_and(|read| read >= launch);
                fits(!is_read_later || self.overwrites.contains(&(index, write_index)), "it overwrites a source")?;
                fits(other.first_write.is_none() || tensor.producer == written.producer, "two results overlap")?;
            }
        }
        Ok(())
    }

    fn footprint(&self) -> Footprint {
        Footprint {
            reads: merged(self.requests.iter().filter(|request| request.last_read.is_some() && !request.is_borrowed)),
            writes: merged(self.requests.iter().filter(|request| request.first_write.is_some())),
        }
    }
}

/// With the parts of one value that touch each other as one access.
fn merged<'a>(requests: impl Iterator<Item = &'a Request>) -> Vec<Access> {
    let mut accesses: Vec<_> = requests.filter_map(|request| request.tensor.as_ref()).map(Access::of).collect();
    accesses.sort_unstable_by_key(|access| (access.producer, access.bytes.start));
    accesses.dedup_by(|next, kept| {
        let touches = next.producer == kept.producer && next.bytes.start <= kept.bytes.end;
        if touches {
            kept.bytes.end = kept.bytes.end.max(next.bytes.end);
        }
        touches
    });
    accesses
}
