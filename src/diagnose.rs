//! Finds the layer at which compiled code first departs from the interpreter.

use castnet_runtime_stub::{LoadError, Model};

use crate::compile::{CompileError, CompileOptions, compile};
use crate::execute::{ExecuteError, execute};
use crate::graph::{Function, GraphError, Module, Op, Value};
use crate::interpret::{InterpretError, interpret};
use crate::tensor::Tensor;

/// A value on which compiled code and the interpreter disagree.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The model nodes that it comes from.
    pub layers: Vec<String>,
    /// What the interpreter gives.
    pub expected: Tensor,
    /// What compiled code gives.
    pub found: Tensor,
}

/// Why one of the two sides gave no result.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub enum DiagnoseError {
    Graph(#[from] GraphError),
    Interpret(#[from] InterpretError),
    Compile(#[from] CompileError),
    Load(#[from] LoadError),
    Execute(#[from] ExecuteError),
}

/// Runs `function` both ways. If some output does not `agree(found, expected)`, returns a value that does not
/// although the one computed before it does.
///
/// The search compiles the function cut short at one value after another, halving the range each time. Keeping every
/// value in one run instead would undo the fusion and the memory plan, where a fault is most likely to be.
pub fn first_difference(
    module: &Module,
    function: &Function,
    options: &CompileOptions,
    inputs: &[Tensor],
    agree: impl Fn(&Tensor, &Tensor) -> bool,
) -> Result<Option<Difference>, DiagnoseError> {
    let graph = &function.graph;
    let compare = |values: &[Value]| -> Result<Option<(Value, Difference)>, DiagnoseError> {
        let probe = module.probe(function, values)?;
        let expected = interpret(&probe.functions()[0], inputs)?;
        let model = Model::from_image(compile(&probe, options)?.into_image())?;
        let found = execute(&mut model.session(&model.functions()[0]).map_err(ExecuteError::from)?, inputs)?;
        let wrong =
            values.iter().zip(found.into_iter().zip(expected)).find(|(_, (found, expected))| !agree(found, expected));
        Ok(wrong.map(|(&value, (found, expected))| {
            (
                value,
                Difference { layers: graph[value].origin.iter().map(ToString::to_string).collect(), expected, found },
            )
        }))
    };
    let Some((result, mut difference)) = compare(&graph.results)? else { return Ok(None) };

    let is_constant = graph.constant_nodes();
    let mut earlier = graph.ancestors(&graph.dependencies(result).collect::<Vec<_>>(), |_| false);
    earlier.retain(|&value| {
        let is_computed =
            !matches!(graph[value].op, Op::Parameter | Op::View(_) | Op::If { .. } | Op::Loop(_) | Op::Define(_));
        is_computed && !is_constant[value.index()]
    });
    let mut suspects = &earlier[..];
    while !suspects.is_empty() {
        let middle = suspects.len() / 2;
        match compare(&suspects[middle..=middle])? {
            Some((_, found)) => (suspects, difference) = (&suspects[..middle], found),
            None => suspects = &suspects[middle + 1..],
        }
    }
    Ok(Some(difference))
}
