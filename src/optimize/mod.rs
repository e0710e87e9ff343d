//! Graph passes, and the one list that orders them.
//!
//! Each pass is a rule that [`rewrite_within`] applies to every node, which also removes common subexpressions and dead
//! code. A rule may change how floats round, but not which values are NaN or infinite for finite weights.

mod attention;
mod fold;
pub(crate) mod integer;
mod padding;
mod pattern;
mod positions;
mod requantize;
mod rows;
mod scale;
mod simplify;
mod sink;

use crate::graph::{Budget, Graph, Module, Result, Rewrite, Value, rewrite_within};

pub(crate) struct Pass {
    pub name: &'static str,
    rule: fn(&Rewrite) -> Result<Option<Value>>,
}

pub(crate) const PASSES: &[Pass] = &[
    Pass { name: "find-integers", rule: integer::rule },
    Pass { name: "fold-constants", rule: fold::rule },
    Pass { name: "simplify", rule: simplify::rule },
    Pass { name: "narrow-positions", rule: positions::rule },
    Pass { name: "find-rows", rule: rows::rule },
    Pass { name: "find-attention", rule: attention::rule },
    Pass { name: "fold-padding", rule: padding::rule },
    Pass { name: "sink-movements", rule: sink::rule },
    Pass { name: "fold-scales", rule: scale::rule },
    Pass { name: "fold-requantization", rule: requantize::rule },
    Pass { name: "fold-weights", rule: fold::rule },
];

/// What follows those with the goal of size.
pub(crate) const SIZE_PASSES: &[Pass] = &[Pass { name: "fold-byte-padding", rule: padding::rule_for_bytes }];

impl Pass {
    /// `graph` is that of a function of `module`.
    pub fn run(&self, module: &Module, graph: &Graph) -> Result<Graph> {
        rewrite_within(graph, &self.rule, Budget::for_pass(module.holdings, graph))
    }
}
