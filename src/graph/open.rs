//! Open sizes: as values, from values, and what a run must satisfy where their bounds do not decide.
//!
//! A node depends on the [`Op::Define`] of each variable that its operation mentions, though that is no operand of it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use castnet_runtime_stub::abi::Status;

use super::{Builder, Graph, GraphError, Loop, Op, Result, Value, ValueType, View, bail, ensure};
use crate::size::{Shape, Size, Variable};
use crate::tensor::ElementType::I64;

/// The greatest magnitude of a variable.
const MAX_VARIABLE: i64 = 1 << 36;

/// A size of more atoms than this becomes a variable, since each further `min` or `max` could double it.
const MAX_ATOMS: usize = 96;

/// A run stops with `status` if `excess` is above 0. That is tested as soon as its variables have their values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requirement {
    pub excess: Size,
    pub status: Status,
}

impl Builder {
    /// `size` as an `i64` scalar.
    pub fn size_value(&self, size: impl Into<Size>) -> Result<Value> {
        let size = size.into();
        size.number().map_or_else(|| self.push(Op::Size(size), &[]), |number| self.scalar(I64, number))
    }

    /// `sizes` as an `i64` vector.
    pub fn size_vector(&self, sizes: &[Size]) -> Result<Value> {
        if let Some(numbers) = sizes.iter().map(Size::number).collect::<Option<Vec<_>>>() {
            return self.constant(crate::tensor::Tensor::vector(&numbers));
        }
        let entry = |size| self.reshape(self.size_value(size)?, &[1]);
        self.concat(&sizes.iter().map(entry).collect::<Result<Vec<_>>>()?, 0)
    }

    /// The `i64` scalar `value` as a size. A run in which it is outside `range` stops with [`Status::BoundExceeded`].
    pub fn define_size(&self, value: Value, range: RangeInclusive<i64>) -> Result<Size> {
        ensure!(self.ty(value) == ValueType::scalar(I64), "a size must be i64[], not {}", self.ty(value));
        Ok(Size::from(&self.variable_of(value, checked_range(range)?)?))
    }

    /// `size`, or a variable that equals it if its expression has grown long.
    pub(crate) fn shortened(&self, size: Size) -> Result<Size> {
        if size.index().atoms() <= MAX_ATOMS {
            return Ok(size);
        }
        self.define_size(self.size_value(&size)?, size.least()..=size.most())
    }

    /// Stops any run in which `size` exceeds `limit`. If every run would, this fails with `why`.
    pub(crate) fn require(
        &self,
        size: impl Into<Size>,
        limit: impl Into<Size>,
        why: impl FnOnce() -> String,
    ) -> Result<()> {
        let excess = size.into() - limit.into();
        self.require_with(usual_status(&excess), excess, 0, why)
    }

    /// The same, with a status of one's own choice.
    pub(crate) fn require_with(
        &self,
        status: Status,
        size: impl Into<Size>,
        limit: impl Into<Size>,
        why: impl FnOnce() -> String,
    ) -> Result<()> {
        let excess = size.into() - limit.into();
        ensure!(excess.least() <= 0, Misfit, "{}", why());
        self.add_requirement(Requirement { excess, status });
        Ok(())
    }

    /// Stops any run in which one of `extents` is negative.
    pub(super) fn require_extents(&self, extents: &[Size]) {
        for excess in extents.iter().filter(|extent| extent.least() < 0).map(|extent| -extent) {
            self.add_requirement(Requirement { status: usual_status(&excess), excess });
        }
    }

    /// Stops any run that comes to the branch which is being built.
    pub(crate) fn stop(&self, status: Status) {
        self.add_requirement(Requirement { excess: 1.into(), status });
    }

    /// Requires two sizes to be equal, and gives the one that is simpler to know.
    pub(crate) fn agree(&self, one: impl Into<Size>, other: impl Into<Size>, why: impl Fn() -> String) -> Result<Size> {
        let (one, other) = (one.into(), other.into());
        if one == other {
            return Ok(one);
        }
        self.require(&one, &other, &why)?;
        self.require(&other, &one, &why)?;
        let effort = |size: &Size| (!size.is_given(), size.index().atoms(), size.index());
        Ok(if effort(&one) <= effort(&other) { one } else { other })
    }

    /// `x` under `shape`, each of whose extents must [agree](Self::agree) with its own.
    pub(crate) fn conform(&self, x: Value, shape: impl Into<Shape>, why: impl Fn() -> String) -> Result<Value> {
        let (own, shape) = (self.shape(x), shape.into());
        if own == shape {
            return Ok(x);
        }
        ensure!(own.len() == shape.len(), Misfit, "{}", why());
        own.iter().zip(&shape).try_for_each(|(own, extent)| self.agree(own, extent, &why).map(drop))?;
        self.apply(Op::View(View::identity(shape)), &[x])
    }

    /// The number that `size` is, for what cannot take an open one. The error says how to fix it.
    pub(crate) fn fixed(&self, size: &Size) -> Result<usize> {
        if let Some(number) = size.number() {
            return usize::try_from(number).map_err(|_| GraphError::Invalid(format!("the size {number} is negative")));
        }
        if !size.is_given() {
            bail!(NotConstant, "it cannot take an axis whose length the data decides");
        }
        let variables: BTreeSet<Variable> = size.variables().into_iter().collect();
        let flags: Vec<&str> = variables.iter().filter_map(Variable::flag).collect();
        let advice = if flags.is_empty() { String::new() } else { format!(": fix it with {}", flags.join(" ")) };
        bail!(NotConstant, "it cannot take an axis of the open size {size}{advice}")
    }

    /// The shape of `x`, each of whose extents must be [fixed](Self::fixed).
    pub(crate) fn fixed_shape(&self, x: Value) -> Result<Vec<usize>> {
        self.shape(x).iter().map(|extent| self.fixed(extent)).collect()
    }
}

fn usual_status(excess: &Size) -> Status {
    if excess.is_given() { Status::SizesDisagree } else { Status::InvalidValue }
}

pub(super) fn checked_range(range: RangeInclusive<i64>) -> Result<RangeInclusive<i64>> {
    let (&low, &high) = (range.start(), range.end());
    ensure!(low <= high, "the range from {low} to {high} is empty");
    ensure!(
        -MAX_VARIABLE <= low && high <= MAX_VARIABLE,
        Limit,
        "the range from {low} to {high} passes the limit of {MAX_VARIABLE}"
    );
    Ok(range)
}

impl Op {
    /// The extents that it gives its result, apart from those that follow from its operands.
    pub(super) fn extents(&self) -> &[Size] {
        match self {
            Self::Iota(size) | Self::Sort { count: size, .. } | Self::Loop(Loop { limit: size, .. }) => {
                std::slice::from_ref(size)
            }
            Self::View(View { shape, .. }) | Self::Unview { shape, .. } | Self::Reshape(shape) => shape,
            _ => &[],
        }
    }

    /// The sizes that it holds itself.
    fn sizes_mut(&mut self) -> Vec<&mut Size> {
        match self {
            Self::Iota(size)
            | Self::Size(size)
            | Self::Sort { count: size, .. }
            | Self::Loop(Loop { limit: size, .. }) => vec![size],
            Self::View(view) => view.sizes_mut().collect(),
            Self::Unview { view, shape } => view.sizes_mut().chain(shape.iter_mut()).collect(),
            Self::Reshape(shape) => shape.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The variables that it needs the values of, in its regions too.
    pub(crate) fn variables(&self) -> BTreeSet<Variable> {
        let own = match self {
            Self::Size(size) => size.variables(),
            Self::View(view) | Self::Unview { view, .. } => view.variables().collect(),
            _ => Vec::new(),
        };
        own.into_iter()
            .chain(self.extents().iter().flat_map(Size::variables))
            .chain(self.regions().into_iter().flat_map(|region| region.free_variables()))
            .collect()
    }

    /// The operation in a run where the variables have these values. Its regions stay as they are.
    pub(crate) fn at(&self, value: &impl Fn(&Variable) -> i64) -> Self {
        let mut op = self.clone();
        op.sizes_mut().into_iter().for_each(|size| *size = size.at(value).into());
        op
    }
}

impl Graph {
    /// The variables that it mentions and does not define: the caller's sizes, and in a region those of the graph around it.
    pub fn free_variables(&self) -> BTreeSet<Variable> {
        if self.variables == 0 {
            return BTreeSet::new();
        }
        let in_nodes =
            self.nodes().flat_map(|(_, node)| node.op.variables().into_iter().chain(node.ty.shape.variables()));
        let required = self.requirements.iter().flat_map(|requirement| requirement.excess.variables());
        in_nodes.chain(required).filter(|variable| self.definition(variable).is_none()).collect()
    }

    /// The node that gives `variable` its value, unless it is free.
    pub fn definition(&self, variable: &Variable) -> Option<Value> {
        self.definitions.get(&variable.id()).copied()
    }

    /// What must be computed before `value`: its operands, and the definitions of its variables.
    pub fn dependencies(&self, value: Value) -> impl Iterator<Item = Value> {
        let node = &self[value];
        let variables = if self.definitions.is_empty() { BTreeSet::new() } else { node.op.variables() };
        node.inputs.iter().copied().chain(variables.into_iter().filter_map(|variable| self.definition(&variable)))
    }

    /// The definitions of the variables of `size`.
    pub fn definitions_behind(&self, size: &Size) -> impl Iterator<Item = Value> {
        size.variables().into_iter().filter_map(|variable| self.definition(&variable))
    }

    /// The requirements that can be tested once `definition` has run, and no sooner. Those for `None` come before any node.
    pub fn requirements_after(&self, definition: Option<Value>) -> impl Iterator<Item = &Requirement> {
        self.requirements
            .iter()
            .filter(move |requirement| self.definitions_behind(&requirement.excess).max() == definition)
    }
}
