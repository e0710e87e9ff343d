//! What counts as the same answer: integers exactly, and floats within a tolerance.

use castnet::{Scalar, Tensor};

use super::text;
use crate::scale::Scales;

/// Masks and markers of missing data, such as -9999, are larger.
const MOST_ORDINARY: f64 = 9000.0;
const BF16_ERROR: f64 = 0.05;

/// A float agrees if `|found - expected| <= atol + rtol * |expected|`. A NaN agrees only with a NaN.
#[derive(clap::Args)]
#[command(next_help_heading = "Tolerance")]
pub struct Tolerance {
    /// The error allowed, relative to each expected value [default: 0.001, or two steps of a narrower type]
    #[arg(long, value_parser = parse_non_negative)]
    rtol: Option<f64>,
    /// The error allowed on top of that [default: 0.0001 of the largest expected magnitude, or less where the
    /// values around are far smaller]
    #[arg(long, value_parser = parse_non_negative)]
    atol: Option<f64>,
}

impl Tolerance {
    /// The same, but by default with room for products that round to `bf16`.
    pub fn for_bf16(&self, expected: &Tensor) -> Self {
        let ordinary = expected.scalars().map(|value| value.to_f64().abs()).filter(|&value| value < MOST_ORDINARY);
        Self {
            rtol: self.rtol.or(Some(BF16_ERROR)),
            atol: self.atol.or(Some(BF16_ERROR * ordinary.fold(0.0, f64::max))),
        }
    }

    /// The largest error if the tensors agree, or else how they differ.
    pub fn compare(&self, expected: &Tensor, found: &Tensor) -> Result<f64, String> {
        if expected.ty() != found.ty() {
            return Err(format!("it is {}, but {} was expected", found.ty(), expected.ty()));
        }
        let element = expected.element();
        let greatest_below = |limit: f64| {
            expected.scalars().map(|value| value.to_f64().abs()).filter(|&value| value < limit).fold(1e-3, f64::max)
        };
        let greatest = greatest_below(f64::INFINITY);
        let rtol = self.rtol.unwrap_or(match element {
            castnet::ElementType::BF16 => 1.0 / 64.0,
            castnet::ElementType::F16 => 1.0 / 512.0,
            _ => 1e-3,
        });

        // Where values cancel to nothing but rounding errors, those are all that is around.
        let ordinary = greatest_below(MOST_ORDINARY);
        let noise = match element.bits() {
            ..32 => (1e-4 * ordinary).min(1e-3),
            _ => (1e-5 * greatest).clamp(1e-7, 1e-5).max(1e-6 * ordinary).min(1e-4),
        };
        let mut scales = None;
        let mut allows = |position, excess: f64| match self.atol {
            Some(atol) => excess <= atol,
            None if excess <= noise => true,
            None if excess > 1e-4 * greatest => false,
            None => excess <= 5e-3 * scales.get_or_insert_with(|| Scales::new(expected)).at(position),
        };

        let mut largest = 0.0;
        let mut count = 0;
        let mut first = None;
        for (position, (expected, found)) in expected.scalars().zip(found.scalars()).enumerate() {
            match (expected, found) {
                _ if expected == found => {}
                (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() && b.is_nan() => {}
                (Scalar::Float(a), Scalar::Float(b))
                    if (a - b).is_finite() && allows(position, (a - b).abs() - rtol * a.abs()) =>
                {
                    largest = f64::max(largest, (a - b).abs());
                }
                _ => (count, first) = (count + 1, first.or(Some((position, expected, found)))),
            }
        }
        let Some((position, wanted, got)) = first else { return Ok(largest) };
        Err(format!(
            "{count} of {} values differ; at {} it is {}, but {} was expected",
            found.len(),
            text::index(position, found.shape()),
            text::value(got, element),
            text::value(wanted, element),
        ))
    }
}

fn parse_non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("expected a number, 0 or more")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agree<T: castnet::Element>(expected: &[T], found: &[T]) -> bool {
        Tolerance { rtol: None, atol: None }.compare(&Tensor::vector(expected), &Tensor::vector(found)).is_ok()
    }

    #[test]
    fn special_values_agree_only_with_themselves() {
        let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1.0];
        for (i, &a) in values.iter().enumerate() {
            for (j, &b) in values.iter().enumerate() {
                assert_eq!(agree(&[a], &[b]), i == j, "{a} and {b}");
            }
        }
    }

    #[test]
    fn huge_values_excuse_no_error_beside_them() {
        for marker in [-1e4f32, -1e9, f32::MIN] {
            for (ordinary, masked) in [(&[1.0, 2.0, 3.0][..], 1), (&[2.0], 1), (&[1.0, -2.0], 500), (&[0.0; 3], 3)] {
                let expected = [ordinary, &vec![marker; masked]].concat();
                let changed = |by: f32| [&[expected[0] + by], &expected[1..]].concat();
                assert!(agree(&expected, &changed(1e-4)), "{ordinary:?} beside {marker}");
                assert!(!agree(&expected, &changed(0.02)), "{ordinary:?} beside {marker}");
            }
        }
    }

    #[test]
    fn rounding_noise_follows_the_peak_but_not_a_marker() {
        assert!(agree(&[512.0f32, 1e-5, -2e-5, 0.0], &[512.0, -4e-5, 3e-5, 2e-5]));
        assert!(!agree(&[-9999.0f32, 1e-3, 1e-3], &[-9999.0, 1.1e-3, 1e-3]));
        let halves = |values: &[f32]| Tensor::vector(values).converted(castnet::ElementType::F16).unwrap();
        let [expected, found] = [[-6e4, 1e-3, 1e-3], [-6e4, 1.9e-3, 1e-3]].map(|values| halves(&values));
        assert!(Tolerance { rtol: None, atol: None }.compare(&expected, &found).is_err());
    }

    #[test]
    fn each_row_and_each_column_has_its_own_scale() {
        let ty = castnet::TensorType::new(castnet::ElementType::F32, [12, 12]);
        for line in [|at: usize| at / 12, |at: usize| at % 12] {
            let scale = |at| 10f64.powi(line(at) as i32 - 2);
            let tensor = |error: &dyn Fn(usize) -> f64| {
                Tensor::from_fn(ty.clone(), |at| (((at as f64).sin() + error(at)) * scale(at)).into()).unwrap()
            };
            let agree = |found| Tolerance { rtol: None, atol: None }.compare(&tensor(&|_| 0.0), &found).is_ok();
            // The first value is 0, as where a sum cancels.
            assert!(agree(tensor(&|at| if at == 0 { 1e-4 } else { 0.0 })));
            for wrong in 0..144 {
                assert!(!agree(tensor(&|at| if at == wrong { 0.02 } else { 0.0 })), "{wrong}");
            }
        }
    }

    #[test]
    fn floats_are_close_and_integers_exact() {
        assert!(agree(&[100.0f32, 0.0], &[100.05, 0.005]));
        assert!(!agree(&[f32::INFINITY, 100.0, 0.0], &[f32::INFINITY, 100.0, 0.02]));
        assert!(!agree(&[i64::MAX], &[i64::MAX - 1]));
    }
}
