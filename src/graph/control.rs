//! Builder methods for branches and loops.
//!
//! A region is built in the same builder as the code around it, so it can simply use outer values. Closing it
//! copies its nodes into a graph of their own, in which each outer value that it used has become a parameter.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Builder, GraphError, Loop, Op, Result, Value};
use crate::tensor::{ElementType, TensorType};

/// What one pass through a loop's body gives.
#[derive(Clone, Debug)]
pub struct Iteration {
    /// A `bool` scalar: whether to go on.
    pub proceed: Value,
    /// The values that the next pass starts from.
    pub carried: Vec<Value>,
    /// Values to keep from every pass.
    pub stacked: Vec<Value>,
}

impl Builder {
    /// The results of `then` if the `bool` scalar `condition` is true, and else those of `otherwise`.
    /// Only the chosen side runs.
    pub fn branch<E: From<GraphError>>(
        &self,
        condition: Value,
        then: impl FnOnce() -> Result<Vec<Value>, E>,
        otherwise: impl FnOnce() -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        let start = self.graph().len();
        let (then, otherwise) = (self.in_region(then)?, self.in_region(otherwise)?);
        let captured = self.captured(start, &[&then[..], &otherwise].concat());
        let close = |results: &[Value]| self.extract(&captured, results).map(Arc::new);
        let op = Op::If { then: close(&then)?, otherwise: close(&otherwise)? };
        Ok(self.results(op, &[&[condition], &captured[..]].concat(), then.len())?)
    }

    /// Runs `body` while `proceed` is true, at most `limit` times.
    ///
    /// `body` gets the `i64` number of the pass and the carried values, which start as `initial`. The results are the
    /// last carried values, then each stacked value with a new first axis of extent `limit`, which is zero from the
    /// first pass that did not run.
    pub fn repeat<E: From<GraphError>>(
        &self,
        limit: usize,
        proceed: Value,
        initial: &[Value],
        body: impl FnOnce(Value, &[Value]) -> Result<Iteration, E>,
    ) -> Result<Vec<Value>, E> {
        let start = self.graph().len();
        let types = [TensorType::new(ElementType::I64, [])].into_iter().chain(initial.iter().map(|&x| self.ty(x)));
        let parameters = types.map(|ty| self.parameter(ty)).collect::<Result<Vec<_>>>()?;
        let pass = self.in_region(|| body(parameters[0], &parameters[1..]))?;
        super::ensure!(pass.carried.len() == initial.len(), "a loop must carry as many values as it starts with");
        let results = [&[pass.proceed], &pass.carried[..], &pass.stacked].concat();
        let captured = self.captured(start, &results);
        let body = Arc::new(self.extract(&[parameters, captured.clone()].concat(), &results)?);
        let op = Op::Loop(Loop { body, carried: initial.len(), limit });
        Ok(self.results(op, &[&[proceed], initial, &captured].concat(), results.len() - 1)?)
    }

    /// The values from before `start` that `results` need. Constants and movements are free, so they are copied into
    /// the region instead, where its kernels can see through them.
    fn captured(&self, start: usize, results: &[Value]) -> Vec<Value> {
        let graph = self.graph();
        let mut captured = BTreeSet::new();
        graph.ancestors(results, |value| {
            let node = &graph[value];
            let is_free = node.op.is_movement(node.inputs.len()) || matches!(node.op, Op::Constant(_) | Op::Iota(_));
            let is_captured = value.index() < start && !is_free;
            if is_captured {
                captured.insert(value);
            }
            is_captured
        });
        captured.into_iter().collect()
    }

    fn results(&self, op: Op, inputs: &[Value], count: usize) -> Result<Vec<Value>> {
        let token = self.push(op, inputs)?;
        (0..count).map(|position| self.push(Op::Result(position), &[token])).collect()
    }
}
