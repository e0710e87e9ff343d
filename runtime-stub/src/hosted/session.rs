//! The safe way to run a function: every buffer is checked against its symbol before any code runs.

use std::sync::Arc;

use crate::{Callable, Category, Function, Input, Output, RunError, ThreadPool, Workspace};

/// A function with a workspace of its own, made by [`Model::session`](crate::Model::session).
///
/// It keeps its model loaded. Sessions of one model may run at the same time, each on its own thread.
#[derive(Debug)]
pub struct Session {
    callable: Callable,
    workspace: Workspace,
    pool: Option<Arc<ThreadPool>>,
    /// Empty until they are set.
    sizes: Vec<i64>,
    /// Kept between runs only for its capacity.
    io: Vec<*mut u8>,
}

// SAFETY: the pointers in `io` are used only within the run that stored them, which borrows the session mutably.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}

impl Session {
    pub(super) fn new(callable: Callable, pool: Option<Arc<ThreadPool>>) -> Result<Self, RunError> {
        let bundle = &callable.function().bundle;
        let workspace = Workspace::new(bundle.workspace_size_for(pool.as_deref().map_or(1, ThreadPool::threads)))?;
        let io = Vec::with_capacity(bundle.io().len());
        let sizes = Vec::with_capacity(bundle.sizes.len());
        Ok(Self { callable, workspace, pool, sizes, io })
    }

    /// The function that this session runs.
    pub fn function(&self) -> &Function {
        self.callable.function()
    }

    /// The workspace, as the last run left it.
    pub fn workspace_mut(&mut self) -> &mut Workspace {
        &mut self.workspace
    }

    /// Chooses the function's [sizes](crate::RuntimeBundle::sizes) for the runs that follow, without allocating.
    /// [`RuntimeBundle::sizes_for`](crate::RuntimeBundle::sizes_for) finds them from shapes. After an error none are set.
    pub fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), RunError> {
        self.sizes.clear();
        self.callable.function().bundle.check_sizes(sizes)?;
        self.sizes.extend(sizes);
        Ok(())
    }

    /// The sizes that are set.
    pub fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    /// Runs the function once. A run that succeeds allocates nothing.
    ///
    /// `inputs` has a buffer for each [`Category::Input`], in order. `outputs` has one for each [`Category::State`],
    /// then one for each [`Category::Output`]. Each has its tensor's [real size](crate::Symbol::size_for), so a function
    /// with open sizes needs [`set_sizes`](Self::set_sizes) first.
    pub fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<(), RunError> {
        self.bind(inputs, outputs)?;
        // SAFETY: `bind` checked every buffer, and they stay borrowed, the mutable ones exclusively.
        Ok(unsafe { self.callable.call(&self.io, &mut self.workspace, self.pool.as_deref()) }?)
    }

    /// Like [`run`](Self::run), and calls `on_event(kernel, ended)` on this thread before and after each kernel.
    ///
    /// `kernel` indexes [`Function::kernels`]. The function must have a [`Function::traced_entry`].
    pub fn run_traced(
        &mut self,
        inputs: &[Input],
        outputs: &mut [Output],
        on_event: impl FnMut(usize, bool),
    ) -> Result<(), RunError> {
        self.bind(inputs, outputs)?;
        // SAFETY: as in `run`.
        Ok(unsafe { self.callable.call_traced(&self.io, &mut self.workspace, self.pool.as_deref(), on_event) }?)
    }

    /// Checks the buffers, and fills `io` with their addresses.
    fn bind(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<(), RunError> {
        let bundle = &self.callable.function().bundle;
        if let Some(unset) = bundle.sizes.get(self.sizes.len()) {
            return Err(RunError::SizeNotSet(unset.clone()));
        }
        let symbols = bundle.io();
        let read = symbols.iter().filter(|symbol| symbol.category == Category::Input);
        let written = symbols.iter().filter(|symbol| matches!(symbol.category, Category::State | Category::Output));
        if inputs.len() != read.clone().count() {
            let expected = read.map(|symbol| symbol.name.clone()).collect();
            return Err(RunError::InputCount { expected, given: inputs.len() });
        }
        if outputs.len() != written.clone().count() {
            let expected = written.map(|symbol| symbol.name.clone()).collect();
            return Err(RunError::OutputCount { expected, given: outputs.len() });
        }
        self.io.resize(symbols.len(), std::ptr::null_mut());
        for (symbol, input) in read.zip(inputs) {
            self.io[symbol.offset as usize] = input.address_for(symbol, &self.sizes)?;
        }
        for (symbol, output) in written.zip(outputs) {
            self.io[symbol.offset as usize] = output.address_for(symbol, &self.sizes)?;
        }
        if let Some(symbol) = bundle.sizes_symbol() {
            self.io[symbol.offset as usize] = self.sizes.as_mut_ptr().cast();
        }
        Ok(())
    }
}
