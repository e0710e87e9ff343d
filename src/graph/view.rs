//! Affine maps between indices: transposes, slices, broadcasts, padding and windows are all of this one form.

use crate::size::{Index, Shape, Size, Variable, reshaped_steps};

/// `offset + steps · index`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The value at index zero.
    pub offset: Size,
    /// The growth along each axis of the view.
    pub steps: Vec<i64>,
}

/// A way to read a tensor: which element of the source stands at each index of the view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The view's shape.
    pub shape: Shape,
    /// For each axis of the source, its coordinate as a function of the view's index.
    pub coordinates: Vec<Affine>,
}

impl Affine {
    /// The coordinate along `axis` of a view of rank `rank`.
    pub fn axis(axis: usize, rank: usize) -> Self {
        Self { offset: 0.into(), steps: (0..rank).map(|other| i64::from(other == axis)).collect() }
    }

    /// `offset` at every index of a view of rank `rank`.
    pub fn constant(offset: impl Into<Size>, rank: usize) -> Self {
        Self { offset: offset.into(), steps: vec![0; rank] }
    }

    /// The least and the greatest value over a shape that is not empty.
    pub(crate) fn range(&self, shape: &[Size]) -> (Size, Size) {
        let moving = self.steps.iter().zip(shape).filter(|(step, _)| **step != 0);
        moving.fold((self.offset.clone(), self.offset.clone()), |(low, high), (&step, extent)| {
            let reach = (extent - 1) * step;
            if step < 0 { (low + reach, high) } else { (low, high + reach) }
        })
    }

    /// This function of an index whose own coordinates are `inner`, functions of an index of rank `rank`.
    pub(crate) fn after(&self, inner: &[Affine], rank: usize) -> Self {
        let mut result = Self::constant(&self.offset, rank);
        for (&step, inner) in self.steps.iter().zip(inner) {
            result.offset = result.offset + &inner.offset * step;
            result.steps.iter_mut().zip(&inner.steps).for_each(|(total, inner)| *total += step * inner);
        }
        result
    }
}

impl View {
    /// The view that reads a tensor of this shape as it is.
    pub fn identity(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        Self { coordinates: (0..shape.len()).map(|axis| Affine::axis(axis, shape.len())).collect(), shape }
    }

    /// The view whose axis `i` is axis `order[i]` of the source.
    pub(crate) fn transposing(source: &[Size], order: &[usize]) -> Self {
        let mut view = Self::identity(source);
        for (axis, &from) in order.iter().enumerate() {
            view.shape[axis] = source[from].clone();
            view.coordinates[from] = Affine::axis(axis, order.len());
        }
        view
    }

    /// The view that only adds and removes axes of extent 1, if that turns `source` into `shape`.
    pub(crate) fn squeezing(source: &[Size], shape: &[Size]) -> Option<Self> {
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let coordinate = |extent: &Size| match extent.fixed() {
            Some(1) => Some(Affine::constant(0, shape.len())),
            _ => long_axes.next().filter(|&axis| shape[axis] == *extent).map(|axis| Affine::axis(axis, shape.len())),
        };
        let coordinates = source.iter().map(coordinate).collect::<Option<_>>()?;
        long_axes.next().is_none().then(|| Self { shape: shape.into(), coordinates })
    }

    /// The one spelling of this view: no step along an axis of extent 1, and no coordinate if it is empty.
    pub(crate) fn canonical(mut self) -> Self {
        let empty = self.shape.has_no_elements();
        for coordinate in &mut self.coordinates {
            let steps = coordinate.steps.iter_mut().zip(&self.shape);
            steps.filter(|(_, extent)| empty || **extent == 1).for_each(|(step, _)| *step = 0);
            if empty {
                coordinate.offset = 0.into();
            }
        }
        self
    }

    /// Whether every index is known to read an element of the source.
    pub(crate) fn stays_inside(&self, source: &[Size]) -> bool {
        self.excesses(source).next().is_none()
    }

    /// How far it reaches past each end of the source that it is not known to keep to. A coordinate has no excess in a
    /// run where an axis along which it moves is empty.
    pub(crate) fn excesses(&self, source: &[Size]) -> impl Iterator<Item = Size> {
        let coordinates = self.coordinates.iter().zip(source).filter(|_| !self.shape.has_no_elements());
        coordinates.flat_map(|(coordinate, extent)| {
            let (low, high) = coordinate.range(&self.shape);
            let moving =
                || self.shape.iter().zip(&coordinate.steps).filter(|(extent, step)| **step != 0 && extent.least() <= 0);
            let ends = [-low, high + 1 - extent].into_iter().filter(|excess| excess.most() > 0);
            ends.map(move |excess| moving().fold(excess, |excess, (extent, _)| excess.min(extent)))
                .filter(|excess| excess.most() > 0)
        })
    }

    pub(super) fn sizes_mut(&mut self) -> impl Iterator<Item = &mut Size> {
        self.shape.iter_mut().chain(self.coordinates.iter_mut().map(|coordinate| &mut coordinate.offset))
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = Variable> {
        self.shape.variables().chain(self.coordinates.iter().flat_map(|coordinate| coordinate.offset.variables()))
    }

    /// The view that undoes this one, if this one reads each element once, only reordering the long axes.
    pub(crate) fn inverse(&self, source: &[Size]) -> Option<Self> {
        let mut coordinates = vec![Affine::constant(0, source.len()); self.shape.len()];
        for (from, coordinate) in self.coordinates.iter().enumerate().filter(|(from, _)| source[*from] != 1) {
            let axis = coordinate.steps.iter().position(|&step| step != 0)?;
            let fresh = coordinates[axis].steps.iter().all(|&step| step == 0);
            if !fresh || *coordinate != Affine::axis(axis, self.shape.len()) || self.shape[axis] != source[from] {
                return None;
            }
            coordinates[axis] = Affine::axis(from, source.len());
        }
        let same_size = self.shape.count() == source.iter().product::<Size>();
        (same_size && self.stays_inside(source)).then(|| Self { shape: source.into(), coordinates })
    }

    /// The single view that reads what this one reads from the result of `inner`.
    pub(crate) fn after(&self, inner: &View) -> Self {
        let compose = |coordinate: &Affine| coordinate.after(&self.coordinates, self.shape.len());
        Self { shape: self.shape.clone(), coordinates: inner.coordinates.iter().map(compose).collect() }
    }

    /// The view that reads what this one does, under `shape`, if the reshape only merges axes that continue each other.
    pub(crate) fn reshaped(&self, shape: &[Size]) -> Option<Self> {
        let steps: Vec<Vec<Size>> =
            self.coordinates.iter().map(|c| c.steps.iter().map(|&step| step.into()).collect()).collect();
        let coordinate = |(old, steps): (&Affine, Vec<Size>)| {
            Some(Affine { offset: old.offset.clone(), steps: steps.iter().map(Size::number).collect::<Option<_>>()? })
        };
        let coordinates = self.coordinates.iter().zip(reshaped_steps(&steps, &self.shape, shape)?).map(coordinate);
        Some(Self { shape: shape.into(), coordinates: coordinates.collect::<Option<_>>()? })
    }

    /// The index of the source that is read at `index`.
    pub(crate) fn read_at(&self, index: &[Index]) -> Vec<Index> {
        self.coordinates.iter().map(|c| Index::affine(0, &c.steps, index) + c.offset.index()).collect()
    }

    /// The position read in a source that has these strides.
    pub(crate) fn position(&self, strides: Vec<i64>) -> Affine {
        Affine { offset: 0.into(), steps: strides }.after(&self.coordinates, self.shape.len())
    }

    /// Whether it repeats along some axis.
    pub(crate) fn is_broadcast(&self) -> bool {
        (0..self.shape.len()).any(|axis| self.shape[axis].room() > 1 && self.repeats_along(axis))
    }

    /// Whether moving along `axis` reads the same element again.
    pub(crate) fn repeats_along(&self, axis: usize) -> bool {
        self.coordinates.iter().all(|coordinate| coordinate.steps[axis] == 0)
    }
}
