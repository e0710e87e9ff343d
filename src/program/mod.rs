//! Kernels over buffers: what a graph becomes once fusion, layout and memory are decided.

mod blocking;
mod bundle;
mod coalesce;
mod fusion;
mod layout;
mod legalize;
mod lower;
mod plan;
mod scatter;
mod stock;
mod text;
mod verify;
mod weights;

use std::collections::HashMap;

pub(crate) use blocking::block;
use castnet_runtime_stub::KernelInfo;
use castnet_runtime_stub::abi::Status;
pub(crate) use legalize::legalize;
pub(crate) use lower::{LowerOptions, lower};
pub use plan::Schedule;
pub(crate) use stock::Stock;
pub(crate) use weights::{Stamp, WeightStore};

use crate::graph::{Budget, Module, Resource};
use crate::kernel::Descriptor;
use crate::kernel::ir::{Kernel, Statement};
use crate::tensor::TensorType;

/// One function.
#[derive(Debug, Default)]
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
    /// Whether any of them multiplies bytes.
    pub has_byte_products: bool,
    /// Once it has run out, lowering fails after the node that it is at.
    budget: Budget,
}

#[derive(Debug)]
pub(crate) struct NamedKernel {
    pub name: String,
    pub code: Kernel,
    /// The number of buffers that it takes.
    pub buffers: usize,
    /// Whether it has enough work to gain from more threads.
    pub is_parallel: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KernelId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(pub usize);

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    /// The model node that it holds the result of.
    pub name: String,
    pub ty: TensorType,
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

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Launch(Launch),
    /// Returns the status unless the `bool` is true.
    Check(Cell, Status),
    If {
        condition: Cell,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// While the `bool` is true and the `i64` counter is below `limit`, runs the body and adds 1 to the counter.
    Loop {
        proceed: Cell,
        counter: Cell,
        limit: usize,
        body: Vec<Step>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub number: usize,
    pub kernel: KernelId,
    /// The buffer that it writes, then those that it reads.
    pub buffers: Vec<BufferId>,
    /// The first thread's scratch memory. Other threads find theirs after the end of the workspace.
    pub scratch: Option<BufferId>,
    /// The buffers of which it reads each element only to compute the same element of its result, so that the result
    /// can take their place.
    pub overwritable: Vec<BufferId>,
}

/// The arithmetic operations below which a kernel is done before other threads would have joined in.
const PARALLEL_OPERATIONS: u64 = 1 << 15;

/// The statements of a kernel that take as long to compile as one call of it.
const STATEMENTS_PER_CALL: usize = 32;

fn statements(body: &[Statement]) -> usize {
    let inside = |statement: &Statement| match statement {
        Statement::For(_, body) | Statement::If(_, body) | Statement::Tile(body) => statements(body),
        _ => 0,
    };
    body.len() + body.iter().map(inside).sum::<usize>()
}

impl Library {
    pub fn new(module: &Module) -> Self {
        Self {
            kernels: Vec::new(),
            known: HashMap::new(),
            has_byte_products: false,
            budget: Budget::new(module.holdings),
        }
    }

    /// The kernel for `descriptor`. Equal kernels are built once.
    fn kernel(&mut self, descriptor: Descriptor, buffers: usize, options: LowerOptions) -> KernelId {
        self.budget.count(Resource::Instructions, STATEMENTS_PER_CALL);
        self.has_byte_products |= descriptor.multiplies_bytes();
        *self.known.entry(descriptor).or_insert_with_key(|descriptor| {
            let summary = descriptor.summary();
            let code = descriptor.clone().build(options.machine, options.goal);
            self.budget.count(Resource::Instructions, statements(&code.body));
            let is_parallel = code.item.extent > 1 && summary.operations >= PARALLEL_OPERATIONS;
            let name = format!("{}_{}", summary.kind, self.kernels.len());
            self.kernels.push(NamedKernel { name, code, buffers, is_parallel });
            KernelId(self.kernels.len() - 1)
        })
    }
}

impl Step {
    /// The buffers that the step itself touches, apart from those of the steps inside it.
    fn buffers(&self) -> Vec<BufferId> {
        match self {
            Self::Launch(launch) => launch.buffers.iter().copied().chain(launch.scratch).collect(),
            Self::Check(condition, _) | Self::If { condition, .. } => vec![condition.0],
            Self::Loop { proceed, counter, .. } => vec![proceed.0, counter.0],
        }
    }
}

impl std::ops::Index<BufferId> for Program {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}
