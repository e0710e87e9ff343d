//! Removes the copy from a staging buffer to the state that it replaces, where the kernel can write there at once.

use super::{BufferId, Cells, Program, Step, Storage};

fn holders(cells: &mut Cells) -> impl Iterator<Item = &mut BufferId> {
    cells.iter_mut().map(|(_, cell)| &mut cell.0)
}

impl Step {
    /// Whether this step, or one inside it, passes `test`.
    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::If { then, otherwise, .. } => then.iter().chain(otherwise).any(|step| step.any(test)),
                Self::Loop { body, .. } => body.iter().any(|step| step.any(test)),
                Self::Launch(_) | Self::Check(..) | Self::Define(..) | Self::Require(..) => false,
            }
    }

    fn touches(&self, buffer: BufferId) -> bool {
        self.any(&|step| step.buffers().contains(&buffer))
    }

    fn rename(&mut self, from: BufferId, to: BufferId) {
        let rename = |buffer: &mut BufferId| *buffer = if *buffer == from { to } else { *buffer };
        match self {
            Self::Launch(launch) => {
                let slid = launch.overlap.as_mut().map(|overlap| &mut overlap.input);
                launch
                    .buffers
                    .iter_mut()
                    .chain(&mut launch.overwritable)
                    .chain(slid)
                    .chain(holders(&mut launch.cells))
                    .for_each(rename);
            }
            Self::Check(cell, _) | Self::Define(_, cell, _) => rename(&mut cell.0),
            Self::Require(_, cells, _) => holders(cells).for_each(rename),
            Self::If { condition, then, otherwise } => {
                rename(&mut condition.0);
                then.iter_mut().chain(otherwise).for_each(|step| step.rename(from, to));
            }
            Self::Loop { cells, stacks, body, .. } => {
                holders(cells).chain(stacks).for_each(rename);
                body.iter_mut().for_each(|step| step.rename(from, to));
            }
        }
    }
}

impl Program {
    /// Makes the steps use `state` in the place of `staged`, which has its layout, if they are done with its old value
    /// by then. A run that stops leaves the caller's state as it was, so no check may follow a write to that.
    pub(super) fn coalesce(&mut self, staged: BufferId, state: BufferId) -> bool {
        let Some(first) = self.steps.iter().position(|step| step.touches(staged)) else { return false };
        let Step::Launch(launch) = &self.steps[first] else { return false };
        let is_callers = matches!(self[state].storage, Storage::Io(_));
        let objects = |step: &Step| step.touches(state) || (is_callers && step.any(&Step::may_stop));
        let is_free = (!launch.buffers.contains(&state) || launch.overwritable.contains(&state))
            && !self.steps[first + 1..].iter().any(objects);
        if is_free {
            self.steps[first..].iter_mut().for_each(|step| step.rename(staged, state));
        }
        is_free
    }
}
