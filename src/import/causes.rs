//! Why a value is only known at run time, and which flag would change that.

use std::collections::BTreeSet;

use crate::graph::{Builder, GraphError, Op, ScalarOp, Value};
use crate::size::Variable;

/// The most elements in an input that is taken for a setting.
const MAX_SETTING: usize = 16;

/// A number that makes the advice for `--bound` a flag that can be pasted.
pub(super) const SOME_BOUND: usize = 1024;

pub(super) struct Causes {
    /// The names of the inputs that the value depends on.
    inputs: Vec<String>,
    /// Whether those look like shapes, axes or switches, and not like the model's data.
    are_settings: bool,
    /// The flags that would fix the open sizes that it depends on.
    sizes: BTreeSet<String>,
}

impl Causes {
    /// `inputs` are those of the function, by name.
    pub fn of(b: &Builder, value: Value, inputs: &[(&str, Value)]) -> Self {
        let graph = b.graph();
        let behind = graph.ancestors(&[value], |value| b.is_known(value));
        let inputs: Vec<_> = inputs.iter().filter(|(_, input)| behind.binary_search(input).is_ok()).collect();
        let all = |test: fn(&Op) -> bool| {
            let only_moves = |op: &Op| matches!(op, Op::Parameter | Op::View(_) | Op::Reshape(_) | Op::Concat { .. });
            behind.iter().all(|&value| only_moves(&graph[value].op) || test(&graph[value].op))
        };
        // Nobody sums a shape, and a float is a setting only where an operator takes it as it is.
        let is_arithmetic = all(|op| matches!(op, Op::Map(_) | Op::Gather | Op::Size(_)));
        let is_direct = all(|op| matches!(op, Op::Map(ScalarOp::Cast(_))));
        let is_setting = |input: Value| {
            let ty = &graph[input].ty;
            let is_small = ty.rank() <= 1 && ty.fixed().is_some_and(|ty| ty.len() <= MAX_SETTING);
            is_direct && !ty.shape.is_open() || is_small && is_arithmetic && !ty.element.is_float()
        };
        let variables: Vec<Variable> = behind.iter().flat_map(|&value| graph[value].op.variables()).collect();
        Self {
            are_settings: !inputs.is_empty() && inputs.iter().all(|&&(_, input)| is_setting(input)),
            inputs: inputs.iter().map(|(name, _)| (*name).to_owned()).collect(),
            sizes: variables.iter().filter_map(Variable::flag).map(str::to_owned).collect(),
        }
    }

    /// The error for an operator's input that must be known at compile time.
    pub fn not_constant(&self, name: &str) -> GraphError {
        GraphError::NotConstant(format!("its input {name:?} must be known at compile time, but {}", self.explanation()))
    }

    /// The error for a length that nothing limits.
    pub fn unbounded(&self, name: &str) -> GraphError {
        let bound = advice_to_bound();
        GraphError::NotConstant(match self.are_settings {
            true => format!("its input {name:?} decides a size, but {}, or {bound}", self.explanation()),
            false => format!("its input {name:?} is a length that the data decides, and nothing limits it: {bound}"),
        })
    }

    /// What the value does, as in "depends on ...", with the flags that would fix it if there are any.
    pub fn explanation(&self) -> String {
        let sizes = self.sizes.iter().cloned();
        match &self.inputs[..] {
            [] if self.sizes.is_empty() => "comes from a branch, a loop or a random operator".to_owned(),
            [] => format!("depends on an open size: fix that with {}", sizes.collect::<Vec<_>>().join(" ")),
            names if self.are_settings => {
                let flags = names.iter().map(|name| format!("--const {}=FILE", name.escape_debug())).chain(sizes);
                format!(
                    "depends on the data of a run-time input: fix that with {}",
                    flags.collect::<Vec<_>>().join(" ")
                )
            }
            [name, ..] => format!("depends on the data of the input {name:?}"),
        }
    }
}

pub(super) fn advice_to_bound() -> String {
    format!("give the greatest length to make room for, as in --bound {SOME_BOUND}")
}
