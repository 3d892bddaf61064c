//! Flags that several commands share.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use secrecy::SecretString;
use tokio::net::TcpListener;
use tracing_subscriber::EnvFilter;

use super::Failure;
use crate::model::{Clock, Time};

const SHORTEST_TOKEN: usize = 16;

#[derive(clap::Args)]
pub(super) struct StateFile {
    /// The state file [default: state.db in $STATE_DIRECTORY, else in the user's state folder]
    #[arg(long, env = "HEADROOMD_STATE", value_name = "FILE", hide_env_values = true)]
    state: Option<String>,
}

impl StateFile {
    pub fn path(&self) -> Result<PathBuf, Failure> {
        let Some(state) = &self.state else {
            // systemd joins several folders with colons.
            let of_service = std::env::var_os("STATE_DIRECTORY")
                .and_then(|folders| std::env::split_paths(&folders).next());
            let folder = of_service.or_else(|| {
                Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("headroomd"))
            });
            return folder.map(|folder| folder.join("state.db")).ok_or_else(|| {
                Failure::bad_input("there is no home folder to keep state in; pass --state FILE")
            });
        };
        match state.split_once("://") {
            None => Ok(state.into()),
            Some(("sqlite" | "file", path)) => Ok(path.into()),
            Some((scheme, _)) => Err(Failure::bad_input(format!(
                "--state: {scheme}:// is not supported; give the path of an SQLite file"
            ))),
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Token {
    /// A file that holds the API's token. The variable HEADROOMD_TOKEN may hold it instead
    #[arg(long, global = true, env = "HEADROOMD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Token {
    pub fn read(&self) -> Result<Option<SecretString>, Failure> {
        let from_file = |path: &PathBuf| {
            std::fs::read_to_string(path).map_err(|error| {
                Failure::bad_input(format!("{}: cannot read the token: {error}", path.display()))
            })
        };
        let text = self.token_file.as_ref().map(from_file).transpose()?;
        let Some(text) =
            text.or_else(|| std::env::var("HEADROOMD_TOKEN").ok().filter(|text| !text.is_empty()))
        else {
            return Ok(None);
        };
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Failure::bad_input(format!(
                "the token must be {SHORTEST_TOKEN} or more ASCII characters with no spaces; `openssl rand -hex 32` makes one"
            )));
        }
        Ok(Some(token.into()))
    }
}

#[derive(clap::Args)]
pub(super) struct Listen {
    /// Where to serve the API and the metrics. Any address but loopback needs a token
    #[arg(long, env = "HEADROOMD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9620", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    token: Token,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or_else(|| "write a host and a port, like 127.0.0.1:9620 or 0.0.0.0:9620".to_owned())
}

impl Listen {
    pub async fn bind(&self) -> Result<(TcpListener, Option<SecretString>), Failure> {
        let (address, token) = (self.listen, self.token.read()?);
        if token.is_none() && !address.ip().is_loopback() {
            return Err(Failure::bad_input(format!(
                "--listen {address} is open to other hosts, so it needs a token: pass --token-file FILE or set HEADROOMD_TOKEN"
            )));
        }
        let listener = TcpListener::bind(address).await;
        Ok((
            listener.map_err(|error| {
                Failure::failed(format!(
                    "cannot listen on {address}: {error}; pass another --listen"
                ))
            })?,
            token,
        ))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

/// Logs go to standard error. Libraries stay at `error`, since below that some print credentials.
pub(super) fn start_logging(format: LogFormat, level: LogLevel) {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("error,headroomd={level}")))
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// For tests, which start the daemon at a date and hurry it.
#[derive(clap::Args)]
pub(super) struct TestClock {
    #[arg(long, hide = true, env = "HEADROOMD_CLOCK_START")]
    clock_start: Option<Time>,
    #[arg(long, hide = true, env = "HEADROOMD_CLOCK_ANCHOR")]
    clock_anchor: Option<Time>,
    #[arg(long, hide = true, env = "HEADROOMD_CLOCK_SPEED", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    clock_speed: u32,
}

impl TestClock {
    pub fn clock(&self) -> Clock {
        Clock::hurried(self.clock_start, self.clock_anchor, self.clock_speed.into())
    }
}
