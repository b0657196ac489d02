//! A Dockerfile as stages of steps.
//!
//! Words keep their quotes and variables here: they are expanded when the build is planned.

use super::flags::Flags;
use super::lines::{self, Document, Line, at_line};
use super::words;
use crate::{Error, Result};

pub(super) const MAX_BYTES: u64 = 1 << 20;
const MAX_STAGES: usize = 128;
pub(super) const MAX_INSTRUCTIONS: usize = 1000;
const MAX_TITLE_LETTERS: usize = 100;
/// They describe the image to other tools, and change nothing in a sandbox.
const DESCRIPTIVE: [&str; 6] = ["LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL", "HEALTHCHECK"];

pub(super) struct Dockerfile {
    pub escape: char,
    /// The `ARG`s before the first `FROM`.
    pub preamble: Vec<Step>,
    pub stages: Vec<Stage>,
}

pub(super) struct Stage {
    pub line: usize,
    pub title: String,
    pub from: String,
    pub platform: Option<String>,
    /// In lower case.
    pub name: Option<String>,
    pub steps: Vec<Step>,
}

pub(super) struct Step {
    pub line: usize,
    /// The instruction's start, for the log.
    pub title: String,
    pub instruction: Instruction,
}

pub(super) enum Instruction {
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    Cmd(Command),
    Entrypoint(Command),
    Run(Run),
    Copy(Copy),
    /// The text of the instruction that it defers.
    OnBuild(String),
    Descriptive,
}

pub(super) struct Run {
    pub command: Command,
    /// The value of each `--mount`.
    pub mounts: Vec<String>,
    pub is_offline: bool,
}

pub(super) enum Command {
    Argv(Vec<String>),
    Shell(String),
    /// A here-document that starts with `#!`.
    Script(String),
}

pub(super) struct Copy {
    pub paths: Vec<String>,
    pub documents: Vec<Document>,
    pub destination: String,
    pub from: Option<String>,
    pub chown: Option<String>,
    pub chmod: Option<String>,
    pub excluded: Vec<String>,
    pub checksum: Option<String>,
    pub unpack: Option<bool>,
    pub keeps_parents: bool,
    pub is_add: bool,
}

impl Step {
    /// The step that an `ONBUILD` deferred, for the `FROM` at `line`.
    pub fn of_trigger(text: &str, line: usize, escape: char) -> Result<Self> {
        let (trigger, instruction) = trigger(text, escape).map_err(|error| at_line(line)(error.about("ONBUILD")))?;
        Ok(Self { line, title: format!("ONBUILD {}", title(&trigger)), instruction })
    }
}

fn trigger(text: &str, escape: char) -> Result<(Line, Instruction)> {
    let mut source = text.lines();
    let mut line = Line::new(0, source.next().unwrap_or_default());
    line.fill_documents(&mut source)?;
    if matches!(line.keyword.as_str(), "ONBUILD" | "FROM" | "MAINTAINER") {
        return Err(Error::Invalid(format!("{} cannot be deferred", line.keyword)));
    }
    instruction(&line, escape).map(|instruction| (line, instruction))
}

fn title(line: &Line) -> String {
    // Continued lines leave their indentation behind.
    let words: Vec<_> = line.arguments.split_whitespace().take(MAX_TITLE_LETTERS).collect();
    format!("{} {:.MAX_TITLE_LETTERS$}", line.keyword, words.join(" "))
}

impl Dockerfile {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let escape = lines::escape_directive(text);
        let lines = lines::read(text, escape)?;
        if lines.len() > MAX_INSTRUCTIONS {
            return Err(Error::TooLarge(format!(
                "the Dockerfile is over the limit of {MAX_INSTRUCTIONS} instructions"
            )));
        }
        let mut dockerfile = Self { escape, preamble: Vec::new(), stages: Vec::new() };
        for line in lines {
            let located = at_line(line.number);
            dockerfile.add(line).map_err(located)?;
        }
        if dockerfile.stages.is_empty() {
            return Err(invalid("the Dockerfile has no FROM"));
        }
        Ok(dockerfile)
    }

    fn add(&mut self, line: Line) -> Result<()> {
        let title = title(&line);
        if line.keyword == "FROM" {
            return self.add_stage(&line, title);
        }
        let step = Step { line: line.number, title, instruction: instruction(&line, self.escape)? };
        match self.stages.last_mut() {
            Some(stage) => stage.steps.push(step),
            None if matches!(step.instruction, Instruction::Arg(_)) => self.preamble.push(step),
            None => return Err(invalid("only ARG may come before the first FROM")),
        }
        Ok(())
    }

    fn add_stage(&mut self, line: &Line, title: String) -> Result<()> {
        let (flags, rest) = Flags::of(line, &["platform"], self.escape)?;
        let (from, name) = match &words::split(rest, self.escape)[..] {
            [from] => (from.clone(), None),
            [from, word, name] if word.eq_ignore_ascii_case("as") => (from.clone(), Some(name.to_lowercase())),
            _ => return Err(invalid("write FROM IMAGE or FROM IMAGE AS NAME")),
        };
        if self.stages.len() == MAX_STAGES {
            return Err(Error::TooLarge(format!("more than the limit of {MAX_STAGES} stages")));
        }
        let platform = flags.last("platform");
        self.stages.push(Stage { line: line.number, title, from, platform, name, steps: Vec::new() });
        Ok(())
    }

    /// The stage with this name or number, among the first `before`. Of two with one name, the later counts.
    pub fn stage(&self, name: &str, before: usize) -> Option<usize> {
        let named = self.stages[..before].iter().rposition(|stage| stage.name == Some(name.to_lowercase()));
        named.or(name.parse().ok().filter(|&index| index < before))
    }
}

fn invalid(text: &str) -> Error {
    Error::Invalid(text.into())
}

fn instruction(line: &Line, escape: char) -> Result<Instruction> {
    let arguments = line.arguments.as_str();
    let instruction = match line.keyword.as_str() {
        "ARG" => Instruction::Arg(words::split(arguments, escape).iter().map(|word| assignment(word)).collect()),
        "ENV" => Instruction::Env(variables(arguments, escape)?),
        "WORKDIR" => Instruction::Workdir(arguments.into()),
        "USER" => Instruction::User(arguments.into()),
        "SHELL" => match command(arguments) {
            Command::Argv(argv) if !argv.is_empty() => Instruction::Shell(argv),
            _ => return Err(invalid(r#"SHELL takes a JSON list, such as ["bash", "-c"]"#)),
        },
        "CMD" => Instruction::Cmd(command(arguments)),
        "ENTRYPOINT" => Instruction::Entrypoint(command(arguments)),
        "RUN" => Instruction::Run(run(line, escape)?),
        "COPY" | "ADD" => Instruction::Copy(copy(line, escape)?),
        "ONBUILD" => {
            let text = line.with_documents(arguments);
            trigger(&text, escape).map_err(|error| error.about("ONBUILD"))?;
            Instruction::OnBuild(text)
        }
        keyword if DESCRIPTIVE.contains(&keyword) => Instruction::Descriptive,
        keyword => return Err(Error::Invalid(format!("the instruction {keyword:.40} is not supported"))),
    };
    if arguments.is_empty() {
        return Err(Error::Invalid(format!("{} needs an argument", line.keyword)));
    }
    Ok(instruction)
}

fn assignment(word: &str) -> (String, Option<String>) {
    word.split_once('=').map_or((word.into(), None), |(name, value)| (name.into(), Some(value.into())))
}

fn variables(arguments: &str, escape: char) -> Result<Vec<(String, String)>> {
    if let Some((name, value)) = arguments.split_once(char::is_whitespace).filter(|(name, _)| !name.contains('=')) {
        return Ok(vec![(name.into(), value.trim_start().into())]);
    }
    let pair = |word: &String| match assignment(word) {
        (name, Some(value)) if !name.is_empty() => Ok((name, value)),
        _ => Err(Error::Invalid(format!("ENV takes NAME=VALUE, not {word:.40}"))),
    };
    words::split(arguments, escape).iter().map(pair).collect()
}

fn command(text: &str) -> Command {
    serde_json::from_str(text).map_or_else(|_| Command::Shell(text.into()), Command::Argv)
}

fn run(line: &Line, escape: char) -> Result<Run> {
    let (flags, text) = Flags::of(line, &["mount", "network", "security"], escape)?;
    let unsupported = |flag: &str, value: &str| Error::Invalid(format!("RUN --{flag}={value:.40} is not supported"));
    if let Some(security) = flags.last("security").filter(|security| security != "sandbox") {
        return Err(unsupported("security", &security));
    }
    let is_offline = match flags.last("network").as_deref() {
        // The host's network is what a build has by default, as far as the account's rules allow.
        None | Some("default" | "host") => false,
        Some("none") => true,
        Some(other) => return Err(unsupported("network", other)),
    };
    let command = match &line.documents[..] {
        [] => match command(text) {
            Command::Argv(argv) if argv.is_empty() => return Err(invalid("RUN needs a program")),
            command => command,
        },
        [only] if lines::split(text, escape).len() == 1 => match only.body.starts_with("#!") {
            true => Command::Script(only.body.clone()),
            false => Command::Shell(only.body.clone()),
        },
        // The shell reads these itself.
        _ => Command::Shell(line.with_documents(text) + "\n"),
    };
    Ok(Run { command, mounts: flags.all("mount"), is_offline })
}

fn copy(line: &Line, escape: char) -> Result<Copy> {
    let is_add = line.keyword == "ADD";
    let own = if is_add { ["checksum", "unpack"] } else { ["from", "parents"] };
    // `--link` changes how Docker caches, not what is copied.
    let (flags, rest) = Flags::of(line, &[&["chown", "chmod", "exclude", "link"][..], &own].concat(), escape)?;
    let mut paths: Vec<String> = serde_json::from_str(rest).unwrap_or_else(|_| lines::split(rest, escape));
    let destination = paths.pop().filter(|_| !paths.is_empty());
    let destination = destination.ok_or_else(|| invalid("a source and a destination are needed"))?;
    paths.retain(|path| Document::opened_by(path).is_none());
    Ok(Copy {
        paths,
        documents: line.documents.clone(),
        destination,
        from: flags.last("from"),
        chown: flags.last("chown"),
        chmod: flags.last("chmod"),
        excluded: flags.all("exclude"),
        checksum: flags.last("checksum"),
        unpack: flags.switch("unpack")?,
        keeps_parents: flags.switch("parents")?.unwrap_or(false),
        is_add,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scripts(text: &str) -> Vec<String> {
        let steps = Dockerfile::parse(text).unwrap().stages.remove(0).steps.into_iter();
        let script = |step: Step| match step.instruction {
            Instruction::Run(Run { command: Command::Shell(script) | Command::Script(script), .. }) => Some(script),
            _ => None,
        };
        steps.filter_map(script).collect()
    }

    #[test]
    fn a_bom_crlf_comments_and_continued_lines_read_as_the_clean_form() {
        let text = "\u{feff}# note\r\nfrom a\r\nRUN one \\ \r\n  # note\r\n\r\n && two\r\nRUN <<EOF\r\nx\r\nEOF\r\n";
        assert_eq!(scripts(text), ["one  && two", "x\n"]);
        assert_eq!(scripts("# escape=`\nFROM a\nRUN a\\ `\nb"), ["a\\ b"]);
    }

    #[test]
    fn here_documents_may_stand_anywhere_in_a_command() {
        let text = "FROM a\nRUN cat <<A >a && cat <<-'B' >b\n# kept\nA\n\tFROM\n\tB\nRUN echo '<<X' $((1 <<2))";
        assert_eq!(scripts(text), ["cat <<A >a && cat <<-'B' >b\n# kept\nA\nFROM\nB\n", "echo '<<X' $((1 <<2))"]);
    }

    #[test]
    fn a_space_may_follow_the_marker_of_a_here_document_but_a_shift_opens_none() {
        let text = "FROM a\nRUN cat >a << 'A'\nx\nA\nRUN --network=none << B\ny\nB\nRUN echo $(( a << b ))";
        assert_eq!(scripts(text), ["cat >a << 'A'\nx\nA\n", "y\n", "echo $(( a << b ))"]);
    }

    #[test]
    fn what_is_not_supported_is_refused_with_its_line() {
        for last in ["ONBUILD FROM x", "RUN --device=gpu x", "RUN --security=insecure x", "COPY a", "ENV A", "RUN <<E"]
        {
            let error = Dockerfile::parse(&format!("FROM a\n\nLABEL a=\\\nb\n{last}")).err().unwrap();
            assert!(error.to_string().starts_with("Dockerfile line 5: "), "{error}");
        }
    }

    #[test]
    fn fuzz_a_refusal_says_why() {
        let sample = "ARG A=1\nFROM base:${A:-2} AS one\nENV B=\"x y\" \\\n C='z'\nRUN <<END\necho $B\nEND\n\
                      COPY --from=one --chown=1:1 [\"a\", \"b\"]\nCMD [\"sh\"]\n";
        sandlot_fuzz::fuzz(&[sample], |bytes| {
            let parsed = Dockerfile::parse(&String::from_utf8_lossy(bytes));
            parsed.inspect_err(|error| assert!(!error.to_string().is_empty())).is_ok()
        });
    }
}
