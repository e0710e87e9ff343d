//! The inline device and the CPU device.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Barrier};
use std::thread::{self, ThreadId};

use castnet::runtime::*;

use super::fixtures::*;
use super::mocks::Hooked;

fn devices() -> [Box<dyn DeviceManager>; 2] {
    [Box::new(InlineDevice::default()), Box::new(CpuDevice::new(1 << 20).unwrap())]
}

fn named(backend: &dyn Backend, names: &[&str]) -> Vec<Deployment> {
    names.iter().map(|&name| Deployment::new(name, compiled(backend, &double()))).collect()
}

/// Runs `f`. The callback sends its completion and its thread.
fn start(device: &dyn DeviceManager, value: f32) -> (RunId, Receiver<(Completion, ThreadId)>) {
    let (sender, receiver) = channel();
    let done = move |completion| sender.send((completion, thread::current().id())).unwrap();
    (device.run("f", request(value), Box::new(done)), receiver)
}

fn run(device: &dyn DeviceManager) -> Result<(), RuntimeError> {
    let (completion, _) = start(device, 1.0).1.recv().unwrap();
    assert_eq!(bound(&completion.context, "x0"), pair(1.0));
    completion.result
}

#[test]
fn functions_are_added_all_or_none_and_a_duplicate_already_exists() {
    for device in devices() {
        device.add(named(&InterpreterBackend, &["g"])).unwrap();
        let available = device.available_memory();
        for names in [["f", "g"], ["f", "f"]] {
            assert_fails!(device.add(named(&InterpreterBackend, &names)), AlreadyExists(name) if name == names[1]);
        }
        assert_fails!(run(&*device), NotFound(_));
        assert_eq!(device.available_memory(), available);
    }
}

#[test]
fn an_evicted_function_is_not_found() {
    for device in devices() {
        device.add(named(&InterpreterBackend, &["f"])).unwrap();
        device.evict("f").unwrap();
        assert_fails!(device.evict("f"), NotFound(_));
        assert_fails!(run(&*device), NotFound(_));
    }
}

#[test]
fn run_ids_differ_and_only_the_inline_device_uses_the_callers_thread() {
    for backend in backends() {
        for (device, is_inline) in devices().into_iter().zip([true, false]) {
            device.add(named(&*backend, &["f"])).unwrap();
            let [(first, _pending), (second, receiver)] = [1.0, 2.0].map(|value| start(&*device, value));
            let (completion, thread) = receiver.recv().unwrap();
            assert!(first != second && completion.id == second);
            assert_eq!(bound(&completion.context, "y0"), pair(4.0));
            assert_eq!(thread == thread::current().id(), is_inline);
            assert_eq!(device.maximum_memory() == u64::MAX && device.has_room_for(u64::MAX), is_inline);
        }
    }
}

#[test]
fn the_cpu_devices_limit_counts_weights_and_workspaces() {
    for backend in backends() {
        let function = compiled(&*backend, &dense(3));
        let weights = function.bundle().weights_size;
        let workspace = function.bundle().workspace_size;
        assert!(weights > 0 && workspace > 0);
        let size = weights + workspace;
        let copy = |name| Deployment::new(name, function.clone());
        let device = CpuDevice::new(2 * size - 1).unwrap();
        assert_fails!(device.add(vec![copy("a"), copy("b")]), OutOfMemory { needed, .. } if needed == 2 * size);
        device.add(vec![copy("a")]).unwrap();
        assert!(device.has_room_for(size - 1) && !device.has_room_for(size));
        device.evict("a").unwrap();
        assert_eq!([device.available_memory(), device.maximum_memory()], [2 * size - 1; 2]);
    }
}

#[test]
fn the_cpu_device_finishes_its_queue_in_order_despite_an_eviction_and_a_stop() {
    let device = CpuDevice::new(1000).unwrap();
    let gate = Arc::new(Barrier::new(2));
    let (sender, receiver) = channel();
    device.add(named(&InterpreterBackend, &["f"])).unwrap();
    let held = gate.clone();
    device.run("f", request(0.0), Box::new(move |_| _ = held.wait()));
    for value in [1.0, 2.0, 3.0] {
        let sender = sender.clone();
        device.run("f", request(value), Box::new(move |end| sender.send(bound(&end.context, "y0")).unwrap()));
    }
    device.evict("f").unwrap();
    gate.wait();
    device.stop();
    assert!(receiver.try_iter().eq([2.0, 4.0, 6.0].map(pair)));
}

#[test]
fn a_stopped_device_refuses_work() {
    for device in devices() {
        device.add(named(&InterpreterBackend, &["f"])).unwrap();
        device.stop();
        assert_fails!(run(&*device), ShutDown);
        assert_fails!(device.add(named(&InterpreterBackend, &["g"])), ShutDown);
    }
}

#[test]
fn a_function_that_panics_fails_only_its_own_run() {
    for device in devices() {
        device.add(named(&Hooked::new(|_| panic!("oh no")), &["f"])).unwrap();
        assert_fails!(run(&*device), Panicked(message) if message == "oh no");
        device.evict("f").unwrap();
        device.add(named(&InterpreterBackend, &["f"])).unwrap();
        run(&*device).unwrap();
    }
}
