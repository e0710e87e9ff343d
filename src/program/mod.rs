//! Kernels over buffers: what a graph becomes once fusion, layout and memory are decided.

mod blocking;
mod bundle;
mod coalesce;
mod fusion;
mod layout;
mod legalize;
mod lower;
mod narrow;
mod plan;
mod roll;
mod round;
mod scatter;
mod stock;
mod survey;
mod text;
mod verify;
mod weights;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

pub(crate) use blocking::block;
use castnet_runtime_stub::KernelInfo;
use castnet_runtime_stub::abi::Status;
pub(crate) use legalize::legalize;
pub(crate) use lower::{LowerOptions, is_worth_crossing, lower};
pub use plan::Schedule;
pub(crate) use round::round;
pub(crate) use stock::Stock;
pub(crate) use weights::{Stamp, WeightStore};

use crate::graph::{Budget, Module, Resource};
use crate::kernel::Descriptor;
use crate::kernel::ir::{Kernel, Statement};
use crate::size::{Size, Variable};
use crate::target::Extra;
use crate::tensor::{ElementType, TensorType};

/// One function.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    /// The caller's buffers come first, in the order of `io`.
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    /// A description of each launch, by its number.
    pub launches: Vec<KernelInfo>,
    pub workspace_size: usize,
    peak_live_size: usize,
    peak_time: usize,
}

/// The kernels that the functions of one level share.
#[derive(Debug)]
pub(crate) struct Library {
    pub kernels: Vec<NamedKernel>,
    known: HashMap<Descriptor, KernelId>,
    /// The ways to multiply that any of them has a use for.
    pub extras: HashSet<Extra>,
    /// Once it has run out, lowering fails after the node that it is at.
    budget: Budget,
}

#[derive(Debug)]
pub(crate) struct NamedKernel {
    pub name: String,
    pub code: Kernel,
    /// The number of buffers that it takes.
    pub buffers: usize,
    /// The variables that it takes after them.
    pub sizes: Vec<Variable>,
    /// Whether it has enough work to gain from more threads.
    pub is_parallel: bool,
    descriptor: Descriptor,
    /// The launches of it. Rolling can leave a kernel with none.
    uses: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    /// The model node that it holds the result of.
    pub name: String,
    /// Its room, and the elements of that which a run uses. They are the first.
    pub ty: TensorType,
    pub count: Size,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// At a position of `io`.
    Io(usize),
    Weights(usize),
    Workspace(usize),
    /// Nowhere: before the planner has run, or because no step touches it.
    Unplaced,
}

/// One element in memory: a buffer and a byte offset.
pub(crate) type Cell = (BufferId, usize);

/// Where the `i64` value of each of some variables is.
pub(crate) type Cells = Vec<(Variable, Cell)>;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Launch(Launch),
    /// Returns the status unless the `bool` is true.
    Check(Cell, Status),
    /// Returns the status unless the `i64` is in the variable's range.
    Define(Variable, Cell, Status),
    /// Returns the status if the size is above 0.
    Require(Size, Cells, Status),
    If {
        condition: Cell,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// While the `bool` is true and the `i64` counter is below `limit`, runs the body and adds 1 to the counter.
    Loop {
        proceed: Cell,
        counter: Cell,
        limit: Size,
        cells: Cells,
        /// The buffers that begin with the loop, and that each pass writes a part of.
        stacks: Vec<BufferId>,
        body: Vec<Step>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub number: usize,
    pub kernel: KernelId,
    /// The buffer that it writes, then those that it reads.
    pub buffers: Vec<BufferId>,
    /// Those of its kernel's sizes, which are read before it begins.
    pub cells: Cells,
    /// The first thread's scratch memory. Other threads find theirs after the end of the workspace.
    pub scratch: Option<BufferId>,
    /// The buffers of which it reads each element only to compute the same element of its result, so that the result
    /// can take their place.
    pub overwritable: Vec<BufferId>,
    pub overlap: Option<Overlap>,
}

/// A launch's result may slide over `input`, which it reads from start to end: it must begin at least `lead` bytes before,
/// and the items must run in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overlap {
    pub input: BufferId,
    pub lead: usize,
}

impl Overlap {
    /// The most bytes that an input and a result of these sizes can share.
    fn saving(&self, input: usize, result: usize) -> usize {
        input.min(result.saturating_sub(self.lead))
    }
}

/// The arithmetic operations below which a kernel is done before other threads would have joined in.
const PARALLEL_OPERATIONS: u64 = 1 << 15;

/// The statements of a kernel that take as long to compile as one call of it.
const STATEMENTS_PER_CALL: usize = 32;

fn statements(body: &[Statement]) -> usize {
    let inside = |statement: &Statement| match statement {
        Statement::For(_, _, body) | Statement::If(_, body) | Statement::Tile(_, body) => statements(body),
        _ => 0,
    };
    body.len() + body.iter().map(inside).sum::<usize>()
}

impl Library {
    pub fn new(module: &Module) -> Self {
        Self {
            kernels: Vec::new(),
            known: HashMap::new(),
            extras: HashSet::new(),
            budget: Budget::new(module.holdings),
        }
    }

    /// The kernel for `descriptor`. Equal kernels are built once.
    fn kernel(&mut self, descriptor: Descriptor, buffers: usize, options: LowerOptions) -> KernelId {
        self.budget.count(Resource::Instructions, STATEMENTS_PER_CALL);
        self.extras.extend(descriptor.extra());
        let id = *self.known.entry(descriptor).or_insert_with_key(|descriptor| {
            let summary = descriptor.summary();
            let code = descriptor.clone().build(options.machine, options.goal);
            self.budget.count(Resource::Instructions, statements(&code.body));
            let is_parallel = code.item.extent > 1 && summary.operations >= PARALLEL_OPERATIONS;
            let name = format!("{}_{}", summary.kind, self.kernels.len());
            self.kernels.push(NamedKernel {
                name,
                sizes: code.sizes(),
                code,
                buffers,
                is_parallel,
                descriptor: descriptor.clone(),
                uses: 0,
            });
            KernelId(self.kernels.len() - 1)
        });
        self.kernels[id.0].uses += 1;
        id
    }

    /// The kernels that some step launches.
    pub fn used(&self) -> impl Iterator<Item = (KernelId, &NamedKernel)> {
        self.kernels.iter().enumerate().filter(|(_, kernel)| kernel.uses > 0).map(|(id, kernel)| (KernelId(id), kernel))
    }
}

impl Program {
    /// Whether threads may share out a launch.
    pub fn is_parallel(&self, launch: &Launch, library: &Library) -> bool {
        let bytes = launch.overlap.and_then(|overlap| self.bytes(overlap.input).zip(self.bytes(launch.buffers[0])));
        let slides = bytes.is_some_and(|(input, result)| input.start < result.end && result.start < input.end);
        library.kernels[launch.kernel.0].is_parallel && !slides
    }

    /// A buffer for a launch that needs `size` bytes of scratch memory, if that is any.
    fn add_scratch(&mut self, size: usize) -> Option<BufferId> {
        let ty = TensorType::new(ElementType::U8, [size]);
        (size > 0).then(|| {
            self.buffers.push(Buffer {
                name: "scratch".to_owned(),
                ty,
                count: size.into(),
                storage: Storage::Unplaced,
            });
            BufferId(self.buffers.len() - 1)
        })
    }

    fn bytes(&self, id: BufferId) -> Option<Range<usize>> {
        match self[id].storage {
            Storage::Workspace(offset) => Some(offset..offset + self[id].ty.byte_size()),
            _ => None,
        }
    }
}

impl Step {
    /// Whether it can end a run.
    fn may_stop(&self) -> bool {
        matches!(self, Self::Check(..) | Self::Define(..) | Self::Require(..))
    }

    /// The buffers that the step itself touches, apart from those of the steps inside it.
    fn buffers(&self) -> Vec<BufferId> {
        let with = |own: &[BufferId], cells: &Cells| {
            own.iter().copied().chain(cells.iter().map(|(_, cell)| cell.0)).collect::<Vec<_>>()
        };
        match self {
            Self::Launch(launch) => {
                [with(&launch.buffers, &launch.cells), launch.scratch.into_iter().collect()].concat()
            }
            Self::Check(cell, _) | Self::Define(_, cell, _) | Self::If { condition: cell, .. } => vec![cell.0],
            Self::Require(_, cells, _) => with(&[], cells),
            Self::Loop { proceed, counter, cells, stacks, .. } => {
                with(&[&[proceed.0, counter.0], &stacks[..]].concat(), cells)
            }
        }
    }
}

impl std::ops::Index<BufferId> for Program {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}
