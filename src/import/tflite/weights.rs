//! The real numbers that narrow weights stand for, where an operator computes with floats.

use super::node::{Node, Part};
use super::table::Table;
use crate::graph::{Coding, Result, ScalarOp, Value, bail, ensure};

use crate::tensor::ElementType::{F32, I8, U8};
use crate::tensor::Tensor;

/// The quantization of a matrix each of whose rows is cut into blocks, with a scale for each.
#[derive(Clone)]
pub(super) struct Blocks {
    /// The tensor that holds the scales.
    scales: i32,
    /// Converters without zero points write -1, or leave the field at 0.
    has_zero_points: bool,
    shape: Vec<i32>,
}

impl Blocks {
    pub fn read(table: Table) -> Result<Self> {
        let shape = table.numbers(3)?;
        Ok(Self {
            scales: table.number(0, 0)?,
            has_zero_points: table.number(1, 0i32)? > 0,
            shape: if shape.is_empty() { vec![1, table.number(2, 0)?] } else { shape },
        })
    }
}

impl Node<'_> {
    /// The weights of a hybrid or a float operator, as `f32`.
    pub fn real_weights(&self, index: usize) -> Result<Value> {
        let b = self.importer.builder;
        if b.element(self.input(index)?) == U8 { self.real_rows(index) } else { self.real_input(index) }
    }

    /// The same for signed integers without a zero point, whose scales are for all, for each row or for parts of rows.
    pub fn real_rows(&self, index: usize) -> Result<Value> {
        let b = self.importer.builder;
        let mut codes = self.input(index)?;
        if b.element(codes) == U8 {
            // The first hybrid models are older than the type INT8, and keep signed weights under the type UINT8.
            codes = b.unary(ScalarOp::Bitcast(I8), codes)?;
        }
        let zero = b.scalar(b.element(codes), 0)?;
        match &self.input_info(index)?.blocks {
            Some(blocks) => {
                let scales = self.block_scales(codes, blocks)?;
                b.dequantize_blocks(Coding::along(2, 1, blocks.shape[1] as usize), codes, scales, zero)
            }
            None => b.dequantize(codes, self.row_scales(index)?, zero),
        }
    }

    /// One scale for all, or one for each row, in a shape that broadcasts to the weights.
    fn row_scales(&self, index: usize) -> Result<Value> {
        let info = self.input_info(index)?;
        let channels = info.channels()?;
        let is_symmetric = info.element()? == U8 || channels.iter().all(|channel| channel.zero_point == 0);
        ensure!(is_symmetric, "the weights {:?} must have the zero point 0", info.name);
        ensure!(
            channels.len() == 1 || info.quantized_axis() == 0,
            "the scales of {:?} must run along axis 0",
            info.name
        );
        let b = self.importer.builder;
        match info.scales[..] {
            [only] => b.scalar(F32, only),
            _ => b.broadcast_along(b.constant(Tensor::vector(&info.scales))?, 0, b.shape(self.input(index)?)),
        }
    }

    /// `[rows, blocks of a row]`
    fn block_scales(&self, codes: Value, blocks: &Blocks) -> Result<Value> {
        let b = self.importer.builder;
        ensure!(!blocks.has_zero_points, UnsupportedForm, "blocks with zero points are not supported");
        let (&[rows, columns], &[1, size @ (1..)]) = (&b.fixed_shape(codes)?[..], &blocks.shape[..]) else {
            bail!(UnsupportedForm, "blocks must be parts of a matrix's rows, not {:?} of {}", blocks.shape, b.ty(codes))
        };
        let tensor = blocks.scales as usize;
        ensure!(tensor < self.scope.graph.tensors.len(), "its scales are the missing tensor {}", blocks.scales);
        let scales = self.importer.resolve(tensor, Part::Real, self.scope)?;
        let count = columns / size as usize;
        let fits = count > 0 && count * size as usize == columns && b.ty(scales).count() == rows * count;
        let ty = b.ty(scales);
        ensure!(fits && ty.element.is_float(), "the scales {ty} do not fit {} in blocks of {size}", b.ty(codes));
        b.reshape(scales, &[rows, count])
    }
}
