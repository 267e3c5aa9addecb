//! Hyper-connections, which keep several residual streams: DSV4_HC_PRE, DSV4_HC_POST and DSV4_HC_COMB.

use super::*;
use crate::kernels::{Call, Constant, Extent, Kernel};

/// The arguments of `spirv/mix_streams.cl`, whose tensors are indexed by (value, stream of the result, token, stream
/// that is summed over).
struct Mix {
    streams: Tensor,
    weights: Option<Tensor>,
    /// Whether the weights are logits, one for each value.
    is_gated: bool,
    /// With its weights.
    addend: Option<[Tensor; 2]>,
    scale: f32,
    result: Tensor,
}

/// The tensor with its dimensions in another order. It repeats along those that have one entry.
fn arranged(tensor: Tensor, order: [usize; 4]) -> Tensor {
    let tensor = tensor.permuted(order);
    Tensor { strides: [0, 1, 2, 3].map(|d| if tensor.shape[d] == 1 { 0 } else { tensor.strides[d] }), ..tensor }
}

impl Mix {
    fn bind(&self, binder: &mut Binder) -> Result<()> {
        let (streams, result) = (&self.streams, &self.result);
        let [addend, addend_weights] = [0, 1].map(|index| self.addend.map(|pair| pair[index]));
        let gates = self.weights.filter(|_| self.is_gated);
        let run = vector_width(&[streams, result, &addend.unwrap_or(*result), &gates.unwrap_or(*result)]);
        let mut call = Call::new(Kernel::MixStreams)
            .constant(Constant::Mode, u32::from(self.weights.is_some()) + u32::from(self.is_gated))
            .constant(Constant::HasSecond, addend.is_some())
            .constant(Constant::Depth, streams.shape[3])
            .constant(Constant::SourceWide, run > 1);
        for tensor in [Some(*streams), self.weights, addend, addend_weights] {
            call =
                call.strided(binder.optional(&tensor)?, tensor.map_or([0; 4], |tensor| vector_strides(&tensor, run)));
        }
        let call = call.strided(binder.output(result)?, vector_strides(result, run)).value(self.scale);
        push_over(binder, call, Extent::in_vectors(result.shape, run))
    }
}

/// The streams become one, the input of a layer.
pub fn gather(node: &Node) -> Selection<Operation> {
    let ([streams, weights], result) = (operands(node, 2, 2)?, node.result);
    require_f32(&[streams, weights, result])?;
    require(node.parameters[1] <= 1, "the mode is unknown")?;
    let ([values, count, tokens, outer], is_gated) = (streams.shape, node.parameters[1] == 1);
    let weights_fit = weights.shape == if is_gated { streams.shape } else { [count, tokens, 1, 1] };
    require(weights_fit && outer == 1 && result.shape == [values, tokens, 1, 1], "the shapes do not fit")?;
    let mix = Mix {
        streams: arranged(streams, [0, 3, 2, 1]),
        weights: Some(arranged(weights, if is_gated { [0, 3, 2, 1] } else { [2, 3, 1, 0] })),
        is_gated,
        addend: None,
        // Hosts from before the gated form have no scale, and leave its word at zero.
        scale: if node.parameters[0] == 0 && !is_gated { 1.0 } else { node.float(0) },
        result: arranged(result, [0, 2, 1, 3]),
    };
    unfused(move |binder| mix.bind(binder))
}

/// A layer's output is added to each stream, and the streams are mixed if there is a matrix for that.
pub fn spread(node: &Node) -> Selection<Operation> {
    let ([output, streams, shares], matrix, result) = (operands(node, 4, 0)?, node.source(3), node.result);
    require_f32(node.tensors())?;
    let [values, count, tokens, outer] = result.shape;
    require(
        outer == 1
            && streams.shape == result.shape
            && output.shape == [values, tokens, 1, 1]
            && shares.shape == [count, tokens, 1, 1]
            && matrix.is_none_or(|matrix| matrix.shape == [count, count, tokens, 1]),
        "the shapes do not fit",
    )?;
    let mix = Mix {
        streams: if matrix.is_some() { arranged(streams, [0, 3, 2, 1]) } else { streams },
        weights: matrix.map(|matrix| arranged(matrix, [3, 0, 2, 1])),
        is_gated: false,
        addend: Some([arranged(output, [0, 2, 1, 3]), arranged(shares, [2, 0, 1, 3])]),
        scale: 1.0,
        result,
    };
    unfused(move |binder| mix.bind(binder))
}

pub fn mixing_matrix(node: &Node) -> Selection<Operation> {
    /// Models ask for 20, and a kernel that runs for long gets its GPU reset.
    const MOST_ROUNDS: u32 = 10_000;
    let ([logits, scales, biases], result) = (operands(node, 3, 2)?, node.result);
    require_f32(node.tensors())?;
    let (tokens, epsilon, rounds) = (logits.shape[1], node.float(0), node.parameters[1]);
    require(rounds <= MOST_ROUNDS, "there are too many rounds")?;
    require(logits.shape == [24, tokens, 1, 1] && result.shape == [4, 4, tokens, 1], "there are not four streams")?;
    let are_packed = [scales, biases, result].iter().all(Tensor::is_contiguous);
    require(are_packed && scales.elements() >= 3 && biases.elements() == 24, "the sources do not fit")?;
    require_flat_index(&result)?;
    unfused(move |binder| {
        let call = Call::new(Kernel::Sinkhorn)
            .strided(binder.input(&logits)?, logits.strides)
            .pointer(binder.input(&scales)?)
            .pointer(binder.input(&biases)?)
            .pointer(binder.output(&result)?)
            .sizes([tokens]);
        binder.push(call.value(epsilon).value(rounds).items(result.elements()))
    })
}
