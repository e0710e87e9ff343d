//! Builder methods for branches and loops.
//!
//! A region is built in the same builder as the code around it, so it can simply use outer values. Closing it
//! copies its nodes into a graph of their own, in which each outer value that it used has become a parameter.
//! Narrow floats leave a region, and pass from one iteration to the next, as `f32`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::typing::{check_types, types};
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
        let then = self.in_region(then)?;
        let otherwise = self.in_region(otherwise)?;
        self.check_alike("the second branch's results", &otherwise, &then)?;
        let wide = |results: &[Value]| self.in_region(|| self.with_wide_floats(results));
        let sides = [wide(&then)?, wide(&otherwise)?];
        let captured = self.captured(start, &sides.concat());
        let close = |results: &[Value]| self.extract(&captured, results).map(Arc::new);
        let op = Op::If { then: close(&sides[0])?, otherwise: close(&sides[1])? };
        let results = self.results(op, &[&[condition], &captured[..]].concat(), then.len())?;
        Ok(self.narrowed_like(&results, &then)?)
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
        let wide = self.with_wide_floats(initial)?;
        let start = self.graph().len();
        let types = [TensorType::new(ElementType::I64, [])].into_iter().chain(wide.iter().map(|&x| self.ty(x)));
        let parameters = types.map(|ty| self.parameter(ty)).collect::<Result<Vec<_>>>()?;
        let carried = self.narrowed_like(&parameters[1..], initial)?;
        let pass = self.in_region(|| body(parameters[0], &carried))?;
        super::ensure!(pass.carried.len() == initial.len(), "a loop must carry as many values as it starts with");
        self.check_alike("the values that the loop carries", &pass.carried, initial)?;
        let given = [pass.carried, pass.stacked].concat();
        let results = [vec![pass.proceed], self.in_region(|| self.with_wide_floats(&given))?].concat();
        let captured = self.captured(start, &results);
        let body = Arc::new(self.extract(&[parameters, captured.clone()].concat(), &results)?);
        let op = Op::Loop(Loop { body, carried: initial.len(), limit });
        let results = self.results(op, &[&[proceed], &wide[..], &captured].concat(), given.len())?;
        Ok(self.narrowed_like(&results, &given)?)
    }

    /// Compares types while they are still narrow.
    fn check_alike(&self, what: &str, found: &[Value], expected: &[Value]) -> Result<()> {
        let graph = self.graph();
        check_types(what, &types(&graph, found), &types(&graph, expected))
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
