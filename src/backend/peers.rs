//! Copies from one device to another.
//!
//! The CPU waits for the source, and only queues the target's part, so a pipeline of devices keeps all of them busy.
//! A direct copy is first copied to an outbox, a small buffer on the source device. The source may then go on to
//! overwrite its tensor. It also keeps peers away from large allocations: for each one that a peer reads, Intel's
//! driver takes as much host memory again.

use super::{OpenDevice, QueuePoint};
use crate::config;
use crate::driver::{Allocation, Gpu};
use crate::error::Result;
use crate::ggml::Location;
use crate::memory::Rows;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use tracing::{debug, warn};

const CHUNK_BYTES: u64 = 8 << 20;
const OUTBOXES: usize = 2;
const KINDS_OF_DATA: usize = 3;
/// The value of `GGML_SYCL_DEV2DEV_MEMCPY` that turns direct copies off.
const THROUGH_THE_HOST: u64 = 2;

/// What a device keeps as the source of copies.
#[derive(Default)]
pub struct Peers {
    /// By the target's index.
    is_direct: HashMap<usize, bool>,
    /// The one used last comes last. There are none unless copies to some target go direct.
    outboxes: VecDeque<Outbox>,
}

struct Outbox {
    memory: Allocation,
    /// Where in its own queue the last target has finished reading this.
    last_read: QueuePoint,
}

/// Stretches of noise, of zeros and of a mask's -inf. From one round to the next, each moves on to the next kind.
fn test_data(round: usize) -> Vec<u8> {
    const STRETCH_WORDS: usize = 16 << 10;
    let word = |index: usize| match (index / STRETCH_WORDS + round) % KINDS_OF_DATA {
        0 => ((index + round) as u32).wrapping_mul(0x9e37_79b9),
        1 => 0,
        _ => f32::NEG_INFINITY.to_bits(),
    };
    bytemuck::cast_slice(&(0..CHUNK_BYTES as usize / 4).map(word).collect::<Vec<_>>()).to_vec()
}

impl Peers {
    /// The outbox that was used longest ago, once nothing reads it.
    fn idle_outbox(&mut self) -> Result<&mut Outbox> {
        self.outboxes.rotate_left(1);
        let outbox = self.outboxes.back_mut().expect("the test of a route has made the outboxes");
        outbox.last_read.wait()?;
        Ok(outbox)
    }

    /// Drivers have claimed access to a peer, and then delivered other bytes. Intel's 26.14 and 26.18 undo Xe2's
    /// compression of a source only when a peer first reads it. So the test copies go through the real outboxes,
    /// several times each, and include data that compresses.
    fn test_copies_arrive(&mut self, target: &Gpu, source: &Gpu) -> Result<bool> {
        while self.outboxes.len() < OUTBOXES {
            self.outboxes.push_back(Outbox { memory: source.allocate(CHUNK_BYTES)?, last_read: QueuePoint::default() });
        }
        let (from, to) = (source.allocate(CHUNK_BYTES)?, target.allocate(CHUNK_BYTES)?);
        for round in 0..KINDS_OF_DATA {
            let sent = test_data(round);
            source.upload_unpinned(from.span(), sent.clone())?;
            for _ in 0..OUTBOXES {
                let outbox = &self.idle_outbox()?.memory;
                source.copy(outbox.span(), from.span())?;
                source.finish()?;
                // So that a copy which delivers nothing cannot pass with what the one before it left.
                target.fill(to.span(), 0x55)?;
                target.copy_from_peer(to.span(), outbox)?;
                if target.download_unpinned(to.span())? != sent {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Settled at the first copy to each target.
    fn goes_direct(&mut self, target: &OpenDevice, source: &OpenDevice) -> bool {
        if let Some(&is_direct) = self.is_direct.get(&target.index) {
            return is_direct;
        }
        let route = format!("copies from SYCL{} to SYCL{} go", source.index, target.index);
        let is_offered = config::get().peer_copies.0 != THROUGH_THE_HOST
            && target.is_discrete
            && source.is_discrete
            && target.gpu.reaches(&source.gpu);
        let mut is_direct = false;
        if is_offered {
            match self.test_copies_arrive(&target.gpu, &source.gpu) {
                Ok(true) => {
                    debug!("{route} direct");
                    is_direct = true;
                }
                Ok(false) => warn!("{route} through the host, since a direct test copy arrived damaged"),
                Err(error) => warn!(
                    "{route} through the host, since a direct test copy failed: {error}; \
                     GGML_SYCL_DEV2DEV_MEMCPY=2 skips it"
                ),
            }
        } else {
            debug!("{route} through the host");
        }
        self.is_direct.insert(target.index, is_direct);
        if !self.is_direct.values().any(|is_direct| *is_direct) {
            self.outboxes.clear();
        }
        is_direct
    }
}

fn copy_chunk(target: &Arc<OpenDevice>, to: Location, source: &OpenDevice, from: Range<Location>) -> Result<()> {
    let (size, peers) = (from.end - from.start, &mut *source.peers.lock());
    if peers.goes_direct(target, source) {
        let outbox = peers.idle_outbox()?;
        source.transfer(|memory| memory.copy_out(outbox.memory.span(), from))?;
        source.wait(source.flush()?)?;
        target.transfer(|memory| memory.copy_from_peer(to..to + size, &outbox.memory))?;
        outbox.last_read = QueuePoint::new(target, target.flush()?);
        return Ok(());
    }
    let download = source.start_read(from)?;
    source.finish_read(download, |bytes| target.write(Rows::single(to, size), bytes))?
}

/// Copies within a device, or from one to another.
pub fn copy(target: &Arc<OpenDevice>, to: Location, source: &Arc<OpenDevice>, from: Range<Location>) -> Result<()> {
    if Arc::ptr_eq(target, source) {
        return target.transfer(|memory| memory.copy(to, from));
    }
    target.latch.unreported(|| {
        for start in from.clone().step_by(CHUNK_BYTES as usize) {
            copy_chunk(target, to + (start - from.start), source, start..from.end.min(start + CHUNK_BYTES))?;
        }
        Ok(())
    })
}
