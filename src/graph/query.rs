//! Questions that passes ask about a value, each answered by looking at a node or two.

use super::{Builder, Graph, Node, Op, Result, ScalarOp, Value, View};
use crate::tensor::{ElementType, Scalar};

impl Graph {
    /// The view that `value` is, if it has no fill, with its operand.
    pub fn as_view(&self, value: Value) -> Option<(&View, Value)> {
        match (&self[value].op, &self[value].inputs[..]) {
            (Op::View(view), &[source]) => Some((view, source)),
            _ => None,
        }
    }

    /// What `value` is a view of, or else itself.
    pub fn viewed(&self, value: Value) -> Value {
        self.as_view(value).map_or(value, |(_, source)| source)
    }

    /// Whether `value` is a constant or a view of one, in which nothing is open but how often it repeats along its first
    /// `batch` axes.
    pub fn is_fixed_constant(&self, value: Value, batch: usize) -> bool {
        self.constant(self.viewed(value)).is_some() && self.is_fixed_view(value, batch)
    }

    /// The same whatever it views.
    pub fn is_fixed_view(&self, value: Value, batch: usize) -> bool {
        let is_fixed = |(view, _): (&View, Value)| {
            view.coordinates.iter().all(|coordinate| !coordinate.offset.is_open())
                && (0..view.shape.len())
                    .all(|axis| !view.shape[axis].is_open() || (axis < batch && view.repeats_along(axis)))
        };
        self.as_view(value).is_none_or(is_fixed)
    }

    /// Whether `value` is the last of a few movements in a row: few enough for a pass to recurse through.
    pub fn ends_few_movements(&self, value: Value) -> bool {
        const FEW: usize = 16;
        let chain = std::iter::successors(Some(&self[value]), |node| node.inputs.first().map(|&source| &self[source]));
        (1..=FEW).contains(&chain.take(FEW + 1).take_while(|node| node.op.is_movement(node.inputs.len())).count())
    }

    /// The operands of `value`, if it applies `op`.
    pub fn as_map<const N: usize>(&self, value: Value, op: ScalarOp) -> Option<[Value; N]> {
        (self[value].op == Op::Map(op)).then(|| self[value].inputs[..].try_into().ok())?
    }

    /// The number that every element of `value` is, if it is a constant of one element or a view of one.
    pub fn uniform(&self, value: Value) -> Option<Scalar> {
        self.constant(self.viewed(value)).filter(|tensor| tensor.len() == 1).map(|tensor| tensor.reader()(0))
    }

    /// The narrow integers and the number, if `value` is those integers less that number, as `i32` or as `f32`.
    pub fn as_widened(&self, value: Value) -> Option<(Value, i64)> {
        use ElementType::*;
        let is_narrow = |&x: &Value| matches!(self[x].ty.element, U8 | I8 | U16 | I16);
        let integers = match self.as_map(value, ScalarOp::Cast(F32)) {
            Some([narrow]) if is_narrow(&narrow) => return Some((narrow, 0)),
            Some([integers]) => integers,
            None => value,
        };
        let (codes, zero) = match self.as_map(integers, ScalarOp::Sub) {
            Some([codes, zero]) => (codes, self.uniform(zero)?.to_i64()),
            None => (integers, 0),
        };
        let [narrow] = self.as_map(codes, ScalarOp::Cast(I32))?;
        Some((narrow, zero))
            .filter(|(narrow, zero)| is_narrow(narrow) && zero.abs() < 1 << self[*narrow].ty.element.bits())
    }

    /// Whether any node, in a region too, passes the test.
    pub fn has_node(&self, test: fn(&Node) -> bool) -> bool {
        self.nodes().any(|(_, node)| test(node) || node.op.regions().iter().any(|region| region.has_node(test)))
    }

    /// For each node, whether it depends on no parameter, no control flow and no open size.
    pub fn constant_nodes(&self) -> Vec<bool> {
        let mut is_constant: Vec<bool> = Vec::new();
        for (_, node) in self.nodes() {
            let is_opaque =
                node.op == Op::Parameter || !node.op.regions().is_empty() || !node.op.variables().is_empty();
            is_constant.push(!is_opaque && node.inputs.iter().all(|input| is_constant[input.index()]));
        }
        is_constant
    }

    /// The same, but a node may depend on the sizes that the caller gives. These are the constants, once those are fixed.
    pub fn input_free_nodes(&self) -> Vec<bool> {
        let mut is_free: Vec<bool> = Vec::new();
        for (value, node) in self.nodes() {
            let is_opaque = matches!(node.op, Op::Parameter | Op::Define(_)) || !node.op.regions().is_empty();
            is_free.push(!is_opaque && self.dependencies(value).all(|input| is_free[input.index()]));
        }
        is_free
    }

    /// The axes along which `value` is known not to change.
    pub fn repeating_axes(&self, value: Value) -> Vec<usize> {
        let shape = &self[value].ty.shape;
        let view = self.as_view(value);
        (0..shape.len())
            .filter(|&axis| shape[axis] == 1 || view.is_some_and(|(view, _)| view.repeats_along(axis)))
            .collect()
    }
}

/// The same questions, answered without holding the graph, so that the answer can be passed to the builder.
impl Builder {
    pub(crate) fn as_map<const N: usize>(&self, value: Value, op: ScalarOp) -> Option<[Value; N]> {
        self.graph().as_map(value, op)
    }

    pub(crate) fn ends_few_movements(&self, value: Value) -> bool {
        self.graph().ends_few_movements(value)
    }

    pub(crate) fn uniform(&self, value: Value) -> Option<Scalar> {
        self.graph().uniform(value)
    }

    /// Whether every element of `value` is finite, if that is known. A view is taken to read all of its constant.
    pub(crate) fn is_finite(&self, value: Value) -> Option<bool> {
        let graph = self.graph();
        let source = graph.unmoved(value);
        if !graph[source].ty.element.is_float() {
            return Some(true);
        }
        if let Op::Dequantize(_) = graph[source].op {
            // Numbers up to this size cannot overflow between them.
            let is_tame = |x: Scalar| x.to_f64().abs() < 1e18;
            let mut floats = graph[source].inputs.iter().filter(|&&input| graph[input].ty.element.is_float());
            return floats
                .all(|&x| graph.constant(graph.unmoved(x)).is_some_and(|x| x.scalars().all(is_tame)))
                .then_some(true);
        }
        let tensor = graph.constant(source)?;
        Some(match tensor.as_slice::<f32>() {
            // Without an early exit the loop fills vectors.
            Some(floats) => floats.iter().fold(true, |all, x| all & x.is_finite()),
            None => tensor.scalars().all(|x| x.to_f64().is_finite()),
        })
    }

    pub(crate) fn repeating_axes(&self, value: Value) -> Vec<usize> {
        self.graph().repeating_axes(value)
    }

    /// `x` with only the first entry along each of `axes`, along which it repeats.
    pub(crate) fn compacted(&self, x: Value, axes: &[usize]) -> Result<Value> {
        let (mut view, source) = self
            .graph()
            .as_view(x)
            .map_or_else(|| (View::identity(self.shape(x)), x), |(view, source)| (view.clone(), source));
        axes.iter().for_each(|&axis| view.shape[axis] = view.shape[axis].room().min(1).into());
        self.viewed(source, view)
    }
}
