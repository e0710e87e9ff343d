//! Open axes. The oracle for an open graph at some sizes is the graph that the same recipes make for just those.
//!
//! Recipes choose by shapes, which differ between the two. So all that they learn of a shape is noted while the open graph
//! is made, and read back for the other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

use castnet::ElementType::I64;
use castnet::graph::{FunctionBuilder, Value, ValueType, View};
use castnet::{Shape, Size, Tensor, TensorType};

use super::{Generator, Item, Made, Unfit};

/// What becomes of the axes that can be open.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// There are none.
    Plain,
    /// The caller gives their sizes.
    Given,
    /// They are fixed at the sizes of the run.
    Fixed,
    /// Inputs have their room, and further ones say how much of that counts.
    Counted,
}

#[derive(Default)]
pub struct Notes {
    entries: RefCell<VecDeque<u64>>,
    pub is_read: bool,
}

impl Notes {
    pub fn for_reading(self) -> Self {
        Self { is_read: true, ..self }
    }

    /// `own`, or else what was noted in its place.
    pub fn note(&self, own: u64) -> u64 {
        let mut entries = self.entries.borrow_mut();
        if !self.is_read {
            entries.push_back(own);
        }
        if self.is_read { entries.pop_front().unwrap_or(0) } else { own }
    }

    pub fn count(&self) -> usize {
        self.entries.borrow().len()
    }

    /// Puts `entries` in the place of all from `position` on.
    pub fn replace(&self, position: usize, entries: [u64; 2]) {
        self.entries.borrow_mut().truncate(position);
        self.entries.borrow_mut().extend(entries);
    }
}

/// Opens the axes of inputs, for one run.
pub struct Opener {
    form: Form,
    rng: fastrand::Rng,
    run: u64,
    /// Each range so far, with the size that stands for it, and its value in the run.
    pub sizes: Vec<(RangeInclusive<usize>, Size, usize)>,
}

impl Opener {
    pub fn new(form: Form, seed: u64, run: u64) -> Self {
        Self { form, rng: fastrand::Rng::with_seed(!seed), run, sizes: Vec::new() }
    }

    /// Adds an input that has room for `data`, and its tensors to `inputs`.
    pub fn input(&mut self, f: &mut FunctionBuilder, name: &str, data: Tensor, inputs: &mut Vec<Tensor>) -> Value {
        let (shape, real): (Vec<Size>, Vec<usize>) =
            data.shape().iter().map(|&room| self.axis(f, room, inputs)).unzip();
        if matches!(self.form, Form::Plain | Form::Counted) {
            let whole = f.input(name, data.ty()).unwrap();
            inputs.push(data);
            return f.view(whole, View::identity(shape)).unwrap();
        }
        let all: Vec<_> = data.scalars().collect();
        let element = |mut position: usize| {
            let (mut from, mut stride) = (0, 1);
            for (&extent, &room) in real.iter().zip(data.shape()).rev() {
                (from, position, stride) = (from + position % extent * stride, position / extent, stride * room);
            }
            all[from]
        };
        inputs.push(Tensor::from_fn(TensorType::new(data.element(), &real[..]), element).unwrap());
        f.input(name, ValueType::new(data.element(), shape)).unwrap()
    }

    /// The extent of an axis, and its value in the run.
    fn axis(&mut self, f: &mut FunctionBuilder, room: usize, inputs: &mut Vec<Tensor>) -> (Size, usize) {
        if self.form == Form::Plain || room == 0 || self.rng.u8(..5) < 2 {
            return (room.into(), room);
        }
        let fitting = self.sizes.iter().find(|(range, ..)| (room / 2..=room).contains(range.end()));
        if let Some((_, size, value)) = fitting.filter(|_| self.rng.bool()) {
            return (size.clone(), *value);
        }
        let low = [0, 1, 1, 1, room.div_ceil(2)][self.rng.usize(..5)];
        let [some, other] = [(); 2].map(|()| self.rng.usize(low..=room));
        let value = [some, other, [low, room][self.rng.usize(..2)]][self.run as usize];
        let name = format!("n{}", self.sizes.len());
        let size = match self.form {
            Form::Given => f.size(&name, low..=room).unwrap(),
            Form::Counted => {
                inputs.push(Tensor::scalar(I64, value as i64));
                let count = f.input(&name, TensorType::new(I64, [])).unwrap();
                f.define_size(count, low as i64..=room as i64).unwrap()
            }
            _ => value.into(),
        };
        self.sizes.push((low..=room, size.clone(), value));
        (size, value)
    }
}

impl Generator<'_> {
    pub fn holds(&self, condition: bool) -> bool {
        self.notes.note(condition.into()) == 1
    }

    pub fn rooms(&self, shape: &[Size]) -> Vec<usize> {
        shape.iter().map(|extent| self.notes.note(extent.room() as u64) as usize).collect()
    }

    /// The greatest shape of `x`.
    pub fn room(&self, x: Value) -> Vec<usize> {
        self.rooms(&self.b.shape(x))
    }

    pub fn most_elements(&self, x: Value) -> usize {
        self.room(x).iter().product()
    }

    pub fn is_open(&self, shape: &[Size]) -> bool {
        self.holds(shape.iter().any(Size::is_open))
    }

    /// `most`, or in an open graph perhaps a size that is no more.
    pub fn up_to(&self, most: usize) -> Size {
        if self.sizes.is_empty() || self.below(2) == 0 {
            return most.into();
        }
        let size = &self.sizes[self.below(self.sizes.len())];
        match self.below(3) {
            0 => size.min(most),
            1 => size.remainder(most + 1),
            _ => (-size + most).max(most.min(1)),
        }
    }

    /// The first entries of `x` along each axis, or all of them and then zeros.
    pub fn resized(&self, x: Value, shape: impl Into<Shape>) -> Result<Value, Unfit> {
        Ok(self.b.view_or(x, View::identity(shape), 0)?)
    }

    /// Some entries along an axis, where the data decides which and how many.
    pub fn stretch(&self, x: Item, axis: usize) -> Made {
        let b = self.b;
        let extent = b.extent(x.value, axis)?;
        let number = |most: usize| -> Result<Size, Unfit> {
            Ok(b.define_size(b.clamp(self.positions(&[])?, 0, most as i64)?, 0..=most as i64)?)
        };
        let start = number(self.below(4))?.min(&extent);
        let count = (&extent - &start).min(number(8)? * (1 + self.below(6)));
        Ok(Item { value: b.strided_slice(x.value, axis, start, 1, count)?, ..x })
    }
}
