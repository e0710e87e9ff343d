//! Writes the vector IR. The same calls write scalar code or a tile, depending on where they are made.

use std::cell::{Cell, RefCell};

use super::ir::{Access, Address, Binary, Instruction, Kernel, Reg, Statement, Type, Unary, fits_tile, has_floats};
use crate::size::{Index, Size, Var};
use crate::target::{Goal, Machine};
use crate::tensor::ElementType;

/// Builds one kernel. Methods take `&self`, so calls nest.
pub(crate) struct Builder<'t> {
    pub machine: &'t Machine,
    pub goal: Goal,
    /// The statements of the innermost open block.
    block: RefCell<Vec<Statement>>,
    /// Registers and variables are numbered together. The work item is 0.
    next_id: Cell<u32>,
    items: RefCell<Size>,
    /// The bytes of scratch memory that are reserved now, and the most that ever were.
    scratch_top: Cell<usize>,
    scratch_size: Cell<usize>,
    lanes: Cell<usize>,
    /// Set when the tile being written turns out to need something that tiles lack.
    refused: Cell<bool>,
}

/// A register, or a number that takes the type of the registers beside it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arg {
    Reg(Reg),
    Float(f64),
    Int(i64),
}

impl From<Reg> for Arg {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}

impl From<f64> for Arg {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<i64> for Arg {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

/// So many times four bytes, side by side from `byte` on, which may be any.
pub(super) fn words(buffer: usize, byte: Index, lanes: usize) -> Access {
    Access { address: Address { buffer, offset: byte }, element: ElementType::I32, lanes, step: 1, is_aligned: false }
}

macro_rules! binary_methods {
    ($($name:ident => $op:ident,)*) => {$(
        pub fn $name(&self, x: impl Into<Arg>, y: impl Into<Arg>) -> Reg {
            self.binary(Binary::$op, x, y)
        }
    )*};
}

impl<'t> Builder<'t> {
    pub fn new(machine: &'t Machine, goal: Goal) -> Self {
        Self {
            machine,
            goal,
            block: RefCell::default(),
            next_id: Cell::new(1),
            items: RefCell::new(1.into()),
            scratch_top: Cell::new(0),
            scratch_size: Cell::new(0),
            lanes: Cell::new(1),
            refused: Cell::new(false),
        }
    }

    pub fn finish(self) -> Kernel {
        let items = self.items.into_inner();
        Kernel {
            item: Var { id: 0, extent: items.room() },
            items,
            scratch_size: self.scratch_size.get(),
            body: self.block.into_inner(),
        }
    }

    /// Makes the kernel a grid of work items, and returns the coordinates of the current one.
    pub fn work_grid(&self, shape: &[Size]) -> Vec<Index> {
        let items: Size = shape.iter().product();
        let item = Index::from(Var { id: 0, extent: items.room() });
        self.items.replace(items);
        self.coordinates(&item, shape)
    }

    /// Like [`work_grid`](Self::work_grid), but in each odd `pass` a thread goes through its items backward.
    pub fn work_grid_to_and_fro(&self, shape: &[Size], pass: &Size) -> Vec<Index> {
        let items: Size = shape.iter().product();
        let item = self.index(&Var { id: 0, extent: items.room() }.into());
        let [first, end] = [Instruction::FirstItem, Instruction::EndOfItems].map(|bound| self.define(Type::I64, bound));
        let mirrored = self.sub(self.add(first, self.sub(end, 1)), item);
        let is_even = self.equal(self.index(&pass.index().remainder(2)), 0);
        let position = self.bind(self.select(is_even, item, mirrored), items.room());
        self.items.replace(items);
        self.coordinates(&position, shape)
    }

    /// Runs `body` unless scratch memory still holds what it gave for the item before, which differed only in this `last` coordinate.
    pub fn once_for_neighbours(&self, last: &Index, body: impl FnOnce()) {
        let item = self.index(&Var { id: 0, extent: self.items.borrow().room() }.into());
        let is_first = self.equal(item, self.define(Type::I64, Instruction::FirstItem));
        self.when(self.or(is_first, self.equal(self.index(last), 0)), body);
    }

    /// The coordinates of a row-major `position` in `shape`, each computed once.
    pub fn coordinates(&self, position: &Index, shape: &[Size]) -> Vec<Index> {
        let bind = |(coordinate, extent): (Index, &Size)| {
            if extent.room() == 1 { Index::default() } else { self.bind(self.index(&coordinate), extent.room()) }
        };
        position.coordinates_in(shape).into_iter().zip(shape).map(bind).collect()
    }

    /// Reserves scratch memory for `count` elements, and returns the position of the first in the scratch buffer.
    pub fn scratch(&self, element: ElementType, count: usize) -> i64 {
        let start = self.scratch_top.get();
        self.scratch_top.set((start + count * element.size()).next_multiple_of(64));
        self.scratch_size.set(self.scratch_size.get().max(self.scratch_top.get()));
        (start / element.size()) as i64
    }

    /// Frees the scratch memory that `body` reserves, for the code after it.
    pub fn freeing_scratch(&self, body: impl FnOnce()) {
        let top = self.scratch_top.get();
        body();
        self.scratch_top.set(top);
    }

    /// The lanes that registers have here: the machine's in a tile, and otherwise 1.
    pub fn lanes(&self) -> usize {
        self.lanes.get()
    }

    // Control flow.

    /// Writes `body` as a tile if it can be one, and otherwise writes it again as scalar code.
    pub fn vectorized(&self, body: impl Fn()) {
        if !self.try_tile(&body) {
            body();
        }
    }

    /// Writes `body` as a tile, of all the machine's lanes or else of those that it has for floats. If it cannot be one,
    /// writes nothing and returns false.
    pub fn try_tile(&self, body: impl Fn()) -> bool {
        let Machine { lanes, float_lanes, .. } = *self.machine;
        self.try_tile_of(lanes, &body) || (float_lanes < lanes && self.try_tile_of(float_lanes, &body))
    }

    fn try_tile_of(&self, lanes: usize, body: impl FnOnce()) -> bool {
        let top = self.scratch_top.get();
        self.lanes.set(lanes);
        let statements = self.nested(body);
        self.lanes.set(1);
        let has_lanes = lanes <= self.machine.float_lanes || !has_floats(&statements);
        let fits = !self.refused.replace(false) && has_lanes && fits_tile(&statements);
        if fits {
            self.push(Statement::Tile(lanes, statements));
        } else {
            self.scratch_top.set(top);
        }
        fits
    }

    /// Says that the tile being written cannot be one.
    pub fn refuse_tile(&self) {
        self.refused.set(true);
    }

    /// Runs `body` if `mask` is set. A tile runs it on all lanes or none, so there it must select those that it is for.
    pub fn when(&self, mask: Reg, body: impl FnOnce()) {
        let statements = self.nested(body);
        self.push(Statement::If(mask, statements));
    }

    // Indices and memory.

    pub fn index(&self, index: &Index) -> Reg {
        self.define(Type::I64, Instruction::Index(index.clone()))
    }

    /// The present value of an `I64` register, which lies in `0..extent`, as an index.
    pub fn bind(&self, value: Reg, extent: usize) -> Index {
        let var = self.fresh_var(extent);
        self.push(Statement::Bind(var, value));
        var.into()
    }

    /// Loads `lanes` elements that are `step` apart, from the element at `position` on.
    pub fn load(&self, buffer: usize, element: ElementType, position: &Index, lanes: usize, step: i64) -> Reg {
        let address = Address { buffer, offset: position * element.size() as i64 };
        let step = if lanes == 1 { 0 } else { step };
        self.define(Type::of(element), Instruction::Load(Access { address, element, lanes, step, is_aligned: true }))
    }

    /// Stores the first `lanes` lanes of `value` side by side, from the element at `position` on.
    pub fn store(&self, buffer: usize, element: ElementType, position: &Index, lanes: usize, value: Reg) {
        self.store_apart(buffer, element, position, (lanes, 1), value);
    }

    /// The same for elements that are `step` apart, which takes an instruction or two for each lane.
    pub fn store_apart(
        &self,
        buffer: usize,
        element: ElementType,
        position: &Index,
        (lanes, step): (usize, i64),
        value: Reg,
    ) {
        let address = Address { buffer, offset: position * element.size() as i64 };
        self.push(Statement::Store(Access { address, element, lanes, step, is_aligned: true }, value));
    }

    /// Loads four bytes into each of `lanes` lanes, from `byte` on. One lane's are repeated in all the others.
    pub fn load_words(&self, buffer: usize, byte: Index, lanes: usize) -> Reg {
        self.load_access(Access { step: (lanes > 1).into(), ..words(buffer, byte, lanes) })
    }

    pub fn load_access(&self, access: Access) -> Reg {
        self.define(Type::of(access.element), Instruction::Load(access))
    }

    pub fn store_access(&self, access: Access, value: Reg) {
        self.push(Statement::Store(access, value));
    }

    pub fn prefetch(&self, buffer: usize, byte: Index) {
        self.push(Statement::Prefetch(Address { buffer, offset: byte }));
    }

    // Arithmetic.

    /// A register of type `ty` that holds a number, or the register itself.
    pub fn value(&self, ty: Type, value: impl Into<Arg>) -> Reg {
        match (value.into(), ty) {
            (Arg::Reg(reg), _) => {
                assert_eq!(reg.ty, ty, "operands of different types");
                reg
            }
            (Arg::Float(value), Type::F32) => self.bits(ty, (value as f32).to_bits().into()),
            (Arg::Float(value), Type::F64) => self.bits(ty, value.to_bits()),
            (Arg::Int(value), Type::I32) => self.bits(ty, (value as u32).into()),
            (Arg::Int(value), Type::I64) => self.bits(ty, value as u64),
            (number, _) => panic!("{number:?} is not of type {ty:?}"),
        }
    }

    pub fn bits(&self, ty: Type, bits: u64) -> Reg {
        self.define(ty, Instruction::Constant(bits))
    }

    /// A new register that starts as a copy of `value`, for [`Builder::set`] to change.
    pub fn variable(&self, value: Reg) -> Reg {
        self.define(value.ty, Instruction::Copy(value))
    }

    pub fn set(&self, variable: Reg, value: Reg) {
        self.push(Statement::Set(variable, Instruction::Copy(value)));
    }

    /// `sum += x * y`, in place.
    pub fn accumulate(&self, sum: Reg, x: Reg, y: Reg) {
        self.push(Statement::Set(sum, Instruction::MulAdd([x, y, sum])));
    }

    /// `sum += x`, in place.
    pub fn increase(&self, sum: Reg, x: Reg) {
        self.push(Statement::Set(sum, Instruction::Binary(Binary::Add, [sum, x])));
    }

    /// Adds the products of the bytes of `x` and `y` to `sum`, in place.
    pub fn accumulate_bytes(&self, sum: Reg, x: Reg, y: Reg) {
        self.push(Statement::Set(sum, Instruction::DotBytes([x, y, sum])));
    }

    /// An operation whose result has the type of its operand.
    pub fn unary(&self, op: Unary, x: Reg) -> Reg {
        self.define(x.ty, Instruction::Unary(op, x))
    }

    pub fn bitcast(&self, x: Reg, to: Type) -> Reg {
        self.conversion(Unary::Bitcast, x, to)
    }

    pub fn convert(&self, x: Reg, to: Type) -> Reg {
        self.conversion(Unary::Convert, x, to)
    }

    pub fn convert_unsigned(&self, x: Reg, to: Type) -> Reg {
        self.conversion(Unary::ConvertUnsigned, x, to)
    }

    pub fn conversion(&self, op: Unary, x: Reg, to: Type) -> Reg {
        if x.ty == to { x } else { self.define(to, Instruction::Unary(op, x)) }
    }

    pub fn binary(&self, op: Binary, x: impl Into<Arg>, y: impl Into<Arg>) -> Reg {
        let operands = self.operands([x.into(), y.into()]);
        self.define(if op.is_comparison() { Type::I32 } else { operands[0].ty }, Instruction::Binary(op, operands))
    }

    binary_methods! {
        add => Add,
        sub => Sub,
        mul => Mul,
        div => Div,
        min => Min,
        max => Max,
        and => And,
        or => Or,
        xor => Xor,
        equal => Equal,
        not_equal => NotEqual,
        less => Less,
        less_equal => LessEqual,
    }

    /// `x * y + z`
    pub fn mul_add(&self, x: impl Into<Arg>, y: impl Into<Arg>, z: impl Into<Arg>) -> Reg {
        let operands = self.operands([x.into(), y.into(), z.into()]);
        self.define(operands[0].ty, Instruction::MulAdd(operands))
    }

    pub fn select(&self, mask: Reg, then: impl Into<Arg>, otherwise: impl Into<Arg>) -> Reg {
        let [then, otherwise] = self.operands([then.into(), otherwise.into()]);
        self.define(then.ty, Instruction::Select([mask, then, otherwise]))
    }

    /// The mask of the first `count` lanes.
    pub fn first_lanes(&self, count: usize) -> Reg {
        self.less(self.define(Type::I32, Instruction::LaneNumbers), count as i64)
    }

    fn operands<const N: usize>(&self, args: [Arg; N]) -> [Reg; N] {
        let ty = args.iter().find_map(|arg| if let Arg::Reg(reg) = arg { Some(reg.ty) } else { None });
        args.map(|arg| self.value(ty.expect("one operand is a register"), arg))
    }

    fn define(&self, ty: Type, instruction: Instruction) -> Reg {
        let result = Reg { id: self.fresh_id(), ty };
        self.push(Statement::Set(result, instruction));
        result
    }

    pub(super) fn fresh_var(&self, extent: usize) -> Var {
        Var { id: self.fresh_id(), extent }
    }

    fn fresh_id(&self) -> u32 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub(super) fn push(&self, statement: Statement) {
        self.block.borrow_mut().push(statement);
    }

    pub(super) fn nested(&self, body: impl FnOnce()) -> Vec<Statement> {
        let outer = self.block.take();
        body();
        self.block.replace(outer)
    }
}
