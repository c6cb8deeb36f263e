/// It asks for huge pages and keeps values of one size together, which spares a large plant most of
/// its page faults and TLB misses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lbt_sensor::main()
}
