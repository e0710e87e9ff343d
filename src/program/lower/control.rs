//! Lowers branches and loops.

use crate::size::{Size, Variable};

use super::Lowering;
use crate::graph::{Graph, Loop, Result, Value, ValueType};

use crate::program::layout::Place;
use crate::program::{Cell, Step, Storage};
use crate::tensor::ElementType;

impl Lowering<'_, '_> {
    /// The memory of a scalar.
    pub(super) fn cell(&mut self, value: Value) -> Cell {
        let place = self.require(value, &[], |place| !place.offset.is_open());
        (place.buffer, place.offset.room() * self.graph[value].ty.element.size())
    }

    pub(super) fn lower_if(&mut self, value: Value, then: &Graph, otherwise: &Graph) -> Result<()> {
        let inputs = &self.graph[value].inputs;
        let condition = self.cell(inputs[0]);
        let captured: Vec<Place> = inputs[1..].iter().map(|&input| self.stored(input)).collect();
        let place = |(position, &result): (usize, &Value)| {
            let wanted = self.wanted_results.get(&(value, position)).cloned();
            wanted.unwrap_or_else(|| self.temporary(value, &then[result].ty))
        };
        let results: Vec<Place> = then.results.iter().enumerate().map(place).collect();
        let then = self.nested(|this| Lowering::run(this.state, then, &captured, &results))?;
        let otherwise = self.nested(|this| Lowering::run(this.state, otherwise, &captured, &results))?;
        self.state.push(Step::If { condition, then, otherwise });
        self.region_results.insert(value, results);
        Ok(())
    }

    pub(super) fn lower_loop(&mut self, value: Value, &Loop { ref body, carried, ref limit }: &Loop) -> Result<()> {
        let (initial, captured) = self.graph[value].inputs.split_at(1 + carried);
        let mut results: Vec<Place> = initial.iter().map(|&input| self.allocate(input, None)).collect();
        initial.iter().zip(&results).for_each(|(&input, place)| self.deliver(input, place));
        let counter_type = ValueType::scalar(ElementType::I64);
        let counter = self.temporary(value, &counter_type);
        self.clear(value, &counter_type, &counter);
        let mut parameters = [std::slice::from_ref(&counter), &results[1..]].concat();
        parameters.extend(captured.iter().map(|&input| self.stored(input)));

        let mut outcome = results[1..].to_vec();
        // Each pass writes its entries straight to their places, which the counter decides.
        let pass = Variable::new(u32::MAX - self.state.passes.len() as u32, None, 0..=(limit.most() - 1).max(0));
        self.state.cells.insert(pass.clone(), (counter.buffer, 0));
        let is_true = |graph: &Graph, value: Value| graph.uniform(value).is_some_and(|known| known.to_i64() != 0);
        let runs_to_limit = is_true(self.graph, initial[0]) && is_true(body, body.results[0]);
        let mut stacks = Vec::new();
        for (position, &result) in body.results[1..].iter().enumerate().skip(carried) {
            let entry = &body[result].ty;
            let whole = ValueType::new(entry.element, [std::slice::from_ref(limit), &entry.shape[..]].concat());
            let wanted = self.wanted_results.get(&(value, position)).cloned();
            let to = wanted.filter(|place| place.steps == Place::row_major(place.buffer, &whole.shape).steps);
            let to = to.unwrap_or_else(|| self.temporary(value, &whole));
            if !runs_to_limit {
                self.clear(value, &whole, &to);
            }
            stacks.extend((runs_to_limit && !whole.is_empty()).then_some(to.buffer));
            results.push(Place {
                offset: &to.offset + to.step(0) * Size::from(&pass),
                steps: to.steps[1..].to_vec(),
                ..to
            });
            outcome.push(to);
        }

        self.state.passes.push(pass);
        // The body of a loop that never runs has no room for its entries.
        let steps = if *limit == 0 {
            Vec::new()
        } else {
            self.nested(|this| Lowering::run(this.state, body, &parameters, &results))?
        };
        self.state.passes.pop();
        self.state.push(Step::Loop {
            proceed: (results[0].buffer, 0),
            counter: (counter.buffer, 0),
            limit: limit.clone(),
            cells: self.state.cells(limit.variables()),
            stacks,
            body: steps,
        });
        self.region_results.insert(value, outcome);
        Ok(())
    }

    /// A new row-major buffer, on behalf of the node `value`.
    fn temporary(&mut self, value: Value, ty: &ValueType) -> Place {
        Place::row_major(self.state.buffer(self.name(value), ty, Storage::Unplaced), &ty.shape)
    }

    /// The steps that `lower` adds.
    pub(super) fn nested(&mut self, lower: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Step>> {
        let outer = std::mem::take(&mut self.state.program.steps);
        lower(self)?;
        Ok(std::mem::replace(&mut self.state.program.steps, outer))
    }
}
