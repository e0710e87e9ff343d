//! Turns a legal graph into steps.
//!
//! A kernel asks its operands for their value at an index expression, so views, broadcasts, reshapes and elementwise
//! chains fuse with no rule for any pair of them.

mod attention;
mod bounds;
mod control;
mod crossed;
mod draft;
mod halves;
mod loops;
mod matmul;
mod narrow;
mod panels;
mod product;
mod stencil;
mod winograd;
mod wishes;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use castnet_runtime_stub::abi::Status;
use crossed::Original;
pub(crate) use crossed::is_worth_crossing;
use draft::Draft;
use narrow::Packed;

use super::fusion::{Fusion, Role};
use super::layout::{Place, axis_order, preferred_axes, required_axis};
use super::narrow::Narrow;
use super::{Buffer, BufferId, Cell, Cells, Library, Program, Step, Stock, Storage};
use crate::graph::{Function, Graph, Module, Op, Result, Value, ValueType};
use crate::kernel::{Axis, Index, Rounded, WORD};
use crate::size::{Atom, Size, Variable};
use crate::target::{Goal, Machine};
use crate::tensor::{ElementType, Tensor};

/// Which kernels may be chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LowerOptions {
    pub machine: &'static Machine,
    pub goal: Goal,
    pub winograd: bool,
    /// Whether products may multiply `bf16`, which the machine can.
    pub rounds: bool,
    /// Whether the result of a compact window kernel may slide over its input, which keeps that kernel to one thread.
    pub overlaps: bool,
    /// With that, the bytes of workspace to roll rows for.
    pub max_workspace: usize,
}

/// Lowers and plans `function`, whose legal graph is `graph`. Its kernels go to `library`, and its weights to `stock`.
pub(crate) fn lower(
    module: &Module,
    function: &Function,
    graph: &Graph,
    options: LowerOptions,
    library: &mut Library,
    stock: &mut Stock,
) -> Result<Program> {
    let shares_weights = module.functions().len() > 1;
    let program = Program::default();
    let mut state = State {
        options,
        library,
        shares_weights,
        program,
        constants: HashMap::new(),
        narrow: HashMap::new(),
        tables: HashMap::new(),
        staged: HashSet::new(),
        cells: HashMap::new(),
        passes: Vec::new(),
        stock,
    };
    let mut places = HashMap::new();
    for (position, placeholder) in function.io().into_iter().enumerate() {
        if position == function.inputs().len() {
            state.take_sizes(module, function);
        }
        let info = module.placeholder(placeholder);
        // State that grows lies at the strides of its room, so that its old elements stay where they are.
        let ty = if info.next_shape.is_some() { info.ty.clone().into() } else { info.value_type() };
        let buffer = state.buffer(&info.name, &ty, Storage::Io(state.program.buffers.len()));
        places.insert(placeholder, Place::row_major(buffer, &ty.shape));
    }
    if places.len() == function.inputs().len() {
        state.take_sizes(module, function);
    }
    let inputs: Vec<Place> = function.inputs().iter().map(|input| places[input].clone()).collect();
    let outputs: Vec<Place> = function.outputs().iter().map(|output| places[output].clone()).collect();
    Lowering::run(&mut state, graph, &inputs, &outputs)?;

    state.check_budgets()?;
    let mut program = state.program;
    program.plan();
    if options.overlaps && program.workspace_size > options.max_workspace {
        program = program.rolled(library, options);
    }
    program.verify()?;
    Ok(program)
}

/// What the graphs of one function share.
struct State<'a> {
    options: LowerOptions,
    library: &'a mut Library,
    /// Whether other functions of the image may use the same weights, and so must pack them alike.
    shares_weights: bool,
    program: Program,
    /// The data of constant buffers. It joins the weights only if a step reads it as it is.
    constants: HashMap<BufferId, Tensor>,
    /// The same for the buffer of each Dequantize, and its panels if a Gather reads it.
    narrow: HashMap<BufferId, Narrow>,
    tables: HashMap<BufferId, (Packed, usize)>,
    /// The buffers that may yet be replaced by the caller's state.
    staged: HashSet<BufferId>,
    /// Where each variable so far has its value.
    cells: HashMap<Variable, Cell>,
    /// The counters of the loops around what is being lowered. They have the greatest ids.
    passes: Vec<Variable>,
    stock: &'a mut Stock,
}

impl State<'_> {
    /// Whether a buffer begins at a whole word. The caller's are aligned only for their elements. A machine to which that
    /// is all the same is told nothing, so that more launches share a kernel.
    fn is_aligned(&self, buffer: BufferId) -> bool {
        let Buffer { ty, storage, .. } = &self.program[buffer];
        let matters = !(self.options.machine.has_room && self.options.machine.loads_unaligned);
        matters && !matches!(storage, Storage::Io(_)) && !self.staged.contains(&buffer) && ty.byte_size() >= WORD
    }

    fn check_budgets(&self) -> Result<()> {
        self.stock.weights.budget.check().and_then(|()| self.library.budget.check())
    }

    fn buffer(&mut self, name: &str, ty: impl Into<ValueType>, storage: Storage) -> BufferId {
        let ty = ty.into();
        self.program.buffers.push(Buffer { name: name.to_owned(), ty: ty.room(), count: ty.count(), storage });
        BufferId(self.program.buffers.len() - 1)
    }

    /// Makes the next buffer of `io` the array of the caller's sizes, if there are any.
    fn take_sizes(&mut self, module: &Module, function: &Function) {
        let sizes = function.sizes();
        if sizes.is_empty() {
            return;
        }
        let buffer = self.buffer(
            "sizes",
            ValueType::new(ElementType::I64, &[sizes.len()]),
            Storage::Io(self.program.buffers.len()),
        );
        let cells = || sizes.iter().cloned().zip((0..).step_by(size_of::<i64>()).map(|offset| (buffer, offset)));
        self.cells.extend(cells());
        // A run on full state has sizes past their ranges too, so this comes first. A plain sum is safe with any sizes.
        let is_sum = |excess: &Size| excess.index().terms().iter().all(|(atom, _)| matches!(atom, Atom::Size(_)));
        for excess in function.overflows(module).into_iter().filter(is_sum) {
            let cells = self.cells(excess.variables());
            self.push(Step::Require(excess, cells, Status::StateFull));
        }
        cells().for_each(|(size, cell)| self.define(&size, cell, Status::SizeOutOfRange));
    }

    fn define(&mut self, variable: &Variable, cell: Cell, status: Status) {
        self.cells.insert(variable.clone(), cell);
        self.push(Step::Define(variable.clone(), cell, status));
    }

    fn cells(&self, variables: impl IntoIterator<Item = Variable>) -> Cells {
        let variables: BTreeSet<Variable> = variables.into_iter().collect();
        variables.into_iter().map(|variable| (variable.clone(), self.cells[&variable])).collect()
    }

    fn constant(&mut self, name: &str, tensor: Tensor) -> BufferId {
        let buffer = self.buffer(name, tensor.ty(), Storage::Unplaced);
        self.constants.insert(buffer, tensor);
        buffer
    }

    /// The elements of a constant buffer, which are widened if it is narrow.
    fn data(&mut self, buffer: BufferId) -> Option<Tensor> {
        self.constants.get(&buffer).cloned().or_else(|| Some(self.stock.real(self.narrow.get(&buffer)?)?.0))
    }

    fn push(&mut self, step: Step) {
        for buffer in step.buffers() {
            if self.program[buffer].storage == Storage::Unplaced
                && let Some(tensor) = self.data(buffer)
            {
                self.program.buffers[buffer.0].storage = Storage::Weights(self.stock.plain(&tensor));
            }
        }
        self.program.steps.push(step);
    }
}

/// The lowering of one graph: a function's body, or a region.
struct Lowering<'a, 's> {
    state: &'a mut State<'s>,
    graph: &'a Graph,
    fusion: Fusion,
    use_counts: Vec<usize>,
    preferred: Vec<Option<usize>>,
    /// Where each value is, once it has been stored.
    places: Vec<Option<Place>>,
    /// Where each value will be needed in the end, if that is known.
    wanted: Vec<Option<Place>>,
    /// The same for the results of each `If` and `Loop`, by their positions.
    wanted_results: HashMap<(Value, usize), Place>,
    /// The results of each `If` and `Loop`.
    region_results: HashMap<Value, Vec<Place>>,
    /// The [bounds](bounds) that have been asked for.
    bounds: RefCell<HashMap<Value, [i128; 2]>>,
    /// The left sides of products that have been rounded to bytes.
    rounded: HashMap<(Value, Rounded), BufferId>,
    /// The same for those that have been balanced, with the level of each.
    balanced: HashMap<Original, (f32, BufferId)>,
}

fn axes(shape: &[Size]) -> Vec<Axis> {
    shape.iter().enumerate().map(|(id, length)| Axis::new(id, length)).collect()
}

fn indices(axes: &[Axis]) -> Vec<Index> {
    axes.iter().map(Axis::index).collect()
}

impl<'a, 's> Lowering<'a, 's> {
    /// Adds the steps that compute the results of `graph` into `results`, which may be places of its parameters.
    fn run(state: &'a mut State<'s>, graph: &'a Graph, parameters: &[Place], results: &[Place]) -> Result<()> {
        let mut this = Self {
            state,
            graph,
            fusion: Fusion::new(graph),
            use_counts: graph.use_counts(),
            preferred: preferred_axes(graph),
            places: vec![None; graph.len()],
            wanted: vec![None; graph.len()],
            wanted_results: HashMap::new(),
            region_results: HashMap::new(),
            bounds: RefCell::default(),
            rounded: HashMap::new(),
            balanced: HashMap::new(),
        };
        for (parameter, place) in graph.parameters.iter().zip(parameters) {
            this.places[parameter.index()] = Some(place.clone());
        }
        let staged = this.stage(parameters, results);
        this.propagate_wishes(&staged);
        this.require_after(None);
        for (value, node) in graph.nodes() {
            this.lower_node(value, &node.op)?;
            this.state.check_budgets()?;
        }
        for (&result, place) in graph.results.iter().zip(&staged) {
            this.deliver(result, place);
        }
        for ((&result, from), to) in graph.results.iter().zip(&staged).zip(results) {
            if from == to || from.steps != to.steps || !this.state.program.coalesce(from.buffer, to.buffer) {
                this.copy(result, from, to);
            }
        }
        Ok(())
    }

    /// Tests the requirements that wait for this definition.
    fn require_after(&mut self, definition: Option<Value>) {
        for requirement in self.graph.requirements_after(definition) {
            let cells = self.state.cells(requirement.excess.variables());
            self.state.push(Step::Require(requirement.excess.clone(), cells, requirement.status));
        }
    }

    fn lower_node(&mut self, value: Value, op: &'a Op) -> Result<()> {
        let inputs = &self.graph[value].inputs;
        if let Op::Check(status) = *op {
            let ok = self.cell(inputs[0]);
            self.state.push(Step::Check(ok, status));
        } else if *op == Op::Gather {
            self.pack_table(inputs[0]);
        }
        let place = match op {
            Op::Parameter => return Ok(()),
            Op::Define(variable) => {
                let cell = self.cell(inputs[0]);
                self.state.define(variable, cell, Status::BoundExceeded);
                self.require_after(Some(value));
                return Ok(());
            }
            Op::If { then, otherwise } => return self.lower_if(value, then, otherwise),
            Op::Loop(repeat) => return self.lower_loop(value, repeat),
            _ if self.fusion.roles[value.index()] != Role::Stored => return Ok(()),
            _ if self.graph[value].ty.is_empty() => self.allocate(value, None),
            Op::Constant(literal) => {
                let name = literal.name.as_deref().unwrap_or(self.name(value));
                Place::row_major(self.state.constant(name, literal.tensor.clone()), self.shape(value))
            }
            Op::Dequantize(coding) => self.lower_dequantize(value, coding),
            Op::Result(position) => self.region_results[&inputs[0]][*position].clone(),
            &Op::Concat { axis } => {
                let place = self.destination(value, None);
                inputs.iter().zip(self.parts(value, axis, &place)).for_each(|(&part, to)| self.deliver(part, &to));
                place
            }
            Op::Map(_) | Op::Gather | Op::View(_) | Op::Reshape(_) | Op::Check(_) => self.lower_fused(value)?,
            Op::Scatter(op) => self.lower_scatter(value, *op),
            Op::Unview { view, .. } => self.lower_unview(value, view),
            _ => self.lower_heavy(value, value)?.expect("a kernel can store its own result"),
        };
        self.places[value.index()] = Some(place);
        Ok(())
    }

    /// Stores an elementwise node, as the epilogue of its host if that kernel can compute it.
    fn lower_fused(&mut self, value: Value) -> Result<Place> {
        if let Some(host) = self.fusion.hosts[value.index()] {
            if let Some(place) = self.lower_heavy(host, value)? {
                return Ok(place);
            }
            self.places[host.index()] = self.lower_heavy(host, host)?;
        }
        let place = self.destination(value, None);
        self.deliver(value, &place);
        Ok(place)
    }

    /// Runs the kernel of `host` and stores `root`, which is the same node or its epilogue. Returns `None`, having
    /// stored neither, if the kernel cannot compute that epilogue.
    fn lower_heavy(&mut self, host: Value, root: Value) -> Result<Option<Place>> {
        let node = &self.graph[host];
        let place = self.destination(root, required_axis(&node.op, node.ty.rank()));
        let draft = Draft::new(&place).with_host(host, root);
        let launched = match &node.op {
            Op::Dot => self.lower_dot(draft)?,
            Op::Conv { window, groups, .. } => self.lower_conv(draft, window, *groups)?,
            Op::Pool { op, window } => self.lower_pool(draft, *op, window),
            Op::Attention(attention) => self.lower_attention(draft, *attention),
            _ => {
                self.lower_lines(draft);
                true
            }
        };
        Ok(launched.then_some(place))
    }

    fn shape(&self, value: Value) -> &'a [Size] {
        &self.graph[value].ty.shape
    }

    fn name(&self, value: Value) -> &'a str {
        self.graph[value].origin.last().map_or("", |name| name)
    }

    /// A new buffer for `value`.
    fn allocate(&mut self, value: Value, innermost: Option<usize>) -> Place {
        self.allocate_in_order(value, &axis_order(self.shape(value).len(), innermost))
    }

    fn allocate_in_order(&mut self, value: Value, order: &[usize]) -> Place {
        let buffer = self.state.buffer(self.name(value), &self.graph[value].ty, Storage::Unplaced);
        Place::dense(buffer, self.shape(value), order)
    }

    /// Where to store `value`, for a kernel that must write contiguously along `axis`.
    fn destination(&mut self, value: Value, axis: Option<usize>) -> Place {
        match &self.wanted[value.index()] {
            Some(place) if axis.is_none_or(|axis| place.is_contiguous_along(axis, self.shape(value))) => place.clone(),
            _ => self.allocate(value, axis.or(self.preferred[value.index()])),
        }
    }

    /// Where `value` already is, if it is stored or is an evenly spaced part of something stored.
    fn locate(&self, value: Value) -> Option<Place> {
        let axes = axes(self.shape(value));
        let (source, index) = self.look_through(value, indices(&axes), |_| {});
        let place = self.places[source.index()].as_ref()?;
        let position = place.at(&index);
        let steps = axes.iter().map(|axis| Size::of(position.step(axis.var)?)).collect::<Option<_>>()?;
        let offset = Size::of(position.filter(|atom, _| !atom.mentions(&|_| true)) + position.constant())?;
        Some(Place { buffer: place.buffer, offset, steps })
    }

    /// A place that holds `value` and passes `suits`. If there is none, it is copied to one with axes in `order`.
    fn require(&mut self, value: Value, order: &[usize], suits: impl Fn(&Place) -> bool) -> Place {
        if self.graph[value].ty.is_empty() {
            return self.allocate(value, None);
        }
        self.locate(value).filter(suits).unwrap_or_else(|| {
            let place = self.allocate_in_order(value, order);
            self.deliver(value, &place);
            self.places[value.index()] = Some(place.clone());
            place
        })
    }

    /// Any place that holds `value`.
    fn stored(&mut self, value: Value) -> Place {
        self.require(value, &axis_order(self.shape(value).len(), self.preferred[value.index()]), |_| true)
    }
}
