//! The safe way to run a function: every buffer is checked against its symbol before any code runs.

use std::sync::Arc;

use super::sizes::Axis;
use crate::{Callable, Category, Function, Input, Output, RunError, State, Symbol, ThreadPool, Workspace};

/// A function with a workspace and [state](State) of its own, made by [`Model::session`](crate::Model::session).
///
/// A [step](Self::step) updates that state. A [run](Self::run) leaves it alone, and takes the caller's.
///
/// It keeps its model loaded. Sessions of one model may run at the same time, each on its own thread.
#[derive(Debug)]
pub struct Session {
    callable: Callable,
    workspace: Workspace,
    state: State,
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
        let state = State::new(bundle)?;
        Ok(Self { callable, workspace, state, pool, sizes, io })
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
    /// then one for each [`Category::Output`]. Each has its tensor's [size](Symbol::size_for), so a function
    /// with open sizes needs [`set_sizes`](Self::set_sizes) first.
    pub fn run(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<(), RunError> {
        self.bind(inputs, outputs, &[Category::State, Category::Output])?;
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
        self.bind(inputs, outputs, &[Category::State, Category::Output])?;
        // SAFETY: as in `run`.
        Ok(unsafe { self.callable.call_traced(&self.io, &mut self.workspace, self.pool.as_deref(), on_event) }?)
    }

    /// Runs the function once on the session's own state, without allocating. After an error the state is as it was.
    ///
    /// `inputs` has a buffer for each [`Category::Input`], and `outputs` one for each [`Category::Output`]. The sizes follow from
    /// the state and from the inputs' [shapes](Input::with_shape), and replace any that were set.
    pub fn step(&mut self, inputs: &[Input], outputs: &mut [Output]) -> Result<(), RunError> {
        self.sizes_for(inputs)?;
        self.bind(inputs, outputs, &[Category::Output])?;
        self.state.bind(&mut self.io);
        // SAFETY: as in `run`. The state has room for any sizes, and only zeros, checked buffers and the code have filled it.
        unsafe { self.callable.call(&self.io, &mut self.workspace, self.pool.as_deref()) }?;
        self.state.advance(&self.sizes);
        Ok(())
    }

    /// Sets and returns the sizes that a [step](Self::step) on these inputs would have, which give the
    /// [shapes](Symbol::shape_for) of its outputs. After an error none are set.
    pub fn sizes_for(&mut self, inputs: &[Input]) -> Result<&[i64], RunError> {
        self.sizes.clear();
        let bundle = &self.callable.function().bundle;
        let shaped =
            read_symbols(bundle.io(), inputs)?.zip(inputs).filter_map(|(symbol, input)| Some((symbol, input.shape?)));
        shaped.clone().try_for_each(|(symbol, shape)| symbol.admit(shape, &bundle.sizes))?;
        let axes = self.state.axes().chain(shaped.flat_map(|(symbol, shape)| Axis::all(symbol, shape)));
        bundle.find_sizes(axes, &mut self.sizes).inspect_err(|_| self.sizes.clear())?;
        Ok(&self.sizes)
    }

    /// The state that its steps update.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The same, to [restore](State::restore) or to [seed](State::set_seed).
    pub fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    /// The [length](State::length) of its state.
    pub fn length(&self) -> u64 {
        self.state.length()
    }

    /// [Resets](State::reset) its state.
    pub fn reset(&mut self) {
        self.state.reset();
    }

    /// [Takes its state back](State::rewind) to an earlier length.
    pub fn rewind(&mut self, length: u64) -> Result<(), RunError> {
        self.state.rewind(length)
    }

    /// Checks the buffers, and fills `io` with their addresses. The mutable ones are for the tensors that are `written`.
    fn bind(&mut self, inputs: &[Input], outputs: &mut [Output], written: &[Category]) -> Result<(), RunError> {
        let bundle = &self.callable.function().bundle;
        if let Some(unset) = bundle.sizes.get(self.sizes.len()) {
            return Err(RunError::SizeNotSet(unset.clone()));
        }
        let symbols = bundle.io();
        let read = read_symbols(symbols, inputs)?;
        let written = symbols.iter().filter(|symbol| written.contains(&symbol.category));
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

/// The symbols of `io` that `inputs` stand for, if they are as many.
fn read_symbols<'a>(
    io: &'a [Symbol],
    inputs: &[Input],
) -> Result<impl Iterator<Item = &'a Symbol> + Clone + use<'a>, RunError> {
    let read = io.iter().filter(|symbol| symbol.category == Category::Input);
    if inputs.len() == read.clone().count() {
        return Ok(read);
    }
    Err(RunError::InputCount { expected: read.map(|symbol| symbol.name.clone()).collect(), given: inputs.len() })
}
