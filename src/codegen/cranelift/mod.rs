//! The Cranelift back end: its settings, and the frame in which each routine is built.

mod entry;
mod instruction;
mod integer;
mod kernel;
mod neon;
mod schedule;

use std::fmt::Write;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, FuncRef, Function, InstBuilder, MemFlagsData, Signature, StackSlot,
    StackSlotData, StackSlotKind, Type, UserExternalName, UserFuncName, Value,
};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedRelocTarget};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::{CodegenError, Generator, Result, Routine, protection};
use crate::target::{Machine, Target};

/// Accesses never trap, and need no more than their element's alignment.
const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

/// How hard Cranelift works on a routine.
#[derive(Clone, Copy)]
enum Effort {
    /// For addressing and scalar code.
    Optimize,
    /// For tiles, whose accumulators the optimizer's reordering would spill, and for long lists of calls.
    AsWritten,
}

/// How a routine is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Called {
    Directly,
    /// As an entry point or a pool's task may be. It needs a landing pad.
    ByPointer,
}

pub(super) struct Backend {
    optimizing: OwnedTargetIsa,
    plain: OwnedTargetIsa,
}

fn failure(error: impl std::fmt::Debug) -> CodegenError {
    CodegenError(format!("{error:?}"))
}

impl Backend {
    pub fn new(target: &Target, machine: &Machine) -> Result<Self> {
        let isa = |opt_level: &str| {
            let mut flags = settings::builder();
            let verify = if cfg!(debug_assertions) { "true" } else { "false" };
            let chosen = [
                ("opt_level", opt_level),
                ("enable_verifier", verify),
                ("unwind_info", "false"),
                ("enable_probestack", "true"),
                ("probestack_strategy", "inline"),
            ];
            chosen.iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failure)?;
            let mut isa = isa::lookup(target.triple()).map_err(failure)?;
            let extensions = machine.cranelift_flags.iter().copied().flatten();
            extensions
                .chain(protection::cranelift_flags(target))
                .try_for_each(|name| isa.enable(name))
                .map_err(failure)?;
            isa.finish(settings::Flags::new(flags)).map_err(failure)
        };
        Ok(Self { optimizing: isa("speed")?, plain: isa("none")? })
    }

    fn isa(&self, effort: Effort) -> OwnedTargetIsa {
        match effort {
            Effort::Optimize => self.optimizing.clone(),
            Effort::AsWritten => self.plain.clone(),
        }
    }

    /// A signature in the target's C convention.
    fn signature(&self, parameters: &[Type], results: &[Type]) -> Signature {
        let [params, returns] = [parameters, results].map(|types| types.iter().copied().map(AbiParam::new).collect());
        Signature { params, returns, call_conv: self.plain.default_call_conv() }
    }

    /// The signature of a tile. Only kernels call tiles, so one convention serves every system.
    fn tile_signature(&self) -> Signature {
        Signature { call_conv: CallConv::SystemV, ..self.signature(&[I64], &[]) }
    }
}

/// A routine that is being built.
struct Body<'f> {
    b: FunctionBuilder<'f>,
    /// The most stack that any routine it refers to uses.
    callee_stack: usize,
    /// Where it puts the pointers that it passes to its callees.
    pointers: Option<StackSlot>,
}

impl Generator<'_> {
    /// Builds a routine from its parameters, compiles it and adds it to the code.
    fn define(
        &mut self,
        name: String,
        signature: Signature,
        called: Called,
        effort: Effort,
        build: impl FnOnce(&mut Self, &mut Body, &[Value]) -> Result<()>,
    ) -> Result<Routine> {
        let isa = self.backend.isa(effort);
        let mut function = Function::with_name_signature(UserFuncName::testcase(&name), signature);
        let mut scratch = FunctionBuilderContext::new();
        let mut body = Body { b: FunctionBuilder::new(&mut function, &mut scratch), callee_stack: 0, pointers: None };
        let start = body.b.create_block();
        body.b.append_block_params_for_function_params(start);
        body.b.switch_to_block(start);
        let parameters = body.b.block_params(start).to_vec();
        build(self, &mut body, &parameters)?;
        let Body { mut b, callee_stack, .. } = body;
        b.seal_all_blocks();
        b.finalize(isa.frontend_config());
        if let Some(clif) = &mut self.clif {
            _ = writeln!(clif, "{function}");
        }

        let callees = function.params.user_named_funcs().clone();
        let mut context = Context::for_function(function);
        let compiled =
            context.compile(&*isa, &mut ControlPlane::default()).map_err(|error| failure((&name, error.inner)))?;
        // Above the frame are the return address and the caller's frame pointer.
        let frame = 16 + compiled.buffer.frame_layout().map_or(0, |layout| layout.frame_to_fp_offset as usize);
        let alignment = compiled.buffer.alignment.max(16) as usize;
        let pad = match called {
            Called::ByPointer => protection::missing_pad(self.machine.isa, alignment),
            Called::Directly => Vec::new(),
        };
        let code = [pad.clone(), neon::patched(compiled)?].concat();
        let routine = self.code.append(name, &[], &code, alignment, frame + callee_stack);
        let start = routine.offset + pad.len();
        for relocation in compiled.buffer.relocs() {
            match &relocation.target {
                FinalizedRelocTarget::ExternalName(ExternalName::User(callee)) => {
                    let to = i64::from(callees[*callee].index) + relocation.addend;
                    self.code.resolve(start + relocation.offset as usize, relocation.kind, to)?;
                }
                // The second half of a pair, which is resolved with the first.
                FinalizedRelocTarget::Func(_) => {}
                outside => return Err(CodegenError(format!("the code would call {outside:?}"))),
            }
        }
        Ok(routine)
    }
}

impl Body<'_> {
    /// A reference to a routine, which is named by its offset.
    fn import(&mut self, routine: Routine, signature: Signature) -> FuncRef {
        self.callee_stack = self.callee_stack.max(routine.stack_size);
        let name = self.b.func.declare_imported_user_function(UserExternalName::new(0, routine.offset as u32));
        let signature = self.b.import_signature(signature);
        self.b.import_function(ExtFuncData {
            name: ExternalName::user(name),
            signature,
            colocated: true,
            patchable: false,
        })
    }

    /// The address of an array on the stack that holds `pointers` until the next call of this method.
    fn pointer_array(&mut self, pointers: &[Value]) -> Value {
        let empty = StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3);
        let slot = *self.pointers.get_or_insert_with(|| self.b.create_sized_stack_slot(empty));
        let size = &mut self.b.func.sized_stack_slots[slot].size;
        *size = (*size).max(8 * pointers.len() as u32);
        let array = self.b.ins().stack_addr(I64, slot, 0);
        for (offset, &pointer) in (0..).step_by(8).zip(pointers) {
            self.b.ins().store(MEMORY, pointer, array, offset);
        }
        array
    }

    fn pointer_at(&mut self, array: Value, position: usize) -> Value {
        self.b.ins().load(I64, MEMORY, array, 8 * position as i32)
    }

    /// Builds `then`, to run if `condition` is not zero.
    fn when<T>(&mut self, condition: Value, then: impl FnOnce(&mut Self) -> T) -> T {
        let [inside, after] = [(); 2].map(|()| self.b.create_block());
        self.b.ins().brif(condition, inside, &[], after, &[]);
        self.b.switch_to_block(inside);
        let result = then(self);
        self.b.ins().jump(after, &[]);
        self.b.switch_to_block(after);
        result
    }

    /// Builds `body`, to run `passes` times, which is not 0.
    fn count_down(&mut self, passes: Value, body: impl FnOnce(&mut Self)) {
        let [head, after] = [(); 2].map(|()| self.b.create_block());
        let left = self.b.append_block_param(head, I64);
        self.b.ins().jump(head, &[passes.into()]);
        self.b.switch_to_block(head);
        body(self);
        let next = self.b.ins().iadd_imm_s(left, -1);
        self.b.ins().brif(next, head, &[next.into()], after, &[]);
        self.b.switch_to_block(after);
    }

    /// Builds `body`, to run for each number from `first` to below `end`, which is greater.
    fn count<T>(&mut self, first: Value, end: Value, body: impl FnOnce(&mut Self, Value) -> T) -> T {
        let [head, after] = [(); 2].map(|()| self.b.create_block());
        let counter = self.b.append_block_param(head, I64);
        self.b.ins().jump(head, &[first.into()]);
        self.b.switch_to_block(head);
        let result = body(self, counter);
        let next = self.b.ins().iadd_imm_s(counter, 1);
        let more = self.b.ins().icmp(IntCC::UnsignedLessThan, next, end);
        self.b.ins().brif(more, head, &[next.into()], after, &[]);
        self.b.switch_to_block(after);
        result
    }
}
