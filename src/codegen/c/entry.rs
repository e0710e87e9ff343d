//! Entry points in C: the steps of a program.

use castnet_runtime_stub::abi::Status;

use super::function::{Function, moved};
use super::instruction::{size_name, sum};
use super::kernel::kernel_name;
use super::{Literal, Printer};
use crate::codegen::Tracing;
use crate::program::{BufferId, Cell, Cells, Launch, Program, Stamp, Step, Storage};
use crate::size::Size;

/// The most steps in one function. A compiler's time grows faster than a function's length.
const MAX_STEPS: usize = 128;

pub(super) fn entry_name(number: usize, tracing: Tracing) -> String {
    format!("cn_{}_{number}", if tracing == Tracing::On { "traced" } else { "entry" })
}

/// An entry point, or a part of one, that is being printed.
struct Entry<'a> {
    name: &'a str,
    program: &'a Program,
    tracing: Tracing,
    f: Function,
    /// The most buffers that one of its launches takes.
    buffers: usize,
}

impl Entry<'_> {
    fn address(&self, (BufferId(buffer), byte): Cell) -> String {
        let (base, offset) = match self.program.buffers[buffer].storage {
            Storage::Weights(offset) => ("weights".to_owned(), offset),
            Storage::Io(position) => (format!("(uintptr_t)io[{position}]"), 0),
            Storage::Workspace(offset) => ("workspace".to_owned(), offset),
            Storage::Unplaced => unreachable!("the plan was verified"),
        };
        moved(base, (offset + byte) as i64)
    }

    fn flag(&self, cell: Cell) -> String {
        format!("cn_load_u8({})", self.address(cell))
    }

    /// Runs `body` in a block in which the variables of `cells` have their values.
    fn with_sizes(&mut self, cells: &Cells, body: impl FnOnce(&mut Self)) {
        if cells.is_empty() {
            return body(self);
        }
        self.f.open("/* sizes */");
        for (variable, cell) in cells {
            self.f.line(format_args!(
                "size_t {0} = (size_t)cn_load_i64({1});",
                size_name(variable),
                self.address(*cell)
            ));
        }
        body(self);
        self.f.close();
    }

    fn trace(&mut self, launch: &Launch, ended: u32) {
        if self.tracing == Tracing::On {
            self.f.line(format_args!("tracer->event(tracer->context, {}, {ended});", launch.number));
        }
    }
}

impl Printer<'_> {
    /// Prints the entry point of the function with this `number`, which runs `program` unless its weights lack the stamp.
    pub fn entry(&mut self, number: usize, program: &Program, stamp: Option<Stamp>, tracing: Tracing) {
        let name = entry_name(number, tracing);
        let mut entry = Entry { name: &name, program, tracing, f: Function::new(), buffers: 0 };
        for (value, offset) in stamp.iter().flat_map(|stamp| stamp.offsets.map(|offset| (stamp.value, offset))) {
            let found = format!("cn_load_i64({})", moved("weights", offset as i64));
            entry.f.line(format_args!("if ({found} != UINT64_C({value:#x})) return {};", Status::WrongWeights as i32));
        }
        self.finish_entry("static int32_t", entry, &program.steps);
    }

    fn finish_entry(&mut self, start: &str, mut entry: Entry, steps: &[Step]) {
        self.steps(&mut entry, steps);
        let Entry { name, tracing, mut f, buffers, .. } = entry;
        f.line("(void)weights, (void)io, (void)workspace, (void)pool;");
        let mut parameters =
            "uintptr_t weights, void *const *io, uintptr_t workspace, const castnet_pool *pool".to_owned();
        if tracing == Tracing::On {
            f.line("(void)tracer;");
            parameters += ", const castnet_tracer *tracer";
        }
        f.line("return 0;");
        if buffers > 0 {
            f.text.insert_str(0, &format!("    uintptr_t buffers[{buffers}];\n"));
        }
        self.define(start, name.to_owned(), &parameters, f);
    }

    fn steps(&mut self, entry: &mut Entry, steps: &[Step]) {
        if steps.len() <= MAX_STEPS {
            return steps.iter().for_each(|step| self.step(entry, step));
        }
        for part in steps.chunks(MAX_STEPS) {
            self.parts += 1;
            let name = format!("{}_part_{}", entry.name, self.parts);
            self.finish_entry(
                "CN_APART int32_t",
                Entry { name: &name, f: Function::new(), buffers: 0, ..*entry },
                part,
            );
            let tracer = if entry.tracing == Tracing::On { ", tracer" } else { "" };
            entry.f.line(format_args!(
                "{{ int32_t status = {name}(weights, io, workspace, pool{tracer}); if (status) return status; }}"
            ));
            entry.f.callees.push(name);
        }
    }

    fn size(&mut self, size: &Size) -> String {
        self.reach = self.reach.max(size.index().reach());
        sum(None, &size.index())
    }

    fn step(&mut self, entry: &mut Entry, step: &Step) {
        let block = |this: &mut Self, entry: &mut Entry, head: String, steps: &[Step]| {
            entry.f.open(head);
            this.steps(entry, steps);
            entry.f.close();
        };
        match step {
            Step::Launch(launch) => entry.with_sizes(&launch.cells, |entry| self.launch(entry, launch)),
            Step::Define(variable, cell, status) => {
                let (low, high) = variable.bounds();
                let above = moved(format!("cn_load_i64({})", entry.address(*cell)), -low);
                entry.f.line(format_args!("if ({above} > UINT64_C({})) return {};", high - low, *status as i32));
            }
            Step::Require(excess, cells, status) => entry.with_sizes(cells, |entry| {
                entry.f.line(format_args!("if (cn_at_least({}, 0)) return {};", self.size(excess), *status as i32));
            }),
            Step::Check(ok, status) => {
                entry.f.line(format_args!("if (!{}) return {};", entry.flag(*ok), *status as i32))
            }
            Step::If { condition, then, otherwise } => {
                block(self, entry, format!("if ({})", entry.flag(*condition)), then);
                block(self, entry, "else".to_owned(), otherwise);
            }
            Step::Loop { limit, .. } if *limit == 0 => {}
            Step::Loop { proceed, counter, limit, cells, body, .. } => {
                let counter = entry.address(*counter);
                let mut most = format!("UINT64_C({limit})");
                // The steps inside may declare the same sizes, so those have a block of their own.
                if limit.is_open() {
                    self.parts += 1;
                    most = format!("limit{}", self.parts);
                    entry.f.line(format_args!("uint64_t {most};"));
                    entry.with_sizes(cells, |entry| entry.f.line(format_args!("{most} = {};", self.size(limit))));
                }
                let goes_on = format!("{} && cn_load_i64({counter}) < {most}", entry.flag(*proceed));
                block(
                    self,
                    entry,
                    format!("for (; {goes_on}; cn_store_i64({counter}, cn_load_i64({counter}) + 1))"),
                    body,
                );
            }
        }
    }

    fn launch(&mut self, entry: &mut Entry, launch: &Launch) {
        let kernel = &self.library.kernels[launch.kernel.0];
        let info = &entry.program.launches[launch.number];
        let layer = info.nodes.last().map_or_else(String::new, |name| format!(", for {}", Literal(name)));
        entry.f.line(format_args!("/* {}{layer} */", info.name));
        let mut buffers: Vec<String> = launch.buffers.iter().map(|&id| entry.address((id, 0))).collect();
        buffers.extend(launch.cells.iter().map(|(variable, _)| size_name(variable)));
        buffers.extend(launch.scratch.map(|id| entry.address((id, 0))));
        let is_parallel = entry.program.is_parallel(launch, self.library);
        if launch.scratch.is_some() && is_parallel {
            buffers.push(moved("workspace", entry.program.workspace_size as i64));
        }
        entry.buffers = entry.buffers.max(buffers.len());
        for (number, buffer) in buffers.iter().enumerate() {
            entry.f.line(format_args!("buffers[{number}] = {buffer};"));
        }
        let name = kernel_name(kernel);
        let count = self.size(&kernel.code.items);
        entry.trace(launch, 0);
        if is_parallel {
            let unless_empty =
                if kernel.code.items.least() <= 0 { format!("if (({count}) != 0) ") } else { String::new() };
            entry.f.line(format_args!("{unless_empty}cn_share(pool, {name}, buffers, {count});"));
        } else {
            entry.f.line(format_args!("{name}(buffers, 0, 0, {count});"));
        }
        entry.trace(launch, 1);
        entry.f.callees.push(name);
    }
}
