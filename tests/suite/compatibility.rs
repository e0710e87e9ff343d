//! What a release wrote still opens, and means the same. The files never change: `tests/fixtures/v1` has those of 0.1.0, and
//! `tests/fixtures/0.2` a stream for each thing that 0.2.0 added to the format.

use std::fs;
use std::path::{Path, PathBuf};

use castnet::quantize::Profile;
use castnet::stub::{Category, Description, Features, Level, Model};
use castnet::{CompileOptions, ImportOptions, ModelFile, Target, Tensor, TensorType, tensor_file};

use crate::support::{floats, jit, mismatch, run};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn added(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.2").join(name).with_extension("cnb")
}

/// The example's image of a 7, and the scores that PyTorch gave for it.
fn seven() -> [Tensor; 2] {
    let set = tensor_file::read_archive(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits/seven.npz")).unwrap();
    ["image", "scores"].map(|wanted| set.iter().find(|(name, _)| name == wanted).unwrap().1.clone())
}

#[test]
fn streams_are_described_whole() {
    for architecture in ["x86_64", "aarch64"] {
        let stream = Description::open(stored(&format!("{architecture}.cnb"))).unwrap();
        assert_eq!(stream.triple, format!("{architecture}-unknown-linux-gnu"));
        assert_eq!(stream.functions.iter().map(|each| &each.name).collect::<Vec<_>>(), ["batch_1", "batch_2"]);
        let function = &stream.functions[1];
        let io = function.bundle.io().iter().map(|symbol| (&*symbol.name, symbol.category, TensorType::from(symbol)));
        let expected =
            [("image", Category::Input, floats(&[2, 1, 8, 8])), ("scores", Category::Output, floats(&[2, 10]))];
        assert_eq!(io.collect::<Vec<_>>(), expected);
        assert!(function.traced_entry.is_some() && function.kernels[1].name.starts_with("conv"));
    }
}

#[test]
#[cfg_attr(windows, ignore = "the streams have the calling convention of Linux")]
fn a_stream_still_runs() {
    // SAFETY: castnet wrote the file, and it never changes.
    let model = unsafe { Model::open(stored(&format!("{}.cnb", std::env::consts::ARCH))) }.unwrap();
    let [image, scores] = seven();
    assert_eq!(mismatch(&run(&model, &[image], None).unwrap()[0], &scores, 1e-5), None);
}

#[test]
fn levels_sizes_state_and_classes_are_described_whole() {
    let [levels, state, classes, board] =
        ["levels", "state", "classes", "cortex-m4"].map(|name| Description::open(added(name)).unwrap());
    let names: Vec<_> = levels.levels().map(|(needs, _)| needs.level().name).collect();
    assert_eq!(names, ["x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+bf16"]);
    for (_, functions) in levels.levels() {
        let batch = &functions[0].bundle.sizes[0];
        assert_eq!((&*batch.name, batch.low, batch.high), ("batch", 1, 4));
        assert!(functions[0].kernels.iter().any(|kernel| kernel.name.starts_with("conv")));
    }
    let bundle = &state.functions[0].bundle;
    let cache = bundle.io().iter().find(|symbol| symbol.name == "cache").unwrap();
    assert!(cache.shape == [8] && cache.keeps_past && cache.next_lengths.len() == 1);
    assert_eq!(bundle.fixed_inputs[0].name, "gain");
    assert_eq!(classes.functions[0].bundle.io()[1].classes, ["left", "right"]);
    assert_eq!(board.processor.level(), Level::ARMV7E_M);
    assert!(board.processor.features.contains(Features::FPU));
}

#[test]
#[cfg(all(target_arch = "x86_64", not(windows)))]
fn and_still_run() {
    use castnet::stub::{Input, Output};
    // SAFETY: castnet wrote the files, and they never change.
    let [levels, state, classes] =
        ["levels", "state", "classes"].map(|name| unsafe { Model::open(added(name)) }.unwrap());
    let [image, scores] = seven();
    for model in crate::support::at_each_level(&levels) {
        assert_eq!(mismatch(&run(&model, std::slice::from_ref(&image), None).unwrap()[0], &scores, 0.02), None);
    }
    let mut session = state.session(&state.functions()[0]).unwrap();
    for (x, expected) in [(&[1.0f32, 2.0][..], 6.0), (&[4.0], 14.0)] {
        let mut total = [0.0f32];
        session.step(&[Input::from(x).with_shape(&[x.len() as u64])], &mut [Output::from(&mut total[..])]).unwrap();
        assert_eq!(total, [expected]);
    }
    let label = run(&classes, &[Tensor::new([1, 2], &[0.25f32, 0.5]).unwrap()], None).unwrap().remove(0);
    assert_eq!(label, Tensor::vector(&[1i64]));
}

/// The weights were trained to answer one more than the digit.
#[test]
fn trained_weights_give_the_outputs_that_were_stored() {
    let mut options = ImportOptions::default();
    options.dims.insert("batch".into(), vec![1]);
    options.params.extend(tensor_file::read_archive(stored("trained.safetensors")).unwrap());
    let file = ModelFile::from_bytes(include_bytes!("../../examples/digits/digits.onnx")).unwrap();
    let model = jit(&file.import(&options).unwrap(), &CompileOptions::new(Target::host().unwrap()));
    let scores = run(&model, &seven()[..1], None).unwrap().remove(0);
    assert!(scores.scalars().enumerate().all(|(digit, score)| (score.to_f64() > 0.0) == (digit == 8)));
    let archived = tensor_file::read_archive(stored("scores.npz")).unwrap().remove(0).1;
    let singles = ["scores.npy", "scores.pb"].map(|name| tensor_file::read(stored(name)).unwrap());
    for expected in singles.iter().chain([&archived]) {
        assert_eq!(mismatch(&scores, expected, 1e-5), None);
    }
}

#[test]
fn a_profile_loses_nothing() {
    let json = fs::read_to_string(stored("profile.json")).unwrap();
    let read = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
    assert_eq!(read(&Profile::from_json(json.as_bytes()).unwrap().to_json()), read(&json));
}
