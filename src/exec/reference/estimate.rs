//! A result together with how far a right kernel may be from it.

/// Near F32's limit, the order of a sum decides whether it overflows.
const LARGEST: f64 = 1e36;
/// Kernels may flush anything smaller to zero.
const SMALLEST: f64 = 1e-30;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    /// The most that rounding can add up to.
    pub radius: f64,
    /// What the value would be if every dot product of the step were zero. If that is within the radius too, a wrong
    /// kernel would not show here.
    pub without_products: f64,
}

impl Estimate {
    /// Allows every result.
    pub(crate) const UNKNOWN: Self = Self { value: f64::NAN, radius: f64::INFINITY, without_products: f64::NAN };

    pub fn exact(value: f64) -> Self {
        Self { value, radius: 0.0, without_products: value }
    }

    pub fn is_known(self) -> bool {
        self.value.abs() + self.radius < LARGEST
    }

    pub fn widened(self, extra: f64) -> Self {
        Self { radius: self.radius + extra + SMALLEST, ..self }
    }

    pub fn allows(self, value: f64) -> bool {
        !self.is_known() || (value - self.value).abs() <= self.radius
    }
}
