//! What the runtime itself costs: allocations and added time on the digit classifier, and the gain from a second device
//! on the given model. The two sides of each comparison take turns, so that a change in the machine's load meets both.
//!
//! ```text
//! cargo bench --bench runtime -- MODEL.onnx
//! ```

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use castnet::runtime::{Backend, Bindings, CompiledFunction, CpuBackend, CpuDevice, DeviceManager, ExecutionContext};
use castnet::runtime::{HostManager, Limits, NetworkOptions, Source, Ticket};
use castnet::{Dimension, ImportOptions, ModelFile};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Function = Arc<dyn CompiledFunction>;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits/digits.onnx");
const NETWORK: &str = "network";
const ROUNDS: usize = 5;
const CALLS: usize = 500;
/// Long enough for an idle device's thread to go to sleep.
const PAUSE: Duration = Duration::from_micros(500);
const ROUND_TIME: Duration = Duration::from_millis(400);
/// Enough that no device waits for its next request.
const IN_FLIGHT: usize = 8;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Compiles a model with every symbolic dimension as 1.
fn compile(path: &Path) -> Result<Function> {
    let file = ModelFile::open(path)?;
    let mut options = ImportOptions::default();
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 1 };
    for input in file.inputs() {
        options.shapes.extend(input.shape.iter().map(|shape| (input.name.clone(), shape.iter().map(size).collect())));
    }
    let module = file.import(&options)?;
    Ok(CpuBackend::host()?.compile(&module, &module.functions()[0])?)
}

fn zeros(function: &Function) -> Result<ExecutionContext> {
    let mut bindings = Bindings::for_symbols(function.bundle().io());
    bindings.allocate_all()?;
    Ok(ExecutionContext::new(bindings))
}

/// A host manager with a copy of `function` on each of its devices.
fn host(function: &Function, devices: usize) -> Result<HostManager> {
    let device = |_| Ok(Arc::new(CpuDevice::new(u64::MAX)?) as Arc<dyn DeviceManager>);
    let devices = (0..devices).map(device).collect::<Result<_>>()?;
    let host = HostManager::new(Arc::new(CpuBackend::host()?), devices, Limits::default());
    host.add_network(NETWORK, Source::Compiled(function.clone()), NetworkOptions::default().saturate())?;
    Ok(host)
}

fn wait(ticket: Ticket) -> Result<ExecutionContext> {
    let completion = ticket.wait();
    completion.result?;
    Ok(completion.context)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn warm_allocations(function: &Function) -> Result<usize> {
    let mut context = zeros(function)?;
    function.execute(&mut context)?;
    let before = ALLOCATIONS.get();
    (0..CALLS).try_for_each(|_| function.execute(&mut context))?;
    Ok(ALLOCATIONS.get() - before)
}

/// The median microseconds of a direct call, and of a request to a device's thread, each after a pause.
fn latencies(function: &Function, pause: Duration) -> Result<[f64; 2]> {
    let host = host(function, 1)?;
    let mut context = zeros(function)?;
    let mut direct = Vec::new();
    let mut hosted = Vec::new();
    for _ in 0..ROUNDS {
        for _ in 0..CALLS {
            std::thread::sleep(pause);
            let start = Instant::now();
            function.execute(&mut context)?;
            direct.push(start.elapsed().as_secs_f64() * 1e6);
        }
        for _ in 0..CALLS {
            std::thread::sleep(pause);
            let start = Instant::now();
            context = wait(host.run(NETWORK, context, 0))?;
            hosted.push(start.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok([direct, hosted].map(median))
}

/// Requests a second.
fn throughput(host: &HostManager, function: &Function) -> Result<f64> {
    let contexts = (0..IN_FLIGHT).map(|_| zeros(function)).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    let mut done = 0.0;
    let mut tickets: VecDeque<_> = contexts.into_iter().map(|context| host.run(NETWORK, context, 0)).collect();
    while let Some(ticket) = tickets.pop_front() {
        let context = wait(ticket)?;
        done += 1.0;
        if start.elapsed() < ROUND_TIME {
            tickets.push_back(host.run(NETWORK, context, 0));
        }
    }
    Ok(done / start.elapsed().as_secs_f64())
}

/// The median requests a second on one device, and on two.
fn throughputs(function: &Function) -> Result<[f64; 2]> {
    let hosts = [host(function, 1)?, host(function, 2)?];
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (host, rates) in hosts.iter().zip(&mut rates) {
            rates.push(throughput(host, function)?);
        }
    }
    Ok(rates.map(median))
}

fn main() -> Result<()> {
    let digits = compile(DIGITS.as_ref())?;
    println!("allocations in {CALLS} warm calls: {}", warm_allocations(&digits)?);
    for (title, pause) in [("back to back", Duration::ZERO), ("after a pause", PAUSE)] {
        let [direct, hosted] = latencies(&digits, pause)?;
        println!("{title}: direct call {direct:.1} us, request {hosted:.1} us, {:.1} us more", hosted - direct);
    }

    // Cargo adds `--bench` to the arguments.
    let Some(path) = std::env::args_os().skip(1).find(|argument| argument != "--bench") else {
        println!("name a model to compare two devices with one");
        return Ok(());
    };
    let [one, two] = throughputs(&compile(path.as_ref())?)?;
    println!("one device {one:.1} requests/s, two devices {two:.1}: {:.2} times as many", two / one);
    Ok(())
}
