//! Imports run one way, and the planner is pure.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may use those of earlier layers, and none of its own layer.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["policy"],
    &["planner", "aws", "net"],
    &["platform", "source", "store", "import"],
    &["daemon"],
    &["simulator"],
    &["cli"],
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => path
            .extension()
            .is_some_and(|extension| extension == "rs")
            .then(|| path.to_owned())
            .into_iter()
            .collect(),
    }
}

/// Each source file but the two roots, with its top module and its text.
fn modules() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let described = sources(&root).into_iter().map(|path| {
        let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap())
            .file_stem()
            .unwrap();
        (top.to_str().unwrap().to_owned(), path.clone(), fs::read_to_string(path).unwrap())
    });
    described.filter(|(top, ..)| top != "lib" && top != "main").collect()
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| {
        panic!("`{module}` is in no layer; import one module in each `use crate::`")
    })
}

#[test]
fn imports_run_one_way() {
    let mut imports = 0;
    for (module, path, text) in modules() {
        let code: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        for rest in code.split("crate::").skip(1) {
            let used: String =
                rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
            assert!(
                used == module || layer(&used) < layer(&module),
                "{} uses {used}",
                path.display()
            );
            imports += 1;
        }
        // The other way to reach a sibling.
        let depth = path.iter().skip_while(|part| *part != "src").count()
            - 1
            - usize::from(path.ends_with("mod.rs"));
        let outside_tests = code.split("#[cfg(test)]").next().unwrap();
        assert!(
            !outside_tests.contains(&"super::".repeat(depth)),
            "{} climbs out of {module}",
            path.display()
        );
    }
    assert!(imports > 100, "only {imports} imports were found");
}

#[test]
fn the_planner_and_the_loop_have_no_clock_no_io_and_no_platform_names() {
    let pure = |(module, path, _): &(String, PathBuf, String)| {
        module == "planner" || path.to_str().unwrap().contains("daemon/control")
    };
    let files: Vec<_> = modules().into_iter().filter(pure).collect();
    assert!(files.len() > 20);
    for (_, path, text) in files {
        for banned in [
            "Clock::",
            "Instant",
            "SystemTime",
            "::now(",
            "async ",
            "tokio::",
            "std::fs",
            "std::io",
            "std::env",
            "PlatformKind",
        ] {
            assert!(!text.contains(banned), "{} has `{banned}`", path.display());
        }
    }
}
