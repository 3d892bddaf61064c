//! Functions on text.

use std::path::Path;

use regex_lite::{Captures, Regex, RegexBuilder};

use super::{Arguments, Outcome, format};
use crate::import::files::tidy;
use crate::import::limits::text_fits;
use crate::import::unknown::Why;
use crate::import::value::{Entries, Form, Kind, Stop, Value};

pub(super) fn call(name: &str, arguments: &mut Arguments<'_>) -> Outcome {
    let text = |at| arguments.text(at);
    let result = match name {
        "lower" => text(0)?.to_lowercase(),
        "upper" => text(0)?.to_uppercase(),
        "title" => title(&text(0)?),
        "strrev" => text(0)?.chars().rev().collect(),
        "trimspace" => text(0)?.trim().to_owned(),
        "chomp" => text(0)?.trim_end_matches(['\n', '\r']).to_owned(),
        "trim" => {
            let cut: std::collections::BTreeSet<char> = text(1)?.chars().collect();
            text(0)?.trim_matches(|c| cut.contains(&c)).to_owned()
        }
        "trimprefix" => text(0)?.strip_prefix(&*text(1)?).unwrap_or(&text(0)?).to_owned(),
        "trimsuffix" => text(0)?.strip_suffix(&*text(1)?).unwrap_or(&text(0)?).to_owned(),
        "substr" => {
            let (whole, from) = (text(0)?, arguments.get(1)?.whole()?);
            let from =
                if from < 0 { from.saturating_add(whole.chars().count() as i64) } else { from };
            let length = usize::try_from(arguments.get(2)?.whole()?).unwrap_or(usize::MAX);
            whole.chars().skip(from.max(0) as usize).take(length).collect()
        }
        "indent" => {
            let width = usize::try_from(arguments.get(0)?.whole()?).unwrap_or_default();
            text_fits(width)?;
            replace(&text(1)?, "\n", &format!("\n{}", " ".repeat(width)))?
        }
        "basename" => {
            let path = text(0)?;
            let last = path.split('/').rfind(|part| !part.is_empty());
            last.unwrap_or(if path.is_empty() { "." } else { "/" }).to_owned()
        }
        "dirname" => {
            let path = text(0)?;
            let folder = path.trim_end_matches(|c| c != '/');
            tidy(Path::new(folder)).to_string_lossy().into_owned()
        }
        "format" => {
            format::format(arguments.get(0)?, arguments.values.get(1..).unwrap_or_default())?
        }
        "formatlist" => return format::format_list(arguments),
        "join" => return join(arguments),
        "replace" => {
            let (whole, old, new) = (text(0)?, text(1)?, text(2)?);
            match old.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
                Some(pattern) => replace_matches(&whole, pattern, &new, arguments)?,
                None => replace(&whole, &old, &new)?,
            }
        }
        _ => return searching(name, arguments),
    };
    arguments.gives(Kind::text(result))
}

fn searching(name: &str, arguments: &mut Arguments<'_>) -> Outcome {
    let text = |at| arguments.text(at);
    let kind = match name {
        "startswith" => Kind::Bool(text(0)?.starts_with(&*text(1)?)),
        "endswith" => Kind::Bool(text(0)?.ends_with(&*text(1)?)),
        "strcontains" => Kind::Bool(text(0)?.contains(&*text(1)?)),
        "split" => {
            let (separator, whole) = (text(0)?, text(1)?);
            arguments.list_of(
                whole.split(&*separator).filter(|it| !(it.is_empty() && separator.is_empty())),
            )?
        }
        "regex" | "regexall" => {
            let (pattern, whole) = (text(0)?, text(1)?);
            let regex = compile(&pattern, &whole, arguments)?;
            let mut matches = Vec::new();
            for found in
                regex.captures_iter(&whole).take(if name == "regex" { 1 } else { usize::MAX })
            {
                let found = groups(&regex, &found, arguments)?;
                arguments.work.spend(found.weight() + whole.len() as u64 / 64)?;
                matches.push(found);
            }
            if name == "regex" {
                return matches
                    .pop()
                    .map(Some)
                    .ok_or_else(|| Stop::Wrong("nothing matches".into()));
            }
            Kind::sequence(Form::List, matches)?
        }
        _ => return Ok(None),
    };
    arguments.gives(kind)
}

fn title(text: &str) -> String {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let before = std::iter::once(' ').chain(text.chars());
    let letter = |(c, before): (char, char)| match in_word(before) {
        true => c.to_string(),
        false => c.to_uppercase().collect(),
    };
    text.chars().zip(before).map(letter).collect()
}

fn join(arguments: &Arguments<'_>) -> Outcome {
    let lists = (1..arguments.values.len()).map(|at| arguments.items(at));
    let items = lists.collect::<Result<Vec<_>, _>>()?.concat();
    let (separator, texts) = (arguments.text(0)?, items.iter().map(Value::text));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    text_fits(texts.iter().map(|text| text.len() + separator.len()).sum())?;
    let joined = Kind::text(texts.join(&separator));
    // `join("", resource[*].name)` is how older modules read an optional resource.
    match items.as_slice() {
        [only] => Ok(Some(only.with(joined))),
        _ => arguments.gives(joined),
    }
}

fn replace(text: &str, old: &str, new: &str) -> Result<String, Stop> {
    text_fits(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new))
}

fn replace_matches(
    text: &str,
    pattern: &str,
    new: &str,
    arguments: &mut Arguments<'_>,
) -> Result<String, Stop> {
    let (regex, mut result, mut done) = (compile(pattern, text, arguments)?, String::new(), 0);
    for found in regex.captures_iter(text) {
        let range = found.get(0).map_or(done..done, |whole| whole.range());
        arguments.work.spend(1 + (text.len() + new.len()) as u64 / 64)?;
        text_fits(result.len() + new.len().saturating_mul(1 + range.len()))?;
        result += text.get(done..range.start).unwrap_or_default();
        found.expand(new, &mut result);
        done = range.end;
    }
    Ok(result + text.get(done..).unwrap_or_default())
}

/// Go's syntax is a little wider than this engine's, so a pattern that fails here is not an error.
pub(super) fn compile(
    pattern: &str,
    text: &str,
    arguments: &mut Arguments<'_>,
) -> Result<Regex, Stop> {
    // Matching takes the pattern's length times the text's, with each `{n}` written out.
    let length = if pattern.contains('{') { 1024 + pattern.len() } else { pattern.len() };
    arguments.work.spend((length as u64).saturating_mul(16 + text.len() as u64) / 256)?;
    let compiled = RegexBuilder::new(pattern).size_limit(1 << 18).build();
    compiled.map_err(|_| Stop::Unknown(Why::Function("regex".into()).at(&arguments.place)))
}

fn groups(regex: &Regex, found: &Captures<'_>, arguments: &Arguments<'_>) -> Result<Value, Stop> {
    let group =
        |at| found.get(at).map_or(Kind::Null, |it| Kind::text(it.as_str())).at(&arguments.place);
    text_fits(found.iter().flatten().map(|it| it.len()).sum())?;
    let names = regex.capture_names().enumerate();
    let named: Entries = names.filter_map(|(at, name)| Some((name?.into(), group(at)))).collect();
    let kind = match found.len() {
        1 => return Ok(group(0)),
        _ if !named.is_empty() => Kind::mapping(Form::Object, named)?,
        count => Kind::sequence(Form::Tuple, (1..count).map(group).collect())?,
    };
    Ok(kind.at(&arguments.place))
}
