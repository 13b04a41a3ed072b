//! The `retake` binary.

fn main() -> std::process::ExitCode {
    retake::internals::main()
}
