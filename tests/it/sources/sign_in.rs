//! Tests signing in to Kafka and to Amazon's Prometheus, and the rotation of secrets.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use super::*;
use crate::rig::Finished;
use crate::rig::postgres::Database;
use crate::rig::servers::{Kafka, Prometheus, Webhook, unique};

const WAYS: [&str; 7] = ["tls", "mtls", "plain", "scram-sha-256", "scram-sha-512", "oidc", "iam"];

/// Runs `serve_sign_in.py`, which has two sets of secrets. Clients read theirs through the link `own`.
struct Front {
    child: Child,
    ports: BTreeMap<String, u16>,
    folder: tempfile::TempDir,
}

impl Front {
    fn start(flag: &str, behind: &str) -> Front {
        let folder = tempfile::tempdir().unwrap();
        let mut python = Command::new("python");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rig/serve_sign_in.py"));
        python.arg(folder.path()).args([flag, behind]);
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let front = Front { child, ports: serde_json::from_str(&line).unwrap(), folder };
        front.point("accepted", "1");
        front.point("own", "1");
        front
    }

    /// Switches a link in one step, as the kubelet does when it updates a Secret's volume.
    fn point(&self, link: &str, set: &str) {
        symlink(set, self.path("next")).unwrap();
        fs::rename(self.path("next"), self.path(link)).unwrap();
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn with_aws_file(&self, mut command: Command, set: &str) -> Command {
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.path(&format!("{set}/aws")));
        command
    }

    /// Writes a `[kafka]` table that signs in in one of the `WAYS`.
    fn kafka(&self, way: &str) -> String {
        let own = self.path("own");
        let (listener, keys) = match way {
            "tls" => ("tls", "settings.'security.protocol' = 'SSL'".to_owned()),
            "mtls" => (
                "mtls",
                format!(
                    "settings.'security.protocol' = 'SSL'
                    settings.'ssl.certificate.location' = '{own}/client.pem'
                    settings.'ssl.key.location' = '{own}/client.key'"
                ),
            ),
            "oidc" => (
                "sasl",
                format!(
                    "settings.'sasl.oauthbearer.method' = 'oidc'
                    settings.'sasl.oauthbearer.token.endpoint.url' = 'https://127.0.0.1:{}/token'
                    settings.'sasl.oauthbearer.client.id' = 'scaler'
                    settings.'sasl.oauthbearer.scope' = 'kafka'
                    settings.'https.ca.location' = '{own}/./ca.pem'
                    setting_files.'sasl.oauthbearer.client.secret' = '{own}/client-secret'",
                    self.ports["token"]
                ),
            ),
            "iam" => ("iam", "msk_iam = true".to_owned()),
            mechanism => (
                "sasl",
                format!(
                    "settings.'security.protocol' = 'SASL_SSL'
                    settings.'sasl.mechanism' = '{}'
                    settings.'sasl.username' = 'scaler'
                    setting_files.'sasl.password' = '{own}/password'",
                    mechanism.to_uppercase()
                ),
            ),
        };
        // Sessions are short, since the mock makes a new consumer wait for the old session to end.
        format!(
            "[kafka]\nbrokers = '127.0.0.1:{}'\ntopics = ['in-{way}']\n{keys}
            settings.'ssl.ca.location' = '{own}/ca.pem'\nsettings.'fetch.wait.max.ms' = '500'
            settings.'session.timeout.ms' = '6000'\nsettings.'heartbeat.interval.ms' = '500'\n",
            self.ports[listener]
        )
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_no_secret(printed: &str) {
    // A JWT starts with `eyJ`, and a token for MSK is an encoded `https://`.
    for secret in ["hunter", "PRIVATE KEY", "eyJ", "aHR0cHM6"] {
        assert!(!printed.contains(secret), "{printed}");
    }
}

#[track_caller]
fn assert_keeps_secrets(daemon: &Daemon) {
    for page in ["/metrics", "/v1/clusters", "/"] {
        assert_no_secret(&daemon.get(page).1);
    }
    assert_no_secret(&daemon.log());
}

#[test]
fn each_way_to_sign_in_serves_every_use_of_kafka_and_follows_a_rotation() {
    let topics = WAYS.map(|way| [format!("in-{way}"), format!("out-{way}")]).concat();
    let kafka = Kafka::start(&topics.iter().map(String::as_str).collect::<Vec<_>>());
    let (front, dir) = (Front::start("--kafka", &kafka.brokers()), TestDir::with_policy(""));
    for way in WAYS {
        kafka.commit("billing", &format!("in-{way}"), 0);
        let keys = format!(
            "{}decisions_topic = 'out-{way}'\n[metrics.lag]\nper_node = 100\ninterval = '1s'
            kafka_lag = {{ group = 'billing', topics = ['in-{way}'] }}",
            front.kafka(way)
        );
        dir.write(&format!("clusters/{way}.toml"), &policy(way, &keys));
    }
    let run = dir.command(&["run", "--config=clusters", "--log-level=debug"]);
    let daemon = Daemon::start(&mut front.with_aws_file(run, "own"));
    let use_kafka = |round: u32| {
        let nodes = round * 3;
        for way in WAYS {
            kafka.send(&format!("in-{way}"), sample(f64::from(nodes * 10)));
        }
        for way in WAYS {
            expect_nodes(&daemon, way, nodes);
            expect(&daemon, "sample_value", &[("cluster", way), ("metric", "lag")], round.into());
            wait_for(&format!("the decision of {way}"), || {
                let decisions = Value::from(kafka.messages(&format!("out-{way}"))).to_string();
                decisions.contains(&format!("\"to\":{nodes}")).then_some(()).ok_or(decisions)
            });
        }
    };
    use_kafka(1);
    // Every certificate, password and key changes, and the brokers end the earlier sessions.
    front.point("accepted", "2");
    front.point("own", "2");
    use_kafka(2);
    assert_keeps_secrets(&daemon);

    let check = dir.command(&["check", "--config=clusters", "--connect", "--show"]);
    let mut check = front.with_aws_file(check, "own");
    daemon.stop();
    // A busy machine may miss the check's own time limit.
    let printed = wait_for("the check to pass", || match Finished::of(&mut check) {
        Finished { code: Some(0), stdout, .. } => Ok(stdout),
        failed => Err(failed.stdout),
    });
    for way in WAYS {
        assert!(printed.contains(&format!("{way}: ok: kafka: 1 partition")), "{printed}");
    }
    assert_no_secret(&printed);
}

#[test]
fn each_refused_sign_in_is_explained_without_its_secret() {
    let kafka = Kafka::start(&[]);
    let front = Front::start("--kafka", &kafka.brokers());
    let password = "the broker refused the sign-in; check `sasl.username` and `sasl.password`";
    let port = |listener: &str| format!(":{}'", front.ports[listener]);
    let (sasl_port, iam_port) = (port("sasl"), port("iam"));
    let cases = [
        ("tls", "own/ca.pem", "2/ca.pem", "the broker's certificate is not trusted"),
        ("tls", "'127.0.0.1:", "'localhost:", "the broker's certificate is not trusted"),
        ("tls", "'SSL'", "'PLAINTEXT'", "check that `security.protocol` suits its port"),
        ("plain", "'SASL_SSL'", "'SSL'", "check that `security.protocol` suits its port"),
        ("plain", "'PLAIN'", "'plain'", "set `sasl.mechanism` to PLAIN"),
        ("mtls", "own/client.key", "2/client.key", "key does not belong to its certificate"),
        ("mtls", "own/client.", "2/client.", "the broker refused the client's certificate"),
        ("plain", "own/password", "2/password", password),
        ("plain", sasl_port.as_str(), iam_port.as_str(), "does not offer this way to sign in"),
        ("scram-sha-256", "own/password", "2/password", password),
        ("scram-sha-512", "own/password", "2/password", password),
        ("oidc", "own/client-secret", "2/client-secret", "401 Unauthorized (invalid_client)"),
        ("oidc", "own/./ca.pem", "2/ca.pem", "the OIDC token endpoint cannot be reached"),
        ("oidc", "= 'kafka'", "= 'billing'", "the broker refused the OIDC token"),
        ("oidc", "client.id", "client.name", "OIDC needs `sasl.oauthbearer.client.id`"),
        ("iam", "", "", "the broker refused the AWS credentials"),
        ("iam", "msk_iam = true", "settings.'sasl.mechanism' = 'AWS_MSK_IAM'", "msk_iam = true"),
    ];
    let dir = TestDir::with_policy("");
    for (index, (way, right, wrong, _)) in cases.iter().enumerate() {
        let table = front.kafka(way).replace(right, wrong);
        dir.write(&format!("clusters/c{index}.toml"), &policy(&format!("c{index}"), &table));
    }
    let run = dir.command(&["run", "--config=clusters", "--log-level=debug"]);
    let daemon = Daemon::start(&mut front.with_aws_file(run, "2"));
    for (index, (.., cause)) in cases.iter().enumerate() {
        wait_for(cause, || {
            let status = daemon.get(&format!("/v1/clusters/c{index}")).1;
            assert_no_secret(&status);
            status.contains(cause).then_some(()).ok_or(status)
        });
    }
    assert_keeps_secrets(&daemon);
    drop(daemon);

    wait_for("the check to name the cause", || {
        let printed = dir.run(&["check", "--config=clusters/c10.toml", "--connect"]).exits(1);
        assert_no_secret(&printed);
        printed.contains(password).then_some(()).ok_or(printed)
    });
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_replica_renews_its_token_and_signs_in_to_record_its_dry_run() {
    let (database, kafka) = (Database::create(), Kafka::start(&["in-oidc"]));
    let front = Front::start("--kafka", &kafka.brokers());
    let dir = TestDir::with_policy(&policy("shop", &(front.kafka("oidc") + "commands = true")));
    let mut run = dir.command(&["run", "--dry-run", "--replica=one"]);
    let daemon = Daemon::start(run.env("HEADROOMD_STATE", database.url()));
    expect(&daemon, "link_up", &[("link", "kafka")], 1.0);
    // The first token lasts for five seconds, and the brokers then end its sessions.
    thread::sleep(Duration::from_secs(5));
    kafka.send("in-oidc", set_min_nodes(2));
    expect(&daemon, "pool_wanted_nodes", &[], 2.0);
    wait_for("the commit", || {
        kafka.committed("headroomd-shop-dry-run", "in-oidc").ok_or("there is none")
    });
}

#[test]
fn queries_of_amazon_s_prometheus_are_signed_with_the_keys_that_the_file_has_now() {
    let prometheus = Prometheus::start();
    let front = Front::start("--prometheus", &prometheus.url);
    let table = |name: &str, sigv4: bool| {
        format!(
            "[metrics.{name}]\nper_node = 1\ninterval = '1s'\n[metrics.{name}.prometheus]
            url = 'http://127.0.0.1:{}/workspaces/ws-1'\nsigv4 = {sigv4}
            query = 'sum(up{{job=~\"é.*/&\"}}) or vector(1 + 2)'\n",
            front.ports["aps"]
        )
    };
    let dir =
        TestDir::with_policy(&policy("shop", &(table("signed", true) + &table("bare", false))));
    let daemon = Daemon::start(&mut front.with_aws_file(dir.command(&["run"]), "own"));
    expect_nodes(&daemon, "shop", 3);
    assert!(problem_of(&daemon, "metrics.bare").contains("add `sigv4 = true`"));

    front.point("accepted", "2");
    let problem = problem_of(&daemon, "metrics.signed");
    assert!(problem.contains("aps:QueryMetrics (The request signature"), "{problem}");
    front.point("own", "2");
    expect(&daemon, "link_up", &[("link", "metrics.signed")], 1.0);
    assert_keeps_secrets(&daemon);
}

#[test]
fn queries_are_signed_for_the_region_in_the_host_s_name_whatever_region_is_configured() {
    let prometheus = Prometheus::start();
    let front = Front::start("--prometheus", &prometheus.url);
    // The name cannot resolve, so the front is reached as a proxy. It accepts only us-east-1.
    let table = "[metrics.load]\nper_node = 1\ninterval = '1s'\n[metrics.load.prometheus]
        url = 'http://aps-workspaces.us-east-1.amazonaws.invalid/workspaces/ws-1'
        sigv4 = true\nquery = 'vector(3)'";
    for configured in [Some(("AWS_REGION", "eu-west-1")), None] {
        let dir = TestDir::with_policy(&policy("shop", table));
        let mut run = front.with_aws_file(dir.command(&["run"]), "own");
        run.env("HTTP_PROXY", format!("http://127.0.0.1:{}", front.ports["aps"]));
        expect_nodes(&Daemon::start(run.env_remove("AWS_REGION").envs(configured)), "shop", 3);
    }
}

#[test]
fn the_api_and_the_webhook_follow_their_tokens_and_an_unusable_one_opens_nothing() {
    let (old, new) = ("hunter-0123456789-old", "hunter-0123456789-new");
    let webhook = Webhook::start(204);
    let keys = format!("webhook = {{ url = 'http://{}', token_file = 'token' }}", webhook.address);
    let dir = TestDir::with_policy(&policy("shop", &keys));
    dir.write("token", old);
    let daemon = dir.start(&TestClock::wall(), &["--token-file=token"]).once_ready();
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let is_taken = |token: &str, value: f64| {
        let post = client.post(format!("http://{}/v1/events", daemon.address));
        post.bearer_auth(token).json(&sample(value)).send().unwrap().status().is_success()
    };
    assert!(is_taken(old, 10.0) && !is_taken(new, 10.0));
    wait_for("a decision", || webhook.posts().pop().ok_or("there is none"));

    dir.write("token", "\n");
    wait_for("the warning", || {
        assert!(is_taken(old, 10.0) && !is_taken("", 10.0));
        daemon.log().contains("the earlier API token stays").then_some(()).ok_or("there is none")
    });
    dir.write("token", "");
    wait_for("a warning with the new cause", || {
        assert!(is_taken(old, 10.0));
        let warnings = daemon.log().matches("the earlier API token stays").count();
        (warnings == 2).then_some(()).ok_or(warnings)
    });
    dir.write("token", new);
    wait_for("the new token", || is_taken(new, 30.0).then_some(()).ok_or("it is refused"));
    let refused = client.get(format!("http://{}/v1/clusters", daemon.address)).bearer_auth(old);
    assert!(refused.send().unwrap().text().unwrap().contains("this is not the daemon's token"));
    assert!(!is_taken(old, 30.0));
    wait_for("a decision with the new token", || {
        let (headers, _) = webhook.posts().pop().unwrap();
        (headers["authorization"] == format!("Bearer {new}")).then_some(()).ok_or("there is none")
    });
    assert_no_secret(&daemon.log());
}

#[test]
fn each_connection_to_postgresql_reads_the_password_file_again() {
    let (database, role) = (Database::create(), unique("rotating").replace('-', "_"));
    database.sql(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'hunter1'"));
    let dir = TestDir::with_policy(&policy("shop", ""));
    let file = dir.write("pgpass", &format!("*:*:*:{role}:hunter1\n"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let url = format!("postgres://{role}@{}/{}", database.address, database.name);
    let mut run = dir.command(&["run"]);
    let daemon =
        Daemon::start(run.env("HEADROOMD_STATE", url).env("PGPASSFILE", file)).once_ready();

    dir.write("pgpass", &format!("*:*:*:{role}:hunter2\n"));
    database.sql(&format!("ALTER ROLE {role} PASSWORD 'hunter2'"));
    database.sql(&format!(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '{role}'"
    ));
    // A command succeeds only once it is stored.
    wait_for("the command", || match daemon.post("/v1/events", &set_min_nodes(2)) {
        (200..300, _) => Ok(()),
        (_, body) => Err(body),
    });
    assert_no_secret(&daemon.log());
}

#[test]
fn a_secret_that_is_pasted_in_place_of_its_file_s_name_is_never_printed() {
    let keys = "incidents.page_url = 'http://127.0.0.1:1'
        pagerduty = { url = 'http://127.0.0.1:1', routing_key_file = 'hunter2' }
        slack.url_file = '/tmp/headroomd-has-no-such-folder/slack'
        webhook = { url = 'http://127.0.0.1:1', token_file = '/hunter/2+==' }
        [kafka]
        brokers = '127.0.0.1:1'
        topics = ['in']
        setting_files.'sasl.password' = 'hunter/2'
        [metrics.load]
        per_node = 1
        prometheus = { url = 'http://127.0.0.1:1', query = '1', token_file = 'hunter2' }";
    let dir = TestDir::with_policy(&policy("shop", keys));
    dir.write("old.toml", &policy("shop", &keys.replace("hunter", "hunter1")));
    let printed = dir.run(&["check", "--show", "--connect", "--against=old.toml"]).exits(1);
    assert_no_secret(&printed);
    assert_eq!(printed.matches("its name is not shown").count(), 4, "{printed}");
    assert!(printed.contains("cannot read /tmp/headroomd-has-no-such-folder/slack"), "{printed}");
    assert_no_secret(&dir.run(&["check", "--show", "--json"]).exits(0));

    dir.edit_policy("setting_files.'sasl.password'", "settings.'ssl.key.location'");
    assert_no_secret(&dir.run(&["check", "--show", "--connect"]).exits(1));
    for flags in [&["--token-file=hunter2"][..], &["--tls-cert=hunter1", "--tls-key=hunter2"]] {
        assert_no_secret(
            &dir.run(&[&["run", "--listen=127.0.0.1:0"][..], flags].concat()).exits(2),
        );
    }
}
