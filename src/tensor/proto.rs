//! ONNX's `TensorProto`: the form of a model's weights, and of the `.pb` files of test data.

use bytes::Bytes;
use prost::Message;

use super::{ElementType, Scalar, Tensor, TensorError, TensorType};

/// A `TensorProto` that gives no tensor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProtoError {
    #[error("it is not an ONNX tensor, or is cut short ({0})")]
    Malformed(#[from] prost::DecodeError),
    #[error("{} is not supported", describe_element(*.0))]
    Element(i64),
    #[error("its shape {0:?} has a negative extent")]
    Shape(Vec<i64>),
    #[error("{ty} needs {} values, but there are {found}", ty.len())]
    Count { ty: TensorType, found: usize },
    #[error("{ty} is packed into {} bytes, but there are {found}", raw_size(ty))]
    Packed { ty: TensorType, found: usize },
    #[error("its data is in another file")]
    External,
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

/// The data is in `raw_data`, in the one typed field that serves the element type, or in another file.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TensorProto {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub string_data: Vec<Bytes>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

impl TensorProto {
    /// The `data_location` of a tensor whose `external_data` says where its data is.
    pub const EXTERNAL: i32 = 1;

    pub fn new(name: &str, tensor: &Tensor) -> Self {
        Self {
            dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
            data_type: tensor.element() as i32,
            name: name.to_owned(),
            raw_data: if is_packed(tensor.element()) {
                pack(tensor).into()
            } else {
                Bytes::copy_from_slice(tensor.bytes())
            },
            ..Self::default()
        }
    }

    pub fn ty(&self) -> Result<TensorType, ProtoError> {
        let shape: Result<Vec<usize>, _> = self.dims.iter().map(|&extent| usize::try_from(extent)).collect();
        let shape = shape.map_err(|_| ProtoError::Shape(self.dims.clone()))?;
        Ok(TensorType::new(element_type(self.data_type.into())?, shape))
    }

    /// The tensor, from data that the message itself holds. Aligned raw data is not copied.
    pub fn to_tensor(&self) -> Result<Tensor, ProtoError> {
        if self.data_location == Self::EXTERNAL {
            return Err(ProtoError::External);
        }
        if !self.raw_data.is_empty() {
            return self.with_raw_data(self.raw_data.clone());
        }
        let ty = self.ty()?;
        match ty.element {
            ElementType::F32 => from_field(ty, &self.float_data, Scalar::from),
            ElementType::F64 => from_field(ty, &self.double_data, Scalar::from),
            ElementType::I64 => from_field(ty, &self.int64_data, Scalar::from),
            ElementType::U32 | ElementType::U64 => from_field(ty, &self.uint64_data, Scalar::from),
            // Each entry is a byte of the packed data. The 6-bit floats, though, have an entry each.
            element if matches!(element.bits(), 2 | 4) => {
                unpack(ty, &self.int32_data.iter().map(|&entry| entry as u8).collect::<Vec<_>>())
            }
            // A narrow float is stored as its bits.
            float if float.is_float() => from_field(ty, &self.int32_data, |bits| Scalar::from_bits(float, bits as u64)),
            _ => from_field(ty, &self.int32_data, Scalar::from),
        }
    }

    /// The tensor that this would be if `bytes` were its `raw_data`.
    pub fn with_raw_data(&self, bytes: Bytes) -> Result<Tensor, ProtoError> {
        let ty = self.ty()?;
        if is_packed(ty.element) { unpack(ty, &bytes) } else { Ok(Tensor::from_shared(ty, bytes)?) }
    }
}

/// Whether ONNX lays the bits of these elements end to end, lowest first. A [`Tensor`] gives each a byte.
fn is_packed(element: ElementType) -> bool {
    (2..8).contains(&element.bits())
}

/// The length of the `raw_data` of a tensor.
pub(crate) fn raw_size(ty: &TensorType) -> usize {
    if is_packed(ty.element) { ty.len().saturating_mul(ty.element.bits() as usize).div_ceil(8) } else { ty.byte_size() }
}

fn pack(tensor: &Tensor) -> Vec<u8> {
    let bits = tensor.element().bits() as usize;
    // Eight elements fill a whole number of bytes.
    let bytes = |codes: &[u8]| {
        let word = codes.iter().rev().fold(0, |word, &code| word << bits | u64::from(code) & ((1 << bits) - 1));
        word.to_le_bytes().into_iter().take((codes.len() * bits).div_ceil(8))
    };
    tensor.bytes().chunks(8).flat_map(bytes).collect()
}

fn unpack(ty: TensorType, packed: &[u8]) -> Result<Tensor, ProtoError> {
    if packed.len() != raw_size(&ty) {
        return Err(ProtoError::Packed { ty, found: packed.len() });
    }
    let bits = ty.element.bits() as usize;
    let mut tensor = Tensor::zeros(ty)?;
    for (codes, bytes) in tensor.bytes_mut().chunks_mut(8).zip(packed.chunks(bits)) {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        for (i, code) in codes.iter_mut().enumerate() {
            *code = (word >> (i * bits)) as u8 & ((1 << bits) - 1);
        }
    }
    Ok(tensor)
}

fn from_field<T: Copy>(ty: TensorType, values: &[T], convert: impl Fn(T) -> Scalar) -> Result<Tensor, ProtoError> {
    if values.len() != ty.len() {
        return Err(ProtoError::Count { ty, found: values.len() });
    }
    Ok(Tensor::from_fn(ty, |position| convert(values[position]))?)
}

/// The element type that ONNX numbers `code`.
pub(crate) fn element_type(code: i64) -> Result<ElementType, ProtoError> {
    u8::try_from(code).ok().and_then(ElementType::from_code).ok_or(ProtoError::Element(code))
}

fn describe_element(code: i64) -> String {
    let name = match code {
        0 => return "a tensor without an element type".to_owned(),
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        _ => return format!("the element type numbered {code}"),
    };
    format!("the element type {name}")
}

/// The name in a `.pb` file, and its tensor if it gives one.
pub(crate) fn decode(bytes: Bytes) -> Result<(String, Result<Tensor, ProtoError>), ProtoError> {
    let proto = TensorProto::decode(bytes)?;
    let tensor = proto.to_tensor();
    Ok((proto.name, tensor))
}

/// The contents of a `.pb` file.
pub(crate) fn encode(name: &str, tensor: &Tensor) -> Vec<u8> {
    TensorProto::new(name, tensor).encode_to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(element: ElementType, dims: &[i64]) -> TensorProto {
        TensorProto { dims: dims.to_vec(), data_type: element as i32, ..TensorProto::default() }
    }

    #[test]
    fn every_type_survives_a_file() {
        for &element in ElementType::ALL {
            for shape in [&[][..], &[0, 2], &[3, 1], &[19]] {
                let tensor = Tensor::from_fn(TensorType::new(element, shape), |i| (i as i64 + 1).into()).unwrap();
                assert_eq!(decode(encode("a/b", &tensor).into()).unwrap(), ("a/b".to_owned(), Ok(tensor)));
            }
        }
    }

    #[test]
    fn each_typed_field_is_read() {
        use ElementType::*;
        let values = |proto: TensorProto| proto.to_tensor().unwrap().scalars().map(Scalar::to_f64).collect::<Vec<_>>();
        assert_eq!(values(TensorProto { float_data: vec![1.5], ..header(F32, &[]) }), [1.5]);
        assert_eq!(values(TensorProto { double_data: vec![0.1], ..header(F64, &[1]) }), [0.1]);
        assert_eq!(values(TensorProto { int64_data: vec![-7], ..header(I64, &[1]) }), [-7.0]);
        assert_eq!(values(TensorProto { uint64_data: vec![1 << 31], ..header(U32, &[1]) }), [2147483648.0]);
        assert_eq!(values(TensorProto { int32_data: vec![-3, 4], ..header(I8, &[2]) }), [-3.0, 4.0]);
        assert_eq!(values(TensorProto { int32_data: vec![0, 2], ..header(Bool, &[2]) }), [0.0, 1.0]);
        assert_eq!(values(TensorProto { int32_data: vec![0x3c00, 0xc000], ..header(F16, &[2]) }), [1.0, -2.0]);
        assert_eq!(values(TensorProto { int32_data: vec![0x3fc0], ..header(BF16, &[1]) }), [1.5]);
    }

    #[test]
    fn types_narrower_than_a_byte_are_packed() {
        use ElementType::*;
        for (element, codes, raw, entries) in [
            (I4, &[1, 15, 8][..], &[0xf1, 0x08][..], &[0xf1, 0x08][..]),
            (U2, &[0, 1, 2, 3, 2], &[0xe4, 0x02], &[0xe4, 0x02]),
            (F6E2M3, &[1, 63, 0, 33, 5], &[0xc1, 0x0f, 0x84, 0x05], &[1, 63, 0, 33, 5]),
        ] {
            let tensor = Tensor::from_bytes(TensorType::new(element, [codes.len()]), codes).unwrap();
            assert_eq!(TensorProto::new("", &tensor).raw_data, raw);
            let header = header(element, &[codes.len() as i64]);
            assert_eq!(header.with_raw_data(raw.to_vec().into()).unwrap(), tensor);
            assert!(header.with_raw_data(codes.to_vec().into()).unwrap_err().to_string().contains("is packed into"));
            assert_eq!(TensorProto { int32_data: entries.to_vec(), ..header }.to_tensor().unwrap(), tensor);
        }
    }

    #[test]
    fn faults_are_named_before_anything_is_allocated() {
        let complaint = |proto: TensorProto| proto.to_tensor().unwrap_err().to_string();
        let huge = header(ElementType::F32, &[1 << 40, 1 << 40]);
        assert!(complaint(TensorProto { float_data: vec![1.0], ..huge.clone() }).contains("but there are 1"));
        assert!(complaint(TensorProto { raw_data: vec![0; 4].into(), ..huge }).contains("but there are 4"));
        assert!(complaint(header(ElementType::F32, &[-1])).contains("negative"));
        assert!(complaint(TensorProto { data_type: 8, ..TensorProto::default() }).contains("string"));
        assert!(complaint(TensorProto { data_type: 14, ..TensorProto::default() }).contains("complex64"));
    }
}
