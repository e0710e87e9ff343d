//! A node's inputs as sizes, which may be open, or decided by the data.

use super::Node;
use crate::graph::{Result, Value, ensure};
use crate::import::sizes::Negative;
use crate::size::Size;
use crate::tensor::ElementType::I64;

impl Node<'_> {
    /// The elements of `value`, if each is a whole number that follows from sizes. A `bool` is 0 or 1.
    pub fn known_sizes(&self, value: Value) -> Result<Option<Vec<Size>>> {
        self.importer.sizes.borrow_mut().known(self.importer.builder, value)
    }

    /// The same for a value of one element.
    pub fn known_size(&self, value: Value) -> Result<Option<Size>> {
        Ok(self.known_sizes(value)?.and_then(|mut sizes| sizes.pop()))
    }

    /// The sizes that an input lists. A run in which one is negative stops.
    pub fn sizes(&self, index: usize) -> Result<Vec<Size>> {
        self.not_negative(self.signed_sizes(index)?)
    }

    pub fn optional_sizes(&self, index: usize) -> Result<Option<Vec<Size>>> {
        self.has_input(index).then(|| self.sizes(index)).transpose()
    }

    /// The same for an operator that itself allows none above `limit`, so that they need no `--bound`.
    pub fn sizes_up_to(&self, index: usize, limit: &Size) -> Result<Vec<Size>> {
        let sizes = self.listed(index, |list| self.lengths(index, list, Some(limit.room()), Negative::Stops))?;
        let limited = |size: &Size| {
            self.importer.builder.require(size, limit, || format!("{size} is more than the {limit} that there are"))?;
            Ok(size.min(limit.room()))
        };
        let sizes = self.not_negative(sizes)?;
        sizes.iter().map(|size| if size.is_open() { limited(size) } else { Ok(size.clone()) }).collect()
    }

    /// The integers that an input lists. Only one that the data decides cannot be negative.
    pub fn signed_sizes(&self, index: usize) -> Result<Vec<Size>> {
        self.listed(index, |list| self.lengths(index, list, self.bound(), Negative::Stops))
    }

    /// The integers that an input lists, for a use to which all below `low` are alike, and so are all above `high`.
    pub fn sizes_within(&self, index: usize, low: i64, high: i64) -> Result<Vec<Size>> {
        let sizes = self.listed(index, |list| {
            let sizes = self.deciding(list)?.within(self.importer.builder, list, low, high)?;
            sizes.ok_or_else(|| self.causes(list).not_constant(&self.proto.input[index]))
        })?;
        Ok(sizes.iter().map(|size| size.clamp(low, high)).collect())
    }

    /// The integer scalar `value`, which follows from the input `index`, as a size. A negative number counts as 0.
    pub fn length(&self, index: usize, value: Value) -> Result<Size> {
        Ok(self.lengths(index, value, self.bound(), Negative::IsZero)?[0].positive())
    }

    /// The `i64` scalar `count`, which is from 0 to `most`, as a size. A `--bound` that names the node narrows its room.
    pub fn count(&self, count: Value, most: usize) -> Result<Size> {
        let b = self.importer.builder;
        if let Some(known) = self.known_size(count)?.filter(|known| !known.is_open()) {
            return Ok(known);
        }
        let room = Size::from(most.min(self.named_bound().unwrap_or(most)));
        let size = b.define_size(b.cast(count, I64)?, 0..=room.most().max(most.min(1) as i64))?;
        // A variable without a choice would be a plain 0, and no run would test it.
        b.require_with(crate::Status::BoundExceeded, &size, &room, String::new)?;
        Ok(size.min(room))
    }

    /// The most that an element of `value` can be, if its computation shows that.
    pub fn most(&self, value: Value) -> Result<Option<usize>> {
        self.importer.sizes.borrow_mut().most(self.importer.builder, value)
    }

    /// The room that the user gives to this node by its name.
    pub fn named_bound(&self) -> Option<usize> {
        self.importer.options.bounds.get(self.proto.label()).copied()
    }

    /// That, or else the room for any length that nothing limits.
    pub fn bound(&self) -> Option<usize> {
        self.importer.options.bound_for(self.proto.label())
    }

    /// How often the data has decided a size that a node takes as an input, so far.
    pub fn decided_sizes(&self) -> usize {
        self.importer.decided.get()
    }

    /// The integers of an input: its data, or else what `open` makes of it.
    fn listed(&self, index: usize, open: impl FnOnce(Value) -> Result<Vec<Size>>) -> Result<Vec<Size>> {
        let list = self.input(index)?;
        if self.fold(list)?.is_some() {
            return Ok(self.ints(index)?.into_iter().map(Size::from).collect());
        }
        let b = self.importer.builder;
        ensure!(
            b.element(list).is_integer(),
            "its input {:?} must hold integers, not {}",
            self.proto.input[index],
            b.ty(list)
        );
        b.fixed_shape(list)?;
        open(list)
    }

    fn lengths(&self, index: usize, list: Value, bound: Option<usize>, negative: Negative) -> Result<Vec<Size>> {
        let b = self.importer.builder;
        let mut sizes = self.deciding(list)?;
        if let Some(room) = self.named_bound() {
            sizes.limit(b, list, room)?;
        }
        let lengths = sizes.lengths_where(b, list, bound, negative)?;
        lengths.ok_or_else(|| self.causes(list).unbounded(&self.proto.input[index]))
    }

    /// Notes whether the data decides some of `list`, and gives what can turn it into sizes.
    fn deciding(&self, list: Value) -> Result<std::cell::RefMut<'_, crate::import::sizes::Sizes>> {
        let decided = &self.importer.decided;
        decided.set(decided.get() + usize::from(self.known_sizes(list)?.is_none()));
        Ok(self.importer.sizes.borrow_mut())
    }

    fn not_negative(&self, sizes: Vec<Size>) -> Result<Vec<Size>> {
        let why = || format!("{sizes:?} has a negative size");
        sizes.iter().map(|size| self.importer.builder.require(0, size, why).map(|()| size.positive())).collect()
    }
}
