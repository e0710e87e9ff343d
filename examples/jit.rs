//! Builds a two-layer network that computes exclusive or, compiles it in memory, and runs it.
//!
//! ```text
//! cargo run --example jit
//! ```

use std::error::Error;

use castnet::stub::Model;
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, TensorType, compile, execute};

fn network() -> Result<Module, Box<dyn Error>> {
    let mut module = Module::new();
    let first = module.add_constant("first", Tensor::new([2, 2], &[1.0f32, 1.0, 1.0, 1.0])?);
    let bias = module.add_constant("bias", Tensor::vector(&[0.0f32, -1.0]));
    let second = module.add_constant("second", Tensor::vector(&[1.0f32, -2.0]));

    let mut f = module.function("xor");
    let pairs = f.input("pairs", TensorType::new(ElementType::F32, [4, 2]))?;
    let hidden = f.max(f.add(f.matmul(pairs, f.load(first)?)?, f.load(bias)?)?, 0.0)?;
    f.output("xor", f.matmul(hidden, f.load(second)?)?)?;
    f.finish()?;
    Ok(module)
}

/// What the network gives for each pair of bits.
pub fn truth_table() -> Result<Vec<f64>, Box<dyn Error>> {
    let compiled = compile(&network()?, &CompileOptions::new(Target::host()?))?;
    let model = Model::from_image(compiled.into_image())?;
    let pairs = Tensor::new([4, 2], &[0.0f32, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0])?;
    let outputs = execute(&mut model.session(&model.functions()[0])?, &[pairs])?;
    Ok(outputs[0].scalars().map(|value| value.to_f64()).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("{}", network()?);
    println!("00, 01, 10 and 11 give {:?}", truth_table()?);
    Ok(())
}
