//! What Loop and Scan share: the choice of a form for their passes.
//!
//! A loop becomes a loop of the graph if its body can be imported once for all passes. If shapes or the lengths of
//! sequences change from pass to pass, it is unrolled, which needs every condition at compile time. Failing that, the
//! values that change are [carried in room](super::growth) for their greatest size.

use super::growth::Growth;
use super::prelude::*;
use super::region::{first_difference, flatten, known, stack, unflatten};
use crate::Status;
use crate::graph::{GraphError, Iteration, Op};
use crate::import::causes::advice_to_bound;
use crate::import::error::About;
use crate::import::onnx::scope::Binding;

/// The most passes that are unrolled.
const MAX_UNROLLED: usize = 1024;

/// The most sizes that the data may decide in them.
const MAX_DECIDED: usize = 16;

/// How often a body is imported to find all the axes that change.
const MAX_ROUNDS: usize = 4;

/// What one pass gives.
pub(super) struct Pass {
    pub proceed: Value,
    pub carried: Vec<Binding>,
    pub scanned: Vec<Value>,
}

impl Pass {
    /// Splits a body's `results` after the first `carried`.
    pub fn new(proceed: Value, mut results: Vec<Binding>, carried: usize) -> Result<Self> {
        ensure!(results.len() >= carried, "its body gives {} values, but must carry {carried}", results.len());
        let scanned = results.split_off(carried).into_iter().map(Binding::tensor).collect::<Result<_>>();
        Ok(Self { proceed, scanned: scanned.about(|| "a scan output".to_owned())?, carried: results })
    }
}

/// Imports a pass, given its number and the carried values.
pub(super) type Body<'a> = &'a dyn Fn(Value, Vec<Binding>) -> Result<Pass>;

#[derive(Clone, Copy)]
pub(super) struct Loop<'a> {
    pub b: &'a Builder,
    pub n: &'a Node<'a>,
    /// The trip count, unless the data decides it.
    pub limit: Option<&'a Size>,
    /// The most passes that results have room for. A run that needs more stops.
    pub room: Option<usize>,
    pub has_scan_outputs: bool,
    /// Whether the first pass runs.
    pub proceed: Value,
    pub initial: &'a [Binding],
    pub body: Body<'a>,
}

/// The results of a loop of the graph.
struct Rolled {
    carried: Vec<Binding>,
    /// Each has an entry for every pass up to the limit, which is zero if the pass did not run.
    scanned: Vec<Value>,
    /// How many entries have a meaning, if there are scan outputs and that may not be all.
    count: Option<Value>,
}

impl Loop<'_> {
    /// The last carried values, and then the scan outputs.
    pub fn import(self) -> Result<Vec<Binding>> {
        self.with_training(|this| this.in_best_form())
    }

    /// The same, with zeros in the scan outputs for each pass up to the limit that does not run.
    pub fn import_padded(self) -> Result<Vec<Binding>> {
        self.with_training(|this| this.results(Rolled { count: None, ..this.rolled(&mut Growth::default())? }))
    }

    /// What `import` gives for this loop once it also carries a training step.
    fn with_training(self, import: impl FnOnce(Loop) -> Result<Vec<Binding>>) -> Result<Vec<Binding>> {
        let carrier = self.n.carrier();
        let with_statistics = |own: Vec<Binding>| [bindings(&carrier.values()), own].concat();
        let without_statistics = |mut all: Vec<Binding>| -> Result<_> {
            let own = all.split_off(carrier.values().len());
            carrier.restore(&flatten(&all));
            Ok(own)
        };
        let body = |number: Value, carried: Vec<Binding>| {
            let pass = carrier.pass(self.b, number, || (self.body)(number, without_statistics(carried)?))?;
            Ok(Pass { carried: with_statistics(pass.carried), ..pass })
        };
        without_statistics(import(Loop { initial: &with_statistics(self.initial.to_vec()), body: &body, ..self })?)
    }

    fn in_best_form(self) -> Result<Vec<Binding>> {
        let b = self.b;
        let mut growth = Growth::default();
        let decided = self.n.decided_sizes();
        let rolled = self.rolled(&mut growth);
        // A size that follows from the number of the pass is fixed in each one that is unrolled.
        let has_sizes = self.n.decided_sizes() > decided;
        let is_long = self.limit.is_some_and(|limit| limit.room() > MAX_UNROLLED);
        let rolled = match rolled {
            // Only unrolled results can be folded, and a loop over constants may well compute a shape.
            Ok(rolled) if self.is_constant(&rolled)? => {
                return match b.attempt(|| self.unrolled()) {
                    Ok((carried, passes)) if !passes.is_empty() => Ok([carried, self.stacked(&passes)?].concat()),
                    Ok((carried, _)) if rolled.scanned.is_empty() => Ok(carried),
                    Ok(_) => self.rolled_exactly(0),
                    Err(_) => self.results(rolled),
                };
            }
            Ok(rolled) if rolled.count.is_none() && (!has_sizes || is_long) => return self.results(rolled),
            other => other,
        };
        let unrolled = b.attempt(|| {
            let (carried, passes) = self.unrolled()?;
            // Unrolling has shown how many passes there are, which may be all that a loop of the graph lacked.
            match (!has_sizes || passes.is_empty()).then(|| self.rolled_exactly(passes.len())) {
                Some(Ok(results)) => Err(Obstacle::Needless(results)),
                _ => Ok([carried, self.stacked(&passes)?].concat()),
            }
        });
        match (rolled, unrolled) {
            (_, Ok(results) | Err(Obstacle::Needless(results))) => Ok(results),
            (Ok(rolled), Err(_)) => self.results(rolled),
            (Err(_), Err(Obstacle::Body(error))) => Err(error),
            (Err(_), Err(_)) if growth.has_changes() => self.results(self.grown(growth)?),
            (Err(rolled), Err(Obstacle::Open)) => Err(rolled),
            (Err(rolled), Err(Obstacle::Long)) => {
                let why = GraphError::Limit(format!("it passes the limit of {MAX_UNROLLED} passes"));
                Err(why.within(format!("{rolled}; and the loop cannot be unrolled")))
            }
        }
    }

    fn is_constant(self, rolled: &Rolled) -> Result<bool> {
        let results = [flatten(&rolled.carried), rolled.scanned.clone()].concat();
        let graph = self.b.graph();
        let mut reads_parameter = false;
        graph.ancestors(&results, |value| {
            reads_parameter |= graph[value].op == Op::Parameter;
            reads_parameter
        });
        Ok(!reads_parameter)
    }

    /// The most passes that any run makes.
    fn most_passes(self) -> Option<Size> {
        match (self.limit, self.room) {
            (Some(limit), Some(room)) => Some(limit.min(room)),
            (_, room) => room.map(Size::from),
        }
    }

    /// A loop in which the values whose shapes change have room.
    fn grown(self, mut growth: Growth) -> Result<Rolled> {
        for _ in 1..MAX_ROUNDS {
            growth.make_room(self.n, self.most_passes())?;
            match self.b.attempt(|| self.rolled(&mut growth)) {
                Err(_) if growth.has_changes() => {}
                other => return other,
            }
        }
        bail!(NotConstant, "the shapes of its carried values do not settle")
    }

    /// A loop of the graph. It fails if a shape changes for which `growth` has no room, and notes that there.
    fn rolled(self, growth: &mut Growth) -> Result<Rolled> {
        let Self { b, n, initial, .. } = self;
        let start = growth.packed(b, &flatten(initial))?;
        let outside = b.graph().len();
        // One pass more than there is room for shows that a run needs more.
        let is_short = |&room: &usize| self.limit.is_none_or(|limit| limit.room() > room);
        let room = self.room.filter(|_| self.has_scan_outputs).filter(is_short);
        let limit =
            self.limit.cloned().unwrap_or(i64::MAX.into()).min(room.map_or(usize::MAX, |room| room.saturating_add(1)));
        let mut runs_all = false;
        let mut is_counted = false;
        let mut values = b.repeat(&limit, self.proceed, &start, |number, carried| {
            let before = growth.unpacked(b, carried)?;
            let Pass { proceed, carried, scanned: mut stacked } = (self.body)(number, unflatten(initial, &before))?;
            if let Some((position, before, after)) = first_difference(b, initial, &carried) {
                bail!(NotConstant, "its carried value {position} changes from {before} to {after}");
            }
            let after = flatten(&carried);
            growth.compare(b, &before, &after, outside)?;
            runs_all = room.is_none() && known(n, self.proceed)? == Some(1) && known(n, proceed)? == Some(1);
            if !stacked.is_empty() {
                let advice = advice_to_bound();
                ensure!(
                    self.room.is_some(),
                    NotConstant,
                    "its scan outputs need a bound on the number of passes: {advice}"
                );
                is_counted = !runs_all;
            }
            if is_counted {
                stacked.push(b.scalar(ElementType::I64, 1)?);
            }
            Ok(Iteration { proceed, carried: growth.packed(b, &after)?, stacked })
        })?;
        let count = values.pop_if(|_| is_counted).map(|ones| b.reduce(ReduceOp::Sum, ones, &[0])).transpose()?;
        let scanned = values.split_off(start.len());
        let mut last = growth.last(b, &values, self.limit.filter(|_| runs_all))?;
        if let Some((count, room)) = count.zip(room) {
            let fits = b.less_equal(count, Size::from(room))?;
            last = last.into_iter().map(|x| b.check(fits, Status::BoundExceeded, x)).collect::<Result<_>>()?;
        }
        Ok(Rolled { carried: unflatten(initial, &last), scanned, count })
    }

    /// The carried values, and the entries of the scan outputs that have a meaning.
    fn results(self, Rolled { carried, mut scanned, count }: Rolled) -> Result<Vec<Binding>> {
        if let Some((count, passes)) = count.zip(self.most_passes()) {
            let count = self.n.count(count, passes.room())?;
            scanned = scanned.into_iter().map(|x| self.b.strided_slice(x, 0, 0, 1, &count)).collect::<Result<_>>()?;
        }
        Ok([carried, bindings(&scanned)].concat())
    }

    fn rolled_exactly(self, passes: usize) -> Result<Vec<Binding>> {
        let proceed = self.b.scalar(ElementType::Bool, 1)?;
        let body = |number, carried| Ok(Pass { proceed, ..(self.body)(number, carried)? });
        let exact = Loop { limit: Some(&passes.into()), room: Some(passes), proceed, body: &body, ..self };
        exact.results(exact.rolled(&mut Growth::default())?)
    }

    /// The last carried values, and what each pass scanned.
    fn unrolled(self) -> Result<(Vec<Binding>, Vec<Vec<Value>>), Obstacle> {
        if self.limit.is_some_and(Size::is_open) {
            return Err(Obstacle::Open);
        }
        let mut proceed = self.proceed;
        let mut carried = self.initial.to_vec();
        let mut passes = Vec::new();
        let decided = self.n.decided_sizes();
        while self.limit.is_none_or(|limit| *limit != passes.len()) {
            match known(self.n, proceed)? {
                Some(0) => break,
                Some(_) if self.n.decided_sizes() > decided + MAX_DECIDED => return Err(Obstacle::Open),
                Some(_) if passes.len() < MAX_UNROLLED => {}
                Some(_) => return Err(Obstacle::Long),
                None => return Err(Obstacle::Open),
            }
            let number = self.b.scalar(ElementType::I64, passes.len() as i64)?;
            let pass = self.b.in_pass(number, || (self.body)(number, carried))?;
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
    /// Only a run knows its trip count, a condition, or the sizes in its many passes.
    Open,
    Long,
    /// A loop of the graph gives these results.
    Needless(Vec<Binding>),
    Body(GraphError),
}

impl From<GraphError> for Obstacle {
    fn from(error: GraphError) -> Self {
        Self::Body(error)
    }
}

pub(super) fn bindings(values: &[Value]) -> Vec<Binding> {
    values.iter().copied().map(Binding::from).collect()
}
