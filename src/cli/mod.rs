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
pub mod embedded;
mod examples;
mod inputs;
mod labels;
mod media;
mod model;
mod names;
mod output;
mod peak;
mod profile;
mod quantization;
mod report;
mod results;
mod runner;
mod sizes;
mod subject;
mod text;
mod training;

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
// For the fuzzer.
pub use media::Wav;

use crate::output::{Fault, OutputError};
use crate::tensor::file::extension;

/// Compiles neural networks to native code that needs no runtime.
#[derive(Parser)]
#[command(name = "castnet", bin_name = "castnet", version, after_help = examples::OVERVIEW)]
enum Command {
    /// Compile a model to an object and a header, or to a block stream
    #[command(after_help = examples::COMPILE)]
    Compile(compile::Arguments),
    /// Run a model or a stream once
    #[command(after_help = examples::RUN)]
    Run(run::Arguments),
    /// Compare outputs with expected ones, or native code with the interpreter
    #[command(after_help = examples::VERIFY)]
    Verify(verify::Arguments),
    /// Time a model or a stream
    #[command(after_help = examples::BENCH)]
    Bench(bench::Arguments),
    /// Show inputs, outputs, operators, kernels, the memory plan, and how to compile a model
    #[command(after_help = examples::INSPECT)]
    Inspect(inspect::Arguments),
    /// Record the ranges of a model's tensors on samples, for --quantize
    #[command(after_help = examples::CALIBRATE)]
    Calibrate(calibrate::Arguments),
    /// Train a model's weights on labelled samples
    #[command(after_help = examples::TRAIN)]
    Train(train::Arguments),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Arguments that are each well formed, but cannot be used together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(&'static str);

/// Runs a command line, whose first word is the program's name, and returns its exit status.
///
/// # Safety
///
/// A stream that the words name is run, so it must be one that their author trusts as a program.
pub unsafe fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let words: Vec<OsString> = words.into_iter().collect();
    let command =
        Command::try_parse_from(&words).unwrap_or_else(|error| model::outputs::explain_usage(error, &words).exit());
    panic::set_hook(Box::new(|panic| {
        text::note(&format!("internal error: castnet {panic}\nThis is a fault in castnet. Please report it."));
    }));
    match panic::catch_unwind(|| execute(&command)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            text::note(&format!("error: {error:#}"));
            let is_named_twice = matches!(error.downcast_ref(), Some(OutputError { fault: Fault::NamedTwice, .. }));
            if error.is::<Usage>() || is_named_twice { 2 } else { 1 }
        }
        Err(_) => 1,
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
        Command::Completions { shell } => completions(*shell).map(|script| out = script),
    };
    let printed = match io::stdout().write_all(out.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    };
    outcome.and(printed)
}

fn completions(shell: clap_complete::Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "castnet", &mut script);
    Ok(String::from_utf8(script)?)
}
