//! `castnet inspect`: what an image takes, gives and needs. Nothing runs, so it may be for any processor. A model that
//! gives no image still gets its overview.

mod overview;
mod spelling;

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use castnet::quantize::{self, Product, Quantizer, Scaling};
use castnet::stub::{Category, Description, Function, Level, RuntimeBundle, Symbol};
use castnet::{Module, TensorType};
use overview::Overview;
use serde_json::{Value, json};
use spelling::Spelling;

use super::inputs::Named;
use super::model::{Audience, ModelFlags, Source, Tracing};
use super::report::PictureFlags;
use super::subject::{is_stream, level_parser};
use super::{sizes, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// A model, which is compiled in memory, or a .cnb stream
    #[arg(value_name = "SUBJECT")]
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show the kernels and the plan of this level [default: the one that this machine would run, or else the best]
    #[arg(long, value_parser = level_parser())]
    level: Option<Level>,
    #[command(flatten)]
    pictures: PictureFlags,
    // It comes first, because `model` takes its values out of the matches.
    #[command(flatten)]
    spelling: Spelling,
    #[command(flatten)]
    model: ModelFlags,
}

struct Report {
    image: Description,
    /// The level that is shown.
    level: Level,
    /// For each function of a model that has a quantized layer. A stream does not record them.
    products: Vec<Vec<Product>>,
    /// A stream has none.
    overview: Option<Overview>,
}

impl Arguments {
    pub fn execute(&self, out: &mut String) -> Result<()> {
        let is_stream = is_stream(&self.path, &self.model)?;
        self.pictures.check(is_stream)?;
        if is_stream {
            let image = Description::open(&self.path).with_context(|| self.path.display().to_string())?;
            return self.show(&Report { level: self.level(&image)?, image, products: Vec::new(), overview: None }, out);
        }
        let source = Source::open(&self.path, &self.model, Audience::AnyMachine)?;
        // Whoever says how to compile the model, or asks for a part of the code, must learn that there is none.
        let is_looking = !self.model.settles_anything() && self.level.is_none() && self.pictures.paths().count() == 0;
        let (module, quantizer) = match source.import_with_quantizer(&Named::new()) {
            Err(_) if is_looking => {
                let propose = || Overview::proposing(&source.file, &self.path, &self.spelling.0);
                return self.show_alone(&text::busy("looking for flags", propose), out);
            }
            imported => imported?,
        };
        let products = products(&source, &module, quantizer.as_ref())?;
        let compiled = match source.compile(&module, Tracing::Off) {
            Err(error) if is_looking && self.model == ModelFlags::default() => {
                return self.show_alone(&Overview::refused(&source.file, &self.path, format!("{error:#}")), out);
            }
            compiled => compiled?,
        };
        let image = compiled.image().description();
        let level = self.level(&image)?;
        self.pictures.write(&source, &module, &compiled, level)?;
        let overview = Some(Overview::new(&source.file, &self.path, &self.spelling.0));
        self.show(&Report { image, level, products, overview }, out)
    }

    fn show_alone(&self, overview: &Overview, out: &mut String) -> Result<()> {
        if self.json {
            let mut json = json!({ "functions": [] });
            overview.add_json(&mut json);
            *out += &text::json(&json);
            return Ok(());
        }
        if !overview.signatures.is_empty() {
            writeln!(out, "signatures {}\n", text::printable(&overview.signatures.join(", ")))?;
        }
        overview.write_interface(out)?;
        overview.write_rest(out)
    }

    fn show(&self, report: &Report, out: &mut String) -> Result<()> {
        if self.json {
            *out += &text::json(&report.to_json());
            return Ok(());
        }
        // With a picture to look at, the tables would only scroll away the word of where it is.
        self.pictures
            .paths()
            .try_for_each(|path| writeln!(out, "wrote {}", text::printable(&path.to_string_lossy())))?;
        if out.is_empty() { report.write(out) } else { Ok(()) }
    }

    fn level(&self, image: &Description) -> Result<Level> {
        let Some(level) = self.level else {
            let own = image.levels().rfind(|(needs, _)| needs.check_host().is_ok());
            return Ok(own.or(image.levels().next_back()).map_or(image.processor, |(needs, _)| needs).level());
        };
        let names = level_names(image);
        ensure!(
            names.contains(&level.name),
            "{} has no code for {level}: it has {}",
            self.path.display(),
            names.join(", ")
        );
        Ok(level)
    }
}

fn level_names(image: &Description) -> Vec<&'static str> {
    image.levels().map(|(needs, _)| needs.level().name).collect()
}

impl Report {
    fn functions(&self) -> &[Function] {
        self.image.levels().find(|(needs, _)| needs.level() == self.level).expect("it has the level that is shown").1
    }

    fn write(&self, out: &mut String) -> Result<()> {
        let Description { triple, processor, code_size, weights_size, .. } = &self.image;
        let shown =
            if self.image.higher_levels.is_empty() { String::new() } else { format!(" (shown: {})", self.level) };
        writeln!(out, "target     {} (extensions: {})", text::printable(triple), processor.features)?;
        writeln!(out, "levels     {}{shown}", level_names(&self.image).join(", "))?;
        writeln!(out, "code       {}", text::bytes(*code_size))?;
        writeln!(out, "weights    {}", text::bytes(*weights_size))?;
        if let Some(Overview { signatures, .. }) = self.overview.as_ref().filter(|all| !all.signatures.is_empty()) {
            writeln!(out, "signatures {}", text::printable(&signatures.join(", ")))?;
        }
        for (position, function) in self.functions().iter().enumerate() {
            write_function(function, out)?;
            self.products.get(position).map_or(Ok(()), |products| write_products(products, out))?;
        }
        let Some(overview) = &self.overview else { return Ok(()) };
        if overview.has_choices() {
            writeln!(out)?;
            overview.write_interface(out)?;
        }
        overview.write_rest(out)
    }

    /// The sizes at the top are the largest over the functions and the levels, and so are enough for any of them.
    fn to_json(&self) -> Value {
        let all = || self.image.levels().flat_map(|(_, functions)| functions);
        let most = |size: fn(&RuntimeBundle) -> u64| all().map(|function| size(&function.bundle)).max();
        let mut functions: Vec<Value> = self.functions().iter().map(function_json).collect();
        for (function, products) in functions.iter_mut().zip(&self.products) {
            function["products"] = products.iter().map(product_json).collect();
        }
        let mut json = json!({
            "target": self.image.triple,
            "features": self.image.processor.features.to_string(),
            "levels": level_names(&self.image),
            "level": self.level.name,
            "code_bytes": self.image.code_size,
            "weights_bytes": self.image.weights_size,
            "workspace_bytes": most(|bundle| bundle.workspace_size),
            "thread_workspace_bytes": most(|bundle| bundle.thread_workspace_size),
            "peak_live_bytes": most(|bundle| bundle.peak_live_size),
            "stack_bytes": most(|bundle| bundle.stack_size),
            "signatures": [],
            "functions": functions,
        });
        self.overview.iter().for_each(|overview| overview.add_json(&mut json));
        json
    }
}

fn write_function(Function { name, bundle, kernels, .. }: &Function, out: &mut String) -> Result<()> {
    let [workspace, peak, further, stack] =
        [bundle.workspace_size, bundle.peak_live_size, bundle.thread_workspace_size, bundle.stack_size]
            .map(text::bytes);
    writeln!(out, "\nfunction   {}", text::printable(name))?;
    if !bundle.sizes.is_empty() {
        writeln!(out, "sizes      {}", text::printable(&sizes::ranges(bundle)))?;
    }
    writeln!(out, "workspace  {workspace} ({peak} live at the peak), and {further} for each further thread")?;
    writeln!(out, "stack      {stack}")?;

    let io = |symbol: &Symbol| {
        let bounds = symbol.bounds.iter().map(|bound| format!(", axis {} counted by io {}", bound.axis, bound.count));
        let scale = symbol.quantization.map(|q| format!(", scale {}, zero point {}", q.scale, q.zero_point));
        let growth = (0..symbol.shape.len()).filter_map(|axis| {
            Some(format!(", axis {axis} becomes {}", symbol.next_length(axis)?.display(&bundle.sizes)))
        });
        let ty = sizes::type_of(symbol, bundle) + &growth.chain(bounds).chain(scale).collect::<String>();
        [symbol.offset.to_string(), symbol.category.to_string(), ty, symbol.size.to_string(), symbol.name.clone()]
    };
    write!(out, "\n{}", text::table([">io", "kind", "type", ">bytes", "name"], bundle.io().iter().map(io)))?;
    for Symbol { name, classes, .. } in bundle.io().iter().filter(|symbol| !symbol.classes.is_empty()) {
        let rows = classes.iter().enumerate().map(|(position, class)| [position.to_string(), class.clone()]);
        write!(out, "\n{}", text::table([">#", &format!("class of {}", text::printable(name))], rows))?;
    }

    let rows = kernels.iter().enumerate().map(|(number, kernel)| {
        [number.to_string(), kernel.name.clone(), kernel.operations.to_string(), text::nodes(&kernel.nodes)]
    });
    write!(out, "\n{}", text::table([">#", "kernel", ">operations", "nodes"], rows))?;

    let planned = |symbol: &Symbol| {
        [
            symbol.offset.to_string(),
            symbol.size.to_string(),
            TensorType::from(symbol).to_string(),
            text::short(&symbol.name),
        ]
    };
    let plan: Vec<_> = symbols(bundle, &[Category::Activation]).map(planned).collect();
    if !plan.is_empty() {
        write!(out, "\n{}", text::table([">offset", ">bytes", "type", "activation"], plan))?;
    }
    Ok(())
}

/// How the products of each function run, if any layer is quantized.
fn products(source: &Source, module: &Module, quantizer: Option<&Quantizer>) -> Result<Vec<Vec<Product>>> {
    if quantizer.is_none() && !module.functions().iter().any(quantize::is_quantized) {
        return Ok(Vec::new());
    }
    let mut all = Vec::new();
    for (position, function) in module.functions().iter().enumerate() {
        let mut products = quantizer.map_or_else(|| quantize::products(function), |q| q.products(position))?;
        if !source.compile_options().optimize {
            products.iter_mut().for_each(|product| product.obstacle = Some("--no-optimize skips the integer kernels"));
        }
        all.push(products);
    }
    Ok(all)
}

fn write_products(products: &[Product], out: &mut String) -> Result<()> {
    let integers = products.iter().filter(|product| product.obstacle.is_none()).count();
    writeln!(out, "\nproducts   {integers} of {} in integers", products.len())?;
    let row = |Product { layers, obstacle, scaling, .. }: &Product| {
        let arithmetic = if obstacle.is_none() { "integers" } else { "float" };
        let note = obstacle.map(str::to_owned).or(scaling.as_ref().map(Scaling::to_string));
        [arithmetic.to_owned(), text::nodes(layers), note.unwrap_or_default()]
    };
    Ok(write!(out, "\n{}", text::table(["runs in", "nodes", "how, or why"], products.iter().map(row)))?)
}

fn product_json(product: &Product) -> Value {
    let mut json =
        json!({ "nodes": product.layers, "integer": product.obstacle.is_none(), "reason": product.obstacle });
    if let Some(Scaling::Rows(rows)) = &product.scaling {
        json["by_row"] = json!({ "second_byte": rows.has_second_byte, "float_channels": rows.float_channels });
    }
    json
}

fn function_json(function: &Function) -> Value {
    crate::describe::describe(function).parse().expect("it is JSON")
}

fn symbols<'a>(bundle: &'a RuntimeBundle, categories: &'a [Category]) -> impl Iterator<Item = &'a Symbol> {
    bundle.symbols.iter().filter(|symbol| categories.contains(&symbol.category))
}
