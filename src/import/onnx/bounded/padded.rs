//! What the rules do with a padded tensor and its count.

use super::site::refuse_two_axes;
use crate::Status;
use crate::graph::{Builder, Result, ScalarOp, Value, ensure};
use crate::import::onnx::scope::{Binding, Bounded};
use crate::tensor::Scalar;

impl Bounded {
    /// Another tensor with the same axis and count.
    pub(super) fn with(self, padded: Value) -> Binding {
        Binding::Bounded(Self { padded, ..self })
    }

    pub(super) fn along(self, axis: usize) -> Self {
        Self { axis, ..self }
    }

    pub(super) fn counting(self, count: Value) -> Self {
        Self { count, ..self }
    }

    /// The largest count.
    pub(super) fn room(self, b: &Builder) -> usize {
        b.shape(self.padded)[self.axis]
    }

    /// Whether each element has a meaning.
    pub(super) fn mask(self, b: &Builder) -> Result<Value> {
        b.less(b.iota(&b.shape(self.padded), self.axis)?, self.count)
    }

    /// The tensor with `fill` as its padding.
    pub(super) fn filled(self, b: &Builder, fill: impl Into<Scalar>) -> Result<Value> {
        b.select(self.mask(b)?, self.padded, fill.into())
    }

    /// The padded tensor with room for exactly `room` entries.
    pub(super) fn resized(self, b: &Builder, room: usize) -> Result<Value> {
        let mut padding = vec![[0, 0]; b.rank(self.padded)];
        padding[self.axis][1] = room as i64 - self.room(b) as i64;
        b.pad(self.padded, &padding, 0)
    }

    /// The plain tensor, for a use that needs `extent` entries. A run with any other count stops.
    pub(super) fn fixed(self, b: &Builder, extent: usize) -> Result<Value> {
        let room = self.room(b);
        ensure!(extent <= room, "it needs {extent} entries along axis {}, which has at most {room}", self.axis);
        b.check(b.equal(self.count, extent as i64)?, Status::InvalidValue, self.resized(b, extent)?)
    }

    /// The same tensor, in a run where `ok` holds. Whatever needs its count or its elements makes the check.
    pub(super) fn checked(self, b: &Builder, ok: Value) -> Result<Self> {
        let check = |x| b.check(ok, Status::InvalidValue, x);
        Ok(Self { padded: check(self.padded)?, count: check(self.count)?, ..self })
    }

    /// Gives `parts` one count and one extent. Their bounded axes must be the same, counted from the end. Counts that
    /// are not known to be equal are compared at run time.
    pub(super) fn align(b: &Builder, parts: &mut [Self]) -> Result<()> {
        let Some(&first) = parts.first() else { return Ok(()) };
        let mut count = first.count;
        let mut room = first.room(b);
        for part in parts.iter() {
            if b.rank(part.padded) - part.axis != b.rank(first.padded) - first.axis {
                return refuse_two_axes();
            }
            count = agreed(b, count, part.count)?;
            room = room.min(part.room(b));
        }
        parts.iter_mut().try_for_each(|part| {
            *part = Self { padded: part.resized(b, room)?, count, ..*part };
            Ok(())
        })
    }
}

/// `count`, in a run where `other` equals it.
pub(super) fn agreed(b: &Builder, count: Value, other: Value) -> Result<Value> {
    if count == other { Ok(count) } else { b.check(b.equal(count, other)?, Status::InvalidValue, count) }
}

/// Whether `x` is a multiple of `factor`.
pub(super) fn is_multiple(b: &Builder, x: Value, factor: usize) -> Result<Value> {
    b.equal(b.map(ScalarOp::Rem, &[x.into(), (factor as i64).into()])?, 0)
}
