//! Runs whichever clang the machine has on a kernel's file.

use crate::cache::Cache;
use crate::{Result, SOURCES};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs, process::Command};
use xxhash_rust::xxh3::xxh3_128;

const OLDEST_CLANG: u32 = 15;
const NEWEST_CLANG_NAME: u32 = 30;
/// From this version on, clang writes SPIR-V that Intel's compilers take, with no translator.
const SELF_SUFFICIENT_CLANG: u32 = 22;

/// Without the second, clang 22 silently turns the integer dot product into a plain multiplication.
const EXTENSIONS: &str = "--spirv-ext=+SPV_INTEL_subgroups,+SPV_KHR_integer_dot_product,+SPV_INTEL_inline_assembly";

const HOW_TO_INSTALL: &str = "The kernels need clang 15 or later with the llvm-spirv of the same version, or clang 22 \
    or later alone.\nOn Debian or Ubuntu: `sudo apt install clang-N llvm-spirv-N`, with an N that \
    `apt search llvm-spirv` lists. Set CLANG to choose a compiler.";

/// What clang makes of a kernel's file.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    /// The preprocessed text, in which the declarations of `spirv/common/interface.h` have left their marks.
    Description,
    SpirV,
    /// The preprocessed text, with NVIDIA's bindings. Its driver takes no SPIR-V, and has none of our headers.
    NvidiaSource,
}

pub struct Compiler {
    pub clang: String,
    version: u32,
    translator: Option<String>,
    /// The hash of each file in `spirv/`, from before anything was compiled.
    sources: HashMap<PathBuf, u128>,
}

impl Compiler {
    pub fn new() -> Result<Self> {
        let mut compiler = Self::find()?;
        for file in glob::glob(&format!("{SOURCES}/**/*.*"))? {
            let file = file?;
            compiler.sources.extend(hash_of(&file).map(|hash| (file, hash)));
        }
        Ok(compiler)
    }

    fn find() -> Result<Self> {
        if let Ok(clang) = env::var("CLANG") {
            let chosen = Self::with(&clang);
            return chosen.ok_or_else(|| format!("CLANG={clang} is unusable.\n{HOW_TO_INSTALL}").into());
        }
        let versioned = (OLDEST_CLANG..=NEWEST_CLANG_NAME).map(|version| format!("clang-{version}"));
        let found = versioned.chain(["clang".into()]).find_map(|clang| Self::with(&clang));
        found.ok_or_else(|| format!("No kernel compiler was found.\n{HOW_TO_INSTALL}").into())
    }

    fn with(clang: &str) -> Option<Self> {
        let version: u32 = run(Command::new(clang).arg("-dumpversion")).ok()?.split('.').next()?.parse().ok()?;
        let translator = [format!("llvm-spirv-{version}"), "llvm-spirv".into()].into_iter().find(|name| {
            run(Command::new(name).arg("--version")).is_ok_and(|text| text.contains(&format!("version {version}.")))
        });
        let usable = version >= if translator.is_some() { OLDEST_CLANG } else { SELF_SUFFICIENT_CLANG };
        usable.then(|| Self { clang: clang.into(), version, translator, sources: HashMap::new() })
    }

    /// `macros` are as clang's `-D` takes them. Nothing runs if no file that clang read last time has changed.
    pub fn compile(&self, source: &Path, output: Output, macros: &[String], cache: &Cache) -> Result<Vec<u8>> {
        let Self { clang, version, translator, .. } = self;
        let recipe = format!("{source:?} {output:?} {macros:?} {clang} {version} {translator:?}");
        let recipe = xxh3_128((recipe + include_str!("compiler.rs")).as_bytes());
        if let Some(rule) = cache.load(recipe)
            && let Some(bytes) = cache.load(self.key(recipe, &String::from_utf8_lossy(&rule)))
        {
            return Ok(bytes);
        }

        let folder = tempfile::tempdir()?;
        let [path, dependencies] = ["output", "dependencies"].map(|name| folder.path().join(name));
        let mut clang = Command::new(&self.clang);
        clang.arg("-I").arg(SOURCES).args(macros.iter().map(|definition| format!("-D{definition}")));
        clang.args(["-MMD", "-MT", "output", "-MF"]).arg(&dependencies);
        match output {
            Output::Description => preprocess(clang.arg("-DDESCRIBE"), source, &path)?,
            Output::NvidiaSource => preprocess(clang.arg("-DNVIDIA"), source, &path)?,
            Output::SpirV => self.to_spirv(clang.arg(source), &path)?,
        }
        let (rule, bytes) = (fs::read_to_string(dependencies)?, fs::read(path)?);
        // Of a file that was saved during the build, clang may have read either text. Cargo will build again.
        if files_in(&rule).all(|file| hash_of(file).as_ref() == self.sources.get(file)) {
            cache.store(self.key(recipe, &rule), &bytes)?;
            cache.store(recipe, rule.as_bytes())?;
        }
        Ok(bytes)
    }

    /// Covers all that an output is made from.
    fn key(&self, recipe: u128, rule: &str) -> u128 {
        let hashes: Vec<_> = files_in(rule).map(|file| self.sources.get(file)).collect();
        xxh3_128(format!("{recipe} {hashes:?}").as_bytes())
    }

    fn to_spirv(&self, clang: &mut Command, spirv: &Path) -> Result<()> {
        // Optimizing is left to the driver, which knows the constants. LLVM's passes would also make things that
        // SPIR-V lacks, such as 3-bit integers, while -O0 would forbid the driver to optimize.
        clang.args(["-c", "-cl-std=CL2.0", "-O2", "-Xclang", "-disable-llvm-passes", "-Wall"]);
        let Some(translator) = &self.translator else {
            clang.args(["-target", "spirv64v1.2", "-fintegrated-objemitter", "-mllvm", EXTENSIONS]);
            return run(clang.arg("-o").arg(spirv)).map(drop);
        };
        if self.version == 15 {
            clang.args(["-Xclang", "-no-opaque-pointers"]);
        }
        let bitcode = spirv.with_extension("bc");
        run(clang.args(["-target", "spir64", "-emit-llvm", "-o"]).arg(&bitcode))?;
        // Intel's legacy driver stops at SPIR-V 1.3.
        let options = ["--spirv-max-version=1.2", EXTENSIONS];
        run(Command::new(translator).args(options).arg(&bitcode).arg("-o").arg(spirv)).map(drop)
    }
}

/// As plain C, so that OpenCL's own macros, such as `FLT_MAX`, stay for the compiler that gets the text.
fn preprocess(clang: &mut Command, source: &Path, text: &Path) -> Result<()> {
    run(clang.args(["-E", "-P", "-undef", "-nostdinc", "-x", "c"]).arg(source).arg("-o").arg(text)).map(drop)
}

/// `rule` is the Make rule in which clang has listed the files that it read.
fn files_in(rule: &str) -> impl Iterator<Item = &Path> {
    rule.split_whitespace().filter(|word| word.starts_with(SOURCES)).map(Path::new)
}

fn hash_of(file: &Path) -> Option<u128> {
    fs::read(file).ok().map(|text| xxh3_128(&text))
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
