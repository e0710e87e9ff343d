//! Sizes for all the axes that a model leaves open, from their names and their places.

use std::collections::BTreeSet;

use super::advice::{decoder_range, flag, usual_size};
use super::formula::Formula;
use super::{Extent, ImportOptions, symbols};
use crate::import::{DeclaredTensor, Dimension};

/// The ranks to try for an input that has none, the likeliest first.
pub(in crate::import) const RANKS: [usize; 5] = [4, 2, 3, 1, 0];

#[derive(Clone)]
pub(in crate::import) struct Guess {
    choices: Vec<Choice>,
    /// The inputs that have an axis without a name.
    shapes: Vec<(String, Vec<Axis>)>,
}

#[derive(Clone, Copy)]
enum Axis {
    Fixed(usize),
    /// The position of a choice.
    Chosen(usize),
}

#[derive(Clone)]
struct Choice {
    /// The symbol of its axes, or else what a range on its one axis is called.
    name: String,
    /// Whether no shape holds it.
    is_dim: bool,
    extent: Extent,
    /// What it is when it must be one number.
    usual: usize,
}

impl Guess {
    /// Lengths and the sides of images get ranges. An input whose rank is unknown gets `rank` axes.
    pub fn new(inputs: &[DeclaredTensor], options: &ImportOptions, rank: usize) -> Self {
        let known = symbols(inputs);
        let follows =
            |symbol| Formula::parse(symbol).is_some_and(|formula| formula.names().all(|name| known.contains(name)));
        let unknown = vec![Dimension::Unnamed; rank];
        let mut guess = Self { choices: Vec::new(), shapes: Vec::new() };
        for input in inputs {
            let shape = input.shape.as_ref().unwrap_or(&unknown);
            let is_unnamed = |axis: &Dimension| axis.is_open() && axis.shared_symbol().is_none();
            let needs_shape = input.shape.is_none() || shape.iter().any(is_unnamed);
            let mut axes = Vec::new();
            for (axis, dimension) in shape.iter().enumerate() {
                if let Dimension::Fixed(extent) = *dimension {
                    axes.push(Axis::Fixed(extent));
                } else if needs_shape || !dimension.symbol().is_some_and(follows) {
                    let position = guess.add(Choice::new(&input.name, shape, axis, options));
                    guess.choices[position].is_dim &= !needs_shape;
                    axes.push(Axis::Chosen(position));
                }
            }
            guess.shapes.extend(needs_shape.then(|| (input.name.clone(), axes)));
        }
        guess
    }

    fn add(&mut self, choice: Choice) -> usize {
        self.choices.iter().position(|other| other.name == choice.name).unwrap_or_else(|| {
            self.choices.push(choice);
            self.choices.len() - 1
        })
    }

    /// The same, with a number for each range.
    pub fn fixed(&self) -> Self {
        let mut fixed = self.clone();
        fixed.choices.iter_mut().for_each(|choice| choice.extent = Extent::Fixed(choice.usual));
        fixed
    }

    /// Guesses that differ in one size, for a `message` that says why this one failed. It usually has both the size that
    /// is wrong and the one that was expected.
    pub fn mended(&self, message: &str) -> Vec<Self> {
        let words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
        let numbers: BTreeSet<usize> =
            words.filter_map(|word| word.parse().ok()).filter(|&number| number > 0).collect();
        let is_mentioned = |choice: &Choice| match choice.extent {
            Extent::Fixed(extent) => numbers.contains(&extent),
            Extent::Range(_) => message.contains(&choice.name),
        };
        let mut mentioned: Vec<_> =
            self.choices.iter().enumerate().filter(|(_, choice)| is_mentioned(choice)).collect();
        // A range is often only a part of the shape at fault, and a batch of 1 nearly always.
        mentioned.sort_by_key(|(_, choice)| (choice.usual == 1, matches!(choice.extent, Extent::Range(_))));
        let mut all = Vec::new();
        for (position, choice) in mentioned {
            let sizes = [choice.usual].into_iter().chain(numbers.iter().rev().copied()).map(Extent::Fixed);
            for extent in sizes.filter(|extent| *extent != choice.extent) {
                let mut other = self.clone();
                other.choices[position].extent = extent;
                all.push(other);
            }
        }
        all
    }

    /// Adds the sizes to `options`, and gives the flags that would.
    pub fn apply(&self, options: &mut ImportOptions) -> Vec<String> {
        let mut flags = Vec::new();
        for Choice { name, extent, .. } in self.choices.iter().filter(|choice| choice.is_dim) {
            options.set_dim(name, extent.clone());
            flags.push(flag("dim", name, extent));
        }
        for (input, axes) in &self.shapes {
            let extent = |axis: &Axis| match *axis {
                Axis::Fixed(extent) => Extent::Fixed(extent),
                Axis::Chosen(position) => self.choices[position].extent.clone(),
            };
            let extents: Vec<Extent> = axes.iter().map(extent).collect();
            flags.push(flag("shape", input, extents.iter().map(Extent::to_string).collect::<Vec<_>>().join("x")));
            options.set_shape(input.clone(), extents);
        }
        flags
    }
}

impl Choice {
    fn new(input: &str, shape: &[Dimension], axis: usize, options: &ImportOptions) -> Self {
        let symbol = shape[axis].shared_symbol();
        let is_state = options.state.contains_key(input);
        let is_planar = shape.len() == 4 && !is_state && !matches!(shape[3], Dimension::Fixed(1 | 3));
        let lowercase = symbol.unwrap_or_default().to_lowercase();
        let is_length = ["frame", "step", "time", "token"].iter().any(|word| lowercase.contains(word));
        let usual = match usual_size(input, &lowercase, shape.len(), axis) {
            224 if is_planar && axis == 1 && !is_length => 3,
            usual => usual,
        };
        let of_decoder = symbol.and_then(decoder_range).filter(|_| !options.state.is_empty());
        let range = match usual {
            _ if of_decoder.is_some() => of_decoder,
            1 | 3 if !is_length => None,
            _ if is_state => decoder_range("past").filter(|_| symbol.is_none()),
            224 if shape[1..].iter().filter(|axis| axis.is_open()).count() > 1 => Some(32..=1024),
            224 => Some(1..=1024),
            16000 => Some(1..=160_000),
            _ => Some(1..=512),
        };
        Self {
            name: symbol.map_or_else(|| format!("{input}_{axis}"), str::to_owned),
            is_dim: true,
            extent: range.map_or(Extent::Fixed(usual), Extent::Range),
            usual,
        }
    }
}
