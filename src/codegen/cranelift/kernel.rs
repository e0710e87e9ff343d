//! Kernels, and the tiles that Cranelift's vectors are wide enough for.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Signature, Value};

use super::instruction::Scope;
use super::{Backend, Body, Called, Effort};
use crate::codegen::tile::{Tile, TileLoop, TileOp};
use crate::codegen::{Generator, Result, Routine};
use crate::kernel::ir::{SCRATCH, Statement};
use crate::program::NamedKernel;

impl Backend {
    /// A kernel is the pool's task: `(arguments, thread, begin, end)`.
    pub(super) fn kernel_signature(&self) -> Signature {
        self.signature(&[I64; 4], &[])
    }
}

impl Generator<'_> {
    /// A kernel's arguments are its buffers and then, if it needs scratch memory, the first thread's and the others'.
    pub(in crate::codegen) fn kernel(&mut self, kernel: &NamedKernel) -> Result<Routine> {
        let NamedKernel { name, code, buffers, .. } = kernel;
        let called = if kernel.is_parallel { Called::ByPointer } else { Called::Directly };
        self.define(
            name.clone(),
            self.backend.kernel_signature(),
            called,
            Effort::Optimize,
            |this, body, parameters| {
                let &[arguments, thread, begin, end] = parameters else { unreachable!("the signature has four") };
                let mut scope = Scope::new(1, this.machine.has_fma);
                for number in 0..*buffers {
                    let pointer = body.pointer_at(arguments, number);
                    scope.add_buffer(&mut body.b, number, pointer);
                }
                if code.scratch_size > 0 {
                    let [first, others] = [0, 1].map(|after| body.pointer_at(arguments, buffers + after));
                    let earlier = body.b.ins().iadd_imm_s(thread, -1);
                    let offset = body.b.ins().imul_imm_s(earlier, code.scratch_size as i64);
                    let own = body.b.ins().iadd(others, offset);
                    let scratch = body.b.ins().select(thread, own, first);
                    scope.add_buffer(&mut body.b, SCRATCH, scratch);
                }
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
                Statement::For(counter, inner) => body.repeat(counter.extent, |body, value| {
                    scope.variables.insert(counter.id, value);
                    self.statements(name, body, scope, inner)
                })?,
                Statement::If(mask, inner) => {
                    let mask = scope.get(&mut body.b, *mask);
                    body.when(mask, |body| self.statements(name, body, scope, inner))?;
                }
                Statement::Tile(_, inner) => {
                    let (tile, starts) = Tile::outline(inner);
                    let callee = body.import(self.tile(name, tile)?, self.backend.tile_signature());
                    let pointers: Vec<Value> = starts.iter().map(|start| scope.pointer(&mut body.b, start)).collect();
                    let array = body.pointer_array(&pointers);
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
                let mut scope = Scope::new(this.machine.lanes, this.machine.has_fma);
                for number in 0..tile.pointers {
                    let pointer = body.pointer_at(parameters[0], number);
                    scope.add_buffer(&mut body.b, number, pointer);
                }
                body.tile_ops(&mut scope, &tile.body);
                body.b.ins().return_(&[]);
                Ok(())
            },
        )
    }
}

impl Body<'_> {
    fn repeat<T>(&mut self, count: usize, body: impl FnOnce(&mut Self, Value) -> T) -> T {
        let [first, end] = [0, count as i64].map(|bound| self.b.ins().iconst(I64, bound));
        self.count(first, end, body)
    }

    fn tile_ops(&mut self, scope: &mut Scope, ops: &[TileOp]) {
        for op in ops {
            match op {
                TileOp::Set(result, instruction) => scope.set(&mut self.b, *result, instruction),
                TileOp::Store(access, value) => scope.store(&mut self.b, access, *value),
                TileOp::Prefetch(_) => {}
                TileOp::Loop(TileLoop { count, advances, body }) => {
                    self.repeat(*count, |this, _| {
                        this.tile_ops(scope, body);
                        this.advance(scope, advances, 1);
                    });
                    self.advance(scope, advances, -(*count as i64));
                }
            }
        }
    }

    fn advance(&mut self, scope: &Scope, advances: &[(usize, i64)], times: i64) {
        for (pointer, stride) in advances {
            let before = self.b.use_var(scope.buffers[pointer]);
            let after = self.b.ins().iadd_imm_s(before, stride * times);
            self.b.def_var(scope.buffers[pointer], after);
        }
    }
}
