//! The custom operator that ends SSD and EfficientDet models: it decodes boxes from their anchors, and picks the best.
//!
//! It gives the boxes, classes and scores of the detections, each padded with zeros, and their count, all as `f32`.

use super::prelude::*;
use super::suppression::Picks;
use crate::graph::{Iteration, Order, View};
use crate::import::suppression::{Boxes, Layout, Suppression, Threshold};
use crate::import::tflite::flexbuffer::Map;
use ElementType::*;

pub(super) const OPERATORS: &[Operator] = &[Operator::multiple("TFLite_Detection_PostProcess", 1, detect)
    .custom()
    .limits("A batch of 1. Slots without a detection are zeros")];

struct Options<'a>(Map<'a>);

impl Options<'_> {
    fn number(&self, name: &str) -> Result<f64> {
        let Some(number) = self.0.number(name)? else { bail!("its option {name} is missing") };
        Ok(number)
    }

    fn count(&self, name: &str) -> Result<usize> {
        let count = self.number(name)? as i64;
        ensure!((1..=i32::MAX.into()).contains(&count), "its option {name} must be positive, not {count}");
        Ok(count as usize)
    }

    /// The most boxes that a class may give, if each class is to be suppressed on its own.
    fn per_class(&self) -> Result<Option<usize>> {
        const NAME: &str = "detections_per_class";
        let is_regular = self.0.number("use_regular_nms")?.is_some_and(|flag| flag != 0.0);
        is_regular.then(|| self.0.number(NAME)?.map_or(Ok(100), |_| self.count(NAME))).transpose()
    }
}

fn detect(b: &Builder, n: &Node) -> Result<Vec<Value>> {
    let options = Options(Map::parse(&n.operation.custom_options)?);
    let detector = Detector::new(b, n, &options)?;
    let per_box = options.count("max_classes_per_detection")?;
    let found = match options.per_class()? {
        Some(per_class) => detector.by_class(per_class)?,
        None => detector.by_best_class(per_box)?,
    };
    let Detections { picks, classes, scores, columns } = found;
    let corners = b.move_axis(detector.boxes.edges(b, picks.numbers)?, 0, 1)?;
    let corners = b.broadcast(b.unsqueeze(corners, 1)?, [&b.shape(scores)[..], &[4.into()]].concat())?;
    // Each box has so many `columns`, and the result has room for `per_box` of them even where there is one.
    let listed = |x: Value| {
        let inner = &b.shape(x)[2..];
        let fitted =
            |x: Value, outer: [usize; 2]| b.view_or(x, View::identity([&outer.map(Size::from), inner].concat()), 0);
        let grid = fitted(picks.padded(b, x, &detector.most.into())?, [detector.most, columns])?;
        let row = b.reshape(grid, [&[1.into(), (detector.most * columns).into()], inner].concat())?;
        fitted(row, [1, detector.most * per_box])
    };
    let count = b.reshape(b.cast(picks.count, F32)?, &[1])?;
    Ok(vec![listed(corners)?, listed(b.cast(classes, F32)?)?, listed(scores)?, count])
}

struct Detections {
    picks: Picks,
    /// Both are `[picks, classes of a pick]`.
    classes: Value,
    scores: Value,
    /// The slots that a pick takes in the results.
    columns: usize,
}

struct Detector<'a> {
    b: &'a Builder,
    n: &'a Node<'a>,
    options: &'a Options<'a>,
    boxes: Boxes,
    /// `[boxes, classes]`, without the background. They stay quantized, so that only a few become floats.
    scores: Value,
    most: usize,
}

impl<'a> Detector<'a> {
    fn new(b: &'a Builder, n: &'a Node<'a>, options: &'a Options<'a>) -> Result<Self> {
        let all = decoded(b, n, options)?;
        let scores = n.input(1)?;
        let [.., columns] = extents::<3>(b, scores)?;
        let classes = options.count("num_classes")?;
        let length = b.extent(all, 1)?;
        let why = || format!("its scores {} do not fit {length} boxes and {classes} classes", b.ty(scores));
        let background = b.fixed(&columns)?.wrapping_sub(classes);
        ensure!(background <= 1 && length != 0, "{}", why());
        let scores = b.squeeze(b.conform(scores, [1.into(), length.clone(), columns], why)?, 0)?;
        Ok(Self {
            b,
            n,
            options,
            boxes: Boxes { all, batch: b.scalar(I64, 0)?, layout: Layout::Centered },
            scores: b.slice(scores, 1, background..background + classes)?,
            most: options.count("max_detections")?,
        })
    }

    /// What some of the stored scores stand for.
    fn real(&self, scores: Value) -> Result<Value> {
        let b = self.b;
        if b.element(scores).is_float() {
            return b.cast(scores, F32);
        }
        let Quantization { scale, zero_point } = self.n.input_quantization(1)?;
        b.dequantize(scores, b.scalar(F32, scale)?, b.scalar(b.element(scores), zero_point)?)
    }

    /// The rules for rows of stored `scores`, each of which gives at `most` so many boxes.
    fn rules(&self, scores: Value, most: usize) -> Result<Suppression<'a>> {
        let b = self.b;
        let overlap = self.options.number("nms_iou_threshold")?;
        ensure!(overlap > 0.0 && overlap <= 1.0, "its nms_iou_threshold must be above 0 and at most 1, not {overlap}");
        Ok(Suppression {
            b,
            scores: self.real(scores)?,
            room: b.extent(scores, 1)?.min(most),
            most: b.scalar(I64, most as i64)?,
            overlap: Threshold::Above(b.scalar(F32, overlap)?),
            least: Some(Threshold::AtLeast(b.scalar(F32, self.options.number("nms_score_threshold")?)?)),
        })
    }

    /// All boxes compete, each with its best score. Only the winners have their classes ranked.
    fn by_best_class(&self, per_box: usize) -> Result<Detections> {
        let b = self.b;
        let best = b.unsqueeze(b.reduce(ReduceOp::Max, self.scores, &[1])?, 0)?;
        let picks = Picks::of(&self.rules(best, self.most)?, self.boxes)?;
        let rows = self.real(b.take(self.scores, 0, picks.numbers)?)?;
        let classes = b.argsort_first(rows, 1, Order::Descending, b.extent(rows, 1)?.min(per_box))?;
        let scores = b.gather(rows, &b.indices_along(1, classes)?)?;
        Ok(Detections { picks, classes, scores, columns: per_box })
    }

    /// Each class picks its own boxes, and the best of all those are kept.
    fn by_class(&self, per_class: usize) -> Result<Detections> {
        let b = self.b;
        let rules = self.rules(b.transpose(self.scores, &[1, 0])?, per_class.min(self.most))?;
        let always = b.scalar(Bool, true)?;
        let candidates = rules.candidates()?;
        let turn = |class: Value, _: &[Value]| -> Result<Iteration> {
            let Picks { numbers, scores, count } = Picks::of_class(&rules, self.boxes, class, candidates)?;
            let keys =
                b.select(b.less(b.iota(b.shape(scores), 0)?, count)?, b.unary(ScalarOp::Neg, scores)?, f32::NAN)?;
            Ok(Iteration { proceed: always, carried: Vec::new(), stacked: vec![numbers, keys, count] })
        };
        let turns = b.repeat(b.extent(rules.scores, 0)?, always, &[], turn)?;
        let total = b.ty(turns[0]).count();
        let keys = b.reshape(turns[1], [total.clone()])?;
        let order = b.argsort_first(keys, 0, Order::Ascending, total.min(self.most))?;
        let picks = Picks {
            numbers: b.take(b.reshape(turns[0], [total])?, 0, order)?,
            scores: b.unary(ScalarOp::Neg, b.take(keys, 0, order)?)?,
            count: b.min(b.reduce(ReduceOp::Sum, turns[2], &[0])?, self.most as i64)?,
        };
        let classes = b.unsqueeze(b.div(order, &rules.room)?, 1)?;
        Ok(Detections { classes, scores: b.unsqueeze(picks.scores, 1)?, picks, columns: 1 })
    }
}

/// The center and the size of each box, as `[1, boxes, 4]`. The model gives how far the center is from its anchor's,
/// and the logarithm of the size, both in units of the anchor's size. Further numbers are key points, and are not read.
fn decoded(b: &Builder, n: &Node, options: &Options) -> Result<Value> {
    let [encoded, anchors] = [n.real_input(0)?, n.real_input(2)?];
    let [batch, length, _] = extents(b, encoded)?;
    b.agree(&batch, 1, || format!("it takes a batch of 1, not {batch}"))?;
    let why = || format!("its anchors {} do not fit its boxes {}", b.ty(anchors), b.ty(encoded));
    let length = b.agree(length, b.extent(anchors, 0)?, why)?;
    let anchors = b.conform(anchors, [length.clone(), 4.into()], why)?;
    let encoded = b.conform(b.slice(encoded, 2, 0..4)?, [1.into(), length, 4.into()], why)?;
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| Ok(options.number(name)? as f32));
    let steps = b.div(encoded, b.constant(Tensor::vector(&scales.into_iter().collect::<Result<Vec<_>>>()?))?)?;
    let units = b.concat(&[b.slice(anchors, 1, 2..4)?; 2], 1)?;
    let is_center = b.constant(Tensor::vector(&[true, true, false, false]))?;
    b.select(is_center, b.add(b.mul(steps, units)?, anchors)?, b.mul(b.unary(ScalarOp::Exp, steps)?, units)?)
}
