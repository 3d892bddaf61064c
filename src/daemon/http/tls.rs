//! Loads the API's TLS certificate, and rereads its files so that a renewal needs no restart.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::policy::{Rotating, unreadable};

pub struct Tls(Rotating<ServerConfig>);

impl Tls {
    pub fn new(certificate: PathBuf, key: PathBuf) -> Result<Tls, String> {
        let files = vec![certificate.clone(), key.clone()];
        Rotating::new("certificate", files, move || read(&certificate, &key)).map(Tls)
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.current().into()
    }
}

fn read(certificate: &Path, key: &Path) -> Result<ServerConfig, String> {
    let at = |path: &Path, problem: &dyn Display| format!("{}: {problem}", path.display());
    let pem = |flag: &str, path: &Path| {
        read_pem(path).map_err(|error| format!("{flag}: {}", unreadable(path, &error)))
    };
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem("--tls-cert", certificate)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| at(certificate, &"this holds no certificate in PEM"))?;
    // The parser's error is discarded, because it may quote the private key.
    let secret = PrivateKeyDer::from_pem_slice(pem("--tls-key", key)?.as_bytes())
        .map_err(|_| at(key, &"this holds no unencrypted private key in PEM"))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret));
    let mismatch = |error| format!("it cannot be used with {}: {error}", certificate.display());
    config.map_err(|error| at(key, &mismatch(error)))
}

/// Reads a UTF-8 PEM file and tidies its lines. The parser silently skips a block whose `BEGIN` line
/// follows an indent or a byte-order mark, as can happen in a chain that was pasted or joined from files.
pub fn read_pem(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?)
        .split(['\r', '\n', '\u{feff}'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_certificate_of_a_chain_is_lost_to_the_way_it_was_saved() {
        let one = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";
        let marked = format!("\u{feff}{}", one.replace('\n', "\r\n"));
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [marked.repeat(2), one.repeat(2).replace('\n', " \n\n  ")] {
            fs::write(&file, saved).unwrap();
            let text = read_pem(file.path()).unwrap();
            let chain = CertificateDer::pem_slice_iter(text.as_bytes());
            assert_eq!(chain.map(|one| one.unwrap().to_vec()).collect::<Vec<_>>(), [[1, 2, 3]; 2]);
        }
    }
}
