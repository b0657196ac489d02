//! Cuts a Dockerfile into instructions: comments, continued lines and here-documents.
//!
//! Done here because the `parse-dockerfile` crate reads a here-document only at the very start of a
//! `RUN`, which rules out `RUN python3 <<EOF` and `RUN cat <<EOF >file`.

use super::words;
use crate::{Error, Result};

pub(super) struct Line {
    pub number: usize,
    /// In upper case.
    pub keyword: String,
    pub arguments: String,
    pub documents: Vec<Document>,
}

#[derive(Clone)]
pub(super) struct Document {
    pub name: String,
    pub body: String,
    /// Its name was not quoted.
    pub expands: bool,
    strips_tabs: bool,
}

impl Document {
    /// Reads a word such as `<<EOF`, `<<-"EOF"` or `3<<EOF`.
    pub fn opened_by(word: &str) -> Option<Self> {
        let rest = word.trim_start_matches(|letter: char| letter.is_ascii_digit()).strip_prefix("<<")?;
        let (strips_tabs, quoted) = rest.strip_prefix('-').map_or((false, rest), |rest| (true, rest));
        let name = quoted.replace(['"', '\'', '\\'], "");
        let is_name = !name.is_empty() && !name.contains(['<', '>', '(', ')', '/', ';', '|', '&']);
        is_name.then(|| Self { expands: name == quoted, name, body: String::new(), strips_tabs })
    }
}

pub(super) fn at_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format!("Dockerfile line {number}"))
}

/// Returns the instructions and the escape character.
pub(super) fn read(text: &str) -> Result<(Vec<Line>, char)> {
    let text = text.trim_start_matches('\u{feff}');
    let escape = escape_directive(text);
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let (mut lines, mut source) = (Vec::new(), text.lines().zip(1..));
    while let Some((mut part, number)) = source.find(|(line, _)| !is_blank(line)) {
        let mut joined = String::new();
        while let Some(start) = part.trim_end().strip_suffix(escape) {
            joined += start;
            part = source.find(|(line, _)| !is_blank(line)).map_or("", |(line, _)| line);
        }
        joined += part;
        let (keyword, arguments) = joined.trim().split_once(char::is_whitespace).unwrap_or((joined.trim(), ""));
        let (keyword, arguments) = (keyword.to_ascii_uppercase(), arguments.trim().to_owned());
        let mut documents: Vec<Document> = match keyword.as_str() {
            "RUN" | "COPY" | "ADD" => {
                words::split(&arguments, '\\').iter().filter_map(|w| Document::opened_by(w)).collect()
            }
            _ => Vec::new(),
        };
        for document in &mut documents {
            fill(document, source.by_ref().map(|(line, _)| line)).map_err(at_line(number))?;
        }
        lines.push(Line { number, keyword, arguments, documents });
    }
    Ok((lines, escape))
}

fn fill<'a>(document: &mut Document, lines: impl Iterator<Item = &'a str>) -> Result<()> {
    for line in lines {
        let line = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
        if line == document.name {
            return Ok(());
        }
        document.body.extend([line, "\n"]);
    }
    Err(Error::Invalid(format!("the here-document {:.40} never ends", document.name)))
}

fn escape_directive(text: &str) -> char {
    let mut directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    let backtick = directives.any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if backtick { '`' } else { '\\' }
}
