//! The tensors of placeholders, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use castnet_runtime_stub::{Category, Symbol};

use super::context::check_type;
use super::{Result, RuntimeError};
use crate::graph::{Module, Placeholder};
use crate::size::Size;
use crate::tensor::{Tensor, TensorType};

/// A placeholder's name or handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key<'a> {
    /// Its name.
    Name(&'a str),
    /// Its handle in the module that the bindings were made [for](Bindings::for_module).
    Handle(Placeholder),
}

impl<'a> From<&'a str> for Key<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl From<Placeholder> for Key<'_> {
    fn from(handle: Placeholder) -> Self {
        Self::Handle(handle)
    }
}

#[derive(Debug)]
struct Declaration {
    name: String,
    /// With the room of each open axis, but none along one that grows.
    ty: TensorType,
    /// Whether each axis is open.
    is_open: Vec<bool>,
    handle: Option<Placeholder>,
}

impl Declaration {
    fn takes(&self, ty: &TensorType) -> bool {
        let fits = |axis: usize| self.is_open[axis] || self.ty.shape[axis] == ty.shape[axis];
        (self.ty.element, self.ty.rank()) == (ty.element, ty.rank()) && (0..ty.rank()).all(fits)
    }
}

/// One tensor for each name. A run reads its inputs here, and leaves its outputs and state here.
///
/// Bindings that know their placeholders check each tensor as it comes, but for its open axes. The default ones take any
/// name and type, and leave the check to the run. Placeholders that share a name share a tensor. Clones share their
/// tensors' data until one of them is written.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    pub(super) tensors: BTreeMap<String, Tensor>,
    declared: Option<Arc<[Declaration]>>,
}

impl Bindings {
    /// Empty bindings for the placeholders that `module` has now.
    pub fn for_module(module: &Module) -> Self {
        let declared = module.placeholders().map(|(handle, info)| Declaration {
            name: info.name.clone(),
            ty: emptied(info.ty.clone(), |axis| {
                info.next_shape.as_ref().is_some_and(|next| next[axis] != info.shape[axis])
            }),
            is_open: info.shape.iter().map(Size::is_open).collect(),
            handle: Some(handle),
        });
        Self { tensors: BTreeMap::new(), declared: Some(declared.collect()) }
    }

    /// Empty bindings for the tensors that a compiled function or a network takes and gives.
    pub fn for_symbols(io: &[Symbol]) -> Self {
        let declared = io.iter().filter(|symbol| symbol.category != Category::Sizes).map(|symbol| Declaration {
            name: symbol.name.clone(),
            ty: emptied(symbol.into(), |axis| symbol.next_length(axis).is_some()),
            is_open: (0..symbol.shape.len()).map(|axis| symbol.open_length(axis).is_some()).collect(),
            handle: None,
        });
        Self { tensors: BTreeMap::new(), declared: Some(declared.collect()) }
    }

    /// The tensor of a placeholder, if it is bound.
    pub fn get<'k>(&self, key: impl Into<Key<'k>>) -> Option<&Tensor> {
        self.tensors.get(name(&self.declared, key.into()).ok()?)
    }

    /// The tensor of a placeholder to write, if it is bound.
    pub fn get_mut<'k>(&mut self, key: impl Into<Key<'k>>) -> Option<&mut Tensor> {
        self.tensors.get_mut(name(&self.declared, key.into()).ok()?)
    }

    /// Binds a placeholder, and returns the tensor that it had.
    pub fn insert<'k>(&mut self, key: impl Into<Key<'k>>, tensor: Tensor) -> Result<Option<Tensor>> {
        let name = self.check(key.into(), &tensor)?;
        Ok(self.tensors.insert(name, tensor))
    }

    /// Binds each placeholder to a copy of its tensor, or if one does not fit binds none.
    pub fn update<'k, K: Into<Key<'k>> + Copy>(&mut self, tensors: &[(K, &Tensor)]) -> Result<()> {
        let checked = tensors.iter().map(|&(key, tensor)| Ok((self.check(key.into(), tensor)?, tensor.clone())));
        let checked: Vec<_> = checked.collect::<Result<_>>()?;
        self.tensors.extend(checked);
        Ok(())
    }

    /// Unbinds a placeholder, and returns the tensor that it had.
    pub fn remove<'k>(&mut self, key: impl Into<Key<'k>>) -> Option<Tensor> {
        self.tensors.remove(name(&self.declared, key.into()).ok()?)
    }

    /// Binds a known placeholder to zeros, and returns them to write. An open axis gets its greatest size, but state that
    /// grows is empty.
    pub fn allocate<'k>(&mut self, key: impl Into<Key<'k>>) -> Result<&mut Tensor> {
        let key = key.into();
        let Declaration { name, ty, .. } = declarations(&self.declared, key).next().ok_or_else(|| unknown(key))?;
        self.tensors.insert(name.clone(), Tensor::zeros(ty.clone())?);
        Ok(self.tensors.get_mut(name).expect("it was just bound"))
    }

    /// Binds each known placeholder that has no tensor to zeros, as [`allocate`](Self::allocate) does.
    pub fn allocate_all(&mut self) -> Result<()> {
        for Declaration { name, ty, .. } in self.declared.iter().flat_map(|all| all.iter()) {
            if !self.tensors.contains_key(name) {
                self.tensors.insert(name.clone(), Tensor::zeros(ty.clone())?);
            }
        }
        Ok(())
    }

    /// The bound names and their tensors.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub(super) fn name_of(&self, key: Key) -> Result<String> {
        name(&self.declared, key).map(str::to_owned)
    }

    /// The name under which `tensor` would be bound, if it may be.
    fn check(&self, key: Key, tensor: &Tensor) -> Result<String> {
        if self.declared.is_some() && !declarations(&self.declared, key).any(|known| known.takes(tensor.ty())) {
            let Declaration { name, ty, is_open, .. } =
                declarations(&self.declared, key).next().ok_or_else(|| unknown(key))?;
            check_type(name, ty.clone().with_open_axes(|axis| is_open[axis], tensor.shape()), tensor.ty())?;
        }
        self.name_of(key)
    }
}

fn emptied(mut ty: TensorType, grows: impl Fn(usize) -> bool) -> TensorType {
    (0..ty.rank()).filter(|&axis| grows(axis)).for_each(|axis| ty.shape[axis] = 0);
    ty
}

type Declared = Option<Arc<[Declaration]>>;

fn declarations<'a>(declared: &'a Declared, key: Key<'a>) -> impl Iterator<Item = &'a Declaration> {
    declared.iter().flat_map(|all| all.iter()).filter(move |known| match key {
        Key::Name(name) => known.name == name,
        Key::Handle(handle) => known.handle == Some(handle),
    })
}

fn name<'a>(declared: &'a Declared, key: Key<'a>) -> Result<&'a str> {
    match key {
        Key::Name(name) => Ok(name),
        Key::Handle(_) => declarations(declared, key).next().map(|known| &*known.name).ok_or_else(|| unknown(key)),
    }
}

fn unknown(key: Key) -> RuntimeError {
    RuntimeError::UnknownPlaceholder(match key {
        Key::Name(name) => name.to_owned(),
        Key::Handle(handle) => format!("{handle:?}"),
    })
}
