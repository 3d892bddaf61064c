//! `headroomd run` starts the daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Failure;
use super::files::PolicyFiles;
use super::logging::{LogFormat, LogLevel, start_logging};
use super::options::{Listen, StateFlag, TestClock};
use crate::daemon::{ClusterSource, Daemon, Options};
use crate::policy::Zone;
use crate::simulator::Trace;
use crate::store::Store;

/// At exit, Kafka consumers get this long to commit their offsets and leave their groups.
const THREADS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy file, a folder with one policy file per cluster, or env:NAME to read a policy from
    /// that environment variable
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "PATH")]
    config: PathBuf,
    /// Plan and report, but change nothing in any cluster
    #[arg(long, env = "HEADROOMD_DRY_RUN")]
    dry_run: bool,
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    state: StateFlag,
    /// This replica's name, if the state is in PostgreSQL. Keep the name the same across restarts
    /// [default: the host's name]
    #[arg(long, env = "HEADROOMD_REPLICA", value_name = "NAME", value_parser = replica_name)]
    replica: Option<String>,
    /// The format of the log, which goes to standard error
    #[arg(long, env = "HEADROOMD_LOG_FORMAT", ignore_case = true, default_value = "text")]
    log_format: LogFormat,
    /// The lowest severity to log
    #[arg(long, env = "HEADROOMD_LOG_LEVEL", ignore_case = true, default_value = "info")]
    log_level: LogLevel,
    #[command(flatten)]
    clock: TestClock,
    /// Tests give a simulated cluster the tasks of this trace
    #[arg(long, hide = true, env = "HEADROOMD_TEST_TRACE")]
    test_trace: Option<PathBuf>,
}

/// Allows only plain characters, because the name becomes part of a Kafka consumer group's name.
fn replica_name(text: &str) -> Result<String, String> {
    let (name, is_plain) = (text.trim(), |c: char| c.is_ascii_alphanumeric() || "._-".contains(c));
    if (1..=100).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(name.to_owned());
    }
    Err("use 1 to 100 letters, digits, dots, hyphens and underscores".to_owned())
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let clock = args.clock.clock();
    let mut files = PolicyFiles::new(&args.config, args.dry_run, clock);
    let trace = args.test_trace.as_ref().map(|path| Trace::load(path, &Zone::default()));
    files.trace = trace.transpose().map_err(Failure::bad_input)?.map(Arc::new);
    // Load the policies first, so that a bad policy leaves no new state file behind.
    files.policies().map_err(Failure::BadInput)?;
    start_logging(args.log_format, args.log_level);
    let runtime = super::runtime()?;
    let ended = runtime.block_on(async {
        let location = args.state.location()?;
        let listener = args.listen.bind().await?;
        let store = Store::open(&location).await?;
        let replica = args.replica.clone().or_else(|| whoami::hostname().ok());
        let replica = replica.unwrap_or_else(|| "localhost".to_owned());
        let daemon =
            Daemon::new(Options { clusters: Box::new(files), store, listener, replica, clock })?;
        Ok(daemon.run(std::future::pending()).await?)
    });
    runtime.shutdown_timeout(THREADS_TIMEOUT);
    ended
}
