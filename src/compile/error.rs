//! Why compilation failed.

use crate::codegen::CodegenError;
use crate::graph::GraphError;

/// Why a module could not be compiled.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot compile: in the stage `{stage}`: {message}")]
pub struct CompileError {
    stage: &'static str,
    message: String,
}

impl From<CodegenError> for CompileError {
    fn from(error: CodegenError) -> Self {
        Self { stage: "asm", message: error.to_string() }
    }
}

impl CompileError {
    pub(super) fn new(stage: &'static str, message: String) -> Self {
        Self { stage, message }
    }
}

pub(super) fn in_stage(stage: &'static str) -> impl Fn(GraphError) -> CompileError {
    move |error| CompileError { stage, message: error.to_string() }
}
