//! The command line: one file for each command.

mod calendar;
mod check;
mod client;
mod config_map;
mod connect;
mod copy_state;
mod demo;
mod explain;
mod failure;
mod files;
mod fleet;
mod health;
mod history;
#[cfg(feature = "import")]
mod import;
mod logging;
mod manual;
mod options;
mod output;
mod pause;
mod plan;
mod rehearse;
mod release;
mod roll;
mod run;
mod savings;
mod set;
mod simulate;
mod snapshot;
mod status;
mod timing;

use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::source::Order;
use failure::Failure;

/// An event-driven autoscaling daemon.
///
/// The exit status is 0 on success, 1 on failure, and 2 for bad input or usage.
#[derive(Parser)]
#[command(name = "headroomd", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the daemon scale a simulated cluster, with nothing to set up
    Demo(demo::Args),
    /// Run the daemon until it gets SIGTERM or SIGINT. SIGHUP reloads the policies
    Run(run::Args),
    /// Validate a policy and, with --connect, test it against the live cluster
    Check(check::Args),
    /// Try each kind of write that a policy needs on one live pool, and put everything back
    Rehearse(rehearse::Args),
    /// Write a policy from Terraform, from YAML or from a running cluster
    #[cfg(feature = "import")]
    Import(import::Args),
    /// Read the live cluster, and print it as a JSON snapshot for `plan`
    Snapshot(snapshot::Args),
    /// Show what headroomd would do for a policy and a snapshot, without contacting the cluster
    Plan(plan::Args),
    /// Replay tasks or samples under a policy, and report the cost and the waiting times
    Simulate(simulate::Args),
    /// Report what each cluster cost and saved, and which changes to its policy would save more
    Savings(savings::Args),
    /// List a policy's upcoming shutdowns, scheduled overrides and rolls, and draw the week
    Calendar(calendar::Args),
    /// Print the tasks or the samples that the daemon has recorded, for `simulate`
    History(history::Args),
    /// Show the pools, problems and latest actions of a running daemon's clusters
    Status(status::Args),
    /// Explain why a running daemon did or did not act
    Explain(explain::Args),
    /// Override capacity settings in a running daemon for a limited time
    Set(set::Args),
    /// Start, watch or stop a roll, which replaces nodes in batches
    Roll(roll::Args),
    /// Pause scaling, undo the drains that headroomd started, and lift its shutdown
    Pause(pause::Args),
    /// Resume scaling after a pause
    Resume(client::Remote),
    /// Shut a cluster down. With no end given, it sleeps until its next shutdown hours end
    Sleep(pause::Args),
    /// Lift a cluster's shutdown hours. With no end given, it skips the rest of the present shutdown
    Wake(pause::Args),
    /// Restore the settings that headroomd changed in a cluster. Stop the daemon first
    Release(release::Args),
    /// Copy the state from an SQLite file into PostgreSQL. Stop the daemon first
    CopyState(copy_state::Args),
    /// Exit with status 0 if a running daemon is healthy
    Health(health::Args),
    /// Print the policy file's JSON Schema
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    Man {
        /// The folder to write into, which is created if it is missing
        folder: std::path::PathBuf,
    },
}

/// Returns the definition of every command and flag, from which the reference is generated.
pub fn definition() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let matches = with_lenient_switches(definition()).get_matches();
    let done = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Demo(args) => demo::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Rehearse(args) => rehearse::run(&args),
        #[cfg(feature = "import")]
        Command::Import(args) => import::run(&args),
        Command::Snapshot(args) => snapshot::run(&args),
        Command::History(args) => history::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Explain(args) => explain::run(args),
        Command::Set(args) => set::run(&args),
        Command::Roll(args) => roll::run(&args),
        Command::Pause(args) => pause::run(&args, Order::Pause),
        Command::Sleep(args) => pause::run(&args, Order::Sleep),
        Command::Wake(args) => pause::run(&args, Order::Wake),
        Command::Release(args) => release::run(&args),
        Command::CopyState(args) => copy_state::run(&args),
        Command::Resume(remote) => pause::resume(&remote),
        Command::Plan(args) => plan::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Savings(args) => savings::run(&args),
        Command::Calendar(args) => calendar::run(&args),
        Command::Health(args) => health::run(&args),
        Command::Completions { shell } => manual::completions(definition(), shell),
        Command::Man { folder } => manual::man(definition(), &folder),
        Command::Schema => output::json(&crate::policy::schema(crate::platform::kinds())),
    };
    done.map_or_else(output::failure, |()| ExitCode::SUCCESS)
}

/// Starts an async runtime. Only the commands that use a network or a database need one.
fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    // More threads would only cost memory: the loops are light, and Kafka and SQLite run their own.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

/// Lets an environment variable turn a switch on with `1`, `yes` or `on`, as well as `true`.
fn with_lenient_switches(command: clap::Command) -> clap::Command {
    let lenient = |arg: clap::Arg| match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    command.mut_args(lenient).mut_subcommands(with_lenient_switches)
}
