//! Static libraries for each system: linked by its tools, run where that is possible, and held to their stated sizes.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;
use std::process::Command;

use castnet::ElementType::{I8, I32};
use castnet::graph::WindowAxis;
use castnet::stub::Processor;
use castnet::{
    CompileOptions, Compiled, Goal, ImportOptions, ModelFile, Module, RamError, Target, Tensor, TensorType, Weights,
    compile_within, interpret,
};
use tempfile::{TempDir, tempdir};

use crate::support::{floats, levels, mismatch, module, noise};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PADDED: [WindowAxis; 2] = [WindowAxis { padding: [1, 1], ..WindowAxis::new(3) }; 2];

/// A model, its inputs, and the interpreter's outputs.
struct Case {
    name: &'static str,
    module: Module,
    inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
}

fn cases() -> Vec<Case> {
    let fixture = |name| {
        let file = ModelFile::open(format!("{ROOT}/tests/fixtures/{name}.onnx")).unwrap();
        (name, file.import(&ImportOptions::default()).unwrap())
    };
    let case = |(name, module): (&'static str, Module)| {
        let function = &module.functions()[0];
        let compiled = compile(&module, Target::host().unwrap());
        let types = compiled.image().functions[0].bundle.inputs().iter().map(TensorType::from);
        let inputs: Vec<Tensor> = types.map(sample).collect();
        Case { name, expected: interpret(function, &inputs).unwrap(), inputs, module }
    };
    let fixtures = ["cnn", "lstm", "transformer"].map(fixture);
    fixtures.into_iter().chain([("convolutions", convolutions())]).map(case).collect()
}

/// Integers are small and not negative, so they are valid indices too.
fn sample(ty: TensorType) -> Tensor {
    if ty.element.is_float() {
        return noise(&ty.shape, 1);
    }
    Tensor::from_fn(ty, |at| (at as i64 % 7).into()).unwrap()
}

/// Large enough to fill every register and to be shared among threads, in floats and in bytes.
fn convolutions() -> Module {
    let image = [1, 32, 24, 24];
    let filter = [32, 32, 3, 3];
    module(&[floats(&image), TensorType::new(I8, image)], |f, x| {
        let float = f.conv(x[0], f.constant(noise(&filter, 2))?, &PADDED, 1)?;
        let codes = f.constant(sample(TensorType::new(I8, filter)))?;
        Ok(vec![f.softmax(float, 1)?, f.conv(f.cast(x[1], I32)?, f.cast(codes, I32)?, &PADDED, 1)?])
    })
}

fn compile(module: &Module, target: Target) -> Compiled {
    castnet::compile(module, &CompileOptions::new(target)).unwrap()
}

fn archive(compiled: &Compiled, name: &str) -> Vec<u8> {
    let mut out = Cursor::new(Vec::new());
    compiled.write_archive(name, Weights::Embedded, &mut out).unwrap();
    out.into_inner()
}

/// Runs a command in `folder`, and returns what it printed. That goes by way of a file, because Wine's server would
/// hold a pipe open.
fn succeed(command: &mut Command, folder: &Path) -> String {
    let log = File::create(folder.join("log")).unwrap();
    let status = command.current_dir(folder).stdout(log.try_clone().unwrap()).stderr(log).status();
    let printed = fs::read_to_string(folder.join("log")).unwrap();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}\n{printed}");
    printed
}

/// For each target, links the cases into `targets.c` with `cc`, starts it with `launch`, and checks its outputs.
fn exercise(targets: impl IntoIterator<Item = Target>, cc: &[&str], launch: impl Fn(&Path) -> Command) {
    let cases = cases();
    for target in targets {
        let folder = tempdir().unwrap();
        let write = |name: String, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
        let mut headers = String::new();
        let mut list = "#define MODELS(X)".to_owned();
        for Case { name, module, inputs, .. } in &cases {
            let compiled = compile(module, target.clone());
            write(format!("{name}.a"), &archive(&compiled, name));
            write(format!("{name}.in"), &inputs.iter().map(Tensor::bytes).collect::<Vec<_>>().concat());
            headers += &compiled.header(name, Weights::Embedded).unwrap();
            list += &format!(" X({name})");
        }
        write("models.h".to_owned(), format!("{headers}{list}\n").as_bytes());

        let mut build = Command::new(cc[0]);
        build.args(&cc[1..]).args(["-O1", "-I.", "-o", "main.exe"]).arg(format!("{ROOT}/tests/suite/targets.c"));
        assert_eq!(succeed(build.args(cases.iter().map(|case| format!("{}.a", case.name))), folder.path()), "");
        println!("{target} {:?}", target.processor());
        println!("{}", succeed(&mut launch(&folder.path().join("main.exe")), folder.path()));
        for case in &cases {
            assert_outputs(case, &fs::read(folder.path().join(case.name).with_extension("out")).unwrap());
        }
    }
}

/// `written` holds the outputs of one run or more, which must all be the same.
fn assert_outputs(case: &Case, written: &[u8]) {
    let mut rest = written;
    for expected in &case.expected {
        let found = Tensor::from_bytes(expected.ty().clone(), rest.split_off(..expected.bytes().len()).unwrap());
        assert_eq!(mismatch(&found.unwrap(), expected, 1e-4), None, "{}", case.name);
    }
    let first = &written[..written.len() - rest.len()];
    assert!(rest.chunks(first.len()).all(|run| run == first), "{}: the runs differ", case.name);
}

fn with_each_goal(triple: &str, cpus: &[&str]) -> Vec<Target> {
    let targets = cpus.iter().map(|cpu| Target::new(Some(triple), Some(cpu)).unwrap());
    targets.flat_map(|target| [Goal::Speed, Goal::Size].map(|goal| target.clone().with_goal(goal))).collect()
}

fn under_qemu(architecture: &str, targets: Vec<Target>) {
    exercise(targets, &[&format!("{architecture}-linux-gnu-gcc"), "-static"], |program| {
        let mut qemu = Command::new(format!("qemu-{architecture}"));
        qemu.arg(program);
        qemu
    });
}

#[test]
fn the_stated_stack_is_enough() {
    let mut targets = levels();
    targets.retain(|level| *level == level.clone().with_goal(Goal::Speed));
    let small: Vec<Target> = targets.iter().map(|level| level.clone().with_goal(Goal::Size)).collect();
    exercise([targets, small, vec![Target::new(None, None).unwrap()]].concat(), &["cc"], |program| {
        Command::new(program)
    });
}

#[test]
#[ignore = "needs qemu-user and gcc-aarch64-linux-gnu"]
fn the_stated_stack_is_enough_on_aarch64() {
    under_qemu("aarch64", with_each_goal("aarch64-unknown-linux-gnu", &["armv8-a", "armv8-a+dotprod"]));
}

#[test]
#[ignore = "needs qemu-user and gcc-riscv64-linux-gnu"]
fn the_stated_stack_is_enough_on_riscv64() {
    under_qemu("riscv64", with_each_goal("riscv64gc-unknown-linux-gnu", &["rv64gc"]));
}

/// Links `protected.c` and a library of the convolutions into `main`, and returns the notes of that program.
#[cfg(target_os = "linux")]
fn link_protected(triple: &str, cc: &str, flags: [&str; 2], folder: &Path) -> String {
    let mut options = CompileOptions::new(Target::new(Some(triple), None).unwrap());
    options.instrument = true;
    let compiled = castnet::compile(&convolutions(), &options).unwrap();
    fs::write(folder.join("m.a"), archive(&compiled, "m")).unwrap();
    fs::write(folder.join("m.h"), compiled.header("m", Weights::Embedded).unwrap()).unwrap();
    let mut build = Command::new(cc);
    build.args(flags).args(["-O1", "-I.", "-ffreestanding", "-fno-stack-protector", "-nostdlib", "-static"]);
    build.args(["-o", "main"]).arg(format!("{ROOT}/tests/suite/protected.c")).arg("m.a");
    assert_eq!(succeed(&mut build, folder), "");
    succeed(Command::new("readelf").args(["--notes", "main"]), folder)
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_program_keeps_its_control_flow_enforcement() {
    let folder = tempdir().unwrap();
    let flags = ["-fcf-protection", "-Wl,-z,cet-report=error"];
    assert!(link_protected("x86_64-unknown-linux-gnu", "cc", flags, folder.path()).contains("IBT, SHSTK"));
    succeed(&mut Command::new(folder.path().join("main")), folder.path());
    for case in cases() {
        let code = crate::support::dump(&case.module, "asm");
        let mut jumps = code.lines().filter_map(|line| line.split_once(" jmp ")).peekable();
        assert!(jumps.peek().is_some());
        assert_eq!(jumps.find(|(_, to)| to.starts_with('r') || to.contains('[')), None, "an indirect jump");
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs qemu-user and gcc-aarch64-linux-gnu"]
fn a_program_keeps_its_branch_protection_on_aarch64() {
    let folder = tempdir().unwrap();
    let flags = ["-mbranch-protection=standard", "-Wl,-z,force-bti"];
    let notes = link_protected("aarch64-unknown-linux-gnu", "aarch64-linux-gnu-gcc", flags, folder.path());
    assert!(notes.contains("BTI, PAC"), "{notes}");
    succeed(Command::new("qemu-aarch64").args(["-cpu", "max", "main"]), folder.path());
}

/// A Windows installation in a temporary folder.
struct Wine(TempDir);

impl Wine {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("HOME", self.0.path()).env("WINEPREFIX", self.0.path().join("prefix")).env("WINEDEBUG", "-all");
        // Without these, a new prefix offers to download Mono and Gecko, and adds entries to the desktop's menus.
        command.env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=").env_remove("DISPLAY");
        command
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        for flag in ["--kill", "--wait"] {
            _ = self.command("wineserver").arg(flag).status();
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs wine, wine64 and gcc-mingw-w64-x86-64"]
fn windows_code_keeps_its_convention_with_and_without_threads() {
    let cpus = ["x86-64-v2", "x86-64-v3", "x86-64-v3+avxvnni", "x86-64-v4", "x86-64-v4+vnni"];
    let mut targets = with_each_goal("x86_64-pc-windows-gnu", &cpus);
    targets.push(Target::new(Some("x86_64-pc-cygwin"), None).unwrap());
    targets.retain(|target| Processor::host().unwrap().features.contains(target.processor().features));
    let wine = Wine(tempdir().unwrap());
    exercise(targets, &["x86_64-w64-mingw32-gcc"], |program| {
        let mut command = wine.command("wine");
        command.arg(program);
        command
    });
}

/// Only the entry point and the weights are asked for, so a linker that cut the code apart would drop the kernels.
#[test]
#[ignore = "needs lld"]
fn lld_links_objects_and_libraries_for_macos_and_msvc() {
    let darwin = "-flavor darwin -platform_version macos 11.0 11.0 -dead_strip -e _m_run -u _m_weights -o linked";
    let msvc = "-flavor link /subsystem:console /opt:ref /entry:m_run /include:m_weights /out:linked";
    for (triple, cpu, flags) in [
        ("aarch64-apple-darwin", "armv8-a+dotprod", format!("{darwin} -arch arm64")),
        ("aarch64-pc-windows-msvc", "armv8-a+dotprod", format!("{msvc} /machine:arm64")),
        ("x86_64-apple-darwin", "x86-64-v3", format!("{darwin} -arch x86_64")),
        ("x86_64-pc-windows-msvc", "x86-64-v3", format!("{msvc} /machine:x64")),
    ] {
        let compiled = compile(&convolutions(), Target::new(Some(triple), Some(cpu)).unwrap());
        let folder = tempdir().unwrap();
        compiled.write_object("m", Weights::Embedded, File::create(folder.path().join("m.o")).unwrap()).unwrap();
        fs::write(folder.path().join("m.a"), archive(&compiled, "m")).unwrap();
        for input in ["m.o", "m.a"] {
            assert_eq!(succeed(Command::new("ld.lld").args(flags.split(' ')).arg(input), folder.path()), "");
            let linked = fs::read(folder.path().join("linked")).unwrap();
            for part in [&compiled.image().code, &compiled.image().weights] {
                let is_whole = (0..linked.len()).step_by(64).any(|at| linked[at..].starts_with(part));
                assert!(is_whole, "{triple} {input}");
            }
        }
    }
}

#[test]
fn a_library_begins_with_an_index_and_is_the_same_each_time() {
    for (triple, index) in
        [("aarch64-unknown-none", "/ "), ("x86_64-pc-windows-msvc", "/ "), ("aarch64-apple-darwin", "#1/")]
    {
        let build = || archive(&compile(&convolutions(), Target::new(Some(triple), None).unwrap()), "m");
        let library = build();
        assert!(library.starts_with(format!("!<arch>\n{index}").as_bytes()) && library == build(), "{triple}");
        assert!(String::from_utf8_lossy(&library[..160]).contains("m_run\0"), "{triple}");
        assert_eq!(library[24..36].trim_ascii(), b"0", "{triple}: the date");
    }
}

#[test]
fn a_ram_limit_is_exact_and_names_the_layers_at_the_peak() {
    // One row, which can neither slide nor roll.
    let module = module(&[floats(&[1, 8])], |f, x| {
        let mut x = x[0];
        for (name, width) in [("narrow", 16), ("wide", 256), ("wider", 512), ("thin", 16), ("last", 4)] {
            f.set_layer(name);
            x = f.matmul(x, f.constant(noise(&[f.shape(x).room()[1], width], 3))?)?;
        }
        Ok(vec![x])
    });
    let options = CompileOptions::new(Target::new(Some("aarch64-unknown-none"), None).unwrap());
    let image = castnet::compile(&module, &options).unwrap().into_image();
    let bundle = &image.functions[0].bundle;
    let needed = bundle.workspace_size + (8 + 4) * 4 + bundle.stack_size;
    assert!(compile_within(&module, &options, needed).is_ok());
    let Err(RamError::Exceeded { mut peak, .. }) = compile_within(&module, &options, needed - 1) else {
        panic!("it fits")
    };
    // How much scratch memory a kernel takes is its own affair.
    peak.retain(|(name, _)| name != "scratch");
    assert_eq!(peak, [("wider".to_owned(), 512 * 4), ("wide".to_owned(), 256 * 4)]);
}

#[test]
#[cfg(feature = "cli")]
fn the_command_takes_a_goal_and_writes_nothing_that_does_not_fit() {
    let folder = tempdir().unwrap();
    let castnet = |flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_castnet"));
        command.args(["compile", &format!("{ROOT}/examples/digits/digits.onnx"), "-o", "m.a"]);
        command.args(["--dim", "batch=1", "--target", "aarch64-unknown-none"]).args(flags.split(' '));
        command.current_dir(&folder).output().unwrap()
    };
    let refusal = castnet("--max-ram 0.5K");
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert!(message.contains("the limit is 512") && message.contains("Live at the peak"), "{message}");
    assert_eq!((refusal.status.code(), castnet("--max-ram much").status.code()), (Some(1), Some(2)));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    let library = |flags| {
        assert!(castnet(flags).status.success() && folder.path().join("m.h").exists(), "{flags}");
        fs::read(folder.path().join("m.a")).unwrap()
    };
    let small = library("--optimize size");
    assert!(small == library("--max-ram 1.5MiB") && small.len() < library("--optimize speed --no-winograd").len());
}

#[test]
#[cfg(feature = "cli")]
fn without_a_cross_compiler_the_error_says_what_to_install_and_c_is_still_printed() {
    let folder = tempdir().unwrap();
    let castnet = |flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_castnet"));
        command
            .args(["compile", &format!("{ROOT}/examples/digits/digits.onnx"), "--dim=batch=1"])
            .args(flags.split(' '));
        let output = command.current_dir(&folder).env("PATH", folder.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for (flags, package) in [
        ("--cpu cortex-m4 -o m.o", "gcc-arm-none-eabi"),
        ("--target riscv32imc-unknown-none-elf -o m.cnb", "gcc-riscv64-unknown-elf"),
        ("--target armv7-unknown-linux-gnueabihf -o m.a", "gcc-arm-linux-gnueabihf"),
        ("-o m.wasm", "clang and lld"),
    ] {
        let (status, message) = castnet(flags);
        assert!(
            status == Some(1) && message.contains(package) && message.contains("`-o OUT.c` needs nothing"),
            "{message}"
        );
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert_eq!([castnet("--cpu cortex-m4 -o m.c").0, castnet("-o m.c").0], [Some(0); 2]);

    fs::write(folder.path().join("main.c"), "int main;").unwrap();
    assert_eq!(castnet("-o main.c").0, Some(1));
    assert_eq!(fs::read_to_string(folder.path().join("main.c")).unwrap(), "int main;");
}
