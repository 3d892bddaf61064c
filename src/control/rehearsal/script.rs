//! Chooses the steps of a rehearsal from the policy and from what the platform can do. A setting is
//! moved by the least amount, and only in the direction that removes no node.

use std::sync::Arc;

use super::launch::is_steady;
use crate::control::ownership::marks::is_flag_of;
use crate::control::pool_records::record_key;
use crate::control::state::rehearsal::{Rehearsal, Step, Written, account_of};
use crate::model::ProviderSetting::{
    InstanceTypes, MaxSize, MinSize, NativeScaling, PerZoneBounds, Placeholders, WarmupPeriod,
    ZoneRebalance,
};
use crate::model::SettingValue::{Number, Switch};
use crate::model::{
    Adjustments, Mark, MarkedSetting, Mode, OfferingId, OfferingTarget, Op, Plan, PoolState,
    ProviderSetting, Resources, SettingValue, Snapshot, Span, TaskRequirements, WakeUp, count_of,
    counted,
};
use crate::planner::{self, PlannerState};
use crate::platform;
use crate::policy::{Policy, Pool, Settings};

/// A step has to outlast the lag of reads, however short the pool's `launch_timeout` is.
const MIN_TIMEOUT: Span = Span::minutes(2);

pub(crate) struct Script {
    pub rehearsal: Rehearsal,
    /// The node runs for at most this long. It is unset if the platform alone launches nodes.
    pub longest_run: Option<Span>,
    pub hourly_price: f64,
    pub price_is_estimate: bool,
    pub warnings: Vec<String>,
}

struct Builder<'a> {
    policy: &'a Policy,
    pool: &'a Pool,
    state: &'a PoolState,
    view: &'a Snapshot,
    steps: Vec<Step>,
    /// This holds the original of everything that the steps change.
    mark: Mark,
}

impl Script {
    /// Fails with the reason why the pool cannot be rehearsed now.
    pub fn new(policy: &Policy, pool: &Pool, view: &Snapshot) -> Result<Script, String> {
        let (settings, name) = (policy.base(), &pool.name);
        let plan = planner::plan(policy, view, &mut PlannerState::default());
        let found = view.pools.get(name).zip(plan.pools.iter().find(|it| it.name == *name));
        let (state, report) = found.ok_or("the platform does not list it")?;
        let (size, launches) = (state.target, !view.capabilities.manages_nodes);
        if let Some(problem) = state.problem.as_ref().or(state.closed.as_ref()) {
            return Err(problem.to_string());
        } else if is_held(settings, state, view) {
            return Err("it has headroomd's marks, so a daemon holds it or has held it; stop that daemon, and run `headroomd release` with its state".to_owned());
        } else if report.shut_down {
            return Err("it is in its shutdown hours; try again when they end".to_owned());
        } else if launches && !is_steady(view, name) {
            return Err("some of its nodes are starting, leaving or unhealthy, so a new one could not be told from the others; try again when it is steady".to_owned());
        } else if launches && size >= report.max {
            let nodes = counted(size, "node");
            return Err(format!(
                "it has {nodes}, and the policy allows no more; raise `max_nodes` or `[limits]`"
            ));
        }

        let (steps, mark) = Default::default();
        let mut builder = Builder { policy, pool, state, view, steps, mark };
        let offering = builder.best_offering();
        builder.try_settings(&plan);
        // These last until the node has gone, since a full pool needs the higher maximum, and a
        // rebalance would replace other nodes.
        let restores = [builder.stop_rebalancing(), builder.raise_maximum()];
        if launches {
            builder.try_node(offering.as_ref());
        }
        builder.steps.extend(restores.into_iter().rev().flatten());
        builder.list_untried();

        let mut warnings = Vec::new();
        if state.native_autoscaler.is_some() && settings.mode == Mode::Drive {
            warnings.push(format!(
                "the native autoscaler of pool {name} is on, and may undo or refuse the resize; leave it on until you go live"
            ));
        }
        if launches && !view.pending.is_empty() {
            warnings.push(
                "tasks are waiting for room, and may start on the node before it is drained"
                    .to_owned(),
            );
        }
        let chosen = offering.and_then(|id| Some(state.catalog.as_ref()?.find(&id)?.1));
        let timeout = pool.scaling.launch_timeout.max(MIN_TIMEOUT);
        Ok(Script {
            rehearsal: Rehearsal {
                pool: name.clone(),
                key: record_key(settings, name),
                account: account_of(settings, view, name),
                mode: settings.mode,
                size,
                timeout,
                steps: builder.between_marks(),
                written: Written::default(),
            },
            // The node gets one timeout to join, one for the steps on it, and one to leave.
            longest_run: launches.then_some(timeout.times(3)),
            hourly_price: chosen.unwrap_or(report.hourly_price),
            price_is_estimate: report.price_is_estimate,
            warnings,
        })
    }
}

/// Looks for the signs of a daemon that has another state.
fn is_held(settings: &Settings, state: &PoolState, view: &Snapshot) -> bool {
    let is_changed = |marked: &MarkedSetting| marked.ours.iter().any(|it| *it != marked.original);
    let is_in_use = |mark: &Mark| {
        mark.provider_settings.values().any(is_changed)
            || mark.wake_up.is_some()
            || mark.size_before_shutdown.is_some()
            || mark.flags.iter().any(|flag| is_flag_of(settings, view, flag))
    };
    state.mark.iter().chain(&view.cluster.mark).any(is_in_use)
        || !state.offering_groups.is_empty()
        || view.nodes_of(&state.name).any(|node| node.has_drain_mark || node.soft_cordoned)
}

fn skip(what: impl ToString, why: impl ToString) -> Step {
    Step::Skip { what: what.to_string(), why: why.to_string() }
}

impl Builder<'_> {
    fn present(&self, setting: ProviderSetting) -> Option<SettingValue> {
        self.state.provider_settings.get(&setting).cloned()
    }

    fn number(&self, setting: ProviderSetting) -> Option<u32> {
        self.present(setting)?.number()
    }

    fn steers(&self) -> bool {
        self.policy.base().mode == Mode::Steer
    }

    /// A write of either bound would turn this pool's native autoscaler on.
    fn is_suspended(&self) -> bool {
        self.state.zero_max_suspends && self.number(MaxSize) == Some(0)
    }

    /// Marks the setting, and returns the step that restores it.
    fn restore(&mut self, setting: ProviderSetting, ours: SettingValue) -> Option<Step> {
        let original = self.present(setting).filter(|original| *original != ours)?;
        let marked = MarkedSetting { original: original.clone(), ours: vec![ours.clone()] };
        self.mark.provider_settings.insert(setting, marked);
        Some(Step::Restore { setting, ours, original })
    }

    /// Adds the step that changes a setting, and returns the step that restores it.
    fn change(&mut self, setting: ProviderSetting, value: SettingValue) -> Option<Step> {
        let restore = self.restore(setting, value.clone())?;
        self.steps.push(Step::Set { setting, value });
        Some(restore)
    }

    fn change_and_restore(&mut self, setting: ProviderSetting, value: SettingValue) {
        let restore = self.change(setting, value);
        self.steps.extend(restore);
    }

    /// Tries one setting for each kind of call, besides the call that sets the bounds.
    fn try_settings(&mut self, plan: &Plan) {
        let sleeps = self.pool.shutdown_hours.is_set() && !self.pool.keep_on;
        if let Some(value) = self.one_placeholder(plan) {
            self.change_and_restore(Placeholders, value);
        }
        if self.steers() {
            if let Some(seconds) = self.number(WarmupPeriod) {
                self.change_and_restore(WarmupPeriod, Number(seconds.checked_sub(1).unwrap_or(1)));
            }
            if sleeps {
                self.change_and_restore(NativeScaling, Switch(false));
            }
            // Another list would change what the pool launches, so the same list is written back.
            let types = self.present(InstanceTypes).filter(|_| self.pool.choose.is_some());
            self.steps.extend(types.map(|value| Step::Set { setting: InstanceTypes, value }));
        }
        let bounds = self.number(MinSize).zip(self.number(MaxSize));
        let schedules = self.state.schedules_wake_up && !self.view.capabilities.manages_nodes;
        if let Some((min, max)) = bounds.filter(|_| sleeps && schedules) {
            let wake_up = WakeUp { at: self.view.time + Span::hours(24), min, max };
            self.mark.wake_up = Some(wake_up);
            self.steps.extend([Step::ScheduleWakeUp(wake_up), Step::DeleteWakeUp]);
        }
    }

    fn stop_rebalancing(&mut self) -> Option<Step> {
        if self.steers() { None } else { self.change(ZoneRebalance, Switch(false)) }
    }

    fn raise_maximum(&mut self) -> Option<Step> {
        // A maximum for each zone keeps that form only if every zone gets one more.
        let is_per_zone = self.present(PerZoneBounds) == Some(Switch(true));
        let more = if is_per_zone { count_of(self.state.zones.len()).max(1) } else { 1 };
        let raised = match self.number(MaxSize) {
            _ if self.is_suspended() => return None,
            Some(max) => max.saturating_add(more),
            None => self.pool.max_nodes.max(self.state.target.saturating_add(1)),
        };
        self.change(MaxSize, Number(raised))
    }

    /// Has the platform word one tiny placeholder as the value of its setting.
    fn one_placeholder(&self, plan: &Plan) -> Option<SettingValue> {
        self.present(Placeholders)?;
        let mut plan = plan.clone();
        let report = plan.pools.iter_mut().find(|report| report.name == self.pool.name)?;
        let requests = Resources::request(0.01, 16.0, 0.0);
        let tiny = TaskRequirements { requests, ..TaskRequirements::default() };
        report.placeholders = vec![(Arc::new(tiny), 1)];
        platform::steer(&mut plan, self.view, &Adjustments::default(), self.policy.base());
        plan.actions.into_iter().find_map(|action| match action.op {
            Op::Set { pool, setting: Placeholders, value } if pool == self.pool.name => Some(value),
            _ => None,
        })
    }

    /// Asks the planner what a pool that chooses its types would buy to have one more node.
    fn best_offering(&self) -> Option<OfferingId> {
        let name = &self.pool.name;
        self.state.catalog.as_ref().filter(|_| !self.steers())?;
        let (mut file, mut view) = (self.policy.file().clone(), self.view.clone());
        let table = file.pools.as_mut()?.get_mut(name.as_str())?;
        table.min_nodes = Some(self.state.target.saturating_add(1));
        view.pools.get_mut(name)?.native_autoscaler = None;
        view.pending.clear();
        let policy = self.policy.with_file(file).ok()?;
        let plan = planner::plan(&policy, &view, &mut PlannerState::default());
        plan.actions.into_iter().find_map(|action| match action.op {
            Op::Resize { pool, offering: Some(offering), .. } if pool == *name => Some(offering.id),
            _ => None,
        })
    }

    fn try_node(&mut self, offering: Option<&OfferingId>) {
        let (pool, to) = (self.pool.name.clone(), self.state.target.saturating_add(1));
        let by_minimum = self.steers() && !self.state.passive_minimum && !self.is_suspended();
        let restore_minimum = if by_minimum { self.restore(MinSize, Number(to)) } else { None };
        let grow = if restore_minimum.is_some() {
            Op::Set { pool, setting: MinSize, value: Number(to) }
        } else {
            let offering = offering.map(|id| Box::new(OfferingTarget { id: id.clone(), nodes: 1 }));
            Op::Resize { pool, to, zone: None, offering }
        };
        let (can, steps) = (&self.view.capabilities, &mut self.steps);
        steps.extend([Step::Grow(grow), Step::Join]);
        if can.drain_is_final {
            let undrain = skip(Step::Undrain, "a drain cannot be undone on this platform");
            return steps.extend([Step::Hold, Step::Unhold, Step::PowerDown, undrain]);
        }
        let unscheduled = "the pool has no scheduler, so the node takes work while it is up";
        let drain = |step: Step| if can.has_no_tasks { skip(step, unscheduled) } else { step };
        steps.push(drain(Step::Drain));
        steps.extend(restore_minimum);
        steps.extend(offering.map(|_| Step::Label));
        if can.soft_cordons {
            steps.extend([Step::SoftCordon, Step::SoftUncordon]);
        }
        steps.extend([drain(Step::Undrain), Step::Terminate]);
        steps.extend(offering.cloned().map(Step::DeleteGroup));
    }

    /// Names the writes that do not apply, or that could not be tried without harm.
    fn list_untried(&mut self) {
        let (can, steps) = (&self.view.capabilities, &mut self.steps);
        let disturbs = "it would disturb running work";
        if can.manages_nodes {
            let why = "only the platform's own autoscaler does that";
            steps.push(skip("launch, drain and terminate a node", why));
        }
        if can.manages_nodes && !can.holds_placeholders {
            steps.push(skip("start a roll", disturbs));
        }
        if can.evicts_by_call && !can.manages_nodes {
            steps.push(skip("evict a service from a node that is in use", disturbs));
        }
        if self.pool.shutdown_hours.is_set() && !self.pool.keep_on {
            steps.push(skip("shut the pool down", disturbs));
        }
        let obstacle = self.state.choice_obstacle.as_ref();
        steps.extend(obstacle.map(|why| skip("choose an instance type", why)));
    }

    /// With a mark, `release` can restore the settings even if the state is lost.
    fn between_marks(self) -> Vec<Step> {
        let Builder { mut steps, mark, state, .. } = self;
        if state.mark == Some(Mark::default()) && mark != Mark::default() {
            steps.insert(0, Step::Mark(mark.clone()));
            let last = steps.iter().rposition(Step::undoes).unwrap_or(0);
            steps.insert(last + 1, Step::Unmark(mark));
        } else if state.mark.is_none() && mark != Mark::default() {
            let why = "the platform keeps no marks, or they cannot be read";
            steps.insert(0, skip(Step::Mark(mark), why));
        }
        steps
    }
}
