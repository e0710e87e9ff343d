//! Operators that look categories up in a table.

use std::collections::BTreeMap;

use super::features::as_floats;
use super::keys::{Nan, key, keys};
use super::lists::{check_lengths, positions};
use crate::Status;
use crate::import::onnx::operators::NO_STRINGS;
use crate::import::onnx::operators::prelude::*;
use crate::import::onnx::proto::TensorProto;
use crate::import::onnx::scope::Binding;
use crate::import::onnx::strings::{self, Names};
use crate::tensor::ElementType::{F32, I64};
use crate::tensor::Scalar;

const ON_NUMBERS: &str = "The input is numbers";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::general("CategoryMapper", 1, name_categories).limits(ON_NUMBERS),
    Operator::general("LabelEncoder", 2, encode_labels).limits(ON_NUMBERS),
    Operator::new("OneHotEncoder", 1, one_hot).limits(ON_NUMBERS),
];

fn name_categories(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let listed = Tensor::vector(&n.attribute::<Vec<i64>>("cats_int64s")?);
    n.ignore_attributes(&["default_int64"]);
    let default = n.attribute_or("default_string", "_Unused")?;
    named(b, n.input(0)?, &listed, n.attribute("cats_strings")?, default)
}

fn encode_labels(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let x = n.input(0)?;
    let Some(listed) = list(n, "keys")? else { bail!(UnsupportedType, "its keys are not numbers: {NO_STRINGS}") };
    let float = Scalar::from(n.attribute_or("default_float", -0f32)?);
    let integer = Scalar::from(n.attribute_or("default_int64", -1i64)?);
    let text = n.attribute_or("default_string", "_Unused")?;
    let texts = |name| n.optional_attribute::<&TensorProto>(name)?.map_or(Ok(None), strings::of_tensor);
    if let Some(names) = texts("values_tensor")?.or(n.optional_attribute("values_strings")?) {
        let default = texts("default_tensor")?.and_then(|default| default.first().copied());
        return named(b, x, &listed, names, default.unwrap_or(text));
    }
    let Some(values) = list(n, "values")? else { bail!("it has no values") };
    check_lengths(&[("keys", listed.len()), ("values", values.len())])?;
    let default = n.tensor_attribute("default_tensor")?.and_then(|tensor| tensor.scalars().next());
    let default = default.unwrap_or(if values.element().is_float() { float } else { integer });
    let table = Tensor::from_fn(TensorType::new(values.element(), [values.len() + 1]), |position| {
        if position < values.len() { values.reader()(position) } else { default }
    })?;
    Ok(vec![b.take(b.constant(table)?, 0, position_in(b, x, &listed)?)?.into()])
}

/// The numbers of whichever of its attributes the list `name` is in.
fn list(n: &Node, name: &str) -> Result<Option<Tensor>> {
    if let Some(floats) = n.optional_attribute::<Vec<f32>>(&format!("{name}_floats"))? {
        Ok(Some(Tensor::vector(&floats)))
    } else if let Some(integers) = n.optional_attribute::<Vec<i64>>(&format!("{name}_int64s"))? {
        Ok(Some(Tensor::vector(&integers)))
    } else {
        n.tensor_attribute(&format!("{name}_tensor"))
    }
}

/// The name of each element of `x`.
fn named(b: &Builder, x: Value, listed: &Tensor, names: Vec<&str>, default: &str) -> Result<Vec<Binding>> {
    check_lengths(&[("keys", listed.len()), ("values", names.len())])?;
    let names: Names = names.into_iter().chain([default]).map(str::to_owned).collect();
    Ok(vec![Binding::Strings(position_in(b, x, listed)?, names)])
}

/// The last position in `listed` of each element of `x`, or else its length, by a binary search.
fn position_in(b: &Builder, x: Value, listed: &Tensor) -> Result<Value> {
    let element = listed.element();
    ensure!(b.element(x) == element, "its keys are {element}, but its input is {}", b.ty(x));
    let sought = b.cast(keys(b, b.widen(x)?, Nan::Greatest)?, I64)?;
    let compared = b.element(b.widen(x)?);
    let sorted: BTreeMap<i64, usize> = listed.scalars().map(|number| key(number, compared)).zip(0..).collect();
    let mut first = b.full(b.ty(sought), 0)?;
    if sorted.is_empty() {
        return Ok(first);
    }
    let table = b.constant(Tensor::vector(&sorted.keys().copied().collect::<Vec<_>>()))?;
    let mut count = sorted.len();
    while count > 1 {
        let middle = b.add(first, (count / 2) as i64)?;
        first = b.select(b.less_equal(b.take(table, 0, middle)?, sought)?, middle, first)?;
        count -= count / 2;
    }
    let position = b.take(positions(b, sorted.into_values())?, 0, first)?;
    b.select(b.equal(b.take(table, 0, first)?, sought)?, position, listed.len() as i64)
}

fn one_hot(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let Some(categories) = n.optional_attribute::<Vec<i64>>("cats_int64s")? else {
        bail!(UnsupportedType, "its categories are not numbers: {NO_STRINGS}")
    };
    let count = categories.len() as i64;
    let mut position = position_in(b, b.cast(x, I64)?, &Tensor::vector(&categories))?;
    if b.element(x).is_float() {
        // The cast has made a NaN the category 0.
        let x = as_floats(b, x)?;
        position = b.select(b.equal(x, x)?, position, count)?;
    }
    if !n.attribute_or("zeros", true)? {
        position = b.check(b.less(position, count)?, Status::InvalidValue, position)?;
    }
    b.cast(b.equal(b.unsqueeze(position, b.rank(x))?, b.iota(&[categories.len()], 0)?)?, F32)
}
