fn main() -> std::process::ExitCode {
    k3d_gpu::cli::main().into()
}
