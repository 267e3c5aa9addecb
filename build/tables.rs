//! Writes the tables in which `src/kernels/module.rs` looks up a kernel's constants and code.

use crate::Result;
use crate::interface::Kind;
use crate::kernel::{Code, DICTIONARY_BYTES, GRID_CONSTANTS, Kernel};
use crate::launchers::camel_case;
use std::fmt::Write;

pub fn generate(kernels: &[Kernel]) -> Result<String> {
    let names: Vec<_> = kernels.iter().map(|kernel| camel_case(&kernel.interface.name)).collect();
    if let Some(twins) = kernels.windows(2).find(|pair| pair[0].interface.name == pair[1].interface.name) {
        return Err(format!("{:?} and {:?} have the same name", twins[0].file, twins[1].file).into());
    }
    let max_declared = kernels.iter().map(|kernel| kernel.interface.constants.len()).max().unwrap_or(0);

    let mut out = String::new();
    writeln!(out, "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]\npub enum Kernel {{ {} }}", names.join(", "))?;
    writeln!(out, "pub const MAX_CONSTANTS: usize = {};", GRID_CONSTANTS.len() + max_declared)?;
    writeln!(out, "const DICTIONARY_BYTES: u32 = {DICTIONARY_BYTES};")?;
    writeln!(out, "pub static KERNELS: &[Description] = &[")?;
    for (kernel, name) in kernels.iter().zip(names) {
        let Kernel { interface, spirv_archive, nvidia_archive, .. } = kernel;
        writeln!(out, "Description {{ kernel: Kernel::{name}, name: {:?},", interface.name)?;
        writeln!(out, "uses_matrix_units: {},", interface.uses_matrix_units)?;
        writeln!(out, "spirv_archive: include_bytes!({spirv_archive:?}),")?;
        writeln!(out, "nvidia_archive: include_bytes!({nvidia_archive:?}),")?;

        writeln!(out, "constants: &[")?;
        for name in GRID_CONSTANTS {
            writeln!(out, "Constant {{ name: {name:?}, role: Role::Tuned, show: <u64 as Word>::show }},")?;
        }
        for constant in &interface.constants {
            let (name, role) = (&constant.name, constant.role);
            let type_name = match &constant.kind {
                Kind::GgmlType => "Type".into(),
                Kind::Enum(name) => format!("kernel::{name}"),
                _ => "u64".into(),
            };
            let show = match constant.type_name.as_str() {
                "ChainStep" => "super::chains::show_chain_step".into(),
                "ChainOperand" => "super::chains::show_chain_operand".into(),
                _ => format!("<{type_name} as Word>::show"),
            };
            writeln!(out, "Constant {{ name: {name:?}, role: Role::{role:?}, show: {show} }},")?;
        }

        writeln!(out, "], modules: &[")?;
        let code = |Code { hash, range, .. }: &Code| format!("Packed {{ hash: {hash:#x}, range: {range:?} }}");
        for module in &kernel.modules {
            write!(out, "Module {{ format: {:?}, matrix_width: {:?}, ", module.format, module.matrix_width)?;
            write!(
                out,
                "constant_ids: &{:?}, sub_group_size_word: {}, ",
                module.constant_ids, module.sub_group_size_word
            )?;
            let plain_spirv =
                module.plain_spirv.as_ref().map_or("None".into(), |plain| format!("Some({})", code(plain)));
            write!(out, "plain_spirv: {plain_spirv}, ")?;
            writeln!(out, "spirv: {}, nvidia: {} }},", code(&module.spirv), code(&module.nvidia))?;
        }
        writeln!(out, "] }},")?;
    }
    writeln!(out, "];")?;
    Ok(out)
}
