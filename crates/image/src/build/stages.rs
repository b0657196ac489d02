//! Walks a Dockerfile's steps. A stage is built when another needs it, so unused ones never run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::blueprint::Change;
use super::copy::{Held, Placement, Request};
use super::dockerfile::{Command, Copy, Dockerfile, Instruction, Step};
use super::lines::at_line;
use super::run::Runner;
use super::words::Expander;
use super::{Blueprint, Build, Host, Run};
use crate::digest::Key;
use crate::oci::ARCHITECTURE;
use crate::tree::Tree;
use crate::{Config, Error, Result, Store, files};

/// Each stage or image that `--from` names is held in memory until the build ends.
const MAX_COPY_SOURCES: usize = 16;
const MAX_ARGUMENT_BYTES: usize = 128 << 10;

type Variables = BTreeMap<String, String>;

struct Builder<'a, H: Host> {
    store: &'a Store,
    build: &'a Build,
    host: &'a H,
    dockerfile: &'a Dockerfile,
    runner: Runner<'a, H>,
    globals: Variables,
    built: HashMap<usize, State>,
    sources: HashMap<String, Arc<Tree>>,
    held: Held,
}

#[derive(Clone)]
struct State {
    blueprint: Blueprint,
    arguments: Variables,
    /// An `ENTRYPOINT` drops the `CMD` of the base, but not one from its own stage.
    has_own_cmd: bool,
}

impl Store {
    /// Runs the steps that are not cached. [`Store::realize`] then writes the image.
    pub async fn build<H: Host>(&self, build: &Build, host: &H) -> Result<Blueprint, H::Error> {
        let dockerfile = &Dockerfile::parse(&build.context.dockerfile)?;
        let count = dockerfile.stages.len();
        let target = match &build.target {
            None => count - 1,
            Some(name) => dockerfile
                .stage(name, count)
                .ok_or_else(|| Error::Invalid(format!("target: the Dockerfile has no stage {name:?}")))?,
        };
        let mut globals = platform_arguments();
        for Step { line, instruction, .. } in &dockerfile.preamble {
            if let Instruction::Arg(declared) = instruction {
                let expander = Expander { variables: globals.clone(), escape: dockerfile.escape };
                declare(&mut globals, declared, &expander, build, &expander.variables).map_err(at_line(*line))?;
            }
        }
        let runner = Runner::new(self, build, host);
        let (built, sources, held) = Default::default();
        let mut builder = Builder { store: self, build, host, dockerfile, runner, globals, built, sources, held };
        let state = builder.stage(target).await;
        builder.runner.end_sandbox().await;
        Ok(state?.blueprint)
    }
}

impl<H: Host> Builder<'_, H> {
    fn stage(&mut self, index: usize) -> BoxFuture<'_, Result<State, H::Error>> {
        Box::pin(async move {
            if let Some(state) = self.built.get(&index) {
                return Ok(state.clone());
            }
            let stage = &self.dockerfile.stages[index];
            let expander = Expander { variables: self.globals.clone(), escape: self.dockerfile.escape };
            check_platform(stage.platform.as_deref(), &expander).map_err(at_line(stage.line))?;
            let from = expander.word(&stage.from).map_err(at_line(stage.line))?;
            self.build.progress.say(format!("[line {}] {}", stage.line, stage.title));
            let mut state = State { has_own_cmd: false, ..self.origin(&from, index).await? };
            for step in &stage.steps {
                self.build.progress.say(format!("[line {}] {}", step.line, step.title));
                self.step(&mut state, step, index).await?;
            }
            self.runner.end_sandbox().await;
            self.built.insert(index, state.clone());
            Ok(state)
        })
    }

    /// What `FROM` or `--from` means by `name` in the stage `user`.
    async fn origin(&mut self, name: &str, user: usize) -> Result<State, H::Error> {
        let base = match self.dockerfile.stage(name, user) {
            Some(index) => return self.stage(index).await,
            None if name == "scratch" => None,
            None => Some(self.host.image(name).await?),
        };
        Ok(State { blueprint: Blueprint::on(base), arguments: Variables::new(), has_own_cmd: false })
    }

    async fn step(&mut self, state: &mut State, step: &Step, stage: usize) -> Result<(), H::Error> {
        let mut variables = state.arguments.clone();
        variables.extend(state.blueprint.config.env.clone());
        let expander = Expander { variables, escape: self.dockerfile.escape };
        match &step.instruction {
            Instruction::Run(command) => {
                let run = run_of(command, &state.blueprint.config, expander.variables);
                self.runner.run(&mut state.blueprint, step.line, &run).await
            }
            Instruction::Copy(copy) => {
                self.runner.end_sandbox().await;
                let source = match &copy.from {
                    Some(name) => self.source(&expander.word(name).map_err(at_line(step.line))?, stage).await?,
                    None => Arc::clone(&self.build.context.tree),
                };
                let request =
                    self.request(copy, source, &expander, &state.blueprint.config).map_err(at_line(step.line))?;
                let mut held = self.held;
                let select = move || request.select(&mut held).map(|selected| (selected, held));
                let ((copy, hash), held) = files::blocking(select).await.map_err(at_line(step.line))?;
                self.held = held;
                state.blueprint.push(step.line, Change::FileCopy(copy), &hash);
                Ok(())
            }
            _ => Ok(self.configure(state, step, &expander).map_err(at_line(step.line))?),
        }
    }

    fn configure(&self, state: &mut State, step: &Step, expander: &Expander) -> Result<()> {
        let config = &mut state.blueprint.config;
        match &step.instruction {
            Instruction::Arg(declared) => declare(&mut state.arguments, declared, expander, self.build, &self.globals)?,
            Instruction::Env(pairs) => {
                for (name, value) in pairs {
                    config.env.insert(expander.word(name)?, expander.word(value)?);
                    config.check()?;
                }
            }
            Instruction::User(user) => config.user = Some(expander.word(user)?).filter(|user| !user.is_empty()),
            Instruction::Shell(shell) => config.shell = shell.clone(),
            Instruction::Cmd(command) => (config.cmd, state.has_own_cmd) = (argv_of(command, config), true),
            Instruction::Entrypoint(command) => {
                config.entrypoint = argv_of(command, config);
                config.cmd.retain(|_| state.has_own_cmd);
            }
            Instruction::Workdir(path) => {
                config.workdir = config.absolute(&expander.word(path)?);
                let (path, user) = (config.workdir.clone(), config.user.clone());
                // This label is part of stored cache keys and image ids, so it cannot change.
                let hash = Key::default().with_json(&("folder", &path, &user)).finish();
                state.blueprint.push(step.line, Change::Directory { path, user }, &hash);
            }
            Instruction::Run(_) | Instruction::Copy(_) | Instruction::Descriptive => {}
        }
        state.blueprint.config.check()
    }

    async fn source(&mut self, name: &str, user: usize) -> Result<Arc<Tree>, H::Error> {
        let blueprint = self.origin(name, user).await?.blueprint;
        let content = blueprint.content.clone();
        if let Some(tree) = self.sources.get(&content) {
            return Ok(Arc::clone(tree));
        }
        if self.sources.len() == MAX_COPY_SOURCES {
            return Err(
                Error::TooLarge(format!("--from names more than the limit of {MAX_COPY_SOURCES} sources")).into()
            );
        }
        let mut tree = self.store.loose_tree(&self.build.scope)?;
        let tree = files::blocking(move || blueprint.fill(&mut tree).map(|()| Arc::new(tree))).await?;
        self.sources.insert(content, Arc::clone(&tree));
        Ok(tree)
    }

    fn request(&self, copy: &Copy, source: Arc<Tree>, expander: &Expander, config: &Config) -> Result<Request> {
        let expand = |text: &Option<String>| text.as_deref().map(|text| expander.word(text)).transpose();
        let mode = |text: String| {
            let mode = u16::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
            mode.ok_or_else(|| Error::Invalid(format!("--chmod takes an octal mode, not {text:?}")))
        };
        let destination = expander.word(&copy.destination)?;
        let placement = Placement {
            is_directory: matches!(destination.rsplit('/').next(), Some("" | ".")),
            destination: config.absolute(&destination),
            chown: expand(&copy.chown)?,
            chmod: expand(&copy.chmod)?.map(mode).transpose()?,
        };
        let mut documents = Vec::new();
        for document in &copy.documents {
            let text = if document.expands { expander.document(&document.body)? } else { document.body.clone() };
            documents.push((document.name.clone(), text));
        }
        Ok(Request {
            source,
            keeps_owners: copy.from.is_some(),
            paths: copy.paths.iter().map(|path| expander.word(path)).collect::<Result<_>>()?,
            documents,
            placement,
            unpacks: copy.unpacks,
            store: self.store.clone(),
            scope: self.build.scope.clone(),
        })
    }
}

/// An `ARG` takes the caller's value, else its default, else that of a global of its name.
fn declare(
    arguments: &mut Variables,
    declared: &[(String, Option<String>)],
    expander: &Expander,
    build: &Build,
    globals: &Variables,
) -> Result<()> {
    for (name, default) in declared {
        let default = default.as_deref().map(|default| expander.word(default)).transpose()?;
        let value = build.arguments.get(name).cloned().or(default).or_else(|| globals.get(name).cloned());
        arguments.extend(value.map(|value| (name.clone(), value)));
        if arguments.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ARGUMENT_BYTES {
            return Err(Error::TooLarge(format!("the ARGs are over the limit of {} KiB", MAX_ARGUMENT_BYTES >> 10)));
        }
    }
    Ok(())
}

fn platform_arguments() -> Variables {
    let values = [("PLATFORM", format!("linux/{ARCHITECTURE}")), ("OS", "linux".into()), ("ARCH", ARCHITECTURE.into())];
    let sides = ["BUILD", "TARGET"].into_iter();
    sides.flat_map(|side| values.clone().map(|(name, value)| (format!("{side}{name}"), value))).collect()
}

fn check_platform(platform: Option<&str>, expander: &Expander) -> Result<()> {
    match platform.map(|platform| expander.word(platform)).transpose()? {
        Some(platform) if !platform.starts_with(&format!("linux/{ARCHITECTURE}")) => {
            Err(Error::Invalid(format!("wrong architecture: {platform:?}, and this is linux/{ARCHITECTURE}")))
        }
        _ => Ok(()),
    }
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

fn run_of(command: &Command, config: &Config, env: Variables) -> Run {
    let script = if let Command::Script(script) = command { Some(script.clone()) } else { None };
    Run { argv: argv_of(command, config), script, env, user: config.user.clone(), workdir: config.workdir.clone() }
}
