//! Microcontrollers under QEMU, on the boards of `examples/firmware`.

use std::fs;
use std::path::Path;
use std::process::Command;

use castnet::ElementType::F32;
use castnet::graph::ScalarOp;
use castnet::{CompileOptions, Target, Tensor, TensorType, Weights, compile};

use crate::networks::network;
use crate::problems::{Form, Problem, output, problems, write_models};
use crate::support::module;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn script(name: &str, board: &str, folder: &Path) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("examples/firmware").join(name));
    command.current_dir(folder).arg(board);
    command
}

fn word(bytes: &mut &[u8]) -> Option<u64> {
    Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().unwrap()).into())
}

/// Runs the problems as code for `cpu` on `board`. `flags` are for the compiler of the firmware.
fn assert_solved(problems: &[Problem], cpu: &str, board: &str, form: Form, flags: &[&str]) {
    let target = if form == Form::Object { Target::new(None, Some(cpu)) } else { Target::c_source(None, Some(cpu)) };
    let target = target.unwrap();
    let mut faults = Vec::new();
    // So many fit in the flash.
    for problems in problems.chunks(20) {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let models = write_models(problems, &target, form, folder);
        fs::write(folder.join("board.c"), include_str!("../../checks/board.c")).unwrap();
        let files = models.iter().map(|(file, _)| file);
        output(script("link", board, folder).args(["-Werror", "board.c", "-o", "image"]).args(flags).args(files));
        let written = script("boot", board, folder).arg("image").output().unwrap().stdout;
        let mut rest = written.get(4..).expect("the board starts");
        for (problem, (_, allowed)) in problems.iter().zip(models) {
            let [Some(status), _, Some(stack), Some(is_tidy)] = [(); 4].map(|()| word(&mut rest)) else {
                faults.push(format!("{}: it crashed", problem.title));
                break;
            };
            if status != 0 || is_tidy != 1 || stack > allowed {
                faults.push(format!("{}: status {status}, tidy {is_tidy}, stack {stack} of {allowed}", problem.title));
            }
            faults.extend(problem.faults(&mut rest));
        }
    }
    assert!(faults.is_empty(), "{cpu} on {board}:\n{}", faults.join("\n"));
}

macro_rules! boards {
    ($($test:ident: $cpu:literal on $board:literal, $form:ident $flags:expr, from $first:literal by $step:literal;)*) => {$(
        #[test]
        #[ignore = "needs QEMU, and gcc for the board"]
        fn $test() {
            assert_solved(&problems($first, $step), $cpu, $board, Form::$form, &$flags);
        }
    )*};
}

boards! {
    objects_run_on_a_cortex_m0: "cortex-m0" on "cortex-m0", Object [], from 0 by 23;
    objects_run_on_a_cortex_m3: "cortex-m3" on "cortex-m3", Object [], from 1 by 23;
    objects_run_on_a_cortex_m4: "cortex-m4" on "cortex-m4", Object [], from 2 by 13;
    objects_run_on_a_cortex_m55: "cortex-m55" on "cortex-m55", Object [], from 3 by 13;
    objects_run_on_rv32: "rv32imc" on "rv32imac", Object [], from 4 by 23;
    source_runs_on_a_cortex_m7_with_doubles: "cortex-m7" on "cortex-m7", Source ["-Os"], from 5 by 29;
    source_runs_on_a_cortex_m33: "cortex-m33" on "cortex-m33", Source ["-O3"], from 6 by 29;
    source_for_dsp_runs_on_a_cortex_m3: "cortex-m4" on "cortex-m3", Source [], from 9 by 37;
    source_runs_on_a_cortex_m55_in_a_debug_build: "cortex-m55" on "cortex-m55", Source ["-O0"], from 7 by 29;
    source_for_helium_runs_on_a_cortex_m0: "cortex-m55" on "cortex-m0", Source ["-O1"], from 8 by 37;
}

/// These have routines of their own where there is no instruction.
#[test]
#[ignore = "needs qemu-system-arm and gcc-arm-none-eabi"]
fn division_and_roots_round_correctly_on_a_cortex_m0() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges = [0.0, -0.0, 1.0, 3.0, 1e-45, 1e-39, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN, -2.0];
    let pairs = edges.iter().flat_map(|&x| edges.map(|y| [x, y]));
    let pairs: Vec<_> = pairs.chain((0..8000).map(|_| [(); 2].map(|()| f32::from_bits(rng.u32(..))))).collect();
    let inputs = [0, 1].map(|side| Tensor::vector(&pairs.iter().map(|pair| pair[side]).collect::<Vec<f32>>()));
    let module = module(&[(); 2].map(|()| TensorType::new(F32, [pairs.len()])), |f, x| {
        Ok(vec![f.div(x[0], x[1])?, f.map(ScalarOp::Sqrt, &[x[0].into()])?])
    });
    assert_solved(&[Problem::exact("floats", module, inputs.into())], "cortex-m0", "cortex-m0", Form::Object, &[]);
}

#[test]
#[ignore = "needs gcc-arm-none-eabi and gcc-riscv64-unknown-elf"]
fn an_object_needs_nothing_and_one_of_bytes_has_no_floats() {
    let folder = tempfile::tempdir().unwrap();
    for (cpu, prefix) in
        [("cortex-m0", "arm-none-eabi"), ("cortex-m4", "arm-none-eabi"), ("rv32imc", "riscv64-unknown-elf")]
    {
        for (seed, has_floats) in [(0, true), (1, false), (2, false)] {
            let options = CompileOptions::new(Target::new(None, Some(cpu)).unwrap());
            let file = fs::File::create(folder.path().join("m.o")).unwrap();
            compile(&network(seed).module, &options).unwrap().write_object("m", Weights::Embedded, file).unwrap();
            let listing = |tool: &str, flags: &[&str]| {
                let mut command = Command::new(format!("{prefix}-{tool}"));
                String::from_utf8(output(command.current_dir(&folder).args(flags).arg("m.o"))).unwrap()
            };
            assert_eq!(listing("nm", &["--extern-only", "--format=just-symbols"]), "m_run\nm_weights\n");
            let sizes = listing("size", &[]);
            assert_eq!(sizes.split_whitespace().skip(7).take(2).collect::<Vec<_>>(), ["0", "0"], "{sizes}");
            let code = listing("objdump", &["--disassemble"]);
            let found = [".f32", "sf3", "aeabi_f"].iter().any(|sign| code.contains(sign));
            assert_eq!(found, has_floats, "{cpu}, network {seed}");
        }
    }
}

#[test]
#[ignore = "needs gcc-arm-none-eabi and gcc-riscv64-unknown-elf"]
fn the_compiler_takes_each_core() {
    let module = module(&[TensorType::new(F32, [5])], |f, x| Ok(vec![f.mul(x[0], x[0])?]));
    let cores = ["m0", "m0plus", "m23", "m3", "m4", "m7", "m33", "m55", "m85"].map(|core| format!("cortex-{core}"));
    for cpu in cores.iter().map(String::as_str).chain(["rv32imc", "rv32imac"]) {
        let compiled = compile(&module, &CompileOptions::new(Target::new(None, Some(cpu)).unwrap()));
        assert!(!compiled.expect(cpu).image().code.is_empty());
    }
}
