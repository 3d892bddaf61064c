//! How a command ends badly.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::daemon::StartError;
use crate::platform::PlatformError;
use crate::policy::PolicyError;
use crate::store::StoreError;

#[derive(Debug)]
pub(super) enum Failure {
    /// The user must change something. Exit status 2.
    BadInput(String),
    /// Exit status 1.
    Failed(String),
    /// Whoever read the output has had enough, as `head` does.
    OutputClosed,
}

impl Failure {
    pub fn bad_input(cause: impl Display) -> Failure {
        Failure::BadInput(cause.to_string())
    }

    pub fn failed(cause: impl Display) -> Failure {
        Failure::Failed(cause.to_string())
    }

    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Failure::BadInput(message) => (2, message),
            Failure::Failed(message) => (1, message),
            Failure::OutputClosed => return ExitCode::SUCCESS,
        };
        for line in message.lines() {
            _ = writeln!(io::stderr(), "error: {}", super::output::printable(line));
        }
        ExitCode::from(status)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Failure::OutputClosed
        } else {
            Failure::failed(error)
        }
    }
}

impl From<PolicyError> for Failure {
    fn from(error: PolicyError) -> Failure {
        Failure::bad_input(error)
    }
}

impl From<PlatformError> for Failure {
    fn from(error: PlatformError) -> Failure {
        Failure::failed(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Failure {
        Failure::failed(error)
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Failure {
        match error {
            StartError::Policy(message) => Failure::BadInput(message),
            other => Failure::failed(other),
        }
    }
}
