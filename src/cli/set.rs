//! `headroomd set`

use super::Failure;
use super::client::Remote;
use crate::model::Span;
use crate::source::Order;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Policy keys and their values, like scaling.target_capacity=60
    #[arg(value_name = "KEY=VALUE", required_unless_present = "clear", requires = "lasts")]
    settings: Vec<String>,
    /// How long the override lasts, like 2h
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<Span>,
    /// A later override of the same name replaces this one [default: its keys]
    #[arg(long)]
    name: Option<String>,
    /// End this override now
    #[arg(long, value_name = "NAME", conflicts_with_all = ["settings", "lasts", "name"])]
    clear: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let order = match &args.clear {
        Some(name) => Order::Unset { name: name.clone() },
        None => Order::Set {
            name: args.name.clone(),
            set: partial_policy(&args.settings)?,
            lasts: args.lasts.unwrap_or_default(),
        },
    };
    args.remote.connect()?.order(order)
}

fn partial_policy(settings: &[String]) -> Result<serde_json::Value, Failure> {
    let mut text = String::new();
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or_else(|| {
            Failure::bad_input(format!(
                "`{setting}` has no value; write it like scaling.target_capacity=60"
            ))
        })?;
        // The shell has taken the quotes off a string such as "5m".
        let typed = value.trim().parse::<toml::Value>().ok().filter(fits_json);
        text += &format!("{key} = {}\n", typed.unwrap_or_else(|| value.trim().into()));
    }
    toml::from_str(&text).map_err(|error| {
        Failure::bad_input(format!("the settings are not valid together: {}", error.message()))
    })
}

/// JSON has no dates, and would turn `inf` into a null, which sets nothing.
fn fits_json(value: &toml::Value) -> bool {
    match value {
        toml::Value::Datetime(_) => false,
        toml::Value::Float(number) => number.is_finite(),
        toml::Value::Array(items) => items.iter().all(fits_json),
        toml::Value::Table(fields) => fields.values().all(fits_json),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_json_cannot_hold_is_sent_as_text_for_the_daemon_to_judge() {
        let sent = |value: &str| partial_policy(&[format!("a.b={value}")]).unwrap();
        for value in ["inf", "nan", "[{ cpu = -inf }]", "2026-03-02", "5m"] {
            assert_eq!(sent(value), json!({"a": {"b": value}}));
        }
        assert_eq!(sent("[{ cpu = 0.5 }]"), json!({"a": {"b": [{"cpu": 0.5}]}}));
    }
}
