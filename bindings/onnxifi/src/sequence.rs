//! The maximum sequence length, and the padding of inputs that are shorter.

use castnet::{DeclaredTensor, Dimension, Tensor, TensorType};

use crate::error::Result;

pub struct Sequence {
    pub length: usize,
    /// The symbol of the sequence axes. Without one, they are those whose fixed extent is `length`.
    pub dimension: Option<String>,
}

impl Sequence {
    pub fn runs_along(&self, axis: &Dimension) -> bool {
        match (&self.dimension, axis) {
            (Some(symbol), Dimension::Named(name)) => symbol == name,
            (None, &Dimension::Fixed(extent)) => extent == self.length,
            _ => false,
        }
    }

    /// The type that a `given` tensor has after padding, or `None` if it is too long.
    pub fn padded(&self, input: &DeclaredTensor, given: &TensorType) -> Option<TensorType> {
        let mut ty = given.clone();
        for (extent, axis) in ty.shape.iter_mut().zip(input.shape.iter().flatten()) {
            if self.runs_along(axis) {
                *extent = (*extent <= self.length).then_some(self.length)?;
            }
        }
        Some(ty)
    }
}

/// Copies a tensor that is not empty into the corner of a larger one of zeros.
pub fn pad(bytes: &[u8], shape: &[usize], ty: TensorType) -> Result<Tensor> {
    let mut padded = Tensor::zeros(ty.clone())?;
    copy_corner(bytes, shape, padded.bytes_mut(), &ty.shape);
    Ok(padded)
}

fn copy_corner(from: &[u8], from_shape: &[usize], to: &mut [u8], to_shape: &[usize]) {
    if from_shape.get(1..) == to_shape.get(1..) {
        return to[..from.len()].copy_from_slice(from);
    }
    for (from, to) in from.chunks(from.len() / from_shape[0]).zip(to.chunks_mut(to.len() / to_shape[0])) {
        copy_corner(from, &from_shape[1..], to, &to_shape[1..]);
    }
}
