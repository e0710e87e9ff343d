//! Modules: named functions, and the constants and placeholders that they share.

mod state;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use castnet_runtime_stub::{FixedInput, Quantization};

use super::interface::lengths;
use super::open::checked_range;
use super::typing::check_axis;
use super::{
    Budget, Builder, Graph, Holdings, Literal, Names, Provenance, Resource, Result, Value, ValueType, View, ensure,
    inline,
};
use crate::size::{Shape, Size, Variable};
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
    /// Its type, with each open extent at its greatest.
    pub ty: TensorType,
    /// Its shape in a run, which may follow from the [sizes](Function::sizes) that the caller gives.
    pub shape: Shape,
    /// If it is state whose shape a run [changes](FunctionBuilder::carry), that after the run. `ty` has room for both.
    pub next_shape: Option<Shape>,
    /// Whether it is state that only a first run fills, and later ones at most append to.
    pub keeps_past: bool,
    /// Each axis whose length depends on the data, with the `i64` scalar output that counts its meaningful entries.
    pub bounds: Vec<(usize, Placeholder)>,
    /// Whether it is a weight that a host manager fills once, after the code is loaded.
    pub is_static: bool,
    /// Whether training changes it.
    pub is_trainable: bool,
    /// The names of the classes whose positions its integers are, or whose scores lie along its last axis, if the model says.
    pub classes: Arc<[String]>,
    /// The bits of the scale, and the zero point. As bits, they leave the type `Eq`.
    quantization: Option<(u32, i32)>,
}

impl PlaceholderInfo {
    /// Its type in a run.
    pub fn value_type(&self) -> ValueType {
        ValueType::new(self.ty.element, &self.shape)
    }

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
    sizes: Vec<Variable>,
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
    pub fn add_placeholder(&mut self, name: &str, ty: impl Into<ValueType>) -> Placeholder {
        let ty = ty.into();
        self.placeholders.push(PlaceholderInfo {
            name: name.to_owned(),
            ty: ty.room(),
            shape: ty.shape,
            next_shape: None,
            keeps_past: false,
            bounds: Vec::new(),
            is_static: false,
            is_trainable: false,
            classes: Arc::default(),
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
            sizes: Vec::new(),
            lengths: Vec::new(),
            values: HashMap::new(),
            written: HashSet::new(),
            training_form: None,
        }
    }

    /// The functions, in the order that they were added.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// A module whose one function is `function` with `values` of its graph as its outputs, and then any counts.
    pub(crate) fn probe(&self, function: &Function, values: &[Value]) -> Result<Self> {
        let mut module = Self { holdings: None, ..self.with_functions(Vec::new()) };
        let mut probe = module.function(&function.name);
        probe.sizes = function.sizes.clone();
        let inputs = function.inputs.iter().map(|&input| self.placeholder(input));
        let inputs = inputs.map(|info| probe.input(&info.name, info.value_type())).collect::<Result<Vec<_>>>()?;
        for value in
            inline(&probe, &Graph { results: values.to_vec(), ..function.graph.clone() }, &inputs, &|_| Ok(None))?
        {
            probe.output("probe", value)?;
        }
        probe.finish()?;
        Ok(Self { holdings: self.holdings, ..module })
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

    /// The sizes that its caller gives, in the order in which compiled code takes them.
    pub fn sizes(&self) -> &[Variable] {
        &self.sizes
    }

    /// The placeholders in the order that compiled code takes them: the inputs and state, then the other outputs.
    pub fn io(&self) -> Vec<Placeholder> {
        io(&self.inputs, &self.outputs)
    }

    /// The part of this function that computes the values `outputs` from the values `inputs`. It has the
    /// requirements on the lengths that it needs, and on those that `definitions` define.
    pub(crate) fn excerpt(
        &self,
        name: String,
        inputs: &[(Placeholder, Value)],
        outputs: &[(Placeholder, Value)],
        definitions: &[Value],
    ) -> Result<Self> {
        let [(inputs, parameters), (outputs, results)]: [(_, Vec<_>); 2] =
            [inputs, outputs].map(|list| list.iter().copied().unzip());
        let needed = self.graph.ancestors(&[&results, definitions].concat(), |value| parameters.contains(&value));
        let mut requirements = self.graph.requirements.clone();
        requirements.retain(|requirement| {
            self.graph.definitions_behind(&requirement.excess).all(|value| needed.binary_search(&value).is_ok())
        });
        let graph = self.graph.extract(&parameters, &results, requirements, 0)?;
        Ok(Self { name, inputs, outputs, sizes: self.sizes.clone(), graph, training_form: None })
    }
}

pub(super) fn io(inputs: &[Placeholder], outputs: &[Placeholder]) -> Vec<Placeholder> {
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
    sizes: Vec<Variable>,
    /// The axes of outputs whose lengths the data decides, and which have no count yet.
    lengths: Vec<(Placeholder, usize, Size)>,
    /// The reads and the writes, to look up.
    values: HashMap<Placeholder, Value>,
    written: HashSet<Placeholder>,
    training_form: Option<TrainingForm>,
}

impl FunctionBuilder<'_> {
    /// Adds a size that the caller chooses within `range`. It must be the extent of some axis of an input.
    pub fn size(&mut self, name: &str, range: RangeInclusive<usize>) -> Result<Size> {
        self.add_size(name, range, None)
    }

    /// The same, with the `flag` that would fix it, for errors to advise.
    pub(crate) fn add_size(&mut self, name: &str, range: RangeInclusive<usize>, flag: Option<String>) -> Result<Size> {
        ensure!(self.sizes.iter().all(|size| size.name() != Some(name)), "there is already a size {name:?}");
        let [low, high] = [range.start(), range.end()].map(|end| Size::from(end).most());
        let variable = self.builder.fresh_variable(
            Some(name),
            checked_range(low..=high).map_err(|error| error.within(format!("the size {name:?}")))?,
        );
        self.sizes.push(flag.map_or(variable.clone(), |flag| variable.fixed_by(flag)));
        Ok(Size::from(&self.sizes[self.sizes.len() - 1]))
    }

    /// Adds a placeholder to the module, and reads it.
    pub fn input(&mut self, name: &str, ty: impl Into<ValueType>) -> Result<Value> {
        let placeholder = self.module.add_placeholder(name, ty);
        self.read(placeholder)
    }

    /// Adds a placeholder to the module, and writes `value` to it.
    ///
    /// An axis whose length the data decides gets all its room, with zeros past that length. The length itself becomes the
    /// output `NAME.count`, after all the others.
    pub fn output(&mut self, name: &str, value: Value) -> Result<Placeholder> {
        let shape = self.builder.shape(value);
        let roomy: Shape =
            shape.iter().map(|extent| if extent.is_given() { extent.clone() } else { extent.room().into() }).collect();
        let placeholder = self.module.add_placeholder(name, ValueType::new(self.builder.element(value), &roomy));
        let value = if roomy == shape { value } else { self.builder.view_or(value, View::identity(roomy), 0)? };
        self.write(placeholder, value)?;
        let lengths = shape.into_iter().enumerate().filter(|(_, extent)| !extent.is_given());
        self.lengths.extend(lengths.map(|(axis, length)| (placeholder, axis, length)));
        Ok(placeholder)
    }

    fn write_counts(&mut self) -> Result<()> {
        let placeholders =
            self.reads.iter().chain(&self.writes).map(|&(placeholder, _)| self.module.placeholder(placeholder));
        let names: Vec<String> = placeholders.map(|info| info.name.clone()).collect();
        let mut names = Names::new(names.iter().map(String::as_str));
        for (output, axis, length) in std::mem::take(&mut self.lengths) {
            let name = names.fresh(&format!("{}.count", self.module.placeholder(output).name));
            let count = self.output(&name, self.builder.size_value(length)?)?;
            self.bound(output, axis, count)?;
        }
        Ok(())
    }

    /// What `placeholder` holds when a run starts.
    pub fn read(&mut self, placeholder: Placeholder) -> Result<Value> {
        if let Some(&value) = self.values.get(&placeholder) {
            return Ok(value);
        }
        let value = self.builder.parameter(self.module.placeholder(placeholder).value_type())?;
        self.adopt(placeholder, value);
        Ok(value)
    }

    /// Makes a [parameter](Builder::parameter) the value that `placeholder` holds when a run starts.
    pub(crate) fn adopt(&mut self, placeholder: Placeholder, parameter: Value) {
        self.reads.push((placeholder, parameter));
        self.values.insert(placeholder, parameter);
    }

    /// Makes `placeholder` hold `value` when a run ends.
    pub fn write(&mut self, placeholder: Placeholder, value: Value) -> Result<()> {
        let info @ PlaceholderInfo { name, shape, .. } = self.module.placeholder(placeholder);
        let why = || format!("cannot write {} to {name:?}, which is {}", self.builder.ty(value), info.value_type());
        ensure!(info.ty.element == self.builder.element(value), "{}", why());
        let value = self.builder.conform(value, shape, why)?;
        self.record(placeholder, value)
    }

    fn record(&mut self, placeholder: Placeholder, value: Value) -> Result<()> {
        ensure!(self.written.insert(placeholder), "{:?} is written twice", self.placeholder(placeholder).name);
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
        check_axis(axis, &info.value_type())?;
        info.bounds.push((axis, count));
        Ok(())
    }

    /// Adds a placeholder to the module, with the real numbers that its integers stand for.
    pub(crate) fn add_placeholder(
        &mut self,
        name: &str,
        ty: impl Into<ValueType>,
        quantization: Option<Quantization>,
    ) -> Placeholder {
        let placeholder = self.module.add_placeholder(name, ty);
        self.set_quantization(placeholder, quantization);
        placeholder
    }

    pub(crate) fn set_classes(&mut self, placeholder: Placeholder, classes: Arc<[String]>) {
        self.module.placeholders[placeholder.0 as usize].classes = classes;
    }

    pub(crate) fn set_quantization(&mut self, placeholder: Placeholder, quantization: Option<Quantization>) {
        self.module.placeholders[placeholder.0 as usize].quantization =
            quantization.map(|q| (q.scale.to_bits(), q.zero_point));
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
    pub fn finish(mut self) -> Result<()> {
        self.write_counts()?;
        let Self { module, name, builder, reads, writes, sizes, training_form, .. } = self;
        ensure!(module.functions.iter().all(|other| other.name != name), "there is already a function {name:?}");
        let (inputs, parameters): (Vec<Placeholder>, Vec<Value>) = reads.into_iter().unzip();
        let (outputs, results): (Vec<Placeholder>, Vec<Value>) = writes.into_iter().unzip();
        let graph = builder.extract(&parameters, &results)?;
        builder.budget.spend(Resource::Operations, graph.operations())?;
        graph.verify()?;
        let extents = || inputs.iter().flat_map(|&input| &module.placeholder(input).shape);
        for size in &sizes {
            let is_shown = !Size::from(size).is_open() || extents().any(|extent| extent.as_variable() == Some(size));
            ensure!(is_shown, "the size {size} is not the extent of any axis of an input");
        }
        let mut mentioned = graph.free_variables().into_iter().chain(extents().flat_map(Size::variables));
        ensure!(
            mentioned.all(|variable| sizes.contains(&variable)),
            "a size is from another function, or from inside a region"
        );
        for info in io(&inputs, &outputs).into_iter().map(|placeholder| module.placeholder(placeholder)) {
            let is_described =
                info.next_shape.iter().chain([&info.shape]).all(|shape| lengths(shape, &sizes).is_some());
            ensure!(
                is_described,
                "the shape of {:?} does not follow from the sizes within the limit on depth",
                info.name
            );
        }
        state::check_growth(module, &inputs, &outputs)?;
        if let Some(holdings) = &mut module.holdings {
            holdings.add(&graph);
        }
        module.functions.push(Function { name, inputs, outputs, sizes, graph, training_form });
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
