#[global_allocator]
static ALLOCATOR: linkwire::allocator::Allocator = linkwire::allocator::Allocator;

fn main() -> std::process::ExitCode {
    linkwire::cli::main()
}
