//! Compiles the model for Cargo's target, and links it.

use castnet::{CompileOptions, ImportOptions, build_script};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut options = ImportOptions::default();
    options.dims.insert("batch".to_owned(), vec![1]);
    let module = build_script::import("../digits/digits.onnx", &options)?;
    let compiled = castnet::compile(&module, &CompileOptions::new(build_script::target(None)?))?;
    Ok(build_script::link(&compiled, "digits")?)
}
