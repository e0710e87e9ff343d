//! A row of the table of operators.

use crate::graph::{Builder, Result, Value};
use crate::import::onnx::node::Node;
use crate::import::onnx::scope::Binding;

pub(in crate::import::onnx) struct Operator {
    pub name: &'static str,
    /// The first opset that is supported.
    pub since: i64,
    function: Function,
    /// Whether its results only hold elements of its first input, which may then be strings.
    pub takes_strings: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes it into the manual"))]
    pub limits: &'static str,
}

type Import<T> = fn(&Builder, &Node) -> Result<T>;

enum Function {
    Tensor(Import<Value>),
    Tensors(Import<Vec<Value>>),
    Bindings(Import<Vec<Binding>>),
}

impl Operator {
    /// An operator that gives one tensor.
    pub const fn new(name: &'static str, since: i64, function: Import<Value>) -> Self {
        Self::row(name, since, Function::Tensor(function))
    }

    /// An operator that gives several tensors. It may give more than the node names.
    pub const fn multiple(name: &'static str, since: i64, function: Import<Vec<Value>>) -> Self {
        Self::row(name, since, Function::Tensors(function))
    }

    /// An operator that gives values of any kind.
    pub const fn general(name: &'static str, since: i64, function: Import<Vec<Binding>>) -> Self {
        Self::row(name, since, Function::Bindings(function))
    }

    const fn row(name: &'static str, since: i64, function: Function) -> Self {
        Self { name, since, function, takes_strings: false, limits: "" }
    }

    /// Says that it only moves the elements of its first input, and so also [strings](crate::import::onnx::strings).
    pub const fn strings(self) -> Self {
        Self { takes_strings: true, ..self }
    }

    /// Says, for the manual, what is refused.
    pub const fn limits(self, limits: &'static str) -> Self {
        Self { limits, ..self }
    }

    pub fn import(&self, b: &Builder, n: &Node) -> Result<Vec<Binding>> {
        match self.function {
            Function::Tensor(function) => Ok(vec![function(b, n)?.into()]),
            Function::Tensors(function) => Ok(function(b, n)?.into_iter().map(Binding::from).collect()),
            Function::Bindings(function) => function(b, n),
        }
    }
}
