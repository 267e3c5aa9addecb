//! The links between an Intel GPU and an application, checked in turn. The library's warning and `ggml-sycl doctor`
//! both take their causes from here.

mod chips;
mod distribution;
mod examination;
mod finding;
mod hardware;
mod release;
mod report;
mod software;

pub use examination::{Answer, Bandwidth, LaunchCost, Request, Task, Trial};
pub use finding::{Fault, Finding, Link, Verdict};
pub use release::driver_release;
pub use report::{DeviceReport, Report};
pub use software::{file_of, unusable_driver};

use hardware::Gpu;

/// Checks the links up to the driver's compiler, and stops at the first that is broken.
///
/// `listed` has an entry for each device that the library lists: its PCI address, if it has one. A listed device is
/// proof that the chain holds, so then every fault is only a warning.
pub fn check_machine(listed: &[Option<&str>]) -> Vec<Finding> {
    let mut chain = Chain { listed, gpus: Vec::new(), findings: Vec::new() };
    chain.follow();
    chain.findings
}

/// What keeps a graphics card on the bus from being listed, while other devices are.
pub fn overlooked_cards(listed: &[Option<&str>]) -> Vec<Finding> {
    let is_overlooked = |gpu: &Gpu| gpu.is_card() && !listed.contains(&Some(&gpu.address));
    let gpus: Vec<_> = hardware::gpus().unwrap_or_default().into_iter().filter(is_overlooked).collect();
    if gpus.is_empty() {
        return Vec::new();
    }
    let mut chain = Chain { listed, gpus, findings: Vec::new() };
    chain.check_hardware();
    if let Ok(driver) = software::driver(software::release_for(&chain.gpus)) {
        chain.each_gpu(Link::Driver, |gpu| driver.knows(gpu));
    }
    chain.findings.retain(|finding| finding.verdict == Verdict::Warning);
    chain.findings
}

struct Chain<'a> {
    listed: &'a [Option<&'a str>],
    /// Those that have passed every link so far.
    gpus: Vec<Gpu>,
    findings: Vec<Finding>,
}

/// `None` once a link is broken, so that `?` stops the checks there.
type Holds = Option<()>;

impl Chain<'_> {
    fn follow(&mut self) -> Holds {
        if hardware::is_wsl() {
            self.note(Link::Gpu, Ok("WSL2, where Windows drives the GPU".into()))?;
            self.note(Link::Access, hardware::wsl_device())?;
        } else {
            match hardware::gpus() {
                Ok(gpus) => self.gpus = gpus,
                Err(fault) => self.note(Link::Gpu, Err(fault))?,
            }
            self.each_gpu(Link::Gpu, |gpu| Ok(gpu.to_string()))?;
            self.check_hardware()?;
            if let Some(fault) = hardware::short_request_timeout(&self.gpus) {
                self.findings.push(Finding::new(Link::KernelDriver, Err(fault), false));
            }
        }

        self.note(Link::Loader, software::loader())?;
        let wanted = software::release_for(&self.gpus);
        let driver = match software::driver(wanted) {
            Ok(driver) => driver,
            Err(fault) => return self.note(Link::Driver, Err(fault)),
        };
        let builds = driver.builds_our_kernels(wanted);
        if builds.is_err() || self.gpus.is_empty() {
            self.note(Link::Driver, builds)?;
        } else {
            self.each_gpu(Link::Driver, |gpu| driver.knows(gpu))?;
        }
        self.note(Link::Compiler, driver.compiler(wanted))
    }

    fn check_hardware(&mut self) -> Holds {
        self.each_gpu(Link::ResizableBar, Gpu::resizable_bar)?;
        self.each_gpu(Link::KernelDriver, hardware::check_kernel_driver)?;
        self.each_gpu(Link::Access, hardware::render_node)
    }

    fn note(&mut self, link: Link, outcome: Result<String, Fault>) -> Holds {
        let is_broken = outcome.is_err() && self.listed.is_empty();
        self.findings.push(Finding::new(link, outcome, is_broken));
        if is_broken { None } else { Some(()) }
    }

    /// Checks one link for each GPU, and drops those that fail it. The link counts as broken only if none is left.
    fn each_gpu(&mut self, link: Link, check: impl Fn(&Gpu) -> Result<String, Fault>) -> Holds {
        let mut waiting = std::mem::take(&mut self.gpus).into_iter();
        while let Some(gpu) = waiting.next() {
            let outcome = check(&gpu);
            let is_stopped = outcome.as_ref().is_err_and(|fault| fault.is_fatal);
            if is_stopped && self.gpus.is_empty() && waiting.len() == 0 {
                return self.note(link, outcome);
            }
            self.findings.push(Finding::new(link, outcome, false));
            if !is_stopped {
                self.gpus.push(gpu);
            }
        }
        Some(())
    }
}
