//! Layers that keep state from one run to the next, in variable tensors.

use super::operands::operand_type;
use super::prelude::*;
use super::sigmoid::Sigmoid;
use crate::graph::Iteration;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::new("SVDF", 4, svdf).limits("float32 and int8, not hybrid"),
    Operator::new("UNIDIRECTIONAL_SEQUENCE_LSTM", 4, lstm)
        .limits("float32 and int8, not hybrid. All four gates and tanh; no peepholes, projection or normalization"),
];

/// An input of this shape to compute with: floats, or integers less their zero point.
fn operand(b: &Builder, n: &Node, index: usize, shape: impl Into<Shape>) -> Result<Value> {
    let x = n.input(index)?;
    let is_real = operand_type(n, &[F32, I8])? == F32;
    ensure!(b.element(x).is_float() == is_real, "its input {index} is {}, but must not be hybrid", b.ty(x));
    let x = if n.input_info(index)?.is_quantized() && b.element(x) != I32 { n.centered_input(index)? } else { x };
    let shape = shape.into();
    if n.input_info(index)?.is_variable {
        return b.reshape(x, shape);
    }
    b.conform(x, &shape, || format!("its input {index} is {}, but must be {shape:?}", b.ty(x)))
}

fn scale(n: &Node, index: usize) -> Result<f64> {
    Ok(n.input_quantization(index)?.scale.into())
}

/// The integers of the quantized input `index`.
fn codes(n: &Node, index: usize) -> Result<Codes> {
    let element = n.input_info(index)?.element()?;
    let zero_point = n.input_quantization(index)?.zero_point;
    ensure!(matches!(element, I8 | I16), "its state cannot be {element}");
    Ok(Codes { element, zero_point, range: fixed_point::limits(element) })
}

/// `x` times the transpose of `weights`.
fn project(b: &Builder, x: Value, weights: Value) -> Result<Value> {
    b.matmul(x, b.transpose(weights, &[1, 0])?)
}

/// Filters over features, whose recent results are the state. Filters over time weigh those, and each unit adds up
/// `rank` of them.
fn svdf(b: &Builder, n: &Node) -> Result<Value> {
    const STATE: usize = 4;
    let [input, weights] = [b.shape(n.input(0)?), b.shape(n.input(2)?)];
    ensure!(input.len() == 2 && weights.len() == 2, "its input and its weights must be matrices");
    let features = b.fixed(&input[1])?;
    let [filters, memory] = [b.fixed(&weights[0])?, b.fixed(&weights[1])?];
    let batched = |rows: usize, columns: usize| [input[0].clone(), rows.into(), columns.into()];
    let rank = n.size_option(0, "rank", 0)?;
    ensure!(filters % rank == 0 && memory > 0, "its weights do not fit the rank {rank}");
    let units = filters / rank;
    let is_real = operand_type(n, &[F32, I8])? == F32;
    let mut latest = project(b, operand(b, n, 0, &input)?, operand(b, n, 1, &[filters, features])?)?;
    if !is_real {
        let multiplier = Multiplier::new(scale(n, 0)? * scale(n, 1)? / scale(n, STATE)?)?;
        latest = codes(n, STATE)?.requantize(b, latest, &[multiplier])?;
    }
    let earlier = b.slice(b.reshape(n.input(STATE)?, batched(filters, memory))?, 2, 1..memory)?;
    n.update(STATE, b.concat(&[earlier, b.unsqueeze(latest, 2)?], 2)?)?;

    let weighed = b.mul(operand(b, n, STATE, batched(filters, memory))?, operand(b, n, 2, &[filters, memory])?)?;
    let mut sums = b.reduce(ReduceOp::Sum, b.reshape(weighed, batched(units, rank * memory))?, &[2])?;
    if n.has_input(3) {
        sums = b.add(sums, operand(b, n, 3, &[units])?)?;
    }
    if is_real {
        return Activation::of(n, 1)?.apply(b, sums);
    }
    // On integers the reference leaves the activation to the output's range.
    let factor = scale(n, STATE)? * scale(n, 2)? / f64::from(n.output_quantization()?.scale);
    Activation::None.codes(n)?.requantize(b, sums, &[Multiplier::new(factor)?])
}

/// The positions of an LSTM's inputs. The first three each start four: of the input, forget, cell and output gates.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const BIASES: usize = 12;
const HIDDEN: usize = 18;
const CELL: usize = 19;

/// The scales of the 16-bit integers that go into a gate, and that come out.
const GATE_INPUT: f64 = 1.0 / 4096.0;
const GATE_OUTPUT: f64 = 1.0 / 32768.0;

fn lstm(b: &Builder, n: &Node) -> Result<Value> {
    for (inputs, feature) in [(9..12, "peepholes"), (16..18, "a projection"), (20..24, "layer normalization")] {
        ensure!(
            !inputs.into_iter().any(|index| n.has_input(index)),
            UnsupportedForm,
            "an LSTM with {feature} is not supported"
        );
    }
    ensure!(n.has_input(INPUT_WEIGHTS), UnsupportedForm, "an LSTM without an input gate is not supported");
    ensure!(n.option(0, 0i8)? == 4, "its activation must be TANH");
    let shape = b.shape(n.input(0)?);
    let time_axis = usize::from(!n.flag(3)?);
    ensure!(shape.len() == 3 && !shape.has_no_elements(), "its input must have three axes that are not empty");
    let steps = &shape[time_axis];
    let features = b.fixed(&shape[2])?;
    let cells = b.fixed(&b.extent(n.input(INPUT_WEIGHTS)?, 0)?)?;
    let state = Shape::from([shape[1 - time_axis].clone(), cells.into()]);
    let layer = Lstm { b, n, cells, is_real: operand_type(n, &[F32, I8])? == F32 };

    let stacked = |first: usize, shape: &[usize]| {
        b.concat(&(first..first + 4).map(|index| operand(b, n, index, shape)).collect::<Result<Vec<_>>>()?, 0)
    };
    let x = b.move_axis(operand(b, n, 0, &shape)?, time_axis, 0)?;
    let sums = b.add(project(b, x, stacked(INPUT_WEIGHTS, &[cells, features])?)?, stacked(BIASES, &[cells])?)?;
    let weights = stacked(RECURRENT_WEIGHTS, &[cells, cells])?;
    let always = b.scalar(Bool, true)?;
    let from_inputs = layer.gate_inputs(sums, 0, INPUT_WEIGHTS)?;
    let initial = [b.reshape(n.input(HIDDEN)?, &state)?, b.reshape(n.input(CELL)?, &state)?];
    let results = b.repeat(steps, always, &initial, |time, state| -> Result<_> {
        let sums = project(b, layer.centered_hidden(state[0])?, weights)?;
        let gates = b.add(b.take(from_inputs, 0, time)?, layer.gate_inputs(sums, HIDDEN, RECURRENT_WEIGHTS)?)?;
        let carried =
            if layer.is_real { layer.real_step(gates, state[1]) } else { layer.integer_step(gates, state[1]) };
        carried.map(|carried| Iteration { proceed: always, carried: carried.to_vec(), stacked: vec![carried[0]] })
    })?;
    n.update(HIDDEN, results[0])?;
    n.update(CELL, results[1])?;
    b.move_axis(results[2], 0, time_axis)
}

struct Lstm<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    cells: usize,
    is_real: bool,
}

impl Lstm<'_> {
    fn centered_hidden(&self, hidden: Value) -> Result<Value> {
        if self.is_real {
            return Ok(hidden);
        }
        self.b.centered(hidden, self.b.scalar(I8, self.n.input_quantization(HIDDEN)?.zero_point)?)
    }

    /// What the four gates get from `sums`, the products of the input `source` and the weights from `weights` on.
    fn gate_inputs(&self, sums: Value, source: usize, weights: usize) -> Result<Value> {
        if self.is_real {
            return Ok(sums);
        }
        let mut multipliers = Vec::new();
        for gate in 0..4 {
            let factor = scale(self.n, source)? * scale(self.n, weights + gate)? / GATE_INPUT;
            multipliers.extend(std::iter::repeat_n(Multiplier::new(factor)?, self.cells));
        }
        self.word(rescale(self.b, sums, &multipliers)?)
    }

    fn word(&self, x: Value) -> Result<Value> {
        self.b.clamp(x, i16::MIN, i16::MAX)
    }

    /// The input, forget, cell and output gates.
    fn gates(&self, inputs: Value, activate: impl Fn(Sigmoid, Value) -> Result<Value>) -> Result<[Value; 4]> {
        let gate = |i: usize, kind| activate(kind, self.b.slice(inputs, 1, i * self.cells..(i + 1) * self.cells)?);
        let logistic = |i: usize| gate(i, Sigmoid::Logistic);
        Ok([logistic(0)?, logistic(1)?, gate(2, Sigmoid::Tanh)?, logistic(3)?])
    }

    /// The limit of the cell state, in steps of `scale`.
    fn clip(&self, scale: f64) -> Result<Option<f64>> {
        let clip = self.n.option(1, 0f32)?;
        Ok((clip > 0.0).then(|| f64::from(clip) / scale))
    }

    /// The next hidden state and cell state.
    fn real_step(&self, inputs: Value, cell: Value) -> Result<[Value; 2]> {
        let b = self.b;
        let [input, forget, candidate, output] = self.gates(inputs, |kind, x| kind.of_floats(b, x))?;
        let cell = b.add(b.mul(forget, cell)?, b.mul(input, candidate)?)?;
        let cell = self.clip(1.0)?.map_or(Ok(cell), |clip| b.clamp(cell, -clip, clip))?;
        Ok([b.mul(output, Sigmoid::Tanh.of_floats(b, cell)?)?, cell])
    }

    fn integer_step(&self, inputs: Value, cell: Value) -> Result<[Value; 2]> {
        let b = self.b;
        let n = self.n;
        let cell_scale = scale(self.n, CELL)?;
        let power = cell_scale.log2().round();
        let fits = b.element(cell) == I16 && (cell_scale.log2() - power).abs() < 1e-3;
        ensure!(fits, "its cell state must be int16, with a scale that is a power of two");
        let [input, forget, candidate, output] =
            self.gates(self.word(inputs)?, |kind, x| kind.of_words(b, x, GATE_INPUT as f32))?;
        let product = |x, y, factor: f64| self.word(rescale(b, b.mul(x, y)?, &[Multiplier::new(factor)?])?);
        let kept = product(forget, b.cast(cell, I32)?, GATE_OUTPUT)?;
        let cell = self.word(b.add(kept, product(input, candidate, GATE_OUTPUT * GATE_OUTPUT / cell_scale)?)?)?;
        let cell = self.clip(cell_scale)?.map_or(Ok(cell), |clip| b.clamp(cell, -(clip as i16), clip as i16))?;
        let hidden = b.mul(output, Sigmoid::Tanh.of_words(b, cell, libm::ldexpf(1.0, power as i32))?)?;
        let multiplier = Multiplier::new(GATE_OUTPUT * GATE_OUTPUT / scale(n, HIDDEN)?)?;
        Ok([codes(n, HIDDEN)?.requantize(b, hidden, &[multiplier])?, b.cast(cell, I16)?])
    }
}
