//! Kernels and their tiles in C. A tile is a function of its own, so that it has all the registers, and is shared.

use std::collections::BTreeSet;

use super::Printer;
use super::function::{Function, moved};
use super::instruction::{Scope, address, buffer_name};
use super::prune::pruned;
use crate::codegen::tile::{Tile, TileLoop, TileOp};
use crate::kernel::ir::{Instruction, SCRATCH, Statement, has_floats};
use crate::kernel::{Atom, Index};
use crate::program::NamedKernel;
use crate::target::ByteDot;

pub(super) fn kernel_name(kernel: &NamedKernel) -> String {
    format!("cn_{}", kernel.name)
}

/// The greatest magnitude of an index, or of one that is divided in it.
fn reach(index: &Index) -> u64 {
    let (low, high) = index.range();
    let inner = index.terms().iter().map(|(atom, _)| match atom {
        Atom::Var(var) => var.extent as u64,
        Atom::Quotient(dividend, _) | Atom::Remainder(dividend, _) => reach(dividend),
    });
    inner.fold(low.unsigned_abs().max(high.unsigned_abs()), u64::max)
}

impl Printer<'_> {
    /// A kernel is the pool's task. Its arguments are its buffers and then, if it needs scratch memory, the first thread's
    /// and the others'.
    pub(super) fn kernel(&mut self, kernel: &NamedKernel) {
        let NamedKernel { code, buffers, .. } = kernel;
        let body = pruned(&code.body);
        self.has_floats |= has_floats(&body);
        let mut used = BTreeSet::new();
        let mut note = |statement: &Statement| {
            used.extend(statement.address().map(|address| address.buffer));
            self.reach = self.reach.max(match statement {
                Statement::Set(_, Instruction::Index(index)) => reach(index),
                Statement::For(counter, _) => counter.extent as u64,
                _ => statement.address().map_or(code.item.extent as u64, |address| reach(&address.offset)),
            });
        };
        body.iter().for_each(|statement| statement.visit(&mut note));

        let mut f = Function::new();
        f.line("const uintptr_t *buffers = (const uintptr_t *)arguments;");
        for &buffer in &used {
            let value = match buffer {
                SCRATCH if kernel.is_parallel => {
                    format!(
                        "thread ? buffers[{}] + (thread - 1) * {} : buffers[{buffers}]",
                        buffers + 1,
                        code.scratch_size
                    )
                }
                SCRATCH => format!("buffers[{buffers}]"),
                _ => format!("buffers[{buffer}]"),
            };
            f.line(format_args!("uintptr_t {} = {value};", buffer_name(buffer)));
        }
        f.line("(void)buffers, (void)thread;");
        f.open(format_args!("for (size_t {0} = begin; {0} < end; {0}++)", code.item));
        self.statements(&mut f, &mut Scope::new(1, self.machine.byte_dot), &kernel.name, &body);
        f.close();
        self.define(
            "CN_APART void",
            kernel_name(kernel),
            "void *arguments, size_t thread, size_t begin, size_t end",
            f,
        );
    }

    fn statements(&mut self, f: &mut Function, scope: &mut Scope, owner: &str, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Set(result, instruction) => scope.set(f, *result, instruction),
                Statement::Store(access, value) => scope.store(f, access, *value),
                Statement::Prefetch(_) => {}
                Statement::Bind(var, value) => f.line(format_args!("size_t {var} = (size_t){};", scope.get(*value))),
                Statement::For(counter, body) => {
                    f.open(format_args!("for (size_t {counter} = 0; {counter} < {}; {counter}++)", counter.extent));
                    self.statements(f, scope, owner, body);
                    f.close();
                }
                Statement::If(mask, body) => {
                    f.open(format_args!("if ({})", scope.get(*mask)));
                    self.statements(f, scope, owner, body);
                    f.close();
                }
                Statement::Tile(lanes, body) => {
                    let (tile, starts) = Tile::outline(body);
                    if !starts.is_empty() {
                        let name = self.tile(owner, *lanes, tile);
                        f.line(format_args!("{name}({});", starts.iter().map(address).collect::<Vec<_>>().join(", ")));
                        f.callees.push(name);
                    }
                }
            }
        }
    }

    /// The name of a tile of the kernel `owner`. Equal tiles are printed once.
    fn tile(&mut self, owner: &str, lanes: usize, tile: Tile) -> String {
        let key = (lanes, tile);
        if let Some(name) = self.tiles.get(&key) {
            return name.clone();
        }
        let tile = &key.1;
        let name = format!("cn_{owner}_tile_{}", self.tiles.len());
        let mut scope = Scope::new(lanes, self.machine.byte_dot);
        if self.machine.byte_dot == ByteDot::Across {
            note_totals(&tile.body, &mut scope);
        }
        let mut f = Function::new();
        tile_ops(&mut f, &mut scope, &tile.body, 0);
        let parameters: Vec<String> = (0..tile.pointers).map(|number| format!("uintptr_t p{number}")).collect();
        self.define("CN_APART void", name.clone(), &parameters.join(", "), f);
        self.tiles.insert(key, name.clone());
        name
    }
}

fn note_totals(ops: &[TileOp], scope: &mut Scope) {
    for op in ops {
        match op {
            TileOp::Set(sum, Instruction::DotBytes(_)) => _ = scope.totals.insert(sum.id),
            TileOp::Loop(inner) => note_totals(&inner.body, scope),
            _ => {}
        }
    }
}

fn tile_ops(f: &mut Function, scope: &mut Scope, ops: &[TileOp], depth: usize) {
    let advance = |f: &mut Function, advances: &[(usize, i64)], times: i64| {
        for &(pointer, stride) in advances {
            f.line(format_args!("p{pointer} = {};", moved(buffer_name(pointer), stride * times)));
        }
    };
    for (position, op) in ops.iter().enumerate() {
        match op {
            TileOp::Set(result, instruction) => scope.set(f, *result, instruction),
            TileOp::Store(access, value) => scope.store(f, access, *value),
            TileOp::Prefetch(_) => {}
            TileOp::Loop(TileLoop { count, advances, body }) => {
                f.open(format_args!("CN_REPEAT(n{depth}, {count})"));
                tile_ops(f, scope, body, depth + 1);
                advance(f, advances, 1);
                f.close();
                if depth > 0 || position + 1 < ops.len() {
                    advance(f, advances, -(*count as i64));
                }
            }
        }
    }
}
