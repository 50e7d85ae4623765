use std::process::ExitCode;

use idlewake::launcher::local::spawner;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Before any runtime exists: the spawner forks, so it must never have a thread.
    if std::env::args_os().next().is_some_and(|name| name == spawner::NAME) {
        return spawner::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    idlewake::cli::main()
}
