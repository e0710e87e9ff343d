//! The types of a graph's values.

use std::fmt;

use crate::size::{Shape, Size, Variable};
use crate::tensor::{ElementType, TensorType};

/// An element type, and a shape whose extents may be open. In each run it stands for one [`TensorType`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ValueType {
    /// The type of each element.
    pub element: ElementType,
    /// The extent of each axis, outermost first.
    pub shape: Shape,
}

impl ValueType {
    /// The type of a value of `element`s with this shape.
    pub fn new(element: ElementType, shape: impl Into<Shape>) -> Self {
        Self { element, shape: shape.into() }
    }

    /// The type of one element alone.
    pub fn scalar(element: ElementType) -> Self {
        Self::new(element, Shape::default())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> Size {
        self.shape.count()
    }

    /// Whether there are no elements in any run. One that is not empty may still have none in some runs.
    pub fn is_empty(&self) -> bool {
        self.shape.has_no_elements()
    }

    /// The type in every run, if no extent is open.
    pub fn fixed(&self) -> Option<TensorType> {
        Some(TensorType::new(self.element, self.shape.fixed()?))
    }

    /// The type with each extent at its greatest.
    pub fn room(&self) -> TensorType {
        TensorType::new(self.element, self.shape.room())
    }

    /// The elements of that, or `usize::MAX` if there are more.
    pub(crate) fn most_elements(&self) -> usize {
        self.shape.iter().map(Size::room).fold(1, usize::saturating_mul)
    }

    pub(crate) fn most_bytes(&self) -> usize {
        self.most_elements().saturating_mul(self.element.size())
    }

    /// The type in a run where the variables have these values.
    pub(crate) fn at(&self, value: &impl Fn(&Variable) -> i64) -> TensorType {
        TensorType::new(self.element, self.shape.at(value).room())
    }
}

impl From<&TensorType> for ValueType {
    fn from(ty: &TensorType) -> Self {
        Self::new(ty.element, &ty.shape)
    }
}

impl From<TensorType> for ValueType {
    fn from(ty: TensorType) -> Self {
        Self::from(&ty)
    }
}

impl From<&ValueType> for ValueType {
    fn from(ty: &ValueType) -> Self {
        ty.clone()
    }
}

impl PartialEq<TensorType> for ValueType {
    fn eq(&self, other: &TensorType) -> bool {
        self.element == other.element && *self.shape == other.shape
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.element, self.shape)
    }
}
