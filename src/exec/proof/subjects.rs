//! Which steps are proved, and which variants each of them vouches for.

use crate::exec::binding::Binding;
use crate::ggml::Node;
use crate::kernels::kernel::NormResidentConsts;
use crate::kernels::{Constants, Kernel, Library, Variant, Verdict};
use crate::memory::Memory;
use std::collections::BTreeMap;

/// A step with a matmul or attention.
pub struct Subject {
    /// An index of [`Binding::steps`].
    pub step: usize,
    /// Each once. They include that of an earlier step, such as a norm, which has converted `src1` on its way.
    variants: Vec<Variant>,
}

impl Subject {
    pub fn variants_with(&self, verdict: Verdict, library: &Library) -> Vec<Variant> {
        self.variants.iter().filter(|variant| library.verdict(variant) == verdict).cloned().collect()
    }

    fn add(&mut self, variant: &Variant) {
        if !self.variants.contains(variant) {
            self.variants.push(variant.clone());
        }
    }
}

/// Whether it multiplies or attends. A subject's other variants are helpers, which convert, sort or add up splits.
pub fn is_main(variant: &Variant) -> bool {
    variant.kernel.name().starts_with("mul_mat_")
        || matches!(
            variant.kernel,
            Kernel::FlashAttnVec
                | Kernel::FlashAttnTile
                | Kernel::FlashAttnXmx
                | Kernel::Hadamard
                | Kernel::DeltaNetXmx
        )
        || NormResidentConsts::of(variant).is_some_and(|consts| consts.has_routers)
}

/// A convolution or a delta net counts where the matrix units compute it.
pub fn is_product(node: &Node) -> bool {
    matches!(node.op, "MUL_MAT" | "MUL_MAT_ID" | "FLASH_ATTN_EXT" | "CONV_2D" | "CONV_3D" | "GATED_DELTA_NET")
}

/// In the order of the steps.
pub fn find(binding: &Binding, memory: &Memory) -> Vec<Subject> {
    let mut subjects = Vec::new();
    // The last launch to write each area of scratch, unless it belongs to a subject and so has a proof of its own.
    let mut writers = BTreeMap::new();
    for (index, step) in binding.steps.iter().enumerate() {
        let calls = binding.calls_of(step);
        let has_product = step.step.nodes().iter().any(|node| is_product(&binding.nodes[*node]));
        let is_subject = has_product && calls.iter().any(|call| is_main(&call.variant));
        let mut subject = Subject { step: index, variants: Vec::new() };
        for call in calls {
            if is_subject {
                subject.add(&call.variant);
                for writer in call.read_spans().filter_map(|span| writers.get(&memory.area_of(span)?).copied()) {
                    subject.add(writer);
                }
            }
            for area in call.written_spans().filter_map(|span| memory.area_of(span)) {
                if is_subject {
                    writers.remove(&area);
                } else {
                    writers.insert(area, &call.variant);
                }
            }
        }
        if is_subject {
            subjects.push(subject);
        }
    }
    subjects
}
