//! The results of `simulate`, for people and for programs.

mod html;
mod notes;
mod plots;
mod text;
mod wording;

use serde::Serialize;

use super::{Ledger, Rival, Simulation, Trial};
use crate::model::{Name, Time};

/// Serializes as the output of `--json`.
#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(skip)]
    simulation: &'a Simulation,
    #[serde(skip)]
    ledger: &'a Ledger,
    cluster: &'a Name,
    start: Time,
    end: Time,
    start_within_seconds: f64,
    objective_percent: Option<f64>,
    #[serde(flatten)]
    result: Trial,
    /// What the figures assume or leave out.
    notes: Vec<String>,
    /// The percentage on time that the models were tuned to.
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison_percent: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comparison: Vec<Rival>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sweep: Vec<Trial>,
}

impl<'a> Report<'a> {
    /// `result` sums up `ledger`, and `sweep` holds any other replays.
    pub fn new(
        simulation: &'a Simulation,
        ledger: &'a Ledger,
        result: Trial,
        sweep: Vec<Trial>,
    ) -> Report<'a> {
        let goal = simulation.goal(&result);
        let comparison = Rival::among(&sweep, goal);
        Report {
            simulation,
            ledger,
            cluster: &simulation.policy.base().name,
            start: simulation.scored_from,
            end: ledger.end.max(simulation.scored_from),
            start_within_seconds: simulation.start_within().as_seconds(),
            objective_percent: simulation.objective().map(|objective| objective.percent),
            notes: notes::of(simulation, ledger, result.model.is_some() || !sweep.is_empty()),
            comparison_percent: (!comparison.is_empty()).then_some(goal),
            comparison,
            result,
            sweep,
        }
    }
}
