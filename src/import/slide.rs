//! Windows over extents that may be open, in terms that belong to no model format.
//!
//! The padding of a window is numbers. Where a run decides it, the input gets margins instead.

use crate::graph::{Builder, Operand, Result, ScalarOp, Value, View, WindowAxis};
use crate::size::{Shape, Size};
use crate::tensor::ElementType::{F32, I32};

/// How a window slides along one axis.
#[derive(Clone)]
pub(super) struct Slide {
    pub window: WindowAxis,
    /// What is added before and after the input, besides the window's padding.
    pub margins: [Size; 2],
}

/// Where an odd entry of padding goes.
#[derive(Clone, Copy)]
pub(super) enum Odd {
    First,
    Last,
}

impl Odd {
    /// The part of `total` that comes before the input.
    pub fn before(self, total: &Size) -> Size {
        match self {
            Self::First => total.div_ceil(2),
            Self::Last => total.quotient(2),
        }
    }
}

/// The least padding, on both sides together, that gives one window for each stride.
pub(super) fn same_padding(window: WindowAxis, extent: &Size) -> Size {
    let last_start = (extent.div_ceil(window.stride) - 1) * window.stride;
    if *extent == 0 { (window.span() - 1).into() } else { (last_start + window.span() - extent).positive() }
}

impl From<WindowAxis> for Slide {
    fn from(window: WindowAxis) -> Self {
        Self { window, margins: Default::default() }
    }
}

impl Slide {
    /// `window`, padded so that there is one for each stride.
    pub fn same(window: WindowAxis, extent: &Size, odd: Odd) -> Self {
        let needed = same_padding(window, extent);
        let before = odd.before(&needed);
        // The most that any extent needs gives no further window, and leaves their number a plain quotient.
        let total = needed.fixed().unwrap_or(window.span() - 1);
        match before.fixed() {
            Some(before) => WindowAxis { padding: [before, total - before], ..window }.into(),
            None => {
                Self { window: WindowAxis { padding: [0, 0], ..window }, margins: [before.clone(), -before + total] }
            }
        }
    }

    /// All the padding before the input, and all after it.
    pub fn padding(&self) -> [Size; 2] {
        [0, 1].map(|side| &self.margins[side] + self.window.padding[side])
    }

    pub fn is_padded(&self) -> bool {
        self.padding().iter().any(|amount| *amount != 0)
    }

    /// The number of windows over an input of this extent.
    pub fn positions(&self, extent: &Size) -> Size {
        self.window.positions(&self.with_margins(extent))
    }

    /// By how much an input of this extent is too short for one window.
    pub fn lack(&self, extent: &Size) -> Size {
        Size::from(self.window.span()) - self.padding().iter().sum::<Size>() - extent
    }

    fn with_margins(&self, extent: &Size) -> Size {
        extent + &self.margins[0] + &self.margins[1]
    }
}

pub(super) fn windows(slides: &[Slide]) -> Vec<WindowAxis> {
    slides.iter().map(|slide| slide.window).collect()
}

fn has_margins(slides: &[Slide]) -> bool {
    slides.iter().flat_map(|slide| &slide.margins).any(|margin| *margin != 0)
}

/// `x` with the margins of `slides`, whose first is along `first_axis`.
pub(super) fn padded(
    b: &Builder,
    x: Value,
    first_axis: usize,
    slides: &[Slide],
    fill: impl Into<Operand>,
) -> Result<Value> {
    if !has_margins(slides) {
        return Ok(x);
    }
    let mut margins = vec![<[Size; 2]>::default(); b.rank(x)];
    margins[first_axis..].iter_mut().zip(slides).for_each(|(margins, slide)| *margins = slide.margins.clone());
    b.pad_by(x, &margins, fill)
}

/// The same with zeros. What is quantized is padded as its integers, so that its convolution stays one of bytes.
pub(super) fn zero_padded(b: &Builder, x: Value, first_axis: usize, slides: &[Slide]) -> Result<Value> {
    let scalar = |repeated: Value| Some(b.graph().viewed(repeated)).filter(|&source| b.rank(source) == 0);
    let narrow = |wide: Value| b.as_map(wide, ScalarOp::Cast(I32)).map(|[narrow]| narrow);
    let centered = |steps: Value| {
        let [codes, zero] = b.as_map(steps, ScalarOp::Sub)?;
        Some((narrow(codes)?, narrow(scalar(zero)?)?))
            .filter(|&(codes, zero)| b.element(codes) == b.element(zero) && b.element(codes).bits() == 8)
    };
    let dequantized = || {
        let [steps, scale] = b.as_map(x, ScalarOp::Mul)?;
        let [steps] = b.as_map(steps, ScalarOp::Cast(F32))?;
        Some((centered(steps)?, scalar(scale)?))
    };
    if !has_margins(slides) {
        Ok(x)
    } else if let Some((codes, zero)) = centered(x) {
        b.centered(padded(b, codes, first_axis, slides, zero)?, zero)
    } else if let Some(((codes, zero), scale)) = dequantized() {
        b.dequantize(padded(b, codes, first_axis, slides, zero)?, scale, zero)
    } else {
        padded(b, x, first_axis, slides, 0)
    }
}

/// The view `[n, c, taps.., positions..]` of every window over a tensor of shape `[n, c, space..]`.
pub(super) fn every_window(source: &[Size], slides: &[Slide]) -> View {
    let space = slides.iter().zip(&source[2..]).map(|(slide, extent)| slide.with_margins(extent));
    let mut view = View::windows(&source[..2].iter().cloned().chain(space).collect::<Shape>(), &windows(slides));
    for (coordinate, slide) in view.coordinates[2..].iter_mut().zip(slides) {
        coordinate.offset = -&slide.padding()[0];
    }
    view
}
