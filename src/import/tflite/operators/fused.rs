//! The activations that an operator can apply to its own result.

use super::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activation {
    None,
    Relu,
    ReluN1To1,
    Relu6,
    Relu0To1,
}

impl Activation {
    /// The one that the option in `slot` names.
    pub fn of(n: &Node, slot: u16) -> Result<Self> {
        Ok(match n.option(slot, 0i8)? {
            0 => Self::None,
            1 => Self::Relu,
            2 => Self::ReluN1To1,
            3 => Self::Relu6,
            4 => bail!(UnsupportedForm, "the fused activation TANH is not supported"),
            code => bail!(UnsupportedForm, "the fused activation with the code {code} is not supported"),
        })
    }

    fn bounds(self) -> [Option<f32>; 2] {
        match self {
            Self::None => [None, None],
            Self::Relu => [Some(0.0), None],
            Self::ReluN1To1 => [Some(-1.0), Some(1.0)],
            Self::Relu0To1 => [Some(0.0), Some(1.0)],
            Self::Relu6 => [Some(0.0), Some(6.0)],
        }
    }

    /// Applies it to numbers that are not quantized.
    pub fn apply(self, b: &Builder, x: Value) -> Result<Value> {
        let [low, high] = self.bounds();
        let x = low.map_or(Ok(x), |low| b.max(x, low as i32))?;
        high.map_or(Ok(x), |high| b.min(x, high as i32))
    }

    /// The integers that it leaves to the quantized first output of `n`.
    pub fn codes(self, n: &Node) -> Result<Codes> {
        let element = n.output_element()?;
        let Quantization { scale, zero_point } = n.output_quantization()?;
        ensure!(element.size() < 4 || element == ElementType::I32, "its output cannot be quantized to {element}");
        let (least, greatest) = fixed_point::limits(element).into_inner();
        let code =
            |real: f32| (i64::from((real / scale).round() as i32) + i64::from(zero_point)).clamp(least, greatest);
        let [low, high] = self.bounds();
        Ok(Codes { element, zero_point, range: low.map_or(least, code)..=high.map_or(greatest, code) })
    }
}
