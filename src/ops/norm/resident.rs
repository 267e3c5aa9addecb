//! A norm of rows that fit in a group's registers, with what computes its source, with the small matmuls of its
//! result, or with the conversion of that for the matrix units.

use super::*;
use crate::kernels::Chains;
use crate::kernels::kernel::norm_resident::MAX_ITEM_VECTORS;
use crate::kernels::kernel::reduce::MAX_REDUCING_GROUP_SIZE;
use crate::ops::matmul::MulMat;

const MAX_ROUTERS: usize = 2;
/// Each logit takes a group that computes the norm's whole row again, so they must be few: those of 1,024 experts and
/// a gate for one token, or of 256 for four.
const MAX_LOGITS: u64 = 1056;

#[derive(Clone)]
pub struct ResidentNorm {
    pub(in crate::ops) norm: Norm,
    pub(in crate::ops) prologue: Option<NormPrologue>,
    /// Matmuls of the result with a few rows of floats, such as those of an MoE router.
    pub(in crate::ops) routers: Vec<MulMat>,
}

/// What computes a norm's `src0`.
#[derive(Clone)]
pub struct NormPrologue {
    /// A norm whose result is the chain's input. Its own epilogue is not used.
    pub earlier: Option<Norm>,
    pub chain: Chain,
    /// Whether others read `src0` too, as they do a residual.
    pub is_stored: bool,
}

impl ResidentNorm {
    pub fn of(norm: &Norm) -> Self {
        Self { norm: norm.clone(), prologue: None, routers: Vec::new() }
    }

    pub fn has_room_for(routers: &[MulMat]) -> bool {
        let logits: u64 = routers.iter().map(|router| router.epilogue.dst.elements()).sum();
        routers.len() <= MAX_ROUTERS && logits <= MAX_LOGITS && routers.iter().all(|own| own.src0.kind.is_float())
    }

    /// What each group reads whole, if the prologue does not load it all.
    fn source(&self) -> Option<Tensor> {
        match &self.prologue {
            None => Some(self.norm.src0),
            Some(prologue) => prologue.earlier.as_ref().map(|earlier| earlier.src0),
        }
    }

    fn middle(&self) -> Option<Tensor> {
        self.prologue.as_ref().filter(|prologue| prologue.is_stored).map(|_| self.norm.src0)
    }

    pub(super) fn check(&self, prologue: &Chain) -> Result<()> {
        let Epilogue { chain, dst } = &self.norm.epilogue;
        let are_vectors = |tensor: &Tensor| tensor.kind == Type::F32 && is_vectorizable(tensor, 4);
        let tensors_fit = [self.source(), self.middle(), Some(*dst)].iter().flatten().all(are_vectors);
        fits(tensors_fit && prologue.is_vectorizable() && chain.is_vectorizable(), "a tensor is not F32 in vectors")?;
        fits(
            !self.norm.has_channels && dst.shape[0] <= 4 * MAX_ITEM_VECTORS * MAX_GROUP_SIZE,
            "the rows are too long",
        )?;

        fits(Self::has_room_for(&self.routers), "the routers are too large")?;
        for router @ MulMat { src0: weights, .. } in &self.routers {
            let is_one_matrix = router.ids.is_none() && router.up.is_none() && router.matrices() == 1;
            let has_like_weights = weights.kind == self.routers[0].src0.kind && is_vectorizable(weights, 4);
            let reads_result = router.src1.is_same_view(dst) && router.prologue.is_none();
            fits(
                is_one_matrix && has_like_weights && weights.is_contiguous() && reads_result,
                "a matmul is no router",
            )?;
            router.epilogue.require_contiguous_f32()?;
        }
        Ok(())
    }

    fn router(&self, index: usize, chains: &Chains, binder: &mut Binder) -> Result<kernel::NormRouter> {
        let Some(router) = self.routers.get(index) else {
            return Ok(kernel::NormRouter { weights: None, dst: None, n_rows: 0 });
        };
        Ok(kernel::NormRouter {
            weights: Some(binder.span(&router.src0)?),
            dst: Some(binder.result_of(chains, 2 + index as u64, &router.epilogue.dst)?),
            n_rows: router.rows(),
        })
    }

    /// In decode the time goes to each item's steps, one after the other, so a long row gets the most items.
    fn group_size(&self, n_vectors: u64, cores: u64) -> u64 {
        let leaves_cores_idle = self.routers.is_empty() && self.norm.epilogue.dst.rows() < cores;
        if leaves_cores_idle && n_vectors > 2 * MAX_GROUP_SIZE {
            MAX_REDUCING_GROUP_SIZE
        } else {
            row_group_size(n_vectors)
        }
    }

    fn groups_per_row(&self, prologue: &Chain, item_vectors: u64, cores: u64) -> u64 {
        let Epilogue { chain, dst } = &self.norm.epilogue;
        let is_read = |written: &Tensor| {
            let is_source = self.source().is_some_and(|source| source.overlaps(written));
            is_source || prologue.reads_any_of(written) || chain.reads_any_of(written)
        };
        if !self.routers.is_empty() {
            self.routers.iter().map(MulMat::rows).sum()
        } else if dst.rows() < cores && !self.middle().iter().chain([dst]).any(is_read) {
            item_vectors
        } else {
            1
        }
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (Epilogue { chain, dst }, empty) = (&self.norm.epilogue, Chain::EMPTY);
        let prologue = self.prologue.as_ref().map_or(&empty, |prologue| &prologue.chain);
        let earlier = self.prologue.as_ref().and_then(|prologue| prologue.earlier.as_ref());
        self.check(prologue)?;
        let n_vectors = dst.shape[0] / 4;
        let group_size = self.group_size(n_vectors, binder.device.cores);
        let item_vectors = n_vectors.div_ceil(group_size);
        let groups_per_row = self.groups_per_row(prologue, item_vectors, binder.device.cores);

        let mut list = vec![prologue, chain];
        list.extend(self.routers.iter().map(|router| &router.epilogue.chain));
        let chains = binder.chains(&list)?;
        // Scratch has room for two forms, but a launch may write only the one that was claimed last.
        let src1 = binder.f16_output(dst)?;
        let arguments = kernel::NormResident {
            src1: kernel::Src1F16 {
                data: src1.map(|(area, _)| area.values),
                scales: src1.map(|(area, _)| area.scales),
            },
            src: binder.optional_strided(&self.source())?,
            middle: binder.optional_strided(&self.middle())?,
            dst: binder.strided(dst)?,
            dst_q8_1: if src1.is_none() { binder.quantized_output(dst)? } else { NOT_QUANTIZED },
            rows: Extent::of_rows(dst.shape),
            n_vectors,
            earlier_eps: earlier.map_or(0.0, |earlier| earlier.eps),
            eps: self.norm.eps,
            first_router: self.router(0, &chains, binder)?,
            second_router: self.router(1, &chains, binder)?,
            chains,
        };
        // A group that has a row to itself reads all of it before it writes any.
        if groups_per_row == 1 {
            for read in chains.direct_operands(0).chain(chains.direct_operands(1)).chain(arguments.src.data) {
                for written in arguments.middle.data.into_iter().chain([arguments.dst.data]) {
                    binder.works_in_place(read, written);
                }
            }
        }
        let consts = kernel::NormResidentConsts {
            kind: self.norm.kind,
            item_vectors,
            has_src: self.source().is_some(),
            has_earlier_norm: earlier.is_some(),
            earlier_kind: earlier.map_or(NormKind::Rms, |earlier| earlier.kind),
            matrix_lanes: binder.device.matrix_units.filter(|_| src1.is_some()).map_or(0, |units| units.lanes),
            lane_values: src1.map_or(0, |(_, form)| form.lane_values),
            src1_is_bf16: src1.is_some_and(|(_, form)| form.kind == Type::BF16),
            has_routers: !self.routers.is_empty(),
            router_type: self.routers.first().map_or(Type::F32, |router| router.src0.kind),
        };
        binder.push(arguments.launch(consts, Grid::new([dst.rows(), groups_per_row, 1], group_size)))
    }
}
