//! Products by Winograd's inner product, against the plain sum. Each result is judged by its own terms, and not by its neighbours.

use castnet::ElementType::{F16, F32};
use castnet::graph::{GraphError, ValueType, WindowAxis};
use castnet::stub::{Model, ThreadPool};
use castnet::{CompileOptions, Module, Size, Target, Tensor, compile, interpret};
use fastrand::Rng;

use crate::differential::{guarded, seeds};
use crate::support::{assert_agrees, at_each_level, floats, jit, module, noise, portable, run};

const X86_64: Option<&str> = Some("x86_64-unknown-linux-gnu");

fn is_crossed(module: &Module, winograd: bool) -> bool {
    let mut options = CompileOptions::new(Target::new(X86_64, Some("x86-64-v4+zen5")).unwrap());
    options.winograd = winograd;
    compile(module, &options).unwrap().image().functions[0]
        .kernels
        .iter()
        .any(|kernel| kernel.name.starts_with("matmul_crossed"))
}

fn matrix([rows, columns]: [usize; 2], mut element: impl FnMut(usize, usize) -> f32) -> Tensor {
    Tensor::from_fn(floats(&[rows, columns]), |at| element(at / columns, at % columns).into()).unwrap()
}

fn product(rows: usize, weights: Tensor) -> Module {
    module(&[floats(&[rows, weights.shape()[0]])], |f, x| Ok(vec![f.matmul(x[0], f.constant(weights)?)?]))
}

/// Rows of very different sizes. About one in twelve has a shape that the method must notice, or survive.
fn rows(rng: &mut Rng, shape @ [count, depth]: [usize; 2]) -> Tensor {
    let kinds: Vec<_> =
        (0..count).map(|_| (rng.usize(..120), 10f32.powi(rng.i32(-4..=4)), rng.usize(..depth))).collect();
    matrix(shape, |row, column| {
        let (kind, size, place) = kinds[row];
        let usual = rng.f32() * 2.0 - 1.0;
        let is_odd = column == place;
        size * match kind {
            0 => 0.0,
            1 => f32::from(is_odd),
            2 if is_odd => 1e4,
            3 if is_odd => 1e25,
            4 if is_odd => f32::NAN,
            5 if column % (depth / 48 * 16) == place % 16 => f32::NEG_INFINITY,
            6 => usual * 1e25,
            7 => usual * 1e-25,
            8 if column % 64 != 0 => usual * 1e-6,
            9 => usual + 1000.0,
            10..40 => usual.max(0.0),
            _ => usual,
        }
    })
}

/// `x` times `weights` in one of the forms that a product takes.
fn layer(form: u64, rows: usize, weights: &Tensor) -> Result<Module, GraphError> {
    let [depth, columns] = *weights.shape() else { unreachable!() };
    let mut module = Module::new();
    let mut f = module.function("main");
    let length = if form == 1 { f.size("rows", 1..=rows + 30)? } else { Size::from(rows) };
    let x = f.input("x", ValueType::new(F32, [length, depth.into()]))?;
    let weights = f.widen(f.constant(weights.converted(if form == 2 { F16 } else { F32 })?)?)?;
    let y = if form == 3 {
        let image = f.transpose(f.reshape(x, &[1, 2, rows / 2, depth])?, &[0, 3, 1, 2])?;
        let filter = f.reshape(f.transpose(weights, &[1, 0])?, &[columns, depth, 1, 1])?;
        f.conv(image, filter, &[WindowAxis::new(1), WindowAxis { stride: 2, ..WindowAxis::new(1) }], 1)?
    } else {
        f.matmul(x, weights)?
    };
    f.output("y", y)?;
    f.finish()?;
    Ok(module)
}

#[test]
fn each_sum_is_as_right_as_its_terms_allow() {
    let pool = ThreadPool::new(2).unwrap();
    let magnitudes =
        |x: &Tensor| Tensor::from_fn(x.ty().clone(), |at| x.as_slice::<f32>().unwrap()[at].abs().into()).unwrap();
    for seed in seeds(0..16) {
        let mut rng = Rng::with_seed(seed);
        let form = seed % 4;
        let depth = rng.usize(96..330);
        let columns = (33_000 / depth).max(128) + rng.usize(..40);
        let count = if form == 1 { rng.usize(1..30) } else { 2 * rng.usize(20..30) };
        // Panels of `f16` are not scaled, so their columns must be alike.
        let size = |_| if form == 2 { 0.1 } else { [0.0, 1e-6, 0.1, 0.1, 30.0][rng.usize(..5)] };
        let sizes: Vec<f32> = (0..columns).map(size).collect();
        let weights = matrix([depth, columns], |_, column| sizes[column] * (rng.f32() * 2.0 - 0.7));
        let module = layer(form, count, &weights).unwrap();
        assert!(is_crossed(&module, true), "seed {seed}");

        let inputs = [rows(&mut rng, [count, depth])];
        let expected = interpret(&module.functions()[0], &inputs).unwrap().remove(0);
        let terms =
            interpret(&layer(form, count, &magnitudes(&weights)).unwrap().functions()[0], &[magnitudes(&inputs[0])])
                .unwrap();
        let image = compile(&module, &portable()).unwrap().into_image();
        for model in at_each_level(&Model::from_image(image.clone()).unwrap()) {
            let found = guarded::run(&model, &image.weights, &inputs, None, guarded::Side::End);
            for (at, ((found, expected), terms)) in
                found[0].scalars().zip(expected.scalars()).zip(terms[0].scalars()).enumerate()
            {
                let [found, expected, terms] = [found, expected, terms].map(|x| x.to_f64());
                let is_close = terms.is_finite() && (found - expected).abs() <= 3e-6 * terms + 1e-40;
                let is_right = is_close || found == expected || (found.is_nan() && expected.is_nan());
                assert!(
                    is_right,
                    "seed {seed} at {}: element {at} is {found:e}, not {expected:e}, from terms of {terms:e}",
                    model.level()
                );
            }
            assert!(guarded::run(&model, &image.weights, &inputs, Some(&pool), guarded::Side::Start) == found);
        }
    }
}

#[test]
fn uneven_or_whole_weights_are_multiplied_plainly() {
    let dense = noise(&[192, 192], 1);
    let weight = |row: usize, column: usize| dense.as_slice::<f32>().unwrap()[row * 192 + column];
    assert!(is_crossed(&product(24, dense.clone()), true) && !is_crossed(&product(24, dense.clone()), false));
    let changes: [&dyn Fn(usize, usize) -> Option<f32>; 9] = [
        &|row, column| Some(f32::from(row == column)),
        &|row, column| (row / 96 != column / 96).then_some(0.0),
        &|row, column| (column == 191 && row % 4 == 0).then_some(1e-6),
        &|row, column| ([row, column] == [3, 5]).then_some(f32::INFINITY),
        &|row, column| ([row, column] == [3, 5]).then_some(f32::NAN),
        &|row, column| ([row, column] == [190, 5]).then_some(1e36),
        &|row, column| (row % 4 == 0).then(|| 300.0 * weight(row, column)),
        &|row, column| Some((weight(row, column) * 1e5).round()),
        &|row, column| (column == 7).then(|| (weight(row, column) * 64.0).round() / 64.0),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let weights = matrix([192, 192], |row, column| change(row, column).unwrap_or(weight(row, column)));
        assert!(!is_crossed(&product(24, weights), true), "change {number}");
    }
}

#[test]
fn products_along_different_axes_share_no_copy() {
    let module = module(&[floats(&[1, 192, 192])], |f, x| {
        let rows = f.matmul(x[0], f.constant(noise(&[1, 192, 192], 1))?)?;
        Ok(vec![rows, f.conv(x[0], f.constant(noise(&[192, 192, 1], 2))?, &[WindowAxis::new(1)], 1)?])
    });
    assert!(is_crossed(&module, true));
    assert_agrees(&module, &[noise(&[1, 192, 192], 0)]);
}

/// The columns are scaled by powers of two, which changes no digit.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_other_levels_give_the_bits_that_they_would_alone() {
    let module = product(24, noise(&[200, 210], 1));
    let inputs = [noise(&[24, 200], 0)];
    let shared = jit(&module, &portable());
    let names: Vec<_> = shared.description().levels().map(|(needs, _)| needs.level().name).collect();
    assert!(
        cfg!(target_os = "macos") || names == ["x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+zen5"],
        "{names:?}"
    );
    for model in at_each_level(&shared) {
        let alone = jit(&module, &CompileOptions::new(Target::new(None, Some(model.level().name)).unwrap()));
        assert!(run(&model, &inputs, None).unwrap() == run(&alone, &inputs, None).unwrap(), "{}", model.level());
    }
}
