//! Builds one kernel: a module for each of its formats and widths, packed into one archive for each dialect.

use crate::cache::Cache;
use crate::compiler::{Compiler, Output};
use crate::interface::Interface;
use crate::{Result, SOURCES};
use lzma_rust2::{Lzma2Options, Lzma2Writer};
use rayon::prelude::*;
use spirv::{Capability, Decoration, ExecutionMode, Op};
use std::path::{Path, PathBuf};
use std::{fs, io::Write, iter, ops::Range};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

/// The constants that every kernel has. They come first, and a launch's grid sets them.
pub const GRID_CONSTANTS: [&str; 2] = ["GROUP_SIZE", "SUB_GROUP_OVERRIDE"];
/// How far back an archive refers: over several modules. Unpacking allocates this much.
pub const DICTIONARY_BYTES: u32 = 1 << 20;
const MATRIX_WIDTHS: [u32; 2] = [8, 16];

pub struct Kernel {
    pub file: PathBuf,
    pub interface: Interface,
    pub modules: Vec<Module>,
    pub spirv_archive: PathBuf,
    pub nvidia_archive: PathBuf,
}

pub struct Module {
    /// Nothing for the module that takes all types of floats.
    pub format: Option<String>,
    pub matrix_width: Option<u32>,
    /// Level Zero refuses to set a constant that the module lacks.
    pub constant_ids: Vec<u32>,
    /// The index of the word in `spirv` that states the sub-group size. It is a literal, which no constant can set.
    pub sub_group_size_word: usize,
    pub spirv: Code,
    /// For a driver that refuses the inline vISA in `spirv`. Nothing if that has none.
    pub plain_spirv: Option<Code>,
    pub nvidia: Code,
}

pub struct Code {
    bytes: Vec<u8>,
    pub hash: u128,
    /// Where the bytes are in the unpacked archive.
    pub range: Range<usize>,
}

impl Code {
    fn new(bytes: Vec<u8>) -> Self {
        Self { hash: xxh3_128(&bytes), bytes, range: 0..0 }
    }
}

impl Kernel {
    pub fn build(file: &Path, compiler: &Compiler, cache: &Cache, out: &Path) -> Result<Self> {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let description = compiler.compile(file, Output::Description, &[], cache)?;
        let interface = Interface::parse(&String::from_utf8(description)?)?;
        if interface.name != name {
            return Err(format!("the kernel is called {}, and its file must be too", interface.name).into());
        }

        let widths = if interface.is_built_per_matrix_width { MATRIX_WIDTHS.map(Some).to_vec() } else { vec![None] };
        let mut forms = Vec::new();
        for format in formats(&interface)? {
            forms.extend(widths.iter().map(|width| (format.clone(), *width)));
        }
        let build = |(format, width)| Module::build(file, &interface, format, width, compiler, cache);
        let mut modules: Vec<_> = forms.into_par_iter().map(build).collect::<Result<_>>()?;

        for (id, constant) in (GRID_CONSTANTS.len() as u32..).zip(&interface.constants) {
            if !modules.iter().any(|module| module.constant_ids.contains(&id)) {
                return Err(format!("the constant {} is declared, but never used", constant.name).into());
            }
        }
        let spirv_archive = out.join(format!("{name}.spv.lzma2"));
        let nvidia_archive = out.join(format!("{name}.cl.lzma2"));
        let spirv_codes =
            modules.iter_mut().flat_map(|module| iter::once(&mut module.spirv).chain(&mut module.plain_spirv));
        fs::write(&spirv_archive, pack(spirv_codes, cache)?)?;
        fs::write(&nvidia_archive, pack(modules.iter_mut().map(|module| &mut module.nvidia), cache)?)?;
        Ok(Self { file: file.into(), interface, modules, spirv_archive, nvidia_archive })
    }
}

fn formats(interface: &Interface) -> Result<Vec<Option<String>>> {
    let mut quantized = Vec::new();
    for header in glob::glob(&format!("{SOURCES}/quant/formats/*.h"))? {
        quantized.push(header?.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
    }
    let mut formats = Vec::new();
    for name in &interface.formats {
        match name.as_str() {
            "float" => formats.push(None),
            "quantized" => formats.extend_from_slice(&quantized),
            _ if quantized.contains(&Some(name.clone())) => formats.push(Some(name.clone())),
            _ => return Err(format!("FORMATS names {name}, which has no file in {SOURCES}/quant/formats").into()),
        }
    }
    Ok(formats)
}

impl Module {
    fn build(
        file: &Path,
        interface: &Interface,
        format: Option<String>,
        matrix_width: Option<u32>,
        compiler: &Compiler,
        cache: &Cache,
    ) -> Result<Self> {
        let mut macros = Vec::new();
        if let Some(format) = &format {
            macros.push(format!("FORMAT={format}"));
            macros.push(format!("FORMAT_HEADER=\"quant/formats/{format}.h\""));
        }
        // NVIDIA's constants stay undefined until the library knows their values. It has one width of its own.
        let nvidia = compiler.compile(file, Output::NvidiaSource, &macros, cache)?;

        let declared = interface.constants.iter().map(|constant| constant.name.as_str());
        for (id, constant) in GRID_CONSTANTS.into_iter().chain(declared).enumerate() {
            macros.push(format!("{constant}=SPEC_CONSTANT({id})"));
        }
        macros.extend(matrix_width.map(|width| format!("SUB_GROUP={width}")));
        let spirv = compiler.compile(file, Output::SpirV, &macros, cache)?;

        let declared = Declared::in_module(&spirv)?;

        let mut plain_spirv = None;
        if declared.has_inline_visa {
            macros.push("WITHOUT_INLINE_VISA".into());
            let plain = compiler.compile(file, Output::SpirV, &macros, cache)?;
            let plain_declared = Declared::in_module(&plain)?;
            if plain_declared.has_inline_visa || plain_declared.constant_ids != declared.constant_ids {
                return Err("WITHOUT_INLINE_VISA must remove all inline vISA, and no constant".into());
            }
            plain_spirv = Some(Code::new(plain));
        }
        Ok(Self {
            format,
            matrix_width,
            constant_ids: declared.constant_ids,
            sub_group_size_word: declared.sub_group_size_word,
            spirv: Code::new(spirv),
            plain_spirv,
            nvidia: Code::new(nvidia),
        })
    }
}

/// What a module's SPIR-V says of itself.
struct Declared {
    constant_ids: Vec<u32>,
    has_inline_visa: bool,
    sub_group_size_word: usize,
}

impl Declared {
    fn in_module(spirv: &[u8]) -> Result<Self> {
        let (mut constant_ids, mut has_inline_visa, mut sub_group_size_word) = (Vec::new(), false, None);
        for instruction in spirv_words::Module::read(spirv).ok_or("clang wrote no valid SPIR-V")?.instructions() {
            match (instruction.op, instruction.operands) {
                (Some(Op::Decorate), &[_, decoration, id]) if decoration == Decoration::SpecId as u32 => {
                    constant_ids.push(id);
                }
                (Some(Op::Capability), &[capability]) => has_inline_visa |= capability == Capability::AsmINTEL as u32,
                (Some(Op::ExecutionMode), &[_, mode, _]) if mode == ExecutionMode::SubgroupSize as u32 => {
                    sub_group_size_word = Some(instruction.operands_start + 2);
                }
                _ => {}
            }
        }
        let sub_group_size_word = sub_group_size_word.ok_or("the SPIR-V states no sub-group size")?;
        constant_ids.sort_unstable();
        constant_ids.dedup();
        Ok(Self { constant_ids, has_inline_visa, sub_group_size_word })
    }
}

/// A kernel's modules are much alike, so together they compress to a third of what they would apart.
fn pack<'a>(codes: impl Iterator<Item = &'a mut Code>, cache: &Cache) -> Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    for code in codes {
        code.range = unpacked.len()..unpacked.len() + code.bytes.len();
        unpacked.append(&mut code.bytes);
    }
    let key = xxh3_128_with_seed(&unpacked, DICTIONARY_BYTES.into());
    if let Some(archive) = cache.load(key) {
        return Ok(archive);
    }
    let mut options = Lzma2Options::with_preset(4);
    options.lzma_options.dict_size = DICTIONARY_BYTES;
    let mut writer = Lzma2Writer::new(Vec::new(), options);
    writer.write_all(&unpacked)?;
    let archive = writer.finish()?;
    cache.store(key, &archive)?;
    Ok(archive)
}
