//! Builds the report that `status`, `explain` and the metrics read.

use super::Control;
use crate::control::views::{Report, Upcoming};
use crate::model::{Name, Series, Time};
use crate::policy::Override;

impl Control {
    pub fn report(&mut self, now: Time) -> Report {
        let latest = |(name, series): (&Name, &Series)| {
            let samples = series.whole.iter().chain(series.by_node.values());
            Some((name.clone(), *samples.max_by_key(|sample| sample.time)?))
        };
        let settings = self.policy.base();
        let choosing = settings.pools.iter().filter(|pool| pool.choose.is_some());
        let purchases = choosing.filter_map(|pool| {
            let purchase = self.state.pools.get(settings, &pool.name)?.last_purchase.clone()?;
            Some((pool.name.clone(), purchase))
        });
        let effective = self.planner.effective(&self.policy, now);
        let (booked, overrides): (Vec<Override>, Vec<Override>) =
            self.planner.overrides().iter().cloned().partition(|one| one.starts.is_some());
        let pauses = self.state.booked_pauses.iter().map(|pause| Upcoming {
            name: pause.name.clone(),
            what: "pause".to_owned(),
            start: pause.starts,
            end: pause.until,
        });
        let mut upcoming: Vec<Upcoming> = booked.iter().map(Upcoming::of).chain(pauses).collect();
        upcoming.sort_by_key(|one| one.start);
        Report {
            purchases: purchases.collect(),
            reclaims: self.reclaims.by_market(),
            settings: effective.settings.clone(),
            plan: self.plan.clone(),
            paused: self.state.pause.is_some(),
            paused_until: self.state.paused_until(),
            overrides,
            booked,
            upcoming,
            last_read: self.reads.last_success(),
            read_error: self.reads.error(),
            samples: self.samples.iter().filter_map(latest).collect(),
            drifts: self.drifts.iter().cloned().collect(),
            brakes: self.brakes,
            incidents: self.state.incidents.incidents(),
            trend: self.trend.clone(),
            stays_off: self.stays_off(),
            unfinished_rehearsal: self.state.unfinished_rehearsal().map(|it| it.pool.clone()),
        }
    }
}
