//! ggml's names for its ops.
//!
//! Its functions for them check no bounds, and behind RPC an op's number comes from another machine. ggml does not
//! export the length of its tables either, so we read each only up to the last name that we know it to have.

use super::library::symbol;
use super::raw::TensorHead;
use crate::error::Result;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

const UNKNOWN: &str = "unknown";

struct Table {
    name_of: unsafe extern "C" fn(u32) -> *const c_char,
    /// Names that this ggml is known to have. The table may end once all of them have been passed.
    last_names: Vec<&'static str>,
    names: Vec<OnceLock<&'static str>>,
}

impl Table {
    /// `last` ends the table in the oldest ggml. `later` has names that were added since, each with a function that was
    /// added with it, by which we tell whether this ggml has the name.
    fn find(function: &str, last: &'static str, later: &[(&'static str, &str)]) -> Result<Self> {
        // SAFETY: the first is the type of all three functions, and the others are never called.
        unsafe {
            let present = later.iter().filter(|(_, marker)| symbol::<unsafe extern "C" fn()>(marker).is_ok());
            let last_names = present.map(|(name, _)| *name).chain([last]).collect();
            Ok(Self { name_of: symbol(function)?, last_names, names: vec![OnceLock::new(); 256] })
        }
    }

    /// The table is read only as far as the number, so a later ggml that drops one of the last names is still safe.
    fn name(&self, number: u32) -> &'static str {
        let look_up = || {
            if self.last_names.iter().all(|last| (0..number).any(|earlier| self.name(earlier) == *last)) {
                return UNKNOWN;
            }
            // SAFETY: the number is in the table, and the names are constants of a library that we keep loaded.
            unsafe { CStr::from_ptr((self.name_of)(number)) }.to_str().unwrap_or(UNKNOWN)
        };
        self.names.get(number as usize).map_or(UNKNOWN, |name| name.get_or_init(look_up))
    }
}

pub struct OpNames {
    ops: Table,
    unary: Table,
    glu: Table,
}

impl OpNames {
    pub(super) fn find() -> Result<Self> {
        Ok(Self {
            ops: Table::find("ggml_op_name", "GLU", &[("SLEEP", "ggml_sleep"), ("SIGMOID_BACK", "ggml_sigmoid_back")])?,
            unary: Table::find("ggml_unary_op_name", "GELU_ERF", &[("XIELU", "ggml_xielu"), ("TRUNC", "ggml_trunc")])?,
            glu: Table::find("ggml_glu_op_name", "GEGLU_QUICK", &[("SWIGLU_CLAMP", "ggml_swiglu_clamp")])?,
        })
    }

    /// The name of the op, or of its unary or GLU function.
    pub(super) fn of(&self, head: &TensorHead) -> &'static str {
        match self.ops.name(head.op) {
            "UNARY" => self.unary.name(head.op_params[0]),
            "GLU" => self.glu.name(head.op_params[0]),
            name => name,
        }
    }
}
