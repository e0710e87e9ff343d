//! What an object's header and its Rust bindings both say about its levels and its selector.

use castnet_runtime_stub::{Function, Image, Level};

use super::EmitError;
use crate::codegen::{Export, Selector};
use crate::target::{Machine, System, Target};

pub(super) struct Levels<'a> {
    image: &'a Image,
    selector: Option<Selector>,
    /// Where nothing can ask the processor, what the program itself must be built for if the code is to count as
    /// supported.
    pub assumed: Option<&'static Machine>,
}

impl<'a> Levels<'a> {
    pub fn new(image: &'a Image, target: &Target) -> Result<Self, EmitError> {
        let selector = Selector::new(image, target)?;
        let machine = target.isa().best_with(image.processor.features);
        let is_assumed = selector.is_none() && target.system() != System::MacOs && machine.c_macro.is_some();
        Ok(Self { image, selector, assumed: is_assumed.then_some(machine) })
    }

    /// Each level with its functions, the best last.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = (Level, &'a [Function])> {
        self.image.levels().map(|(needs, functions)| (needs.level(), functions))
    }

    pub fn lowest(&self) -> Level {
        self.image.processor.level()
    }

    /// Their names, as a list.
    pub fn names(&self) -> String {
        self.all().map(|(level, _)| level.name).collect::<Vec<_>>().join(", ")
    }

    pub fn exports(&self, export: Export) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.exports(export))
    }

    /// The bytes of the object's code.
    pub fn code_size(&self) -> usize {
        self.selector.as_ref().map_or(self.image.code.len(), Selector::end)
    }

    /// The stack that a call through the selector needs.
    pub fn stack_size(&self, function: &Function) -> u64 {
        function.bundle.stack_size.max(self.selector.as_ref().map_or(0, |selector| selector.stack_size))
    }
}
