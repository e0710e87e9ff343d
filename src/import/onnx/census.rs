//! Measures a file's description of its graphs before it is decoded, which can take a hundred times its bytes.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto};

/// The most memory that the description may take, apart from its weights. It is enough for half a million nodes.
const MAX_DESCRIPTION: usize = 256 << 20;
/// The decoder goes a hundred messages deep. Each subgraph takes three, and the types in the last take the rest.
const MAX_NESTING: usize = 30;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Message {
    /// The message that a field of this length holds, if it can lead to nodes or strings, and about the memory that the
    /// field takes by itself.
    fn field(self, tag: u32, length: u64) -> (Option<Self>, usize) {
        match (self, tag) {
            (Self::Model, 25) => (Some(Self::Function), size_of::<FunctionProto>()),
            (Self::Model, 7) | (Self::Attribute, 6) => (Some(Self::Graph), size_of::<GraphProto>()),
            (Self::Graph, 1) | (Self::Function, 7) => (Some(Self::Node), size_of::<NodeProto>()),
            (Self::Node, 5) | (Self::Function, 11) => (Some(Self::Attribute), size_of::<AttributeProto>()),
            (Self::Graph, 5) | (Self::Attribute, 5) => (Some(Self::Tensor), size_of::<TensorProto>()),
            (Self::Graph, 11 | 12 | 15) => (None, size_of::<TensorProto>()),
            // Trees have a word for each node. Like their numbers, these are weights, and take a few times their bytes.
            (Self::Attribute, 9) if length >= "LEAF".len() as u64 => (None, 0),
            _ => (None, 2 * size_of::<String>()),
        }
    }
}

#[derive(Default)]
struct Census {
    bytes: usize,
    nesting: usize,
}

impl Census {
    /// Counts up to the first limit, or to the first fault, which the decoder will report.
    fn count(&mut self, message: Message, mut bytes: &[u8], nesting: usize) -> Option<()> {
        self.nesting = self.nesting.max(nesting);
        while !bytes.is_empty() && self.bytes <= MAX_DESCRIPTION && self.nesting <= MAX_NESTING {
            let (tag, wire_type) = decode_key(&mut bytes).ok()?;
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
                continue;
            }
            let length = decode_varint(&mut bytes).ok()?;
            let (inner, size) = message.field(tag, length);
            let payload = bytes.split_off(..usize::try_from(length).ok()?)?;
            self.bytes += size;
            if let Some(inner) = inner {
                self.count(inner, payload, nesting + usize::from(matches!(message, Message::Attribute)))?;
            }
        }
        Some(())
    }
}

/// Says what the file is, if it is past a limit.
pub(super) fn check(file: &[u8]) -> Result<(), String> {
    let mut census = Census::default();
    census.count(Message::Model, file, 0);
    if census.bytes > MAX_DESCRIPTION {
        Err(format!("too large: without weights, its nodes pass the limit of {} MiB", MAX_DESCRIPTION >> 20))
    } else if census.nesting > MAX_NESTING {
        Err(format!("too deep: its subgraphs pass the limit of {MAX_NESTING} inside one another"))
    } else {
        Ok(())
    }
}
