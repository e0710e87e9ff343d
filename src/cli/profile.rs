//! Timing of warm runs on buffers that already exist, and of each kernel in them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use castnet::runtime::{CompiledFunction, EventKind, ExecutionContext, TraceContext, TraceLevel};
use castnet::stub::KernelInfo;

/// Fewer runs give no median worth the name.
const FEWEST_RUNS: usize = 5;
/// Bounds the memory that the timings of a tiny model take.
pub const MOST_SAMPLES: usize = 1 << 22;

/// Times in microseconds, in rising order. There is at least one.
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn new(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut times: Vec<f64> = times.into_iter().map(microseconds).collect();
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    pub fn percentile(&self, percent: usize) -> f64 {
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
pub struct KernelTime {
    pub kernel: KernelInfo,
    pub calls: u64,
    pub median_us: f64,
    /// Of the sum of all kernels' medians.
    pub share: f64,
    /// Whether the run had the greatest sizes, which are those that a kernel's operations are counted for.
    is_full: bool,
}

impl KernelTime {
    pub fn gflops(&self) -> Option<f64> {
        let operations = self.kernel.operations as f64 * self.calls as f64;
        (self.is_full && operations > 0.0 && self.median_us > 0.0).then(|| operations / self.median_us / 1e3)
    }
}

/// Warms up for a tenth of the time, and then collects what each run gives, up to `most` times.
pub fn measure<T>(duration: Duration, most: usize, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let start = Instant::now();
    run()?;
    while start.elapsed() < duration / 10 {
        run()?;
    }
    let start = Instant::now();
    let mut runs = Vec::new();
    while runs.len() < FEWEST_RUNS || (start.elapsed() < duration && runs.len() < most) {
        runs.push(run()?);
    }
    Ok(runs)
}

pub fn profile(
    duration: Duration,
    function: &dyn CompiledFunction,
    context: &mut ExecutionContext,
) -> Result<Vec<KernelTime>> {
    let kernels = function.kernels();
    let runs = measure(duration, MOST_SAMPLES / kernels.len().max(1), || {
        spent_by_kernel(&traced_run(function, context)?, kernels.len()).context("a traced event names no kernel")
    })?;
    let median = |index: usize| Samples::new(runs.iter().map(|run| run[index].time)).percentile(50);
    let medians: Vec<f64> = (0..kernels.len()).map(median).collect();
    let total = medians.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let is_full = function.bundle().sizes.iter().zip(context.sizes()).all(|(size, &value)| value == size.high);
    let time = |((kernel, first), median_us): ((&KernelInfo, &Spent), f64)| KernelTime {
        kernel: kernel.clone(),
        calls: first.calls,
        median_us,
        share: median_us / total,
        is_full,
    };
    Ok(kernels.iter().zip(&runs[0]).zip(medians).map(time).collect())
}

pub fn traced_run(function: &dyn CompiledFunction, context: &mut ExecutionContext) -> Result<TraceContext> {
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

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
