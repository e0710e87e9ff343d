//! The default quantization of models with outliers and embedding tables.

use castnet::graph::{FunctionBuilder, GraphError, Normalization, ScalarOp, Value, WindowAxis};
use castnet::quantize::{Product, QuantizeOptions, Quantizer, Ranges, RowScaling, Scaling, Scheme};
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType};

use crate::quantizer::{calibrate, host, quantizer};
use crate::support::{assert_agrees, floats, jit, module, noise, run};

const WORDS: usize = 512;
const WIDTH: usize = 128;
const LENGTH: usize = 24;

/// [`noise`], with each element changed by a function of its position and its value.
fn planted(shape: &[usize], seed: u64, change: impl Fn(usize, f32) -> f32) -> Tensor {
    let values = noise(shape, seed);
    let values = values.as_slice::<f32>().unwrap();
    Tensor::from_fn(floats(shape), |i| change(i, values[i]).into()).unwrap()
}

fn dense(f: &FunctionBuilder, name: &str, x: Value, width: usize, seed: u64) -> Result<Value, GraphError> {
    f.set_layer(name);
    let depth = f.shape(x)[1].room();
    f.matmul(x, f.constant(planted(&[depth, width], seed, |_, w| w / (depth as f32).sqrt()))?)
}

/// One block, and a last product that is tied to the table. Its outliers are those of trained models: a neuron that is
/// huge for the first token alone, and a channel that the last normalization amplifies and shifts.
fn transformer() -> Module {
    module(&[TensorType::new(ElementType::I64, [LENGTH])], |f, ids| {
        let normalize = |x| f.normalize(Normalization::Standard, x, 1, 1e-5);
        f.set_layer("embedding");
        let table = f.constant(planted(&[WORDS, WIDTH], 1, |i, w| if i % WIDTH == 7 { w / 256.0 } else { w }))?;
        let x = f.take(table, 0, ids[0])?;
        f.set_layer("norm");
        let normal = normalize(x)?;
        let query = dense(f, "query", normal, WIDTH, 2)?;
        let key = dense(f, "key", normal, WIDTH, 3)?;
        let value = dense(f, "value", normal, WIDTH, 4)?;
        f.set_layer("attention");
        let scores = f.softmax(f.mul(f.matmul(query, f.transpose(key, &[1, 0])?)?, 0.25)?, 1)?;
        let x = f.add(x, dense(f, "output", f.matmul(scores, value)?, WIDTH, 5)?)?;
        let hidden = f.max(dense(f, "up", normalize(x)?, 2 * WIDTH, 6)?, 0.0)?;
        let sink = f.constant(planted(&[LENGTH, 2 * WIDTH], 0, |i, _| if i == 3 { 400.0 } else { 0.0 }))?;
        let x = f.add(x, dense(f, "down", f.add(hidden, sink)?, WIDTH, 7)?)?;
        let amplifying = |usual, outlier| f.constant(planted(&[WIDTH], 0, |i, _| if i == 7 { outlier } else { usual }));
        let last = f.add(f.mul(normalize(x)?, amplifying(1.0, 30.0)?)?, amplifying(0.0, 200.0)?)?;
        f.set_layer("head");
        Ok(vec![f.matmul(last, f.transpose(table, &[1, 0])?)?])
    })
}

fn sentence(seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::vector(&[(); LENGTH].map(|()| random.i64(0..WORDS as i64)))
}

fn by_default(float: &Module, sample: &Tensor) -> Quantizer {
    quantizer(float, &calibrate(float, sample.clone()), &QuantizeOptions::default())
}

fn output(module: &Module, input: &Tensor) -> Vec<f32> {
    let outputs = run(&jit(module, &host()), std::slice::from_ref(input), None).unwrap();
    outputs[0].as_slice::<f32>().unwrap().to_vec()
}

fn error(found: &[f32], exact: &[f32]) -> f64 {
    let pairs = || found.iter().zip(exact).map(|(&found, &exact)| (f64::from(found), f64::from(exact)));
    (pairs().map(|(x, y)| (x - y).powi(2)).sum::<f64>() / pairs().map(|(_, y)| y * y).sum::<f64>()).sqrt()
}

fn error_of(quantizer: &Quantizer, float: &Module, input: &Tensor) -> f64 {
    error(&output(&quantizer.module().unwrap(), input), &output(float, input))
}

fn rows(product: &Product) -> &RowScaling {
    let Some(Scaling::Rows(rows)) = &product.scaling else { panic!("{product:?}") };
    rows
}

fn weights_size(module: &Module) -> usize {
    castnet::compile(module, &host()).unwrap().image().weights.len()
}

#[test]
fn a_transformer_stays_close_to_float_on_other_sentences() {
    let float = transformer();
    let profile = calibrate(&float, sentence(1));
    let schemes = [Scheme::Asymmetric, Scheme::Symmetric, Scheme::PowerOfTwo];
    let ranges = [Ranges::MinMax, Ranges::Kl, Ranges::Percentile(99.0)];
    for ((scheme, ranges), bound) in schemes.into_iter().zip(ranges).zip([0.02, 0.025, 0.035]) {
        let mut options = QuantizeOptions::default();
        options.scheme = scheme;
        options.ranges = ranges;
        let error = error_of(&quantizer(&float, &profile, &options), &float, &sentence(2));
        assert!(error > 1e-3 && error < bound, "{scheme:?}: {error}");
    }
}

#[test]
fn a_transformer_runs_on_bytes_and_keeps_no_float_table() {
    let float = transformer();
    let quantizer = by_default(&float, &sentence(1));
    let mut products = quantizer.products(0).unwrap();
    products.retain(|product| product.obstacle.is_none());
    let channels: Vec<_> = products.iter().map(|product| rows(product).float_channels.clone()).collect();
    assert_eq!(channels, [vec![], vec![], vec![], vec![], vec![], vec![], vec![7]]);

    let quantized = quantizer.module().unwrap();
    assert!(weights_size(&quantized) * 10 < weights_size(&float) * 3);
    let target = Target::new(Some("x86_64-unknown-linux-gnu"), Some("x86-64-v4+vnni")).unwrap();
    let compiled = castnet::compile(&quantized, &CompileOptions::new(target)).unwrap();
    let count = |name| compiled.image().functions[0].kernels.iter().filter(|k| k.name.starts_with(name)).count();
    // Each input takes a minimum and a maximum, and the three projections have one input.
    assert_eq!([count("matmul_int8"), count("reduce")], [7, 2 * 5]);

    let (layers, _) = quantizer.errors(0, &[sentence(2)], &host()).unwrap();
    let tables: Vec<_> = layers.iter().filter(|layer| layer.scaling.is_none()).collect();
    assert!(tables.len() == 1 && tables[0].layers == ["embedding"] && tables[0].own < 0.01, "{layers:?}");
}

#[test]
fn keeping_every_layer_in_float_keeps_the_table_too() {
    let float = transformer();
    let profile = calibrate(&float, sentence(1));
    let keeping = |pattern: &str| {
        let mut options = QuantizeOptions::default();
        options.keep_float = vec![pattern.into()];
        quantizer(&float, &profile, &options)
    };
    assert!(error_of(&keeping("*"), &float, &sentence(2)) < 1e-5);
    assert!(weights_size(&keeping("embedding").module().unwrap()) > 4 * WORDS * WIDTH + WORDS * WIDTH);
}

/// A product with weights that ignore the first channel, and beside it the input, halved.
fn layer(height: usize) -> Module {
    module(&[floats(&[height, 64])], |f, x| {
        let halved = f.mul(x[0], 0.5)?;
        let weights = f.constant(planted(&[64, 16], 1, |i, w| if i < 16 { 0.0 } else { w / 64.0 }))?;
        Ok(vec![f.matmul(halved, weights)?, f.add(halved, 1.0)?])
    })
}

/// An input of [`layer`] with `outlier` in the first channel of each `period`th row.
fn with_outliers(height: usize, period: usize, outlier: f32) -> Tensor {
    planted(&[height, 64], 2, |i, x| if i % (64 * period) == 0 { outlier } else { x })
}

#[test]
fn rows_of_zeros_huge_values_and_nan_leave_each_other_alone() {
    let float = layer(8);
    let profile = calibrate(&layer(32), with_outliers(32, 1, 60.0));
    let input = planted(&[8, 64], 3, |i, x| match (i / 64, i % 64) {
        (0, _) => 0.0,
        (1, 5) => f32::NAN,
        (2, 5) => f32::NEG_INFINITY,
        (3, _) => x * f32::MAX,
        (4, _) => x * 1e-20,
        (5, _) => x.abs() + 1.0,
        (6, _) => -3.0,
        _ => x,
    });
    let exact = output(&float, &input);
    for scheme in [Scheme::Asymmetric, Scheme::Symmetric, Scheme::PowerOfTwo] {
        let mut options = QuantizeOptions::default();
        options.scheme = scheme;
        let quantized = quantizer(&float, &profile, &options).module().unwrap();
        let found = output(&quantized, &input);
        assert_eq!(found[..16], [0.0; 16]);
        assert!(found[16..48].iter().all(|y| !y.is_finite()), "{scheme:?}");
        for (found, exact) in found.chunks(16).zip(exact.chunks(16)).skip(3) {
            assert!(error(found, exact) < 0.02, "{scheme:?}: {found:?} for {exact:?}");
        }
    }
}

#[test]
fn the_worse_the_outliers_the_finer_the_scaling() {
    let float = layer(32);
    let cases = [
        (1, 1.0, Some("one scale")),
        (32, 100.0, Some("scaled by row")),
        (1, 100.0, Some("scaled by row, in two bytes")),
        (32, 1e6, Some("scaled by row, in two bytes")),
        (1, 1e6, None),
    ];
    for (period, outlier, expected) in cases {
        let input = with_outliers(32, period, outlier);
        let quantizer = by_default(&float, &input);
        let products = quantizer.products(0).unwrap();
        assert_eq!(products.len(), 1);
        assert_eq!(products[0].scaling.as_ref().map(Scaling::to_string).as_deref(), expected, "{period} {outlier}");
        let quantized = quantizer.module().unwrap();
        let error = error(&output(&quantized, &input)[16..], &output(&float, &input)[16..]);
        assert!(error < 0.01, "{period} {outlier}: {error}");
        if outlier == 100.0 {
            let input = [input];
            assert_agrees(&quantized, &input);
            let other_reader = |module: &Module| castnet::interpret(&module.functions()[0], &input).unwrap().remove(1);
            assert_eq!(other_reader(&quantized), other_reader(&float));
        }
    }
}

#[test]
fn one_huge_weight_does_not_cost_its_column_its_steps() {
    let float = module(&[floats(&[32, 64])], |f, x| {
        let weights = planted(&[64, 16], 1, |i, w| if i == 9 * 16 + 2 { 300.0 } else { w });
        Ok(vec![f.matmul(x[0], f.constant(weights)?)?])
    });
    let quantizer = by_default(&float, &with_outliers(32, 32, 100.0));
    assert_eq!(rows(&quantizer.products(0).unwrap()[0]).float_channels, [9]);
    for silence in [0.0, 1.0] {
        let input = planted(&[32, 64], 3, |i, x| if i % 64 == 9 { silence * x } else { x });
        assert!(error_of(&quantizer, &float, &input) < 0.01);
    }
}

#[test]
fn a_convolution_stays_in_float_if_bytes_would_ruin_the_model() {
    let network = |width: usize| {
        module(&[floats(&[1, 32, 8, 8])], |f, x| {
            let y = f.conv(x[0], f.constant(noise(&[16, 32, 1, 1], 1))?, &[WindowAxis::new(1); 2], 1)?;
            let rows = f.transpose(f.reshape(f.unary(ScalarOp::Tanh, y)?, &[16, 64])?, &[1, 0])?;
            let sink = f.constant(planted(&[64, 16], 0, |i, _| if i == 0 { 100.0 } else { 0.0 }))?;
            Ok(vec![f.matmul(f.add(rows, sink)?, f.constant(noise(&[16, width], 2))?)?])
        })
    };
    let reason = |width, outlier| {
        let sample = planted(&[1, 32, 8, 8], 3, |i, x| if i == 0 { outlier } else { x });
        by_default(&network(width), &sample).products(0).unwrap()[0].obstacle
    };
    assert_eq!(reason(16, 1.0), None);
    assert!(reason(16, 1000.0).unwrap().contains("outliers"));
    assert!(reason(256, 1.0).unwrap().contains("a small part"));
}

#[test]
fn the_last_layer_of_a_convolutional_network_does_not_saturate() {
    let float = module(&[floats(&[1, 16, 16, 16])], |f, x| {
        let y = f.conv(x[0], f.constant(noise(&[64, 16, 1, 1], 1))?, &[WindowAxis::new(1); 2], 1)?;
        let features = f.reshape(f.mean_keeping(y, &[2, 3])?, &[1, 64])?;
        let tail = f.constant(planted(&[64], 0, |i, _| if i == 0 { 1.0 } else { 0.0 }))?;
        Ok(vec![f.matmul(f.add(features, tail)?, f.constant(noise(&[64, 10], 2))?)?])
    });
    let quantizer = by_default(&float, &noise(&[1, 16, 16, 16], 3));
    assert_eq!(quantizer.products(0).unwrap()[0].scaling, Some(Scaling::Tensor));
    assert!(error_of(&quantizer, &float, &planted(&[1, 16, 16, 16], 4, |_, x| x.abs() * 0.9)) < 0.02);
}

#[test]
fn a_table_that_rounding_would_spoil_stays_in_float() {
    type Use = fn(&FunctionBuilder, Value) -> Result<Value, GraphError>;
    let is_rounded = |change: fn(usize, f32) -> f32, using: Use| {
        let float = module(&[sentence(0).ty().clone()], |f, ids| {
            let found = f.take(f.constant(planted(&[WORDS, 16], 1, change))?, 0, ids[0])?;
            Ok(vec![dense(f, "dense", using(f, found)?, 16, 2)?])
        });
        let sample = Tensor::vector(&[1i64; LENGTH]);
        weights_size(&by_default(&float, &sample).module().unwrap()) < 4 * WORDS * 16
    };
    assert!(is_rounded(|_, x| x, |_, x| Ok(x)));
    assert!(!is_rounded(|_, x| x, |f, x| f.unary(ScalarOp::Floor, x)));
    assert!(!is_rounded(|i, x| if i % 16 == 0 { 1000.0 } else { x }, |_, x| Ok(x)));
    assert!(!is_rounded(|i, x| if i % 16 < 10 { 1000.0 * x } else { x }, |_, x| Ok(x)));
    assert!(!is_rounded(|_, x| x + 300.0, |f, x| f.sub(x, 300.0)));
    assert!(!is_rounded(
        |_, x| x,
        |f, x| f.mul(f.unary(ScalarOp::Tanh, f.mul(x, f.constant(noise(&[16], 3))?)?)?, 2.0)
    ));
    assert!(!is_rounded(|i, x| if i == 0 { f32::NEG_INFINITY } else { x }, |_, x| Ok(x)));
}
