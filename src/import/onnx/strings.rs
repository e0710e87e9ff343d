//! The only strings that castnet has: those that a model itself lists, such as the names of its classes. A tensor of
//! them is a tensor of positions in that list, which operators may move about and a model may give as an output.

use std::sync::Arc;

use super::attribute::text;
use super::numbers::sizes;
use super::proto::{TensorProto, TensorTypeProto};
use super::scope::Binding;
use crate::graph::{Builder, Result};
use crate::tensor::Tensor;

pub(super) type Names = Arc<[String]>;

/// The elements of a tensor, if they are strings.
pub(super) fn of_tensor(tensor: &TensorProto) -> Result<Option<Vec<&str>>> {
    (tensor.data_type == TensorTypeProto::STRING).then(|| tensor.string_data.iter().map(text).collect()).transpose()
}

/// The value of a tensor, if it holds strings.
pub(super) fn constant(b: &Builder, tensor: &TensorProto) -> Result<Option<Binding>> {
    let Some(names) = of_tensor(tensor)? else { return Ok(None) };
    let positions = Tensor::new(sizes(&tensor.dims)?, &(0..names.len() as i64).collect::<Vec<_>>())?;
    Ok(Some(Binding::Strings(b.constant(positions)?, names.into_iter().map(str::to_owned).collect())))
}
