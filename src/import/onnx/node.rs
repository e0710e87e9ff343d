//! One node, as its operator's function reads it.
//!
//! Reads are recorded. An input or an attribute that the function never asked for fails the import, because it might
//! have changed the answer. A function therefore reads all of them on every path, or says that it ignores one.

mod sizes;

use std::cell::Cell;
use std::collections::HashMap;

use super::attribute::FromAttribute;
use super::importer::Importer;
use super::numbers::axis;
use super::proto::{GraphProto, NodeProto, TensorProto};
use super::scope::{Binding, Scope};
use super::training::{Carrier, Phase};
use crate::graph::{Result, Value, bail, ensure};
use crate::import::causes::Causes;
use crate::import::error::About;

use crate::tensor::{Scalar, Tensor};

pub(super) struct Node<'a> {
    /// The version of the operator's domain that the model uses.
    pub opset: i64,
    importer: &'a Importer<'a>,
    scope: &'a Scope<'a>,
    proto: &'a NodeProto,
    inputs_read: Vec<Cell<bool>>,
    attributes_read: Vec<Cell<bool>>,
}

impl<'a> Node<'a> {
    pub fn new(importer: &'a Importer<'a>, scope: &'a Scope<'a>, proto: &'a NodeProto, opset: i64) -> Self {
        let inputs_read = proto.input.iter().map(|name| Cell::new(name.is_empty())).collect();
        Self {
            opset,
            importer,
            scope,
            proto,
            inputs_read,
            attributes_read: vec![Cell::new(false); proto.attribute.len()],
        }
    }

    pub fn phase(&self) -> &Phase<'a> {
        self.importer.phase
    }

    pub fn carrier(&self) -> Carrier<'a> {
        Carrier::new(self.importer.phase, self.proto)
    }

    /// The `i64` seed of a random operator, which differs from node to node, from pass to pass and from run to run.
    pub fn seed(&self) -> Result<Value> {
        let step = if let Phase::Training(step) = self.phase() { Some(step.seed()) } else { None };
        self.importer.noise.seed(self.importer.builder, self.proto, step)
    }

    pub fn check_all_read(&self) -> Result<()> {
        let unread = |reads: &[Cell<bool>]| reads.iter().position(|read| !read.get());
        if let Some(index) = unread(&self.attributes_read) {
            bail!(
                UnsupportedForm,
                "the attribute {:?} is not supported at opset {}",
                self.proto.attribute[index].name,
                self.opset
            );
        }
        if let Some(index) = unread(&self.inputs_read) {
            bail!(
                UnsupportedForm,
                "its input {index}, {:?}, is not supported at opset {}",
                self.proto.input[index],
                self.opset
            );
        }
        Ok(())
    }
}

/// Inputs and outputs.
impl Node<'_> {
    /// A tensor that the node must have.
    pub fn input(&self, index: usize) -> Result<Value> {
        self.binding(index)?.tensor()
    }

    pub fn optional_input(&self, index: usize) -> Result<Option<Value>> {
        self.has_input(index).then(|| self.input(index)).transpose()
    }

    /// The tensors of an operator that takes one or more.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.proto.input.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// An input of any kind.
    pub fn binding(&self, index: usize) -> Result<Binding> {
        ensure!(self.has_input(index), "its input {index} is missing");
        self.inputs_read[index].set(true);
        self.importer.resolve(&self.proto.input[index], self.scope)
    }

    /// The state whose next value each output is, as it is or after a Cast or an Identity.
    pub fn replaced_states(&self) -> Vec<Option<Value>> {
        let Importer { carried, model, .. } = self.importer;
        if carried.is_empty() || !self.scope.is_outermost() {
            return Vec::new();
        }
        let copies = model.graph.node.iter().filter(|node| matches!(&*node.op_type, "Cast" | "Identity"));
        let copied: HashMap<&String, Value> =
            copies.filter_map(|node| Some((node.input.first()?, carried.old(node.output.first()?)?))).collect();
        self.proto.output.iter().map(|name| carried.old(name).or(copied.get(name).copied())).collect()
    }

    pub fn input_count(&self) -> usize {
        self.proto.input.len()
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.proto.input.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Accepts an input that cannot change the result.
    pub fn ignore_input(&self, index: usize) {
        self.inputs_read.get(index).inspect(|read| read.set(true));
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.proto.output.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }
}

/// Subgraphs.
impl Node<'_> {
    /// The outputs of one of the node's graphs, which sees the values around the node.
    pub fn subgraph(&self, graph: &GraphProto, inputs: Vec<Binding>) -> Result<Vec<Binding>> {
        self.importer.branches.enter(graph);
        (self.importer.walk)(self.importer, graph, self.scope, inputs)
    }

    /// Says that one of the node's graphs does not run here, so that the operators in it need no support.
    pub fn skip(&self, graph: &GraphProto) {
        self.importer.branches.skip(graph);
    }
}

/// Values at compile time.
impl Node<'_> {
    /// The data of `value`, unless it is only known at run time.
    pub fn fold(&self, value: Value) -> Result<Option<Tensor>> {
        self.importer.fold(value)
    }

    /// Why `value` is not known at compile time.
    pub fn causes(&self, value: Value) -> Causes {
        self.importer.causes(value)
    }

    /// The data of an input that must be known at compile time, such as one that decides a shape.
    pub fn constant(&self, index: usize) -> Result<Tensor> {
        let value = self.input(index)?;
        if let Some(tensor) = self.fold(value)? {
            return Ok(tensor);
        }
        Err(self.causes(value).not_constant(&self.proto.input[index]))
    }

    /// The one element of a [constant](Self::constant) input.
    pub fn scalar(&self, index: usize) -> Result<Scalar> {
        let tensor = self.constant(index)?;
        ensure!(tensor.len() == 1, "its input {:?} must be a scalar, not {}", self.proto.input[index], tensor.ty());
        Ok(tensor.reader()(0))
    }

    /// The elements of a [constant](Self::constant) input of integers.
    pub fn ints(&self, index: usize) -> Result<Vec<i64>> {
        let tensor = self.constant(index)?;
        crate::import::common::listed(self.importer.builder, &self.proto.input[index], &tensor)
    }

    pub fn optional_ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(index).then(|| self.ints(index)).transpose()
    }

    /// Integers that were the attribute `name`, until opset `moved_in` made them the input `index`.
    pub fn moved_ints(&self, name: &str, moved_in: i64, index: usize) -> Result<Option<Vec<i64>>> {
        if self.opset < moved_in { self.optional_attribute(name) } else { self.optional_ints(index) }
    }
}

/// Attributes. [`FromAttribute`] lists the types that they can be read as.
impl<'a> Node<'a> {
    /// An attribute that the node must have.
    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        let Some(value) = self.optional_attribute(name)? else { bail!("the attribute {name:?} is missing") };
        Ok(value)
    }

    pub fn attribute_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional_attribute(name)?.unwrap_or(default))
    }

    pub fn optional_attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(index) = self.mark_attribute(name) else { return Ok(None) };
        let attribute = &self.proto.attribute[index];
        let expected = T::KIND;
        let found = attribute.kind();
        ensure!(found == expected, "the attribute {name:?} must be of type {expected:?}, not {found:?}");
        T::read(attribute).map(Some).about(|| format!("the attribute {name:?}"))
    }

    /// The meaning of a string attribute that is one of `choices`. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.attribute_or(name, "")?;
        let Some(&(_, meaning)) = choices.iter().find(|&&(word, _)| word == given || given.is_empty()) else {
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            bail!(UnsupportedForm, "the attribute {name:?} is {given:?}, but must be one of {}", words.join(", "));
        };
        Ok(meaning)
    }

    /// A tensor attribute. Its data, like an initializer's, may be external.
    pub fn tensor_attribute(&self, name: &str) -> Result<Option<Tensor>> {
        let proto: Option<&TensorProto> = self.optional_attribute(name)?;
        proto
            .map(|proto| self.importer.model.tensors.load(proto, &self.importer.builder.budget))
            .transpose()
            .about(|| format!("the attribute {name:?}"))
    }

    /// The axis of `x` that the attribute `axis` names.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        axis(self.attribute_or("axis", default)?, self.importer.builder.rank(x))
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore_attributes(&self, names: &[&str]) {
        for name in names {
            self.mark_attribute(name);
        }
    }

    fn mark_attribute(&self, name: &str) -> Option<usize> {
        let index = self.proto.attribute.iter().position(|attribute| attribute.name == name)?;
        self.attributes_read[index].set(true);
        Some(index)
    }
}
