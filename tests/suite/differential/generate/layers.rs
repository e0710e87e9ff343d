//! Recipes that combine many elements.

use castnet::graph::{Normalization, ReduceOp, ScalarOp, Value, ValueType, View, WindowAxis};
use castnet::{ElementType, Shape, Size};

use super::{Generator, Item, MAX_ELEMENTS, Made, SIZES, Unfit};
use crate::narrow_weights::Format;

impl Generator<'_> {
    pub fn reduce(&self, x: Item) -> Made {
        let b = self.b;
        let op = self.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min, ReduceOp::Product]);
        let axes: Vec<usize> = (0..b.rank(x.value)).filter(|_| self.below(2) == 0).collect();
        let room = self.room(x.value);
        let count: usize = axes.iter().map(|&axis| room[axis]).product();
        let mut x = if matches!(op, ReduceOp::Max | ReduceOp::Min) && count > 0 { x } else { self.summable(x)? };
        x.value = match op {
            _ if x.is_exact => x.value,
            ReduceOp::Sum => b.div(x.value, (count.max(1) as f64).sqrt())?,
            ReduceOp::Product => b.add(b.div(b.clamp(x.value, -1, 1)?, count.max(1) as f64)?, 1.0)?,
            _ if count == 0 => return Err(Unfit),
            _ => x.value,
        };
        let value = match self.below(4) {
            0 if op != ReduceOp::Product || count < 100 => b.cumulate(op, x.value, *axes.first().ok_or(Unfit)?)?,
            _ if op == ReduceOp::Product && count > 500 => return Err(Unfit),
            1 => b.reduce_keeping(op, x.value, &axes)?,
            _ => b.reduce(op, x.value, &axes)?,
        };
        // The extreme of no elements is an infinity.
        let may_be_infinite = !x.is_exact && self.is_open(&b.shape(x.value));
        Ok(Item { value: if may_be_infinite { b.clamp(value, -1e3, 1e3)? } else { value }, ..x })
    }

    /// Weights for sums of `depth` terms.
    pub fn weights(&self, x: Item, shape: impl Into<Shape>, depth: usize) -> Result<Value, Unfit> {
        let element = self.b.element(x.value);
        let scale = 1.0 / (depth.max(1) as f64).sqrt();
        if self.below(3) > 0 {
            return self.constant_weights(element, shape.into(), scale);
        }
        let weights = self.variable(&ValueType::new(element, shape))?.value;
        Ok(if x.is_exact { weights } else { self.b.clamp(weights, -scale, scale)? })
    }

    /// Some are narrow.
    pub fn constant_weights(&self, element: ElementType, shape: Shape, scale: f64) -> Result<Value, Unfit> {
        let room = self.rooms(&shape);
        if element != ElementType::F32 || room.is_empty() || room.contains(&0) || self.below(3) > 0 {
            return Ok(self.constant(element, shape, scale)?.value);
        }
        let rng = &mut *self.rng.borrow_mut();
        self.resized(Format::random(rng).weights(self.b, rng, &room, scale)?.0, shape)
    }

    /// Entries of a constant table.
    pub fn look_up(&self) -> Made {
        let shape: Shape = (0..1 + self.below(3)).map(|_| Size::from(self.pick(&SIZES[..18]))).collect();
        let axis = self.below(shape.len());
        let table = self.constant_weights(ElementType::F32, shape, 1.0)?;
        Ok(Item { value: self.b.take(table, axis, self.positions(&[3])?)?, is_exact: true })
    }

    pub fn matmul(&self, x: Item) -> Made {
        let b = self.b;
        let x = self.summable(x)?;
        let shape = b.shape(x.value);
        let depth = shape.last().ok_or(Unfit)?.clone();
        let terms = self.room(x.value)[shape.len() - 1];
        let columns = self.up_to(self.pick(SIZES));
        let batch = if self.below(3) == 0 { &shape[..shape.len().saturating_sub(2)] } else { &[] };
        let right = match self.below(2) {
            0 => self.weights(x, [batch, &[depth, columns]].concat(), terms)?,
            _ => {
                b.move_axis(self.weights(x, [batch, &[columns, depth]].concat(), terms)?, batch.len(), batch.len() + 1)?
            }
        };
        Ok(Item { value: b.matmul(x.value, right)?, ..x })
    }

    /// `x` with spatial axes, and a window over them.
    pub fn windowed(&self, mut x: Value) -> Result<(Value, Vec<WindowAxis>), Unfit> {
        while self.b.rank(x) < 3 || (self.b.rank(x) == 3 && self.below(3) > 0) {
            x = self.b.unsqueeze(x, 0)?;
        }
        let is_pointwise = self.below(4) == 0;
        let axis = |&extent: &usize| {
            let size = self.pick(&[1, 2, 3, 3, 3, 5, 9]).min(extent + 2);
            let dilation = self.pick(&[1, 1, 1, 2]);
            let same = (size - 1) * dilation / 2;
            let padding = if self.below(2) == 0 { [same, same] } else { [self.below(3), self.below(3)] };
            if is_pointwise {
                WindowAxis::new(1)
            } else {
                WindowAxis { size, stride: self.pick(&[1, 1, 2, 3]), dilation, padding }
            }
        };
        let window: Vec<WindowAxis> = self.room(x)[2..].iter().map(axis).collect();
        let taps: usize = window.iter().map(|axis| axis.size).product();
        if taps * self.most_elements(x) > 10 * MAX_ELEMENTS { Err(Unfit) } else { Ok((x, window)) }
    }

    pub fn with_fixed_channels(&self, x: Value) -> Result<(Value, usize), Unfit> {
        let mut shape = self.b.shape(x);
        let channels = self.room(x)[1];
        shape[1] = channels.into();
        Ok((self.resized(x, shape)?, channels))
    }

    pub fn conv(&self, x: Item) -> Made {
        let b = self.b;
        let x = self.summable(x)?;
        let (input, window) = self.windowed(x.value)?;
        let (input, channels) = self.with_fixed_channels(input)?;
        let (groups, each) = match self.below(4) {
            0 => (channels.max(1), 1),
            1 => (
                self.pick(&(1..=channels.clamp(1, 70)).filter(|&n| channels.is_multiple_of(n)).collect::<Vec<_>>()),
                1 + self.below(9),
            ),
            _ => (1, self.pick(SIZES)),
        };
        let shape: Vec<usize> =
            [groups * each, channels / groups].into_iter().chain(window.iter().map(|axis| axis.size)).collect();
        let mut value = b.conv(input, self.weights(x, &shape, shape[1..].iter().product())?, &window, groups)?;
        for op in [ScalarOp::Add, ScalarOp::Mul, ScalarOp::Sub].into_iter().filter(|_| self.below(2) == 0) {
            let vector = self.constant(b.element(value), &shape[..1], 0.7)?.value;
            value = b.map(op, &[value.into(), b.broadcast_along(vector, 1, b.shape(value))?.into()])?;
        }
        Ok(Item { value, ..x })
    }

    pub fn pool(&self, x: Item) -> Made {
        let op = self.pick(&[ReduceOp::Max, ReduceOp::Max, ReduceOp::Min, ReduceOp::Sum]);
        let x = if op == ReduceOp::Sum { self.summable(x)? } else { x };
        let (input, window) = self.windowed(x.value)?;
        // A window of nothing but padding gives an infinity.
        Ok(Item { value: self.b.clamp(self.b.pool(op, input, &window)?, -8, 8)?, ..x })
    }

    pub fn rows(&self, x: Item) -> Made {
        let b = self.b;
        let real = self.real(x)?;
        let axis = if self.below(2) == 0 { b.rank(real).saturating_sub(1) } else { self.below(b.rank(real)) };
        let value = match self.below(3) {
            0 => b.normalize(Normalization::Standard, real, axis, 0.1)?,
            1 => b.normalize(Normalization::RootMeanSquare, real, axis, 0.1)?,
            _ => b.softmax(real, axis)?,
        };
        Ok(Item { value, is_exact: false })
    }

    /// Adds overlapping windows back together, as a transposed convolution does.
    pub fn unview(&self, x: Item) -> Made {
        let b = self.b;
        let x = self.summable(x)?;
        let mut view = View::identity(b.shape(x.value));
        let mut shape = view.shape.clone();
        let taps = view.coordinates.pop().ok_or(Unfit)?;
        let size = shape.pop().ok_or(Unfit)?;
        let axis = self.below(shape.len());
        let stride = 1 + self.below(3);
        let coordinate = view.coordinates.get_mut(axis).ok_or(Unfit)?;
        coordinate.steps =
            coordinate.steps.iter().zip(taps.steps).map(|(own, tap)| own * stride as i64 + tap).collect();
        coordinate.offset = -Size::from(self.below(2));
        shape[axis] = (&shape[axis] * stride + size - self.below(4)).positive();
        Ok(Item { value: b.unview(x.value, view, &shape)?, ..x })
    }
}
