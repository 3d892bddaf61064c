//! Parses the answers of the Prometheus HTTP API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{Span, Time};

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
pub enum Data {
    Scalar(Point),
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
    String(IgnoredAny),
}

#[derive(Deserialize)]
pub struct Series {
    /// This is absent if the series is a native histogram.
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

type Point = (f64, String);

pub fn only_number(data: &Data) -> Result<f64, String> {
    let point = match data {
        Data::Scalar(point) => Some(point),
        Data::Vector(series) => match series.as_slice() {
            [] => return Err("the query matches no series".to_owned()),
            [only] => only.value.as_ref(),
            several => {
                let count = several.len();
                return Err(format!("the query gives {count} series; wrap it in sum() or avg()"));
            }
        },
        Data::Matrix(_) | Data::String(_) => None,
    };
    let number = point.and_then(|(_, value)| value.parse().ok());
    number.ok_or_else(|| {
        "the query gives a range, text or a histogram; make it give one number".to_owned()
    })
}

pub fn points(data: Data) -> Result<BTreeMap<Time, f64>, String> {
    let Data::Matrix(series) = data else {
        return Err("the range query gives no series".to_owned());
    };
    // A series' labels may change over the weeks, so several series are fine unless they overlap.
    let mut points = BTreeMap::new();
    for (seconds, value) in series.into_iter().flat_map(|series| series.values) {
        let time = Time::from_millis(0) + Span::from_seconds(seconds);
        if points.insert(time, value.parse().unwrap_or(f64::NAN)).is_some() {
            return Err(format!(
                "the query gives several series at {time}; wrap it in sum() or avg()"
            ));
        }
    }
    Ok(points)
}
