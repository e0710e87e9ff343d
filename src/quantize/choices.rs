//! What a plan comes to under a profile and the options.

use std::collections::{BTreeMap, HashMap};

use wildmatch::WildMatch;

use super::histogram::Histogram;
use super::outliers::{OUTLIERS, RowScaling, Scaling, is_ruinous, scale_matrices};
use super::plan::Plan;
use super::profile::Profile;
use super::range::{Encoding, Scheme};
use super::weights::FloatMatrix;
use super::{QuantizeOptions, tables};
use crate::graph::{Graph, Op, Result, Value};
use crate::optimize::integer::Obstacle;

/// Matrix products with at most this share of the work, such as the last layer of a convolutional network, can be scaled
/// by row at no cost.
const FREE_SHARE: f64 = 0.01;
/// Convolutions with at most this share of the work, such as the stem of a transformer, cost little in float.
const STEM_SHARE: f64 = 0.15;

#[derive(Clone, Debug)]
pub(super) struct Choices {
    /// Each product of the plan: how its input is scaled, or what keeps it in float.
    pub products: BTreeMap<Value, Result<Scaling, Obstacle>>,
    /// The sites that become bytes with one scale. A product that is scaled by row reads its site as floats.
    pub sites: HashMap<Value, Encoding>,
    /// The lookups whose tables become bytes.
    pub lookups: Vec<Value>,
    pub scheme: Scheme,
}

impl Choices {
    pub fn new(
        graph: &Graph,
        plan: Plan,
        profile: &Profile,
        options: &QuantizeOptions,
        kept: &[WildMatch],
    ) -> Result<Self> {
        let measured = plan.sites.iter().filter_map(|(&value, site)| Some((value, profile.histogram(&site.places)?)));
        let histograms: HashMap<Value, Histogram> = measured.collect();
        let mut sites = encodings(graph, &plan, &histograms, options);
        let mut products = scalings(graph, &plan, &histograms, &sites);

        // This comes last, so that keeping one layer in float changes nothing for the others.
        let is_kept = |value: Value| graph[value].origin.iter().any(|name| kept.iter().any(|k| k.matches(name)));
        for (&product, choice) in &mut products {
            if is_kept(product) {
                *choice = Err("it was asked to stay in float");
            } else if let Ok(Scaling::Rows(RowScaling { float_channels, .. })) = choice {
                float_channels.extend(FloatMatrix::of_product(graph, product)?.rows_with_outliers());
                float_channels.sort_unstable();
                float_channels.dedup();
            }
        }
        sites.retain(|site, _| plan.sites[site].products.iter().any(|p| products[p] == Ok(Scaling::Tensor)));

        let mut lookups = Vec::new();
        for &lookup in plan.lookups.iter().filter(|&&lookup| !is_kept(lookup)) {
            if tables::suits_bytes(graph, lookup, options.scheme)? {
                lookups.push(lookup);
            }
        }
        Ok(Self { products, sites, lookups, scheme: options.scheme })
    }

    /// How the input of `value` is scaled, if it is a product that runs on bytes.
    pub fn scaling(&self, value: Value) -> Option<&Scaling> {
        self.products.get(&value)?.as_ref().ok()
    }

    /// Whether `value` is a product that runs on bytes, or a lookup that reads them.
    pub fn is_quantized(&self, value: Value) -> bool {
        self.scaling(value).is_some() || self.lookups.binary_search(&value).is_ok()
    }

    /// The same choices, but with each product left in one piece.
    pub fn undivided(&self) -> Self {
        let mut choices = self.clone();
        for scaling in choices.products.values_mut() {
            if let Ok(Scaling::Rows(rows)) = scaling {
                *rows = RowScaling::default();
            }
        }
        choices
    }
}

/// The one scale of each site that was measured, unless that would ruin it for a convolution.
fn encodings(
    graph: &Graph,
    plan: &Plan,
    histograms: &HashMap<Value, Histogram>,
    options: &QuantizeOptions,
) -> HashMap<Value, Encoding> {
    let encoding = |(&site, histogram): (&Value, &Histogram)| {
        let range = options.ranges.choose(histogram);
        let convolution = plan.sites[&site].products.iter().map(|&p| &graph[p]).find(|node| node.op != Op::Dot);
        let is_ruined =
            convolution.is_some_and(|node| is_ruinous(histogram, range, graph[node.inputs[0]].ty.shape[1].room()));
        (!is_ruined).then(|| (site, options.scheme.encoding(range)))
    };
    histograms.iter().filter_map(encoding).collect()
}

/// What the profile calls for at each product.
fn scalings(
    graph: &Graph,
    plan: &Plan,
    histograms: &HashMap<Value, Histogram>,
    encodings: &HashMap<Value, Encoding>,
) -> BTreeMap<Value, Result<Scaling, Obstacle>> {
    let work = |products: &mut dyn Iterator<Item = &Value>| products.map(|&p| graph.work(p) as f64).sum::<f64>();
    let is_matrix = |product: &Value| graph[*product].op == Op::Dot;
    let matrix_share = work(&mut plan.products.keys().filter(|p| is_matrix(p))) / work(&mut plan.products.keys());
    let operands = (plan.products.iter().filter(|(product, _)| is_matrix(product)))
        .filter_map(|(&product, site)| Some((graph[product].inputs[0], histograms.get(&site.ok()?)?)));
    let matrices = scale_matrices(graph, &operands.collect(), matrix_share <= FREE_SHARE);
    // The layers with outliers would magnify whatever the stem loses, by rounding or by saturation.
    let is_stem_float = 1.0 - matrix_share <= STEM_SHARE && matrices.values().any(|how| *how != Ok(Scaling::Tensor));

    let choose = |product: Value, site: Value| match matrices.get(&graph[product].inputs[0]) {
        _ if !histograms.contains_key(&site) => Err("the profile has no range for its input"),
        Some(how) if is_matrix(&product) && *how != Ok(Scaling::Tensor) => how.clone(),
        _ if is_stem_float => Err("it is a small part of a model that is scaled by row"),
        _ if !encodings.contains_key(&site) => Err(OUTLIERS),
        _ => Ok(Scaling::Tensor),
    };
    plan.products.iter().map(|(&product, site)| (product, site.and_then(|site| choose(product, site)))).collect()
}
