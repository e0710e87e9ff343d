//! The caller's tensors, as a [`Session`](crate::Session) takes them.

use std::slice;

use crate::{Category, ElementType, Mismatch, RunError, Symbol};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is laid out as an [`ElementType`] is.
pub trait Element: Copy + sealed::Sealed {
    /// That element type.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}

elements! {
    bool => Bool, f32 => F32, f64 => F64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64
}

/// A dense, row-major buffer that a run reads: `Input::from(&values[..])`.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    element: ElementType,
    bytes: &'a [u8],
    pub(super) shape: Option<&'a [u64]>,
}

impl<'a> Input<'a> {
    /// Elements of any type, given as their bytes, which must be aligned for that type.
    pub fn from_bytes(element: ElementType, bytes: &'a [u8]) -> Self {
        Self { element, bytes, shape: None }
    }

    /// The same buffer with its shape, from which a [step](crate::Session::step) finds the open sizes.
    pub fn with_shape(self, shape: &'a [u64]) -> Self {
        Self { shape: Some(shape), ..self }
    }

    /// The buffer's address, if it suits `symbol` at these sizes.
    pub(super) fn address_for(&self, symbol: &Symbol, sizes: &[i64]) -> Result<*mut u8, RunError> {
        if let Some(given) = self.shape.filter(|given| !symbol.axes_for(sizes).eq(given.iter().copied())) {
            let expected = format!("{:?}", symbol.shape_for(sizes));
            return Err(RunError::Shape { tensor: symbol.name.clone(), expected, given: given.into() });
        }
        Ok(self.bytes_for(symbol, symbol.size_for(sizes))?.as_ptr().cast_mut())
    }

    /// Its bytes, if they are as many as `expected` and are elements of `symbol`.
    pub(super) fn bytes_for(&self, symbol: &Symbol, expected: u64) -> Result<&'a [u8], RunError> {
        self.check_layout(symbol, expected)?;
        let is_read = symbol.category != Category::Output;
        if self.element == ElementType::Bool && is_read && self.bytes.iter().fold(0, |bits, byte| bits | byte) > 1 {
            return Err(refusal(symbol, Mismatch::NotBool));
        }
        Ok(self.bytes)
    }

    fn check_layout(&self, symbol: &Symbol, expected: u64) -> Result<(), RunError> {
        let element = self.element;
        let size = self.bytes.len() as u64;
        let mismatch = if element != symbol.element {
            Mismatch::Type { expected: symbol.element, given: element }
        } else if size != expected {
            Mismatch::Size { expected, given: size }
        } else if size > 0 && !self.bytes.as_ptr().addr().is_multiple_of(element.size()) {
            Mismatch::Alignment(element.size())
        } else {
            return Ok(());
        };
        Err(refusal(symbol, mismatch))
    }
}

impl<'a, T: Element> From<&'a [T]> for Input<'a> {
    fn from(values: &'a [T]) -> Self {
        // SAFETY: no `Element` has padding, so every byte is initialized.
        Self::from_bytes(T::TYPE, unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) })
    }
}

impl<'a> From<(ElementType, &'a [u8])> for Input<'a> {
    fn from((element, bytes): (ElementType, &'a [u8])) -> Self {
        Self::from_bytes(element, bytes)
    }
}

/// A dense, row-major buffer that a run writes, for an output or for state: `Output::from(&mut values[..])`.
#[derive(Debug)]
pub struct Output<'a> {
    element: ElementType,
    bytes: &'a mut [u8],
}

impl<'a> Output<'a> {
    /// Elements of any type, given as their bytes, which must be aligned for that type.
    pub fn from_bytes(element: ElementType, bytes: &'a mut [u8]) -> Self {
        Self { element, bytes }
    }

    /// The buffer's address, if it suits `symbol` at these sizes.
    pub(super) fn address_for(&mut self, symbol: &Symbol, sizes: &[i64]) -> Result<*mut u8, RunError> {
        Input::from_bytes(self.element, self.bytes).address_for(symbol, sizes)?;
        Ok(self.bytes.as_mut_ptr())
    }

    /// Its bytes, if they are as many as `expected` and can take elements of `symbol`.
    pub(super) fn bytes_for(&mut self, symbol: &Symbol, expected: u64) -> Result<&mut [u8], RunError> {
        Input::from_bytes(self.element, self.bytes).check_layout(symbol, expected)?;
        Ok(self.bytes)
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Output<'a> {
    fn from(values: &'a mut [T]) -> Self {
        // SAFETY: no `Element` has padding. Only compiled code writes the bytes, and only elements of this type.
        Self::from_bytes(T::TYPE, unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) })
    }
}

impl<'a> From<(ElementType, &'a mut [u8])> for Output<'a> {
    fn from((element, bytes): (ElementType, &'a mut [u8])) -> Self {
        Self::from_bytes(element, bytes)
    }
}

fn refusal(symbol: &Symbol, mismatch: Mismatch) -> RunError {
    RunError::Buffer { tensor: symbol.name.clone(), category: symbol.category, mismatch }
}
