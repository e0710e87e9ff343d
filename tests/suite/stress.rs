//! Many threads against one host manager, while networks come and go and a device fails some of its runs.
//!
//! The seeds fix what each thread asks for. Which requests are refused depends on the order of the threads, so every
//! answer is checked against those that are right for its request, and the totals against the counters.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use castnet::runtime::{Callback, Completion, CpuBackend, CpuDevice, Deployment, DeviceId, DeviceManager};
use castnet::runtime::{
    ExecutionContext, HostManager, Limits, NetworkOptions, PartLayers, RunId, RuntimeError, Source,
};
use castnet::{ElementType, Module, Tensor, TensorType};
use fastrand::Rng;

const THREADS: u32 = 8;
const REQUESTS: u32 = 100_000;
const WAITING: usize = 64;
/// Those with odd numbers are cut in two. The first `PERMANENT` are never removed.
const NETWORKS: i32 = 8;
const PERMANENT: i32 = 2;
const FAULT: &str = "the device failed this run";

/// A device that fails every thirteenth run.
struct Flaky {
    device: CpuDevice,
    runs: AtomicU64,
    faults: AtomicU64,
}

impl DeviceManager for Flaky {
    fn add(&self, functions: Vec<Deployment>) -> Result<(), RuntimeError> {
        self.device.add(functions)
    }

    fn evict(&self, name: &str) -> Result<(), RuntimeError> {
        self.device.evict(name)
    }

    fn run(&self, name: &str, context: ExecutionContext, done: Callback) -> RunId {
        if !self.runs.fetch_add(1, Relaxed).is_multiple_of(13) {
            return self.device.run(name, context, done);
        }
        self.faults.fetch_add(1, Relaxed);
        let fail = |ended: Completion| {
            done(Completion::new(ended.id, Err(RuntimeError::Backend(FAULT.into())), ended.context))
        };
        self.device.run(name, context, Box::new(fail))
    }

    fn stop(&self) {
        self.device.stop();
    }

    fn maximum_memory(&self) -> u64 {
        self.device.maximum_memory()
    }

    fn available_memory(&self) -> u64 {
        self.device.available_memory()
    }
}

/// Network `k` computes `y = 8 * x + [k, -k]`, so no two requests have the same output.
fn add(host: &HostManager, k: i32) -> Result<(), RuntimeError> {
    let mut module = Module::new();
    let mut f = module.function("main");
    let x = f.input("x", TensorType::new(ElementType::I32, [1]))?;
    f.set_layer("scale");
    let scaled = f.mul(x, f.scalar(ElementType::I32, i64::from(NETWORKS))?)?;
    f.set_layer("shift");
    f.output("y", f.add(scaled, f.constant(Tensor::vector(&[k, -k]))?)?)?;
    f.finish()?;

    let devices = [k / 2, k / 2 + 1].map(|device| DeviceId(device as usize % 3));
    let cut = [PartLayers::new(["scale"]).on(devices[0]), PartLayers::new(["shift"]).on(devices[1])];
    let source = if k % 2 == 0 { Source::Module(&module) } else { Source::Cut(&module, &module.functions()[0], &cut) };
    host.add_network(&k.to_string(), source, NetworkOptions::default().saturate())
}

/// What the threads saw.
#[derive(Debug, Default)]
struct Tally {
    done: AtomicU64,
    faults: AtomicU64,
    incomplete: AtomicU64,
    refused: AtomicU64,
    removals: AtomicU64,
}

/// Removes a network if it is there and idle, and adds it if it is not there.
fn churn(host: &HostManager, k: i32, tally: &Tally) {
    match host.remove_network(&k.to_string()) {
        Ok(()) => _ = tally.removals.fetch_add(1, Relaxed),
        Err(RuntimeError::Busy(_)) => {}
        Err(RuntimeError::NotFound(_)) => match add(host, k) {
            Ok(()) | Err(RuntimeError::AlreadyExists(_)) => {}
            Err(error) => panic!("adding {k}: {error}"),
        },
        Err(error) => panic!("removing {k}: {error}"),
    }
}

struct Request {
    id: RunId,
    network: i32,
    /// Some requests lack their input.
    x: Option<i32>,
    wait: Box<dyn FnOnce() -> Completion>,
}

impl Request {
    fn send(host: &HostManager, x: i32, rng: &mut Rng) -> Self {
        let network = if rng.u8(..8) == 0 { rng.i32(PERMANENT..NETWORKS) } else { rng.i32(0..PERMANENT) };
        let x = (rng.u8(..100) > 0).then_some(x);
        let mut context = ExecutionContext::default();
        if let Some(x) = x {
            context.bindings_mut().insert("x", Tensor::vector(&[x])).unwrap();
        }
        let name = network.to_string();
        let priority = rng.u64(..4);
        if rng.bool() {
            let ticket = host.run(&name, context, priority);
            return Self { id: ticket.id(), network, x, wait: Box::new(|| ticket.wait()) };
        }
        let (sender, receiver) = mpsc::channel();
        let id = host.run_then(&name, context, priority, move |completion| sender.send(completion).unwrap());
        Self { id, network, x, wait: Box::new(move || receiver.recv().expect("the callback is called")) }
    }

    fn check(self, tally: &Tally) -> RunId {
        let Completion { id, result, context, .. } = (self.wait)();
        let k = self.network;
        assert_eq!(id, self.id);
        assert_eq!(context.bindings().get("x"), self.x.map(|x| Tensor::vector(&[x])).as_ref());
        let outcome = match (result, self.x) {
            (Ok(()), Some(x)) => {
                assert_eq!(context.bindings().get("y"), Some(&Tensor::vector(&[NETWORKS * x + k, NETWORKS * x - k])));
                &tally.done
            }
            (Err(RuntimeError::Backend(error)), _) if error.to_string() == FAULT => &tally.faults,
            (Err(RuntimeError::MissingInput(name)), None) if name == "x" => &tally.incomplete,
            (Err(RuntimeError::NotFound(name)), _) if k >= PERMANENT && name == k.to_string() => &tally.refused,
            (Err(RuntimeError::QueueFull(WAITING)), _) => &tally.refused,
            (result, x) => panic!("network {k} gave {result:?} for {x:?}"),
        };
        outcome.fetch_add(1, Relaxed);
        id
    }
}

/// Sends one thread's share of the requests in bursts, and returns the id of each completion.
fn client(host: &HostManager, number: u32, tally: &Tally) -> Vec<RunId> {
    let mut rng = Rng::with_seed(number.into());
    let mut ids = Vec::new();
    let mut inputs = (number as i32..REQUESTS as i32).step_by(THREADS as usize);
    while inputs.len() > 0 {
        let burst: Vec<_> = inputs.by_ref().take(rng.usize(1..=16)).map(|x| Request::send(host, x, &mut rng)).collect();
        if rng.u8(..16) == 0 {
            churn(host, rng.i32(PERMANENT..NETWORKS), tally);
        }
        ids.extend(burst.into_iter().map(|request| request.check(tally)));
    }
    ids
}

#[test]
fn every_request_completes_once_with_the_right_answer() {
    let device = || CpuDevice::new(1 << 20).unwrap();
    let flaky = Arc::new(Flaky { device: device(), runs: 0.into(), faults: 0.into() });
    let mut limits = Limits::default();
    limits.active = NonZeroUsize::new(8).unwrap();
    limits.waiting = WAITING;
    let backend = Arc::new(CpuBackend::host().unwrap());
    let host = &HostManager::new(backend, vec![Arc::new(device()), flaky.clone(), Arc::new(device())], limits);
    let empty = host.counters().device_memory;
    let tally = &Tally::default();
    (0..NETWORKS).for_each(|k| add(host, k).unwrap());
    assert!(host.counters().device_memory.iter().all(|memory| memory.available < memory.maximum));
    assert_eq!(host.dag("1").unwrap().parts.len(), 2);

    let ids: HashSet<RunId> = thread::scope(|scope| {
        let clients: Vec<_> = (0..THREADS).map(|number| scope.spawn(move || client(host, number, tally))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    assert_eq!(ids.len(), REQUESTS as usize);

    let Tally { done, faults, incomplete, refused, removals } = tally;
    let [done, faults, incomplete, refused, removals] =
        [done, faults, incomplete, refused, removals].map(|count| count.load(Relaxed));
    assert!(done > u64::from(REQUESTS) * 2 / 3 && faults > 0 && incomplete > 0 && removals >= 20, "{tally:?}");
    assert_eq!(faults, flaky.faults.load(Relaxed));

    host.networks().iter().for_each(|name| host.remove_network(name).unwrap());
    let counters = host.counters();
    assert_eq!((counters.done, counters.failed, counters.refused), (done, faults + incomplete, refused));
    assert_eq!((counters.active, counters.queue_depth, counters.device_memory), (0, 0, empty));
}
