//! Scripts the demo's working day: its load, and events such as a spot reclaim.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{
    Lifecycle, NodeState, Resources, Span, TaskKind, TaskRequirements, Time, counted,
};
use crate::simulator::{Trace, TraceTask, World};

/// The story tells these days, counted from its first Monday.
pub(super) const DAYS: Range<i64> = 0..120;
pub(super) const STOCKOUT: Span = Span::minutes(12);

/// Each service has a name, the vCPUs of one replica, and its replica counts at night and at peak.
const SERVICES: [(&str, f64, i64, i64); 2] = [("web", 0.5, 3, 26), ("api", 1.0, 1, 9)];

const fn at(hour: i64, minute: i64) -> Span {
    Span::minutes(hour * 60 + minute)
}

const OPENING: Span = at(7, 40);
const RAMP: Span = at(8, 0);
const RAMP_LENGTH: Span = Span::minutes(100);
const REPORTS: Span = at(9, 20);
const RAMP_DOWN: Span = at(14, 30);
const RAMP_DOWN_LENGTH: Span = Span::minutes(120);

#[derive(Clone, Copy)]
pub(super) enum StoryEvent {
    Ramp,
    Reports,
    Reclaim,
    NewImage,
    RampDown,
}

pub(super) fn events() -> impl Iterator<Item = (Time, StoryEvent)> + Send {
    let day = [
        (RAMP, StoryEvent::Ramp),
        (REPORTS, StoryEvent::Reports),
        (at(10, 20), StoryEvent::Reclaim),
        (at(12, 30), StoryEvent::NewImage),
        (RAMP_DOWN, StoryEvent::RampDown),
    ];
    midnights(DAYS).flat_map(move |midnight| day.map(|(time, event)| (midnight + time, event)))
}

fn midnights(days: Range<i64>) -> impl Iterator<Item = Time> {
    days.map(|day| Trace::UNDATED_ORIGIN + Span::DAY.times(day))
}

impl StoryEvent {
    /// Applies the event to the world, and returns the sentence that announces it.
    pub fn play(self, world: &mut World) -> Option<String> {
        let snapshot = world.snapshot();
        Some(match self {
            StoryEvent::Ramp => "The morning ramp begins: web and api add replicas.".to_owned(),
            StoryEvent::Reports => {
                "Three report jobs arrive at once, more than the headroom holds.".to_owned()
            }
            StoryEvent::RampDown => "Traffic ebbs, and replicas stop here and there.".to_owned(),
            StoryEvent::Reclaim => {
                let spot = snapshot.nodes.values().filter(|node| {
                    node.lifecycle == Some(Lifecycle::Spot) && node.state == NodeState::Ready
                });
                let node = spot.max_by_key(|node| node.workload_count())?;
                let (name, tasks) = (node.id.clone(), counted(node.workload_count(), "task"));
                world.give_notice(&name);
                format!(
                    "Spot reclaim: {name} goes in 2m with {tasks}, and spot is sold out for {STOCKOUT}."
                )
            }
            StoryEvent::NewImage => {
                let days = (snapshot.time - Trace::UNDATED_ORIGIN).millis() / Span::DAY.millis();
                let version = format!("v{}", 2 + days);
                world.release_version(&version);
                format!("Machine image {version} is released.")
            }
        })
    }
}

pub(super) fn load(days: Range<i64>) -> Trace {
    let start = Trace::UNDATED_ORIGIN + Span::DAY.times(days.start) + OPENING;
    let (mut tasks, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    for (group, cpu, by_night, at_peak) in SERVICES {
        let requirements =
            Arc::new(TaskRequirements::requesting(Resources::request(cpu, cpu * 2048.0, 0.0)));
        let mut periods =
            vec![(start, start + Span::DAY.times(days.end - days.start)); by_night as usize];
        for midnight in midnights(days.clone()) {
            let mut within = |span: Span| Span::from_millis(rng.i64(0..span.millis()));
            for _ in by_night..at_peak {
                let submit = midnight + RAMP + within(RAMP_LENGTH);
                periods.push((submit, midnight + RAMP_DOWN + within(RAMP_DOWN_LENGTH)));
            }
        }
        tasks.extend((1..).zip(periods).map(|(number, (submit, end))| TraceTask {
            id: format!("{group}-{number}").into(),
            group: group.into(),
            kind: TaskKind::Service,
            requirements: requirements.clone(),
            submit,
            duration: end - submit,
        }));
    }
    let requirements = Arc::new(TaskRequirements::requesting(Resources::request(2.0, 4096.0, 0.0)));
    let reports = midnights(days).flat_map(|midnight| [midnight + REPORTS; 3]);
    tasks.extend((1..).zip(reports).map(|(number, submit)| TraceTask {
        id: format!("report-{number}").into(),
        group: "reports".into(),
        kind: TaskKind::Job,
        requirements: requirements.clone(),
        submit,
        duration: Span::minutes(25),
    }));
    tasks.sort_by_key(|task| task.submit);
    Trace { origin: Trace::UNDATED_ORIGIN, start, tasks }
}
