//! What quantization did: which products run in integers, and what each costs in accuracy.

use super::{Quantizer, Result, Scaling, load, run};
use crate::compile::CompileOptions;
use crate::graph::{Function, Graph, Op, Origin, ScalarOp};
use crate::optimize::integer::explain;
use crate::scale::relative_error;
use crate::tensor::ElementType::{self, Bool, I32};
use crate::tensor::Tensor;

/// A convolution or a matrix product.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Product {
    /// The model nodes that it comes from.
    pub layers: Vec<String>,
    /// Why it runs in float, or `None` if it runs in integers.
    pub obstacle: Option<&'static str>,
    /// How its input is scaled, if a [`Quantizer`] chose that.
    pub scaling: Option<Scaling>,
}

/// How far the result of a quantized product or table lookup is from the float one: the root mean square of their
/// difference, relative to that of the float result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerError {
    /// The model nodes that it comes from.
    pub layers: Vec<String>,
    /// When only its own input and weights are quantized.
    pub own: f64,
    /// When the whole model is.
    pub accumulated: f64,
    /// How the input of a product is scaled. A lookup in a table has `None`.
    pub scaling: Option<Scaling>,
}

/// The products of a function that depend on its inputs, as the compiler's passes will treat them.
pub fn products(function: &Function) -> Result<Vec<Product>> {
    let verdicts = explain(&function.graph)?.into_iter();
    Ok(verdicts.map(|(origin, obstacle)| Product { layers: names(&origin), obstacle, scaling: None }).collect())
}

/// Whether a function reads any tensor as quantized: as narrow numbers less a zero point.
pub fn is_quantized(function: &Function) -> bool {
    dequantizes(&function.graph)
}

fn dequantizes(graph: &Graph) -> bool {
    let is_code = |from: ElementType, to| if from.is_float() { from.bits() <= 8 } else { from != Bool && to == I32 };
    graph.nodes().any(|(value, node)| match graph.as_map(value, ScalarOp::Sub) {
        Some([codes, _]) => {
            let codes = graph.viewed(codes);
            let to = node.ty.element;
            let from = graph.as_map(codes, ScalarOp::Cast(to)).map(|[narrow]| graph[narrow].ty.element);
            from.is_some_and(|from| from.bits() <= 16 && is_code(from, to))
        }
        // A product of bytes may have no zero points at all.
        None if matches!(node.op, Op::Dot | Op::Conv { .. }) && node.ty.element == I32 => {
            let weights = &graph[graph.viewed(node.inputs[1])];
            node.inputs.iter().chain(&weights.inputs).any(|&x| graph[x].ty.element.bits() <= 8)
        }
        None => node.op.regions().into_iter().any(|region| dequantizes(region)),
    })
}

impl Quantizer {
    /// The [`products`] of the quantized function at this position, with how the quantizer scaled each, or its own
    /// reason for leaving it in float. A product that it divided counts once.
    ///
    /// # Panics
    ///
    /// If there is no such function.
    pub fn products(&self, function: usize) -> Result<Vec<Product>> {
        let choices = &self.choices[function];
        let mut function = self.optimized.functions()[function].clone();
        let mut chosen: Vec<_> = choices
            .products
            .iter()
            .map(|(&product, choice)| (names(&function.graph[product].origin), choice))
            .collect();
        function.graph = choices.undivided().apply(&function.graph)?;
        let mut products = products(&function)?;
        for product in &mut products {
            let is_alike = |(layers, choice): &(_, &Result<_, _>)| {
                *layers == product.layers && choice.is_ok() == product.obstacle.is_none()
            };
            match chosen.iter().position(is_alike).map(|position| chosen.remove(position).1) {
                Some(Ok(scaling)) => product.scaling = Some(scaling.clone()),
                Some(Err(obstacle)) => product.obstacle = Some(obstacle),
                None => {}
            }
        }
        Ok(products)
    }

    /// Runs the function at this position on `inputs`, in float and quantized. Returns the error of each quantized
    /// product and table, with the greatest own error first, and the error of each output.
    ///
    /// # Panics
    ///
    /// If there is no such function.
    pub fn errors(
        &self,
        function: usize,
        inputs: &[Tensor],
        options: &CompileOptions,
    ) -> Result<(Vec<LayerError>, Vec<f64>)> {
        let choices = &self.choices[function];
        let function = &self.optimized.functions()[function];
        let mut graph = function.graph.clone();
        let quantized: Vec<_> =
            graph.nodes().map(|(value, _)| value).filter(|&value| choices.is_quantized(value)).collect();
        graph.results.splice(..0, quantized.iter().copied());
        let evaluate = |graph: Graph| {
            let mut function = function.clone();
            function.graph = graph;
            run(&load(&self.optimized.probe(&function, &function.graph.results)?, options)?, inputs)
        };
        let exact = evaluate(graph.clone())?;
        let errors = |graph| -> Result<Vec<f64>> {
            Ok(exact.iter().zip(evaluate(graph)?).map(|(exact, found)| relative_error(exact, &found)).collect())
        };
        let own = errors(choices.apply_to_each(&graph)?)?;
        let mut accumulated = errors(choices.apply(&graph)?)?;
        let outputs = accumulated.split_off(quantized.len());
        let layer = |((&value, own), accumulated)| LayerError {
            layers: names(&graph[value].origin),
            own,
            accumulated,
            scaling: choices.scaling(value).cloned(),
        };
        let mut layers: Vec<_> = quantized.iter().zip(own).zip(accumulated).map(layer).collect();
        layers.sort_by(|a, b| b.own.total_cmp(&a.own));
        Ok((layers, outputs))
    }
}

pub(super) fn names(origin: &Origin) -> Vec<String> {
    origin.iter().map(ToString::to_string).collect()
}
