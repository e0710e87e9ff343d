//! Products of batches of matrices.

use super::operands::operand_type;
use super::prelude::*;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("BATCH_MATMUL", 5, batch_matmul).limits("Not uint8")];

fn batch_matmul(b: &Builder, n: &Node) -> Result<Value> {
    let element = operand_type(n, &[F32, I8, I16])?;
    let operand = |index: usize| {
        let x = n.input(index)?;
        ensure!(element == F32 || b.element(x).is_integer(), "it cannot multiply {element} by {}", b.ty(x));
        ensure!(b.rank(x) >= 2, "{} is not a batch of matrices", b.ty(x));
        let x = match element {
            F32 => n.real_input(index)?,
            I8 => n.centered_input(index)?,
            _ => b.cast(n.centered_input(index)?, I64)?,
        };
        if n.flag(index as u16)? { b.move_axis(x, b.rank(x) - 1, b.rank(x) - 2) } else { Ok(x) }
    };
    let sums = b.matmul(operand(0)?, operand(1)?)?;
    if element == F32 || n.output_element()? == I32 {
        return Ok(sums);
    }
    let product = f64::from(n.input_quantization(0)?.scale) * f64::from(n.input_quantization(1)?.scale);
    let multiplier = Multiplier::new(product / f64::from(n.output_quantization()?.scale))?;
    Activation::None.codes(n)?.requantize(b, sums, &[multiplier])
}
