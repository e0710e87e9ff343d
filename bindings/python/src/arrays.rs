//! NumPy's arrays, as a function's tensors.

use std::slice;

use castnet::stub::{Category, Input, Output, RuntimeBundle, Symbol};
use castnet::{ElementType, Tensor, TensorType};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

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
    name: Py<PyString>,
    dtype: Py<PyArrayDescr>,
    symbol: Symbol,
}

impl Slot {
    fn new(py: Python, symbol: &Symbol) -> PyResult<Self> {
        let dtype = py.import("castnet._types")?.call_method1("dtype_of", (symbol.element.name(),))?;
        let name = PyString::intern(py, &symbol.name).unbind();
        Ok(Self { name, dtype: dtype.cast_into()?.unbind(), symbol: symbol.clone() })
    }

    /// The array that `feeds` has for it, if compiled code can read that where it is.
    fn find<'py>(&self, feeds: &Bound<'py, PyDict>) -> PyResult<Option<Given<'py>>> {
        // A subclass, such as a masked array, may mean something else by its memory.
        let array: Option<Array> = feeds.get_item(&self.name)?.and_then(|value| value.cast_into_exact().ok());
        let is_plain = |array: &Array| {
            array.dtype().is_equiv_to(self.dtype.bind(array.py()))
                && array.is_c_contiguous()
                && data(array).addr().is_multiple_of(self.symbol.element.size())
        };
        Ok(array.filter(is_plain).map(|array| {
            let shape = array.shape().iter().map(|&length| length as u64).collect();
            Given { array, element: self.symbol.element, shape }
        }))
    }

    /// A new array, with its shape after a run of these sizes.
    pub fn allocate_for<'py>(&self, py: Python<'py>, sizes: &[i64]) -> PyResult<Fresh<'py>> {
        self.allocate(py, &self.symbol.next_shape_for(sizes))
    }

    /// A new array. It is cleared only if a run may leave some of it unwritten.
    pub fn allocate<'py>(&self, py: Python<'py>, shape: &[u64]) -> PyResult<Fresh<'py>> {
        let mut shape = shape.iter().map(|&length| length.try_into()).collect::<Result<Vec<npy_intp>, _>>()?;
        let rank = shape.len() as i32;
        let dtype = self.dtype.bind(py).clone().into_dtype_ptr();
        // SAFETY: NumPy only reads the shape, takes over the reference to the type, and returns an array or null.
        let array = unsafe {
            let array = match self.symbol.bounds[..] {
                [] => PY_ARRAY_API.PyArray_Empty(py, rank, shape.as_mut_ptr(), dtype, 0),
                _ => PY_ARRAY_API.PyArray_Zeros(py, rank, shape.as_mut_ptr(), dtype, 0),
            };
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked()
        };
        Ok(Fresh { array, element: self.symbol.element })
    }
}

/// A function's tensors, by who writes them.
pub struct Slots {
    pub inputs: Vec<Slot>,
    pub state: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

impl Slots {
    pub fn new(py: Python, bundle: &RuntimeBundle) -> PyResult<Self> {
        let of = |category| {
            let symbols = bundle.io().iter().filter(|symbol| symbol.category == category);
            symbols.map(|symbol| Slot::new(py, symbol)).collect::<PyResult<_>>()
        };
        Ok(Self { inputs: of(Category::Input)?, state: of(Category::State)?, outputs: of(Category::Output)? })
    }
}

/// A contiguous and aligned array of the right type, whatever its shape.
pub struct Given<'py> {
    array: Array<'py>,
    element: ElementType,
    pub shape: Vec<u64>,
}

impl<'py> Given<'py> {
    /// One for each of `slots`, if `feeds` has them all.
    pub fn all(slots: &[Slot], feeds: &Bound<'py, PyDict>) -> PyResult<Option<Vec<Self>>> {
        slots.iter().map(|slot| slot.find(feeds)).collect()
    }

    /// Its memory. As everywhere in NumPy, another thread that writes it meanwhile is at fault.
    pub fn input(&self) -> Input<'_> {
        let size = self.shape.iter().product::<u64>() as usize * self.element.size();
        // SAFETY: a contiguous array of this type and shape has this many bytes, which stay while it is referred to.
        Input::from_bytes(self.element, unsafe { slice::from_raw_parts(data(&self.array), size) })
            .with_shape(&self.shape)
    }
}

/// An array that nothing else refers to yet.
pub struct Fresh<'py> {
    pub array: Array<'py>,
    element: ElementType,
}

impl Fresh<'_> {
    pub fn output(&mut self) -> Output<'_> {
        let size = self.array.len() * self.element.size();
        // SAFETY: the array was made with this many bytes, and is borrowed exclusively. They are only written.
        Output::from_bytes(self.element, unsafe { slice::from_raw_parts_mut(data(&self.array), size) })
    }
}

fn data(array: &Array) -> *mut u8 {
    // SAFETY: the pointer is to a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}
