//! State whose next value may have another shape, as a cache's does.

use std::collections::HashSet;

use castnet_runtime_stub::abi::Status;

use super::{Function, FunctionBuilder, Module, Placeholder};
use crate::graph::{Result, Value, ValueType, ensure};
use crate::size::Size;

impl FunctionBuilder<'_> {
    /// Adds a placeholder to the module, and reads it. It becomes state once it is [carried](Self::carry).
    pub fn state(&mut self, name: &str, ty: impl Into<ValueType>) -> Result<Placeholder> {
        let state = self.module.add_placeholder(name, ty);
        let value = self.read(state)?;
        self.mark_state(value);
        Ok(state)
    }

    /// Makes `value` what the next run reads from `state`. Unlike [`write`](Self::write), it may have another length along
    /// an axis whose extent is one of the function's [sizes](Self::size).
    ///
    /// Such an axis has room for the least step from the end of that size's range. A run that needs more stops with
    /// [`Status::StateFull`]. If `value` is a concatenation that begins with the state, a run writes only the rest.
    pub fn carry(&mut self, state: Placeholder, value: Value) -> Result<()> {
        let old = self.read(state)?;
        let (from, to) = (self.ty(old), self.ty(value));
        let name = self.placeholder(state).name.clone();
        let change = || format!("the state {name:?} is {from}, but its next value is {to}");
        ensure!(from.element == to.element && from.rank() == to.rank(), "{}", change());
        let mut next_shape = from.shape.clone();
        let mut rooms = from.shape.room();
        for (axis, (extent, next)) in from.shape.iter().zip(&to.shape).enumerate() {
            if extent.as_variable().is_some() && next.is_given() {
                rooms[axis] = room(extent, next);
                self.require_with(Status::StateFull, next, rooms[axis], change)?;
                next_shape[axis] = next.clone();
            }
        }
        let why = || format!("{}: only an axis that has a range of its own can change its length", change());
        let value = self.conform(value, &next_shape, why)?;
        let keeps_past = self.graph().keeps_past(value, old, &self.sizes);
        let info = &mut self.module.placeholders[state.0 as usize];
        info.ty.shape = rooms;
        info.next_shape = (next_shape != from.shape).then_some(next_shape);
        info.keeps_past = keeps_past;
        self.record(state, value)
    }

    /// The name of each input so far, with its placeholder and its value.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&str, Placeholder, Value)> {
        self.reads.iter().map(|&(input, value)| (&*self.placeholder(input).name, input, value))
    }
}

impl Function {
    /// By how much a run would make each axis of its state that grows longer than its room. `module` is its own.
    pub(crate) fn overflows(&self, module: &Module) -> Vec<Size> {
        let mut overflows = Vec::new();
        for info in self.inputs.iter().map(|&input| module.placeholder(input)) {
            for ((next, extent), room) in info.next_shape.iter().flatten().zip(&info.shape).zip(&info.ty.shape) {
                let overflow = Some(next - room).filter(|overflow| next != extent && !overflows.contains(overflow));
                overflows.extend(overflow);
            }
        }
        overflows
    }
}

/// State that grows has a layout and a next shape that only the function that carries it knows. `inputs` and `outputs` are
/// those of a function that is not yet in `module`.
pub(super) fn check_growth(module: &Module, inputs: &[Placeholder], outputs: &[Placeholder]) -> Result<()> {
    let used: HashSet<Placeholder> = module.functions.iter().flat_map(Function::io).collect();
    for placeholder in inputs.iter().chain(outputs) {
        let info = module.placeholder(*placeholder);
        ensure!(
            info.next_shape.is_none() || !used.contains(placeholder),
            "the state {:?} grows, so only one function can use it",
            info.name
        );
    }
    Ok(())
}

/// The room of an axis whose length goes from `extent` to `next`.
fn room(extent: &Size, next: &Size) -> usize {
    let least_step = (next - extent).least().max(1) as usize;
    next.room().clamp(extent.room(), extent.room() + least_step)
}
