//! Policies from a file, a variable or a folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{PlatformKind, PlatformSettings, Policy, PolicyError, Settings};

const MAX_FILE_BYTES: u64 = 1 << 20;

impl Policy {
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
