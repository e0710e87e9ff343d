//! Small models for tests, built in memory and run by the interpreter.

use prost::Message;

use super::proto::*;
use crate::{Element, ElementType, ImportOptions, ModelFile, Tensor, interpret};

/// A model under construction, with a value for each input.
#[derive(Clone)]
pub(super) struct TestModel {
    pub graph: GraphProto,
    pub options: ImportOptions,
    pub functions: Vec<FunctionProto>,
    opset: i64,
    arguments: Vec<Tensor>,
}

impl TestModel {
    pub fn new(opset: i64) -> Self {
        Self {
            graph: GraphProto::default(),
            options: ImportOptions::default(),
            functions: Vec::new(),
            opset,
            arguments: Vec::new(),
        }
    }

    pub fn input(self, name: &str, value: Tensor) -> Self {
        let dims: Vec<String> = value.shape().iter().map(usize::to_string).collect();
        self.declared_input(name, &dims.iter().map(String::as_str).collect::<Vec<_>>(), value)
    }

    /// An input each of whose `dims` is a number, a symbol or empty.
    pub fn declared_input(mut self, name: &str, dims: &[&str], value: Tensor) -> Self {
        let dim = dims.iter().map(|&dim| DimensionProto { dim_value: dim.parse().ok(), dim_param: dim.into() });
        let ty = TensorTypeProto { elem_type: value.element() as i32, shape: Some(ShapeProto { dim: dim.collect() }) };
        self.graph.input.push(ValueInfoProto {
            name: name.into(),
            ty: Some(TypeProto { tensor_type: Some(ty), ..TypeProto::default() }),
        });
        self.arguments.push(value);
        self
    }

    pub fn initializer(mut self, name: &str, value: Tensor) -> Self {
        self.graph.initializer.push(TensorProto::new(name, &value));
        self
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.initializer(name, Tensor::vector(values))
    }

    pub fn node(mut self, operator: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let [input, output] = [inputs, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
        self.graph.node.push(NodeProto { op_type: operator.into(), input, output, ..NodeProto::default() });
        self
    }

    /// Gives the latest node an attribute.
    pub fn with(mut self, name: &str, value: impl Into<AttributeProto>) -> Self {
        self.graph.node.last_mut().unwrap().attribute.push(AttributeProto { name: name.into(), ..value.into() });
        self
    }

    pub fn output(mut self, name: &str) -> Self {
        self.graph.output.push(ValueInfoProto { name: name.into(), ty: None });
        self
    }

    /// Inputs without a type or a value, as a subgraph or a function has them.
    pub fn parameters(mut self, names: &[&str]) -> Self {
        self.graph.input.extend(names.iter().map(|&name| ValueInfoProto { name: name.into(), ty: None }));
        self
    }

    pub fn outputs(self, names: &[&str]) -> Self {
        names.iter().fold(self, |model, name| model.output(name))
    }

    /// Defines the function `name`, with the nodes and the opset of `body`.
    pub fn function(mut self, name: &str, body: Self) -> Self {
        let names = |infos: Vec<ValueInfoProto>| infos.into_iter().map(|info| info.name).collect();
        self.functions.push(FunctionProto {
            name: name.into(),
            input: names(body.graph.input),
            output: names(body.graph.output),
            node: body.graph.node,
            opset_import: vec![OperatorSetId { domain: String::new(), version: body.opset }],
            ..FunctionProto::default()
        });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let opset_import = vec![OperatorSetId { domain: String::new(), version: self.opset }];
        ModelProto { ir_version: 8, graph: Some(self.graph.clone()), opset_import, functions: self.functions.clone() }
            .encode_to_vec()
    }

    /// The outputs, or the message of the first stage that failed.
    pub fn try_run(&self) -> Result<Vec<Tensor>, String> {
        let module = ModelFile::from_bytes(self.bytes()).and_then(|file| file.import(&self.options));
        let module = module.map_err(|error| error.to_string())?;
        let given = self.graph.input.iter().zip(&self.arguments);
        let given = given.filter(|(input, _)| !self.options.constants.contains_key(&input.name));
        let arguments: Vec<Tensor> = given.map(|(_, value)| value.clone()).collect();
        interpret(&module.functions()[0], &arguments).map_err(|error| error.to_string())
    }

    /// The value called `name`.
    #[track_caller]
    pub fn value(self, name: &str) -> Tensor {
        self.output(name).try_run().unwrap().pop().unwrap()
    }

    /// Asserts that asking for the value called `name` fails with a message that holds `expected`.
    #[track_caller]
    pub fn refuses(self, name: &str, expected: &str) {
        let message = self.output(name).try_run().unwrap_err();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

pub(super) fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

/// An `f32` tensor.
pub(super) fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    tensor(shape, values)
}

/// The `f32` tensor that holds 0, 1, 2, ...
pub(super) fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(crate::TensorType::new(ElementType::F32, shape), |position| (position as i64).into()).unwrap()
}

impl From<i64> for AttributeProto {
    fn from(i: i64) -> Self {
        Self { i, kind: AttributeKind::Int.into(), ..Self::default() }
    }
}

impl From<TestModel> for AttributeProto {
    fn from(subgraph: TestModel) -> Self {
        Self { g: Some(Box::new(subgraph.graph)), kind: AttributeKind::Graph.into(), ..Self::default() }
    }
}

impl From<f32> for AttributeProto {
    fn from(f: f32) -> Self {
        Self { f, kind: AttributeKind::Float.into(), ..Self::default() }
    }
}

impl From<&'static str> for AttributeProto {
    fn from(text: &'static str) -> Self {
        Self { s: text.into(), kind: AttributeKind::String.into(), ..Self::default() }
    }
}

impl<const N: usize> From<[i64; N]> for AttributeProto {
    fn from(ints: [i64; N]) -> Self {
        Self { ints: ints.into(), kind: AttributeKind::Ints.into(), ..Self::default() }
    }
}
