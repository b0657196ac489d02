//! `.dockerignore`, and the glob patterns that it shares with `COPY`.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

pub const FILE_NAME: &str = ".dockerignore";
pub const MAX_BYTES: u64 = 64 << 10;
const MAX_PATTERNS: usize = 1000;
const MAX_PATTERN_BYTES: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("{0:?} is not a valid pattern")]
    Invalid(String),
    #[error("a pattern is over the limit of {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("it is over the limit of {MAX_PATTERNS} patterns")]
    TooMany,
}

pub fn glob(pattern: &str) -> Result<GlobMatcher, PatternError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(PatternError::TooLong);
    }
    // To Docker braces are plain, and `**.log` reaches into directories.
    let part = |part: &str| part.strip_prefix("**").filter(|rest| !rest.is_empty()).map(|rest| format!("**/*{rest}"));
    let parts: Vec<_> = pattern.split('/').map(|text| part(text).unwrap_or(text.into())).collect();
    let translated = parts.join("/").replace('{', "\\{").replace('}', "\\}");
    let glob = GlobBuilder::new(&translated).literal_separator(true).backslash_escape(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|_| PatternError::Invalid(pattern.to_owned()))
}

/// The pattern as a path from the top of the context, with no `.` or `..` in it.
fn clean(pattern: &str) -> String {
    let mut names = Vec::new();
    for name in pattern.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    names.join("/")
}

struct Rule {
    pattern: GlobMatcher,
    excludes: bool,
}

pub struct Ignore(Vec<Rule>);

impl Ignore {
    pub fn parse(bytes: &[u8]) -> Result<Self, PatternError> {
        let text = String::from_utf8_lossy(bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        let mut rules = Vec::new();
        for line in lines.map(str::trim) {
            let (excludes, pattern) = line.strip_prefix('!').map_or((true, line), |rest| (false, rest.trim()));
            let pattern = clean(pattern);
            if rules.len() == MAX_PATTERNS {
                return Err(PatternError::TooMany);
            }
            if !pattern.is_empty() {
                rules.push(Rule { pattern: glob(&pattern)?, excludes });
            }
        }
        Ok(Self(rules))
    }

    /// The last rule that matches a relative path, or a directory above it, decides.
    pub fn excludes(&self, path: &Path) -> bool {
        let candidates = || path.ancestors().filter(|path| !path.as_os_str().is_empty());
        let decisive = self.0.iter().rev().find(|rule| candidates().any(|path| rule.pattern.is_match(path)));
        decisive.is_some_and(|rule| rule.excludes)
    }

    /// Whether something inside an excluded directory might still be wanted.
    pub fn has_exceptions(&self) -> bool {
        self.0.iter().any(|rule| !rule.excludes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_rule_decides() {
        let ignore = Ignore::parse("\u{feff}# c\r\n/build/\r\n*.md\n!README.md\n**.log\n! build/keep\n{a}".as_bytes());
        let ignore = ignore.unwrap();
        for path in ["build/a/b", "a.md", "x/y/z.log", "z.log", "{a}"] {
            assert!(ignore.excludes(Path::new(path)), "{path}");
        }
        for path in ["README.md", "docs/a.md", "src/build", "build/keep/x", "a", "# c"] {
            assert!(!ignore.excludes(Path::new(path)), "{path}");
        }
    }
}
