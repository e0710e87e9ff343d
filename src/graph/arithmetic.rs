//! Builder methods that compute: elementwise operations, reductions and products.

use crate::size::{Shape, Size};

use super::typing::check_axis;
use super::{Builder, Op, ReduceOp, Result, ScalarOp, Value, bail, ensure};
use crate::tensor::{Element, ElementType, Scalar};

/// A value, or a number that takes the element type of the values beside it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operand {
    /// A value of the graph.
    Value(Value),
    /// A number.
    Number(Scalar),
    /// A size, which is a number too.
    Size(Size),
}

impl From<Size> for Operand {
    fn from(size: Size) -> Self {
        size.number().map_or(Self::Size(size), Self::from)
    }
}

impl From<&Size> for Operand {
    fn from(size: &Size) -> Self {
        size.clone().into()
    }
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Scalar> for Operand {
    fn from(number: Scalar) -> Self {
        Self::Number(number)
    }
}

impl<T: Element> From<T> for Operand {
    fn from(number: T) -> Self {
        Self::Number(number.into())
    }
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Value> {
            self.map(ScalarOp::$op, &[x.into(), y.into()])
        }
    )*};
}

impl Builder {
    /// Applies `op` to each element. The operands broadcast together by NumPy's rule.
    pub fn map(&self, op: ScalarOp, operands: &[Operand]) -> Result<Value> {
        ensure!(operands.len() == op.arity(), "{op:?} takes {} operands, not {}", op.arity(), operands.len());
        if let (ScalarOp::Cast(to), &[Operand::Value(x)]) = (op, operands) {
            return self.cast(x, to);
        }
        let first_value = operands.iter().skip(usize::from(op == ScalarOp::Select)).find_map(|operand| match operand {
            Operand::Value(value) => Some(self.element(*value)),
            Operand::Number(_) | Operand::Size(_) => None,
        });
        let Some(element) = first_value else {
            return Err(super::GraphError::Invalid(format!("{op:?} needs a value to take its element type from")));
        };
        let values =
            operands.iter().map(|operand| self.operand(operand.clone(), element)).collect::<Result<Vec<_>>>()?;
        let values = self.broadcast_together(&values)?;
        match op {
            ScalarOp::Select | ScalarOp::Bitcast(_) => self.push(Op::Map(op), &values),
            _ => self.widened(Op::Map(op), &values),
        }
    }

    /// Applies an operation of one operand to each element.
    pub fn unary(&self, op: ScalarOp, x: Value) -> Result<Value> {
        self.map(op, &[x.into()])
    }

    binary_methods! {
        /// `x + y`
        add => Add,
        /// `x - y`
        sub => Sub,
        /// `x * y`
        mul => Mul,
        /// `x / y`
        div => Div,
        /// `x` to the power `y`.
        pow => Pow,
        /// The lesser of `x` and `y`.
        min => Min,
        /// The greater of `x` and `y`.
        max => Max,
        /// `x & y`
        and => And,
        /// `x | y`
        or => Or,
        /// `x == y`
        equal => Equal,
        /// `x < y`
        less => Less,
        /// `x <= y`
        less_equal => LessEqual,
    }

    /// `x` limited to the range from `low` to `high`.
    pub fn clamp(&self, x: Value, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Value> {
        self.min(self.max(x, low)?, high)
    }

    /// `then` where `condition` is true, and `otherwise` elsewhere.
    pub fn select(&self, condition: Value, then: impl Into<Operand>, otherwise: impl Into<Operand>) -> Result<Value> {
        self.map(ScalarOp::Select, &[condition.into(), then.into(), otherwise.into()])
    }

    /// Combines the elements along `axes`, and drops those axes.
    pub fn reduce(&self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        if axes.is_empty() { Ok(x) } else { self.widened(Op::Reduce { op, axes }, &[x]) }
    }

    /// Combines the elements along `axes`, and leaves those axes with extent 1.
    pub fn reduce_keeping(&self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        let reduced = self.reduce(op, x, axes)?;
        let mut shape = self.shape(x);
        axes.iter().for_each(|&axis| shape[axis] = 1.into());
        self.reshape(reduced, &shape)
    }

    /// The mean along `axes`, which are left with extent 1.
    pub fn mean_keeping(&self, x: Value, axes: &[usize]) -> Result<Value> {
        let is_narrow = self.element(x).is_integer() && self.element(x).bits() < 64;
        let wide = if is_narrow { self.cast(x, ElementType::I64)? } else { self.widen(x)? };
        let sum = self.reduce_keeping(ReduceOp::Sum, wide, axes)?;
        let shape = self.shape(x);
        let count: Size = axes.iter().map(|&axis| &shape[axis]).product();
        self.narrow(self.div(sum, count)?, self.element(x))
    }

    /// Combines each element with all those before it along `axis`.
    pub fn cumulate(&self, op: ReduceOp, x: Value, axis: usize) -> Result<Value> {
        self.widened(Op::Cumulate { op, axis }, &[x])
    }

    /// The matrix product by NumPy's rule: leading axes broadcast, and a vector is a row or a column.
    pub fn matmul(&self, a: Value, b: Value) -> Result<Value> {
        let left = self.ty(a);
        let right = self.ty(b);
        let why = || format!("cannot multiply the matrices {left} and {right}");
        let (Some(own), Some(inner)) = (left.shape.last(), right.shape.get(right.rank().saturating_sub(2))) else {
            bail!("{}", why())
        };
        if own != inner {
            let depth = self.agree(own, inner, why)?;
            let with_depth = |x: Value, axis: usize| {
                let mut shape = self.shape(x);
                shape[axis] = depth.clone();
                self.conform(x, shape, why)
            };
            return self.matmul(with_depth(a, left.rank() - 1)?, with_depth(b, right.rank().saturating_sub(2))?);
        }
        match (&left.shape[..], &right.shape[..]) {
            (_, [_]) => self.squeeze(self.matmul(a, self.unsqueeze(b, 1)?)?, left.rank() - 1),
            // One tall product packs the right side once, however many matrices share it.
            ([rows @ .., depth], [_, columns]) => {
                let product = self.widened(Op::Dot, &[self.reshape(a, [rows.iter().product(), depth.clone()])?, b])?;
                self.reshape(product, [rows, std::slice::from_ref(columns)].concat())
            }
            ([_], _) => self.squeeze(self.matmul(self.unsqueeze(a, 0)?, b)?, right.rank() - 2),
            (left, right) => {
                let left = left.split_at(left.len() - 2);
                let right = right.split_at(right.len() - 2);
                let batch = self.common_shape(&[left.0.into(), right.0.into()])?;
                let a = self.broadcast(a, [&batch[..], left.1].concat())?;
                self.widened(Op::Dot, &[a, self.broadcast(b, [&batch[..], right.1].concat())?])
            }
        }
    }

    /// Repeats all `values` to one shape, by NumPy's rule.
    pub(crate) fn broadcast_together(&self, values: &[Value]) -> Result<Vec<Value>> {
        let shape = self.common_shape(&values.iter().map(|&value| self.shape(value)).collect::<Vec<Shape>>())?;
        values.iter().map(|&value| self.broadcast(value, &shape)).collect()
    }

    /// The extent of `x` along `axis`.
    pub fn extent(&self, x: Value, axis: usize) -> Result<Size> {
        let ty = self.ty(x);
        check_axis(axis, &ty)?;
        Ok(ty.shape[axis].clone())
    }

    pub(super) fn operand(&self, operand: Operand, element: ElementType) -> Result<Value> {
        match operand {
            Operand::Value(value) => Ok(value),
            Operand::Number(number) => self.scalar(element, number),
            Operand::Size(size) => self.narrow(self.size_value(size)?, element),
        }
    }
}
