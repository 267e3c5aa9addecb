//! From a variant to a program: from the disk cache, or through the driver's compiler.

use super::cache::{Binary, DiskCache};
use super::module::Module;
use super::{Kernel, Variant, Verdict};
use crate::config;
use crate::driver::{Code, DeviceInfo, DeviceProfile, Dialect, Gpu, Program, toolchain};
use crate::error::{Error, Result};
use crate::process::background;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{io, thread};
use tracing::{Dispatch, debug, dispatcher, warn};
use xxhash_rust::xxh3::xxh3_128;

/// Builds that take longer than this are announced.
const A_MOMENT: Duration = Duration::from_secs(1);

pub struct Builder {
    pub(super) gpu: Gpu,
    device: DeviceProfile,
    identity: String,
    cache: Option<DiskCache>,
}

pub(super) struct Built {
    pub program: Arc<dyn Program>,
    pub verdict: Verdict,
    /// In the disk cache.
    key: u128,
    /// Of the driver's bytes, if it gave any.
    code_hash: Option<u128>,
}

/// All that the compiler is given for a variant.
struct Recipe<'a> {
    variant: &'a Variant,
    module: &'static Module,
    constants: Vec<(u32, u32)>,
    large_registers: bool,
    /// In the disk cache.
    key: u128,
}

impl Builder {
    pub(super) fn new(gpu: Gpu, info: &DeviceInfo) -> Self {
        Self {
            gpu,
            device: info.profile,
            identity: format!("{}, {}, {:?}, {}", info.name, info.driver, info.profile, toolchain::identity()),
            cache: config::get().cache_folder().map(DiskCache::new),
        }
    }

    pub(super) fn build_all<'a>(&self, variants: HashSet<&'a Variant>) -> Vec<(&'a Variant, Result<Built>)> {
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
                // A thread that cannot start leaves its share to the others.
                thread::Builder::new().stack_size(background::COMPILER_STACK_BYTES).spawn_scoped(scope, work).ok();
            }
            work();
        });
        built.into_inner()
    }

    /// Whether a later [`Self::build`] would find it on disk.
    pub fn has_stored(&self, variant: &Variant) -> bool {
        self.load(&self.recipe(variant)).is_some()
    }

    /// Builds a variant only to leave it on disk, and says whether it is there now.
    pub fn store(&self, variant: &Variant) -> Result<bool> {
        self.compile(&self.recipe(variant))?;
        Ok(self.has_stored(variant))
    }

    /// Whether [`Self::mark`] was given this text, by this library with this device and driver.
    pub fn is_marked(&self, text: &str) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.load(self.key_of_mark(text)).is_some())
    }

    /// A mark is a kernel without code, so it is evicted and deleted as kernels are.
    pub fn mark(&self, text: &str) {
        // Without it, some work is only repeated.
        self.cache.as_ref().map(|cache| cache.store(self.key_of_mark(text), &[]));
    }

    fn key_of_mark(&self, text: &str) -> u128 {
        xxh3_128(format!("{} {} {text}", self.identity, toolchain::own_identity()).as_bytes())
    }

    pub(super) fn store_verdict(&self, built: &Built) {
        if let (Some(cache), Some(code_hash)) = (&self.cache, built.code_hash)
            && let Err(error) = cache.set_verdict(built.key, code_hash, built.verdict)
        {
            warn_of_unwritable(cache, &error);
        }
    }

    fn recipe<'a>(&self, variant: &'a Variant) -> Recipe<'a> {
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
        let group_size = variant.group_size();
        let inputs = format!("{identity} {code_hash:x} {constants:?} {group_size} {sub_group:?} {large_registers}");
        Recipe { variant, module, constants, large_registers, key: xxh3_128(inputs.as_bytes()) }
    }

    fn load(&self, recipe: &Recipe) -> Option<Binary> {
        self.cache.as_ref()?.load(recipe.key)
    }

    fn build(&self, variant: &Variant) -> Result<Built> {
        let recipe = self.recipe(variant);
        if let Some(Binary { code, verdict }) = self.load(&recipe)
            && let Ok(program) = self.gpu.build(variant.kernel.name(), Code::Native(&code))
        {
            return Ok(Built { program, verdict, key: recipe.key, code_hash: Some(xxh3_128(&code)) });
        }
        self.compile(&recipe)
    }

    fn compile(&self, recipe: &Recipe) -> Result<Built> {
        let Recipe { variant, module, ref constants, large_registers, key } = *recipe;
        let name = variant.kernel.name();
        debug!("compiling {key:032x}: {variant}");
        let program = match self.device.dialect {
            Dialect::SpirV => {
                let build = |words: &[u8]| self.gpu.build(name, Code::SpirV { words, constants, large_registers });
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
