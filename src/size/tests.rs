use super::*;
use crate::tensor::dense_strides;

const VARS: [Var; 3] = [Var { id: 0, extent: 12 }, Var { id: 1, extent: 4 }, Var { id: 2, extent: 3 }];

fn points() -> impl Iterator<Item = [i64; 3]> {
    (0..144).map(|i| [i / 12, i / 3 % 4, i % 3])
}

/// An expression, and its value at every point by plain arithmetic.
fn random(rng: &mut fastrand::Rng, depth: u32) -> (Index, Vec<i64>) {
    if depth == 0 {
        let var = rng.usize(..3);
        return (VARS[var].into(), points().map(|point| point[var]).collect());
    }
    let (x, values) = random(rng, depth - 1);
    let n = [1, 2, 3, 4, 6, 7, 12, 24][rng.usize(..8)];
    match rng.u8(..4) {
        0 => (x.quotient(n), values.iter().map(|value| value.div_euclid(n)).collect()),
        1 => (x.remainder(n), values.iter().map(|value| value.rem_euclid(n)).collect()),
        _ => {
            let (y, others) = random(rng, depth - 1);
            let offset = rng.i64(-5..6);
            let factor = if rng.u8(..5) == 0 { -n } else { n };
            let sums = values.iter().zip(others).map(|(x, y)| offset + x * factor + y).collect();
            (Index::affine(offset, &[factor, 1], &[x, y]), sums)
        }
    }
}

#[test]
fn simplification_keeps_every_value_and_bounds_it() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let depth = rng.u32(1..6);
        let (index, values) = random(&mut rng, depth);
        let (low, high) = index.range();
        for (point, value) in points().zip(values) {
            assert_eq!(
                index.evaluate(&|var| point[var.id as usize], &|_| unreachable!()),
                value,
                "{index} at {point:?}"
            );
            assert!((low..=high).contains(&value), "{index} leaves its range at {point:?}");
        }
    }
}

#[test]
fn a_reshape_of_dense_data_is_no_division() {
    let position = Index::affine(0, &[12, 3, 1], &VARS.map(Index::from));
    for shape in [&[144][..], &[2, 72], &[9, 16], &[2, 3, 3, 8], &[1, 16, 1, 9]] {
        assert_eq!(Index::affine(0, &dense_strides(shape), &position.coordinates(shape)), position, "{shape:?}");
    }
}

fn given(id: u32, low: i64, high: i64) -> Size {
    (&Variable::new(id, Some(["m", "n"][id as usize]), low..=high)).into()
}

/// A size, and its value by plain arithmetic for each `m` below 12 and `n` from 3 to 14.
fn random_size(rng: &mut fastrand::Rng, depth: u32) -> (Size, Vec<i64>) {
    if depth == 0 {
        return match rng.i64(-6..9) {
            ..-3 => (given(0, 0, 11), (0..144).map(|i| i / 12).collect()),
            6.. => (given(1, 3, 14), (0..144).map(|i| 3 + i % 12).collect()),
            number => (number.into(), vec![number; 144]),
        };
    }
    let shallower = rng.u32(..depth);
    let ((x, left), (y, right)) = (random_size(rng, depth - 1), random_size(rng, shallower));
    let (size, apply): (_, fn(i64, i64) -> i64) = match rng.u8(..10) {
        0 | 1 => (x + y, |x, y| x + y),
        2 | 3 => (x - y, |x, y| x - y),
        4 => (x * y, |x, y| x * y),
        5 => (x.min(y), i64::min),
        6 => (x.max(y), i64::max),
        7 => (x.positive().quotient(y.max(1)), |x, y| x.max(0) / y.max(1)),
        8 => (x.quotient(3) + y.remainder(2), |x, y| x.div_euclid(3) + y.rem_euclid(2)),
        _ => (x.select(&y, 2), |x, y| if x > 0 { y } else { 2 }),
    };
    (size, left.into_iter().zip(right).map(|(x, y)| apply(x, y)).collect())
}

#[test]
fn arithmetic_on_sizes_keeps_every_value_and_bounds_it() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let depth = rng.u32(1..5);
        let (size, values) = random_size(&mut rng, depth);
        for (i, value) in (0..).zip(values) {
            let point = [i / 12, 3 + i % 12];
            assert_eq!(size.at(&|variable| point[variable.id() as usize]), value, "{size} at {point:?}");
            assert!((size.least()..=size.most()).contains(&value), "{size} leaves its bounds at {point:?}");
        }
    }
}

#[test]
fn bounds_see_what_cancels() {
    let [m, n] = [given(0, 1, 8), given(1, 1, 400)];
    assert_eq!((&n - n.quotient(2)).room(), 200);
    assert_eq!(n.div_ceil(2).div_ceil(2), n.div_ceil(4));
    assert_eq!(n.min(512), n);
    assert!(n.is_at_most(&m * &n));
    assert_eq!((&m * (&n + 1) * 6).quotient((&n + 1) * 2), m * 3);
    // The slice that relative attention takes from its padded table.
    let start = (-&n + 5).positive();
    assert_eq!((&start + &n * 2 - 1).min((&n - 5).positive() * 2 + 9) - start, n * 2 - 1);
}

#[test]
fn same_padding_that_is_spelled_out_leaves_a_quotient() {
    let n = given(0, 5, 1 << 20);
    let mut extent = n.clone();
    for (window, stride) in [(3, 2), (5, 2), (8, 4), (10, 5), (3, 2)] {
        let padding = ((extent.div_ceil(stride) - 1) * stride + window - &extent).positive();
        let before = padding.quotient(2);
        extent = (&extent + (padding - &before) + before - window).quotient(stride) + 1;
    }
    assert_eq!(extent, n.div_ceil(160));
}

#[test]
fn a_long_size_divides_too() {
    let long: Size = (0..9).flat_map(|_| [given(0, 0, 3) + 1, given(1, 0, 3) + 1]).product();
    assert_eq!((&long * 4).exactly_over(4), Some(long));
}

#[test]
fn an_index_reaches_only_what_one_run_can() {
    let n = given(0, 1, 1 << 20);
    let position = Index::from(Var { id: 0, extent: 1 << 24 });
    let row = position.ratio(&n.index());
    assert!((position - &row * &n).reach() < 1 << 25);
    assert!((&Index::from(Var { id: 0, extent: 1 << 20 }) * &n).reach() > 1 << 39);
}

#[test]
fn a_reshape_of_open_dense_data_is_no_division() {
    let [m, n] = [given(0, 1, 8), given(1, 0, 400)];
    let shapes =
        [vec![m.clone(), n.clone(), 12.into()], vec![&m * &n, 3.into(), 4.into()], vec![&m * &n * 12], vec![m, n * 12]];
    for (from, to) in shapes.iter().flat_map(|from| shapes.iter().map(move |to| (from, to))) {
        let index: Vec<Index> = (0..).zip(from).map(|(id, extent)| Var { id, extent: extent.room() }.into()).collect();
        let position = |shape, index| Index::strided(&Size::default(), &strides(shape), index);
        assert_eq!(position(to, &Index::reshaped(&index, from, to)), position(from, &index), "{from:?} as {to:?}");
    }
}
