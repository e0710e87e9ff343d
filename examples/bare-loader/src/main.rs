//! Loads the digit classifier from a byte slice and runs it, with no std, libc or allocator.

#![no_std]
#![no_main]

mod flash;
mod memory;

use core::fmt::{self, Write};
use core::mem::MaybeUninit;

use castnet_runtime_stub::{Category, ElementType, Hooks, Stream};

#[repr(C, align(64))]
struct Aligned<T: ?Sized>(T);

static PIXELS: [u8; 64] = include!(env!("PIXELS"));
static mut WORKSPACE: Aligned<[MaybeUninit<u8>; 64 << 10]> = Aligned([MaybeUninit::uninit(); _]);

unsafe extern "C" {
    /// Writes to the console. It is in the machine's start.S, which calls `main`.
    safe fn put_byte(byte: u8);
}

fn print(text: &str) {
    text.bytes().for_each(|byte| put_byte(byte));
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        print(text);
        Ok(())
    }
}

/// An error that has been printed.
struct Reported;

impl<E: fmt::Display> From<E> for Reported {
    fn from(error: E) -> Self {
        if cfg!(feature = "messages") {
            let _ = writeln!(Console, "error: {error}");
        } else {
            print("error\n");
        }
        Self
    }
}

fn classify(workspace: &mut [MaybeUninit<u8>]) -> Result<usize, Reported> {
    let mut image = PIXELS.map(f32::from);
    let mut scores = [0.0f32; 10];

    let stream = Stream::parse(flash::stream())?;
    let function = stream.function("main").ok_or("the stream has no main function")?;
    let tensors = [(Category::Input, size_of_val(&image)), (Category::Output, size_of_val(&scores))];
    let expected = tensors.map(|(category, size)| (category, ElementType::F32, size as u64));
    if !function.io().map(|tensor| (tensor.category, tensor.element, tensor.size)).eq(expected) {
        return Err("the stream is not a digit classifier".into());
    }

    // SAFETY: `main` runs once.
    let entry = unsafe { flash::load(stream) }?.entry_point(function.name()).ok_or("the function has no entry")?;
    let io = [image.as_mut_ptr().cast(), scores.as_mut_ptr().cast()];
    // SAFETY: castnet wrote the stream, its code is executable, the tensors match, and the stack has kilobytes to spare.
    unsafe { entry.call(&io, workspace, Hooks::default()) }?;

    Ok((1..10).fold(0, |best, digit| if scores[digit] > scores[best] { digit } else { best }))
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let workspace = &raw mut WORKSPACE;
    // SAFETY: `main` runs once, and nothing else names this static.
    let Ok(digit) = classify(unsafe { &mut (*workspace).0 }) else { return 1 };
    print("The digit is ");
    put_byte(b'0' + digit as u8);
    print(".\n");
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    print("panic\n");
    loop {
        core::hint::spin_loop();
    }
}
