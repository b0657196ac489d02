//! `sandlot code` and `sandlot context`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use sandlot_api::client::{Events, Method};
use sandlot_api::executions::OutputChunk;
use sandlot_api::files::Encoding;
use sandlot_api::interpreter::{
    Cell, CellError, CellResult, CodeContext, CreateContext, Language, ResultEvent, RunCode,
};
use sandlot_api::{Deleted, ErrorBody, List, SandboxId};

use super::output::{self, Format};
use super::settings::connect;
use super::values;

/// As with `timeout(1)`.
const TIMED_OUT: u8 = 124;
/// Media types that `--output` saves, with their extension and how they are written.
const IMAGES: [(&str, &str, Encoding); 3] = [
    ("image/png", "png", Encoding::Base64),
    ("image/jpeg", "jpg", Encoding::Base64),
    ("image/svg+xml", "svg", Encoding::Utf8),
];

fn language(text: &str) -> Result<Language, String> {
    serde_json::from_value(text.into()).map_err(|_| "expected python, javascript or bash".to_owned())
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sandlot code $id 'x = 6 * 7; x'\n  sandlot code $id --output charts < plot.py")]
pub struct Code {
    /// The sandbox. For Python and JavaScript, create it with `--image interpreter`
    id: SandboxId,
    /// The code [default: stdin]
    code: Option<String>,
    /// python, javascript or bash [default: the context's, or python]
    #[arg(short, long, value_parser = language)]
    language: Option<Language>,
    /// The context that keeps the variables, made if it is missing [default: the language's]
    #[arg(short, long, value_name = "NAME")]
    context: Option<String>,
    /// A variable for this cell; NAME alone takes its value from here. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// Interrupt the cell after this long, and exit with 124 [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    timeout: Option<u32>,
    /// Save charts and other images in this directory
    #[arg(short, long, value_name = "DIRECTORY", conflicts_with = "json")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Ctrl-C ends this process, and its hanging up interrupts the cell.
pub async fn code(args: Code) -> anyhow::Result<ExitCode> {
    let client = connect()?;
    let mut code = args.code.clone().unwrap_or_default();
    if args.code.is_none() {
        io::stdin().read_to_string(&mut code).context("cannot read the code from stdin")?;
    }
    let request = RunCode {
        code: code.trim_start_matches('\u{feff}').to_owned(),
        language: args.language,
        context: args.context,
        timeout_ms: args.timeout.map(|seconds| u64::from(seconds) * 1000),
        env: args.env.into_iter().collect(),
        stream: !args.format.json,
    };
    let request = client.request(Method::POST, &["v1", "sandboxes", args.id.as_str(), "code"]).json(&request);
    let cell: Cell = if args.format.json {
        let cell = client.json(request).await?;
        output::json(&cell)?;
        cell
    } else {
        print_events(client.events(request).await?, args.output.as_deref()).await?
    };
    Ok(match cell.error {
        None => ExitCode::SUCCESS,
        Some(error) if error.name == "TimeoutError" => ExitCode::from(TIMED_OUT),
        Some(error) if error.name == "ExitStatus" => ExitCode::from(error.value.parse::<u8>().unwrap_or(1)),
        Some(_) => ExitCode::FAILURE,
    })
}

async fn print_events(mut events: Events, directory: Option<&Path>) -> anyhow::Result<Cell> {
    while let Some(event) = events.next().await? {
        match event.name.as_str() {
            "stdout" => print_now(io::stdout(), &event.json::<OutputChunk>()?.data)?,
            "stderr" => print_now(io::stderr(), &event.json::<OutputChunk>()?.data)?,
            "result" => print_result(&event.json::<ResultEvent>()?.data, directory)?,
            "exit" => {
                let cell: Cell = event.json()?;
                cell.error.iter().filter(|error| error.name != "ExitStatus").for_each(print_error);
                return Ok(cell);
            }
            "error" => bail!(event.json::<ErrorBody>()?.error.message),
            _ => {}
        }
    }
    bail!("the connection to the server was lost before the cell ended")
}

fn print_now(mut target: impl Write, text: &str) -> io::Result<()> {
    target.write_all(text.as_bytes())?;
    target.flush()
}

fn print_error(CellError { name, value, traceback }: &CellError) {
    let summary = format!("{name}: {value}");
    let summary = if traceback.contains(&summary) { "" } else { &summary };
    traceback.lines().chain(summary.lines()).for_each(|line| output::remark(output::printable(line)));
}

fn print_result(CellResult(result): &CellResult, directory: Option<&Path>) -> anyhow::Result<()> {
    let text = |media_type| result.get(media_type).and_then(|data| data.as_str());
    let image = IMAGES.into_iter().find_map(|(name, extension, encoding)| Some((text(name)?, extension, encoding)));
    if let (Some((data, extension, encoding)), Some(directory)) = (image, directory) {
        let path = save(directory, extension, &encoding.decode(data.to_owned())?);
        let path = path.with_context(|| format!("cannot save an image in {}", directory.display()))?;
        return Ok(output::line(path.display())?);
    }
    text("text/plain").map(output::line).transpose()?;
    if image.is_some() {
        output::remark("sandlot: that is an image, which --output DIRECTORY would save");
    }
    Ok(())
}

/// Under the first number that is free, so that nothing is overwritten.
fn save(directory: &Path, extension: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    std::fs::create_dir_all(directory)?;
    let mut number = 1;
    loop {
        let path = directory.join(format!("result-{number}.{extension}"));
        match std::fs::File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            file => return file?.write_all(bytes).map(|()| path),
        }
    }
}

#[derive(clap::Args)]
pub struct Contexts {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a context with a directory, user or variables of its own, and print its name
    Create {
        /// The sandbox
        id: SandboxId,
        /// Its name [default: a random one]
        name: Option<String>,
        /// python, javascript or bash [default: python]
        #[arg(short, long, value_parser = language)]
        language: Option<Language>,
        /// The directory to start in [default: the image's working directory]
        #[arg(short = 'w', long, value_name = "PATH")]
        cwd: Option<String>,
        /// Whom to run as, such as root [default: the sandbox's user]
        #[arg(short, long)]
        user: Option<String>,
        /// A variable; NAME alone takes its value from here. May be repeated
        #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
        env: Vec<(String, String)>,
    },
    /// List a sandbox's contexts
    #[command(visible_alias = "ls")]
    List {
        /// The sandbox
        id: SandboxId,
    },
    /// Give a context a new kernel, with no variables
    Restart(Named),
    /// Delete a context, and kill what its cells started
    #[command(visible_alias = "delete")]
    Rm(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The sandbox
    id: SandboxId,
    /// The context
    name: String,
}

fn contexts_of<'a>(id: &'a SandboxId, rest: &[&'a str]) -> Vec<&'a str> {
    [&["v1", "sandboxes", id.as_str(), "contexts"], rest].concat()
}

pub async fn contexts(Contexts { action, format }: Contexts) -> anyhow::Result<()> {
    let client = connect()?;
    let print_name = |context: &CodeContext| output::line(output::printable(&context.name));
    match action {
        Action::Create { id, name, language, cwd, user, env } => {
            let request = CreateContext { name, language, cwd, user, env: env.into_iter().collect() };
            format.print(&client.post(&contexts_of(&id, &[]), &request).await?, print_name)
        }
        Action::List { id } => {
            let List::<CodeContext> { data } = client.get(&contexts_of(&id, &[])).await?;
            format.print(&data, |all| output::table(["NAME", "LANGUAGE", "STATE", "USER", "CWD"], all.iter().map(row)))
        }
        Action::Restart(Named { id, name }) => {
            let request = client.request(Method::POST, &contexts_of(&id, &[&name, "restart"]));
            format.print(&client.json(request).await?, print_name)
        }
        Action::Rm(Named { id, name }) => {
            let deleted: Deleted = client.delete(&contexts_of(&id, &[&name])).await?;
            format.print(&deleted, |deleted| output::line(&deleted.id))
        }
    }
}

fn row(context: &CodeContext) -> [String; 5] {
    let state = if context.busy { "busy" } else { "idle" };
    [context.name.as_str(), context.language.name(), state, &context.user, &context.cwd].map(str::to_owned)
}
