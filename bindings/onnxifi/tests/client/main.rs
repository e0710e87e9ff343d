//! Builds the C client with ONNX's own headers and loader, and runs each of its cases against the library.

mod models;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// Holds the client and its models.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = folder.join("onnxifi");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(package.join("../../examples/digits/digits.onnx"), folder.join("digits.onnx")).unwrap();
    models::write(&folder);
    output(
        Command::new("cc")
            .current_dir(package)
            .args(["-std=gnu11", "-g", "-Wall", "-Werror", "-pthread", "-Iinclude", "-I../../examples/digits"])
            .args(["main", "support", "statuses", "runs", "extensions"].map(|name| format!("tests/client/{name}.c")))
            .args(["-lonnxifi_loader", "-ldl", "-lm", "-o"])
            .arg(folder.join("client")),
    );
    folder
});

fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libcastnet_onnxifi.so")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn run(case: &str) {
    output(Command::new(FOLDER.join("client")).current_dir(&*FOLDER).arg(library()).arg(case));
}

macro_rules! cases {
    ($($case:ident),*) => {$(
        #[test]
        #[ignore = "needs libonnx-dev"]
        fn $case() {
            run(stringify!($case));
        }
    )*};
}
cases!(information, handles, compatibility, descriptors, weights);
cases!(digits, fences, failures, queue, release, shapes, threads);
cases!(priority, reader, stream, sequence);

#[test]
#[ignore = "needs libonnx-dev"]
fn traces_merge_into_a_file() {
    run("traces");
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(FOLDER.join("trace.json")).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "the node").count(), 3);
}

#[test]
#[ignore = "needs libonnx-dev and valgrind"]
fn the_example_model_is_clean_under_valgrind() {
    let options = ["--error-exitcode=1", "--leak-check=full", "--fair-sched=yes", "./client"];
    output(Command::new("valgrind").current_dir(&*FOLDER).args(options).arg(library()).arg("digits"));
}

#[test]
#[ignore = "needs nm"]
fn only_the_api_is_exported() {
    let symbols = output(Command::new("nm").args(["--dynamic", "--defined-only", "--just-symbols"]).arg(library()));
    assert!(symbols.lines().all(|symbol| symbol.starts_with("onnx")), "{symbols}");
    assert_eq!(symbols.lines().count(), 17);
}
