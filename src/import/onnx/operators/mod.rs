//! The table of operators.
//!
//! An operator is one row, and one function over the builder, in the file of its family. The function gives each
//! opset its own meaning, from the row's first to the [newest](super::opsets::NEWEST_OPSET). It leaves type checks to the builder where that
//! can make them, and never makes a large constant: a broadcast stays a view.

mod activation;
mod attention;
mod blocks;
mod cast;
mod checked;
mod comparison;
mod constant;
mod control;
mod convolution;
mod einsum;
mod elementwise;
mod experimental;
mod fourier;
mod gather;
mod gguf;
mod growth;
mod indexing;
mod linear;
mod linear_attention;
mod loops;
mod loss;
mod microsoft;
mod ml;
mod named;
mod normalization;
mod packing;
mod padding;
mod passes;
mod pooling;
mod prelude;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod region;
mod regions;
mod resize;
mod rotary;
mod row;
mod sampling;
mod scan;
mod scores;
mod selection;
mod sequence;
mod shape;
mod signal;
mod suppression;
mod transposed;
mod trigonometry;
mod window;

use row::Operator;

use super::importer::Importer;
use super::node::Node;
use super::opsets::{NEWEST_OPSET, Opsets};
use super::proto::{NodeProto, canonical_domain};
use super::scope::{Binding, Scope};
use crate::graph::{GraphError, Result};
use crate::import::error::Lack;

/// A set of operators that has versions of its own.
struct Domain {
    name: &'static str,
    /// The newest version whose changes the functions follow.
    newest: i64,
    families: &'static [&'static [Operator]],
}

const DOMAINS: &[Domain] = &[
    Domain { name: "", newest: NEWEST_OPSET, families: FAMILIES },
    Domain { name: "ai.onnx.ml", newest: 5, families: ml::FAMILIES },
    Domain { name: "com.microsoft", newest: 1, families: microsoft::FAMILIES },
];

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    blocks::OPERATORS,
    cast::OPERATORS,
    comparison::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    experimental::OPERATORS,
    gather::OPERATORS,
    gguf::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    loops::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    padding::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    regions::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    scan::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    suppression::OPERATORS,
    transposed::OPERATORS,
    trigonometry::OPERATORS,
];

pub(super) const NO_STRINGS: &str = "castnet has no strings, so turn text into numbers before the model";

/// Operators that are left out on purpose, and why.
const REFUSED: &[(&[&str], &str)] = &[
    (&["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"], NO_STRINGS),
    (&["ImageDecoder"], "castnet has no image decoders, so decode the image before the model and pass its pixels"),
];

/// The domains in which ONNX Runtime saves layers that it has laid out for the processor that it ran on.
const PRIVATE_DOMAINS: &[&str] = &["com.microsoft.nchwc", "com.ms.internal.nhwc"];

const USE_THE_ORIGINAL: &str =
    "ONNX Runtime saved this model in a layout for one machine: use the original model that it was optimized from";

impl Domain {
    fn operators(&self) -> impl Iterator<Item = &'static Operator> {
        self.families.iter().copied().flatten()
    }
}

/// The row and the opset of `node`.
pub(super) fn find(node: &NodeProto, opsets: &Opsets) -> Result<(&'static Operator, i64), Lack> {
    let domain = canonical_domain(&node.domain);
    let name = node.op_type.escape_debug();
    let known = DOMAINS.iter().find(|known| known.name == domain);
    let operator = known.and_then(|known| known.operators().find(|operator| operator.name == node.op_type));
    let newest = known.map_or(0, |known| known.newest);
    Err(match (operator, opsets.of(domain)) {
        (None, _) if domain.is_empty() => match REFUSED.iter().find(|(names, _)| names.contains(&&*node.op_type)) {
            Some((_, reason)) => format!("{name} ({reason})").into(),
            None => name.to_string().into(),
        },
        (None, _) if PRIVATE_DOMAINS.contains(&domain) => {
            format!("the operators of the domain {domain:?} ({USE_THE_ORIGINAL})").into()
        }
        (None, _) => format!("{name} of the domain {domain:?}").into(),
        (Some(_), None) => format!("{name} without an opset").into(),
        (Some(&Operator { since, .. }), Some(opset)) if opset < since => {
            let description = format!("{name} at opset {opset} (it is supported from opset {since})");
            Lack { description, is_outdated: true }
        }
        (Some(_), Some(opset)) if opset > newest && !domain.is_empty() => {
            format!("{name} at opset {opset} of the domain {domain:?} (it is supported up to opset {newest})").into()
        }
        (Some(operator), Some(opset)) => return Ok((operator, opset)),
    })
}

/// The results of a node's operator. One that moves strings is given their positions.
pub(super) fn apply(importer: &Importer, proto: &NodeProto, scope: &Scope) -> Result<Vec<Binding>> {
    let (operator, opset) = find(proto, importer.opsets(scope)).or(Err(GraphError::UnsupportedOperator))?;
    let import = |scope: &Scope| {
        let node = Node::new(importer, scope, proto, opset);
        let results = operator.import(importer.builder, &node)?;
        node.check_all_read().map(|()| results)
    };
    let moved = proto.input.first().filter(|_| operator.takes_strings);
    let Some((name, Ok(Binding::Strings(positions, names)))) = moved.map(|name| (name, importer.resolve(name, scope)))
    else {
        return import(scope);
    };
    let inner = Scope::inside(scope);
    inner.replace(name, positions.into());
    import(&inner)?.into_iter().map(|result| Ok(Binding::Strings(result.tensor()?, names.clone()))).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// With `UPDATE_EXPECT` set, this writes the page instead.
    #[test]
    fn the_manual_lists_each_operator_once() {
        let mut page = "# ONNX operators\n\n`UPDATE_EXPECT=1 cargo test --lib manual` writes this page from the importer's table.\n".to_owned();
        for domain @ Domain { name, newest, .. } in DOMAINS {
            let rows: BTreeMap<_, _> = domain.operators().map(|row| (row.name, row)).collect();
            assert_eq!(rows.len(), domain.operators().count(), "an operator has two rows");
            let title = if name.is_empty() { "The default domain" } else { name };
            page += &format!(
                "\n## {title}\n\nEach operator is supported from the opset shown to opset {newest}.\n\n\
                 | Operator | From opset | Limits |\n| --- | --- | --- |\n"
            );
            for Operator { name, since, limits, .. } in rows.values() {
                page += &format!("| {name} | {since} | {limits} |\n");
            }
        }
        expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md")].assert_eq(&page);
    }
}
