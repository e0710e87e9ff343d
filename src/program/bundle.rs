//! Describes a planned program's memory to its caller.

use castnet_runtime_stub::{Bound, Category, RuntimeBundle, Symbol};

use super::{Buffer, Library, Program, Storage};
use crate::graph::{Function, Module};

impl Program {
    /// `library` must be complete, because every function is given all the weights.
    pub fn bundle(&self, module: &Module, function: &Function, library: &Library, stack_size: usize) -> RuntimeBundle {
        let io = function.io();
        let symbol = |Buffer { name, ty, storage }: &Buffer| {
            let mut bounds = Vec::new();
            let (category, offset) = match *storage {
                Storage::Io(position) => {
                    for &(axis, count) in &module.placeholder(io[position]).bounds {
                        let count = io.iter().position(|&other| other == count)?;
                        bounds.push(Bound { axis: axis as u32, count: count as u32 });
                    }
                    match [function.inputs(), function.outputs()].map(|list| list.contains(&io[position])) {
                        [true, true] => (Category::State, position),
                        [true, false] => (Category::Input, position),
                        [false, _] => (Category::Output, position),
                    }
                }
                Storage::Weights(offset) => (Category::Constant, offset),
                Storage::Workspace(offset) => (Category::Activation, offset),
                Storage::Unplaced => return None,
            };
            Some(Symbol {
                name: name.clone(),
                category,
                element: ty.element,
                shape: ty.shape.iter().map(|&extent| extent as u64).collect(),
                offset: offset as u64,
                size: ty.byte_size() as u64,
                bounds,
                quantization: None,
            })
        };
        let shared_out = library.kernels.iter().filter(|kernel| kernel.is_parallel);
        RuntimeBundle {
            weights_size: library.weights.bytes.len() as u64,
            workspace_size: self.workspace_size as u64,
            thread_workspace_size: shared_out.map(|kernel| kernel.code.scratch_size as u64).max().unwrap_or(0),
            peak_live_size: self.peak_live_size as u64,
            stack_size: stack_size as u64,
            symbols: self.buffers.iter().filter_map(symbol).collect(),
        }
    }
}
