//! `headroomd pause` and `headroomd resume`

use super::Failure;
use super::client::Remote;
use crate::model::Span;
use crate::source::Order;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Resume by itself after this long, like 2h
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<Span>,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    args.remote.connect()?.order(Order::Pause { lasts: args.lasts })
}

pub(super) fn resume(remote: &Remote) -> Result<(), Failure> {
    remote.connect()?.order(Order::Resume {})
}
