//! The sizes that a caller chooses at run time: their ranges, the shapes that they give, and the way back from shapes.

use std::fmt;

use crate::{Category, Disagreement, Length, RunError, RuntimeBundle, Symbol};

/// A size that is chosen at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeRange {
    /// The model's name for it, which may hold any character.
    pub name: String,
    /// Its least value, which is not negative.
    pub low: i64,
    /// Its greatest value.
    pub high: i64,
}

impl SizeRange {
    /// A size from `low` to `high`, both included.
    pub fn new(name: impl Into<String>, low: i64, high: i64) -> Self {
        Self { name: name.into(), low, high }
    }

    fn check(&self, value: i128, tensor: Option<&Symbol>) -> Result<(), RunError> {
        if (self.low.into()..=self.high.into()).contains(&value) {
            return Ok(());
        }
        Err(RunError::SizeOutOfRange { size: self.clone(), value, tensor: tensor.map(|tensor| tensor.name.clone()) })
    }
}

/// As `--dim` takes it: `batch=1..8`.
impl fmt::Display for SizeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}..{}", self.name, self.low, self.high)
    }
}

impl Symbol {
    /// Its real shape for these sizes, which is never more than [`shape`](Self::shape).
    pub fn shape_for(&self, sizes: &[i64]) -> Vec<u64> {
        self.axes_for(sizes).collect()
    }

    /// Its real shape after a run with these sizes.
    pub fn next_shape_for(&self, sizes: &[i64]) -> Vec<u64> {
        self.evaluate(if self.grows() { &self.next_lengths } else { &self.lengths }, sizes).collect()
    }

    /// The bytes that its buffer has for these sizes: never more than [`size`](Self::size), and that if it [grows](Self::grows).
    pub fn size_for(&self, sizes: &[i64]) -> u64 {
        if self.lengths.is_empty() || self.grows() {
            return self.size;
        }
        self.axes_for(sizes).fold(self.element.size() as u64, u64::saturating_mul)
    }

    /// The length of an axis, if the sizes decide it.
    pub fn open_length(&self, axis: usize) -> Option<&Length> {
        self.lengths.get(axis).filter(|length| length.as_constant().is_none())
    }

    /// Its shape with the names of `sizes`, such as `[batch, 3, (height + 1) / 2]`.
    pub fn display_shape(&self, sizes: &[SizeRange]) -> impl fmt::Display + use<> {
        let axis = |(axis, room): (usize, &u64)| match self.lengths.get(axis) {
            Some(length) => length.display(sizes).to_string(),
            None => room.to_string(),
        };
        format!("[{}]", self.shape.iter().enumerate().map(axis).collect::<Vec<_>>().join(", "))
    }

    pub(super) fn axes_for(&self, sizes: &[i64]) -> impl Iterator<Item = u64> {
        self.evaluate(&self.lengths, sizes)
    }

    fn evaluate(&self, lengths: &[Length], sizes: &[i64]) -> impl Iterator<Item = u64> {
        let real = |(axis, &room)| lengths.get(axis).map_or(room, |length: &Length| length.evaluate(sizes, room));
        self.shape.iter().enumerate().map(real)
    }

    /// Checks that `shape` is right, apart from the open axes.
    pub(super) fn admit(&self, shape: &[u64], sizes: &[SizeRange]) -> Result<(), RunError> {
        let fits = |(axis, (given, real))| self.open_length(axis).is_some() || given == real;
        if shape.len() == self.shape.len() && shape.iter().copied().zip(self.axes_for(&[])).enumerate().all(fits) {
            return Ok(());
        }
        let expected = self.display_shape(sizes).to_string();
        Err(RunError::Shape { tensor: self.name.clone(), expected, given: shape.into() })
    }
}

impl RuntimeBundle {
    /// The array of sizes in `io`, if the function has any. It follows the [`inputs`](Self::inputs).
    pub fn sizes_symbol(&self) -> Option<&Symbol> {
        self.io().get(self.inputs().len()).filter(|symbol| symbol.category == Category::Sizes)
    }

    /// Checks that there is one value for each size, and that it is in range.
    pub fn check_sizes(&self, sizes: &[i64]) -> Result<(), RunError> {
        if sizes.len() != self.sizes.len() {
            return Err(RunError::SizeCount { expected: self.sizes.clone(), given: sizes.len() });
        }
        self.sizes.iter().zip(sizes).try_for_each(|(range, &value)| range.check(value.into(), None))
    }

    /// The sizes for which the inputs and state, in the order of `io`, have these shapes. A function without open sizes
    /// has the shapes checked all the same. A run that the state has no room for is refused as [`RunError::StateFull`].
    pub fn sizes_for(&self, shapes: &[impl AsRef<[u64]>]) -> Result<Vec<i64>, RunError> {
        let inputs = self.inputs();
        if shapes.len() != inputs.len() {
            let expected = inputs.iter().map(|symbol| symbol.name.clone()).collect();
            return Err(RunError::InputCount { expected, given: shapes.len() });
        }
        let tensors = inputs.iter().zip(shapes.iter().map(AsRef::as_ref));
        tensors.clone().try_for_each(|(symbol, shape)| symbol.admit(shape, &self.sizes))?;
        let mut sizes = Vec::new();
        self.find_sizes(tensors.flat_map(|(symbol, shape)| Axis::all(symbol, shape)), &mut sizes)?;
        Ok(sizes)
    }

    /// Replaces `sizes` by those that give `axes` their lengths. Only an error allocates.
    pub(super) fn find_sizes<'a>(
        &self,
        axes: impl Iterator<Item = Axis<'a>> + Clone,
        sizes: &mut Vec<i64>,
    ) -> Result<(), RunError> {
        // The first axis that is a size alone gives its value.
        let source = |position: usize| axes.clone().find(|axis| axis.length().as_size() == Some(position));
        sizes.clear();
        for (position, range) in self.sizes.iter().enumerate() {
            sizes.push(match source(position) {
                Some(axis) => axis.given.try_into().unwrap_or(i64::MAX),
                None if range.low == range.high => range.low,
                None => return Err(RunError::SizeNotSet(range.clone())),
            });
        }
        // State that is full puts sizes out of range too. But if it is empty, they are the cause.
        axes.clone().filter(|axis| axis.given > 0).try_for_each(|axis| axis.check_room(&self.sizes, sizes))?;
        for (position, range) in self.sizes.iter().enumerate() {
            source(position).map_or(Ok(()), |axis| range.check(axis.given.into(), Some(axis.symbol)))?;
        }
        axes.clone().filter(|axis| axis.given == 0).try_for_each(|axis| axis.check_room(&self.sizes, sizes))?;

        let Some(wrong) = axes.clone().find(|axis| axis.given != axis.real(sizes)) else { return Ok(()) };
        let used = (0..sizes.len()).filter(|&position| wrong.length().mentions(position));
        let sources = used.filter_map(|at| Some((self.sizes[at].clone(), sizes[at], source(at)?.symbol.name.clone())));
        Err(RunError::SizesDisagree(Box::new(Disagreement {
            tensor: wrong.symbol.name.clone(),
            axis: wrong.axis,
            given: wrong.given,
            expected: wrong.real(sizes),
            length: wrong.length().display(&self.sizes).to_string(),
            sources: sources.collect(),
        })))
    }

    /// The shapes of the inputs and state, and the ranges in them.
    pub(super) fn accepted_shapes(&self) -> String {
        let shapes: Vec<_> = self.inputs().iter().map(|symbol| symbol.display_shape(&self.sizes).to_string()).collect();
        let ranges: Vec<_> = self.sizes.iter().map(SizeRange::to_string).collect();
        let with = if ranges.is_empty() { "" } else { " with " };
        format!("[{}]{with}{}", shapes.join(", "), ranges.join(", "))
    }
}

/// An axis of a tensor that the caller gave.
#[derive(Clone, Copy)]
pub(super) struct Axis<'a> {
    pub symbol: &'a Symbol,
    pub axis: usize,
    pub given: u64,
}

impl<'a> Axis<'a> {
    /// Those of a tensor that has an open one.
    pub fn all(symbol: &'a Symbol, shape: &'a [u64]) -> impl Iterator<Item = Self> + Clone {
        shape.iter().take(symbol.lengths.len()).enumerate().map(move |(axis, &given)| Self { symbol, axis, given })
    }

    fn length(&self) -> &'a Length {
        &self.symbol.lengths[self.axis]
    }

    fn real(&self, sizes: &[i64]) -> u64 {
        self.length().evaluate(sizes, self.symbol.shape[self.axis])
    }

    /// Fails if it is an axis that grows, and a run with these sizes would pass its room or begin past its range.
    fn check_room(&self, ranges: &[SizeRange], sizes: &[i64]) -> Result<(), RunError> {
        let Self { symbol, axis, given: length } = *self;
        let room = symbol.shape[axis];
        let Some(next) = symbol.next_length(axis).filter(|_| length <= room) else { return Ok(()) };
        let needed = next.evaluate(sizes, u64::MAX);
        if needed <= room && self.length().as_size().is_none_or(|size| length <= ranges[size].high as u64) {
            return Ok(());
        }
        Err(RunError::StateFull { tensor: symbol.name.clone(), length, needed, room })
    }
}
