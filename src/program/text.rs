//! The text form of a program: its buffers, then its steps. `k3` is the kernel whose name ends in `_3`.

use std::fmt::{self, Display, Formatter};

use super::{BufferId, Library, Program, Step, Storage};

impl Display for BufferId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "workspace {} bytes, of which at most {} are live", self.workspace_size, self.peak_live_size)?;
        for (id, buffer) in self.buffers.iter().enumerate() {
            let place = match buffer.storage {
                Storage::Io(position) => format!("io[{position}]"),
                Storage::Weights(offset) => format!("weights+{offset}"),
                Storage::Workspace(offset) => format!("workspace+{offset}"),
                Storage::Unplaced => continue,
            };
            writeln!(f, "{}: {} at {place}  // {:?}", BufferId(id), buffer.ty, buffer.name)?;
        }
        self.write_steps(f, &self.steps, 0)
    }
}

impl Program {
    fn write_steps(&self, f: &mut Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
        let block = |f: &mut Formatter<'_>, heading: String, steps: &[Step]| {
            writeln!(f, "{:indent$}{heading}:", "").and_then(|()| self.write_steps(f, steps, indent + 2))
        };
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    let info = &self.launches[launch.number];
                    let kernel = launch.kernel.0;
                    let names: Vec<String> = step.buffers().iter().map(BufferId::to_string).collect();
                    let result = &names[0];
                    let operands = names[1..].join(", ");
                    writeln!(f, "{:indent$}{result} = k{kernel} {} ({operands})  // {:?}", "", info.name, info.nodes)?;
                }
                Step::Check(ok, status) => writeln!(f, "{:indent$}check {} or return {status:?}", "", ok.0)?,
                Step::Define(variable, cell, status) => {
                    let (low, high) = variable.bounds();
                    writeln!(f, "{:indent$}{variable} = {}, from {low} to {high} or return {status:?}", "", cell.0)?;
                }
                Step::Require(excess, _, status) => {
                    writeln!(f, "{:indent$}require {excess} <= 0 or return {status:?}", "")?
                }
                Step::If { condition, then, otherwise } => {
                    block(f, format!("if {}", condition.0), then)?;
                    block(f, "else".to_owned(), otherwise)?;
                }
                Step::Loop { proceed, counter, limit, body, .. } => {
                    block(f, format!("while {} and {} < {limit}", proceed.0, counter.0), body)?;
                }
            }
        }
        Ok(())
    }
}

impl Display for Library {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernels: {}\n", self.used().count())?;
        self.used().try_for_each(|(_, kernel)| writeln!(f, "kernel {}: {}", kernel.name, kernel.code))
    }
}
