//! The variants that have been built for one device. Each is built when it is first called for.

use super::cache::{Binary, DiskCache};
use super::{Call, Kernel, Variant, Verdict};
use crate::config;
use crate::driver::{Code, DeviceInfo, DeviceProfile, Dialect, Gpu, Launch, Program, toolchain};
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{io, thread};
use tracing::{Dispatch, debug, dispatcher, warn};
use xxhash_rust::xxh3::xxh3_128;

/// Builds that take longer than this are announced.
const A_MOMENT: Duration = Duration::from_secs(1);

pub struct Library {
    builder: Builder,
    programs: HashMap<Variant, Built>,
}

struct Built {
    program: Arc<dyn Program>,
    verdict: Verdict,
    /// In the disk cache.
    key: u128,
    /// Of the driver's bytes, if it gave any.
    code_hash: Option<u128>,
}

impl Library {
    pub fn new(gpu: Gpu, info: &DeviceInfo) -> Self {
        let builder = Builder {
            gpu,
            device: info.profile,
            identity: format!("{}, {}, {:?}, {}", info.name, info.driver, info.profile, toolchain::identity()),
            cache: config::get().cache_folder().map(DiskCache::new),
        };
        Self { builder, programs: HashMap::new() }
    }

    pub fn build<'a>(&mut self, calls: impl Iterator<Item = &'a Call>) -> Result<()> {
        let missing: HashSet<_> = calls.map(|call| &call.variant).filter(|v| !self.programs.contains_key(v)).collect();
        if !missing.is_empty() {
            for (variant, program) in self.builder.build_all(missing) {
                self.programs.insert(variant.clone(), program?);
            }
        }
        Ok(())
    }

    /// The variant must have been built.
    pub fn verdict(&self, variant: &Variant) -> Verdict {
        self.programs[variant].verdict
    }

    /// Keeps it for later starts too. The variant must have been built.
    pub fn set_verdict(&mut self, variant: &Variant, verdict: Verdict) {
        debug!("proof {verdict}: {variant}");
        let built = self.programs.get_mut(variant).expect("only what has run gets a verdict");
        if std::mem::replace(&mut built.verdict, verdict) != verdict
            && let (Some(cache), Some(code_hash)) = (&self.builder.cache, built.code_hash)
            && let Err(error) = cache.set_verdict(built.key, code_hash, verdict)
        {
            warn_of_unwritable(cache, &error);
        }
    }

    pub fn launches(&mut self, calls: Vec<Call>) -> Result<Vec<Launch>> {
        self.build(calls.iter())?;
        let launch = |call: Call| {
            let work = call.work();
            let Call { variant, arguments, groups, .. } = call;
            let group_size = variant.group_size();
            // SAFETY: this is where the library trusts its planning, which no type can check. Whoever makes a call
            // takes its sizes, strides and grid from the same tensors as its spans, and `Memory::check` has found those
            // inside their buffers, with results outside imported ones. The simulated driver's guard pages test this.
            unsafe { Launch::new(self.programs[&variant].program.clone(), arguments, groups, group_size, work) }
        };
        Ok(calls.into_iter().map(launch).collect())
    }

    /// Queues one call that belongs to no plan.
    pub fn run(&mut self, call: Call) -> Result<()> {
        self.launches(vec![call])?.iter().try_for_each(|launch| self.builder.gpu.launch(launch))
    }
}

struct Builder {
    gpu: Gpu,
    device: DeviceProfile,
    identity: String,
    cache: Option<DiskCache>,
}

impl Builder {
    fn build_all<'a>(&self, variants: HashSet<&'a Variant>) -> Vec<(&'a Variant, Result<Built>)> {
        let helpers = thread::available_parallelism().map_or(1, usize::from).min(variants.len()) - 1;
        let (waiting, built) = (Mutex::new(variants.into_iter()), Mutex::new(Vec::new()));
        let log = dispatcher::get_default(Dispatch::clone);
        let (started, work_is_left) = (Instant::now(), || waiting.lock().len() > 0);
        let work = || {
            let next = || waiting.lock().next();
            while let Some(variant) = next() {
                let program = dispatcher::with_default(&log, || self.build(variant));
                built.lock().push((variant, program));
                if started.elapsed() > A_MOMENT && work_is_left() {
                    static TOLD: Once = Once::new();
                    // Applications hide anything below a warning.
                    let tell = || warn!("compiling kernels for this device; later starts will find them on disk");
                    TOLD.call_once(|| dispatcher::with_default(&log, tell));
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..helpers {
                // Compilers recurse deeply. A thread that cannot start leaves its share to the others.
                thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work).ok();
            }
            work();
        });
        built.into_inner()
    }

    fn build(&self, variant: &Variant) -> Result<Built> {
        let (lanes, large_registers) = match variant.kernel {
            Kernel::FlashAttnTile => {
                self.device.attention_without_matrix_units.map(|tiles| (tiles.lanes, tiles.large_registers))
            }
            Kernel::DeltaNetChunks => self.device.delta_net_chunks.map(|form| (16, form.large_registers)),
            kernel => self
                .device
                .matrix_units
                .map(|units| (units.lanes, units.large_registers && kernel.multiplies_half_floats())),
        }
        .unwrap_or((16, false));
        let module = variant.kernel.module(variant.format, lanes);
        let module = module.expect("selection admits only formats that were built");
        let constants: Vec<_> = module.constant_ids.iter().map(|&id| (id, variant.constants[id as usize])).collect();
        let code_hash = match self.device.dialect {
            Dialect::SpirV => module.spirv.hash ^ module.plain_spirv.as_ref().map_or(0, |plain| plain.hash),
            Dialect::NvidiaSource => module.nvidia.hash,
        };
        let (identity, sub_group) = (&self.identity, variant.sub_group_override());
        let (group_size, name) = (variant.group_size(), variant.kernel.name());
        let inputs = format!("{identity} {code_hash:x} {constants:?} {group_size} {sub_group:?} {large_registers}");
        let key = xxh3_128(inputs.as_bytes());

        if let Some(Binary { code, verdict }) = self.cache.as_ref().and_then(|cache| cache.load(key))
            && let Ok(program) = self.gpu.build(name, Code::Native(&code))
        {
            return Ok(Built { program, verdict, key, code_hash: Some(xxh3_128(&code)) });
        }
        debug!("compiling {key:032x}: {variant}");
        let program = match self.device.dialect {
            Dialect::SpirV => {
                let build =
                    |words: &[u8]| self.gpu.build(name, Code::SpirV { words, constants: &constants, large_registers });
                match build(&module.spirv(variant)) {
                    Err(error @ Error::Build { .. }) if let Some(plain) = module.plain_spirv(variant) => {
                        debug!("trying again without inline vISA: {error}");
                        build(&plain)?
                    }
                    built => built?,
                }
            }
            Dialect::NvidiaSource => self.gpu.build(name, Code::Source(&module.nvidia_source(variant)))?,
        };
        let native = program.native_code().ok();
        if let (Some(cache), Some(code)) = (&self.cache, &native)
            && let Err(error) = cache.store(key, code)
        {
            warn_of_unwritable(cache, &error);
        }
        Ok(Built { program, verdict: Verdict::Unproven, key, code_hash: native.as_deref().map(xxh3_128) })
    }
}

fn warn_of_unwritable(cache: &DiskCache, error: &io::Error) {
    static WARNED: Once = Once::new();
    let folder = cache.folder.display();
    WARNED.call_once(|| warn!("cannot keep compiled kernels in {folder}: {error}; set SYCL_CACHE_DIR"));
}
