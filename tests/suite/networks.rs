//! Random small networks, as microcontrollers run them: a chain of windows over an image of bytes or of floats.

use castnet::ElementType::{F32, I8, I32};
use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, ScalarOp, Value, WindowAxis};
use castnet::{Module, Tensor, TensorType};
use fastrand::Rng;

use crate::support::{module, noise};

type Outcome = Result<Value, GraphError>;

pub struct Network {
    pub module: Module,
    pub input: Tensor,
    pub tolerance: f64,
}

struct Grower<'a> {
    f: &'a FunctionBuilder<'a>,
    rng: Rng,
    is_quantized: bool,
}

fn bytes(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::from_fn(TensorType::new(I8, shape), |_| rng.i32(-128..128).into()).unwrap()
}

/// Two of three are of bytes. The channels of the input and the output are their last axis.
pub fn network(seed: u64) -> Network {
    let mut rng = Rng::with_seed(seed);
    let is_quantized = !seed.is_multiple_of(3);
    let shape = [1 + usize::from(rng.u8(..8) == 0), rng.usize(9..34), rng.usize(3..20), rng.usize(1..5)];
    let input = if is_quantized { bytes(&mut rng, &shape) } else { noise(&shape, seed) };
    let module = module(&[input.ty().clone()], |f, x| {
        let mut grower = Grower { f, rng, is_quantized };
        let mut y = grower.convolution(f.move_axis(x[0], 3, 1)?, false)?;
        for _ in 0..grower.rng.usize(2..7) {
            y = grower.layer(y)?;
        }
        Ok(vec![if grower.rng.bool() { grower.dense(y)? } else { f.move_axis(y, 1, 3)? }])
    });
    Network { module, input, tolerance: 1e-4 }
}

impl Grower<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn layer(&mut self, x: Value) -> Outcome {
        match self.rng.u8(..8) {
            0..3 => self.convolution(x, false),
            3..6 => self.depthwise(x),
            6 => self.f.pool(ReduceOp::Max, x, &self.window(x, false)),
            _ => {
                let y = self.convolution(x, true)?;
                let sums = self.f.add(self.centered(x)?, self.centered(y)?)?;
                self.activation(sums, &[], 2)
            }
        }
    }

    /// With `keeps_shape` its result has the shape of `x`.
    fn window(&mut self, x: Value, keeps_shape: bool) -> Vec<WindowAxis> {
        let shape = self.f.shape(x).room();
        let is_point = self.rng.u8(..3) == 0;
        let axis = |&length: &usize| {
            let size = if is_point { 1 } else { self.pick(&[1, 2, 3, 3, 3, 5]) };
            let dilation = self.pick(&[1, 1, 1, 1, 2]);
            let margin = (size - 1) * dilation;
            let is_padded = keeps_shape || length <= margin || self.rng.u8(..4) > 0;
            let padding = if is_padded { [margin / 2, margin - margin / 2] } else { [0, 0] };
            let stride = if keeps_shape { 1 } else { self.pick(&[1, 1, 1, 1, 2, 2, 3]) };
            WindowAxis { size, stride, dilation, padding }
        };
        shape[2..].iter().map(axis).collect()
    }

    fn convolution(&mut self, x: Value, keeps_shape: bool) -> Outcome {
        let depth = self.f.shape(x).room()[1];
        let columns = if keeps_shape { depth } else { self.pick(&[3, 4, 8, 8, 10, 16, 16, 21, 32]) };
        self.filter(x, columns, 1, keeps_shape)
    }

    fn depthwise(&mut self, x: Value) -> Outcome {
        let groups = self.f.shape(x).room()[1];
        let columns = groups * if groups < 10 { self.pick(&[1, 1, 2]) } else { 1 };
        self.filter(x, columns, groups, false)
    }

    fn filter(&mut self, x: Value, columns: usize, groups: usize, keeps_shape: bool) -> Outcome {
        let window = self.window(x, keeps_shape);
        let shape = [columns, self.f.shape(x).room()[1] / groups, window[0].size, window[1].size];
        let sums = self.f.conv(self.centered(x)?, self.weights(&shape)?, &window, groups)?;
        self.activation(sums, &[columns, 1, 1], shape[1..].iter().product())
    }

    fn dense(&mut self, x: Value) -> Outcome {
        let shape = self.f.shape(x).room();
        let depth = shape[1..].iter().product();
        let columns = self.rng.usize(1..13);
        let flat = self.f.reshape(self.f.move_axis(x, 1, 3)?, &[shape[0], depth])?;
        let sums = self.f.matmul(self.centered(flat)?, self.weights(&[depth, columns])?)?;
        self.activation(sums, &[columns], depth)
    }

    fn centered(&mut self, x: Value) -> Outcome {
        if !self.is_quantized {
            return Ok(x);
        }
        let zero = self.f.scalar(I8, self.pick(&[-128, -128, 0, 5]))?;
        self.f.sub(self.f.cast(x, I32)?, self.f.cast(zero, I32)?)
    }

    fn weights(&mut self, shape: &[usize]) -> Outcome {
        match self.is_quantized {
            true => self.f.cast(self.f.constant(bytes(&mut self.rng, shape))?, I32),
            false => self.f.constant(noise(shape, self.rng.u64(..))),
        }
    }

    /// Adds a bias, and scales sums of so many `terms` back to the range of their operands.
    fn activation(&mut self, sums: Value, channels: &[usize], terms: usize) -> Outcome {
        let f = self.f;
        if !self.is_quantized {
            let biased = f.add(sums, f.constant(noise(channels, self.rng.u64(..)))?)?;
            return f.max(f.mul(biased, f.scalar(F32, 1.5 / (terms as f64).sqrt())?)?, -0.5);
        }
        let shift = if channels.is_empty() { 0 } else { 6 + terms.ilog2() as i32 / 2 };
        let mut y = sums;
        for (op, range) in [
            (ScalarOp::Add, -999..999),
            (ScalarOp::MulFixed, 1 << 30..i32::MAX),
            (ScalarOp::Shr, shift..shift + 2),
            (ScalarOp::Add, -9..9),
        ] {
            let numbers = Tensor::from_fn(TensorType::new(I32, channels), |_| self.rng.i32(range.clone()).into());
            y = f.map(op, &[y.into(), f.constant(numbers.unwrap())?.into()])?;
        }
        f.cast(f.min(f.max(y, self.pick(&[-128, -128, -100]))?, 127)?, I8)
    }
}
