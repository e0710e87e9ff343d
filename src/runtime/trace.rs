//! Timed events, and their file in Chrome's trace format, which Perfetto opens.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::BitOr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// A set of the kinds of work that are traced. Sets combine with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceLevel(u8);

impl TraceLevel {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// A request, from its arrival to its completion.
    pub const REQUEST: Self = Self(1);
    /// Waiting in the queue, and running on a device.
    pub const RUNTIME: Self = Self(2);
    /// Moving tensors to and from the parts of a network.
    pub const COPY: Self = Self(4);
    /// Each kernel of instrumented code.
    pub const OPERATOR: Self = Self(8);
    /// The choices that the runtime makes.
    pub const DEBUG: Self = Self(16);
    /// Everything.
    pub const ALL: Self = Self(31);

    /// Whether the two sets have a level in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn names(self) -> String {
        let names = ["request", "runtime", "copy", "operator", "debug"].into_iter().enumerate();
        names.filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name).collect::<Vec<_>>().join(",")
    }
}

impl BitOr for TraceLevel {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What an event marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The start of some work on this thread.
    Begin,
    /// The end of the latest work that began on this thread.
    End,
    /// A moment.
    Instant,
    /// Work that took this long.
    Complete(Duration),
    /// The start of work that may end on another thread, with a number that its end repeats.
    AsyncBegin(u64),
    /// The end of such work.
    AsyncEnd(u64),
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEvent {
    /// Any text.
    pub name: String,
    /// The kind of work that it belongs to.
    pub level: TraceLevel,
    /// What it marks.
    pub kind: EventKind,
    /// When it happened, or for a complete event began.
    pub time: Instant,
    /// A number for the thread, unique in the process.
    pub thread: u64,
    /// Further facts.
    pub arguments: BTreeMap<String, String>,
}

/// What a file's times count from.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

impl TraceEvent {
    /// An event that happens now, on this thread.
    pub fn new(level: TraceLevel, kind: EventKind, name: impl Into<String>) -> Self {
        Self { name: name.into(), level, kind, time: Instant::now(), thread: this_thread(), arguments: BTreeMap::new() }
    }

    /// The event with one more argument.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.arguments.insert(key.to_owned(), value.to_string());
        self
    }

    /// Its time, counted from when the process made its first [`TraceContext`].
    pub fn timestamp(&self) -> Duration {
        self.time.saturating_duration_since(*EPOCH)
    }

    fn to_json(&self) -> Value {
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let mut event = match self.kind {
            EventKind::Begin => json!({"ph": "B"}),
            EventKind::End => json!({"ph": "E"}),
            EventKind::Instant => json!({"ph": "i", "s": "t"}),
            EventKind::Complete(duration) => json!({"ph": "X", "dur": microseconds(duration)}),
            EventKind::AsyncBegin(id) => json!({"ph": "b", "id": id}),
            EventKind::AsyncEnd(id) => json!({"ph": "e", "id": id}),
        };
        event["name"] = json!(self.name);
        event["cat"] = json!(self.level.names());
        event["args"] = json!(self.arguments);
        event["ts"] = json!(microseconds(self.timestamp()));
        event["pid"] = json!(0);
        event["tid"] = json!(self.thread);
        event
    }
}

/// Collects the events of some levels, from any thread. Clones add to the same collection.
#[derive(Clone, Debug)]
pub struct TraceContext {
    levels: TraceLevel,
    log: Arc<Mutex<Log>>,
}

#[derive(Debug, Default)]
struct Log {
    events: Vec<TraceEvent>,
    thread_names: BTreeMap<u64, String>,
}

impl TraceContext {
    /// An empty collection for the events of `levels`.
    pub fn new(levels: TraceLevel) -> Self {
        LazyLock::force(&EPOCH);
        Self { levels, log: Arc::default() }
    }

    /// Whether events of this level are kept.
    pub fn wants(&self, level: TraceLevel) -> bool {
        self.levels.intersects(level)
    }

    /// Keeps `event`, if its level is wanted.
    pub fn record(&self, event: TraceEvent) {
        if self.wants(event.level) {
            let mut log = self.log();
            if let Some(name) = std::thread::current().name() {
                log.thread_names.entry(this_thread()).or_insert_with(|| name.to_owned());
            }
            log.events.push(event);
        }
    }

    /// Starts a complete event, which ends when the result is dropped.
    pub fn scoped(&self, level: TraceLevel, name: &str) -> ScopedEvent {
        ScopedEvent(self.wants(level).then(|| (self.clone(), TraceEvent::new(level, EventKind::Begin, name))))
    }

    /// Names the calling thread. By default a thread has the name that it was started with.
    pub fn set_thread_name(&self, name: &str) {
        self.log().thread_names.insert(this_thread(), name.to_owned());
    }

    /// The name of each thread that has one.
    pub fn thread_names(&self) -> BTreeMap<u64, String> {
        self.log().thread_names.clone()
    }

    /// The events so far, in the order that they were recorded.
    pub fn events(&self) -> Vec<TraceEvent> {
        self.log().events.clone()
    }

    /// Moves all the events and thread names of `other` here.
    pub fn merge(&self, other: &Self) {
        let Log { events, thread_names } = std::mem::take(&mut *other.log());
        let mut log = self.log();
        log.events.extend(events);
        log.thread_names.extend(thread_names);
    }

    /// Writes the events as Chrome's trace JSON.
    pub fn write_json(&self, mut writer: impl Write) -> io::Result<()> {
        let name =
            |(thread, name)| json!({"ph": "M", "name": "thread_name", "pid": 0, "tid": thread, "args": {"name": name}});
        let mut entries: Vec<Value> = self.thread_names().into_iter().map(name).collect();
        entries.extend(self.log().events.iter().map(TraceEvent::to_json));
        serde_json::to_writer(&mut writer, &json!({"traceEvents": entries}))?;
        writer.flush()
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An event that lasts until this is dropped. The default records nothing.
#[derive(Debug, Default)]
#[must_use = "the event ends when this is dropped"]
pub struct ScopedEvent(Option<(TraceContext, TraceEvent)>);

impl ScopedEvent {
    /// The event with one more argument.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        Self(self.0.take().map(|(trace, event)| (trace, event.with(key, value))))
    }
}

impl Drop for ScopedEvent {
    fn drop(&mut self) {
        if let Some((trace, event)) = self.0.take() {
            trace.record(TraceEvent { kind: EventKind::Complete(event.time.elapsed()), ..event });
        }
    }
}
