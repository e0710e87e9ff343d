//! Open sizes: expressions against a model of them, what a reader refuses, and sizes from shapes.

use castnet_runtime_stub::{
    Category, ElementType, Features, HigherLevel, ImageParts, Length, MAX_LENGTH_DEPTH, RuntimeBundle, SizeRange,
    Stream, StreamError, Term,
};
use fastrand::Rng;

use crate::fixture::{changed, frame, length, stream, symbol, unframe, with_sizes};

const EXTREMES: [i64; 5] = [i64::MIN, i64::MIN + 1, 1 << 32, i64::MAX - 1, i64::MAX];

fn number(rng: &mut Rng) -> i64 {
    if rng.u8(..8) == 0 { rng.choice(EXTREMES).unwrap() } else { rng.i64(-4..20) }
}

/// Appends the terms of a random tree, and gives its value.
fn tree(rng: &mut Rng, height: u32, sizes: &[i64], terms: &mut Vec<Term>) -> i128 {
    let mut operand = |rng: &mut Rng| tree(rng, height - 1, sizes, terms);
    let floor = |a: i128, b: i128| (a - (a % b + b) % b) / b;
    let (term, value) = match rng.u8(..if height == 0 { 2 } else { 8 }) {
        0 => Some(number(rng)).map(|value| (Term::Constant(value), value.into())).unwrap(),
        1 => Some(rng.u32(..2)).map(|at| (Term::Size(at), sizes[at as usize].into())).unwrap(),
        2 => (Term::AtLeastZero, operand(rng).max(0)),
        3 => (Term::Sum, operand(rng) + operand(rng)),
        4 => (Term::Difference, operand(rng) - operand(rng)),
        5 => (Term::Product, operand(rng) * operand(rng)),
        6 => (Term::Quotient, floor(operand(rng), operand(rng).max(1))),
        _ => {
            let a = operand(rng);
            let b = operand(rng).max(1);
            (Term::Remainder, a - floor(a, b) * b)
        }
    };
    terms.push(term);
    value.clamp(i64::MIN.into(), i64::MAX.into())
}

/// The sample, with this length for its output.
fn with_output(length: Length, room: u64) -> ImageParts {
    let y = changed(symbol("y", Category::Output, ElementType::U8, &[room], 3), |y| y.lengths = vec![length]);
    changed(with_sizes(), |image| image.functions[0].bundle.symbols[3] = y)
}

#[test]
fn any_expression_survives_a_stream_and_has_the_value_of_its_tree() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..5000 {
        let sizes = [number(rng), number(rng)];
        let room = rng.choice([0, 7, 1000, u64::MAX]).unwrap();
        let mut terms = Vec::new();
        let expected = tree(rng, 4, &sizes, &mut terms).clamp(0, room.into()) as u64;
        let image = with_output(length(&terms), room);
        assert_eq!(image.functions[0].bundle.outputs()[0].shape_for(&sizes), [expected], "{terms:?} at {sizes:?}");
        let bytes = stream(&image);
        assert_eq!(ImageParts::from_stream(&bytes), Ok(image));
        let view = Stream::parse(&bytes).unwrap().function("main").unwrap().io().last().unwrap();
        assert!(view.shape_for(&sizes).eq([expected]) && view.size_for(&sizes) == expected);
    }
}

#[test]
fn terms_are_accepted_only_if_they_are_one_expression_of_known_sizes() {
    const MARK: i64 = 0x1234_5678_9abc;
    let rng = &mut Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..5000 {
        let count = rng.usize(1..6);
        let mut place = vec![Term::AtLeastZero; count];
        place[0] = Term::Constant(MARK);
        let mut blocks = unframe(&stream(&with_output(length(&place), 100)));
        let payload = &mut blocks[1].payload;
        let start = payload.windows(8).position(|bytes| bytes == MARK.to_le_bytes()).unwrap() - 1;
        let mut depth = Some(0u32);
        for term in payload[start..][..9 * count].chunks_mut(9) {
            let code = if rng.bool() { rng.u8(1..3) } else { rng.u8(..10) };
            let operand = rng.choice([0, 0, 1, 1, 2, -1, 1i64 << 32]).unwrap();
            term.copy_from_slice(&[&[code][..], &operand.to_le_bytes()].concat());
            let operands = match (code, operand) {
                (1, _) | (2, 0..2) => Some(0),
                (3, _) => Some(1),
                (4..=8, _) => Some(2),
                _ => None,
            };
            depth = depth.zip(operands).and_then(|(depth, operands)| Some(depth.checked_sub(operands)? + 1));
        }
        let read = ImageParts::from_stream(&frame(1, &blocks));
        assert_eq!(read.is_ok(), depth == Some(1));
        accepted += usize::from(read.is_ok());
    }
    assert!(accepted > 500);
}

#[test]
fn the_stack_has_a_limit() {
    let nested = |depth| Length::from_terms([vec![Term::Size(0); depth], vec![Term::Sum; depth - 1]].concat());
    assert_eq!(nested(MAX_LENGTH_DEPTH).unwrap().evaluate(&[2], 1000), 2 * MAX_LENGTH_DEPTH as u64);
    assert_eq!(nested(MAX_LENGTH_DEPTH + 1), None);
    assert_eq!(Length::from_terms(vec![]), None);
    assert_eq!(Length::size(1).evaluate(&[2], 9), 9, "a missing size gives the room");
}

#[test]
fn inconsistent_sizes_are_refused() {
    let check = |expected: &str, change: fn(&mut RuntimeBundle)| {
        let image = changed(with_sizes(), |image| change(&mut image.functions[0].bundle));
        let read = Stream::parse(&stream(&image)).map(drop);
        assert!(matches!(read, Err(StreamError::Malformed(fault)) if fault.contains(expected)), "{read:?}");
    };
    check("range is", |bundle| bundle.sizes[0].low = 9);
    check("range is", |bundle| bundle.sizes[0].low = -1);
    check("range is", |bundle| bundle.sizes[0].high = -1);
    check("their ranges", |bundle| bundle.sizes.push(SizeRange::new("more", 0, 1)));
    check("their ranges", |bundle| bundle.symbols[2].element = ElementType::U64);
    check("their ranges", |bundle| bundle.symbols[2].category = Category::Input);
    check("their ranges", |bundle| bundle.symbols[2].lengths = vec![Length::size(0)]);
    check("their ranges", |bundle| bundle.symbols[3] = changed(bundle.symbols[2].clone(), |again| again.offset = 3));
    check("out of order", |bundle| bundle.symbols[3].category = Category::Input);
    check("lengths", |bundle| bundle.symbols[0].lengths.truncate(1));
    check("lengths", |bundle| bundle.symbols[3].lengths[0] = Length::size(2));
    check("lengths", |bundle| bundle.symbols[3].category = Category::Activation);
}

#[test]
fn levels_have_the_same_ranges_and_lengths() {
    let read = |change: fn(&mut RuntimeBundle)| {
        let mut image = with_sizes();
        let higher = changed(image.functions.clone(), |functions| change(&mut functions[0].bundle));
        image.higher_levels = vec![HigherLevel::new(Features::DOTPROD, higher)];
        ImageParts::from_stream(&stream(&image))
    };
    assert!(read(|_| {}).is_ok());
    assert!(read(|bundle| bundle.sizes[0].high = 7).is_err());
    assert!(read(|bundle| bundle.symbols[3].lengths[0] = Length::size(0)).is_err());
}

#[test]
fn lengths_are_printed_with_the_parentheses_that_they_need() {
    use Term::*;
    let sizes = [SizeRange::new("height", 0, 9), SizeRange::new("past + new", 0, 9)];
    let text = |terms: &[Term]| length(terms).display(&sizes).to_string();
    assert_eq!(text(&[Size(0), Constant(1), Sum, Constant(2), Quotient]), "(height + 1) / 2");
    assert_eq!(text(&[Constant(2), Size(0), Constant(2), Quotient, Product, Constant(1), Sum]), "2 * (height / 2) + 1");
    assert_eq!(text(&[Constant(9), Size(0), Constant(1), Sum, Difference, AtLeastZero]), "max(9 - (height + 1), 0)");
    assert_eq!(text(&[Size(1)]), "past + new");
    assert_eq!(text(&[Size(1), Constant(4), Remainder]), "(past + new) % 4");
}

#[test]
fn sizes_follow_from_shapes() {
    let bundle = with_sizes().functions.remove(0).bundle;
    assert_eq!([bundle.inputs().len(), bundle.outputs().len(), bundle.io().len()], [2, 1, 4]);
    let sizes = |x: &[u64], mask: u64| bundle.sizes_for(&[x, &[mask]]).map_err(|error| error.to_string());
    assert_eq!(sizes(&[0, 3], 2), Ok(vec![0, 2]));
    assert_eq!(sizes(&[8, 3], 10), Ok(vec![8, 2]));
    assert_eq!(sizes(&[9, 3], 11).unwrap_err(), r#"the size "rows" is 9 in "x", outside its range 0..8"#);
    assert!(sizes(&[u64::MAX, 3], 1).unwrap_err().contains("18446744073709551615"));
    assert_eq!(sizes(&[3], 5).unwrap_err(), r#""x" has the shape [3], but the model takes [rows, 3]"#);
    assert_eq!(
        sizes(&[3, 3], 6).unwrap_err(),
        r#"the sizes disagree: axis 0 of "mask" is 6, but must be rows + extra = 5, since "rows" (0..8) is 3 in "x""#
    );

    let bytes = stream(&with_sizes());
    let view = Stream::parse(&bytes).unwrap().function("main").unwrap();
    assert!(view.sizes().map(|size| (size.name, size.low, size.high)).eq([("rows", 0, 8), ("extra", 2, 2)]));
    assert!(view.io().map(|symbol| symbol.size_for(&[3, 2])).eq([36, 20, 16, 8]));
}
