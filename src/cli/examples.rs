//! The examples at the end of each command's help. Each line that begins with `castnet` is a whole command.

pub const OVERVIEW: &str = "\
Examples:
  castnet inspect model.onnx
  castnet run model.onnx --input photo.jpg --labels classes.txt
  castnet compile model.onnx --dim batch=1 -o model.o

`castnet COMMAND --help` has more.";

pub const COMPILE: &str = "\
Examples:
  An object and its header, for a C program on this machine:
    castnet compile model.onnx --dim batch=1 -o model.o
  A shared library, for ctypes, JNI or Go:
    castnet compile model.onnx --dim batch=1 -o model.so
  A stream with three sizes, for any processor with AVX2:
    castnet compile model.onnx --dim batch=1 --dim sequence=32,64,128 --cpu x86-64-v3 -o model.cnb
  One function for any batch and any length in range:
    castnet compile model.onnx --dim batch=1..8 --dim sequence=1..512 -o model.o
  Only the part of a model that gives an inner tensor:
    castnet compile model.onnx --dim batch=1 --output embedding -o model.o
  One C file, for a microcontroller that has 64 KiB of RAM to spare:
    castnet compile model.tflite --cpu cortex-m4 --max-ram 64K -o model.c";

pub const RUN: &str = "\
Examples:
  Classify a photo with a model that was trained on ImageNet:
    castnet run model.onnx --input photo.jpg --resize 256 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels classes.txt
  From NumPy's files to NumPy's files:
    castnet run model.cnb --inputs inputs.npz -o outputs.npz";

pub const VERIFY: &str = "\
Examples:
  Against the outputs that another engine gave:
    castnet verify model.onnx inputs-and-outputs.npz
  Against the interpreter, on seeded inputs:
    castnet verify model.onnx --dim batch=1";

pub const BENCH: &str = "\
Examples:
  castnet bench model.onnx --dim batch=1 --threads 2
  castnet bench model.onnx --inputs inputs.npz --profile
  castnet bench model.onnx --dim sequence=1..512 --inputs inputs.npz";

pub const INSPECT: &str = "\
Examples:
  castnet inspect model.onnx
  castnet inspect model.onnx --dim batch=1 --report model.html
  castnet inspect model.cnb --json";

pub const CALIBRATE: &str = "\
Examples:
  Record ranges on a folder of photos, and compile with them:
    castnet calibrate model.onnx --inputs photos --mean 0.5 --std 0.5 -o profile.json
    castnet compile model.onnx --dim batch=1 --quantize profile.json -o model.o
  On sentences of different lengths, with an .npz file for each length:
    castnet calibrate model.onnx --inputs short.npz --inputs long.npz -o profile.json";

pub const TRAIN: &str = "\
Examples:
  Train all but the first layers, and compile with the result:
    castnet train model.onnx --inputs samples.npz --labels y --freeze 'features.*' -o trained.safetensors
    castnet compile model.onnx --dim batch=1 --params trained.safetensors -o model.o";

pub const COMPLETIONS: &str = "\
Examples:
  castnet completions bash > ~/.local/share/bash-completion/completions/castnet
  castnet completions zsh > ~/.zfunc/_castnet
  castnet completions fish > ~/.config/fish/completions/castnet.fish";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Command;

    #[test]
    fn every_command_has_examples_that_parse() {
        let whole = Command::command();
        for command in whole.get_subcommands().chain([&whole]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().map(str::trim).filter(|line| line.starts_with("castnet ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let parsed = Command::try_parse_from(example.split(' ').take_while(|&word| word != ">"));
                assert_eq!(parsed.err().map(|error| error.to_string()), None, "{example}");
            }
        }
    }
}
