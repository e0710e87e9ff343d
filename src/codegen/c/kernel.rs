//! Kernels and their tiles in C. A tile is a function of its own, so that it has all the registers, and is shared.

use std::collections::BTreeSet;

use super::Printer;
use super::function::{Function, moved};
use super::instruction::{Scope, address, buffer_name, size_name, sum};
use super::prune::pruned;
use crate::codegen::tile::{Amount, Tile, TileLoop, TileOp};
use crate::kernel::Index;
use crate::kernel::ir::{Instruction, SCRATCH, Statement, has_floats};
use crate::program::NamedKernel;
use crate::target::ByteDot;

pub(super) fn kernel_name(kernel: &NamedKernel) -> String {
    format!("cn_{}", kernel.name)
}

impl Printer<'_> {
    /// A kernel is the pool's task. Its arguments are its buffers, its sizes and then, if it needs scratch memory, the
    /// first thread's and the others'.
    pub(super) fn kernel(&mut self, kernel: &NamedKernel) {
        let NamedKernel { code, buffers, sizes, .. } = kernel;
        let body = pruned(&code.body);
        self.has_floats |= has_floats(&body);
        let mut used = BTreeSet::new();
        let mut note = |statement: &Statement| {
            used.extend(statement.address().map(|address| address.buffer));
            self.reach = self.reach.max(statement.index().map_or(code.item.extent as u64, Index::reach));
        };
        body.iter().for_each(|statement| statement.visit(&mut note));

        let mut f = Function::new();
        f.line("const uintptr_t *buffers = (const uintptr_t *)arguments;");
        for (number, size) in sizes.iter().enumerate() {
            f.line(format_args!("size_t {0} = buffers[{1}]; (void){0};", size_name(size), buffers + number));
        }
        let buffers = buffers + sizes.len();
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
                Statement::For(counter, count, body) => {
                    f.open(format_args!("for (size_t {counter} = 0; {counter} < {}; {counter}++)", sum(None, count)));
                    self.statements(f, scope, owner, body);
                    f.close();
                }
                Statement::If(mask, body) => {
                    f.open(format_args!("if ({})", scope.get(*mask)));
                    self.statements(f, scope, owner, body);
                    f.close();
                }
                Statement::Tile(lanes, body) => {
                    let (tile, arguments) = Tile::outline(body);
                    if !arguments.pointers.is_empty() {
                        let name = self.tile(owner, *lanes, tile);
                        let numbers = arguments.numbers.iter().map(|number| sum(None, number));
                        let arguments: Vec<String> = arguments.pointers.iter().map(address).chain(numbers).collect();
                        f.line(format_args!("{name}({});", arguments.join(", ")));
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
        (0..tile.numbers).for_each(|number| f.line(format_args!("(void)m{number};")));
        tile_ops(&mut f, &mut scope, &tile.body, 0);
        let numbers = (0..tile.numbers).map(|number| format!("size_t m{number}"));
        let parameters: Vec<String> =
            (0..tile.pointers).map(|number| format!("uintptr_t p{number}")).chain(numbers).collect();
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
    let advance = |f: &mut Function, moves: &[(usize, Amount)]| {
        for &(pointer, amount) in moves {
            match amount {
                Amount::Fixed(bytes) => f.line(format_args!("p{pointer} = {};", moved(buffer_name(pointer), bytes))),
                Amount::Given(number) => f.line(format_args!("p{pointer} = p{pointer} + m{number};")),
            }
        }
    };
    for (position, op) in ops.iter().enumerate() {
        match op {
            TileOp::Set(result, instruction) => scope.set(f, *result, instruction),
            TileOp::Store(access, value) => scope.store(f, access, *value),
            TileOp::Prefetch(_) => {}
            TileOp::IfAny(mask, body) => {
                f.open(format_args!("if ({})", scope.any(*mask)));
                tile_ops(f, scope, body, depth);
                f.close();
            }
            TileOp::Loop(TileLoop { count, advances, returns, body, .. }) => {
                let count = match count {
                    Amount::Fixed(count) => count.to_string(),
                    Amount::Given(number) => format!("m{number}"),
                };
                f.open(format_args!("CN_REPEAT(n{depth}, {count})"));
                tile_ops(f, scope, body, depth + 1);
                advance(f, advances);
                f.close();
                if depth > 0 || position + 1 < ops.len() {
                    advance(f, returns);
                }
            }
        }
    }
}
