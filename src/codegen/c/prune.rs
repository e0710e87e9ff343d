//! Removes what a kernel computes and never uses, which a compiler would warn of.

use std::collections::HashSet;

use crate::kernel::Index;
use crate::kernel::ir::Statement;

/// Registers and variables are numbered together.
type Live = HashSet<u32>;

pub(super) fn pruned(statements: &[Statement]) -> Vec<Statement> {
    let mut live = Live::new();
    // A loop can carry a value to a statement before the one that made it.
    loop {
        let known = live.len();
        mark(statements, &mut live);
        if live.len() == known {
            return keep(statements, &live);
        }
    }
}

fn is_needed(statement: &Statement, live: &Live) -> bool {
    match statement {
        Statement::Set(result, _) => live.contains(&result.id),
        Statement::Bind(var, _) => live.contains(&var.id),
        Statement::Prefetch(_) => false,
        Statement::Store(..) | Statement::For(..) | Statement::If(..) | Statement::Tile(..) => true,
    }
}

fn mark(statements: &[Statement], live: &mut Live) {
    let variables = |index: &Index| index.variables().into_iter().map(|var| var.id);
    for statement in statements.iter().rev() {
        if !is_needed(statement, live) {
            continue;
        }
        live.extend(statement.index().into_iter().flat_map(variables));
        match statement {
            Statement::Set(_, instruction) => live.extend(instruction.operands().iter().map(|operand| operand.id)),
            Statement::Store(_, value) | Statement::Bind(_, value) => _ = live.insert(value.id),
            Statement::If(mask, body) => {
                live.insert(mask.id);
                mark(body, live);
            }
            Statement::For(_, _, body) | Statement::Tile(_, body) => mark(body, live),
            Statement::Prefetch(_) => {}
        }
    }
}

fn keep(statements: &[Statement], live: &Live) -> Vec<Statement> {
    let copy = |statement: &Statement| match statement {
        Statement::For(counter, count, body) => Statement::For(*counter, count.clone(), keep(body, live)),
        Statement::If(mask, body) => Statement::If(*mask, keep(body, live)),
        Statement::Tile(lanes, body) => Statement::Tile(*lanes, keep(body, live)),
        plain => plain.clone(),
    };
    statements.iter().filter(|statement| is_needed(statement, live)).map(copy).collect()
}
