//! What a group's scaling activities tell: why launches fail, and who last raised its size.

use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode};

use crate::model::{LaunchError, Time};

const ANY_REQUEST: &str = " a user request ";
const UPDATE_REQUEST: &str = " a user request update of ";
const NO_CAPACITY: [&str; 5] = [
    "do not have sufficient",
    "insufficientinstancecapacity",
    "no spot capacity",
    "spot request price",
    "unfulfillablecapacity",
];
const QUOTA: [&str; 5] = [
    "are already running",
    "vcpu limit",
    "max spot instance count",
    "maxspotinstancecountexceeded",
    "limitexceeded",
];

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Set while the group is short of instances and its last launch since then failed.
    pub error: Option<LaunchError>,
    /// By the wall clock.
    pub raised_at: Option<Time>,
    /// The same for UpdateAutoScalingGroup alone, which the console and Terraform call.
    pub raised_by_update_at: Option<Time>,
    /// The newest launch as of the last time that the group had all its instances. Its failure
    /// says nothing about a later request.
    settled: Option<String>,
}

impl History {
    /// `activities` are newest first.
    pub fn update(&mut self, activities: &[Activity], is_short: bool) {
        let last_raise = |request| {
            let causes = activities.iter().filter_map(Activity::cause);
            causes.flat_map(|cause| raises_by(request, cause)).max()
        };
        self.raised_at = last_raise(ANY_REQUEST).max(self.raised_at);
        self.raised_by_update_at = last_raise(UPDATE_REQUEST).max(self.raised_by_update_at);
        let launch = activities.iter().find(|activity| {
            activity.description().is_some_and(|text| text.starts_with("Launching"))
        });
        if !is_short {
            self.settled = launch.and_then(|launch| launch.activity_id.clone());
        }
        self.error = launch.filter(|launch| launch.activity_id != self.settled).and_then(failure);
    }
}

fn failure(launch: &Activity) -> Option<LaunchError> {
    let message = launch.status_message().unwrap_or_default().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match launch.status_code()? {
        ScalingActivityStatusCode::Failed | ScalingActivityStatusCode::Cancelled
            if says(&NO_CAPACITY) =>
        {
            Some(LaunchError::NoCapacity)
        }
        ScalingActivityStatusCode::Failed if says(&QUOTA) => Some(LaunchError::Quota),
        ScalingActivityStatusCode::Failed => Some(LaunchError::Other),
        _ => None,
    }
}

/// A cause is a run of sentences such as "At TIME a user request ... from 1 to 3."
fn raises_by(request: &str, cause: &str) -> impl Iterator<Item = Time> {
    cause.split("At ").filter_map(move |sentence| {
        let (time, deed) = sentence.split_once(request)?;
        let (_, change) = deed.split_once("changing the desired capacity from ")?;
        let (from, to) = change.split_once(" to ")?;
        let to = to.split(|c: char| !c.is_ascii_digit()).next()?;
        // A size that only follows a raised minimum is told by the minimum, which may be ours.
        let is_dragged = deed.contains(&format!("min: {to},"));
        (to.parse::<u32>().ok()? > from.parse().ok()? && !is_dragged).then(|| time.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed_launch(id: &str, message: &str) -> Activity {
        Activity::builder()
            .activity_id(id)
            .description("Launching a new EC2 instance.  Status Reason: ...")
            .status_code(ScalingActivityStatusCode::Failed)
            .status_message(message)
            .build()
    }

    #[test]
    fn failures_are_told_apart_by_their_message() {
        for (message, expected) in [
            ("We currently do not have sufficient m5.large capacity", LaunchError::NoCapacity),
            ("There is no Spot capacity available that matches", LaunchError::NoCapacity),
            ("Your Spot request price of 0.01 is lower than", LaunchError::NoCapacity),
            ("20 instance(s) are already running", LaunchError::Quota),
            ("more vCPU capacity than your current vCPU limit of 32", LaunchError::Quota),
            ("The security group 'sg-1' does not exist", LaunchError::Other),
        ] {
            assert_eq!(failure(&failed_launch("1", message)), Some(expected), "{message}");
        }
    }

    #[test]
    fn a_failure_of_a_withdrawn_request_does_not_count_against_the_next() {
        let mut history = History::default();
        let mut error_after = |id: &str, is_short: bool| {
            history.update(&[failed_launch(id, "no Spot capacity available")], is_short);
            history.error
        };
        assert_eq!(error_after("first", true), Some(LaunchError::NoCapacity));
        assert_eq!(error_after("first", false), None);
        assert_eq!(error_after("first", true), None);
        assert_eq!(error_after("second", true), Some(LaunchError::NoCapacity));
    }

    #[test]
    fn only_a_request_that_raises_the_size_counts_as_one() {
        let raises = |deed: &str| {
            let cause = format!(
                "At 2026-03-02T09:00:00Z {deed}.  At 2026-03-02T09:00:09Z an instance was started, \
                 increasing the capacity from 2 to 10."
            );
            raises_by(ANY_REQUEST, &cause).map(|time| time.to_string()).collect::<Vec<_>>()
        };
        let up = "changing the desired capacity from 2 to 10";
        for deed in [
            format!("a user request explicitly set group desired capacity {up}"),
            format!(
                "a user request update of AutoScalingGroup constraints to min: 0, max: 10, desired: 10 {up}"
            ),
        ] {
            assert_eq!(raises(&deed), ["2026-03-02T09:00:00Z"]);
        }
        let dragged = "update of AutoScalingGroup constraints to min: 10, max: 20, desired: 10";
        assert!(raises(&format!("a user request {dragged} {up}")).is_empty());
        assert!(
            raises(&format!("a monitor alarm High in state ALARM triggered policy Up {up}"))
                .is_empty()
        );
        assert!(raises("a user request explicitly set group desired capacity changing the desired capacity from 10 to 2").is_empty());
    }
}
