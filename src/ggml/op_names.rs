//! The host's names for its ops. Its tables check no bounds, and behind RPC a node's numbers come from another machine.

use super::library::symbol;
use super::raw::TensorHead;
use crate::error::Result;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

const UNKNOWN: &str = "unknown";

struct Table {
    name_of: unsafe extern "C" fn(u32) -> *const c_char,
    /// What follows all of these is unknown to us, if it exists at all.
    last_names: Vec<&'static str>,
    names: Vec<OnceLock<&'static str>>,
}

impl Table {
    /// Each name after `last` comes with a function that only the hosts with that name have.
    fn find(function: &str, last: &'static str, later: &[(&'static str, &str)]) -> Result<Self> {
        // SAFETY: the first is the type of all three functions, and the others are never called.
        unsafe {
            let present = later.iter().filter(|(_, marker)| symbol::<unsafe extern "C" fn()>(marker).is_ok());
            let last_names = present.map(|(name, _)| *name).chain([last]).collect();
            Ok(Self { name_of: symbol(function)?, last_names, names: vec![OnceLock::new(); 256] })
        }
    }

    /// The table is read only as far as the number, so a later host that drops one of the last names is still safe.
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
    gated: Table,
}

impl OpNames {
    pub(super) fn find() -> Result<Self> {
        Ok(Self {
            ops: Table::find("ggml_op_name", "GLU", &[("SLEEP", "ggml_sleep"), ("SIGMOID_BACK", "ggml_sigmoid_back")])?,
            unary: Table::find("ggml_unary_op_name", "GELU_ERF", &[("XIELU", "ggml_xielu"), ("TRUNC", "ggml_trunc")])?,
            gated: Table::find("ggml_glu_op_name", "GEGLU_QUICK", &[("SWIGLU_CLAMP", "ggml_swiglu_clamp")])?,
        })
    }

    /// The name of the op, or of its unary or gated function.
    pub(super) fn of(&self, head: &TensorHead) -> &'static str {
        match self.ops.name(head.op) {
            "UNARY" => self.unary.name(head.op_params[0]),
            "GLU" => self.gated.name(head.op_params[0]),
            name => name,
        }
    }
}
