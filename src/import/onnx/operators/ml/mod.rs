//! The operators of the domain `ai.onnx.ml`: classical models, and what prepares their features.
//!
//! The specification leaves much open, above all for two classes. There they do as ONNX Runtime does, unless that
//! drops a transform or a base value that the node asks for.

mod encoders;
mod features;
mod forest;
mod keys;
mod labels;
mod linear;
mod lists;
mod scores;
mod support_vectors;
mod tables;
mod trees;

use super::row::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[
    encoders::OPERATORS,
    features::OPERATORS,
    labels::OPERATORS,
    linear::OPERATORS,
    support_vectors::OPERATORS,
    trees::OPERATORS,
];
