fn main() -> std::process::ExitCode {
    headroomd::cli::main()
}
