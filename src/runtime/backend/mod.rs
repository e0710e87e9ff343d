//! Backends, and the functions that they compile.

mod cpu;
mod interpreter;

use std::io::{Read, Write};
use std::sync::Arc;

use castnet_runtime_stub::{KernelInfo, RuntimeBundle};
pub use cpu::CpuBackend;
pub use interpreter::InterpreterBackend;

use super::{ExecutionContext, Result, RuntimeError};
use crate::graph::{Function, Module};

/// A way to run functions.
pub trait Backend: Send + Sync {
    /// A short name, such as `cpu`.
    fn name(&self) -> &str;

    /// Compiles one of the functions of `module`. The result holds its constants, so the module can be dropped.
    fn compile(&self, module: &Module, function: &Function) -> Result<Arc<dyn CompiledFunction>>;

    /// Loads the functions of a block stream, which needs no graph. By default that is not supported.
    ///
    /// # Safety
    ///
    /// As for [`Model::from_bytes`](castnet_runtime_stub::Model::from_bytes): the stream is native code that you trust.
    unsafe fn deserialize(&self, _stream: &mut dyn Read) -> Result<Vec<Arc<dyn CompiledFunction>>> {
        Err(RuntimeError::NotSerializable(self.name().to_owned()))
    }
}

/// A function that is ready to run, on any number of threads at once.
pub trait CompiledFunction: Send + Sync {
    /// The function's name.
    fn name(&self) -> &str;

    /// The [name](Backend::name) of the backend that compiled it.
    fn backend_name(&self) -> &str;

    /// Its tensors, and the memory that it needs. [`Function::symbols`] gives the tensors.
    fn bundle(&self) -> &RuntimeBundle;

    /// Its trace map: for each kernel, the model nodes that it computes.
    fn kernels(&self) -> &[KernelInfo] {
        &[]
    }

    /// Runs once, on this thread, and begins with [`ExecutionContext::prepare`].
    /// After a failure the outputs hold anything, and the state is undefined.
    fn execute(&self, context: &mut ExecutionContext) -> Result<()>;

    /// Frees what only loading needed. A host manager calls this once the function is on its devices.
    fn finish_loading(&self) {}

    /// Describes the function's memory and kernels.
    fn to_json(&self) -> String {
        let mut description = crate::describe::function(self.name(), self.bundle(), self.kernels());
        description["backend"] = self.backend_name().into();
        description.to_string()
    }

    /// Writes a block stream that holds the function. By default that is not supported.
    fn serialize(&self, _stream: &mut dyn Write) -> Result<()> {
        Err(RuntimeError::NotSerializable(self.backend_name().to_owned()))
    }
}
