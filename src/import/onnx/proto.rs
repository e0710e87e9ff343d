//! The messages of `onnx.proto`, with only the fields that castnet reads.

use bytes::Bytes;
use prost::Message;

pub(super) use crate::tensor::proto::TensorProto;

#[derive(Clone, PartialEq, Message)]
pub(super) struct ModelProto {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSetId>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<FunctionProto>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct FunctionProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<OperatorSetId>,
    #[prost(string, tag = "10")]
    pub domain: String,
    /// The attributes that have a default.
    #[prost(message, repeated, tag = "11")]
    pub attribute_proto: Vec<AttributeProto>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct OperatorSetId {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializer: Vec<SparseTensorProto>,
}

/// `indices` has a row-major position, or a row of coordinates, for each of `values`, which also gives the name.
#[derive(Clone, PartialEq, Message)]
pub(super) struct SparseTensorProto {
    #[prost(message, required, tag = "1")]
    pub values: TensorProto,
    #[prost(message, optional, tag = "2")]
    pub indices: Option<TensorProto>,
    #[prost(int64, repeated, packed = "false", tag = "3")]
    pub dims: Vec<i64>,
}

/// An empty name among the inputs or the outputs stands for an optional one that is left out.
#[derive(Clone, PartialEq, Message)]
pub(super) struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

/// `kind` says which of the other fields holds the value.
#[derive(Clone, PartialEq, Message)]
pub(super) struct AttributeProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub f: f32,
    #[prost(int64, tag = "3")]
    pub i: i64,
    #[prost(bytes = "bytes", tag = "4")]
    pub s: Bytes,
    #[prost(message, optional, boxed, tag = "5")]
    pub t: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub g: Option<Box<GraphProto>>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub strings: Vec<Bytes>,
    #[prost(enumeration = "AttributeKind", tag = "20")]
    pub kind: i32,
    /// In a function, the attribute of the call whose value this one takes.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum AttributeKind {
    Other = 0,
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ValueInfoProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub ty: Option<TypeProto>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TypeProto {
    #[prost(message, optional, tag = "1")]
    pub tensor_type: Option<TensorTypeProto>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub sequence: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub map: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "8")]
    pub sparse: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub optional: Option<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TensorTypeProto {
    #[prost(int32, tag = "1")]
    pub elem_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<ShapeProto>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ShapeProto {
    #[prost(message, repeated, tag = "1")]
    pub dim: Vec<DimensionProto>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DimensionProto {
    #[prost(int64, optional, tag = "1")]
    pub dim_value: Option<i64>,
    #[prost(string, tag = "2")]
    pub dim_param: String,
}

impl GraphProto {
    /// Its nodes, and those of its subgraphs.
    pub fn all_nodes(&self) -> Vec<&NodeProto> {
        let inner = self.node.iter().flat_map(NodeProto::subgraphs).flat_map(Self::all_nodes);
        self.node.iter().chain(inner).collect()
    }

    pub fn initializer_names(&self) -> impl Iterator<Item = &str> {
        let sparse = self.sparse_initializer.iter().map(|sparse| &sparse.values);
        self.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str())
    }

    /// Its nodes, and those of its subgraphs.
    pub fn node_count(&self) -> usize {
        self.node.iter().map(NodeProto::node_count).sum()
    }

    /// About the bytes that a clone allocates. Raw data is shared.
    pub fn footprint(&self) -> usize {
        let sparse =
            self.sparse_initializer.iter().flat_map(|sparse| [&sparse.values].into_iter().chain(&sparse.indices));
        let tensors = self.initializer.iter().chain(sparse).map(tensor_footprint);
        let shapes = self.sparse_initializer.iter().map(|sparse| size_of_val(&sparse.dims[..]));
        let interface = self.input.iter().chain(&self.output).map(|info| {
            let axes = info.tensor_type().and_then(|ty| ty.shape.as_ref()).map_or(0, |shape| shape.dim.len());
            size_of::<ValueInfoProto>() + info.encoded_len() + axes * size_of::<DimensionProto>()
        });
        size_of::<Self>()
            + self.node.iter().map(NodeProto::footprint).chain(tensors).chain(shapes).chain(interface).sum::<usize>()
    }

    /// The names that this graph gives a meaning of its own.
    pub fn local_names(&self) -> impl Iterator<Item = &str> {
        let computed = self.node.iter().flat_map(|node| &node.output);
        self.input.iter().map(|input| &input.name).chain(computed).map(String::as_str).chain(self.initializer_names())
    }
}

impl NodeProto {
    /// The node's name, which is optional, or else that of its first output.
    pub fn label(&self) -> &str {
        [&self.name].into_iter().chain(&self.output).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// What an error calls it.
    pub fn place(&self) -> String {
        format!("node {:?} ({})", self.label(), self.op_type.escape_debug())
    }

    /// Itself, and the nodes of its subgraphs.
    pub fn node_count(&self) -> usize {
        1 + self.subgraphs().map(GraphProto::node_count).sum::<usize>()
    }

    /// See [`GraphProto::footprint`].
    pub fn footprint(&self) -> usize {
        let names = [&self.name, &self.op_type, &self.domain, &self.overload]
            .into_iter()
            .chain(&self.input)
            .chain(&self.output);
        let attributes = self.attribute.iter().map(AttributeProto::footprint);
        size_of::<Self>() + names.map(text_footprint).chain(attributes).sum::<usize>()
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
    }
}

impl AttributeProto {
    /// See [`GraphProto::footprint`].
    pub fn footprint(&self) -> usize {
        let lists = size_of_val(&self.floats[..]) + size_of_val(&self.ints[..]) + size_of_val(&self.strings[..]);
        let inner = self.t.as_deref().map_or(0, tensor_footprint) + self.g.as_deref().map_or(0, GraphProto::footprint);
        size_of::<Self>() + self.name.len() + self.ref_attr_name.len() + lists + inner
    }
}

fn text_footprint(text: &String) -> usize {
    size_of_val(text) + text.len()
}

fn tensor_footprint(tensor: &TensorProto) -> usize {
    let narrow = tensor.float_data.len() + tensor.int32_data.len();
    let wide = tensor.dims.len() + tensor.int64_data.len() + tensor.double_data.len() + tensor.uint64_data.len();
    let entries = tensor.external_data.iter().flat_map(|entry| [&entry.key, &entry.value]).map(text_footprint);
    size_of::<TensorProto>()
        + size_of_val(&tensor.string_data[..])
        + tensor.name.len()
        + 4 * narrow
        + 8 * wide
        + entries.sum::<usize>()
}

impl TensorTypeProto {
    /// The `elem_type` of text.
    pub const STRING: i32 = 8;
}

impl ValueInfoProto {
    pub fn tensor_type(&self) -> Option<&TensorTypeProto> {
        self.ty.as_ref()?.tensor_type.as_ref()
    }
}

/// The default domain has two spellings. This gives the empty one.
pub(super) fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}
