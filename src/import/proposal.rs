//! Flags with which a model can be imported, found by trying: sizes, a bound, state, and outputs before a tail.
//!
//! The search counts its imports and not its time, so a model always gets the same flags.

use std::collections::HashSet;

use super::causes::{SOME_BOUND, advice_to_bound};
use super::options::{Guess, RANKS, flag, option};
use super::outline::{Head, Outline};
use super::{ImportError, ImportOptions, Model, ModelFile};
use crate::graph::GraphError;

/// How often a tail is made longer.
const MAX_CUTS: usize = 8;
/// How many changes of one guess at the sizes are tried.
const MAX_MENDS: usize = 12;

/// The second is for a bound that applies to several axes of one tensor.
const BOUNDS: [usize; 2] = [SOME_BOUND, 64];

/// What exporters call a decoder's cache, and its next value.
const CACHES: [(&str, &str); 2] = [("past_key_values.*", "present.*"), ("past*", "present*")];

/// Flags with which an import has succeeded.
pub(crate) struct Proposal {
    /// Each as a POSIX shell takes it.
    pub flags: Vec<String>,
    /// Whether some of them are sizes, which are guesses.
    pub has_sizes: bool,
    /// What is left of the model, and why there is no more, if a tail is cut off.
    pub cut: Option<(Head, ImportError)>,
}

/// An import that has failed.
pub(crate) struct Failure {
    pub error: ImportError,
    pub flags: Vec<String>,
    /// How many steps came before the error.
    progress: usize,
}

impl ModelFile {
    /// The flags to add to those that have chosen this file's signatures and outputs.
    pub(crate) fn propose(&self) -> Result<Proposal, Failure> {
        if let Some(whole) = self.whole() {
            let outputs: Vec<String> = self.outputs.iter().map(|output| output.name.clone()).collect();
            return whole.settle(&outputs).map(|(proposal, _)| proposal);
        }
        let first = match self.settle(&[]) {
            Ok((proposal, _)) => return Ok(proposal),
            Err(failure) => failure,
        };
        if !is_lack(&first.error) {
            return Err(first);
        }
        let outline = self.outline();
        let mut lost = blamed(&outline, &first.error);
        for _ in 0..MAX_CUTS {
            let Some(head) = outline.head(&lost) else { break };
            match self.settle(&head.outputs) {
                Ok((mut proposal, state)) => {
                    // State is computed anyway, but without any name there would be no cut.
                    let is_all_state = head.outputs.iter().all(|name| state.contains(name));
                    let named = head.outputs.iter().filter(|name| is_all_state || !state.contains(name));
                    proposal.flags.extend(named.map(|name| option("output", name)));
                    return Ok(Proposal { cut: Some((head, first.error)), ..proposal });
                }
                Err(Failure { error, .. }) => {
                    let before = lost.len();
                    lost.extend(blamed(&outline, &error));
                    if lost.len() == before {
                        break;
                    }
                }
            }
        }
        Err(first)
    }

    /// The flags for these `outputs`, or for the model's own, and the outputs that the flags make state.
    fn settle(&self, outputs: &[String]) -> Result<(Proposal, Vec<String>), Failure> {
        let plain = ImportOptions { outputs: outputs.to_vec(), ..ImportOptions::default() };
        for (past, present) in CACHES {
            let cached = ImportOptions { state: [(past.to_owned(), present.to_owned())].into(), ..plain.clone() };
            if let Ok((file, options)) = self.cut_by(&cached)
                && !options.state.is_empty()
                && let Ok(mut proposal) = Search::new(&file, &options).run()
            {
                proposal.flags.insert(0, flag("state", past, present));
                return Ok((proposal, options.state.into_values().collect()));
            }
        }
        let (file, options) = self.cut_by(&plain).map_err(|error| Failure { error, flags: Vec::new(), progress: 0 })?;
        Ok((Search::new(&file, &options).run()?, Vec::new()))
    }
}

/// Whether `error` is about something that castnet lacks, and not about a fault in the model, its sizes or a value that only
/// the user has.
fn is_lack(error: &ImportError) -> bool {
    use GraphError::{NotConstant, UnsupportedForm, UnsupportedOperator, UnsupportedType};
    match error {
        ImportError::UnsupportedOperators(_) | ImportError::OutdatedOperators(_) => true,
        ImportError::Model(error) => match error.cause() {
            NotConstant(why) => !why.contains("--const "),
            cause => matches!(cause, UnsupportedOperator | UnsupportedForm(_) | UnsupportedType(_)),
        },
        _ => false,
    }
}

/// The tensors that `error` shows castnet unable to give.
fn blamed(outline: &Outline, error: &ImportError) -> HashSet<String> {
    match error {
        _ if !is_lack(error) => HashSet::new(),
        ImportError::Model(error) => match outline.position_of(error) {
            Some(position) => outline.steps[position].writes.iter().cloned().collect(),
            // Outside the nodes, it is the type of a tensor at either end.
            None => {
                let message = error.to_string();
                let written = outline.steps.iter().flat_map(|step| &step.writes);
                written.filter(|name| message.contains(&format!("{name:?}"))).cloned().collect()
            }
        },
        _ => outline.unsupported(),
    }
}

/// The search for the sizes of one file, with its outputs and its state chosen.
struct Search<'a> {
    file: &'a ModelFile,
    options: &'a ImportOptions,
    outline: Outline,
}

impl<'a> Search<'a> {
    fn new(file: &'a ModelFile, options: &'a ImportOptions) -> Self {
        Self { file, options, outline: file.outline() }
    }

    fn run(&self) -> Result<Proposal, Failure> {
        let mut best = match self.attempt(None) {
            Err(failure) if !matches!(failure.error, ImportError::UnsupportedOperators(_)) => failure,
            outcome => return outcome,
        };
        let inputs = match &self.file.model {
            Model::Onnx(model) => model.declared_inputs(self.options),
            Model::Tflite(_) => self.file.inputs.clone(),
        };
        let ranks = if inputs.iter().any(|input| input.shape.is_none()) { &RANKS[..] } else { &RANKS[..1] };
        let mut tried = HashSet::from([Vec::new()]);
        for open in ranks.iter().map(|&rank| Guess::new(&inputs, self.options, rank)) {
            for guess in [open.clone(), open.fixed()] {
                if !tried.insert(guess.apply(&mut ImportOptions::default())) {
                    continue;
                }
                match self.climb(guess) {
                    Ok(proposal) => return Ok(proposal),
                    Err(failure) if failure.progress > best.progress => best = failure,
                    Err(_) => {}
                }
            }
        }
        Err(best)
    }

    /// Changes one size of `guess` at a time, and keeps each change with which the import gets further.
    fn climb(&self, guess: Guess) -> Result<Proposal, Failure> {
        let mends = |guess: &Guess, failure: &Failure| match &failure.error {
            ImportError::Model(error) => guess.mended(&error.cause().to_string()).into_iter(),
            _ => Vec::new().into_iter(),
        };
        let mut best = match self.attempt(Some(&guess)) {
            Err(failure) => failure,
            success => return success,
        };
        let mut pending = mends(&guess, &best);
        for _ in 0..MAX_MENDS {
            let Some(guess) = pending.next() else { break };
            match self.attempt(Some(&guess)) {
                Err(failure) if failure.progress > best.progress => {
                    pending = mends(&guess, &failure);
                    best = failure;
                }
                Err(_) => {}
                success => return success,
            }
        }
        Err(best)
    }

    /// Imports the file with these sizes, and with a bound if it asks for one.
    fn attempt(&self, guess: Option<&Guess>) -> Result<Proposal, Failure> {
        let mut options = self.options.clone();
        let mut flags = guess.map(|guess| guess.apply(&mut options)).unwrap_or_default();
        let mut outcome = self.file.import(&options).map(drop);
        let is_unbounded = outcome.as_ref().is_err_and(|error| error.to_string().contains(&advice_to_bound()));
        for bound in BOUNDS.into_iter().filter(|_| is_unbounded) {
            options.bound = Some(bound);
            match self.file.import(&options) {
                Err(ImportError::Model(error)) if matches!(error.cause(), GraphError::Limit(_)) => {}
                bounded => {
                    flags.push(option("bound", bound.to_string()));
                    outcome = bounded.map(drop);
                    break;
                }
            }
        }
        let Err(error) = outcome else { return Ok(Proposal { has_sizes: !flags.is_empty(), flags, cut: None }) };
        let progress = match &error {
            ImportError::Options(_) => 0,
            ImportError::Model(error) => 1 + self.outline.position_of(error).unwrap_or(self.outline.steps.len()),
            _ => 1,
        };
        Err(Failure { error, flags, progress })
    }
}
