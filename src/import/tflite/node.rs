//! What an operator's function sees of one operation: its tensors, their scales, and its options.

use castnet_runtime_stub::Quantization;

use super::bail;
use super::importer::{Importer, Scope};
use super::schema::Operation;
use super::table::{Field, Reader, Table};
use super::tensor_info::TensorInfo;
use crate::graph::{Builder, Result, Value, ensure};

use crate::size::Size;
use crate::tensor::{Element, ElementType, Tensor};

pub(super) struct Node<'a> {
    pub importer: &'a Importer<'a>,
    pub scope: &'a Scope<'a>,
    pub operation: &'a Operation,
    /// What is asked of a complex result, and read of complex inputs.
    pub part: Part,
}

/// A complex tensor is two real ones. An operation that gives one is imported twice, once for each part.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Real,
    Imaginary,
}

impl Part {
    /// This part of the numbers whose parts are the last axis of `pairs`.
    pub fn of(self, b: &Builder, pairs: Value) -> Result<Value> {
        let last = b.rank(pairs) - 1;
        b.squeeze(b.strided_slice(pairs, last, self as usize, 1, 1)?, last)
    }
}

/// Inputs.
impl Node<'_> {
    pub fn has_input(&self, index: usize) -> bool {
        self.input_tensor(index).is_ok()
    }

    /// The position of an input among the subgraph's tensors.
    pub fn input_tensor(&self, index: usize) -> Result<usize> {
        let Some(&Some(tensor)) = self.operation.inputs.get(index) else { bail!("its input {index} is missing") };
        Ok(tensor)
    }

    /// An input as it is stored: integers, if it is quantized.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.input_part(index, if self.input_info(index)?.is_complex() { self.part } else { Part::Real })
    }

    /// A part of an input. The imaginary one of real numbers is zero.
    pub fn input_part(&self, index: usize, part: Part) -> Result<Value> {
        let b = self.importer.builder;
        if part == Part::Imaginary && !self.input_info(index)?.is_complex() {
            return b.full(b.ty(self.input(index)?), 0);
        }
        self.importer.resolve(self.input_tensor(index)?, part, self.scope)
    }

    /// Gives an input that is a variable the elements of `value`.
    pub fn update(&self, index: usize, value: Value) -> Result<()> {
        self.importer.update(self.input_tensor(index)?, self.scope, value)
    }

    pub fn optional_input(&self, index: usize) -> Result<Option<Value>> {
        self.has_input(index).then(|| self.input(index)).transpose()
    }

    pub fn input_info(&self, index: usize) -> Result<&TensorInfo> {
        Ok(&self.scope.graph.tensors[self.input_tensor(index)?])
    }

    /// The one scale and zero point of an input.
    pub fn input_quantization(&self, index: usize) -> Result<Quantization> {
        self.input_info(index)?.quantization()
    }

    /// The real numbers that an input stands for, as `f32`.
    pub fn real_input(&self, index: usize) -> Result<Value> {
        let b = self.importer.builder;
        let x = self.input(index)?;
        if b.element(x).is_float() {
            return b.cast(x, ElementType::F32);
        }
        if self.input_info(index)?.blocks.is_some() {
            return self.real_rows(index);
        }
        let scales = self.per_channel(index, |channel| channel.scale)?;
        b.dequantize(x, scales, self.zero_points(index)?)
    }

    /// A quantized input less its zero point, as `i32`.
    pub fn centered_input(&self, index: usize) -> Result<Value> {
        self.importer.builder.centered(self.input(index)?, self.zero_points(index)?)
    }

    /// Those of a quantized input, in its type and in a shape that broadcasts to it.
    fn zero_points(&self, index: usize) -> Result<Value> {
        let b = self.importer.builder;
        b.cast(self.per_channel(index, |channel| channel.zero_point)?, b.element(self.input(index)?))
    }

    /// A number for each channel of a quantized input, in a shape that broadcasts to it.
    fn per_channel<T: Element + PartialEq>(&self, index: usize, number: fn(Quantization) -> T) -> Result<Value> {
        let b = self.importer.builder;
        let info = self.input_info(index)?;
        let numbers = super::fixed_point::per_channel(b, info.channels()?.into_iter().map(number))?;
        match b.rank(numbers) {
            0 => Ok(numbers),
            _ => b.broadcast_along(numbers, info.quantized_axis(), b.shape(self.input(index)?)),
        }
    }

    /// An input that must be known at compile time.
    pub fn constant(&self, index: usize) -> Result<Tensor> {
        let value = self.input(index)?;
        match self.importer.fold(value)? {
            Some(tensor) => Ok(tensor),
            None => Err(self.importer.causes(value).not_constant(&self.input_info(index)?.name)),
        }
    }

    /// The elements of a [constant](Self::constant) input of integers.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        let tensor = self.constant(index)?;
        crate::import::common::listed(self.importer.builder, &self.input_info(index)?.name, &tensor)
    }

    /// The elements of an input of integers that decide a shape. They may be open, or be lengths that the data decides.
    pub fn sizes(&self, index: usize) -> Result<Vec<Size>> {
        let b = self.importer.builder;
        let value = self.input(index)?;
        if b.is_known(value) || !b.element(value).is_integer() {
            return Ok(self.ints(index)?.into_iter().map(Size::from).collect());
        }
        self.lengths(value, index)
    }

    /// The same for integers that follow from the input `index`.
    pub fn lengths(&self, value: Value, index: usize) -> Result<Vec<Size>> {
        let Importer { builder: b, sizes, options, .. } = self.importer;
        let bound = options.bound_for(self.scope.graph.label(self.operation));
        let Some(lengths) = sizes.borrow_mut().lengths(b, value, bound)? else {
            return Err(self.importer.causes(value).unbounded(&self.input_info(index)?.name));
        };
        Ok(lengths)
    }

    /// The integer scalar `value`, for a use to which all numbers beyond `limit` in either direction are alike.
    pub fn size_within(&self, value: Value, limit: i64) -> Result<Size> {
        let sizes = self.importer.sizes.borrow_mut().within(self.importer.builder, value, -limit, limit)?;
        Ok(sizes.into_iter().flatten().next().expect("a scalar is a short list"))
    }

    /// The integer scalar `value`, unless the data decides it.
    pub fn known_size(&self, value: Value) -> Result<Option<Size>> {
        Ok(self.importer.sizes.borrow_mut().known(self.importer.builder, value)?.into_iter().flatten().next())
    }
}

/// Outputs, as the file describes them.
impl Node<'_> {
    pub fn output_info(&self, index: usize) -> Result<&TensorInfo> {
        let Some(&tensor) = self.operation.outputs.get(index) else { bail!("its output {index} is missing") };
        Ok(&self.scope.graph.tensors[tensor])
    }

    /// The element type of the first output.
    pub fn output_element(&self) -> Result<ElementType> {
        self.output_info(0)?.part_element()
    }

    /// The one scale and zero point of the first output.
    pub fn output_quantization(&self) -> Result<Quantization> {
        let info = self.output_info(0)?;
        let quantization = info.quantization()?;
        ensure!(quantization.scale > 0.0, "its output {:?} has the scale 0", info.name);
        Ok(quantization)
    }
}

/// Options. A slot is the position of a field in its table in the format's schema, from 0, counting deprecated ones.
impl Node<'_> {
    /// A number, of the type that the schema gives it. An enum is an `i8`.
    pub fn option<T: Field + Copy>(&self, slot: u16, default: T) -> Result<T> {
        Ok(self.options(|table| table.number(slot, default))?.unwrap_or(default))
    }

    /// A `bool` whose default is false.
    pub fn flag(&self, slot: u16) -> Result<bool> {
        Ok(self.option(slot, 0u8)? != 0)
    }

    /// An `int` that must be positive.
    pub fn size_option(&self, slot: u16, name: &str, default: i32) -> Result<usize> {
        let size = self.option(slot, default)?;
        ensure!(size > 0, "its {name} must be positive, not {size}");
        Ok(size as usize)
    }

    /// A vector of `int`, which is empty if it is absent.
    pub fn ints_option(&self, slot: u16) -> Result<Vec<i64>> {
        Ok(self.options(|table| table.numbers::<i32>(slot))?.into_iter().flatten().map(i64::from).collect())
    }

    /// Reads anything from the table of options, if there is one.
    pub fn options<T>(&self, read: impl FnOnce(Table) -> Result<T>) -> Result<Option<T>> {
        let reader = Reader::new(&self.importer.entry.bytes);
        self.operation.options.map(|position| read(reader.table(position))).transpose()
    }
}
