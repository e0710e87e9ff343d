//! Convolutions by Winograd's method, against the plain sum.

use std::sync::Arc;

use castnet::graph::WindowAxis;
use castnet::stub::ThreadPool;
use castnet::{CompileOptions, Module, Target, Tensor, compile, interpret};

use crate::support::{floats, jit, levels, mismatch, module, noise, run};

/// A convolution with a bias and a residual sum behind it.
fn layer(shape: [usize; 4], filters: usize, padding: [[usize; 2]; 2]) -> Module {
    let window = padding.map(|padding| WindowAxis { size: 3, stride: 1, dilation: 1, padding });
    module(&[floats(&shape)], |f, x| {
        let [first, second] = [1, 2].map(|seed| f.constant(noise(&[filters, shape[1], 3, 3], seed)));
        let biased = f.add(f.conv(x[0], first?, &window, 1)?, f.constant(noise(&[filters, 1, 1], 3))?)?;
        Ok(vec![f.add(f.conv(x[0], second?, &window, 1)?, biased)?])
    })
}

fn uses_winograd(module: &Module, options: &CompileOptions) -> bool {
    let compiled = compile(module, options).unwrap();
    compiled.image().functions[0].kernels.iter().any(|kernel| kernel.name.contains("winograd"))
}

#[test]
fn patches_agree_with_the_plain_sum_at_every_border() {
    let pool = Arc::new(ThreadPool::new(3).unwrap());
    let mut transformed = 0;
    for (shape, filters, padding) in [
        ([1, 32, 12, 12], 32, [[1, 1], [1, 1]]),
        ([2, 35, 13, 10], 33, [[0, 0], [0, 0]]),
        ([1, 48, 7, 31], 41, [[0, 1], [1, 0]]),
        ([1, 64, 6, 6], 64, [[1, 1], [1, 1]]),
        ([4, 32, 7, 6], 40, [[1, 1], [1, 1]]),
        ([9, 32, 5, 5], 32, [[1, 0], [1, 1]]),
        ([1, 64, 2, 17], 64, [[1, 1], [1, 1]]),
        ([1, 16, 9, 261], 32, [[1, 1], [1, 1]]),
    ] {
        let module = layer(shape, filters, padding);
        let inputs = [noise(&shape, 0)];
        let expected = interpret(&module.functions()[0], &inputs).unwrap();
        for options in levels().into_iter().map(CompileOptions::new) {
            let model = jit(&module, &options);
            let found = run(&model, &inputs, None).unwrap();
            assert_eq!(mismatch(&found[0], &expected[0], 2e-5), None, "{shape:?} on {:?}", options.target.processor());
            assert!(run(&model, &inputs, Some(&pool)).unwrap() == found, "threads change the result");
            transformed += usize::from(uses_winograd(&module, &options));
        }
    }
    assert!(transformed >= 4, "only {transformed} compilations chose Winograd's method");
}

/// Asserts that each output is within a small part of its own pixel's largest, or is the same NaN or infinity.
#[track_caller]
fn assert_locally_right(module: &Module, input: Tensor) {
    let inputs = [input];
    let expected = interpret(&module.functions()[0], &inputs).unwrap().remove(0);
    let [_, channels, height, width] = *expected.shape() else { unreachable!() };
    let pixel = |i: usize| i / (channels * height * width) * height * width + i % (height * width);
    let expected = expected.as_slice::<f32>().unwrap();
    let mut largest = vec![0.0f32; expected.len() / channels];
    for (i, x) in expected.iter().enumerate().filter(|(_, x)| x.is_finite()) {
        largest[pixel(i)] = largest[pixel(i)].max(x.abs());
    }
    let pool = Arc::new(ThreadPool::new(2).unwrap());
    for options in levels().into_iter().map(CompileOptions::new) {
        let found = run(&jit(module, &options), &inputs, Some(&pool)).unwrap();
        for (i, (&x, &y)) in found[0].as_slice::<f32>().unwrap().iter().zip(expected).enumerate() {
            let agrees = x == y || (x.is_nan() && y.is_nan()) || (x - y).abs() <= 2e-4 * largest[pixel(i)];
            assert!(agrees, "element {i} is {x}, not {y}, on {:?}", options.target.processor());
        }
    }
}

#[test]
fn an_extreme_input_reaches_only_the_windows_that_hold_it() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (shape, filters, padding) in [
        ([1, 35, 26, 23], 70, [[1, 1], [1, 1]]),
        ([6, 32, 7, 7], 33, [[1, 1], [1, 1]]),
        ([2, 32, 9, 270], 32, [[0, 1], [1, 0]]),
    ] {
        let module = layer(shape, filters, padding);
        assert!(uses_winograd(&module, &CompileOptions::new(Target::host().unwrap())));
        let mut input = noise(&shape, 0);
        let values = input.as_slice_mut::<f32>().unwrap();
        values[0] = f32::NAN;
        values[values.len() - 1] = 1e6;
        for marker in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -9999.0, 65535.0, 1e20, -3e37, 300.0] {
            values[rng.usize(..values.len())] = marker;
        }
        assert_locally_right(&module, input);
    }
}

/// One convolution of 32 channels, whose weights are noise times `gain(channel, tap)`.
fn shaped(gain: impl Fn(usize, usize) -> f32) -> Module {
    let mut filter = noise(&[32, 32, 3, 3], 1);
    filter
        .as_slice_mut::<f32>()
        .unwrap()
        .iter_mut()
        .enumerate()
        .for_each(|(i, weight)| *weight *= gain(i / 9 % 32, i % 9));
    let window = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
    module(&[floats(&[1, 32, 20, 20])], |f, x| Ok(vec![f.conv(x[0], f.constant(filter)?, &window, 1)?]))
}

/// An input for it, from noise, the channel and the pixel's coordinates.
fn image(value: impl Fn(f32, usize, [usize; 2]) -> f32) -> Tensor {
    let mut input = noise(&[1, 32, 20, 20], 0);
    let values = input.as_slice_mut::<f32>().unwrap().iter_mut().enumerate();
    values.for_each(|(i, x)| *x = value(*x, i / 400, [i / 20 % 20, i % 20]));
    input
}

#[test]
fn contrast_counts_whatever_the_scale() {
    let plain = shaped(|_, _| 1.0);
    // A region without data, one of zeros, and an ordinary number among tiny ones.
    assert_locally_right(&plain, image(|x, _, [row, column]| if row + column < 17 { -32768.0 } else { x }));
    assert_locally_right(&plain, image(|x, _, [row, _]| if row < 10 { 0.0 } else { x }));
    assert_locally_right(&plain, image(|x, _, pixel| if pixel == [7, 9] { 1.0 } else { x * 1e-8 }));
    // A marker that is no larger than another channel always is.
    let marked = |x: f32, channel: usize, pixel: [usize; 2]| match (channel, pixel) {
        (0, _) => 1e6 * x,
        (1, [7, 9]) => 1e6,
        _ => x,
    };
    assert_locally_right(&shaped(|channel, _| if channel == 0 { 1e-6 } else { 1.0 }), image(marked));
}

#[test]
fn a_huge_tap_stays_out_of_the_outputs_that_have_it_in_the_padding() {
    assert_locally_right(&shaped(|_, tap| if tap == 0 { 1e7 } else { 1.0 }), image(|x, _, _| x));
}

#[test]
fn it_can_be_turned_off() {
    let module = layer([1, 64, 28, 28], 64, [[1, 1], [1, 1]]);
    let mut options = CompileOptions::new(Target::host().unwrap());
    assert!(uses_winograd(&module, &options));
    options.winograd = false;
    assert!(!uses_winograd(&module, &options));
}
