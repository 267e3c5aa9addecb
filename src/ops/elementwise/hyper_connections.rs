//! DSV4_HC_PRE, DSV4_HC_POST and DSV4_HC_COMB: hyper-connections, which keep several residual streams side by side.

use super::*;
use crate::kernels::kernel::HcWeighting;
use crate::kernels::kernel::dsv4_hc_comb::{N_LOGITS, N_SCALES, N_STREAMS};

/// Models ask for 20, and a kernel that runs for long gets its GPU reset.
const MAX_SINKHORN_ITERATIONS: u32 = 10_000;

/// A weighted sum of streams. Every tensor is indexed by (element, stream of `dst`, token, stream that is summed over).
struct Mix {
    streams: Tensor,
    weighting: HcWeighting,
    weights: Option<Tensor>,
    /// These two come together. Their product is added to the sum.
    layer_output: Option<Tensor>,
    layer_weights: Option<Tensor>,
    scale: f32,
    dst: Tensor,
}

/// The tensor with its dimensions in another order, and broadcast along those of size 1.
fn permuted_and_broadcast(tensor: Tensor, order: [usize; 4]) -> Tensor {
    let mut tensor = tensor.permuted(order);
    for (size, stride) in tensor.shape.iter().zip(&mut tensor.strides) {
        if *size == 1 {
            *stride = 0;
        }
    }
    tensor
}

impl Mix {
    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let mut taken_in_vectors = vec![&self.streams, &self.dst];
        taken_in_vectors.extend(&self.layer_output);
        if self.weighting == HcWeighting::Gated {
            taken_in_vectors.extend(&self.weights);
        }
        let width = vector_width(&taken_in_vectors);

        let arguments = kernel::Dsv4HcMix {
            streams: binder.strided_in_vectors(&self.streams, width)?,
            weights: binder.optional_strided_in_vectors(&self.weights, width)?,
            layer_output: binder.optional_strided_in_vectors(&self.layer_output, width)?,
            layer_weights: binder.optional_strided_in_vectors(&self.layer_weights, width)?,
            dst: binder.strided_in_vectors(&self.dst, width)?,
            scale: self.scale,
        };
        let consts = kernel::Dsv4HcMixConsts {
            weighting: self.weighting,
            n_streams: self.streams.shape[3],
            has_layer_output: self.layer_output.is_some(),
            vectorized: width > 1,
        };
        binder.push_over(arguments, consts, Extent::in_vectors(self.dst.shape, width))
    }
}

/// Sums the streams into one, the input of a layer.
pub fn dsv4_hc_pre(node: &Node) -> Selection<Operation> {
    let ([streams, weights], dst) = (operands(node, 2, 2)?, node.result);
    require_f32(&[streams, weights, dst])?;
    require(node.parameters[1] <= 1, "the mode is unknown")?;
    let is_gated = node.parameters[1] == 1;
    let [row_length, n_streams, n_tokens, outer] = streams.shape;
    let weights_fit = weights.shape == if is_gated { streams.shape } else { [n_streams, n_tokens, 1, 1] };
    require(weights_fit && outer == 1 && dst.shape == [row_length, n_tokens, 1, 1], "the shapes do not fit")?;
    let mix = Mix {
        streams: permuted_and_broadcast(streams, [0, 3, 2, 1]),
        weighting: if is_gated { HcWeighting::Gated } else { HcWeighting::Scalar },
        weights: Some(permuted_and_broadcast(weights, if is_gated { [0, 3, 2, 1] } else { [2, 3, 1, 0] })),
        layer_output: None,
        layer_weights: None,
        // Before it had the gated form, ggml had no scale, and left its word at zero.
        scale: if node.parameters[0] == 0 && !is_gated { 1.0 } else { node.float(0) },
        dst: permuted_and_broadcast(dst, [0, 2, 1, 3]),
    };
    unfused(move |binder| mix.bind(binder))
}

/// Adds a layer's output to each stream. With a fourth source, from DSV4_HC_COMB, the streams are also mixed.
pub fn dsv4_hc_post(node: &Node) -> Selection<Operation> {
    let [layer_output, streams, layer_weights] = operands(node, 4, 0)?;
    let (comb, dst) = (node.source(3), node.result);
    require_f32(node.tensors())?;
    let [row_length, n_streams, n_tokens, outer] = dst.shape;
    require(
        outer == 1
            && streams.shape == dst.shape
            && layer_output.shape == [row_length, n_tokens, 1, 1]
            && layer_weights.shape == [n_streams, n_tokens, 1, 1]
            && comb.is_none_or(|comb| comb.shape == [n_streams, n_streams, n_tokens, 1]),
        "the shapes do not fit",
    )?;
    let mix = Mix {
        // Without mixing, each stream of `dst` is a sum over one stream, its own.
        streams: if comb.is_some() { permuted_and_broadcast(streams, [0, 3, 2, 1]) } else { streams },
        weighting: if comb.is_some() { HcWeighting::Scalar } else { HcWeighting::None },
        weights: comb.map(|comb| permuted_and_broadcast(comb, [3, 0, 2, 1])),
        layer_output: Some(permuted_and_broadcast(layer_output, [0, 2, 1, 3])),
        layer_weights: Some(permuted_and_broadcast(layer_weights, [2, 0, 1, 3])),
        scale: 1.0,
        dst,
    };
    unfused(move |binder| mix.bind(binder))
}

/// Computes each token's matrix for mixing the streams.
pub fn dsv4_hc_comb(node: &Node) -> Selection<Operation> {
    let ([logits, scales, biases], dst) = (operands(node, 3, 2)?, node.result);
    require_f32(node.tensors())?;
    let (n_tokens, eps, n_iterations) = (logits.shape[1], node.float(0), node.parameters[1]);
    require(n_iterations <= MAX_SINKHORN_ITERATIONS, "there are too many iterations")?;
    require(
        logits.shape == [N_LOGITS, n_tokens, 1, 1] && dst.shape == [N_STREAMS, N_STREAMS, n_tokens, 1],
        "there are not four streams",
    )?;
    let are_contiguous = [scales, biases, dst].iter().all(Tensor::is_contiguous);
    require(
        are_contiguous && scales.elements() >= N_SCALES && biases.elements() == N_LOGITS,
        "the sources do not fit",
    )?;
    require_flat_index(&dst)?;
    unfused(move |binder| {
        let arguments = kernel::Dsv4HcComb {
            logits: binder.strided(&logits)?,
            scales: binder.span(&scales)?,
            biases: binder.span(&biases)?,
            dst: binder.span(&dst)?,
            n_tokens,
            eps,
            n_iterations: n_iterations.into(),
        };
        binder.push(arguments.launch(kernel::Dsv4HcCombConsts {}, Grid::of_items(dst.elements())))
    })
}
