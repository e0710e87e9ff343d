//! Loop and Scan.
//!
//! A loop becomes a loop of the graph if its body can be imported once for all passes. If it cannot, because shapes
//! or the lengths of sequences change from pass to pass, it is unrolled, which needs every condition at compile time.

use castnet_runtime_stub::abi::Status;

use super::prelude::*;
use super::region::{first_difference, flatten, known, single, stack, unflatten};
use crate::graph::{GraphError, Iteration, Op};
use crate::import::error::About;
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::{Binding, Bounded};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::general("Loop", 1, repeat).limits(
        "Scan outputs need a bound on the passes at compile time. A loop in which shapes change is unrolled, so its \
         conditions must be known at compile time, and it can have at most 1024 passes",
    ),
    Operator::general("Scan", 8, scan),
];

/// The most passes that are unrolled.
const MAX_UNROLLED: usize = 1024;
/// Exporters spell "no trip count" as the greatest integer of some width.
const ENDLESS: usize = i32::MAX as usize;

const RUN_TIME: &str = "its trip count or condition is only known at run time: fix the inputs behind them with --const";

/// What one pass gives.
struct Pass {
    proceed: Value,
    carried: Vec<Binding>,
    scanned: Vec<Value>,
}

impl Pass {
    /// Splits a body's `results` after the first `carried`.
    fn new(proceed: Value, mut results: Vec<Binding>, carried: usize) -> Result<Self> {
        ensure!(results.len() >= carried, "its body gives {} values, but must carry {carried}", results.len());
        let scanned = results.split_off(carried).into_iter().map(Binding::tensor).collect::<Result<_>>();
        Ok(Self { proceed, scanned: scanned.about(|| "a scan output".to_owned())?, carried: results })
    }
}

/// Imports a pass, given its number and the carried values.
type Body<'a> = &'a dyn Fn(Value, Vec<Binding>) -> Result<Pass>;

#[derive(Clone, Copy)]
struct Loop<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    /// The most passes, if that is known.
    limit: Option<usize>,
    /// Whether the first pass runs.
    proceed: Value,
    initial: &'a [Binding],
    body: Body<'a>,
}

/// The results of a loop of the graph.
struct Rolled {
    carried: Vec<Binding>,
    /// Each has an entry for every pass up to the limit, which is zero if the pass did not run.
    scanned: Vec<Value>,
    /// How many entries have a meaning, if there are scan outputs and that may not be all.
    count: Option<Value>,
}

impl Rolled {
    fn bindings(self) -> Vec<Binding> {
        let bind = |padded| match self.count {
            Some(count) => Binding::Bounded(Bounded { padded, axis: 0, count }),
            None => Binding::Tensor(padded),
        };
        self.carried.into_iter().chain(self.scanned.into_iter().map(bind)).collect()
    }
}

impl Loop<'_> {
    /// The last carried values, and then the scan outputs.
    fn import(self) -> Result<Vec<Binding>> {
        self.with_training(|this| this.in_best_form())
    }

    /// What `import` gives for this loop once it also carries a training step.
    fn with_training(self, import: impl FnOnce(Loop) -> Result<Vec<Binding>>) -> Result<Vec<Binding>> {
        let carrier = self.n.carrier();
        let with_statistics = |own: Vec<Binding>| [bindings(&carrier.values()), own].concat();
        let without_statistics = |mut all: Vec<Binding>| -> Result<_> {
            let own = all.split_off(carrier.values().len());
            carrier.restore(&flatten(&all)?);
            Ok(own)
        };
        let body = |number: Value, carried: Vec<Binding>| {
            let pass = carrier.pass(self.b, number, || (self.body)(number, without_statistics(carried)?))?;
            Ok(Pass { carried: with_statistics(pass.carried), ..pass })
        };
        without_statistics(import(Loop { initial: &with_statistics(self.initial.to_vec()), body: &body, ..self })?)
    }

    fn in_best_form(self) -> Result<Vec<Binding>> {
        let rolled = match self.rolled() {
            // Only unrolled results can be folded, and a loop over constants may well compute a shape.
            Ok(rolled) if self.is_constant(&rolled)? => {
                return match self.unrolled() {
                    Ok((carried, passes)) if !passes.is_empty() => Ok([carried, self.stacked(&passes)?].concat()),
                    Ok((carried, _)) if rolled.scanned.is_empty() => Ok(carried),
                    Ok(_) => self.rolled_exactly(0),
                    Err(_) => Ok(rolled.bindings()),
                };
            }
            Ok(rolled) if rolled.count.is_none() => return Ok(rolled.bindings()),
            other => other,
        };
        match (rolled, self.unrolled()) {
            // Unrolling has shown how many passes there are, which may be all that a loop of the graph lacked.
            (_, Ok((carried, passes))) => {
                self.rolled_exactly(passes.len()).or_else(|_| Ok([carried, self.stacked(&passes)?].concat()))
            }
            (Ok(rolled), Err(_)) => Ok(rolled.bindings()),
            (Err(rolled), Err(unrolled)) => Err(match unrolled {
                Obstacle::Loop(why) => why.within(format!("{rolled}; and the loop cannot be unrolled")),
                Obstacle::Body(error) => error,
            }),
        }
    }

    fn is_constant(self, rolled: &Rolled) -> Result<bool> {
        let results = [flatten(&rolled.carried)?, rolled.scanned.clone()].concat();
        let graph = self.b.graph();
        let mut reads_parameter = false;
        graph.ancestors(&results, |value| {
            reads_parameter |= graph[value].op == Op::Parameter;
            reads_parameter
        });
        Ok(!reads_parameter)
    }

    fn rolled(self) -> Result<Rolled> {
        let Self { b, n, initial, .. } = self;
        let start = flatten(initial)?;
        let mut is_counted = false;
        let mut values = b.repeat(self.limit.unwrap_or(i64::MAX as usize), self.proceed, &start, |number, carried| {
            let Pass { proceed, carried, scanned: mut stacked } = (self.body)(number, unflatten(initial, carried))?;
            if let Some((position, before, after)) = first_difference(b, initial, &carried) {
                bail!("its carried value {position} changes from {before} to {after}");
            }
            if !stacked.is_empty() {
                ensure!(
                    self.limit.is_some_and(|limit| limit < ENDLESS),
                    NotConstant,
                    "its scan outputs need a bound on the number of passes: give it a constant trip count, which the \
                     condition may cut short, or fix the input that holds the count with --const"
                );
                is_counted = known(n, self.proceed)? != Some(1) || known(n, proceed)? != Some(1);
            }
            if is_counted {
                stacked.push(b.scalar(ElementType::I64, 1)?);
            }
            Ok(Iteration { proceed, carried: flatten(&carried)?, stacked })
        })?;
        let count = values.pop_if(|_| is_counted).map(|ones| b.reduce(ReduceOp::Sum, ones, &[0])).transpose()?;
        Ok(Rolled { carried: unflatten(initial, &values), scanned: values.split_off(start.len()), count })
    }

    fn rolled_exactly(self, passes: usize) -> Result<Vec<Binding>> {
        let proceed = self.b.scalar(ElementType::Bool, 1)?;
        let body = |number, carried| Ok(Pass { proceed, ..(self.body)(number, carried)? });
        Ok(Loop { limit: Some(passes), proceed, body: &body, ..self }.rolled()?.bindings())
    }

    /// The last carried values, and what each pass scanned.
    fn unrolled(self) -> Result<(Vec<Binding>, Vec<Vec<Value>>), Obstacle> {
        let mut proceed = self.proceed;
        let mut carried = self.initial.to_vec();
        let mut passes = Vec::new();
        while Some(passes.len()) != self.limit {
            match known(self.n, proceed)? {
                Some(0) => break,
                Some(_) if passes.len() < MAX_UNROLLED => {}
                Some(_) => {
                    return Err(Obstacle::Loop(GraphError::Limit(format!(
                        "it passes the limit of {MAX_UNROLLED} passes"
                    ))));
                }
                None => return Err(Obstacle::Loop(GraphError::NotConstant(RUN_TIME.into()))),
            }
            let pass = (self.body)(self.b.scalar(ElementType::I64, passes.len() as i64)?, carried)?;
            proceed = pass.proceed;
            carried = pass.carried;
            passes.push(pass.scanned);
        }
        Ok((carried, passes))
    }

    fn stacked(self, passes: &[Vec<Value>]) -> Result<Vec<Binding>> {
        let output = |position: usize| {
            let parts: Vec<Value> = passes.iter().map(|scanned| scanned[position]).collect();
            stack(self.b, &parts, 0).map(Binding::from).about(|| format!("its scan output {position}"))
        };
        (0..passes.first().map_or(0, Vec::len)).map(output).collect()
    }
}

/// Why a loop was not unrolled.
enum Obstacle {
    Loop(GraphError),
    Body(GraphError),
}

impl From<GraphError> for Obstacle {
    fn from(error: GraphError) -> Self {
        Self::Body(error)
    }
}

fn repeat(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let graph: &GraphProto = n.attribute("body")?;
    let scalar = |index, element, what| n.optional_input(index)?.map(|x| single(b, x, element, what)).transpose();
    let trips = scalar(0, ElementType::I64, "trip count")?;
    let yes = b.scalar(ElementType::Bool, 1)?;
    let condition = scalar(1, ElementType::Bool, "condition")?.unwrap_or(yes);
    let limit = trips.map(|trips| known(n, trips)).transpose()?.flatten().map(|trips| trips.max(0) as usize);
    let may_run = |number: Value, condition: Value| match trips {
        Some(trips) if limit.is_none() => b.and(condition, b.less(number, trips)?),
        _ => Ok(condition),
    };
    let as_declared = |position: usize, scalar: Value| {
        let shape = graph.input.get(position).and_then(|input| input.tensor_type()?.shape.as_ref());
        b.reshape(scalar, &vec![1; shape.map_or(0, |shape| shape.dim.len())]).map(Binding::from)
    };
    let initial = (2..n.input_count()).map(|index| n.binding(index)).collect::<Result<Vec<_>>>()?;
    // Some exporters carry weights and shapes through a loop, which would hide that they are constants.
    let invariant: Vec<usize> = (0..initial.len()).filter(|&position| is_handed_on(graph, position)).collect();
    let restore = |mut carried: Vec<Binding>| {
        invariant.iter().for_each(|&position| carried.insert(position, initial[position].clone()));
        carried
    };
    let changing = |all: Vec<Binding>| -> Vec<Binding> {
        all.into_iter().enumerate().filter(|(position, _)| !invariant.contains(position)).map(|(_, x)| x).collect()
    };
    let body = |number: Value, carried: Vec<Binding>| {
        let carried = restore(carried);
        let mut results = n.subgraph(graph, [vec![as_declared(0, number)?, as_declared(1, yes)?], carried].concat())?;
        ensure!(!results.is_empty(), "its body gives no condition");
        // As in ONNX Runtime, the body's condition counts even if the node has none to start with.
        let condition = single(b, results.remove(0).tensor()?, ElementType::Bool, "body's condition")?;
        let mut pass = Pass::new(may_run(b.add(number, 1)?, condition)?, results, initial.len())?;
        pass.scanned.truncate(n.output_count().saturating_sub(initial.len()));
        Ok(Pass { carried: changing(pass.carried), ..pass })
    };
    let proceed = may_run(b.scalar(ElementType::I64, 0)?, condition)?;
    Loop { b, n, limit, proceed, initial: &changing(initial.clone()), body: &body }.import().map(restore)
}

/// Whether a Loop's body gives back its carried value `position` as it got it.
fn is_handed_on(body: &GraphProto, position: usize) -> bool {
    let (Some(input), Some(output)) = (body.input.get(2 + position), body.output.get(1 + position)) else {
        return false;
    };
    let copies = body.node.iter().rev().filter(|node| node.op_type == "Identity" && node.domain.is_empty());
    let source = copies.fold(&output.name, |name, copy| match (&copy.input[..], &copy.output[..]) {
        ([from], [to]) if to == name => from,
        _ => name,
    });
    *source == input.name
}

fn scan(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let graph: &GraphProto = n.attribute("body")?;
    let inputs = (usize::from(n.opset < 9)..n.input_count()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    let count: usize = n.attribute("num_scan_inputs")?;
    ensure!((1..=inputs.len()).contains(&count), "it cannot scan {count} of {} inputs", inputs.len());
    let (states, sequences) = inputs.split_at(inputs.len() - count);
    if n.opset < 9 {
        return scan_batch(b, n, graph, states, sequences);
    }

    let axes = one_each(n, "scan_input_axes", count)?;
    let reversed = directions(n, "scan_input_directions", count)?;
    let in_order = |index: usize| {
        let x = b.move_axis(sequences[index], axis(axes[index], b.rank(sequences[index]))?, 0)?;
        if reversed[index] { b.reverse(x, 0) } else { Ok(x) }
    };
    let sequences = (0..count).map(in_order).collect::<Result<Vec<_>>>()?;
    let initial = bindings(states);
    let proceed = b.scalar(ElementType::Bool, 1)?;
    let body = |number: Value, carried: Vec<Binding>| {
        let inputs = [carried, bindings(&entries(b, &sequences, number)?)].concat();
        Pass::new(proceed, n.subgraph(graph, inputs)?, states.len())
    };
    let limit = Some(common_extent(b, &sequences, 0)?);
    let mut results = Loop { b, n, limit, proceed, initial: &initial, body: &body }.import()?;

    let count = graph.output.len().saturating_sub(states.len());
    let axes = one_each(n, "scan_output_axes", count)?;
    let reversed = directions(n, "scan_output_directions", count)?;
    for (index, result) in results.iter_mut().skip(states.len()).enumerate() {
        let y = result.clone().tensor()?;
        let y = if reversed[index] { b.reverse(y, 0)? } else { y };
        *result = b.move_axis(y, 0, axis(axes[index], b.rank(y))?)?.into();
    }
    Ok(results)
}

/// Scan at opset 8, where every tensor has a batch axis, and each entry of the batch may have its own length.
fn scan_batch(
    b: &Builder,
    n: &Node,
    graph: &GraphProto,
    states: &[Value],
    sequences: &[Value],
) -> Result<Vec<Binding>> {
    let reversed = directions(n, "directions", sequences.len())?;
    let longest = common_extent(b, sequences, 1)?;
    let batch = common_extent(b, &[states, sequences].concat(), 0)?;
    let ty = TensorType::new(ElementType::I64, [batch]);
    let lengths = n.optional_input(0)?.map_or_else(|| b.full(&ty, longest as i64), Ok)?;
    ensure!(b.ty(lengths) == ty, "its sequence lengths must be {ty}, not {}", b.ty(lengths));
    let in_range = b.and(b.less_equal(0, lengths)?, b.less_equal(lengths, longest as i64)?)?;
    let lengths = b.check(in_range, Status::IndexOutOfRange, lengths)?;

    let yes = b.scalar(ElementType::Bool, 1)?;
    let carrier = n.carrier();
    let results = b.repeat(batch, yes, &carrier.values(), |row, statistics| -> Result<Iteration> {
        carrier.restore(statistics);
        let length = entry(b, lengths, row)?;
        let sequences = entries(b, sequences, row)?;
        let body = |number: Value, mut inputs: Vec<Binding>| {
            let next = b.add(number, 1)?;
            for (&sequence, &reversed) in sequences.iter().zip(&reversed) {
                inputs.push(entry(b, sequence, if reversed { b.sub(length, next)? } else { number })?.into());
            }
            Pass::new(b.less(next, length)?, n.subgraph(graph, inputs)?, states.len())
        };
        let initial = bindings(&entries(b, states, row)?);
        let proceed = b.less(0, length)?;
        let inner = Loop { b, n, limit: Some(longest), proceed, initial: &initial, body: &body };
        let padded = |this: Loop| Ok(Rolled { count: None, ..this.rolled()? }.bindings());
        let stacked = flatten(&carrier.pass(b, row, || inner.with_training(padded))?)?;
        Ok(Iteration { proceed: yes, carried: carrier.values(), stacked })
    })?;
    Ok(bindings(carrier.restore(&results)))
}

fn bindings(values: &[Value]) -> Vec<Binding> {
    values.iter().copied().map(Binding::from).collect()
}

/// The entry `index` along the first axis of `x`. A loop of no passes still needs one, for its type.
fn entry(b: &Builder, x: Value, index: Value) -> Result<Value> {
    match b.extent(x, 0)? {
        0 => b.full(&TensorType::new(b.element(x), &b.shape(x)[1..]), 0),
        _ => b.take(x, 0, index),
    }
}

fn entries(b: &Builder, tensors: &[Value], index: Value) -> Result<Vec<Value>> {
    tensors.iter().map(|&x| entry(b, x, index)).collect()
}

/// The extent that one or more `tensors` share along `axis`.
fn common_extent(b: &Builder, tensors: &[Value], axis: usize) -> Result<usize> {
    let extents = tensors.iter().map(|&x| b.extent(x, axis)).collect::<Result<Vec<_>>>()?;
    ensure!(extents.iter().all(|&extent| extent == extents[0]), "its inputs differ in length: {extents:?}");
    Ok(extents[0])
}

/// An attribute that has a number, by default 0, for each of `count` tensors.
fn one_each(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let numbers: Vec<i64> = n.attribute_or(name, vec![0; count])?;
    ensure!(numbers.len() == count, "the attribute {name:?} must have {count} entries, but is {numbers:?}");
    Ok(numbers)
}

/// Whether each of `count` tensors is in reverse order.
fn directions(n: &Node, name: &str, count: usize) -> Result<Vec<bool>> {
    let numbers = one_each(n, name, count)?;
    ensure!(numbers.iter().all(|number| (0..=1).contains(number)), "the attribute {name:?} must hold only 0 and 1");
    Ok(numbers.into_iter().map(|number| number == 1).collect())
}
