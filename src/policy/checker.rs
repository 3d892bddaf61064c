//! The checks that rules and platforms apply to their keys.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::error::{Problem, did_you_mean};
use crate::model::Span;

/// Collects problems, each with the full path of the key that it is about.
#[derive(Default)]
pub struct Checker {
    at: Vec<String>,
    pub problems: Vec<Problem>,
}

impl Checker {
    /// Runs `read` with `key` added to the path of every problem that it reports.
    pub fn within<T>(&mut self, key: impl Display, read: impl FnOnce(&mut Checker) -> T) -> T {
        self.at.push(key.to_string());
        let value = read(self);
        self.at.pop();
        value
    }

    /// Runs `read` within each of the named entries of `table`, and collects the results.
    pub fn each<K: AsRef<str>, V, T>(
        &mut self,
        table: &str,
        entries: impl IntoIterator<Item = (K, V)>,
        mut read: impl FnMut(&mut Checker, &str, V) -> T,
    ) -> Vec<T> {
        self.within(table, |check| {
            let read = |(name, value): (K, V)| {
                check.within(name.as_ref(), |check| read(check, name.as_ref(), value))
            };
            entries.into_iter().map(read).collect()
        })
    }

    /// Adds a problem whose path starts at the present table.
    pub(super) fn report(&mut self, problem: Option<Problem>) {
        let Some(Problem { key, message }) = problem else { return };
        self.problems.push(Problem { key: [self.at.clone(), key].concat(), message });
    }

    /// Reports a problem with `key`, or with the present table if `key` is empty.
    pub fn fail(&mut self, key: &str, message: impl Into<String>) {
        let key =
            self.at.iter().cloned().chain((!key.is_empty()).then(|| key.to_owned())).collect();
        self.problems.push(Problem { key, message: message.into() });
    }

    /// Reports a problem with a key that lies some tables below the present one.
    pub(super) fn fail_at(&mut self, path: &[&str], message: String) {
        let key = path.iter().map(|&part| part.to_owned()).collect();
        self.report(Some(Problem { key, message }));
    }

    /// Reports an error as a problem with `key`.
    pub(super) fn passes<T>(&mut self, key: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.fail(key, message)).ok()
    }

    /// Reports a value that is outside `range`, and returns it clamped.
    pub fn ranged<T: PartialOrd + Copy + Display>(
        &mut self,
        key: &str,
        value: Option<T>,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let value = value?;
        if range.contains(&value) {
            return Some(value);
        }
        self.fail(
            key,
            format!("{value} is out of range; use {} to {}", range.start(), range.end()),
        );
        Some(if value > *range.end() { *range.end() } else { *range.start() })
    }

    pub fn span(&mut self, key: &str, value: Option<Span>, min: Span) -> Option<Span> {
        self.ranged(key, value, min..=Span::hours(366 * 24))
    }

    pub fn amount(&mut self, key: &str, value: Option<f64>) -> Option<f64> {
        self.ranged(key, value, 0.0..=1e12)
    }

    pub fn ordered<T: PartialOrd + Display>(
        &mut self,
        (low_key, low): (&str, Option<T>),
        (high_key, high): (&str, Option<T>),
    ) {
        if let (Some(low), Some(high)) = (low, high)
            && low > high
        {
            self.fail(
                low_key,
                format!("{low} is above {high_key}, which is {high}; lower one or raise the other"),
            );
        }
    }

    pub fn required<T>(&mut self, key: &str, value: Option<T>, example: &str) -> Option<T> {
        if value.is_none() {
            self.fail(key, format!("it is required; add {example}"));
        }
        value
    }

    /// Allows only characters that are safe in URLs, metric labels and stored state, where names end up.
    pub fn plain_name(&mut self, key: &str, name: &str) {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        if name.len() > 128
            || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !name.chars().all(plain)
        {
            self.fail(key, "use up to 128 letters, digits, `-`, `_`, `.` and `:`, starting with a letter or digit");
        }
    }

    pub fn known_pool(&mut self, key: &str, name: &str, pools: &[&str]) {
        if pools.is_empty() {
            self.fail(key, format!("the policy names no pool `{name}`; add it under [pools]"));
        } else if !pools.contains(&name) {
            self.fail(key, format!("there is no pool `{name}`{}", did_you_mean(name, pools)));
        }
    }

    pub fn url(&mut self, key: &str, url: &str) {
        if !reqwest::Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            self.fail(key, "it is not a URL; start it with http:// or https://");
        }
    }
}
