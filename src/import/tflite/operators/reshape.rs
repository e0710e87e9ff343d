//! RESHAPE, whose shape has been kept in three places over the years.

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::new("RESHAPE", 1, reshape).complex()];

fn reshape(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let ty = b.ty(x);
    let wanted = wanted_shape(b, n)?;
    let why = || format!("cannot reshape {ty} to {wanted:?}");
    let is_rest = |extent: &Size| extent.number() == Some(-1);
    let stated = || wanted.iter().filter(|extent| !is_rest(extent));
    stated().try_for_each(|extent| b.require(0, extent, why))?;
    let known: Size = stated().map(Size::positive).product();
    match wanted.len() - stated().count() {
        0 => {}
        1 => b.require(1, &known, why)?,
        _ => bail!("{}", why()),
    }
    let rest = ty.count().quotient(known);
    let shape: Shape =
        wanted.iter().map(|extent| if is_rest(extent) { rest.clone() } else { extent.positive() }).collect();
    b.agree(ty.count(), shape.count(), why)?;
    b.reshape(x, shape)
}

fn wanted_shape(b: &Builder, n: &Node) -> Result<Vec<Size>> {
    if n.optional_input(1)?.is_some_and(|shape| b.rank(shape) == 1) {
        return n.sizes(1);
    }
    let option = n.ints_option(0)?;
    let listed = match option[..] {
        // The stored shape is only that of the stored input.
        [] if b.shape(n.input(0)?).is_open() => n.output_info(0)?.signature(),
        [] => n.output_info(0)?.shape.iter().map(|&extent| extent as i64).collect(),
        // Old converters wrote this for a scalar.
        [0] if !b.ty(n.input(0)?).is_empty() => Vec::new(),
        _ => option,
    };
    Ok(listed.into_iter().map(Size::from).collect())
}
