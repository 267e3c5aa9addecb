//! Random values in the place of a step's inputs that are all zeros, as in a warm-up, which would prove nothing.

use crate::error::Result;
use crate::exec::binding::{Binding, BoundStep};
use crate::ggml::{Tensor, Type};
use crate::memory::{Memory, Rows};
use rangemap::RangeSet;

/// Of one input.
const MAX_BYTES: u64 = 64 << 20;

pub struct ZeroInputs(Vec<Tensor>);

/// Whether the step's launches read no scratch that an earlier step wrote, such as a converted `src1`.
fn starts_from_its_sources(step: &BoundStep, binding: &Binding, memory: &Memory) -> bool {
    let mut written = RangeSet::new();
    binding.calls_of(step).iter().all(|call| {
        let reads_own = call.read_spans().all(|span| memory.area_of(span).is_none() || written.overlaps(&span.range()));
        written.extend(call.written_spans().map(|span| span.range()).filter(|range| !range.is_empty()));
        reads_own
    })
}

impl ZeroInputs {
    /// Among the step's sources in memory. Nothing unless the step can run once more without changing any other.
    pub fn of(sources: &[Tensor], step: &BoundStep, binding: &Binding, memory: &mut Memory) -> Result<Option<Self>> {
        if !starts_from_its_sources(step, binding, memory) {
            return Ok(None);
        }
        let mut zeros = Vec::new();
        for source in sources.iter().filter(|source| !source.is_empty()) {
            let range = source.range();
            let may_change = source.kind == Type::F32
                && source.is_contiguous()
                && range.end - range.start <= MAX_BYTES
                && memory.check_writable(&range).is_ok();
            if may_change && memory.peek(range)?.iter().all(|byte| *byte == 0) {
                zeros.push(*source);
            } else if step.step.nodes().iter().any(|node| binding.nodes[*node].result.overlaps(source)) {
                return Ok(None);
            }
        }
        Ok((!zeros.is_empty()).then_some(Self(zeros)))
    }

    pub fn randomize(&self, memory: &mut Memory) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        self.0.iter().try_for_each(|input| {
            let values = Vec::from_iter((0..input.elements()).map(|_| 2.0 * random.f32() - 1.0));
            memory.write(Rows::single(input.location, 4 * input.elements()), bytemuck::cast_slice(&values))
        })
    }

    pub fn restore(self, memory: &mut Memory) -> Result<()> {
        self.0.iter().try_for_each(|input| memory.fill(input.range(), 0))
    }
}
