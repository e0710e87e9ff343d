//! The table of operators.
//!
//! An operator is one row, and one function over the builder, in the file of its family. On quantized tensors the
//! function gives the very integers that the reference kernel of TensorFlow Lite Micro gives.

mod activation;
mod arguments;
mod arithmetic;
mod batch_matmul;
mod binary;
mod blocks;
mod comparison;
mod complex;
mod control;
mod detection;
mod fused;
mod gather;
mod indexing;
mod integer_lstm;
mod joining;
mod layers;
mod layout;
mod lstm;
mod normalization;
mod operands;
mod padding;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod reshape;
mod resize;
mod segments;
mod sigmoid;
mod slicing;
mod softmax;
mod spread;
mod suppression;
mod unary;
mod volumes;
mod window;

use super::node::Node;
use super::schema::{Code, Operation};
use super::table::Reader;
use crate::graph::{Builder, Result, Value};

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    batch_matmul::OPERATORS,
    binary::OPERATORS,
    blocks::OPERATORS,
    comparison::OPERATORS,
    complex::OPERATORS,
    control::OPERATORS,
    detection::OPERATORS,
    gather::OPERATORS,
    indexing::OPERATORS,
    joining::OPERATORS,
    layers::OPERATORS,
    layout::OPERATORS,
    lstm::OPERATORS,
    normalization::OPERATORS,
    padding::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    reshape::OPERATORS,
    resize::OPERATORS,
    segments::OPERATORS,
    sigmoid::OPERATORS,
    slicing::OPERATORS,
    softmax::OPERATORS,
    spread::OPERATORS,
    suppression::OPERATORS,
    unary::OPERATORS,
    volumes::OPERATORS,
    // Families are in alphabetical order.
];

/// A row of the table.
pub(super) struct Operator {
    name: &'static str,
    /// The newest version that LiteRT runs.
    version: i32,
    is_custom: bool,
    pub takes_complex: bool,
    function: Function,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes it into the manual"))]
    limits: &'static str,
}

type Import<T> = fn(&Builder, &Node) -> Result<T>;

enum Function {
    Tensor(Import<Value>),
    Tensors(Import<Vec<Value>>),
}

impl Operator {
    /// An operator that gives one tensor.
    const fn new(name: &'static str, version: i32, function: Import<Value>) -> Self {
        Self::row(name, version, Function::Tensor(function))
    }

    /// An operator that gives any number of tensors.
    const fn multiple(name: &'static str, version: i32, function: Import<Vec<Value>>) -> Self {
        Self::row(name, version, Function::Tensors(function))
    }

    const fn row(name: &'static str, version: i32, function: Function) -> Self {
        Self { name, version, is_custom: false, takes_complex: false, function, limits: "" }
    }

    /// Lets its tensors be complex. A function that treats both [parts](super::node::Part) alike needs no change.
    const fn complex(self) -> Self {
        Self { takes_complex: true, ..self }
    }

    /// Makes the name that of a custom operator.
    const fn custom(self) -> Self {
        Self { is_custom: true, ..self }
    }

    /// Says, for the manual, what is refused.
    const fn limits(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }

    pub fn import(&self, b: &Builder, n: &Node) -> Result<Vec<Value>> {
        match self.function {
            Function::Tensor(function) => Ok(vec![function(b, n)?]),
            Function::Tensors(function) => function(b, n),
        }
    }
}

fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

/// The row for an operation, or else a description of the operator that is lacking.
pub(super) fn find(Operation { code, version, .. }: &Operation) -> Result<&'static Operator, String> {
    let row = all().find(|operator| match code {
        Code::Builtin(name) => !operator.is_custom && operator.name == *name,
        Code::Custom(name) => operator.is_custom && operator.name == &**name,
        Code::Unknown(_) => false,
    });
    match row {
        Some(row) if *version <= row.version => Ok(row),
        Some(row) => Err(format!("version {version} of {code}, which is supported up to version {}", row.version)),
        None => Err(code.to_string()),
    }
}

/// The subgraphs that an operation may run. Options that cannot be read are an error when it is imported.
pub(super) fn callees(file: &[u8], operation: &Operation) -> Vec<usize> {
    let slots: &[u16] = match operation.code {
        Code::Builtin("CALL_ONCE") => &[0],
        Code::Builtin("IF" | "WHILE") => &[0, 1],
        Code::Builtin("STABLEHLO_COMPOSITE") => &[1],
        _ => &[],
    };
    let reader = Reader::new(file);
    let callee =
        |&slot: &u16| operation.options.map_or(Ok(0u32), |position| reader.table(position).number(slot, 0)).ok();
    slots.iter().filter_map(callee).map(|index| index as usize).collect()
}

/// What nearly every family uses.
mod prelude {
    pub(super) use castnet_runtime_stub::Quantization;

    pub(super) use super::Operator;
    pub(super) use super::fused::Activation;
    pub(super) use crate::graph::{Builder, ReduceOp, Result, ScalarOp, Value, ValueType, bail, ensure};
    pub(super) use crate::import::common::extents;
    pub(super) use crate::import::tflite::fixed_point::{self, Codes, Multiplier, rescale};
    pub(super) use crate::import::tflite::node::Node;
    pub(super) use crate::size::{Shape, Size};
    pub(super) use crate::tensor::{ElementType, Tensor};
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The table ends the page. With `UPDATE_EXPECT` set, this writes it instead.
    #[test]
    fn the_manual_lists_each_operator_once() {
        const HEAD: &str = "| Operator | Up to version | Limits |\n| --- | ---: | --- |\n";
        let rows: BTreeMap<_, _> = all().map(|row| ((row.is_custom, row.name), row)).collect();
        assert_eq!(rows.len(), all().count(), "an operator has two rows");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tflite.md");
        let mut page = std::fs::read_to_string(path).unwrap().split_once(HEAD).unwrap().0.to_owned() + HEAD;
        for Operator { name, version, is_custom, takes_complex, limits, .. } in rows.values() {
            let notes = [*limits, if *takes_complex { "Also complex64" } else { "" }];
            let limits = notes.into_iter().filter(|note| !note.is_empty()).collect::<Vec<_>>().join(". ");
            page += &format!("| {name}{} | {version} | {limits} |\n", if *is_custom { " (custom)" } else { "" });
        }
        expect_test::expect_file![path].assert_eq(&page);
    }
}
