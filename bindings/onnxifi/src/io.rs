//! A network, with the caller's buffer for each of its tensors.

use std::sync::Arc;

use castnet::runtime::{ExecutionContext, External};
use castnet::stub::{Category, Symbol};
use castnet::{DeclaredTensor, TensorType};

use crate::descriptor::{Buffer, Buffers};
use crate::error::{Result, ensure, error};
use crate::host::Network;
use crate::model::check_type;
use crate::sequence::pad;

pub struct Io {
    pub network: Arc<Network>,
    /// By position in the network's `io`. An output that the model lists twice is bound once.
    buffers: Vec<(usize, Buffer)>,
}

impl Io {
    /// `inputs` are the network's, and of their types or fit to be padded to them.
    pub fn new(network: Arc<Network>, mut inputs: Buffers, mut outputs: Buffers) -> Result<Self> {
        let results = || network.io.iter().filter(|symbol| symbol.category == Category::Output);
        for (name, buffer) in &outputs {
            let symbol = results().find(|symbol| symbol.name == *name);
            let symbol = symbol.ok_or_else(|| error!(INVALID_NAME, "the graph has no output {name:?}"))?;
            check_type(&DeclaredTensor::from(symbol), &buffer.ty)?;
        }
        for Symbol { name, .. } in results() {
            ensure!(outputs.contains_key(name), UNIDENTIFIED_NAME, "the output {name:?} has no descriptor");
        }
        let mut buffers = Vec::new();
        for (position, symbol) in network.io.iter().enumerate() {
            let given = if symbol.category == Category::Output { &mut outputs } else { &mut inputs };
            buffers.extend(given.remove(&symbol.name).map(|buffer| (position, buffer)));
        }
        let io = Self { network, buffers };
        io.check_written().map(|()| io)
    }

    fn check_written(&self) -> Result<()> {
        for (position, buffer) in &self.buffers {
            let symbol @ Symbol { name, category, .. } = &self.network.io[*position];
            if *category != Category::Input {
                check_type(&DeclaredTensor::from(symbol), &buffer.ty)?;
                let is_alone = self.buffers.iter().all(|(at, other)| at == position || !buffer.overlaps(other));
                ensure!(is_alone, INVALID_MEMORY_LOCATION, "the buffer of {name:?} overlaps another");
            }
        }
        Ok(())
    }

    /// A context over the buffers. Only an input that must be padded is copied.
    ///
    /// # Safety
    ///
    /// The inputs are ready, and only the host manager's runs use the buffers for as long as the context is used.
    pub unsafe fn context(&self) -> Result<ExecutionContext> {
        let mut context = ExecutionContext::default();
        for (position, buffer) in &self.buffers {
            let symbol = &self.network.io[*position];
            let ty = TensorType::from(symbol);
            // SAFETY: the caller vouches for the memory, and the host manager runs one request at a time. `new` has
            // checked that what is written has this type and overlaps nothing.
            let external = unsafe {
                match symbol.category {
                    Category::Input if ty != buffer.ty => pad(buffer.bytes(), &buffer.ty.shape, ty)?.into(),
                    Category::Input => External::from_ptr(ty, buffer.start())?,
                    _ => External::from_mut_ptr(ty, buffer.start())?,
                }
            };
            context.set_external(*position, Some(external));
        }
        Ok(context)
    }
}
