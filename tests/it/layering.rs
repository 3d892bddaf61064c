//! Checks the shape of the source: imports run one way, and the core is pure and names no vendor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A folder may import those of earlier layers, and none of its own layer.
const LAYERS: &[&[&str]] = &[
    &["model", "text"],
    &["policy"],
    &["planner", "aws", "table"],
    &["net"],
    &["platform", "notify", "store"],
    &["source", "import"],
    &["control"],
    &["daemon"],
    &["simulator"],
    &["cli"],
];

/// The segments of a path such as `crate::model::Node`, or of a module's name.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The file's text, without its unit tests.
    text: String,
    /// Every path that the code writes, in a `use` or elsewhere.
    paths: Vec<Segments>,
    /// The names that `use` brings into scope, each with the path that it stands for.
    imports: BTreeMap<String, Segments>,
}

impl Module {
    fn parse(text: &str) -> Module {
        let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let mut module = Module { text: text.to_owned(), ..Module::default() };
        module.scan(text.parse().unwrap(), &[], false);
        module
    }

    /// Collects paths from tokens, since a syntax tree would leave out those inside macros.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String], mut in_use: bool) {
        let mut tokens = tokens.into_iter().peekable();
        while let Some(token) = tokens.next() {
            match token {
                TokenTree::Group(group) => self.scan(group.stream(), &[], false),
                TokenTree::Punct(punct) if punct.as_char() == ';' => in_use = false,
                TokenTree::Ident(word) if word == "use" => in_use = true,
                TokenTree::Ident(word) => {
                    let mut path = [prefix, &[word.to_string()]].concat();
                    let mut list = None;
                    let is_colon = |token: &TokenTree| token.to_string() == ":";
                    while tokens.next_if(is_colon).is_some() && tokens.next_if(is_colon).is_some() {
                        match tokens.next() {
                            Some(TokenTree::Ident(word)) => path.push(word.to_string()),
                            Some(TokenTree::Group(group)) => list = Some(group),
                            _ => break,
                        }
                    }
                    if let Some(list) = list.filter(|list| list.delimiter() == Delimiter::Brace) {
                        self.scan(list.stream(), &path, true);
                    } else if in_use {
                        path.pop_if(|last| last == "self");
                        let alias = tokens.next_if(|token| token.to_string() == "as");
                        let alias = alias.and_then(|_| tokens.next()).map(|name| name.to_string());
                        let name = alias.unwrap_or_else(|| path.last().unwrap().clone());
                        self.imports.insert(name, path.clone());
                        self.paths.push(path);
                    } else if path.len() > 1 {
                        self.paths.push(path);
                    }
                }
                _ => {}
            }
        }
    }
}

#[derive(Default)]
struct Source(BTreeMap<Segments, Module>);

impl Source {
    fn read() -> Source {
        let mut source = Source::default();
        source.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        source
    }

    fn add(&mut self, folder: &Path, parent: &[String]) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let name = if stem == "mod" { parent.to_vec() } else { [parent, &[stem]].concat() };
            let is_root = name == ["lib"] || name == ["main"];
            if path.is_dir() {
                self.add(&path, &name);
            } else if path.extension().is_some_and(|extension| extension == "rs") && !is_root {
                self.0.insert(name, Module::parse(&fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// Finds the module that defines what `path` names, following re-exports.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let child = [from, std::slice::from_ref(first)].concat();
        let import = self.0.get(from).and_then(|module| module.imports.get(first));
        match (first.as_str(), import) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            ("self", _) => self.resolve(from, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(import)) if import[0] != *first => {
                self.resolve(from, &[import, rest].concat())
            }
            _ => from.to_vec(),
        }
    }

    /// Lists which file or folder imports which of its siblings, with one example of each.
    /// A module and its own children may import one another, so those imports are left out.
    fn imports_between_siblings(&self) -> BTreeMap<(Segments, Segments), String> {
        let mut imports = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.paths {
                let to = self.resolve(from, path);
                if let Some(fork) = from.iter().zip(&to).position(|(ours, theirs)| ours != theirs) {
                    let example = format!("{} uses {}", from.join("/"), path.join("::"));
                    imports.insert((from[..=fork].to_vec(), to[..=fork].to_vec()), example);
                }
            }
        }
        imports
    }

    /// Lists each line of these folders, with the name of its module.
    fn lines_of(&self, folders: &[&str]) -> Vec<(String, &str)> {
        let mut lines = Vec::new();
        for folder in folders {
            let before = lines.len();
            for (name, module) in self.0.iter().filter(|(name, _)| name[0] == *folder) {
                lines.extend(module.text.lines().map(|line| (name.join("/"), line)));
            }
            assert!(lines.len() > before, "there is no source in {folder}");
        }
        lines
    }
}

/// Describes each import that is part of a cycle.
fn cycles(source: &Source) -> Vec<String> {
    let imports = source.imports_between_siblings();
    let reaches = |start: &Segments, goal: &Segments| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            if seen.insert(module) {
                next.extend(imports.keys().filter(|(from, _)| from == module).map(|(_, to)| to));
            }
        }
        seen.contains(goal)
    };
    let cyclic = imports.iter().filter(|((from, to), _)| reaches(to, from));
    cyclic
        .map(|((from, to), example)| format!("{} -> {}: {example}", from.join("/"), to.join("/")))
        .collect()
}

#[test]
fn no_files_or_folders_import_one_another() {
    let cycles = cycles(&Source::read());
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_re_exports_folders_and_macros() {
    let source = |last: &str| {
        let files = [
            ("top", "pub use a::A; use b::inner::B;"),
            (
                "top/a",
                "use super::b::{self as other}; fn f() { println!(\"{}\", other::inner::B); }",
            ),
            ("top/b", ""),
            ("top/b/inner", last),
        ];
        let module = |(name, text): (&str, &str)| {
            (name.split('/').map(str::to_owned).collect(), Module::parse(text))
        };
        Source(files.into_iter().map(module).collect())
    };
    assert_eq!(cycles(&source("use crate::top::DefinedInTop;")), [""; 0]);
    assert_eq!(cycles(&source("use crate::top::{A, DefinedInTop};")).len(), 2);
}

#[test]
fn folders_import_only_earlier_layers() {
    let layer = |folder: &str| {
        let found = LAYERS.iter().position(|layer| layer.contains(&folder));
        found.unwrap_or_else(|| panic!("`{folder}` is in no layer"))
    };
    let mut imports = Source::read().imports_between_siblings();
    imports.retain(|(from, _), _| from.len() == 1);
    assert!(imports.len() > 20, "only {} imports were found", imports.len());
    imports.retain(|(from, to), _| layer(&to[0]) >= layer(&from[0]));
    assert!(imports.is_empty(), "these imports run the wrong way: {:#?}", imports.values());
}

#[test]
fn the_planner_and_the_control_loop_have_no_clock_and_no_io() {
    let banned = [
        "Clock",
        "Instant",
        "SystemTime",
        "::now(",
        "async ",
        "tokio::",
        "std::fs",
        "std::io",
        "std::env",
    ];
    let source = Source::read();
    let mut lines = source.lines_of(&["planner", "control"]);
    lines.retain(|(_, line)| banned.iter().any(|word| line.contains(word)));
    assert!(lines.is_empty(), "{lines:#?}");
}

#[test]
fn the_model_the_planner_and_the_control_loop_name_no_vendor() {
    let vendors = "aks amazon amazonaws asg aws azure cloudwatch ec2 ecs eks gce gke google karpenter \
                   kubernetes ocean parallelcluster slurm spotinst terraform";
    let source = Source::read();
    let mut lines = source.lines_of(&["model", "planner", "control"]);
    lines.retain(|(_, line)| {
        let line = line.to_lowercase();
        let mut words = line.split(|c: char| !c.is_alphanumeric());
        line.replace(['_', ' '], "").contains("autoscalinggroup")
            || words.any(|word| vendors.split(' ').any(|vendor| vendor == word))
    });
    assert!(lines.is_empty(), "{lines:#?}");
}
