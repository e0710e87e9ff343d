//! Weaves independent stretches of a tile together. An epilogue is one long chain of dependent instructions, and a
//! processor looks too few instructions ahead to overlap such chains by itself.

use std::collections::HashMap;

use super::builder::Builder;
use super::ir::{Instruction, Reg, Statement};
use crate::target::{Emitter, Goal};

impl Builder<'_> {
    /// Runs `body` on each item. The bodies may overlap in any way, so none may store to memory that another reads.
    pub(super) fn independently<T>(&self, items: impl IntoIterator<Item = T>, body: impl Fn(T)) {
        let chains: Vec<Vec<Statement>> = items.into_iter().map(|item| self.nested(|| body(item))).collect();
        let is_straight =
            chains.iter().flatten().all(|statement| matches!(statement, Statement::Set(..) | Statement::Store(..)));
        if is_straight && self.goal == Goal::Size && self.machine.emitter == Emitter::C {
            return self.share_loads(chains);
        }
        // Each chain holds a few registers at a time.
        let width = if is_straight && self.lanes() > 1 && self.goal == Goal::Speed {
            self.machine.vector_registers / 8
        } else {
            1
        };
        for group in chains.chunks(width) {
            if let [alone] = group {
                alone.iter().cloned().for_each(|statement| self.push(statement))
            } else {
                self.weave(group)
            }
        }
    }

    /// Keeps the chains apart, which takes the fewest registers, but loads only once what they have in common. A compiler
    /// could not, since any store might change it.
    fn share_loads(&self, chains: Vec<Vec<Statement>>) {
        let mut loaded: HashMap<Instruction, Reg> = HashMap::new();
        for chain in chains {
            let earlier = loaded.clone();
            for mut statement in chain {
                if let Statement::Set(result, load @ Instruction::Load(_)) = &mut statement {
                    match earlier.get(load) {
                        Some(&first) => *load = Instruction::Copy(first),
                        None => _ = loaded.insert(load.clone(), *result),
                    }
                }
                self.push(statement);
            }
        }
    }

    /// Takes a statement from each chain in turn. A load or a constant that they have in common is made once.
    fn weave(&self, chains: &[Vec<Statement>]) {
        let mut renamed: HashMap<Reg, Reg> = HashMap::new();
        for position in 0..chains.iter().map(Vec::len).max().unwrap_or(0) {
            let mut made: HashMap<Instruction, Reg> = HashMap::new();
            for mut statement in chains.iter().filter_map(|chain| chain.get(position).cloned()) {
                let rename = |reg: &mut Reg| *reg = *renamed.get(reg).unwrap_or(reg);
                match &mut statement {
                    Statement::Set(result, source @ (Instruction::Load(_) | Instruction::Constant(_))) => {
                        let first = *made.entry(source.clone()).or_insert(*result);
                        if first != *result && first.ty == result.ty {
                            renamed.insert(*result, first);
                            continue;
                        }
                    }
                    Statement::Set(_, instruction) => instruction.operands_mut().iter_mut().for_each(rename),
                    Statement::Store(_, value) => rename(value),
                    _ => unreachable!("the chains are straight"),
                }
                self.push(statement);
            }
        }
    }
}
