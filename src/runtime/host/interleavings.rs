//! Small races on real devices, each in many orders of its threads. Shuttle picks the orders, and reports a deadlock.
//!
//! The runtime catches a panic in a callback or a function, so those only record, and the test's own threads assert.

use std::num::NonZeroUsize;
use std::sync::Arc;

use castnet_runtime_stub::RuntimeBundle;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use super::{HostManager, Limits, NetworkOptions, Source};
use crate::graph::{Function, Module};
use crate::runtime::sync::{Mutex, lock, thread};
use crate::runtime::{Backend, CompiledFunction, Completion, CpuDevice, DeviceManager, ExecutionContext};
use crate::runtime::{InterpreterBackend, PartLayers, Result, RuntimeError};
use crate::{ElementType, Tensor, TensorType};

const ORDERS: usize = 500;
const MEMORY: u64 = 1000;

fn explore(race: fn()) {
    let mut config = Config::new();
    config.stack_size = 1 << 18;
    Runner::new(RandomScheduler::new_from_seed(1, ORDERS), config.clone()).run(race);
    Runner::new(PctScheduler::new_from_seed(2, 3, ORDERS), config).run(race);
}

/// A backend whose every function adds 1 to its input, and fails if that is 0.
#[derive(Clone, Default)]
struct Mock {
    /// The input of each run, as it starts and again as it ends.
    log: Arc<Mutex<Vec<i32>>>,
}

struct Increment(Mock, RuntimeBundle);

impl Backend for Mock {
    fn name(&self) -> &str {
        "mock"
    }

    fn compile(&self, module: &Module, function: &Function) -> Result<Arc<dyn CompiledFunction>> {
        let mut bundle = InterpreterBackend.compile(module, function)?.bundle().clone();
        bundle.weights_size = 100;
        Ok(Arc::new(Increment(self.clone(), bundle)))
    }
}

impl CompiledFunction for Increment {
    fn name(&self) -> &str {
        "increment"
    }

    fn backend_name(&self) -> &str {
        self.0.name()
    }

    fn bundle(&self) -> &RuntimeBundle {
        &self.1
    }

    fn execute(&self, context: &mut ExecutionContext) -> Result<()> {
        // A part that is started without its input shows in the log too.
        let x = context.read(&self.1.inputs()[0]).map_or(i32::MIN, |x| value(&x));
        for _ in ["start", "end"] {
            lock(&self.0.log).push(x);
        }
        if x == 0 {
            return Err(RuntimeError::Backend("zero".into()));
        }
        context.write(&self.1.outputs()[0], Tensor::vector(&[x + 1]))
    }
}

fn value(tensor: &Tensor) -> i32 {
    tensor.as_slice().unwrap()[0]
}

/// A host manager with two devices, and a network "net" of this many parts in a row.
fn host(mock: &Mock, active: usize, parts: usize) -> Arc<HostManager> {
    let device = || Arc::new(CpuDevice::new(MEMORY).unwrap()) as Arc<dyn DeviceManager>;
    let limits = Limits { active: NonZeroUsize::new(active).unwrap(), waiting: 2 };
    let host = HostManager::new(Arc::new(mock.clone()), vec![device(), device()], limits);
    add(&host, parts).unwrap();
    Arc::new(host)
}

fn add(host: &HostManager, parts: usize) -> Result<()> {
    let mut module = Module::new();
    let layers = &["first", "second"][..parts];
    let mut f = module.function("main");
    let mut x = f.input("x", TensorType::new(ElementType::I32, [1]))?;
    for layer in layers {
        f.set_layer(layer);
        x = f.add(x, x)?;
    }
    f.output("y", x)?;
    f.finish()?;
    let cut: Vec<_> = layers.iter().map(|&layer| PartLayers::new([layer])).collect();
    let source = if parts == 1 { Source::Module(&module) } else { Source::Cut(&module, &module.functions()[0], &cut) };
    host.add_network("net", source, NetworkOptions::default().saturate())
}

fn input(x: i32) -> ExecutionContext {
    let mut context = ExecutionContext::default();
    context.bindings_mut().insert("x", Tensor::vector(&[x])).unwrap();
    context
}

fn output(Completion { result, context, .. }: Completion) -> Result<i32> {
    assert!(context.bindings().get("x").is_some(), "the context comes back");
    assert_eq!(context.bindings().get("y").is_some(), result.is_ok());
    result.map(|()| value(context.bindings().get("y").unwrap()))
}

fn spawn<T: Send + 'static>(
    host: &Arc<HostManager>,
    work: impl FnOnce(&HostManager) -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let host = host.clone();
    thread::spawn(move || work(&host))
}

fn request(host: &Arc<HostManager>, x: i32) -> thread::JoinHandle<Result<i32>> {
    spawn(host, move |host| output(host.run("net", input(x), x.unsigned_abs().into()).wait()))
}

/// Once nothing is in flight: the counters say `[done, failed, refused]`, and removing the network frees all memory.
fn assert_settled(host: &HostManager, expected: [usize; 3]) {
    host.networks().iter().for_each(|name| host.remove_network(name).unwrap());
    let counters = host.counters();
    assert_eq!([counters.done, counters.failed, counters.refused], expected.map(|count| count as u64));
    assert_eq!((counters.active, counters.queue_depth), (0, 0));
    assert!(counters.device_memory.iter().all(|memory| memory.available == MEMORY), "{counters:?}");
}

#[test]
fn with_one_active_request_the_others_wait_their_turn_or_are_refused() {
    explore(|| {
        let mock = Mock::default();
        let mut done = 0;
        let host = host(&mock, 1, 1);
        for (x, request) in [1, 2, 3, 4].map(|x| (x, request(&host, x))) {
            match request.join().unwrap() {
                Ok(y) if y == x + 1 => done += 1,
                Err(RuntimeError::QueueFull(2)) => {}
                other => panic!("{other:?} for {x}"),
            }
        }
        let log = lock(&mock.log).clone();
        assert!(done >= 3 && log.len() == 2 * done, "{log:?}");
        assert!(log.chunks(2).all(|run| run[0] == run[1]), "runs overlap: {log:?}");
        assert_settled(&host, [done, 0, 4 - done]);
    });
}

#[test]
fn a_removal_harms_neither_a_run_nor_the_next_network_of_that_name() {
    explore(|| {
        let host = host(&Mock::default(), 2, 1);
        let run = request(&host, 1);
        let removal = spawn(&host, |host| host.remove_network("net"));
        let addition = spawn(&host, |host| add(host, 2));
        let run = run.join().unwrap();
        let removal = removal.join().unwrap();
        let addition = addition.join().unwrap();
        let has_run = match (&run, &removal, &addition) {
            (Ok(2), Err(RuntimeError::Busy(_)), Err(RuntimeError::AlreadyExists(_))) => true,
            (Ok(2), Ok(()), _) | (Ok(3), Ok(()), Ok(())) => true,
            (Err(RuntimeError::NotFound(_)), Ok(()), _) => false,
            other => panic!("{other:?}"),
        };
        // A refusal must come from the host manager, which names the network, and not from a device's leftover part.
        if let Err(error) = addition {
            assert!(matches!(&error, RuntimeError::AlreadyExists(name) if name == "net"), "{error}");
            assert_eq!(add(&host, 2).is_ok(), removal.is_ok());
        }
        assert_eq!(request(&host, 1).join().unwrap().unwrap(), if removal.is_ok() { 3 } else { 2 });
        assert_settled(&host, [1 + usize::from(has_run), 0, usize::from(!has_run)]);
    });
}

#[test]
fn a_shutdown_finishes_what_it_has_accepted_and_refuses_the_rest() {
    explore(|| {
        let host = host(&Mock::default(), 1, 2);
        let completions = Arc::new(Mutex::new(Vec::new()));
        let submitters = [1, 2, 3].map(|x| {
            let completions = completions.clone();
            spawn(&host, move |host| host.run_then("net", input(x), 0, move |end| lock(&completions).push((x, end))))
        });
        host.shutdown();
        let done = lock(&completions).iter().filter(|(_, completion)| completion.result.is_ok()).count();
        submitters.into_iter().for_each(|submitter| _ = submitter.join().unwrap());

        let completions = std::mem::take(&mut *lock(&completions));
        assert_eq!(completions.len(), 3);
        for (x, completion) in completions {
            match output(completion) {
                Ok(y) => assert_eq!(y, x + 2),
                Err(error) => assert!(matches!(error, RuntimeError::ShutDown), "{error}"),
            }
        }
        assert_settled(&host, [done, 0, 3 - done]);
    });
}

#[test]
fn a_failure_in_either_part_ends_that_request_and_no_other() {
    explore(|| {
        let mock = Mock::default();
        let host = host(&mock, 2, 2);
        let [in_first, in_second, sound] = [0, -1, 5].map(|x| request(&host, x)).map(|run| run.join().unwrap());
        assert_eq!([in_first, in_second].map(|failure| failure.unwrap_err().to_string()), ["zero", "zero"]);
        assert_eq!(sound.unwrap(), 7);
        let mut log = lock(&mock.log).clone();
        log.sort_unstable();
        assert_eq!(log, [-1, -1, 0, 0, 0, 0, 5, 5, 6, 6], "each part runs once, and none after a failure");
        assert_settled(&host, [1, 2, 0]);
    });
}
