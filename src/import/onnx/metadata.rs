//! The fields of a file that no import reads. They are decoded apart, so that a fault in one costs no model.

use bytes::Bytes;
use prost::Message;

use super::model::Model;
use crate::import::Metadata;

#[derive(Clone, PartialEq, Message)]
struct ModelProto {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, optional, tag = "5")]
    model_version: Option<i64>,
    #[prost(bytes = "bytes", tag = "6")]
    doc_string: Bytes,
    #[prost(message, required, tag = "7")]
    graph: GraphProto,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct GraphProto {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    doc_string: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

impl Model {
    pub fn metadata(&self) -> Metadata {
        let model = ModelProto::decode(self.bytes.clone()).unwrap_or_default();
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Metadata {
            producer: text(&model.producer_name),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: text(&model.graph.name),
            graph_description: text(&model.graph.doc_string),
            properties: model.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        }
    }
}
