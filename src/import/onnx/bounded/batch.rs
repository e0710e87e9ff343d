//! Rules for layers that treat each entry of their first axis alone, such as the second stage of a detector.

use super::padded::agreed;
use super::site::{Site, refuse};
use crate::graph::{Result, bail};
use crate::import::onnx::scope::{Binding, Bounded};

/// A layer whose first input is a batch, and whose others are weights.
pub(super) fn layer(site: &Site) -> Result<Vec<Binding>> {
    let x = site.data()?;
    if x.axis == 0 { site.carry(x, 0) } else { refuse("work along", x) }
}

pub(super) fn gemm(site: &Site) -> Result<Vec<Binding>> {
    let bias = site.n.optional_input(2)?.map(|bias| site.b.shape(bias)).unwrap_or_default();
    if site.n.attribute_or("transA", false)? || matches!(bias[..], [0 | 2.., _]) {
        return refuse("transpose, or add a bias along,", site.data()?);
    }
    layer(site)
}

pub(super) fn matmul(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let x = site.data()?;
    if x.axis + 1 == b.rank(x.padded) || b.rank(site.n.input(1)?) > 2 {
        return refuse("sum over, or pair a batch of matrices with,", x);
    }
    site.carry(x, x.axis)
}

pub(super) fn roi_align(site: &Site) -> Result<Vec<Binding>> {
    let b = site.b;
    let (regions, images) = match (site.bounded(1)?, site.bounded(2)?) {
        (Some(regions), Some(images)) if (regions.axis, images.axis) == (0, 0) => (regions, images),
        _ => bail!("only the number of regions may depend on the data, and then in both the regions and their indices"),
    };
    let regions = regions.counting(agreed(b, regions.count, images.count)?);
    let images = Bounded { padded: images.filled(b, 0)?, ..images }.resized(b, regions.room(b))?;
    Ok(vec![regions.with(site.tensor(&[(1, regions.filled(b, 0)?), (2, images)])?)])
}
