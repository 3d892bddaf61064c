//! Flags that several commands share.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpListener;

use super::Failure;
use crate::daemon::{Listener, Tls, Tokens};
use crate::model::{Clock, Time};
use crate::policy::{Rotating, read_secret};
use crate::store::Location;
use crate::text;

const MIN_TOKEN_LENGTH: usize = 16;
const TOKEN_VARIABLE: &str = "HEADROOMD_TOKEN";

#[derive(clap::Args)]
pub(super) struct StateFlag {
    /// Where the daemon keeps its state: an SQLite file or a postgres:// URL [default: state.db in
    /// $STATE_DIRECTORY, else in the user's state folder]
    #[arg(long, env = "HEADROOMD_STATE", value_name = "FILE|URL", hide_env_values = true)]
    state: Option<String>,
}

impl StateFlag {
    pub fn location(&self) -> Result<Location, Failure> {
        let Some(state) = &self.state else {
            // systemd joins several folders with colons.
            let folders = std::env::var_os("STATE_DIRECTORY");
            let of_service = folders.and_then(|folders| std::env::split_paths(&folders).next());
            let of_user =
                || Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("headroomd"));
            let file = of_service.or_else(of_user).map(|dir| Location::File(dir.join("state.db")));
            let homeless = "there is no home folder to keep state in; pass --state FILE";
            return file.ok_or_else(|| Failure::bad_input(homeless));
        };
        // This is not left to clap, whose errors would quote a password in the URL.
        state.parse().map_err(|problem| Failure::bad_input(format!("--state: {problem}")))
    }
}

#[derive(clap::Args)]
pub(super) struct Token {
    /// Read the API token from this file. Alternatively, put the token itself in HEADROOMD_TOKEN
    #[arg(long, global = true, env = "HEADROOMD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl Token {
    pub fn read(&self) -> Result<Option<SecretString>, Failure> {
        read_token(self.token_file.as_ref(), TOKEN_VARIABLE).map_err(Failure::BadInput)
    }
}

fn read_token(file: Option<&PathBuf>, variable: &str) -> Result<Option<SecretString>, String> {
    let unread = |cause| format!("the token: {cause}");
    let text = file.map(|path| read_secret(path)).transpose().map_err(unread)?;
    let Some(text) = text.or_else(|| std::env::var(variable).ok().filter(|text| !text.is_empty()))
    else {
        return Ok(None);
    };
    let text = text::from_utf8(text.as_bytes()).unwrap_or_default();
    let token = text.trim();
    if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let place = file.map_or(variable.to_owned(), |path| path.display().to_string());
        return Err(format!(
            "{place}: the token must be {MIN_TOKEN_LENGTH} or more ASCII characters with no spaces; `openssl rand -hex 32` makes one"
        ));
    }
    Ok(Some(token.into()))
}

#[derive(clap::Args)]
pub(super) struct Listen {
    /// Serve the API, the status page and the metrics here. Any address but loopback needs a token
    #[arg(long, env = "HEADROOMD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9620", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    token: Token,
    /// Read a second, read-only token from this file. Alternatively, put it in HEADROOMD_READ_TOKEN
    #[arg(long, env = "HEADROOMD_READ_TOKEN_FILE", value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain, in PEM
    #[arg(long, env = "HEADROOMD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert, in PEM
    #[arg(long, env = "HEADROOMD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The most requests per second that the API accepts
    #[arg(long, env = "HEADROOMD_RATE_LIMIT", value_name = "N", default_value = "5000")]
    rate_limit: NonZeroU32,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let first = text.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    first.ok_or_else(|| "write a host and a port, like 127.0.0.1:9620 or 0.0.0.0:9620".to_owned())
}

impl Listen {
    pub async fn bind(&self) -> Result<Listener, Failure> {
        let (address, tokens) = (self.listen, self.tokens().map_err(Failure::BadInput)?);
        if tokens.is_none() && !address.ip().is_loopback() {
            return Err(Failure::bad_input(format!(
                "--listen {address} is open to other hosts, so it needs a token: pass --token-file FILE or set HEADROOMD_TOKEN"
            )));
        }
        let files = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = files.map(|(certificate, key)| Tls::new(certificate, key)).transpose();
        let tls = tls.map_err(Failure::BadInput)?;
        let socket = TcpListener::bind(address).await.map_err(|error| {
            Failure::failed(format!("cannot listen on {address}: {error}; pass another --listen"))
        })?;
        Ok(Listener { socket, tls, tokens, rate_limit: self.rate_limit })
    }

    fn tokens(&self) -> Result<Option<Rotating<Tokens>>, String> {
        let (full, read_only) = (self.token.token_file.clone(), self.read_token_file.clone());
        let read_only_token = |file: Option<&PathBuf>| read_token(file, "HEADROOMD_READ_TOKEN");
        if full.is_none() && read_token(None, TOKEN_VARIABLE)?.is_none() {
            return match read_only_token(read_only.as_ref())? {
                None => Ok(None),
                Some(_) => Err("a read-only token needs the other too: pass --token-file FILE or set HEADROOMD_TOKEN".to_owned()),
            };
        }
        let files = full.iter().chain(&read_only).cloned().collect();
        let read = move || {
            let full = read_token(full.as_ref(), TOKEN_VARIABLE)?.ok_or("there is no token")?;
            let read_only = read_only_token(read_only.as_ref())?;
            if read_only.as_ref().is_some_and(|it| it.expose_secret() == full.expose_secret()) {
                return Err("the read-only token must differ from the other".to_owned());
            }
            Ok(Tokens { full, read_only })
        };
        Rotating::new("API token", files, read).map(Some)
    }
}

/// Hidden flags with which tests start the daemon's clock at a chosen time and speed it up.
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
        Clock::accelerated(self.clock_start, self.clock_anchor, self.clock_speed.into())
    }
}
