//! Measures a file's description of its graphs before it is decoded, which can take a hundred times its bytes.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto};

/// The most memory that the description may take, apart from its weights. It is enough for half a million nodes.
pub(super) const MAX_DESCRIPTION: usize = 256 << 20;
/// As deep as the decoder goes.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
}

impl Message {
    /// The message that a field holds, if it can lead to nodes, and about the memory that the field takes by itself.
    fn field(self, tag: u32) -> (Option<Self>, usize) {
        match (self, tag) {
            (Self::Model, 25) => (Some(Self::Function), size_of::<FunctionProto>()),
            (Self::Model, 7) | (Self::Attribute, 6) => (Some(Self::Graph), size_of::<GraphProto>()),
            (Self::Graph, 1) | (Self::Function, 7) => (Some(Self::Node), size_of::<NodeProto>()),
            (Self::Node, 5) | (Self::Function, 11) => (Some(Self::Attribute), size_of::<AttributeProto>()),
            (Self::Graph, 5 | 11 | 12 | 15) | (Self::Attribute, 5) => (None, size_of::<TensorProto>()),
            _ => (None, 2 * size_of::<String>()),
        }
    }

    /// Adds to `total` up to the first fault, which the decoder will report.
    fn measure(self, mut bytes: &[u8], depth: usize, total: &mut usize) -> Option<()> {
        while !bytes.is_empty() && *total <= MAX_DESCRIPTION && depth < MAX_DEPTH {
            let (tag, wire_type) = decode_key(&mut bytes).ok()?;
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
                continue;
            }
            let (length, (inner, size)) = (decode_varint(&mut bytes).ok()?, self.field(tag));
            let payload = bytes.split_off(..usize::try_from(length).ok()?)?;
            *total += size;
            inner.map_or(Some(()), |inner| inner.measure(payload, depth + 1, total))?;
        }
        Some(())
    }
}

pub(super) fn is_too_large(file: &[u8]) -> bool {
    let mut total = 0;
    Message::Model.measure(file, 0, &mut total);
    total > MAX_DESCRIPTION
}
