//! The TFLite importer.
//!
//! This file chooses what to import, and [`entry`] handles the interface of each choice. [`importer`] walks a
//! subgraph, and for each operation calls the function that the table in [`operators`] gives, which reads it through a
//! [`node::Node`] and calls the builder. A quantized tensor is a value of plain integers, whose scale stays in the
//! file's description of it.

mod builtin;
mod curve;
mod cut;
mod entry;
mod fixed_math;
mod fixed_point;
mod flexbuffer;
mod importer;
mod metadata;
mod naming;
mod node;
mod operators;
mod outline;
mod resources;
mod schema;
mod signature;
mod sparse;
mod state;
mod table;
mod tensor_info;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::HashSet;

use bytes::Bytes;
use entry::Entry;
use signature::Signature;

use super::error::About;
use super::{DeclaredTensor, Dimension, ImportError, ImportOptions, Need, common, suggestion};
use crate::graph::{Module, bail};

/// Whether a file says that it is a TFLite model.
pub(super) fn is_model(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// A parsed file, with the functions that it is to become: its first subgraph, or some of its signatures.
pub(super) struct Model {
    bytes: Bytes,
    /// There is at least one.
    entries: Vec<Entry>,
}

impl Model {
    /// Parses a file, or else says what the file is.
    pub fn parse(bytes: Bytes) -> Result<Self, String> {
        match schema::read(&bytes) {
            Ok(subgraphs) => Ok(Self { entries: vec![Entry::first(bytes.clone(), subgraphs)], bytes }),
            Err(fault) => {
                Err(format!("a TFLite model that is cut short or corrupt: download or convert it again ({fault})"))
            }
        }
    }

    /// A fault in the signatures matters only to those who ask for one.
    pub fn signatures(&self) -> Vec<String> {
        Signature::read_all(&self.bytes).unwrap_or_default().into_iter().map(|signature| signature.name).collect()
    }

    /// The same file, with the signatures of these names.
    pub fn select(&self, names: &[String]) -> Result<Self, ImportError> {
        if names.is_empty() {
            return Err(ImportError::Options("no signature is named".to_owned()));
        }
        let all = Signature::read_all(&self.bytes).about(|| "the model's signatures".to_owned())?;
        let mut entries: Vec<Entry> = Vec::new();
        for name in names {
            let Some(signature) = all.iter().find(|signature| signature.name == *name) else {
                let known = self.signatures();
                let list = if known.is_empty() { "none".to_owned() } else { format!("{known:?}") };
                let nearest = suggestion(name, &known);
                return Err(ImportError::Options(format!(
                    "the model has no signature {name:?}: it has {list}{nearest}"
                )));
            };
            if entries.iter().all(|entry| entry.signature.as_ref() != Some(name)) {
                // One that is at hand may have been cut.
                entries.push(match self.entries.iter().find(|entry| entry.signature.as_ref() == Some(name)) {
                    Some(entry) => entry.clone(),
                    None => {
                        Entry::of(self.bytes.clone(), signature, &all).about(|| format!("the signature {name:?}"))?
                    }
                });
            }
        }
        Ok(Self { bytes: self.bytes.clone(), entries })
    }

    pub fn inputs(&self) -> Vec<DeclaredTensor> {
        self.merged(Entry::inputs, |input| &input.name)
    }

    pub fn outputs(&self) -> Vec<DeclaredTensor> {
        self.merged(Entry::outputs, |output| &output.name)
    }

    pub fn interface(&self) -> Vec<(Need, DeclaredTensor)> {
        self.merged(Entry::interface, |(_, tensor)| &tensor.name)
    }

    /// The `list` of the first entry, and then whatever has a new name in those of the others.
    fn merged<T>(&self, list: fn(&Entry) -> Vec<T>, name: fn(&T) -> &String) -> Vec<T> {
        let mut all = list(&self.entries[0]);
        let mut names: HashSet<String> = all.iter().map(name).cloned().collect();
        all.extend(self.entries[1..].iter().flat_map(list).filter(|item| names.insert(name(item).clone())));
        all
    }

    pub fn has_weight(&self, name: &str) -> bool {
        self.entries[0].has_weight(name)
    }

    pub fn import(&self, options: &ImportOptions) -> Result<Module, ImportError> {
        self.entries.iter().try_for_each(Entry::check_operators)?;
        self.entries[0].check_params(options)?;
        let operations = self.entries[0].subgraphs.iter().map(|graph| graph.operations.len()).sum::<usize>();
        let budget = common::budget(&self.bytes, operations.saturating_mul(self.entries.len()), options);
        let mut module = Module::new();
        for entry in &self.entries {
            let own = entry.signature.as_ref().map(|name| self.options_for(name, options));
            entry.import(&mut module, &budget, own.as_ref().unwrap_or(options))?;
        }
        module.holdings = budget.holdings();
        Ok(module)
    }

    /// `options`, without what they say only of other signatures' inputs. A shape is for the inputs of its name that
    /// have an open size, if any has.
    pub fn options_for(&self, signature: &str, options: &ImportOptions) -> ImportOptions {
        let foreign = |test: fn(&DeclaredTensor) -> bool| {
            let names = |entry: &Entry| entry.inputs().into_iter().filter(test).map(|input| input.name).collect();
            let own = self.entries.iter().find(|entry| entry.signature.as_deref() == Some(signature));
            let own: HashSet<String> = own.map(names).unwrap_or_default();
            self.entries.iter().flat_map(names).filter(|name| !own.contains(name)).collect::<HashSet<_>>()
        };
        let absent = foreign(|_| true);
        let fixed = foreign(|input| input.shape.as_ref().is_none_or(|shape| shape.contains(&Dimension::Unnamed)));
        let takes_shape = |name: &String| !absent.contains(name) && !fixed.contains(name);
        let mut options = options.clone();
        options.shapes.retain(|name, _| takes_shape(name));
        options.open_shapes.retain(|name, _| takes_shape(name));
        options.constants.retain(|name, _| !absent.contains(name));
        options.state.retain(|name, _| !absent.contains(name));
        options
    }
}
