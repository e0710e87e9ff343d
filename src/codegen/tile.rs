//! Lifts a tile out of its kernel, as a leaf routine that takes only an array of pointers and of the numbers that sizes decide.
//!
//! Each address becomes a pointer and a constant displacement. Loops move the pointers and put them back
//! when they end. Nothing of the tile's position remains in it, so equal tiles share one routine.

use std::collections::HashMap;

use crate::kernel::ir::{Access, Address, Instruction, Reg, Statement};
use crate::kernel::{Index, Var};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    pub pointers: usize,
    /// The numbers that it is given after them.
    pub numbers: usize,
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
    /// Arithmetic that is skipped if the mask is set in no lane.
    IfAny(Reg, Vec<TileOp>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileLoop {
    /// One that is given may be 0.
    pub count: Amount,
    pub most_passes: usize,
    /// The pointers that move after each pass, and by how many bytes.
    pub advances: Vec<(usize, Amount)>,
    /// The same after the last pass, which puts them back.
    pub returns: Vec<(usize, Amount)>,
    pub body: Vec<TileOp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Amount {
    Fixed(i64),
    /// One of the tile's numbers.
    Given(usize),
}

/// What a call of a tile passes.
pub(super) struct Arguments {
    pub pointers: Vec<Address>,
    pub numbers: Vec<Index>,
}

/// The largest displacement from a pointer.
const MAX_DISPLACEMENT: i64 = 1 << 30;

struct Pointer {
    start: Address,
    /// How it moves with each loop in which it is used.
    strides: HashMap<Var, Index>,
}

#[derive(Default)]
struct Outliner {
    pointers: Vec<Pointer>,
    numbers: Vec<Index>,
    registers: HashMap<u32, u32>,
    /// The counters of the loops around the current statement.
    counters: Vec<Var>,
}

impl Tile {
    /// The tile with these statements, and its arguments.
    pub fn outline(statements: &[Statement]) -> (Self, Arguments) {
        let mut outliner = Outliner::default();
        let body = outliner.block(statements);
        let Outliner { pointers, numbers, registers, .. } = outliner;
        let tile = Self { pointers: pointers.len(), numbers: numbers.len(), registers: registers.len(), body };
        (tile, Arguments { pointers: pointers.into_iter().map(|pointer| pointer.start).collect(), numbers })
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
            Statement::For(counter, count, body) => {
                self.counters.push(*counter);
                let body = self.block(body);
                self.counters.pop();
                let strides = self
                    .pointers
                    .iter()
                    .enumerate()
                    .filter_map(|(number, pointer)| Some((number, pointer.strides.get(counter)?.clone())));
                let strides: Vec<_> = strides.filter(|(_, stride)| stride.as_constant() != Some(0)).collect();
                let mut moves = |times: &Index| {
                    strides.iter().map(|(pointer, stride)| (*pointer, self.amount(stride.times(times)))).collect()
                };
                let (advances, returns) = (moves(&1.into()), moves(&(count * -1)));
                TileOp::Loop(TileLoop {
                    count: self.amount(count.clone()),
                    most_passes: counter.extent,
                    advances,
                    returns,
                    body,
                })
            }
            Statement::If(mask, body) => TileOp::IfAny(self.register(*mask), self.block(body)),
            Statement::Bind(..) | Statement::Tile(..) => {
                unreachable!("a tile holds no {statement:?}")
            }
        }
    }

    fn amount(&mut self, index: Index) -> Amount {
        if let Some(number) = index.as_constant() {
            return Amount::Fixed(number);
        }
        Amount::Given(self.numbers.iter().position(|known| *known == index).unwrap_or_else(|| {
            self.numbers.push(index);
            self.numbers.len() - 1
        }))
    }

    fn register(&mut self, reg: Reg) -> Reg {
        let next = self.registers.len() as u32;
        Reg { id: *self.registers.entry(reg.id).or_insert(next), ..reg }
    }

    /// Finds or makes a pointer that moves as `address` does.
    fn address(&mut self, Address { buffer, offset }: &Address) -> Address {
        let stride = |&counter: &Var| (counter, offset.step(counter).expect("addresses in a tile move evenly"));
        let strides: Vec<(Var, Index)> = self.counters.iter().map(stride).collect();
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
