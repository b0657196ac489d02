//! Which servers and benchmarks there are, and the recipes that build them.
//!
//! It is read and checked whole at start, so a mistake stops the daemon and never an acquire.

mod files;
mod manifest;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandlot_api::local::{self as api, BenchmarkData};
use sandlot_core::ids;
use serde::de::DeserializeOwned;

use self::files::Files;
pub use self::manifest::Server;
use self::manifest::{BenchmarkManifest, DataSource, EnvironmentManifest, ServerManifest};
use sandlot_control::images::Recipe;

/// The environment that every local sandbox has.
pub(super) const BASE_ENVIRONMENT: &str = "workspace";
const MAX_NAME_BYTES: usize = 64;

pub struct Catalogue {
    files: Files,
    entries: BTreeMap<String, Entry>,
    benchmarks: BTreeMap<String, Benchmark>,
}

struct Entry {
    description: String,
    /// Or why it cannot be had.
    server: Result<Server, String>,
}

struct Benchmark {
    description: String,
    /// Only those that it changes.
    servers: BTreeMap<String, Server>,
    data: Vec<DataSource>,
    sets: Vec<Vec<String>>,
}

impl Catalogue {
    /// An error names the file and what is wrong in it.
    pub(crate) fn load(operators: Option<&Path>) -> Result<Self, String> {
        let files = files::load(operators)?;
        check_environments(&files)?;
        let resolve = |name: &str, manifest: &ServerManifest, changes: &ServerManifest| {
            let server = manifest.resolve(name, changes)?;
            let exists = |name: &String| files.keys().any(|path| files::environment_of(path) == Some(name));
            match server.environments.iter().find(|name| !exists(name)) {
                Some(name) => Err(format!("there is no directory environments/{name}")),
                None => Ok(server),
            }
        };

        let manifests: BTreeMap<String, ServerManifest> = parse_all(&files, "servers")?;
        let mut entries = BTreeMap::new();
        for (name, manifest) in &manifests {
            let server = match &manifest.unavailable {
                Some(reason) => Err(reason.clone()),
                None => Ok(resolve(name, manifest, &ServerManifest::default())
                    .map_err(|problem| format!("servers/{name}.toml: {problem}"))?),
            };
            entries
                .insert(name.clone(), Entry { description: manifest.description.clone().unwrap_or_default(), server });
        }

        let mut benchmarks = BTreeMap::new();
        for (name, manifest) in parse_all::<BenchmarkManifest>(&files, "benchmarks")? {
            let in_file = |problem: String| format!("benchmarks/{name}.toml: {problem}");
            let mut servers = BTreeMap::new();
            for (server, changes) in &manifest.servers {
                let base =
                    manifests.get(server).ok_or_else(|| in_file(format!("there is no servers/{server}.toml")))?;
                if changes.unavailable.is_some() || changes.description.is_some() {
                    return Err(in_file("`description` and `unavailable` belong in the server's own file".into()));
                }
                if base.unavailable.is_none() {
                    servers.insert(server.clone(), resolve(server, base, changes).map_err(in_file)?);
                }
            }
            for source in &manifest.data {
                source.check().map_err(in_file)?;
                if !source.git.contains("://") && !files.contains_key(&format!("benchmarks/{}", source.git)) {
                    return Err(in_file(format!("{:?} is neither a URL nor a bundle beside this file", source.git)));
                }
            }
            if let Some(server) = manifest.sets.iter().flatten().find(|server| !manifests.contains_key(*server)) {
                return Err(in_file(format!("`sets` has {server:?}, and there is no servers/{server}.toml")));
            }
            let BenchmarkManifest { description, data, sets, .. } = manifest;
            benchmarks.insert(name, Benchmark { description, servers, data, sets });
        }
        Ok(Self { files, entries, benchmarks })
    }

    /// The names that `"ALL"` stands for.
    pub fn available(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|(_, entry)| entry.server.is_ok()).map(|(name, _)| name.as_str())
    }

    pub fn benchmarks(&self) -> impl Iterator<Item = &str> {
        self.benchmarks.keys().map(String::as_str)
    }

    /// `None` for an unknown name; an error tells why a known one cannot be had.
    pub fn server(&self, name: &str, benchmark: Option<&str>) -> Option<Result<&Server, &str>> {
        let changed = benchmark.and_then(|benchmark| self.benchmarks.get(benchmark)?.servers.get(name));
        Some(self.entries.get(name)?.server.as_ref().map(|base| changed.unwrap_or(base)).map_err(String::as_str))
    }

    /// What the benchmark's client asks for, less the servers that cannot be had. By default, `"ALL"`.
    pub(crate) fn sets(&self, benchmark: Option<&str>) -> Vec<Vec<Server>> {
        let all = [self.available().map(String::from).collect()];
        let named = benchmark.and_then(|name| self.benchmarks.get(name)).map(|benchmark| &benchmark.sets[..]);
        let sets = named.filter(|sets| !sets.is_empty()).unwrap_or(&all);
        let server = |name: &String| self.server(name, benchmark)?.ok().cloned();
        sets.iter().map(|names| names.iter().filter_map(server).collect()).collect()
    }

    /// The place and the source of each repository in the benchmark's data.
    pub(crate) fn repositories(&self, benchmark: &str) -> Vec<(PathBuf, String)> {
        self.benchmarks.get(benchmark).iter().flat_map(|found| &found.data).filter_map(DataSource::repository).collect()
    }

    /// Changes with any of its files.
    pub(crate) fn digest(&self) -> String {
        let files: Vec<_> = self.files.iter().map(|(path, bytes)| (path, ids::digest(bytes))).collect();
        ids::digest(format!("{files:?}"))
    }

    pub(crate) fn describe(&self, is_imported: impl Fn(&str) -> bool) -> api::Catalogue {
        let servers = self.entries.iter().map(|(name, entry)| api::CatalogueServer {
            name: name.clone(),
            description: entry.description.clone(),
            origin: entry.server.as_ref().ok().map(|server| server.origin.clone()),
            unavailable: entry.server.as_ref().err().cloned(),
        });
        let benchmarks = self.benchmarks.iter().map(|(name, benchmark)| api::CatalogueBenchmark {
            name: name.clone(),
            description: benchmark.description.clone(),
            data: match (is_imported(name), benchmark.data.is_empty()) {
                (true, _) => BenchmarkData::Imported,
                (false, true) => BenchmarkData::Empty,
                (false, false) => BenchmarkData::Fetched,
            },
            servers: benchmark.servers.iter().map(|(name, server)| (name.clone(), server.origin.clone())).collect(),
        });
        api::Catalogue { servers: servers.collect(), benchmarks: benchmarks.collect() }
    }

    pub fn environment_recipe(&self, name: &str) -> Recipe {
        let prefix = format!("environments/{name}/");
        let files =
            self.files.iter().filter_map(|(path, bytes)| Some((path.strip_prefix(&prefix)?.into(), bytes.clone())));
        self.recipe(&format!("/opt/mcp/{name}"), "install.py", files.collect())
    }

    /// Fills `/data` from an imported tar.gz, or else from the benchmark's sources if it has any.
    pub fn data_recipe(&self, benchmark: &str, imported: Option<Vec<u8>>) -> Option<Recipe> {
        let files = match imported {
            Some(archive) => vec![("import.tar.gz".into(), archive)],
            None => {
                let sources = &self.benchmarks.get(benchmark).filter(|benchmark| !benchmark.data.is_empty())?.data;
                let bundle = |source: &DataSource| {
                    Some((source.git.clone(), self.files.get(&format!("benchmarks/{}", source.git))?.clone()))
                };
                let list = ("sources.json".into(), serde_json::json!(sources).to_string().into());
                sources.iter().filter_map(bundle).chain([list]).collect::<Files>().into_iter().collect()
            }
        };
        Some(self.recipe("/opt/benchmark", "fill_workspace.py", files))
    }

    fn recipe(&self, directory: &str, script: &str, mut files: Vec<(String, Vec<u8>)>) -> Recipe {
        // Hidden, as no file of a catalogue is, so that it displaces none.
        files.push((format!(".{script}"), self.files[script].clone()));
        let dockerfile = format!(
            "FROM default\nUSER root\nCOPY . {directory}/\nRUN [\"python3\", \"-I\", \"{directory}/.{script}\"]\n"
        );
        Recipe { dockerfile, files }
    }
}

fn check_name(name: &str, path: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!("{path}: a name has up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`"))
}

fn parse<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes).map_err(|_| format!("{path} is not UTF-8"))?;
    toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|problem| format!("{path}: {problem}"))
}

fn parse_all<T: DeserializeOwned>(files: &Files, directory: &str) -> Result<BTreeMap<String, T>, String> {
    let manifests = files.iter().filter_map(|(path, bytes)| {
        let name = path.strip_prefix(directory)?.strip_prefix('/')?.strip_suffix(".toml")?;
        Some(check_name(name, path).and_then(|()| Ok((name.to_owned(), parse(path, bytes)?))))
    });
    manifests.collect()
}

fn check_environments(files: &Files) -> Result<(), String> {
    for (path, bytes) in files {
        let Some(name) = files::environment_of(path) else { continue };
        check_name(name, path)?;
        let file = |file: &str| format!("environments/{name}/{file}");
        if *path == file("environment.toml") {
            parse::<EnvironmentManifest>(path, bytes)?.check().map_err(|problem| format!("{path}: {problem}"))?;
        }
        for (wishes, lock) in [("requirements.in", "requirements.txt"), ("package.json", "package-lock.json")] {
            if *path == file(wishes) && !files.contains_key(&file(lock)) {
                return Err(format!("{path} has no {lock} beside it"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(files: &[(&str, &str)]) -> Result<Catalogue, String> {
        let directory = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = directory.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Catalogue::load(Some(directory.path()))
    }

    #[test]
    fn every_built_in_server_is_locked_at_the_version_that_it_reports() {
        let catalogue = Catalogue::load(None).unwrap();
        for benchmark in catalogue.benchmarks().map(Some).chain([None]) {
            for name in catalogue.available().filter(|name| !["canvas", "code-executor"].contains(name)) {
                let server = catalogue.server(name, benchmark).unwrap().unwrap();
                let api::ServerOrigin { package, version, .. } = &server.origin;
                let pins =
                    [format!("\n{package}=={version} --hash"), format!("/{package}\": {{\"version\": \"{version}\"")];
                let files = catalogue.environment_recipe(&server.environments[0]).files;
                let has_pin = |bytes| pins.iter().any(|pin| String::from_utf8_lossy(bytes).contains(pin));
                assert!(files.iter().any(|(_, bytes)| has_pin(bytes)), "{name} in {benchmark:?}");
            }
        }
    }

    #[test]
    fn a_benchmark_replaces_keys_and_merges_variables() {
        let changes = "\u{feff}[servers.terminal]\r\nserial = true\r\nenv.COMMAND_TIMEOUT = '5'\r\n";
        let catalogue = with(&[("benchmarks/Mine.toml", changes)]).unwrap();
        let server = catalogue.server("terminal", Some("Mine")).unwrap().unwrap();
        assert_eq!((server.serial, &*server.env["COMMAND_TIMEOUT"], &*server.env["ALLOWED_DIR"]), (true, "5", "/data"));
    }

    #[test]
    fn an_operators_environment_replaces_the_built_in_one_whole() {
        let catalogue = with(&[("environments/node/environment.toml", "")]).unwrap();
        let names: Vec<String> = catalogue.environment_recipe("node").files.into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["environment.toml", ".install.py"]);
    }

    #[test]
    fn a_mistake_names_its_file_and_its_key() {
        let server = "package = 'p'\nversion = '1'\ncommand = ['x']\n";
        for (path, text, words) in [
            ("servers/a.toml", "comand = ['x']", "comand"),
            ("servers/a.toml", "package = 'p'\nversion = '1'", "`command`"),
            ("servers/a b.toml", server, "letters"),
            ("servers/a.toml", &format!("{server}environments = ['absent']"), "environments/absent"),
            ("benchmarks/b.toml", "[servers.absent]", "servers/absent.toml"),
            ("benchmarks/b.toml", "[[data]]\ngit = 'https://example.com/r'\ncommit = 'main'", "`commit`"),
            ("benchmarks/b.toml", "sets = [['absent']]", "`sets`"),
            ("environments/e/environment.toml", "setup = [[]]", "`setup`"),
            ("environments/e/package.json", "{}", "package-lock.json"),
        ] {
            let problem = with(&[(path, text)]).err().unwrap();
            assert!(problem.starts_with(path) && problem.contains(words), "{problem}");
        }
    }
}
