//! What the user settles before a model is imported, and the functions that follow from it.

mod advice;
mod formula;
mod guess;
mod narrow;
mod state;
#[cfg(test)]
mod tests;
mod variant;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

pub(super) use advice::flag;
pub(crate) use advice::{is_unprintable, option, quoted, suggestion, usual_size};
use formula::Formula;
pub(super) use guess::{Guess, RANKS};
pub(super) use state::Carried;
pub(super) use variant::Variant;

use super::{DeclaredTensor, Dimension, ImportError};
use crate::tensor::Tensor;

/// What a model leaves open. A name that the model lacks, or a setting that contradicts it, is an error.
///
/// A dimension whose name is arithmetic on others, such as `past + new`, follows from them unless it is set itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The sizes of each symbolic dimension. Each combination of sizes becomes a function, named after those that
    /// vary, as in `sequence_64`. The first function has the first size of each.
    pub dims: BTreeMap<String, Vec<usize>>,
    /// The symbolic dimensions whose sizes are chosen at run time. Each range here or in [`open_shapes`](Self::open_shapes)
    /// becomes one of a function's [sizes](crate::Function::sizes), in the order of the inputs' axes.
    pub ranges: BTreeMap<String, RangeInclusive<usize>>,
    /// The shapes of inputs. A shape also sets the symbolic dimensions in it, for the other inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The same, for shapes with ranges. Ranges on axes of one name are cut to what they share, and must agree in a run.
    pub open_shapes: BTreeMap<String, Vec<Extent>>,
    /// The room for a length that the data decides, where nothing else limits it.
    pub bound: Option<usize>,
    /// The same, by the name of the node that makes the length.
    pub bounds: BTreeMap<String, usize>,
    /// Inputs that become [state](crate::graph::FunctionBuilder::carry), each with the output that is its next value. A `*` in both
    /// names stands for any text, as in `past_key_values.*` and `present.*`.
    pub state: BTreeMap<String, String>,
    /// The tensors to compute in place of the model's outputs, in order. They may be inner ones. What they do not need is
    /// cut off, and need not be supported: an input that they do not need stops being one. The next values of
    /// [`state`](Self::state) are computed too, and stay state.
    pub outputs: Vec<String>,
    /// The values of inputs, which then stop being inputs. One for an [optional](super::ModelFile::optional_inputs)
    /// input replaces its default.
    pub constants: BTreeMap<String, Tensor>,
    /// Replacements for the model's weights, of the same type and shape.
    pub params: BTreeMap<String, Tensor>,
    /// The [signatures](super::ModelFile::signatures) of a TFLite file to import, each as a function of that name. With
    /// none, the file's first subgraph is imported.
    pub signatures: Vec<String>,
    /// Whether to keep, for [training](crate::train), how the model runs while it is trained: with dropout, and with
    /// batch normalization on the batch's own statistics. Its functions then run for inference, whatever the file says.
    pub training: bool,
    /// The shapes of inputs that are at hand. Each fixes the axes of its input that no range leaves open.
    pub(crate) samples: BTreeMap<String, Vec<usize>>,
}

/// What the options say of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// One number.
    Fixed(usize),
    /// Any number in the range, chosen at run time.
    Range(RangeInclusive<usize>),
}

impl Extent {
    /// The numbers that it allows.
    pub fn range(&self) -> RangeInclusive<usize> {
        match self {
            Self::Fixed(extent) => *extent..=*extent,
            Self::Range(range) => range.clone(),
        }
    }

    /// The numbers, unless one of `extents` is a range.
    pub(crate) fn all_fixed(extents: &[Self]) -> Option<Vec<usize>> {
        extents.iter().map(|extent| if let Self::Fixed(extent) = *extent { Some(extent) } else { None }).collect()
    }
}

/// As a flag takes it: `3`, or `1..8`.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Range(range) => write!(f, "{}..{}", range.start(), range.end()),
        }
    }
}

/// The most functions that the sizes of dimensions may ask for.
const MAX_VARIANTS: usize = 256;

/// The greatest end of a range, and the greatest bound.
const MAX_ROOM: usize = i32::MAX as usize;

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(ImportError::Options(format!($($message)+)))
    };
}
use refuse;

impl ImportOptions {
    /// The room for a length that the node of this name makes.
    pub(super) fn bound_for(&self, node: &str) -> Option<usize> {
        self.bounds.get(node).copied().or(self.bound)
    }

    fn set_dim(&mut self, symbol: &str, extent: Extent) {
        match extent {
            Extent::Fixed(size) => _ = self.dims.insert(symbol.to_owned(), vec![size]),
            Extent::Range(range) => _ = self.ranges.insert(symbol.to_owned(), range),
        }
    }

    pub(crate) fn set_shape(&mut self, input: String, extents: Vec<Extent>) {
        match Extent::all_fixed(&extents) {
            Some(shape) => _ = self.shapes.insert(input, shape),
            None => _ = self.open_shapes.insert(input, extents),
        }
    }

    /// Whether some size is left for a run to choose.
    pub(crate) fn has_ranges(&self) -> bool {
        !self.ranges.is_empty() || self.open_shapes.values().flatten().any(|extent| matches!(extent, Extent::Range(_)))
    }

    /// Whether the dimension `symbol` is given sizes or a range.
    pub(super) fn sets(&self, symbol: &str) -> bool {
        self.dims.contains_key(symbol) || self.ranges.contains_key(symbol)
    }

    /// Whether the shape of the input `name` is given in some way.
    pub(super) fn gives_shape(&self, name: &str) -> bool {
        self.shapes.contains_key(name)
            || self.open_shapes.contains_key(name)
            || self.samples.contains_key(name)
            || self.constants.contains_key(name)
    }

    /// A variant for each combination of the dimensions' sizes.
    pub(super) fn variants(&self, inputs: &[DeclaredTensor]) -> Result<Vec<Variant>, ImportError> {
        self.check_names(inputs)?;
        self.check_ranges()?;
        let mut combinations = vec![(Vec::new(), Vec::new())];
        for (symbol, sizes) in &self.dims {
            if sizes.is_empty() || sizes.iter().collect::<BTreeSet<_>>().len() < sizes.len() {
                refuse!("the dimension {symbol:?} needs one or more distinct sizes, but is given {sizes:?}");
            }
            if combinations.len().saturating_mul(sizes.len()) > MAX_VARIANTS {
                refuse!("the sizes of the dimensions ask for more than the limit of {MAX_VARIANTS} functions");
            }
            let mut longer = Vec::new();
            for (combination, &size) in combinations.iter().flat_map(|c| sizes.iter().map(move |size| (c, size))) {
                let (mut words, mut dims) = combination.clone();
                words.extend((sizes.len() > 1).then(|| format!("{symbol}_{size}")));
                dims.push((symbol.as_str(), size));
                longer.push((words, dims));
            }
            combinations = longer;
        }
        let variant = |(words, dims): (Vec<String>, Vec<_>)| {
            let name = if words.is_empty() { "main".to_owned() } else { words.join("_") };
            Variant::new(name, self, &dims, inputs)
        };
        combinations.into_iter().map(variant).collect()
    }

    fn check_names(&self, inputs: &[DeclaredTensor]) -> Result<(), ImportError> {
        let names: BTreeSet<&str> = inputs.iter().map(|input| &*input.name).collect();
        let mut given = self.shapes.keys().chain(self.open_shapes.keys()).chain(self.constants.keys());
        if let Some(name) = given.find(|name| !names.contains(name.as_str())) {
            refuse!("the model has no input {name:?}: it has {}{}", list(&names), suggestion(name, &names));
        }
        let symbols = symbols(inputs);
        let formulas: Vec<Formula> = symbols.iter().filter_map(|symbol| Formula::parse(symbol)).collect();
        let is_part = |symbol: &str| formulas.iter().any(|formula| formula.names().any(|name| name == symbol));
        let mut given = self.dims.keys().chain(self.ranges.keys());
        if let Some(symbol) = given.find(|symbol| !symbols.contains(symbol.as_str()) && !is_part(symbol)) {
            let known = list(&symbols);
            let advice = if symbols.is_empty() {
                ". Leave out --dim: --shape sets an axis that has no name".to_owned()
            } else {
                suggestion(symbol, &symbols)
            };
            refuse!("the model's inputs have no symbolic dimension {symbol:?}: they have {known}{advice}");
        }
        if let Some(symbol) = self.ranges.keys().find(|symbol| !symbols.contains(symbol.as_str())) {
            refuse!(
                "no axis of an input is {symbol:?} alone, so a run would not show its size: fix it, or give ranges to the \
                 dimensions themselves, which are {}",
                list(&symbols)
            );
        }
        Ok(())
    }

    fn check_ranges(&self) -> Result<(), ImportError> {
        if let Some(symbol) = self.ranges.keys().find(|symbol| self.dims.contains_key(*symbol)) {
            refuse!("the dimension {symbol:?} is given both fixed sizes and a range");
        }
        if let Some(name) = self.open_shapes.keys().find(|name| self.shapes.contains_key(*name)) {
            refuse!("the input {name:?} is given two shapes");
        }
        for (symbol, range) in &self.ranges {
            check_range(range, &format!("the dimension {symbol:?}"))?;
        }
        for (name, extents) in &self.open_shapes {
            for (axis, extent) in extents.iter().enumerate() {
                if let Extent::Range(range) = extent {
                    check_range(range, &format!("axis {axis} of {name:?}"))?;
                }
            }
        }
        if let Some(bound) = self.bounds.values().chain(&self.bound).find(|&&bound| bound > MAX_ROOM) {
            refuse!("the bound {bound} passes the limit of {MAX_ROOM}: memory is set aside for all of it");
        }
        Ok(())
    }
}

fn check_range(range: &RangeInclusive<usize>, subject: &str) -> Result<(), ImportError> {
    let (&low, &high) = (range.start(), range.end());
    if low > high {
        refuse!("the range {low}..{high} of {subject} is empty: the least size comes first, as in {high}..{low}");
    }
    if high > MAX_ROOM {
        refuse!(
            "the range {low}..{high} of {subject} passes the limit of {MAX_ROOM}: memory is set aside for its greatest size"
        );
    }
    Ok(())
}

/// The names of the inputs' axes.
fn symbols(inputs: &[DeclaredTensor]) -> BTreeSet<&str> {
    inputs.iter().flat_map(|input| input.shape.iter().flatten()).filter_map(Dimension::symbol).collect()
}

fn list(names: &BTreeSet<&str>) -> String {
    let names: Vec<String> = names.iter().map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
