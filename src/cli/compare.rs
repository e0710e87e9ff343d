//! What counts as the same answer: integers exactly, and floats within a tolerance.

use castnet::{Scalar, Tensor};

use super::text;

/// A float agrees if `|found - expected| <= atol + rtol * |expected|`. A NaN agrees only with a NaN.
#[derive(clap::Args)]
#[command(next_help_heading = "Tolerance")]
pub struct Tolerance {
    /// The error allowed, relative to each expected value [default: 0.001, or two steps of a narrower type]
    #[arg(long, value_parser = parse_non_negative)]
    rtol: Option<f64>,
    /// The error allowed on top of that [default: 0.0001 of the largest expected magnitude]
    #[arg(long, value_parser = parse_non_negative)]
    atol: Option<f64>,
}

impl Tolerance {
    /// The largest error if the tensors agree, or else how they differ.
    pub fn compare(&self, expected: &Tensor, found: &Tensor) -> Result<f64, String> {
        if expected.ty() != found.ty() {
            return Err(format!("it is {}, but {} was expected", found.ty(), expected.ty()));
        }
        let element = expected.element();
        let magnitudes = expected.scalars().map(|value| value.to_f64().abs()).filter(|value| value.is_finite());
        let atol = self.atol.unwrap_or_else(|| 1e-4 * magnitudes.fold(1e-3, f64::max));
        let rtol = self.rtol.unwrap_or(match element {
            castnet::ElementType::BF16 => 1.0 / 64.0,
            castnet::ElementType::F16 => 1.0 / 512.0,
            _ => 1e-3,
        });

        let (mut largest, mut count, mut first) = (0.0, 0, None);
        for (position, (expected, found)) in expected.scalars().zip(found.scalars()).enumerate() {
            match (expected, found) {
                _ if expected == found => {}
                (Scalar::Float(a), Scalar::Float(b)) if a.is_nan() && b.is_nan() => {}
                (Scalar::Float(a), Scalar::Float(b)) if a.is_finite() && (a - b).abs() <= atol + rtol * a.abs() => {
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
    fn floats_are_close_and_integers_exact() {
        assert!(agree(&[100.0f32, 0.0], &[100.05, 0.005]));
        assert!(!agree(&[f32::INFINITY, 100.0, 0.0], &[f32::INFINITY, 100.0, 0.02]));
        assert!(!agree(&[i64::MAX], &[i64::MAX - 1]));
    }
}
