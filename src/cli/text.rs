//! Text for a terminal. Names come from files, so nothing here lets a control character through.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use console::{Color, style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::import::is_unprintable;
pub use crate::name::short;

/// `text` on one line, with escapes for the characters that could command a terminal or reorder what it shows.
pub fn printable(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

/// A JSON document that is as safe as [`printable`] text, and means the same as `value`.
pub fn json(value: &serde_json::Value) -> String {
    let document = format!("{value:#}");
    document.lines().map(|line| escaped(line, |c| format!("\\u{:04x}", u32::from(c))) + "\n").collect()
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            safe += &escape(c);
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Writes lines to standard error. On a terminal, a first word that says how grave they are is coloured.
pub fn note(message: &str) {
    let mut lines: String = message.lines().map(|line| printable(line) + "\n").collect();
    let grades = [("error:", Color::Red), ("warning:", Color::Yellow), ("note:", Color::Cyan)];
    if let Some((word, colour)) = grades.into_iter().find(|(word, _)| lines.starts_with(word)) {
        lines.replace_range(..word.len(), &style(word).for_stderr().fg(colour).bold().to_string());
    }
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// A bar on standard error, which hides itself unless that is a terminal, and goes when it is dropped.
pub fn progress_bar(length: u64, units: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{{msg}}  {{wide_bar}} {{pos}}/{{len}} {units}, {{eta}} left"))?;
    Ok(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Does work of unknown length. If it takes a while, a terminal shows what it is and for how long it has gone on.
pub fn busy<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    const PATIENCE: Duration = Duration::from_millis(300);
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is well formed");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(printable(doing));
    if spinner.is_hidden() {
        return work();
    }
    std::thread::scope(|scope| {
        let (_working, ended) = std::sync::mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(PATIENCE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        work()
    })
}

/// As in `1 sample` and `2 samples`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligned columns, each line ended. A heading that begins with `>` is aligned to the right, with its column.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if heading.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// A size such as `44.6 MiB`.
pub fn bytes(size: u64) -> String {
    match [("GiB", 1u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)].into_iter().find(|&(_, unit)| size >= unit) {
        Some((name, unit)) => format!("{:.1} {name}", size as f64 / unit as f64),
        None => format!("{size} B"),
    }
}

/// A time such as `1.250 ms`.
pub fn microseconds(time: f64) -> String {
    match time {
        1e6.. => format!("{:.3} s", time / 1e6),
        1e3.. => format!("{:.3} ms", time / 1e3),
        _ => format!("{time:.2} us"),
    }
}

/// The first few of a kernel's nodes, or the first alone if their names are too long to show whole.
pub fn nodes(names: &[String]) -> String {
    const SHOWN: usize = 4;
    let shown = if names.len() <= SHOWN + 1 { names } else { &names[..SHOWN] };
    let shown = if shown.iter().all(|name| short(name) == *name) { shown } else { &shown[..1] };
    let list = shown.iter().map(|name| short(name)).collect::<Vec<_>>().join(", ");
    if shown.len() < names.len() { format!("{list} and {} more", names.len() - shown.len()) } else { list }
}

/// The index along each axis of the element at a row-major `position`.
pub fn index(mut position: usize, shape: &[usize]) -> String {
    let mut index = vec![0; shape.len()];
    for (entry, &extent) in index.iter_mut().zip(shape).rev() {
        *entry = position % extent;
        position /= extent;
    }
    format!("{index:?}")
}

/// An element with no more digits than its type has.
pub fn value(value: castnet::Scalar, element: castnet::ElementType) -> String {
    if element.is_float() && element.size() <= 4 { format!("{:?}", value.to_f64() as f32) } else { value.to_string() }
}
