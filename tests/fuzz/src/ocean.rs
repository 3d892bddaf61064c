//! Fuzzes the parsers for Ocean's rolls, shutdown hours and headroom units.

#[path = "../../../src/platform/ocean/fields.rs"]
mod fields;
#[path = "../../../src/platform/ocean/hours.rs"]
mod hours;
#[path = "../../../src/platform/ocean/keys.rs"]
mod keys;
#[path = "../../../src/platform/ocean/view.rs"]
mod view;

use crate::NOW;
use crate::model::Span;

pub fn read(text: &str) -> Option<()> {
    let item = serde_json::from_str(text).ok()?;
    view::roll(&item);
    let value = fields::from_json(&item);
    fields::units(&value).into_iter().map(fields::unit).for_each(drop);
    hours::until(NOW + Span::hours(30), &value, NOW).map(drop)
}
