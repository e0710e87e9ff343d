//! LSTMs over sequences, in one direction or in both. A hybrid one computes with floats. [`integer_lstm`] has the
//! steps on integers.

use super::integer_lstm;
use super::operands::operand_type;
use super::prelude::*;
use super::recurrent::{operand, project};
use crate::graph::{Iteration, Normalization};
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("BIDIRECTIONAL_SEQUENCE_LSTM", 3, bidirectional).limits("float32 and hybrid"),
    Operator::new("UNIDIRECTIONAL_SEQUENCE_LSTM", 4, unidirectional).limits(
        "float32, hybrid, int8 and int16. A quantized one has all four gates and tanh, and no peepholes, projection or normalization",
    ),
];

/// The positions of the inputs of the first direction. Weights and biases come one for each gate, in this order.
pub(super) const INPUT_WEIGHTS: usize = 1;
pub(super) const RECURRENT_WEIGHTS: usize = 5;
pub(super) const PEEPHOLES: usize = 9;
pub(super) const BIASES: usize = 12;
pub(super) const PROJECTION: usize = 16;
/// Those of an LSTM that has no second direction.
pub(super) const HIDDEN: usize = 18;
pub(super) const NORMS: usize = 20;

const INPUT: usize = 0;
const FORGET: usize = 1;
const CANDIDATE: usize = 2;
const OUTPUT: usize = 3;

/// The code of the usual activation.
pub(super) const TANH: i8 = 4;

fn unidirectional(b: &Builder, n: &Node) -> Result<Value> {
    let time_axis = usize::from(!n.flag(3)?);
    let x = sequence(b, n, 0, time_axis)?;
    let y = match operand_type(n, &[F32, I8, I16])? {
        F32 => {
            let lstm = Lstm::new(b, n, 0, HIDDEN, n.has_input(NORMS + FORGET))?;
            lstm.run(lstm.weighed(x, INPUT_WEIGHTS)?)?
        }
        _ => integer_lstm::run(b, n, x)?,
    };
    b.move_axis(y, 0, time_axis)
}

/// A second sequence is a further input of both directions if it has weights, and else the backward one's only input.
fn bidirectional(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    const BACKWARD: usize = 17;
    const STATES: usize = 35;
    const SECOND: usize = 39;
    operand_type(n, &[F32])?;
    let time_axis = usize::from(n.option(4, 1u8)? == 0);
    let first = sequence(b, n, 0, time_axis)?;
    let second = n.has_input(SECOND).then(|| sequence(b, n, SECOND, time_axis)).transpose()?;
    let is_shared = n.has_input(SECOND + 1 + FORGET);
    let direction = |number: usize, x: Value, ordered: &dyn Fn(Value) -> Result<Value>| {
        let lstm = Lstm::new(b, n, number * BACKWARD, STATES + 2 * number, false)?;
        let mut sums = lstm.weighed(x, lstm.offset + INPUT_WEIGHTS)?;
        if let Some(second) = second.filter(|_| is_shared) {
            sums = b.add(sums, lstm.weighed(second, SECOND + 1 + 4 * number)?)?;
        }
        b.move_axis(ordered(lstm.run(ordered(sums)?)?)?, 0, time_axis)
    };
    let forward = direction(0, first, &Ok)?;
    let backward = direction(1, second.filter(|_| !is_shared).unwrap_or(first), &|x| b.reverse(x, 0))?;
    Ok(if n.flag(3)? { vec![b.concat(&[forward, backward], 2)?] } else { vec![forward, backward] })
}

/// An input as `[time, batch, features]`.
fn sequence(b: &Builder, n: &Node, index: usize, time_axis: usize) -> Result<Value> {
    let shape = b.shape(n.input(index)?);
    ensure!(shape.len() == 3 && !shape.has_no_elements(), "its input must have three axes that are not empty");
    b.move_axis(operand(b, n, index, shape)?, time_axis, 0)
}

/// The `inputs` of this shape, one after the other.
pub(super) fn stacked(b: &Builder, n: &Node, inputs: std::ops::Range<usize>, shape: &[usize]) -> Result<Value> {
    b.stack_weights(&inputs.map(|index| operand(b, n, index, shape)).collect::<Result<Vec<_>>>()?)
}

/// Takes a `step` for each entry of `sums`, and gives every hidden state. The hidden state is the variable `state`, and
/// the cell state the next one. They have these `widths`.
pub(super) fn scan(
    b: &Builder,
    n: &Node,
    sums: Value,
    (state, widths): (usize, [usize; 2]),
    step: impl Fn(Value, [Value; 2]) -> Result<[Value; 2]>,
) -> Result<Value> {
    let [steps, batch, _] = extents(b, sums)?;
    let initial = |i: usize| b.reshape(n.input(state + i)?, [batch.clone(), widths[i].into()]);
    let always = b.scalar(Bool, true)?;
    let results = b.repeat(steps, always, &[initial(0)?, initial(1)?], |time, before| -> Result<_> {
        let after = step(b.take(sums, 0, time)?, [before[0], before[1]])?;
        Ok(Iteration { proceed: always, carried: after.to_vec(), stacked: vec![after[0]] })
    })?;
    n.update(state, results[0])?;
    n.update(state + 1, results[1])?;
    Ok(results[2])
}

/// One direction, on floats.
struct Lstm<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    /// How far its weights are from those of the first direction.
    offset: usize,
    /// The position of its hidden state.
    state: usize,
    is_normalized: bool,
    /// Without an input gate, a cell takes in as much as it forgets.
    first_gate: usize,
    cells: usize,
    outputs: usize,
}

impl<'a> Lstm<'a> {
    fn new(b: &'a Builder, n: &'a Node<'a>, offset: usize, state: usize, is_normalized: bool) -> Result<Self> {
        let [cells, outputs] = extents(b, n.input(offset + RECURRENT_WEIGHTS + OUTPUT)?)?;
        let first_gate = if n.has_input(offset + INPUT_WEIGHTS) { INPUT } else { FORGET };
        Ok(Self {
            b,
            n,
            offset,
            state,
            is_normalized,
            first_gate,
            cells: b.fixed(&cells)?,
            outputs: b.fixed(&outputs)?,
        })
    }

    /// What all gates get from `x`, by the weights from the input `first` on.
    fn weighed(&self, x: Value, first: usize) -> Result<Value> {
        let b = self.b;
        let features = b.fixed(&b.extent(x, b.rank(x) - 1)?)?;
        project(b, x, stacked(b, self.n, first + self.first_gate..first + 4, &[self.cells, features])?)
    }

    fn vector(&self, index: usize) -> Result<Value> {
        operand(self.b, self.n, self.offset + index, &[self.cells])
    }

    fn run(&self, mut sums: Value) -> Result<Value> {
        let b = self.b;
        if !self.is_normalized {
            let biases = self.offset + BIASES;
            sums = b.add(sums, stacked(b, self.n, biases + self.first_gate..biases + 4, &[self.cells])?)?;
        }
        scan(b, self.n, sums, (self.state, [self.outputs, self.cells]), |sums, [hidden, cell]| {
            self.step(b.add(sums, self.weighed(hidden, self.offset + RECURRENT_WEIGHTS)?)?, cell)
        })
    }

    /// The next hidden state and cell state.
    fn step(&self, sums: Value, cell: Value) -> Result<[Value; 2]> {
        let b = self.b;
        let gate = |gate: usize, cell: Value| b.unary(ScalarOp::Sigmoid, self.gate_input(sums, gate, cell)?);
        let forget = gate(FORGET, cell)?;
        let input = if self.first_gate == INPUT { gate(INPUT, cell)? } else { b.sub(1, forget)? };
        let candidate = self.activated(self.gate_input(sums, CANDIDATE, cell)?)?;
        let cell = self.clipped(b.add(b.mul(forget, cell)?, b.mul(input, candidate)?)?, 1)?;
        Ok([self.projected(b.mul(gate(OUTPUT, cell)?, self.activated(cell)?)?)?, cell])
    }

    fn gate_input(&self, sums: Value, gate: usize, cell: Value) -> Result<Value> {
        let b = self.b;
        let mut x = b.strided_slice(sums, 1, (gate - self.first_gate) * self.cells, 1, self.cells)?;
        let peephole = PEEPHOLES + gate.min(CANDIDATE);
        if gate != CANDIDATE && self.n.has_input(self.offset + peephole) {
            x = b.add(x, b.mul(cell, self.vector(peephole)?)?)?;
        }
        if self.is_normalized {
            let normalized = b.normalize(Normalization::Standard, x, 1, 1e-8)?;
            x = b.add(b.mul(normalized, self.vector(NORMS + gate)?)?, self.vector(BIASES + gate)?)?;
        }
        Ok(x)
    }

    fn projected(&self, x: Value) -> Result<Value> {
        let Self { b, n, .. } = *self;
        let weights = self.offset + PROJECTION;
        if !n.has_input(weights) {
            return Ok(x);
        }
        let mut y = project(b, x, operand(b, n, weights, &[self.outputs, self.cells])?)?;
        if n.has_input(weights + 1) {
            y = b.add(y, operand(b, n, weights + 1, &[self.outputs])?)?;
        }
        self.clipped(y, 2)
    }

    fn activated(&self, x: Value) -> Result<Value> {
        match self.n.option(0, 0i8)? {
            TANH => self.b.unary(ScalarOp::Tanh, x),
            _ => Activation::of(self.n, 0)?.apply(self.b, x),
        }
    }

    /// `x` within the limit that the option in `slot` gives, unless that is 0.
    fn clipped(&self, x: Value, slot: u16) -> Result<Value> {
        let limit = self.n.option(slot, 0f32)?;
        if limit > 0.0 { self.b.clamp(x, -limit, limit) } else { Ok(x) }
    }
}
