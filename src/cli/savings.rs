//! `headroomd savings` reports what each cluster cost and saved, and what to change next.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::options::StateFlag;
use super::simulate::{cannot_write, is_database, progress_bar};
use super::{Failure, output};
use crate::model::Span;
use crate::planner::PlannerState;
use crate::platform::{self, prices::read_offerings};
use crate::policy::Policy;
use crate::simulator::savings::{self, History, Options, Replay, Savings};
use crate::store::{Document, Location, Store};

/// The progress bar has this many steps for each cluster.
const STEPS: f64 = 1000.0;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A cluster's policy file, or a folder of them. No platform is contacted
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "PATH")]
    config: PathBuf,
    #[command(flatten)]
    state: StateFlag,
    /// Cover this many days, up to the end of each cluster's record
    #[arg(long, env = "HEADROOMD_DAYS", value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u8).range(1..=35))]
    days: u8,
    /// How much of the history to replay
    #[arg(long, env = "HEADROOMD_REPLAY", value_enum, default_value_t)]
    replay: Replay,
    /// The instance types to choose from and their prices, as CSV [default: the policy's
    /// platform.offerings, else the types that the daemon chose from]
    #[arg(long, env = "HEADROOMD_OFFERINGS", value_name = "FILE")]
    offerings: Option<PathBuf>,
    /// How many percent less than on-demand nodes a new commitment would cost
    #[arg(long, env = "HEADROOMD_COMMITMENT_DISCOUNT", value_name = "PERCENT", default_value_t = Options::default().commitment_discount, value_parser = discount)]
    commitment_discount: f64,
    /// Also write the report to this HTML file, which needs no other file
    #[arg(long, env = "HEADROOMD_REPORT", value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print CSV instead of text
    #[arg(long, env = "HEADROOMD_CSV", conflicts_with = "json")]
    csv: bool,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

fn discount(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let percent = percent.filter(|percent| (1.0..=90.0).contains(percent));
    percent.ok_or_else(|| "use a percentage from 1 to 90, like 25".to_owned())
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let policies = Policy::load_all(&args.config, false, platform::kinds())?;
    let state = args.state.location()?;
    args.refuse_overwrites(&policies, &state)?;
    let runtime = super::runtime()?;
    let store = runtime.block_on(Store::open_to_read(&state))?;

    let bar = progress_bar("Replaying", policies.len() as u64 * STEPS as u64);
    let mut fleet = Vec::new();
    for policy in &policies {
        let offerings = args.offerings.as_ref().or(policy.base().platform.offerings.as_ref());
        let offerings = offerings.map(|path| read_offerings(path)).transpose();
        let options = Options {
            period: Span::hours(24 * i64::from(args.days)),
            replay: args.replay,
            offerings: offerings.map_err(Failure::bad_input)?,
            commitment_discount: args.commitment_discount,
        };
        let done = Mutex::new(fleet.len() as f64);
        let progress = |share: f64| {
            let mut done = done.lock();
            *done += share;
            bar.set_position((*done * STEPS) as u64);
        };
        progress(0.0);
        let stored = store.load_or_default(&policy.base().name, Document::PlannerState);
        let planner: PlannerState = runtime.block_on(stored)?;
        let policy = &planner.with_found_pools(policy.clone());
        let history = runtime.block_on(History::read(&store, policy.base()))?;
        fleet.push(Savings::of(policy, &history, options, &progress));
    }
    bar.finish_and_clear();
    runtime.block_on(store.close());

    if let Some(path) = &args.report {
        fs::write(path, savings::html(&fleet)).map_err(|error| cannot_write(path, error))?;
    }
    if args.json {
        output::json(&fleet)
    } else if args.csv {
        Ok(io::stdout().write_all(&savings::csv(&fleet).map_err(Failure::Failed)?)?)
    } else {
        savings::text(&fleet).lines().try_for_each(output::line)
    }
}

impl Args {
    fn refuse_overwrites(&self, policies: &[Policy], state: &Location) -> Result<(), Failure> {
        let offerings = policies.iter().filter_map(|it| it.base().platform.offerings.as_ref());
        let inputs = [&self.config].into_iter().chain(&self.offerings).chain(offerings);
        let mut inputs: Vec<PathBuf> = inputs.cloned().collect();
        // A folder may also hold an earlier report, which is no input.
        if self.config.is_dir() {
            let files = self.config.read_dir()?.flatten().map(|entry| entry.path());
            let is_policy =
                |file: &PathBuf| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
            inputs.splice(..1, files.filter(is_policy));
        }
        if let Location::File(path) = state {
            inputs.push(path.clone());
        }
        let inputs: Vec<&Path> = inputs.iter().map(PathBuf::as_path).collect();
        output::refuse_overwrite(Path::new("/dev/stdout"), &inputs)?;
        let Some(report) = &self.report else { return Ok(()) };
        output::refuse_overwrite(report, &inputs)?;
        let folder = report.parent().filter(|folder| !folder.as_os_str().is_empty());
        if is_database(report) || report.is_dir() || folder.is_some_and(|it| !it.is_dir()) {
            return Err(Failure::BadInput(format!(
                "--report {}: name an HTML file in a folder that exists, and not a database or a folder",
                report.display()
            )));
        }
        Ok(())
    }
}
