//! From a histogram to a range, and from a range to a scale and a zero point.

use super::histogram::Histogram;
use super::{QuantizeError, Result};

/// The values of a byte.
const LEVELS: usize = 256;

/// How the range of an activation is laid over a `u8`. Weights are always symmetric `i8`, with a scale for each channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// Any zero point, so that all 256 values are used.
    #[default]
    Asymmetric,
    /// The zero point is 128, or 0 for a tensor that is never negative.
    Symmetric,
    /// Symmetric, with every scale rounded up to a power of two, those of weights too.
    PowerOfTwo,
}

/// Which part of an activation's measured range is kept. Values outside it saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Ranges {
    /// All of it.
    #[default]
    MinMax,
    /// Each end moves to this percentile, such as 99.999, counted from the other end.
    Percentile(f64),
    /// The part whose quantized distribution has the least Kullback-Leibler divergence from the measured one.
    Kl,
}

/// `x` is about `(code - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    pub scale: f32,
    pub zero: u8,
}

impl Scheme {
    /// For a range that holds 0.
    pub(super) fn encoding(self, [low, high]: [f64; 2]) -> Encoding {
        if self == Self::Asymmetric || low == 0.0 {
            let scale = self.scale((high - low) / 255.0);
            Encoding { scale, zero: (-low / f64::from(scale)).round() as u8 }
        } else {
            Encoding { scale: self.symmetric_scale(high.max(-low)), zero: 128 }
        }
    }

    /// The scale that takes `magnitude` to at most 127.
    pub(super) fn symmetric_scale(self, magnitude: f64) -> f32 {
        self.scale(magnitude / 127.0)
    }

    fn scale(self, step: f64) -> f32 {
        let step = if step == 0.0 { 1.0 } else { step.max(f32::MIN_POSITIVE.into()) };
        (if self == Self::PowerOfTwo { libm::exp2(libm::log2(step).ceil()) } else { step }) as f32
    }
}

impl Ranges {
    pub(super) fn check(self) -> Result<()> {
        match self {
            Self::Percentile(percent) if !(percent > 50.0 && percent <= 100.0) => {
                Err(QuantizeError::Percentile(percent))
            }
            _ => Ok(()),
        }
    }

    /// A range that holds 0.
    pub(super) fn choose(self, histogram: &Histogram) -> [f64; 2] {
        let counts: Vec<f64> = histogram.counts.iter().map(|&count| count as f64).collect();
        let [start, end] = match self {
            Self::MinMax => [0, counts.len()],
            Self::Percentile(percent) => percentile(&counts, percent),
            Self::Kl => least_divergent(&counts, histogram.first.unsigned_abs() as usize),
        };
        [histogram.edge(start).clamp(histogram.min.into(), 0.0), histogram.edge(end).clamp(0.0, histogram.max.into())]
    }
}

/// The bins that are left when each end loses at most `100 - percent` percent of the values.
fn percentile(counts: &[f64], percent: f64) -> [usize; 2] {
    let allowed = counts.iter().sum::<f64>() * (1.0 - percent / 100.0);
    let lost = |counts: &mut dyn Iterator<Item = &f64>| {
        let mut sum = 0.0;
        let is_lost = |count: &&f64| {
            sum += **count;
            sum <= allowed
        };
        counts.take_while(is_lost).count()
    };
    [lost(&mut counts.iter()), counts.len() - lost(&mut counts.iter().rev())]
}

/// The best of the spans that reach equally far to both sides of the bin `zero`, as far as there are bins.
fn least_divergent(counts: &[f64], zero: usize) -> [usize; 2] {
    let reaches = (LEVELS / 2..=zero.max(counts.len() - zero)).rev().step_by(8);
    let spans = reaches.map(|reach| [zero.saturating_sub(reach), counts.len().min(zero + reach)]);
    let scored = spans.filter(|[start, end]| end - start >= LEVELS).map(|span| (divergence(counts, span), span));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or([0, counts.len()], |(_, span)| span)
}

/// Compares the saturated counts with those inside the span, once each level has evened out its occupied bins. The
/// latter are not scaled up for what they lack, or a span with one occupied bin would look perfect.
fn divergence(counts: &[f64], [start, end]: [usize; 2]) -> f64 {
    /// Stands for the count of a level that only saturated values reach.
    const EMPTY: f64 = 1e-4;
    let inside = &counts[start..end];
    let mut saturated = inside.to_vec();
    saturated[0] += counts[..start].iter().sum::<f64>();
    saturated[inside.len() - 1] += counts[end..].iter().sum::<f64>();
    let of_level = |level: usize| {
        let bins = level * inside.len() / LEVELS..(level + 1) * inside.len() / LEVELS;
        let occupied = || saturated[bins.clone()].iter().filter(|&&count| count > 0.0);
        let even = inside[bins.clone()].iter().sum::<f64>().max(EMPTY) / occupied().count() as f64;
        occupied().map(|count| count * libm::log(count / even)).sum::<f64>()
    };
    (0..LEVELS).map(of_level).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_covers_the_range() {
        let encoding = |scale, zero| Encoding { scale, zero };
        assert_eq!(Scheme::Asymmetric.encoding([-10.0, 500.0]), encoding(2.0, 5));
        assert_eq!(Scheme::Symmetric.encoding([-10.0, 381.0]), encoding(3.0, 128));
        assert_eq!(Scheme::Symmetric.encoding([0.0, 765.0]), encoding(3.0, 0));
        assert_eq!(Scheme::PowerOfTwo.encoding([-381.0, 10.0]), encoding(4.0, 128));
        assert_eq!(Scheme::PowerOfTwo.encoding([0.0, 127.5]), encoding(0.5, 0));
        assert_eq!(Scheme::Asymmetric.encoding([0.0, 0.0]), encoding(1.0, 0));
    }

    #[test]
    fn only_min_max_keeps_an_outlier() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<f32> = (0..100_000).map(|_| random.f32() - random.f32()).collect();
        values.push(30.0);
        let histogram = Histogram::of(&values).unwrap();
        assert_eq!(Ranges::MinMax.choose(&histogram)[1], 30.0);
        assert_eq!(Ranges::Percentile(100.0).choose(&histogram)[1], 30.0);
        for ranges in [Ranges::Percentile(99.99), Ranges::Kl] {
            let [low, high] = ranges.choose(&histogram);
            assert!((-1.0..-0.9).contains(&low) && (0.9..8.0).contains(&high), "{ranges:?}: {low} to {high}");
        }
    }

    #[test]
    fn a_few_distinct_values_are_not_clipped() {
        assert_eq!(Ranges::Kl.choose(&Histogram::of(&[0.0, 1.0, 1.0, 2.0, 16.0]).unwrap()), [0.0, 16.0]);
        for ranges in [Ranges::MinMax, Ranges::Percentile(99.0), Ranges::Kl] {
            assert_eq!(ranges.choose(&Histogram::of(&[0.0]).unwrap()), [0.0, 0.0]);
        }
    }
}
