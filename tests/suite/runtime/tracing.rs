//! Trace events, and their file.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use castnet::runtime::{EventKind::*, *};
use castnet::{CompileOptions, Target};
use serde_json::{Value, json};

use super::allocations::allocations;
use super::fixtures::*;
use crate::support::{jit, noise};

const DEBUG: TraceLevel = TraceLevel::DEBUG;

fn traced(mut context: ExecutionContext, levels: TraceLevel) -> ExecutionContext {
    assert!(context.set_trace(Some(TraceContext::new(levels))).is_none());
    context
}

fn names(trace: &TraceContext) -> Vec<String> {
    trace.events().into_iter().map(|event| event.name).collect()
}

#[test]
fn events_cost_nothing_without_a_trace_context_or_their_level() {
    for context in [given(&[]), traced(given(&[]), TraceLevel::COPY)] {
        let count = allocations(|| {
            let _scope = context.scoped_event(DEBUG, "scope").with("key", 1);
            context.event(DEBUG, Instant, "moment", &[("key", &1)]);
        });
        assert_eq!(count, 0);
    }
}

#[test]
fn a_scoped_event_ends_when_it_is_dropped_and_setting_returns_the_old_trace() {
    let mut context = traced(given(&[]), DEBUG);
    let scope = context.scoped_event(DEBUG, "scope");
    context.event(DEBUG, Instant, "moment", &[]);
    drop(scope);
    let [moment, scope] = &context.set_trace(None).unwrap().events()[..] else { panic!() };
    assert!(matches!(scope.kind, Complete(length) if (scope.time..=scope.time + length).contains(&moment.time)));
    assert!(context.trace().is_none());
}

#[test]
fn levels_are_a_mask_over_the_events_of_a_request() {
    let host = cpu_host(Arc::new(InterpreterBackend), &[u64::MAX]);
    add_cut(&host, &dense(2), &[&["dense0"], &["dense1"]]).unwrap();
    let cases: [(_, &[&str]); 5] = [
        (TraceLevel::NONE, &[]),
        (TraceLevel::REQUEST, &["net", "net"]),
        (TraceLevel::RUNTIME, &["waiting", "waiting", "main.0", "main.1"]),
        (TraceLevel::COPY, &["read inputs", "write outputs"]),
        (TraceLevel::REQUEST | DEBUG, &["net", "dispatch", "dispatch", "net"]),
    ];
    for (levels, expected) in cases {
        let context = finish(host.run("net", traced(given(&[noise(&[1, 64], 0)]), levels), 0));
        assert_eq!(names(context.trace().unwrap()), expected);
    }
}

#[test]
fn contexts_merge_with_their_threads_and_thread_names() {
    let [here, there] = [(); 2].map(|()| TraceContext::new(DEBUG));
    here.set_thread_name("first");
    here.record(TraceEvent::new(DEBUG, Instant, "a"));
    let second = thread::Builder::new().name("second".to_owned());
    let trace = there.clone();
    second.spawn(move || trace.record(TraceEvent::new(DEBUG, Instant, "b"))).unwrap().join().unwrap();
    here.merge(&there);
    assert_eq!(names(&here), ["a", "b"]);
    assert!(here.events().iter().map(|event| here.thread_names()[&event.thread].clone()).eq(["first", "second"]));
    assert!(there.events().is_empty());
}

#[test]
fn the_file_is_chromes_trace_json() {
    let trace = TraceContext::new(DEBUG);
    let mut file = Vec::new();
    let name = "a \"name\"\n";
    trace.set_thread_name("thread");
    for kind in [Begin, End, Instant, Complete(Duration::from_nanos(1500)), AsyncBegin(7), AsyncEnd(7)] {
        trace.record(TraceEvent::new(DEBUG, kind, name).with("key", 3));
    }
    trace.write_json(&mut file).unwrap();
    let file: Value = serde_json::from_slice(&file).unwrap();
    let all = file["traceEvents"].as_array().unwrap();
    assert!(all.iter().map(|event| &event["ph"]).eq(["M", "B", "E", "i", "X", "b", "e"]));
    assert_eq!([&all[0]["name"], &all[0]["args"]["name"]], ["thread_name", "thread"]);
    assert_eq!(json!([all[4]["dur"], all[5]["id"], all[6]["id"]]), json!([1.5, 7, 7]));
    for event in &all[1..] {
        assert_eq!([&event["name"], &event["cat"], &event["args"]["key"]], [name, "debug", "3"]);
        assert!(event["ts"].is_number() && event["pid"].is_number() && event["tid"] == all[0]["tid"]);
    }
}

#[test]
fn only_instrumented_code_reports_each_kernel_by_its_model_nodes() {
    for (instrument, expected) in [(true, &["dense0", "dense1", "dense2"][..]), (false, &[])] {
        let mut options = CompileOptions::new(Target::host().unwrap());
        options.instrument = instrument;
        assert_eq!(jit(&dense(3), &options).functions()[0].traced_entry.is_some(), instrument);
        let mut context = traced(given(&[noise(&[1, 64], 0)]), TraceLevel::ALL);
        compiled(&CpuBackend::new(options), &dense(3)).execute(&mut context).unwrap();
        let trace = context.trace().unwrap();
        assert_eq!(names(trace), expected);
        assert!(trace.events().iter().all(|e| e.level == TraceLevel::OPERATOR && matches!(e.kind, Complete(_))));
    }
}
