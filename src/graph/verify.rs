//! The verifier. It runs after every pass, in release builds too, and checks that:
//!
//! - every operand, parameter and result is a node of the graph, and an operand comes before its user;
//! - the parameters are exactly the `Parameter` nodes, each listed once;
//! - every other node has the type that its operation gives for its operands, within the size limits;
//! - a variable is defined before any node that mentions it;
//! - the token of an `If` or a `Loop` is read by `Result` nodes alone;
//! - every region is itself such a graph.

use super::typing::{check_limits, infer};
use super::{Graph, Node, Op, Result, Value, ensure};

impl Graph {
    pub(crate) fn verify(&self) -> Result<()> {
        for (value, node) in self.nodes() {
            self.verify_node(value, node).map_err(|error| error.within(format!("at {value}")))?;
        }
        let mut listed = self.parameters.clone();
        listed.sort_unstable();
        let found = self.nodes().filter(|(_, node)| node.op == Op::Parameter).map(|(value, _)| value);
        ensure!(found.eq(listed), "the list of parameters does not match the parameter nodes");
        for &result in &self.results {
            ensure!(result.index() < self.len() && !self.is_token(result), "the result {result} is not a tensor");
        }
        Ok(())
    }

    fn verify_node(&self, value: Value, node: &Node) -> Result<()> {
        for &input in &node.inputs {
            ensure!(input < value, "the operand {input} is not defined yet");
            ensure!(!self.is_token(input) || matches!(node.op, Op::Result(_)), "the operand {input} is not a tensor");
        }
        ensure!(self.dependencies(value).all(|needed| needed < value), "a size is not defined yet");
        match &node.op {
            Op::Parameter => return check_limits(&node.ty),
            Op::If { then, otherwise } => then.verify().and_then(|()| otherwise.verify())?,
            Op::Loop(repeat) => repeat.body.verify()?,
            _ => {}
        }
        let ty = infer(self, &node.op, &node.inputs)?;
        ensure!(ty == node.ty, "{} gives {ty}, not {}", node.op.name(), node.ty);
        Ok(())
    }

    fn is_token(&self, value: Value) -> bool {
        matches!(self[value].op, Op::If { .. } | Op::Loop(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Builder;
    use crate::tensor::{ElementType, TensorType};

    fn complaint(damage: impl FnOnce(&mut Graph)) -> String {
        let b = Builder::new();
        let x = b.parameter(TensorType::new(ElementType::F32, [2, 3])).unwrap();
        let mut graph = b.extract(&[x], &[b.mul(b.add(x, x).unwrap(), x).unwrap()]).unwrap();
        graph.verify().unwrap();
        damage(&mut graph);
        graph.verify().unwrap_err().to_string()
    }

    #[test]
    fn each_broken_rule_is_named() {
        assert!(complaint(|graph| graph.nodes[1].inputs[0] = Value(2)).contains("not defined yet"));
        assert!(
            complaint(|graph| graph.nodes[2].ty.shape = vec![3, 2].into()).contains("gives f32[2, 3], not f32[3, 2]")
        );
        assert!(complaint(|graph| graph.nodes[1].inputs.truncate(1)).contains("cannot take 1 operands"));
        assert!(complaint(|graph| graph.parameters.clear()).contains("list of parameters"));
        assert!(complaint(|graph| graph.results.push(Value(9))).contains("not a tensor"));
    }
}
