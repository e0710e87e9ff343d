//! The Rust types that attributes are read as.

use bytes::Bytes;

use super::numbers::sizes;
use super::proto::{AttributeKind, AttributeProto, GraphProto, TensorProto};
use crate::graph::{Result, bail};
use crate::tensor::ElementType;
use crate::tensor::proto::element_type;

pub(super) trait FromAttribute<'a>: Sized {
    const KIND: AttributeKind;

    /// The value of an attribute of that kind.
    fn read(attribute: &'a AttributeProto) -> Result<Self>;
}

macro_rules! readers {
    ($($rust:ty: $kind:ident, |$attribute:ident| $read:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $rust {
            const KIND: AttributeKind = AttributeKind::$kind;

            fn read($attribute: &'a AttributeProto) -> Result<Self> {
                $read
            }
        }
    )*};
}

readers! {
    f32: Float, |a| Ok(a.f);
    i64: Int, |a| Ok(a.i);
    bool: Int, |a| Ok(a.i != 0);
    usize: Int, |a| Ok(sizes(&[a.i])?[0]);
    ElementType: Int, |a| Ok(element_type(a.i)?);
    &'a str: String, |a| text(&a.s);
    &'a TensorProto: Tensor, |a| present(&a.t);
    &'a GraphProto: Graph, |a| present(&a.g);
    Vec<f32>: Floats, |a| Ok(a.floats.clone());
    Vec<i64>: Ints, |a| Ok(a.ints.clone());
    Vec<usize>: Ints, |a| sizes(&a.ints);
    Vec<&'a str>: Strings, |a| a.strings.iter().map(text).collect();
}

pub(super) fn text(bytes: &Bytes) -> Result<&str> {
    let Ok(text) = str::from_utf8(bytes) else { bail!("it is not UTF-8") };
    Ok(text)
}

fn present<T>(field: &Option<Box<T>>) -> Result<&T> {
    let Some(value) = field else { bail!("it has no value") };
    Ok(value)
}
