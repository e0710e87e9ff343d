//! Variable tensors, which become state placeholders.
//!
//! A model starts with every variable at the real number 0. So that this is a buffer of zeros, a quantized variable is
//! stored less its zero point, with wrapping.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::bail;
use super::schema::Subgraph;
use crate::graph::{Builder, FunctionBuilder, Placeholder, Result, Value, ValueType, ensure};
use crate::import::ImportOptions;
use crate::size::Shape;

/// The variables of the main subgraph, by their positions among its tensors.
pub(super) struct State(BTreeMap<usize, Variable>);

struct Variable {
    placeholder: Placeholder,
    zero_point: i32,
    value: Cell<Value>,
}

impl State {
    /// Adds and reads a placeholder for each variable of `graph`, with one of `shapes` each.
    pub fn read(
        function: &mut FunctionBuilder,
        graph: &Subgraph,
        shapes: Vec<Shape>,
        options: &ImportOptions,
    ) -> Result<Self> {
        let mut variables = BTreeMap::new();
        for ((tensor, info), shape) in graph.tensors.iter().enumerate().filter(|(_, info)| info.is_variable).zip(shapes)
        {
            ensure!(!options.constants.contains_key(&info.name), "the state {:?} cannot be a constant", info.name);
            let placeholder = function.add_placeholder(&info.name, ValueType::new(info.element()?, shape), None);
            let zero_point = if info.is_quantized() { info.quantization()?.zero_point } else { 0 };
            let stored = function.read(placeholder)?;
            let value = if zero_point == 0 { stored } else { function.add(stored, zero_point)? };
            variables.insert(tensor, Variable { placeholder, zero_point, value: value.into() });
        }
        Ok(Self(variables))
    }

    pub fn get(&self, tensor: usize) -> Option<Value> {
        self.0.get(&tensor).map(|variable| variable.value.get())
    }

    /// Gives a variable the elements of `value`.
    pub fn set(&self, b: &Builder, tensor: usize, value: Value) -> Result<()> {
        let Some(variable) = self.0.get(&tensor) else { bail!("its state must be a variable tensor") };
        variable.value.set(b.reshape(value, b.shape(variable.value.get()))?);
        Ok(())
    }

    /// Leaves each variable's last value for the next run.
    pub fn write(self, function: &mut FunctionBuilder) -> Result<()> {
        self.0.into_values().try_for_each(|Variable { placeholder, zero_point, value }| {
            let value = value.into_inner();
            let stored = if zero_point == 0 { value } else { function.sub(value, zero_point)? };
            function.write(placeholder, stored)
        })
    }
}
