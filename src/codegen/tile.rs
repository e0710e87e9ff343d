//! Lifts a tile out of its kernel, as a leaf routine that takes only an array of pointers.
//!
//! Each address becomes a pointer and a constant displacement. Loops move the pointers by constants and put them back
//! when they end. Nothing of the tile's position remains in it, so equal tiles share one routine.

use std::collections::HashMap;

use crate::kernel::Var;
use crate::kernel::ir::{Access, Address, Instruction, Reg, Statement};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    pub pointers: usize,
    /// Registers are numbered from 0 to below this.
    pub registers: usize,
    pub body: Vec<TileOp>,
}

/// In each address, `buffer` is the number of a pointer and `offset` is constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum TileOp {
    Set(Reg, Instruction),
    Store(Access, Reg),
    Prefetch(Address),
    Loop(TileLoop),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileLoop {
    pub count: usize,
    /// The pointers that move after each pass, and by how many bytes.
    pub advances: Vec<(usize, i64)>,
    pub body: Vec<TileOp>,
}

/// The largest displacement from a pointer.
const MAX_DISPLACEMENT: i64 = 1 << 30;

struct Pointer {
    start: Address,
    /// How it moves with each loop in which it is used.
    strides: HashMap<Var, i64>,
}

#[derive(Default)]
struct Outliner {
    pointers: Vec<Pointer>,
    registers: HashMap<u32, u32>,
    /// The counters of the loops around the current statement.
    counters: Vec<Var>,
}

impl Tile {
    /// The tile with these statements, and where each of its pointers starts.
    pub fn outline(statements: &[Statement]) -> (Self, Vec<Address>) {
        let mut outliner = Outliner::default();
        let body = outliner.block(statements);
        let tile = Self { pointers: outliner.pointers.len(), registers: outliner.registers.len(), body };
        (tile, outliner.pointers.into_iter().map(|pointer| pointer.start).collect())
    }
}

impl Outliner {
    fn block(&mut self, statements: &[Statement]) -> Vec<TileOp> {
        statements.iter().map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &Statement) -> TileOp {
        match statement {
            Statement::Set(result, instruction) => {
                let mut instruction = instruction.clone();
                instruction.operands_mut().iter_mut().for_each(|operand| *operand = self.register(*operand));
                if let Instruction::Load(access) = &mut instruction {
                    access.address = self.address(&access.address);
                }
                TileOp::Set(self.register(*result), instruction)
            }
            Statement::Store(access, value) => {
                TileOp::Store(Access { address: self.address(&access.address), ..*access }, self.register(*value))
            }
            Statement::Prefetch(address) => TileOp::Prefetch(self.address(address)),
            Statement::For(counter, body) => {
                self.counters.push(*counter);
                let body = self.block(body);
                self.counters.pop();
                let strides = self.pointers.iter().map(|pointer| pointer.strides.get(counter).copied().unwrap_or(0));
                let advances = strides.enumerate().filter(|(_, stride)| *stride != 0).collect();
                TileOp::Loop(TileLoop { count: counter.extent, advances, body })
            }
            Statement::Bind(..) | Statement::If(..) | Statement::Tile(..) => {
                unreachable!("a tile holds no {statement:?}")
            }
        }
    }

    fn register(&mut self, reg: Reg) -> Reg {
        let next = self.registers.len() as u32;
        Reg { id: *self.registers.entry(reg.id).or_insert(next), ..reg }
    }

    /// Finds or makes a pointer that moves as `address` does.
    fn address(&mut self, Address { buffer, offset }: &Address) -> Address {
        let stride = |&counter: &Var| (counter, offset.stride(counter).expect("addresses in a tile move evenly"));
        let strides: Vec<(Var, i64)> = self.counters.iter().map(stride).collect();
        let start = offset.filter(|atom, _| !atom.mentions(&|var| self.counters.contains(&var))) + offset.constant();
        let serves = |Pointer { start: known, strides: moves }: &Pointer| {
            known.buffer == *buffer
                && known.offset.terms() == start.terms()
                && (start.constant() - known.offset.constant()).abs() <= MAX_DISPLACEMENT
                && strides.iter().all(|(counter, stride)| moves.get(counter).is_none_or(|known| known == stride))
        };
        let number = self.pointers.iter().position(serves).unwrap_or(self.pointers.len());
        if number == self.pointers.len() {
            self.pointers
                .push(Pointer { start: Address { buffer: *buffer, offset: start.clone() }, strides: HashMap::new() });
        }
        let pointer = &mut self.pointers[number];
        pointer.strides.extend(strides);
        Address { buffer: number, offset: (start.constant() - pointer.start.offset.constant()).into() }
    }
}
