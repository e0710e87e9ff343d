//! The text form of a graph: one line for each node, with the model nodes it came from in a comment.

use std::fmt::{self, Display, Formatter};

use super::{Affine, Coding, Graph, Op, Requirement, Value, View, WindowAxis};

impl Op {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Parameter => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota(_) => "iota",
            Self::Size(_) => "size",
            Self::Define(_) => "define",
            Self::Map(_) => "map",
            Self::View(_) => "view",
            Self::Unview { .. } => "unview",
            Self::Reshape(_) => "reshape",
            Self::Concat { .. } => "concat",
            Self::Reduce { .. } => "reduce",
            Self::Dot => "dot",
            Self::Gather => "gather",
            Self::Scatter(_) => "scatter",
            Self::Cumulate { .. } => "cumulate",
            Self::Sort { .. } => "sort",
            Self::If { .. } => "if",
            Self::Loop(_) => "loop",
            Self::Result(_) => "result",
            Self::Check(_) => "check",
            Self::Conv { .. } => "conv",
            Self::Pool { .. } => "pool",
            Self::Softmax { .. } => "softmax",
            Self::Normalize { .. } => "normalize",
            Self::Attention(_) => "attention",
            Self::Dequantize(_) => "dequantize",
        }
    }

    /// What the name, the operands and the type do not already say.
    fn attributes(&self) -> Option<String> {
        Some(match self {
            Self::Parameter | Self::Iota(_) | Self::Reshape(_) | Self::Dot | Self::Gather => return None,
            Self::Scatter(None) | Self::If { .. } => return None,
            Self::Constant(literal) => match &literal.name {
                Some(name) => format!("{name:?} {}", literal.tensor),
                None => literal.tensor.to_string(),
            },
            Self::Size(size) => size.to_string(),
            Self::Define(variable) => format!("{variable} from {} to {}", variable.bounds().0, variable.bounds().1),
            Self::Map(op) => format!("{op:?}"),
            Self::View(view) | Self::Unview { view, .. } => view.to_string(),
            Self::Concat { axis } | Self::Softmax { axis } => format!("axis {axis}"),
            Self::Reduce { op, axes } => format!("{op:?} axes {axes:?}"),
            Self::Scatter(Some(op)) => format!("{op:?}"),
            Self::Cumulate { op, axis } => format!("{op:?} axis {axis}"),
            Self::Sort { axis, order, .. } => format!("{order:?} axis {axis}"),
            Self::Loop(repeat) => format!("limit {} carried {}", repeat.limit, repeat.carried),
            Self::Result(position) => position.to_string(),
            Self::Check(status) => format!("{status:?}"),
            Self::Conv { window, groups, border } => format!("[{}] groups {groups} border {border:?}", list(window)),
            Self::Pool { op, window } => format!("{op:?} [{}]", list(window)),
            Self::Normalize { kind, axis, epsilon } => {
                format!("{kind:?} axis {axis} epsilon {:?}", f64::from_bits(*epsilon))
            }
            Self::Dequantize(coding) if coding.block.is_empty() => return None,
            Self::Dequantize(Coding { block, packed, activations }) => {
                let bits = packed.map_or(String::new(), |bits| format!(" bits {bits}"));
                format!("block {block:?}{bits} activations {activations:?}")
            }
            Self::Attention(attention) => {
                let cap = attention.cap.map_or(String::new(), |cap| format!(" cap {:?}", f64::from_bits(cap)));
                format!("scale {:?}{cap} NaN {:?}", f64::from_bits(attention.scale), attention.nan_weights)
            }
        })
    }
}

fn list<T: Display>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Graph {
    fn write(&self, f: &mut Formatter<'_>, indent: usize) -> fmt::Result {
        let typed = |&parameter: &Value| format!("{parameter}: {}", self[parameter].ty);
        writeln!(f, "({}) {{", list(&self.parameters.iter().map(typed).collect::<Vec<_>>()))?;
        let inner = indent + 2;
        for Requirement { excess, status } in &self.requirements {
            writeln!(f, "{:inner$}require {excess} <= 0 or {status:?}", "")?;
        }
        for (value, node) in self.nodes().filter(|(_, node)| node.op != Op::Parameter) {
            write!(f, "{:inner$}{value} = {}", "", node.op.name())?;
            if let Some(attributes) = node.op.attributes() {
                write!(f, " {attributes}")?;
            }
            if !node.inputs.is_empty() {
                write!(f, " ({})", list(&node.inputs))?;
            }
            match &node.op {
                Op::If { then, otherwise } => {
                    f.write_str(" then ").and_then(|()| then.write(f, inner))?;
                    f.write_str(" else ").and_then(|()| otherwise.write(f, inner))?;
                }
                Op::Loop(repeat) => f.write_str(" do ").and_then(|()| repeat.body.write(f, inner))?,
                Op::Define(_) => {}
                _ => write!(f, ": {}", node.ty)?,
            }
            if !node.origin.is_empty() && !node.inputs.is_empty() {
                write!(f, "  // {:?}", node.origin)?;
            }
            writeln!(f)?;
        }
        write!(f, "{:inner$}return {}\n{:indent$}}}", "", list(&self.results), "")
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", list(&self.coordinates))
    }
}

impl Display for Affine {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().enumerate().filter(|(_, step)| **step != 0);
        let mut terms: Vec<String> =
            steps.map(|(axis, &step)| if step == 1 { format!("i{axis}") } else { format!("{step}*i{axis}") }).collect();
        if self.offset != 0 || terms.is_empty() {
            terms.push(self.offset.to_string());
        }
        f.write_str(&terms.join("+").replace("+-", "-"))
    }
}

impl Display for WindowAxis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        if self.stride != 1 {
            write!(f, " stride {}", self.stride)?;
        }
        if self.dilation != 1 {
            write!(f, " dilation {}", self.dilation)?;
        }
        match self.padding {
            [0, 0] => Ok(()),
            [before, after] => write!(f, " pad {before}+{after}"),
        }
    }
}
