//! The resources that concern capacity, however they were found, and how they refer to each other.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::field::{Field, Reading};
use super::limits::Work;
use super::modules::Known;
use super::place::Place;
use super::unknown::Why;
use super::value::{Entries, Form, Kind, Value};

/// All that is ever read of a provider's configuration.
pub const PROVIDER_SETTINGS: &[&str] = &["region", "zone", "project", "subscription_id", "account"];

#[derive(Default)]
pub struct Inventory {
    pub resources: Vec<Resource>,
    pub calls: Vec<Call>,
    pub warnings: Vec<String>,
    pub not_downloaded: BTreeSet<String>,
    /// The types of the resources that do not concern capacity.
    pub other_kinds: BTreeSet<String>,
    /// Warnings of the references that a plan left for us to follow.
    pub paired: RefCell<BTreeSet<String>>,
    /// Of making the policies. Once it is over, there seem to be no resources.
    pub work: Work,
}

pub struct Resource {
    pub address: String,
    pub kind: String,
    pub is_data: bool,
    /// The address of its module, which is empty for the root.
    pub module: String,
    pub place: Place,
    /// Its block is in the user's own files.
    pub editable: bool,
    /// Its block is in one of our descriptions of a module.
    pub described: bool,
    pub body: Value,
    pub provider: Entries,
    /// The unknown `count` or `for_each` that decides whether it exists, and how many times.
    pub doubt: Option<Value>,
    /// Its `ignore_changes`, which the JSON of a state or a plan does not show.
    pub ignored: Option<Vec<String>>,
    pub read: Reading,
}

/// An instance of a module that we know.
pub struct Call {
    pub known: &'static Known,
    pub address: String,
    pub place: Place,
    /// A map of every variable that it declares.
    pub inputs: Field,
    pub given: BTreeSet<String>,
    pub used: BTreeSet<String>,
    pub described: bool,
    pub by_source: bool,
}

impl Call {
    pub fn input(&self, name: &str) -> Field {
        self.inputs.get(name)
    }

    /// The input, if it is set and the module never reads it.
    pub fn unused(&self, name: &str) -> Option<Field> {
        let is_unused = self.given.contains(name) && !self.used.contains(name);
        is_unused.then(|| self.input(name)).filter(Field::is_set)
    }

    pub fn contains(&self, module: &str) -> bool {
        let rest = module.strip_prefix(&self.address);
        rest.is_some_and(|rest| self.address.is_empty() || rest.is_empty() || rest.starts_with('.'))
    }
}

/// The address of the block, and the keys of the instance in it.
pub fn split_keys(address: &str) -> (String, Vec<&str>) {
    let (mut block, mut keys, mut rest) = (String::new(), Vec::new(), address);
    while let Some((before, inside)) = rest.split_once('[') {
        let end = if inside.starts_with('"') { "\"]" } else { "]" };
        let (key, after) = inside.split_once(end).unwrap_or((inside, ""));
        block += before;
        keys.push(key.trim_start_matches('"'));
        rest = after;
    }
    (block + rest, keys)
}

impl Resource {
    pub fn whole(&self) -> Field {
        Field::top(self.body.clone(), self.read.clone())
    }

    pub fn get(&self, path: &str) -> Field {
        self.whole().get(path)
    }

    pub fn provider(&self, key: &str) -> Field {
        let value = self.provider.get(key).cloned().unwrap_or(Kind::Null.at(&self.place));
        Field::named(value, &format!("the provider's {key}"), &self.read.work)
    }

    /// What its author calls it: its key, else its block's name or, if that says nothing, its module's.
    pub fn label(&self) -> String {
        let (block, keys) = split_keys(&self.address);
        let key = keys.into_iter().rfind(|key| key.parse::<u32>().is_err());
        let mut names = block.rsplit('.').step_by(2);
        let own = names.next().unwrap_or_default();
        let says_nothing = ["this", "default", "main"].contains(&own);
        let telling = says_nothing.then(|| names.last().unwrap_or("main"));
        key.or(telling).unwrap_or(own).to_owned()
    }

    /// Why something that its provider makes up is not known.
    pub fn generated(&self, what: &str) -> Why {
        let is_from_json = self.ignored.is_none();
        if is_from_json { Why::Planned(what.to_owned()) } else { Why::Applied(what.to_owned()) }
    }

    /// How a comment names it.
    pub fn title(&self) -> String {
        match (self.described, self.module.is_empty()) {
            (true, true) => "the module's variables".to_owned(),
            (true, false) => format!("{} ({})", self.module, self.place),
            (false, _) => format!("{} ({})", self.address, self.place),
        }
    }

    fn is_called(&self, wanted: &str) -> bool {
        let texts =
            ["name", "id", "arn"].map(|key| self.body.get(key).and_then(|it| it.text().ok()));
        self.read.work.count(20 + wanted.len() as u64 / 4);
        let last = wanted.rsplit('/').next().unwrap_or(wanted);
        let [name, ..] = &texts;
        // A path's last part is a name, unless the resource has a path of its own to compare.
        let has_path = texts.iter().flatten().any(|text| text.contains('/'));
        texts.iter().flatten().any(|text| text.eq_ignore_ascii_case(wanted))
            || (name.as_deref() == Some(last) && (!has_path || wanted.starts_with("projects/")))
    }

    /// The paths that are set and that no reader has looked at.
    pub fn unread(&self) -> Vec<String> {
        let mut unread = Vec::new();
        collect_unread(&self.body, "", &self.read.paths.borrow(), &mut unread);
        unread
    }
}

fn collect_unread(block: &Value, prefix: &str, read: &BTreeSet<String>, unread: &mut Vec<String>) {
    for (key, value) in block.entries().unwrap_or_default() {
        let path = format!("{prefix}{key}");
        let members = value.items().unwrap_or_else(|_| vec![value.clone()]);
        let is_empty =
            members.is_empty() || value.is_null() || value.text().is_ok_and(|t| t.is_empty());
        if !read.contains(&path) && !is_empty {
            unread.push(path);
            continue;
        }
        for inner in members.iter().filter(|member| member.form() == Some(Form::Block)) {
            collect_unread(inner, &format!("{path}."), read, unread);
        }
    }
}

impl Inventory {
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Resource> {
        self.work.count(self.resources.len() as u64 / 8);
        let of_kind = move |resource: &&Resource| resource.kind == kind && !resource.is_data;
        self.resources.iter().take_while(|_| !self.work.is_over()).filter(of_kind)
    }

    /// The resource of this kind that an attribute of `from` refers to.
    pub fn target<'a>(
        &'a self,
        from: &Resource,
        field: &Field,
        kind: &'a str,
    ) -> Option<&'a Resource> {
        let value = field.value();
        let owner = value.owner.as_deref();
        if let Some(found) = self.all(kind).find(|resource| Some(&*resource.address) == owner) {
            return Some(found);
        }
        let candidates: Vec<&Resource> = match value.unknown() {
            None => {
                let text = value.text().ok()?;
                self.all(kind).filter(|resource| resource.is_called(&text)).collect()
            }
            // A plan has the blocks that an expression names, but no keys and no locals.
            Some(unknown) if matches!(unknown.why, Why::Planned(_)) => {
                let named = |resource: &&Resource| {
                    self.work.count(10);
                    let block = split_keys(&resource.address).0;
                    owner.is_none_or(|blocks| blocks.split(' ').any(|named| named == block))
                };
                let candidates: Vec<_> = self.all(kind).filter(named).collect();
                let found = nearest(from, &candidates)?;
                let beside = candidates.iter().filter(|it| it.module == from.module).count();
                if owner.is_none() || (candidates.len() > 1 && beside != 1) {
                    self.paired.borrow_mut().insert(format!(
                        "the plan does not say which {kind} {} refers to; it is taken to be {}",
                        from.address, found.address
                    ));
                }
                return Some(found);
            }
            Some(unknown) => {
                let same_doubt = |resource: &&Resource| {
                    let doubt = resource.doubt.as_ref().and_then(Value::unknown);
                    doubt.is_some_and(|doubt| doubt.place == unknown.place)
                };
                self.all(kind).filter(same_doubt).collect()
            }
        };
        nearest(from, &candidates)
    }
}

/// The only candidate, or else the only one that shares the most keys with `from`, then its module
/// and its location.
fn nearest<'a>(from: &Resource, candidates: &[&'a Resource]) -> Option<&'a Resource> {
    let keys = split_keys(&from.address).1;
    let location = |of: &Resource| of.body.get("location").and_then(|it| it.text().ok());
    from.read.work.count(40 * candidates.len() as u64);
    let nearness = |other: &Resource| {
        let shared = split_keys(&other.address).1.iter().filter(|key| keys.contains(key)).count();
        (shared, other.module == from.module, location(other) == location(from))
    };
    let best = candidates.iter().map(|other| nearness(other)).max()?;
    let mut nearest = candidates.iter().filter(|other| nearness(other) == best);
    nearest.next().copied().filter(|_| nearest.next().is_none())
}
