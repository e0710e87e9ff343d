//! The reference evaluator, which is also the constant folder.
//!
//! It is written to be plainly right, not fast. Floats are computed in `f64` and rounded once for each node, and a
//! composite runs as its expansion, so nothing here is shared with the kernels that are tested against it.

mod fold;
mod primitive;
mod scalar;

use castnet_runtime_stub::abi::Status;
pub(crate) use fold::Folder;

use crate::graph::{Function, Graph, GraphError, Loop, Op};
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
            InterpretError::Inputs { .. } => Self::Invalid(error.to_string()),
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
    let graph = &function.graph;
    let expected: Vec<TensorType> = graph.parameters.iter().map(|&parameter| graph[parameter].ty.clone()).collect();
    let found: Vec<TensorType> = inputs.iter().map(|input| input.ty().clone()).collect();
    if found != expected {
        return Err(InterpretError::Inputs { expected, found });
    }
    run(graph, inputs)
}

pub(crate) fn run(graph: &Graph, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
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
            Op::If { then, otherwise } => run(if is_true(&operands[0]) { then } else { otherwise }, &operands[1..])?,
            Op::Loop(repeat) => run_loop(repeat, &operands)?,
            op => vec![evaluate(op, &node.ty, &operands)?],
        };
    }
    Ok(graph.results.iter().map(|result| values[result.index()][0].clone()).collect())
}

/// The result, of type `ty`, of an operation that is not a parameter and holds no region.
pub(crate) fn evaluate(op: &Op, ty: &TensorType, operands: &[Tensor]) -> Result<Tensor> {
    let ty = ty.clone();
    Ok(match op {
        Op::Parameter | Op::If { .. } | Op::Loop(_) => unreachable!("the caller handles {}", op.name()),
        Op::Constant(literal) => literal.tensor.clone(),
        Op::Result(_) => operands[0].clone(),
        Op::Check(_) if is_true(&operands[0]) => operands[1].clone(),
        Op::Check(status) => return Err(InterpretError::Stopped(*status)),
        _ if ty.is_empty() => Tensor::zeros(ty)?,
        Op::Iota(_) => Tensor::from_fn(ty, |position| (position as i64).into())?,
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

fn run_loop(Loop { body, carried, limit }: &Loop, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut stacks = Vec::new();
    for &result in &body.results[1 + carried..] {
        let entry = &body[result].ty;
        stacks.push(Tensor::zeros(TensorType::new(entry.element, [&[*limit], &entry.shape[..]].concat()))?);
    }
    // The body's parameters are the loop's operands, with the iteration in the place of the condition.
    let mut arguments = operands.to_vec();
    for iteration in 0..*limit {
        if !is_true(&arguments[0]) {
            break;
        }
        arguments[0] = Tensor::scalar(ElementType::I64, iteration as i64);
        let results = run(body, &arguments)?;
        arguments[..=*carried].clone_from_slice(&results[..=*carried]);
        for (stack, entry) in stacks.iter_mut().zip(&results[1 + carried..]) {
            let size = entry.bytes().len();
            stack.bytes_mut()[iteration * size..][..size].copy_from_slice(entry.bytes());
        }
    }
    Ok([&arguments[1..=*carried], &stacks].concat())
}
