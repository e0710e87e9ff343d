//! The rule for a branch, taken at run time, whose results may be bounded. Detectors skip suppression in one when
//! there are no boxes.

use super::site::Site;
use crate::graph::{Builder, GraphError, Result, Value, ensure};
use crate::import::error::About;
use crate::import::onnx::proto::{GraphProto, NodeProto};
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::{ElementType, TensorType};

const SIDES: [&str; 2] = ["then_branch", "else_branch"];

/// The bounded axis of a result and the room along it, or nothing for a plain tensor.
type Layout = Option<(usize, usize)>;

/// Whether the condition is left to the run, and a side makes or reads a bounded tensor.
pub(super) fn is_concerned(site: &Site) -> Result<bool> {
    let condition = site.n.input(0)?;
    let is_bounded = |name: &String| matches!(site.importer.resolve(name, site.scope), Ok(Binding::Bounded(_)));
    let touches = |node: &NodeProto| {
        matches!(node.op_type.as_str(), "Compress" | "NonMaxSuppression" | "NonZero" | "Unique")
            || node.input.iter().any(is_bounded)
    };
    Ok(!site.b.is_constant(condition) && site.proto.subgraphs().any(|graph| graph.node.iter().any(touches)))
}

pub(super) fn branch(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let condition = site.b.reshape(site.n.input(0)?, &[])?;
    let side = |index: usize| {
        let graph: &GraphProto = site.n.attribute(SIDES[index])?;
        site.n.subgraph(graph, Vec::new()).about(|| SIDES[index].to_owned())
    };
    // The room that either side must leave depends on the other, so a first branch is built only to be measured.
    let mut then = Vec::new();
    let mut otherwise = Vec::new();
    let measure = |index, results: &mut Vec<Binding>| -> Result<_, GraphError> {
        *results = side(index)?;
        Ok(Vec::new())
    };
    let carrier = site.n.carrier();
    let before = carrier.values();
    b.branch(condition, || measure(0, &mut then), || measure(1, &mut otherwise))?;
    carrier.restore(&before);
    if !then.iter().chain(&otherwise).any(|result| matches!(result, Binding::Bounded(_))) {
        return site.apply(&[]);
    }
    site.n.check_all_read()?;
    ensure!(then.len() == otherwise.len(), "its branches give {} and {} outputs", then.len(), otherwise.len());
    let layouts = then.into_iter().zip(otherwise).map(|(x, y)| layout(b, [x, y])).collect::<Result<Vec<_>>>()?;
    let build = |index| -> Result<Vec<Value>> {
        let pairs = side(index)?.into_iter().zip(&layouts).map(|(result, &layout)| laid_out(b, result, layout));
        Ok(pairs.collect::<Result<Vec<_>>>()?.concat())
    };
    let values = carrier.branch(b, condition, || build(0), || build(1))?;
    let result = |(pair, layout): (&[Value], &Layout)| {
        layout.map_or(pair[0].into(), |(axis, _)| Binding::Bounded(Bounded { padded: pair[0], axis, count: pair[1] }))
    };
    Ok(values.chunks(2).zip(&layouts).map(result).collect())
}

/// A layout that holds the result of either side.
fn layout(b: &Builder, sides: [Binding; 2]) -> Result<Layout> {
    let mut bounded = None;
    let mut types = Vec::<TensorType>::new();
    for side in sides {
        types.push(b.ty(match side {
            Binding::Bounded(x) if bounded.replace(x.axis).is_some_and(|other| other != x.axis) => {
                return super::site::refuse_two_axes();
            }
            Binding::Bounded(x) => x.padded,
            other => other.tensor()?,
        }));
    }
    let x = &types[0];
    let y = &types[1];
    let is_alike = x.rank() == y.rank() && (0..x.rank()).all(|i| bounded == Some(i) || x.shape[i] == y.shape[i]);
    ensure!(is_alike && x.element == y.element, "an output is {x} in one branch and {y} in the other");
    Ok(bounded.map(|axis| (axis, x.shape[axis].max(y.shape[axis]))))
}

/// The padded tensor and the count of one side's `result`.
fn laid_out(b: &Builder, result: Binding, layout: Layout) -> Result<[Value; 2]> {
    let Some((axis, room)) = layout else { return Ok([result.tensor()?, b.scalar(ElementType::I64, 0)?]) };
    let x = match result {
        Binding::Bounded(x) => x,
        other => {
            let padded = other.tensor()?;
            Bounded { padded, axis, count: b.scalar(ElementType::I64, b.extent(padded, axis)? as i64)? }
        }
    };
    Ok([x.resized(b, room)?, x.count])
}
