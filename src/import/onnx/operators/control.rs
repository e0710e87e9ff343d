//! Branches.

use std::cell::OnceCell;

use super::prelude::*;
use super::region::{first_difference, flatten, known, single, unflatten};
use crate::import::error::About;
use crate::import::onnx::proto::GraphProto;
use crate::import::onnx::scope::Binding;

pub(super) const OPERATORS: &[Operator] = &[Operator::general("If", 1, branch)
    .limits("Unless the condition is known at compile time, both branches must give the same fixed shapes")];

fn branch(b: &Builder, n: &Node) -> Result<Vec<Binding>> {
    let condition = single(b, n.input(0)?, ElementType::Bool, "condition")?;
    let then: &GraphProto = n.attribute("then_branch")?;
    let otherwise: &GraphProto = n.attribute("else_branch")?;
    let counts = [then.output.len(), otherwise.output.len()];
    ensure!(counts[0] == counts[1], "its branches give {} and {} outputs", counts[0], counts[1]);
    let import_then = || n.subgraph(then, Vec::new()).about(|| "then_branch".to_owned());
    let import_otherwise = || n.subgraph(otherwise, Vec::new()).about(|| "else_branch".to_owned());
    match known(n, condition)? {
        Some(0) => {
            n.skip(then);
            import_otherwise()
        }
        Some(_) => {
            n.skip(otherwise);
            import_then()
        }
        None => at_run_time(b, n, condition, import_then, import_otherwise),
    }
}

fn at_run_time(
    b: &Builder,
    n: &Node,
    condition: Value,
    then: impl FnOnce() -> Result<Vec<Binding>>,
    otherwise: impl FnOnce() -> Result<Vec<Binding>>,
) -> Result<Vec<Binding>> {
    // A failure of the first side waits for the second, which may lack other operators.
    let first = OnceCell::new();
    let mut second = Vec::new();
    let values = n.carrier().branch(
        b,
        condition,
        || first.get_or_init(then).as_deref().map_or(Ok(Vec::new()), flatten),
        || {
            let results = otherwise();
            let first = first.get().cloned().transpose()?.unwrap_or_default();
            second = results?;
            let values = flatten(&second)?;
            if let Some((position, this, that)) = first_difference(b, &first, &second) {
                bail!(
                    NotConstant,
                    "its output {position} is {this} in one branch and {that} in the other, and the condition is only \
                     known at run time: make them alike, or fix the inputs that decide it with --const"
                );
            }
            Ok(values)
        },
    )?;
    Ok(unflatten(&second, &values))
}
