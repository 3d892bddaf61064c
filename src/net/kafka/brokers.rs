//! Turns the `[kafka]` table and the files that it names into the configuration of a client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use tokio::runtime::Handle;

use super::context::Context;
use super::oidc::Oidc;
use super::token::TokenSource;
use crate::policy::{Kafka, Settings, read_secret, unreadable};

/// These settings name a file that a client reads as it is created.
const LOCATIONS: [&str; 6] = [
    "https.ca.location",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];
/// librdkafka has two names for this setting.
const MECHANISM: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];

/// A cluster's brokers, and what it takes to sign in to them from any thread.
#[derive(Clone)]
pub struct Brokers {
    pub kafka: Kafka,
    settings: Arc<Settings>,
    runtime: Handle,
}

impl Brokers {
    /// This must be called within the async runtime, on which tokens will be fetched.
    pub fn new(settings: &Arc<Settings>, kafka: &Kafka) -> Brokers {
        Brokers { kafka: kafka.clone(), settings: settings.clone(), runtime: Handle::current() }
    }

    /// Lists the files whose contents a client holds.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let locations = LOCATIONS.iter().filter_map(|&key| self.kafka.settings.get(key));
        let files = locations.map(|path| PathBuf::from(path.expose()));
        let files = files.chain(self.kafka.setting_files.values().cloned());
        #[cfg(feature = "aws")]
        let files =
            files.chain(crate::aws::credential_files().into_iter().filter(|_| self.kafka.msk_iam));
        files.collect()
    }

    /// The policy's settings override `defaults`, and `fixed` overrides both.
    pub(super) fn configure(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<(ClientConfig, Context), String> {
        let (mut config, mut secrets) = (ClientConfig::new(), Vec::new());
        config.set("bootstrap.servers", &self.kafka.brokers).set("client.id", "headroomd");
        config.set("log.thread.name", "false").set_log_level(RDKafkaLogLevel::Info);
        for &(key, value) in defaults {
            config.set(key, value);
        }
        for (key, value) in &self.kafka.settings {
            config.set(key, value.expose());
            secrets.extend(is_secret(key).then(|| value.expose().to_owned()));
        }
        for (key, path) in &self.kafka.setting_files {
            if LOCATIONS.contains(&key.as_str()) && holds_pem(path) {
                return Err(format!("`{key}` names a file itself, so move it to `settings`"));
            }
            let value = read_secret(path).map_err(|cause| format!("`{key}`: {cause}"))?;
            config.set(key, &value);
            secrets.push(value);
        }
        for &(key, value) in fixed {
            config.set(key, value);
        }
        check_locations(&config)?;
        let tokens = self.token_source(&mut config)?;
        Ok((config, Context::new(secrets, tokens, self.runtime.clone())))
    }

    /// Finds where tokens come from, if anywhere, and adds the settings that tokens imply.
    fn token_source(&self, config: &mut ClientConfig) -> Result<Option<TokenSource>, String> {
        let mechanism = MECHANISM.iter().find_map(|key| config.get(key)).map(str::to_uppercase);
        let source = match (Oidc::take_from(config)?, self.kafka.msk_iam) {
            _ if mechanism.as_deref() == Some("AWS_MSK_IAM") => {
                let fix = "remove `sasl.mechanism`, and set `msk_iam = true`";
                return Err(format!("AWS_MSK_IAM is for Java clients; {fix}"));
            }
            (Some(_), true) => return Err("both OIDC and `msk_iam` are set; keep one".to_owned()),
            (Some(oidc), false) => TokenSource::Oidc(Box::new(oidc)),
            (None, true) => TokenSource::MskIam(self.settings.clone()),
            (None, false) => return Ok(None),
        };
        if mechanism.is_some_and(|mechanism| mechanism != "OAUTHBEARER") {
            return Err("OIDC and `msk_iam` use OAUTHBEARER; remove `sasl.mechanism`".to_owned());
        }
        for key in MECHANISM {
            config.set(key, "OAUTHBEARER");
        }
        if config.get("security.protocol").is_none() {
            config.set("security.protocol", "SASL_SSL");
        }
        Ok(Some(source))
    }
}

/// OpenSSL's own error for a missing file is obscure, and quotes a key that was pasted as the path.
fn check_locations(config: &ClientConfig) -> Result<(), String> {
    for key in LOCATIONS {
        // With `probe`, librdkafka looks for the system's certificates.
        let Some(path) = config.get(key).filter(|path| !["", "probe"].contains(path)) else {
            continue;
        };
        if let Err(error) = std::fs::metadata(path) {
            return Err(format!("`{key}`: {}", unreadable(Path::new(path), &error)));
        }
    }
    Ok(())
}

fn holds_pem(path: &Path) -> bool {
    read_secret(path).is_ok_and(|text| text.contains("-----BEGIN"))
}

fn is_secret(key: &str) -> bool {
    // These values are also ordinary words of librdkafka's messages.
    let is_plain = MECHANISM.contains(&key) || key.ends_with(".method") || key.ends_with(".scope");
    (key.starts_with("sasl.") && !is_plain)
        || ["password", "secret", "key.pem"].iter().any(|word| key.contains(word))
}
