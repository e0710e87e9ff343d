//! castnet's side of `training.py`: the time of a step of SGD with momentum, over and over on one batch.
//!
//! It takes a model, an `.npz` file of its inputs, `labels` and `learning_rate`, and the seconds to measure for. It
//! prints the median in milliseconds, and then the loss of each of the first steps.

use std::error::Error;
use std::time::{Duration, Instant};

use castnet::runtime::{Backend, Bindings, CpuBackend, ExecutionContext};
use castnet::train::{Loss, Optimizer, TrainOptions, differentiate};
use castnet::{ImportOptions, ModelFile, tensor_file};

const WARM_UP_STEPS: usize = 3;
const FEWEST_STEPS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [model, batch, seconds] = &arguments[..] else {
        println!("This is a part of `python -m benches.training`.");
        return Ok(());
    };
    let mut import = ImportOptions::default();
    import.training = true;
    let options = TrainOptions::new(Loss::CrossEntropy, Optimizer::Sgd { momentum: 0.9 });
    let training = differentiate(&ModelFile::open(model)?.import(&import)?, &options)?;
    let step = training.module.functions().last().ok_or("there is no step")?;
    let step = CpuBackend::host()?.compile(&training.module, step)?;

    let mut bindings = Bindings::for_module(&training.module);
    for (state, tensor) in training.initial {
        bindings.insert(state, tensor)?;
    }
    for (name, tensor) in tensor_file::read_archive(batch)? {
        bindings.insert(&*name, tensor)?;
    }
    bindings.allocate_all()?;
    let mut context = ExecutionContext::new(bindings);

    let mut losses = Vec::new();
    for _ in 0..WARM_UP_STEPS {
        step.execute(&mut context)?;
        losses.extend(context.bindings().get("loss").ok_or("there is no loss")?.scalars().map(|x| x.to_string()));
    }
    let deadline = Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?;
    let mut times = Vec::new();
    while times.len() < FEWEST_STEPS || Instant::now() < deadline {
        let start = Instant::now();
        step.execute(&mut context)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{} {}", times[times.len() / 2].as_secs_f64() * 1e3, losses.join(" "));
    Ok(())
}
