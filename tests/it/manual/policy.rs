//! Generates the reference of policy keys from the schema, and the table of what each platform supports.

use headroomd::platform;
use headroomd::policy::rules::{Support, features};
use headroomd::policy::{self, KeyGroup, PlatformKind};
use serde_json::Value;

use super::{assert_generated, code_list, table};

/// Lists the tables in the order of the page. Any other key goes under "Top level".
const TABLES: &str = "platform pools scaling scale_down headroom objective spot commitments \
                      limits metrics shutdown_hours maintenance roll schedule kafka sqs webhook \
                      incidents slack pagerduty";

fn clouds() -> Vec<&'static PlatformKind> {
    platform::kinds().iter().copied().filter(|kind| !kind.is_simulated).collect()
}

struct Schema(Value);

impl Schema {
    /// Follows references, and picks the table or the value from alternatives such as "or null".
    fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        if let Some(path) = schema["$ref"].as_str() {
            return self.resolve(self.0.pointer(&path[1..]).unwrap());
        }
        let choices = schema["anyOf"].as_array().or(schema["allOf"].as_array());
        let choice = choices.and_then(|choices| choices.iter().find(|one| one["$ref"].is_string()));
        choice.map_or(schema, |choice| self.resolve(choice))
    }

    /// Returns the table that `schema` describes, and what its keys' paths start with.
    fn table_in<'a>(&'a self, schema: &'a Value) -> Option<(&'a Value, &'static str)> {
        let schema = self.resolve(schema);
        let forms =
            [(schema, "."), (&schema["items"], "[]."), (&schema["additionalProperties"], ".NAME.")];
        let mut forms = forms.into_iter().map(|(inner, step)| (self.resolve(inner), step));
        forms.find(|(inner, _)| inner["properties"].is_object())
    }

    fn type_of(&self, property: &Value) -> String {
        let schema = self.resolve(property);
        let listed = |key: &str| schema[key].as_array().into_iter().flatten();
        let words =
            listed("enum").chain(listed("oneOf").flat_map(|one| {
                one["enum"].as_array().into_iter().flatten().chain([&one["const"]])
            }));
        let words = code_list(words.filter_map(Value::as_str));
        let name = schema["type"].as_str().or(schema["type"][0].as_str());
        match (name, &schema["minimum"], &schema["maximum"]) {
            _ if !words.is_empty() => words,
            _ if listed("anyOf").any(|one| one["enum"].is_array()) => {
                listed("anyOf").map(|one| self.type_of(one)).collect::<Vec<_>>().join(", or ")
            }
            _ if *schema == self.0["definitions"]["Duration"] => "duration".to_owned(),
            (Some("integer"), min, Value::Number(max)) => format!("{min} to {max}"),
            (Some("integer"), ..) => "whole number".to_owned(),
            (Some("boolean"), ..) => "`true`, `false`".to_owned(),
            (Some("array"), ..) => "list".to_owned(),
            (Some("object"), ..) => "table".to_owned(),
            (Some("number"), ..) => "number".to_owned(),
            _ => "text".to_owned(),
        }
    }

    /// Lists a row for each key of a table, followed by the rows of the tables inside it.
    fn rows(
        &self,
        table: &Value,
        prefix: &str,
        only_on: &dyn Fn(&String) -> String,
    ) -> Vec<[String; 3]> {
        let mut rows = Vec::new();
        for (key, property) in table["properties"].as_object().unwrap() {
            let meaning = property["description"]
                .as_str()
                .unwrap_or_else(|| panic!("{key} has no doc comment"));
            let is_required = table["required"]
                .as_array()
                .is_some_and(|keys| keys.contains(&key.as_str().into()));
            let meaning =
                format!("{}{meaning}{}", only_on(key), if is_required { " Required." } else { "" });
            rows.push([format!("`{prefix}{key}`"), self.type_of(property), meaning]);
            // A pool's own `scaling` and the like, and a schedule's `set`, repeat other sections.
            let repeats = key == "set"
                || key != "roll" && key != "sqs" && TABLES.split(' ').any(|name| name == key);
            if let Some((inner, step)) = self.table_in(property).filter(|_| !repeats) {
                rows.extend(self.rows(inner, &format!("{prefix}{key}{step}"), &|_| String::new()));
            }
        }
        rows
    }
}

/// Names the platforms that have a key of `table`, if only some do.
fn only_on(table: &str, key: &String) -> String {
    let groups = |kind: &PlatformKind| -> &[KeyGroup] {
        match table {
            "platform" => kind.keys,
            "pools" => kind.pool_keys,
            _ => &[],
        }
    };
    let owners =
        clouds().into_iter().filter(|kind| groups(kind).iter().any(|it| it.names().contains(key)));
    let titles = owners.map(|kind| kind.title).collect::<Vec<_>>().join(", ");
    if titles.is_empty() { titles } else { format!("**{titles}:** ") }
}

#[test]
fn the_policy_reference_and_the_published_schema_are_current() {
    let schema = Schema(policy::schema(platform::kinds()));
    let (header, mut top) = (["Key", "Type", "Meaning"], schema.0.clone());
    let mut sections = String::new();
    for name in TABLES.split(' ') {
        let property = top["properties"].as_object_mut().unwrap().remove(name).unwrap();
        let (inner, step) = schema.table_in(&property).unwrap();
        let heading = match step {
            "[]." => format!("[[{name}]]"),
            _ => format!("[{name}{}]", step.trim_end_matches('.')),
        };
        let mut rows = schema.rows(inner, "", &|key| only_on(name, key));
        // The keys of each platform go together, after those that every platform has.
        rows.sort_by_key(|[key, ..]| {
            only_on(name, &key.split(['`', '.']).nth(1).unwrap().to_owned())
        });
        let (about, rows) =
            (property["description"].as_str().unwrap(), table(header, rows.into_iter()));
        sections += &format!("\n### `{heading}`\n\n{about}\n\n{rows}");
    }
    let top = table(header, schema.rows(&top, "", &|_| String::new()).into_iter());
    assert_generated(
        "docs/reference/policy.md",
        "keys",
        &format!("### Top level\n\n{top}{sections}"),
    );
    super::assert_current("config/policy.schema.json", &format!("{:#}\n", schema.0));
}

#[test]
fn the_table_of_platforms_is_current() {
    let page = "docs/reference/platforms/README.md";
    let titles: Vec<_> = clouds().iter().map(|kind| kind.title).collect();
    let mut text =
        format!("| Rule | Keys | {} |\n|{}\n", titles.join(" | "), "---|".repeat(titles.len() + 2));
    let mut differences = Vec::new();
    for feature in features() {
        let keys = code_list(feature.keys.iter().map(|key| key.replace('=', " = ")));
        text += &format!("| {} | {keys} |", feature.title);
        for kind in clouds() {
            let (cell, note) = match kind.support(feature) {
                Support::Yes => ("yes", None),
                Support::Partly(note) => ("partly", Some(note)),
                Support::No(note) => ("no", Some(note)),
            };
            text += &format!(" {cell} |");
            let sentence = note.map(|note| {
                format!("{}{}.", note[..1].to_uppercase(), &note[1..])
                    .replace("Headroomd", "headroomd")
            });
            differences.extend(
                sentence.map(|note| [kind.title.to_owned(), feature.title.to_owned(), note]),
            );
        }
        text.push('\n');
    }
    assert_generated(page, "support", &text);
    differences.sort_by_key(|[title, ..]| titles.iter().position(|known| known == title));
    assert_generated(
        page,
        "differences",
        &table(["Platform", "Rule", "Difference"], differences.into_iter()),
    );
    let page = std::fs::read_to_string(format!("{}/{page}", super::ROOT)).unwrap();
    for title in titles {
        assert!(
            page.contains(&format!("\n| [{title}](")),
            "the page must say what {title} was tested against"
        );
    }
}
