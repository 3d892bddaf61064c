//! Writing to standard output, for people and for programs.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

use super::Failure;

pub(super) fn json(value: &impl Serialize) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub(super) fn json_line(value: &impl Serialize) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Prints nothing if there are no lines.
pub(super) fn section(title: &str, lines: impl Iterator<Item = String>) -> Result<(), Failure> {
    for (index, text) in lines.enumerate() {
        if index == 0 {
            line("")?;
            line(title)?;
        }
        text.lines().try_for_each(|part| line(format_args!("  {part}")))?;
    }
    Ok(())
}

pub(super) fn line(text: impl Display) -> Result<(), Failure> {
    Ok(writeln!(io::stdout(), "{}", printable(&text.to_string()))?)
}

/// Prints nothing if there are no rows.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Failure> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.row_count() > 0 {
        writeln!(io::stdout(), "{}", table.trim_fmt())?;
    }
    Ok(())
}

/// Names come from outside, and a control character in one must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
