//! Proposes single changes to a policy that may lower its bill. A replay then decides.

use itertools::Itertools;

use super::figures::Trust;
use super::history::History;
use super::replayer::{Outcome, RECLAIM_RATE, Replayer, first_problem};
use crate::control::views::hour_of_week;
use crate::model::{Lifecycle, Mode, Span, TaskKind, Usage, counted, dollars};
use crate::platform::prices::find_type;
use crate::policy::rules::{Feature, Support, commitments, spot};
use crate::policy::{Layer, Policy, Pool, Settings, from_json};

const OBJECTIVE_PERCENTS: [f64; 4] = [99.9, 99.0, 95.0, 90.0];
const SPOT_PERCENTAGES: [u32; 2] = [50, 80];
/// A minimum and a commitment are sized for all but this share of the quietest hours.
const QUIET_SHARE: f64 = 0.05;
/// An hour is idle only if its demand is at most this share of the busiest hour's.
const IDLE_DEMAND: f64 = 0.2;
const MIN_NIGHT_HOURS: usize = 6;
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

pub(super) struct Change {
    pub kind: &'static str,
    pub title: String,
    /// The replay applies these very lines, so what is promised is what the user pastes.
    pub lines: String,
    pub caveat: (Trust, String),
    /// The change itself costs this much per hour.
    pub hourly_fee: f64,
}

/// An error is a sentence that says why no such change can be proposed.
type Proposal = Option<Result<Change, String>>;

impl Change {
    fn new(kind: &'static str, title: String, lines: String, caveat: (Trust, &str)) -> Change {
        let (lines, caveat) = (lines.trim().to_owned(), (caveat.0, caveat.1.to_owned()));
        Change { kind, title, lines, caveat, hourly_fee: 0.0 }
    }

    pub fn applied_to(&self, policy: &Policy) -> Result<Policy, String> {
        let keys = toml::from_str(&self.lines).map_err(|error| error.to_string())?;
        let mut top: Layer = from_json(&keys).map_err(|problem| problem.to_string())?;
        if let Some(added) = &mut top.commitments {
            added.splice(0..0, policy.file().commitments.iter().flatten().cloned());
        }
        policy.with_file(policy.file().under(&top)).map_err(first_problem)
    }
}

pub(super) struct Evidence<'a> {
    pub settings: &'a Settings,
    pub history: &'a History,
    /// These are the recorded hours that the replay covers.
    pub hours: &'a [Usage],
    pub replayer: &'a Replayer,
    /// This is the replay of the policy as it is.
    pub base: &'a Outcome,
    /// A commitment is taken to cost this many percent less than on-demand nodes.
    pub commitment_discount: f64,
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn table(pool: &Pool) -> String {
    let is_bare = pool.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    format!("[pools.{}]", if is_bare { pool.name.to_string() } else { quoted(&pool.name) })
}

fn quiet_level(mut hourly: Vec<f64>) -> Option<f64> {
    hourly.sort_by(f64::total_cmp);
    hourly.get((hourly.len() as f64 * QUIET_SHARE) as usize).copied()
}

impl Evidence<'_> {
    /// The change that is slowest to replay comes first, so that the others run beside it.
    pub fn proposals(&self) -> impl Iterator<Item = Result<Change, String>> {
        let all = [
            self.choose(),
            self.spot().filter(|_| self.supports(&spot::PERCENTAGE)),
            self.objective_for_spare().map(Ok),
            self.lower_objective().map(Ok),
            self.shutdown().map(Ok),
            self.minimum().map(Ok),
            self.commitment().filter(|_| self.supports(&commitments::PREPAID)).map(Ok),
        ];
        all.into_iter().flatten()
    }

    fn supports(&self, feature: &Feature) -> bool {
        !matches!(self.settings.kind.support(feature), Support::No(_))
    }

    fn choose(&self) -> Proposal {
        let is_open = |pool: &&Pool| {
            pool.choose.is_none()
                && pool.instance_types.len() <= 1
                && !pool.states_allocatable
                && pool.hourly_price.is_none()
                && self.settings.metrics.iter().all(|metric| metric.pool != pool.name)
        };
        let mut pools: Vec<&Pool> = self.settings.pools.iter().filter(is_open).collect();
        if pools.is_empty() || self.settings.mode != Mode::Drive {
            return None;
        }
        let Some(catalog) = &self.replayer.conditions.catalog else {
            return Some(Err("Choosing instance types was not tried, as no prices of other types are known. Pass --offerings.".into()));
        };
        // The prices are comparable only if they include that of the pool's present type.
        pools.retain(|pool| {
            let name = self.replayer.typical(pool).and_then(|nodes| nodes.instance_type.as_ref());
            name.is_some_and(|name| find_type(catalog, name).is_some())
        });
        if pools.is_empty() {
            return Some(Err("Choosing instance types was not tried, as the offerings lack the types that the pools run now.".into()));
        }
        let line = |pool: &&Pool| format!("{}\nchoose.instance_types = [\"*\"]\n\n", table(pool));
        let names = pools.iter().map(|pool| &pool.name).join(", ");
        let title = format!("Let headroomd choose the instance types of {names}");
        let caveat = "The replay may buy any type in the offerings, and your machine image may not run on them all. \
                      `max_nodes` no longer bounds the bill, so also set a limit on cost.";
        Some(Ok(Change::new(
            "choose",
            title,
            pools.iter().map(line).collect(),
            (Trust::Medium, caveat),
        )))
    }

    fn spot(&self) -> Proposal {
        let Settings { spot, pools, .. } = self.settings;
        let now = spot.percentage.map_or_else(|| self.replayer.spot_percentage(), f64::from);
        let higher = SPOT_PERCENTAGES.into_iter().find(|&next| f64::from(next) >= now + 10.0);
        let percentage = higher.filter(|_| !spot.is_auto)?;
        let mut lines = format!("[spot]\npercentage = {percentage}\n");
        let mut caveat = format!(
            "The replay reclaims a spot node once in {} days. Your tasks must bear being stopped at short notice.",
            1.0 / RECLAIM_RATE
        );
        if pools.iter().all(|pool| pool.lifecycle == Lifecycle::OnDemand) {
            lines.extend(
                pools.iter().map(|pool| format!("\n{}\nlifecycle = \"mixed\"\n", table(pool))),
            );
            caveat += " Each pool's group must be able to launch spot nodes.";
        }
        if self.replayer.spot_percentage() == 0.0 && self.replayer.conditions.catalog.is_none() {
            caveat += " No spot node was recorded, so the spot price may be an estimate.";
        }
        let title = format!("Run {percentage}% of the nodes as spot");
        Some(Ok(Change::new("spot", title, lines, (Trust::Medium, &caveat))))
    }

    /// Leaves the amount of spare capacity to an objective, which is what the fixed amount achieves.
    fn objective_for_spare(&self) -> Option<Change> {
        let (waits, written) = (self.base.service.waits?, &self.settings.written);
        let pools = written.pools.iter().flatten();
        let pools = pools.filter_map(|(name, it)| {
            Some((table(self.settings.pool(name)?), &it.headroom, &it.scaling))
        });
        let mut lines = String::new();
        for (header, headroom, scaling) in
            [(String::new(), &written.headroom, &written.scaling)].into_iter().chain(pools)
        {
            let (headroom, scaling) =
                (headroom.clone().unwrap_or_default(), scaling.clone().unwrap_or_default());
            for (is_set, section, key) in [
                (
                    headroom.auto_headroom_percentage > Some(0),
                    "headroom",
                    "auto_headroom_percentage = 0",
                ),
                (headroom.units.is_some_and(|units| !units.is_empty()), "headroom", "units = []"),
                (
                    scaling.target_capacity.is_some_and(|it| it < 100),
                    "scaling",
                    "target_capacity = 100",
                ),
            ] {
                let section = match header.strip_suffix(']') {
                    Some(pool) => format!("{pool}.{section}]"),
                    None => format!("[{section}]"),
                };
                if is_set && !lines.contains(&section) {
                    lines += &format!("\n{section}\n");
                }
                lines.extend(is_set.then(|| format!("{key}\n")));
            }
        }
        if lines.is_empty() {
            return None;
        }
        let mut title = "Drop the fixed spare capacity, and leave it to the objective".to_owned();
        if self.settings.objective.is_none() {
            let met = OBJECTIVE_PERCENTS.into_iter().find(|&it| it <= waits.percent_on_time);
            let (percent, within) = (met.unwrap_or(OBJECTIVE_PERCENTS[3]), waits.start_within);
            lines += &format!("\n[objective]\nstart_within = \"{within}\"\npercent = {percent}");
            title = format!(
                "Replace the fixed spare capacity with an objective of {percent}% within {within}"
            );
        }
        let caveat = "An objective holds room for the bursts that it has seen, and not for one of a new size.";
        Some(Change::new("objective", title, lines, (Trust::High, caveat)))
    }

    fn lower_objective(&self) -> Option<Change> {
        let now = self.settings.objective?.percent;
        let percent = OBJECTIVE_PERCENTS.into_iter().find(|&lower| lower < now)?;
        let title = format!("Lower the objective from {now}% to {percent}%");
        let caveat = (Trust::High, "More tasks may start late.");
        Some(Change::new("objective", title, format!("[objective]\npercent = {percent}"), caveat))
    }

    /// Proposes the nights, if on every recorded day no task arrived, no job ran and demand was low.
    fn shutdown(&self) -> Option<Change> {
        if self.settings.written.shutdown_hours.is_some() || !self.settings.metrics.is_empty() {
            return None;
        }
        let (excerpt, zone) = (&self.replayer.excerpt, &self.settings.timezone);
        // With less than a week, an hour must have been idle on every day.
        let cycle = if excerpt.end - excerpt.start >= Span::WEEK { 7 * 24 } else { 24 };
        let demand = |hour: &Usage| Usage::worth(hour.demand());
        let peak = self.hours.iter().map(demand).fold(0.0, f64::max);
        let (mut is_seen, mut is_busy) = (vec![false; cycle], vec![false; cycle]);
        // In a zone that is off by half an hour, a recorded hour lies in two local hours.
        let slots = |hour: &Usage| {
            [0, 59].map(|at| hour_of_week(hour.start + Span::minutes(at), zone) % cycle)
        };
        for hour in self.hours {
            for slot in slots(hour) {
                is_seen[slot] = true;
                is_busy[slot] |= demand(hour) > IDLE_DEMAND * peak;
            }
        }
        for (task, _) in self.history.tasks.iter().filter(|(task, _)| task.submit < excerpt.end) {
            let last =
                if task.kind == TaskKind::Job { task.submit + task.duration } else { task.submit };
            let mut time = task.submit.max(excerpt.start);
            while time <= last.min(excerpt.end) {
                is_busy[hour_of_week(time, zone) % cycle] = true;
                time = if time < last { last.min(time + Usage::HOUR) } else { break };
            }
        }
        let is_idle = |hour: &usize| is_seen[hour % cycle] && !is_busy[hour % cycle];
        let busy = (0..cycle).find(|hour| !is_idle(hour))?;
        let week: Vec<usize> = (busy..busy + 7 * 24).filter(is_idle).collect();
        let runs = week.chunk_by(|a, b| a + 1 == *b);
        let nights: Vec<&[usize]> = runs
            .filter(|run| run.len() >= MIN_NIGHT_HOURS && run.iter().any(|hour| hour % 24 == 3))
            .collect();
        let clock = |hour: usize| format!("{}:{:02}:00", WEEKDAYS[hour / 24 % 7], hour % 24);
        let window =
            |run: &&[usize]| format!("  \"{}-{}\",\n", clock(run[0]), clock(run[0] + run.len()));
        let windows: String = nights.iter().map(window).collect();
        let hours = nights.iter().map(|run| run.len() as u64).sum::<u64>();
        let title = format!("Shut the cluster down for {} a week", counted(hours, "idle hour"));
        let caveat = "No task arrived and no job ran in these hours, but the record cannot show whether anyone used the \
                      services then. They are stopped, so this suits only a cluster that nobody needs at night.";
        let lines = format!("[shutdown_hours]\ntime_windows = [\n{windows}]");
        (hours > 0).then(|| Change::new("shutdown_hours", title, lines, (Trust::Medium, caveat)))
    }

    /// Lowers each minimum to what the pool needed in its quiet hours, and keeps at least one node.
    fn minimum(&self) -> Option<Change> {
        let lowered = |pool: &Pool| {
            let room = self.replayer.typical(pool)?.room().unwrap_or_default();
            let has_metric = self.settings.metrics.iter().any(|metric| metric.pool == pool.name);
            let needed = |hour: &Usage| {
                let own = || hour.nodes.iter().filter(|nodes| nodes.pool == pool.name);
                let of = |at: usize| {
                    own().map(|nodes| nodes.requested[at]).sum::<f64>() / room[at].max(1e-9)
                };
                (0..3).map(of).fold(if has_metric { hour.metric_node_hours } else { 0.0 }, f64::max)
                    / hour.hours
            };
            let awake =
                self.hours.iter().filter(|hour| hour.hours > 0.0 && hour.asleep_hours == 0.0);
            let nodes = (quiet_level(awake.map(needed).collect())?.ceil() as u32).max(1);
            (nodes < pool.min_nodes).then(|| {
                let words =
                    format!("{} from {} to {}", pool.name, pool.min_nodes, counted(nodes, "node"));
                (words, format!("{}\nmin_nodes = {nodes}\n\n", table(pool)))
            })
        };
        let (words, lines): (Vec<String>, String) =
            self.settings.pools.iter().filter_map(lowered).unzip();
        let title = format!("Lower the minimum of {}", words.join(", and of "));
        let caveat = "Keep a minimum that is there to survive the loss of a node or a zone.";
        (!words.is_empty()).then(|| Change::new("min_nodes", title, lines, (Trust::High, caveat)))
    }

    /// Commits to the on-demand spending that the policy has even in its quiet hours.
    fn commitment(&self) -> Option<Change> {
        let (hourly, discount) = (&self.base.hourly_on_demand, self.commitment_discount);
        let uncovered = quiet_level(hourly.clone())? - self.base.covered / hourly.len() as f64;
        let amount = (uncovered * 100.0 + 1e-6).floor() / 100.0;
        let hourly_fee = amount * (1.0 - discount / 100.0);
        let title =
            format!("Commit to the steady base of {} an hour at on-demand prices", dollars(amount));
        let lines =
            format!("[[commitments]]\ninstance_types = [\"*\"]\nhourly_amount = {amount:.2}");
        let caveat = format!(
            "You buy the commitment from your cloud, for {} an hour at an assumed discount of {discount}%. It binds \
             you for a year or more, so make the other changes first: they shrink the base.",
            dollars(hourly_fee)
        );
        let change = Change::new("commitment", title, lines, (Trust::Medium, &caveat));
        (amount > 0.0).then_some(Change { hourly_fee, ..change })
    }
}
