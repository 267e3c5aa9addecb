//! Carries out commands, in the order given.

use std::sync::{Arc, LazyLock};
use std::time::Instant;
use std::{ptr, slice};

use cl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE, DLOPEN_RUNTIME_LOAD_FAILED};
use cl3::kernel::{set_kernel_arg, set_kernel_arg_svm_pointer};
use parking_lot::Mutex;

use super::{CpuKernel, Object, Runtime, failed};
use crate::chip::TICK_NANOSECONDS;
use crate::command::{Argument, Command, Damage, Launch, Location, MemoryKind};
use crate::error::{Result, require};
use crate::pages;
use crate::report::{REPORT, Total};
use crate::settings::Settings;

/// Launches pile up in the runtime's in-order queue. Only a copy, a fill or [`Executor::finish`] waits for them.
#[derive(Default)]
pub struct Executor {
    has_launches_in_flight: bool,
}

impl Executor {
    /// # Safety
    ///
    /// The allocations that `command` names must stay alive until [`Executor::finish`] has returned.
    pub unsafe fn run(&mut self, device: usize, command: &Command) -> Result {
        match *command {
            Command::Copy { destination, source, bytes } | Command::CopyFromPeer { destination, source, bytes, .. } => {
                self.finish()?;
                let (from, to) = (pointer_to(source, bytes)?, pointer_to(destination, bytes)?);
                // SAFETY: both ranges are alive, and were checked to be in bounds and apart when appended.
                unsafe { ptr::copy_nonoverlapping(from, to, bytes) };
                let is_from_peer = matches!(command, Command::CopyFromPeer { .. });
                if let Command::CopyFromPeer { damage: Some(damage), .. } = *command {
                    // SAFETY: as above.
                    corrupt(unsafe { slice::from_raw_parts_mut(to, bytes) }, damage);
                }
                count_copy(source.kind, destination.kind, is_from_peer, bytes);
                Ok(())
            }
            Command::Timestamp { destination } => {
                static POWER_ON: LazyLock<Instant> = LazyLock::new(Instant::now);
                self.finish()?;
                let ticks = POWER_ON.elapsed().as_nanos() as u64 / TICK_NANOSECONDS;
                // SAFETY: the range is alive, and was checked to be in bounds and aligned when appended.
                unsafe { pointer_to(destination, 8)?.cast::<u64>().write(ticks) };
                Ok(())
            }
            Command::Fill { destination, ref pattern, bytes } => {
                self.finish()?;
                // SAFETY: the range is alive, and was checked to be in bounds when appended.
                fill(unsafe { slice::from_raw_parts_mut(pointer_to(destination, bytes)?, bytes) }, pattern);
                REPORT.lock().raise(Total::LargestTransfer, bytes);
                Ok(())
            }
            Command::Launch(ref launch) => {
                let global_size = grid_after_faults(launch)?;
                if global_size[0] > 0 {
                    // SAFETY: the caller keeps the allocations alive.
                    unsafe { enqueue(launch, global_size) }?;
                }
                self.has_launches_in_flight = true;
                REPORT.lock().count_launch(device, &launch.name)
            }
        }
    }

    pub fn finish(&mut self) -> Result {
        if std::mem::take(&mut self.has_launches_in_flight) {
            // First, so that the trace survives a kernel that crashes.
            let flushed = REPORT.lock().flush_trace();
            cl3::command_queue::finish(Runtime::get()?.queue.0).map_err(failed)?;
            flushed?;
        }
        Ok(())
    }
}

/// The work-items that really run.
fn grid_after_faults(launch: &Launch) -> Result<[usize; 3]> {
    /// The names and addresses of the builds that have been launched, of kernels that have a wrong one.
    static LAUNCHED: Mutex<Vec<(Arc<str>, usize)>> = Mutex::new(Vec::new());

    let (settings, mut grid) = (Settings::get()?, launch.global_size);
    if settings.wrong_kernels.iter().any(|name| **name == *launch.name) {
        grid[0] = 0;
    }
    for wrong in settings.wrong_variants.iter().filter(|wrong| *wrong.kernel == *launch.name) {
        let CpuKernel(Object(address)) = launch.kernel;
        let (mut launched, own) = (LAUNCHED.lock(), (launch.name.clone(), address.addr()));
        if !launched.contains(&own) {
            launched.push(own.clone());
        }
        if launched.iter().filter(|(name, _)| *name == launch.name).nth(wrong.number - 1) == Some(&own) {
            grid[0] = grid[0].saturating_sub(launch.group_size[0]);
        }
    }
    Ok(grid)
}

fn corrupt(bytes: &mut [u8], damage: Damage) {
    match damage {
        Damage::SecondHalf => bytes.split_at_mut(bytes.len() / 2).1.fill(0),
        Damage::Compressible => {
            // A block counts as compressed if it repeats one word.
            for block in bytes.chunks_exact_mut(256).filter(|block| block[4..] == block[..252]) {
                block.iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
    }
}

fn count_copy(source: MemoryKind, destination: MemoryKind, is_from_peer: bool, bytes: usize) {
    let mut report = REPORT.lock();
    report.raise(Total::LargestTransfer, bytes);
    match (source, destination) {
        _ if is_from_peer => report.add(Total::FromPeer, bytes),
        (MemoryKind::Device, MemoryKind::Device) => report.add(Total::OnDevice, bytes),
        (MemoryKind::Device, _) => report.add(Total::ToHost, bytes),
        (_, MemoryKind::Device) => report.add(Total::ToDevice, bytes),
        _ => {}
    }
    if source == MemoryKind::Plain || destination == MemoryKind::Plain {
        report.add(Total::Pageable, bytes);
    }
}

fn pointer_to(location: Location, bytes: usize) -> Result<*mut u8> {
    require!(
        location.kind != MemoryKind::Plain || pages::is_mapped(location.address, bytes),
        ZE_RESULT_ERROR_DEVICE_LOST,
        "the host memory at {:#x} was unmapped before the copy that uses it ran",
        location.address
    );
    Ok(ptr::with_exposed_provenance_mut(location.address))
}

fn fill(bytes: &mut [u8], pattern: &[u8]) {
    match *pattern {
        [byte] => bytes.fill(byte),
        _ => bytes.chunks_exact_mut(pattern.len()).for_each(|chunk| chunk.copy_from_slice(pattern)),
    }
}

/// # Safety
///
/// The memory behind the pointer arguments must outlive the launch.
unsafe fn enqueue(launch: &Launch, global_size: [usize; 3]) -> Result {
    let CpuKernel(Object(kernel)) = launch.kernel;
    for (index, argument) in (0..).zip(&launch.arguments) {
        // SAFETY: each argument was checked against its parameter. The runtime takes any mapped address as SVM.
        unsafe {
            match argument {
                Argument::Pointer(to) => set_kernel_arg_svm_pointer(kernel, index, ptr::with_exposed_provenance(*to)),
                Argument::Value(bytes) => set_kernel_arg(kernel, index, bytes.len(), bytes.as_ptr().cast()),
                Argument::Local(bytes) => set_kernel_arg(kernel, index, *bytes, ptr::null()),
            }
        }
        .map_err(failed)?;
    }
    // cl3's own wrapper would create an event for every launch.
    let library = cl3::load_library().as_ref().map_err(|_| failed(DLOPEN_RUNTIME_LOAD_FAILED))?;
    let status = library.clEnqueueNDRangeKernel(
        Runtime::get()?.queue.0,
        kernel,
        3,
        ptr::null(),
        global_size.as_ptr(),
        launch.group_size.as_ptr(),
        0,
        ptr::null(),
        ptr::null_mut(),
    );
    match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
        CL_SUCCESS => Ok(()),
        status => Err(failed(status)),
    }
}
