//! `sandlot cp`, with the rules of `cp -r`: a destination that is a directory receives the source under its own name, and
//! any other destination becomes the copy. A file travels as raw bytes and a directory as a tar, both streamed.
//! A source that is a link is followed, unless it is dangling: then the link itself is copied.

mod between;
pub mod download;
mod upload;

use std::path::PathBuf;

use anyhow::{bail, ensure};
use sandlot_api::SandboxId;
use sandlot_api::client::{Client, ClientError, Response, StatusCode};
use sandlot_api::files::{ArchiveFormat, ArchiveQuery, FileKind, FileListing, FileQuery, PathQuery};

const AFTER_HELP: &str = "\
A path in a sandbox is ID:PATH, where a relative PATH starts in its working directory. `-` is stdin or stdout.

Examples:
  sandlot cp ./app $id:           # to /workspace/app
  sandlot cp ./app/. $id:/srv     # what the directory holds, into /srv
  sandlot cp $id:dist/report.pdf .
  sandlot cp $id:dist $other:/srv";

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

/// A path in a sandbox that is no directory.
enum Opened {
    /// The reply's body is the file. The mode is known if its directory can be listed.
    File {
        response: Response,
        mode: Option<u32>,
    },
    DanglingLink(String),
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

    /// If this destination is a directory, moves it on to the name that `source` gets there.
    async fn make_way_for(&mut self, source: &str) -> Result<(), ClientError> {
        if let Some(name) = own_name(source)
            && (self.path.ends_with('/') || self.is_directory().await?)
        {
            self.path = format!("{}/{name}", self.path.trim_end_matches('/'));
        }
        Ok(())
    }

    /// The reply's body is a tar of the directory.
    async fn open_directory(&self) -> Result<Response, ClientError> {
        let query = ArchiveQuery { path: self.path.clone(), format: ArchiveFormat::Tar, user: self.user.clone() };
        self.client.download_archive(&self.sandbox, &query).await
    }

    async fn open_file(&self) -> anyhow::Result<Opened> {
        let (directory, name) = split_name(&self.path);
        let listed = self.list(directory).await.map(|listing| listing.entries).unwrap_or_default();
        let entry = listed.into_iter().find(|entry| entry.name == name);
        match self.client.download_file(&self.sandbox, &self.query()).await {
            Ok(response) => {
                let file = entry.filter(|entry| entry.kind == FileKind::File);
                Ok(Opened::File { response, mode: file.and_then(|file| u32::from_str_radix(&file.mode, 8).ok()) })
            }
            Err(error) => {
                let is_missing = error.status() == Some(StatusCode::NOT_FOUND);
                let target = entry.and_then(|entry| entry.target).filter(|_| is_missing).ok_or(error)?;
                // A listing shows bytes that are not UTF-8 as this character.
                let is_exact = !target.contains(char::REPLACEMENT_CHARACTER);
                ensure!(is_exact, "the link's target is not UTF-8; copy its directory instead");
                Ok(Opened::DanglingLink(target))
            }
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let remote = async |(sandbox, path): (&str, &str)| -> anyhow::Result<_> {
        let path = if path.is_empty() { "." } else { path }.to_owned();
        let (client, sandbox) = super::names::connect_to(&SandboxId::new(sandbox)).await?;
        Ok(Remote { client, sandbox, path, user: args.user.clone() })
    };
    match (split_remote(&args.source), split_remote(&args.destination)) {
        (None, Some(to)) => upload::run(&args.source, remote(to).await?).await,
        (Some(from), None) => download::run(remote(from).await?, PathBuf::from(&args.destination)).await,
        (None, None) => bail!("one of the paths must be in a sandbox, written as ID:PATH"),
        (Some(from), Some(to)) => between::run(remote(from).await?, remote(to).await?).await,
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
