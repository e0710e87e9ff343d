//! What a model computes on shapes, as sizes.
//!
//! The shape of an open tensor is an ordinary value of the graph. Each of its elements is followed through the model's
//! arithmetic as an expression. Where that fails, the data decides it, and it becomes a variable of its own.

mod difference;
mod interval;
mod number;

use std::collections::HashMap;
use std::rc::Rc;

use number::Number;

use crate::Status;
use crate::graph::{Builder, Op, Result, ScalarOp, Value};
use crate::interpret::{Folder, evaluate};
use crate::size::Size;
use crate::tensor::ElementType::{Bool, I64};
use crate::tensor::{Tensor, TensorType};

/// The most elements in a tensor that is taken for a list of sizes.
const MAX_SIZES: usize = 64;

/// A length that is known only to be below this, as by its type, has nothing that limits it.
const MAX_ROOM: f64 = (1 << 30) as f64;

/// What is known of an element.
#[derive(Clone, Debug)]
enum Entry {
    Known(Number),
    /// It is this element of this value, perhaps after casts.
    Data(Value, usize),
}

/// What a negative length means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Negative {
    Stops,
    IsZero,
}

/// Evaluates the values of one builder as far as that is possible before a run, and remembers them.
#[derive(Debug, Default)]
pub(super) struct Sizes {
    folder: Folder,
    entries: HashMap<Value, Rc<[Entry]>>,
    /// The room that the user has given to the lengths that these scalars hold.
    rooms: HashMap<Value, usize>,
}

impl Sizes {
    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&mut self, b: &Builder, value: Value) -> Result<Option<Tensor>> {
        let value = self.settle(b, value)?;
        Ok(self.folder.fold(b, value)?)
    }

    /// `value` in its plainest form: a constant if it is a part of a shape that has no open size, so that any operator and
    /// any pass can use it, or else sizes.
    pub fn settle(&mut self, b: &Builder, value: Value) -> Result<Value> {
        if b.is_known(value) || !b.has_variables() {
            return Ok(value);
        }
        let ty = b.ty(value);
        let (Some(numbers), Some(fixed)) = (self.numbers(b, value)?, ty.fixed()) else { return Ok(value) };
        if let Some(scalars) = numbers.iter().map(Number::scalar).collect::<Option<Vec<_>>>() {
            return b.constant(Tensor::from_fn(fixed, |position| scalars[position])?);
        }
        match numbers.iter().map(Number::integer).collect::<Option<Vec<_>>>() {
            Some(sizes) if !ty.element.is_float() => b.reshape(b.cast(b.size_vector(&sizes)?, ty.element)?, ty.shape),
            _ => Ok(value),
        }
    }

    /// The elements of `value`, if each is a whole number that follows from sizes. A `bool` is 0 or 1.
    pub fn known(&mut self, b: &Builder, value: Value) -> Result<Option<Vec<Size>>> {
        Ok(self.numbers(b, value)?.and_then(|numbers| numbers.iter().map(Number::integer).collect()))
    }

    /// The integers of `value`. One that the data decides is a length: it may be from 0 to what its computation limits it
    /// to, or else to `bound`. There are none if that is needed and missing, or if `value` is no short list.
    pub fn lengths(&mut self, b: &Builder, value: Value, bound: Option<usize>) -> Result<Option<Vec<Size>>> {
        self.lengths_where(b, value, bound, Negative::Stops)
    }

    /// The same, with a choice of what a negative one means. Either way an element becomes the same variable.
    pub fn lengths_where(
        &mut self,
        b: &Builder,
        value: Value,
        bound: Option<usize>,
        negative: Negative,
    ) -> Result<Option<Vec<Size>>> {
        self.each(b, value, |this, element| {
            let limits = [this.most(b, element)?, this.rooms.get(&element).copied()];
            let Some(most) = limits.into_iter().flatten().min().or(bound) else { return Ok(None) };
            let most = Size::from(most).most();
            let (low, _) = this.interval(b, element)?;
            if low < 0.0 && negative == Negative::Stops {
                b.require(b.define_size(b.cast(b.less(element, 0)?, I64)?, 0..=1)?, 0, String::new)?;
            }
            let length = if low < 0.0 { b.max(element, 0)? } else { element };
            // A variable without a choice would be a plain number, and no run would test it.
            let size = b.define_size(length, (low as i64).min(most - 1).max(0)..=most.max(1))?;
            b.require_with(Status::BoundExceeded, &size, most, String::new)?;
            Ok(Some(size.min(most)))
        })
    }

    /// Gives each length of `value` that the data decides at most this room, whichever operator uses it.
    pub fn limit(&mut self, b: &Builder, value: Value, room: usize) -> Result<()> {
        let note = |this: &mut Self, element| {
            this.rooms.insert(element, room);
            Ok(Some(Size::default()))
        };
        self.each(b, value, note).map(drop)
    }

    /// The most that an element of `value` can be as a length, if its computation limits it.
    pub fn most(&mut self, b: &Builder, value: Value) -> Result<Option<usize>> {
        let (_, high) = self.interval(b, value)?;
        Ok((high < MAX_ROOM).then_some(high as usize))
    }

    /// The integers of `value`, for a use to which all below `low` are alike, and so are all above `high`.
    pub fn within(&mut self, b: &Builder, value: Value, low: i64, high: i64) -> Result<Option<Vec<Size>>> {
        let sizes = self.each(b, value, |this, element| {
            let (least, most) = this.interval(b, element)?;
            let [least, most] = [least, most].map(|end| (end as i64).clamp(low, high));
            b.define_size(b.clamp(element, least, most)?, least..=most).map(Some)
        })?;
        Ok(sizes.map(|sizes| sizes.iter().map(|size| size.clamp(low, high)).collect()))
    }

    /// Each integer of `value` as a size, or as what `define` makes of the `i64` scalar that it is.
    fn each(
        &mut self,
        b: &Builder,
        value: Value,
        define: impl Fn(&mut Self, Value) -> Result<Option<Size>>,
    ) -> Result<Option<Vec<Size>>> {
        let Some(entries) = self.entries(b, value)? else { return Ok(None) };
        let size = |(position, entry): (usize, &Entry)| {
            let (source, position) = match entry {
                Entry::Known(number) if let Some(size) = number.integer() => return b.shortened(size).map(Some),
                Entry::Known(_) => (value, position),
                &Entry::Data(source, position) => (source, position),
            };
            let flat = b.reshape(source, [b.ty(source).count()])?;
            define(self, b.cast(b.reshape(b.slice(flat, 0, position..position + 1)?, &[])?, I64)?)
        };
        entries.iter().enumerate().map(size).collect()
    }

    fn numbers(&mut self, b: &Builder, value: Value) -> Result<Option<Vec<Number>>> {
        let number = |entry: &Entry| if let Entry::Known(number) = entry { Some(number.clone()) } else { None };
        Ok(self.entries(b, value)?.and_then(|entries| entries.iter().map(number).collect()))
    }

    /// The elements of `value`, if it is short.
    fn entries(&mut self, b: &Builder, value: Value) -> Result<Option<Rc<[Entry]>>> {
        let is_short = |value: Value| b.graph()[value].ty.fixed().is_some_and(|ty| ty.len() <= MAX_SIZES);
        let is_done = |value: Value| self.entries.contains_key(&value) || !is_short(value) || b.is_known(value);
        let pending = b.graph().ancestors(&[value], is_done);
        for value in pending {
            let entries = self.follow(b, value)?;
            let data = || (0..b.ty(value).most_elements()).map(|position| Entry::Data(value, position)).collect();
            self.entries.insert(value, entries.map_or_else(data, Rc::from));
        }
        self.ready(b, value)
    }

    /// The same for a value that has been followed, or is a constant.
    fn ready(&mut self, b: &Builder, value: Value) -> Result<Option<Rc<[Entry]>>> {
        if !self.entries.contains_key(&value)
            && b.ty(value).most_elements() <= MAX_SIZES
            && let Some(tensor) = self.folder.fold(b, value)?
        {
            self.entries.insert(value, tensor.scalars().map(|scalar| Entry::Known(scalar.into())).collect());
        }
        Ok(self.entries.get(&value).cloned())
    }

    /// The elements of a short `value`, from those of its operands.
    fn follow(&mut self, b: &Builder, value: Value) -> Result<Option<Vec<Entry>>> {
        let node = b.node(value);
        let operands = node.inputs.iter().map(|&input| self.ready(b, input)).collect::<Result<Option<Vec<_>>>>()?;
        let Some(operands) = operands else { return Ok(None) };
        let known = |entry: &Entry| if let Entry::Known(number) = entry { Some(number.clone()) } else { None };
        let ty = node.ty.room();
        Ok(match &node.op {
            Op::Size(size) => Some(vec![Entry::Known(size.clone().into())]),
            Op::Check(_) if known(&operands[0][0]).and_then(|ok| ok.integer()).is_some_and(|ok| ok == 1) => {
                Some(operands[1].to_vec())
            }
            &Op::Map(op) => {
                let from = b.element(node.inputs[node.inputs.len() - 1]);
                let entry = |position: usize| {
                    let entries: Vec<&Entry> = operands.iter().map(|operand| &operand[position]).collect();
                    let numbers = entries.iter().copied().map(known).collect::<Option<Vec<_>>>();
                    let condition = known(entries[0]).and_then(|number| number.integer()?.number());
                    match (op, condition, numbers.and_then(|numbers| Number::apply(op, from, ty.element, &numbers))) {
                        (ScalarOp::Select, Some(condition), _) => entries[if condition == 0 { 2 } else { 1 }].clone(),
                        (.., Some(number)) => Entry::Known(number),
                        (ScalarOp::Sub, ..)
                            if from == I64
                                && let Some(size) = self.difference(b, entries[0], entries[1]) =>
                        {
                            Entry::Known(size.into())
                        }
                        (ScalarOp::Cast(I64), ..) if matches!(entries[0], Entry::Data(..)) => entries[0].clone(),
                        _ => Entry::Data(value, position),
                    }
                };
                Some((0..ty.len()).map(entry).collect())
            }
            Op::Reduce { op, .. } if ty.len() == 1 => {
                let op = if ty.element == Bool { number::logical(*op) } else { op.scalar_op() };
                let mut numbers = operands[0].iter().map(known);
                let combine = |total, next: Option<_>| Number::apply(op, ty.element, ty.element, &[total, next?]);
                numbers
                    .next()
                    .flatten()
                    .and_then(|first| numbers.try_fold(first, combine))
                    .map(|x| vec![Entry::Known(x)])
            }
            Op::View(_) | Op::Reshape(_) | Op::Concat { .. } | Op::Gather | Op::Scatter(None) => {
                let moved = if node.op == Op::Gather {
                    1
                } else if node.op == Op::Scatter(None) {
                    2
                } else {
                    operands.len()
                };
                self.moved(b, value, &operands[..moved])?
            }
            _ => None,
        })
    }

    /// The elements of a node that only moves those of its first operands. The interpreter moves their numbers.
    fn moved(&mut self, b: &Builder, value: Value, operands: &[Rc<[Entry]>]) -> Result<Option<Vec<Entry>>> {
        let node = b.node(value);
        let mut all = Vec::new();
        let mut tensors = Vec::new();
        for (position, &input) in node.inputs.iter().enumerate() {
            let shape = b.shape(input).room();
            tensors.push(match operands.get(position) {
                Some(entries) => {
                    let first = all.len();
                    all.extend(entries.iter().cloned());
                    Tensor::from_fn(TensorType::new(I64, shape), |position| ((first + position) as i64).into())?
                }
                None if let Some(indices) = self.folder.fold(b, input)? => indices,
                None => return Ok(None),
            });
        }
        if !node.op.variables().is_empty() {
            return Ok(None);
        }
        let numbers = evaluate(&node.op, &TensorType::new(I64, node.ty.shape.room()), &tensors)?;
        Ok(Some(numbers.scalars().map(|number| all[number.to_i64() as usize].clone()).collect()))
    }
}
