//! `--dim`, `--shape` and `--bound`, and the sizes that a run gets where no input shows them.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use castnet::stub::{RuntimeBundle, SizeRange, Symbol};
use castnet::{Extent, ImportOptions};

use super::inputs::Named;
use super::model::agreeing;
use crate::import::usual_size;

/// What `--dim` gives a name.
#[derive(Clone, PartialEq)]
pub enum Dim {
    Sizes(Vec<usize>),
    Range(RangeInclusive<usize>),
}

pub fn parse_dim(text: &str) -> Result<(String, Dim), &'static str> {
    const FORM: &str = "expected a name and a size, a list or a range, as in batch=1, batch=1,2,4 or batch=1..8";
    let (name, extents) = parse_extents(text, ',').filter(|(_, extents)| !extents.is_empty()).ok_or(FORM)?;
    match (fixed(&extents), &extents[..]) {
        (Some(sizes), _) => Ok((name, Dim::Sizes(sizes))),
        (None, [only]) => Ok((name, Dim::Range(only.range()))),
        _ => Err("a list cannot hold a range: give one range that covers it all, as in batch=1..8"),
    }
}

pub fn parse_shape(text: &str) -> Result<(String, Vec<Extent>), &'static str> {
    parse_extents(text, 'x')
        .ok_or("expected an input's name and its extents, as in image=1x3x224x224 or image=1x3x32..960x32..960")
}

pub fn parse_bound(text: &str) -> Result<(Option<String>, usize), &'static str> {
    let (node, room) = text.rsplit_once('=').map_or((None, text), |(node, room)| (Some(node.to_owned()), room));
    Ok((node, room.parse().or(Err("expected a number, or a node's name and a number, as in 2000 or /Range=2000"))?))
}

/// The name may hold `=`, but the extents cannot.
fn parse_extents(text: &str, separator: char) -> Option<(String, Vec<Extent>)> {
    let (name, extents) = text.rsplit_once('=')?;
    let extent = |text: &str| match text.split_once("..") {
        Some((low, high)) => Some(Extent::Range(low.parse().ok()?..=high.parse().ok()?)),
        None => text.parse().ok().map(Extent::Fixed),
    };
    Some((name.to_owned(), extents.split_terminator(separator).map(extent).collect::<Option<_>>()?))
}

fn fixed(extents: &[Extent]) -> Option<Vec<usize>> {
    extents.iter().map(|extent| if let Extent::Fixed(extent) = *extent { Some(extent) } else { None }).collect()
}

/// Puts the values of the three flags into `options`.
pub fn set(
    options: &mut ImportOptions,
    dims: &[(String, Dim)],
    shapes: &[(String, Vec<Extent>)],
    bounds: &[(Option<String>, usize)],
) -> Result<()> {
    for (name, dim) in agreeing("--dim", dims.to_vec())? {
        match dim {
            Dim::Sizes(sizes) => _ = options.dims.insert(name, sizes),
            Dim::Range(range) => _ = options.ranges.insert(name, range),
        }
    }
    agreeing("--shape", shapes.to_vec())?.into_iter().for_each(|(name, extents)| set_shape(options, name, extents));
    let named = bounds.iter().filter_map(|(node, room)| Some((node.clone()?, *room)));
    options.bounds = agreeing("--bound", named.collect())?;
    for &(_, room) in bounds.iter().filter(|(node, _)| node.is_none()) {
        ensure!(*options.bound.get_or_insert(room) == room, "--bound gives two different values for all nodes");
    }
    Ok(())
}

pub fn set_shape(options: &mut ImportOptions, name: String, extents: Vec<Extent>) {
    match fixed(&extents) {
        Some(shape) => _ = options.shapes.insert(name, shape),
        None => _ = options.open_shapes.insert(name, extents),
    }
}

/// The value of each size of a function, if one of the `given` inputs shows it.
pub fn shown(bundle: &RuntimeBundle, given: &Named) -> Vec<Option<i64>> {
    let tensors = bundle.inputs().iter().filter_map(|symbol| Some((symbol, given.get(&symbol.name)?)));
    let axes = tensors.flat_map(|(symbol, tensor)| symbol.lengths.iter().zip(tensor.shape()));
    let value = |position| {
        axes.clone().find(|(length, _)| length.as_size() == Some(position)).map(|(_, &extent)| extent as i64)
    };
    (0..bundle.sizes.len()).map(value).collect()
}

/// The same, with a likely value for each of the others.
pub fn chosen(bundle: &RuntimeBundle, given: &Named) -> Vec<i64> {
    let mut sizes = shown(bundle, given);
    for (position, SizeRange { name, low, high, .. }) in bundle.sizes.iter().enumerate() {
        // Ranges that are alike may be on axes of one name, which must agree.
        let alike = || {
            bundle
                .sizes
                .iter()
                .zip(&sizes)
                .filter(|(other, _)| (other.low, other.high) == (*low, *high))
                .find_map(|(_, &size)| size)
        };
        let place = bundle.inputs().iter().find_map(|symbol| {
            Some((symbol, symbol.lengths.iter().position(|length| length.as_size() == Some(position))?))
        });
        let usual = place.map_or(*low, |(input, axis)| usual_size(&input.name, name, input.shape.len(), axis) as i64);
        sizes[position] = sizes[position].or_else(|| Some(alike().unwrap_or(usual).clamp(*low, *high)));
    }
    sizes.into_iter().flatten().collect()
}

/// As in `batch=1, sequence=128`.
pub fn listed(bundle: &RuntimeBundle, sizes: &[i64]) -> String {
    bundle.sizes.iter().zip(sizes).map(|(size, value)| format!("{}={value}", size.name)).collect::<Vec<_>>().join(", ")
}

/// As in `batch=1..8, sequence=1..512`.
pub fn ranges(bundle: &RuntimeBundle) -> String {
    bundle.sizes.iter().map(SizeRange::to_string).collect::<Vec<_>>().join(", ")
}

/// The type of a function's tensor, with the names of its sizes.
pub fn type_of(symbol: &Symbol, bundle: &RuntimeBundle) -> String {
    format!("{}{}", symbol.element, symbol.display_shape(&bundle.sizes))
}
