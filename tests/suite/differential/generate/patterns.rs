//! Recipes of several nodes, for which the optimizer has a kernel or a rewrite.

use castnet::ElementType::*;
use castnet::graph::{ReduceOp, ScalarOp, Value, ValueType, WindowAxis};
use castnet::{Shape, Size};

use super::{Generator, Item, Made, SIZES, Unfit};

impl Generator<'_> {
    /// Softmax and the normalizations, as exporters spell them out.
    pub fn spelled(&self, x: Item) -> Made {
        let b = self.b;
        let x = self.real(x)?;
        let axes = [self.below(b.rank(x))];
        let value = if self.below(3) == 0 {
            let weights = b.unary(ScalarOp::Exp, b.sub(x, b.reduce_keeping(ReduceOp::Max, x, &axes)?)?)?;
            b.div(weights, b.reduce_keeping(ReduceOp::Sum, weights, &axes)?)?
        } else {
            let centered = if self.below(2) == 0 { x } else { b.sub(x, b.mean_keeping(x, &axes)?)? };
            let variance = b.mean_keeping(b.mul(centered, centered)?, &axes)?;
            b.div(centered, b.unary(ScalarOp::Sqrt, b.add(variance, 0.1)?)?)?
        };
        Ok(Item { value, is_exact: false })
    }

    pub fn attention(&self, x: Item) -> Made {
        let b = self.b;
        let x = Item { value: self.real(x)?, is_exact: false };
        let shape = b.shape(x.value);
        let [batch @ .., queries, depth] = &shape[..] else { return Err(Unfit) };
        let [most_keys, most_features] = [(); 2].map(|()| self.pick(SIZES));
        let [keys, features] = [most_keys, most_features].map(|most| self.up_to(most));
        let room = self.room(x.value);
        let terms = room[batch.len() + 1];
        if room[..=batch.len()].iter().product::<usize>() * most_keys * (terms + most_features) > 1 << 19 {
            return Err(Unfit);
        }
        let matrices = |shape: [&Size; 2], terms| self.weights(x, [batch, &shape.map(Size::clone)].concat(), terms);
        let columns = b.move_axis(matrices([&keys, depth], terms)?, batch.len(), batch.len() + 1)?;
        let mut scores = b.mul(b.matmul(x.value, columns)?, self.pick(&[1.0, 0.25]))?;
        if self.below(4) == 0 {
            scores = b.mul(b.unary(ScalarOp::Tanh, b.div(scores, 3.0)?)?, 3.0)?;
        }
        if self.below(2) == 0 {
            scores = b.add(scores, self.weights(x, [keys.clone()], 1)?)?;
        }
        if self.below(2) == 0 {
            // In a wild graph, some rows are masked whole.
            let kept = b.less(self.positions([queries.clone(), keys.clone()])?, 4)?;
            scores = b.select(kept, scores, if self.is_wild { f64::NEG_INFINITY } else { -20.0 })?;
        }
        let mut weights = b.softmax(scores, batch.len() + 1)?;
        if self.below(3) == 0 {
            weights = b.select(b.equal(weights, weights)?, weights, 0.0)?;
        }
        Ok(Item { value: b.matmul(weights, matrices([&keys, &features], 1)?)?, ..x })
    }

    /// A convolution that is large enough for Winograd's method.
    pub fn wide_conv(&self, x: Item) -> Made {
        let b = self.b;
        let element = self.pick(&[F32, F32, U8, I8]);
        // For bytes it pays only at larger sizes.
        let (least, channels, filters) =
            if element == F32 { (3, [16, 31, 36], [17, 32]) } else { (11, [31, 36, 48], [47, 64]) };
        let shape = [1 + self.below(2), self.pick(&channels), least + self.below(6), least + self.below(8)];
        let window = [(); 2].map(|()| WindowAxis { padding: [self.below(2), self.below(2)], ..WindowAxis::new(3) });
        let filter = [self.pick(&filters), shape[1], 3, 3];
        // The method is chosen by the middle of a range, so only the last few rows and columns are open.
        let sides = [shape[2], shape[3]].map(|side| self.up_to(side - least) + least);
        let shape = [&[self.up_to(shape[0]), shape[1].into()], &sides[..]].concat();
        let filled = |value| Ok::<_, Unfit>(self.cut(Item { value, ..x }, &ValueType::new(element, &shape))?.value);
        if element != F32 {
            let zero = b.scalar(element, self.pick(&[0, 3, 127]))?;
            let codes = b.quantize(b.cast(self.exact(x).value, F32)?, b.scalar(F32, 1.0 / 64.0)?, zero)?;
            let input = b.sub(b.cast(filled(codes)?, I32)?, b.cast(zero, I32)?)?;
            let filter = b.cast(self.constant(I8, &filter, 1.0)?.value, I32)?;
            return Ok(Item { value: b.conv(input, filter, &window, 1)?, is_exact: true });
        }
        let filter = self.constant_weights(F32, Shape::from(&filter[..]), 0.03)?;
        let input = b.clamp(filled(b.cast(x.value, F32)?)?, -2, 2)?;
        Ok(Item { value: b.conv(input, filter, &window, 1)?, is_exact: false })
    }

    /// A layer on bytes or `i16`: in integers, which is exact, or on what they stand for.
    pub fn quantized(&self, x: Item) -> Made {
        let b = self.b;
        let is_exact = self.below(2) == 0;
        let real = b.cast(self.exact(x).value, F32)?;
        let scale = b.scalar(F32, self.pick(&[1.0 / 64.0, 0.03]))?;
        let zero = b.scalar(self.pick(&[U8, I8, U8, I8, I16]), self.pick(&[0, 0, 3, 127]))?;
        let sums = if b.element(zero) == I16 { self.pick(&[I32, I64]) } else { I32 };
        let real = if b.element(zero) == I16 { b.mul(real, 200.0)? } else { real };
        let widened = |codes: Value, scale: Value, zero: Value| match is_exact {
            true => b.cast(b.sub(b.cast(codes, I32)?, b.cast(zero, I32)?)?, sums),
            false => b.dequantize(codes, scale, zero),
        };
        let input = widened(b.quantize(real, scale, zero)?, scale, zero)?;
        let weights = |shape: &[usize], depth: usize| -> Result<Value, Unfit> {
            let scale = b.scalar(F32, 0.02 / (depth.max(1) as f64).sqrt())?;
            Ok(widened(self.constant(I8, shape, 1.0)?.value, scale, b.scalar(I8, self.pick(&[0, 0, -2]))?)?)
        };
        let value = if self.below(3) == 0 {
            let depth = *self.room(input).last().ok_or(Unfit)?;
            let shape = [&b.shape(input)[..b.rank(input) - 1], &[depth.into()]].concat();
            b.matmul(self.resized(input, shape)?, weights(&[depth, self.pick(SIZES)], depth)?)?
        } else {
            let (input, window) = self.windowed(input)?;
            let (input, channels) = self.with_fixed_channels(input)?;
            let (groups, mut shape) = if self.below(3) == 0 {
                (channels.max(1), vec![channels, 1])
            } else {
                (1, vec![self.pick(SIZES), channels])
            };
            shape.extend(window.iter().map(|axis| axis.size));
            b.conv(input, weights(&shape, shape[1..].iter().product())?, &window, groups)?
        };
        Ok(Item { value, is_exact })
    }
}
