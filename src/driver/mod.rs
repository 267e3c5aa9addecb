//! The two drivers behind one trait, and the safe types that the layers above use instead of it.

mod backlog;
mod gpu;
mod ledger;
mod level_zero;
mod live_memory;
mod memory;
mod opencl;
mod profile;
mod recording;
mod reservation;
mod selector;
pub mod signals;
pub mod toolchain;
mod transfer;
mod wait;
mod work;

pub use gpu::Gpu;
pub use memory::{Allocation, DeviceSpan, ExternalBytes, PinnedMemory};
pub use profile::{AttentionTiles, DeviceProfile, Dialect, MatrixUnits};
pub use recording::Recording;
pub use reservation::Reservation;
pub use work::Work;

use crate::error::{Error, Result};
use selector::{Api, Selector};
use smallvec::SmallVec;
use std::{any::Any, ops::Range, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    Cpu,
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    /// What `ONEAPI_DEVICE_SELECTOR` calls it, such as `level_zero:0`.
    pub term: String,
    /// The API and the driver's version. With the name, it says which compiled kernels fit.
    pub driver: String,
    pub kind: DeviceKind,
    pub pci_address: Option<String>,
    pub memory: u64,
    pub max_allocation: u64,
    pub profile: DeviceProfile,
}

impl DeviceInfo {
    /// What the driver measured as free, but no more than our own allocations leave. On i915 without `CAP_PERFMON`, and
    /// under WSL2, Intel's driver always says that all is free.
    pub fn free_memory(&self, measured: Option<u64>, ours: u64) -> u64 {
        self.memory.saturating_sub(ours).min(measured.unwrap_or(u64::MAX))
    }
}

/// A device that has been listed. It holds nothing until it is opened.
pub trait Adapter: Send + Sync {
    fn info(&self) -> &DeviceInfo;
    /// The API and the driver's version, as people know it.
    fn driver_in_words(&self) -> String {
        self.info().driver.clone()
    }
    /// What makes a launch wait for the one before, in words.
    fn barrier(&self) -> &'static str;
    /// The same device with the other kind of barrier, if the driver has two.
    fn with_other_barrier(&self) -> Option<Box<dyn Adapter>> {
        None
    }
    /// What the driver reports as free across all processes, if it can.
    fn free_memory(&self) -> Option<u64>;
    /// Whether [`Gpu::import`] is worth trying.
    fn imports_host_memory(&self) -> bool {
        false
    }
    /// The tiles of a card that has several.
    fn sub_devices(&self) -> Vec<Box<dyn Adapter>> {
        Vec::new()
    }
    /// `index` names the device in logs.
    fn open(&self, index: usize) -> Result<Gpu>;
}

pub enum Code<'a> {
    SpirV {
        words: &'a [u8],
        constants: &'a [(u32, u32)],
        /// Twice the registers for half the threads. Every chip with matrix units offers this.
        large_registers: bool,
    },
    Source(&'a str),
    /// What [`Program::native_code`] gave on the same device and driver.
    Native(&'a [u8]),
}

/// A built module with one kernel.
pub trait Program: Any + Send + Sync {
    fn native_code(&self) -> Result<Vec<u8>>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Pointer(Option<DeviceSpan>),
    Value(SmallVec<[u8; 32]>),
    /// An array of this many bytes in SLM.
    Local(u32),
}

/// A kernel with its arguments and its grid. Queuing it checks that its memory is still allocated.
pub struct Launch {
    program: Arc<dyn Program>,
    arguments: Vec<Argument>,
    groups: [u32; 3],
    group_size: u32,
    work: Work,
}

impl Launch {
    /// # Safety
    /// A kernel gets bare pointers, so with wrong sizes, strides or groups it reads and writes anywhere, which on an
    /// integrated GPU or the CPU device includes this process. With these arguments and this grid, the kernel must stay
    /// inside the allocations of its spans, and must not write to imported memory.
    pub unsafe fn new(
        program: Arc<dyn Program>,
        arguments: Vec<Argument>,
        groups: [u32; 3],
        group_size: u32,
        work: Work,
    ) -> Self {
        Self { program, arguments, groups, group_size, work }
    }

    fn spans(&self) -> impl Iterator<Item = DeviceSpan> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Pointer(span) => *span,
            Argument::Value(_) | Argument::Local(_) => None,
        })
    }

    fn program_as<P: Program>(&self) -> &P {
        (&*self.program as &dyn Any).downcast_ref().expect("a program runs on the driver that built it")
    }
}

/// A driver's side of one part of a [`Recording`].
trait Replayable: Send {
    /// The work that must have finished before this is queued again.
    fn last_run(&self) -> Ticket {
        Ticket::default()
    }
    fn replay(&mut self) -> Result<()>;
}

/// Stands for all the work that was queued before it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum MemoryKind {
    Device,
    Pinned,
    /// The application's own pages from this address on, which the device only reads.
    Imported(u64),
}

fn unsupported<T>() -> Result<T> {
    Err(Error::Invalid("the driver does not offer this".into()))
}

/// One device's context, with one queue that runs everything in order. Only [`Gpu`] calls it, after checking that every
/// span is still allocated.
trait Driver: Any + Send + Sync {
    fn allocate(&self, kind: MemoryKind, size: u64) -> Result<u64>;
    /// # Safety
    /// `address` must come from `allocate`, and nothing may use it any more.
    unsafe fn free(&self, address: u64);
    fn build(&self, kernel: &str, code: Code) -> Result<Arc<dyn Program>>;
    /// # Safety
    /// Both ranges must lie in memory from `allocate`.
    unsafe fn copy(&self, to: u64, from: u64, size: u64) -> Result<()>;
    fn fill(&self, span: DeviceSpan, byte: u8) -> Result<()>;
    fn launch(&self, launch: &Launch) -> Result<()>;
    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Replayable>>;
    /// Runs the launches on `gpu`, which is this driver, and gives each one's time in nanoseconds after the first
    /// began. Each must be queued through [`Gpu::paced_launch`].
    fn time(&self, gpu: &Gpu, launches: &[Launch]) -> Result<Vec<Range<u64>>>;
    /// Starts whatever has been queued.
    fn flush(&self) -> Result<Ticket>;
    fn is_done(&self, ticket: Ticket) -> Result<bool>;
    /// After a flush has failed: the last work that will run, if that is known.
    fn submitted(&self) -> Option<Ticket> {
        None
    }

    /// What is free of a discrete GPU's memory, if the driver measures it.
    fn free_memory(&self) -> Option<u64> {
        None
    }
    fn kernels_reach_pinned_memory(&self) -> bool {
        false
    }

    /// Gives the first address, and the size of which every mapping must be a multiple.
    fn reserve(&self, _size: u64) -> Result<(u64, u64)> {
        unsupported()
    }
    /// # Safety
    /// The range must be reserved, and not mapped.
    unsafe fn map(&self, _range: &Range<u64>) -> Result<()> {
        unsupported()
    }
    /// # Safety
    /// The range must be what one `map` was given, and nothing may use it any more.
    unsafe fn unmap(&self, _range: &Range<u64>) {}
    /// # Safety
    /// The range must be one whole reservation, without mappings.
    unsafe fn unreserve(&self, _range: &Range<u64>) {}

    /// Whether the driver claims that this device can copy from the other's memory.
    fn reaches(&self, _peer: &dyn Driver) -> bool {
        false
    }
    /// # Safety
    /// `to` must lie in our memory and `from` in the peer's, and both must last until the copy has
    /// run.
    unsafe fn copy_from_peer(&self, _to: u64, _peer: &dyn Driver, _from: DeviceSpan) -> Result<()> {
        unsupported()
    }
}

/// The devices that `ONEAPI_DEVICE_SELECTOR` picks, discrete ones first. An error says why there are none.
pub fn adapters(selector: Option<&str>) -> Result<Vec<Box<dyn Adapter>>> {
    let parsed = selector.map_or(Ok(Selector::default()), str::parse)?;
    let (mut chosen, mut reasons) = (Vec::new(), Vec::new());
    for api in parsed.apis() {
        let listed = match api {
            Api::LevelZero => level_zero::adapters(),
            Api::OpenCl => opencl::adapters(),
        };
        match listed {
            Ok(listed) => {
                reasons.push(format!("{api} lists {} usable devices", listed.len()));
                choose(&parsed, api, &[], listed, &mut chosen);
            }
            Err(error) => reasons.push(error.to_string()),
        }
    }
    if chosen.is_empty() {
        if let Some(text) = selector {
            reasons.insert(0, format!("ONEAPI_DEVICE_SELECTOR={} matches none", text.escape_debug()));
        }
        return Err(Error::Invalid(reasons.join("; ")));
    }
    chosen.sort_by_key(|adapter| adapter.info().kind as u8);
    Ok(chosen)
}

/// Picks among the devices that lie below `parent`, and among their sub-devices.
fn choose(
    selector: &Selector,
    api: Api,
    parent: &[usize],
    listed: Vec<Box<dyn Adapter>>,
    chosen: &mut Vec<Box<dyn Adapter>>,
) {
    for (index, adapter) in listed.into_iter().enumerate() {
        let path = [parent, &[index]].concat();
        let below = if path.len() < selector.depth() { adapter.sub_devices() } else { Vec::new() };
        if selector.accepts(api, &path, adapter.info().kind) {
            chosen.push(adapter);
        }
        choose(selector, api, &path, below, chosen);
    }
}

fn pci_address([domain, bus, device, function]: [u32; 4]) -> String {
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
}
