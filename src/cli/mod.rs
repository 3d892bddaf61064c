//! The command line: one file for each command.

mod calendar;
mod failure;
mod output;
mod plan;
mod simulate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

/// An event-driven autoscaling daemon.
///
/// Exit status: 0 done, 1 failed, 2 bad input or usage.
#[derive(Parser)]
#[command(name = "headroomd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Plan offline, from a policy and a snapshot
    Plan(plan::Args),
    /// Replay a trace, and report cost and waiting
    Simulate(simulate::Args),
    /// List the coming shutdowns, overrides and rolls
    Calendar(calendar::Args),
    /// Print the policy file's JSON Schema
    Schema,
}

pub fn main() -> ExitCode {
    let done = match Cli::parse().command {
        Command::Plan(args) => plan::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Calendar(args) => calendar::run(&args),
        Command::Schema => output::json(&crate::policy::Policy::schema()),
    };
    done.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Commands that do no I/O start no runtime.
fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    // More threads only cost memory: the loops are light, and librdkafka and SQLite bring their own.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}
