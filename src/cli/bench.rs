//! `castnet bench`: the time of a warm run on buffers that already exist, and of each kernel in it.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use castnet::runtime::{CompiledFunction, ExecutionContext, TraceContext};
use castnet::stub::SizeRange;
use serde_json::json;

use super::inputs::InputFlags;
use super::model::Tracing;
use super::peak::Peaks;
use super::profile::{KernelTime, MOST_SAMPLES, Samples, measure, microseconds, profile, traced_run};
use super::sizes::listed;
use super::subject::{Backend, Prepared, SubjectFlags};
use super::{Usage, text};

/// Enough to show how runs vary, in a file that a viewer still opens.
const MOST_TRACED_RUNS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to measure for
    #[arg(long = "seconds", value_name = "S", default_value = "1", value_parser = parse_seconds)]
    duration: Duration,
    /// Then measure each kernel, for as long again
    #[arg(long)]
    profile: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: SubjectFlags,
    #[command(flatten)]
    inputs: InputFlags,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        ensure!(!self.profile || self.subject.backend == Backend::Cpu, Usage("--profile needs the cpu backend"));
        let subject = self.subject.open()?;
        let names = subject.names();
        let inputs = subject.inputs(&self.inputs)?;
        if self.inputs.set().is_some() {
            names.require_all(&inputs)?;
        }
        let tracing = if self.profile { Tracing::On } else { subject.tracing() };
        let Prepared { runner, level, compiling, loading } = subject.prepare(&inputs, tracing)?;
        let function = &*runner.function;
        let mut context = runner.bind(&runner.arguments(&inputs)?)?;

        let samples =
            Samples::new(text::busy("timing", || measure(self.duration, MOST_SAMPLES, || runner.time(&mut context)))?);
        let threads = self.subject.threads.get();
        let profile = match level.filter(|_| self.profile) {
            Some(level) => {
                let times = text::busy("timing the kernels", || profile(self.duration, function, &mut context))?;
                Some((times, Peaks::measure(function.kernels(), level, threads)?))
            }
            None => None,
        };
        if let Some(trace) = &subject.trace {
            self.trace(function, &mut context, trace)?;
            subject.write_trace()?;
        }

        let bundle = function.bundle();
        let sizes = context.sizes();
        let runs = samples.0.len();
        let [min, median, p99] = [0, 50, 99].map(|percent| samples.percentile(percent));
        let compile_us = compiling.map(microseconds);
        let load_us = microseconds(loading);
        if self.json {
            let mut report = json!({
                "function": function.name(), "threads": threads, "runs": runs,
                "median_us": median, "min_us": min, "p99_us": p99, "compile_us": compile_us, "load_us": load_us,
            });
            if !sizes.is_empty() {
                let entry = |(size, &value): (&SizeRange, &i64)| (size.name.clone(), json!(value));
                report["sizes"] = serde_json::Value::Object(bundle.sizes.iter().zip(sizes).map(entry).collect());
            }
            if let Some((profile, peaks)) = profile {
                report["kernels"] = profile.iter().map(|time| kernel_json(time, &peaks)).collect();
            }
            *out += &text::json(&report);
            return Ok(());
        }
        if let Some((profile, peaks)) = profile {
            writeln!(out, "{}", kernel_table(&profile, &peaks))?;
        }
        let [min, median, p99, load] = [min, median, p99, load_us].map(text::microseconds);
        let plural = if threads == 1 { "" } else { "s" };
        let at =
            if sizes.is_empty() { String::new() } else { format!(", at {}", text::printable(&listed(bundle, sizes))) };
        writeln!(out, "median {median}, min {min}, p99 {p99} ({runs} runs on {threads} thread{plural}{at})")?;
        let compile = compile_us.map(|time| format!("compiled in {}, ", text::microseconds(time)));
        Ok(writeln!(out, "{}loaded in {load}", compile.unwrap_or_default())?)
    }

    fn trace(&self, function: &dyn CompiledFunction, context: &mut ExecutionContext, all: &TraceContext) -> Result<()> {
        measure(self.duration, MOST_TRACED_RUNS, || traced_run(function, context))?
            .iter()
            .for_each(|run| all.merge(run));
        Ok(())
    }
}

fn kernel_table(profile: &[KernelTime], peaks: &Peaks) -> String {
    let row = |(number, time): (usize, &KernelTime)| {
        [
            number.to_string(),
            format!("{:.1}", time.median_us),
            format!("{:.1}%", 100.0 * time.share),
            time.gflops().map_or(String::new(), |gflops| format!("{gflops:.1}")),
            share_of_peak(time, peaks).map_or(String::new(), |share| format!("{:.0}%", 100.0 * share)),
            time.calls.to_string(),
            time.kernel.name.clone(),
            text::nodes(&time.kernel.nodes),
        ]
    };
    text::table(
        [">#", ">us", ">share", ">GFLOP/s", ">of peak", ">calls", "kernel", "nodes"],
        profile.iter().enumerate().map(row),
    )
}

fn share_of_peak(time: &KernelTime, peaks: &Peaks) -> Option<f64> {
    Some(time.gflops()? / peaks.of(&time.kernel))
}

fn kernel_json(time: &KernelTime, peaks: &Peaks) -> serde_json::Value {
    json!({
        "name": time.kernel.name, "nodes": time.kernel.nodes, "operations": time.kernel.operations,
        "calls": time.calls, "median_us": time.median_us, "share": time.share, "gflops": time.gflops(),
        "share_of_peak": share_of_peak(time, peaks),
    })
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number, 0 or more")
}
