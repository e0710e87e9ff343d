//! Pictures of a compiled model: a page for someone who is deciding whether it fits, and the graph for Graphviz.

mod dot;
mod flow;
mod page;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use castnet::runtime::CpuBackend;
use castnet::stub::{Level, Model, Processor};
use castnet::{Compiled, Module};

use super::inputs::Named;
use super::model::Source;
use super::profile::{KernelTime, profile};
use super::runner::Runner;
use super::{Usage, extension, text};
use crate::output::Outputs;

/// How long the kernels of all functions are timed for.
const TIMING: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct PictureFlags {
    /// Write a page with the sizes, the memory plan, the kernels with their times, and the graph
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the graph of kernels for Graphviz
    #[arg(long, value_name = "FILE.dot")]
    dot: Option<PathBuf>,
}

impl PictureFlags {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.report.as_deref().into_iter().chain(self.dot.as_deref())
    }

    pub fn check(&self, is_stream: bool) -> Result<()> {
        let ends_in = |path: &Option<PathBuf>, any: [&str; 2]| path.iter().all(|path| any.contains(&&*extension(path)));
        ensure!(ends_in(&self.report, ["html", "htm"]), Usage("the file of --report must end in .html"));
        ensure!(ends_in(&self.dot, ["dot", "gv"]), Usage("the file of --dot must end in .dot"));
        ensure!(
            !is_stream || self.paths().count() == 0,
            Usage("--report and --dot need the model: a stream does not record which kernel uses which tensor")
        );
        Ok(())
    }

    pub fn write(&self, source: &Source, module: &Module, compiled: &Compiled, level: Level) -> Result<()> {
        let mut files = Outputs::new(&source.sources);
        if let Some(path) = &self.report {
            let times = text::busy("timing the kernels", || {
                times(source, module, Processor { features: level.features, ..compiled.image().processor })
            });
            let title = source.path.file_name().unwrap_or_default().to_string_lossy();
            files.add(path, |out| out.write_all(page::page(&title, compiled, level, times).as_bytes()))?;
        }
        if let Some(path) = &self.dot {
            files.add(path, |out| out.write_all(dot::dot(compiled, level).as_bytes()))?;
        }
        Ok(files.commit()?)
    }
}

/// The kernels of each function, timed on seeded inputs. That takes code of its own, which must not count in the sizes.
fn times(source: &Source, module: &Module, needed: Processor) -> Result<Vec<Vec<KernelTime>>> {
    ensure!(needed.check_host().is_ok(), "the code is for another kind of machine");
    let mut options = source.compile_options();
    options.instrument = true;
    let model = Model::from_image(castnet::compile(module, &options)?.into_image())?;
    let functions = CpuBackend::host()?.load(&model.limited_to(needed.level())?)?;
    let each = TIMING / functions.len() as u32;
    let time = |function| {
        let runner = Runner { function };
        profile(each, &*runner.function, &mut runner.bind(&runner.arguments(&Named::new())?)?)
    };
    functions.into_iter().map(time).collect()
}
