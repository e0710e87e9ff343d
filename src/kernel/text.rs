//! The text form of the vector IR.
//!
//! `r7` is a register, `i3` an index variable, and `p1[i3*32 + 4]` a byte of the kernel's buffer 1. An access names its
//! element, then its lanes if there are several, then their distance unless they are side by side. `splat` is one
//! element in every lane.

use std::fmt::{self, Display, Formatter};

use super::ir::{Access, Address, Instruction, Kernel, Reg, SCRATCH, Statement, Type};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "for each item {} < {}, with {} bytes of scratch:", self.item, self.items, self.scratch_size)?;
        Block { statements: &self.body, indent: 2, is_tile: false }.fmt(f)
    }
}

#[derive(Clone, Copy)]
struct Block<'a> {
    statements: &'a [Statement],
    indent: usize,
    is_tile: bool,
}

impl Display for Block<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let inner = |statements| Block { statements, indent: self.indent + 2, ..*self };
        for statement in self.statements {
            write!(f, "{:1$}", "", self.indent)?;
            match statement {
                Statement::Set(result, instruction) => {
                    write!(f, "{result}: {} = ", spelled(result.ty))?;
                    self.write_instruction(f, result.ty, instruction)?;
                    writeln!(f)
                }
                Statement::Store(access, value) => writeln!(f, "store {access} = {value}"),
                Statement::Prefetch(address) => writeln!(f, "prefetch {address}"),
                Statement::Bind(var, value) => writeln!(f, "{var} < {} = {value}", var.extent),
                Statement::For(counter, count, body) => write!(f, "for {counter} < {count}:\n{}", inner(body)),
                Statement::If(mask, body) => write!(f, "if {mask}:\n{}", inner(body)),
                Statement::Tile(_, body) => write!(f, "tile:\n{}", Block { is_tile: true, ..inner(body) }),
            }?;
        }
        Ok(())
    }
}

impl Block<'_> {
    fn write_instruction(&self, f: &mut Formatter<'_>, ty: Type, instruction: &Instruction) -> fmt::Result {
        let name = match instruction {
            &Instruction::Constant(bits) => return write_constant(f, ty, bits),
            Instruction::Index(index) => return index.fmt(f),
            Instruction::Load(access) if self.is_tile && access.step == 0 => {
                return write!(f, "splat {} {}", access.element, access.address);
            }
            Instruction::Load(access) => return write!(f, "load {access}"),
            Instruction::Copy(x) => return x.fmt(f),
            Instruction::FirstItem => "first_item".to_owned(),
            Instruction::EndOfItems => "end_of_items".to_owned(),
            Instruction::LaneNumbers => "lane_numbers".to_owned(),
            Instruction::Unary(op, _) => spelled(op),
            Instruction::Binary(op, _) => spelled(op),
            Instruction::MulAdd(_) => "mul_add".to_owned(),
            Instruction::DotBytes(_) => "dot_bytes".to_owned(),
            Instruction::DotBf16(_) => "dot_bf16".to_owned(),
            Instruction::Select(_) => "select".to_owned(),
        };
        f.write_str(&name)?;
        let mut operands = instruction.operands().iter().enumerate();
        operands.try_for_each(|(position, operand)| write!(f, "{} {operand}", if position == 0 { "" } else { "," }))
    }
}

/// A NaN is given as bits, which may be a mask.
fn write_constant(f: &mut Formatter<'_>, ty: Type, bits: u64) -> fmt::Result {
    match ty {
        Type::F32 if !f32::from_bits(bits as u32).is_nan() => write!(f, "{:?}", f32::from_bits(bits as u32)),
        Type::F64 if !f64::from_bits(bits).is_nan() => write!(f, "{:?}", f64::from_bits(bits)),
        Type::F32 | Type::F64 => write!(f, "{bits:#x}"),
        Type::I32 => write!(f, "{}", bits as i32),
        Type::I64 => write!(f, "{}", bits as i64),
    }
}

/// `LowBytes(Signed)` as `low_bytes(signed)`.
pub(crate) fn spelled(variant: impl fmt::Debug) -> String {
    let mut text = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_ascii_uppercase() && text.ends_with(char::is_alphabetic) {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "r{}", self.id)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.buffer {
            SCRATCH => write!(f, "scratch[{}]", self.offset),
            buffer => write!(f, "p{buffer}[{}]", self.offset),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { address, element, lanes, step, .. } = self;
        match (lanes, step) {
            (1, _) => write!(f, "{element} {address}"),
            (_, 1) => write!(f, "{element}x{lanes} {address}"),
            _ => write!(f, "{element}x{lanes} by {step} {address}"),
        }
    }
}
