//! The sizes of one function, and the shapes of its inputs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::advice::{decoder_range, flag, usual_size};
use super::formula::Formula;
use super::{Extent, ImportOptions, refuse, symbols};
use crate::graph::{self, Builder, FunctionBuilder, Names, Value};
use crate::import::{DeclaredTensor, Dimension, ImportError};
use crate::size::{Shape, Size, Variable};

/// One of the functions that a model becomes.
pub(in crate::import) struct Variant {
    pub name: String,
    ranges: Vec<Range>,
    /// What each symbol stands for.
    symbols: BTreeMap<String, Axis>,
    /// The axes of each input as the caller gives them, and as the model reads them.
    inputs: Vec<Vec<(Axis, Axis)>>,
    /// The size of each range, once they are declared.
    sizes: RefCell<Vec<Size>>,
}

/// A size that is chosen at run time.
struct Range {
    name: String,
    range: RangeInclusive<usize>,
    /// The flag that would fix it.
    flag: String,
}

#[derive(Clone)]
enum Axis {
    Fixed(usize),
    /// The position of a range.
    Range(usize),
    Formula(Formula),
}

/// What the options say of each axis of an input, if they say anything of its shape.
type Given = Option<Vec<Option<Extent>>>;

/// What each symbol may be, and what set it.
type Settings<'a> = BTreeMap<&'a str, (Extent, String)>;

impl Variant {
    /// Adds the sizes to `function`, and gives the shape of each input.
    pub fn declare(&self, function: &mut FunctionBuilder) -> graph::Result<Vec<Shape>> {
        let add = |Range { name, range, flag }: &Range| function.add_size(name, range.clone(), Some(flag.clone()));
        self.sizes.replace(self.ranges.iter().map(add).collect::<graph::Result<_>>()?);
        self.inputs.iter().map(|axes| self.shape(axes.iter().map(|(given, _)| given))).collect()
    }

    /// What the model reads for the [declared](Self::declare) input at `position`, in which all axes of one name have
    /// one size.
    pub fn unified(&self, b: &Builder, position: usize, value: Value) -> graph::Result<Value> {
        let shape = self.shape(self.inputs[position].iter().map(|(_, read)| read))?;
        b.conform(value, shape, || "axes of one name have sizes that differ".to_owned())
    }

    fn shape<'a>(&self, axes: impl Iterator<Item = &'a Axis>) -> graph::Result<Shape> {
        let shape: Option<Shape> = axes.map(|axis| Some(self.size(axis)?.positive())).collect();
        shape.ok_or_else(|| graph::GraphError::Invalid("the formula of a dimension has no value".to_owned()))
    }

    fn size(&self, axis: &Axis) -> Option<Size> {
        match axis {
            Axis::Fixed(extent) => Some(extent.into()),
            Axis::Range(position) => self.sizes.borrow().get(*position).cloned(),
            Axis::Formula(formula) => formula.evaluate(|name| self.size(self.symbols.get(name)?)),
        }
    }

    /// The function in which the symbols of `dims` have those sizes.
    pub(super) fn new(
        name: String,
        options: &ImportOptions,
        dims: &[(&str, usize)],
        inputs: &[DeclaredTensor],
    ) -> Result<Self, ImportError> {
        let fixed = dims.iter().map(|&(symbol, size)| (symbol, Extent::Fixed(size)));
        let open = options.ranges.iter().map(|(symbol, range)| (symbol.as_str(), Extent::Range(range.clone())));
        let mut settings: Settings =
            fixed.chain(open).map(|(symbol, extent)| (symbol, (extent, "--dim".to_owned()))).collect();
        let mut given = inputs.iter().map(|input| given_shape(options, input)).collect::<Result<Vec<_>, _>>()?;
        for (input, extents) in inputs.iter().zip(&given) {
            extents.as_ref().map_or(Ok(()), |extents| bind(input, extents, &mut settings))?;
        }
        for (input, extents) in inputs.iter().zip(&mut given).filter(|(_, extents)| extents.is_none()) {
            if let Some(sample) = options.samples.get(&input.name) {
                bind(input, extents.insert(fixed_axes(input, sample, &settings)?), &mut settings)?;
            }
        }

        let mut variant =
            Self { name, ranges: Vec::new(), symbols: BTreeMap::new(), inputs: Vec::new(), sizes: RefCell::default() };
        let own_ranges = variant.add_ranges(options, inputs, &given, &settings);
        for (symbol, (extent, _)) in &settings {
            variant.symbols.entry((*symbol).to_owned()).or_insert(Axis::Fixed(*extent.range().start()));
        }
        let axes =
            inputs.iter().zip(&given).zip(own_ranges).map(|((input, given), own)| variant.axes(input, given, &own));
        let axes = axes.collect::<Result<Vec<_>, _>>()?;
        let Some(settled) = axes.iter().map(|axes| axes.clone()?.into_iter().collect()).collect() else {
            refuse!(
                "the model leaves the size of some dimensions open. Each takes a number, or a range such as 1..8 to \
                 choose it at run time. For example, pass {}",
                variant.missing_flags(options, inputs, &axes).join(" ")
            );
        };
        Ok(Self { inputs: settled, ..variant })
    }

    /// Lists the ranges in the order of the inputs' axes. For each input it gives those of its own shape, by their axes.
    fn add_ranges(
        &mut self,
        options: &ImportOptions,
        inputs: &[DeclaredTensor],
        given: &[Given],
        settings: &Settings,
    ) -> Vec<BTreeMap<usize, usize>> {
        let mut names = Names::new(options.ranges.keys().map(String::as_str));
        let mut listed = BTreeSet::new();
        let mut own_ranges = vec![BTreeMap::new(); inputs.len()];
        for ((input, given), own) in inputs.iter().zip(given).zip(&mut own_ranges) {
            let declared = input.shape.as_deref().unwrap_or_default();
            let given = given.as_deref().unwrap_or_default();
            for axis in (0..declared.len().max(given.len())).filter(|_| !options.constants.contains_key(&input.name)) {
                let dimension = declared.get(axis).unwrap_or(&Dimension::Unnamed);
                let position = self.ranges.len();
                let symbol = if let Some(Some(Extent::Range(range))) = given.get(axis) {
                    let symbol = dimension.shared_symbol();
                    let is_first =
                        |symbol: &&str| !self.symbols.contains_key(*symbol) && !options.ranges.contains_key(*symbol);
                    let name = symbol.filter(is_first).map_or_else(|| format!("{}_{axis}", input.name), str::to_owned);
                    let range = symbol.map_or(range.clone(), |symbol| settings[symbol].0.range());
                    let mut fixed = given.to_vec();
                    fixed[axis] = Some(Extent::Fixed(*range.end()));
                    self.ranges.push(Range {
                        name: names.fresh(&name),
                        range,
                        flag: flag("shape", &input.name, pattern(&fixed, "x")),
                    });
                    own.insert(axis, position);
                    symbol
                } else {
                    let symbol = dimension
                        .symbol()
                        .filter(|&symbol| options.ranges.contains_key(symbol) && listed.insert(symbol));
                    self.ranges.extend(symbol.map(|symbol| {
                        let range = settings[symbol].0.range();
                        Range { name: symbol.to_owned(), flag: flag("dim", symbol, range.end()), range }
                    }));
                    symbol
                };
                if let Some(symbol) = symbol {
                    self.symbols.entry(symbol.to_owned()).or_insert(Axis::Range(position));
                }
            }
        }
        // These stand in for the function's own, to try the formulas.
        let variable = |(id, Range { name, range, .. }): (u32, &Range)| {
            Size::from(&Variable::new(id, Some(name), *range.start() as i64..=*range.end() as i64))
        };
        self.sizes.replace((0..).zip(&self.ranges).map(variable).collect());
        own_ranges
    }

    /// The axes of `input` as they are given and as they are read. The rank, and each axis, may be unsettled.
    fn axes(
        &self,
        input: &DeclaredTensor,
        given: &Given,
        own: &BTreeMap<usize, usize>,
    ) -> Result<Unsettled, ImportError> {
        let Some(rank) = given.as_ref().map(Vec::len).or(input.shape.as_ref().map(Vec::len)) else { return Ok(None) };
        let settle = |axis: usize| {
            let dimension = input.shape.as_ref().map_or(&Dimension::Unnamed, |shape| &shape[axis]);
            let shared = dimension.shared_symbol().and_then(|symbol| self.symbols.get(symbol));
            let own = match (given.as_ref().and_then(|given| given[axis].as_ref()), dimension) {
                (Some(Extent::Range(_)), _) => own.get(&axis).map(|&position| Axis::Range(position)),
                (Some(&Extent::Fixed(extent)), _) | (None, &Dimension::Fixed(extent)) => Some(Axis::Fixed(extent)),
                (None, Dimension::Named(symbol)) => self.named_axis(symbol)?,
                (None, Dimension::Unnamed) => None,
            };
            Ok(own.map(|own| (own.clone(), shared.cloned().unwrap_or(own))))
        };
        (0..rank).map(settle).collect::<Result<_, _>>().map(Some)
    }

    /// An axis that has only its name to go by.
    fn named_axis(&self, symbol: &str) -> Result<Option<Axis>, ImportError> {
        if let Some(axis) = self.symbols.get(symbol) {
            // A `--dim` has a range of its own, even if a shape has named the symbol before it.
            let own = self.ranges.iter().position(|range| range.name == symbol && matches!(axis, Axis::Range(_)));
            return Ok(Some(own.map_or_else(|| axis.clone(), Axis::Range)));
        }
        let Some(axis) = Formula::parse(symbol).map(Axis::Formula) else { return Ok(None) };
        match self.size(&axis) {
            Some(size) if size.most() < 0 => refuse!("the dimension {symbol:?} would be {size}, which is negative"),
            size => Ok(size.map(|_| axis)),
        }
    }

    /// Flags that would settle all that `axes` leave unsettled.
    fn missing_flags(&self, options: &ImportOptions, inputs: &[DeclaredTensor], axes: &[Unsettled]) -> Vec<String> {
        let symbols = symbols(inputs);
        let will_follow = |symbol: &str| {
            Formula::parse(symbol).is_some_and(|formula| {
                let is_set = |name| self.symbols.contains_key(name);
                formula.names().all(|name| is_set(name) || symbols.contains(name)) && !formula.names().all(is_set)
            })
        };
        // An example for each symbol, so that all the flags agree.
        let mut examples = BTreeMap::new();
        let mut flags = Vec::new();
        for (input, axes) in inputs.iter().zip(axes) {
            let (Some(declared), Some(axes)) = (&input.shape, axes) else {
                flags.extend(axes.is_none().then(|| flag("shape", &input.name, "1x3x224x224")));
                continue;
            };
            let mut example = |axis: usize| match (&axes[axis], declared[axis].shared_symbol()) {
                (Some((Axis::Range(position), _)), _) => Extent::Range(self.ranges[*position].range.clone()),
                (Some((settled, _)), _) => Extent::Fixed(self.size(settled).map_or(0, |size| size.room())),
                (None, Some(symbol))
                    if let Some(range) = decoder_range(symbol).filter(|_| !options.state.is_empty()) =>
                {
                    Extent::Range(range)
                }
                (None, Some(symbol)) => {
                    Extent::Fixed(*examples.entry(symbol).or_insert(usual_size(&input.name, symbol, axes.len(), axis)))
                }
                (None, None) => Extent::Fixed(usual_size(&input.name, "", axes.len(), axis)),
            };
            let open = (0..axes.len()).filter(|&axis| axes[axis].is_none());
            match open.map(|axis| Some((axis, declared[axis].shared_symbol()?))).collect::<Option<Vec<_>>>() {
                Some(named) => {
                    let needed = named.into_iter().filter(|(_, symbol)| !will_follow(symbol));
                    flags.extend(needed.map(|(axis, symbol)| flag("dim", symbol, example(axis))));
                }
                None => {
                    let extents: Vec<_> = (0..axes.len()).map(example).map(Some).collect();
                    flags.push(flag("shape", &input.name, pattern(&extents, "x")));
                }
            }
        }
        let mut seen = BTreeSet::new();
        flags.retain(|flag| seen.insert(flag.clone()));
        flags
    }
}

/// The axes of an input, unless its rank is unknown. Those that nothing settles are `None`.
type Unsettled = Option<Vec<Option<(Axis, Axis)>>>;

/// The shape that the options give `input`, directly or through its value.
fn given_shape(options: &ImportOptions, input: &DeclaredTensor) -> Result<Given, ImportError> {
    let name = &input.name;
    let open = options.open_shapes.get(name).map(|extents| extents.iter().cloned().map(Some).collect());
    let shape = open.or_else(|| options.shapes.get(name).map(|shape| all_fixed(shape)));
    let Some(value) = options.constants.get(name) else { return Ok(shape) };
    if let Some(element) = input.element.filter(|&element| element != value.element()) {
        refuse!("the input {name:?} holds {element}, but the value given for it is {}", value.ty());
    }
    let own = all_fixed(value.shape());
    if let Some(shape) = shape.filter(|shape| *shape != own) {
        refuse!("the input {name:?} is given the shape [{}], but the value {}", pattern(&shape, ", "), value.ty());
    }
    Ok(Some(own))
}

fn all_fixed(shape: &[usize]) -> Vec<Option<Extent>> {
    shape.iter().map(|&extent| Some(Extent::Fixed(extent))).collect()
}

/// The extents of `sample` on the axes of `input` that no range leaves open.
fn fixed_axes(
    input: &DeclaredTensor,
    sample: &[usize],
    settings: &Settings,
) -> Result<Vec<Option<Extent>>, ImportError> {
    let is_range = |symbol: &str| matches!(settings.get(symbol), Some((Extent::Range(_), _)));
    let follows_range = |symbol| {
        !settings.contains_key(symbol) && Formula::parse(symbol).is_some_and(|formula| formula.names().any(is_range))
    };
    let mut extents = all_fixed(sample);
    check_fit(input, &extents)?;
    for (extent, dimension) in extents.iter_mut().zip(input.shape.iter().flatten()) {
        extent.take_if(|_| dimension.symbol().is_some_and(|symbol| is_range(symbol) || follows_range(symbol)));
    }
    Ok(extents)
}

fn check_fit(input: &DeclaredTensor, extents: &[Option<Extent>]) -> Result<(), ImportError> {
    let DeclaredTensor { name, shape: Some(declared), .. } = input else { return Ok(()) };
    let fits = |(dimension, extent): (&Dimension, &Option<Extent>)| {
        extent.iter().map(Extent::range).all(|range| dimension.allows(*range.start()) && dimension.allows(*range.end()))
    };
    if declared.len() != extents.len() || !declared.iter().zip(extents).all(fits) {
        let declared = declared.iter().map(Dimension::to_string).collect::<Vec<_>>().join(", ");
        refuse!(
            "the input {name:?} has the shape [{declared}] in the model, which [{}] does not fit",
            pattern(extents, ", ")
        );
    }
    Ok(())
}

/// Checks `extents` against the declaration of `input`, and records the symbols that they set.
fn bind<'a>(
    input: &'a DeclaredTensor,
    extents: &[Option<Extent>],
    settings: &mut Settings<'a>,
) -> Result<(), ImportError> {
    check_fit(input, extents)?;
    for (dimension, extent) in input.shape.iter().flatten().zip(extents) {
        let (Some(symbol), Some(extent)) = (dimension.shared_symbol(), extent) else { continue };
        let source = format!("the shape {} of {:?}", pattern(extents, "x"), input.name);
        let (earlier, earlier_source) = settings.entry(symbol).or_insert_with(|| (extent.clone(), source.clone()));
        match (&mut *earlier, extent) {
            (Extent::Range(one), Extent::Range(other))
                if one.start().max(other.start()) <= one.end().min(other.end()) =>
            {
                *one = *one.start().max(other.start())..=*one.end().min(other.end());
            }
            (one, other) if one.range() == other.range() => {}
            _ => refuse!("the dimension {symbol:?} is {earlier} by {earlier_source}, but {extent} by {source}"),
        }
    }
    Ok(())
}

fn pattern(extents: &[Option<Extent>], separator: &str) -> String {
    extents
        .iter()
        .map(|extent| extent.as_ref().map_or("?".to_owned(), Extent::to_string))
        .collect::<Vec<_>>()
        .join(separator)
}
