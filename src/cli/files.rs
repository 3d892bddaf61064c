//! Supplies the daemon with its clusters from a policy file or a folder of policy files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::config_map::ConfigMap;
use crate::daemon::{ClusterSource, PolicyProblem};
use crate::model::Clock;
use crate::platform::{self, Platform, PlatformError};
use crate::policy::{Policy, PolicyError, Settings};
use crate::simulator::{Conditions, SimulatedPlatform, Trace};

pub(super) struct PolicyFiles {
    path: PathBuf,
    dry_run: bool,
    clock: Clock,
    config_map: Option<ConfigMap>,
    /// A simulated cluster runs these tasks, and loses spot nodes. Only tests set this.
    pub trace: Option<Arc<Trace>>,
    /// The last valid policy from each file, and the errors of the latest load.
    loaded: Mutex<(BTreeMap<PathBuf, Policy>, Vec<PolicyProblem>)>,
}

impl PolicyFiles {
    pub fn new(path: &Path, dry_run: bool, clock: Clock) -> PolicyFiles {
        let (config_map, loaded) = (ConfigMap::of_policy(path), Mutex::default());
        PolicyFiles { path: path.to_owned(), dry_run, clock, config_map, trace: None, loaded }
    }
}

#[async_trait::async_trait]
impl ClusterSource for PolicyFiles {
    fn policies(&self) -> Result<Vec<Policy>, String> {
        let (policies, problems) = &mut *self.loaded.lock();
        let unsupported = |policy: &Policy| crate::source::unsupported(policy.base());
        let errors =
            Policy::reload(&self.path, self.dry_run, platform::kinds(), policies, unsupported);
        let problem = |(file, error): &(PathBuf, PolicyError)| PolicyProblem {
            cluster: policies.get(file).map(|policy| policy.base().name.clone()),
            message: error.to_string(),
        };
        *problems = errors.iter().map(problem).collect();
        if policies.is_empty() {
            return Err(problems.iter().map(|it| &it.message).join("\n"));
        }
        Ok(policies.values().cloned().collect())
    }

    fn problems(&self) -> Vec<PolicyProblem> {
        self.loaded.lock().1.clone()
    }

    fn origin(&self) -> Option<String> {
        let path = std::path::absolute(&self.path).ok().filter(|_| !self.dry_run)?;
        Some(path.display().to_string())
    }

    async fn connect(&self, settings: Arc<Settings>) -> Result<Arc<dyn Platform>, PlatformError> {
        if let Some(trace) = self.trace.clone().filter(|_| settings.kind.is_simulated) {
            let conditions = Conditions { reclaim_rate: 1.0, ..Conditions::default() };
            let platform = SimulatedPlatform::replaying(settings, self.clock, trace, conditions);
            return Ok(Arc::new(platform));
        }
        super::connect::connect(settings, self.clock).await
    }

    async fn changed(&self) {
        match &self.config_map {
            Some(config_map) => config_map.changed().await,
            None => std::future::pending().await,
        }
    }
}
