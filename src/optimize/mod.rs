//! Graph passes, and the one list that orders them.
//!
//! Each pass is a rule that [`rewrite_within`] applies to every node, which also removes common subexpressions and dead
//! code. A rule may change how floats round, but not which values are NaN or infinite for finite weights.

mod attention;
mod bf16;
mod fold;
pub(crate) mod integer;
mod narrow;
mod padding;
mod pattern;
mod positions;
mod requantize;
mod rows;
mod scale;
mod simplify;
mod sink;

use crate::graph::{Budget, Graph, Module, Result, Rewrite, Value, rewrite_within};

type Rule = fn(&Rewrite) -> Result<Option<Value>>;

pub(crate) struct Pass {
    pub name: &'static str,
    rule: Rule,
    pub purpose: Purpose,
}

/// Which kernels a pass prepares for. The pipeline knows which there will be, and no rule does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    All,
    /// Those of a machine that sums bytes in floats.
    FloatSums,
    /// Those for the goal of size.
    Compact,
    /// Those that may round to `bf16`.
    Bf16,
}

pub(crate) const PASSES: &[Pass] = &[
    Pass::new("find-integers", integer::rule),
    Pass::new("sum-in-floats", integer::floats::rule).only_for(Purpose::FloatSums),
    Pass::new("fold-constants", fold::rule),
    Pass::new("simplify", simplify::rule),
    Pass::new("narrow-positions", positions::rule),
    Pass::new("find-rows", rows::rule),
    Pass::new("find-attention", attention::rule),
    Pass::new("fold-padding", padding::rule),
    Pass::new("sink-movements", sink::rule),
    Pass::new("fold-scales", scale::rule),
    Pass::new("fold-requantization", requantize::rule),
    Pass::new("round-weights", bf16::rule).only_for(Purpose::Bf16),
    Pass::new("fold-weights", fold::rule),
    Pass::new("fold-byte-padding", padding::rule_for_bytes).only_for(Purpose::Compact),
];

/// Folds narrow weights too, for a reader of the graph that needs them as plain floats.
pub(crate) const WIDEN_WEIGHTS: Pass = Pass::new("widen-weights", fold::folded);

impl Pass {
    const fn new(name: &'static str, rule: Rule) -> Self {
        Self { name, rule, purpose: Purpose::All }
    }

    const fn only_for(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    /// `graph` is that of a function of `module`.
    pub fn run(&self, module: &Module, graph: &Graph) -> Result<Graph> {
        rewrite_within(graph, &self.rule, Budget::for_pass(module.holdings, graph))
    }
}
