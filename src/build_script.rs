//! Compiles a model from a Cargo build script, and links it into the crate.
//!
//! ```no_run
//! // build.rs
//! use castnet::{CompileOptions, ImportOptions, build_script};
//!
//! let module = build_script::import("model.onnx", &ImportOptions::default())?;
//! let compiled = castnet::compile(&module, &CompileOptions::new(build_script::target(None)?))?;
//! build_script::link(&compiled, "model")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate then has `mod model { include!(concat!(env!("OUT_DIR"), "/model.rs")); }`, which [`bindings`] describes.
//! It needs castnet only as a build dependency.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::output::{Fault, OutputError, Outputs, Sources, begins_with};
use crate::{Compiled, EmitError, ImportError, ImportOptions, ModelFile, Module, Target, TargetError, Weights, emit};

/// What the script has imported. It is one piece of work, though its steps share no value.
static SOURCES: LazyLock<Sources> = LazyLock::new(Sources::default);

/// Why a step of a build script failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A variable that Cargo gives to build scripts is missing.
    #[error("{0} is not set: call this from a build script")]
    Variable(&'static str),
    /// Code for the target may not use the registers that a model needs.
    #[error("{0} leaves the vector registers off: if your program switches them on, name its processor")]
    SoftFloat(String),
    /// castnet cannot compile for the target.
    #[error(transparent)]
    Target(#[from] TargetError),
    /// The object or the bindings could not be made.
    #[error(transparent)]
    Emit(#[from] EmitError),
    /// A file could not be written, or would replace one that must stay.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said, or why the file stays.
        cause: io::Error,
    },
}

/// Imports a model, and has Cargo run the script again when it or its external data changes.
pub fn import(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Module, ImportError> {
    let model = ModelFile::open(&path)?;
    let module = model.import(options)?;
    let files = [vec![path.as_ref().to_owned()], model.external_files()].concat();
    SOURCES.add_parts(&files);
    // Cargo would run the script every time for a file that is missing.
    for file in files.iter().filter(|file| file.exists()) {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    Ok(module)
}

/// The target that Cargo is building for, with a processor as [`Target::new`] takes it.
///
/// Without `cpu` it is the architecture's baseline, which on x86-64 is `x86-64-v2`, or a later processor if
/// `-C target-cpu` or `-C target-feature` promises all of that one's extensions.
pub fn target(cpu: Option<&str>) -> Result<Target, BuildError> {
    let triple = variable("TARGET")?;
    let features = std::env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let cpu = match cpu {
        Some(cpu) => Some(cpu),
        None => promised_processor(&triple, &features)?,
    };
    Ok(Target::new(Some(&triple), cpu)?)
}

/// The best processor whose extensions are all among rustc's `features`, if it is better than the baseline.
fn promised_processor(triple: &str, features: &str) -> Result<Option<&'static str>, BuildError> {
    const V3: &str = "avx2,bmi1,bmi2,f16c,fma,lzcnt,popcnt";
    const V4: &str = "avx512bw,avx512cd,avx512dq,avx512f,avx512vl";
    const PROCESSORS: &[(&str, &[&str])] = &[
        ("x86-64-v4+vnni", &[V3, V4, "avx512vnni"]),
        ("x86-64-v4", &[V3, V4]),
        ("x86-64-v3+avxvnni", &[V3, "avxvnni"]),
        ("x86-64-v3", &[V3]),
        ("armv8-a+dotprod", &["dotprod"]),
    ];
    let has = |wanted: &str| wanted.split(',').all(|wanted| features.split(',').any(|feature| feature == wanted));
    if (triple.starts_with("x86_64") && !has("sse2")) || (triple.starts_with("aarch64") && !has("neon")) {
        return Err(BuildError::SoftFloat(triple.to_owned()));
    }
    Ok(PROCESSORS.iter().find(|(_, needs)| needs.iter().copied().all(has)).map(|&(name, _)| name))
}

/// Has Cargo link the model with symbols that begin with `name`, and writes its [`bindings`] to `OUT_DIR/NAME.rs`.
///
/// It replaces no file that [`import`] has read, and no `NAME.rs` that castnet did not write.
pub fn link(compiled: &Compiled, name: &str) -> Result<(), BuildError> {
    let folder = PathBuf::from(variable("OUT_DIR")?);
    write_files(compiled, name, &folder)?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=castnet_{name}");
    Ok(())
}

fn write_files(compiled: &Compiled, name: &str, folder: &Path) -> Result<(), BuildError> {
    let source = bindings(compiled, name)?;
    let write = || {
        let mut files = Outputs::new(&SOURCES);
        let is_ours = |path: &Path| begins_with(path, "// Generated by castnet ");
        files.add_companion(&folder.join(format!("{name}.rs")), source.as_bytes(), is_ours)?;
        let archive = folder.join(format!("libcastnet_{name}.a"));
        files.add(&archive, |out| compiled.write_archive(name, Weights::Embedded, out))?;
        files.commit()
    };
    write().map_err(|OutputError { path, fault }| match fault {
        Fault::Io(cause) => BuildError::Write { path, cause },
        refusal => BuildError::Write { path, cause: io::Error::new(io::ErrorKind::AlreadyExists, refusal) },
    })
}

/// The `no_std` Rust source that calls the object with this name and [embedded](Weights::Embedded) weights.
///
/// | Item | Meaning |
/// | --- | --- |
/// | `infer(in_x, .., out_y, .., workspace)` | Runs the model on the calling thread. Each tensor is a flat array, with the element types of the C header |
/// | `Workspace` | Aligned memory for one run at a time. `Workspace::new()` is `const`, so a large one can be a `static` |
/// | `Error` | The [`Status`](crate::Status) of a run that stopped |
/// | `IN_X_NAME`, `_SHAPE`, `_LENGTH`, `_SCALE`, `_ZERO_POINT` | For the input `x`. Outputs have `OUT` |
/// | `STACK_SIZE` | Bytes |
///
/// Several functions share `Error`, and each has the rest in a module such as `function_encode`.
pub fn bindings(compiled: &Compiled, name: &str) -> Result<String, EmitError> {
    emit::rust(compiled.image(), name)
}

fn variable(name: &'static str) -> Result<String, BuildError> {
    std::env::var(name).map_err(|_| BuildError::Variable(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_model_nor_a_handwritten_module_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let model = folder.path().join("libcastnet_read.a");
        std::fs::write(&model, include_bytes!("../examples/digits/digits.onnx")).unwrap();
        std::fs::write(folder.path().join("mine.rs"), "// Mine.").unwrap();
        let options = ImportOptions { dims: [("batch".to_owned(), vec![1])].into(), ..Default::default() };
        import(&model, &options).unwrap();
        let streams: [&[u8]; 2] =
            [include_bytes!("../tests/fixtures/v1/x86_64.cnb"), include_bytes!("../tests/fixtures/v1/aarch64.cnb")];
        for stream in streams {
            // SAFETY: the image is never run.
            let image = unsafe { crate::stub::Image::from_stream(stream) }.unwrap();
            let compiled = Compiled::from_image(image).unwrap();
            write_files(&compiled, "digits", folder.path()).unwrap();
            for name in ["read", "mine"] {
                assert!(write_files(&compiled, name, folder.path()).unwrap_err().to_string().contains("would replace"));
            }
        }
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 4);
    }

    #[test]
    fn a_processor_is_chosen_only_if_all_its_extensions_are_promised() {
        let x86 = |features: &str| promised_processor("x86_64-unknown-linux-gnu", features).unwrap();
        assert_eq!(x86("fxsr,sse,sse2"), None);
        assert_eq!(x86("avx,avx2,avx512f,sse2"), None);
        assert_eq!(x86("avx2,avx512f,bmi1,bmi2,f16c,fma,lzcnt,popcnt,sse2"), Some("x86-64-v3"));
        assert_eq!(promised_processor("aarch64-apple-darwin", "dotprod,neon").unwrap(), Some("armv8-a+dotprod"));
        assert!(promised_processor("aarch64-unknown-none-softfloat", "").is_err());
    }
}
