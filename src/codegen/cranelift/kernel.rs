//! Kernels, and the tiles that Cranelift's vectors are wide enough for.

use std::collections::HashMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Signature, Value};

use super::instruction::Scope;
use super::schedule::{Cursor, Schedule, Source, Step};
use super::{Backend, Body, Called, Effort};
use crate::codegen::tile::{Amount, Tile, TileLoop, TileOp};
use crate::codegen::{Generator, Result, Routine};
use crate::kernel::Atom;
use crate::kernel::ir::{SCRATCH, Statement};
use crate::program::NamedKernel;
use crate::target::ByteDot;

impl Backend {
    /// A kernel is the pool's task: `(arguments, thread, begin, end)`.
    pub(super) fn kernel_signature(&self) -> Signature {
        self.signature(&[I64; 4], &[])
    }
}

impl Generator<'_> {
    /// A kernel's arguments are its buffers, its sizes and then, if it needs scratch memory, the first thread's and the others'.
    pub(in crate::codegen) fn kernel(&mut self, kernel: &NamedKernel) -> Result<Routine> {
        let NamedKernel { name, code, buffers, sizes, .. } = kernel;
        let called = if kernel.is_parallel { Called::ByPointer } else { Called::Directly };
        self.define(
            name.clone(),
            self.backend.kernel_signature(),
            called,
            Effort::Optimize,
            |this, body, parameters| {
                let &[arguments, thread, begin, end] = parameters else { unreachable!("the signature has four") };
                let mut scope = Scope::new(this.machine, 1);
                for number in 0..*buffers {
                    let pointer = body.pointer_at(arguments, number);
                    scope.add_buffer(&mut body.b, number, pointer);
                }
                for (number, size) in sizes.iter().enumerate() {
                    scope.invariants.insert(Atom::Size(size.clone()), body.pointer_at(arguments, buffers + number));
                }
                for atom in code.invariants() {
                    let value = scope.atom(&mut body.b, &atom);
                    scope.invariants.insert(atom, value);
                }
                if code.scratch_size > 0 {
                    let [first, others] = [0, 1].map(|after| body.pointer_at(arguments, buffers + sizes.len() + after));
                    let earlier = body.b.ins().iadd_imm_s(thread, -1);
                    let offset = body.b.ins().imul_imm_s(earlier, code.scratch_size as i64);
                    let own = body.b.ins().iadd(others, offset);
                    let scratch = body.b.ins().select(thread, own, first);
                    scope.add_buffer(&mut body.b, SCRATCH, scratch);
                }
                scope.items = vec![begin, end];
                let any = body.b.ins().icmp(IntCC::UnsignedLessThan, begin, end);
                body.when(any, |body| {
                    body.count(begin, end, |body, item| {
                        scope.variables.insert(code.item.id, item);
                        this.statements(name, body, &mut scope, &code.body)
                    })
                })?;
                body.b.ins().return_(&[]);
                Ok(())
            },
        )
    }

    fn statements(&mut self, name: &str, body: &mut Body, scope: &mut Scope, statements: &[Statement]) -> Result<()> {
        for statement in statements {
            match statement {
                Statement::Set(result, instruction) => scope.set(&mut body.b, *result, instruction),
                Statement::Store(access, value) => scope.store(&mut body.b, access, *value),
                Statement::Prefetch(_) => {}
                Statement::Bind(var, value) => _ = scope.variables.insert(var.id, scope.get(&mut body.b, *value)),
                Statement::For(counter, count, inner) => {
                    let first = body.b.ins().iconst(I64, 0);
                    let end = scope.index(&mut body.b, count);
                    body.unless_zero(end, count.range().0 <= 0, |body| {
                        body.count(first, end, |body, value| {
                            scope.variables.insert(counter.id, value);
                            self.statements(name, body, scope, inner)
                        })
                    })?;
                }
                Statement::If(mask, inner) => {
                    let condition = scope.condition(&mut body.b, *mask);
                    body.when(condition, |body| self.statements(name, body, scope, inner))?;
                }
                Statement::Tile(_, inner) => {
                    let (tile, arguments) = Tile::outline(inner);
                    let callee = body.import(self.tile(name, tile)?, self.backend.tile_signature());
                    let mut values: Vec<Value> =
                        arguments.pointers.iter().map(|start| scope.pointer(&mut body.b, start)).collect();
                    values.extend(arguments.numbers.iter().map(|number| scope.index(&mut body.b, number)));
                    let array = body.pointer_array(&values);
                    body.b.ins().call(callee, &[array]);
                }
            }
        }
        Ok(())
    }

    pub(in crate::codegen) fn narrow_tile(&mut self, name: String, tile: &Tile) -> Result<Routine> {
        self.define(
            name,
            self.backend.tile_signature(),
            Called::Directly,
            Effort::AsWritten,
            |this, body, parameters| {
                let mut scope = Scope::new(this.machine, this.machine.lanes);
                for number in 0..tile.pointers {
                    let pointer = body.pointer_at(parameters[0], number);
                    scope.add_buffer(&mut body.b, number, pointer);
                }
                if this.machine.byte_dot == ByteDot::Long {
                    scope.lengthen_sums(&mut body.b, &tile.body);
                }
                let numbers: Vec<Value> =
                    (0..tile.numbers).map(|number| body.pointer_at(parameters[0], tile.pointers + number)).collect();
                body.tile_ops(&mut scope, &numbers, &tile.body);
                body.b.ins().return_(&[]);
                Ok(())
            },
        )
    }
}

impl Body<'_> {
    /// Builds `then`, to run unless `count` is 0, if it `may_be`.
    pub(super) fn unless_zero<T>(&mut self, count: Value, may_be: bool, then: impl FnOnce(&mut Self) -> T) -> T {
        if may_be { self.when(count, then) } else { then(self) }
    }

    fn tile_ops(&mut self, scope: &mut Scope, numbers: &[Value], ops: &[TileOp]) {
        for op in ops {
            match op {
                TileOp::Set(result, instruction) => scope.set(&mut self.b, *result, instruction),
                TileOp::Store(access, value) => scope.store(&mut self.b, access, *value),
                TileOp::Prefetch(_) => {}
                TileOp::IfAny(mask, body) => {
                    let condition = scope.condition(&mut self.b, *mask);
                    self.when(condition, |this| this.tile_ops(scope, numbers, body));
                }
                TileOp::Loop(TileLoop { count, advances, returns, body, .. }) => {
                    let first = self.b.ins().iconst(I64, 0);
                    let end = match *count {
                        Amount::Fixed(count) => self.b.ins().iconst(I64, count),
                        Amount::Given(number) => numbers[number],
                    };
                    self.unless_zero(end, matches!(count, Amount::Given(_)), |this| {
                        if scope.machine.multiplies_by_lane()
                            && let Some(schedule) = Schedule::new(body, scope.buffers.len())
                        {
                            return this.scheduled_loop(scope, numbers, end, advances, &schedule);
                        }
                        this.count(first, end, |this, _| {
                            this.tile_ops(scope, numbers, body);
                            this.advance(scope, numbers, advances);
                        });
                        this.advance(scope, numbers, returns);
                    });
                }
            }
        }
    }

    /// Only the cursors move, so there is nothing to put back. Counting `passes` down saves a comparison.
    fn scheduled_loop(
        &mut self,
        scope: &mut Scope,
        numbers: &[Value],
        passes: Value,
        advances: &[(usize, Amount)],
        schedule: &Schedule,
    ) {
        let mut moves = Vec::new();
        for Cursor { number, start } in &schedule.cursors {
            let pointer = scope.pointer(&mut self.b, start);
            scope.add_buffer(&mut self.b, *number, pointer);
            moves.extend(advances.iter().filter(|(pointer, _)| *pointer == start.buffer).map(|&(_, by)| (*number, by)));
        }
        self.count_down(passes, |this| {
            let mut loaded = HashMap::new();
            for step in &schedule.steps {
                match *step {
                    Step::Load(load) => _ = loaded.insert(load, scope.load(&mut this.b, &schedule.loads[load])),
                    Step::Take(result, Source { load, lane }) => scope.take(&mut this.b, result, loaded[&load], lane),
                    Step::Set(result, instruction) => scope.set(&mut this.b, result, instruction),
                }
            }
            this.advance(scope, numbers, &moves);
        });
    }

    fn advance(&mut self, scope: &Scope, numbers: &[Value], moves: &[(usize, Amount)]) {
        for (pointer, amount) in moves {
            let before = self.b.use_var(scope.buffers[pointer]);
            let after = match *amount {
                Amount::Fixed(bytes) => self.b.ins().iadd_imm_s(before, bytes),
                Amount::Given(number) => self.b.ins().iadd(before, numbers[number]),
            };
            self.b.def_var(scope.buffers[pointer], after);
        }
    }
}
