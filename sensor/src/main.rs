fn main() -> std::process::ExitCode {
    lbt_sensor::main()
}
