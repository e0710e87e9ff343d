//! Printed C on this machine, and as WebAssembly.

use std::fs::{self, File};
use std::process::Command;

use castnet::ElementType::{F32, I8, I64};
use castnet::graph::ReduceOp;
use castnet::{CompileOptions, Module, Target, TensorType, Weights, compile};

use crate::problems::{Form, assert_solved, link_driver, output, problems, write_models};
use crate::support::module;

const STRICT: &[&str] = &["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"];
/// It keeps the file from asking gcc to optimize.
const UNOPTIMIZED: &[&str] = &["-O0", "-DCASTNET_UNOPTIMIZED"];
const SANITIZERS: &[&str] = &["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"];
const WASM: &str = "wasm32-unknown-unknown";

fn tuned_for(cpu: &str) -> Target {
    Target::c_source(None, Some(cpu)).unwrap()
}

fn portable() -> Target {
    Target::c_source(None, None).unwrap()
}

/// `share` is that of the [`problems`].
fn assert_agrees(target: &Target, compiler: &str, flags: &[&[&str]], share: [usize; 2]) {
    let problems = problems(share[0], share[1]);
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let models = write_models(&problems, target, Form::Source, folder);
    link_driver(Command::new(compiler).args(STRICT).args(flags.concat()), &models, folder);
    assert_solved(&problems, &mut Command::new(folder.join("driver")), folder);
}

#[test]
#[cfg(unix)]
fn portable_c_agrees_with_the_interpreter() {
    assert_agrees(&portable(), "cc", &[&["-O1"]], [0, 17]);
}

#[test]
#[cfg(unix)]
fn c_for_any_microcontroller_runs_here_too() {
    assert_agrees(&tuned_for("cortex-m4"), "cc", &[UNOPTIMIZED], [1, 17]);
    assert_agrees(&tuned_for("cortex-m55"), "cc", &[UNOPTIMIZED], [2, 17]);
}

#[test]
#[ignore = "needs gcc's sanitizers"]
fn printed_c_has_no_undefined_behaviour() {
    // WebAssembly has the kernels for speed, whose text is far longer.
    let wasm = Target::c_source(Some(WASM), None).unwrap();
    for (target, share) in
        [(portable(), [3, 19]), (tuned_for("cortex-m4"), [4, 19]), (tuned_for("cortex-m55"), [5, 19]), (wasm, [6, 71])]
    {
        assert_agrees(&target, "gcc", &[UNOPTIMIZED, SANITIZERS], share);
    }
}

#[test]
#[ignore = "needs clang-19"]
fn printed_c_is_right_at_the_highest_optimization() {
    assert_agrees(&portable(), "gcc", &[&["-O3", "-march=native", "-std=gnu17"]], [7, 37]);
    assert_agrees(&tuned_for("cortex-m4"), "clang-19", &[&["-O3", "-march=native"]], [8, 37]);
}

#[test]
#[ignore = "needs clang-19"]
fn clang_takes_the_c_of_each_microcontroller_without_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    for (first, cpu) in ["cortex-m0", "cortex-m4", "cortex-m55"].into_iter().enumerate() {
        let models = write_models(&problems(first, 53), &tuned_for(cpu), Form::Source, folder.path());
        let mut clang = Command::new("clang-19");
        clang.current_dir(&folder).args(STRICT).args(["--target=arm-none-eabi", "-ffreestanding", "-O1", "-c"]);
        output(clang.arg(format!("-mcpu={cpu}")).args(models.iter().map(|(file, _)| file)));
    }
}

#[test]
#[ignore = "needs clang-19, lld-19 and nodejs"]
fn webassembly_agrees_with_the_interpreter_and_imports_nothing() {
    let problems = problems(1, 29);
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let target = Target::new(Some(WASM), None).unwrap();
    for (number, problem) in problems.iter().enumerate() {
        problem.compile(&target).write_wasm("m", File::create(folder.join(format!("{number}.wasm"))).unwrap()).unwrap();
    }
    let inputs: Vec<&[u8]> = problems.iter().flat_map(|problem| &problem.inputs).map(|input| input.bytes()).collect();
    fs::write(folder.join("inputs"), inputs.concat()).unwrap();
    let script = r#"
        const fs = require("fs");
        let inputs = fs.readFileSync(0);
        process.argv.slice(1).forEach((count, number) => {
            const m = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(`${number}.wasm`))).exports;
            const [given, all] = count.split("/").map(Number);
            const words = (at) => new Uint32Array(m.memory.buffer, at, all);
            const io = [...words(m.m_io)].map((at, i) => new Uint8Array(m.memory.buffer, at, words(m.m_sizes)[i]));
            for (const tensor of io.slice(0, given)) {
                tensor.set(inputs.subarray(0, tensor.length));
                inputs = inputs.subarray(tensor.length);
            }
            if (m.m_run(m.m_weights, m.m_io, m.m_workspace, 0)) throw number;
            io.slice(given).forEach((tensor) => process.stdout.write(tensor.slice()));
        });"#;
    let counts = problems.iter().map(|it| format!("{}/{}", it.inputs.len(), it.inputs.len() + it.expected.len()));
    assert_solved(&problems, Command::new("node").args(["--eval", script]).args(counts), folder);
}

#[test]
#[ignore = "needs clang-19, lld-19 and nodejs"]
fn a_webassembly_module_gives_its_ranges_and_real_shapes() {
    let folder = tempfile::tempdir().unwrap();
    let options = CompileOptions::new(Target::new(Some(WASM), None).unwrap());
    let compiled = compile(&crate::object::open_module(), &options).unwrap();
    compiled.write_wasm("m", File::create(folder.path().join("m.wasm")).unwrap()).unwrap();
    let script = r#"
        const m = new WebAssembly.Instance(new WebAssembly.Module(require("fs").readFileSync("m.wasm"))).exports;
        const [x, by, sizes, y] = new Uint32Array(m.memory.buffer, m.m_io, 4);
        const integers = (at, length) => new Int32Array(m.memory.buffer, at, length);
        integers(x, 3).set([1, 2, 3]);
        integers(by, 1).set([2]);
        new BigInt64Array(m.memory.buffer, sizes, 3).set([3n, 1n, 7n]);
        const status = m.m_run(m.m_weights, m.m_io, m.m_workspace, 0);
        const found = [new BigInt64Array(m.memory.buffer, m.m_ranges, 6), integers(y, m.m_axis(3, 0) * m.m_axis(3, 1))];
        require("assert").equal(`${status} ${found.join(" ")}`, "0 0,5,1,3,7,7 2,4");"#;
    output(Command::new("node").current_dir(&folder).args(["--eval", script]));
}

#[test]
#[ignore = "needs clang-19, lld-19 and nodejs"]
fn a_webassembly_module_advances_its_state() {
    let folder = tempfile::tempdir().unwrap();
    let compiled =
        compile(&crate::sessions::appender(), &CompileOptions::new(Target::new(Some(WASM), None).unwrap())).unwrap();
    compiled.write_wasm("m", File::create(folder.path().join("m.wasm")).unwrap()).unwrap();
    let script = r#"
        const m = new WebAssembly.Instance(new WebAssembly.Module(require("fs").readFileSync("m.wasm"))).exports;
        const [x, cache, sizes, y] = new Uint32Array(m.memory.buffer, m.m_io, 4);
        new Float32Array(m.memory.buffer, x, 4).set([1, 2, 10, 20]);
        new BigInt64Array(m.memory.buffer, sizes, 2).set([2n, 0n]);
        const statuses = [0, 1].map(() => [m.m_run(m.m_weights, m.m_io, m.m_workspace, 0), m.m_advance()][0]);
        require("assert").equal(`${statuses} ${m.m_axis(1, 1)} ${new Float32Array(m.memory.buffer, y, 2)}`, "0,0 4 6,60");"#;
    output(Command::new("node").current_dir(&folder).args(["--eval", script]));
}

#[test]
fn names_stay_text_and_several_functions_share_a_file() {
    let mut module = Module::new();
    for function in ["*/ #error\\", "??/\n"] {
        let mut f = module.function(function);
        f.set_layer("*/ #error ??/\n#error\u{202e}");
        let index = f.input("*/\\\n#error \"", TensorType::new(I64, [2])).unwrap();
        f.output("/*", f.checked_index(index, 3).unwrap()).unwrap();
        f.finish().unwrap();
    }
    let mut options = CompileOptions::new(portable());
    options.instrument = true;
    let compiled = compile(&module, &options).unwrap();
    let header = compiled.header("m", Weights::Embedded).unwrap();
    assert!(!header.contains("_STACK_SIZE") && !header.contains("_CODE_SIZE"));
    let folder = tempfile::tempdir().unwrap();
    compiled.write_source("m", Weights::Embedded, File::create(folder.path().join("m.c")).unwrap()).unwrap();
    let runs = header.split(['(', ' ']).filter(|word| word.starts_with("m_") && word.ends_with("_run"));
    let calls: String =
        runs.map(|run| format!("if ({run}(m_weights, io, workspace, NULL) != status) return 1;\n")).collect();
    assert!(calls.lines().count() >= 2);
    let main = format!(
        "{header}
        static char workspace[4096] __attribute__((aligned(64)));
        int main(void) {{
            int64_t index[2] = {{2, 0}}, checked[2];
            void *io[] = {{index, checked}};
            int32_t status = CASTNET_OK;
            {calls}
            index[1] = 3, status = CASTNET_INDEX_OUT_OF_RANGE;
            {calls}
            return 0;
        }}\n"
    );
    fs::write(folder.path().join("main.c"), main).unwrap();
    output(Command::new("cc").current_dir(&folder).args(STRICT).args(["m.c", "main.c", "-o", "main"]));
    output(&mut Command::new(folder.path().join("main")));
}

#[test]
fn what_is_too_large_for_32_bits_is_refused() {
    let refusal =
        |module: &Module| compile(module, &CompileOptions::new(tuned_for("cortex-m4"))).unwrap_err().to_string();
    let tensor = module(&[TensorType::new(F32, [1 << 15, 1 << 14])], |f, x| Ok(vec![f.add(x[0], 1.0)?]));
    assert!(refusal(&tensor).contains("would take 2147483648 bytes, and the limit for a 32-bit target is 2147483647"));
    compile(&tensor, &CompileOptions::new(portable())).unwrap();

    let pair = module(&[TensorType::new(F32, [300_000_000])], |f, x| Ok(vec![f.add(x[0], 1.0)?]));
    let compiled = compile(&pair, &CompileOptions::new(Target::c_source(Some(WASM), None).unwrap())).unwrap();
    assert!(compiled.write_wasm("m", std::io::sink()).unwrap_err().to_string().contains("the limit for a module"));

    // Each tensor fits, and three are live at once.
    let plan = module(&[TensorType::new(I8, [30_000, 30_000])], |f, x| {
        let sorted = |axis| f.cumulate(ReduceOp::Sum, x[0], axis);
        let both = f.add(sorted(0)?, f.transpose(sorted(1)?, &[1, 0])?)?;
        Ok(vec![f.add(f.add(f.cumulate(ReduceOp::Sum, both, 0)?, f.transpose(both, &[1, 0])?)?, sorted(0)?)?])
    });
    assert!(refusal(&plan).contains("the workspace would take"), "{}", refusal(&plan));
}
