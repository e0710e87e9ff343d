//! Two numbers that the data decides may still be a known distance apart, as the ends of a window at a running offset are.

use super::{Entry, Sizes};
use crate::graph::{Builder, Op, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::ElementType::I64;

/// How many operations to look back.
const MAX_DEPTH: usize = 8;

/// The greatest magnitude of a factor or an offset. Arithmetic on such sizes does not saturate.
const LARGEST: i64 = 1 << 30;

/// `source * factor + offset`, where the source is an element of a value.
struct Line {
    source: (Value, usize),
    factor: Size,
    offset: Size,
}

impl Sizes {
    /// `x - y` as `i64`, if what the data decides cancels.
    pub(super) fn difference(&self, b: &Builder, x: &Entry, y: &Entry) -> Option<Size> {
        let x = self.line(b, x, MAX_DEPTH)?;
        let y = self.line(b, y, MAX_DEPTH)?;
        (x.source == y.source && x.factor == y.factor).then(|| x.offset - y.offset)
    }

    fn line(&self, b: &Builder, entry: &Entry, depth: usize) -> Option<Line> {
        let &Entry::Data(value, position) = entry else { return None };
        let whole = Line { source: (value, position), factor: 1.into(), offset: 0.into() };
        Some(depth.checked_sub(1).and_then(|depth| self.computed_line(b, value, position, depth)).unwrap_or(whole))
    }

    fn computed_line(&self, b: &Builder, value: Value, position: usize, depth: usize) -> Option<Line> {
        let is_small = |size: &Size| -LARGEST <= size.least() && size.most() <= LARGEST;
        let node = b.node(value);
        let (Op::Map(op), [x, y], I64) = (node.op, &node.inputs[..], node.ty.element) else { return None };
        let (data, known) = match (&self.entries.get(x)?[position], &self.entries.get(y)?[position]) {
            (data, Entry::Known(known)) => (data, known),
            (Entry::Known(known), data) if op != ScalarOp::Sub => (data, known),
            _ => return None,
        };
        let known = known.integer().filter(is_small)?;
        let Line { source, factor, offset } = self.line(b, data, depth)?;
        let line = match op {
            ScalarOp::Add => Line { source, factor, offset: offset + known },
            ScalarOp::Sub => Line { source, factor, offset: offset - known },
            ScalarOp::Mul => Line { source, factor: factor * &known, offset: offset * known },
            _ => return None,
        };
        (is_small(&line.factor) && is_small(&line.offset)).then_some(line)
    }
}
