//! From E2B's steps to a Dockerfile.
//!
//! The two differ where nothing is said: in E2B a step runs as `user`, in the home of whoever runs it, under a login
//! shell, and what is copied belongs to the current user.

use std::collections::BTreeMap;

use sandlot_core::{Error, Result, input};
use serde_json::json;

use crate::e2b::sudo;

const PROVISION: &str = include_str!("provision.sh");
/// A login shell would otherwise replace the image's `PATH`.
const KEEP_PATH: &str =
    r"[ ! -f /etc/profile ] || sed -i -E 's/^([[:space:]]*)(export )?PATH=/\1: PATH=/' /etc/profile";
const ADD_USER: &str =
    r#"id "$0" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "$0" || adduser -D -s /bin/bash "$0""#;
/// A line of a Dockerfile cannot hold a newline, so that is passed as an argument of the build.
pub(super) const NEWLINE: &str = "SANDLOT_NEWLINE";
pub(super) const DEFAULT_USER: &str = "user";
/// An image with no working directory has `/`, so this variable marks one whose steps asked for that.
const ROOT_IS_CHOSEN: &str = "SANDLOT_WORKDIR_IS_SET";
/// The names of the variables that steps have set. As in E2B they are for builds and the start command, so they may
/// hold a token that code in the sandbox must not read.
const BUILD_ONLY: &str = "SANDLOT_BUILD_ONLY";
/// The start command's directory, so that it is the same in a template that inherits the command.
pub(super) const START_DIRECTORY: &str = "SANDLOT_START_DIRECTORY";

/// Leaves what a sandbox of this image gets. `PATH` stays, since it would take the base's directories with it.
pub(crate) fn drop_build_variables(env: &mut BTreeMap<String, String>) {
    for name in env.remove(BUILD_ONLY).unwrap_or_default().split_whitespace().filter(|&name| name != "PATH") {
        env.remove(name);
    }
}

/// Without a working directory, each user starts at home.
pub(in crate::e2b) fn has_workdir(workdir: &str, env: &BTreeMap<String, String>) -> bool {
    !workdir.trim_matches('/').is_empty() || env.contains_key(ROOT_IS_CHOSEN)
}

pub struct Step {
    pub action: Action,
    /// This step and those after it run even if they are cached.
    pub force: bool,
}

pub enum Action {
    Run {
        command: String,
        user: Option<String>,
    },
    /// `hash` names the upload that has the files.
    Copy {
        source: String,
        destination: String,
        owner: Option<String>,
        mode: Option<String>,
        hash: String,
    },
    Env(Vec<(String, String)>),
    Workdir(String),
    User(String),
}

/// What a build starts from.
pub(super) struct BaseImage {
    pub image: String,
    /// It has been given the user and the tools that every template has.
    pub is_provisioned: bool,
    pub user: String,
    /// Otherwise each user starts at home.
    pub has_workdir: bool,
}

pub(super) struct Recipe {
    /// Each with the number of its step, from 1, or 0 for what comes before them.
    lines: Vec<(usize, String)>,
    step: usize,
    user: String,
    has_workdir: bool,
    copies: usize,
}

/// One word of a Dockerfile, in which variables are still expanded.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', &format!("${{{NEWLINE}}}")))
}

/// For what stands in a Dockerfile with no quotes.
fn plain<'a>(field: &str, text: &'a str, marks: &str) -> Result<&'a str> {
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter));
    if is_plain && !text.is_empty() && !text.starts_with('-') {
        return Ok(text);
    }
    Err(Error::invalid(format!("{field} must be letters, digits and {marks} but {} is not", input::quoted(text))))
}

pub(super) fn in_login_shell(script: &str) -> Vec<String> {
    ["/bin/bash", "-l", "-c", script].map(str::to_owned).into()
}

fn user_name(text: &str) -> Result<&str> {
    plain("a user", text, "-_.:")
}

impl Recipe {
    /// `build` makes the cache keys of forced steps its own.
    pub fn new(base: &BaseImage, steps: &[Step], build: &str) -> Result<Self> {
        let (user, has_workdir) = (user_name(&base.user)?.to_owned(), base.has_workdir);
        let mut recipe = Self { lines: Vec::new(), step: 0, user, has_workdir, copies: 0 };
        recipe.add("FROM scratch AS uploads");
        let copies = steps.iter().zip(1..).filter(|(step, _)| matches!(step.action, Action::Copy { .. }));
        for (number, (_, step)) in copies.enumerate() {
            recipe.lines.push((step, format!("ADD {number} /{number}/")));
        }
        recipe.begin(base)?;
        for Step { action, force } in steps {
            recipe.step += 1;
            if *force {
                recipe.add(format!("ARG SANDLOT_BUILD={build}"));
            }
            let number = recipe.step;
            recipe.act(action).map_err(|error| error.context(format!("step {number}")))?;
        }
        Ok(recipe)
    }

    pub fn dockerfile(&self) -> String {
        self.lines.iter().flat_map(|(_, line)| [line, "\n"]).collect()
    }

    /// The step that a line of the Dockerfile came from, as clients name it.
    pub fn step_at(&self, line: usize) -> Option<String> {
        let (step, _) = self.lines.get(line.checked_sub(1)?)?;
        Some(if *step == 0 { "base".to_owned() } else { step.to_string() })
    }

    /// Who a step after the last would run as.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The script of a start command, or of its check.
    pub fn start_script(&self, command: &str) -> String {
        if self.has_workdir { format!("cd \"${START_DIRECTORY}\"; {command}") } else { format!("cd; {command}") }
    }

    fn add(&mut self, line: impl Into<String>) {
        self.lines.push((self.step, line.into()));
    }

    fn begin(&mut self, base: &BaseImage) -> Result<()> {
        self.add(format!("FROM {}", plain("an image", &base.image, "-_./:@[]")?));
        self.add("USER root");
        if !base.has_workdir {
            self.add("WORKDIR /");
        }
        self.add(format!("COPY --chmod={:o} <<RULE {}", sudo::MODE, sudo::PATH));
        self.add(sudo::RULE.trim_end());
        self.add("RULE");
        let provision = if base.is_provisioned { "" } else { PROVISION };
        self.add(format!("RUN {}", json!(["/bin/sh", "-c", format!("{provision}{KEEP_PATH}")])));
        self.add(format!("USER {}", self.user));
        Ok(())
    }

    fn run_as(&mut self, user: &str, argv: &[String]) {
        let switches = user != self.user;
        if switches {
            self.add(format!("USER {user}"));
        }
        self.add(format!("RUN {}", json!(argv)));
        if switches {
            self.add(format!("USER {}", self.user));
        }
    }

    fn act(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Run { command, user } => {
                let user = user_name(user.as_deref().unwrap_or(&self.user))?.to_owned();
                let go_home = if self.has_workdir { "" } else { "cd; " };
                self.run_as(&user, &in_login_shell(&format!("{go_home}{command}")));
            }
            Action::Copy { source, destination, owner, mode, .. } => {
                let owner = user_name(owner.as_deref().unwrap_or(&self.user))?;
                let mode = mode.as_deref().map(|mode| plain("a mode", mode, "+-=,")).transpose()?.unwrap_or_default();
                // The client has applied the wildcards, so the directory above the first one holds just the matches.
                let fixed = source.split('/').take_while(|part| !part.contains(['*', '?', '[', '{']));
                let source = quoted(&format!("/{}/{}", self.copies, Vec::from_iter(fixed).join("/")));
                let paths = json!([source.replace('$', r"\$"), quoted(&self.placed(destination))]);
                self.add(format!("COPY --from=uploads --chown={owner} --chmod={mode} {paths}"));
                self.copies += 1;
            }
            Action::Env(pairs) => {
                for (name, value) in pairs {
                    if value.contains('\n') {
                        self.add(format!("ARG {NEWLINE}"));
                    }
                    let name = plain("a variable's name", name, "-_.")?;
                    self.add(format!("ENV {name}={} {BUILD_ONLY}=\"${BUILD_ONLY} {name}\"", quoted(value)));
                }
            }
            Action::Workdir(path) => {
                self.add(format!("WORKDIR {}", quoted(path)));
                if path.chars().all(|letter| "/.".contains(letter)) {
                    self.add(format!("ENV {ROOT_IS_CHOSEN}=1"));
                }
                self.has_workdir = true;
            }
            Action::User(user) => {
                let is_known = ["root", DEFAULT_USER, &self.user].contains(&user_name(user)?);
                // A number needs no account, and a group cannot be made on the way.
                if !is_known && !user.contains(':') && user.parse::<u32>().is_err() {
                    self.run_as("root", &["/bin/sh", "-c", ADD_USER, user].map(str::to_owned));
                }
                self.user.clone_from(user);
                self.add(format!("USER {user}"));
            }
        }
        Ok(())
    }

    fn placed(&self, destination: &str) -> String {
        match self.user.as_str() {
            _ if self.has_workdir || destination.starts_with(['/', '$']) => destination.to_owned(),
            "root" => format!("/root/{destination}"),
            user => format!("/home/{user}/{destination}"),
        }
    }
}
