//! `headroomd release` restores what headroomd changed in a cluster that no daemon runs.

use std::path::PathBuf;

use serde_json::json;

use super::files::PolicyFiles;
use super::options::{StateFlag, TestClock};
use super::{Failure, output, rehearse};
use crate::control::Released;
use crate::daemon::{ReleaseError, Releaser};
use crate::model::counted;
use crate::platform;
use crate::policy::Policy;
use crate::store::{Store, StoreError};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cluster's policy file, or env:NAME to read the policy from that environment variable
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    state: StateFlag,
    /// Open no state, and go by the marks alone. It is then no error if there is nothing to restore
    #[arg(long, env = "HEADROOMD_NO_STATE")]
    no_state: bool,
    /// Say what would be restored, and change nothing
    #[arg(long, env = "HEADROOMD_DRY_RUN")]
    dry_run: bool,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
    #[command(flatten)]
    clock: TestClock,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let (runtime, policy) = (super::runtime()?, Policy::load(&args.config, platform::kinds())?);
    // No daemon has been live since an unfinished rehearsal began, so nothing else needs a release.
    let rehearsed = if args.no_state {
        None
    } else {
        let (state, clock) = (args.state.location()?, args.clock.clock());
        runtime.block_on(rehearse::finish(&state, &policy, clock, args.dry_run))?
    };
    let leaves_some = rehearsed.as_ref().is_some_and(|it| !it.notes.is_empty());
    let released = rehearsed.map_or_else(|| runtime.block_on(release(args, &policy)), Ok)?;
    let Released { entries, notes, .. } = &released;
    if args.json {
        output::json(&json!({"dry_run": args.dry_run, "actions": entries, "notes": notes}))?;
    } else {
        entries.iter().try_for_each(|entry| output::line(entry.sentence()))?;
        if entries.is_empty() && !leaves_some {
            output::line("Nothing is left to restore.")?;
        }
        notes.iter().try_for_each(output::line)?;
    }
    match released.failures().count() {
        0 => Ok(()),
        failed => Err(Failure::failed(format!(
            "{} failed; run release again once the cause is mended",
            counted(failed as u64, "write")
        ))),
    }
}

async fn release(args: &Args, policy: &Policy) -> Result<Released, Failure> {
    let clock = args.clock.clock();
    let releaser = Releaser {
        clusters: &PolicyFiles::new(&args.config, args.dry_run, clock),
        clock,
        dry_run: args.dry_run,
        running: Default::default(),
        report_wait: |message| eprintln!("{message}"),
    };
    if args.no_state {
        return match releaser.cluster(policy, None).await {
            Err(ReleaseError::NothingWritten(_)) => Ok(Released::default()),
            released => released.map_err(Failure::failed),
        };
    }
    let state = args.state.location()?;
    let opened = if args.dry_run {
        Store::open_to_read(&state).await
    } else {
        Store::open_existing(&state).await
    };
    let released = match opened {
        Ok(store) if args.dry_run => releaser.cluster(policy, Some(&store)).await,
        Ok(store) => {
            let work = |store: Store| async move { releaser.cluster(policy, Some(&store)).await };
            let released = store.with_exclusive_access(&policy.base().name, work).await;
            store.close().await;
            released
        }
        Err(missing @ StoreError::Missing(_)) => match releaser.cluster(policy, None).await {
            Err(ReleaseError::NothingWritten(_)) => Err(missing.into()),
            Ok(mut released) => {
                released.notes.push(format!("There is no state at {state}, so this went by our marks. Stop any daemon that still runs the cluster."));
                Ok(released)
            }
            failed => failed,
        },
        // The usual advice to use another state would release a cluster that a daemon still scales.
        Err(StoreError::InUse(state)) => {
            let advice = "stop the daemon, and then run release again";
            return Err(Failure::failed(format!(
                "{state}: another headroomd is using this state; {advice}"
            )));
        }
        Err(error) => Err(error.into()),
    };
    released.map_err(|error| match error {
        ReleaseError::Store(error) => error.into(),
        ReleaseError::Platform(error) => error.into(),
        ReleaseError::NothingWritten(_) | ReleaseError::ScaledBy(_) => {
            Failure::failed(format!("{state}: {error}"))
        }
    })
}
