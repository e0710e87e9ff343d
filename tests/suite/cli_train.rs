//! `castnet train` and `castnet compile --train`, run as a user runs them.

use std::collections::BTreeMap;
use std::fs;

use castnet::tensor_file::{self, Role};
use castnet::{ElementType, Tensor, TensorType};

use crate::cli::{Desk, field, named, number};

const X: [f32; 10] = [1.0, 0.0, 0.0, 2.0, 3.0, 1.0, -1.0, 1.0, 2.0, -2.0];
const CLASSES: [i64; 5] = [0, 1, 0, 1, 0];

/// An ONNX model of `y = x @ w + b`, where `x` is `[batch, 2]` and the weights are zeros. With `normalized`, `x` first
/// passes through a batch normalization.
fn model(batch: Vec<u8>, normalized: bool) -> Vec<u8> {
    let shape = [field(1, batch), field(1, number(1, 2))].concat();
    let declare = |name: &str| [field(1, name), field(2, field(1, [number(1, 1), field(2, &shape)].concat()))].concat();
    let node = |op: &str, inputs: &[&str], output: &str| {
        let inputs: Vec<u8> = inputs.iter().flat_map(|input| field(1, input)).collect();
        field(1, [inputs, field(2, output), field(4, op)].concat())
    };
    let initializer = |name: &str, shape: &[usize], value: f32| {
        let tensor = Tensor::from_fn(TensorType::new(ElementType::F32, shape), |_| value.into());
        let mut encoded = vec![];
        tensor_file::write_pb(name, &tensor.unwrap(), &mut encoded).unwrap();
        field(5, encoded)
    };
    let mut graph = vec![initializer("w", &[2, 2], 0.0), initializer("b", &[2], 0.0)];
    if normalized {
        let tensors = [("scale", 1.0), ("shift", 0.0), ("mean", 0.0), ("variance", 1.0)];
        graph.extend(tensors.map(|(name, value)| initializer(name, &[2], value)));
        graph.push(node("BatchNormalization", &["x", "scale", "shift", "mean", "variance"], "n"));
    }
    graph.push(node("Gemm", &[if normalized { "n" } else { "x" }, "w", "b"], "y"));
    graph.extend([field(11, declare("x")), field(12, declare("y"))]);
    [number(1, 8), field(7, graph.concat()), field(8, number(2, 17))].concat()
}

fn x() -> Tensor {
    Tensor::new([5, 2], &X).unwrap()
}

/// A working folder with the models, and five samples as `set.npz`.
fn desk() -> Desk {
    let desk = Desk::new();
    for (name, model) in [
        ("m.onnx", model(field(2, "batch"), false)),
        ("unnamed.onnx", model(Vec::new(), false)),
        ("one.onnx", model(number(1, 1), false)),
        ("two.onnx", model(number(1, 2), false)),
        ("norm.onnx", model(field(2, "batch"), true)),
    ] {
        fs::write(desk.path(name), model).unwrap();
    }
    desk.archive("set.npz", &named([("x", x()), ("labels", Tensor::vector(&CLASSES))]));
    desk
}

type Weights = BTreeMap<String, Tensor>;

#[track_caller]
fn train(desk: &Desk, line: &str) -> (Weights, String) {
    let text = desk.expect(0, &format!("train {line} -o out.safetensors"));
    (tensor_file::read_archive(desk.path("out.safetensors")).unwrap().into_iter().collect(), text)
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &[f32]) {
    let found = found.as_slice::<f32>().unwrap();
    let is_near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_near, "{found:?} is not {expected:?}");
}

#[test]
fn a_short_last_batch_is_a_step_on_its_own_mean() {
    // The samples are all alike, so their order does not matter, and each step has the gradient `b - 1`.
    let desk = desk();
    let [x, labels] = [0.0f32, 1.0].map(|value| Tensor::new([5, 2], &[value; 10]).unwrap());
    desk.archive("alike.npz", &named([("x", x), ("labels", labels)]));
    let flags = "--inputs alike.npz --loss mse --momentum 0.5 --learning-rate 0.25 --epochs 1";
    // The velocity is 1/4, 5/16 and then 17/64.
    for model in
        ["m.onnx --batch-size 2", "unnamed.onnx --batch-size 2", "m.onnx --dim batch=2", "m.onnx --shape x=2x2"]
    {
        assert_near(&train(&desk, &format!("{model} {flags}")).0["b"], &[53.0 / 64.0; 2]);
    }
    let (weights, text) = train(&desk, &format!("two.onnx {flags}"));
    assert_near(&weights["b"], &[9.0 / 16.0; 2]);
    assert!(text.contains("each epoch leaves out 1 sample"), "{text}");
}

#[test]
fn the_seed_alone_decides_the_bytes() {
    let desk = desk();
    let bytes = |line: &str| {
        train(&desk, &format!("{line} --inputs set.npz"));
        fs::read(desk.path("out.safetensors")).unwrap()
    };
    let first = bytes("m.onnx --batch-size 1");
    assert_eq!(first, bytes("m.onnx --batch-size 1 --seed 0 --threads 2 --validation set.npz"));
    assert_eq!(first, bytes("one.onnx"));
    assert_ne!(first, bytes("m.onnx --batch-size 1 --seed 1"));
}

#[test]
fn params_reads_the_weights_back_and_training_goes_on_from_them() {
    let desk = desk();
    let flags = "m.onnx --inputs set.npz --optimizer sgd --learning-rate 0.5";
    let (twice, _) = train(&desk, &format!("{flags} --epochs 2"));
    let (once, text) = train(&desk, &format!("{flags} --epochs 1"));
    assert!(text.contains("training 2 tensors with 6 parameters") && text.contains("epoch 1/1: loss 0.6931"), "{text}");
    assert_near(&once["w"], &[0.35, -0.35, -0.2, 0.2]);
    let outputs = desk.outputs_of("run m.onnx --inputs set.npz --params out.safetensors");
    assert_near(&outputs[0].1.rows(0..1).unwrap(), &[0.4, -0.4]);

    let (resumed, _) = train(&desk, &format!("{flags} --epochs 1 --params out.safetensors"));
    assert_near(&resumed["w"], twice["w"].as_slice().unwrap());
    let (frozen, _) = train(&desk, &format!("{flags} --params out.safetensors --freeze w*"));
    assert_eq!(frozen["w"], resumed["w"]);
    assert_ne!(frozen["b"], resumed["b"]);
}

#[test]
fn decay_pulls_weights_towards_zero() {
    let desk = desk();
    desk.archive("start.npz", &named([("w", Tensor::new([2, 2], &[2.0f32, -2.0, 4.0, 0.0]).unwrap())]));
    desk.archive("zeros.npz", &named([("x", Tensor::new([1, 2], &[0.0f32; 2]).unwrap())]));
    let flags = "m.onnx --inputs zeros.npz --labels x --loss mse --params start.npz --optimizer sgd --epochs 1";
    let (weights, _) = train(&desk, &format!("{flags} --l1-decay 10 --l2-decay 25"));
    assert_near(&weights["w"], &[1.4, -1.4, 2.9, 0.0]);
}

#[test]
fn running_statistics_follow_the_batches_unless_they_are_kept() {
    let desk = desk();
    let (weights, text) = train(&desk, "norm.onnx --inputs set.npz --epochs 1");
    assert!(text.contains("4 tensors with 10 parameters, and 2 tensors of running statistics"), "{text}");
    assert_near(&weights["mean"], &[0.1, 0.04]);
    assert_near(&weights["variance"], &[1.15, 1.13]);
    let (weights, _) = train(&desk, "norm.onnx --inputs set.npz --inference-mode");
    assert_eq!(weights.keys().collect::<Vec<_>>(), ["b", "scale", "shift", "w"]);
}

#[test]
fn validation_counts_each_sample_once() {
    let desk = desk();
    for model in ["m.onnx", "m.onnx --batch-size 3", "two.onnx"] {
        let (_, text) = train(&desk, &format!("{model} --inputs set.npz --validation set.npz --learning-rate 0"));
        assert!(text.contains("validation loss 0.6931, accuracy 60.00%"), "{text}");
    }
    let flags = "--inputs set.npz --validation set.npz --learning-rate 0 --loss mse --labels x";
    assert!(train(&desk, &format!("two.onnx {flags}")).1.contains("validation loss 2.5000\n"));
}

#[test]
fn a_set_may_have_other_types_and_forms() {
    let desk = desk();
    let (expected, _) = train(&desk, "m.onnx --inputs set.npz");
    for (element, shape) in [(ElementType::U8, &[5][..]), (ElementType::I32, &[5, 1]), (ElementType::F64, &[5])] {
        let labels = Tensor::new(shape, &CLASSES).unwrap().converted(element).unwrap();
        desk.archive("other.npz", &named([("x", x().converted(ElementType::F64).unwrap()), ("y", labels)]));
        let (weights, text) = train(&desk, "m.onnx --inputs other.npz --labels y");
        assert_eq!(weights, expected);
        assert!(text.contains("converting \"x\" from f64 to f32"), "{text}");
    }
    desk.folder("folder", Role::Input, &named([("x", x())]));
    desk.folder("folder", Role::Output, &named([("labels", Tensor::vector(&CLASSES))]));
    assert_eq!(train(&desk, "m.onnx --inputs folder").0, expected);
}

#[test]
fn a_failure_says_why_and_leaves_the_output_as_it_was() {
    let desk = desk();
    let set = |name: &str, x: Tensor, labels: Tensor| desk.archive(name, &named([("x", x), ("labels", labels)]));
    set("range.npz", x(), Tensor::vector(&[0, 1, 0, 2, 0]));
    set("negative.npz", x(), Tensor::vector(&[0i8, -1, 0, 0, 0]));
    set("fraction.npz", x(), Tensor::vector(&[0.0f32, 0.0, 0.5, 0.0, 0.0]));
    set("nan.npz", x(), Tensor::vector(&[0.0, 0.0, 0.0, 0.0, f32::NAN]));
    set("unequal.npz", x(), Tensor::vector(&[0, 1]));
    set("empty.npz", x().rows(0..0).unwrap(), Tensor::vector::<i64>(&[]));
    set("few.npz", x().rows(0..1).unwrap(), Tensor::vector(&[0]));
    set("bytes.npz", x().converted(ElementType::U8).unwrap(), Tensor::vector(&CLASSES));
    fs::write(desk.path("out.safetensors"), "old").unwrap();
    let files = desk.files();
    for (status, line, message) in [
        (1, "m.onnx --inputs range.npz", "sample 3 of \"labels\" has the label 2, which is out of range"),
        (
            1,
            "m.onnx --inputs set.npz --validation negative.npz",
            "negative.npz: sample 1 of \"labels\" has the label -1",
        ),
        (1, "m.onnx --inputs fraction.npz", "has the label 0.5"),
        (1, "m.onnx --inputs nan.npz", "sample 4 of \"labels\" holds a NaN"),
        (1, "m.onnx --inputs unequal.npz", "\"x\" has 5 samples, but \"labels\" has 2"),
        (1, "m.onnx --inputs empty.npz", "the set is empty"),
        (1, "m.onnx --inputs bytes.npz", "the model takes f32"),
        (1, "two.onnx --inputs few.npz", "the model takes 2 at once"),
        (1, "one.onnx --inputs set.npz --batch-size 4", "fixed at 1"),
        (1, "m.onnx --inputs set.npz --batch-size 4 --dim batch=2", "two batch sizes"),
        (1, "m.onnx --inputs set.npz --labels y", "no array \"y\""),
        (1, "m.onnx --inputs set.npz --loss mse", "a label for each value"),
        (1, "m.onnx --inputs set.npz --freeze v*", "\"v*\""),
        (1, "m.onnx --inputs set.npz --labels x --loss mse --learning-rate 1e30", "epoch 2, step 1: the loss is not"),
        (1, "m.onnx --inputs set.npz --labels x --loss mse --momentum 0 --learning-rate 3e38 --epochs 1", "last step"),
        (2, "m.onnx --inputs set.npz --learning-rate nan", "a finite number"),
        (2, "m.onnx --inputs set.npz --optimizer adam --momentum 0.9", "--momentum is for"),
    ] {
        let text = desk.expect(status, &format!("train {line} -o out.safetensors"));
        assert!(text.contains(message), "{line}\n{text}");
        assert_eq!((fs::read(desk.path("out.safetensors")).unwrap(), &desk.files()), (b"old".to_vec(), &files));
    }
    let text = desk.expect(1, "train m.onnx --inputs set.npz -o absent/out.safetensors");
    assert!(text.contains("cannot write") && !text.contains("epoch"), "{text}");
}

#[test]
fn compile_emits_the_step_and_its_first_state() {
    let desk = desk();
    desk.expect(0, "compile norm.onnx --dim batch=2 --train --momentum 0.9 --freeze b -o net.o");
    let header = fs::read_to_string(desk.path("net.h")).unwrap();
    for word in ["net_main_run", "net_step_run", "net_init_run", "w.velocity"] {
        assert!(header.contains(word), "{word}");
    }
    assert!(!header.contains("b.velocity"));
    desk.expect(0, "compile one.onnx --train -o net.cnb");
    assert!(desk.expect(0, "inspect net.cnb").contains("w.first_moment"));
    assert!(desk.expect(2, "compile one.onnx --loss mse -o net.cnb").contains("need --train"));
}
