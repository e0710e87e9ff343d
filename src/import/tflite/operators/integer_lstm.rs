//! The LSTM with weights of bytes, whose gates and cell state are 16-bit integers.

use super::lstm::{
    BIASES, HIDDEN, INPUT_WEIGHTS, NORMS, PEEPHOLES, PROJECTION, RECURRENT_WEIGHTS, TANH, scan, stacked,
};
use super::prelude::*;
use super::recurrent::{codes, project, scale};
use super::sigmoid::Sigmoid;
use ElementType::*;

const CELL: usize = HIDDEN + 1;

/// The scales of the 16-bit integers that go into a gate, and that come out.
const GATE_INPUT: f64 = 1.0 / 4096.0;
const GATE_OUTPUT: f64 = 1.0 / 32768.0;

/// Every hidden state, for the centered sequence `x` of `[time, batch, features]`.
pub(super) fn run(b: &Builder, n: &Node, x: Value) -> Result<Value> {
    let features = [
        (PEEPHOLES..BIASES, "peepholes"),
        (PROJECTION..HIDDEN, "a projection"),
        (NORMS..NORMS + 4, "layer normalization"),
    ];
    for (mut inputs, feature) in features {
        ensure!(
            !inputs.any(|index| n.has_input(index)),
            UnsupportedForm,
            "a quantized LSTM with {feature} is not supported"
        );
    }
    ensure!(n.has_input(INPUT_WEIGHTS), UnsupportedForm, "a quantized LSTM without an input gate is not supported");
    ensure!(n.option(0, 0i8)? == TANH, "its activation must be TANH");
    let features = b.fixed(&b.extent(x, 2)?)?;
    let cells = b.fixed(&b.extent(n.input(INPUT_WEIGHTS)?, 0)?)?;
    let layer = Lstm { b, n, cells };
    let of_gates = |first: usize, shape: &[usize]| stacked(b, n, first..first + 4, shape);
    let element = b.element(n.input(0)?);
    let wide = |x: Value| b.cast(x, if element == I16 { I64 } else { I32 });
    let sums = project(b, wide(x)?, wide(of_gates(INPUT_WEIGHTS, &[cells, features])?)?)?;
    let sums = b.add(sums, of_gates(BIASES, &[cells])?)?;
    let weights = wide(of_gates(RECURRENT_WEIGHTS, &[cells, cells])?)?;
    let zero_point = b.scalar(element, n.input_quantization(HIDDEN)?.zero_point)?;
    scan(b, n, layer.gate_inputs(sums, 0, INPUT_WEIGHTS)?, (HIDDEN, [cells; 2]), |from_input, [hidden, cell]| {
        let sums = project(b, wide(b.centered(hidden, zero_point)?)?, weights)?;
        layer.step(b.add(from_input, layer.gate_inputs(sums, HIDDEN, RECURRENT_WEIGHTS)?)?, cell)
    })
}

struct Lstm<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    cells: usize,
}

impl Lstm<'_> {
    /// What the four gates get from `sums`, the products of the input `source` and the weights from `weights` on.
    fn gate_inputs(&self, sums: Value, source: usize, weights: usize) -> Result<Value> {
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
    fn gates(&self, inputs: Value) -> Result<[Value; 4]> {
        let b = self.b;
        let gate = |i: usize, kind: Sigmoid| {
            kind.of_words(b, b.slice(inputs, 1, i * self.cells..(i + 1) * self.cells)?, GATE_INPUT as f32)
        };
        let logistic = |i: usize| gate(i, Sigmoid::Logistic);
        Ok([logistic(0)?, logistic(1)?, gate(2, Sigmoid::Tanh)?, logistic(3)?])
    }

    /// The next hidden state and cell state.
    fn step(&self, inputs: Value, cell: Value) -> Result<[Value; 2]> {
        let b = self.b;
        let n = self.n;
        let cell_scale = scale(self.n, CELL)?;
        let power = cell_scale.log2().round();
        let fits = b.element(cell) == I16 && (cell_scale.log2() - power).abs() < 1e-3;
        ensure!(fits, "its cell state must be int16, with a scale that is a power of two");
        let [input, forget, candidate, output] = self.gates(self.word(inputs)?)?;
        let product = |x, y, factor: f64| self.word(rescale(b, b.mul(x, y)?, &[Multiplier::new(factor)?])?);
        let kept = product(forget, b.cast(cell, I32)?, GATE_OUTPUT)?;
        let cell = self.word(b.add(kept, product(input, candidate, GATE_OUTPUT * GATE_OUTPUT / cell_scale)?)?)?;
        let clip = f64::from(n.option(1, 0f32)?) / cell_scale;
        let cell = if clip > 0.0 { b.clamp(cell, -(clip as i16), clip as i16)? } else { cell };
        let hidden = b.mul(output, Sigmoid::Tanh.of_words(b, cell, libm::ldexpf(1.0, power as i32))?)?;
        let multiplier = Multiplier::new(GATE_OUTPUT * GATE_OUTPUT / scale(n, HIDDEN)?)?;
        Ok([codes(n, HIDDEN)?.requantize(b, hidden, &[multiplier])?, b.cast(cell, I16)?])
    }
}
