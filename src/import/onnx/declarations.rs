//! A model's inputs and outputs in ONNX's own words. Their types are decoded apart, since an import reads only tensors.

use std::collections::HashSet;

use prost::Message;
use serde_json::Value;

use super::model::Model;
use super::proto::{DimensionProto, TensorTypeProto};
use crate::import::held::{Declarations, Spelled};
use crate::tensor::proto::element_type;

/// By their numbers.
const ELEMENTS: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
    complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 \
    uint2 int2 float6e2m3 float6e3m2";

#[derive(Clone, PartialEq, Message)]
struct ModelProto {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(message, required, tag = "7")]
    graph: GraphProto,
}

#[derive(Clone, PartialEq, Message)]
struct GraphProto {
    #[prost(message, repeated, tag = "11")]
    input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<ValueInfoProto>,
}

#[derive(Clone, PartialEq, Message)]
struct ValueInfoProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    ty: TypeProto,
}

#[derive(Clone, PartialEq, Message)]
struct TypeProto {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorTypeProto>,
    #[prost(message, optional, boxed, tag = "4")]
    sequence: Option<Box<WrapperProto>>,
    #[prost(message, optional, boxed, tag = "5")]
    map: Option<Box<MapProto>>,
    #[prost(message, optional, boxed, tag = "9")]
    optional: Option<Box<WrapperProto>>,
}

#[derive(Clone, PartialEq, Message)]
struct WrapperProto {
    #[prost(message, required, tag = "1")]
    inner: TypeProto,
}

#[derive(Clone, PartialEq, Message)]
struct MapProto {
    #[prost(int32, tag = "1")]
    key: i32,
    #[prost(message, required, tag = "2")]
    value: TypeProto,
}

impl TypeProto {
    /// Empty if the model gives none.
    fn spelled(&self) -> String {
        let element = |code: i32| ELEMENTS.split(' ').nth(code as usize).unwrap_or("undefined");
        match self {
            Self { tensor: Some(tensor), .. } => format!("tensor({})", element(tensor.elem_type)),
            Self { sequence: Some(sequence), .. } => format!("seq({})", sequence.inner.spelled()),
            Self { map: Some(map), .. } => format!("map({},{})", element(map.key), map.value.spelled()),
            Self { optional: Some(optional), .. } => format!("optional({})", optional.inner.spelled()),
            _ => String::new(),
        }
    }
}

impl Model {
    pub fn declarations(&self) -> Declarations {
        let ModelProto { ir_version, graph } = ModelProto::decode(self.bytes.clone()).unwrap_or_default();
        let initialized: HashSet<&str> = self.graph.initializer_names().collect();
        let axis = |dim: &DimensionProto| match dim.dim_value {
            Some(extent @ 0..) => extent.into(),
            _ if dim.dim_param.is_empty() => Value::Null,
            _ => dim.dim_param.as_str().into(),
        };
        let spelled = |ValueInfoProto { name, ty }: &ValueInfoProto| Spelled {
            name: name.clone(),
            ty: ty.spelled(),
            shape: ty.tensor.as_ref().and_then(|tensor| Some(tensor.shape.as_ref()?.dim.iter().map(axis).collect())),
            element: ty.tensor.as_ref().and_then(|tensor| Some(element_type(tensor.elem_type.into()).ok()?.name())),
            has_default: initialized.contains(name.as_str()),
        };
        let [inputs, outputs] = [graph.input, graph.output].map(|list| list.iter().map(spelled).collect());
        Declarations { ir_version, inputs, outputs }
    }
}
