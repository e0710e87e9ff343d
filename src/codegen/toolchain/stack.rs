//! A bound on the stack of compiled C.
//!
//! The compiler reports the frames of what it compiled, and the printer knows who calls whom. Whatever else there is,
//! the compiler's helpers above all, counts as if all of it were in one chain of calls.

use std::collections::HashMap;

use super::compiler::failure;
use crate::codegen::{Result, Source};
use crate::target::Isa;

pub(super) struct Stack {
    /// For each printed function, what a call of it needs.
    printed: HashMap<String, usize>,
    others: usize,
}

impl Stack {
    /// `report` is what `-fstack-usage` wrote, and `helpers` what the code of the helpers may take.
    pub fn new(source: &Source, report: &str, helpers: usize) -> Result<Self> {
        let mut frames = HashMap::<&str, usize>::new();
        for line in report.lines() {
            let fields: Vec<&str> = line.split('\t').collect();
            let ([place, _, "static" | "dynamic,bounded"], Some(Ok(size))) =
                (&fields[..], fields.get(1).map(|size| size.parse::<usize>()))
            else {
                return Err(failure(format_args!("the compiler gives no bound for a frame: {line:?}")));
            };
            // Copies and parts of a function have its name and a suffix.
            let name = place.rsplit(':').next().and_then(|name| name.split('.').next()).unwrap_or_default();
            *frames.entry(name).or_default() += size;
        }
        let mut printed = HashMap::<String, usize>::new();
        for (name, callees) in &source.calls {
            let deepest = callees.iter().map(|callee| printed[callee]).max().unwrap_or(0);
            printed.insert(name.clone(), frames.remove(name.as_str()).unwrap_or(0) + deepest);
        }
        // No export calls another.
        let (exports, others): (Vec<_>, Vec<_>) =
            frames.into_iter().partition(|(name, _)| name.starts_with(super::EXPORT));
        let export = exports.iter().map(|(_, size)| *size).max().unwrap_or(0);
        Ok(Self { printed, others: export + helpers + others.iter().map(|(_, size)| size).sum::<usize>() })
    }

    pub fn of(&self, function: &str) -> usize {
        self.printed[function] + self.others
    }
}

/// All that the instructions in `code` take from the stack pointer. Every place where one could begin is read as one,
/// which can only add to the total. Helpers do not recurse, and do not push in a loop.
pub(super) fn taken_by(isa: Isa, code: &[u8]) -> usize {
    let halves: Vec<u32> = code.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half).into()).chain([0]).collect();
    let taken = |pair: &[u32]| match isa {
        Isa::Riscv32 => riscv(pair[0], pair[1]),
        Isa::Armv7 => thumb(pair[0], pair[1]) + arm(pair[1], pair[0]),
        _ => thumb(pair[0], pair[1]),
    };
    halves.windows(2).map(taken).sum::<u32>() as usize
}

fn thumb(first: u32, second: u32) -> u32 {
    match first {
        // push, and sub sp, #n
        0xb400..=0xb5ff => 4 * (first & 0x1ff).count_ones(),
        0xb080..=0xb0ff => 4 * (first & 0x7f),
        // stmdb sp!, then strd and vpush with write-back, then str with write-back
        0xe92d => 4 * second.count_ones(),
        0xe96d | 0xed2d | 0xed6d => 4 * (second & 0xff),
        0xf84d if second & 0x0f00 == 0x0d00 => second & 0xff,
        // sub.w and subw. A constant that is rotated is at most this, for a helper.
        0xf1ad | 0xf2ad if second & 0x8f00 == 0x0d00 => second >> 12 << 8 | second & 0xff,
        0xf5ad if second & 0x8f00 == 0x0d00 => 4096,
        _ => 0,
    }
}

/// The same in A32, whatever the condition.
fn arm(upper: u32, lower: u32) -> u32 {
    match upper & 0x0fff {
        0x092d if upper >> 12 != 0xf => 4 * lower.count_ones(),
        0x052d if upper >> 12 != 0xf => lower & 0xfff,
        0x016d if lower & 0xf0 == 0xf0 => lower >> 4 & 0xf0 | lower & 0xf,
        0x024d if lower >> 12 == 13 => (lower & 0xff).rotate_right(lower >> 7 & 0x1e).min(4096),
        0x0d2d | 0x0d6d if lower & 0x0e00 == 0x0a00 => 4 * (lower & 0xff),
        _ => 0,
    }
}

/// `addi sp, sp, -n`, in its three forms.
fn riscv(first: u32, second: u32) -> u32 {
    let bits = |from: u32, count: u32, to: u32| (first >> from & ((1 << count) - 1)) << to;
    match first {
        0x0113 if second & 0x800f == 0x8001 => 0x1000 - (second >> 4),
        _ if first & 0xff83 == 0x1101 => 32 - bits(2, 5, 0),
        _ if first & 0xff83 == 0x7101 => 512 - (bits(6, 1, 4) | bits(2, 1, 5) | bits(5, 1, 6) | bits(3, 2, 7)),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(isa: Isa, halves: &[u16]) -> usize {
        taken_by(isa, &halves.iter().flat_map(|half| half.to_le_bytes()).collect::<Vec<_>>())
    }

    #[test]
    fn each_way_to_take_stack_counts_and_giving_it_back_does_not() {
        // push {r4-r7, lr}; sub sp, #20; stmdb sp!, {r4-r11, lr}; strd ip, lr, [sp, #-16]!; vpush {d8}; add sp, #20
        assert_eq!(taken(Isa::Thumb, &[0xb5f0, 0xb085, 0xe92d, 0x4ff0, 0xe96d, 0xce04, 0xed2d, 0x8b02, 0xb005]), 100);
        // sub sp, sp, #8; push {r4, lr}
        assert_eq!(taken(Isa::Armv7, &[0xd008, 0xe24d, 0x4010, 0xe92d]), 16);
        // addi sp, sp, -16; -48; -1024; and +48
        assert_eq!(taken(Isa::Riscv32, &[0x1141, 0x7179, 0x0113, 0xc001, 0x6145]), 16 + 48 + 1024);
    }
}
