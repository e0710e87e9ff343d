//! Modules: named functions, and the constants and placeholders that they share.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use castnet_runtime_stub::{Bound, Category, FixedInput, Quantization, Symbol};

use super::typing::check_axis;
use super::{Budget, Builder, Graph, Holdings, Literal, Provenance, Resource, Result, Value, ensure};
use crate::tensor::{ElementType, Tensor, TensorType};

/// Functions, with the constants and placeholders that they share. It compiles to one image.
///
/// ```
/// use castnet::{ElementType, Module, Tensor, TensorType};
///
/// let mut module = Module::new();
/// let weights = module.add_constant("weights", Tensor::new([2, 1], &[3.0f32, 4.0])?);
/// let mut f = module.function("main");
/// let x = f.input("x", TensorType::new(ElementType::F32, [1, 2]))?;
/// let y = f.max(f.matmul(x, f.load(weights)?)?, 0.0)?;
/// f.output("y", y)?;
/// f.finish()?;
/// assert!(module.to_string().contains("dot"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Module {
    constants: Vec<(Arc<str>, Tensor)>,
    placeholders: Vec<PlaceholderInfo>,
    functions: Vec<Function>,
    /// The inputs of the model whose values are part of the functions.
    pub(crate) fixed_inputs: Vec<FixedInput>,
    pub(crate) provenance: Arc<Provenance>,
    /// What bounds the cost of compiling it, if it was imported.
    pub(crate) holdings: Option<Holdings>,
}

/// A named tensor of a [`Module`] whose data is known at compile time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Constant(u32);

/// A named tensor of a [`Module`] whose memory the caller supplies. It is an input of a function that reads it, an
/// output of one that writes it, and state of one that does both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Placeholder(u32);

/// What a [`Placeholder`] stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlaceholderInfo {
    /// Any text. Names need not be unique: functions for different sizes of one model repeat them.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
    /// Each axis whose length depends on the data, with the `i64` scalar output that counts its meaningful entries.
    pub bounds: Vec<(usize, Placeholder)>,
    /// Whether it is a weight that a host manager fills once, after the code is loaded.
    pub is_static: bool,
    /// Whether training changes it.
    pub is_trainable: bool,
    /// The bits of the scale, and the zero point. As bits, they leave the type `Eq`.
    quantization: Option<(u32, i32)>,
}

impl PlaceholderInfo {
    /// The real numbers that its integers stand for, if the model says.
    pub fn quantization(&self) -> Option<Quantization> {
        self.quantization.map(|(scale, zero_point)| Quantization { scale: f32::from_bits(scale), zero_point })
    }
}

/// A computation from placeholders to placeholders.
#[derive(Clone, Debug)]
pub struct Function {
    name: String,
    inputs: Vec<Placeholder>,
    outputs: Vec<Placeholder>,
    /// Its parameters are the inputs, and its results the outputs.
    pub(crate) graph: Graph,
    pub(crate) training_form: Option<TrainingForm>,
}

/// How a function runs while it is trained, if that differs: with dropout, or with the statistics of the batch.
#[derive(Clone, Debug)]
pub(crate) struct TrainingForm {
    /// It takes the function's inputs and an `i64` seed. It gives the first output, and then the updated constants.
    pub graph: Graph,
    /// The names of the constants that it gives new values for.
    pub updated: Vec<Arc<str>>,
}

impl Module {
    /// An empty module.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a constant that any function can [`load`](FunctionBuilder::load).
    pub fn add_constant(&mut self, name: &str, tensor: Tensor) -> Constant {
        self.constants.push((name.into(), tensor));
        Constant(self.constants.len() as u32 - 1)
    }

    /// Adds a placeholder that any function can [`read`](FunctionBuilder::read) or [`write`](FunctionBuilder::write).
    pub fn add_placeholder(&mut self, name: &str, ty: TensorType) -> Placeholder {
        self.placeholders.push(PlaceholderInfo {
            name: name.to_owned(),
            ty,
            bounds: Vec::new(),
            is_static: false,
            is_trainable: false,
            quantization: None,
        });
        Placeholder(self.placeholders.len() as u32 - 1)
    }

    /// Makes an input a [deferred weight](crate::runtime::NetworkOptions::deferred_weights), which requests to a host
    /// manager do not supply. Anywhere else it stays an input.
    pub fn mark_static(&mut self, placeholder: Placeholder) {
        self.placeholders[placeholder.0 as usize].is_static = true;
    }

    /// Makes a placeholder of floats one of the weights that [training](crate::train) changes.
    pub fn mark_trainable(&mut self, placeholder: Placeholder) {
        self.placeholders[placeholder.0 as usize].is_trainable = true;
    }

    /// Makes [training](crate::train) run the functions as inference does: with no dropout, and with batch
    /// normalization on its running statistics, which then stay as they are.
    pub fn keep_inference_mode(&mut self) {
        self.functions.iter_mut().for_each(|function| function.training_form = None);
    }

    /// Starts a function, which joins the module when it is [finished](FunctionBuilder::finish).
    pub fn function(&mut self, name: &str) -> FunctionBuilder<'_> {
        self.function_within(name, Arc::default())
    }

    /// The same, for a function of a model that is being imported.
    pub(crate) fn function_within(&mut self, name: &str, budget: Arc<Budget>) -> FunctionBuilder<'_> {
        let name = name.to_owned();
        FunctionBuilder {
            module: self,
            name,
            builder: Builder::within(budget),
            reads: Vec::new(),
            writes: Vec::new(),
            values: HashMap::new(),
            written: HashSet::new(),
            training_form: None,
        }
    }

    /// The functions, in the order that they were added.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// A module whose one function is `function` with `values` of its graph as its outputs.
    pub(crate) fn probe(&self, function: &Function, values: &[Value]) -> Result<Self> {
        let mut module = self.with_functions(Vec::new());
        let outputs =
            values.iter().map(|&value| module.add_placeholder("probe", function.graph[value].ty.clone())).collect();
        let graph = super::rewrite(&Graph { results: values.to_vec(), ..function.graph.clone() }, &|_| Ok(None))?;
        module.functions.push(Function {
            name: function.name.clone(),
            inputs: function.inputs.clone(),
            outputs,
            graph,
            training_form: None,
        });
        Ok(module)
    }

    /// A module with the same constants and placeholders.
    pub(crate) fn with_functions(&self, functions: Vec<Function>) -> Self {
        Self {
            constants: self.constants.clone(),
            placeholders: self.placeholders.clone(),
            functions,
            fixed_inputs: self.fixed_inputs.clone(),
            provenance: self.provenance.clone(),
            holdings: self.holdings,
        }
    }

    /// The inputs that a run cannot change. Training makes placeholders of some, which it then can.
    pub(crate) fn still_fixed(&self) -> Vec<FixedInput> {
        let is_fixed = |fixed: &&FixedInput| self.placeholders.iter().all(|info| info.name != fixed.name);
        self.fixed_inputs.iter().filter(is_fixed).cloned().collect()
    }

    pub(crate) fn without_constants(self) -> Self {
        Self { constants: Vec::new(), ..self }
    }

    pub(crate) fn with_only(&self, function: Function) -> Self {
        self.with_functions(vec![function])
    }

    /// The caller's tensors for code that reads `inputs` and writes `outputs`, in the order of `io`.
    pub(crate) fn interface(&self, inputs: &[Placeholder], outputs: &[Placeholder]) -> Vec<(Placeholder, Symbol)> {
        let io = io(inputs, outputs);
        let positions: HashMap<&Placeholder, u32> = io.iter().zip(0..).collect();
        let outputs: HashSet<&Placeholder> = outputs.iter().collect();
        let bound =
            |(axis, count): &(usize, Placeholder)| Some(Bound { axis: *axis as u32, count: *positions.get(count)? });
        let symbol = |(position, &placeholder): (usize, &Placeholder)| {
            let info @ PlaceholderInfo { name, ty, bounds, .. } = self.placeholder(placeholder);
            let category = match (position < inputs.len(), outputs.contains(&placeholder)) {
                (true, true) => Category::State,
                (true, false) => Category::Input,
                (false, _) => Category::Output,
            };
            let mut symbol = ty.symbol(name, category, position);
            symbol.bounds = bounds.iter().filter_map(bound).collect();
            symbol.quantization = info.quantization();
            (placeholder, symbol)
        };
        io.iter().enumerate().map(symbol).collect()
    }

    pub(crate) fn functions_mut(&mut self) -> &mut [Function] {
        &mut self.functions
    }

    /// Every constant, with its name and data.
    pub fn constants(&self) -> impl Iterator<Item = (Constant, &str, &Tensor)> {
        (0..).zip(&self.constants).map(|(index, (name, tensor))| (Constant(index), &**name, tensor))
    }

    /// Every placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (Placeholder, &PlaceholderInfo)> {
        (0..).map(Placeholder).zip(&self.placeholders)
    }

    /// The name and type of one of this module's placeholders.
    pub fn placeholder(&self, placeholder: Placeholder) -> &PlaceholderInfo {
        &self.placeholders[placeholder.0 as usize]
    }
}

impl Function {
    /// Its name, unique in its module.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The placeholders that it reads.
    pub fn inputs(&self) -> &[Placeholder] {
        &self.inputs
    }

    /// The placeholders that it writes.
    pub fn outputs(&self) -> &[Placeholder] {
        &self.outputs
    }

    /// The placeholders in the order that compiled code takes them: the inputs and state, then the other outputs.
    pub fn io(&self) -> Vec<Placeholder> {
        io(&self.inputs, &self.outputs)
    }

    /// The symbol of each of those in a [`RuntimeBundle`](castnet_runtime_stub::RuntimeBundle). `module` is its own.
    pub fn symbols(&self, module: &Module) -> Vec<Symbol> {
        module.interface(&self.inputs, &self.outputs).into_iter().map(|(_, symbol)| symbol).collect()
    }

    /// The part of this function that computes the values `outputs` from the values `inputs`.
    pub(crate) fn excerpt(
        &self,
        name: String,
        inputs: &[(Placeholder, Value)],
        outputs: &[(Placeholder, Value)],
    ) -> Result<Self> {
        let [(inputs, parameters), (outputs, results)]: [(_, Vec<_>); 2] =
            [inputs, outputs].map(|list| list.iter().copied().unzip());
        Ok(Self { name, inputs, outputs, graph: self.graph.extract(&parameters, &results)?, training_form: None })
    }
}

fn io(inputs: &[Placeholder], outputs: &[Placeholder]) -> Vec<Placeholder> {
    let read: HashSet<&Placeholder> = inputs.iter().collect();
    inputs.iter().chain(outputs.iter().filter(|output| !read.contains(output))).copied().collect()
}

/// A function under construction. It dereferences to the [`Builder`] of its body.
#[derive(Debug)]
pub struct FunctionBuilder<'m> {
    module: &'m mut Module,
    name: String,
    builder: Builder,
    reads: Vec<(Placeholder, Value)>,
    writes: Vec<(Placeholder, Value)>,
    /// The same two, to look up.
    values: HashMap<Placeholder, Value>,
    written: HashSet<Placeholder>,
    training_form: Option<TrainingForm>,
}

impl FunctionBuilder<'_> {
    /// Adds a placeholder to the module, and reads it.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<Value> {
        let placeholder = self.module.add_placeholder(name, ty);
        self.read(placeholder)
    }

    /// Adds a placeholder to the module, and writes `value` to it.
    pub fn output(&mut self, name: &str, value: Value) -> Result<Placeholder> {
        let placeholder = self.module.add_placeholder(name, self.builder.ty(value));
        self.write(placeholder, value)?;
        Ok(placeholder)
    }

    /// What `placeholder` holds when a run starts.
    pub fn read(&mut self, placeholder: Placeholder) -> Result<Value> {
        if let Some(&value) = self.values.get(&placeholder) {
            return Ok(value);
        }
        let value = self.builder.parameter(self.module.placeholder(placeholder).ty.clone())?;
        self.reads.push((placeholder, value));
        self.values.insert(placeholder, value);
        Ok(value)
    }

    /// Makes `placeholder` hold `value` when a run ends.
    pub fn write(&mut self, placeholder: Placeholder, value: Value) -> Result<()> {
        let PlaceholderInfo { name, ty, .. } = self.module.placeholder(placeholder);
        ensure!(*ty == self.builder.ty(value), "cannot write {} to {name:?}, which is {ty}", self.builder.ty(value));
        ensure!(self.written.insert(placeholder), "{name:?} is written twice");
        self.writes.push((placeholder, value));
        Ok(())
    }

    /// The value of one of the module's constants.
    pub fn load(&self, constant: Constant) -> Result<Value> {
        let (name, tensor) = self.module.constants[constant.0 as usize].clone();
        self.builder.literal(Literal { tensor, name: Some(name) })
    }

    /// Says that only as many entries along `axis` of `output` are meaningful as the output `count` holds.
    pub fn bound(&mut self, output: Placeholder, axis: usize, count: Placeholder) -> Result<()> {
        let is_output = |placeholder| self.written.contains(&placeholder) && !self.values.contains_key(&placeholder);
        ensure!(is_output(output) && is_output(count), "a bounded tensor and its count must be outputs");
        let counter = &self.module.placeholder(count).ty;
        ensure!(*counter == TensorType::new(ElementType::I64, []), "a count must be i64[], not {counter}");
        let info = &mut self.module.placeholders[output.0 as usize];
        check_axis(axis, &info.ty)?;
        info.bounds.push((axis, count));
        Ok(())
    }

    /// Adds a placeholder to the module, with the real numbers that its integers stand for.
    pub(crate) fn add_placeholder(
        &mut self,
        name: &str,
        ty: TensorType,
        quantization: Option<Quantization>,
    ) -> Placeholder {
        let placeholder = self.module.add_placeholder(name, ty);
        self.module.placeholders[placeholder.0 as usize].quantization =
            quantization.map(|q| (q.scale.to_bits(), q.zero_point));
        placeholder
    }

    /// Says that in training the first output is `output`, which may depend on the parameter `seed`, and that each step
    /// gives the named constants new values.
    pub(crate) fn set_training_form(
        &mut self,
        seed: Value,
        output: Value,
        updates: Vec<(Arc<str>, Value)>,
    ) -> Result<()> {
        let (updated, values): (_, Vec<Value>) = updates.into_iter().unzip();
        let parameters: Vec<Value> = self.reads.iter().map(|&(_, value)| value).chain([seed]).collect();
        let graph = self.builder.extract(&parameters, &[&[output], &values[..]].concat())?;
        self.training_form = Some(TrainingForm { graph, updated });
        Ok(())
    }

    pub(crate) fn placeholder(&self, placeholder: Placeholder) -> &PlaceholderInfo {
        self.module.placeholder(placeholder)
    }

    /// Verifies the function and adds it to the module.
    pub fn finish(self) -> Result<()> {
        let Self { module, name, builder, reads, writes, training_form, .. } = self;
        ensure!(module.functions.iter().all(|other| other.name != name), "there is already a function {name:?}");
        let (inputs, parameters): (_, Vec<Value>) = reads.into_iter().unzip();
        let (outputs, results): (_, Vec<Value>) = writes.into_iter().unzip();
        let graph = builder.extract(&parameters, &results)?;
        builder.budget.spend(Resource::Operations, graph.operations())?;
        graph.verify()?;
        if let Some(holdings) = &mut module.holdings {
            holdings.add(&graph);
        }
        module.functions.push(Function { name, inputs, outputs, graph, training_form });
        Ok(())
    }
}

impl std::ops::Deref for FunctionBuilder<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

/// The text form of every function.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |list: &[Placeholder]| list.iter().map(|&p| &self.placeholder(p).name).collect::<Vec<_>>();
        for Function { name, inputs, outputs, graph, .. } in &self.functions {
            writeln!(f, "function {name:?} {:?} -> {:?} {graph}", names(inputs), names(outputs))?;
        }
        Ok(())
    }
}
