//! Element-wise ops and norms, which fusion puts before and after a product.

use super::{Coordinates, Estimate, Reference, repeated, source};
use crate::error::{Error, Result};
use crate::ggml::Node;
use crate::kernels::kernel::{FUNCTIONS, Function};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

/// A few roundings to F32.
const ROUNDING: f64 = 1.0 / (1 << 21) as f64;
/// For a function that a device approximates, and for a long sum of squares.
const APPROXIMATION: f64 = 1e-4;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn hard_sigmoid(x: f64) -> f64 {
    ((x + 3.0) / 6.0).clamp(0.0, 1.0)
}

fn evaluate(function: Function, x: f64, y: f64, p: [f64; 4]) -> f64 {
    use Function::*;
    let of_x = |function| evaluate(function, x, y, p);
    match function {
        None => x,
        Add | Add1 => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => x / y,
        SiluBack => x * sigmoid(y) * (1.0 + y * sigmoid(-y)),
        SigmoidBack => x * sigmoid(y) * sigmoid(-y),
        Fill => p[0],
        Scale => x * p[0] + p[1],
        Clamp => x.min(p[1]).max(p[0]),
        LeakyRelu => x.max(0.0) + x.min(0.0) * p[0],
        Sqr => x * x,
        Sqrt => x.sqrt(),
        Log => x.ln(),
        Sin => x.sin(),
        Cos => x.cos(),
        Abs => x.abs(),
        Sgn => f64::from(x > 0.0) - f64::from(x < 0.0),
        Neg => -x,
        Step => f64::from(x > 0.0),
        Tanh => x.tanh(),
        Elu => x.max(0.0) + x.min(0.0).exp_m1(),
        Relu => x.max(0.0),
        Sigmoid => sigmoid(x),
        Gelu => x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))),
        GeluErf => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        GeluQuick => x * sigmoid(1.702 * x),
        Silu => x * sigmoid(x),
        Hardswish => x * hard_sigmoid(x),
        Hardsigmoid => hard_sigmoid(x),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Xielu if x > 0.0 => p[2] * x + p[1] * x * x,
        Xielu => p[2] * x + p[0] * (x.min(p[3]).exp_m1() - x),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round(),
        Trunc => x.trunc(),
        Reglu => of_x(Relu) * y,
        Geglu => of_x(Gelu) * y,
        GegluErf => of_x(GeluErf) * y,
        GegluQuick => of_x(GeluQuick) * y,
        Swiglu => of_x(Silu) * y,
        SwigluClamp => x.min(p[1]) * sigmoid(x.min(p[1])) * y.min(p[1]).max(-p[1]),
        SwigluOai => x.min(p[1]) * sigmoid(p[0] * x.min(p[1])) * (y.min(p[1]).max(-p[1]) + 1.0),
    }
}

/// Where a function may be furthest from its value in the middle: at the ends, at a kink or a pole in 0, or in the dip
/// that SILU and its like have near -1.
fn extremes_of(operand: Estimate) -> [f64; 4] {
    let (low, high) = (operand.value - operand.radius, operand.value + operand.radius);
    [low, high, 0f64.clamp(low, high), (-1f64).clamp(low, high)]
}

/// A function of one operand takes it for both.
pub(super) fn apply(function: Function, x: Estimate, y: Estimate, p: [f64; 4]) -> Estimate {
    use Function::*;
    if !x.is_known() || !y.is_known() {
        return Estimate::UNKNOWN;
    }
    let value = evaluate(function, x.value, y.value, p);
    let mut spread = 0f64;
    for other_x in extremes_of(x) {
        for other_y in extremes_of(y) {
            let other = evaluate(function, other_x, other_y, p);
            if !other.is_finite() {
                return Estimate::UNKNOWN;
            }
            spread = spread.max((other - value).abs());
        }
    }
    let (size, x_size, y_size) = (value.abs() + spread, x.value.abs() + x.radius, y.value.abs() + y.radius);
    let radius = match function {
        None | Fill | Clamp | Abs | Sgn | Neg | Step | Relu | Floor | Ceil | Round | Trunc => spread,
        Add | Add1 | Sub | Mul | Div | Sqr | Sqrt | LeakyRelu | Reglu => spread + ROUNDING * size,
        Scale => spread + ROUNDING * (size + p[1].abs()),
        Sin | Cos => x.radius + 1e-3 + ROUNDING * x_size,
        // The dip may lie beside the point that was tried. Terms that cancel leave the error of their own size.
        Geglu | GegluErf | GegluQuick | Swiglu | SwigluClamp | SwigluOai | SiluBack | SigmoidBack => {
            1.5 * spread + APPROXIMATION * size + 8.0 * ROUNDING * x_size * y_size
        }
        _ => 1.5 * spread + APPROXIMATION * size + 8.0 * ROUNDING * (1.0 + x_size),
    };
    let without_products = evaluate(function, x.without_products, y.without_products, p);
    // An exact operand stays exact. Any other result may have underflowed in F32.
    let estimate = Estimate { value, radius, without_products };
    if radius > 0.0 { estimate.widened(0.0) } else { estimate }
}

impl Reference<'_> {
    pub(super) fn elementwise(&mut self, node: &Node, at: Coordinates) -> Result<Estimate> {
        let Some(info) = FUNCTIONS.iter().find(|info| info.op == node.op) else {
            return Err(Error::Invalid(format!("there is no reference for {}", node.op)));
        };
        let parameters = [0, 1, 2, 3].map(|word| f64::from(node.float(info.first_word + word)));
        let src0 = source(node, 0);
        let (x, y) = match node.source(1) {
            _ if info.function == Function::Fill => return Ok(Estimate::exact(parameters[0])),
            Some(src1) => (self.element(&src0, at)?, self.element(&src1, repeated(at, src1.shape))?),
            None if info.operands == 1 => self.element(&src0, at).map(|x| (x, x))?,
            // A GLU of one source has both operands in each row. Word 1 says whether they are swapped.
            None => {
                let first = self.element(&src0, at)?;
                let second = self.element(&src0, [at[0] + node.result.shape[0], at[1], at[2], at[3]])?;
                if node.parameters[1] == 0 { (first, second) } else { (second, first) }
            }
        };
        Ok(apply(info.function, x, y, parameters))
    }

    pub(super) fn add_id(&mut self, node: &Node, at: Coordinates) -> Result<Estimate> {
        let (x, biases) = (self.element(&source(node, 0), at)?, source(node, 1));
        let Some(id) = self.id(&source(node, 2), [at[1], at[2], 0, 0], biases.shape[1])? else { return Ok(x) };
        Ok(apply(Function::Add, x, self.element(&biases, [at[0], id, 0, 0])?, [0.0; 4]))
    }

    /// The row of an RMS_NORM, NORM or L2_NORM that starts at these coordinates.
    pub(super) fn norm(&mut self, node: &Node, [_, i1, i2, i3]: Coordinates) -> Result<Vec<Estimate>> {
        let row = self.row(&source(node, 0), [i1, i2, i3])?;
        let (length, eps) = (row.values.len() as f64, f64::from(node.float(0)));
        let values = || row.values.iter().map(|value| f64::from(*value));
        // Neither the mean nor the root of the mean square moves further than the furthest element.
        let input_radius = f64::from(row.radii.iter().copied().fold(0.0, f32::max));
        let (mean, mean_radius) = match node.op {
            "NORM" => (values().sum::<f64>() / length, input_radius + APPROXIMATION * row.abs_max),
            _ => (0.0, 0.0),
        };
        let squares: f64 = values().map(|value| (value - mean).powi(2)).sum();
        let (divisor, divisor_radius) = match node.op {
            "L2_NORM" => (squares.sqrt().max(eps), input_radius * length.sqrt()),
            _ => ((squares / length + eps).sqrt(), input_radius + mean_radius),
        };
        // Squares overflow and underflow in F32 long before their roots would.
        let is_in_range = (1e-15..1e15).contains(&divisor) && row.abs_max < 1e15;
        let divisor = Estimate::exact(divisor).widened(divisor_radius + APPROXIMATION * divisor);
        let normalized = |(index, value): (usize, f64)| {
            let centered = Estimate::exact(value - mean).widened(row.radius(index) + mean_radius);
            if is_in_range { apply(Function::Div, centered, divisor, [0.0; 4]) } else { Estimate::UNKNOWN }
        };
        Ok(values().enumerate().map(normalized).collect())
    }
}
