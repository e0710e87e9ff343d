//! The types of a byte or less that are only stored: every code, and every boundary between two of them.

use castnet::ElementType::{self, *};
use castnet::graph::ScalarOp;
use castnet::{Tensor, TensorType, interpret};

use crate::support::{assert_agrees, mismatch, module};

/// Each float with its bits of fraction, its least positive number and its greatest finite one, as published.
const FLOATS: &[(ElementType, i32, f64, f64)] = &[
    (F8E4M3FN, 3, 1.0 / 512.0, 448.0),
    (F8E4M3FNUZ, 3, 1.0 / 1024.0, 240.0),
    (F8E5M2, 2, 1.0 / 65536.0, 57344.0),
    (F8E5M2FNUZ, 2, 1.0 / 131072.0, 57344.0),
    (F6E2M3, 3, 0.125, 7.5),
    (F6E3M2, 2, 0.0625, 28.0),
    (F4E2M1, 1, 0.5, 6.0),
];

/// The numbers from 0 to the first beyond `greatest`. The step doubles with each exponent after the first two.
fn ladder(fraction_bits: i32, least: f64, greatest: f64) -> Vec<f64> {
    let mut numbers = vec![0.0];
    while let Some(&last) = numbers.last().filter(|&&last| last <= greatest) {
        let exponent = (numbers.len() as i32 - 1) >> fraction_bits;
        numbers.push(last + libm::ldexp(least, (exponent - 1).max(0)));
    }
    numbers
}

fn every_byte(element: ElementType) -> Tensor {
    let mut tensor = Tensor::zeros(TensorType::new(element, [256])).unwrap();
    tensor.bytes_mut().iter_mut().zip(0..=255).for_each(|(byte, code)| *byte = code);
    tensor
}

/// Asserts that a cast gives `expected` in the interpreter, and that compiled code gives the same bits.
#[track_caller]
fn assert_casts(input: Tensor, to: ElementType, expected: &[f64]) {
    let module = module(&[input.ty().clone()], |f, x| {
        let y = f.cast(x[0], to)?;
        // A sign is all that tells two zeros apart.
        let bits = match to.bits() {
            32 => f.unary(ScalarOp::Bitcast(I32), f.select(f.equal(y, y)?, y, 1)?)?,
            8 => f.unary(ScalarOp::Bitcast(U8), y)?,
            _ => f.unary(ScalarOp::Bitcast(I32), f.cast(y, F32)?)?,
        };
        Ok(vec![y, bits, f.cast(y, F64)?])
    });
    let inputs = [input];
    let found = interpret(&module.functions()[0], &inputs).unwrap();
    assert_eq!(mismatch(&found[2], &Tensor::vector(expected), 0.0), None, "{} to {to}", inputs[0].ty());
    assert_agrees(&module, &inputs);
}

#[test]
fn every_code_of_a_float_has_its_value() {
    for &(element, fraction_bits, least, greatest) in FLOATS {
        let numbers = ladder(fraction_bits, least, greatest);
        let sign = 1 << (element.bits() - 1);
        let value = |code: usize| {
            let magnitude = match (element, code) {
                (F8E4M3FNUZ | F8E5M2FNUZ, 0x80) => f64::NAN,
                (F8E5M2, 0x7c | 0xfc) => f64::INFINITY,
                _ => numbers.get(code % sign).copied().filter(|&x| x <= greatest).unwrap_or(f64::NAN),
            };
            if code & sign == 0 { magnitude } else { -magnitude }
        };
        assert_casts(every_byte(element), F32, &(0..256).map(value).collect::<Vec<_>>());
    }
}

#[test]
fn floats_round_to_nearest_even() {
    for &(element, fraction_bits, least, greatest) in FLOATS {
        let (overflow, nan) = match element {
            F8E5M2 => (f64::INFINITY, f64::NAN),
            _ if element.bits() == 8 => (f64::NAN, f64::NAN),
            _ => (greatest, greatest),
        };
        let mut cases = vec![(f32::MAX, overflow), (f32::INFINITY, overflow), (f32::from_bits(1), 0.0)];
        for (code, pair) in ladder(fraction_bits, least, greatest).windows(2).enumerate() {
            let tie = ((pair[0] + pair[1]) / 2.0) as f32;
            let rounded = [pair[0], if pair[1] > greatest { overflow } else { pair[1] }];
            cases.extend([(pair[0] as f32, rounded[0]), (tie.next_down(), rounded[0])]);
            cases.extend([(tie, rounded[code % 2]), (tie.next_up(), rounded[1])]);
        }
        let signed = cases.iter().flat_map(|&(x, y)| [(x, y), (-x, -y)]).chain([(f32::NAN, nan), (-f32::NAN, nan)]);
        let (input, expected): (Vec<f32>, Vec<f64>) = signed.unzip();
        assert_casts(Tensor::vector(&input), element, &expected);
    }
}

#[test]
fn powers_of_two_widen_exactly_and_round_to_nearest() {
    let powers: Vec<f64> = (-127..=127).map(|exponent| libm::ldexp(1.0, exponent)).chain([f64::NAN]).collect();
    assert_casts(every_byte(F8E8M0), F32, &powers);
    let mut cases = vec![(0.0, powers[0]), (-2.0, 2.0), (f32::INFINITY, f64::NAN), (f32::NAN, f64::NAN)];
    for pair in powers.windows(2) {
        let tie = (1.5 * pair[0]) as f32;
        cases.extend([(pair[0] as f32, pair[0]), (tie.next_down(), pair[0]), (tie, pair[1])]);
    }
    let (input, expected): (Vec<f32>, Vec<f64>) = cases.into_iter().unzip();
    assert_casts(Tensor::vector(&input), F8E8M0, &expected);
}

#[test]
fn short_integers_wrap_from_integers_and_saturate_from_floats() {
    for (element, low, high) in [(I4, -8, 7), (U4, 0, 15), (I2, -2, 1), (U2, 0, 3)] {
        let wrapped: Vec<f64> = (0..256).map(|byte| f64::from((byte - low) % (high - low + 1) + low)).collect();
        assert_casts(every_byte(element), F32, &wrapped);
        assert_casts(every_byte(U8), element, &wrapped);
        let halves: Vec<f32> = (-40..40).map(|i| i as f32 / 2.0).collect();
        let limited: Vec<f64> = halves.iter().map(|&x| f64::from((x as i32).clamp(low, high))).collect();
        assert_casts(Tensor::vector(&halves), element, &limited);
    }
}
