//! The host manager.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::{io, thread};

use castnet::runtime::*;
use castnet::{Module, Tensor};

use super::fixtures::*;
use super::mocks::Manual;
use crate::support::{floats, module};

/// A host manager that has `double` as `net`, and runs one request at a time.
fn serial(waiting: usize) -> (HostManager, Arc<Manual>) {
    let mut limits = Limits::default();
    limits.active = NonZeroUsize::MIN;
    limits.waiting = waiting;
    let (host, [device]) = Manual::host(limits);
    add(&host, "net", &double()).unwrap();
    (host, device)
}

#[test]
fn any_thread_may_add_run_and_remove() {
    for backend in backends() {
        let host = &cpu_host(backend, &[1 << 20; 2]);
        thread::scope(|scope| {
            for name in ["a", "b", "c", "d"] {
                scope.spawn(move || {
                    add(host, name, &double()).unwrap();
                    assert_eq!(bound(&finish(host.run(name, request(2.0), 0)), "y0"), pair(4.0));
                    host.remove_network(name).unwrap();
                });
            }
        });
        assert!(is_empty(host));
    }
}

#[test]
fn a_failed_add_leaves_nothing_behind() {
    let host = cpu_host(Arc::new(InterpreterBackend), &[20_000]);
    assert_fails!(add(&host, "net", &Module::new()), NameNeeded(_));
    assert_fails!(add(&host, "net", &dense(2)), OutOfMemory { .. });
    assert_fails!(add_cut(&host, &dense(2), &[&["dense0"], &["dense1"]]), OutOfMemory { .. });
    assert!(is_empty(&host));
    add(&host, "net", &dense(1)).unwrap();
    assert_fails!(add(&host, "net", &double()), AlreadyExists(_));
    assert_eq!(host.networks(), ["net"]);
}

#[test]
fn requests_start_by_priority_and_one_too_many_is_refused_at_once() {
    let (host, device) = serial(3);
    let tickets = [5, 2, 1, 2].map(|priority| host.run("net", request(1.0), priority));
    let refused = host.run("net", request(7.0), 0).wait();
    for next in [0, 2, 1, 3] {
        assert!(!tickets[next].is_ready() && device.held() == 1);
        device.perform();
        assert!(tickets[next].is_ready());
    }
    assert_fails!(refused.result, QueueFull(3));
    assert_eq!(bound(&refused.context, "x0"), pair(7.0));
}

#[test]
fn a_ticket_can_be_awaited() {
    struct Bell(Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (host, device) = serial(0);
    let (sender, rings) = channel();
    let waker = Waker::from(Arc::new(Bell(sender)));
    let mut ticket = pin!(host.run("net", request(1.0), 0));
    let before = ticket.as_mut().poll(&mut Context::from_waker(&waker));
    device.perform();
    assert!(before.is_pending() && rings.try_iter().count() == 1);
    let Poll::Ready(completion) = ticket.as_mut().poll(&mut Context::from_waker(&waker)) else { panic!() };
    assert_eq!((completion.id, bound(&completion.context, "y0")), (ticket.id(), pair(2.0)));
}

#[test]
fn no_lock_is_held_during_a_callback() {
    let host = Arc::new(cpu_host(Arc::new(InterpreterBackend), &[1000]));
    let (sender, receiver) = channel();
    add(&host, "net", &double()).unwrap();
    let inner = host.clone();
    host.run_then("net", request(1.0), 0, move |_| {
        inner.remove_network("net").unwrap();
        add(&inner, "next", &double()).unwrap();
        sender.send(inner.run("next", request(3.0), 0)).unwrap();
    });
    assert_eq!(bound(&finish(receiver.recv().unwrap()), "y0"), pair(6.0));
}

#[test]
fn a_callback_that_panics_harms_no_other_request() {
    let (host, device) = serial(1);
    host.run_then("net", request(1.0), 0, |_| panic!("accepted"));
    let ticket = host.run("net", request(2.0), 0);
    host.run_then("net", request(3.0), 0, |_| panic!("refused"));
    (0..2).for_each(|_| device.perform());
    assert_eq!(bound(&finish(ticket), "y0"), pair(4.0));
}

#[test]
fn a_network_with_requests_is_busy() {
    let (host, device) = serial(0);
    drop(host.run("net", request(1.0), 0));
    let early = host.remove_network("net");
    device.perform();
    assert_fails!(early, Busy(_));
    host.remove_network("net").unwrap();
    assert_fails!(host.remove_network("net"), NotFound(_));
    assert_fails!(host.run("net", request(1.0), 0).wait().result, NotFound(_));
}

#[test]
fn shutdown_refuses_new_work_and_finishes_the_rest() {
    let (host, device) = serial(1);
    let tickets = [1.0, 2.0].map(|value| host.run("net", request(value), 0));
    thread::scope(|scope| {
        let closer = scope.spawn(|| {
            host.shutdown();
            tickets.iter().all(Ticket::is_ready)
        });
        while !matches!(host.run("net", request(0.0), 0).wait().result, Err(RuntimeError::ShutDown)) {
            thread::yield_now();
        }
        (0..2).for_each(|_| device.perform());
        assert!(closer.join().unwrap());
    });
    assert_eq!(tickets.map(|ticket| bound(&finish(ticket), "y0")), [pair(2.0), pair(4.0)]);
    assert_fails!(add(&host, "late", &double()), ShutDown);
}

#[test]
fn a_callback_may_shut_down_or_drop_the_host_manager() {
    for end in [|host: Arc<HostManager>| host.shutdown(), drop] {
        let host = Arc::new(cpu_host(Arc::new(InterpreterBackend), &[1000; 2]));
        let gate = Arc::new(Barrier::new(2));
        add(&host, "net", &double()).unwrap();
        let last = host.clone();
        let held = gate.clone();
        host.run_then("net", request(1.0), 0, move |_| {
            held.wait();
            end(last);
        });
        let tickets: Vec<_> = (0..60).map(|_| host.run("net", request(2.0), 0)).collect();
        drop(host);
        gate.wait();
        assert!(tickets.into_iter().all(|ticket| bound(&finish(ticket), "y0") == pair(4.0)));
    }
}

#[test]
fn a_long_chain_of_requests_on_an_inline_device_does_not_overflow_the_stack() {
    fn chain(host: Arc<HostManager>, name: &'static str, left: u32) {
        if left > 0 {
            host.clone().run_then(name, request(1.0), 0, move |_| chain(host, name, left - 1));
        }
    }
    let host = Arc::new(inline_host(Arc::new(InterpreterBackend)));
    add(&host, "net", &double()).unwrap();
    ["net", "unknown"].into_iter().for_each(|name| chain(host.clone(), name, 30_000));
    assert_eq!([host.counters().done, host.counters().refused], [30_000; 2]);
}

#[test]
fn a_run_that_a_device_drops_or_panics_on_still_completes() {
    let (host, device) = serial(1);
    let tickets = [(); 2].map(|()| host.run("net", request(1.0), 0));
    device.break_down();
    drop(device.take());
    tickets.into_iter().for_each(|ticket| assert_fails!(ticket.wait().result, Lost));
    assert_eq!((host.counters().failed, host.counters().active), (2, 0));
}

#[test]
fn a_device_that_panics_does_not_keep_a_network_on_the_others() {
    let (host, [broken, sound]) = Manual::host(Limits::default());
    for name in ["removed", "dropped"] {
        host.add_network(name, Source::Module(&double()), NetworkOptions::default().saturate()).unwrap();
    }
    broken.break_down();
    assert_fails!(host.remove_network("removed"), Panicked(_));
    assert_fails!(add(&host, "removed", &double()), Panicked(_));
    drop(host);
    ["removed#0", "dropped#0"].into_iter().for_each(|name| assert_fails!(sound.evict(name), NotFound(_)));
}

#[test]
fn saturating_copies_a_network_to_the_devices_that_have_room() {
    let host = cpu_host(Arc::new(InterpreterBackend), &[20_000, 100, 20_000]);
    host.add_network("net", Source::Module(&dense(1)), NetworkOptions::default().saturate()).unwrap();
    assert_eq!(host.dag("net").unwrap().parts[0].devices, [DeviceId(0), DeviceId(2)]);
    host.remove_network("net").unwrap();
    assert!(is_empty(&host));
}

#[test]
fn a_run_goes_to_the_copy_with_the_least_work_unless_it_is_pinned() {
    let (host, [a, b]) = Manual::host(Limits::default());
    host.add_network("net", Source::Module(&double()), NetworkOptions::default().saturate()).unwrap();
    let pinned = |device| {
        let mut context = request(1.0);
        context.pin(DeviceId(device)).unwrap();
        context
    };
    let held = [pinned(0), pinned(0), request(1.0), request(1.0), pinned(1)].map(|context| {
        drop(host.run("net", context, 0));
        [a.held(), b.held()]
    });
    [a, b].iter().for_each(|device| (0..device.held()).for_each(|_| device.perform()));
    assert_eq!(held, [[1, 0], [2, 0], [2, 1], [2, 2], [2, 3]]);
    assert_fails!(host.run("net", pinned(2), 0).wait().result, WrongDevice(DeviceId(2)));
}

/// `y0 = x0 * x1`, where `x1` is static.
fn deferred() -> Module {
    let mut module = module(&[floats(&[2]), floats(&[2])], |f, x| Ok(vec![f.mul(x[0], x[1])?]));
    module.mark_static(module.functions()[0].inputs()[1]);
    module
}

#[test]
fn deferred_weights_are_read_once_after_the_code_is_loaded() {
    for backend in backends() {
        let host = cpu_host(backend, &[1 << 20]);
        let reader = std::iter::once_with(|| {
            assert!(!is_empty(&host));
            Ok(("x1".to_owned(), pair(3.0)))
        });
        let options = NetworkOptions::default().deferred_weights(reader);
        host.add_network("net", Source::Module(&deferred()), options).unwrap();
        assert!(host.dag("net").unwrap().io.iter().map(|symbol| &symbol.name).eq(["x0", "y0"]));
        for value in [1.0, 2.0] {
            assert_eq!(bound(&finish(host.run("net", request(value), 0)), "y0"), pair(3.0 * value));
        }
    }
}

#[test]
fn a_deferred_weight_that_is_unknown_unfilled_repeated_or_wrong_is_an_error() {
    let host = cpu_host(Arc::new(InterpreterBackend), &[1000]);
    let weight = |name: &str| Ok((name.to_owned(), pair(1.0)));
    let add = |weights: Vec<_>| {
        host.add_network("net", Source::Module(&deferred()), NetworkOptions::default().deferred_weights(weights))
    };
    assert_fails!(add(vec![]), MissingWeight(name) if name == "x1");
    assert_fails!(add(vec![weight("x0")]), UnknownPlaceholder(_));
    assert_fails!(add(vec![weight("x1"), weight("x1")]), AlreadyExists(name) if name == "x1");
    assert_fails!(add(vec![Ok(("x1".to_owned(), Tensor::vector(&[1u8])))]), WrongType { .. });
    assert_fails!(add(vec![Err(io::Error::other("unreadable"))]), Io(_));
    assert!(is_empty(&host));
}

#[test]
fn counters_follow_the_requests() {
    let (host, device) = serial(2);
    let [_, failed, ..] = [(); 4].map(|()| host.run("net", request(1.0), 0));
    let before = host.counters();
    device.perform();
    device.fail("on purpose");
    device.perform();
    let after = host.counters();
    let numbers = |c: &Counters| (c.done, c.failed, c.refused, c.active, c.queue_depth);
    assert_eq!([numbers(&before), numbers(&after)], [(0, 0, 1, 1, 2), (2, 1, 1, 0, 0)]);
    assert!(before.total_latency.is_zero() && !after.max_latency.is_zero() && after.max_latency <= after.total_latency);
    assert_eq!(bound(&failed.wait().context, "x0"), pair(1.0));
}
