//! Where in the input something is, and what is wrong there.

use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: Rc<str>,
    /// 0 stands for the whole file.
    pub line: u32,
    /// In one of our descriptions of a module, which users cannot open. `file` is its title.
    pub built_in: bool,
}

impl Place {
    pub fn file(name: &str) -> Place {
        Place { file: name.into(), line: 0, built_in: false }
    }

    /// A line of this file. Text that was found on one line of a file stays on that line.
    pub fn line(&self, line: usize) -> Place {
        match self.line {
            0 => Place { line: line.try_into().unwrap_or(0), ..self.clone() },
            _ => self.clone(),
        }
    }

    /// This place if users can open it, else the first of `others` that they can.
    pub fn or<'a>(&'a self, others: impl IntoIterator<Item = &'a Place>) -> Place {
        std::iter::once(self).chain(others).find(|place| !place.built_in).unwrap_or(self).clone()
    }

    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { place: self.clone(), cause: cause.into(), fatal: false }
    }

    pub fn fatal(&self, cause: impl Into<String>) -> Fault {
        Fault { fatal: true, ..self.fault(cause) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place { built_in: true, file, .. } => write!(f, "set by {file}"),
            Place { line: 0, file, .. } => f.write_str(file),
            Place { file, line, .. } => write!(f, "{file}:{line}"),
        }
    }
}

/// It never quotes a value that may be sensitive.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Fault {
    pub place: Place,
    pub cause: String,
    /// It ends the import. Any other does so only if a capacity value depends on it, and `try`
    /// catches it.
    pub fatal: bool,
}

/// Turns offsets in a text into places.
pub struct Lines<'a> {
    file: &'a Place,
    breaks: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &str, file: &'a Place) -> Lines<'a> {
        Lines { file, breaks: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    pub fn at(&self, offset: usize) -> Place {
        self.file.line(1 + self.breaks.partition_point(|&end| end < offset))
    }
}
