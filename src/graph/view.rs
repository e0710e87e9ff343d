//! Affine maps between indices: transposes, slices, broadcasts, padding and windows are all of this one form.

/// `offset + steps · index`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The value at index zero.
    pub offset: i64,
    /// The growth along each axis of the view.
    pub steps: Vec<i64>,
}

/// A way to read a tensor: which element of the source stands at each index of the view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The view's shape.
    pub shape: Vec<usize>,
    /// For each axis of the source, its coordinate as a function of the view's index.
    pub coordinates: Vec<Affine>,
}

impl Affine {
    /// The coordinate along `axis` of a view of rank `rank`.
    pub fn axis(axis: usize, rank: usize) -> Self {
        Self { offset: 0, steps: (0..rank).map(|other| i64::from(other == axis)).collect() }
    }

    /// `offset` at every index of a view of rank `rank`.
    pub fn constant(offset: i64, rank: usize) -> Self {
        Self { offset, steps: vec![0; rank] }
    }

    /// The least and the greatest value over a shape that is not empty.
    pub(crate) fn range(&self, shape: &[usize]) -> (i128, i128) {
        let reaches = self.steps.iter().zip(shape).map(|(&step, &extent)| i128::from(step) * (extent as i128 - 1));
        reaches.fold((self.offset.into(), self.offset.into()), |(low, high), reach| {
            (low + reach.min(0), high + reach.max(0))
        })
    }

    /// This function of an index whose own coordinates are `inner`, functions of an index of rank `rank`.
    pub(crate) fn after(&self, inner: &[Affine], rank: usize) -> Self {
        let mut result = Self::constant(self.offset, rank);
        for (&step, inner) in self.steps.iter().zip(inner) {
            result.offset += step * inner.offset;
            result.steps.iter_mut().zip(&inner.steps).for_each(|(total, inner)| *total += step * inner);
        }
        result
    }
}

impl View {
    /// The view that reads a tensor of this shape as it is.
    pub fn identity(shape: &[usize]) -> Self {
        Self {
            shape: shape.to_vec(),
            coordinates: (0..shape.len()).map(|axis| Affine::axis(axis, shape.len())).collect(),
        }
    }

    /// The view whose axis `i` is axis `order[i]` of the source.
    pub(crate) fn transposing(source: &[usize], order: &[usize]) -> Self {
        let mut view = Self::identity(source);
        for (axis, &from) in order.iter().enumerate() {
            view.shape[axis] = source[from];
            view.coordinates[from] = Affine::axis(axis, order.len());
        }
        view
    }

    /// The view that only adds and removes axes of extent 1, if that turns `source` into `shape`.
    pub(crate) fn squeezing(source: &[usize], shape: &[usize]) -> Option<Self> {
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let coordinate = |&extent: &usize| match extent {
            1 => Some(Affine::constant(0, shape.len())),
            _ => long_axes.next().filter(|&axis| shape[axis] == extent).map(|axis| Affine::axis(axis, shape.len())),
        };
        let coordinates = source.iter().map(coordinate).collect::<Option<_>>()?;
        long_axes.next().is_none().then(|| Self { shape: shape.to_vec(), coordinates })
    }

    /// The one spelling of this view: no step along an axis of extent 1, and no coordinate if it is empty.
    pub(crate) fn canonical(mut self) -> Self {
        let empty = self.shape.contains(&0);
        for coordinate in &mut self.coordinates {
            let steps = coordinate.steps.iter_mut().zip(&self.shape);
            steps.filter(|(_, extent)| empty || **extent == 1).for_each(|(step, _)| *step = 0);
            coordinate.offset *= i64::from(!empty);
        }
        self
    }

    /// Whether every index reads an element of the source.
    pub(crate) fn stays_inside(&self, source: &[usize]) -> bool {
        self.shape.contains(&0)
            || self.coordinates.iter().zip(source).all(|(coordinate, &extent)| {
                let (low, high) = coordinate.range(&self.shape);
                low >= 0 && high < extent as i128
            })
    }

    /// The view that undoes this one, if this one reads each element once, only reordering the long axes.
    pub(crate) fn inverse(&self, source: &[usize]) -> Option<Self> {
        let mut coordinates = vec![Affine::constant(0, source.len()); self.shape.len()];
        for (from, coordinate) in self.coordinates.iter().enumerate().filter(|(from, _)| source[*from] != 1) {
            let axis = coordinate.steps.iter().position(|&step| step != 0)?;
            let fresh = coordinates[axis].steps.iter().all(|&step| step == 0);
            if !fresh || *coordinate != Affine::axis(axis, self.shape.len()) || self.shape[axis] != source[from] {
                return None;
            }
            coordinates[axis] = Affine::axis(from, source.len());
        }
        let same_size = self.shape.iter().product::<usize>() == source.iter().product::<usize>();
        (same_size && self.stays_inside(source)).then(|| Self { shape: source.to_vec(), coordinates })
    }

    /// The single view that reads what this one reads from the result of `inner`.
    pub(crate) fn after(&self, inner: &View) -> Self {
        let compose = |coordinate: &Affine| coordinate.after(&self.coordinates, self.shape.len());
        Self { shape: self.shape.clone(), coordinates: inner.coordinates.iter().map(compose).collect() }
    }

    /// The view that reads what this one does, under `shape`, if the reshape only merges axes that continue each other.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if shape.contains(&0) {
            return None;
        }
        // Runs of axes that read like one, innermost first: each is its innermost axis and its total extent.
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for axis in (0..self.shape.len()).rev().filter(|&axis| self.shape[axis] != 1) {
            match runs.last_mut() {
                Some((inner, extent))
                    if self.coordinates.iter().all(|c| c.steps[axis] == c.steps[*inner] * *extent as i64) =>
                {
                    *extent *= self.shape[axis];
                }
                _ => runs.push((axis, self.shape[axis])),
            }
        }
        let mut coordinates: Vec<Affine> =
            self.coordinates.iter().map(|c| Affine::constant(c.offset, shape.len())).collect();
        let mut axes = (0..shape.len()).rev().filter(|&axis| shape[axis] != 1);
        for (inner, extent) in runs {
            let mut covered = 1;
            while covered < extent {
                let axis = axes.next()?;
                for (new, old) in coordinates.iter_mut().zip(&self.coordinates) {
                    new.steps[axis] = old.steps[inner] * covered as i64;
                }
                covered *= shape[axis];
            }
            if covered != extent {
                return None;
            }
        }
        Some(Self { shape: shape.to_vec(), coordinates })
    }

    /// The position read in a source that has these strides.
    pub(crate) fn position(&self, strides: Vec<i64>) -> Affine {
        Affine { offset: 0, steps: strides }.after(&self.coordinates, self.shape.len())
    }

    /// Whether it repeats along some axis.
    pub(crate) fn is_broadcast(&self) -> bool {
        (0..self.shape.len()).any(|axis| self.shape[axis] > 1 && self.repeats_along(axis))
    }

    /// Whether moving along `axis` reads the same element again.
    pub(crate) fn repeats_along(&self, axis: usize) -> bool {
        self.coordinates.iter().all(|coordinate| coordinate.steps[axis] == 0)
    }
}
