//! Calibration and quantization, on graphs that are built here.

use castnet::graph::{FunctionBuilder, GraphError, ReduceOp, Value, WindowAxis};
use castnet::quantize::{Calibrator, Identity, Profile, QuantizeOptions, Quantizer, Ranges, Scheme};
use castnet::quantize::{is_quantized, products};
use castnet::stub::Category;
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType};

use crate::support::{floats, jit, mismatch, module, noise, run};

pub fn host() -> CompileOptions {
    CompileOptions::new(Target::host().unwrap())
}

fn conv(f: &FunctionBuilder, name: &str, x: Value, size: usize, seed: u64) -> Result<Value, GraphError> {
    f.set_layer(name);
    let window = [WindowAxis { padding: [size / 2; 2], ..WindowAxis::new(size) }; 2];
    let y = f.conv(x, f.constant(noise(&[8, f.shape(x)[1].room(), size, size], seed))?, &window, 1)?;
    f.add(f.mul(y, 0.25)?, f.constant(noise(&[8, 1, 1], seed + 100))?)
}

/// A stem, a max pool, a block with a projection, a block without, a concatenation, and a linear layer.
fn resnet(batch: usize) -> Module {
    module(&[floats(&[batch, 4, 8, 8])], |f, x| {
        let stem = f.max(conv(f, "stem", x[0], 3, 1)?, 0.0)?;
        let pooled = f.pool(ReduceOp::Max, stem, &[WindowAxis { stride: 2, ..WindowAxis::new(2) }; 2])?;
        let first = f.max(f.add(conv(f, "a", pooled, 3, 2)?, conv(f, "projection", pooled, 1, 3)?)?, 0.0)?;
        let second = f.max(f.add(conv(f, "b", first, 3, 4)?, first)?, 0.0)?;
        let joined = f.concat(&[conv(f, "left", second, 1, 5)?, conv(f, "right", second, 3, 6)?], 1)?;
        let last = f.reshape(conv(f, "last", joined, 1, 7)?, &[batch, 128])?;
        f.set_layer("head");
        Ok(vec![f.matmul(last, f.constant(noise(&[128, 10], 8))?)?])
    })
}

pub fn calibrate(module: &Module, input: Tensor) -> Profile {
    let mut calibrator = Calibrator::new(module, &module.functions()[0], &host()).unwrap();
    calibrator.observe(&[input]).unwrap();
    calibrator.finish(Identity::new(module, &[]))
}

pub fn quantizer(module: &Module, profile: &Profile, options: &QuantizeOptions) -> Quantizer {
    Quantizer::new(module, &Identity::new(module, &[]), profile, options).unwrap()
}

#[test]
fn no_floats_are_stored_between_layers() {
    let float = resnet(1);
    let profile = calibrate(&resnet(16), noise(&[16, 4, 8, 8], 0));
    let quantized = quantizer(&float, &profile, &QuantizeOptions::default()).module().unwrap();
    assert!(is_quantized(&quantized.functions()[0]) && !is_quantized(&float.functions()[0]));
    let obstacles: Vec<_> = products(&quantized.functions()[0]).unwrap().iter().map(|p| p.obstacle).collect();
    assert_eq!(obstacles, [None; 8]);
    let stored = |cpu| -> Vec<_> {
        let options = CompileOptions::new(Target::new(Some("x86_64-unknown-linux-gnu"), Some(cpu)).unwrap());
        let compiled = castnet::compile(&quantized, &options).unwrap();
        let symbols = compiled.image().functions[0].bundle.symbols.iter();
        let activations = symbols.filter(|symbol| symbol.category == Category::Activation);
        activations.map(|symbol| TensorType::from(symbol).element).collect()
    };
    let elements = stored("x86-64-v4+vnni");
    assert!(elements.len() >= 7 && elements.iter().all(|&element| element == ElementType::U8), "{elements:?}");
    // Without VNNI, some of the same bytes have a widened copy as well.
    let (copies, others): (Vec<_>, _) = stored("x86-64-v3").into_iter().partition(|&e| e == ElementType::U16);
    assert!(!copies.is_empty());
    assert_eq!(others, elements);
}

#[test]
fn large_weights_are_quantized_alike_in_either_stored_order() {
    let depth = 2048;
    let width = 1000;
    let weights = noise(&[width, depth], 1);
    let input = noise(&[1, depth], 0);
    let values = weights.as_slice::<f32>().unwrap();
    let transposed =
        Tensor::from_fn(floats(&[depth, width]), |i| f64::from(values[i % width * depth + i / width]).into());
    let [viewed, plain] = [(weights.clone(), 1), (transposed.unwrap(), 0)].map(|(weights, depth_axis)| {
        let float = module(&[input.ty().clone()], |f, x| {
            Ok(vec![f.matmul(x[0], f.move_axis(f.constant(weights.clone())?, depth_axis, 0)?)?])
        });
        let quantized =
            quantizer(&float, &calibrate(&float, input.clone()), &QuantizeOptions::default()).module().unwrap();
        assert_eq!(products(&quantized.functions()[0]).unwrap()[0].obstacle, None);
        run(&jit(&quantized, &host()), std::slice::from_ref(&input), None).unwrap().remove(0)
    });
    assert_eq!(viewed.as_slice::<f32>().unwrap(), plain.as_slice::<f32>().unwrap());
}

#[test]
fn every_scheme_and_range_stays_close_to_float() {
    let float = resnet(2);
    let profile = calibrate(&resnet(16), noise(&[16, 4, 8, 8], 0));
    let input = [noise(&[2, 4, 8, 8], 0)];
    let expected = castnet::interpret(&float.functions()[0], &input).unwrap();
    let schemes = [Scheme::Asymmetric, Scheme::Symmetric, Scheme::PowerOfTwo];
    for (scheme, ranges) in schemes.into_iter().zip([Ranges::Kl, Ranges::Percentile(99.99), Ranges::MinMax]) {
        let mut options = QuantizeOptions::default();
        options.scheme = scheme;
        options.ranges = ranges;
        let found = run(&jit(&quantizer(&float, &profile, &options).module().unwrap(), &host()), &input, None).unwrap();
        assert_eq!(mismatch(&found[0], &expected[0], 0.05), None, "{options:?}");
        assert!(mismatch(&found[0], &expected[0], 1e-5).is_some());
    }
}

#[test]
fn the_worst_layer_comes_first_and_can_stay_in_float() {
    // The weights of "coarse" take differences of large numbers, which is nothing that a histogram shows.
    let float = module(&[floats(&[4, 16])], |f, x| {
        f.set_layer("fine");
        let y = f.matmul(x[0], f.constant(noise(&[16, 16], 1))?)?;
        f.set_layer("offset");
        let raised = f.add(f.max(y, 0.0)?, 500.0)?;
        f.set_layer("coarse");
        let half = f.constant(noise(&[8, 16], 2))?;
        let z = f.matmul(raised, f.concat(&[half, f.mul(half, -1.0)?], 0)?)?;
        f.set_layer("tiny");
        Ok(vec![f.matmul(z, f.constant(noise(&[16, 2], 3))?)?])
    });
    let input = noise(&[4, 16], 4);
    let profile = calibrate(&float, input.clone());
    let mut options = QuantizeOptions::default();
    let errors = |options: &_| quantizer(&float, &profile, options).errors(0, std::slice::from_ref(&input), &host());
    let (layers, outputs) = errors(&options).unwrap();
    assert_eq!(layers.iter().map(|layer| layer.layers.concat()).collect::<Vec<_>>(), ["coarse", "fine"]);
    assert!(layers[0].own > 0.2 && layers[1].own < 0.02 && outputs[0] > 0.2, "{layers:?} {outputs:?}");

    options.keep_float = vec!["co*".into()];
    assert!(errors(&options).unwrap().1[0] < 0.02);
    let reasons: Vec<_> =
        quantizer(&float, &profile, &options).products(0).unwrap().iter().map(|p| p.obstacle).collect();
    assert_eq!(reasons, [None, Some("it was asked to stay in float"), Some("it is too small to gain from bytes")]);
}

#[test]
fn outputs_and_other_readers_of_an_input_are_not_rounded() {
    let float = module(&[floats(&[2, 16])], |f, x| {
        let hidden = f.max(x[0], 0.0)?;
        let product = |x| f.matmul(x, f.constant(noise(&[16, 16], 1))?);
        Ok(vec![hidden, f.add(x[0], hidden)?, product(x[0])?, product(hidden)?])
    });
    let input = [noise(&[2, 16], 2)];
    let quantized = quantizer(&float, &calibrate(&float, input[0].clone()), &QuantizeOptions::default());
    let found = run(&jit(&quantized.module().unwrap(), &host()), &input, None).unwrap();
    assert_eq!(found[..2], castnet::interpret(&float.functions()[0], &input).unwrap()[..2]);
}

#[test]
fn weights_of_halves_are_quantized_as_floats_are() {
    let float = module(&[floats(&[2, 64])], |f, x| {
        let weights = f.widen(f.constant(noise(&[64, 32], 1).converted(ElementType::F16)?)?)?;
        Ok(vec![f.mul(f.matmul(x[0], weights)?, 0.25)?])
    });
    let profile = calibrate(&float, noise(&[2, 64], 0));
    let quantized = quantizer(&float, &profile, &QuantizeOptions::default()).module().unwrap();
    assert_eq!(products(&quantized.functions()[0]).unwrap()[0].obstacle, None);
}
