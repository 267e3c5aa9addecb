//! TIMESTEP_EMBEDDING, the sinusoidal embedding of diffusion models.

use super::*;

pub fn timestep_embedding(node: &Node) -> Selection<Operation> {
    let ([timesteps], dst) = (operands(node, 1, 2)?, node.result);
    let row_length = u64::from(node.parameters[0]);
    let max_period = node.parameters[1].cast_signed() as f32;
    require(timesteps.kind == Type::F32 && dst.kind == Type::F32, "the types have no kernel")?;
    require(dst.shape == [row_length, timesteps.shape[0], 1, 1] && dst.has_contiguous_rows(), "the shapes do not fit")?;

    unfused(move |binder| {
        let arguments = kernel::TimestepEmbedding {
            timesteps: binder.span(&timesteps)?,
            timestep_stride: timesteps.strides[0],
            dst: binder.span(&dst)?,
            dst_row_stride: dst.strides[1],
            n_frequencies: row_length / 2,
            log_max_period: max_period.ln(),
        };
        binder.push_over(arguments, kernel::TimestepEmbeddingConsts {}, Extent::in_vectors(dst.shape, 2))
    })
}
