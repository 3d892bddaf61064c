//! What every HTTP client here has in common.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, redirect};

pub fn client(timeout: Duration) -> Result<Client, String> {
    let client = Client::builder()
        .user_agent(concat!("headroomd/", env!("CARGO_PKG_VERSION")))
        // A redirected POST becomes a GET, which would pass for a delivery.
        .redirect(redirect::Policy::none())
        .timeout(timeout);
    client.build().map_err(describe)
}

/// With its causes, and without the address, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
