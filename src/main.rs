fn main() -> std::process::ExitCode {
    k3d_gpu::main().into()
}
