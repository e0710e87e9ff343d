//! Models that Cargo and CMake compile, and the Rust bindings.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use castnet::ElementType::{F32, I64};
use castnet::{Module, TensorType, Weights, build_script, compile};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const MODEL: &str = "examples/digits/digits.onnx";
const CASTNET: &str = concat!("-DCASTNET_EXECUTABLE=", env!("CARGO_BIN_EXE_castnet"));
const SEVEN: &str = "The digit is 7.\n";

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

const NAMES: [&str; 6] = ["", "in.1", "IN_1", "self", "*/ \"{}\"\\\n\u{202e}", "größe"];

/// Two functions whose names differ only in case: a sum of the scalars `NAMES`, and a look-up that can fail.
fn awkward_module() -> Module {
    let mut module = Module::new();
    let mut f = module.function("type");
    let terms = NAMES.map(|name| f.input(name, TensorType::new(F32, [])).unwrap());
    let sum = terms.into_iter().reduce(|sum, term| f.add(f.mul(sum, 2.0).unwrap(), term).unwrap());
    f.output("workspace", sum.unwrap()).unwrap();
    f.finish().unwrap();

    let mut f = module.function("Type");
    let index = f.input("index", TensorType::new(I64, [2])).unwrap();
    f.output("checked", f.checked_index(index, 3).unwrap()).unwrap();
    f.finish().unwrap();
    module
}

#[test]
fn bindings_take_any_names_and_return_a_status_as_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let compiled = compile(&awkward_module(), &crate::support::portable()).unwrap();
    compiled.write_object("fn", Weights::Embedded, File::create(path("model.o")).unwrap()).unwrap();
    fs::write(path("model.rs"), build_script::bindings(&compiled, "fn").unwrap()).unwrap();
    let main = r#"
        mod model;
        use model::{function_type as sum, function_type_2 as look_up};

        fn main() {
            let mut total = [0.0];
            let mut checked = [0; 2];
            sum::infer(&[1.0], &[0.0], &[1.0], &[1.0], &[0.0], &[0.0], &mut total, &mut sum::Workspace::new()).unwrap();
            assert_eq!((total, align_of::<sum::Workspace>()), ([44.0], 64));
            let mut workspace = look_up::Workspace::new();
            assert_eq!(look_up::infer(&[2, 1], &mut checked, &mut workspace), Ok(()));
            assert_eq!((checked, look_up::OUT_CHECKED_SHAPE), ([2i64, 1], [2]));
            assert_eq!(look_up::infer(&[2, 3], &mut checked, &mut workspace), Err(model::Error::IndexOutOfRange));
            let level = model::level().unwrap();
            assert_eq!((model::limit_level(level), model::limit_level("z80")), (Some(level), None));
            assert_eq!(model::limit_level("x86-64-v2").is_some(), cfg!(target_arch = "x86_64"));
            print!("{}", sum::IN_2_NAME);
        }"#;
    fs::write(path("main.rs"), main).unwrap();
    output(Command::new("rustc").current_dir(&folder).args([
        "--edition=2024",
        "-Dwarnings",
        "-Clink-arg=model.o",
        "main.rs",
    ]));
    assert_eq!(output(&mut Command::new(path("main"))), NAMES[4]);
}

#[test]
fn bindings_check_slices_against_the_sizes() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let compiled = compile(&crate::object::open_module(), &crate::support::portable()).unwrap();
    compiled.write_object("m", Weights::Embedded, File::create(path("model.o")).unwrap()).unwrap();
    fs::write(path("model.rs"), build_script::bindings(&compiled, "m").unwrap()).unwrap();
    let main = r#"
        mod model;
        use model::{Error, Sizes};

        const SIZES: Sizes = Sizes { past_new: 3, size_class: 1, past_new_2: 7 };

        fn main() {
            let infer = |x: &[i32], sizes, y: &mut [i32]| model::infer(x, &[2], sizes, y, &mut model::Workspace::new());
            let mut y = [0; SIZES.out_y_length()];
            assert_eq!((infer(&[1, 2, 3], SIZES, &mut y), y), (Ok(()), [2, 4]));
            assert_eq!((SIZES.out_y_shape(), model::OUT_Y_SHAPE, model::SIZE_PAST_NEW_RANGE), ([2, 1], [3, 3], 0..=5));
            assert_eq!(infer(&[], Sizes { past_new: 0, ..SIZES }, &mut []), Ok(()));
            assert_eq!(infer(&[1, 2, 3], Sizes { past_new: usize::MAX, ..SIZES }, &mut y), Err(Error::SizeOutOfRange));
            assert_eq!(infer(&[1, 2], SIZES, &mut y), Err(Error::WrongLength("x")));
            print!("{}", infer(&[1, 2, 3], SIZES, &mut [0; 3]).unwrap_err());
        }"#;
    fs::write(path("main.rs"), main).unwrap();
    let flags = ["--edition=2024", "-Dwarnings", "-Clink-arg=model.o", "main.rs"];
    output(Command::new("rustc").current_dir(&folder).args(flags));
    assert!(output(&mut Command::new(path("main"))).starts_with(r#"the slice for "y""#));
}

#[test]
fn bindings_advance_state_that_grows() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let compiled = compile(&crate::sessions::appender(), &crate::support::portable()).unwrap();
    compiled.write_object("m", Weights::Embedded, File::create(path("model.o")).unwrap()).unwrap();
    fs::write(path("model.rs"), build_script::bindings(&compiled, "m").unwrap()).unwrap();
    let main = r#"
        mod model;
        use model::{Error, Sizes};

        fn main() {
            let mut y = [0.0; 2];
            let mut infer = |cache: &mut [f32], sizes| model::infer(&[1.0; 6], cache, sizes, &mut y, &mut model::Workspace::new());
            let mut cache = [0.0; model::STATE_CACHE_LENGTH];
            let first = Sizes { size_new: 3, past: 0 };
            assert_eq!(infer(&mut [], first), Err(Error::WrongLength("cache")));
            let outcomes = [first, first.advanced(), first.advanced().advanced()].map(|sizes| infer(&mut cache, sizes));
            assert_eq!((outcomes, y), ([Ok(()), Ok(()), Err(Error::StateFull)], [6.0; 2]));
        }"#;
    fs::write(path("main.rs"), main).unwrap();
    let flags = ["--edition=2024", "-Dwarnings", "-Clink-arg=model.o", "main.rs"];
    output(Command::new("rustc").current_dir(&folder).args(flags));
    output(&mut Command::new(path("main")));
}

/// The program is built for this machine, and so without Arm's dot product.
#[test]
#[cfg(target_arch = "x86_64")]
fn bindings_that_cannot_ask_the_processor_go_by_the_program() {
    let folder = tempfile::tempdir().unwrap();
    for (name, cpu) in [("plain", "armv8-a"), ("dotprod", "armv8-a+dotprod")] {
        let target = castnet::Target::new(Some("aarch64-unknown-none"), Some(cpu)).unwrap();
        let compiled = compile(&awkward_module(), &castnet::CompileOptions::new(target)).unwrap();
        fs::write(folder.path().join(format!("{name}.rs")), build_script::bindings(&compiled, name).unwrap()).unwrap();
    }
    let main = r#"mod plain; mod dotprod; fn main() { print!("{:?}", [plain::level(), dotprod::level()]) }"#;
    fs::write(folder.path().join("main.rs"), main).unwrap();
    output(Command::new("rustc").current_dir(&folder).args(["--edition=2024", "-Dwarnings", "-Adead_code", "main.rs"]));
    assert_eq!(output(&mut Command::new(folder.path().join("main"))), r#"[Some("armv8-a"), None]"#);
}

/// Copies the digits model and these files of the project into `root`.
fn copy_example(root: &Path, files: &[&str]) {
    for file in files.iter().chain(&[MODEL, "examples/digits/seven.txt"]) {
        fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        fs::write(root.join(file), fs::read(Path::new(ROOT).join(file)).unwrap()).unwrap();
    }
}

fn assert_rebuilds_only_after_a_change(root: &Path, mut builds: impl FnMut() -> bool) {
    assert_eq!([builds(), builds()], [true, false]);
    copy_example(root, &[]);
    assert_eq!([builds(), builds()], [true, false]);
}

#[test]
#[ignore = "builds castnet again, as a build dependency, and needs qemu-system-arm and gcc-arm-none-eabi"]
fn cargo_compiles_the_model_again_only_when_it_changes() {
    // The folder stays, so that the dependencies are built once.
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cargo");
    let files =
        ["Cargo.toml", "build.rs", "src/lib.rs", "src/main.rs"].map(|file| format!("examples/build-script/{file}"));
    copy_example(&root, &files.each_ref().map(String::as_str));
    let manifest = root.join(&files[0]);
    let folder = root.join("examples/build-script");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"../..\"", &format!("{ROOT:?}"))).unwrap();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut script = None;
    assert_rebuilds_only_after_a_change(&root, || {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&folder).env("CARGO_PROFILE_DEV_DEBUG", "false");
        let printed = output(cargo.args(["run", "--offline", "--target-dir=target", "--message-format=json"]));
        assert!(printed.ends_with(SEVEN));
        script = printed
            .split('"')
            .find(|word| word.contains("classify-") && word.ends_with("build-script-build"))
            .map(PathBuf::from);
        printed.contains("\"fresh\":false")
    });

    // Cargo would run the same script for a microcontroller.
    let out = tempfile::tempdir().unwrap();
    let mut script = Command::new(script.unwrap());
    output(script.current_dir(&folder).env("TARGET", "thumbv7em-none-eabihf").env("OUT_DIR", out.path()));
    let mut castnet = Command::new(env!("CARGO_BIN_EXE_castnet"));
    castnet.current_dir(ROOT).args(["compile", MODEL, "--dim=batch=1", "--cpu=cortex-m4", "-o"]);
    output(castnet.arg(out.path().join("digits.c")));
    assert_eq!(boot(out.path(), &["-I.", "libcastnet_digits.a"]), SEVEN);
}

/// Configures a copy of the CMake example in `root`, and gives the command that builds it in `root/build`.
fn configure(root: &Path, flags: &[&str]) -> Command {
    copy_example(
        root,
        &[
            "cmake/Castnet.cmake",
            "examples/cmake/CMakeLists.txt",
            "examples/cmake/aarch64-linux.cmake",
            "examples/cmake/cortex-m4.cmake",
            "examples/digits/main.c",
        ],
    );
    output(Command::new("cmake").current_dir(root).args(["-S", "examples/cmake", "-B", "build", CASTNET]).args(flags));
    let mut build = Command::new("cmake");
    build.current_dir(root).args(["--build", "build"]);
    build
}

#[test]
#[ignore = "needs cmake and make"]
fn cmake_compiles_the_model_again_only_when_it_changes() {
    let root = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    let mut build = configure(root.path(), &[]);
    assert_rebuilds_only_after_a_change(root.path(), || output(&mut build).contains("Compiling the model digits"));
    assert_eq!(output(&mut Command::new(root.path().join("build/classify"))), SEVEN);
}

#[test]
#[ignore = "needs cmake, make and a C++ compiler"]
fn cmake_needs_no_other_language_than_cxx() {
    let root = tempfile::tempdir().unwrap();
    copy_example(root.path(), &["cmake/Castnet.cmake"]);
    let project = format!(
        "cmake_minimum_required(VERSION 3.21)
        project(only CXX)
        include(cmake/Castnet.cmake)
        castnet_add_model(digits {MODEL} OPTIONS --dim batch=1)
        add_executable(main main.cpp)
        target_link_libraries(main PRIVATE digits)"
    );
    let main = "#include \"digits.h\"
        alignas(CASTNET_ALIGNMENT) static char workspace[DIGITS_WORKSPACE_SIZE];
        static float image[DIGITS_IN_IMAGE_LENGTH], scores[DIGITS_OUT_SCORES_LENGTH];
        int main() { return digits_infer(digits_weights, image, scores, workspace, nullptr); }";
    fs::write(root.path().join("CMakeLists.txt"), project).unwrap();
    fs::write(root.path().join("main.cpp"), main).unwrap();
    output(Command::new("cmake").current_dir(&root).args(["-B", "build", CASTNET]));
    output(Command::new("cmake").current_dir(&root).args(["--build", "build"]));
    output(&mut Command::new(root.path().join("build/main")));
}

#[test]
#[ignore = "needs cmake, make, qemu-user and gcc-aarch64-linux-gnu"]
fn cmake_compiles_the_model_for_the_toolchain() {
    let root = tempfile::tempdir().unwrap();
    output(&mut configure(root.path(), &["--toolchain", "aarch64-linux.cmake"]));
    assert_eq!(output(Command::new("qemu-aarch64").arg(root.path().join("build/classify"))), SEVEN);
}

#[test]
#[ignore = "needs cmake, make, qemu-system-arm and gcc-arm-none-eabi"]
fn cmake_prints_c_for_the_microcontroller_of_the_toolchain() {
    let root = tempfile::tempdir().unwrap();
    let printed = output(configure(root.path(), &["--toolchain", "cortex-m4.cmake"]).args(["--target", "digits"]));
    assert!(printed.contains("--cpu=cortex-m4") && printed.contains("digits.c"), "{printed}");
    let build = root.path().join("build");
    assert_eq!(boot(&build, &["-Icastnet/digits", "libdigits.a"]), SEVEN);
}

/// Links the firmware example with a library for a Cortex-M4, and gives what it prints.
fn boot(folder: &Path, flags: &[&str]) -> String {
    let firmware = Path::new(ROOT).join("examples/firmware");
    let mut link = Command::new(firmware.join("link"));
    output(link.current_dir(folder).arg("cortex-m4").arg(firmware.join("main.c")).args(flags));
    output(Command::new(firmware.join("boot")).current_dir(folder).args(["cortex-m4", "a.out"]))
}
