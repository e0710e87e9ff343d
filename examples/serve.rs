//! Keeps two models loaded on two devices, and answers requests from several threads.
//!
//! ```text
//! cargo run --example serve
//! ```

use std::sync::Arc;
use std::thread;

use castnet::runtime::{Bindings, Counters, CpuBackend, CpuDevice, ExecutionContext, HostManager};
use castnet::runtime::{Limits, NetworkOptions, Source, Ticket};
use castnet::{ElementType, ImportOptions, ModelFile, Module, Tensor, TensorType};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CLIENTS: u8 = 4;
const DEVICE_MEMORY: u64 = 64 << 20;
/// Of the requests that wait, the one with the lowest number starts first.
const URGENT: u64 = 0;
const ROUTINE: u64 = 1;

fn digits() -> Result<Module> {
    let mut options = ImportOptions::default();
    options.dims.insert("batch".to_owned(), vec![1]);
    Ok(ModelFile::from_bytes(include_bytes!("digits/digits.onnx"))?.import(&options)?)
}

fn square() -> Result<Module> {
    let mut module = Module::new();
    let mut f = module.function("square");
    let x = f.input("x", TensorType::new(ElementType::F32, [1]))?;
    f.output("y", f.mul(x, x)?)?;
    f.finish()?;
    Ok(module)
}

/// Asks for a run of a network with one input, and returns at once.
fn request(host: &HostManager, network: &str, values: &[f32], priority: u64) -> Result<Ticket> {
    let io = host.dag(network)?.io;
    let mut bindings = Bindings::for_symbols(&io);
    bindings.insert(&*io[0].name, Tensor::new(TensorType::from(&io[0]).shape, values)?)?;
    Ok(host.run(network, ExecutionContext::new(bindings), priority))
}

fn answer(ticket: Ticket, output: &str) -> Result<Vec<f32>> {
    let completion = ticket.wait();
    completion.result?;
    let values = completion.context.bindings().get(output).and_then(Tensor::as_slice);
    Ok(values.ok_or("there is no such output")?.to_vec())
}

/// Has a request for each model in flight at once. Gives the digit in the sample, and the square of `number`.
fn client(host: &HostManager, number: f32) -> Result<(usize, f32)> {
    let pixels = include_str!("digits/seven.txt").trim().split_terminator(',');
    let image: Vec<f32> = pixels.map(|pixel| Ok(pixel.trim().parse()?)).collect::<Result<_>>()?;
    let digit = request(host, "digits", &image, ROUTINE)?;
    let square = request(host, "square", &[number], URGENT)?;

    let scores = answer(digit, "scores")?;
    let digit = (1..10).fold(0, |best, digit| if scores[digit] > scores[best] { digit } else { best });
    Ok((digit, answer(square, "y")?[0]))
}

/// What each client got, and what the host manager counted.
pub fn serve() -> Result<(Vec<(usize, f32)>, Counters)> {
    let host = &HostManager::new(
        Arc::new(CpuBackend::host()?),
        vec![Arc::new(CpuDevice::new(DEVICE_MEMORY)?), Arc::new(CpuDevice::new(DEVICE_MEMORY)?)],
        Limits::default(),
    );
    host.add_network("digits", Source::Module(&digits()?), NetworkOptions::default().saturate())?;
    host.add_network("square", Source::Module(&square()?), NetworkOptions::default())?;

    let answers = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || client(host, number.into()))).collect();
        clients.into_iter().map(|client| client.join().expect("a client does not panic")).collect::<Result<_>>()
    })?;
    Ok((answers, host.counters()))
}

fn main() -> Result<()> {
    let (answers, counters) = serve()?;
    for (number, (digit, square)) in answers.iter().enumerate() {
        println!("Client {number}: the digit is {digit}, and {number} squared is {square}.");
    }
    println!("{} requests were done, the slowest in {:?}.", counters.done, counters.max_latency);
    Ok(())
}
