//! The stream format: its exact bytes, how it may grow, and everything that a reader refuses.

use castnet_runtime_stub::{
    Architecture, Convention, Description, ElementType, Features, Function, ImageParts, LoadError, Model, Processor,
    Stream, StreamError, Symbol,
};

use crate::fixture::{Block, changed, frame, load, sample, stream, unframe, with_levels, with_sizes};

fn hex(text: &str) -> Vec<u8> {
    let digits: String = text.split_whitespace().collect();
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// Puts bytes behind their length, as strings, lists and a list's items are.
fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u64).to_le_bytes(), bytes.as_ref()].concat()
}

/// The blocks of `sample()` in version 1, with `growth` after the last field of every record.
fn golden(growth: &[u8]) -> Vec<Block> {
    let record = |fields: &[Vec<u8>]| [&fields.concat(), growth].concat();
    // A field can follow only those before it, so here the appended ones are not left out.
    let extended = |fields: &[Vec<u8>], appended: &[Vec<u8>]| {
        record(&[fields, if growth.is_empty() { &[] } else { appended }].concat())
    };
    let list = |items: &[Vec<u8>]| sized(items.iter().flat_map(sized).collect::<Vec<_>>());
    let words = |values: &[u64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let symbol = |name: &str, codes, shape, place: [u64; 2], bounds, quantization| {
        let fields = [sized(name), hex(codes), sized(words(shape)), words(&place), list(bounds), hex(quantization)];
        extended(&fields, &[list(&[]), list(&[]), hex("00")])
    };
    let bound = [record(&[hex("00000000 02000000")])];
    let symbols = list(&[
        symbol("x", "01 03", &[2, 3], [0, 6], &[], "01 0000003f fdffffff"),
        symbol("y", "02 01", &[5], [1, 20], &bound, "00"),
        symbol("n", "02 07", &[], [2, 8], &[], "00"),
        symbol("w", "04 01", &[], [0, 4], &[], "00"),
        symbol("é", "05 0a", &[], [62, 2], &[], "00"),
    ]);
    let entries = hex("0000000000000000 01 0400000000000000");
    let kernel = record(&[sized("add"), words(&[7]), list(&[sized("a"), sized("b")])]);
    let block = |kind, flags, payload| Block { kind, flags, payload };
    vec![
        block(1, 0, record(&[hex("02 01 0000000000000000"), sized("aarch64-unknown-none")])),
        block(2, 0, extended(&[sized("main"), entries, words(&[4, 64, 128, 8, 48]), symbols], &[list(&[])])),
        block(3, 0, hex("0102030405060708")),
        block(4, 0, hex("090a0b0c")),
        block(5, 1, record(&[hex("00000000"), list(&[kernel])])),
        block(0xffff, 0, vec![]),
    ]
}

fn read(blocks: &[Block]) -> Result<ImageParts, StreamError> {
    ImageParts::from_stream(&frame(1, blocks))
}

#[test]
fn classes_have_an_optional_block() {
    let named = changed(sample(), |image| image.functions[0].bundle.symbols[1].classes = vec!["a".into(), "é".into()]);
    let with_classes = |symbol: &str| {
        let names = sized([sized(sized("a")), sized(sized("é"))].concat());
        let mut blocks = golden(&[]);
        blocks.insert(5, Block { kind: 10, flags: 1, payload: [hex("00000000"), hex(symbol), names].concat() });
        blocks
    };
    assert_eq!(stream(&named), frame(1, &with_classes("01000000")));
    assert_eq!(read(&with_classes("01000000")), Ok(named));
    assert!(matches!(read(&with_classes("05000000")), Err(StreamError::Malformed(_))));
}

#[test]
fn version_1_has_these_bytes() {
    assert_eq!(stream(&sample()), frame(1, &golden(&[])));
    assert_eq!(read(&golden(&[])), Ok(sample()));
}

/// A reader that knows no open sizes skips the new fields, and refuses the category 6.
#[test]
fn open_sizes_have_these_bytes() {
    let list = |items: &[Vec<u8>]| sized(items.iter().flat_map(sized).collect::<Vec<_>>());
    let words = |values: &[u64]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let symbol = |name: &str, codes, shape, place: [u64; 2]| {
        [sized(name), hex(codes), sized(words(shape)), words(&place), list(&[]), hex("00")].concat()
    };
    let terms =
        [(2, 0), (1, 1), (4, 0), (1, 2), (7, 0)].map(|(code, operand)| [vec![code], words(&[operand])].concat());
    let end = [
        sized(symbol("sizes", "06 07", &[2], [2, 16])),
        sized([symbol("y", "02 06", &[4], [3, 16]), list(&[sized(terms.concat())])].concat()),
        list(&[[sized("rows"), words(&[0, 8])].concat(), [sized("extra"), words(&[2, 2])].concat()]),
    ];
    let blocks = unframe(&stream(&with_sizes()));
    assert!(blocks[1].payload.ends_with(&end.concat()));
    assert_eq!(read(&blocks), Ok(with_sizes()));
}

/// So a reader that knows no levels gets the lowest, which runs anywhere.
#[test]
fn higher_levels_are_optional_blocks_after_all_others() {
    let mut blocks = unframe(&stream(&with_levels()));
    assert_eq!(read(&blocks), Ok(with_levels()));
    let level: Vec<Block> = blocks.drain(5..8).collect();
    assert_eq!(level.iter().map(|block| (block.kind, block.flags)).collect::<Vec<_>>(), [(7, 1), (8, 1), (9, 1)]);
    assert_eq!(level[0].payload, hex("2000000000000000"));
    assert_eq!(frame(1, &blocks), frame(1, &golden(&[])));
}

#[test]
fn a_level_that_a_caller_of_the_lowest_could_not_call_is_refused() {
    let changes: [fn(&mut Vec<Function>); 7] = [
        |functions| functions.clear(),
        |functions| functions.push(changed(functions[0].clone(), |more| more.name.push('2'))),
        |functions| functions[0].name.push('2'),
        |functions| functions[0].traced_entry = None,
        |functions| functions[0].entry = 8,
        |functions| functions[0].bundle.workspace_size += 64,
        |functions| functions[0].bundle.symbols[0].element = ElementType::U8,
    ];
    for change in changes {
        let image = changed(with_levels(), |image| change(&mut image.higher_levels[0].functions));
        assert!(matches!(ImageParts::from_stream(&stream(&image)), Err(StreamError::Malformed(_))));
    }
}

#[test]
fn fields_added_to_records_are_ignored() {
    assert_eq!(read(&golden(b"later")), Ok(sample()));
}

#[test]
fn an_unknown_block_is_skipped_only_if_optional() {
    let mut blocks = golden(&[]);
    blocks.insert(1, Block { kind: 77, flags: 1, payload: vec![1, 2, 3] });
    assert_eq!(read(&blocks), Ok(sample()));
    blocks[1].flags = 0;
    assert_eq!(read(&blocks), Err(StreamError::UnknownBlock(77)));
}

#[test]
fn a_newer_version_is_refused() {
    assert_eq!(ImageParts::from_stream(&frame(2, &golden(&[]))), Err(StreamError::NewerVersion(2)));
}

#[test]
fn an_unknown_value_is_named() {
    let mut blocks = golden(&[]);
    blocks[0].payload[0] = 99;
    assert_eq!(read(&blocks), Err(StreamError::UnknownValue { field: "architecture", code: 99 }));
}

#[test]
fn every_truncation_is_called_one() {
    let bytes = stream(&sample());
    assert_eq!(Stream::parse(&[]).unwrap_err(), StreamError::NotAStream);
    for length in 1..bytes.len() {
        assert_eq!(Stream::parse(&bytes[..length]).unwrap_err(), StreamError::Truncated, "{length} bytes");
    }
}

#[test]
fn every_changed_byte_is_called_damage() {
    let mut bytes = stream(&sample());
    for at in 0..bytes.len() {
        for flipped in 1..=255 {
            bytes[at] ^= flipped;
            match Stream::parse(&bytes) {
                Err(StreamError::NotAStream) if at < 8 => {}
                Err(StreamError::Damaged { offset }) if at >= 8 && offset <= at => {}
                other => panic!("byte {at} xor {flipped} gave {other:?}"),
            }
            bytes[at] ^= flipped;
        }
    }
}

#[test]
fn a_block_lost_whole_is_called_damage() {
    let mut blocks = golden(&[]);
    // With payloads of 64 bytes, the second optional block spans 128, so what follows it stays aligned.
    blocks.splice(0..0, vec![Block { kind: 77, flags: 1, payload: vec![0; 64] }; 2]);
    let mut bytes = frame(1, &blocks);
    bytes.drain(128..256);
    assert_eq!(Stream::parse(&bytes).unwrap_err(), StreamError::Damaged { offset: 128 });
}

#[test]
fn changed_records_with_good_checksums_never_panic() {
    changed_records_never_panic(&with_levels());
    changed_records_never_panic(&with_sizes());
}

fn changed_records_never_panic(image: &ImageParts) {
    let blocks = unframe(&stream(image));
    let mut accepted = 0;
    let mut refused = 0;
    for (index, block) in blocks.iter().enumerate() {
        for (at, value) in (0..block.payload.len()).flat_map(|at| [0, 1, 3, 0x7f, 0xff].map(|value| (at, value))) {
            let mut blocks = blocks.clone();
            blocks[index].payload[at] = value;
            match read(&blocks) {
                Ok(image) => {
                    for symbol in &image.functions[0].bundle.symbols {
                        assert!(symbol.size_for(&[i64::MAX, -1]) <= symbol.size);
                        symbol.display_shape(&image.functions[0].bundle.sizes).to_string();
                    }
                    assert_eq!(ImageParts::from_stream(&stream(&image)), Ok(image));
                    accepted += 1;
                }
                Err(StreamError::Malformed(_) | StreamError::UnknownValue { .. }) => refused += 1,
                Err(other) => panic!("block {index}, byte {at}: {other}"),
            }
        }
    }
    assert!(accepted > 100 && refused > 100);
}

#[test]
fn required_blocks_come_exactly_once() {
    for index in 0..4 {
        let mut fewer = golden(&[]);
        let mut more = golden(&[]);
        more.insert(index, fewer.remove(index));
        assert!(matches!(read(&fewer), Err(StreamError::Malformed(_))));
        assert!(matches!(read(&more), Err(StreamError::Malformed(_))));
    }
}

#[test]
fn only_the_borrowed_reader_allows_bytes_after_the_end() {
    let mut bytes = stream(&sample());
    let size = bytes.len();
    bytes.extend([0xff; 100]);
    assert_eq!(Stream::parse(&bytes).unwrap().size(), size);
    assert_eq!(ImageParts::from_stream(&bytes), Err(StreamError::Malformed("bytes follow its end marker")));
}

#[test]
fn an_inconsistent_bundle_is_refused() {
    fn symbol(image: &mut ImageParts, index: usize) -> &mut Symbol {
        &mut image.functions[0].bundle.symbols[index]
    }
    let check = |expected: &str, change: fn(&mut ImageParts)| {
        let mut image = sample();
        change(&mut image);
        let message = load(image).unwrap_err().to_string();
        assert!(message.contains("malformed") && message.contains(expected), "{message} lacks {expected}");
    };
    check("entry", |image| image.functions[0].entry = 8);
    check("entry", |image| image.functions[0].entry = 2);
    check("entry", |image| image.functions[0].traced_entry = Some(8));
    check("more weights", |image| image.weights.truncate(3));
    check("out of order", |image| image.functions[0].bundle.symbols.swap(0, 3));
    check("position in io", |image| symbol(image, 1).offset = 0);
    check("shape", |image| symbol(image, 0).size = 7);
    check("shape", |image| symbol(image, 0).shape = vec![2, (1 << 63) + 3]);
    check("outside", |image| symbol(image, 3).offset = 1);
    check("outside", |image| symbol(image, 4).offset = u64::MAX);
    check("axis", |image| symbol(image, 1).bounds[0].axis = 1);
    check("count", |image| symbol(image, 1).bounds[0].count = 9);
    check("count", |image| symbol(image, 2).element = ElementType::U64);
}

#[test]
fn code_for_another_processor_is_described_but_not_loaded() {
    let host = Processor::host().unwrap();
    let refusal = |processor| {
        let bytes = stream(&changed(sample(), |image| image.processor = processor));
        assert_eq!(Description::from_stream(&bytes).unwrap().processor, processor);
        // SAFETY: the model is never run.
        match unsafe { Model::from_bytes(&bytes) } {
            Err(LoadError::Stream(error)) => error,
            other => panic!("{other:?}"),
        }
    };
    for &architecture in Architecture::ALL.iter().filter(|&&other| other != host.architecture) {
        let expected = StreamError::WrongArchitecture { needed: architecture, host: Some(host.architecture) };
        assert_eq!(refusal(Processor { architecture, ..host }), expected);
    }
    for &convention in Convention::ALL.iter().filter(|&&other| other != host.convention) {
        let expected = StreamError::WrongConvention { needed: convention, host: host.convention };
        assert_eq!(refusal(Processor { convention, ..host }), expected);
    }
    let future = Features::from_bits(1 << 40);
    assert_eq!(
        refusal(Processor { features: host.features.union(future), ..host }),
        StreamError::MissingFeatures(future)
    );
    assert_eq!(Features::AVX2.union(future).to_string(), "avx2, unknown extensions 0x10000000000");
}

#[test]
fn an_endless_reader_of_something_else_is_refused() {
    // SAFETY: zeros are no stream.
    let loaded = unsafe { Model::read_from(std::io::repeat(0)) };
    assert!(matches!(loaded, Err(LoadError::Stream(StreamError::NotAStream))));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[cfg_attr(target_os = "macos", ignore = "the standard library sees AVX-512 only once the thread has used it")]
fn detection_agrees_with_the_standard_library() {
    macro_rules! all {
        ($($name:tt)*) => { $(is_x86_feature_detected!($name))&&* };
    }
    let features = Processor::host().unwrap().features;
    assert_eq!(features.contains(Features::SSE4), all!("sse3" "ssse3" "sse4.1" "sse4.2" "popcnt"));
    assert_eq!(features.contains(Features::AVX2), all!("avx" "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt"));
    assert_eq!(features.contains(Features::AVX512), all!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"));
    assert_eq!(features.contains(Features::VNNI), all!("avx512vnni"));
    assert_eq!(features.contains(Features::AVX_VNNI), all!("avxvnni"));
    assert_eq!(features.contains(Features::BF16), all!("avx512bf16"));
    assert_eq!(features.contains(Features::ZEN5), all!("avx512f" "avxvnni" "sse4a"));
}
