//! The thread pool, called as compiled code calls it.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use castnet_runtime_stub::ThreadPool;

fn parallel_for<F: Fn(usize, Range<usize>) + Sync>(pool: &ThreadPool, count: usize, mut body: F) {
    unsafe extern "C" fn task<F: Fn(usize, Range<usize>)>(body: *mut c_void, thread: usize, begin: usize, end: usize) {
        // SAFETY: the argument is the closure below.
        (unsafe { &*body.cast::<F>() })(thread, begin..end);
    }
    let abi = pool.as_abi();
    // SAFETY: the pool and the closure outlive the call, and the closure is `Sync`.
    unsafe { (abi.parallel_for)(abi.context, task::<F>, (&raw mut body).cast(), count) };
}

/// Checks that each item is done once before the call returns, and that overlapping calls differ in their thread.
fn check_coverage(pool: &ThreadPool, count: usize) {
    let visits: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
    let working: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    parallel_for(pool, count, |thread, items| {
        assert!(!items.is_empty() && !working[thread].swap(true, SeqCst));
        for item in items {
            visits[item].fetch_add(1, Relaxed);
        }
        working[thread].store(false, SeqCst);
    });
    assert!(visits.iter().all(|visits| visits.load(Relaxed) == 1));
}

#[test]
fn every_item_is_done_once() {
    for threads in [0, 1, 2, 3, 8] {
        let pool = ThreadPool::new(threads).unwrap();
        for round in 0..20_000 {
            check_coverage(&pool, round % 131);
        }
    }
}

#[test]
fn callers_may_share_a_pool() {
    let pool = ThreadPool::new(3).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..10_000).for_each(|round| check_coverage(&pool, round % 67)));
        }
    });
}

#[test]
fn workers_wake_and_start_on_their_own_shares() {
    let pool = ThreadPool::new(3).unwrap();
    for pause in [0, 20, 0, 20] {
        thread::sleep(Duration::from_millis(pause));
        let everyone = Barrier::new(3);
        let starts = Mutex::new([None; 3]);
        parallel_for(&pool, 300, |thread, items| {
            let is_first = *starts.lock().unwrap()[thread].get_or_insert(items.start) == items.start;
            if is_first {
                everyone.wait();
            }
        });
        assert_eq!(starts.into_inner().unwrap(), [Some(0), Some(100), Some(200)]);
    }
}

#[test]
fn the_items_of_a_stalled_thread_are_taken_over() {
    let pool = ThreadPool::new(2).unwrap();
    let done = AtomicUsize::new(0);
    parallel_for(&pool, 100, |thread, items| {
        done.fetch_add(items.len(), SeqCst);
        assert!(items.len() < 50);
        while thread == 0 && done.load(SeqCst) < 100 {
            thread::yield_now();
        }
    });
    assert_eq!(done.into_inner(), 100);
}

#[test]
fn a_count_may_exceed_32_bits() {
    let count = (1 << 33) + 5;
    let ranges = Mutex::new(Vec::new());
    parallel_for(&ThreadPool::new(3).unwrap(), count, |_, items| ranges.lock().unwrap().push(items));
    let mut ranges = ranges.into_inner().unwrap();
    ranges.sort_by_key(|items| items.start);
    assert_eq!(ranges.iter().try_fold(0, |end, items| (items.start == end).then_some(items.end)), Some(count));
}
