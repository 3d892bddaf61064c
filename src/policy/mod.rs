//! The policy: a file, and the schedules and live overrides that are stacked on it.

mod calendar;
mod connections;
mod error;
mod gaps;
mod in_force;
mod instance;
mod layer;
mod overrides;
mod resolve;
mod secret;
mod settings;
mod support;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use calendar::{CronLine, Interval, Window, Zone};
pub use connections::{
    CloudWatchQuery, Kafka, KafkaLag, KubernetesQuery, NodeResource, PlatformKind,
    PlatformSettings, PrometheusQuery, ProvisioningModel, Secret, Slurmrestd, Sqs, SqsDepth,
    Webhook,
};
pub use error::{PolicyError, Problem, did_you_mean, from_json};
pub use gaps::GAP;
pub use in_force::{CalendarEntry, CalendarKind, InForce};
pub use instance::{InstanceSize, instance_size, usable_part};
pub use layer::{Exclusion, GpuBounds, HeadroomUnit, Layer, RollRequest};
pub use overrides::{MAX_OVERRIDE, Override};
pub use secret::read_secret;
pub use settings::{
    Headroom, Limits, Maintenance, Metric, MetricGoal, MetricQuery, Objective, Pool, Roll,
    ScaleDown, Scaling, Schedule, ScheduledTask, Settings, ShutdownHours, Spot, Stated,
};
pub use support::{FEATURES, Feature, Support};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// One cluster's validated policy.
#[derive(Clone, Debug)]
pub struct Policy {
    file: Arc<Layer>,
    base: Arc<Settings>,
}

impl Policy {
    /// `origin` names the text in error messages.
    pub fn parse(text: &str, origin: &str) -> Result<Policy, PolicyError> {
        gaps::refuse(text, origin)?;
        let file = error::from_toml(text, origin)?;
        Policy::from_layer(file).map_err(|problems| PolicyError::locate(problems, text, origin))
    }

    pub fn from_layer(file: Layer) -> Result<Policy, Vec<Problem>> {
        let (base, mut problems) = resolve::resolve(&file);
        if problems.is_empty() {
            problems = overrides::check_schedules(&file, &base);
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        Ok(Policy { file: Arc::new(file), base: Arc::new(base) })
    }

    /// `env:NAME` reads a variable, for a container that has nowhere to mount a file from.
    pub fn load(path: &Path) -> Result<Policy, PolicyError> {
        if let Some(variable) = path.to_str().and_then(|path| path.strip_prefix("env:")) {
            // The error would show a value that is not Unicode, secrets and all.
            let unset = |_| PolicyError::of_file(path, "the variable is not set, or is not UTF-8");
            return Policy::parse(
                &std::env::var(variable).map_err(unset)?,
                &path.display().to_string(),
            );
        }
        let mut text = String::new();
        let read = File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        match read {
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => {
                Err(PolicyError::of_file(path, "a policy may be 1 MiB at most"))
            }
            Ok(_) => Policy::parse(&text, &path.display().to_string()),
            Err(error) => Err(PolicyError::of_file(
                path,
                format!("cannot read it as a UTF-8 policy file: {error}"),
            )),
        }
    }

    /// One file, or every `.toml` file of a folder.
    pub fn load_all(path: &Path) -> Result<Vec<Policy>, PolicyError> {
        if !path.is_dir() {
            return Ok(vec![Policy::load(path)?]);
        }
        let mut policies: Vec<(PathBuf, Policy)> = Vec::new();
        for file in policy_files(path).map_err(|error| PolicyError::of_file(path, error))? {
            let policy = Policy::load(&file)?;
            if let Some((other, clash)) =
                policies.iter().find_map(|(at, other)| Some((at, policy.clash_with(other)?)))
            {
                return Err(PolicyError::of_file(
                    &file,
                    format!("{clash} is also in {}; keep it in one", other.display()),
                ));
            }
            policies.push((file, policy));
        }
        if policies.is_empty() {
            return Err(PolicyError::of_file(path, "the folder has no .toml file"));
        }
        Ok(policies.into_iter().map(|(_, policy)| policy).collect())
    }

    /// The settings of the file alone, with no schedule or override on top.
    pub fn base(&self) -> &Arc<Settings> {
        &self.base
    }

    /// The file as written, with what it left unset.
    pub fn file(&self) -> &Layer {
        &self.file
    }

    pub fn into_dry_run(mut self) -> Policy {
        Arc::make_mut(&mut self.file).dry_run = Some(true);
        Arc::make_mut(&mut self.base).dry_run = true;
        self
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> serde_json::Value {
        layer::schema()
    }

    /// Two policies may share neither a name nor a group of machines.
    fn clash_with(&self, other: &Policy) -> Option<String> {
        let (ours, theirs) = (&self.base, &other.base);
        if ours.name == theirs.name {
            return Some(format!("the name `{}`", ours.name));
        }
        let place = |of: &Settings| {
            let PlatformSettings {
                kind,
                project,
                location,
                subscription_id,
                resource_group,
                account_id,
                ..
            } = of.platform.clone();
            (
                kind,
                [project, location, subscription_id, resource_group, account_id],
                of.cluster().to_owned(),
            )
        };
        if ours.platform.kind == PlatformKind::Ocean {
            return (place(ours) == place(theirs))
                .then(|| format!("the Ocean cluster `{}`", ours.cluster()));
        }
        if [PlatformKind::Gke, PlatformKind::Aks].contains(&ours.platform.kind) {
            let shared = ours.pools.iter().find(|pool| theirs.pool(&pool.name).is_some())?;
            return (place(ours) == place(theirs)).then(|| format!("the pool `{}`", shared.name));
        }
        let shared = ours.pools.iter().find(|pool| {
            // A node group's name is its cluster's to give.
            (!pool.is_node_group || ours.cluster() == theirs.cluster())
                && theirs.pools.iter().any(|it| it.auto_scaling_group == pool.auto_scaling_group)
        })?;
        let kind = if shared.is_node_group { "node" } else { "Auto Scaling" };
        (ours.platform.kind.has_auto_scaling_groups() && ours.platform == theirs.platform)
            .then(|| format!("the {kind} group `{}`", shared.auto_scaling_group))
    }
}

fn policy_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors and ConfigMap mounts leave hidden files beside the real ones.
        if name.ends_with(".toml") && !name.starts_with('.') {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
