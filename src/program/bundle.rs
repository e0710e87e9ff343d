//! Describes a planned program's memory to its caller.

use castnet_runtime_stub::{Category, RuntimeBundle};

use super::{Buffer, Library, Program, Storage};
use crate::graph::{Function, Module};

impl Program {
    /// It leaves the sizes of the weights and the stack to be filled in.
    pub fn bundle(&self, module: &Module, function: &Function, library: &Library) -> RuntimeBundle {
        let symbol = |Buffer { name, ty, storage, .. }: &Buffer| match *storage {
            Storage::Weights(offset) => Some(ty.symbol(name, Category::Constant, offset)),
            Storage::Workspace(offset) => Some(ty.symbol(name, Category::Activation, offset)),
            Storage::Io(_) | Storage::Unplaced => None,
        };
        let shared_out = library.used().map(|(_, kernel)| kernel).filter(|kernel| kernel.is_parallel);
        let mut bundle = RuntimeBundle::default();
        bundle.workspace_size = self.workspace_size as u64;
        bundle.thread_workspace_size = shared_out.map(|kernel| kernel.code.scratch_size as u64).max().unwrap_or(0);
        bundle.peak_live_size = self.peak_live_size as u64;
        bundle.symbols = function.symbols(module).into_iter().chain(self.buffers.iter().filter_map(symbol)).collect();
        bundle.sizes = function.size_ranges();
        bundle.fixed_inputs = module.still_fixed();
        bundle
    }
}
