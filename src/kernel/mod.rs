//! Kernels, each written once against a vector IR whose lane count comes from the machine.
//!
//! A [`Descriptor`] determines a kernel, and is its cache key. It holds a [`Formula`] for whatever was fused into the
//! kernel, over numbered buffers. Buffer 0 is the one that is written.
//!
//! Each kind's comment gives its contract, and these terms hold for all. No room is 0, though an open length may
//! be. A buffer is aligned only for
//! its elements. A kernel reads and writes no byte but those of the elements that it names, though it may prefetch any.
//! Work items write disjoint memory and never split a sum. Scratch memory is aligned to 64 bytes, and starts as anything.

mod accumulators;
mod attention;
mod bf16;
mod blocks;
mod builder;
mod bytes;
mod counting;
mod crossed;
mod domain;
mod elementwise;
mod formula;
mod gemm;
mod interleave;
pub(crate) mod ir;
mod line_buffer;
mod lookahead;
mod math;
mod matmul;
mod matrix;
mod narrow;
mod packing;
mod plane;
mod product;
mod reduction;
mod rolled;
mod rows;
mod scalar;
mod sort;
mod stencil;
mod sums;
mod sweep;
mod text;
mod tiling;
mod transpose;
mod transposition;
mod winograd;

use std::slice::from_ref;

pub(crate) use accumulators::Arithmetic;
pub(crate) use attention::Attention;
use builder::Builder;
pub(crate) use bytes::{ByteProduct, WORD};
pub(crate) use crossed::{Balancing, Crossing};
pub(crate) use domain::Axis;
pub(crate) use elementwise::{Elementwise, Writes};
pub(crate) use formula::{Formula, Output, Term, TermId};
pub(crate) use matmul::{Crossed, Matmul, Panels, Reuse};
pub(crate) use matrix::Matrix;
pub(crate) use narrow::{BlockProduct, Codes, Format, Layout, Rounded, Rounding, Widening};
pub(crate) use packing::Packing;
pub(crate) use plane::{Plane, Slices, Slide};
pub(crate) use reduction::{Cumulation, Reduction};
pub(crate) use rolled::{Home, Ring, Rolled, RowKernel, Stage};
pub(crate) use rows::{RowOp, Rows};
pub(crate) use sort::Sort;
pub(crate) use stencil::{Pixels, Stencil, Taps};
pub(crate) use sweep::Lead;
pub(crate) use text::spelled;
pub(crate) use tiling::{Extents, Tiling};
pub(crate) use winograd::{Filters, Patch, Winograd};

pub(crate) use crate::size::{Atom, Index, Var};
use crate::target::{Extra, Goal, Machine};
use crate::tensor::Dims;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Descriptor {
    Elementwise(Elementwise),
    Reduction(Reduction),
    Cumulation(Cumulation),
    Rows(Rows),
    Sort(Sort),
    Matmul(Matmul),
    Rounding(Rounding),
    Balancing(Balancing),
    Widening(Widening),
    Stencil(Stencil),
    Attention(Attention),
    Winograd(Winograd),
    Rolled(Rolled),
}

/// The greatest size of a kernel's job.
pub(crate) struct Summary {
    /// A word for the kernel.
    pub kind: &'static str,
    /// The extents of its loops.
    pub extents: Vec<usize>,
    /// Its arithmetic, in which a multiply-add counts twice and a copy once.
    pub operations: u64,
}

impl Descriptor {
    pub fn build(self, machine: &Machine, goal: Goal) -> ir::Kernel {
        let b = Builder::new(machine, goal);
        match self {
            Self::Elementwise(kernel) => kernel.emit(&b),
            Self::Reduction(kernel) => kernel.emit(&b),
            Self::Cumulation(kernel) => kernel.emit(&b),
            Self::Rows(kernel) => kernel.emit(&b),
            Self::Sort(kernel) => kernel.emit(&b),
            Self::Matmul(kernel) => kernel.emit(&b),
            Self::Rounding(kernel) => kernel.emit(&b),
            Self::Balancing(kernel) => kernel.emit(&b),
            Self::Widening(kernel) => kernel.emit(&b),
            Self::Stencil(kernel) => kernel.emit(&b),
            Self::Attention(kernel) => kernel.emit(&b),
            Self::Winograd(kernel) => kernel.emit(&b),
            Self::Rolled(kernel) => kernel.emit(&b),
        }
        b.finish()
    }

    /// For the goal of size: how the result may overlap an input, if the items run in order.
    pub fn lead(&self) -> Option<Lead> {
        match self {
            Self::Matmul(kernel) => kernel.sweep()?.lead(),
            Self::Stencil(kernel) => kernel.sweep()?.lead(),
            _ => None,
        }
    }

    /// Its way to multiply, if that is one for which there are levels.
    pub fn extra(&self) -> Option<Extra> {
        let arithmetic = match self {
            Self::Matmul(Matmul { panels: Panels::Narrow(_, Some(_)), .. }) => return Some(Extra::Bytes),
            Self::Matmul(Matmul { crossed: Some(_), .. }) => return Some(Extra::Crossed),
            Self::Matmul(kernel) => kernel.arithmetic,
            Self::Attention(kernel) => kernel.arithmetic,
            Self::Winograd(kernel) => kernel.arithmetic(),
            _ => return None,
        };
        match arithmetic {
            Arithmetic::Float => None,
            Arithmetic::Bf16 => Some(Extra::Bf16),
            Arithmetic::Bytes(_) | Arithmetic::Pairs => Some(Extra::Bytes),
        }
    }

    pub fn summary(&self) -> Summary {
        let extents = |parts: &[&[Axis]]| parts.concat().iter().map(Axis::room).collect::<Vec<_>>();
        let (kind, mut extents, each) = match self {
            Self::Elementwise(k) if k.formula.operations() == 0 => ("copy", extents(&[&k.axes]), 1),
            Self::Elementwise(k) => ("map", extents(&[&k.axes]), k.formula.operations()),
            Self::Reduction(k) => ("reduce", extents(&[&k.kept, &k.reduced]), 1),
            Self::Cumulation(k) => ("cumulate", extents(&[&k.kept, from_ref(&k.axis)]), 1),
            Self::Rows(k) if k.op == RowOp::Softmax => ("softmax", extents(&[&k.kept, from_ref(&k.axis)]), 5),
            Self::Rows(k) => ("normalize", extents(&[&k.kept, from_ref(&k.axis)]), 5),
            Self::Sort(k) => ("sort", extents(&[&k.kept, from_ref(&k.axis)]), k.place.room().ilog2() as usize + 1),
            Self::Matmul(k) => {
                let sizes = [k.plane.pixels(), k.column.room(), k.taps(), k.depth.room()];
                let kinds = match self.extra() {
                    None => ["matmul", "conv"],
                    Some(Extra::Bytes) => ["matmul_int8", "conv_int8"],
                    Some(Extra::Bf16) => ["matmul_bf16", "conv_bf16"],
                    Some(Extra::Crossed) => ["matmul_crossed"; 2],
                };
                (kinds[usize::from(k.taps() > 1)], [&extents(&[&k.batch])[..], &sizes].concat(), 2)
            }
            Self::Rounding(k) => ("round", vec![k.row.room(), k.rounded.depth], 4),
            Self::Balancing(k) => ("balance", [extents(&[&k.rows]), vec![k.crossing.depth]].concat(), 4),
            Self::Widening(k) => ("widen", vec![k.layout.depth, k.columns], 2),
            Self::Stencil(k) => {
                let sizes = [k.plane.pixels(), k.channel.room(), k.slices.count() * k.plane.taps()];
                let sizes = [&extents(&[&k.batch])[..], &sizes].concat();
                let is_of_bytes = usize::from(k.input.element.is_integer());
                match k.taps {
                    Taps::Pooled(_) => (["pool", "pool_int8"][is_of_bytes], sizes, 1),
                    Taps::Weighted { .. } => (["depthwise", "depthwise_int8"][is_of_bytes], sizes, 2),
                }
            }
            Self::Winograd(k) => {
                let kind = if k.bytes.is_some() { "winograd_int8" } else { "winograd" };
                (kind, vec![k.image.room(), k.plane.pixels(), k.column.room(), 9, k.depth], 2)
            }
            Self::Rolled(k) => {
                let operations = k.summaries().fold(0, |total, stage| stage.operations.saturating_add(total));
                return Summary { kind: "rolled", extents: vec![k.stages.len()], operations };
            }
            Self::Attention(k) => (
                if k.arithmetic == Arithmetic::Bf16 { "attention_bf16" } else { "attention" },
                extents(&[&k.batch, from_ref(&k.member), from_ref(&k.query), from_ref(&k.key)]),
                2 * (k.depth.room() + k.feature.room()),
            ),
        };
        extents.retain(|&extent| extent != 1);
        let operations = extents.iter().fold(each as u64, |count, &extent| count.saturating_mul(extent as u64));
        Summary { kind, extents, operations }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, Dims(if self.extents.is_empty() { &[1] } else { &self.extents }))
    }
}
