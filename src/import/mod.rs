//! Model files, and their translation into a [`Module`].
//!
//! An importer sees only the graph builder and the evaluator. Every size follows from the options, by
//! evaluating the model's shape arithmetic, so the shapes that a file stores for anything but its inputs are not used.

mod causes;
mod common;
mod cut;
mod error;
mod file;
mod fourier;
#[cfg(feature = "cli")]
mod held;
mod indexing;
mod interface;
mod metadata;
mod onnx;
mod options;
mod outline;
mod proposal;
mod resample;
mod signatures;
mod sizes;
mod slide;
mod suppression;
mod tflite;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use castnet_runtime_stub::Symbol;
pub(crate) use file::map;
pub(crate) use interface::{Need, RANDOM, STARTED, is_random_name};
pub use metadata::Metadata;
pub use options::{Extent, ImportOptions};
pub(crate) use options::{is_unprintable, option, quoted, suggestion, usual_size};
pub(crate) use outline::{Operator, Outline};
pub(crate) use proposal::{Failure, Proposal};

use crate::graph::{GraphError, Module};
use crate::tensor::ElementType;

/// A model that has been read, but whose sizes are still open.
///
/// ```no_run
/// use castnet::{ImportOptions, ModelFile};
///
/// let mut options = ImportOptions::default();
/// options.dims.insert("batch".into(), vec![1]);
/// let module = ModelFile::open("resnet18.onnx")?.import(&options)?;
/// # Ok::<(), castnet::ImportError>(())
/// ```
#[derive(Clone)]
pub struct ModelFile {
    path: Option<PathBuf>,
    contents: Bytes,
    model: Model,
    inputs: Vec<DeclaredTensor>,
    outputs: Vec<DeclaredTensor>,
    whole: Option<Arc<Self>>,
}

#[derive(Clone)]
enum Model {
    Onnx(Arc<onnx::Model>),
    Tflite(Arc<tflite::Model>),
}

/// An input or an output, as the model describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeclaredTensor {
    /// Any text.
    pub name: String,
    /// `None` if the model gives no element type, or one that castnet lacks.
    pub element: Option<ElementType>,
    /// `None` if the model does not even give the rank.
    pub shape: Option<Vec<Dimension>>,
}

/// The extent of an axis, as the model describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// A number.
    Fixed(usize),
    /// A symbol, which stands for the same number in every input. One that only says that the size is open, such as
    /// `None`, `-1` or `*`, may be another number each time.
    Named(String),
    /// Any number.
    Unnamed,
}

/// A compiled tensor, as a model would declare it. An open axis has no name.
impl From<&Symbol> for DeclaredTensor {
    fn from(symbol: &Symbol) -> Self {
        let dimension =
            |(axis, &room)| symbol.open_length(axis).map_or(Dimension::Fixed(room as usize), |_| Dimension::Unnamed);
        let shape = symbol.shape.iter().enumerate().map(dimension).collect();
        Self { name: symbol.name.clone(), element: Some(symbol.element), shape: Some(shape) }
    }
}

impl Dimension {
    /// Whether an axis may have this extent.
    pub fn allows(&self, extent: usize) -> bool {
        !matches!(*self, Self::Fixed(fixed) if fixed != extent)
    }

    pub(crate) fn is_open(&self) -> bool {
        !matches!(self, Self::Fixed(_))
    }

    fn symbol(&self) -> Option<&str> {
        if let Self::Named(symbol) = self { Some(symbol) } else { None }
    }

    /// Its name, if that makes it equal to the other axes with that name.
    fn shared_symbol(&self) -> Option<&str> {
        const OPEN: [&str; 11] =
            ["any", "auto", "dyn", "dynamic", "n/a", "nan", "none", "null", "undefined", "unk", "unknown"];
        let symbol = self.symbol()?;
        let word = symbol.trim_matches(|c: char| !c.is_alphanumeric());
        let is_open = word.is_empty()
            || symbol.trim().parse::<f64>().is_ok_and(|number| number < 0.0)
            || OPEN.iter().any(|open| word.eq_ignore_ascii_case(open));
        (!is_open).then_some(symbol)
    }
}

/// Why a model could not be read or imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// The file could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The data is not a model.
    #[error("{} is {found}", path.as_deref().unwrap_or(Path::new("the model")).display())]
    NotAModel {
        /// The file, if there is one.
        path: Option<PathBuf>,
        /// What it is instead, and what to do.
        found: String,
    },
    /// The data can be decoded as an ONNX model, but lacks a part that every model has.
    #[error(
        "{} is cut short or corrupt, if it is an ONNX model: download or export it again (it has no {part})",
        path.as_deref().unwrap_or(Path::new("the model")).display()
    )]
    Incomplete {
        /// The file, if there is one.
        path: Option<PathBuf>,
        /// Its `graph`, or its `opset`.
        part: &'static str,
    },
    /// The options leave a size open, or do not fit the model.
    #[error("{0}")]
    Options(String),
    /// The model has operators that castnet lacks. Each entry describes one, with its count and a node's name.
    #[error("the model has operators that are not supported:\n  {}", .0.join("\n  "))]
    UnsupportedOperators(Vec<String>),
    /// The same, where castnet has each of them at a later opset.
    #[error("the model has operators whose opset is too old to be supported:\n  {}", .0.join("\n  "))]
    OutdatedOperators(Vec<String>),
    /// The model breaks a rule of its format, or exceeds a limit of castnet.
    #[error(transparent)]
    Model(#[from] GraphError),
}

impl ModelFile {
    /// Maps an ONNX or a TFLite file, which are told apart by their contents. Its weights are used in place, so neither
    /// it nor its external data may change while the model, or a module imported from it, is alive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ImportError> {
        let path = path.as_ref();
        let bytes = file::map(path).map_err(|cause| ImportError::Read { path: path.to_owned(), cause })?;
        Self::parse(bytes, Some(path))
    }

    /// Reads the contents of a TFLite file, or of an ONNX file that has no external data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self, ImportError> {
        Self::parse(bytes.into().into(), None)
    }

    fn parse(bytes: Bytes, path: Option<&Path>) -> Result<Self, ImportError> {
        let refusal = |found| ImportError::NotAModel { path: path.map(Path::to_owned), found };
        if tflite::is_model(&bytes) {
            let model = tflite::Model::parse(bytes.clone()).map_err(refusal)?;
            return Ok(Self::new(path, bytes, Model::Tflite(Arc::new(model))));
        }
        let model = onnx::Model::parse(bytes.clone(), path.and_then(Path::parent)).map_err(|fault| {
            match (file::identify(&bytes), fault) {
                (Some(found), _) => refusal(found.to_owned()),
                (None, onnx::Unreadable::Found(found)) => refusal(found),
                (None, onnx::Unreadable::Lacks(part)) => {
                    ImportError::Incomplete { path: path.map(Path::to_owned), part }
                }
            }
        })?;
        Ok(Self::new(path, bytes, Model::Onnx(Arc::new(model))))
    }

    fn new(path: Option<&Path>, contents: Bytes, model: Model) -> Self {
        let (inputs, outputs) = match &model {
            Model::Onnx(model) => (model.inputs(), model.outputs()),
            Model::Tflite(model) => (model.inputs(), model.outputs()),
        };
        Self { path: path.map(Path::to_owned), contents, model, inputs, outputs, whole: None }
    }

    /// The file that it was opened from.
    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The bytes of the file, without its external data.
    pub(crate) fn contents(&self) -> &[u8] {
        &self.contents
    }

    /// The tensors that a run takes, in order. The [optional](Self::optional_inputs) ones are left out.
    pub fn inputs(&self) -> &[DeclaredTensor] {
        &self.inputs
    }

    /// The tensors that a run gives, in order. The imported function's types are computed, and may differ in shape.
    pub fn outputs(&self) -> &[DeclaredTensor] {
        &self.outputs
    }

    /// A module with the model as its function `main`, or as one function for each of several
    /// [sizes](ImportOptions::dims).
    pub fn import(&self, options: &ImportOptions) -> Result<Module, ImportError> {
        if !options.signatures.is_empty() {
            let rest = ImportOptions { signatures: Vec::new(), ..options.clone() };
            return self.with_signatures(&options.signatures)?.import(&rest);
        }
        let (file, options) = self.cut_by(options)?;
        let options = &file.without_cut_off(&options);
        let mut module = match &file.model {
            Model::Onnx(model) => model.import(options),
            Model::Tflite(model) => model.import(options),
        }?;
        file.record_fixed_inputs(&mut module, options);
        Ok(module)
    }

    /// The files of external data that the model names.
    pub(crate) fn external_files(&self) -> Vec<PathBuf> {
        match &self.model {
            Model::Onnx(model) => model.external_files(),
            Model::Tflite(_) => Vec::new(),
        }
    }
}

impl fmt::Debug for ModelFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelFile")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

/// The number, the symbol, or `?`.
impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Named(symbol) => write!(f, "{}", symbol.escape_debug()),
            Self::Unnamed => f.write_str("?"),
        }
    }
}
