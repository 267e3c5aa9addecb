//! Reads a kernel's declarations from its preprocessed text. `spirv/common/interface.h` says what each means.

use crate::Result;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub struct Interface {
    pub name: String,
    pub fields: Vec<Field>,
    /// In the order of their ids, after those that every kernel has.
    pub constants: Vec<Constant>,
    /// By name. Only those that a parameter or a constant has for its type, and those that are exported.
    pub enums: BTreeMap<String, Vec<Enumerator>>,
    pub exports: Vec<Export>,
    /// The rows of the table of element-wise functions, if the kernel includes it.
    pub functions: Vec<Vec<String>>,
    pub formats: Vec<String>,
    pub is_built_per_matrix_width: bool,
    pub uses_matrix_units: bool,
}

/// One field of the kernel's launcher.
pub enum Field {
    Single(Parameter),
    Group { type_name: String, name: String, members: Vec<Parameter> },
}

pub struct Parameter {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Pointer {
        is_written: bool,
        is_nullable: bool,
    },
    /// An array in SLM, whose size the grid gives.
    Local,
    /// With no `lanes`, a scalar.
    Number {
        scalar: Scalar,
        lanes: Option<u32>,
    },
    Extent,
    Bool,
    GgmlType,
    Enum(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Int,
    Uint,
    Long,
    Ulong,
    Float,
}

pub struct Constant {
    pub name: String,
    /// As it was declared.
    pub type_name: String,
    pub kind: Kind,
    pub role: Role,
}

/// Who chooses a constant's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Fixed,
    Tuned,
    Chain,
}

#[derive(Clone, PartialEq)]
pub struct Enumerator {
    pub name: String,
    pub value: u32,
}

pub struct Export {
    /// The name of the file that declares it, without folder and extension.
    pub file: String,
    pub name: String,
    pub value: String,
}

impl Interface {
    pub fn parse(text: &str) -> Result<Self> {
        let mut types = Types::of(text);
        let [_, signature] = text.split("@kernel").collect::<Vec<_>>()[..] else {
            return Err("a file must have one KERNEL".into());
        };
        let (name, parameters) = signature.split_once('(').ok_or("the kernel has no parameters")?;
        let fields = arguments(parameters).into_iter().map(|field| types.field(field)).collect::<Result<_>>()?;

        let mut constants = Vec::new();
        for mark in marks(text, "@constant") {
            let [role, type_name, name] = mark[..] else { return Err(format!("cannot read {mark:?}").into()) };
            let kind = types.kind(type_name)?;
            let is_uint = kind == Kind::Number { scalar: Scalar::Uint, lanes: None };
            if !is_uint && !matches!(kind, Kind::Bool | Kind::GgmlType | Kind::Enum(_)) {
                return Err(format!("the constant {name} is no uint, Bool, Type or enum").into());
            }
            let role = match role {
                "tuned" => Role::Tuned,
                "chain" => Role::Chain,
                _ => Role::Fixed,
            };
            constants.push(Constant { name: name.into(), type_name: type_name.into(), kind, role });
        }

        let mut exports = Vec::new();
        for mark in marks(text, "@export") {
            let [path, name, value] = mark[..] else { return Err(format!("cannot read {mark:?}").into()) };
            let file = Path::new(path.trim_matches('"')).file_stem().unwrap_or_default().to_string_lossy().into();
            exports.push(Export { file, name: name.into(), value: value.into() });
        }
        for name in marks(text, "@export_enum").into_iter().flatten() {
            types.kind(name)?;
        }

        let owned = |words: Vec<&str>| words.into_iter().map(str::to_owned).collect::<Vec<_>>();
        Ok(Self {
            name: name.trim().into(),
            fields,
            constants,
            enums: types.used_enums,
            exports,
            functions: marks(text, "@function").into_iter().map(owned).collect(),
            formats: owned(marks(text, "@formats").pop().unwrap_or(vec!["float"])),
            is_built_per_matrix_width: text.contains("@built_per_matrix_width"),
            uses_matrix_units: text.contains("@uses_matrix_units"),
        })
    }
}

/// The arguments of each use of a mark.
fn marks<'a>(text: &'a str, mark: &str) -> Vec<Vec<&'a str>> {
    text.split(&format!("{mark}(")).skip(1).map(arguments).collect()
}

/// Splits at the commas outside parentheses, up to the parenthesis that closes the list.
fn arguments(list: &str) -> Vec<&str> {
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0);
    for (index, character) in list.char_indices() {
        match character {
            ',' | ')' if depth == 0 => {
                found.push(list[start..index].trim());
                start = index + 1;
                if character == ')' {
                    break;
                }
            }
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
    }
    found
}

/// A declaration's type and name.
fn split_name(declaration: &str) -> (&str, &str) {
    let type_name = declaration.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
    (type_name.trim(), &declaration[type_name.len()..])
}

struct Types<'a> {
    /// What each `typedef` stands for. Structs are cut short, and of no use.
    definitions: HashMap<&'a str, &'a str>,
    used_enums: BTreeMap<String, Vec<Enumerator>>,
}

impl<'a> Types<'a> {
    fn of(text: &'a str) -> Self {
        let mut definitions = HashMap::new();
        for (declaration, _) in text.split("typedef ").skip(1).filter_map(|rest| rest.split_once(';')) {
            if !declaration.starts_with("struct") {
                let (definition, name) = split_name(declaration);
                definitions.insert(name, definition);
            }
        }
        Self { definitions, used_enums: BTreeMap::new() }
    }

    fn field(&mut self, declaration: &str) -> Result<Field> {
        let Some(group) = declaration.strip_prefix("@group(") else {
            return Ok(Field::Single(self.parameter(declaration)?));
        };
        let [type_name, name, members @ ..] = &arguments(group)[..] else {
            return Err(format!("cannot read `{declaration}`").into());
        };
        let members = members.iter().map(|member| self.parameter(member)).collect::<Result<_>>()?;
        Ok(Field::Group { type_name: type_name.to_string(), name: name.to_string(), members })
    }

    fn parameter(&mut self, declaration: &str) -> Result<Parameter> {
        let nullable = declaration.strip_prefix("@nullable");
        let (type_name, name) = split_name(nullable.unwrap_or(declaration));
        let mut kind = self.kind(type_name)?;
        match &mut kind {
            Kind::Pointer { is_nullable, .. } => *is_nullable = nullable.is_some(),
            _ if nullable.is_some() => return Err(format!("`{name}` is NULLABLE, but no pointer").into()),
            _ => {}
        }
        Ok(Parameter { name: name.into(), kind })
    }

    fn kind(&mut self, type_name: &str) -> Result<Kind> {
        if let Some((pointee, _)) = type_name.split_once('*') {
            if pointee.starts_with("local ") {
                return Ok(Kind::Local);
            }
            let is_const = pointee.split_whitespace().any(|word| word == "const");
            return Ok(Kind::Pointer { is_written: !is_const, is_nullable: false });
        }
        let type_name = type_name.trim_start_matches("const ").trim_end_matches("restrict").trim();
        let scalar_name = type_name.trim_end_matches(char::is_numeric);
        let number = |scalar| Ok(Kind::Number { scalar, lanes: type_name[scalar_name.len()..].parse().ok() });
        match (scalar_name, self.definitions.get(type_name).copied()) {
            ("int", _) => number(Scalar::Int),
            ("uint", _) => number(Scalar::Uint),
            ("long", _) => number(Scalar::Long),
            ("ulong", _) => number(Scalar::Ulong),
            ("float", _) => number(Scalar::Float),
            ("Extent", _) => Ok(Kind::Extent),
            ("Bool", _) => Ok(Kind::Bool),
            ("Type", _) => Ok(Kind::GgmlType),
            (_, Some(definition)) if definition.starts_with("enum") => {
                self.used_enums.insert(type_name.into(), enumerators(definition)?);
                Ok(Kind::Enum(type_name.into()))
            }
            (_, Some(definition)) => self.kind(definition),
            (_, None) => Err(format!("Rust cannot pass a `{type_name}`; see spirv/common/interface.h").into()),
        }
    }
}

fn enumerators(definition: &str) -> Result<Vec<Enumerator>> {
    let members = definition.trim_start_matches("enum").trim().trim_matches(['{', '}']);
    let mut found: Vec<Enumerator> = Vec::new();
    for member in members.split(',').map(str::trim).filter(|member| !member.is_empty()) {
        let (name, value) = match member.split_once('=') {
            Some((name, value)) => (name, value.trim().parse().map_err(|_| format!("`{member}` is no plain number"))?),
            None => (member, found.last().map_or(0, |last| last.value + 1)),
        };
        found.push(Enumerator { name: name.trim().into(), value });
    }
    Ok(found)
}
