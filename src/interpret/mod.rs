//! The reference evaluator, which is also the constant folder.
//!
//! It is written to be plainly right, not fast. Floats are computed in `f64` and rounded once for each node, and a
//! composite runs as its expansion, so nothing here is shared with the kernels that are tested against it.

mod fold;
mod primitive;
mod scalar;

use std::collections::HashMap;

use castnet_runtime_stub::abi::Status;
pub(crate) use fold::Folder;

use crate::graph::{Function, Graph, GraphError, Loop, Op, ScalarOp, Value};
use crate::size::Variable;
use crate::tensor::{ElementType, Tensor, TensorError, TensorType};

/// Why the interpreter gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InterpretError {
    /// The inputs are not of the types that the function takes.
    #[error("the function takes ({}), but was given ({})", list(expected), list(found))]
    Inputs {
        /// The function's input types.
        expected: Vec<TensorType>,
        /// The types given.
        found: Vec<TensorType>,
    },
    /// An input's extent is outside the range of its size.
    #[error("the size {size} is {value}, but its range is from {} to {}", size.bounds().0, size.bounds().1)]
    Size {
        /// The size.
        size: Variable,
        /// The extent given.
        value: i64,
    },
    /// The run stopped, as compiled code would have.
    #[error("{0}")]
    Stopped(Status),
    /// A tensor could not be made.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// A composite could not be expanded.
    #[error(transparent)]
    Graph(#[from] GraphError),
}

impl From<InterpretError> for GraphError {
    fn from(error: InterpretError) -> Self {
        match error {
            InterpretError::Inputs { .. } | InterpretError::Size { .. } => Self::Invalid(error.to_string()),
            InterpretError::Stopped(status) => Self::Stopped(status),
            InterpretError::Tensor(error) => error.into(),
            InterpretError::Graph(error) => error,
        }
    }
}

fn list(types: &[TensorType]) -> String {
    types.iter().map(TensorType::to_string).collect::<Vec<_>>().join(", ")
}

type Result<T> = std::result::Result<T, InterpretError>;

/// Evaluates `function` on one tensor for each of its inputs, and returns one for each of its outputs.
pub fn interpret(function: &Function, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let declared = function.graph.parameters.iter().map(|&parameter| &function.graph[parameter].ty);
    let extents = declared.zip(inputs).flat_map(|(ty, input)| ty.shape.iter().zip(input.shape()));
    let value = |size: &Variable| {
        let shown = extents.clone().find(|(extent, _)| extent.as_variable() == Some(size));
        shown.map_or(size.bounds().0, |(_, &found)| found as i64)
    };
    interpret_at(function, inputs, &function.sizes().iter().map(value).collect::<Vec<_>>())
}

/// The same with a value for each of its sizes, which the inputs of a part of a function may not show.
pub(crate) fn interpret_at(function: &Function, inputs: &[Tensor], values: &[i64]) -> Result<Vec<Tensor>> {
    let graph = &function.graph;
    let declared = || graph.parameters.iter().map(|&parameter| &graph[parameter].ty);
    let mut sizes = Sizes::new();
    for (size, &value) in function.sizes().iter().zip(values) {
        let (low, high) = size.bounds();
        if !(low..=high).contains(&value) {
            return Err(InterpretError::Size { size: size.clone(), value });
        }
        sizes.insert(size.clone(), value);
    }
    let expected: Vec<TensorType> = declared().map(|ty| ty.at(&|size| sizes[size])).collect();
    let found: Vec<TensorType> = inputs.iter().map(|input| input.ty().clone()).collect();
    if found != expected {
        return Err(InterpretError::Inputs { expected, found });
    }
    run_at(graph, inputs, &mut sizes)
}

/// The value of each variable so far.
type Sizes = HashMap<Variable, i64>;

/// Evaluates a graph that has no free variables.
pub(crate) fn run(graph: &Graph, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
    run_at(graph, arguments, &mut Sizes::new())
}

fn test_requirements(graph: &Graph, definition: Option<Value>, sizes: &Sizes) -> Result<()> {
    let broken =
        graph.requirements_after(definition).find(|requirement| requirement.excess.at(&|size| sizes[size]) > 0);
    broken.map_or(Ok(()), |requirement| Err(InterpretError::Stopped(requirement.status)))
}

fn run_at(graph: &Graph, arguments: &[Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    test_requirements(graph, None, sizes)?;
    let mut uses_left = graph.use_counts();
    // One tensor for each node that is still needed, or all the results of an `If` or a `Loop`.
    let mut values = vec![Vec::new(); graph.len()];
    for (parameter, argument) in graph.parameters.iter().zip(arguments) {
        values[parameter.index()] = vec![argument.clone()];
    }
    for (value, node) in graph.nodes().filter(|(_, node)| node.op != Op::Parameter) {
        let position = if let Op::Result(position) = node.op { position } else { 0 };
        let operands: Vec<Tensor> = node.inputs.iter().map(|input| values[input.index()][position].clone()).collect();
        for input in &node.inputs {
            uses_left[input.index()] -= 1;
            if uses_left[input.index()] == 0 {
                values[input.index()].clear();
            }
        }
        values[value.index()] = match &node.op {
            Op::If { then, otherwise } => {
                run_at(if is_true(&operands[0]) { then } else { otherwise }, &operands[1..], sizes)?
            }
            Op::Loop(repeat) => run_loop(repeat, &operands, sizes)?,
            Op::Define(variable) => {
                let (number, (low, high)) = (operands[0].reader()(0).to_i64(), variable.bounds());
                if !(low..=high).contains(&number) {
                    return Err(InterpretError::Stopped(Status::BoundExceeded));
                }
                sizes.insert(variable.clone(), number);
                test_requirements(graph, Some(value), sizes)?;
                Vec::new()
            }
            op => {
                let size = |variable: &Variable| sizes[variable];
                vec![evaluate(&op.at(&size), &node.ty.at(&size), &operands)?]
            }
        };
    }
    Ok(graph.results.iter().map(|result| values[result.index()][0].clone()).collect())
}

/// The result, of type `ty`, of an operation that is not a parameter, and has no region and no open size.
pub(crate) fn evaluate(op: &Op, ty: &TensorType, operands: &[Tensor]) -> Result<Tensor> {
    let ty = ty.clone();
    Ok(match op {
        Op::Parameter | Op::If { .. } | Op::Loop(_) | Op::Define(_) => unreachable!("the caller handles {}", op.name()),
        Op::Constant(literal) => literal.tensor.clone(),
        Op::Size(size) => Tensor::scalar(ElementType::I64, size.most()),
        Op::Result(_) => operands[0].clone(),
        Op::Check(_) if is_true(&operands[0]) => operands[1].clone(),
        Op::Check(status) => return Err(InterpretError::Stopped(*status)),
        _ if ty.is_empty() => Tensor::zeros(ty)?,
        Op::Iota(_) => Tensor::from_fn(ty, |position| (position as i64).into())?,
        Op::Map(ScalarOp::Cast(to @ ElementType::BF16)) => operands[0].converted(*to)?,
        Op::Map(op) => primitive::map(*op, ty, operands)?,
        Op::View(view) => primitive::view(view, &operands[0], operands.get(1))?,
        Op::Unview { view, .. } => primitive::unview(view, ty, &operands[0])?,
        Op::Reshape(_) => operands[0].reinterpreted(ty),
        Op::Concat { axis } => primitive::concat(*axis, ty, operands)?,
        Op::Reduce { op, axes } => primitive::reduce(*op, axes, ty, &operands[0])?,
        Op::Dot => primitive::dot(ty, &operands[0], &operands[1])?,
        Op::Gather => primitive::gather(ty, &operands[0], &operands[1..])?,
        Op::Scatter(op) => primitive::scatter(*op, &operands[0], &operands[1], &operands[2..])?,
        Op::Cumulate { op, axis } => primitive::cumulate(*op, *axis, &operands[0])?,
        Op::Sort { axis, order, .. } => primitive::sort(*axis, *order, ty, &operands[0])?,
        Op::Dequantize(_) => run_expansion(op, operands)?,
        Op::Conv { .. } | Op::Pool { .. } | Op::Softmax { .. } | Op::Normalize { .. } | Op::Attention(_) => {
            run_expansion(op, operands)?
        }
    })
}

fn is_true(condition: &Tensor) -> bool {
    condition.bytes() != [0]
}

fn run_expansion(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    Ok(run(&Graph::of_expansion(op, operands.iter().map(|operand| operand.ty().clone()))?, operands)?.remove(0))
}

fn run_loop(Loop { body, carried, limit }: &Loop, operands: &[Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let limit = limit.at(&|size| sizes[size]) as usize;
    let mut stacks = Vec::new();
    for &result in &body.results[1 + carried..] {
        let entry = body[result].ty.at(&|size| sizes[size]);
        stacks.push(Tensor::zeros(TensorType::new(entry.element, [&[limit], &entry.shape[..]].concat()))?);
    }
    // The body's parameters are the loop's operands, with the iteration in the place of the condition.
    let mut arguments = operands.to_vec();
    for iteration in 0..limit {
        if !is_true(&arguments[0]) {
            break;
        }
        arguments[0] = Tensor::scalar(ElementType::I64, iteration as i64);
        let results = run_at(body, &arguments, sizes)?;
        arguments[..=*carried].clone_from_slice(&results[..=*carried]);
        for (stack, entry) in stacks.iter_mut().zip(&results[1 + carried..]) {
            let size = entry.bytes().len();
            stack.bytes_mut()[iteration * size..][..size].copy_from_slice(entry.bytes());
        }
    }
    Ok([&arguments[1..=*carried], &stacks].concat())
}
