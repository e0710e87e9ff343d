//! A parallel-for for kernels that last microseconds.
//!
//! A job's items are dealt into one contiguous share for each thread, so that consecutive kernels find their data in
//! the same core's cache. A thread takes shrinking chunks from the front of its own share, then from the back of the
//! others'. The caller is thread 0.
//!
//! - Items are claimed by compare-and-swap, and the caller waits for items, never for threads. A worker that is asleep
//!   or descheduled, and has claimed nothing, therefore delays nobody.
//! - A thread reads the job only while it holds items that it has not reported, and the job is replaced only when all
//!   are reported. So a claim that was delayed from one job into the next is simply a claim on the next.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, hint, io, mem, process, ptr};

use crate::abi::{Pool, Task};

/// How long an idle worker spins before it sleeps: enough to outlast the serial kernels between parallel ones.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// How often the caller polls for the last items before it offers its core, which their thread may be waiting for.
const SPINS_BEFORE_YIELDING: u32 = 2000;
/// A chunk is at least this fraction of a share, which bounds the number of calls of a task.
const FINEST_SPLIT: u32 = 32;

/// Threads that share the work of each kernel.
///
/// Any number of sessions may use one pool. While it works for one, another runs its kernel on its own thread. So
/// does a process that was forked after the pool had started, since it has none of the workers.
pub struct ThreadPool {
    shared: Arc<Shared>,
    /// Threads 1 and up.
    workers: Vec<JoinHandle<()>>,
    /// The one that has the workers, if there are any.
    process: Option<u32>,
    busy: Padded<AtomicBool>,
}

/// Keeps a value on a pair of cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

struct Shared {
    shares: Box<[Padded<Share>]>,
    progress: Padded<Progress>,
    stopping: AtomicBool,
}

#[derive(Default)]
struct Progress {
    job: UnsafeCell<Option<Job>>,
    smallest_chunk: AtomicU32,
    unreported: AtomicU32,
}

// SAFETY: the job is written only while no items exist and read only while some do, as the module's comment explains.
unsafe impl Sync for Progress {}
// SAFETY: a task is made to be called with its arguments on any thread.
unsafe impl Send for Progress {}

#[derive(Clone, Copy)]
struct Job {
    task: Task,
    arguments: *mut c_void,
    /// The task's number for the job's item 0.
    first: usize,
}

#[derive(Default)]
struct Share {
    /// The range of items that nobody has claimed: its start in the low half and its end in the high half.
    unclaimed: AtomicU64,
    owner_sleeps: AtomicBool,
}

#[derive(Clone, Copy)]
enum Side {
    Front,
    Back,
}

fn pack(range: Range<u32>) -> u64 {
    u64::from(range.end) << 32 | u64::from(range.start)
}

fn unpack(bits: u64) -> Range<u32> {
    bits as u32..(bits >> 32) as u32
}

impl Share {
    fn is_empty(&self) -> bool {
        unpack(self.unclaimed.load(SeqCst)).is_empty()
    }

    /// Takes half of what is left, from one side.
    fn claim(&self, side: Side, smallest: u32) -> Option<Range<u32>> {
        let mut claimed = 0..0;
        let take = |bits| {
            let Range { start, end } = unpack(bits);
            let count = (end - start).div_ceil(2).max(smallest).min(end - start);
            let left;
            (claimed, left) = match side {
                Side::Front => (start..start + count, start + count..end),
                Side::Back => (end - count..end, start..end - count),
            };
            (count > 0).then(|| pack(left))
        };
        self.unclaimed.fetch_update(Acquire, Relaxed, take).ok().map(|_| claimed)
    }
}

impl Shared {
    /// Does items as `thread` until none is left to claim, then reports them.
    fn work(&self, thread: usize) {
        let progress = &self.progress.0;
        let smallest = progress.smallest_chunk.load(Relaxed);
        let mut done = 0;
        for owner in (thread..self.shares.len()).chain(0..thread) {
            let side = if owner == thread { Side::Front } else { Side::Back };
            while let Some(Range { start, end }) = self.shares[owner].0.claim(side, smallest) {
                // SAFETY: the claim saw the job published, and it stays until these items are reported.
                if let Some(Job { task, arguments, first }) = unsafe { *progress.job.get() } {
                    // SAFETY: the range is this thread's alone, and no other thread has its number.
                    unsafe { task(arguments, thread, first + start as usize, first + end as usize) };
                }
                done += end - start;
            }
        }
        if done > 0 {
            progress.unreported.fetch_sub(done, Release);
        }
    }

    /// The life of a worker.
    fn serve(&self, thread: usize) {
        let share = &self.shares[thread].0;
        while !self.stopping.load(Acquire) {
            let idle_since = Instant::now();
            while !(0..64).any(|_| poll(|| !share.is_empty())) {
                if idle_since.elapsed() > SPIN_TIME {
                    // The caller fills the share and then reads the flag, so one of the two sees the other's store.
                    share.owner_sleeps.store(true, SeqCst);
                    if share.is_empty() {
                        thread::park();
                    }
                    share.owner_sleeps.store(false, Relaxed);
                    break;
                }
            }
            self.work(thread);
        }
    }
}

/// One turn of a spin loop.
fn poll(ready: impl Fn() -> bool) -> bool {
    let ready = ready();
    if !ready {
        hint::spin_loop();
    }
    ready
}

impl ThreadPool {
    /// Starts a pool in which `threads` threads work, the calling thread of each run included. Zero counts as one.
    pub fn new(threads: usize) -> io::Result<Self> {
        let mut shares = Vec::new();
        shares.try_reserve_exact(threads)?;
        shares.resize_with(threads.max(1), Padded::default);
        let shared = Shared { shares: shares.into(), progress: Padded::default(), stopping: AtomicBool::new(false) };
        let process = (threads > 1).then(process::id);
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new(), process, busy: Padded::default() };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            pool.workers
                .push(thread::Builder::new().name(format!("castnet-{thread}")).spawn(move || shared.serve(thread))?);
        }
        Ok(pool)
    }

    /// The number of threads that work, the caller included.
    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// The pool as compiled code takes it. The result is valid until the pool is moved or dropped.
    pub fn as_abi(&self) -> Pool {
        Pool { parallel_for: Self::parallel_for, context: ptr::from_ref(self).cast_mut().cast() }
    }

    unsafe extern "C" fn parallel_for(context: *mut c_void, task: Task, arguments: *mut c_void, count: usize) {
        // SAFETY: the context is the one that `as_abi` made.
        let pool = unsafe { &*context.cast::<Self>() };
        if count == 0 {
            return;
        }
        if count == 1 || pool.workers.is_empty() || pool.busy.0.swap(true, Acquire) {
            // SAFETY: this one call covers the range. Another run that is also thread 0 has another workspace.
            return unsafe { task(arguments, 0, 0, count) };
        }
        for first in (0..count).step_by(u32::MAX as usize) {
            // SAFETY: `busy` is held, and the caller vouches for the task.
            unsafe { pool.run(Job { task, arguments, first }, u32::try_from(count - first).unwrap_or(u32::MAX)) };
        }
        pool.busy.0.store(false, Release);
    }

    /// Publishes a job, works on it, and waits for its last item. The calling thread must hold `busy`.
    unsafe fn run(&self, job: Job, count: u32) {
        let Shared { shares, progress: Padded(progress), .. } = &*self.shared;
        let threads = shares.len() as u64;
        let boundary = |thread: u64| (u64::from(count) * thread).div_ceil(threads) as u32;
        // SAFETY: every item of the last job was reported, so no worker reads it.
        unsafe { *progress.job.get() = Some(job) };
        progress.smallest_chunk.store(boundary(1).div_ceil(FINEST_SPLIT), Relaxed);
        progress.unreported.store(count, Relaxed);
        for (thread, Padded(share)) in (0..).zip(shares) {
            share.unclaimed.store(pack(boundary(thread)..boundary(thread + 1)), SeqCst);
        }
        for (worker, Padded(share)) in self.workers.iter().zip(&shares[1..]) {
            if share.owner_sleeps.load(SeqCst) && !share.is_empty() {
                worker.thread().unpark();
            }
        }
        self.shared.work(0);
        while !(0..SPINS_BEFORE_YIELDING).any(|_| poll(|| progress.unreported.load(Acquire) == 0)) {
            thread::yield_now();
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if self.process.is_some_and(|owner| owner != process::id()) {
            return mem::take(&mut self.workers).into_iter().for_each(mem::forget);
        }
        self.shared.stopping.store(true, Release);
        for worker in &self.workers {
            worker.thread().unpark();
        }
        for worker in self.workers.drain(..) {
            // A worker cannot panic: it calls only `extern "C"` tasks.
            let _ = worker.join();
        }
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads()).finish_non_exhaustive()
    }
}
