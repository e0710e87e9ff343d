//! Builder methods for branches and loops.
//!
//! A region is built in the same builder as the code around it, so it can simply use outer values. Closing it
//! copies its nodes into a graph of their own, in which each outer value that it used has become a parameter.
//! Narrow floats leave a branch unrounded if they were so, and pass from one iteration to the next as `f32`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::typing::{check_types, types};
use super::{Builder, Graph, GraphError, Loop, Op, Requirement, Result, Value, ValueType, View, ensure};
use crate::size::Size;
use crate::tensor::ElementType;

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

/// An axis of a branch's result whose length depends on the side that runs.
struct Varying {
    result: usize,
    axis: usize,
    range: RangeInclusive<i64>,
}

impl Builder {
    /// The results of `then` if the `bool` scalar `condition` is true, and else those of `otherwise`.
    /// Only the chosen side runs. Where the sides give different extents, the data decides that of the result.
    pub fn branch<E: From<GraphError>>(
        &self,
        condition: Value,
        then: impl FnOnce() -> Result<Vec<Value>, E>,
        otherwise: impl FnOnce() -> Result<Vec<Value>, E>,
    ) -> Result<Vec<Value>, E> {
        self.fitted_branch(condition, then, otherwise, |own, _| Ok(own.to_vec()))
    }

    /// The same, where each side ends with `fit`, which has its results and those of the other side.
    pub(crate) fn fitted_branch<E: From<GraphError>>(
        &self,
        condition: Value,
        then: impl FnOnce() -> Result<Vec<Value>, E>,
        otherwise: impl FnOnce() -> Result<Vec<Value>, E>,
        fit: impl Fn(&[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>, E> {
        let start = self.graph().len();
        let (first, first_needs) = self.in_region(then);
        let first = first?;
        let (second, second_needs) = self.in_region(otherwise);
        let second = second?;
        let fitted = |own: &[Value], other: &[Value], needs: Vec<Requirement>| {
            let (results, more) = self.in_region(|| fit(own, other));
            results.map(|results| (results, [needs, more].concat()))
        };
        let (then, first_needs) = fitted(&first, &second, first_needs)?;
        let (otherwise, second_needs) = fitted(&second, &first, second_needs)?;
        let varying = self.varying_axes(&then, &otherwise, start);
        let side = |results: &[Value]| self.in_region(|| self.in_rooms(results, &varying)).0;
        let sides = [side(&then)?, side(&otherwise)?];
        self.check_alike("the second branch's results", &sides[1], &sides[0])?;
        let is_unrounded = |position: usize| sides.iter().any(|side| self.unrounded(side[position]).is_some());
        let widened = |(position, &x): (usize, &Value)| if is_unrounded(position) { self.widen(x) } else { Ok(x) };
        let wide = |results: &[Value]| {
            self.in_region(|| results.iter().enumerate().map(widened).collect::<Result<Vec<_>>>()).0
        };
        let wide = [wide(&sides[0])?, wide(&sides[1])?];
        let captured = self.captured(start, &wide.concat(), &[&first_needs[..], &second_needs].concat());
        let op = Op::If {
            then: self.close(start, &captured, &wide[0], first_needs)?,
            otherwise: self.close(start, &captured, &wide[1], second_needs)?,
        };
        let mut results = self.results(op, &[&[condition], &captured[..]].concat(), wide[0].len())?;
        for (Varying { result, axis, range }, length) in varying.into_iter().zip(results.split_off(then.len())) {
            results[result] = self.slice(results[result], axis, Size::from(0)..self.define_size(length, range)?)?;
        }
        Ok(self.narrowed_like(&results, &then)?)
    }

    /// The axes along which two sides differ, or have a length that is defined from the node `start` on.
    fn varying_axes(&self, then: &[Value], otherwise: &[Value], start: usize) -> Vec<Varying> {
        let mut varying = Vec::new();
        for (result, (&one, &other)) in then.iter().zip(otherwise).enumerate() {
            for (axis, (one, other)) in self.shape(one).into_iter().zip(self.shape(other)).enumerate() {
                if one != other || self.graph().definitions_behind(&one).any(|definition| definition.index() >= start) {
                    varying.push(Varying {
                        result,
                        axis,
                        range: one.least().min(other.least())..=one.most().max(other.most()),
                    });
                }
            }
        }
        varying
    }

    /// `results`, each padded to its room along the axes `varying`, and then the length of each of those.
    fn in_rooms(&self, results: &[Value], varying: &[Varying]) -> Result<Vec<Value>> {
        let mut results = results.to_vec();
        for Varying { result, axis, range } in varying {
            let mut view = View::identity(self.shape(results[*result]));
            let length = std::mem::replace(&mut view.shape[*axis], (*range.end()).into());
            results[*result] = self.view_or(results[*result], view, 0)?;
            results.push(self.size_value(length)?);
        }
        Ok(results)
    }

    /// Runs `body` while `proceed` is true, at most `limit` times.
    ///
    /// `body` gets the `i64` number of the pass and the carried values, which start as `initial`. The results are the
    /// last carried values, then each stacked value with a new first axis of extent `limit`, which is zero from the
    /// first pass that did not run.
    pub fn repeat<E: From<GraphError>>(
        &self,
        limit: impl Into<Size>,
        proceed: Value,
        initial: &[Value],
        body: impl FnOnce(Value, &[Value]) -> Result<Iteration, E>,
    ) -> Result<Vec<Value>, E> {
        let wide = self.with_wide_floats(initial)?;
        let start = self.graph().len();
        let types = [ValueType::scalar(ElementType::I64)].into_iter().chain(wide.iter().map(|&x| self.ty(x)));
        let parameters = types.map(|ty| self.parameter(ty)).collect::<Result<Vec<_>>>()?;
        let carried = self.narrowed_like(&parameters[1..], initial)?;
        let (pass, needs) = self.in_region(|| -> Result<_, E> {
            let pass = self.in_pass(parameters[0], || body(parameters[0], &carried))?;
            Ok(Iteration { carried: self.carried_like(&pass.carried, initial)?, ..pass })
        });
        let pass = pass?;
        self.check_alike("the values that the loop carries", &pass.carried, initial)?;
        let given = [pass.carried, pass.stacked].concat();
        let results = [vec![pass.proceed], self.in_region(|| self.with_wide_floats(&given)).0?].concat();
        let captured = self.captured(start, &results, &needs);
        let body = self.close(start, &[parameters, captured.clone()].concat(), &results, needs)?;
        let op = Op::Loop(Loop { body, carried: initial.len(), limit: limit.into() });
        let results = self.results(op, &[&[proceed], &wide[..], &captured].concat(), given.len())?;
        Ok(self.narrowed_like(&results, &given)?)
    }

    /// What a pass gives to the next, under the open shapes that the loop started with.
    fn carried_like(&self, carried: &[Value], initial: &[Value]) -> Result<Vec<Value>> {
        ensure!(carried.len() == initial.len(), "a loop must carry as many values as it starts with");
        let like = |(&x, &first): (&Value, &Value)| {
            let (ty, before) = (self.ty(x), self.ty(first));
            if !ty.shape.is_open() && !before.shape.is_open() {
                return Ok(x);
            }
            self.conform(x, &before.shape, || format!("a value that the loop carries changes from {before} to {ty}"))
        };
        carried.iter().zip(initial).map(like).collect()
    }

    /// Compares types while they are still narrow.
    fn check_alike(&self, what: &str, found: &[Value], expected: &[Value]) -> Result<()> {
        let graph = self.graph();
        check_types(what, &types(&graph, found), &types(&graph, expected))
    }

    /// The values from before `start` that `results` need. Constants and movements are free, so they are copied into
    /// the region instead, where its kernels can see through them.
    fn captured(&self, start: usize, results: &[Value], requirements: &[Requirement]) -> Vec<Value> {
        let graph = self.graph();
        let mut captured = BTreeSet::new();
        graph.ancestors(&graph.roots(results, requirements), |value| {
            if graph.is_defined_before(value, start) {
                return true;
            }
            let node = &graph[value];
            let is_free = node.op.is_movement(node.inputs.len())
                || matches!(node.op, Op::Constant(_) | Op::Iota(_) | Op::Size(_));
            let is_captured = value.index() < start && !is_free;
            if is_captured {
                captured.insert(value);
            }
            is_captured
        });
        captured.into_iter().collect()
    }

    fn close(
        &self,
        start: usize,
        parameters: &[Value],
        results: &[Value],
        requirements: Vec<Requirement>,
    ) -> Result<Arc<Graph>> {
        self.graph().extract(parameters, results, requirements, start).map(Arc::new)
    }

    fn results(&self, op: Op, inputs: &[Value], count: usize) -> Result<Vec<Value>> {
        let token = self.push(op, inputs)?;
        (0..count).map(|position| self.push(Op::Result(position), &[token])).collect()
    }
}
