//! The `castnet` command.

fn main() -> std::process::ExitCode {
    castnet::cli::main(std::env::args_os()).into()
}
