//! Who may use the API, and its limits.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{POLICY, hurried, status};
use crate::rig::{Daemon, Home};

const TOKEN: &str = "0123456789abcdef0123";

/// The status of a request that is written out by hand, as no client would let a test do.
fn raw(daemon: &Daemon, request: &str, headers: &[&str], body: &str) -> u16 {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    let unless_given = |name: &str, value: String| {
        (!headers.iter().any(|header| header.starts_with(name))).then(|| format!("{name}: {value}"))
    };
    let defaults = [
        unless_given("Host", daemon.address.clone()),
        unless_given("Content-Length", body.len().to_string()),
    ];
    let lines: Vec<String> = headers
        .iter()
        .map(|header| header.to_string())
        .chain(defaults.into_iter().flatten())
        .collect();
    write!(stream, "{request} HTTP/1.1\r\n{}\r\n\r\n{body}", lines.join("\r\n")).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    std::str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

#[test]
fn an_address_that_other_hosts_can_reach_needs_a_token() {
    let home = Home::with_policy(POLICY);
    assert!(home.run(&["run", "--listen=0.0.0.0:0"]).exits(2).contains("needs a token"));
    home.write("token", "short\n");
    assert!(
        home.run(&["run", "--listen=0.0.0.0:0", "--token-file=token"])
            .exits(2)
            .contains("16 or more")
    );
}

#[test]
fn with_a_token_every_route_but_the_probes_and_metrics_needs_it() {
    let home = Home::with_policy(POLICY);
    let token_file = home.write("token", &format!("{TOKEN}\r\n"));
    let daemon = home.start(&hurried(), &["--token-file=token"]).once_ready();
    let (right, wrong) =
        (format!("Authorization: Bearer {TOKEN}"), format!("Authorization: Bearer {TOKEN}x"));
    for route in [
        "GET /",
        "GET /v1/openapi.json",
        "GET /v1/clusters",
        "GET /v1/clusters/shop/explain",
        "POST /v1/events",
        "POST /v1/clusters/shop/commands",
    ] {
        let body = r#"{"command": "resume"}"#;
        assert_eq!(
            [raw(&daemon, route, &[], body), raw(&daemon, route, &[&wrong], body)],
            [401, 401],
            "{route}"
        );
        assert_eq!(raw(&daemon, route, &[&right], body) / 100, 2, "{route}");
    }
    for open in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(daemon.get(open).0, 200, "{open}");
    }
    assert!(daemon.ask(&["status"]).exits(1).contains("token"));
    daemon.ask(&["status", "--token-file", token_file.to_str().unwrap()]).exits(0);
    assert!(!daemon.log().contains(TOKEN));
}

#[test]
fn a_web_page_cannot_use_the_loopback_address() {
    let daemon = Home::with_policy(POLICY).start(&hurried(), &[]).once_ready();
    for header in [
        "Origin: https://example.com",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Host: rebound.example.com:9620",
        "Host: 127.0.0.1.example.com",
    ] {
        assert_eq!(
            raw(&daemon, "POST /v1/clusters/shop/commands", &[header], r#"{"command": "pause"}"#),
            403,
            "{header}"
        );
        assert_eq!(raw(&daemon, "GET /v1/clusters", &[header], ""), 403, "{header}");
    }
    assert_eq!(status(&daemon)["paused"], false);
    assert_eq!(
        raw(&daemon, "GET /v1/clusters", &["Host: localhost:9620", "Sec-Fetch-Site: none"], ""),
        200
    );
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_read() {
    let daemon = Home::with_policy(POLICY).start(&hurried(), &[]).once_ready();
    assert_eq!(raw(&daemon, "POST /v1/events", &["Content-Length: 9000000"], "["), 413);
    assert_eq!(
        raw(&daemon, "POST /v1/clusters/shop/commands", &["Content-Length: 200000"], "{"),
        413
    );
    assert_eq!(
        raw(
            &daemon,
            "POST /v1/clusters/shop/commands",
            &[],
            &format!(r#"{{"command":"set","for":9,"set":{}"#, "[".repeat(50_000))
        ),
        400
    );
}

#[test]
fn senders_that_stall_are_limited_and_do_not_starve_the_probes() {
    let daemon = Home::with_policy(POLICY).start(&hurried(), &[]).once_ready();
    let stall = |_| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        write!(
            stream,
            "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n{{"
        )
        .unwrap();
        stream
    };
    let _stalled: Vec<TcpStream> = (0..80).map(stall).collect();
    crate::rig::wait_for("a refusal", || match raw(&daemon, "POST /v1/events", &[], "[]") {
        429 => Ok(()),
        other => Err(other),
    });
    assert_eq!(daemon.get("/healthz").0, 200);
}
