//! Reads an [`Interface`] out of SPIR-V, since the CPU runtime cannot describe the kernels of such a module.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CStr;
use std::sync::Arc;

use spirv::{Capability, Decoration, ExecutionMode, LinkageType, Op, StorageClass, Word};

use super::{Interface, Parameter, Signature};
use crate::error::{Result, violation};

impl Interface {
    pub fn read(spirv: &[u8]) -> Result<Self> {
        parse(spirv).ok_or_else(|| violation!(ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, "the module is not valid SPIR-V"))
    }
}

fn parse(spirv: &[u8]) -> Option<Interface> {
    let words = spirv_words::Module::read(spirv)?;
    let mut module = Module::default();
    for instruction in words.instructions() {
        if let Some(op) = instruction.op {
            module.read_annotation(op, instruction.operands)?;
            module.read_type(op, instruction.operands)?;
            module.read_value(op, instruction.operands)?;
        }
    }
    let (major, minor) = words.version();
    Some(Interface {
        spirv_version: u32::from(major) << 16 | u32::from(minor),
        kernels: module.entry_points.iter().map(|(id, name)| module.signature(*id, name)).collect::<Option<_>>()?,
        uses_fp64: module.capabilities.contains(&(Capability::Float64 as Word)),
        has_inline_assembly: module.capabilities.contains(&(Capability::AsmINTEL as Word)),
        imports: module.imports,
        constant_sizes: module.constant_sizes,
    })
}

#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    alignment: usize,
}

impl Layout {
    fn natural(size: usize) -> Self {
        Self { size, alignment: size.max(1) }
    }
}

/// What one pass has gathered so far. Maps are keyed on result ids.
#[derive(Default)]
struct Module {
    capabilities: Vec<Word>,
    imports: Vec<String>,
    entry_points: Vec<(Word, String)>,
    group_sizes: HashMap<Word, [u32; 3]>,
    sub_group_sizes: HashMap<Word, u32>,
    specialization_ids: HashMap<Word, u32>,
    constant_sizes: BTreeMap<u32, usize>,
    packed_structs: HashSet<Word>,
    layouts: HashMap<Word, Layout>,
    pointer_types: HashMap<Word, (StorageClass, Word)>,
    integers: HashMap<Word, usize>,
    local_variable_sizes: HashMap<Word, usize>,
    parameter_types: HashMap<Word, Vec<Word>>,
    /// The pointers and functions that each function or constant expression mentions.
    mentions: HashMap<Word, HashSet<Word>>,
    current_function: Word,
}

impl Module {
    fn read_annotation(&mut self, op: Op, operands: &[Word]) -> Option<()> {
        match (op, operands) {
            (Op::Capability, &[capability]) => self.capabilities.push(capability),
            (Op::EntryPoint, &[_, function, ref name @ ..]) => self.entry_points.push((function, string(name)?)),
            (Op::ExecutionMode, &[function, mode, ref values @ ..]) => match (ExecutionMode::from_u32(mode), values) {
                (Some(ExecutionMode::LocalSize), &[x, y, z]) => _ = self.group_sizes.insert(function, [x, y, z]),
                (Some(ExecutionMode::SubgroupSize), &[size]) => _ = self.sub_group_sizes.insert(function, size),
                _ => {}
            },
            (Op::Decorate, &[id, decoration, ref values @ ..]) => match (Decoration::from_u32(decoration), values) {
                (Some(Decoration::SpecId), &[number]) => _ = self.specialization_ids.insert(id, number),
                (Some(Decoration::CPacked), _) => _ = self.packed_structs.insert(id),
                (Some(Decoration::LinkageAttributes), &[ref name @ .., kind])
                    if kind == LinkageType::Import as Word =>
                {
                    self.imports.push(string(name)?);
                }
                _ => {}
            },
            _ => {}
        }
        Some(())
    }

    fn read_type(&mut self, op: Op, operands: &[Word]) -> Option<()> {
        let layout = match (op, operands) {
            (Op::TypeBool, _) => Layout::natural(1),
            (Op::TypeInt | Op::TypeFloat, &[_, bits, ..]) => Layout::natural(bits.div_ceil(8) as usize),
            // A vector of three takes the room of four.
            (Op::TypeVector, &[_, element, count]) => {
                Layout::natural(self.layouts.get(&element)?.size * (count as usize).next_power_of_two())
            }
            (Op::TypeArray, &[_, element, count]) => {
                let element = self.layouts.get(&element)?;
                Layout { size: element.size.checked_mul(*self.integers.get(&count)?)?, ..*element }
            }
            (Op::TypeStruct, &[id, ref members @ ..]) => self.struct_layout(id, members)?,
            (Op::TypeForwardPointer, _) => Layout::natural(size_of::<usize>()),
            (Op::TypePointer, &[id, class, pointee]) => {
                self.pointer_types.insert(id, (StorageClass::from_u32(class)?, pointee));
                Layout::natural(size_of::<usize>())
            }
            _ => return Some(()),
        };
        self.layouts.insert(*operands.first()?, layout);
        Some(())
    }

    fn struct_layout(&self, id: Word, members: &[Word]) -> Option<Layout> {
        let (mut size, mut strictest) = (0_usize, 1);
        for member in members {
            let member = self.layouts.get(member)?;
            let alignment = if self.packed_structs.contains(&id) { 1 } else { member.alignment };
            size = size.next_multiple_of(alignment) + member.size;
            strictest = strictest.max(alignment);
        }
        Some(Layout { size: size.next_multiple_of(strictest), alignment: strictest })
    }

    fn read_value(&mut self, op: Op, operands: &[Word]) -> Option<()> {
        match (op, operands) {
            (Op::Constant, &[_, id, low_word, ..]) => _ = self.integers.insert(id, low_word as usize),
            (Op::ConstantNull, &[_, id]) => _ = self.integers.insert(id, 0),
            (Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse, &[value_type, id, ..]) => {
                if let Some(&number) = self.specialization_ids.get(&id) {
                    self.constant_sizes.insert(number, self.layouts.get(&value_type)?.size);
                }
            }
            (Op::SpecConstantOp, &[_, id, _, ref inputs @ ..]) => self.mentions.entry(id).or_default().extend(inputs),
            (Op::Variable, &[pointer_type, id, class, ..]) if class == StorageClass::Workgroup as Word => {
                let (_, pointee) = self.pointer_types.get(&pointer_type)?;
                self.local_variable_sizes.insert(id, self.layouts.get(pointee)?.size);
            }
            (Op::Function, &[_, id, ..]) => self.current_function = id,
            (Op::FunctionParameter, &[value_type, _]) => {
                self.parameter_types.entry(self.current_function).or_default().push(value_type);
            }
            _ => self.mentions.entry(self.current_function).or_default().extend(mentioned_ids(op, operands)?),
        }
        Some(())
    }

    fn signature(&self, function: Word, name: &str) -> Option<Arc<Signature>> {
        let parameter_types = self.parameter_types.get(&function).into_iter().flatten();
        Some(Arc::new(Signature {
            name: name.into(),
            parameters: parameter_types.map(|id| self.parameter(*id)).collect::<Option<_>>()?,
            required_group_size: self.group_sizes.get(&function).copied(),
            required_sub_group_size: self.sub_group_sizes.get(&function).copied(),
            local_memory: self.reachable_from(function).iter().filter_map(|id| self.local_variable_sizes.get(id)).sum(),
        }))
    }

    fn parameter(&self, value_type: Word) -> Option<Parameter> {
        Some(match self.pointer_types.get(&value_type) {
            None => Parameter::Value(self.layouts.get(&value_type)?.size),
            // This is how a structure is passed by value.
            Some((StorageClass::Function, pointee)) => Parameter::Value(self.layouts.get(pointee)?.size),
            Some((StorageClass::Workgroup, _)) => Parameter::Local,
            Some(_) => Parameter::Pointer,
        })
    }

    fn reachable_from(&self, function: Word) -> HashSet<Word> {
        let mut reached = HashSet::new();
        let mut to_visit = vec![function];
        while let Some(id) = to_visit.pop() {
            if reached.insert(id) {
                to_visit.extend(self.mentions.get(&id).into_iter().flatten());
            }
        }
        reached
    }
}

/// The operands through which an instruction can name a variable or a function. Literals, which look like ids, are
/// left out.
fn mentioned_ids(op: Op, operands: &[Word]) -> Option<&[Word]> {
    match op {
        Op::Store | Op::CopyMemory | Op::CopyMemorySized => operands.get(..2),
        Op::Load | Op::Bitcast | Op::PtrCastToGeneric | Op::ConvertPtrToU | Op::CopyObject => operands.get(2..3),
        Op::AccessChain | Op::InBoundsAccessChain | Op::PtrAccessChain | Op::InBoundsPtrAccessChain => {
            operands.get(2..3)
        }
        Op::FunctionCall | Op::Phi | Op::Select => operands.get(2..),
        _ => Some(&[]),
    }
}

fn string(words: &[Word]) -> Option<String> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.to_owned())
}
