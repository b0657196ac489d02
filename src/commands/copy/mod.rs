//! `sandlot cp`, with the rules of `cp -r`: a destination that is a directory receives the source under its own name, and
//! any other destination becomes the copy. A file travels as raw bytes and a directory as a tar, both streamed.
//! A source that is a link is followed, unless it is dangling: then the link itself is copied.

mod download;
mod upload;

use std::path::PathBuf;

use anyhow::bail;
use sandlot_api::SandboxId;
use sandlot_api::client::{Client, ClientError, StatusCode};
use sandlot_api::files::{FileListing, FileQuery, PathQuery};

use super::settings::connect;

const AFTER_HELP: &str = "\
A path in a sandbox is ID:PATH, where a relative PATH starts in its working directory. `-` is stdin or stdout.

Examples:
  sandlot cp ./app $id:           # to /workspace/app
  sandlot cp ./app/. $id:/srv     # what the directory holds, into /srv
  sandlot cp $id:dist/report.pdf .";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A file or a directory
    source: String,
    /// Where the copy goes
    destination: String,
    /// Whose rights apply in the sandbox, such as root [default: the sandbox's user]
    #[arg(short, long)]
    user: Option<String>,
    /// Accepted out of habit: directories are always copied whole
    #[arg(short = 'r', long, short_alias = 'R', hide = true)]
    recursive: bool,
}

/// A path in a sandbox, and the means to reach it.
struct Remote {
    client: Client,
    sandbox: SandboxId,
    path: String,
    user: Option<String>,
}

impl Remote {
    fn query(&self) -> PathQuery {
        PathQuery { path: self.path.clone(), user: self.user.clone() }
    }

    async fn list(&self, directory: &str) -> Result<FileListing, ClientError> {
        let query = FileQuery { path: Some(directory.to_owned()), user: self.user.clone(), ..FileQuery::default() };
        self.client.list_files(&self.sandbox, query).await
    }

    async fn is_directory(&self) -> Result<bool, ClientError> {
        match self.list(&self.path).await {
            Ok(_) => Ok(true),
            // If it is the sandbox that is missing, the transfer will say so.
            Err(error) if matches!(error.status(), Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let remote = |(sandbox, path): (&str, &str)| -> anyhow::Result<_> {
        let path = if path.is_empty() { "." } else { path }.to_owned();
        Ok(Remote { client: connect()?, sandbox: SandboxId::new(sandbox), path, user: args.user.clone() })
    };
    match (split_remote(&args.source), split_remote(&args.destination)) {
        (None, Some(to)) => upload::run(&args.source, remote(to)?).await,
        (Some(from), None) => download::run(remote(from)?, PathBuf::from(&args.destination)).await,
        (None, None) => bail!("one of the paths must be in a sandbox, written as ID:PATH"),
        (Some(_), Some(_)) => bail!("one of the paths must be local; write ./NAME for a local name with a colon"),
    }
}

/// As with `scp`, a colon marks a remote path only before the first slash.
fn split_remote(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(id, _)| !id.is_empty() && !id.contains('/'))
}

/// The directory of a path in a sandbox, and its last name.
fn split_name(path: &str) -> (&str, &str) {
    let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    (if directory.is_empty() { "." } else { directory }, name)
}

/// The name that a source keeps inside a destination directory. `app/.` has none: its contents are copied.
fn own_name(path: &str) -> Option<&str> {
    path.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_colon_before_the_first_slash_names_a_sandbox() {
        assert_eq!(split_remote("sbx_1:a:b/c"), Some(("sbx_1", "a:b/c")));
        assert_eq!(split_remote("./a:b"), None);
        assert_eq!(split_remote(":a"), None);
    }

    #[test]
    fn a_source_keeps_its_last_name_unless_it_ends_in_a_dot() {
        assert_eq!(["a/b", "a/b/", "b"].map(own_name), [Some("b"); 3]);
        assert_eq!(["a/.", ".", "/", "a/.."].map(own_name), [None; 4]);
    }
}
