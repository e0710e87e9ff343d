//! `castnet bench`: the time of a warm run on buffers that already exist, and of each kernel in it.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use castnet::runtime::{CompiledFunction, EventKind, ExecutionContext, TraceContext, TraceLevel};
use castnet::stub::KernelInfo;
use serde_json::json;

use super::inputs::{InputFlags, require_all};
use super::model::Tracing;
use super::subject::{Backend, Prepared, SubjectFlags};
use super::{Usage, text};

/// Fewer runs give no median worth the name.
const FEWEST_RUNS: usize = 5;
/// Bounds the memory that the timings of a tiny model take.
const MOST_SAMPLES: usize = 1 << 22;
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

/// Times in microseconds, in rising order. There is at least one.
struct Samples(Vec<f64>);

impl Samples {
    fn new(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut times: Vec<f64> = times.into_iter().map(microseconds).collect();
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }
}

/// What one kernel did in one run. In a loop it is called many times, and in a branch perhaps never.
#[derive(Clone, Copy, Default)]
struct Spent {
    time: Duration,
    calls: u64,
}

/// One kernel's part in a run.
struct KernelTime {
    kernel: KernelInfo,
    calls: u64,
    median_us: f64,
    /// Of the sum of all kernels' medians.
    share: f64,
}

impl KernelTime {
    fn gflops(&self) -> Option<f64> {
        let operations = self.kernel.operations as f64 * self.calls as f64;
        (operations > 0.0 && self.median_us > 0.0).then(|| operations / self.median_us / 1e3)
    }
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        ensure!(!self.profile || self.subject.backend == Backend::Cpu, Usage("--profile needs the cpu backend"));
        let subject = self.subject.open()?;
        let inputs = self.inputs.read(&subject.names())?;
        if self.inputs.has_set() {
            require_all(&inputs, &subject.names())?;
        }
        let tracing = if self.profile { Tracing::On } else { subject.tracing() };
        let Prepared { runner, compiling, loading } = subject.prepare(&inputs, tracing)?;
        let (function, mut context) = (&*runner.function, runner.bind(&runner.arguments(&inputs)?)?);

        let samples = Samples::new(self.measure(MOST_SAMPLES, || {
            let start = Instant::now();
            function.execute(&mut context)?;
            Ok(start.elapsed())
        })?);
        let profile = self.profile.then(|| self.profile(function, &mut context)).transpose()?;
        if let Some(trace) = &subject.trace {
            self.trace(function, &mut context, trace)?;
            subject.stage_trace()?.commit()?;
        }

        let (runs, threads) = (samples.0.len(), self.subject.threads.get());
        let [min, median, p99] = [0, 50, 99].map(|percent| samples.percentile(percent));
        let (compile_us, load_us) = (compiling.map(microseconds), microseconds(loading));
        if self.json {
            let mut report = json!({
                "function": function.name(), "threads": threads, "runs": runs,
                "median_us": median, "min_us": min, "p99_us": p99, "compile_us": compile_us, "load_us": load_us,
            });
            if let Some(profile) = profile {
                report["kernels"] = profile.iter().map(kernel_json).collect();
            }
            *out += &text::json(&report);
            return Ok(());
        }
        if let Some(profile) = profile {
            writeln!(out, "{}", kernel_table(&profile))?;
        }
        let [min, median, p99, load] = [min, median, p99, load_us].map(text::microseconds);
        let plural = if threads == 1 { "" } else { "s" };
        writeln!(out, "median {median}, min {min}, p99 {p99} ({runs} runs on {threads} thread{plural})")?;
        let compile = compile_us.map(|time| format!("compiled in {}, ", text::microseconds(time)));
        Ok(writeln!(out, "{}loaded in {load}", compile.unwrap_or_default())?)
    }

    /// Warms up for a tenth of the time, and then collects what each run gives, up to `most` times.
    fn measure<T>(&self, most: usize, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        let start = Instant::now();
        run()?;
        while start.elapsed() < self.duration / 10 {
            run()?;
        }
        let (start, mut runs) = (Instant::now(), Vec::new());
        while runs.len() < FEWEST_RUNS || (start.elapsed() < self.duration && runs.len() < most) {
            runs.push(run()?);
        }
        Ok(runs)
    }

    fn profile(&self, function: &dyn CompiledFunction, context: &mut ExecutionContext) -> Result<Vec<KernelTime>> {
        let kernels = function.kernels();
        let runs = self.measure(MOST_SAMPLES / kernels.len().max(1), || {
            spent_by_kernel(&traced_run(function, context)?, kernels.len()).context("a traced event names no kernel")
        })?;
        let median = |index: usize| Samples::new(runs.iter().map(|run| run[index].time)).percentile(50);
        let medians: Vec<f64> = (0..kernels.len()).map(median).collect();
        let total = medians.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let time = |((kernel, first), median_us): ((&KernelInfo, &Spent), f64)| KernelTime {
            kernel: kernel.clone(),
            calls: first.calls,
            median_us,
            share: median_us / total,
        };
        Ok(kernels.iter().zip(&runs[0]).zip(medians).map(time).collect())
    }

    fn trace(&self, function: &dyn CompiledFunction, context: &mut ExecutionContext, all: &TraceContext) -> Result<()> {
        self.measure(MOST_TRACED_RUNS, || traced_run(function, context))?.iter().for_each(|run| all.merge(run));
        Ok(())
    }
}

fn traced_run(function: &dyn CompiledFunction, context: &mut ExecutionContext) -> Result<TraceContext> {
    let trace = TraceContext::new(TraceLevel::OPERATOR);
    context.set_trace(Some(trace.clone()));
    function.execute(context)?;
    Ok(trace)
}

fn spent_by_kernel(run: &TraceContext, kernels: usize) -> Option<Vec<Spent>> {
    let mut spent = vec![Spent::default(); kernels];
    for event in run.events() {
        let EventKind::Complete(time) = event.kind else { continue };
        let kernel = spent.get_mut(event.arguments.get("index")?.parse::<usize>().ok()?)?;
        kernel.time += time;
        kernel.calls += 1;
    }
    Some(spent)
}

fn kernel_table(profile: &[KernelTime]) -> String {
    let row = |(number, time): (usize, &KernelTime)| {
        [
            number.to_string(),
            format!("{:.1}", time.median_us),
            format!("{:.1}%", 100.0 * time.share),
            time.gflops().map_or(String::new(), |gflops| format!("{gflops:.1}")),
            time.calls.to_string(),
            time.kernel.name.clone(),
            text::nodes(&time.kernel.nodes),
        ]
    };
    text::table([">#", ">us", ">share", ">GFLOP/s", ">calls", "kernel", "nodes"], profile.iter().enumerate().map(row))
}

fn kernel_json(time: &KernelTime) -> serde_json::Value {
    json!({
        "name": time.kernel.name, "nodes": time.kernel.nodes, "operations": time.kernel.operations,
        "calls": time.calls, "median_us": time.median_us, "share": time.share, "gflops": time.gflops(),
    })
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number, 0 or more")
}
