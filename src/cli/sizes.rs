//! `--dim`, `--shape` and `--bound`, and the sizes that a run gets where no input shows them.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use castnet::stub::{Length, RuntimeBundle, SizeRange, Symbol};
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
    match (Extent::all_fixed(&extents), &extents[..]) {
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
    agreeing("--shape", shapes.to_vec())?.into_iter().for_each(|(name, extents)| options.set_shape(name, extents));
    let named = bounds.iter().filter_map(|(node, room)| Some((node.clone()?, *room)));
    options.bounds = agreeing("--bound", named.collect())?;
    for &(_, room) in bounds.iter().filter(|(node, _)| node.is_none()) {
        ensure!(*options.bound.get_or_insert(room) == room, "--bound gives two different values for all nodes");
    }
    Ok(())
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

/// Whether the size at `position` is the length of an axis that grows.
pub fn is_length_of_state(bundle: &RuntimeBundle, position: usize) -> bool {
    growing_axes(bundle).any(|(length, _)| length.as_size() == Some(position))
}

/// The length of each such axis, before a run and after it.
fn growing_axes(bundle: &RuntimeBundle) -> impl Iterator<Item = (&Length, &Length)> {
    let axes = bundle.inputs().iter().flat_map(|symbol| symbol.lengths.iter().zip(&symbol.next_lengths));
    axes.filter(|(length, next)| length != next)
}

/// The sizes that are [shown], with a likely value for each of the others. State is as short as it can be.
pub fn chosen(bundle: &RuntimeBundle, given: &Named) -> Vec<i64> {
    let shown = shown(bundle, given);
    let mut sizes = likely(bundle, shown.clone());
    // A decoder's mask covers the past and the new tokens, which only the name of its axis may say.
    for (position, SizeRange { name, low, high, .. }) in bundle.sizes.iter().enumerate() {
        if let Some((_, next)) =
            growing_axes(bundle).next().filter(|_| shown[position].is_none() && name.contains("total"))
        {
            sizes[position] = (next.evaluate(&sizes, *high as u64) as i64).max(*low);
        }
    }
    sizes
}

fn likely(bundle: &RuntimeBundle, mut sizes: Vec<Option<i64>>) -> Vec<i64> {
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
        let likely = if is_length_of_state(bundle, position) { *low } else { alike().unwrap_or(usual) };
        sizes[position] = sizes[position].or(Some(likely.clamp(*low, *high)));
    }
    sizes.into_iter().flatten().collect()
}

/// Fails if state that is not `given` cannot be empty.
pub fn check_fresh(bundle: &RuntimeBundle, given: &Named) -> Result<()> {
    let sizes = chosen(bundle, given);
    for symbol in bundle.inputs().iter().filter(|symbol| symbol.grows() && !given.contains_key(&symbol.name)) {
        ensure!(
            symbol.shape_for(&sizes).contains(&0),
            "the state {:?} is not given, but cannot be empty at the sizes {}: give all of the state, or none and a range from 0",
            symbol.name,
            listed(bundle, &sizes)
        );
    }
    Ok(())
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
