//! State that grows: its records, and its layout.

use castnet_runtime_stub::{Category, ElementType, Features, HigherLevel, ImageParts, Length, Stream, Symbol, Term};
use fastrand::Rng;

use crate::fixture::{changed, length, sample, stream, symbol, unframe, with_sizes};

/// The image with sizes, in which `x[rows, 3]` is state that becomes `[rows + extra, 3]`.
fn with_state(change: impl FnOnce(&mut Symbol)) -> ImageParts {
    let mut image = with_sizes();
    let state = &mut image.functions[0].bundle.symbols[0];
    state.category = Category::State;
    state.next_lengths = vec![length(&[Term::Size(0), Term::Size(1), Term::Sum]), Length::constant(3)];
    state.keeps_past = true;
    change(state);
    image
}

#[test]
fn it_survives_a_stream_under_a_category_of_its_own() {
    let bytes = stream(&with_state(|_| {}));
    assert_eq!(ImageParts::from_stream(&bytes), Ok(with_state(|_| {})));
    assert!(unframe(&bytes)[1].payload.windows(10).any(|bytes| bytes == b"\x01\0\0\0\0\0\0\0x\x07"));
    let view = Stream::parse(&bytes).unwrap().function("main").unwrap().io().next().unwrap();
    assert_eq!(
        (view.category, view.grows(), view.keeps_past(), view.size_for(&[1, 2])),
        (Category::State, true, true, 96)
    );
    assert!(view.shape_for(&[1, 2]).eq([1, 3]) && view.next_shape_for(&[1, 2]).eq([3, 3]));

    let fixed = changed(sample(), |image| {
        image.functions[0].bundle.symbols[0].category = Category::State;
        image.functions[0].bundle.symbols[0].keeps_past = true;
    });
    assert_eq!(ImageParts::from_stream(&stream(&fixed)), Ok(fixed));
}

#[test]
fn inconsistent_next_lengths_are_refused() {
    let faults: [fn(&mut Symbol); 4] = [
        |state| state.category = Category::Input,
        |state| state.lengths.clear(),
        |state| state.next_lengths.truncate(1),
        |state| state.next_lengths[0] = Length::size(2),
    ];
    for fault in faults {
        assert!(ImageParts::from_stream(&stream(&with_state(fault))).unwrap_err().to_string().contains("lengths"));
    }
    let higher = HigherLevel::new(Features::DOTPROD, with_state(|state| state.keeps_past = false).functions);
    let levels = changed(with_state(|_| {}), |image| image.higher_levels = vec![higher]);
    assert!(ImageParts::from_stream(&stream(&levels)).unwrap_err().to_string().contains("levels differ"));
}

#[test]
fn elements_lie_at_the_strides_of_the_room() {
    let mut rng = Rng::with_seed(0);
    for _ in 0..500 {
        let room = [(); 3].map(|()| rng.u64(1..5));
        let shape = room.map(|room| rng.u64(0..=room));
        let state = changed(symbol("s", Category::State, ElementType::U16, &room, 0), |state| {
            state.next_lengths = vec![Length::size(0); 3];
        });
        let is_inside = |at: &u64| {
            at / room[2] / room[1] < shape[0] && at / room[2] % room[1] < shape[1] && at % room[2] < shape[2]
        };
        let positions = 0..room.iter().product();
        let dense: Vec<u8> = positions.clone().filter(is_inside).flat_map(|at| [1, at as u8]).collect();
        let expected: Vec<u8> = positions.flat_map(|at| if is_inside(&at) { [1, at as u8] } else { [0; 2] }).collect();
        let mut buffer = vec![0; expected.len()];
        let mut again = vec![0; dense.len()];
        state.copy_in(&shape, &dense, &mut buffer);
        state.copy_out(&shape, &buffer, &mut again);
        assert_eq!((buffer, again), (expected, dense));
    }
}
