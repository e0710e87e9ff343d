//! Gathers what one launch computes: its formula, its buffers, and the model nodes that went into it.

use std::collections::{BTreeSet, HashMap};

use castnet_runtime_stub::KernelInfo;

use super::{LowerOptions, Lowering};
use crate::graph::{Op, ScalarOp, Value};
use crate::kernel::{Axis, Descriptor, Formula, Index, Output, Term, TermId, Var};
use crate::program::layout::Place;
use crate::program::{BufferId, Launch, NamedKernel, Overlap, Step};
use crate::size::Size;
use crate::target::Goal;
use crate::tensor::ElementType;

/// A launch that is being put together.
#[derive(Clone)]
pub(super) struct Draft {
    pub formula: Formula,
    /// An element to add to the heavy kernel's own result: its buffer and its position.
    pub correction: Option<(BufferId, Index)>,
    /// The axes of the kernel, by which an index is known to need no clamp.
    axes: Vec<Axis>,
    destination: Place,
    buffers: Vec<BufferId>,
    /// The buffers that the kernel reads outside the formula.
    streamed: Vec<usize>,
    terms: HashMap<(Value, Vec<Index>), TermId>,
    nodes: BTreeSet<Value>,
    /// The heavy node that the kernel computes, and the node that it stores.
    fused: Option<(Value, Value)>,
}

impl Draft {
    pub fn new(destination: &Place) -> Self {
        Self {
            formula: Formula::default(),
            correction: None,
            axes: Vec::new(),
            destination: destination.clone(),
            buffers: vec![destination.buffer],
            streamed: Vec::new(),
            terms: HashMap::new(),
            nodes: BTreeSet::new(),
            fused: None,
        }
    }

    /// One axis for each of `shape`, which the kernel then runs over.
    pub fn over(&mut self, shape: &[Size]) -> Vec<Axis> {
        self.axes = super::axes(shape);
        self.axes.clone()
    }

    pub fn with_host(mut self, host: Value, root: Value) -> Self {
        self.fused = Some((host, root));
        self.crediting(host)
    }

    /// Counts `value` among the nodes that the launch computes.
    pub fn crediting(mut self, value: Value) -> Self {
        self.nodes.insert(value);
        self
    }

    pub fn host(&self) -> Value {
        self.fused.expect("a heavy kernel has a host").0
    }

    /// The kernel's number for a buffer that it reads by itself.
    pub fn stream(&mut self, buffer: BufferId) -> usize {
        let number = self.number(buffer);
        self.streamed.push(number);
        number
    }

    pub fn load(&mut self, element: ElementType, place: &Place, index: &[Index]) -> TermId {
        let buffer = self.number(place.buffer);
        self.formula.add(element, Term::Load(buffer, place.at(index)))
    }

    /// Stores `value` at this index of the destination.
    pub fn output(&self, value: TermId, index: &[Index]) -> Output {
        Output { value, position: self.destination.at(index) }
    }

    fn number(&mut self, buffer: BufferId) -> usize {
        self.buffers.iter().position(|&known| known == buffer).unwrap_or_else(|| {
            self.buffers.push(buffer);
            self.buffers.len() - 1
        })
    }
}

impl Lowering<'_, '_> {
    /// Follows movements back from an element of `value`, to the node that stores or computes it.
    pub(super) fn look_through(
        &self,
        mut value: Value,
        mut index: Vec<Index>,
        mut visit: impl FnMut(Value),
    ) -> (Value, Vec<Index>) {
        while self.places[value.index()].is_none() {
            let node = &self.graph[value];
            match &node.op {
                Op::View(view) => index = view.read_at(&index),
                Op::Reshape(shape) => index = Index::reshaped(&index, shape, self.shape(node.inputs[0])),
                Op::Check(_) => {}
                _ => break,
            }
            visit(value);
            value = node.inputs[node.inputs.len() - 1];
        }
        (value, index)
    }

    /// The term for the element of `value` at `index`.
    pub(super) fn element(&self, draft: &mut Draft, value: Value, index: &[Index]) -> TermId {
        // A movement that is computed from constants alone belongs to no layer in particular.
        let mut movements = Vec::new();
        let key = self.look_through(value, index.to_vec(), |movement| movements.push(movement));
        let value = key.0;
        let index = &key.1;
        let node = &self.graph[value];
        let place = &self.places[value.index()];
        let constant = place.as_ref().and_then(|place| self.state.constants.get(&place.buffer));
        if constant.is_none() {
            draft.nodes.extend(movements);
        }
        if let Some(&term) = draft.terms.get(&key) {
            return term;
        }
        let element = node.ty.element;
        let term = match (place, &node.op) {
            _ if let Some(only) = constant.filter(|tensor| tensor.len() == 1) => {
                let mut bits = [0; 8];
                bits[..element.size()].copy_from_slice(only.bytes());
                draft.formula.add(element, Term::Constant(u64::from_le_bytes(bits)))
            }
            (Some(place), _) if let Some(table) = self.state.tables.get(&place.buffer) => {
                self.table_entry(draft, table, &place.at(index))
            }
            (Some(place), _) => draft.load(element, place, index),
            (None, Op::Iota(_)) => draft.formula.add(element, Term::Position(index[0].clone())),
            (None, Op::Size(size)) => draft.formula.add(element, Term::Position(size.index())),
            (None, Op::Map(ScalarOp::MulFixed)) if self.is_never_negative(node.inputs[1]) => {
                draft.nodes.insert(value);
                let operands = [0, 1].map(|operand| self.element(draft, node.inputs[operand], index));
                draft.formula.add(element, Term::Fraction(operands))
            }
            (None, Op::Map(ScalarOp::Cast(ElementType::BF16))) if self.state.options.rounds => {
                draft.nodes.insert(value);
                let wide = self.element(draft, node.inputs[0], index);
                draft.formula.add(element, Term::Rounded(wide))
            }
            (None, Op::Map(op)) => {
                draft.nodes.insert(value);
                let operands = node.inputs.iter().map(|&input| self.element(draft, input, index)).collect();
                draft.formula.add(element, Term::Map(*op, operands))
            }
            (None, Op::Gather) => {
                draft.nodes.insert(value);
                let index = self.looked_up(draft, node.inputs[0], &node.inputs[1..], index);
                self.element(draft, node.inputs[0], &index)
            }
            (None, _) => {
                assert_eq!(value, draft.host(), "any other node is stored before it is read");
                let subject = draft.formula.add(element, Term::Subject);
                draft.correction.clone().map_or(subject, |(buffer, position)| {
                    let load = Term::Load(draft.number(buffer), position);
                    let terms = vec![subject, draft.formula.add(element, load)];
                    draft.formula.add(element, Term::Map(ScalarOp::Add, terms))
                })
            }
        };
        draft.terms.insert(key, term);
        term
    }

    fn is_never_negative(&self, value: Value) -> bool {
        let known = self.graph.constant(self.graph.viewed(value));
        known.is_some_and(|tensor| tensor.scalars().all(|number| number.to_i64() >= 0))
    }

    /// The index into `data` that the tensors `indices` hold at `index`.
    pub(super) fn looked_up(&self, draft: &mut Draft, data: Value, indices: &[Value], index: &[Index]) -> Vec<Index> {
        let coordinate = |(&coordinates, extent): (&Value, &Size)| {
            let term = self.element(draft, coordinates, index);
            draft.formula.look_up(term, self.bounds(coordinates), extent, &draft.axes)
        };
        indices.iter().zip(self.shape(data)).map(coordinate).collect()
    }

    /// What a heavy kernel stores for the element of its result at `index`.
    pub(super) fn epilogue(&self, draft: &mut Draft, index: &[Index]) -> Output {
        let (_, root) = draft.fused.expect("a heavy kernel has a host");
        let value = self.element(draft, root, index);
        draft.output(value, index)
    }

    /// Whether a product or a window, whose lanes lie along `axis`, can store `output`. The kernels for speed need it in
    /// their tile. For size, scalar code is better than a tensor of sums.
    pub(super) fn takes_epilogue(&self, draft: &Draft, output: &Output, axis: Var) -> bool {
        let LowerOptions { machine, goal, .. } = self.state.options;
        goal == Goal::Size || draft.formula.suits_tile(machine, output, axis)
    }

    /// Adds the launch of the kernel that `describe` makes from the draft's formula.
    pub(super) fn launch(
        &mut self,
        mut draft: Draft,
        output: Output,
        describe: impl FnOnce(Formula, Output) -> Descriptor,
    ) {
        let Draft { formula, buffers, streamed, .. } = &mut draft;
        let formula = std::mem::take(formula);
        let size = formula.element(output.value).size();
        let in_step = |number: &usize| {
            let mut loads = formula.loads().filter(|(buffer, ..)| buffer == number);
            !streamed.contains(number)
                && loads.all(|(_, element, index)| element.size() == size && *index == output.position)
        };
        let overwritable = (1..buffers.len()).filter(in_step).map(|number| buffers[number]).collect();

        self.push_launch(draft, describe(formula, output), overwritable);
    }

    /// Adds the launch of a kernel that has no formula.
    pub(super) fn launch_whole(&mut self, draft: Draft, descriptor: Descriptor) {
        self.push_launch(draft, descriptor, Vec::new());
    }

    fn push_launch(
        &mut self,
        Draft { buffers, nodes, .. }: Draft,
        descriptor: Descriptor,
        overwritable: Vec<BufferId>,
    ) {
        let summary = descriptor.summary();
        let mut names: Vec<String> = Vec::new();
        for name in nodes.iter().flat_map(|&node| self.graph[node].origin.iter()) {
            if !names.iter().any(|known| **known == **name) {
                names.push(name.to_string());
            }
        }
        let state = &mut *self.state;
        let kernel = state.library.kernel(descriptor, buffers.len(), state.options);
        let NamedKernel { descriptor, sizes, .. } = &state.library.kernels[kernel.0];
        let cells = state.cells(sizes.clone());
        let lead = (state.options.overlaps && cells.is_empty()).then(|| descriptor.lead()).flatten();
        let overlap = lead.map(|lead| Overlap { input: buffers[lead.input], lead: lead.bytes });
        let scratch = state.program.add_scratch(state.library.kernels[kernel.0].code.scratch_size);
        let number = state.program.launches.len();
        state.program.launches.push(KernelInfo::new(summary.to_string(), names, summary.operations));
        state.push(Step::Launch(Launch { number, kernel, buffers, cells, scratch, overwritable, overlap }));
    }
}
