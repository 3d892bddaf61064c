//! Adapts the simulated cluster to the `Platform` trait, so that the real daemon can run on it.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Conditions, Trace, World};
use crate::model::{Catalog, Clock, NodeState, Op, Snapshot};
use crate::platform::prices::OfferingsFile;
use crate::platform::{Outcome, Platform, PlatformError};
use crate::policy::Settings;

pub struct SimulatedPlatform {
    world: Mutex<World>,
    clock: Clock,
    offerings: Option<Mutex<Offerings>>,
}

/// Keeps the simulated cloud in line with the file that `platform.offerings` names.
struct Offerings {
    file: OfferingsFile,
    settings: Arc<Settings>,
    /// The cloud sells this now. It is `None` after the settings change.
    applied: Option<Arc<Catalog>>,
}

impl Offerings {
    fn update(&mut self, world: &mut World) {
        let catalog = self.file.catalog();
        if self.applied.replace(catalog.clone()).is_none_or(|old| !Arc::ptr_eq(&old, &catalog)) {
            let catalog = Some(catalog).filter(|it| !it.instance_types.is_empty());
            world.set_catalog(&self.settings, catalog);
        }
    }
}

impl SimulatedPlatform {
    /// Creates a simulated cluster with no nodes and no tasks.
    pub fn new(settings: Arc<Settings>, clock: Clock) -> SimulatedPlatform {
        let idle = Trace { start: clock.now(), ..Trace::default() };
        SimulatedPlatform::replaying(settings, clock, Arc::new(idle), Conditions::default())
    }

    /// Creates a simulated cluster in which the trace's tasks arrive when `clock` shows their times.
    pub fn replaying(
        settings: Arc<Settings>,
        clock: Clock,
        trace: Arc<Trace>,
        conditions: Conditions,
    ) -> SimulatedPlatform {
        let mut world = World::new(&settings, settings.mode, trace, conditions);
        // This gives a pool that has nothing to choose from its reason.
        world.set_catalog(&settings, None);
        let offerings = OfferingsFile::of(&settings)
            .map(|file| Mutex::new(Offerings { file, settings, applied: None }));
        SimulatedPlatform { offerings, ..SimulatedPlatform::over(world, clock) }
    }

    pub fn over(world: World, clock: Clock) -> SimulatedPlatform {
        SimulatedPlatform { world: Mutex::new(world), clock, offerings: None }
    }

    /// Advances the simulated cluster to the clock's time, and returns it locked.
    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.advance(self.clock.now());
        // The task events are dropped, because the daemon derives its own by comparing reads.
        world.take_events();
        world
    }
}

#[async_trait::async_trait]
impl Platform for SimulatedPlatform {
    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        if let Some(offerings) = &self.offerings {
            offerings.lock().update(&mut self.world());
        }
        let mut snapshot = self.world().snapshot().clone();
        for node in snapshot.nodes.values_mut().filter(|node| node.state == NodeState::Draining) {
            node.state = NodeState::Cordoned;
        }
        Ok(snapshot)
    }

    async fn apply(&self, op: &Op) -> Outcome {
        let mut world = self.world();
        let outcome = world.apply(op).map_or_else(Outcome::Refused, |()| Outcome::Accepted);
        world.schedule();
        outcome
    }

    fn use_settings(&self, settings: &Arc<Settings>) {
        if let Some(offerings) = &self.offerings {
            let offerings = &mut *offerings.lock();
            (offerings.settings, offerings.applied) = (settings.clone(), None);
        }
    }
}
