//! Training, held to what PyTorch achieves. `tests/fixtures/make.py` records its steps, with the same settings as here.

use std::collections::BTreeMap;

use castnet::runtime::{Backend, CpuBackend, ExecutionEngine, InterpreterBackend, Mode, Sample};
use castnet::train::{Loss, Optimizer, TrainOptions};
use castnet::{ElementType, ImportOptions, ModelFile, Tensor, tensor_file};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Of the largest element of each tensor.
const TOLERANCE: f64 = 1e-4;

fn trainer(
    backend: impl Backend + 'static,
    path: &str,
    mut import: ImportOptions,
    train: TrainOptions,
) -> ExecutionEngine {
    import.training = true;
    let mut engine = ExecutionEngine::new(backend);
    *engine.module_mut() = ModelFile::open(format!("{ROOT}/{path}")).unwrap().import(&import).unwrap();
    engine.compile(Mode::Training(train)).unwrap();
    engine
}

fn assert_close(found: &Tensor, expected: &Tensor, what: &str) {
    assert_eq!(found.ty(), expected.ty(), "{what}");
    let scale = expected.scalars().map(|x| x.to_f64().abs()).fold(0.0, f64::max);
    for (x, y) in found.scalars().zip(expected.scalars()) {
        assert!((x.to_f64() - y.to_f64()).abs() <= TOLERANCE * scale, "{what} has {x}, not {y}, at a scale of {scale}");
    }
}

fn assert_follows(backend: impl Backend + 'static, model: &str, options: &TrainOptions, rate: f64) {
    let context = format!("{model} on {}", backend.name());
    let path = format!("tests/fixtures/{model}");
    let engine = trainer(backend, &format!("{path}.onnx"), ImportOptions::default(), options.clone());
    let mut recorded = BTreeMap::from_iter(tensor_file::read_archive(format!("{ROOT}/{path}.npz")).unwrap());
    let [x, labels, losses] = ["x", "labels", "losses"].map(|name| recorded.remove(name).unwrap());

    let mut bindings = engine.bindings().unwrap();
    let mut counter = 0;
    bindings.insert("learning_rate", Tensor::scalar(ElementType::F32, rate)).unwrap();
    for (step, loss) in losses.scalars().enumerate() {
        engine.run_batch(Some("step"), &mut bindings, 1, &mut counter, &[("x", &x), ("labels", &labels)]).unwrap();
        let expected = Tensor::scalar(ElementType::F32, loss);
        assert_close(bindings.get("loss").unwrap(), &expected, &format!("{context}: loss {step}"));
    }

    let mut weights: Vec<_> = engine.training().unwrap().weights.iter().map(|weight| &weight.name).collect();
    weights.sort();
    assert_eq!(weights, Vec::from_iter(recorded.keys()), "{context} trains other tensors than PyTorch");
    for (name, expected) in &recorded {
        assert_close(bindings.get(&**name).unwrap(), expected, &format!("{context}: {name}"));
    }
}

fn assert_both_backends_follow(model: &str, options: &TrainOptions, rate: f64) {
    assert_follows(InterpreterBackend, model, options, rate);
    assert_follows(CpuBackend::host().unwrap(), model, options, rate);
}

#[test]
fn a_cnn_follows_pytorch() {
    let mut options = TrainOptions::new(Loss::CrossEntropy, Optimizer::Sgd { momentum: 0.9 });
    options.l2_decay = 0.01;
    assert_both_backends_follow("cnn", &options, 0.05);
}

#[test]
fn an_lstm_follows_pytorch() {
    assert_both_backends_follow("lstm", &TrainOptions::new(Loss::MeanSquaredError, Optimizer::ADAM), 0.01);
}

#[test]
fn a_transformer_block_follows_pytorch() {
    assert_both_backends_follow("transformer", &TrainOptions::new(Loss::CrossEntropy, Optimizer::ADAM), 0.01);
}

const IMAGE_PIXELS: usize = 64;
const HELD_OUT: usize = 360;
/// Divides the held-out samples, so that each is counted once.
const BATCH_SIZE: usize = 30;

/// The images and labels of some records of `digits.bin`.
fn digits(records: &[&[u8]]) -> (Tensor, Tensor) {
    let pixels: Vec<f32> = records.iter().flat_map(|record| &record[..IMAGE_PIXELS]).map(|&x| x.into()).collect();
    let labels: Vec<i64> = records.iter().map(|record| record[IMAGE_PIXELS].into()).collect();
    (Tensor::new([records.len(), 1, 8, 8], &pixels).unwrap(), Tensor::vector(&labels))
}

#[test]
fn the_classifier_learns_the_digits_from_random_weights() {
    let mut import = ImportOptions::default();
    import.dims.insert("batch".to_owned(), vec![BATCH_SIZE]);
    let options = TrainOptions::new(Loss::CrossEntropy, Optimizer::ADAM);
    let engine = trainer(CpuBackend::host().unwrap(), "examples/digits/digits.onnx", import, options);
    let file = std::fs::read(format!("{ROOT}/examples/digits/digits.bin")).unwrap();
    let records: Vec<_> = file.chunks(IMAGE_PIXELS + 1).collect();
    let (seen, held_out) = records.split_at(records.len() - HELD_OUT);
    let (images, labels) = digits(seen);
    let held_out = digits(held_out);

    let accuracy = |bindings: &mut _| {
        let input = ("image", &held_out.0);
        let output = ("scores", &held_out.1);
        let mut right = 0;
        let count = |Sample { output, label, .. }| {
            let scores = output.as_slice::<f32>().unwrap();
            let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
            right += usize::from(label.as_slice() == Some(&[best as i64]));
        };
        let function = engine.module().functions()[0].name();
        engine.eval_batch(Some(function), bindings, HELD_OUT / BATCH_SIZE, &mut 0, input, output, count).unwrap();
        right as f64 / HELD_OUT as f64
    };

    for seed in 0..3 {
        let mut bindings = engine.bindings().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut counter = 0;
        for weight in &engine.training().unwrap().weights {
            let random = Tensor::from_fn(weight.ty.clone(), |_| (0.2 * rng.f32() - 0.1).into());
            bindings.insert(weight.placeholder, random.unwrap()).unwrap();
        }
        assert!(accuracy(&mut bindings) < 0.3);
        for (steps, rate) in [(1500, 1e-2), (500, 1e-3)] {
            bindings.insert("learning_rate", Tensor::scalar(ElementType::F32, rate)).unwrap();
            let data = [("image", &images), ("labels", &labels)];
            engine.run_batch(Some("step"), &mut bindings, steps, &mut counter, &data).unwrap();
        }
        let reached = accuracy(&mut bindings);
        assert!(reached >= 0.97, "seed {seed} reaches {reached}");
    }
}
