//! The commands, and how each of them ends: with status 0, 1 for a failure, or 2 for wrong usage.
//!
//! A command writes its results into a string, which is printed here. So a closed pipe cannot interrupt a command or
//! change its status.

mod bench;
mod calibrate;
mod compile;
mod inspect;
mod run;
mod train;
mod verify;

mod compare;
mod images;
mod inputs;
mod model;
mod quantization;
mod runner;
mod staged;
mod subject;
mod text;
mod training;

use std::io::{self, Write};
use std::panic;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Compiles neural networks to native code that needs no runtime.
#[derive(Parser)]
#[command(name = "castnet", version)]
enum Command {
    /// Compile a model to an object and a header, or to a block stream
    Compile(compile::Arguments),
    /// Run a model or a stream once
    Run(run::Arguments),
    /// Compare outputs with expected ones, or native code with the interpreter
    Verify(verify::Arguments),
    /// Time a model or a stream
    Bench(bench::Arguments),
    /// Show inputs, outputs, sizes, kernels and the memory plan
    Inspect(inspect::Arguments),
    /// Record the ranges of a model's tensors on samples, for --quantize
    Calibrate(calibrate::Arguments),
    /// Train a model's weights on labelled samples
    Train(train::Arguments),
}

/// Arguments that are each well formed, but cannot be used together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(&'static str);

pub fn main() -> ExitCode {
    let command = Command::parse();
    panic::set_hook(Box::new(|panic| {
        text::note(&format!("internal error: castnet {panic}\nThis is a fault in castnet. Please report it."));
    }));
    match panic::catch_unwind(|| execute(&command)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            text::note(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
        Err(_) => ExitCode::FAILURE,
    }
}

fn execute(command: &Command) -> Result<()> {
    let mut out = String::new();
    let outcome = match command {
        Command::Compile(arguments) => arguments.execute(&mut out),
        Command::Run(arguments) => arguments.execute(&mut out),
        Command::Verify(arguments) => arguments.execute(&mut out),
        Command::Bench(arguments) => arguments.execute(&mut out),
        Command::Inspect(arguments) => arguments.execute(&mut out),
        Command::Calibrate(arguments) => arguments.execute(&mut out),
        Command::Train(arguments) => arguments.execute(&mut out),
    };
    let printed = match io::stdout().write_all(out.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    };
    outcome.and(printed)
}

/// A path's extension in lower case, which is what decides the kind of a file.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
