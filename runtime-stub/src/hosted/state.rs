//! The state that a session owns: its memory, and the lengths of its open axes.
//!
//! Dense state is zero past its length. State that grows may hold anything there, so emptying it writes nothing.

use std::ops::Range;

use super::memory::Pages;
use super::sizes::Axis;
use crate::abi::ALIGNMENT;
use crate::{Input, Irreversible, Output, RunError, RuntimeBundle, SizeRange, Symbol};

/// What the [steps](crate::Session::step) of a session carry from one to the next. It starts as zeros, and empty along any axis
/// that grows. Room that no step has reached takes no memory.
///
/// Its tensors are numbered in the order of [`RuntimeBundle::state`].
#[derive(Debug)]
pub struct State {
    memory: Pages,
    tensors: Vec<Stored>,
    extents: Vec<Extent>,
    ranges: Vec<SizeRange>,
}

#[derive(Debug)]
struct Stored {
    symbol: Symbol,
    bytes: Range<usize>,
    /// For each axis that is open or grows, its position among the extents.
    extents: Vec<Option<usize>>,
}

/// The length of all axes that are alike, so that a step need not visit each layer's cache.
#[derive(Debug)]
struct Extent {
    /// The first tensor that has it, and there its axis.
    tensor: usize,
    axis: usize,
    change: Change,
    /// One that does not change has none until a step gives it one.
    value: Option<u64>,
}

/// What a step does to a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Keeps,
    /// As for the cache of cross-attention, which gets the encoder's length.
    Sets,
    /// The next length follows from this one.
    Accumulates,
}

impl Change {
    fn of(symbol: &Symbol, axis: usize) -> Self {
        match symbol.next_length(axis) {
            None => Self::Keeps,
            Some(next) if symbol.lengths[axis].as_size().is_some_and(|own| next.mentions(own)) => Self::Accumulates,
            Some(_) => Self::Sets,
        }
    }

    fn fresh(self) -> Option<u64> {
        (self != Self::Keeps).then_some(0)
    }
}

impl State {
    pub(super) fn new(bundle: &RuntimeBundle) -> Result<Self, RunError> {
        let padded = |symbol: &Symbol| symbol.size.checked_next_multiple_of(ALIGNMENT as u64).unwrap_or(u64::MAX);
        let size = bundle.state().map(padded).fold(0, u64::saturating_add);
        let memory = Pages::sparse(usize::try_from(size).unwrap_or(usize::MAX));
        let memory = memory.map_err(|error| RunError::Workspace { size, error })?;
        let mut state = Self { memory, tensors: Vec::new(), extents: Vec::new(), ranges: bundle.sizes.clone() };
        bundle.state().for_each(|symbol| state.add(symbol));
        Ok(state)
    }

    fn add(&mut self, symbol: &Symbol) {
        let start = self.tensors.last().map_or(0, |last| last.bytes.end.next_multiple_of(ALIGNMENT));
        let tensor = self.tensors.len();
        let bytes = start..start + symbol.size as usize;
        self.tensors.push(Stored { symbol: symbol.clone(), bytes, extents: Vec::new() });
        self.tensors[tensor].extents = (0..symbol.shape.len()).map(|axis| self.add_extent(tensor, axis)).collect();
    }

    fn add_extent(&mut self, tensor: usize, axis: usize) -> Option<usize> {
        let kind = |tensor: usize, axis: usize| {
            let symbol = &self.tensors[tensor].symbol;
            (symbol.open_length(axis), symbol.next_length(axis), symbol.shape[axis])
        };
        let own @ (length, next, _) = kind(tensor, axis);
        length.or(next)?;
        self.extents.iter().position(|extent| kind(extent.tensor, extent.axis) == own).or_else(|| {
            let change = Change::of(&self.tensors[tensor].symbol, axis);
            self.extents.push(Extent { tensor, axis, change, value: change.fresh() });
            Some(self.extents.len() - 1)
        })
    }

    /// The length of the axis that grows, such as the number of tokens in a cache. It is 0 if none does.
    pub fn length(&self) -> u64 {
        self.lengths().max().unwrap_or(0)
    }

    /// The values of the extents that stand for the state's length.
    fn lengths(&self) -> impl Iterator<Item = u64> {
        let change = self.growth();
        self.extents.iter().filter(move |extent| extent.change == change).filter_map(|extent| extent.value)
    }

    fn growth(&self) -> Change {
        self.extents.iter().map(|extent| extent.change).fold(Change::Sets, Change::max)
    }

    /// Starts afresh. The [random state](Symbol::is_random_state) goes on.
    pub fn reset(&mut self) {
        for tensor in 0..self.tensors.len() {
            if !self.tensors[tensor].symbol.is_random_state() {
                self.clear_from(tensor, 0);
            }
        }
        self.extents.iter_mut().for_each(|extent| extent.value = extent.change.fresh());
    }

    /// Zeroes a dense tensor from the byte `start` on.
    fn clear_from(&mut self, tensor: usize, start: usize) {
        const PAGE: usize = 4096;
        let Stored { symbol, bytes, .. } = &self.tensors[tensor];
        let end = if symbol.grows() { 0 } else { self.dense_size(tensor) as usize };
        let used = &mut self.memory[bytes.clone()][start.min(end)..end];
        // Writing to an untouched page would give it memory.
        used.chunks_mut(PAGE).filter(|page| **page != [0; PAGE][..page.len()]).for_each(|page| page.fill(0));
    }

    /// Goes back to an earlier [`length`](Self::length), as if the later steps had not been. Each tensor but the random state
    /// must [keep its past](Symbol::keeps_past).
    pub fn rewind(&mut self, length: u64) -> Result<(), RunError> {
        self.check_rewind(length).map_err(RunError::Rewind)?;
        let growth = self.growth();
        for extent in &mut self.extents {
            if extent.change == growth || (extent.change == Change::Sets && length == 0) {
                extent.value = Some(length);
            }
        }
        Ok(())
    }

    fn check_rewind(&self, wanted: u64) -> Result<(), Irreversible> {
        let length = self.length();
        let mut symbols = self.tensors.iter().map(|stored| &stored.symbol);
        if let Some(symbol) = symbols.find(|symbol| !symbol.keeps_past && !symbol.is_random_state()) {
            Err(Irreversible::Overwritten(symbol.name.clone()))
        } else if self.lengths().min() != Some(length) {
            Err(Irreversible::NoLength)
        } else if wanted > length {
            Err(Irreversible::Ahead { wanted, length })
        } else {
            Ok(())
        }
    }

    /// Seeds the model's random operators, if it has any. At first their seed is 0.
    pub fn set_seed(&mut self, seed: u64) {
        if let Some(random) = self.tensors.iter().rfind(|stored| stored.symbol.is_random_state()) {
            self.memory[random.bytes.clone()].copy_from_slice(&seed.to_le_bytes());
        }
    }

    /// The real shape of a tensor. Before the first step, an open axis that does not grow is as at the least sizes.
    ///
    /// # Panics
    ///
    /// If there is no such tensor.
    pub fn shape(&self, tensor: usize) -> Vec<u64> {
        let least: Vec<i64> = self.ranges.iter().map(|range| range.low).collect();
        let fresh = self.tensors[tensor].symbol.axes_for(&least);
        self.known_axes(tensor).zip(fresh).map(|(known, fresh)| known.unwrap_or(fresh)).collect()
    }

    fn known_axes(&self, tensor: usize) -> impl Iterator<Item = Option<u64>> {
        let Stored { symbol, extents, .. } = &self.tensors[tensor];
        extents
            .iter()
            .zip(symbol.axes_for(&[]))
            .map(|(extent, fixed)| extent.map_or(Some(fixed), |at| self.extents[at].value))
    }

    /// The bytes of a tensor's elements, of which it has none until its shape is known.
    fn dense_size(&self, tensor: usize) -> u64 {
        let elements: Option<u64> = self.known_axes(tensor).product();
        elements.unwrap_or(0) * self.tensors[tensor].symbol.element.size() as u64
    }

    /// The memory of a tensor: all its room, as the code sees it.
    ///
    /// # Panics
    ///
    /// If there is no such tensor.
    pub fn buffer(&self, tensor: usize) -> &[u8] {
        &self.memory[self.tensors[tensor].bytes.clone()]
    }

    /// Copies each tensor to a dense buffer of its real [`shape`](Self::shape).
    pub fn read(&self, buffers: &mut [Output]) -> Result<(), RunError> {
        self.check_count(buffers.len())?;
        for (tensor, (Stored { symbol, .. }, dense)) in self.tensors.iter().zip(buffers).enumerate() {
            let shape = self.shape(tensor);
            symbol.copy_out(&shape, self.buffer(tensor), dense.bytes_for(symbol, byte_size(symbol, &shape))?);
        }
        Ok(())
    }

    /// Replaces all the tensors by copies of dense ones, of which each with an open axis needs [its shape](Input::with_shape).
    /// After an error the state is as it was.
    pub fn restore(&mut self, buffers: &[Input]) -> Result<(), RunError> {
        self.check_count(buffers.len())?;
        let mut values = vec![None; self.extents.len()];
        let checked = self.tensors.iter().zip(buffers).map(|(stored, dense)| {
            let shape = dense.shape.unwrap_or(&stored.symbol.shape);
            stored.symbol.admit(shape, &self.ranges)?;
            stored.take_extents(shape, &mut values)?;
            dense.bytes_for(&stored.symbol, byte_size(&stored.symbol, shape))
        });
        let checked = checked.collect::<Result<Vec<_>, _>>()?;
        for (tensor, (dense, elements)) in buffers.iter().zip(checked).enumerate() {
            self.clear_from(tensor, elements.len());
            let Stored { symbol, bytes, .. } = &self.tensors[tensor];
            symbol.copy_in(dense.shape.unwrap_or(&symbol.shape), elements, &mut self.memory[bytes.clone()]);
        }
        self.extents.iter_mut().zip(values).for_each(|(extent, value)| extent.value = value);
        Ok(())
    }

    fn check_count(&self, given: usize) -> Result<(), RunError> {
        if given == self.tensors.len() {
            return Ok(());
        }
        Err(RunError::StateCount {
            expected: self.tensors.iter().map(|stored| stored.symbol.name.clone()).collect(),
            given,
        })
    }

    /// The open axes whose lengths it knows, one of each kind.
    pub(super) fn axes(&self) -> impl Iterator<Item = Axis<'_>> + Clone {
        self.extents.iter().filter_map(|&Extent { tensor, axis, value, .. }| {
            Some(Axis { symbol: &self.tensors[tensor].symbol, axis, given: value? })
        })
    }

    /// Puts the address of each tensor at its position in `io`.
    pub(super) fn bind(&mut self, io: &mut [*mut u8]) {
        let start = self.memory.as_mut_ptr();
        self.tensors
            .iter()
            .for_each(|stored| io[stored.symbol.offset as usize] = start.wrapping_add(stored.bytes.start));
    }

    /// Takes the lengths that a run with these sizes has left.
    pub(super) fn advance(&mut self, sizes: &[i64]) {
        for Extent { tensor, axis, value, .. } in &mut self.extents {
            let symbol = &self.tensors[*tensor].symbol;
            let length = symbol.next_length(*axis).unwrap_or(&symbol.lengths[*axis]);
            *value = Some(length.evaluate(sizes, symbol.shape[*axis]));
        }
    }
}

impl Stored {
    /// Notes the open axes of `shape` in `values`. They must fit their room, and agree with those of earlier tensors.
    fn take_extents(&self, shape: &[u64], values: &mut [Option<u64>]) -> Result<(), RunError> {
        let refusal = |expected| RunError::Shape { tensor: self.symbol.name.clone(), expected, given: shape.into() };
        for (axis, (&extent, &given)) in self.extents.iter().zip(shape).enumerate() {
            let earlier = extent.map_or(given, |extent| *values[extent].get_or_insert(given));
            if given > self.symbol.shape[axis] {
                return Err(refusal(format!("at most {:?}", self.symbol.shape)));
            } else if given != earlier {
                return Err(refusal(format!("{earlier} along axis {axis}, as in the rest of the state")));
            }
        }
        Ok(())
    }
}

fn byte_size(symbol: &Symbol, shape: &[u64]) -> u64 {
    shape.iter().product::<u64>() * symbol.element.size() as u64
}
