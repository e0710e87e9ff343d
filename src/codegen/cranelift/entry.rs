//! Entry points: the steps of a program, in the C ABI.

use std::mem::offset_of;

use castnet_runtime_stub::abi::{Pool, Status, Tracer};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Signature, Value};

use super::instruction::Scope;
use super::{Body, Called, Effort, MEMORY};
use crate::codegen::{Generator, Result, Routine, Tracing};
use crate::kernel::Atom;
use crate::program::{BufferId, Cell, Cells, Launch, Program, Stamp, Step, Storage};
use crate::size::Size;
use crate::target::Machine;

/// The most steps in one routine. Cranelift's time grows faster than a routine's length.
const MAX_STEPS: usize = 128;

/// An entry point, or a part of one, that is being built.
struct Entry<'a> {
    name: &'a str,
    machine: &'a Machine,
    program: &'a Program,
    tracing: Tracing,
    /// The weights, `io`, the workspace, the pool and, with tracing, the tracer.
    parameters: &'a [Value],
}

impl Generator<'_> {
    fn entry_signature(&self, tracing: Tracing) -> Signature {
        self.backend.signature(&[I64; 5][..if tracing == Tracing::On { 5 } else { 4 }], &[I32])
    }

    /// Generates an entry point that runs `program`, unless its weights lack the stamp.
    pub fn entry(&mut self, name: &str, program: &Program, stamp: Option<Stamp>, tracing: Tracing) -> Result<Routine> {
        let signature = self.entry_signature(tracing);
        self.define(name.to_owned(), signature, Called::ByPointer, Effort::AsWritten, |this, body, parameters| {
            if let Some(stamp) = stamp {
                body.check_stamp(parameters[0], stamp);
            }
            this.steps_and_return(
                body,
                &Entry { name, machine: this.machine, program, tracing, parameters },
                &program.steps,
            )
        })
    }

    /// A routine for some of an entry point's steps, with the same parameters.
    fn part(&mut self, whole: &Entry, steps: &[Step]) -> Result<Routine> {
        let name = format!("{}_part_{}", whole.name, self.code.labels.len());
        let signature = self.entry_signature(whole.tracing);
        self.define(name.clone(), signature, Called::Directly, Effort::AsWritten, |this, body, parameters| {
            this.steps_and_return(body, &Entry { name: &name, parameters, ..*whole }, steps)
        })
    }

    fn steps_and_return(&mut self, body: &mut Body, entry: &Entry, steps: &[Step]) -> Result<()> {
        self.steps(body, entry, steps)?;
        let success = body.b.ins().iconst(I32, 0);
        body.b.ins().return_(&[success]);
        Ok(())
    }

    fn steps(&mut self, body: &mut Body, entry: &Entry, steps: &[Step]) -> Result<()> {
        if steps.len() <= MAX_STEPS {
            return steps.iter().try_for_each(|step| self.step(body, entry, step));
        }
        for part in steps.chunks(MAX_STEPS) {
            let routine = self.part(entry, part)?;
            let callee = body.import(routine, self.entry_signature(entry.tracing));
            let call = body.b.ins().call(callee, entry.parameters);
            let status = body.b.inst_results(call)[0];
            body.return_if(status, status);
        }
        Ok(())
    }

    fn step(&mut self, body: &mut Body, entry: &Entry, step: &Step) -> Result<()> {
        match step {
            Step::Launch(launch) => {
                self.trace(body, entry, launch, 0);
                self.launch(body, entry, launch)?;
                self.trace(body, entry, launch, 1);
            }
            Step::Check(ok, status) => {
                let ok = entry.flag(body, *ok);
                let failed = body.b.ins().icmp_imm_u(IntCC::Equal, ok, 0);
                let status = body.b.ins().iconst(I32, *status as i64);
                body.return_if(failed, status);
            }
            Step::Define(variable, cell, status) => {
                let (low, high) = variable.bounds();
                let value = entry.integer(body, *cell);
                let above = body.b.ins().iadd_imm_s(value, -low);
                let failed = body.b.ins().icmp_imm_s(IntCC::UnsignedGreaterThan, above, high - low);
                let status = body.b.ins().iconst(I32, *status as i64);
                body.return_if(failed, status);
            }
            Step::Require(excess, cells, status) => {
                let excess = entry.size(body, excess, cells);
                let failed = body.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, excess, 0);
                let status = body.b.ins().iconst(I32, *status as i64);
                body.return_if(failed, status);
            }
            Step::If { condition, then, otherwise } => {
                let condition = entry.flag(body, *condition);
                body.when(condition, |body| self.steps(body, entry, then))?;
                let inverse = body.b.ins().icmp_imm_u(IntCC::Equal, condition, 0);
                body.when(inverse, |body| self.steps(body, entry, otherwise))?;
            }
            Step::Loop { proceed, counter, limit, cells, body: steps, .. } => {
                let [head, inside, after] = [(); 3].map(|()| body.b.create_block());
                let counter = entry.address(body, *counter);
                body.b.ins().jump(head, &[]);
                body.b.switch_to_block(head);
                let proceed = entry.flag(body, *proceed);
                let count = body.b.ins().load(I64, MEMORY, counter, 0);
                let limit = entry.size(body, limit, cells);
                let below_limit = body.b.ins().icmp(IntCC::SignedLessThan, count, limit);
                let proceed = body.b.ins().band(proceed, below_limit);
                body.b.ins().brif(proceed, inside, &[], after, &[]);
                body.b.switch_to_block(inside);
                self.steps(body, entry, steps)?;
                let next = body.b.ins().iadd_imm_s(count, 1);
                body.b.ins().store(MEMORY, next, counter, 0);
                body.b.ins().jump(head, &[]);
                body.b.switch_to_block(after);
            }
        }
        Ok(())
    }

    fn launch(&mut self, body: &mut Body, entry: &Entry, launch: &Launch) -> Result<()> {
        let kernel = &self.library.kernels[launch.kernel.0];
        let mut pointers: Vec<Value> = launch.buffers.iter().map(|&buffer| entry.address(body, (buffer, 0))).collect();
        pointers.extend(launch.cells.iter().map(|&(_, cell)| entry.integer(body, cell)));
        if let Some(scratch) = launch.scratch {
            pointers.push(entry.address(body, (scratch, 0)));
            pointers.push(body.b.ins().iadd_imm_s(entry.parameters[2], entry.program.workspace_size as i64));
        }
        let arguments = body.pointer_array(&pointers);
        let count = entry.size(body, &kernel.code.items, &launch.cells);
        let routine = self.kernels[&launch.kernel];
        let task = body.import(routine, self.backend.kernel_signature());
        if entry.program.is_parallel(launch, self.library) {
            let dispatcher = self.dispatcher()?;
            let through = Routine { stack_size: dispatcher.stack_size + routine.stack_size, ..dispatcher };
            let callee = body.import(through, self.backend.signature(&[I64; 4], &[]));
            let task = body.b.ins().func_addr(I64, task);
            body.unless_zero(count, kernel.code.items.least() <= 0, |body| {
                body.b.ins().call(callee, &[entry.parameters[3], task, arguments, count])
            });
        } else {
            let zero = body.b.ins().iconst(I64, 0);
            body.b.ins().call(task, &[arguments, zero, zero, count]);
        }
        Ok(())
    }

    /// The routine `(pool, task, arguments, count)`, which runs a task in the pool if there is one.
    fn dispatcher(&mut self) -> Result<Routine> {
        if let Some(routine) = self.dispatcher {
            return Ok(routine);
        }
        let signature = self.backend.signature(&[I64; 4], &[]);
        let routine = self.define(
            "dispatch".to_owned(),
            signature.clone(),
            Called::Directly,
            Effort::Optimize,
            |_, body, parameters| {
                let &[pool, task, arguments, count] = parameters else { unreachable!("the signature has four") };
                // The task and the pool's function also take four words.
                let signature = body.b.import_signature(signature);
                body.when(pool, |body| {
                    let [parallel_for, context] = [offset_of!(Pool, parallel_for), offset_of!(Pool, context)]
                        .map(|field| body.field(pool, field));
                    body.b.ins().call_indirect(signature, parallel_for, &[context, task, arguments, count]);
                });
                let alone = body.b.ins().icmp_imm_u(IntCC::Equal, pool, 0);
                body.when(alone, |body| {
                    let zero = body.b.ins().iconst(I64, 0);
                    body.b.ins().call_indirect(signature, task, &[arguments, zero, zero, count]);
                });
                body.b.ins().return_(&[]);
                Ok(())
            },
        )?;
        Ok(*self.dispatcher.insert(routine))
    }

    fn trace(&self, body: &mut Body, entry: &Entry, launch: &Launch, ended: i64) {
        if entry.tracing == Tracing::On {
            let tracer = entry.parameters[4];
            let [event, context] =
                [offset_of!(Tracer, event), offset_of!(Tracer, context)].map(|field| body.field(tracer, field));
            let [number, ended] = [launch.number as i64, ended].map(|word| body.b.ins().iconst(I32, word));
            let signature = body.b.import_signature(self.backend.signature(&[I64, I32, I32], &[]));
            body.b.ins().call_indirect(signature, event, &[context, number, ended]);
        }
    }
}

impl Entry<'_> {
    fn address(&self, body: &mut Body, (BufferId(buffer), byte): Cell) -> Value {
        let (base, offset) = match self.program.buffers[buffer].storage {
            Storage::Weights(offset) => (self.parameters[0], offset),
            Storage::Io(position) => (body.pointer_at(self.parameters[1], position), 0),
            Storage::Workspace(offset) => (self.parameters[2], offset),
            Storage::Unplaced => unreachable!("the plan was verified"),
        };
        body.b.ins().iadd_imm_s(base, (offset + byte) as i64)
    }

    fn integer(&self, body: &mut Body, cell: Cell) -> Value {
        let address = self.address(body, cell);
        body.b.ins().load(I64, MEMORY, address, 0)
    }

    /// `size`, whose variables are in `cells`.
    fn size(&self, body: &mut Body, size: &Size, cells: &Cells) -> Value {
        let mut scope = Scope::new(self.machine, 1);
        for variable in size.variables() {
            let (_, cell) =
                cells.iter().find(|(known, _)| *known == variable).expect("a step has the cells of its sizes");
            scope.invariants.insert(Atom::Size(variable), self.integer(body, *cell));
        }
        scope.index(&mut body.b, &size.index())
    }

    /// The `bool` in a cell, as 0 or 1.
    fn flag(&self, body: &mut Body, cell: Cell) -> Value {
        let address = self.address(body, cell);
        let byte = body.b.ins().load(I8, MEMORY, address, 0);
        body.b.ins().icmp_imm_u(IntCC::NotEqual, byte, 0)
    }
}

impl Body<'_> {
    /// A pointer in a struct of pointers, which has this offset on the machine that compiles.
    fn field(&mut self, base: Value, offset: usize) -> Value {
        self.pointer_at(base, offset / size_of::<usize>())
    }

    fn check_stamp(&mut self, weights: Value, Stamp { value, offsets }: Stamp) {
        let expected = self.b.ins().iconst(I64, value as i64);
        let status = self.b.ins().iconst(I32, Status::WrongWeights as i64);
        for offset in offsets {
            let address = self.b.ins().iadd_imm_s(weights, offset as i64);
            let found = self.b.ins().load(I64, MEMORY, address, 0);
            let differs = self.b.ins().icmp(IntCC::NotEqual, found, expected);
            self.return_if(differs, status);
        }
    }

    fn return_if(&mut self, condition: Value, status: Value) {
        let [exit, after] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(condition, exit, &[], after, &[]);
        self.b.switch_to_block(exit);
        self.b.ins().return_(&[status]);
        self.b.switch_to_block(after);
    }
}
