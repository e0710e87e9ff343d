use super::advice::flag;
use super::*;
use crate::graph::Module;
use crate::size::{Size, Variable};

/// Inputs `a`, `b` and so on, each with a number, a name or `?` for each axis.
fn inputs(shapes: &[&[&str]]) -> Vec<DeclaredTensor> {
    let dimension = |axis: &&str| match (*axis, axis.parse()) {
        (_, Ok(extent)) => Dimension::Fixed(extent),
        ("?", _) => Dimension::Unnamed,
        (name, _) => Dimension::Named(name.to_owned()),
    };
    let input = |(name, shape): (char, &&[&str])| DeclaredTensor {
        name: name.into(),
        element: None,
        shape: Some(shape.iter().map(dimension).collect()),
    };
    ('a'..).zip(shapes).map(input).collect()
}

fn range(low: usize, high: usize) -> Extent {
    Extent::Range(low..=high)
}

fn options(dims: &[(&str, Extent)], shapes: &[(&str, &[Extent])]) -> ImportOptions {
    let mut options = ImportOptions::default();
    for (name, extent) in dims {
        match extent.clone() {
            Extent::Fixed(size) => _ = options.dims.insert((*name).into(), vec![size]),
            Extent::Range(range) => _ = options.ranges.insert((*name).into(), range),
        }
    }
    options.open_shapes = shapes.iter().map(|&(name, shape)| (name.into(), shape.into())).collect();
    options
}

/// The sizes of the first function and the shapes of its inputs, or else the error.
fn outcome(options: &ImportOptions, shapes: &[&[&str]]) -> String {
    let variant = match options.variants(&inputs(shapes)) {
        Ok(mut variants) => variants.remove(0),
        Err(error) => return error.to_string(),
    };
    let mut module = Module::new();
    let mut function = module.function("main");
    let shapes = variant.declare(&mut function).unwrap();
    for shape in &shapes {
        function.input("x", crate::graph::ValueType::new(crate::ElementType::F32, shape)).unwrap();
    }
    function.finish().unwrap();
    let sizes: Vec<_> = module.functions()[0].size_ranges().iter().map(ToString::to_string).collect();
    format!("{} {shapes:?}", sizes.join(" "))
}

#[test]
fn each_range_is_one_size_in_the_order_of_the_axes() {
    let given = options(&[("z", range(0, 9)), ("m", range(1, 1))], &[("b", &[range(2, 5), range(1, 4)])]);
    assert_eq!(
        outcome(&given, &[&["z", "n", "m"], &["?", "n"], &["z"]]),
        "z=0..9 m=1..1 b_0=2..5 n=1..4 [[z, n, 1], [b_0, n], [z]]"
    );
    let twice = options(&[], &[("a", &[range(1, 8)]), ("b", &[range(2, 16)])]);
    assert_eq!(outcome(&twice, &[&["n"], &["n"], &["n"]]), "n=2..8 b_0=2..8 [[n], [b_0], [n]]");
    assert_eq!(outcome(&twice, &[&["None"], &["None"]]), "a_0=1..8 b_0=2..16 [[a_0], [b_0]]");
    let both = options(&[("n", range(1, 8))], &[("a", &[range(1, 8)])]);
    assert_eq!(outcome(&both, &[&["n"], &["n"]]), "a_0=1..8 n=1..8 [[a_0], [n]]");
}

#[test]
fn arithmetic_needs_no_flag_unless_it_has_one() {
    let shapes: &[&[&str]] = &[&["past", "new"], &["past + new"]];
    let [past, new] = [("past", Extent::Fixed(3)), ("new", Extent::Fixed(2))];
    assert_eq!(outcome(&options(&[past.clone(), new.clone()], &[]), shapes), " [[3, 2], [5]]");
    assert_eq!(outcome(&options(&[past.clone(), new.clone()], &[]), &shapes[1..]), " [[5]]");
    assert_eq!(
        outcome(&options(&[past, new.clone(), ("past + new", Extent::Fixed(9))], &[]), shapes),
        " [[3, 2], [9]]"
    );
    assert_eq!(outcome(&options(&[("past", range(0, 7)), new], &[]), shapes), "past=0..7 [[past, 2], [past + 2]]");
}

#[test]
fn samples_fix_only_what_no_range_leaves_open() {
    let mut given = options(&[("n", range(1, 8))], &[]);
    given.samples = [("a".into(), vec![3, 4, 5]), ("b".into(), vec![6, 8])].into();
    assert_eq!(
        outcome(&given, &[&["n", "m", "?"], &["2*n", "2*m"]]),
        "n=1..8 [[n, 4, 5], [2*n, 8]]"
            .replace("2*n", &(Size::from(&Variable::new(0, Some("n"), 1..=8)) * 2).to_string())
    );
}

#[test]
fn suggested_flags_can_be_pasted() {
    let none = ImportOptions::default();
    let error = outcome(&none, &[&["batch", "past + new"], &["batch", "3", "?", "?"], &["batch + 1"]]);
    assert!(error.ends_with("pass --dim batch=1 --dim 'past + new=128' --shape b=1x3x224x224"), "{error}");
    assert!(error.contains("1..8"));
    assert_eq!(flag("shape", "-it's", 1), r"--shape='-it'\''s=1'");
    assert_eq!(flag("dim", "a\n", 1), r#"--dim "$(printf 'a\012=1')""#);
    assert_eq!(option("output", "a\n"), r"--output $'a\n'");
}

#[test]
fn faulty_ranges_are_explained() {
    for (given, cause) in [
        (options(&[("n", range(8, 1))], &[]), "as in 1..8"),
        (options(&[("n", range(1, usize::MAX))], &[]), "passes the limit"),
        (options(&[("k", range(1, 2))], &[]), r#"no axis of an input is "k" alone"#),
        (options(&[], &[("a", &[range(1, 2), range(2, 4)])]), "which [1..2, 2..4] does not fit"),
        (options(&[("n", range(1, 8))], &[("a", &[Extent::Fixed(4), Extent::Fixed(3)])]), "is 1..8 by --dim, but 4 by"),
        (options(&[("n", range(1, 8))], &[("a", &[range(9, 12), Extent::Fixed(3)])]), "but 9..12 by the shape"),
        (options(&[("n", Extent::Fixed(1)), ("k", Extent::Fixed(2))], &[]), "would be -1"),
    ] {
        let error = outcome(&given, &[&["n", "3"], &["n - k"]]);
        assert!(error.contains(cause), "{error}");
    }
}

fn value_of(text: &str, n: impl Into<Size>) -> Option<Size> {
    let n = n.into();
    Formula::parse(text)?.evaluate(|name| (name == "n").then(|| n.clone()))
}

#[test]
fn formulas_mean_what_exporters_mean() {
    for (text, expected) in [
        ("n + 1", 8),
        ("2*n", 14),
        ("n//2", 3),
        ("floor(n/2 - 1/2) + 1", 4),
        ("ceiling(n/4)", 2),
        ("((n - 1)//2) + 1", 4),
        ("Max(1, n - 9)", 1),
        ("Mod(n, 4) * -2 + 20", 14),
        ("n - 2 - 1", 4),
        ("n*n//n", 7),
    ] {
        assert_eq!(value_of(text, 7), Some(expected.into()), "{text}");
    }
    for text in ["n", "-1", "n +", "n/0", "n n", "f(n)", "n + m", "(n", "n**2", "2n", ""] {
        assert_eq!(value_of(text, 7), None, "{text}");
    }
}

/// A random formula, and its value at each `n`.
fn random_formula(random: &mut fastrand::Rng, depth: u32) -> (String, [i64; 12]) {
    let number = random.i64(1..=4);
    if depth == 0 {
        return if random.bool() {
            ("n".into(), std::array::from_fn(|n| n as i64))
        } else {
            (number.to_string(), [number; 12])
        };
    }
    let [(left, x), (right, y)] = [(); 2].map(|()| random_formula(random, depth - 1));
    let (text, apply): (String, fn(i64, i64, i64) -> i64) = match random.u8(..8) {
        0 => (format!("({left} + {right})"), |x, y, _| x + y),
        1 => (format!("({left}-{right})"), |x, y, _| x - y),
        2 => (format!("({left} * {right})"), |x, y, _| x * y),
        3 => (format!("({left}//{number})"), |x, _, k| x.div_euclid(k)),
        4 => (format!("({left} % {number})"), |x, _, k| x.rem_euclid(k)),
        5 => (format!("floor({left}/{number} - {right}/2)"), |x, y, k| (2 * x - k * y).div_euclid(2 * k)),
        6 => (format!("ceiling({left}/{number})"), |x, _, k| -(-x).div_euclid(k)),
        _ => (format!("Min({left}, {right})"), |x, y, _| x.min(y)),
    };
    (text, std::array::from_fn(|n| apply(x[n], y[n], number)))
}

#[test]
fn a_formula_has_one_value_whether_its_parts_are_fixed_or_open() {
    let mut random = fastrand::Rng::with_seed(1);
    let variable = Variable::new(0, Some("n"), 0..=11);
    for round in 0..500 {
        let (text, values) = random_formula(&mut random, 1 + round % 3);
        if Formula::parse(&text).is_none() {
            assert!(!text.replace("Min", "").replace("ceiling", "").contains('n'), "{text}");
            continue;
        }
        let open = value_of(&text, &variable);
        assert!(open.is_some() || round % 3 == 2, "{text}");
        for (n, expected) in (0i64..).zip(values) {
            assert_eq!(value_of(&text, n), Some(expected.into()), "{text} at {n}");
            assert!(open.iter().all(|size| size.at(&|_| n) == expected), "{text} at {n}");
        }
    }
}

#[test]
fn any_text_is_a_formula_or_a_name() {
    let pieces = [
        "n",
        "n",
        "(",
        ")",
        "+",
        "-",
        "*",
        "*",
        "/",
        "//",
        "%",
        ",",
        " ",
        "0",
        "7",
        "4611686018427387904",
        "floor(",
        "Max(",
        "é",
        "\0",
        ".",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let variable = Variable::new(0, Some("n"), 0..=MAX_ROOM as i64);
    let long =
        ["(".repeat(100_000), "-".repeat(255) + "n", ["(n+7)"; 40].join("*"), "n".to_owned() + &"/99999".repeat(40)];
    let random_text = |_| (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    for text in (0..20_000).map(random_text).chain(long) {
        _ = [value_of(&text, &variable), value_of(&text, usize::MAX)];
    }
}
