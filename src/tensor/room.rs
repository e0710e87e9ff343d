//! Dense tensors, to and from the buffer of state that grows.

use castnet_runtime_stub::Symbol;

use super::{Tensor, TensorError, TensorType};

impl Tensor {
    /// The buffer of `symbol`, with this tensor in it. The tensor must fit.
    pub(crate) fn in_room(&self, symbol: &Symbol) -> Result<Self, TensorError> {
        if !symbol.grows() {
            return Ok(self.clone());
        }
        let mut room = Self::zeros(symbol.into())?;
        self.copy_into(symbol, room.bytes_mut());
        Ok(room)
    }

    /// Puts the elements where they lie in a `buffer` of `symbol`.
    pub(crate) fn copy_into(&self, symbol: &Symbol, buffer: &mut [u8]) {
        let shape: Vec<u64> = self.shape().iter().map(|&extent| extent as u64).collect();
        symbol.copy_in(&shape, self.bytes(), buffer);
    }

    /// The tensor of this shape that lies in a `buffer` of `symbol`.
    pub(crate) fn from_room(symbol: &Symbol, shape: &[u64], buffer: &[u8]) -> Result<Self, TensorError> {
        let extents: Vec<usize> = shape.iter().map(|&extent| extent as usize).collect();
        let mut tensor = Self::zeros(TensorType::new(symbol.element, extents))?;
        symbol.copy_out(shape, buffer, tensor.bytes_mut());
        Ok(tensor)
    }
}
