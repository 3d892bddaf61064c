//! Policies from a file, a variable or a folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;

use super::{PlatformKind, PlatformSettings, Policy, PolicyError, Pool, Settings};

const MAX_FILE_BYTES: u64 = 1 << 20;

impl Policy {
    /// A folder will do if it has only one, since a service's `HEADROOMD_CONFIG` names a folder.
    pub fn load(path: &Path) -> Result<Policy, PolicyError> {
        if !path.is_dir() {
            return Policy::load_file(path);
        }
        match &policy_files(path)?[..] {
            [only] => Policy::load_file(only),
            several => {
                let count = several.len();
                let problem = format!(
                    "the folder has {count} policies, and this takes one; give --config its file"
                );
                Err(PolicyError::of_file(path, problem))
            }
        }
    }

    /// `env:NAME` reads a variable, for a container that has nowhere to mount a file from.
    fn load_file(path: &Path) -> Result<Policy, PolicyError> {
        if let Some(variable) = path.to_str().and_then(|path| path.strip_prefix("env:")) {
            // The error would show a value that is not Unicode, secrets and all.
            let unset = |_| PolicyError::of_file(path, "the variable is not set, or is not UTF-8");
            return Policy::parse(
                &std::env::var(variable).map_err(unset)?,
                &path.display().to_string(),
            );
        }
        let mut text = String::new();
        let read = File::open(path).and_then(|file| {
            DecodeReaderBytes::new(file).take(MAX_FILE_BYTES + 1).read_to_string(&mut text)
        });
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
    pub fn load_all(path: &Path, as_dry_runs: bool) -> Result<Vec<Policy>, PolicyError> {
        let load = |file: &Path| {
            Policy::load_file(file).map(|it| if as_dry_runs { it.into_dry_run() } else { it })
        };
        if !path.is_dir() {
            return Ok(vec![load(path)?]);
        }
        let mut policies: Vec<(PathBuf, Policy)> = Vec::new();
        for file in policy_files(path)? {
            let policy = load(&file)?;
            if let Some((other, shared)) = policies
                .iter()
                .find_map(|(at, other)| Some((at, clash(&policy.base, &other.base)?)))
            {
                return Err(PolicyError::of_file(
                    &file,
                    format!("{shared} is also in {}; keep it in one", other.display()),
                ));
            }
            policies.push((file, policy));
        }

        Ok(policies.into_iter().map(|(_, policy)| policy).collect())
    }
}

/// Two policies may not share a name, nor both write to one group of machines.
fn clash(ours: &Settings, theirs: &Settings) -> Option<String> {
    if ours.name == theirs.name {
        return Some(format!("the name `{}`", ours.name));
    }
    if ours.dry_run || theirs.dry_run {
        return None;
    }
    let kind = ours.platform.kind;
    let same_place = place(&ours.platform) == place(&theirs.platform);
    let same_cluster =
        same_place && kind == theirs.platform.kind && ours.cluster() == theirs.cluster();
    match kind {
        PlatformKind::Ocean if same_cluster => {
            Some(format!("the Ocean cluster `{}`", ours.cluster()))
        }
        PlatformKind::Gke | PlatformKind::Aks if same_cluster => {
            let shared = ours.pools.iter().find(|pool| theirs.pool(&pool.name).is_some())?;
            Some(format!("the pool `{}`", shared.name))
        }
        PlatformKind::Ecs | PlatformKind::Eks
            if same_place && theirs.platform.kind.has_auto_scaling_groups() =>
        {
            // An Auto Scaling group's name is its account's to give, and a node group's is its cluster's.
            let mut pools = ours.pools.iter().filter(|pool| same_cluster || !pool.is_node_group);
            let shared =
                pools.find(|pool| theirs.pools.iter().any(|it| group(it) == group(pool)))?;
            let kind = if shared.is_node_group { "node" } else { "Auto Scaling" };
            Some(format!("the {kind} group `{}`", shared.auto_scaling_group))
        }
        _ => None,
    }
}

fn group(pool: &Pool) -> (bool, &str) {
    (pool.is_node_group, &pool.auto_scaling_group)
}

/// The keys that say in which account and region the machines are.
fn place(of: &PlatformSettings) -> Vec<&Option<String>> {
    if of.kind.has_auto_scaling_groups() {
        vec![&of.region, &of.profile, &of.role_arn, &of.endpoint]
    } else {
        vec![&of.project, &of.location, &of.subscription_id, &of.resource_group, &of.account_id]
    }
}

fn policy_files(folder: &Path) -> Result<Vec<PathBuf>, PolicyError> {
    let unread = |error| PolicyError::of_file(folder, error);
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(unread)? {
        let entry = entry.map_err(unread)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors and ConfigMap mounts leave hidden files beside the real ones.
        if name.ends_with(".toml") && !name.starts_with('.') {
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        return Err(PolicyError::of_file(folder, "the folder has no .toml file"));
    }
    files.sort();
    Ok(files)
}
