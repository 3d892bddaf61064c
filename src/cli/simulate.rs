//! `headroomd simulate` replays a trace, samples or both under a policy.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Failure, output};
use crate::model::Span;
use crate::platform::{self, prices::read_offerings};
use crate::policy::{Policy, Settings};
use crate::simulator::native::Model;
use crate::simulator::report::Report;
use crate::simulator::{
    Conditions, NodeSpec, Outages, SampleFile, Samples, Scheduler, Simulation, SweepScope,
    TIMELINE_FILES, Trace, Trial, write_timeline,
};

const MAX_BOOT: Span = Span::hours(24);
const MAX_RECLAIM_RATE: f64 = 100.0;
/// Every SQLite file begins with these bytes.
const SQLITE_MAGIC: [u8; 16] = *b"SQLite format 3\0";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("demand").args(["trace", "samples"]).required(true).multiple(true))]
pub(super) struct Args {
    /// The policy file to simulate. Its platform is not contacted
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// The tasks to replay, as plain or gzipped CSV with the columns id, submit, duration, cpu and
    /// memory_mib, and optionally gpu, kind and group
    #[arg(long, env = "HEADROOMD_TRACE", value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The samples of the policy's metrics, as CSV with the columns time, name, value and, for a
    /// `target` metric, nodes; or as Prometheus, Grafana or CloudWatch export them. Repeat it for
    /// more files, and write NAME=FILE to say which metric a file holds
    #[arg(long, env = "HEADROOMD_SAMPLES", value_name = "FILE")]
    samples: Vec<SampleFile>,
    /// The instance types that the simulated cloud sells and their prices, as CSV [default: the policy's
    /// platform.offerings]
    #[arg(long, env = "HEADROOMD_OFFERINGS", value_name = "FILE")]
    offerings: Option<PathBuf>,
    /// The periods in which spot offerings are not available, as CSV. They replace the random reclaims
    #[arg(long, env = "HEADROOMD_OUTAGES", value_name = "FILE")]
    outages: Option<PathBuf>,
    /// How long a node takes to become ready after it is requested
    #[arg(long, env = "HEADROOMD_BOOT", value_name = "DURATION", default_value = "120s", value_parser = boot)]
    boot: Span,
    /// How the simulated scheduler picks a node for each task
    #[arg(long, env = "HEADROOMD_SCHEDULER", value_enum, default_value_t)]
    scheduler: Scheduler,
    /// How many times per day a spot node is reclaimed, on average
    #[arg(long, env = "HEADROOMD_RECLAIM_RATE", value_name = "N", default_value_t = 0.1, value_parser = reclaim_rate)]
    reclaim_rate: f64,
    /// How long a pool has no spot capacity after a reclaim notice
    #[arg(long, env = "HEADROOMD_STOCKOUT", value_name = "DURATION", default_value = "10m")]
    stockout: Span,
    /// The random seed for spot reclaims. The same seed gives the same result
    #[arg(long, env = "HEADROOMD_SEED", value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Leave this much of the trace's start out of the results, to give the forecast time to learn
    #[arg(long, env = "HEADROOMD_SCORE_AFTER", value_name = "DURATION", default_value = "0s")]
    score_after: Span,
    /// Also tune and run models of ECS managed scaling, cluster-autoscaler and Karpenter; or with
    /// --samples, of target tracking and predictive scaling
    #[arg(long, env = "HEADROOMD_COMPARE")]
    compare: bool,
    /// Simulate another autoscaler instead, like "karpenter placeholders=3 consolidate_after=5m"
    #[arg(long, env = "HEADROOMD_MODEL", conflicts_with_all = ["compare", "report"])]
    model: Option<Model>,
    /// Try a range of settings, and plot the results in this HTML file. This implies --compare,
    /// unless a pool chooses its instance types
    #[arg(long, env = "HEADROOMD_REPORT", value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write the simulation's timeline into this folder, as nodes.csv and runs.csv
    #[arg(long, env = "HEADROOMD_TIMELINE", value_name = "DIR")]
    timeline: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

fn boot(text: &str) -> Result<Span, String> {
    let span = text.parse()?;
    if span <= MAX_BOOT { Ok(span) } else { Err(format!("use {MAX_BOOT} at most")) }
}

fn reclaim_rate(text: &str) -> Result<f64, String> {
    let rate = text.trim().parse().ok().filter(|rate| (0.0..=MAX_RECLAIM_RATE).contains(rate));
    rate.ok_or_else(|| format!("use a number from 0 to {MAX_RECLAIM_RATE}, like 0.1"))
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let simulation = args.simulation()?;
    let trace = &simulation.trace;
    args.refuse_overwrites(&simulation)?;
    if let Some(folder) = &args.timeline {
        fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
        // Check again, since a path like `out/../trace.csv` resolves only once the folder exists.
        args.refuse_overwrites(&simulation)?;
    }

    let bar = progress_bar("Replaying", (simulation.end() - trace.start).to_std().as_secs());
    let log = simulation
        .replay(args.model, &|now| bar.set_position((now - trace.start).to_std().as_secs()));
    bar.finish_and_clear();
    if let Some(folder) = &args.timeline {
        write_timeline(folder, trace, &log).map_err(|error| cannot_write(folder, error))?;
    }
    let result = Trial::new(args.model, simulation.summarize(&log));

    let scope = match args.report {
        Some(_) => Some(SweepScope::Frontiers),
        None => args.compare.then_some(SweepScope::Comparison),
    };
    let mut report = Report::new(&simulation, &log, result);
    if let Some(scope) = scope {
        let bar = progress_bar("Trying settings", 1000);
        report.compare(scope, &|share: f64| bar.inc((share * 1000.0) as u64));
    }
    if let Some(path) = &args.report {
        let page = report.html().map_err(Failure::Failed)?;
        fs::write(path, page).map_err(|error| cannot_write(path, error))?;
    }
    if args.json {
        output::json(&report)
    } else {
        report.to_string().lines().try_for_each(output::line)
    }
}

impl Args {
    fn refuse_overwrites(&self, simulation: &Simulation) -> Result<(), Failure> {
        let optional = [
            &self.trace,
            &self.offerings,
            &self.outages,
            &simulation.policy.base().platform.offerings,
        ];
        let inputs = std::iter::once(&self.config).chain(optional.into_iter().flatten());
        let inputs = inputs.chain(self.samples.iter().map(|file| &file.path));
        let inputs: Vec<&Path> = inputs.map(PathBuf::as_path).collect();
        output::refuse_overwrite(Path::new("/dev/stdout"), &inputs)?;
        let timeline = self.timeline.iter().flat_map(|at| TIMELINE_FILES.map(|file| at.join(file)));
        for path in timeline.chain(self.report.clone()) {
            output::refuse_overwrite(&path, &inputs)?;
            if is_database(&path) {
                return Err(Failure::BadInput(format!(
                    "writing {} would overwrite a database, such as a daemon's state; choose another path",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    fn simulation(&self) -> Result<Simulation, Failure> {
        let policy = Policy::load(&self.config, platform::kinds())?;
        let settings = policy.base();
        if settings.pools.is_empty() {
            return Err(Failure::BadInput(format!(
                "{}: a simulation has no cluster in which to find pools; name each under [pools] with \
                 its instance_type, or run `headroomd savings`, which replays the pools that the daemon found",
                self.config.display()
            )));
        }
        let offerings = self.offerings.as_deref().or(settings.platform.offerings.as_deref());
        let catalog = offerings.map(read_offerings).transpose().map_err(Failure::bad_input)?;
        for pool in &settings.pools {
            let refuse = |cause: &str| {
                Failure::BadInput(format!(
                    "{}: pools.{}: {cause}",
                    self.config.display(),
                    pool.name
                ))
            };
            let spec =
                NodeSpec::of(pool, settings.mode, catalog.as_ref()).map_err(|it| refuse(&it))?;
            if spec.catalog.is_some() && (self.compare || self.model.is_some()) {
                return Err(refuse(
                    "the models of --compare and --model do not choose instance types; run them on \
                     a copy of the policy that has an instance_type in place of `choose`",
                ));
            }
        }
        let (trace, samples) = self.demand(settings).map_err(Failure::BadInput)?;
        if let Some(model) = self.model.filter(|it| it.reads_samples() == samples.loads.is_empty())
        {
            let remedy = if model.reads_samples() {
                "scales on metrics; give it --samples"
            } else {
                "ignores metrics; use target-tracking, or drop --samples"
            };
            return Err(Failure::BadInput(format!("the model {} {remedy}", model.name())));
        }
        let scored_from = trace.start + self.score_after;
        if trace.tasks.iter().all(|task| task.submit < scored_from)
            && samples.last() < Some(scored_from)
        {
            let what = if trace.tasks.is_empty() { "sample" } else { "task" };
            let cause =
                format!("no {what} arrives after --score-after {}; lower it", self.score_after);
            return Err(Failure::BadInput(cause));
        }
        let Args { boot, reclaim_rate, stockout, seed, scheduler, .. } = *self;
        let load = |path| Outages::load(path, catalog.as_ref(), trace.origin, &settings.timezone);
        let outages = self.outages.as_deref().map(load).transpose().map_err(Failure::bad_input)?;
        let (catalog, outages) = (catalog.map(Arc::new), outages.map(Arc::new));
        let samples = Arc::new(samples);
        let conditions =
            Conditions { boot, reclaim_rate, stockout, seed, scheduler, catalog, outages, samples };
        Ok(Simulation { policy, trace: Arc::new(trace), conditions, scored_from })
    }

    fn demand(&self, settings: &Settings) -> Result<(Trace, Samples), String> {
        if settings.metrics.is_empty() && !self.samples.is_empty() {
            return Err(format!(
                "{}: the policy has no metric to replay samples on; add a table like [metrics.load] \
                 with `per_node` or `target`",
                self.config.display()
            ));
        }
        let trace = self.trace.as_deref().map(|path| Trace::load(path, &settings.timezone));
        let trace = trace.transpose()?;
        let origin = trace.as_ref().map_or(Trace::UNDATED_ORIGIN, |trace| trace.origin);
        let samples = Samples::load(&self.samples, settings, origin)?;
        let (Some(first), Some(last)) = (samples.first(), samples.last()) else {
            return Ok((trace.unwrap_or_default(), samples));
        };
        let Some(mut trace) = trace else { return Ok((Trace::starting_at(first), samples)) };
        if last < trace.start || first > trace.end() {
            return Err(format!(
                "the samples run from {first} to {last}, and the trace from {} to {}; take both from \
                 the same days, and write both in dates or both in seconds",
                trace.start,
                trace.end()
            ));
        }
        trace.start_by(first);
        Ok((trace, samples))
    }
}

pub(super) fn is_database(path: &Path) -> bool {
    let mut start = [0; SQLITE_MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == SQLITE_MAGIC
}

/// Makes a progress bar, which is drawn only on a terminal.
pub(super) fn progress_bar(message: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length).with_style(style).with_message(message);
    bar.with_finish(ProgressFinish::AndClear)
}

pub(super) fn cannot_write(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("cannot write {}: {error}", path.display()))
}
