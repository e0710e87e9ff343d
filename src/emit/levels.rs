//! What an object's header and its Rust bindings both say about its levels and its selector.

use castnet_runtime_stub::{Function, Image, Level};

use super::EmitError;
use crate::codegen::{Export, Selector};
use crate::target::{System, Target};

pub(super) struct Levels<'a> {
    image: &'a Image,
    selector: Option<Selector>,
    /// Where nothing can ask the processor, the C macro that must be defined for the code to count as supported.
    pub condition: Option<&'static str>,
}

impl<'a> Levels<'a> {
    pub fn new(image: &'a Image, target: &Target) -> Result<Self, EmitError> {
        let selector = Selector::new(image, target)?;
        let machine = target.isa().best_with(image.processor.features);
        let condition = machine.c_macro.filter(|_| selector.is_none() && target.system() != System::MacOs);
        Ok(Self { image, selector, condition })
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
