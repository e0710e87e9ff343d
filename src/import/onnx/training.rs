//! What changes as the nodes of a training step are imported: the seed of dropout, and the running statistics.
//!
//! A model is imported twice for training. The first time, for inference, finds the statistics, so that the second can
//! carry them through branches and loops.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::proto::{NodeProto, canonical_domain};
use crate::graph::{Builder, Literal, Op, Result, ScalarOp, Value};

/// Which form to give the operators that act differently in training.
pub(super) enum Phase<'a> {
    /// The one that each node asks for.
    AsStored,
    Inference(&'a Findings),
    Training(&'a Step),
}

/// The roles of initializers.
#[derive(Default)]
pub(super) struct Findings {
    pub statistics: RefCell<BTreeMap<Arc<str>, Value>>,
    pub parameters: RefCell<BTreeSet<Arc<str>>>,
}

/// The inputs of a node that hold what it learns, whatever their size and their values.
pub(super) fn parameter_inputs(node: &NodeProto) -> impl Iterator<Item = &String> {
    let domain = canonical_domain(&node.domain);
    let positions: &[usize] = match node.op_type.as_str() {
        name if domain == "com.microsoft" => match name {
            "FusedConv" | "GroupNorm" | "NhwcConv" | "SkipGroupNorm" => &[1, 2],
            "SkipLayerNormalization" => &[2, 3],
            "SkipSimplifiedLayerNormalization" => &[2],
            "EmbedLayerNormalization" => &[5, 6],
            _ => &[],
        },
        _ if !domain.is_empty() => &[],
        "PRelu" | "RMSNormalization" | "SimplifiedLayerNormalization" => &[1],
        "BatchNormalization" | "GroupNormalization" | "InstanceNormalization" | "LayerNormalization" => &[1, 2],
        "Conv" | "ConvTranspose" => &[1, 2],
        "GRU" | "RNN" => &[1, 2, 3],
        "LSTM" => &[1, 2, 3, 7],
        _ => &[],
    };
    positions.iter().filter_map(|&position| node.input.get(position))
}

/// The name and the value of the initializer that `value` is, but for its float type and for the nodes that `passes`.
pub(super) fn initializer(b: &Builder, mut value: Value, passes: fn(&Op) -> bool) -> Option<(Arc<str>, Value)> {
    let graph = b.graph();
    while graph[value].ty.element.is_float() {
        match &graph[value].op {
            Op::Constant(Literal { name, .. }) => return name.clone().zip(Some(value)),
            op if matches!(op, Op::Map(ScalarOp::Cast(_))) || passes(op) => value = graph[value].inputs[0],
            _ => break,
        }
    }
    None
}

pub(super) struct Step {
    /// An `i64` scalar, which differs from step to step and from pass to pass.
    seed: Cell<Value>,
    statistics: BTreeMap<Arc<str>, Running>,
}

/// A statistic that has become `stored * kept + added`. The initializer thus stays out of branches and loops, where it
/// would pass for a weight.
struct Running {
    stored: Value,
    kept: Cell<Value>,
    added: Cell<Value>,
}

impl Step {
    pub fn new(b: &Builder, seed: Value, findings: &Findings) -> Result<Self> {
        let mut statistics = BTreeMap::new();
        for (name, stored) in findings.statistics.take() {
            let stored = b.widen(stored)?;
            let kept = b.scalar(b.element(stored), 1)?.into();
            statistics.insert(name, Running { stored, kept, added: b.full(b.ty(stored), 0)?.into() });
        }
        Ok(Self { seed: seed.into(), statistics })
    }

    pub fn seed(&self) -> Value {
        self.seed.get()
    }

    /// Moves the statistic `name` toward that of a batch.
    pub fn update(&self, b: &Builder, name: &str, batch: Value, momentum: f32) -> Result<()> {
        let Some(Running { stored, kept, added }) = self.statistics.get(name) else { return Ok(()) };
        let share = b.mul(b.cast(batch, b.element(*stored))?, 1.0 - momentum)?;
        kept.set(b.mul(kept.get(), momentum)?);
        added.set(b.add(b.mul(added.get(), momentum)?, share)?);
        Ok(())
    }

    /// The value of each statistic after the step.
    pub fn updates(&self, b: &Builder) -> Result<Vec<(Arc<str>, Value)>> {
        let value = |Running { stored, kept, added }: &Running| b.add(b.mul(*stored, kept.get())?, added.get());
        self.statistics.iter().map(|(name, running)| Ok((name.clone(), value(running)?))).collect()
    }
}

/// Takes a step into the subgraphs of one node. Outside training it does nothing.
#[derive(Clone, Copy)]
pub(super) struct Carrier<'a> {
    step: Option<&'a Step>,
    has_statistics: bool,
}

impl<'a> Carrier<'a> {
    pub fn new(phase: &Phase<'a>, node: &NodeProto) -> Self {
        fn holds_normalization(node: &NodeProto) -> bool {
            let mut inner = node.subgraphs().flat_map(|graph| &graph.node);
            inner.any(|node| node.op_type == "BatchNormalization" || holds_normalization(node))
        }
        let step = if let Phase::Training(step) = *phase { Some(step) } else { None };
        Self { step, has_statistics: step.is_some() && holds_normalization(node) }
    }

    fn cells(self) -> impl Iterator<Item = &'a Cell<Value>> {
        let statistics =
            self.step.filter(|_| self.has_statistics).into_iter().flat_map(|step| step.statistics.values());
        statistics.flat_map(|running| [&running.kept, &running.added])
    }

    /// What a branch must give, or a loop carry, before its own values.
    pub fn values(self) -> Vec<Value> {
        self.cells().map(Cell::get).collect()
    }

    /// Takes such [values](Self::values) from the start of a list, and returns the rest.
    pub fn restore(self, values: &[Value]) -> &[Value] {
        let (own, rest) = values.split_at(self.cells().count());
        self.cells().zip(own).for_each(|(cell, &value)| cell.set(value));
        rest
    }

    /// [`Builder::branch`], after which the statistics are those of the side that ran.
    pub fn branch(
        self,
        b: &Builder,
        condition: Value,
        then: impl FnOnce() -> Result<Vec<Value>>,
        otherwise: impl FnOnce() -> Result<Vec<Value>>,
        fit: impl Fn(&[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let before = self.values();
        let finish = |results: Vec<Value>| {
            let after = self.values();
            self.restore(&before);
            [after, results].concat()
        };
        let results = b.fitted_branch(condition, || then().map(finish), || otherwise().map(finish), fit)?;
        Ok(self.restore(&results).to_vec())
    }

    /// Imports the pass with this `number`, which draws noise of its own.
    pub fn pass<T>(self, b: &Builder, number: Value, import: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(Step { seed, .. }) = self.step else { return import() };
        let outer = seed.replace(b.seed_of_pass(seed.get(), number)?);
        let result = import();
        seed.set(outer);
        result
    }
}
