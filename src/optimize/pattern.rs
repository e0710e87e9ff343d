//! Matching through views, so that a pattern does not depend on where an exporter put its broadcasts.

use crate::graph::{Op, ReduceOp, Result, Rewrite, ScalarOp, Value, View};
use crate::size::Size;

/// A value of the old graph that is no view, read at each index of the node being rewritten.
#[derive(Clone)]
pub(super) struct At<'a> {
    rewrite: &'a Rewrite<'a>,
    pub value: Value,
    view: View,
}

impl PartialEq for At<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.value, &self.view) == (other.value, &other.view)
    }
}

impl<'a> At<'a> {
    /// `value`, which has the shape of the node being rewritten.
    pub fn new(rewrite: &'a Rewrite<'a>, value: Value) -> Self {
        Self::viewed(rewrite, value, View::identity(&rewrite.node.ty.shape))
    }

    fn viewed(rewrite: &'a Rewrite<'a>, value: Value, view: View) -> Self {
        match rewrite.graph.as_view(value) {
            Some((inner, source)) => Self::viewed(rewrite, source, view.after(inner)),
            None => Self { rewrite, value, view: view.canonical() },
        }
    }

    /// The operands, if this applies `op`.
    pub fn map<const N: usize>(&self, op: ScalarOp) -> Option<[Self; N]> {
        let operands = self.rewrite.graph.as_map::<N>(self.value, op)?;
        Some(operands.map(|operand| Self::viewed(self.rewrite, operand, self.view.clone())))
    }

    /// What `test` finds in the operands of `op`, taken in either order.
    pub fn either<T>(&self, op: ScalarOp, test: impl Fn(&Self, &Self) -> Option<T>) -> Option<T> {
        let [x, y] = self.map(op)?;
        test(&x, &y).or_else(|| test(&y, &x))
    }

    /// The number that every element is.
    pub fn number(&self) -> Option<f64> {
        self.rewrite.graph.uniform(self.value).map(|number| number.to_f64())
    }

    /// Whether every element is `size`, as a float.
    fn is_size(&self, size: &Size) -> bool {
        let graph = self.rewrite.graph;
        match size.number() {
            Some(number) => self.number() == Some(number as f64),
            None => self
                .map(ScalarOp::Cast(graph[self.value].ty.element))
                .is_some_and(|[x]| graph[x.value].op == Op::Size(size.clone())),
        }
    }

    /// `x`, if this is `1 / x`.
    pub fn reciprocal(&self) -> Option<Self> {
        self.map(ScalarOp::Div).filter(|[one, _]| one.number() == Some(1.0)).map(|[_, x]| x)
    }

    /// What is combined and along which axes, if each element of this reduces its own lines by `op`.
    pub fn reduction(&self, op: ReduceOp) -> Option<(Self, &'a [usize])> {
        let graph = self.rewrite.graph;
        let shape = &self.view.shape;
        let node = &graph[self.value];
        let Op::Reduce { op: found, axes } = &node.op else { return None };
        let mut kept = View::identity(shape);
        kept.coordinates =
            (0..).zip(kept.coordinates).filter(|(axis, _)| !axes.contains(axis)).map(|(_, c)| c).collect();
        let is_own = *found == op && graph[node.inputs[0]].ty.shape == *shape && self.view == kept.canonical();
        is_own.then(|| (Self::new(self.rewrite, node.inputs[0]), &axes[..]))
    }

    /// Like [`At::reduction`], for a sum that is divided by the number of its terms.
    pub fn mean(&self) -> Option<(Self, &'a [usize])> {
        let with_count = |sum: &Self, is_count: &dyn Fn(Size) -> bool| {
            let (terms, axes) = sum.reduction(ReduceOp::Sum)?;
            is_count(axes.iter().map(|&axis| &self.view.shape[axis]).product()).then_some((terms, axes))
        };
        if let Some([sum, divisor]) = self.map(ScalarOp::Div) {
            return with_count(&sum, &|count| divisor.is_size(&count));
        }
        self.either(ScalarOp::Mul, |sum, factor| {
            let factor = crate::tensor::Scalar::from(factor.number()?);
            let element = self.rewrite.node.ty.element;
            with_count(sum, &|count| {
                count
                    .number()
                    .is_some_and(|count| factor == crate::tensor::Scalar::from(1.0 / count as f64).cast(element))
            })
        })
    }

    /// The same in the new graph.
    pub fn build(&self) -> Result<Value> {
        self.rewrite.builder.apply(Op::View(self.view.clone()), &[self.rewrite.copy_of(self.value)])
    }
}
