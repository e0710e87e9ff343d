//! What the user settles before a model is imported, and the input shapes that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use super::{DeclaredTensor, Dimension, ImportError};
use crate::tensor::{Dims, Tensor};

/// What a model leaves open. A name that the model lacks, or a setting that contradicts it, is an error.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The sizes of each symbolic dimension. Each combination of sizes becomes a function, named after those that
    /// vary, as in `sequence_64`. The first function has the first size of each.
    pub dims: BTreeMap<String, Vec<usize>>,
    /// The shapes of inputs. A shape also sets the symbolic dimensions in it, for the other inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The values of inputs, which then stop being inputs. One for an [optional](super::ModelFile::optional_inputs)
    /// input replaces its default.
    pub constants: BTreeMap<String, Tensor>,
    /// Replacements for the model's weights, of the same type and shape.
    pub params: BTreeMap<String, Tensor>,
    /// Whether to keep, for [training](crate::train), how the model runs while it is trained: with dropout, and with
    /// batch normalization on the batch's own statistics. Its functions then run for inference, whatever the file says.
    pub training: bool,
}

/// One of the functions that a model becomes.
pub(super) struct Variant {
    pub name: String,
    /// The shape of each input.
    pub shapes: Vec<Vec<usize>>,
}

/// The most functions that the sizes of dimensions may ask for.
const MAX_VARIANTS: usize = 256;

/// The size of each symbol so far, and what set it.
type Symbols<'a> = BTreeMap<&'a str, (usize, String)>;

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err(ImportError::Options(format!($($message)+)))
    };
}

impl ImportOptions {
    /// A variant for each combination of the dimensions' sizes.
    pub(super) fn variants(&self, inputs: &[DeclaredTensor]) -> Result<Vec<Variant>, ImportError> {
        self.check_names(inputs)?;
        let mut combinations = vec![(Vec::new(), Symbols::new())];
        for (symbol, sizes) in &self.dims {
            if sizes.is_empty() || sizes.iter().collect::<BTreeSet<_>>().len() < sizes.len() {
                refuse!("the dimension {symbol:?} needs one or more distinct sizes, but is given {sizes:?}");
            }
            if combinations.len().saturating_mul(sizes.len()) > MAX_VARIANTS {
                refuse!("the sizes of the dimensions ask for more than the limit of {MAX_VARIANTS} functions");
            }
            let mut longer = Vec::new();
            for (combination, &size) in combinations.iter().flat_map(|c| sizes.iter().map(move |size| (c, size))) {
                let (mut words, mut symbols) = combination.clone();
                words.extend((sizes.len() > 1).then(|| format!("{symbol}_{size}")));
                symbols.insert(symbol.as_str(), (size, "--dim".to_owned()));
                longer.push((words, symbols));
            }
            combinations = longer;
        }
        let variant = |(words, symbols): (Vec<String>, _)| {
            let name = if words.is_empty() { "main".to_owned() } else { words.join("_") };
            Ok(Variant { name, shapes: self.input_shapes(inputs, symbols)? })
        };
        combinations.into_iter().map(variant).collect()
    }

    /// The shape of each of `inputs`.
    fn input_shapes<'a>(
        &self,
        inputs: &'a [DeclaredTensor],
        mut symbols: Symbols<'a>,
    ) -> Result<Vec<Vec<usize>>, ImportError> {
        let given = inputs.iter().map(|input| self.given_shape(input)).collect::<Result<Vec<_>, _>>()?;
        for (input, shape) in inputs.iter().zip(&given) {
            shape.map_or(Ok(()), |shape| bind(input, shape, &mut symbols))?;
        }

        let mut shapes = Vec::new();
        let mut flags = Vec::new();
        for (input, given) in inputs.iter().zip(given) {
            match given.map_or_else(|| declared_shape(input, &symbols), |shape| Ok(shape.to_vec())) {
                Ok(shape) => shapes.push(shape),
                Err(needed) => flags.extend(needed),
            }
        }
        let mut seen = BTreeSet::new();
        flags.retain(|flag| seen.insert(flag.clone()));
        if !flags.is_empty() {
            refuse!("the model leaves the size of some dimensions open: pass {}", flags.join(" "));
        }
        Ok(shapes)
    }

    fn check_names(&self, inputs: &[DeclaredTensor]) -> Result<(), ImportError> {
        let names: BTreeSet<&String> = inputs.iter().map(|input| &input.name).collect();
        if let Some(name) = self.shapes.keys().chain(self.constants.keys()).find(|name| !names.contains(name)) {
            refuse!("the model has no input {name:?}: it has {}{}", list(&names), suggestion(name, &names));
        }
        let dimensions = inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let symbols = dimensions.filter_map(|dimension| match dimension {
            Dimension::Named(symbol) => Some(symbol),
            Dimension::Fixed(_) | Dimension::Unnamed => None,
        });
        let symbols: BTreeSet<&String> = symbols.collect();
        if let Some(symbol) = self.dims.keys().find(|symbol| !symbols.contains(symbol)) {
            let known = list(&symbols);
            let nearest = suggestion(symbol, &symbols);
            refuse!("the model's inputs have no symbolic dimension {symbol:?}: they have {known}{nearest}");
        }
        Ok(())
    }

    /// The shape that the options give `input`, directly or through its value.
    fn given_shape(&self, input: &DeclaredTensor) -> Result<Option<&[usize]>, ImportError> {
        let name = &input.name;
        let shape = self.shapes.get(name).map(Vec::as_slice);
        let Some(value) = self.constants.get(name) else { return Ok(shape) };
        if let Some(element) = input.element.filter(|&element| element != value.element()) {
            refuse!("the input {name:?} holds {element}, but the value given for it is {}", value.ty());
        }
        if let Some(shape) = shape.filter(|&shape| shape != value.shape()) {
            refuse!("the input {name:?} is given the shape {shape:?}, but the value {}", value.ty());
        }
        Ok(Some(value.shape()))
    }
}

/// Checks `shape` against the declaration of `input`, and records the symbols that it sets.
fn bind<'a>(input: &'a DeclaredTensor, shape: &[usize], symbols: &mut Symbols<'a>) -> Result<(), ImportError> {
    let name = &input.name;
    let Some(declared) = &input.shape else { return Ok(()) };
    let fits = |(dimension, &size): (&Dimension, &usize)| dimension.allows(size);
    if declared.len() != shape.len() || !declared.iter().zip(shape).all(fits) {
        let declared = declared.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ");
        refuse!("the input {name:?} has the shape [{declared}] in the model, which {shape:?} does not fit");
    }
    for (dimension, &size) in declared.iter().zip(shape) {
        let Some(symbol) = dimension.shared_symbol() else { continue };
        let source = format!("the shape {} of {name:?}", Dims(shape));
        let (earlier, earlier_source) = symbols.entry(symbol).or_insert_with(|| (size, source.clone()));
        if *earlier != size {
            refuse!("the dimension {symbol:?} is {earlier} by {earlier_source}, but {size} by {source}");
        }
    }
    Ok(())
}

/// The shape of `input` under `symbols`, or else the flags that would settle it.
fn declared_shape(input: &DeclaredTensor, symbols: &Symbols) -> Result<Vec<usize>, Vec<String>> {
    let shape_flag = |pattern: &str| vec![format!("--shape {}={pattern}", input.name.escape_debug())];
    let declared = input.shape.as_ref().ok_or_else(|| shape_flag("NxN.."))?;
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Some(*size),
        Dimension::Named(symbol) => symbols.get(symbol.as_str()).map(|(size, _)| *size),
        Dimension::Unnamed => None,
    };
    declared.iter().map(size).collect::<Option<_>>().ok_or_else(|| {
        if declared.iter().any(|dimension| size(dimension).is_none() && dimension.shared_symbol().is_none()) {
            let pattern = declared.iter().map(|dimension| size(dimension).map_or("N".to_owned(), |n| n.to_string()));
            return shape_flag(&pattern.collect::<Vec<_>>().join("x"));
        }
        let open = declared.iter().filter(|dimension| size(dimension).is_none());
        open.map(|symbol| format!("--dim {symbol}=N")).collect()
    })
}

fn list(names: &BTreeSet<&String>) -> String {
    let names: Vec<String> = names.iter().map(|name| format!("{name:?}")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

/// The end of a message about the unknown name `given`: the one of `known` that was probably meant, or nothing.
pub(crate) fn suggestion(given: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    const ALIKE: f64 = 0.8;
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase());
    let nearest = known.into_iter().map(|name| (likeness(name.as_ref()), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    let nearest = nearest.filter(|&(likeness, _)| likeness >= ALIKE);
    nearest.map(|(_, name)| format!("; did you mean {:?}?", name.as_ref())).unwrap_or_default()
}
