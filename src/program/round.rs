//! For a level that multiplies `bf16`: rounds the left side of each product whose weights are `bf16`.
//!
//! The cast goes to where that side is computed, so that it is usually the end of an epilogue, and no `f32` is stored.

use std::cell::RefCell;
use std::collections::HashSet;

use super::LowerOptions;
use super::fusion::is_stencil;
use crate::graph::{Border, Builder, Graph, Op, Result, Rewrite, ScalarOp, Value, WindowAxis, rewrite};
use crate::kernel::{Arithmetic, Axis, Filters, Patch, Plane, Slide};
use crate::tensor::ElementType::{BF16, F32};

pub(crate) fn round(graph: &Graph, options: LowerOptions) -> Result<Graph> {
    let rounder = Rounder { options, graph, is_residual: residuals(graph), rounded: RefCell::default() };
    rewrite(graph, &|node| rounder.rule(node))
}

struct Rounder<'a> {
    options: LowerOptions,
    graph: &'a Graph,
    is_residual: Vec<bool>,
    /// The values of the new graph that have a rounded form so far.
    rounded: RefCell<HashSet<Value>>,
}

impl Rounder<'_> {
    fn rule(&self, rewrite: &Rewrite) -> Result<Option<Value>> {
        let &Rewrite { builder: b, node, inputs, .. } = rewrite;
        let operands = match node.op {
            Op::Dot | Op::Conv { .. } if self.gains(rewrite) => vec![self.left_side(b, inputs[0])?, inputs[1]],
            // The residuals are those of the outermost graph, and not of a region.
            Op::Map(ScalarOp::Add) if std::ptr::eq(rewrite.graph, self.graph) => {
                let operand = |(old, &x): (&Value, &Value)| match self.is_residual[old.index()]
                    && self.rounded.borrow().contains(&x)
                {
                    true => b.apply(Op::Map(ScalarOp::Cast(F32)), &[b.apply(Op::Map(ScalarOp::Cast(BF16)), &[x])?]),
                    false => Ok(x),
                };
                node.inputs.iter().zip(inputs).map(operand).collect::<Result<_>>()?
            }
            _ => return Ok(None),
        };
        b.apply(node.op.clone(), &operands).map(Some)
    }

    /// Whether a product can multiply `bf16`, and is faster so. A lone row only waits for its weights.
    fn gains(&self, rewrite: &Rewrite) -> bool {
        let &Rewrite { builder: b, node, inputs, .. } = rewrite;
        if node.ty.is_empty() || !has_bf16_weights(&b.graph(), inputs[1]) || is_stencil(&b.graph(), node, inputs) {
            return false;
        }
        let weights = b.shape(inputs[1]).room();
        let [depth, columns] = match &node.op {
            Op::Conv { border: Border::Absent, .. } if b.is_finite(inputs[1]) != Some(true) => return false,
            Op::Conv { window, groups: 1, .. } if self.is_better_transformed(rewrite, window) => return false,
            Op::Conv { .. } => [weights[1], weights[0]],
            _ => *weights.last_chunk().expect("it is a matrix"),
        };
        depth > 0 && depth.is_multiple_of(2) && node.ty.most_elements() > columns
    }

    /// Whether Winograd's method, which multiplies `f32`, is faster still.
    fn is_better_transformed(
        &self,
        &Rewrite { builder: b, node, inputs, .. }: &Rewrite,
        window: &[WindowAxis],
    ) -> bool {
        let (&[down, across], &[columns, depth, ..]) = (window, &b.shape(inputs[1]).room()[..]) else { return false };
        let input = b.shape(inputs[0]);
        let slide = |axis: usize, window| Slide {
            axis: Axis::new(axis, &node.ty.shape[axis]),
            window,
            input: input[axis].clone(),
            step: 0.into(),
        };
        let plane = Plane([slide(2, down), slide(3, across)]);
        let LowerOptions { machine, winograd, .. } = self.options;
        winograd
            && !Patch::candidates(machine, Arithmetic::Bf16, &plane, &input[0], [depth, columns], |_| Filters::Made)
                .is_empty()
    }

    /// `x` as `bf16`. What only rearranges or joins its elements does so after they are rounded.
    fn left_side(&self, b: &Builder, x: Value) -> Result<Value> {
        let node = b.node(x);
        let moves_all =
            || b.graph().ends_few_movements(x) && node.ty.most_elements() >= b.ty(node.inputs[0]).most_elements();
        let joins = || node.inputs.iter().all(|&part| !matches!(b.node(b.graph().unmoved(part)).op, Op::Concat { .. }));
        match node.op {
            Op::Map(ScalarOp::Cast(F32)) if b.element(node.inputs[0]) == BF16 => return Ok(node.inputs[0]),
            Op::View(_) | Op::Reshape(_) if moves_all() => {}
            Op::Concat { .. } if joins() => {}
            _ => {
                self.rounded.borrow_mut().insert(x);
                return b.apply(Op::Map(ScalarOp::Cast(BF16)), &[x]);
            }
        }
        b.apply(node.op, &node.inputs.iter().map(|&part| self.left_side(b, part)).collect::<Result<Vec<_>>>()?)
    }
}

/// Whether `weights` is a constant of `bf16`, widened and perhaps viewed, in which nothing is open but how often a matrix repeats.
pub(super) fn has_bf16_weights(graph: &Graph, weights: Value) -> bool {
    let source = &graph[graph.viewed(weights)];
    let is_narrow = |&halves: &Value| graph.constant(halves).is_some_and(|tensor| tensor.element() == BF16);
    matches!((&source.op, &source.inputs[..]), (Op::Dequantize(_), [halves]) if is_narrow(halves))
        && graph.is_fixed_view(weights, graph[weights].ty.rank().saturating_sub(2))
}

/// For each node, whether it lies between window kernels or products: it is the epilogue of one, and others only multiply
/// it or add it to their sums. It then needs no copy in `f32`.
fn residuals(graph: &Graph) -> Vec<bool> {
    let mut is_epilogue: Vec<bool> = Vec::new();
    for (_, node) in graph.nodes() {
        is_epilogue.push(match node.op {
            Op::Map(_) => node.inputs.iter().any(|input| is_epilogue[input.index()]),
            _ => matches!(node.op, Op::Dot | Op::Conv { .. } | Op::Pool { .. }),
        });
    }
    let mut is_residual = is_epilogue.clone();
    graph.results.iter().for_each(|result| is_residual[result.index()] = false);
    for (_, node) in graph.nodes() {
        let joins_products =
            node.op == Op::Map(ScalarOp::Add) && node.inputs.iter().all(|input| is_epilogue[input.index()]);
        if !joins_products && !matches!(node.op, Op::Dot | Op::Conv { .. }) {
            node.inputs.iter().for_each(|input| is_residual[input.index()] = false);
        }
    }
    is_residual
}
