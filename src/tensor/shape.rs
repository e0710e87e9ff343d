//! Shapes, and walking over them.

use std::fmt;

use castnet_runtime_stub::{Category, Symbol};

use super::ElementType;

/// An element type and a static shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of each element.
    pub element: ElementType,
    /// The extent of each axis, outermost first.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type of a tensor of `element`s with this shape.
    pub fn new(element: ElementType, shape: impl Into<Vec<usize>>) -> Self {
        Self { element, shape: shape.into() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// Whether some axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The bytes that the elements take, or `usize::MAX` if they take more.
    pub fn byte_size(&self) -> usize {
        self.len().saturating_mul(self.element.size())
    }

    /// A symbol of this type.
    pub(crate) fn symbol(&self, name: &str, category: Category, offset: usize) -> Symbol {
        Symbol::new(
            name,
            category,
            self.element,
            self.shape.iter().map(|&extent| extent as u64).collect(),
            offset as u64,
        )
    }
}

impl From<&Symbol> for TensorType {
    fn from(symbol: &Symbol) -> Self {
        Self::new(symbol.element, symbol.shape.iter().map(|&extent| extent as usize).collect::<Vec<_>>())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.element, self.shape)
    }
}

/// Shows a shape as the command line takes it: `1x3x224x224`.
pub(crate) struct Dims<'a>(pub &'a [usize]);

impl fmt::Display for Dims<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
    }
}

/// The distance in elements between neighbours along each axis of a row-major tensor.
pub(crate) fn dense_strides(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis] as i64;
    }
    strides
}

/// Calls `visit` with `start + index · strides` for each index of `shape`, in row-major order.
pub(crate) fn for_each_offset(shape: &[usize], strides: &[i64], start: i64, visit: &mut impl FnMut(i64)) {
    match shape {
        [] => visit(start),
        _ if shape.contains(&0) => {}
        [extent] => (0..*extent as i64).for_each(|i| visit(start + i * strides[0])),
        [extent, inner @ ..] => {
            (0..*extent as i64).for_each(|i| for_each_offset(inner, &strides[1..], start + i * strides[0], visit));
        }
    }
}
