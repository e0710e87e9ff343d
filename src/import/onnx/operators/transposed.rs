//! Transposed convolution.

use super::convolution::{add_bias, taps};
use super::prelude::*;
use super::window::{space, spread};
use crate::graph::Border;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("ConvTranspose", 1, conv_transpose)];

fn conv_transpose(b: &Builder, n: &Node) -> Result<Value> {
    widened(b, n.input(0)?, |x| {
        let filter = b.widen(n.input(1)?)?;
        let groups = n.attribute_or("group", 1usize)?;
        let spreads = spread(b, n, &space(b, x)?, &taps(b, n, x, filter)?)?;
        add_bias(b, b.conv_transpose(x, filter, &spreads, groups, Border::Absent)?, n.optional_input(2)?)
    })
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;

    /// The infinity shows any product with an inserted zero, as NaN.
    #[test]
    fn every_small_window_follows_the_definition() {
        let x = [1.0, f32::INFINITY, 100.0, 1000.0];
        for code in 0..5 * 4 * 3 * 3 {
            let size = 1 + code % 5;
            let stride = 1 + code / 5 % 4;
            let dilation = 1 + code / 20 % 3;
            let pad = code / 60;
            let filter: Vec<f32> = (1..=size).map(|tap| tap as f32).collect();
            let mut full = vec![0.0; 3 * stride + (size - 1) * dilation + 2];
            for (i, value) in x.iter().enumerate() {
                filter.iter().enumerate().for_each(|(k, weight)| full[i * stride + k * dilation] += value * weight);
            }
            let model = TestModel::new(17).input("x", floats(&[1, 1, 4], &x));
            let model = model.initializer("w", floats(&[1, 1, size], &filter));
            let model = model.node("ConvTranspose", &["x", "w"], &["y"]).with("output_padding", [1]);
            let model = model.with("strides", [stride as i64]).with("dilations", [dilation as i64]);
            let y = model.with("pads", [pad as i64, 0]).value("y");
            assert_eq!(y, floats(&[1, 1, full.len() - pad], &full[pad..]), "{size} {stride} {dilation} {pad}");
        }
    }
}
