//! Loading a model's tensors, from the model itself or from the files beside it.
//!
//! A model may only name files in its own folder or below. That is judged by the name alone, and symbolic links are
//! followed, because every file in the Hugging Face cache is a link that leaves its folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;

use super::numbers::sizes;
use super::proto::{SparseTensorProto, TensorProto};
use crate::graph::{Budget, GraphError, Resource, Result, bail, ensure};
use crate::import::error::About;
use crate::import::file;
use crate::tensor::proto::raw_size;
use crate::tensor::{Tensor, TensorType};

#[derive(Clone)]
pub(super) struct TensorReader {
    /// `None` for a model that did not come from a file.
    folder: Option<PathBuf>,
    mapped: Arc<Mutex<BTreeMap<PathBuf, Bytes>>>,
}

impl TensorReader {
    pub fn new(folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), mapped: Arc::default() }
    }

    pub fn load(&self, tensor: &TensorProto, budget: &Budget) -> Result<Tensor> {
        self.read(tensor, budget).inspect(|tensor| budget.earn(tensor.ty()))
    }

    fn read(&self, tensor: &TensorProto, budget: &Budget) -> Result<Tensor> {
        if tensor.data_location != TensorProto::EXTERNAL {
            return Ok(tensor.to_tensor()?);
        }
        let entry = |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str| {
            let parse = |text: &String| {
                text.parse::<usize>().map_err(invalid).about(|| format!("its external {key} is {text:?}"))
            };
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else { bail!("its data is external, but it names no file") };
        let start = number("offset")?.unwrap_or(0);
        // ONNX's own reader takes a length of 0 for none.
        let length = number("length")?.filter(|&length| length != 0).unwrap_or(raw_size(&tensor.ty()?));
        let file = self.file(location)?;
        let end = start.saturating_add(length);
        budget.open(&file);
        let size = file.len();
        ensure!(end <= size, "{location:?} is cut short: it has {size} bytes, but the data is at {start}..{end}");
        Ok(tensor.with_raw_data(file.slice(start..end))?)
    }

    /// The dense form of `sparse`.
    pub fn load_sparse(&self, sparse: &SparseTensorProto, budget: &Budget) -> Result<Tensor> {
        let values = self.load(&sparse.values, budget)?;
        let ty = TensorType::new(values.element(), sizes(&sparse.dims)?);
        let indices = sparse.indices.as_ref().filter(|_| !values.is_empty()).map(|indices| self.load(indices, budget));
        budget.require(Resource::Constants, ty.byte_size()).about(|| format!("a sparse {ty}"))?;
        let mut dense = Tensor::zeros(ty.clone())?;
        if values.is_empty() {
            return Ok(dense);
        }
        let Some(indices) = indices.transpose()? else { bail!("it has values, but no indices") };
        let extents = match *indices.shape() {
            _ if !indices.element().is_integer() => bail!("its indices are {}, not integers", indices.ty()),
            [count] if count == values.len() => vec![ty.len()],
            [count, rank] if count == values.len() && rank == ty.rank() => ty.shape.clone(),
            _ => bail!("the indices {} do not place {} values in {ty}", indices.ty(), values.len()),
        };
        ensure!(!ty.is_empty(), "{ty} has no room for its values");
        let size = values.bytes().len() / values.len();
        let read = indices.reader();
        let bytes = dense.bytes_mut();
        for (entry, value) in values.bytes().chunks(size).enumerate() {
            let mut position = 0;
            for (axis, &extent) in extents.iter().enumerate() {
                let index = read(entry * extents.len() + axis).to_i64();
                ensure!((0..extent as i64).contains(&index), "its index {index} is outside {ty}");
                position = position * extent + index as usize;
            }
            bytes[position * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    }

    /// The file that `location` stands for, if the model may name it.
    pub fn path(&self, location: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(confined(Path::new(location))?))
    }

    /// Copies the file that `location` stands for, and reads the copy from now on.
    #[cfg(feature = "cli")]
    pub fn hold(&self, location: &str) -> Result<()> {
        let copy = Bytes::from(crate::tensor::pages::copy::<u8>(&self.file(location)?));
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner).extend(self.path(location).zip(Some(copy)));
        Ok(())
    }

    fn file(&self, location: &str) -> Result<Bytes> {
        ensure!(self.folder.is_some(), "its data is in the file {location:?}, so the model must be opened by its path");
        let Some(path) = self.path(location) else {
            bail!("its data is in {location:?}, which is outside the model's folder");
        };
        let mut mapped = self.mapped.lock().unwrap_or_else(PoisonError::into_inner);
        if !mapped.contains_key(&path) {
            let bytes = file::map(&path)
                .map_err(invalid)
                .about(|| format!("cannot read {path:?}, which must come with the model"))?;
            ensure!(!file::is_lfs_pointer(&bytes), "{path:?} is a Git LFS pointer: fetch the data with `git lfs pull`");
            mapped.insert(path.clone(), bytes);
        }
        Ok(mapped[&path].clone())
    }
}

/// `location` without `.` and `..`, unless it is absolute or leaves the folder that it starts in.
fn confined(location: &Path) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for component in location.components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir => path.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

fn invalid(cause: impl ToString) -> GraphError {
    GraphError::Invalid(cause.to_string())
}
