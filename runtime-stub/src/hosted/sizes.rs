//! The sizes that a caller chooses at run time: their ranges, the shapes that they give, and the way back from shapes.

use std::fmt;

use crate::{Category, Disagreement, Length, RunError, RuntimeBundle, Symbol, Term};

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

    fn check(&self, value: i128, tensor: Option<&Symbol>) -> Result<i64, RunError> {
        i64::try_from(value).ok().filter(|value| (self.low..=self.high).contains(value)).ok_or_else(|| {
            RunError::SizeOutOfRange { size: self.clone(), value, tensor: tensor.map(|tensor| tensor.name.clone()) }
        })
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

    /// Its real bytes for these sizes, which are never more than [`size`](Self::size).
    pub fn size_for(&self, sizes: &[i64]) -> u64 {
        if self.lengths.is_empty() {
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

    fn axes_for(&self, sizes: &[i64]) -> impl Iterator<Item = u64> {
        let real = |(axis, &room)| self.lengths.get(axis).map_or(room, |length: &Length| length.evaluate(sizes, room));
        self.shape.iter().enumerate().map(real)
    }

    /// Whether `shape` is right, apart from the open axes.
    fn admits(&self, shape: &[u64]) -> bool {
        let fits = |(axis, (given, real))| self.open_length(axis).is_some() || given == real;
        shape.len() == self.shape.len() && shape.iter().copied().zip(self.axes_for(&[])).enumerate().all(fits)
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
        self.sizes.iter().zip(sizes).try_for_each(|(range, &value)| range.check(value.into(), None).map(drop))
    }

    /// The sizes for which the inputs and state, in the order of `io`, have these shapes. A function without open sizes
    /// has the shapes checked all the same.
    pub fn sizes_for(&self, shapes: &[impl AsRef<[u64]>]) -> Result<Vec<i64>, RunError> {
        let inputs = self.inputs();
        if shapes.len() != inputs.len() {
            let expected = inputs.iter().map(|symbol| symbol.name.clone()).collect();
            return Err(RunError::InputCount { expected, given: shapes.len() });
        }
        let tensors = inputs.iter().zip(shapes.iter().map(AsRef::as_ref));
        if let Some((symbol, shape)) = tensors.clone().find(|(symbol, shape)| !symbol.admits(shape)) {
            let expected = symbol.display_shape(&self.sizes).to_string();
            return Err(RunError::Shape { tensor: symbol.name.clone(), expected, given: shape.into() });
        }
        let axes = tensors.flat_map(|(symbol, shape)| {
            let axes = symbol.lengths.iter().zip(shape).enumerate();
            axes.map(move |(axis, (length, &given))| Axis { symbol, axis, length, given })
        });
        // The first axis that is a size alone gives its value.
        let source = |position: usize| axes.clone().find(|axis| axis.length.as_size() == Some(position));
        let value = |(position, range): (usize, &SizeRange)| match source(position) {
            Some(axis) => range.check(axis.given.into(), Some(axis.symbol)),
            None if range.low == range.high => Ok(range.low),
            None => Err(RunError::SizeNotSet(range.clone())),
        };
        let sizes: Vec<i64> = self.sizes.iter().enumerate().map(value).collect::<Result<_, _>>()?;

        let Some(wrong) = axes.clone().find(|axis| axis.given != axis.real(&sizes)) else { return Ok(sizes) };
        let used = (0..sizes.len()).filter(|&position| wrong.length.terms().contains(&Term::Size(position as u32)));
        let sources = used.filter_map(|at| Some((self.sizes[at].clone(), sizes[at], source(at)?.symbol.name.clone())));
        Err(RunError::SizesDisagree(Box::new(Disagreement {
            tensor: wrong.symbol.name.clone(),
            axis: wrong.axis,
            given: wrong.given,
            expected: wrong.real(&sizes),
            length: wrong.length.display(&self.sizes).to_string(),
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
struct Axis<'a> {
    symbol: &'a Symbol,
    axis: usize,
    length: &'a Length,
    given: u64,
}

impl Axis<'_> {
    fn real(&self, sizes: &[i64]) -> u64 {
        self.length.evaluate(sizes, self.symbol.shape[self.axis])
    }
}
