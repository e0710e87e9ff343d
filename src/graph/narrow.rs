//! Weights that are stored in fewer bits than they are computed in.
//!
//! [`Op::Dequantize`] gives their real numbers. It is not folded where a product or a Gather reads it, since those widen
//! what they load.

use super::typing::MAX_ELEMENTS;
use super::{Builder, Graph, Node, Op, Result, ScalarOp, Value, ValueType, ensure};
use crate::size::{Shape, Size};
use crate::tensor::ElementType::{self, BF16, F16, F32, U8};
use crate::tensor::Tensor;

/// How [`Builder::dequantize_blocks`] reads its codes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coding {
    /// The extent of a block along each axis. The last block of an axis may be short.
    pub block: Vec<usize>,
    /// 2 or 4, if codes of so many bits share each `u8` along the last axis, the lowest bits first. Zero points that are
    /// not a scalar or floats are then packed too, and each row of them is whole bytes.
    pub packed: Option<usize>,
    /// What a product with these weights may do.
    pub activations: Activations,
}

/// What a product may do to the side that it multiplies narrow weights by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// Nothing.
    #[default]
    Exact,
    /// Round it to bytes, with a scale for each short piece of a row.
    Roundable,
}

/// The most demanding of the ways in which a value is read as weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reader {
    Gather,
    Product,
}

impl Coding {
    /// Codes of this rank, with blocks of `size` along `axis`.
    pub fn along(rank: usize, axis: usize, size: usize) -> Self {
        Self { block: (0..rank).map(|other| if other == axis { size } else { 1 }).collect(), ..Self::default() }
    }

    /// The codes in one stored element.
    pub(crate) fn per_element(&self) -> usize {
        self.packed.map_or(1, |bits| 8 / bits)
    }

    /// The shape of the real numbers, for codes that are stored in this one.
    pub(crate) fn shape(&self, stored: &[Size]) -> Shape {
        let mut shape = Shape::from(stored);
        shape.last_mut().into_iter().for_each(|extent| *extent = &*extent * self.per_element());
        shape
    }

    /// The number of blocks along each axis, for codes that are stored in this shape.
    pub(crate) fn grid(&self, stored: &[Size]) -> Shape {
        self.shape(stored).iter().zip(&self.block).map(|(extent, &block)| extent.div_ceil(block)).collect()
    }

    /// The shape of zero points of this type, one for each block of `grid`.
    pub(crate) fn zeros_shape(&self, grid: &[Size], element: ElementType) -> Shape {
        let mut shape = Shape::from(grid);
        if let Some(extent) = shape.last_mut().filter(|_| element == U8) {
            *extent = extent.div_ceil(self.per_element());
        }
        shape
    }

    /// The type rule.
    pub(super) fn result(&self, operands: &[&ValueType]) -> Result<ValueType> {
        let &[codes, scales, zeros] = operands else {
            ensure!(matches!(operands, [floats] if is_half(floats.element)), "only f16 and bf16 need no scales");
            return Ok(ValueType::new(F32, &operands[0].shape[..]));
        };
        let is_packed_well = |bits| matches!(bits, 2 | 4) && codes.element == U8 && codes.rank() > 0;
        ensure!(is_code(codes.element) && self.packed.is_none_or(is_packed_well), "{codes} does not hold such codes");
        let has_blocks =
            self.block.len() == codes.rank() && self.block.iter().all(|block| (1..=MAX_ELEMENTS).contains(block));
        ensure!(has_blocks, "{codes} has no blocks {:?}", self.block);
        let grid = self.grid(&codes.shape);
        ensure!(is_real(scales.element) && scales.shape == grid, "the scales {scales} do not fit {grid:?} blocks");
        let has_type = zeros.element == codes.element || (is_real(zeros.element) && codes.element == U8);
        let has_shape = zeros.rank() == 0 || zeros.shape == self.zeros_shape(&grid, zeros.element);
        ensure!(has_type && has_shape, "the zero points {zeros} do not fit {codes} in {grid:?} blocks");
        Ok(ValueType::new(F32, self.shape(&codes.shape)))
    }
}

/// Whether it is a float of 16 bits.
pub(crate) fn is_half(element: ElementType) -> bool {
    matches!(element, F16 | BF16)
}

/// Whether [`Op::Dequantize`] takes codes of this type.
pub(crate) fn is_code(element: ElementType) -> bool {
    element.is_integer() && element.bits() <= 8
}

fn is_real(element: ElementType) -> bool {
    element == F32 || is_half(element)
}

impl Builder {
    /// `(codes - zeros) * scales` as `f32`, for integers of at most 8 bits with a scale for each block of them.
    ///
    /// There is a zero point for each block too, or one scalar for all. It has the type of the codes, or is a float if
    /// they are `u8`. Constants stay as narrow as they are here, if a product or a gather reads them.
    pub fn dequantize_blocks(&self, coding: Coding, codes: Value, scales: Value, zeros: Value) -> Result<Value> {
        let scales = if is_real(self.element(scales)) { scales } else { self.cast(scales, F32)? };
        let [scales, zeros] = [scales, zeros].map(|x| self.unrounded(x).unwrap_or(x));
        self.push(Op::Dequantize(coding), &[codes, scales, zeros])
    }

    /// [`Self::dequantize`] as a Dequantize, if it is of weights.
    pub(super) fn dequantize_weights(&self, codes: Value, scale: Value, zero: Value) -> Result<Option<Value>> {
        let ty = self.ty(codes);
        let are_weights =
            [codes, scale, zero].iter().all(|&x| self.is_known(x)) && is_code(ty.element) && !ty.is_empty();
        let fits = self.common_shape(&[codes, scale, zero].map(|x| self.shape(x)))? == ty.shape;
        if !are_weights || !fits || !is_real(self.element(scale)) || self.element(zero) != ty.element {
            return Ok(None);
        }
        let scales = self.broadcast(scale, &ty.shape)?;
        let zeros = self.broadcast(zero, &ty.shape)?;
        let mut whole = self.repeating_axes(zeros);
        let is_one_zero = whole.len() == ty.rank();
        whole.retain(|axis| self.repeating_axes(scales).contains(axis));
        let zeros = match is_one_zero {
            true => self.reshape(self.compacted(zeros, &self.repeating_axes(zeros))?, &[])?,
            false => self.compacted(zeros, &whole)?,
        };
        let block = (0..ty.rank()).map(|axis| if whole.contains(&axis) { ty.shape[axis].room() } else { 1 }).collect();
        self.dequantize_blocks(Coding { block, ..Coding::default() }, codes, self.compacted(scales, &whole)?, zeros)
            .map(Some)
    }

    /// Joins matrices along their first axis. If all are narrow in the same way, the result is too.
    pub(crate) fn stack_weights(&self, parts: &[Value]) -> Result<Value> {
        let nodes: Vec<Node> = parts.iter().map(|&part| self.node(part)).collect();
        let kind = |node: &Node| (node.op.clone(), node.inputs.iter().map(|&x| self.element(x)).collect::<Vec<_>>());
        let is_alike = |node: &Node| kind(node) == kind(&nodes[0]) && node.inputs.get(2) == nodes[0].inputs.get(2);
        let joined = |each: &dyn Fn(&Node) -> Result<Value>| {
            self.concat(&nodes.iter().map(each).collect::<Result<Vec<_>>>()?, 0)
        };
        match nodes.first().filter(|_| nodes.iter().all(is_alike)).map(|node| (&node.op, &node.inputs[..])) {
            Some((Op::Map(ScalarOp::Cast(F32)), _)) => self.cast(joined(&|node| Ok(node.inputs[0]))?, F32),
            Some((Op::Dequantize(coding), &[_, _, zero])) if coding.block.len() == 2 && self.rank(zero) == 0 => {
                let by_row = |node: &Node| {
                    self.slice(
                        self.repeat_each(node.inputs[1], 0, coding.block[0])?,
                        0,
                        0.into()..node.ty.shape[0].clone(),
                    )
                };
                let coding = Coding { block: vec![1, coding.block[1]], ..coding.clone() };
                self.dequantize_blocks(coding, joined(&|node| Ok(node.inputs[0]))?, joined(&by_row)?, zero)
            }
            _ => self.concat(parts, 0),
        }
    }

    pub(super) fn expand_dequantize(&self, coding: &Coding, inputs: &[Value]) -> Result<Value> {
        let &[stored, scales, mut zeros] = inputs else { return self.cast(inputs[0], F32) };
        let codes = self.unpack(stored, coding.packed)?;
        let shape = self.shape(codes);
        if self.rank(zeros) > 0 {
            let all = if self.element(zeros) == U8 { self.unpack(zeros, coding.packed)? } else { zeros };
            let last = shape.len() - 1;
            zeros = self.spread(self.strided_slice(all, last, 0, 1, self.extent(scales, last)?)?, coding, &shape)?;
        }
        let scales = self.spread(self.widen(scales)?, coding, &shape)?;
        match self.element(zeros).is_float() {
            true => self.dequantize_elements(self.cast(codes, F32)?, scales, self.widen(zeros)?),
            false => self.dequantize_elements(codes, scales, zeros),
        }
    }

    /// Each `u8` along the last axis as its codes of so many `bits`, the lowest first.
    pub(crate) fn unpack(&self, bytes: Value, bits: Option<usize>) -> Result<Value> {
        let Some(bits) = bits else { return Ok(bytes) };
        let shifts: Vec<u8> = (0..8).step_by(bits).collect();
        let spread = self.unsqueeze(bytes, self.rank(bytes))?;
        let shifted = self.map(ScalarOp::Shr, &[spread.into(), self.constant(Tensor::vector(&shifts))?.into()])?;
        let shape = Coding { packed: Some(bits), ..Coding::default() }.shape(&self.shape(bytes));
        self.reshape(self.and(shifted, (1 << bits) - 1)?, shape)
    }

    /// A number for each block, in a shape that broadcasts to `shape`.
    fn spread(&self, mut x: Value, coding: &Coding, shape: &[Size]) -> Result<Value> {
        for (axis, &block) in coding.block.iter().enumerate() {
            if block > 1 && self.extent(x, axis)? != 1 {
                let repeated = self.repeat_each(x, axis, block.min(shape[axis].room()))?;
                x = self.strided_slice(repeated, axis, 0, 1, &shape[axis])?;
            }
        }
        Ok(x)
    }
}

impl Graph {
    /// Whether it has a Dequantize outside its regions.
    pub fn has_narrow_weights(&self) -> bool {
        self.nodes().any(|(_, node)| matches!(node.op, Op::Dequantize(_)))
    }

    /// What `value` only rearranges, or else itself.
    pub fn unmoved(&self, mut value: Value) -> Value {
        while self[value].op.is_movement(self[value].inputs.len()) {
            value = self[value].inputs[0];
        }
        value
    }

    /// For each node, how it is read as weights: by a product or a Gather that is no constant itself, evenly spaced, and
    /// perhaps after it is widened.
    pub fn readers(&self) -> Vec<Option<Reader>> {
        let is_constant = self.constant_nodes();
        let mut readers = vec![None; self.len()];
        for (value, node) in self.nodes().rev() {
            let own = readers[value.index()];
            let passed = match &node.op {
                Op::Dot | Op::Conv { .. } if !is_constant[value.index()] => vec![None, Some(Reader::Product)],
                Op::Gather if !is_constant[value.index()] => vec![Some(Reader::Gather)],
                Op::Reshape(_) if self.as_view(node.inputs[0]).is_some() => Vec::new(),
                Op::Map(ScalarOp::Cast(F32)) | Op::Dequantize(_) => vec![own],
                op if op.is_movement(node.inputs.len()) => vec![own],
                _ => readers_in_regions(node),
            };
            for (input, reader) in node.inputs.iter().zip(passed) {
                readers[input.index()] = readers[input.index()].max(reader);
            }
        }
        readers
    }
}

/// How the regions of `node` read each of its operands.
fn readers_in_regions(node: &Node) -> Vec<Option<Reader>> {
    let mut passed = vec![None; node.inputs.len()];
    for region in node.op.regions() {
        let inside = region.readers();
        for (reader, parameter) in passed.iter_mut().rev().zip(region.parameters.iter().rev()) {
            *reader = inside[parameter.index()].max(*reader);
        }
    }
    passed
}
