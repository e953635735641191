fn main() -> std::process::ExitCode {
    farwarp_gateway::run_helper_if_asked();
    farwarp_gateway::cli::main()
}
