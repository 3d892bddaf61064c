//! Fuzzes the project's own parsers, and the code that first uses their results. The environment
//! variable `PARSER` selects the parser.
//!
//! The adapters' parsers are included by path, which avoids building the clouds' clients.

#![no_main]
#![allow(dead_code, reason = "only part of each borrowed file is used")]

#[path = "../../../src/platform/asg/activity/text.rs"]
mod activity;
#[path = "../../../src/platform/ecs/constraint.rs"]
mod constraint;
mod control;
mod files;
mod kubernetes;
mod mutate;
mod ocean;
#[path = "../../../src/source/prometheus/answer.rs"]
mod prometheus;
mod slurm;

use std::cell::RefCell;
use std::sync::LazyLock;

use headroomd::model::wire::{WirePlan, WireSnapshot};
use headroomd::model::{Labels, ProviderFlag, Snapshot, Span, Taint, Time};
use headroomd::policy::{CronLine, DateRange, Interval, Moment, Override, Policy, Window, Zone};
use headroomd::source::{CloudEventHeaders, Context, Origin};
use headroomd::store::Location;
use headroomd::{import, model, planner, platform, policy, simulator, source};
use serde::de::DeserializeOwned;

use self::files::save;

/// This is the day before the clocks change in `ZONE`.
const NOW: Time = Time::from_millis(1_772_884_800_000);
static ZONE: LazyLock<Zone> = LazyLock::new(|| from_text("America/New_York").unwrap());
static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::parse(include_str!("../policy.toml"), "policy.toml", platform::kinds()).unwrap());
static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("set PARSER"));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate::mutate(bytes, size, most, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = &*String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "policy" => _ = Policy::parse(text, "fuzz", platform::kinds()).map(resolve_effective).map_err(|it| it.to_string()),
        "duration" => _ = text.parse::<Span>().map(|span| span.to_string()),
        "time" => _ = text.parse::<Time>().map(|time| time.to_string()),
        "window" => _ = from_text::<policy::WindowLine>(text).map(|it| Window::occurrences(&it.windows, &ZONE, days(8))),
        "cron" => _ = from_text::<CronLine>(text).map(|line| line.next_after(NOW, &ZONE)),
        "taint" => _ = text.parse::<Taint>().map(|taint| taint.to_string()),
        "instance" => _ = policy::instance_size(text).map(|it| policy::usable_part(it.nominal)),
        "latch" => _ = from_text::<ProviderFlag>(text),
        "location" => _ = text.parse::<Location>().map(|location| location.to_string()),
        "native-model" => _ = text.parse::<simulator::native::Model>().map(|it| it.to_string()),
        "override" => _ = apply_override(text),
        "message" => _ = decode(bytes),
        "command" => _ = decode(bytes).map(control::take),
        "stored-state" => _ = control::restore(text),
        "stored-row" => control::read_row(text),
        "mark" => _ = control::adopt_mark(text),
        "workload-mark" => read_workload_mark(text),
        "dates" => _ = text.parse::<DateRange>().map(|it| (it.in_zone(&ZONE), serde_json::to_string(&it))),
        "moment" => _ = Moment::upcoming(text, NOW, &ZONE).map(|it| (it.as_start(&ZONE), it.as_end(&ZONE))),
        "flags" => read_flags(text),
        "fleet" => files::read_fleet(text),
        "holidays" => files::read_holidays(bytes),
        "samples" => files::read_samples(bytes),
        "offerings" => _ = platform::prices::read_offerings(&save("offerings.csv", bytes)),
        "outages" => files::read_outages(bytes),
        "prometheus" => read_prometheus(bytes),
        "ocean" => _ = ocean::read(text),
        "shape" => _ = kubernetes::read_shape(text),
        "snapshot" => _ = plan(text),
        "trace" => _ = simulator::Trace::load(&save("trace.csv", bytes), &ZONE).map(|it| it.end()),
        "assignments" => {
            _ = policy::read_assignments(&Vec::from_iter(text.lines().map(String::from)))
        }
        "activity" => {
            activity::launch_error(text);
            activity::raise_times(activity::ANY_REQUEST, text).for_each(drop);
        }
        "constraint" => _ = constraint::parse(text).map(|expr| expr.holds(&labels())),
        "quantity" => kubernetes::read_quantity(text),
        "kubernetes" => kubernetes::read_objects(text),
        "slurm-json" => slurm::read_json(text),
        "slurm-text" => slurm::read_text(text),
        "expression" => {
            let file =
                save("main.tf", format!("output \"it\" {{\n value = {text}\n}}\n").as_bytes());
            _ = import::outputs(file.parent().unwrap(), &Default::default());
        }
        "terraform" => _ = import::import(&save("main.tf", bytes), &Default::default()),
        "terraform-json" => _ = import::import(&save("main.tf.json", bytes), &Default::default()),
        "variables" => files::read_variables(bytes),
        "user-data" => files::read_user_data(text),
        "manifest" | "document" => _ = import::import(&save("document", bytes), &Default::default()),
        other => panic!("there is no parser `{other}`"),
    }
});

fn from_text<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_value(text.into()).ok()
}

fn days(count: i64) -> Interval {
    Interval { start: NOW, end: NOW + Span::hours(24 * count) }
}

fn labels() -> Labels {
    [("ecs.instance-type", "m5.large"), ("rank", "3")]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

/// The input is the words of a command line.
fn read_flags(text: &str) {
    thread_local!(static FLAGS: RefCell<clap::Command> = RefCell::new(headroomd::cli::definition()));
    // Its parser looks the host up, and a fuzzer must not use the network.
    if !text.contains("--listen") {
        let words = ["headroomd"].into_iter().chain(text.split(' '));
        FLAGS.with_borrow_mut(|flags| _ = flags.try_get_matches_from_mut(words));
    }
}

fn read_workload_mark(text: &str) {
    let described = platform::workloads::describe(POLICY.base(), ("shop", &labels()), 0, Some(text));
    _ = described.and_then(|it| it.mark).map(|mark| platform::workloads::mark_text(&mark, "shop"));
}

fn read_prometheus(body: &[u8]) {
    if let Ok(prometheus::Answer::Success { data }) = serde_json::from_slice(body) {
        _ = prometheus::only_number(&data);
        _ = prometheus::points(data);
    }
}

fn resolve_effective(policy: Policy) {
    policy.effective(NOW, &[]);
}

fn apply_override(text: &str) -> Option<()> {
    let set = serde_json::from_str(text).ok()?;
    POLICY.check_override_over(&set, &[], NOW).ok()?;
    POLICY.effective(
        NOW,
        &[Override { name: "fuzz".into(), set, expires: Time::MAX, ..Override::default() }],
    );
    Some(())
}

fn decode(body: &[u8]) -> Option<Vec<source::Event>> {
    let context = Context {
        clusters: std::slice::from_ref(POLICY.base()),
        default_cluster: Some(&POLICY.base().name),
        now: NOW,
        origin: Origin::Http,
        headers: &CloudEventHeaders::default(),
    };
    Some(source::decode(body, &context).ok()?.into_iter().map(|(_, event)| event).collect())
}

fn plan(text: &str) -> Option<String> {
    let snapshot = Snapshot::try_from(serde_json::from_str::<WireSnapshot>(text).ok()?).ok()?;
    let mut plan = planner::plan(&POLICY, &snapshot, &mut Default::default());
    platform::steer(&mut plan, &snapshot, &Default::default(), POLICY.base());
    serde_json::to_string(&WirePlan::from(&plan)).ok()
}
