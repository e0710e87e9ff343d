//! NumPy's arrays, as a function's tensors.

use std::borrow::Cow;
use std::slice;

use castnet::stub::{Category, Input, Output, Symbol};
use castnet::{ElementType, Tensor, TensorType};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;

use crate::Error;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// A tensor as castnet's name for its type, its shape and its bytes.
#[derive(FromPyObject)]
pub struct Packed(String, Vec<usize>, PyBackedBytes);

impl Packed {
    pub fn into_tensor(self) -> PyResult<Tensor> {
        let element = ElementType::ALL.iter().find(|element| element.name() == self.0);
        let element = *element.ok_or_else(|| Error::new_err(format!("there is no element type {}", self.0)))?;
        Tensor::from_bytes(TensorType::new(element, self.1), &self.2).map_err(|error| Error::new_err(error.to_string()))
    }
}

/// One of a function's inputs or outputs, in the terms that make a check cheap.
pub struct Slot {
    pub name: Py<PyString>,
    dtype: Py<PyArrayDescr>,
    symbol: Symbol,
}

impl Slot {
    pub fn new(py: Python, symbol: &Symbol) -> PyResult<Self> {
        let dtype = py.import("castnet._types")?.call_method1("dtype_of", (symbol.element.name(),))?;
        let name = PyString::intern(py, &symbol.name).unbind();
        Ok(Self { name, dtype: dtype.cast_into()?.unbind(), symbol: symbol.clone() })
    }

    pub fn category(&self) -> Category {
        self.symbol.category
    }

    fn shape(&self, sizes: &[i64]) -> Cow<'_, [u64]> {
        if self.symbol.lengths.is_empty() { self.symbol.shape[..].into() } else { self.symbol.shape_for(sizes).into() }
    }

    /// Whether compiled code can use `array` as it is, at these sizes.
    fn fits(&self, array: &Array, sizes: &[i64]) -> bool {
        array.shape().iter().map(|&length| length as u64).eq(self.shape(sizes).iter().copied())
            && array.dtype().is_equiv_to(self.dtype.bind(array.py()))
            && array.is_c_contiguous()
            && data(array).addr().is_multiple_of(self.symbol.element.size())
    }

    /// The memory of `array`, if it fits. As everywhere in NumPy, another thread that writes it meanwhile is at fault.
    pub fn input<'a>(&self, array: &'a Array, sizes: &[i64]) -> Option<Input<'a>> {
        // SAFETY: a contiguous array of this type and shape has this many bytes, which stay while it is referred to.
        let bytes = || unsafe { slice::from_raw_parts(data(array), self.symbol.size_for(sizes) as usize) };
        self.fits(array, sizes).then(|| Input::from_bytes(self.symbol.element, bytes()))
    }

    /// A new array of zeros, with the real shape for these sizes.
    pub fn allocate<'py>(&self, py: Python<'py>, sizes: &[i64]) -> PyResult<Fresh<'py>> {
        let mut shape =
            self.shape(sizes).iter().map(|&length| length.try_into()).collect::<Result<Vec<npy_intp>, _>>()?;
        let dtype = self.dtype.bind(py).clone().into_dtype_ptr();
        // SAFETY: NumPy only reads the shape, takes over the reference to the type, and returns an array or null.
        let array = unsafe {
            let array = PY_ARRAY_API.PyArray_Zeros(py, shape.len() as i32, shape.as_mut_ptr(), dtype, 0);
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked()
        };
        Ok(Fresh { array, ty: (self.symbol.element, self.symbol.size_for(sizes) as usize) })
    }
}

/// An array that nothing else refers to yet.
pub struct Fresh<'py> {
    pub array: Array<'py>,
    ty: (ElementType, usize),
}

impl Fresh<'_> {
    pub fn output(&mut self) -> Output<'_> {
        // SAFETY: the array was made with this many bytes, and is borrowed exclusively.
        Output::from_bytes(self.ty.0, unsafe { slice::from_raw_parts_mut(data(&self.array), self.ty.1) })
    }
}

fn data(array: &Array) -> *mut u8 {
    // SAFETY: the pointer is to a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}
