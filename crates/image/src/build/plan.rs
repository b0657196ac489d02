//! What a build will do: the stages that its target needs, with every variable expanded and every value checked.
//!
//! No variable depends on what a step does, so all this is known, and can be refused, before the first one runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::dockerfile::{self, Command, Dockerfile, Instruction, MAX_INSTRUCTIONS, Step};
use super::lines::at_line;
use super::mounts::Mounts;
use super::request::Request;
use super::words::Expander;
use super::{Build, Host, Run, platform};
use crate::{Config, Error, Image, Result};

/// Each stage or image that `--from` names is held in memory until the build ends.
const MAX_SOURCES: usize = 16;
const MAX_ARGUMENT_BYTES: usize = 128 << 10;
/// Every `RUN` gets these from the caller without an `ARG`, in upper or lower case.
const PROXY_ARGUMENTS: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"];

type Variables = BTreeMap<String, String>;

pub(super) struct Plan {
    /// Each comes after those that it needs, so the target is the last.
    pub stages: Vec<PlannedStage>,
    pub images: HashMap<String, Image>,
}

pub(super) struct PlannedStage {
    pub base: Origin,
    /// The first is its `FROM`.
    pub steps: Vec<PlannedStep>,
    pub config: Config,
    arguments: Variables,
}

pub(super) struct PlannedStep {
    pub line: usize,
    pub title: String,
    pub action: Action,
}

pub(super) enum Action {
    /// It changes only the stage's settings.
    None,
    MakeDirectory {
        path: String,
        user: Option<String>,
    },
    Run {
        run: Run,
        mounts: Mounts,
        /// What each of the mounts takes its files from, if it names anything.
        origins: Vec<Option<Origin>>,
    },
    Copy {
        request: Request,
        /// `None` is the context.
        origin: Option<Origin>,
    },
}

/// What a name after `FROM` or `from=` means.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Scratch,
    /// A key of [`Plan::images`].
    Image(String),
    /// An index into [`Plan::stages`].
    Stage(usize),
}

/// Why a stage could not be planned. It is tried again once what it needs is there, so nothing recurses.
enum Obstacle {
    NeedsStage(usize),
    NeedsImage(String),
    Refused(Error),
}

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Obstacle {
    fn at(self, line: usize) -> Self {
        if let Self::Refused(error) = self { Self::Refused(at_line(line)(error)) } else { self }
    }
}

struct Planner<'a> {
    build: &'a Build,
    dockerfile: &'a Dockerfile,
    expander: Expander,
    globals: Variables,
    plan: Plan,
    /// From the index of a stage in the Dockerfile to that in the plan.
    planned: HashMap<usize, usize>,
    sources: HashSet<Origin>,
}

/// A stage while it is planned.
struct State {
    /// In the Dockerfile.
    index: usize,
    config: Config,
    arguments: Variables,
    /// An `ENTRYPOINT` drops the `CMD` of the base, but not one from its own stage.
    has_own_cmd: bool,
}

impl Plan {
    /// Gets the images that the build needs from `host`.
    pub async fn of<H: Host>(build: &Build, host: &H) -> Result<Self, H::Error> {
        let dockerfile = &Dockerfile::parse(&build.context.dockerfile)?;
        let count = dockerfile.stages.len();
        let target = match &build.target {
            None => count - 1,
            Some(name) => dockerfile
                .stage(name, count)
                .ok_or_else(|| Error::Invalid(format!("target: the Dockerfile has no stage {name:?}")))?,
        };
        let (mut planner, mut pending) = (Planner::new(build, dockerfile)?, vec![target]);
        while let Some(&index) = pending.last() {
            match planner.stage(index) {
                Ok(()) => _ = pending.pop(),
                Err(Obstacle::NeedsStage(earlier)) => pending.push(earlier),
                Err(Obstacle::NeedsImage(name)) => {
                    let image = host.image(&name).await?;
                    planner.plan.images.insert(name, image);
                }
                Err(Obstacle::Refused(error)) => return Err(error.into()),
            }
        }
        planner.plan.check_context(build)?;
        Ok(planner.plan)
    }

    pub fn steps(&self) -> impl Iterator<Item = &PlannedStep> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }

    /// A file that the context lacks should not cost the steps before it.
    fn check_context(&self, build: &Build) -> Result<()> {
        let context = &build.context.tree;
        self.steps().try_for_each(|PlannedStep { line, action, .. }| {
            match action {
                Action::Copy { request, origin: None } => request.check_paths(context),
                Action::Run { mounts, .. } => mounts.check_paths(context),
                _ => Ok(()),
            }
            .map_err(at_line(*line))
        })
    }
}

impl<'a> Planner<'a> {
    fn new(build: &'a Build, dockerfile: &'a Dockerfile) -> Result<Self> {
        let (mut expander, mut globals) = (Expander::new(dockerfile.escape), platform::arguments());
        expander.variables = globals.clone();
        for Step { line, instruction, .. } in &dockerfile.preamble {
            if let Instruction::Arg(declared) = instruction {
                declare(&mut globals, declared, &mut expander, build, &Variables::new()).map_err(at_line(*line))?;
            }
        }
        let plan = Plan { stages: Vec::new(), images: HashMap::new() };
        Ok(Self { build, dockerfile, expander, globals, plan, planned: HashMap::new(), sources: HashSet::new() })
    }

    fn stage(&mut self, index: usize) -> Result<(), Obstacle> {
        let stage = &self.dockerfile.stages[index];
        let base = self.base(index).map_err(|obstacle| obstacle.at(stage.line))?;
        let (mut config, arguments) = match &base {
            Origin::Scratch => Default::default(),
            Origin::Image(name) => (self.plan.images[name].config.clone(), Variables::new()),
            Origin::Stage(at) => (self.plan.stages[*at].config.clone(), self.plan.stages[*at].arguments.clone()),
        };
        let trigger = |text: String| Step::of_trigger(&text, stage.line, self.dockerfile.escape);
        let triggers: Vec<_> = config.on_build.drain(..).map(trigger).collect::<Result<_>>()?;
        if self.plan.steps().count() + 1 + triggers.len() + stage.steps.len() > MAX_INSTRUCTIONS {
            let text = format!("with those of ONBUILD, more than the limit of {MAX_INSTRUCTIONS} instructions");
            return Err(at_line(stage.line)(Error::TooLarge(text)).into());
        }
        let mut state = State { index, config, arguments, has_own_cmd: false };
        let mut steps = vec![PlannedStep { line: stage.line, title: stage.title.clone(), action: Action::None }];
        for Step { line, title, instruction } in triggers.iter().chain(&stage.steps) {
            let action = self.action(&mut state, instruction).map_err(|obstacle| obstacle.at(*line))?;
            steps.push(PlannedStep { line: *line, title: title.clone(), action });
        }
        self.planned.insert(index, self.plan.stages.len());
        self.plan.stages.push(PlannedStage { base, steps, config: state.config, arguments: state.arguments });
        Ok(())
    }

    fn base(&mut self, index: usize) -> Result<Origin, Obstacle> {
        let stage = &self.dockerfile.stages[index];
        self.expander.variables = self.globals.clone();
        platform::check(&self.expander.word(stage.platform.as_deref().unwrap_or_default())?)?;
        match self.expander.word(&stage.from)? {
            name if name.is_empty() => {
                Err(Error::Invalid(format!("{:.100} is empty: see --build-arg", stage.from)).into())
            }
            name => self.origin(name, index),
        }
    }

    /// What `name` means in the stage `user`.
    fn origin(&self, name: String, user: usize) -> Result<Origin, Obstacle> {
        match self.dockerfile.stage(&name, user) {
            Some(index) => self.planned.get(&index).map(|at| Origin::Stage(*at)).ok_or(Obstacle::NeedsStage(index)),
            None if name == "scratch" => Ok(Origin::Scratch),
            None if self.plan.images.contains_key(&name) => Ok(Origin::Image(name)),
            None => Err(Obstacle::NeedsImage(name)),
        }
    }

    /// The same for a name that files are taken from.
    fn source(&mut self, name: Option<String>, user: usize) -> Result<Option<Origin>, Obstacle> {
        let Some(name) = name else { return Ok(None) };
        let stage = |before| self.dockerfile.stage(&name, before);
        if stage(user).is_none() && stage(self.dockerfile.stages.len()).is_some() {
            return Err(Error::Invalid(format!("the stage {name:.40} must come before the one that uses it")).into());
        }
        let origin = self.origin(name, user)?;
        self.sources.insert(origin.clone());
        if self.sources.len() > MAX_SOURCES {
            return Err(Error::TooLarge(format!("--from names more than the limit of {MAX_SOURCES} sources")).into());
        }
        Ok(Some(origin))
    }

    fn action(&mut self, state: &mut State, instruction: &Instruction) -> Result<Action, Obstacle> {
        let State { index, config, arguments, has_own_cmd } = state;
        let expander = &mut self.expander;
        expander.variables = arguments.clone().into_iter().chain(config.env.clone()).collect();
        // A step may keep a copy of each.
        expander.budget.spend(bytes_of(arguments) + config.bytes())?;
        let mut action = Action::None;
        match instruction {
            Instruction::Run(run) => action = self.run(run, config, *index)?,
            Instruction::Copy(copy) => {
                let request = Request::of(copy, expander, config)?;
                let from = copy.from.as_deref().map(|name| expander.word(name)).transpose()?;
                action = Action::Copy { request, origin: self.source(from, *index)? };
            }
            Instruction::Workdir(path) => {
                config.workdir = config.absolute(&expander.word(path)?);
                action = Action::MakeDirectory { path: config.workdir.clone(), user: config.user.clone() };
            }
            Instruction::Arg(declared) => declare(arguments, declared, expander, self.build, &self.globals)?,
            Instruction::Env(pairs) => {
                for (name, value) in pairs {
                    config.env.insert(expander.word(name)?, expander.word(value)?);
                }
            }
            Instruction::User(user) => config.user = Some(expander.word(user)?).filter(|user| !user.is_empty()),
            Instruction::Shell(shell) => config.shell = shell.clone(),
            Instruction::Cmd(command) => (config.cmd, *has_own_cmd) = (argv_of(command, config), true),
            Instruction::Entrypoint(command) => {
                config.entrypoint = argv_of(command, config);
                config.cmd.retain(|_| *has_own_cmd);
            }
            Instruction::OnBuild(trigger) => config.on_build.push(trigger.clone()),
            Instruction::Descriptive => {}
        }
        config.check()?;
        Ok(action)
    }

    fn run(&mut self, run: &dockerfile::Run, config: &Config, stage: usize) -> Result<Action, Obstacle> {
        let (secrets, env) = (&self.build.context.secrets, self.expander.variables.clone());
        let mounts = Mounts::parse(&run.mounts, &self.expander, config, secrets)?;
        let is_proxy = |name: &String| PROXY_ARGUMENTS.contains(&name.to_uppercase().as_str());
        let mut uncached_env = self.build.arguments.clone();
        uncached_env.retain(|name, _| is_proxy(name) && !env.contains_key(name));
        for (name, id) in &mounts.variables {
            uncached_env.insert(name.clone(), String::from_utf8_lossy(secrets.get(id).unwrap_or_default()).into());
        }
        self.expander.budget.spend(bytes_of(&uncached_env) + mounts.list.len() * config.workdir.len())?;
        let origins = mounts.list.iter().map(|mount| self.source(mount.from.clone(), stage));
        let origins = origins.collect::<Result<_, _>>()?;
        let run = Run {
            argv: argv_of(&run.command, config),
            script: if let Command::Script(script) = &run.command { Some(script.clone()) } else { None },
            env,
            user: config.user.clone(),
            workdir: config.workdir.clone(),
            is_offline: run.is_offline,
            uncached_env,
        };
        Ok(Action::Run { run, mounts, origins })
    }
}

/// An `ARG` takes the caller's value, else its default, else that of a global of its name.
fn declare(
    arguments: &mut Variables,
    declared: &[(String, Option<String>)],
    expander: &mut Expander,
    build: &Build,
    globals: &Variables,
) -> Result<()> {
    for (name, default) in declared {
        let value = match (build.arguments.get(name), default) {
            (None, Some(default)) => Some(expander.word(default)?),
            (given, _) => given.or(globals.get(name)).cloned(),
        };
        if let Some(value) = value {
            expander.variables.insert(name.clone(), value.clone());
            arguments.insert(name.clone(), value);
        }
    }
    if bytes_of(arguments) > MAX_ARGUMENT_BYTES {
        return Err(Error::TooLarge(format!("the ARGs are over the limit of {} KiB", MAX_ARGUMENT_BYTES >> 10)));
    }
    Ok(())
}

fn bytes_of(variables: &Variables) -> usize {
    variables.iter().map(|(name, value)| name.len() + value.len()).sum()
}

fn argv_of(command: &Command, config: &Config) -> Vec<String> {
    match command {
        Command::Argv(argv) => argv.clone(),
        Command::Shell(script) => config.shell.iter().chain([script]).cloned().collect(),
        // As the kernel reads `#!`: a program and at most one argument.
        Command::Script(script) => {
            let line = script.lines().next().unwrap_or_default().trim_start_matches("#!").trim();
            line.splitn(2, char::is_whitespace).map(|part| part.trim().to_owned()).collect()
        }
    }
}
