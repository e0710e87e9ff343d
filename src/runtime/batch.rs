//! Runs over data sets, whose first axis counts samples, a batch at a time.

use castnet_runtime_stub::{Category, Symbol};

use super::{Bindings, ExecutionEngine, Key, Result, RuntimeError};
use crate::tensor::{Tensor, TensorType};

/// One sample of [`ExecutionEngine::eval_batch`]. Its tensors have no batch axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// What the function was given for it.
    pub input: Tensor,
    /// What the function gave.
    pub output: Tensor,
    /// Its label.
    pub label: Tensor,
    /// Its position in the data set.
    pub index: usize,
}

impl ExecutionEngine {
    /// Runs a function `iterations` times, feeding each placeholder of `data` from its data set.
    ///
    /// With batch size B, row `i` of a placeholder gets sample `(counter + i) mod N` of its N. After each run,
    /// `counter` has grown by B. Where the batch axis is open, B is that of the placeholder's tensor in `bindings`, or
    /// the greatest if it has none.
    pub fn run_batch<'k, K: Into<Key<'k>> + Copy>(
        &self,
        function: Option<&str>,
        bindings: &mut Bindings,
        iterations: usize,
        counter: &mut usize,
        data: &[(K, &Tensor)],
    ) -> Result<()> {
        let io = self.dag(function)?.io;
        let feed = |&(key, samples): &(K, _)| Feed::new(&io, bindings, key.into(), samples);
        let feeds = data.iter().map(feed).collect::<Result<Vec<_>>>()?;
        let size = match &feeds[..] {
            [first, rest @ ..] if rest.iter().all(|feed| feed.size == first.size) => first.size,
            _ => return Err(RuntimeError::Batch("there must be data, for placeholders of one batch size".to_owned())),
        };
        for _ in 0..iterations {
            for Feed { name, samples, .. } in &feeds {
                let count = samples.shape()[0];
                bindings.insert(&**name, samples.rows((0..size).map(|row| (*counter % count + row) % count))?)?;
            }
            self.run(function, bindings)?;
            *counter = counter.wrapping_add(size);
        }
        Ok(())
    }

    /// Feeds `input` from its data set as [`ExecutionEngine::run_batch`] does, and calls `visit` for each sample of
    /// each run, with its row of `output` and of `labels`.
    #[expect(clippy::too_many_arguments, reason = "those of `run_batch`, and what to report")]
    pub fn eval_batch<'k, K: Into<Key<'k>> + Copy>(
        &self,
        function: Option<&str>,
        bindings: &mut Bindings,
        iterations: usize,
        counter: &mut usize,
        input @ (_, samples): (K, &Tensor),
        (output, labels): (K, &Tensor),
        mut visit: impl FnMut(Sample),
    ) -> Result<()> {
        let io = self.dag(function)?.io;
        let Feed { size, .. } = Feed::new(&io, bindings, input.0.into(), samples)?;
        let count = samples.shape()[0];
        let name = bindings.name_of(output.into())?;
        let written = io.iter().find(|symbol| symbol.name == name && symbol.category != Category::Input);
        let written = written.ok_or_else(|| RuntimeError::UnknownPlaceholder(name.clone()))?;
        let misfit = || RuntimeError::Batch(format!("there must be {count} labels, and {size} rows of {name:?}"));
        let may_fit = written.open_length(0).is_some() || written.shape.first() == Some(&(size as u64));
        if labels.shape().first() != Some(&count) || !may_fit {
            return Err(misfit());
        }
        for _ in 0..iterations {
            let first = *counter % count;
            self.run_batch(function, bindings, 1, counter, &[input])?;
            let outputs = bindings.get(output).expect("the run has written it");
            if outputs.shape()[0] != size {
                return Err(misfit());
            }
            for (row, index) in (0..size).map(|row| (row, (first + row) % count)) {
                visit(Sample {
                    input: samples.row(index)?,
                    output: outputs.row(row)?,
                    label: labels.row(index)?,
                    index,
                });
            }
        }
        Ok(())
    }
}

/// A placeholder, and the samples that fill it.
struct Feed<'a> {
    name: String,
    samples: &'a Tensor,
    size: usize,
}

impl<'a> Feed<'a> {
    fn new(io: &[Symbol], bindings: &Bindings, key: Key, samples: &'a Tensor) -> Result<Self> {
        let name = bindings.name_of(key)?;
        let Some(symbol) = io
            .iter()
            .find(|symbol| symbol.name == name && matches!(symbol.category, Category::Input | Category::State))
        else {
            return Err(RuntimeError::UnknownPlaceholder(name));
        };
        let mut batch = TensorType::nearest_to(symbol, samples.shape());
        if symbol.open_length(0).is_some() {
            let bound = bindings.get(key).and_then(|bound| bound.shape().first());
            batch.shape[0] = bound.map_or(symbol.shape[0] as usize, |&rows| rows);
        }
        match (&batch.shape[..], samples.shape()) {
            ([size, each @ ..], [(1..), given @ ..]) if each == given && batch.element == samples.element() => {
                Ok(Self { name, samples, size: *size })
            }
            _ => Err(RuntimeError::Batch(format!(
                "{} is not a set of samples for {name:?}, which is {batch}",
                samples.ty()
            ))),
        }
    }
}
