//! What the inner loops of Arm's products are made of. `benches/arm.py` simulates what that is worth.

use castnet::ElementType::{self, F32, I8, I32, U8};
use castnet::{CompileOptions, Target, Tensor, TensorType, compile};

use crate::support::module;

/// The instructions whose words have these `bits` under the `mask`.
#[derive(Clone, Copy)]
struct Form {
    mask: u32,
    bits: u32,
}

const FMLA_BY_LANE: Form = Form { mask: 0xffc0_f400, bits: 0x4f80_1000 };
const SDOT_BY_LANE: Form = Form { mask: 0xffc0_f400, bits: 0x4f80_e000 };
/// Of either half of the bytes.
const SMULL: Form = Form { mask: 0xbfe0_fc00, bits: 0x0e20_c000 };
const SADALP: Form = Form { mask: 0xffff_fc00, bits: 0x4e60_6800 };
const VECTOR_ACCESS: Form = Form { mask: 0x0e00_0000, bits: 0x0c00_0000 };
const CBNZ_BACK: Form = Form { mask: 0xff80_0000, bits: 0xb580_0000 };

impl Form {
    fn matches(self, word: u32) -> bool {
        word & self.mask == self.bits
    }

    fn count(self, words: &[u32]) -> usize {
        words.iter().filter(|&&word| self.matches(word)).count()
    }
}

/// The loop of a product's tile, for sizes that leave no smaller one.
fn inner_loop(cpu: &str, element: ElementType) -> Vec<u32> {
    let module = module(&[TensorType::new(element, [20, 128])], |f, x| {
        let (stored, summed) = if element == F32 { (F32, F32) } else { (I8, I32) };
        let weights = Tensor::from_fn(TensorType::new(I32, [128, 32]), |at| (at as i32 % 251 - 125).into())?;
        Ok(vec![f.matmul(f.cast(x[0], summed)?, f.cast(f.constant(weights.converted(stored)?)?, summed)?)?])
    });
    let mut options = CompileOptions::new(Target::new(Some("aarch64-unknown-linux-gnu"), Some(cpu)).unwrap());
    options.dumps = vec!["asm".parse().unwrap()];
    let compiled = compile(&module, &options).unwrap();
    let tile = compiled.dumps()[0].1.split("\n\n").find(|routine| routine.trim().starts_with("matmul")).unwrap();
    let word = |line: &str| u32::from_str_radix(line.split_once(".word 0x")?.1, 16).ok();
    let words: Vec<u32> = tile.lines().filter_map(word).collect();
    let last = words.iter().position(|&word| CBNZ_BACK.matches(word)).unwrap();
    let distance = (words[last] << 8).cast_signed() >> 13;
    words[last.strict_add_signed(distance as isize)..=last].to_vec()
}

/// A core that starts three instructions in a cycle can only keep two multipliers busy with so few others.
#[test]
fn three_in_four_instructions_multiply_by_a_lane() {
    let dotprod = "armv8-a+dotprod";
    for (cpu, element, multiply) in
        [("armv8-a", F32, FMLA_BY_LANE), (dotprod, I8, SDOT_BY_LANE), (dotprod, U8, SDOT_BY_LANE)]
    {
        let words = inner_loop(cpu, element);
        let multiplies = multiply.count(&words);
        assert!(4 * multiplies >= 3 * words.len(), "{element}: {multiplies} of {}", words.len());
        // Those that begin the loop have nothing to lie between.
        let adjacent = words.windows(2).filter(|pair| VECTOR_ACCESS.count(pair) == 2).count();
        assert!(adjacent <= 4, "{element}: {adjacent} loads follow another");
    }
}

#[test]
fn without_sdot_eight_bytes_take_one_multiplication_and_one_addition() {
    for element in [I8, U8] {
        let words = inner_loop("armv8-a", element);
        let multiplies = SMULL.count(&words);
        assert_eq!(SADALP.count(&words), multiplies, "{element}");
        assert!(5 * multiplies >= 2 * words.len(), "{element}: {multiplies} of {}", words.len());
    }
}
