//! The plan's verifier. It knows nothing of lifetimes: it rehearses the steps, tracking whose data each part of the
//! workspace holds, and checks that:
//!
//! - every buffer that a step touches has a place, and one in the workspace is aligned and inside it;
//! - no step writes to the weights;
//! - a buffer is read only after it was written, and not after another has been written over any of it;
//! - a launch writes over an operand only if it may, and then exactly in its place, or from far enough before it.

use std::collections::{BTreeMap, HashSet};

use castnet_runtime_stub::abi::ALIGNMENT;

use super::{BufferId, Launch, Program, Step, Storage};
use crate::graph::{Result, ensure};

struct Rehearsal<'a> {
    program: &'a Program,
    /// The buffers that are whole, by offset.
    present: BTreeMap<usize, BufferId>,
    /// Every buffer that has been written, in order.
    written: Vec<BufferId>,
    known: HashSet<BufferId>,
}

impl Program {
    pub(super) fn verify(&self) -> Result<()> {
        Rehearsal { program: self, present: BTreeMap::new(), written: Vec::new(), known: HashSet::new() }
            .run(&self.steps, false)
    }
}

impl Rehearsal<'_> {
    /// In a repeat, the loops inside have had their own second pass already.
    fn run(&mut self, steps: &[Step], is_repeat: bool) -> Result<()> {
        for step in steps {
            if let Step::Launch(launch) = step {
                self.launch(launch)?;
                continue;
            }
            if let Step::Loop { stacks, .. } = step {
                stacks.iter().try_for_each(|&stack| self.write(stack))?;
            }
            step.buffers().into_iter().try_for_each(|buffer| self.read(buffer))?;
            match step {
                Step::If { then, otherwise, .. } => {
                    self.run(then, is_repeat).and_then(|()| self.run(otherwise, is_repeat))?
                }
                Step::Loop { body, .. } if is_repeat => self.run(body, true)?,
                Step::Loop { body, .. } => {
                    // The second pass must find what came before the loop, and makes everything else anew.
                    let before = self.written.len();
                    self.run(body, false)?;
                    self.written.drain(before..).for_each(|buffer| _ = self.known.remove(&buffer));
                    self.present.retain(|_, buffer| self.known.contains(buffer));
                    self.run(body, true)?;
                    step.buffers().into_iter().try_for_each(|buffer| self.read(buffer))?;
                }
                Step::Launch(_) | Step::Check(..) | Step::Define(..) | Step::Require(..) => {}
            }
        }
        Ok(())
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let result = launch.buffers[0];
        let operands = &launch.buffers[1..];
        launch.scratch.map_or(Ok(()), |scratch| self.write(scratch))?;
        operands
            .iter()
            .chain(launch.cells.iter().map(|(_, cell)| &cell.0))
            .try_for_each(|&operand| self.read(operand))?;
        self.write(result)?;
        let program = self.program;
        let is_replaced =
            |id: &BufferId| launch.overwritable.contains(id) && program.bytes(*id) == program.bytes(result);
        let is_slid_over = |id: &BufferId| match (launch.overlap, program.bytes(*id), program.bytes(result)) {
            (Some(overlap), Some(input), Some(result)) => {
                overlap.input == *id && result.start + overlap.lead <= input.start
            }
            _ => false,
        };
        operands
            .iter()
            .filter(|id| !is_replaced(id) && !is_slid_over(id))
            .chain(&launch.scratch)
            .try_for_each(|&buffer| self.read(buffer))
    }

    fn read(&self, id: BufferId) -> Result<()> {
        let is_whole = match self.program[id].storage {
            Storage::Workspace(offset) => self.present.get(&offset) == Some(&id),
            storage => storage != Storage::Unplaced,
        };
        ensure!(is_whole, "the memory plan reads buffer {} when its data is not there", id.0);
        Ok(())
    }

    fn write(&mut self, id: BufferId) -> Result<()> {
        let Some(bytes) = self.program.bytes(id) else {
            ensure!(matches!(self.program[id].storage, Storage::Io(_)), "the memory plan cannot write buffer {}", id.0);
            return Ok(());
        };
        let fits = bytes.start.is_multiple_of(ALIGNMENT) && bytes.end <= self.program.workspace_size;
        ensure!(fits, "the memory plan puts buffer {} at {bytes:?}", id.0);
        // A later write may cover only a part, so the rest must still be there.
        if !self.known.insert(id) {
            return self.read(id);
        }
        while let Some((&offset, &old)) = self.present.range(..bytes.end).next_back()
            && offset + self.program[old].ty.byte_size() > bytes.start
        {
            self.present.remove(&offset);
        }
        self.present.insert(bytes.start, id);
        self.written.push(id);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::{Buffer, KernelId, Overlap};
    use crate::{ElementType, TensorType};

    fn launch(buffers: &[usize], overlap: Option<Overlap>) -> Step {
        let buffers = buffers.iter().copied().map(BufferId).collect();
        Step::Launch(Launch {
            number: 0,
            cells: Vec::new(),
            kernel: KernelId(0),
            buffers,
            scratch: None,
            overwritable: Vec::new(),
            overlap,
        })
    }

    /// A loop whose body reads a value from before it, and then needs buffers of its own.
    fn program() -> Program {
        let buffer = |storage| Buffer {
            name: String::new(),
            ty: TensorType::new(ElementType::F32, [8, 8]),
            count: 64.into(),
            storage,
        };
        let launch = |buffers: &[usize]| launch(buffers, None);
        let [x, before, proceed, counter, carried] = [0, 1, 2, 3, 4];
        let body = [&[5, carried, before][..], &[6, 5, x], &[7, 6, x], &[carried, 7, x]].map(launch).into();
        let mut steps: Vec<Step> = [before, proceed, counter, carried].map(|id| launch(&[id, x])).into();
        steps.push(Step::Loop {
            proceed: (BufferId(proceed), 0),
            counter: (BufferId(counter), 0),
            limit: 3.into(),
            cells: Vec::new(),
            stacks: Vec::new(),
            body,
        });
        let buffers = [Storage::Io(0)].into_iter().chain([Storage::Unplaced; 7]).map(buffer).collect();
        let mut program = Program { buffers, steps, ..Program::default() };
        program.plan();
        program
    }

    #[test]
    fn no_buffer_of_a_loop_may_share_with_one_that_the_next_pass_reads() {
        let mut program = program();
        let in_workspace = |id: &usize| matches!(program.buffers[*id].storage, Storage::Workspace(_));
        let ids: Vec<usize> = (0..program.buffers.len()).filter(in_workspace).collect();
        assert!(ids.len() > 6);
        for &id in &ids[1..] {
            let shared = program.buffers[ids[0]].storage;
            let own = std::mem::replace(&mut program.buffers[id].storage, shared);
            assert!(program.verify().is_err(), "buffer {id}");
            program.buffers[id].storage = own;
        }
        program.verify().unwrap();
        program.workspace_size -= 64;
        assert!(program.verify().is_err());
    }

    #[test]
    fn a_result_may_slide_over_its_input_only_from_far_enough_before() {
        let buffer = |storage| Buffer {
            name: String::new(),
            ty: TensorType::new(ElementType::U8, [512]),
            count: 512.into(),
            storage,
        };
        let overlap = Overlap { input: BufferId(1), lead: 100 };
        let steps = vec![launch(&[1, 0], None), launch(&[2, 1], Some(overlap)), launch(&[0, 2], None)];
        let buffers = [Storage::Io(0), Storage::Unplaced, Storage::Unplaced].map(buffer).into();
        let mut program = Program { buffers, steps, ..Program::default() };
        program.plan();
        assert_eq!((program.workspace_size, program.peak_live_size), (640, 612));
        program.verify().unwrap();
        for offsets in [[64, 0], [0, 128], [0, 0]] {
            for (id, offset) in [1, 2].into_iter().zip(offsets) {
                program.buffers[id].storage = Storage::Workspace(offset);
            }
            assert!(program.verify().is_err(), "{offsets:?}");
        }
    }
}
