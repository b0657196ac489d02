//! What commands print. Results go to stdout; progress and remarks go to stderr, so that `id=$(sandlot create)` works.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

// The `--json` flag, for `#[command(flatten)]`. It reaches subcommands too.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON if that was asked for, and otherwise leaves it to `plain`.
    pub fn print<T: Serialize>(self, value: &T, plain: impl FnOnce(&T) -> io::Result<()>) -> anyhow::Result<()> {
        Ok(if self.json { json(value) } else { plain(value) }?)
    }
}

/// Prints one line. Unlike `println!`, a closed pipe is an error and no panic.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// Tells the person something that is no part of the result.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// Prints aligned columns, one line for each row.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}

/// Prints one `name  value` line for each fact that has a value.
pub fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> io::Result<()> {
    let width = facts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    for (name, value) in facts {
        if let Some(value) = value {
            line(format_args!("{name:width$}  {}", printable(&value)))?;
        }
    }
    Ok(())
}

/// A value for a table, or a dash.
pub fn optional(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Dollars, with enough digits for a few seconds of a sandbox.
pub fn usd(amount: f64) -> String {
    let digits = if amount != 0.0 && amount.abs() < 1.0 { 4 } else { 2 };
    format!("{amount:.digits$} USD")
}

/// Escapes control characters, so that text from a guest or another user cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A moment as people say it: `in 14m 59s`, `3h 2m ago`.
pub fn relative(moment: Timestamp) -> String {
    let seconds = moment.duration_since(Timestamp::now()).as_secs();
    let span = duration(seconds.unsigned_abs());
    if seconds > 0 { format!("in {span}") } else { format!("{span} ago") }
}

/// The two largest units of a span of time.
pub fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        86400.. => format!("{}d {}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// A spinner with the time elapsed. It shows only on a terminal, and goes away when dropped.
pub fn spinner(message: impl Into<String>) -> ProgressBar {
    progress(ProgressBar::new_spinner(), "{spinner} {wide_msg} {elapsed}", message.into())
}

/// Shows a [`spinner`] until `work` is done.
pub async fn waiting<T>(message: &str, work: impl Future<Output = T>) -> T {
    let _spinner = spinner(message);
    work.await
}

/// Like [`spinner`], counting bytes, with a bar if their total is known.
pub fn transfer(message: impl Into<String>, total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => {
            progress(ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}", message.into())
        }
        None => progress(ProgressBar::new_spinner(), "{spinner} {msg} {bytes} {bytes_per_sec}", message.into()),
    }
}

fn progress(bar: ProgressBar, template: &str, message: String) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW_INTERVAL);
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_sent() {
        assert_eq!(printable("a\x1b[2J\n雪"), "a\\u{1b}[2J\\n雪");
    }
}
