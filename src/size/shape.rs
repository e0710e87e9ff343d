//! Shapes whose extents may be open, and how one is read under another.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::{Index, Size, Variable};

/// The extent of each axis of a value, outermost first. It dereferences to a `Vec<Size>`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(Vec<Size>);

impl Shape {
    /// The extents, if none is open.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        self.iter().map(Size::fixed).collect()
    }

    /// Whether some extent is open.
    pub fn is_open(&self) -> bool {
        self.iter().any(Size::is_open)
    }

    /// The greatest extents.
    pub fn room(&self) -> Vec<usize> {
        self.iter().map(Size::room).collect()
    }

    /// The number of elements.
    pub fn count(&self) -> Size {
        self.iter().product()
    }

    /// Whether there are no elements in any run.
    pub fn has_no_elements(&self) -> bool {
        self.iter().any(|extent| *extent == 0)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = Variable> {
        self.iter().flat_map(Size::variables)
    }

    /// The shape in a run where the variables have these values.
    pub(crate) fn at(&self, value: &impl Fn(&Variable) -> i64) -> Self {
        self.iter().map(|extent| extent.at(value)).collect()
    }
}

/// The distance in elements between neighbours along each axis of a row-major tensor.
pub(crate) fn strides(shape: &[Size]) -> Vec<Size> {
    let mut strides = vec![Size::from(1); shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}

/// The steps along the axes of `to` of what has `steps` along those of `from`, if the reshape only merges axes that
/// continue each other. Each row of `steps` is one function of the index.
pub(crate) fn reshaped_steps(steps: &[Vec<Size>], from: &[Size], to: &[Size]) -> Option<Vec<Vec<Size>>> {
    if to.iter().any(|extent| *extent == 0) {
        return None;
    }
    // Runs of axes that read like one, innermost first: each is its innermost axis and its total extent.
    let mut runs: Vec<(usize, Size)> = Vec::new();
    for axis in (0..from.len()).rev().filter(|&axis| from[axis] != 1) {
        match runs.last_mut() {
            Some((inner, extent)) if steps.iter().all(|steps| steps[axis] == &steps[*inner] * &*extent) => {
                *extent = &*extent * &from[axis];
            }
            _ => runs.push((axis, from[axis].clone())),
        }
    }
    let mut result = vec![vec![Size::default(); to.len()]; steps.len()];
    let mut axes = (0..to.len()).rev().filter(|&axis| to[axis] != 1).peekable();
    for (number, (inner, extent)) in runs.iter().enumerate() {
        // The outermost has all the axes that are left, whether or not their product is known to be its extent.
        let is_outermost = number + 1 == runs.len();
        let mut covered = Size::from(1);
        while if is_outermost { axes.peek().is_some() } else { covered != *extent } {
            let axis = axes.next()?;
            result.iter_mut().zip(steps).for_each(|(new, old)| new[axis] = &old[*inner] * &covered);
            covered = covered * &to[axis];
        }
    }
    Some(result)
}

impl Index {
    /// `offset + steps · coordinates`
    pub fn strided(offset: &Size, steps: &[Size], coordinates: &[Self]) -> Self {
        coordinates.iter().zip(steps).fold(offset.index(), |sum, (coordinate, step)| sum + coordinate * step).tidied()
    }

    /// The coordinates of this row-major position in a tensor of `shape`, whose extents may be open.
    pub fn coordinates_in(&self, shape: &[Size]) -> Vec<Self> {
        if let Some(shape) = shape.iter().map(Size::fixed).collect::<Option<Vec<_>>>() {
            return self.coordinates(&shape);
        }
        let outermost = shape.iter().position(|extent| *extent != 1).expect("one is open");
        let mut coordinates = vec![Self::default(); shape.len()];
        coordinates[outermost] = self.clone();
        for axis in (outermost + 1..shape.len()).rev() {
            [coordinates[outermost], coordinates[axis]] = coordinates[outermost].divided(&shape[axis].index());
        }
        coordinates
    }

    /// The index into `to` of the element that is at `index` of `from`, in the same row-major order.
    pub fn reshaped(index: &[Self], from: &[Size], to: &[Size]) -> Vec<Self> {
        let whole = |index, from, to| Self::strided(&Size::default(), &strides(from), index).coordinates_in(to);
        if !from.iter().chain(to).any(Size::is_open) {
            return whole(index, from, to);
        }
        // Where as many elements lie inside an axis of each, the two sides of those axes need no division to be told apart.
        let inside = |shape: &[Size], axis: usize| shape[axis..].iter().product::<Size>();
        let mut cuts = (1..from.len()).rev().flat_map(|i| (1..to.len()).rev().map(move |j| (i, j)));
        match cuts.find(|&(i, j)| inside(from, i) == inside(to, j)) {
            Some((i, j)) => {
                [Self::reshaped(&index[..i], &from[..i], &to[..j]), whole(&index[i..], &from[i..], &to[j..])].concat()
            }
            None => whole(index, from, to),
        }
    }
}

impl Deref for Shape {
    type Target = Vec<Size>;

    fn deref(&self) -> &Vec<Size> {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut Vec<Size> {
        &mut self.0
    }
}

impl<T: Into<Size>> FromIterator<T> for Shape {
    fn from_iter<I: IntoIterator<Item = T>>(extents: I) -> Self {
        Self(extents.into_iter().map(Into::into).collect())
    }
}

impl IntoIterator for Shape {
    type Item = Size;
    type IntoIter = std::vec::IntoIter<Size>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Shape {
    type Item = &'a Size;
    type IntoIter = std::slice::Iter<'a, Size>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

macro_rules! shapes_from {
    ($([$($generics:tt)*] $source:ty),*) => {$(
        impl<$($generics)*> From<$source> for Shape {
            fn from(extents: $source) -> Self {
                extents.into_iter().collect()
            }
        }
    )*};
}

// An array of numbers is borrowed, and one of sizes is not, so that `&[]` and `[]` each have one meaning.
shapes_from!(
    [const N: usize] &[usize; N], [] &[usize], [] &Vec<usize>, [] Vec<usize>,
    [const N: usize] [Size; N], [] &[Size], [] &Vec<Size>, [] Vec<Size>, [] &Shape
);

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    fn eq(&self, other: &[usize; N]) -> bool {
        self.0 == other
    }
}

impl PartialEq<Vec<Size>> for Shape {
    fn eq(&self, other: &Vec<Size>) -> bool {
        self.0 == *other
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
