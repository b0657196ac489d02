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

impl Line {
    /// Reads a line that has no continuations left.
    pub fn new(number: usize, text: &str) -> Self {
        let (keyword, arguments) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let (keyword, arguments) = (keyword.to_ascii_uppercase(), arguments.trim().to_owned());
        let acting = if keyword == "ONBUILD" { words::first(&arguments, '\\').0 } else { &keyword };
        let documents = match acting.to_ascii_uppercase().as_str() {
            "RUN" | "COPY" | "ADD" => split(&arguments, '\\').iter().filter_map(|w| Document::opened_by(w)).collect(),
            _ => Vec::new(),
        };
        Self { number, keyword, arguments, documents }
    }

    /// Takes the bodies of its here-documents from the lines that follow it.
    pub fn fill_documents<'a>(&mut self, lines: &mut impl Iterator<Item = &'a str>) -> Result<()> {
        self.documents.iter_mut().try_for_each(|document| fill(document, &mut *lines))
    }

    /// `start` followed by the here-documents, as they stand in a Dockerfile or a script.
    pub fn with_documents(&self, start: &str) -> String {
        let bodies = self.documents.iter().flat_map(|document| ["\n", &document.body, &document.name]);
        [start].into_iter().chain(bodies).collect()
    }
}

/// As [`words::split`], but `<< EOF` is one word, unless it is a shift inside `((…))`.
pub(super) fn split(text: &str, escape: char) -> Vec<String> {
    let (mut joined, mut is_arithmetic) = (Vec::<String>::new(), false);
    for word in words::split(text, escape) {
        let was_arithmetic = is_arithmetic;
        is_arithmetic = (is_arithmetic || word.contains("((")) && !word.contains("))");
        match joined.last_mut() {
            Some(last) if matches!(last.as_str(), "<<" | "<<-") && !was_arithmetic => *last += &word,
            _ => joined.push(word),
        }
    }
    joined
}

pub(super) fn at_line(number: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format!("Dockerfile line {number}"))
}

pub(super) fn read(text: &str, escape: char) -> Result<Vec<Line>> {
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let (mut lines, mut source) = (Vec::new(), text.lines().zip(1..));
    while let Some((mut part, number)) = source.find(|(line, _)| !is_blank(line)) {
        let mut joined = String::new();
        while let Some(start) = part.trim_end().strip_suffix(escape) {
            joined += start;
            part = source.find(|(line, _)| !is_blank(line)).map_or("", |(line, _)| line);
        }
        let mut line = Line::new(number, &(joined + part));
        line.fill_documents(&mut source.by_ref().map(|(line, _)| line)).map_err(at_line(number))?;
        lines.push(line);
    }
    Ok(lines)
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

pub(super) fn escape_directive(text: &str) -> char {
    let mut directives = text.lines().map_while(|line| line.trim().strip_prefix('#')?.split_once('='));
    let backtick = directives.any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if backtick { '`' } else { '\\' }
}
