//! Function calls. A function that is not here gives an unknown value, never a wrong one.

mod collections;
mod disk;
pub mod encoding;
mod format;
pub mod numbers;
mod strings;

use std::rc::Rc;

use super::evaluator::{Evaluator, Scope};
use super::syntax::Expr;
use crate::import::limits::Work;
use crate::import::place::Place;
use crate::import::unknown::Why;
use crate::import::value::{Form, Kind, Stop, Value};

/// `None` if the name is not one of this family's.
type Outcome = Result<Option<Value>, Stop>;

/// These only move members about, so each keeps its own sensitivity.
const STRUCTURAL: &[&str] = &[
    "chunklist",
    "coalescelist",
    "concat",
    "element",
    "flatten",
    "keys",
    "length",
    "lookup",
    "merge",
    "one",
    "reverse",
    "slice",
    "tolist",
    "tomap",
    "values",
];

/// These take the same time whatever the size of their arguments.
const QUICK: &[&str] = &["element", "length", "lookup", "one"];

struct Arguments<'a> {
    values: &'a [Value],
    place: Place,
    work: &'a mut Work,
}

impl<'a> Arguments<'a> {
    fn get(&self, at: usize) -> Result<&'a Value, Stop> {
        self.values.get(at).ok_or_else(|| Stop::Wrong("an argument is missing".to_owned()))
    }

    fn text(&self, at: usize) -> Result<Rc<str>, Stop> {
        self.get(at)?.text()
    }

    fn items(&self, at: usize) -> Result<Vec<Value>, Stop> {
        self.get(at)?.items()
    }

    fn texts(&self, at: usize) -> Result<Vec<Rc<str>>, Stop> {
        self.items(at)?.iter().map(Value::text).collect()
    }

    fn list_of(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kind, Stop> {
        let texts = texts.into_iter().take(crate::import::limits::WEIGHT as usize + 1);
        Kind::sequence(Form::List, texts.map(|text| Kind::text(text).at(&self.place)).collect())
    }

    fn gives(&self, kind: Kind) -> Outcome {
        Ok(Some(kind.at(&self.place)))
    }
}

impl Evaluator {
    pub(super) fn call(
        &mut self,
        name: &str,
        arguments: &[Expr],
        spread_last: bool,
        place: &Place,
        scope: &Scope,
    ) -> Result<Value, Stop> {
        let name = name.strip_prefix("core::").unwrap_or(name);
        match (name, arguments) {
            ("try", [earlier @ .., last]) if !spread_last => {
                for argument in earlier {
                    if let Some(value) = self.attempt(argument, scope)? {
                        return Ok(value);
                    }
                }
                return Ok(self.eval(last, scope)?);
            }
            ("can", [argument]) => {
                return match self.attempt(argument, scope)? {
                    Some(value) if value.unknown().is_some() => Err(Stop::Unknown(value)),
                    value => Ok(Kind::Bool(value.is_some()).at(place)),
                };
            }
            _ => {}
        }
        let mut values = Vec::new();
        for argument in arguments {
            let value = self.eval(argument, scope)?;
            let needs_members = matches!(name, "merge" | "keys" | "values" | "length" | "lookup");
            values.push(if needs_members { self.opened(value)? } else { value });
        }
        if let Some(last) = values.pop_if(|_| spread_last) {
            values.extend(last.items()?);
        }
        let result = self.apply(name, &values, place, scope).map_err(|stop| match stop {
            Stop::Wrong(cause) => Stop::Wrong(format!("{name}(): {cause}")),
            stop => stop,
        })?;
        if !QUICK.contains(&name) {
            self.work.spend(result.weight() + values.iter().map(Value::weight).sum::<u64>())?;
        }
        Ok(result)
    }

    fn apply(
        &mut self,
        name: &str,
        values: &[Value],
        place: &Place,
        scope: &Scope,
    ) -> Result<Value, Stop> {
        if let Some(value) = self.on_disk(name, values, place, scope)? {
            return Ok(value);
        }
        if let ("lookup", [of, key, ..]) = (name, values)
            && (of.unknown().is_some() || of.form() == Some(Form::Block))
        {
            return self.index(of, key, place, scope);
        }
        let visible = self.visible(place, scope);
        let place = place.or(values.iter().map(|value| &value.place));
        let mut arguments = Arguments { values, place, work: &mut self.work };
        if let Some(value) = encoding::keeping_marks(name, &mut arguments)? {
            return Ok(value);
        }
        for family in [collections::call, strings::call, numbers::call, encoding::call] {
            let Some(result) = family(name, &mut arguments)? else { continue };
            let marked = |value: &Value| match STRUCTURAL.contains(&name) {
                true => value.sensitive,
                false => value.has_sensitive(),
            };
            let hides = !result.sensitive && values.iter().any(marked);
            return Ok(result.hidden_if(hides));
        }
        Ok(Why::Function(name.to_owned()).at(&visible))
    }
}
