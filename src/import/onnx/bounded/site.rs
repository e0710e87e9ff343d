//! What every rule works with.

use crate::graph::{Builder, Result, Value, bail};
use crate::import::onnx::importer::Importer;
use crate::import::onnx::node::Node;
use crate::import::onnx::operators;
use crate::import::onnx::proto::NodeProto;
use crate::import::onnx::scope::{Binding, Bounded, Scope};

/// A node, as its rule sees it.
pub(super) struct Site<'a> {
    pub b: &'a Builder,
    /// What the rule reads here, the operator must still read for itself.
    pub n: Node<'a>,
    pub importer: &'a Importer<'a>,
    pub proto: &'a NodeProto,
    pub scope: &'a Scope<'a>,
}

impl Site<'_> {
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        (0..self.proto.input.len()).filter(|&index| self.n.has_input(index))
    }

    pub fn bounded(&self, index: usize) -> Result<Option<Bounded>> {
        Ok(if let Binding::Bounded(x) = self.n.binding(index)? { Some(x) } else { None })
    }

    /// The first input, for a rule under which no other may be bounded.
    pub fn data(&self) -> Result<Bounded> {
        let Some(x) = self.bounded(0)? else { bail!("only its first input may have a size that depends on the data") };
        Ok(x)
    }

    /// An input with its padding, if it has any.
    pub fn padded(&self, index: usize) -> Result<Value> {
        self.bounded(index)?.map_or_else(|| self.n.input(index), |x| Ok(x.padded))
    }

    /// The operator's results, with other values for some of its inputs.
    pub fn apply(&self, replaced: &[(usize, Value)]) -> Result<Vec<Binding>> {
        let mut proto = self.proto.clone();
        let scope = Scope::inside(self.scope);
        for &(index, value) in replaced {
            // Two inputs may have one name, and only one of them this value.
            while self.inputs().any(|other| other != index && proto.input[other] == proto.input[index]) {
                proto.input[index].push('\'');
            }
            scope.replace(&proto.input[index], value.into());
        }
        operators::apply(self.importer, &proto, &scope)
    }

    pub fn tensors(&self, replaced: &[(usize, Value)]) -> Result<Vec<Value>> {
        self.apply(replaced)?.into_iter().map(Binding::tensor).collect()
    }

    pub fn tensor(&self, replaced: &[(usize, Value)]) -> Result<Value> {
        Ok(self.tensors(replaced)?[0])
    }

    /// The results for the padded tensor `x` as the first input, each bounded by its count along `axis`.
    pub fn carry(&self, x: Bounded, axis: usize) -> Result<Vec<Binding>> {
        Ok(self.tensors(&[(0, x.padded)])?.into_iter().map(|y| x.along(axis).with(y)).collect())
    }
}

/// Refuses to do `what` to a bounded axis.
pub(super) fn refuse<T>(what: &str, x: Bounded) -> Result<T> {
    bail!("it cannot {what} axis {}, whose size depends on the data", x.axis)
}

pub(super) fn refuse_two_axes<T>() -> Result<T> {
    bail!(UnsupportedForm, "its result would have two axes whose sizes depend on the data, and only one is supported")
}
