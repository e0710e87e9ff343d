//! RESHAPE, whose shape has been kept in three places over the years.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RESHAPE", 1, reshape)];

fn reshape(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let ty = b.ty(x);
    let wanted = wanted_shape(b, n)?;
    let mut stated = wanted.iter().filter(|&&extent| extent != -1);
    let known = stated.try_fold(1usize, |count, &extent| count.checked_mul(extent.try_into().ok()?));
    let rest = match (known, wanted.iter().filter(|&&extent| extent == -1).count()) {
        (Some(known), 0) if known == ty.len() => 1,
        (Some(known @ 1..), 1) if ty.len().is_multiple_of(known) => ty.len() / known,
        _ => bail!("cannot reshape {ty} to {wanted:?}"),
    };
    b.reshape(x, &wanted.iter().map(|&extent| extent.try_into().unwrap_or(rest)).collect::<Vec<_>>())
}

fn wanted_shape(b: &Builder, n: &Node) -> Result<Vec<i64>> {
    if n.optional_input(1)?.is_some_and(|shape| b.rank(shape) == 1) {
        return n.ints(1);
    }
    let option = n.ints_option(0)?;
    Ok(match option[..] {
        [] => n.output_info(0)?.shape.iter().map(|&extent| extent as i64).collect(),
        // Old converters wrote this for a scalar.
        [0] if !b.ty(n.input(0)?).is_empty() => Vec::new(),
        _ => option,
    })
}
