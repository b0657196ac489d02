//! The options of `RUN --mount`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::flags::boolean;
use super::mode::octal;
use super::request::find;
use super::secrets::Secrets;
use super::words::Expander;
use crate::tree::{Attributes, Tree};
use crate::{Config, Error, Result};

const MAX_MOUNTS: usize = 32;
const SECRETS_DIRECTORY: &str = "/run/secrets";

/// All that the `--mount` flags of one `RUN` ask for. Its JSON is part of the step's cache key.
#[derive(Default, Serialize)]
pub(super) struct Mounts {
    /// Each comes after those that it lies in.
    pub list: Vec<Mount>,
    /// The ids of secrets, by the variables that get them.
    pub variables: BTreeMap<String, String>,
    pub wants_ssh: bool,
}

#[derive(Serialize)]
pub(super) struct Mount {
    /// An absolute path.
    pub target: String,
    pub read_only: bool,
    pub kind: Kind,
    /// A stage or an image, which `source` is in. Without it, a bind mount is of the context.
    pub from: Option<String>,
    pub source: String,
}

#[derive(Serialize)]
pub(super) enum Kind {
    Bind,
    Cache { id: String, ownership: Ownership },
    Tmpfs { bytes: Option<u64> },
    Secret { id: String, ownership: Ownership },
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Ownership {
    mode: u16,
    uid: u32,
    gid: u32,
}

impl From<Ownership> for Attributes {
    fn from(Ownership { mode, uid, gid }: Ownership) -> Self {
        Self { uid, gid, ..Self::of_root(mode) }
    }
}

impl Mounts {
    /// A secret that the build lacks is left out, unless it is required.
    pub fn parse(flags: &[String], expander: &Expander, config: &Config, secrets: &Secrets) -> Result<Self> {
        if flags.len() > MAX_MOUNTS {
            return Err(Error::TooLarge(format!("more than the limit of {MAX_MOUNTS} mounts")));
        }
        let mut mounts = Self::default();
        for flag in flags {
            let added = Options::parse(flag, expander).and_then(|options| mounts.add(options, config, secrets));
            added.map_err(|error| error.about("--mount"))?;
        }
        mounts.list.sort_by_key(|mount| mount.target.len());
        Ok(mounts)
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.variables.is_empty()
    }

    /// What is bound from the context must be in it.
    pub fn check_paths(&self, context: &Tree) -> Result<()> {
        let mut bound = self.list.iter().filter(|mount| matches!(mount.kind, Kind::Bind) && mount.from.is_none());
        bound.try_for_each(|mount| find(context, &mount.source).map(drop))
    }

    fn add(&mut self, mut options: Options, config: &Config, secrets: &Secrets) -> Result<()> {
        let name = options.take("type").map_or("bind".into(), |name| name.to_lowercase());
        let mut target = options.take("target").map(|target| config.absolute(&target));
        let read_only = options.switch("ro")?.or(options.switch("rw")?.map(|is_writable| !is_writable));
        let read_only = read_only.unwrap_or(matches!(name.as_str(), "bind" | "secret"));
        let (mut from, mut source) = (None, None);
        if matches!(name.as_str(), "bind" | "cache") {
            (from, source) = (options.take("from"), options.take("source"));
        }
        let kind = match name.as_str() {
            "bind" => Some(Kind::Bind),
            "cache" => {
                // Each step works on a copy, so none has to wait for another.
                let is_known = |it: &str| matches!(it.to_lowercase().as_str(), "shared" | "private" | "locked");
                options.parsed("sharing", "shared, private or locked", |it| is_known(it).then_some(()))?;
                let id = options.take("id").or(target.clone()).unwrap_or_default();
                Some(Kind::Cache { id, ownership: options.ownership(0o755)? })
            }
            "tmpfs" => Some(Kind::Tmpfs { bytes: options.parsed("size", "a size such as 64m", size)? }),
            "secret" => self.secret(&mut options, &mut target, secrets)?,
            "ssh" if options.switch("required")? == Some(true) => return Err(invalid("no SSH agent can be forwarded")),
            "ssh" => {
                options.take("id");
                options.ownership(0)?;
                self.wants_ssh = true;
                None
            }
            _ => return Err(Error::Invalid(format!("type={name:.40} is not supported"))),
        };
        if let Some(option) = options.0.keys().next() {
            return Err(Error::Invalid(format!("type={name} has no option {option:.40}")));
        }
        if let Some(kind) = kind {
            let target = target.filter(|target| target != "/").ok_or_else(|| invalid("a target below / is needed"))?;
            self.list.push(Mount { target, read_only, kind, from, source: source.unwrap_or_default() });
        }
        Ok(())
    }

    /// `None` if there is no file to mount.
    fn secret(
        &mut self,
        options: &mut Options,
        target: &mut Option<String>,
        secrets: &Secrets,
    ) -> Result<Option<Kind>> {
        let last_name = target.as_deref().and_then(|target| target.rsplit('/').next()).map(String::from);
        let id = options.take("source").or(options.take("id")).or(last_name);
        let id = id.ok_or_else(|| invalid("a secret needs an id or a target"))?;
        let (variable, ownership) = (options.take("env"), options.ownership(0o400)?);
        let value = match (secrets.get(&id), options.switch("required")?) {
            (Some(value), _) => value,
            (None, Some(true)) => return Err(Error::Invalid(format!("the secret {id:.40} is required: see --secret"))),
            (None, _) => return Ok(None),
        };
        match variable {
            Some(_) if value.contains(&0) || str::from_utf8(value).is_err() => {
                return Err(Error::Invalid(format!("the secret {id:.40} is not text, so no variable can hold it")));
            }
            Some(variable) => _ = self.variables.insert(variable, id.clone()),
            None => _ = target.get_or_insert(format!("{SECRETS_DIRECTORY}/{id}")),
        }
        Ok(target.is_some().then_some(Kind::Secret { id, ownership }))
    }
}

fn invalid(text: &str) -> Error {
    Error::Invalid(text.into())
}

/// Reads the likes of `512`, `64m` and `1GiB`. The units are powers of 1024.
fn size(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.trim_end_matches(['i', 'b']))?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (bytes >= 0.0).then_some(bytes as u64)
}

/// Those of one flag that have not been taken yet, by their usual names.
struct Options(BTreeMap<String, String>);

impl Options {
    fn parse(flag: &str, expander: &Expander) -> Result<Self> {
        let mut options = BTreeMap::new();
        for field in flag.split(',').filter(|field| !field.is_empty()) {
            let (name, value) = field.split_once('=').unwrap_or((field, ""));
            let name = name.to_lowercase();
            let name = match name.as_str() {
                "dst" | "destination" => "target",
                "src" => "source",
                "readonly" => "ro",
                "readwrite" => "rw",
                name => name,
            };
            options.insert(name.to_owned(), expander.word(value)?);
        }
        Ok(Self(options))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        self.0.remove(name).map(|value| boolean(name, &value)).transpose()
    }

    fn parsed<T>(&mut self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let refusal = |value: &str| Error::Invalid(format!("{name} takes {expected}, not {value:.40}"));
        self.take(name).map(|value| parse(&value).ok_or_else(|| refusal(&value))).transpose()
    }

    fn ownership(&mut self, default_mode: u16) -> Result<Ownership> {
        Ok(Ownership {
            mode: self.parsed("mode", "an octal mode", octal)?.unwrap_or(default_mode),
            uid: self.parsed("uid", "a number", |it| it.parse().ok())?.unwrap_or(0),
            gid: self.parsed("gid", "a number", |it| it.parse().ok())?.unwrap_or(0),
        })
    }
}
