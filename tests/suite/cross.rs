//! Code for other processors: it agrees with the interpreter under QEMU, and Arm's tiles stay in registers.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use castnet::ElementType::{I8, I32};
use castnet::graph::{ScalarOp, WindowAxis};
use castnet::{CompileOptions, Compiled, Goal, Module, Target, Tensor, TensorType, Weights, compile};

use crate::problems::{Form, assert_solved, link_driver, output, problems, write_models};
use crate::support::{floats, module, noise};

#[derive(Clone, Copy)]
struct Machine {
    triple: &'static str,
    cpu: Option<&'static str>,
    /// That of its cross compiler. QEMU has the first word.
    prefix: &'static str,
    /// For each level, a core that has no more.
    cores: &'static [&'static str],
}

const PORTABLE_ARM: Machine = Machine {
    triple: "aarch64-unknown-linux-gnu",
    cpu: None,
    prefix: "aarch64-linux-gnu",
    cores: &["cortex-a53", "cortex-a76"],
};
const ARM: Machine = Machine { cpu: Some("armv8-a"), cores: &["cortex-a53"], ..PORTABLE_ARM };
const ARM_DOTPROD: Machine = Machine { cpu: Some("armv8-a+dotprod"), cores: &["cortex-a76"], ..PORTABLE_ARM };
const RISCV: Machine =
    Machine { triple: "riscv64gc-unknown-linux-gnu", cpu: None, prefix: "riscv64-linux-gnu", cores: &["sifive-u54"] };
const ARMV7: Machine = Machine {
    triple: "armv7-unknown-linux-gnueabihf",
    cpu: None,
    prefix: "arm-linux-gnueabihf",
    cores: &["cortex-a7"],
};
/// In QEMU a masked load faults on the lanes that it leaves out, so the higher levels run only on real processors.
const PORTABLE_X86_64: Machine =
    Machine { triple: "x86_64-unknown-linux-gnu", cpu: None, prefix: "x86_64-linux-gnu", cores: &["Nehalem"] };

impl Machine {
    fn options(self, goal: Goal) -> CompileOptions {
        CompileOptions::new(Target::new(Some(self.triple), self.cpu).unwrap().with_goal(goal))
    }

    fn tool(self, name: &str, folder: &Path) -> Command {
        let mut command = Command::new(format!("{}-{name}", self.prefix));
        command.current_dir(folder);
        command
    }

    fn qemu(self, core: &str) -> Command {
        let mut command = Command::new(format!("qemu-{}", self.prefix.split('-').next().unwrap()));
        command.args(["-cpu", core]);
        command
    }
}

fn write_object(compiled: &Compiled, name: &str, folder: &Path) -> String {
    let file = format!("{name}.o");
    compiled.write_object(name, Weights::Embedded, File::create(folder.join(&file)).unwrap()).unwrap();
    file
}

/// `share` is that of the [`problems`].
fn assert_agrees_with_the_interpreter(machine: Machine, share: [usize; 2]) {
    let problems = problems(share[0], share[1]);
    for goal in [Goal::Speed, Goal::Size] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let models = write_models(&problems, &machine.options(goal).target, Form::Object, folder);
        link_driver(machine.tool("gcc", folder).arg("-static"), &models, folder);
        for core in machine.cores {
            assert_solved(&problems, machine.qemu(core).arg("./driver"), folder);
        }
    }
}

#[test]
#[ignore = "needs qemu-user and gcc-arm-linux-gnueabihf"]
fn armv7_agrees_with_the_interpreter() {
    assert_agrees_with_the_interpreter(ARMV7, [5, 37]);
}

#[test]
#[ignore = "needs qemu-user and gcc-aarch64-linux-gnu"]
fn arm_agrees_with_the_interpreter() {
    assert_agrees_with_the_interpreter(ARM, [0, 1]);
}

#[test]
#[ignore = "needs qemu-user and gcc-aarch64-linux-gnu"]
fn each_level_of_an_arm_object_agrees_with_the_interpreter() {
    assert_agrees_with_the_interpreter(PORTABLE_ARM, [0, 1]);
}

#[test]
#[ignore = "needs qemu-user"]
fn an_x86_64_object_agrees_with_the_interpreter_on_the_oldest_processor() {
    assert_agrees_with_the_interpreter(PORTABLE_X86_64, [0, 1]);
}

#[test]
#[ignore = "needs qemu-user and gcc-riscv64-linux-gnu"]
fn riscv_agrees_with_the_interpreter() {
    assert_agrees_with_the_interpreter(RISCV, [0, 1]);
}

#[test]
#[ignore = "needs qemu-user, and gcc for aarch64, riscv64 and armhf"]
fn shared_libraries_agree_with_the_interpreter() {
    for (machine, step) in [(PORTABLE_ARM, 31), (RISCV, 61), (ARMV7, 200)] {
        let problems = problems(3, step);
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let models = write_models(&problems, &machine.options(Goal::Speed).target, Form::Shared, folder);
        link_driver(machine.tool("gcc", folder).arg("-Wl,-rpath,$ORIGIN,--fatal-warnings"), &models, folder);
        for core in machine.cores {
            let root = format!("/usr/{}", machine.prefix);
            assert_solved(&problems, machine.qemu(core).args(["-L", &root, "./driver"]), folder);
        }
    }
}

/// The instructions of each loop that is in a tile and has no loop inside it.
fn inner_loops(machine: Machine, goal: Goal, module: &Module) -> Vec<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    let mut options = machine.options(goal);
    // Winograd's transforms are not products, and hold more values than there are registers.
    options.winograd = false;
    let object = write_object(&compile(module, &options).unwrap(), "m", folder.path());
    let listing = output(machine.tool("objdump", folder.path()).args(["-d", "--no-show-raw-insn", &object]));
    let listing = String::from_utf8(listing).unwrap();
    let mut loops = Vec::new();
    let address = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
    for tile in listing.split("\n\n").filter(|text| text.lines().next().is_some_and(|name| name.contains("_tile_"))) {
        let lines = tile.lines().filter_map(|line| line.split_once(":\t"));
        let code: Vec<(u64, &str)> = lines.map(|(at, text)| (address(at).unwrap(), text)).collect();
        let mut last_branch = None;
        for &(at, text) in code.iter().filter(|(_, text)| !text.starts_with("ldr")) {
            let target = text.split_once(" <").and_then(|(text, _)| address(text.rsplit([' ', '\t']).next()?));
            let Some(start) = target.filter(|&target| target <= at) else { continue };
            if last_branch.replace(at).is_none_or(|last| last < start) {
                loops.push(code.iter().filter(|it| (start..=at).contains(&it.0)).map(|it| it.1.to_owned()).collect());
            }
        }
    }
    loops
}

/// Whether an instruction moves a vector register to or from the stack.
fn is_spill(instruction: &str) -> bool {
    let (_, operands) = instruction.split_once('\t').unwrap_or_default();
    (operands.contains("[sp") || operands.contains("[x29")) && !operands.starts_with(['x', 'w'])
}

/// Products and convolutions whose sizes call for tiles of many shapes, on floats or on bytes.
fn layers(input: fn(&[usize]) -> TensorType) -> impl Iterator<Item = (String, Module)> {
    let products = [1, 14, 52]
        .into_iter()
        .flat_map(|rows| [4, 8, 12, 20, 64].map(|columns| (vec![rows, 256], vec![256, columns])));
    let convolutions = [8, 24].map(|columns| (vec![1, 64, 4, 13], vec![columns, 64, 3, 3]));
    products.chain(convolutions).map(move |(left, right)| {
        let module = module(&[input(&left)], |f, x| {
            let same = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];
            let product = |x, w| if left.len() == 2 { f.matmul(x, w) } else { f.conv(x, w, &same, 1) };
            let per_column = if left.len() == 2 { vec![right[1]] } else { vec![right[0], 1, 1] };
            if input(&left).element != I8 {
                let sums = product(x[0], f.constant(noise(&right, 0))?)?;
                return Ok(vec![f.max(f.add(sums, f.constant(noise(&per_column, 1))?)?, 0.0)?]);
            }
            let series = |ty, first: i32, period: usize| {
                f.constant(Tensor::from_fn(ty, |at| (first + (at % period) as i32).into()).unwrap())
            };
            let centered = |x, zero: i32| f.sub(f.cast(x, I32)?, f.cast(f.scalar(I8, zero)?, I32)?);
            let mut y = product(centered(x[0], 3)?, centered(series(input(&right), -125, 251)?, 0)?)?;
            // Requantization, the epilogue that needs the most registers.
            for (op, first) in [(ScalarOp::Add, 100), (ScalarOp::MulFixed, 1 << 30), (ScalarOp::Shr, 7)] {
                y = f.map(op, &[y.into(), series(TensorType::new(I32, &per_column[..]), first, 3)?.into()])?;
            }
            Ok(vec![f.cast(f.min(f.max(y, -128)?, 127)?, I8)?])
        });
        (format!("{left:?} by {right:?}"), module)
    })
}

fn assert_no_spill(machine: Machine, input: fn(&[usize]) -> TensorType, multiply: &str) {
    let mut failures = Vec::new();
    for (title, module) in layers(input) {
        for goal in [Goal::Speed, Goal::Size] {
            let mut loops = inner_loops(machine, goal, &module);
            loops.retain(|body| body.iter().any(|instruction| instruction.starts_with(multiply)));
            failures.extend(loops.is_empty().then(|| format!("{goal:?}, {title}: no inner loop has {multiply}")));
            let spills = loops.iter().flatten().filter(|instruction| is_spill(instruction)).count();
            failures.extend((spills > 0).then(|| format!("{goal:?}, {title}: {spills} spills")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs binutils-aarch64-linux-gnu"]
fn arm_float_tiles_do_not_spill() {
    assert_no_spill(ARM, floats, "fmla");
}

/// Without `sdot`, products are added in pairs. The multiplication alone would match an epilogue too.
#[test]
#[ignore = "needs binutils-aarch64-linux-gnu"]
fn arm_byte_tiles_do_not_spill() {
    assert_no_spill(ARM, |shape| TensorType::new(I8, shape), "sadalp");
}

#[test]
#[ignore = "needs binutils-aarch64-linux-gnu"]
fn arm_dot_product_tiles_do_not_spill() {
    assert_no_spill(ARM_DOTPROD, |shape| TensorType::new(I8, shape), "sdot");
}

#[test]
#[ignore = "needs gcc-aarch64-linux-gnu and qemu-user"]
fn an_arm_object_asks_linux_for_the_dot_product() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let (_, module) = layers(|shape| TensorType::new(I8, shape)).next().unwrap();
    let mut source = String::new();
    for (name, machine) in [("both", PORTABLE_ARM), ("one", ARM_DOTPROD)] {
        let compiled = compile(&module, &machine.options(Goal::Speed)).unwrap();
        write_object(&compiled, name, folder);
        source += &compiled.header(name, Weights::Embedded).unwrap();
    }
    source += r#"
        #include <stdio.h>
        static unsigned char workspace[ONE_WORKSPACE_SIZE] __attribute__((aligned(CASTNET_ALIGNMENT)));
        static int8_t x[ONE_IN_X0_LENGTH], y[ONE_OUT_Y0_LENGTH];
        int main(void) {
            printf("%d ", one_infer(one_weights, x, y, workspace, NULL));
            printf("%d %d ", one_supported(), both_level() == CASTNET_LEVEL_ARMV8_A_DOTPROD);
            printf("%d", both_limit_level(CASTNET_LEVEL_ARMV8_A) == CASTNET_LEVEL_ARMV8_A);
            printf("%d", both_level() == CASTNET_LEVEL_ARMV8_A);
            return 0;
        }"#;
    fs::write(folder.join("main.c"), source).unwrap();
    output(
        ARM.tool("gcc", folder)
            .args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-static", "main.c", "both.o", "one.o"]),
    );
    for (core, answer) in [("cortex-a53", "5 0 0 11"), ("cortex-a76", "0 1 1 11")] {
        assert_eq!(
            output(Command::new("qemu-aarch64").args(["-cpu", core]).arg(folder.join("a.out"))),
            answer.as_bytes()
        );
    }
}
