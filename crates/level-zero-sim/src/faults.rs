//! What goes wrong on purpose: the calls that `ZE_SIM_FAIL` names, and the driver bugs and oddities in `ZE_SIM_QUIRKS`.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::error::{Result, failure};
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    OutOfMemory,
    Unsupported,
    /// Submitted work is dropped, and every later call on a context fails.
    Lost,
    /// The call succeeds, but no fence signals any more.
    Hang,
    /// The same, until a wait is long enough for the driver to notice. Then the device is lost.
    Reset,
}

const FAULTS: [(&str, Fault); 5] = [
    ("memory", Fault::OutOfMemory),
    ("unsupported", Fault::Unsupported),
    ("lost", Fault::Lost),
    ("hang", Fault::Hang),
    ("reset", Fault::Reset),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Quirk {
    Spills,
    AllFree,
    DeferredBacking,
    NoMemoryModules,
    SmallAllocations,
    NoPeerAccess,
    CorruptPeerCopies,
    CompressedPeerCopies,
    FusedCores,
    NoCompiler,
    NpuFirst,
    Tiles,
}

const QUIRKS: [(&str, Quirk); 12] = [
    ("spills", Quirk::Spills),
    ("all-free", Quirk::AllFree),
    ("deferred-backing", Quirk::DeferredBacking),
    ("no-memory-modules", Quirk::NoMemoryModules),
    ("small-allocations", Quirk::SmallAllocations),
    ("no-peer-access", Quirk::NoPeerAccess),
    ("corrupt-peer-copies", Quirk::CorruptPeerCopies),
    ("compressed-peer-copies", Quirk::CompressedPeerCopies),
    ("fused-cores", Quirk::FusedCores),
    ("no-compiler", Quirk::NoCompiler),
    ("npu-first", Quirk::NpuFirst),
    ("tiles", Quirk::Tiles),
];

pub struct Rule {
    function: String,
    occurrences: RangeInclusive<usize>,
    fault: Fault,
}

static IS_LOST: AtomicBool = AtomicBool::new(false);
static IS_HUNG: AtomicBool = AtomicBool::new(false);
static WAS_RESET: AtomicBool = AtomicBool::new(false);

fn named<T: Copy>(table: &[(&str, T)], variable: &str, name: &str) -> Result<T> {
    table.iter().find(|(known, _)| *known == name.trim()).map(|(_, value)| *value).ok_or_else(|| {
        let known: Vec<_> = table.iter().map(|(name, _)| *name).collect();
        failure!(ZE_RESULT_ERROR_UNINITIALIZED, "{variable} names the unknown {name:?}; choose from {known:?}")
    })
}

impl Quirk {
    pub fn parse(name: &str) -> Result<Self> {
        named(&QUIRKS, "ZE_SIM_QUIRKS", name)
    }

    pub fn is_on(self) -> bool {
        Settings::get().is_ok_and(|settings| settings.quirks.contains(&self))
    }
}

impl Rule {
    /// Reads `FUNCTION:N:FAULT`, or `FUNCTION:N+:FAULT` for the later calls too.
    pub fn parse(text: &str) -> Result<Self> {
        let bad =
            || failure!(ZE_RESULT_ERROR_UNINITIALIZED, "ZE_SIM_FAIL has {text:?}; write it like zeMemFree:2:lost");
        let [function, occurrence, fault] = text.trim().split(':').collect::<Vec<_>>()[..] else { return Err(bad()) };
        let first = occurrence.trim_end_matches('+').parse().map_err(|_| bad())?;
        let last = if occurrence.ends_with('+') { usize::MAX } else { first };
        Ok(Self { function: function.into(), occurrences: first..=last, fault: named(&FAULTS, "ZE_SIM_FAIL", fault)? })
    }
}

/// The fault that is due at this call of a function, counted from 1.
pub fn inject(function: &str, occurrence: usize) -> Option<Fault> {
    let mut rules = Settings::get().ok()?.failures.iter();
    let fault = rules.find(|rule| rule.function == function && rule.occurrences.contains(&occurrence))?.fault;
    IS_LOST.fetch_or(fault == Fault::Lost, Ordering::SeqCst);
    IS_HUNG.fetch_or(matches!(fault, Fault::Hang | Fault::Reset), Ordering::SeqCst);
    WAS_RESET.fetch_or(fault == Fault::Reset, Ordering::SeqCst);
    Some(fault)
}

pub fn is_lost() -> bool {
    IS_LOST.load(Ordering::SeqCst)
}

/// Intel's driver asks the kernel about a reset only in a wait that has lasted half a second.
pub fn notices_reset(wait: Duration) -> bool {
    let notices = wait >= Duration::from_millis(500) && WAS_RESET.load(Ordering::SeqCst);
    IS_LOST.fetch_or(notices, Ordering::SeqCst);
    notices
}

pub fn is_hung() -> bool {
    IS_HUNG.load(Ordering::SeqCst)
}

/// One build of a kernel, whose launches leave out their last work-groups in dimension 0.
pub struct WrongVariant {
    pub kernel: String,
    /// The kernel's builds count from 1, in the order of their first launches.
    pub number: usize,
}

impl WrongVariant {
    pub fn parse(text: &str) -> Result<Self> {
        match text.trim().split_once(':').map(|(kernel, number)| (kernel, number.parse())) {
            Some((kernel, Ok(number @ 1..))) => Ok(Self { kernel: kernel.to_owned(), number }),
            _ => Err(failure!(
                ZE_RESULT_ERROR_UNINITIALIZED,
                "ZE_SIM_WRONG_VARIANT has {text:?}; write it like mul_mat_q:2"
            )),
        }
    }
}
