//! The embedded code. A module is one kernel for one format, and for one width of the matrix units.

use super::{Variant, Word, kernel};
use crate::ggml::Type;
use lzma_rust2::Lzma2Reader;
use std::{io::Read, ops::Range};

include!(concat!(env!("OUT_DIR"), "/tables.rs"));

pub struct Description {
    kernel: Kernel,
    name: &'static str,
    uses_matrix_units: bool,
    /// By id.
    constants: &'static [Constant],
    modules: &'static [Module],
    /// The code of all the modules, one after the other, compressed as one.
    spirv_archive: &'static [u8],
    nvidia_archive: &'static [u8],
}

/// Who chooses a constant's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The operation.
    Fixed,
    Tuned,
    /// The launch's prologues and epilogues.
    Chain,
}

pub struct Constant {
    pub name: &'static str,
    pub role: Role,
    pub show: fn(u32) -> Option<String>,
}

pub struct Module {
    /// Nothing for the module that takes all types of floats.
    format: Option<&'static str>,
    matrix_width: Option<u64>,
    /// The constants that it uses. Level Zero refuses to set any other.
    pub constant_ids: &'static [u32],
    /// The index of the word that states the sub-group size. It is a literal, which no constant can set.
    sub_group_size_word: usize,
    pub spirv: Packed,
    /// For a driver that refuses the inline vISA in `spirv`. Nothing if that has none.
    pub plain_spirv: Option<Packed>,
    pub nvidia: Packed,
}

pub struct Packed {
    /// Of the unpacked code, so that the cache's key needs no unpacking.
    pub hash: u128,
    range: Range<usize>,
}

impl Packed {
    fn unpack(&self, archive: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; self.range.end];
        Lzma2Reader::new(archive, DICTIONARY_BYTES, None).read_exact(&mut bytes).expect("the build packed it");
        bytes.split_off(self.range.start)
    }
}

impl Kernel {
    fn description(self) -> &'static Description {
        let description = &KERNELS[self as usize];
        debug_assert_eq!(description.kernel, self);
        description
    }

    pub fn name(self) -> &'static str {
        self.description().name
    }

    pub(super) fn constants(self) -> &'static [Constant] {
        self.description().constants
    }

    pub fn uses_matrix_units(self) -> bool {
        self.description().uses_matrix_units
    }

    /// Whether it uses the matrix units, and not in their integer mode.
    pub fn multiplies_half_floats(self) -> bool {
        self.uses_matrix_units()
            && !matches!(self, Self::MulMatVecXmx | Self::MulMatVecXmxGlu | Self::MulMatVecXmxMerged)
    }

    /// Whether the kernel was built for this float or quantized type.
    pub fn takes(self, kind: Type) -> bool {
        (kind.is_float() || kind.is_quantized()) && self.module(kind, 16).is_some()
    }

    pub(super) fn module(self, kind: Type, lanes: u64) -> Option<&'static Module> {
        let format = kind.is_quantized().then(|| kind.name());
        // NVIDIA's source is the same in the modules of both widths.
        let width = lanes.min(16);
        let fits = |module: &&Module| module.format == format && module.matrix_width.is_none_or(|own| own == width);
        self.description().modules.iter().find(fits)
    }
}

impl Module {
    pub fn spirv(&self, variant: &Variant) -> Vec<u8> {
        let mut bytes = self.spirv.unpack(variant.kernel.description().spirv_archive);
        if let Some(size) = variant.sub_group_override() {
            bytes[4 * self.sub_group_size_word..][..4].copy_from_slice(&size.to_le_bytes());
        }
        bytes
    }

    pub fn plain_spirv(&self, variant: &Variant) -> Option<Vec<u8>> {
        let plain = self.plain_spirv.as_ref()?;
        assert!(variant.sub_group_override().is_none(), "inline vISA is written for one sub-group size");
        Some(plain.unpack(variant.kernel.description().spirv_archive))
    }

    /// NVIDIA's driver takes no SPIR-V, and so no specialization constants. It gets them as macros.
    pub fn nvidia_source(&self, variant: &Variant) -> String {
        let mut text = String::new();
        for (constant, value) in variant.kernel.constants().iter().zip(variant.constants) {
            text += &format!("#define {} ((uint){value})\n", constant.name);
        }
        text + &String::from_utf8_lossy(&self.nvidia.unpack(variant.kernel.description().nvidia_archive))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{fs, process::Command};

    #[test]
    fn every_module_compiles_for_nvidia() {
        let (folder, mut files) = (tempfile::tempdir().unwrap(), Vec::new());
        for Description { kernel, name, modules, .. } in KERNELS {
            let variant = Variant { constants: [64; _], ..Variant::new(*kernel) };
            for module in modules.iter().filter(|module| module.matrix_width != Some(8)) {
                let file = folder.path().join(format!("{name}-{}.cl", module.format.unwrap_or("float")));
                fs::write(&file, module.nvidia_source(&variant)).unwrap();
                files.push(file);
            }
        }
        let options = ["-fsyntax-only", "-target", "nvptx64-nvidia-nvcl", "-cl-std=CL1.2"];
        let output = Command::new(env!("KERNEL_CLANG")).args(options).args(files).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
