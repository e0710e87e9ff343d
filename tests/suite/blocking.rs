//! Work that is cut to fit the cache, against the same work in one piece.

use castnet::graph::{ReduceOp, WindowAxis};
use castnet::{CompileOptions, ElementType, Module, Target, Tensor, compile};

use crate::support::{floats, jit, levels, mismatch, module, noise, run};

fn launches(module: &Module, options: &CompileOptions) -> usize {
    compile(module, options).unwrap().image().functions[0].kernels.len()
}

/// Returns whether the work was cut.
fn assert_unchanged(module: &Module, inputs: &[Tensor], target: Target, what: &str) -> bool {
    let cut = CompileOptions::new(target);
    let mut whole = cut.clone();
    whole.optimize = false;
    let [found, expected] = [&cut, &whole].map(|options| run(&jit(module, options), inputs, None).unwrap());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(mismatch(found, expected, 1e-5), None, "{what}");
    }
    launches(module, &cut) > launches(module, &whole)
}

#[test]
fn bands_agree_with_whole_images() {
    let levels = levels();
    let mut banded = 0;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let shape = [rng.usize(1..3), rng.usize(3..9), rng.usize(70..110), rng.usize(60..70)];
        let wide = rng.usize(65..80);
        let mut axis = || WindowAxis {
            size: rng.usize(1..5),
            stride: rng.usize(1..4),
            dilation: rng.usize(1..3),
            padding: [rng.usize(0..3), rng.usize(0..3)],
        };
        let same = WindowAxis { padding: [1, 1], ..WindowAxis::new(3) };
        let window = if seed % 4 == 0 { [same; 2] } else { [axis(), axis()] };
        let module = module(&[floats(&shape)], |f, x| {
            let pointwise =
                |x, from, to, seed| f.conv(x, f.constant(noise(&[to, from, 1, 1], seed))?, &[WindowAxis::new(1); 2], 1);
            let expanded = f.clamp(pointwise(x[0], shape[1], wide, 1)?, 0.0, 6.0)?;
            let mixed = match seed % 3 {
                0 => f.pool(ReduceOp::Sum, expanded, &window)?,
                _ => {
                    f.conv(expanded, f.constant(noise(&[wide, 1, window[0].size, window[1].size], 2))?, &window, wide)?
                }
            };
            let by_row = f.constant(noise(&[f.shape(mixed).room()[2], 1], 3))?;
            let y = pointwise(f.mul(mixed, f.add(mixed, by_row)?)?, wide, shape[1], 4)?;
            let y = if seed % 4 == 0 { f.add(y, x[0])? } else { y };
            Ok(if seed % 5 == 0 { vec![y, mixed] } else { vec![y] })
        });
        let target = levels[seed as usize % (levels.len() - 2)].clone();
        banded += usize::from(assert_unchanged(&module, &[noise(&shape, 0)], target, &format!("seed {seed}")));
    }
    assert!(banded >= 25, "only {banded} chains were cut");
}

#[test]
fn bands_need_less_memory_than_the_tensor_between_two_kernels() {
    let module = module(&[floats(&[1, 4, 256, 128])], |f, x| {
        let wide = f.conv(x[0], f.constant(noise(&[64, 4, 1, 1], 1))?, &[WindowAxis::new(1); 2], 1)?;
        Ok(vec![f.pool(ReduceOp::Max, wide, &[WindowAxis { stride: 4, ..WindowAxis::new(4) }; 2])?])
    });
    let compiled = compile(&module, &CompileOptions::new(Target::host().unwrap())).unwrap();
    let between = (64 * 256 * 128 * ElementType::F32.size()) as u64;
    assert!(compiled.image().functions[0].bundle.workspace_size < between / 4);
}

#[test]
fn a_deep_product_agrees_with_the_sum_of_its_parts() {
    for (left, columns) in [(&[37, 2503][..], 21), (&[2, 33, 3072], 70)] {
        let module = module(&[floats(left)], |f, x| {
            let weights = f.transpose(f.constant(noise(&[columns, left[left.len() - 1]], 1))?, &[1, 0])?;
            Ok(vec![f.max(f.add(f.matmul(x[0], weights)?, f.constant(noise(&[columns], 2))?)?, 0.0)?])
        });
        assert!(assert_unchanged(&module, &[noise(left, 0)], Target::host().unwrap(), &format!("{left:?}")));
    }
}

#[test]
fn weights_that_only_a_product_reads_are_not_transposed_first() {
    let module = module(&[floats(&[2, 1030])], |f, x| {
        Ok(vec![f.matmul(x[0], f.transpose(f.constant(noise(&[1025, 1030], 1))?, &[1, 0])?)?])
    });
    assert!(!crate::support::dump(&module, "legalize").contains("...}: f32[1030, 1025]"));
    assert_unchanged(&module, &[noise(&[2, 1030], 0)], Target::host().unwrap(), "transposed weights");
}
