//! The `.safetensors` format.

use std::io::{self, Write};

use bytes::Bytes;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::invalid;
use crate::tensor::{ElementType, Tensor, TensorType};

const TYPES: &[(Dtype, ElementType)] = &[
    (Dtype::BOOL, ElementType::Bool),
    (Dtype::U8, ElementType::U8),
    (Dtype::I8, ElementType::I8),
    (Dtype::U16, ElementType::U16),
    (Dtype::I16, ElementType::I16),
    (Dtype::U32, ElementType::U32),
    (Dtype::I32, ElementType::I32),
    (Dtype::U64, ElementType::U64),
    (Dtype::I64, ElementType::I64),
    (Dtype::F8_E4M3, ElementType::F8E4M3FN),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E8M0, ElementType::F8E8M0),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::BF16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
];

pub(super) fn read_safetensors(bytes: Bytes) -> io::Result<Vec<(String, Tensor)>> {
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|error| invalid(format!("it is not a safetensors file, or is cut short ({error})")))?;
    let mut views = file.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let mut tensors = Vec::new();
    for (name, view) in views {
        let Some(&(_, element)) = TYPES.iter().find(|(dtype, _)| *dtype == view.dtype()) else {
            return Err(invalid(format!("{name:?} has the element type {:?}, which is not supported", view.dtype())));
        };
        let tensor = Tensor::from_shared(TensorType::new(element, view.shape()), bytes.slice_ref(view.data()));
        tensors.push((name, tensor.map_err(invalid)?));
    }
    Ok(tensors)
}

/// Writes named tensors as a `.safetensors` file.
pub fn write_safetensors(tensors: &[(String, Tensor)], mut out: impl Write) -> io::Result<()> {
    let mut views = Vec::new();
    for (name, tensor) in tensors {
        let dtype = TYPES.iter().find(|(_, element)| *element == tensor.element());
        // The format keeps that name for its own use.
        let Some(&(dtype, _)) = dtype.filter(|_| name != "__metadata__") else {
            return Err(invalid(format!("a safetensors file cannot hold the {} tensor {name:?}", tensor.element())));
        };
        views.push((name, TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes()).map_err(invalid)?));
    }
    out.write_all(&safetensors::serialize(views, None).map_err(invalid)?)
}
