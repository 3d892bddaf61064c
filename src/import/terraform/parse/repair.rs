//! Rewrites what Terraform accepts and hcl-edit does not. Every byte keeps its offset.
//!
//! - A line break in a `for` expression becomes a space, as do all those that mean nothing.
//! - A heredoc's line that only starts with the end marker is defaced. The text is read from the
//!   original.
//! - An empty heredoc becomes `""`.
//! - Of an object's items with the same key, all but the last are blanked.

use std::collections::HashMap;
use std::ops::Range;

pub enum Context<'a> {
    /// A file or a block, and whether the line has had its `=`.
    Body {
        in_value: bool,
    },
    Object {
        item: Option<(&'a [u8], usize)>,
        earlier: HashMap<&'a [u8], Range<usize>>,
    },
    /// Between brackets in which line breaks mean nothing.
    Brackets,
    Quoted,
    /// A heredoc with its end marker, or a template file.
    Lines(Option<&'a [u8]>),
}

struct Repair<'a> {
    text: &'a [u8],
    repaired: Vec<u8>,
    open: Vec<Context<'a>>,
}

pub fn repaired<'a>(text: &'a str, outermost: Context<'a>) -> String {
    let mut repair = Repair { text: text.as_bytes(), repaired: text.into(), open: vec![outermost] };
    let mut at = 0;
    while at < text.len() {
        at += match repair.open.last() {
            Some(Context::Quoted) => repair.in_text(at, None),
            Some(&Context::Lines(marker)) => repair.in_text(at, marker),
            Some(_) => repair.in_code(at),
            // More is closed than was opened, which the parser will report.
            None => break,
        };
    }
    String::from_utf8_lossy(&repair.repaired).into_owned()
}

fn length_while(text: &[u8], test: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| test(**byte)).count()
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-' || !byte.is_ascii()
}

fn line(text: &[u8]) -> &[u8] {
    text.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

/// The length of the comment that the text starts with, without the line break that ends it.
fn comment(text: &[u8]) -> Option<usize> {
    match text {
        [b'#', ..] | [b'/', b'/', ..] => Some(line(text).len()),
        [b'/', b'*', rest @ ..] => {
            Some(rest.windows(2).position(|pair| pair == b"*/").map_or(text.len(), |end| end + 4))
        }
        _ => None,
    }
}

fn starts_with_for(mut text: &[u8]) -> bool {
    while let Some(length) = comment(text.trim_ascii_start()) {
        text = text.trim_ascii_start().get(length..).unwrap_or_default();
    }
    let rest = text.trim_ascii_start().strip_prefix(b"for");
    rest.and_then(|rest| rest.first()).is_some_and(u8::is_ascii_whitespace)
}

/// The key that the text starts with, if it is a name or plain text.
fn key(text: &[u8]) -> &[u8] {
    let (key, after) = match text {
        [b'"', rest @ ..] => {
            let (key, after) =
                rest.split_at(length_while(rest, |byte| !b"\"\\\n{".contains(&byte)));
            (key, after.strip_prefix(b"\"").unwrap_or_default())
        }
        _ => text.split_at(length_while(text, in_name)),
    };
    match after.trim_ascii_start() {
        [b'=', b'=', ..] => &[],
        [b'=' | b':', ..] => key,
        _ => &[],
    }
}

impl<'a> Repair<'a> {
    fn from(&self, at: usize) -> &'a [u8] {
        self.text.get(at..).unwrap_or_default()
    }

    fn fill(&mut self, range: Range<usize>, byte: u8) {
        self.repaired.get_mut(range).unwrap_or_default().fill(byte);
    }

    /// This and `in_code` return how many bytes they took.
    fn in_text(&mut self, at: usize, marker: Option<&[u8]>) -> usize {
        let is_quoted = matches!(self.open.last(), Some(Context::Quoted));
        match (self.from(at), marker) {
            ([b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..], _) => return 3,
            ([b'$' | b'%', b'{', ..], _) => {
                self.open.push(Context::Brackets);
                return 2;
            }
            ([b'\\', ..], _) if is_quoted => return 2,
            ([b'"', ..], _) if is_quoted => _ = self.open.pop(),
            // The parser would let a string run on to the next quote, and report the wrong line.
            ([b'\n', ..], _) if is_quoted => {
                self.fill(at..at + 1, b'\\');
                self.fill(at + 1..at + 2, b'!');
                self.open.clear();
            }
            ([b'\n', rest @ ..], Some(marker)) => {
                let next = line(rest);
                if next.trim_ascii() == marker {
                    self.open.pop();
                    return 1 + next.len();
                }
                let start = at + 1 + length_while(next, |byte| byte.is_ascii_whitespace());
                if self.from(start).starts_with(marker) {
                    self.fill(start..start + marker.len(), b'.');
                }
            }
            _ => {}
        }
        1
    }

    fn in_code(&mut self, at: usize) -> usize {
        let rest = self.from(at);
        let in_brackets = matches!(self.open.last(), Some(Context::Brackets));
        if let Some(length) =
            comment(rest).or(rest.starts_with(b"\n").then_some(1).filter(|_| in_brackets))
        {
            if in_brackets {
                self.fill(at..at + length, b' ');
            }
            return length;
        }
        let byte = rest.first().copied().unwrap_or_default();
        self.follow_items(at, byte);
        let opened = match (rest, self.open.last()) {
            ([b'<', b'<', after @ ..], _) => return self.heredoc(at, after),
            ([b'"', ..], _) => Context::Quoted,
            ([b'{', ..], Some(Context::Body { in_value: false })) => {
                Context::Body { in_value: false }
            }
            ([b'{', after @ ..], _) if !starts_with_for(after) => {
                Context::Object { item: None, earlier: HashMap::new() }
            }
            ([b'{' | b'[' | b'(', ..], _) => Context::Brackets,
            ([b'}' | b']' | b')', ..], _) => {
                self.open.pop();
                return 1;
            }
            _ => return 1,
        };
        self.open.push(opened);
        1
    }

    fn follow_items(&mut self, at: usize, byte: u8) {
        let rest = self.from(at);
        match (self.open.last_mut(), byte) {
            (Some(Context::Body { in_value }), b'=' | b'\n') => *in_value = byte == b'=',
            (Some(Context::Object { item, earlier }), b',' | b'\n' | b'}') => {
                let Some((key, start)) = item.take().filter(|(key, _)| !key.is_empty()) else {
                    return;
                };
                if let Some(replaced) = earlier.insert(key, start..at + 1) {
                    self.fill(replaced, b' ');
                }
            }
            (Some(Context::Object { item: item @ None, .. }), _) if !byte.is_ascii_whitespace() => {
                *item = Some((key(rest), at));
            }
            _ => {}
        }
    }

    /// Takes the opening, up to its line break.
    fn heredoc(&mut self, at: usize, after: &'a [u8]) -> usize {
        let name = after.strip_prefix(b"-").unwrap_or(after);
        let (marker, body) = name.split_at(length_while(name, in_name));
        let opening = 2 + after.len() - body.len();
        let Some(first) = body.strip_prefix(b"\n").map(line) else { return opening };
        if first.trim_ascii() != marker {
            self.open.push(Context::Lines(Some(marker)));
            return opening;
        }
        let whole = opening + 1 + first.len();
        self.fill(at..at + whole, b' ');
        self.fill(at..at + 2, b'"');
        whole
    }
}
