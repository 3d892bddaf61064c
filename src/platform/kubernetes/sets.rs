//! The sets of pods that affinity, anti-affinity and spread count.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::pod::Profile;
use super::selector::LabelSelector;
use crate::model::Name;

/// The pods that match every term.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PodSet {
    /// Says all that the set is, so two sets of one name are one.
    pub name: Name,
    terms: Vec<Term>,
    counts_stopping: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub namespaces: Vec<Name>,
    /// Adds to `namespaces`.
    pub namespace_selector: Option<LabelSelector>,
    /// Unset, no pod matches.
    pub selector: Option<LabelSelector>,
}

impl PodSet {
    pub fn new(terms: Vec<Term>) -> PodSet {
        let names: Vec<String> = terms.iter().map(Term::name).collect();
        PodSet { name: names.join(" and ").into(), terms, counts_stopping: true }
    }

    pub fn without_stopping(term: Term) -> PodSet {
        let name = format!("live {}", term.name()).into();
        PodSet { name, terms: vec![term], counts_stopping: false }
    }

    pub fn holds(&self, pod: &Profile, objects: &Objects) -> bool {
        (self.counts_stopping || !pod.is_stopping)
            && self.terms.iter().all(|term| term.matches(pod, objects))
    }

    pub fn selector(&self) -> Option<&LabelSelector> {
        self.terms.first()?.selector.as_ref()
    }
}

impl Term {
    /// Such as `shop/{app=web}`.
    fn name(&self) -> String {
        let mut name = self.namespaces.join(",");
        self.namespace_selector.iter().for_each(|selector| _ = write!(name, "{{{selector}}}"));
        match &self.selector {
            Some(selector) => format!("{name}/{{{selector}}}"),
            None => format!("{name}/nothing"),
        }
    }

    fn matches(&self, pod: &Profile, objects: &Objects) -> bool {
        let selects_namespace = |selector: &LabelSelector| {
            let namespace = objects.namespaces.rows.get(&pod.namespace);
            selector.matches(|key| namespace?.0.get(key))
        };
        (self.namespaces.contains(&pod.namespace)
            || self.namespace_selector.as_ref().is_some_and(selects_namespace))
            && self.selector.as_ref().is_some_and(|selector| selector.matches(|key| pod.label(key)))
    }
}

/// Things that select pods, filed under a label that each requires, so that a pod meets few of them.
pub struct Index<'a, T> {
    by_label: FxHashMap<(&'a Name, &'a Name), Vec<T>>,
    others: Vec<T>,
}

impl<'a, T> Index<'a, T> {
    /// One with no selector matches nothing, and is left out.
    pub fn new(items: impl Iterator<Item = (Option<&'a LabelSelector>, T)>) -> Index<'a, T> {
        let mut index = Index { by_label: FxHashMap::default(), others: Vec::new() };
        for (selector, item) in items {
            let Some(selector) = selector else { continue };
            let filed = |label: &(&Name, &Name)| index.by_label.get(label).map_or(0, Vec::len);
            match selector.fixed_labels().min_by_key(filed) {
                Some(label) => index.by_label.entry(label).or_default().push(item),
                None => index.others.push(item),
            }
        }
        index
    }

    pub fn candidates(&self, pod: &'a Profile) -> impl Iterator<Item = &T> {
        let filed = pod.labels.iter().filter_map(|(key, value)| self.by_label.get(&(key, value)));
        filed.flatten().chain(&self.others)
    }
}
