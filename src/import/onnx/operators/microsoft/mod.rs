//! The operators of the domain `com.microsoft`, which ONNX Runtime's optimizers and quantizers write.
//!
//! Most are a few standard operators in one node. They are taken apart here, and castnet fuses them in its own way. Where
//! the specification is silent, they follow ONNX Runtime's kernels for the CPU.

mod activation;
mod aliases;
mod attention;
mod blocks;
mod cache;
mod embedding;
mod gates;
mod grouped;
mod integer;
mod layers;
mod normalization;
mod operands;
mod positions;
mod qlinear;
mod rotary;

use super::row::Operator;

pub(super) const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    aliases::OPERATORS,
    attention::OPERATORS,
    blocks::OPERATORS,
    embedding::OPERATORS,
    gates::OPERATORS,
    grouped::OPERATORS,
    integer::OPERATORS,
    layers::OPERATORS,
    normalization::OPERATORS,
    positions::OPERATORS,
    qlinear::OPERATORS,
    rotary::OPERATORS,
];
