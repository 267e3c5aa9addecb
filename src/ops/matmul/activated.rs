//! A product whose input is an activation function's result. On the matrix units that is never stored as floats.

use super::MulMat;
use crate::error::Result;
use crate::ops::Binder;
use crate::ops::elementwise::Elementwise;

pub struct ActivatedMulMat {
    /// Its tensors have the dimensions of the product's input.
    pub(in crate::ops) activation: Box<Elementwise>,
    pub(in crate::ops) product: MulMat,
}

impl ActivatedMulMat {
    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Self { activation, product } = self;
        match binder.device.matrix_units {
            Some(units) => {
                // Whatever was converted from this place earlier is stale.
                binder.output(&activation.dst)?;
                let routing = product.routing(product.tile_columns(units), binder)?;
                product.halves(routing, Some(activation), binder)?;
            }
            None => activation.bind(binder)?,
        }
        product.bind(binder)
    }
}
