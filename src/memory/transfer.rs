//! What ggml does to device memory outside graphs: write, read, fill and copy.

use super::layouts::Use;
use super::staging::{Download, SLOT_BYTES};
use super::{Addresses, Memory, Scratch};
use crate::config;
use crate::driver::{Allocation, DeviceSpan, PinnedMemory};
use crate::error::{Result, if_room};
use crate::ggml::{Location, Type};
use crate::kernels::kernel::chunk::MAX_CHUNK_BYTES;
use crate::kernels::{Call, Extent, Launcher, Region, kernel};
use std::ops::Range;

/// Equally spaced runs of bytes, on the device and in host memory.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: Location,
    pub size: u64,
    pub count: u64,
    pub device_stride: u64,
    pub host_stride: u64,
}

impl Rows {
    pub fn single(start: Location, size: u64) -> Self {
        Self { start, size, count: 1, device_stride: size, host_stride: size }
    }

    fn reach(&self, stride: u64) -> u64 {
        if self.count == 0 || self.size == 0 {
            0
        } else {
            (self.count - 1).saturating_mul(stride).saturating_add(self.size)
        }
    }

    pub fn host_bytes(&self) -> u64 {
        self.reach(self.host_stride)
    }

    pub fn device_range(&self) -> Range<Location> {
        self.start..self.start.saturating_add(self.reach(self.device_stride))
    }

    pub fn host_range(&self, row: u64) -> Range<usize> {
        (row * self.host_stride) as usize..(row * self.host_stride + self.size) as usize
    }

    /// Divides the rows into pieces that fit in a staging slot. Each comes with its offset in host memory, and its
    /// `start` is an offset from `self.start`.
    fn pieces(self) -> impl Iterator<Item = (usize, Self)> {
        let (width, height) = (self.size.clamp(1, SLOT_BYTES), (SLOT_BYTES / self.size.max(1)).max(1));
        (0..self.count).step_by(height as usize).flat_map(move |row| {
            (0..self.size).step_by(width as usize).map(move |byte| {
                let (size, count) = (width.min(self.size - byte), height.min(self.count - row));
                (
                    (row * self.host_stride + byte) as usize,
                    Self { start: row * self.device_stride + byte, size, count, ..self },
                )
            })
        })
    }

    fn has_gaps(&self) -> bool {
        self.count > 1 && self.device_stride != self.size
    }

    /// Copies these rows between two spans, which have the given strides. The whole transfer begins at `start`.
    fn copy(&self, to: (DeviceSpan, u64), from: (DeviceSpan, u64), start: Location) -> Call {
        let chunk_bytes = 1 << (start | self.size | self.device_stride | MAX_CHUNK_BYTES).trailing_zeros();
        let strided = |(data, row_stride)| kernel::Strided { data, strides: [chunk_bytes, row_stride, 0, 0] };
        let extent = Extent([self.size / chunk_bytes, self.count, 1, 1]);
        let arguments = kernel::Cpy { src: strided(from), src_shape: extent, dst: strided(to) };
        let consts = kernel::CpyConsts {
            chunk_bytes,
            src_type: Type::F32,
            dst_type: Type::F32,
            vectorized: false,
            reshapes: false,
        };
        arguments.launch(consts, Region { origin: [0; 4], extent })
    }
}

impl Memory {
    /// Returns once `data` has been read. The copy itself is queued.
    pub fn write(&mut self, rows: Rows, data: &[u8]) -> Result<()> {
        let all = self.resolve(&rows.device_range(), if rows.has_gaps() { Use::Change } else { Use::Overwrite })?;
        for (host_offset, piece) in rows.pieces() {
            let (target, size) = (all.after(piece.start), piece.size * piece.count);
            let contiguous =
                if piece.has_gaps() { self.scratch(Scratch::Transfers, size)? } else { target.part(0, size) };
            self.staging.upload(&mut self.pinned_pool, contiguous, |slot| {
                for (row, to) in (0..).zip(slot.chunks_mut(piece.size as usize)) {
                    self.copiers.copy(to, &data[host_offset..][piece.host_range(row)]);
                }
            })?;
            if piece.has_gaps() {
                self.kernels.run(piece.copy((target, piece.device_stride), (contiguous, piece.size), rows.start))?;
            }
        }
        Ok(())
    }

    pub fn read(&mut self, rows: Rows, data: &mut [u8]) -> Result<()> {
        let all = self.resolve(&rows.device_range(), Use::Read)?;
        for (host_offset, piece) in rows.pieces() {
            let (source, size) = (all.after(piece.start), piece.size * piece.count);
            let contiguous =
                if piece.has_gaps() { self.scratch(Scratch::Transfers, size)? } else { source.part(0, size) };
            if piece.has_gaps() {
                self.kernels.run(piece.copy((contiguous, piece.size), (source, piece.device_stride), rows.start))?;
            }
            self.staging.download(&mut self.pinned_pool, contiguous, |slot| {
                for (row, from) in (0..).zip(slot.chunks(piece.size as usize)) {
                    data[host_offset..][piece.host_range(row)].copy_from_slice(from);
                }
            })?;
        }
        Ok(())
    }

    /// Only queues the copy, so `from` must stay as it is until that has run.
    pub fn write_from_pinned(&mut self, to: Range<Location>, from: &PinnedMemory, offset: u64) -> Result<()> {
        let to = self.resolve(&to, Use::Overwrite)?;
        self.gpu.upload(to, from, offset)
    }

    /// Only queues the copy.
    pub fn read_into_pinned(&mut self, from: Range<Location>, to: &PinnedMemory, offset: u64) -> Result<()> {
        let from = self.resolve(&from, Use::Read)?;
        self.gpu.download(to, offset, from)
    }

    /// Waits only if no memory can be pinned.
    pub fn start_read(&mut self, from: Range<Location>) -> Result<Download> {
        let size = from.end - from.start;
        let may_pin = size > 0 && config::get().staging_slots > 0;
        if may_pin && let Some(block) = if_room(self.pinned_pool.take(size))? {
            let from = self.resolve(&from, Use::Read)?;
            return Download::queue(&self.gpu, block, from);
        }
        let mut bytes = vec![0; size as usize];
        self.read(Rows::single(from.start, size), &mut bytes)?;
        Ok(Download::arrived(bytes))
    }

    pub fn copy_out(&mut self, to: DeviceSpan, from: Range<Location>) -> Result<()> {
        let from = self.resolve(&from, Use::Read)?;
        self.gpu.copy(to, from)
    }

    /// Only queues the copy, so `from` must stay as it is until that has run.
    pub fn copy_from_peer(&mut self, to: Range<Location>, from: &Allocation) -> Result<()> {
        let to = self.resolve(&to, Use::Overwrite)?;
        self.gpu.copy_from_peer(to, from)
    }

    pub fn fill(&mut self, range: Range<Location>, byte: u8) -> Result<()> {
        let span = self.resolve(&range, Use::Overwrite)?;
        self.gpu.fill(span, byte)
    }

    /// Fills a whole buffer, which also frees its tensors to be reordered again.
    pub fn clear(&mut self, buffer: Range<Location>, byte: u8) -> Result<()> {
        self.fill(buffer.clone(), byte)?;
        self.layouts.forget(&buffer);
        Ok(())
    }

    pub fn copy(&mut self, to: Location, from: Range<Location>) -> Result<()> {
        if from.is_empty() || to == from.start {
            return Ok(());
        }
        let source = self.resolve(&from, Use::Read)?;
        let target = self.resolve(&(to..to + source.size()), Use::Overwrite)?;
        self.gpu.copy(target, source)
    }
}
