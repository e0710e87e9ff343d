//! What a kernel computes for one element: all the elementwise work and data movement that was fused into it.

use super::builder::Builder;
use super::domain::Axis;
use super::ir::{Binary, Reg, Type, Unary};
use super::lookahead;
use super::scalar::Operand;
use crate::graph::ScalarOp;
use crate::size::{Index, Size, Var};
use crate::target::{Emitter, Goal, Machine};
use crate::tensor::{ElementType, Scalar};

/// The position of a term in its formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TermId(usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    /// The kernel's own result, such as a matmul's sum, to which an epilogue applies.
    Subject,
    /// A value, by its bits.
    Constant(u64),
    /// The value of an index, as `i64`.
    Position(Index),
    /// The element of a buffer at an index.
    Load(usize, Index),
    Map(ScalarOp, Vec<TermId>),
    /// The `MulFixed` of two terms, of which the second is known not to be negative.
    Fraction([TermId; 2]),
    /// The cast of an `f32` to `bf16`, on a machine that has an instruction for it. A subnormal number may become zero.
    Rounded(TermId),
}

impl Term {
    fn operands(&self) -> &[TermId] {
        match self {
            Self::Map(_, operands) => operands,
            Self::Fraction(operands) => operands,
            Self::Rounded(x) => std::slice::from_ref(x),
            Self::Subject | Self::Constant(_) | Self::Position(_) | Self::Load(..) => &[],
        }
    }

    fn index(&self) -> Option<&Index> {
        match self {
            Self::Load(_, index) | Self::Position(index) => Some(index),
            _ => None,
        }
    }
}

/// Terms over the kernel's axes, each after its operands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula {
    terms: Vec<(ElementType, Term)>,
    lookups: Vec<Lookup>,
}

/// An index variable whose value is data: an `i64` term, clamped to the axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Lookup {
    axis: Axis,
    value: TermId,
    may_be_negative: bool,
    may_be_past: bool,
}

/// Lookup variables are numbered from here, clear of any axis.
const FIRST_LOOKUP: usize = 1 << 16;

/// The greatest distance between the elements that one register is stored to.
pub(super) const MAX_STORE_STEP: i64 = 4;

/// A value of a formula, and where in buffer 0 it goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub value: TermId,
    pub position: Index,
}

/// Where a formula is evaluated: an index of the kernel's code for each of the formula's variables.
#[derive(Clone, Debug, Default)]
pub(super) struct Point(Vec<(u32, Index)>);

/// How a register's lanes lie: `count` neighbours along `axis`, from the point on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lanes {
    pub axis: Var,
    pub count: usize,
}

impl Point {
    pub fn new(axes: &[Axis], coordinates: &[Index]) -> Self {
        Self(axes.iter().map(|axis| axis.var.id).zip(coordinates.iter().cloned()).collect())
    }

    /// This point, further along `axis`. A variable that has no value yet starts from 0.
    pub fn moved(&self, axis: impl Into<Var>, by: Index) -> Self {
        let axis = axis.into();
        let mut point = self.clone();
        match point.0.iter_mut().find(|(id, _)| *id == axis.id) {
            Some((_, coordinate)) => *coordinate = std::mem::take(coordinate) + by,
            None => point.0.push((axis.id, by)),
        }
        point
    }

    pub fn locate(&self, index: &Index) -> Index {
        index.substitute(&|var| self.get(var).expect("every variable has a value").clone())
    }

    fn get(&self, var: Var) -> Option<&Index> {
        self.0.iter().find(|(id, _)| *id == var.id).map(|(_, coordinate)| coordinate)
    }
}

/// Whether `index` is known to lie in `0..length` at every point of `axes`.
fn is_within(index: &Index, length: &Size, axes: &[Axis]) -> bool {
    let (low, high) = index.range();
    let end = |sign: i64| {
        let corner = axes.iter().try_fold(index.clone(), |index, axis| {
            let at = if index.stride(axis.var)? * sign > 0 { (&axis.length - 1).index() } else { Index::default() };
            Some(index.substitute(&|var| if var == axis.var { at.clone() } else { var.into() }))
        });
        Size::of(corner?)
    };
    (low >= 0 || end(-1).is_some_and(|first| first.least() >= 0))
        && (high < length.least() || end(1).is_some_and(|last| last.is_at_most(length - 1)))
}

fn as_load((element, term): &(ElementType, Term)) -> Option<(usize, ElementType, &Index)> {
    if let Term::Load(buffer, index) = term { Some((*buffer, *element, index)) } else { None }
}

/// Whether a term is too long to repeat for each of a tile's sums. That would save a pass that costs little beside it,
/// but multiply the code, and make Cranelift spill the sums in the inner loop.
fn is_lengthy((element, term): &(ElementType, Term)) -> bool {
    element.is_float() && matches!(term, Term::Map(ScalarOp::Sin | ScalarOp::Cos | ScalarOp::Pow, _))
}

impl Formula {
    pub fn add(&mut self, element: ElementType, term: Term) -> TermId {
        self.terms.push((element, term));
        TermId(self.terms.len() - 1)
    }

    /// The `i64` term `value`, which is from `low` to `high`, clamped to `0..length` as an index. The formula is over `axes`.
    pub fn look_up(&mut self, value: TermId, [low, high]: [i64; 2], length: &Size, axes: &[Axis]) -> Index {
        if let Term::Position(index) = self.term(value)
            && is_within(index, length, axes)
        {
            return index.clone();
        }
        let axis = Axis::new(FIRST_LOOKUP + self.lookups.len(), length);
        let index = axis.index();
        self.lookups.push(Lookup { axis, value, may_be_negative: low < 0, may_be_past: high >= length.least() });
        index
    }

    pub(super) fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    pub fn term(&self, id: TermId) -> &Term {
        &self.terms[id.0].1
    }

    pub fn element(&self, id: TermId) -> ElementType {
        self.terms[id.0].0
    }

    /// The buffer, element type and index of every load.
    pub fn loads(&self) -> impl Iterator<Item = (usize, ElementType, &Index)> {
        self.terms.iter().filter_map(as_load)
    }

    /// Those that `value` is computed from.
    pub fn loads_of(&self, value: TermId) -> impl Iterator<Item = (usize, ElementType, &Index)> {
        self.terms_of(value).filter_map(as_load)
    }

    /// Whether all that `value` reads lies side by side along `axis`.
    pub fn is_contiguous(&self, value: TermId, axis: &Axis) -> bool {
        self.loads_of(value).all(|(.., index)| matches!(index.stride(axis.var), Some(0 | 1)))
    }

    /// Whether `value` may change along `axis`.
    pub fn varies(&self, value: TermId, axis: &Axis) -> bool {
        self.mentions(value, &|var| var == axis.var)
    }

    /// The scalar operations for one element.
    pub fn operations(&self) -> usize {
        self.terms.iter().filter(|(_, term)| !term.operands().is_empty()).count()
    }

    /// Whether `output`, whose subject has 32 bits, should be written in a heavy kernel's tile, whose lanes lie along `axis`.
    pub fn suits_tile(&self, machine: &Machine, output: &Output, axis: Var) -> bool {
        if self.terms_of(output.value).any(is_lengthy) {
            return false;
        }
        let b = Builder::new(machine, Goal::Speed);
        let mut origin = Point::default();
        for index in self.terms.iter().filter_map(|(_, term)| term.index()).chain([&output.position]) {
            origin.0.extend(
                index
                    .variables()
                    .into_iter()
                    .filter(|var| (var.id as usize) < FIRST_LOOKUP)
                    .map(|var| (var.id, 0.into())),
            );
        }
        let subject = self
            .terms
            .iter()
            .find(|(_, term)| *term == Term::Subject)
            .map_or(Type::F32, |(element, _)| Type::of(*element));
        let lanes = Lanes { axis, count: axis.extent.min(2) };
        b.try_tile(|| self.write(&b, output, &origin, lanes, Some(b.bits(subject, 0))))
    }

    pub(super) fn indices_mut(&mut self) -> impl Iterator<Item = &mut Index> {
        self.terms.iter_mut().filter_map(|(_, term)| match term {
            Term::Load(_, index) | Term::Position(index) => Some(index),
            _ => None,
        })
    }

    /// `point`, with a value for each lookup that it decides and that does not depend on the axes `varying`. Lookups
    /// are scalar code, so they must come before a tile.
    pub(super) fn hoist(&self, b: &Builder, point: &Point, varying: &[Var]) -> Point {
        let mut point = point.clone();
        for &Lookup { axis: Axis { var, ref length }, value, may_be_negative, may_be_past } in &self.lookups {
            let is_open = |var: Var| point.get(var).is_none() || varying.iter().any(|axis| axis.id == var.id);
            if !self.mentions(value, &is_open) && point.get(var).is_none() {
                let value = self.evaluate(b, value, &point, Lanes { axis: var, count: 1 }, None);
                let raised = if may_be_negative { b.max(value, 0) } else { value };
                let clamped =
                    if may_be_past { b.min(raised, b.index(&(length - 1).positive().index())) } else { raised };
                point = point.moved(var, b.bind(clamped, var.extent));
            }
        }
        point
    }

    /// Computes the term `value`.
    pub(super) fn emit(&self, b: &Builder, value: TermId, point: &Point, lanes: Lanes, subject: Option<Reg>) -> Reg {
        self.evaluate(b, value, &self.hoist(b, point, &[]), lanes, subject)
    }

    /// Computes and stores `output`.
    pub(super) fn write(&self, b: &Builder, output: &Output, point: &Point, lanes: Lanes, subject: Option<Reg>) {
        let point = self.hoist(b, point, &[]);
        let element = self.element(output.value);
        // A store keeps only the low bytes, which is all that a cast to a narrower integer does.
        let is_truncation =
            |x: TermId| self.element(x) == ElementType::I32 && element.is_integer() && element.size() < 4;
        let step = if lanes.count == 1 { Some(1) } else { output.position.stride(lanes.axis) };
        let stored = match self.term(output.value) {
            Term::Map(ScalarOp::Cast(_), operands) if is_truncation(operands[0]) => operands[0],
            &Term::Rounded(x) if b.lanes() > 1 && step == Some(1) => x,
            _ => output.value,
        };
        let value = self.evaluate(b, stored, &point, lanes, subject);
        // Lanes that are stored one by one are worth it only if they fill the same few cache lines.
        let step = step.filter(|step| (1..=MAX_STORE_STEP).contains(step));
        if step.is_none() {
            b.refuse_tile();
        }
        b.store_element(0, element, &point.locate(&output.position), (lanes.count, step.unwrap_or(1)), value);
    }

    /// Prefetches where these lanes of `output`, which suits a tile, will go, and what they read of tensors that are
    /// as large, such as a residual.
    pub(super) fn fetch(&self, b: &Builder, output: &Output, point: &Point, lanes: Lanes) {
        let axes = output.position.variables();
        let written = (0, self.element(output.value), &output.position);
        for (buffer, element, index) in self.loads().filter(|&load| load != written).chain([written]) {
            if index.variables() == axes && index.stride(lanes.axis) == Some(1) {
                lookahead::fetch(b, buffer, element, &point.locate(index), lanes.count);
            }
        }
    }

    /// Prefetches what these lanes of `value` read side by side.
    pub(super) fn fetch_operands(&self, b: &Builder, value: TermId, point: &Point, lanes: Lanes) {
        for (buffer, element, index) in self.loads_of(value).filter(|(.., index)| index.stride(lanes.axis) == Some(1)) {
            lookahead::fetch(b, buffer, element, &point.locate(index), lanes.count);
        }
    }

    fn mentions(&self, value: TermId, test: &impl Fn(Var) -> bool) -> bool {
        self.terms_of(value).any(|(_, term)| term.index().is_some_and(|index| index.mentions(test)))
    }

    /// The terms that `value` is computed from.
    fn terms_of(&self, value: TermId) -> impl Iterator<Item = &(ElementType, Term)> {
        self.terms.iter().zip(self.needs(value)).filter_map(|(term, needed)| needed.then_some(term))
    }

    /// For each term up to `value`, whether `value` is computed from it.
    fn needs(&self, value: TermId) -> Vec<bool> {
        let mut needed = vec![false; value.0 + 1];
        needed[value.0] = true;
        for id in (0..=value.0).rev() {
            if needed[id] {
                self.terms[id].1.operands().iter().for_each(|operand| needed[operand.0] = true);
            }
        }
        needed
    }

    /// The operand and the bits, if `term` clamps an `i32` to the range of `i8` or of `i16`.
    fn as_saturation(&self, term: &Term) -> Option<(TermId, u32)> {
        let bound = |term: &Term, wanted: ScalarOp| match term {
            Term::Map(op, operands) if *op == wanted && self.element(operands[0]) == ElementType::I32 => {
                if let Term::Constant(bits) = self.term(operands[1]) {
                    Some((operands[0], *bits as i32))
                } else {
                    None
                }
            }
            _ => None,
        };
        let (raised, high) = bound(term, ScalarOp::Min)?;
        let (x, low) = bound(self.term(raised), ScalarOp::Max)?;
        [8, 16].into_iter().find(|bits| low == -1 << (bits - 1) && high == !low).map(|bits| (x, bits))
    }

    fn evaluate(&self, b: &Builder, value: TermId, point: &Point, lanes: Lanes, subject: Option<Reg>) -> Reg {
        let mut values: Vec<Option<Operand>> = Vec::new();
        for ((element, term), needed) in self.terms.iter().zip(self.needs(value)) {
            let operand = needed.then(|| match term {
                Term::Subject => subject.expect("only an epilogue has a subject").into(),
                Term::Constant(bits) => {
                    let value = Scalar::from_bits(*element, *bits);
                    Operand { reg: b.element(*element, value), known: Some(value) }
                }
                Term::Position(index) => b.index(&point.locate(index)).into(),
                Term::Load(buffer, index) => {
                    let step = index.stride(lanes.axis);
                    if step.is_none() && lanes.count > 1 {
                        b.refuse_tile();
                    }
                    b.load_element(*buffer, *element, &point.locate(index), lanes.count, step.unwrap_or(0)).into()
                }
                // A compiler does not find its instruction for this in a minimum and a maximum.
                _ if b.machine.emitter == Emitter::C
                    && let Some((x, bits)) = self.as_saturation(term) =>
                {
                    b.unary(Unary::Saturate(bits), values[x.0].expect("it is needed").reg).into()
                }
                Term::Map(op, operands) => {
                    let values: Vec<Operand> = operands.iter().filter_map(|operand| values[operand.0]).collect();
                    b.apply(*op, self.element(operands[operands.len() - 1]), &values).into()
                }
                Term::Rounded(x) => b.cast(values[x.0].expect("it is needed").reg, ElementType::F32, *element).into(),
                Term::Fraction(operands) => {
                    let [x, fraction] = operands.map(|operand| values[operand.0].expect("it is needed").reg);
                    b.binary(Binary::MulFraction, x, fraction).into()
                }
            });
            values.push(operand);
        }
        values[value.0].expect("a term needs itself").reg
    }
}
