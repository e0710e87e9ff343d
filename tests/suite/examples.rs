//! The examples, run as their documentation says.

use std::path::{Path, PathBuf};
use std::process::Command;

#[path = "../../examples/jit.rs"]
#[expect(dead_code, reason = "its `main` only prints")]
mod jit;
#[path = "../../examples/load_stream.rs"]
#[expect(dead_code, reason = "its `main` only prints")]
mod load_stream;
#[path = "../../examples/serve.rs"]
#[expect(dead_code, reason = "its `main` only prints")]
mod serve;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits");

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn castnet(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_castnet"));
    command.current_dir(DIGITS).args(arguments);
    command
}

fn compile_digits(to: &Path) {
    output(castnet(&["compile", "digits.onnx", "--dim", "batch=1", "-o"]).arg(to));
}

/// Builds a C example with an object and its header, which are in `folder`.
fn link(folder: &Path, source: &str, object: &str) -> PathBuf {
    let flags = ["-Wall", "-Wextra", "-Werror", "-I.", object, "-o", "program"];
    output(Command::new("cc").current_dir(folder).arg(Path::new(DIGITS).join(source)).args(flags));
    folder.join("program")
}

#[test]
fn the_classifier_gives_the_scores_that_pytorch_gave() {
    output(&mut castnet(&["verify", "digits.onnx", "seven.npz"]));
    assert!(output(&mut castnet(&["run", "digits.onnx", "--inputs", "seven.npz"])).contains("scores"));
}

#[test]
fn a_c_program_classifies_the_digit() {
    let folder = tempfile::tempdir().unwrap();
    compile_digits(&folder.path().join("digits.o"));
    assert_eq!(output(&mut Command::new(link(folder.path(), "main.c", "digits.o"))), "The digit is 7.\n");
}

#[test]
fn a_c_program_trains_the_classifier() {
    let folder = tempfile::tempdir().unwrap();
    output(
        castnet(&["compile", "digits.onnx", "--dim", "batch=30", "--train", "-o"]).arg(folder.path().join("trainer.o")),
    );
    let program = link(folder.path(), "finetune.c", "trainer.o");
    let accuracies = |flags: &[&str]| -> Vec<f64> {
        let report = output(Command::new(&program).current_dir(DIGITS).arg("digits.bin").args(flags));
        let numbers: Vec<f64> = report.split(' ').filter_map(|word| word.parse().ok()).collect();
        numbers.chunks(2).map(|counts| counts[0] / counts[1]).collect()
    };
    let tuned = accuracies(&[]);
    let learned = accuracies(&["--random", "1"]);
    assert!(matches!(tuned[..], [0.97..=1.0, 0.97..=1.0]), "{tuned:?}");
    assert!(matches!(learned[..], [0.0..0.3, 0.97..=1.0]), "{learned:?}");
}

#[test]
fn a_loaded_stream_classifies_the_digit() {
    let folder = tempfile::tempdir().unwrap();
    let stream = folder.path().join("digits.cnb");
    compile_digits(&stream);
    // SAFETY: castnet has just written the stream.
    let model = unsafe { castnet::stub::Model::open(stream) }.unwrap();
    assert_eq!(load_stream::classify(&model).unwrap(), 7);
}

#[test]
fn a_built_graph_computes_exclusive_or() {
    assert_eq!(jit::truth_table().unwrap(), [0.0, 1.0, 1.0, 0.0]);
}

#[test]
fn two_models_are_served_to_several_threads() {
    let (answers, counters) = serve::serve().unwrap();
    assert_eq!(answers, [0.0, 1.0, 4.0, 9.0].map(|square| (7, square)));
    assert_eq!((counters.done, counters.failed, counters.refused), (8, 0, 0));
}

/// The interpreter rounds once for each node, so with no tolerance the first sum already differs.
#[test]
fn verify_names_the_first_layer_that_differs() {
    let strict = ["verify", "digits.onnx", "--inputs", "seven.npz", "--rtol", "0", "--atol", "0"];
    let output = castnet(&strict).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains("first differs from the interpreter at [\"node_conv2d"), "{message}");
}

#[test]
#[cfg(unix)]
fn a_c_program_classifies_the_digit_from_source() {
    let folder = tempfile::tempdir().unwrap();
    compile_digits(&folder.path().join("digits.c"));
    assert_eq!(output(&mut Command::new(link(folder.path(), "main.c", "digits.c"))), "The digit is 7.\n");
}

#[test]
#[ignore = "needs clang-19, lld-19 and nodejs"]
fn a_script_classifies_the_digit_in_webassembly() {
    let folder = tempfile::tempdir().unwrap();
    let module = folder.path().join("digits.wasm");
    compile_digits(&module);
    let script = Path::new(DIGITS).join("../webassembly/classify.mjs");
    assert_eq!(output(Command::new("node").arg(script).arg(module)), "The digit is 7.\n");
}
