//! Where each entry of the output lies in the input.
//!
//! Positions are computed in `f32`, as frameworks compute them: the last bit decides which neighbour is the nearest.

use super::table::{Basis, Extents, real, rounded_product};
use crate::graph::{Builder, Result, ScalarOp, Value};
use crate::size::Size;
use crate::tensor::ElementType::{F32, F64};

/// How one axis changes.
#[derive(Clone)]
pub(in crate::import) struct Stretch {
    pub axis: usize,
    /// The new extent.
    pub extent: Size,
    pub scale: Scale,
    pub alignment: Alignment,
}

/// About the new extent over the old.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::import) enum Scale {
    Known(f32),
    /// An `f32` scalar, with bounds on it in the runs that have elements to resize.
    Open {
        value: Value,
        least: f32,
        most: f32,
    },
}

/// Where output entries lie in the input.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::import) enum Alignment {
    /// The first entries coincide.
    Start,
    /// The first entries coincide, and so do the last.
    Corners,
    /// Entries are the centres of cells, and the first cells start together.
    HalfPixel,
    /// The same, but an output of one entry is the input's first.
    HalfPixelOrFirst,
    /// As `HalfPixel`, but the middles coincide. That differs when the scale does not give a whole extent.
    Centered,
    /// Output entries are the centres of cells, and input entries their starts.
    OutputHalfPixel,
    /// The first and the last entry lie at these fractions of the input. What is outside it reads `fill`.
    Crop { start: f32, end: f32, fill: f32 },
}

#[derive(Clone, Copy)]
pub(in crate::import) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging, and up when shrinking.
    ByScale,
}

impl Scale {
    /// `new / old`
    pub fn ratio(b: &Builder, new: &Size, old: &Size) -> Result<Self> {
        let [above, below] = [new, old].map(|extent| extent.room() as f32);
        if !new.is_open() && !old.is_open() {
            return Ok(Self::Known(above / below));
        }
        if *old != 0 && new * old.room() == old * new.room() {
            return Ok(Self::Known(above / below));
        }
        Ok(Self::Open {
            value: b.div(real(b, new)?, real(b, old)?)?,
            least: new.least().max(1) as f32 / below,
            most: above / old.least().max(1) as f32,
        })
    }

    /// The lesser or the greater of two, as `op` says.
    pub fn extreme(self, b: &Builder, op: ScalarOp, other: Self) -> Result<Self> {
        let pick = if op == ScalarOp::Min { f32::min } else { f32::max };
        let [least, most] = [0, 1].map(|end| pick(self.bounds()[end], other.bounds()[end]));
        if let (Self::Known(_), Self::Known(_)) = (self, other) {
            return Ok(Self::Known(least));
        }
        Ok(Self::Open { value: b.map(op, &[self.value(b)?.into(), other.value(b)?.into()])?, least, most })
    }

    pub fn value(self, b: &Builder) -> Result<Value> {
        match self {
            Self::Known(scale) => b.scalar(F32, scale),
            Self::Open { value, .. } => Ok(value),
        }
    }

    /// Its least and its greatest value.
    pub fn bounds(self) -> [f32; 2] {
        match self {
            Self::Known(scale) => [scale; 2],
            Self::Open { least, most, .. } => [least, most],
        }
    }
}

impl Stretch {
    pub(super) fn extents(&self, input: &Size) -> Extents {
        Extents { input: input.clone(), output: self.extent.clone() }
    }

    /// Whether some run may change an axis of extent `input`.
    pub(super) fn changes(&self, input: &Size) -> bool {
        self.extent != *input || self.scale != Scale::Known(1.0) || self.crops()
    }

    fn crops(&self) -> bool {
        matches!(self.alignment, Alignment::Crop { start, end, .. } if (start, end) != (0.0, 1.0))
    }

    /// What its positions follow from.
    pub(super) fn basis(&self) -> Basis {
        let Scale::Known(scale) = self.scale else { return Basis::Values };
        match self.alignment {
            Alignment::Start | Alignment::HalfPixel | Alignment::OutputHalfPixel => Basis::Numbers,
            Alignment::HalfPixelOrFirst if scale >= 2.0 || self.extent.least() > 1 => Basis::Numbers,
            _ => Basis::Extents,
        }
    }

    /// Where the output's entries with these `numbers` lie in the input.
    pub(super) fn positions(&self, b: &Builder, extents: &Extents, numbers: Value) -> Result<Value> {
        let x = b.cast(numbers, F32)?;
        let scale = self.scale.value(b)?;
        let input = real(b, &extents.input)?;
        let output = real(b, &extents.output)?;
        let times = |x, y| rounded_product(b, x, y);
        let last = || b.sub(input, 1.0);
        let centers = || b.div(b.add(x, 0.5)?, scale);
        let positions = match self.alignment {
            Alignment::Start => b.div(x, scale)?,
            Alignment::Corners => b.div(b.mul(x, last()?)?, b.max(b.sub(output, 1.0)?, 1.0)?)?,
            Alignment::HalfPixel => b.sub(centers()?, 0.5)?,
            Alignment::HalfPixelOrFirst => b.select(b.equal(output, 1.0)?, 0.0, b.sub(centers()?, 0.5)?)?,
            Alignment::Centered => {
                let shift = times(b.div(input, 2.0)?, b.sub(1.0, b.div(output, b.mul(scale, input)?)?)?)?;
                b.sub(b.add(shift, centers()?)?, 0.5)?
            }
            Alignment::OutputHalfPixel => centers()?,
            Alignment::Crop { start, end, .. } => {
                let along = b.div(times(b.mul(x, end - start)?, last()?)?, b.sub(output, 1.0)?)?;
                let several = b.add(times(b.scalar(F32, start)?, last()?)?, along)?;
                b.select(b.equal(output, 1.0)?, b.mul(0.5 * (start + end), last()?)?, several)?
            }
        };
        // An axis that keeps its extent in a run is left alone, as it is where that is known.
        let may_stay = matches!(self.scale, Scale::Open { .. }) && !self.crops();
        if may_stay { b.select(b.equal(scale, 1.0)?, x, positions) } else { Ok(positions) }
    }
}

impl Rounding {
    /// The whole numbers for `positions`, as `f64`.
    pub(super) fn apply(self, b: &Builder, positions: Value, scale: Scale) -> Result<Value> {
        let x = b.cast(positions, F64)?;
        let down = |x| b.unary(ScalarOp::Floor, x);
        let up = |x| b.unary(ScalarOp::Ceil, x);
        match self {
            Self::HalfDown => up(b.sub(x, 0.5)?),
            Self::HalfUp => down(b.add(x, 0.5)?),
            Self::Down => down(x),
            Self::Up => up(x),
            Self::ByScale => b.select(b.less(scale.value(b)?, 1.0)?, up(x)?, down(x)?),
        }
    }
}
