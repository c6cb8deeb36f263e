/// It maps memory in huge pages, which makes new memory several times cheaper. And a thread frees
/// another's memory with no lock, so no packet thread waits for the server.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lbt_sensor::main()
}
