//! The parts of a TFLite file that castnet reads. Every index of a tensor in them is in range.

use std::collections::HashMap;

use bytes::Bytes;

use super::table::{PAST_THE_END, Reader, Table};
use super::tensor_info::TensorInfo;
use super::{bail, builtin};
use crate::graph::{Result, ensure};

#[derive(Clone)]
pub(super) struct Subgraph {
    pub tensors: Vec<TensorInfo>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// In the order that they run.
    pub operations: Vec<Operation>,
    /// For each tensor that a VAR_HANDLE gives, the position of that operation's options.
    pub handles: HashMap<usize, usize>,
}

/// One use of an operator.
#[derive(Clone)]
pub(super) struct Operation {
    /// Among those of its subgraph, as the file has them.
    pub position: usize,
    pub code: Code,
    /// Of its operator. A later one may have options or types that an earlier one's kernel would misread.
    pub version: i32,
    /// `None` stands for an optional input that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// The position of its table of options.
    pub options: Option<usize>,
    pub custom_options: Bytes,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Code {
    Builtin(&'static str),
    Custom(std::sync::Arc<str>),
    /// A builtin operator that is newer than castnet.
    Unknown(i32),
}

/// The subgraphs of a file, of which there is at least one.
pub(super) fn read(file: &Bytes) -> Result<Vec<Subgraph>> {
    let reader = Reader::new(file);
    let model = reader.root()?;
    let version = model.number(0, 0u32)?;
    ensure!(version == 3, "it has version {version} of the format, not 3");
    let codes = model.tables(1, read_code)?;
    let buffers = read_buffers(file, model)?;
    let subgraphs = model.tables(2, |subgraph| {
        let tensors = subgraph.tables(0, |tensor| TensorInfo::read(tensor, &buffers))?;
        let mut operations = subgraph.tables(3, |operation| read_operation(file, operation, &codes, tensors.len()))?;
        operations.iter_mut().enumerate().for_each(|(position, operation)| operation.position = position);
        let sources = operations.iter().filter(|operation| operation.code == Code::Builtin("VAR_HANDLE"));
        Ok(Subgraph {
            inputs: read_indices(subgraph, 1, tensors.len())?,
            outputs: read_indices(subgraph, 2, tensors.len())?,
            handles: sources.filter_map(|source| source.outputs.first().copied().zip(source.options)).collect(),
            operations,
            tensors,
        })
    })?;
    ensure!(!subgraphs.is_empty(), "it has no graph");
    Ok(subgraphs)
}

pub(super) fn read_buffers(file: &Bytes, model: Table) -> Result<Vec<Bytes>> {
    model.tables(4, |buffer| read_bytes(file, buffer, [0, 1, 2]))
}

/// An operator and its version.
fn read_code(table: Table) -> Result<(Code, i32)> {
    // Old files have only the first field, and new ones hold 127 there if the code does not fit.
    let code = i32::from(table.number(0, 0i8)?).max(table.number(3, 0)?);
    let code = match builtin::name(code) {
        Some("CUSTOM") => Code::Custom(table.text(1)?.into()),
        Some(name) => Code::Builtin(name),
        None => Code::Unknown(code),
    };
    Ok((code, table.number(2, 1)?))
}

/// Bytes that are either a vector, or a part of the file after the flatbuffer.
fn read_bytes(file: &Bytes, table: Table, [vector, offset, size]: [u16; 3]) -> Result<Bytes> {
    let offset = table.number(offset, 0u64)?;
    let size = table.number(size, 0u64)?;
    if offset <= 1 {
        return Ok(file.slice_ref(table.bytes(vector)?));
    }
    ensure!(offset.saturating_add(size) <= file.len() as u64, "{PAST_THE_END}");
    Ok(file.slice(offset as usize..(offset + size) as usize))
}

fn tensor_index(index: i32, count: usize) -> Result<usize> {
    ensure!(usize::try_from(index).is_ok_and(|index| index < count), "it refers to tensor {index} of {count}");
    Ok(index as usize)
}

fn read_indices(table: Table, slot: u16, count: usize) -> Result<Vec<usize>> {
    table.numbers(slot)?.into_iter().map(|index| tensor_index(index, count)).collect()
}

fn read_operation(file: &Bytes, table: Table, codes: &[(Code, i32)], tensors: usize) -> Result<Operation> {
    let index = table.number(0, 0u32)?;
    let Some((code, version)) = codes.get(index as usize) else {
        bail!("it refers to operator {index} of {}", codes.len())
    };
    let input = |index: i32| (index != -1).then(|| tensor_index(index, tensors)).transpose();
    Ok(Operation {
        position: 0,
        code: code.clone(),
        version: *version,
        inputs: table.numbers(1)?.into_iter().map(input).collect::<Result<_>>()?,
        outputs: read_indices(table, 2, tensors)?,
        options: table.table(4)?.or(table.table(12)?).map(|options| options.position),
        custom_options: read_bytes(file, table, [5, 9, 10])?,
    })
}

impl Subgraph {
    /// Operations have no names, so each goes by that of its first output.
    pub fn label(&self, operation: &Operation) -> &str {
        operation.outputs.first().map_or("", |&output| &self.tensors[output].stated_name)
    }

    /// Its label, or else its position.
    pub fn layer(&self, operation: &Operation) -> String {
        match self.label(operation) {
            "" => format!("#{}", operation.position),
            label => label.to_owned(),
        }
    }

    /// What an error calls it.
    pub fn place(&self, operation: &Operation) -> String {
        format!("node {:?} ({})", self.layer(operation), operation.code)
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Builtin(name) => f.write_str(name),
            Self::Custom(name) => write!(f, "the custom operator {name:?}"),
            Self::Unknown(code) => write!(f, "the builtin operator with the code {code}"),
        }
    }
}
