//! Recurrent layers. Each operator gives only its cell to [`Layer`], which projects all inputs in one product and then
//! loops, so the code does not grow with the sequence.

use super::named::{Activation, RECURRENT};
use super::prelude::*;
use crate::graph::Iteration;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::multiple("GRU", 7, gru),
    Operator::multiple("LSTM", 7, |b, n| lstm(b, n, Weights::floats(b, n)?)),
    Operator::multiple("RNN", 7, rnn),
];

fn rnn(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    Layer::new(b, n, Weights::floats(b, n)?, 1, &["Tanh"])?
        .run(&[5], |step| Ok(vec![step.gate(0, b.add(step.projected, step.recurrence(step.state[0], 0..1)?)?)?]))
}

fn gru(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let resets_product = n.attribute_or("linear_before_reset", false)?;
    Layer::new(b, n, Weights::floats(b, n)?, 3, &["Sigmoid", "Tanh"])?.run(&[5], |step| {
        let hidden = step.state[0];
        let recurrent = step.recurrence(hidden, 0..if resets_product { 3 } else { 2 })?;
        let gate = |index| step.gate(0, b.add(step.part(step.projected, index)?, step.part(recurrent, index)?)?);
        let update = gate(0)?;
        let reset = gate(1)?;
        let remembered = match resets_product {
            true => b.mul(reset, step.part(recurrent, 2)?)?,
            false => step.recurrence(b.mul(reset, hidden)?, 2..3)?,
        };
        let candidate = step.gate(1, b.add(step.part(step.projected, 2)?, remembered)?)?;
        Ok(vec![b.add(b.mul(b.sub(1, update)?, candidate)?, b.mul(update, hidden)?)?])
    })
}

pub(super) fn lstm(b: &Builder, n: &Node, weights: Weights) -> Result<Vec<Value>> {
    let couples_gates = n.attribute_or("input_forget", false)?;
    let layer = Layer::new(b, n, weights, 4, &["Sigmoid", "Tanh", "Tanh"])?;
    let peepholes = layer.optional_parameter(7, &[(3 * layer.hidden).into()])?;
    layer.run(&[5, 6], |step| {
        let sums = b.add(step.projected, step.recurrence(step.state[0], 0..4)?)?;
        // The gates are in the order input, output, forget, cell.
        let gate = |index: usize, cell: Value| {
            let peep =
                peepholes.map(|all| b.mul(step.part(entry(b, all, step.direction)?, index)?, cell)).transpose()?;
            let sum = step.part(sums, index)?;
            step.gate(0, peep.map_or(Ok(sum), |peep| b.add(sum, peep))?)
        };
        let input = gate(0, step.state[1])?;
        let forget = if couples_gates { b.sub(1, input)? } else { gate(2, step.state[1])? };
        let cell = b.add(b.mul(forget, step.state[1])?, b.mul(input, step.gate(1, step.part(sums, 3)?)?)?)?;
        Ok(vec![b.mul(gate(1, cell)?, step.activations[2].apply(b, cell)?)?, cell])
    })
}

/// A layer's two matrices, each as `[direction, gates * hidden, depth]`.
pub(super) struct Weights {
    pub input: Value,
    pub recurrent: Value,
    /// What is done to a tensor before it is multiplied by either.
    pub prepare: fn(&Builder, Value) -> Result<Value>,
}

impl Weights {
    fn floats(b: &Builder, n: &Node) -> Result<Self> {
        Ok(Self { input: b.widen(n.input(1)?)?, recurrent: b.widen(n.input(2)?)?, prepare: |_, x| Ok(x) })
    }
}

/// What the three operators share. Parameters have the direction as their first axis.
struct Layer<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    /// `[time, batch, features]`
    x: Value,
    weights: Weights,
    gates: usize,
    hidden: usize,
    /// For each direction, whether it runs from the last step to the first.
    reversed: &'static [bool],
    is_batch_first: bool,
    activations: Vec<Activation>,
    clip: Option<f32>,
}

/// What a cell has at one time, in one direction.
struct Step<'a> {
    layer: &'a Layer<'a>,
    direction: usize,
    /// The input's part of every gate, with its bias: `[batch, gates * hidden]`.
    projected: Value,
    state: &'a [Value],
    weights: Value,
    bias: Value,
    activations: &'a [Activation],
}

fn entry(b: &Builder, x: Value, position: usize) -> Result<Value> {
    b.squeeze(b.slice(x, 0, position..position + 1)?, 0)
}

impl<'a> Layer<'a> {
    fn new(b: &'a Builder, n: &'a Node<'a>, weights: Weights, gates: usize, defaults: &[&'a str]) -> Result<Self> {
        let directions = [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let reversed = n.choice("direction", &directions)?;
        let is_batch_first = n.opset >= 14 && n.attribute_or("layout", false)?;
        let x = b.widen(n.input(0)?)?;
        ensure!(b.rank(x) == 3, Misfit, "its input must have three axes, but is {}", b.ty(x));
        let hidden = b.fixed(&b.extent(weights.recurrent, 2)?)?;
        let stated = n.attribute_or("hidden_size", hidden)?;
        ensure!(stated == hidden, "its hidden_size is {stated}, but its weights have {hidden}");
        let x = b.move_axis(x, is_batch_first.into(), 0)?;
        let activations = activations(n, &defaults.repeat(reversed.len()))?;
        let clip = n.optional_attribute("clip")?;
        Ok(Self { b, n, x, weights, gates, hidden, reversed, is_batch_first, activations, clip })
    }

    /// `value`, which is the input `index`, and must have this shape for each direction.
    fn parameter(&self, index: usize, value: Value, shape: &[Size]) -> Result<Value> {
        let shape = [&[self.reversed.len().into()], shape].concat();
        self.b
            .conform(value, &shape, || format!("its input {index} is {}, but must be {shape:?}", self.b.ty(value)))?;
        self.b.widen(value)
    }

    fn optional_parameter(&self, index: usize, shape: &[Size]) -> Result<Option<Value>> {
        self.n.optional_input(index)?.map(|value| self.parameter(index, value, shape)).transpose()
    }

    fn zeros(&self, shape: &[Size]) -> Result<Value> {
        self.b.full(ValueType::new(self.b.element(self.x), [&[self.reversed.len().into()], shape].concat()), 0)
    }

    /// A state before the first step, as `[direction, batch, hidden]`.
    fn initial_state(&self, index: usize) -> Result<Value> {
        let b = self.b;
        let zeros = self.zeros(&[b.extent(self.x, 1)?, self.hidden.into()])?;
        let Some(given) = self.n.optional_input(index)? else { return Ok(zeros) };
        let state = b.move_axis(b.widen(given)?, self.is_batch_first.into(), 0)?;
        let why = || format!("its initial state {} does not fit its input and weights", b.ty(given));
        ensure!(b.element(state) == b.element(zeros), "{}", why());
        b.conform(state, b.shape(zeros), why)
    }

    /// The `i64` length of each sequence, as `[batch, 1]`, unless all are known to be whole.
    fn lengths(&self) -> Result<Option<Value>> {
        let b = self.b;
        let shape = self.b.shape(self.x);
        let Some(lengths) = self.n.optional_input(4)? else { return Ok(None) };
        let repeated = b.graph().viewed(lengths);
        let is_whole = match self.n.fold(lengths)? {
            Some(known) => known.scalars().all(|length| shape[0].number() == Some(length.to_i64())),
            None => self.n.known_sizes(repeated)?.is_some_and(|known| known.iter().all(|length| *length == shape[0])),
        };
        if is_whole {
            return Ok(None);
        }
        let lengths = b.reshape(b.cast(lengths, ElementType::I64)?, [shape[1].clone(), 1.into()])?;
        let fits = b.and(b.less_equal(0, lengths)?, b.less_equal(lengths, &shape[0])?)?;
        b.check(fits, crate::Status::InvalidValue, lengths).map(Some)
    }

    /// The hidden state at every time, and then each last state. `states` are the inputs that they start from.
    fn run(&self, states: &[usize], cell: impl Fn(&Step) -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        let b = self.b;
        let width = self.gates * self.hidden;
        let shape = self.b.shape(self.x);
        let input_weights = self.parameter(1, self.weights.input, &[width.into(), shape[2].clone()])?;
        let weights = self.parameter(2, self.weights.recurrent, &[width.into(), self.hidden.into()])?;
        let biases =
            self.optional_parameter(3, &[(2 * width).into()])?.map_or_else(|| self.zeros(&[(2 * width).into()]), Ok)?;
        let initial = states.iter().map(|&index| self.initial_state(index)).collect::<Result<Vec<_>>>()?;
        let lengths = self.lengths()?;
        let steps = &shape[0];
        let x = (self.weights.prepare)(b, self.x)?;

        let mut outputs = vec![Vec::new(); 1 + states.len()];
        let each = self.activations.chunks(self.activations.len() / self.reversed.len());
        for (direction, (&is_reversed, activations)) in self.reversed.iter().zip(each).enumerate() {
            let own = |x: Value| entry(b, x, direction);
            let transposed = |x: Value| b.transpose(own(x)?, &[1, 0]);
            let weights = transposed(weights)?;
            let bias = b.slice(own(biases)?, 0, width..2 * width)?;
            let projected = b.add(b.matmul(x, transposed(input_weights)?)?, b.slice(own(biases)?, 0, 0..width)?)?;
            // A loop needs something to index even if it makes no pass.
            let projected = b.pad(projected, &[[0, i64::from(*steps == 0)], [0, 0], [0, 0]], 0)?;
            let initial = initial.iter().map(|&state| own(state)).collect::<Result<Vec<_>>>()?;
            let always = b.scalar(ElementType::Bool, true)?;
            let mut results = b.repeat(steps, always, &initial, |pass, state| -> Result<_> {
                let time = if is_reversed { b.sub(steps - 1, pass)? } else { pass };
                let projected = b.take(projected, 0, time)?;
                let mut carried = cell(&Step { layer: self, direction, projected, state, weights, bias, activations })?;
                let mut hidden = carried[0];
                if let Some(lengths) = lengths {
                    let is_running = b.less(time, lengths)?;
                    hidden = b.select(is_running, hidden, 0)?;
                    for (new, &old) in carried.iter_mut().zip(state) {
                        *new = b.select(is_running, *new, old)?;
                    }
                }
                Ok(Iteration { proceed: always, carried, stacked: vec![hidden] })
            })?;
            let history = results.remove(states.len());
            outputs[0].push(b.unsqueeze(if is_reversed { b.reverse(history, 0)? } else { history }, 0)?);
            for (output, last) in outputs[1..].iter_mut().zip(results) {
                // As in ONNX Runtime, an empty sequence ends in zeros, whatever it started from.
                let last = lengths.map_or(Ok(last), |lengths| b.select(b.equal(lengths, 0)?, 0, last))?;
                output.push(b.unsqueeze(last, 0)?);
            }
        }
        outputs.iter().map(|directions| self.output(b.concat(directions, 0)?)).collect()
    }

    /// A result in the node's layout and type, from `[direction, time, batch, hidden]` or the same without the time.
    fn output(&self, x: Value) -> Result<Value> {
        let order: &[usize] = match (self.b.rank(x), self.is_batch_first) {
            (4, false) => &[1, 0, 2, 3],
            (4, true) => &[2, 1, 0, 3],
            (_, false) => &[0, 1, 2],
            (_, true) => &[1, 0, 2],
        };
        self.b.narrow(self.b.transpose(x, order)?, self.b.element(self.n.input(0)?))
    }
}

impl Step<'_> {
    /// The state's part of some gates, with its bias.
    fn recurrence(&self, state: Value, gates: std::ops::Range<usize>) -> Result<Value> {
        let Layer { b, hidden, .. } = *self.layer;
        let columns = gates.start * hidden..gates.end * hidden;
        let state = (self.layer.weights.prepare)(b, state)?;
        b.add(b.matmul(state, b.slice(self.weights, 1, columns.clone())?)?, b.slice(self.bias, 0, columns)?)
    }

    /// The entries of one gate along the last axis of `x`.
    fn part(&self, x: Value, gate: usize) -> Result<Value> {
        let Layer { b, hidden, .. } = *self.layer;
        b.slice(x, b.rank(x) - 1, gate * hidden..(gate + 1) * hidden)
    }

    fn gate(&self, activation: usize, sum: Value) -> Result<Value> {
        let Layer { b, clip, .. } = *self.layer;
        self.activations[activation].apply(b, clip.map_or(Ok(sum), |clip| b.clamp(sum, -clip, clip))?)
    }
}

/// The node's functions, in all directions. Each takes the next `alpha` and `beta` if it has any use for them.
fn activations<'a>(n: &Node<'a>, defaults: &[&'a str]) -> Result<Vec<Activation>> {
    let names = n.attribute_or("activations", defaults.to_vec())?;
    // The stated default of RNN has a function for each of two directions, even if there is only one.
    let fits = names.len() == defaults.len() || (defaults.len(), names.len()) == (1, 2);
    ensure!(fits, "it needs {} activations, but has {names:?}", defaults.len());
    let given = |name: &str| n.attribute_or(name, Vec::<f32>::new()).map(Vec::into_iter);
    let mut given = [given("activation_alpha")?, given("activation_beta")?];
    let activation = |name: &&str| Activation::named(name, RECURRENT, |parameter| given[parameter].next());
    names[..defaults.len()].iter().map(activation).collect()
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    /// `h = relu(x + 2h)`, over the sequences 1, 3, 5 and 2, 4, 6.
    fn doubling(directions: usize) -> TestModel {
        TestModel::new(14)
            .input("x", floats(&[3, 2, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))
            .initializer("w", floats(&[directions, 1, 1], &vec![1.0; directions]))
            .initializer("r", floats(&[directions, 1, 1], &vec![2.0; directions]))
    }

    fn with_relu(model: TestModel, lengths: &[i32]) -> TestModel {
        let model = model.input("lengths", tensor(&[2], lengths));
        let mut model =
            model.node("RNN", &["x", "w", "r", "", "lengths"], &["y", "h"]).with("direction", "bidirectional");
        let names = crate::import::onnx::proto::AttributeProto {
            name: "activations".into(),
            strings: vec!["Relu".into(); 2],
            kind: crate::import::onnx::proto::AttributeKind::Strings.into(),
            ..Default::default()
        };
        model.graph.node[0].attribute.push(names);
        model
    }

    #[test]
    fn a_short_sequence_stops_early_and_is_reversed_from_its_own_end() {
        let model = with_relu(doubling(2), &[3, 2]);
        let history = [1.0, 2.0, 27.0, 10.0, 5.0, 8.0, 13.0, 4.0, 15.0, 0.0, 5.0, 0.0];
        assert_eq!(model.clone().value("y"), floats(&[3, 2, 2, 1], &history));
        assert_eq!(model.value("h"), floats(&[2, 2, 1], &[15.0, 8.0, 27.0, 10.0]));
    }

    #[test]
    fn lengths_and_weights_must_fit() {
        with_relu(doubling(2), &[4, 2]).refuses("y", "value");
        with_relu(doubling(1), &[3, 2]).refuses("y", "must be [2, 1, 1]");
    }
}
