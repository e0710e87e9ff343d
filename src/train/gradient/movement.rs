//! The adjoints of views. `Unview` is that of any, but it accumulates on one thread, so common views get a better one.

use super::Backward;
use crate::graph::{Affine, Builder, ReduceOp, Result, Value, ValueType, View};
use crate::size::Size;
use crate::tensor::ElementType;

/// The cotangent of a tensor of shape `source`, from that of its `view`.
pub(super) fn adjoint(b: &Builder, cotangent: Value, view: &View, source: &[Size]) -> Result<Value> {
    let repeating: Vec<usize> =
        (0..view.shape.len()).filter(|&axis| view.shape[axis] != 1 && view.repeats_along(axis)).collect();
    let summed = b.reduce_keeping(ReduceOp::Sum, cotangent, &repeating)?;
    let view = View { shape: b.shape(summed), coordinates: view.coordinates.clone() };
    let Some(aligned) = in_source_order(&view) else { return b.unview(summed, view, source) };
    let margins = view.coordinates.iter().zip(source).zip(&aligned.shape);
    let padding: Vec<[Size; 2]> =
        margins.map(|((start, whole), part)| [start.offset.clone(), whole - part - &start.offset]).collect();
    b.pad_by(b.view(summed, aligned)?, &padding, 0)
}

/// If `view` only reorders the axes of a block of its source, the view that puts them back.
fn in_source_order(view: &View) -> Option<View> {
    let rank = view.coordinates.len();
    let mut aligned =
        View { shape: vec![1; rank].into(), coordinates: vec![Affine::constant(0, rank); view.shape.len()] };
    let mut is_taken = vec![false; view.shape.len()];
    for (from, coordinate) in view.coordinates.iter().enumerate() {
        let Some(axis) = coordinate.steps.iter().position(|&step| step != 0) else { continue };
        if coordinate.steps != Affine::axis(axis, view.shape.len()).steps
            || std::mem::replace(&mut is_taken[axis], true)
        {
            return None;
        }
        aligned.shape[from] = view.shape[axis].clone();
        aligned.coordinates[axis] = Affine::axis(from, rank);
    }
    Some(aligned)
}

impl Backward<'_> {
    /// The fill of a view gets the cotangent of every element that lies outside the source.
    pub(super) fn fill(&self, view: &View) -> Result<Value> {
        let b = self.b;
        let nowhere = b.full(ValueType::new(ElementType::Bool, b.shape(self.inputs[0])), false)?;
        let outside = b.select(b.view_or(nowhere, view.clone(), true)?, self.cotangent, 0)?;
        b.reduce(ReduceOp::Sum, outside, &(0..view.shape.len()).collect::<Vec<_>>())
    }
}
