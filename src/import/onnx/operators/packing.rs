//! Short codes packed end to end into words, lowest bit first.

use super::prelude::*;
use crate::tensor::ElementType::{U8, U32, U64};

pub(super) const OPERATORS: &[Operator] = &[Operator::new("Pack", 29, pack), Operator::new("Unpack", 29, unpack)];

/// Each `group` codes are the digits of one number, which takes `bits` bits.
struct Digits {
    radix: u64,
    group: usize,
    bits: usize,
}

impl Digits {
    fn read(n: &Node) -> Result<Self> {
        let read = |name: &str| n.optional_attribute::<usize>(name);
        let (radix, group): (u64, _) = match (read("bits")?, read("radix")?, read("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..64)) => (radix as u64, group),
            _ => bail!("it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size from 1 to 63"),
        };
        let Some(numbers) = (radix as i64).checked_pow(group as u32) else {
            bail!("{group} digits of radix {radix} do not fit in 63 bits");
        };
        Ok(Self { radix, group, bits: (numbers - 1).ilog2() as usize + 1 })
    }

    /// The number of words of type `word` that `count` codes take.
    fn words(&self, count: usize, word: ElementType) -> Result<usize> {
        ensure!(matches!(word, U8 | U32), "the words must be u8 or u32, not {word}");
        Ok(count.div_ceil(self.group).saturating_mul(self.bits).div_ceil(word.bits() as usize))
    }
}

fn pack(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let packing = Digits::read(n)?;
    let word = n.attribute_or("output_type", U8)?;
    ensure!(b.element(x) == U8, "it packs u8 codes, not {}", b.ty(x));
    along_axis(b, n, x, |codes, count| {
        let digits = b.cast(codes, unsigned(packing.bits))?;
        let numbers = join(b, digits, packing.radix, packing.group, count.div_ceil(packing.group))?;
        regroup(b, numbers, packing.bits, word.bits() as usize, packing.words(count, word)?)
    })
}

fn unpack(b: &Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let packing = Digits::read(n)?;
    let count = sizes(&[n.scalar(1)?.to_i64()])?[0];
    let needed = packing.words(count, b.element(x))?;
    along_axis(b, n, x, |words, given| {
        ensure!(given == needed, "{count} codes take {needed} words, but there are {given}");
        let numbers = regroup(b, words, b.element(x).bits() as usize, packing.bits, count.div_ceil(packing.group))?;
        b.cast(resized(b, split(b, numbers, packing.radix, packing.group)?, count)?, U8)
    })
}

/// Calls `change` with `x`, whose chosen axis has been moved last, and with the extent of that axis.
fn along_axis(b: &Builder, n: &Node, x: Value, change: impl FnOnce(Value, usize) -> Result<Value>) -> Result<Value> {
    let axis = n.axis(x, -1)?;
    let last = b.rank(x) - 1;
    b.move_axis(change(b.move_axis(x, axis, last)?, b.fixed(&b.shape(x)[axis])?)?, last, axis)
}

/// Cuts rows of numbers of `from` bits into `count` numbers of `to` bits, by way of the longest pieces that both share.
fn regroup(b: &Builder, x: Value, from: usize, to: usize, count: usize) -> Result<Value> {
    let piece = (1..=from).rfind(|&bits| from.is_multiple_of(bits) && to.is_multiple_of(bits)).unwrap_or(1);
    let pieces = b.cast(split(b, x, 1 << piece, from / piece)?, unsigned(to))?;
    join(b, pieces, 1 << piece, to / piece, count)
}

/// Replaces each number of a row by its `digits` digits, lowest first.
pub(super) fn split(b: &Builder, x: Value, radix: u64, digits: usize) -> Result<Value> {
    if digits == 1 {
        return Ok(x);
    }
    let mut shape = b.shape(x);
    let rank = b.rank(x);
    shape[rank - 1] = &shape[rank - 1] * digits;
    let shifted = b.div(b.unsqueeze(x, rank)?, places(b, b.element(x), radix, digits)?)?;
    b.reshape(b.map(ScalarOp::Rem, &[shifted.into(), radix.into()])?, &shape)
}

/// Makes `count` numbers of `digits` digits from each row. Digits that the row lacks are zero.
fn join(b: &Builder, x: Value, radix: u64, digits: usize, count: usize) -> Result<Value> {
    let rank = b.rank(x);
    let shape = [&b.shape(x)[..rank - 1], &[count.into(), digits.into()]].concat();
    let groups = b.reshape(resized(b, x, count * digits)?, &shape)?;
    b.reduce(ReduceOp::Sum, b.mul(groups, places(b, b.element(x), radix, digits)?)?, &[rank])
}

/// What each digit of a number is worth.
fn places(b: &Builder, element: ElementType, radix: u64, digits: usize) -> Result<Value> {
    let places: Vec<u64> = (0..digits as u32).map(|digit| radix.pow(digit)).collect();
    b.cast(b.constant(Tensor::vector(&places))?, element)
}

/// `x` with each row cut to `length`, or filled up with zeros.
pub(super) fn resized(b: &Builder, x: Value, length: usize) -> Result<Value> {
    let last = b.rank(x) - 1;
    let mut padding = vec![[0, 0]; last + 1];
    padding[last][1] = length as i64 - b.fixed(&b.shape(x)[last])? as i64;
    b.pad(x, &padding, 0)
}

fn unsigned(bits: usize) -> ElementType {
    match bits {
        ..=8 => U8,
        9..=32 => U32,
        _ => U64,
    }
}

#[cfg(test)]
mod tests {
    use crate::import::onnx::testing::*;
    use crate::{ElementType, Tensor};

    #[test]
    fn codes_span_words_and_come_back() {
        let cases = [
            (32, 1, ElementType::U8, &[1u8, 2, 3][..], Tensor::vector(&[65u8, 12])),
            (3, 5, ElementType::U8, &[0, 1, 2, 0, 1, 1, 2], Tensor::vector(&[102u8, 7])),
            (256, 7, ElementType::U32, &[1, 0, 0, 0, 255], Tensor::vector(&[1u32, 255])),
        ];
        for (radix, group, word, codes, words) in cases {
            let attributes = |model: TestModel| model.with("radix", radix).with("group_size", group);
            let model = TestModel::new(29).input("x", Tensor::vector(codes)).ints("count", &[codes.len() as i64]);
            let packed = attributes(model.node("Pack", &["x"], &["words"])).with("output_type", word as i64);
            assert_eq!(packed.clone().value("words"), words);
            assert_eq!(attributes(packed.node("Unpack", &["words", "count"], &["y"])).value("y").bytes(), codes);
        }
    }

    #[test]
    fn a_count_must_fit_the_words() {
        let model = TestModel::new(29).input("x", Tensor::vector(&[1u8])).ints("count", &[i64::MAX]);
        model.node("Unpack", &["x", "count"], &["y"]).with("bits", 3).refuses("y", "but there are 1");
    }
}
