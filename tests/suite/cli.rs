//! The `castnet` command, run as a user runs it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use castnet::stub::Bound;
use castnet::tensor_file::{self, Role};
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType};
use prost::encoding::{bytes, int64};
use serde_json::Value;
use tempfile::TempDir;

/// Names that hold the separator of `NAME=FILE`, and a command to the terminal.
const K: &str = "x=k";
const Z: &str = "z\x1b[2J";

pub fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

pub fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut encoded = Vec::new();
    int64::encode(tag, &value, &mut encoded);
    encoded
}

/// An ONNX model of `y = x - k` and `z = y * w`, where `x` is `[batch, 3]` and `w` is the weights `[1, 2, 3]`.
fn model() -> Vec<u8> {
    let declare = |name: &str, dims: &[Vec<u8>]| {
        let shape: Vec<u8> = dims.iter().flat_map(|dim| field(1, dim)).collect();
        [field(1, name), field(2, field(1, [number(1, 1), field(2, shape)].concat()))].concat()
    };
    let node = |op, a, b, out| [field(1, a), field(1, b), field(2, out), field(3, op), field(4, op)].concat();
    let rows = [field(2, "batch"), number(1, 3)];
    let mut w = Vec::new();
    tensor_file::write_pb("w", &Tensor::vector(&[1.0f32, 2.0, 3.0]), &mut w).unwrap();
    let graph = [
        field(1, node("Sub", "x", K, "y")),
        field(1, node("Mul", "y", "w", Z)),
        field(5, w),
        field(11, declare("x", &rows)),
        field(11, declare(K, &rows[1..])),
        field(12, declare("y", &rows)),
        field(12, declare(Z, &rows)),
    ];
    [number(1, 8), field(7, graph.concat()), field(8, number(2, 17))].concat()
}

fn row(values: [f32; 3]) -> Tensor {
    Tensor::new([1, 3], &values).unwrap()
}

pub fn named<const N: usize>(tensors: [(&str, Tensor); N]) -> Vec<(String, Tensor)> {
    tensors.map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

pub fn inputs() -> Vec<(String, Tensor)> {
    named([("x", row([5.0, 7.0, 3.0])), (K, Tensor::vector(&[1.0f32, 1.0, 2.0]))])
}

pub fn outputs() -> Vec<(String, Tensor)> {
    named([("y", row([4.0, 6.0, 1.0])), (Z, row([4.0, 12.0, 3.0]))])
}

/// A working folder with `m.onnx`, and its inputs as `in.npz`, `x.npy` and `k.npy`.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        fs::write(desk.path("m.onnx"), model()).unwrap();
        desk.archive("in.npz", &inputs());
        for (file, (_, tensor)) in ["x.npy", "k.npy"].into_iter().zip(inputs()) {
            tensor_file::write_npy(&tensor, File::create(desk.path(file)).unwrap()).unwrap();
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn archive(&self, name: &str, tensors: &[(String, Tensor)]) {
        tensor_file::write_npz(tensors, File::create(self.path(name)).unwrap()).unwrap();
    }

    pub fn folder(&self, name: &str, role: Role, tensors: &[(String, Tensor)]) {
        fs::create_dir_all(self.path(name)).unwrap();
        for (position, (label, tensor)) in tensors.iter().enumerate() {
            let file = File::create(self.path(name).join(role.file_name(position))).unwrap();
            tensor_file::write_pb(label, tensor, file).unwrap();
        }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_castnet"));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    /// Standard output and then standard error of a command that must end with `status`.
    #[track_caller]
    pub fn expect(&self, status: i32, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}\n{text}");
        assert!(!text.contains('\x1b') && !text.contains("internal error"), "{line}\n{text:?}");
        text
    }

    #[track_caller]
    pub fn outputs_of(&self, line: &str) -> Vec<(String, Tensor)> {
        self.expect(0, &format!("{line} -o out.npz"));
        tensor_file::read_archive(self.path("out.npz")).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.expect(0, &format!("{line} --json"))).unwrap()
    }
}

#[test]
fn every_route_and_every_form_of_inputs_gives_the_same_outputs() {
    let desk = Desk::new();
    desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb");
    let [(_, x), (_, k)] = inputs().try_into().unwrap();
    desk.folder("by-name", Role::Input, &named([(K, k.clone()), ("x", x.clone())]));
    desk.folder("by-position", Role::Input, &named([("", x.clone()), ("", k.clone())]));
    desk.archive("numbered.npz", &named([("arr_0", x), ("arr_1", k)]));
    for subject in ["m.cnb", "m.onnx", "m.onnx --threads 2 --no-optimize", "m.onnx --backend interpreter"] {
        for set in ["in.npz", "by-name", "by-position", "numbered.npz"] {
            assert_eq!(desk.outputs_of(&format!("run {subject} --inputs {set}")), outputs());
        }
        assert_eq!(desk.outputs_of(&format!("run {subject} --input x=x.npy --input x=k=k.npy")), outputs());
    }
    for inputs in ["--input x.npy", "--inputs by-position", "--inputs in.npz"] {
        assert_eq!(desk.outputs_of(&format!("run m.onnx --const x=k=k.npy {inputs}")), outputs());
    }
}

#[test]
fn params_replace_weights() {
    let desk = Desk::new();
    desk.archive("w.npz", &named([("w", Tensor::vector(&[0.5f32, 0.0, -1.0]))]));
    assert_eq!(desk.outputs_of("run m.onnx --inputs in.npz --params w.npz")[1].1, row([2.0, 0.0, -1.0]));
}

#[test]
fn a_summary_ranks_the_classes() {
    let summary = Desk::new().expect(0, "run m.onnx --inputs in.npz");
    let words = summary.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("z\\u{1b}[2J: f32[1, 3]") && words.ends_with("score 1 12.0 0 4.0 2 3.0"), "{summary}");
}

#[test]
fn labels_name_the_classes_however_the_file_was_saved() {
    let desk = Desk::new();
    for labels in ["cat\nsea lion\nélan", "\u{feff}cat\r\nsea lion \r\nélan\r\n\r\n"] {
        fs::write(desk.path("labels.txt"), labels).unwrap();
        let summary = desk.expect(0, "run m.onnx --inputs in.npz --labels labels.txt");
        let words = summary.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.ends_with("label 1 12.0 sea lion 0 4.0 cat 2 3.0 élan"), "{summary}");
    }
}

#[test]
fn a_stream_runs_the_function_that_fits_and_trims_its_outputs() {
    let mut module = Module::new();
    for length in [2, 4] {
        let mut f = module.function(&format!("length {length}"));
        let x = f.input("x", TensorType::new(ElementType::F32, [length])).unwrap();
        f.output("y", f.add(x, x).unwrap()).unwrap();
        f.output("count", f.scalar(ElementType::I64, length as i64 - 1).unwrap()).unwrap();
        f.finish().unwrap();
    }
    let mut image =
        castnet::compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap().into_image().into_parts();
    for function in &mut image.functions {
        function.bundle.symbols[1].bounds.push(Bound { axis: 0, count: 2 });
    }
    let desk = Desk::new();
    image.write_to(File::create(desk.path("m.cnb")).unwrap()).unwrap();
    desk.archive("four.npz", &named([("x", Tensor::vector(&[1.0f32, 2.0, 3.0, 4.0]))]));
    assert_eq!(desk.outputs_of("run m.cnb --inputs four.npz"), named([("y", Tensor::vector(&[2.0f32, 4.0, 6.0]))]));
    let refusal = desk.expect(1, "run m.cnb --input x.npy");
    assert!(refusal.contains("f32[2]") && refusal.contains("f32[4]") && refusal.contains("f32[1, 3]"), "{refusal}");
}

#[test]
fn compiling_twice_gives_the_same_ordinary_files() {
    let desk = Desk::new();
    let compile = || {
        desk.expect(0, "compile m.onnx --dim batch=2 --weights file -o 3d-net.o");
        desk.expect(0, "compile m.onnx --shape x=2x3 -o m.cnb");
        ["3d-net.h", "3d-net.o", "3d-net.weights", "m.cnb"].map(|name| fs::read(desk.path(name)).unwrap())
    };
    let files = compile();
    assert!(files == compile());
    assert!(String::from_utf8_lossy(&files[0]).contains("int32_t model_3d_net_run("));
    let permissions = |name| fs::metadata(desk.path(name)).unwrap().permissions();
    assert_eq!(permissions("3d-net.o"), permissions("m.onnx"));
}

#[test]
fn a_failure_names_its_cause_and_leaves_no_file() {
    let desk = Desk::new();
    let [(_, x), (_, k)] = inputs().try_into().unwrap();
    fs::create_dir(desk.path("folder.o")).unwrap();
    desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb");
    fs::write(desk.path("cut.cnb"), &fs::read(desk.path("m.cnb")).unwrap()[..100]).unwrap();
    desk.archive("i32.npz", &named([("x", x.clone()), (K, Tensor::vector(&[0i32; 3]))]));
    desk.archive("typo.npz", &named([("x", x), ("X=K", k.clone())]));
    fs::write(desk.path("two.txt"), "cat\ndog\n").unwrap();
    fs::write(desk.path("wide.txt"), b"\xff\xfec\0\n\0").unwrap();
    desk.folder("swapped", Role::Input, &named([("", k.clone()), ("x", k)]));
    tensor_file::write_safetensors(&inputs(), File::create(desk.path("set.safetensors")).unwrap()).unwrap();
    let before = desk.files();
    for (status, line, cause) in [
        (1, "compile m.onnx -o out.o", "pass --dim batch=1"),
        (1, "compile absent.onnx -o out.o", "absent.onnx"),
        (1, "compile m.onnx --dim batch=1 --dim batch=2 -o out.o", "two different values"),
        (1, "compile m.onnx --dim batch=1 --cpu z80 -o out.o", "z80"),
        (1, "compile m.onnx --dim batch=1 -o folder.o", "folder.o: it is a folder"),
        (1, "compile m.onnx --dim batch=1 -o absent/out.o", "cannot write absent/out.h"),
        (1, "run m.onnx --input x=x.npy -o out", "no value was given for [\"x=k\"]"),
        (1, "run m.onnx --input q=x.npy", "names no input"),
        (1, "run m.onnx --inputs in.npz --dim batch=2", "batch"),
        (1, "run m.onnx --input X=x.npy", "did you mean \"x\"?"),
        (1, "run m.onnx --inputs typo.npz", "did you mean \"x=k\"?"),
        (1, "compile m.onnx --dim bacth=1 -o out.o", "did you mean \"batch\"?"),
        (1, "run m.onnx --inputs in.npz --labels two.txt", "has 2 lines, but the model has 3"),
        (1, "run m.onnx --inputs in.npz --labels wide.txt", "UTF-8"),
        (2, "inspect m.cnb --report m.html", "need the model"),
        (2, "inspect m.onnx --dim batch=1 --report m.onnx", ".html"),
        (1, "run m.onnx --inputs i32.npz -o out", "is i32[3], but the model takes f32"),
        (1, "run m.onnx --inputs swapped", "has \"x\" as input 1"),
        (1, "run m.onnx --inputs in.npz -o out.npy", "2 outputs"),
        (1, "run cut.cnb --inputs in.npz", "cut.cnb"),
        (1, "verify m.onnx in.npz", "none of the outputs"),
        (1, "bench m.cnb --profile", "--instrument"),
        (1, "run m.cnb --inputs in.npz --trace t.json", "--instrument"),
        (1, "run m.onnx --inputs in.npz --trace t.json -o out.npy", "2 outputs"),
        (1, "run m.onnx --inputs in.npz --trace absent/t.json -o out.npz", "cannot write absent/t.json"),
        (2, "run m.onnx --inputs in.npz --trace in.npz", ".json"),
        (2, "run m.onnx --inputs in.npz --trace t.json --backend interpreter", "cpu backend"),
        (2, "compile m.onnx -o out.txt", ".cnb"),
        (2, "compile m.onnx -o out.o --name 2d", "model_2d"),
        (2, "compile m.onnx -o out.o --dim batch", "batch=1"),
        (2, "compile m.onnx -o out.o --dump nothing", "import"),
        (2, "run m.cnb --inputs in.npz --dim batch=1", "already compiled"),
        (2, "run m.cnb --inputs in.npz -o in.npz", "replace"),
        (2, "run m.onnx --const x=k=k.npy --input x.npy -o k.npy", "replace"),
        (2, "run m.onnx --params i32.npz --inputs in.npz -o i32.npz", "replace"),
        (2, "train m.onnx --inputs set.safetensors -o set.safetensors", "replace"),
        (2, "compile m.onnx -o out.o --name castnet", "model_castnet"),
        (2, "run m.cnb --threads 0", "from 1"),
        (2, "verify m.cnb", "needs a model"),
        (2, "bench m.cnb --seconds nan", "0 or more"),
    ] {
        let message = desk.expect(status, line);
        assert!(message.contains(cause), "{line}\n{message}");
        assert_eq!(desk.files(), before, "{line}");
    }
}

#[test]
fn verify_finds_the_wrong_value() {
    let desk = Desk::new();
    desk.folder("right", Role::Input, &inputs());
    desk.folder("right", Role::Output, &outputs());
    desk.archive("wrong.npz", &[inputs(), named([("y", row([4.0, 6.5, 1.0]))])].concat());
    assert_eq!(desk.expect(0, "verify m.onnx right").matches("  ok  ").count(), 2);
    assert_eq!(desk.expect(0, "verify m.onnx --dim batch=5").matches("  ok  ").count(), 2);
    let report = desk.expect(1, "verify m.onnx right wrong.npz");
    assert!(report.contains("y: 1 of 3 values differ; at [0, 1] it is 6.0, but 6.5 was expected"), "{report}");
    desk.expect(0, "verify m.onnx wrong.npz --atol 0.5");
}

#[test]
fn bench_reports_runs_and_kernels() {
    let desk = Desk::new();
    let report = desk.json("bench m.onnx --dim batch=64 --seconds 0 --profile");
    let [min, median, p99, _] = ["min_us", "median_us", "p99_us", "load_us"].map(|key| report[key].as_f64().unwrap());
    assert!(min <= median && median <= p99 && report["runs"] == 5, "{report}");
    let kernels = report["kernels"].as_array().unwrap();
    assert!(kernels.iter().all(|kernel| kernel["calls"] == 1), "{report}");
    assert!(kernels.iter().any(|kernel| kernel["nodes"].to_string().contains("Mul")), "{report}");
    let peak =
        |kernel: &serde_json::Value| kernel["gflops"].as_f64().unwrap() / kernel["share_of_peak"].as_f64().unwrap();
    assert!(kernels.iter().all(|kernel| (peak(kernel) / peak(&kernels[0]) - 1.0).abs() < 1e-9), "{report}");
    assert!(desk.expect(0, "bench m.onnx --inputs in.npz --seconds 0 --profile").contains("GFLOP/s"));
}

#[test]
fn a_trace_has_a_timed_event_for_each_kernel_of_each_run() {
    let desk = Desk::new();
    desk.archive("both.npz", &[inputs(), outputs()].concat());
    desk.expect(0, "compile m.onnx --dim batch=1 --instrument -o m.cnb");
    let kernels = desk.json("inspect m.cnb")["functions"][0]["kernels"].as_array().unwrap().len();
    for (line, runs) in [
        ("run m.onnx --inputs in.npz", 1..=1),
        ("run m.cnb --inputs in.npz --threads 2", 1..=1),
        ("verify m.onnx --inputs in.npz", 1..=1),
        ("verify m.cnb both.npz both.npz", 2..=2),
        ("bench m.onnx --inputs in.npz --seconds 0 --profile", 5..=5),
        ("bench m.cnb --seconds 0.05", 5..=10),
    ] {
        desk.expect(0, &format!("{line} --trace t.json"));
        let trace: Value = serde_json::from_slice(&fs::read(desk.path("t.json")).unwrap()).unwrap();
        fs::remove_file(desk.path("t.json")).unwrap();
        let timed: Vec<_> =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
        assert!(timed.len() % kernels == 0 && runs.contains(&(timed.len() / kernels)), "{line}\n{trace}");
        assert!(timed.iter().all(|event| event["ts"].is_number() && event["dur"].is_number()), "{line}\n{trace}");
        let nodes: Vec<_> = timed.iter().flat_map(|event| event["name"].as_str().unwrap().split(", ")).collect();
        assert!(nodes.contains(&"Sub") && nodes.contains(&"Mul"), "{line}\n{trace}");
    }
}

#[test]
fn a_stream_for_another_processor_can_be_inspected_but_not_run() {
    let desk = Desk::new();
    let triple = if cfg!(target_arch = "aarch64") { "x86_64-unknown-linux-gnu" } else { "aarch64-unknown-linux-gnu" };
    let flags = format!("--dim batch=1 --target {triple}");
    desk.expect(0, &format!("compile m.onnx {flags} -o m.cnb"));
    let report = desk.json("inspect m.cnb");
    let mut of_model = desk.json(&format!("inspect m.onnx {flags}"));
    for key in ["inputs", "outputs", "operators", "command", "problem"] {
        of_model.as_object_mut().unwrap().remove(key).unwrap();
    }
    assert_eq!(report, of_model);
    assert_eq!(report["functions"][0]["outputs"][1]["name"], Z);
    assert!(report["code_bytes"].as_u64() > Some(0));
    assert!(report["workspace_bytes"].as_u64().unwrap() >= report["peak_live_bytes"].as_u64().unwrap());
    assert!(desk.expect(0, "inspect m.cnb").contains(triple));
    assert!(desk.expect(1, "run m.cnb --inputs in.npz").contains("aarch64"));
}

#[test]
fn stages_are_dumped() {
    let desk = Desk::new();
    let dumps = desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb --dump import,asm");
    assert_eq!(
        dumps.lines().filter(|line| line.starts_with("===")).collect::<Vec<_>>(),
        ["=== import ===", "=== asm ==="]
    );
    desk.expect(0, "compile m.onnx --dim batch=1 -o m.cnb --dump-dir stages");
    assert_eq!(fs::read_dir(desk.path("stages")).unwrap().count(), castnet::Dump::all().len());
}

#[test]
fn verify_leaves_room_for_bf16() {
    let desk = Desk::new();
    fs::write(desk.path("digits.onnx"), include_bytes!("../../examples/digits/digits.onnx")).unwrap();
    desk.expect(0, "verify digits.onnx --dim batch=4 --precision bf16");
    desk.expect(1, "verify digits.onnx --dim batch=4 --precision bf16 --rtol 0 --atol 1e-6");
}

#[test]
fn a_closed_pipe_changes_no_status() {
    let desk = Desk::new();
    for (status, line) in [(0, "inspect m.onnx --dim batch=1 --dump asm"), (1, "inspect absent.onnx"), (0, "--help")] {
        let (_, pipe) = std::io::pipe().unwrap();
        let ended = desk.command(line).stdout(pipe.try_clone().unwrap()).stderr(pipe).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
}
