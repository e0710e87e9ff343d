//! What errors say about `--output`: when it would help, and when it was taken for the long form of `-o`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::anyhow;
use castnet::{ImportError, ModelFile};
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::cli::{Usage, extension};
use crate::import::option;

const NOT_A_FILE: &str = "--output names a tensor of the model: give the file to write with -o or --out";

/// The extensions of the files that `-o` takes.
const WRITTEN: [&str; 13] =
    ["a", "c", "cnb", "json", "lib", "npy", "npz", "o", "obj", "pb", "safetensors", "so", "wasm"];

/// `error`, with the flags that would cut the operators off, if it lists some and they are only in a tail of `file`.
pub fn offer_cut(error: ImportError, file: &ModelFile) -> anyhow::Error {
    if !matches!(error, ImportError::UnsupportedOperators(_) | ImportError::OutdatedOperators(_)) {
        return error.into();
    }
    let outline = file.outline();
    let Some(head) = outline.head(&outline.unsupported()) else { return error.into() };
    let flags: Vec<String> = head.outputs.iter().map(|name| option("output", name)).collect();
    anyhow!("{error}\nTo cut off {}, pass {}", head.tail(), flags.join(" "))
}

/// `error`, unless one of the `names` of outputs is no tensor of `file` and looks like a path.
pub fn explain_name(error: ImportError, names: &[String], file: &ModelFile) -> anyhow::Error {
    let is_path = |path: &Path| WRITTEN.contains(&&*extension(path)) || path.is_dir();
    let is_mistaken = |name: &&String| {
        (name.ends_with('/') || is_path(Path::new(name))) && file.with_outputs(std::slice::from_ref(name)).is_err()
    };
    match names.iter().find(is_mistaken) {
        Some(name) => anyhow::Error::new(Usage(NOT_A_FILE)).context(format!("it has no tensor {name:?}")),
        None => error.into(),
    }
}

/// The `error` of parsing `words`, with a tip if they have `--output` and lack `-o`.
pub fn explain_usage(mut error: clap::Error, words: &[OsString]) -> clap::Error {
    let has_flag = words.iter().any(|word| word.to_string_lossy().split('=').next() == Some("--output"));
    let lacks_file = matches!(
        error.get(ContextKind::InvalidArg),
        Some(ContextValue::Strings(missing)) if missing.iter().any(|flag| flag.starts_with("--out "))
    );
    if error.kind() == ErrorKind::MissingRequiredArgument && has_flag && lacks_file {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![NOT_A_FILE.into()]));
    }
    error
}
