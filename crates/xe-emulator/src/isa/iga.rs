//! Intel's disassembler, `libiga64`, which comes with the driver's compiler.

use super::Isa;
use crate::error::Error;
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

const COMPACTED: u32 = 1 << 29;
const OPCODE: u32 = 0x7f;
const NUMERIC_LABELS: u32 = 1;
const FLOATS_IN_HEX: u32 = 4;

#[repr(C)]
struct ContextOptions {
    size: usize,
    platform: u32,
}

#[repr(C)]
struct DisassembleOptions {
    size: u32,
    formatting: u32,
    others: [u32; 4],
}

type Create = unsafe extern "C" fn(*const ContextOptions, *mut *mut c_void) -> u32;
type Disassemble = unsafe extern "C" fn(
    *mut c_void,
    *const DisassembleOptions,
    *const u8,
    u32,
    *const c_void,
    *mut c_void,
    *mut *const c_char,
) -> u32;

pub struct Disassembler {
    context: *mut c_void,
    disassemble: Disassemble,
    _library: Library,
}

// SAFETY: a context belongs to no thread, and using it takes `&mut self`.
unsafe impl Send for Disassembler {}

/// The offset of each instruction, and then of the end. The compiler ends a kernel with zeros, which are no opcode.
pub fn instruction_offsets(code: &[u8]) -> Vec<usize> {
    let mut offsets = vec![0];
    let mut at = 0;
    while let Some(header) = code.get(at..at + 16).map(|bytes| bytemuck::pod_read_unaligned::<u32>(&bytes[..4]))
        && header & OPCODE != 0
    {
        at += if header & COMPACTED == 0 { 16 } else { 8 };
        offsets.push(at);
    }
    offsets
}

impl Disassembler {
    pub fn new(isa: Isa) -> Result<Self, Error> {
        let platform = match isa {
            Isa::XeHpg => 1 << 24 | 2,
            Isa::Xe2 => 2 << 24,
        };
        // SAFETY: this is Intel's library, and the signatures and structures are those of its `iga.h`.
        unsafe {
            let library = Library::new("libiga64.so.2")?;
            let (options, mut context) = (ContextOptions { size: size_of::<ContextOptions>(), platform }, null_mut());
            match library.get::<Create>(b"iga_context_create")?(&options, &mut context) {
                0 => Ok(Self { context, disassemble: *library.get(b"iga_context_disassemble")?, _library: library }),
                status => Err(Error::Call("iga_context_create", status)),
            }
        }
    }

    /// One line for each instruction. A jump gives its distance in bytes.
    pub fn disassemble(&mut self, code: &[u8]) -> Result<String, Error> {
        let size = size_of::<DisassembleOptions>() as u32;
        let options = DisassembleOptions { size, formatting: NUMERIC_LABELS | FLOATS_IN_HEX, others: [0; 4] };
        let (bytes, mut text) = (code.len() as u32, null());
        // SAFETY: the library reads `bytes` bytes. Its text lives until the context's next call, and is copied here.
        unsafe {
            match (self.disassemble)(self.context, &options, code.as_ptr(), bytes, null(), null_mut(), &mut text) {
                0 => Ok(CStr::from_ptr(text).to_string_lossy().into_owned()),
                status => Err(Error::Call("iga_context_disassemble", status)),
            }
        }
    }
}
