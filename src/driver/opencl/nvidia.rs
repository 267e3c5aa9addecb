//! All that only NVIDIA's driver needs. It stands in for an Intel GPU in tests and timings.
//!
//! Its SVM takes half a second a gigabyte to allocate, so device memory is made of buffer objects. Kernels get plain
//! addresses all the same, and copies look their buffers up.

use super::program::{Compiler, Kernel, OwnedProgram};
use super::queue::{Queue, enqueued};
use super::{Handle, failure, ptx};
use crate::driver::{Code, DeviceProfile, DeviceSpan};
use crate::error::{Error, Result};
use cl3::{command_queue, device, memory};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

pub const VENDOR_ID: u32 = 0x10de;
/// The compute capability from which on there are the matrix instructions that we use.
const AMPERE: u32 = 8;

/// OpenCL has no call that tells a buffer's address.
const LOCATE: &str = "kernel void locate(global ulong *buffer) { *buffer = (ulong)buffer; }";

/// The driver's own fill hangs or faults once it reaches 2 GiB into a buffer, as version 580 does. An item takes 16
/// aligned bytes.
const FILL: &str = "
    kernel void fill(global uchar *buffer, ulong start, ulong end, uchar byte) {
        const ulong first = (start / 16 + get_global_id(0)) * 16;
        if (start <= first && first + 16 <= end) *(global uchar16 *)(buffer + first) = byte;
        else for (ulong i = max(first, start); i < min(first + 16, end); i++) buffer[i] = byte;
    }";
const FILL_GROUP: u32 = 256;

pub fn profile(id: *mut c_void) -> Option<DeviceProfile> {
    let capability = u32::from(device::get_device_info(id, cl3::ext::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV).ok()?);
    Some(if capability >= AMPERE { DeviceProfile::NVIDIA } else { DeviceProfile::NVIDIA.without_matrix_units() })
}

/// Builds a kernel with [packed parameters](ptx). Source goes by way of PTX, which is this driver's native code.
pub fn compile(compiler: &Compiler, name: &str, code: Code) -> Result<OwnedProgram> {
    let binary = match code {
        Code::Native(ptx) => ptx,
        source => &compiler.compile(name, source)?.binary()?,
    };
    let packed = ptx::pack_parameters(&String::from_utf8_lossy(binary), name)
        .ok_or_else(|| Error::Build { kernel: name.into(), log: "its PTX has parameters of an unknown form".into() })?;
    compiler.compile(name, Code::Native(packed.as_bytes()))
}

/// Builds a kernel that takes buffer objects.
fn buffer_kernel(compiler: &Compiler, name: &CStr, source: &str) -> Result<Kernel> {
    Kernel::new(&compiler.compile(&name.to_string_lossy(), Code::Source(source))?, name)
}

struct Buffer {
    handle: Handle,
    size: u64,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and queued commands hold their own.
        unsafe { memory::release_mem_object(self.handle.0) }.ok();
    }
}

pub struct Buffers {
    locate: Mutex<Kernel>,
    fill: Mutex<Kernel>,
    by_address: Mutex<BTreeMap<u64, Buffer>>,
}

impl Buffers {
    pub fn new(compiler: &Compiler) -> Result<Self> {
        let locate = Mutex::new(buffer_kernel(compiler, c"locate", LOCATE)?);
        let fill = Mutex::new(buffer_kernel(compiler, c"fill", FILL)?);
        Ok(Self { locate, fill, by_address: Mutex::default() })
    }

    /// Waits for the queue. The driver allocates the memory only when a kernel first uses it.
    pub fn allocate(&self, context: Handle, queue: &Queue, size: u64) -> Result<u64> {
        let (mut address, size) = (0u64, size.max(8));
        // SAFETY: the context is live, and the driver provides the memory.
        let handle = unsafe { memory::create_buffer(context.0, memory::CL_MEM_READ_WRITE, size as usize, null_mut()) };
        let buffer = Buffer { handle: Handle(handle.map_err(failure("clCreateBuffer"))?), size };

        let mut locate = self.locate.lock();
        locate.set_buffer(0, buffer.handle)?;
        queue.launch(&locate, [1; 3], 1, null_mut())?;
        // SAFETY: both have eight bytes, and the read blocks.
        enqueued("clEnqueueReadBuffer", unsafe {
            let to = (&raw mut address).cast();
            command_queue::enqueue_read_buffer(queue.handle.0, buffer.handle.0, 1, 0, 8, to, 0, null())
        })?;
        self.by_address.lock().insert(address, buffer);
        Ok(address)
    }

    pub fn free(&self, address: u64) {
        self.by_address.lock().remove(&address);
    }

    /// The buffer and the offset in it, or nothing for host memory.
    fn find(&self, address: u64) -> Option<(Handle, usize)> {
        let by_address = self.by_address.lock();
        let (start, buffer) = by_address.range(..=address).next_back()?;
        (address - start < buffer.size).then_some((buffer.handle, (address - start) as usize))
    }

    /// # Safety
    /// Both ranges must stay valid until the copy has run.
    pub unsafe fn copy(&self, queue: &Queue, to: u64, from: u64, size: u64) -> Result<()> {
        let (queue, size) = (queue.handle.0, size as usize);
        // SAFETY: the caller vouches for ranges of host memory, and the driver checks those of buffers.
        let event = unsafe {
            match (self.find(to), self.find(from)) {
                (Some((to, offset)), None) => {
                    command_queue::enqueue_write_buffer(queue, to.0, 0, offset, size, from as _, 0, null())
                }
                (None, Some((from, offset))) => {
                    command_queue::enqueue_read_buffer(queue, from.0, 0, offset, size, to as _, 0, null())
                }
                (Some((to, to_offset)), Some((from, from_offset))) => {
                    command_queue::enqueue_copy_buffer(queue, from.0, to.0, from_offset, to_offset, size, 0, null())
                }
                (None, None) => unreachable!("one end of a copy is a span"),
            }
        };
        enqueued("a copy of a buffer", event).map(drop)
    }

    pub fn fill(&self, queue: &Queue, span: DeviceSpan, byte: u8) -> Result<()> {
        let (buffer, offset) = self.find(span.address).expect("a span lies in an allocation");
        let (start, end) = (offset as u64, offset as u64 + span.size);
        let mut fill = self.fill.lock();
        fill.set_buffer(0, buffer)?;
        fill.set_value(1, &start.to_ne_bytes())?;
        fill.set_value(2, &end.to_ne_bytes())?;
        fill.set_value(3, &[byte])?;
        let groups = (end.div_ceil(16) - start / 16).div_ceil(FILL_GROUP.into());
        queue.launch(&fill, [groups.try_into().expect("fills come in pieces"), 1, 1], FILL_GROUP, null_mut())
    }
}
