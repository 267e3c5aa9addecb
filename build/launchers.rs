//! Writes the Rust side of the kernels' declarations: the module `kernels::kernel`.

use crate::Result;
use crate::interface::{Enumerator, Field, Interface, Kind, Parameter, Role, Scalar};
use crate::kernel::{GRID_CONSTANTS, Kernel};
use std::collections::BTreeMap;
use std::fmt::Write;

/// Groups of parameters whose types are in `src/kernels/arguments.rs`. They set more than their parameters.
const REGION: &str = "Region";
const WEIGHTS: &str = "Weights";
const MIXED_WEIGHTS: &str = "MixedWeights";
/// A group whose type is in `src/kernels/chains.rs`. It also sets the constants that are declared for chains.
const CHAINS: &str = "Chains";
/// The struct of that group's parameters alone.
const CHAIN_PARAMETERS: &str = "ChainParameters";
/// The constant that comes with a group of weights.
const REORDERED: &str = "REORDERED";

const DERIVE: &str = "#[derive(Clone, Copy, Debug, PartialEq)]";

pub fn generate(kernels: &[Kernel]) -> Result<String> {
    let (mut out, mut types) = (String::new(), Definitions::default());
    let mut exports = BTreeMap::<&str, Definitions>::new();
    for kernel in kernels {
        let interface = &kernel.interface;
        out += &launcher(kernel)?;
        out += &constants(interface)?;
        for field in &interface.fields {
            if let Field::Group { type_name, name, members } = field
                && ![REGION, WEIGHTS, MIXED_WEIGHTS].contains(&type_name.as_str())
            {
                let type_name = if type_name == CHAINS { CHAIN_PARAMETERS } else { type_name };
                types.add(type_name, group(type_name, name, members)?, kernel)?;
            }
        }
        for (name, members) in &interface.enums {
            types.add(name, enumeration(name, members)?, kernel)?;
        }
        if !interface.functions.is_empty() {
            types.add("FUNCTIONS", functions(&interface.functions)?, kernel)?;
        }
        for export in &interface.exports {
            let definition = format!("pub const {}: u64 = {};\n", export.name, export.value);
            exports.entry(&export.file).or_default().add(&export.name, definition, kernel)?;
        }
    }
    out += &types.text();
    for (file, definitions) in exports {
        writeln!(out, "pub mod {file} {{\n{}}}", definitions.text())?;
    }
    Ok(out)
}

/// What several kernels may declare, through one header or each for itself. They must agree.
#[derive(Default)]
struct Definitions<'a>(BTreeMap<&'a str, (String, &'a Kernel)>);

impl<'a> Definitions<'a> {
    fn add(&mut self, name: &'a str, definition: String, kernel: &'a Kernel) -> Result<()> {
        let (known, first) = self.0.entry(name).or_insert((definition.clone(), kernel));
        if *known != definition {
            return Err(format!("{name} means one thing in {:?}, and another in {:?}", first.file, kernel.file).into());
        }
        Ok(())
    }

    fn text(&self) -> String {
        self.0.values().map(|(definition, _)| definition.as_str()).collect()
    }
}

/// `quantize_q8_1` becomes `QuantizeQ8_1`: an underscore between digits stays, as in the names of ggml's types.
pub fn camel_case(name: &str) -> String {
    let mut camel = String::new();
    for word in name.split('_').filter(|word| !word.is_empty()) {
        if camel.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            camel.push('_');
        }
        camel += &word[..1].to_uppercase();
        camel += &word[1..].to_lowercase();
    }
    camel
}

fn rust_type(kind: &Kind) -> String {
    match kind {
        Kind::Pointer { is_nullable: true, .. } => "Option<DeviceSpan>".into(),
        Kind::Pointer { is_nullable: false, .. } => "DeviceSpan".into(),
        Kind::Number { scalar, lanes } => {
            let scalar = match scalar {
                Scalar::Int => "i32",
                // Tensors' sizes are 64 bits wide in Rust. `Call::pass_uints` checks that they fit.
                Scalar::Uint | Scalar::Ulong => "u64",
                Scalar::Long => "i64",
                Scalar::Float => "f32",
            };
            lanes.map_or(scalar.into(), |lanes| format!("[{scalar}; {lanes}]"))
        }
        Kind::Local => unreachable!("an array in SLM has no field"),
        Kind::Extent => "Extent".into(),
        Kind::Bool => "bool".into(),
        Kind::GgmlType => "Type".into(),
        Kind::Enum(name) => name.clone(),
    }
}

/// The statement that passes `value` as the kernel's next argument.
fn pass(parameter: &Parameter, value: &str) -> Result<String> {
    Ok(match parameter.kind {
        Kind::Pointer { is_written: true, .. } => format!("call.pass_written({value});\n"),
        Kind::Pointer { is_written: false, .. } => format!("call.pass_read({value});\n"),
        Kind::Local => "call.pass_local(grid);\n".into(),
        Kind::Number { lanes: Some(3), .. } => {
            return Err(
                format!("`{}` has three lanes, which take the room of four; declare four", parameter.name).into()
            );
        }
        Kind::Number { scalar: Scalar::Uint, lanes: Some(_) } => format!("call.pass_uints({value});\n"),
        Kind::Number { scalar: Scalar::Uint, lanes: None } => format!("call.pass_uints([{value}]);\n"),
        Kind::Number { .. } => format!("call.pass_value({value});\n"),
        Kind::Extent => format!("call.pass_value({value}.with_divisors());\n"),
        Kind::Bool | Kind::GgmlType | Kind::Enum(_) => format!("call.pass_value({value}.to_word());\n"),
    })
}

/// In the group `src`, the parameter `src_strides` is the member `strides`, and `src` itself is `data`.
fn member_name<'a>(group: &str, parameter: &'a Parameter) -> &'a str {
    match parameter.name.strip_prefix(group) {
        Some("") => "data",
        Some(rest) if rest.starts_with('_') => &rest[1..],
        _ => &parameter.name,
    }
}

fn group(type_name: &str, name: &str, members: &[Parameter]) -> Result<String> {
    let mut out = format!("{DERIVE}\npub struct {type_name} {{\n");
    for member in members {
        writeln!(out, "pub r#{}: {},", member_name(name, member), rust_type(&member.kind))?;
    }
    Ok(out + "}\n")
}

fn has_group(interface: &Interface, wanted: &str) -> bool {
    interface.fields.iter().any(|field| matches!(field, Field::Group { type_name, .. } if type_name == wanted))
}

fn launcher(kernel: &Kernel) -> Result<String> {
    let interface = &kernel.interface;
    let (mut fields, mut passing, mut has_format) = (String::new(), String::new(), false);
    for field in &interface.fields {
        match field {
            Field::Single(parameter) => {
                if parameter.kind != Kind::Local {
                    writeln!(fields, "pub r#{}: {},", parameter.name, rust_type(&parameter.kind))?;
                }
                passing += &pass(parameter, &format!("self.r#{}", parameter.name))?;
            }
            Field::Group { type_name, name, members } => {
                let owner = if type_name == REGION { "grid".into() } else { format!("self.r#{name}") };
                if type_name != REGION {
                    writeln!(fields, "pub r#{name}: {type_name},")?;
                }
                if type_name == WEIGHTS {
                    let index = interface.constants.iter().position(|constant| constant.name == REORDERED);
                    let id = GRID_CONSTANTS.len() + index.ok_or("WEIGHTS needs the constant REORDERED")?;
                    let action = if has_format { "check_layout" } else { "set_layout" };
                    writeln!(passing, "call.variant.{action}({id}, {owner}.is_reordered);")?;
                }
                if [WEIGHTS, MIXED_WEIGHTS].contains(&type_name.as_str()) && !has_format {
                    if interface.formats != ["float"] {
                        writeln!(passing, "call.variant.set_format({owner}.format);")?;
                    }
                    has_format = true;
                }
                if type_name == CHAINS {
                    let index = interface.constants.iter().position(|constant| constant.role == Role::Chain);
                    let id = GRID_CONSTANTS.len() + index.ok_or("CHAINS needs its constants")?;
                    writeln!(passing, "call.variant.set_chains({id}, &{owner}.words());")?;
                    writeln!(passing, "let chains = {owner}.parameters();")?;
                }
                let owner = if type_name == CHAINS { "chains".into() } else { owner };
                for member in members {
                    passing += &pass(member, &format!("{owner}.r#{}", member_name(name, member)))?;
                }
            }
        }
    }
    let name = camel_case(&interface.name);
    let grid = if has_group(interface, REGION) { REGION } else { "Grid" };
    Ok(format!(
        "/// The arguments of `{}`.\n{DERIVE}\npub struct {name} {{\n{fields}}}\n\
         impl Launcher for {name} {{\ntype Consts = {name}Consts;\ntype Grid = {grid};\n\
         fn launch(self, consts: {name}Consts, grid: {grid}) -> Call {{\n\
         let mut call = Call::without_arguments(Kernel::{name}, consts, Grid::from(grid));\n{passing}call\n}}\n}}\n",
        kernel.file.display()
    ))
}

fn constants(interface: &Interface) -> Result<String> {
    let (mut fields, mut setting, mut getting) = (String::new(), String::new(), String::new());
    let has_weights = has_group(interface, WEIGHTS);
    if interface.formats != ["float"] && !has_weights && !has_group(interface, MIXED_WEIGHTS) {
        fields += "/// Chooses the module. All types of floats share one.\npub format: Type,\n";
        setting += "variant.set_format(self.format);\n";
        getting += "format: variant.format,\n";
    }
    for (id, constant) in (GRID_CONSTANTS.len()..).zip(&interface.constants) {
        if (has_weights && constant.name == REORDERED) || constant.role == Role::Chain {
            continue;
        }
        let field = constant.name.to_lowercase();
        writeln!(fields, "pub r#{field}: {},", rust_type(&constant.kind))?;
        writeln!(setting, "variant.constants[{id}] = self.r#{field}.to_word();")?;
        writeln!(getting, "r#{field}: Word::from_word(variant.constants[{id}])?,")?;
    }
    let name = camel_case(&interface.name);
    Ok(format!(
        "{DERIVE}\npub struct {name}Consts {{\n{fields}}}\n\
         impl Constants for {name}Consts {{\n\
         fn set_in(self, variant: &mut Variant) {{\n{setting}}}\n\
         fn of(variant: &Variant) -> Option<Self> {{\n\
         if variant.kernel != Kernel::{name} {{ return None; }}\nSome(Self {{\n{getting}}})\n}}\n}}\n"
    ))
}

/// The members lose the words that they all start with, which C needs to keep their names apart.
fn enumeration(name: &str, members: &[Enumerator]) -> Result<String> {
    let first = &members.first().ok_or("an enum is empty")?.name;
    let mut prefixes = first.rmatch_indices('_').map(|(index, _)| &first[..=index]);
    let prefix = prefixes.find(|prefix| members.iter().all(|member| member.name.starts_with(prefix))).unwrap_or("");

    let (mut variants, mut from_word, mut shown) = (String::new(), String::new(), String::new());
    for Enumerator { name, value } in members {
        let short = &name[prefix.len()..];
        let variant = camel_case(short);
        writeln!(variants, "{variant} = {value},")?;
        writeln!(from_word, "{value} => Some(Self::{variant}),")?;
        if short != "NONE" {
            writeln!(shown, "{value} => Some({short:?}.into()),")?;
        }
    }
    Ok(format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]\npub enum {name} {{\n{variants}}}\n\
         impl Word for {name} {{\nfn to_word(self) -> u32 {{ self as u32 }}\n\
         fn from_word(word: u32) -> Option<Self> {{ match word {{\n{from_word}_ => None }} }}\n\
         fn show(word: u32) -> Option<String> {{ match word {{\n{shown}_ => None }} }}\n}}\n"
    ))
}

fn functions(rows: &[Vec<String>]) -> Result<String> {
    let mut out = String::from("pub const FUNCTIONS: &[FunctionInfo] = &[\n");
    for row in rows {
        let [op, operands, first_word, words] = &row[..] else { return Err(format!("cannot read {row:?}").into()) };
        let function = camel_case(op);
        write!(out, "FunctionInfo {{ op: {op:?}, function: Function::{function}, operands: {operands}, ")?;
        writeln!(out, "first_word: {first_word}, words: {words} }},")?;
    }
    Ok(out + "];\n")
}
