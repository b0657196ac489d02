//! `sandlot volume`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use sandlot_api::client::{Body, Client, Method};
use sandlot_api::files::{
    DeleteFile, FileDeleted, FileKind, FileListing, FileQuery, FileWritten, MakeDirectory, PathQuery, UploadQuery,
};
use sandlot_api::volumes::{CreateVolume, ListVolumes, Volume, VolumeMount};
use sandlot_api::{Deleted, ProjectId};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::output::{self, Format};
use super::settings::{self, connect};
use super::values;

const CHUNK_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// A project's id or name [default: SANDLOT_PROJECT, or the key's own]
    #[arg(long, global = true)]
    project: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a volume and print its name
    Create {
        /// Letters, digits and -_.
        name: String,
        /// Such as 20G [default: 1G]
        #[arg(long = "size", value_name = "SIZE", value_parser = values::gibibytes)]
        size_gib: Option<u32>,
    },
    /// List volumes
    #[command(visible_alias = "ls")]
    List,
    /// Show one volume and how full it is
    Get {
        /// The volume
        name: String,
    },
    /// Delete volumes with all their files
    #[command(visible_alias = "delete")]
    Rm {
        /// The volumes
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// List a directory of a volume
    Files {
        /// The volume
        name: String,
        /// The directory
        #[arg(default_value = "/")]
        path: String,
        /// List its subdirectories too
        #[arg(short, long)]
        recursive: bool,
    },
    /// Copy a file, or all that a directory holds, into a volume
    Upload {
        /// The volume
        name: String,
        /// The local file or directory
        source: PathBuf,
        /// Its path in the volume [default: a file's own name, and for a directory the top]
        path: Option<String>,
    },
    /// Copy a file out of a volume
    Download {
        /// The volume
        name: String,
        /// The file in the volume
        path: String,
        /// The local file [default: standard output]
        target: Option<PathBuf>,
    },
    /// Delete a file or a directory of a volume
    RmFile {
        /// The volume
        name: String,
        /// The file or directory
        path: String,
        /// Delete a directory with all that it holds
        #[arg(short, long)]
        recursive: bool,
    },
}

/// Reads `NAME:PATH` or `NAME:PATH:ro`.
pub fn mount(text: &str) -> Result<VolumeMount, String> {
    let (rest, read_only) = text.strip_suffix(":ro").map_or((text, false), |rest| (rest, true));
    match rest.split_once(':') {
        Some((name, path)) if !name.is_empty() && !path.contains(':') => {
            Ok(VolumeMount { name: name.to_owned(), path: path.to_owned(), read_only })
        }
        _ => Err("write NAME:PATH or NAME:PATH:ro, such as data:/data".to_owned()),
    }
}

pub fn describe(mounts: &[VolumeMount]) -> Option<String> {
    let one =
        |mount: &VolumeMount| format!("{}:{}{}", mount.name, mount.path, if mount.read_only { ":ro" } else { "" });
    (!mounts.is_empty()).then(|| mounts.iter().map(one).collect::<Vec<_>>().join(", "))
}

pub async fn run(Args { action, project, format }: Args) -> anyhow::Result<()> {
    let volumes = Volumes { client: connect()?, project: project.or_else(settings::project).map(ProjectId::new) };
    let client = &volumes.client;
    match action {
        Action::Create { name, size_gib } => {
            let request = CreateVolume { name, size_gib, project_id: volumes.project.clone() };
            let volume: Volume =
                output::waiting("Creating a volume", client.post(&["v1", "volumes"], &request)).await?;
            format.print(&volume, |volume| output::line(&volume.name))
        }
        Action::List => format.print(&volumes.list().await?, |volumes| {
            output::table(["NAME", "ID", "SIZE", "PROJECT", "CREATED"], volumes.iter().map(row))
        }),
        Action::Get { name } => {
            let volume: Volume = client.get(&["v1", "volumes", &volumes.find(name).await?]).await?;
            format.print(&volume, |volume| {
                let [name, id, size, project, created] = row(volume).map(Some);
                let used = volume.used_bytes.map(|bytes| HumanBytes(bytes).to_string());
                output::facts([
                    ("Name", name),
                    ("Id", id),
                    ("Size", size),
                    ("Used", used),
                    ("Project", project),
                    ("Node", volume.node.clone()),
                    ("Created", created),
                ])
            })
        }
        Action::Rm { names } => {
            for name in &names {
                client.delete::<Deleted>(&["v1", "volumes", &volumes.find(name.clone()).await?]).await?;
            }
            format.print(&names, |names| names.iter().try_for_each(output::line))
        }
        Action::Files { name, path, recursive } => {
            let query = FileQuery { path: Some(path), list: true, recursive, ..FileQuery::default() };
            let listing: FileListing =
                client.get_with(&["v1", "volumes", &volumes.find(name).await?, "files"], &query).await?;
            if listing.truncated {
                output::remark("The directory holds more than is listed.");
            }
            format.print(&listing, |listing| {
                let rows = listing.entries.iter().map(|entry| {
                    let name = output::printable(&entry.name) + if entry.kind == FileKind::Dir { "/" } else { "" };
                    [
                        name,
                        HumanBytes(entry.size_bytes).to_string(),
                        output::optional(entry.modified_at.map(output::relative)),
                    ]
                });
                output::table(["NAME", "SIZE", "MODIFIED"], rows)
            })
        }
        Action::Upload { name, source, path } => {
            let volume = volumes.find(name).await?;
            output::waiting("Copying", upload(client, &volume, source, path)).await
        }
        Action::Download { name, path, target } => download(client, &volumes.find(name).await?, path, target).await,
        Action::RmFile { name, path, recursive } => {
            let request = client.request(Method::DELETE, &["v1", "volumes", &volumes.find(name).await?, "files"]);
            let deleted: FileDeleted = client.json(request.query(&DeleteFile { path, recursive, user: None })).await?;
            format.print(&deleted, |deleted| output::line(&deleted.path))
        }
    }
}

struct Volumes {
    client: Client,
    project: Option<ProjectId>,
}

impl Volumes {
    async fn list(&self) -> anyhow::Result<Vec<Volume>> {
        let filter = ListVolumes { project_id: self.project.clone(), ..ListVolumes::default() };
        Ok(self.client.list(&["v1", "volumes"], &filter, None).await?)
    }

    /// What stands for the volume in a route, where a name is one of the key's own project.
    async fn find(&self, name: String) -> anyhow::Result<String> {
        let Some(project) = &self.project else { return Ok(name) };
        let found = self.list().await?.into_iter().find(|volume| volume.name == name || volume.id == name);
        Ok(found.with_context(|| format!("there is no volume {name:?} in project {project}"))?.id)
    }
}

fn row(volume: &Volume) -> [String; 5] {
    let (size, created) = (format!("{} GiB", volume.size_gib), output::relative(volume.created_at));
    [volume.name.clone(), volume.id.clone(), size, volume.project_id.to_string(), created]
}

/// Within a directory, what is neither a file nor a directory is left out, with a remark.
async fn upload(client: &Client, volume: &str, source: PathBuf, path: Option<String>) -> anyhow::Result<()> {
    let cannot_read = |path: &Path| format!("cannot copy {}", path.display());
    let name_of = |path: &Path| {
        path.file_name().and_then(|name| name.to_str().map(str::to_owned)).with_context(|| cannot_read(path))
    };
    let path = path.map_or_else(|| if source.is_dir() { Ok("/".to_owned()) } else { name_of(&source) }, Ok)?;
    let mut waiting = vec![(source, path)];
    while let Some((source, path)) = waiting.pop() {
        if !source.is_dir() {
            let file = tokio::fs::File::open(&source).await.with_context(|| cannot_read(&source))?;
            let query = UploadQuery { path, mode: executable_mode(&file.metadata().await?), user: None };
            let request = client.request(Method::PUT, &["v1", "volumes", volume, "files", "raw"]).query(&query);
            let body = Body::wrap_stream(ReaderStream::with_capacity(file, CHUNK_BYTES));
            client.json::<FileWritten>(request.body(body)).await?;
            continue;
        }
        let request = client.request(Method::POST, &["v1", "volumes", volume, "files", "mkdir"]);
        client.send(request.json(&MakeDirectory { path: path.clone(), user: None })).await?;
        for entry in std::fs::read_dir(&source).with_context(|| cannot_read(&source))? {
            let entry = entry.with_context(|| cannot_read(&source))?;
            if entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file()) {
                waiting.push((entry.path(), format!("{}/{}", path.trim_end_matches('/'), name_of(&entry.path())?)));
            } else {
                output::remark(format_args!("Left out {}, which is not a regular file.", entry.path().display()));
            }
        }
    }
    Ok(())
}

#[cfg(unix)]
fn executable_mode(file: &std::fs::Metadata) -> Option<String> {
    (std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0).then(|| "777".to_owned())
}

#[cfg(not(unix))]
fn executable_mode(_: &std::fs::Metadata) -> Option<String> {
    None
}

/// A local file is replaced only once the whole of the new one has arrived.
async fn download(client: &Client, volume: &str, path: String, target: Option<PathBuf>) -> anyhow::Result<()> {
    let request = client.request(Method::GET, &["v1", "volumes", volume, "files", "raw"]);
    let reply = client.send(request.query(&PathQuery { path, user: None })).await?;
    let Some(target) = target else { return copy(reply, tokio::io::stdout()).await };
    if target.exists() && !target.is_file() {
        bail!("{} is not a regular file: name the file to write", target.display());
    }
    let cannot_write = || format!("cannot write {}", target.display());
    let directory = std::path::absolute(&target)?.with_file_name("");
    let draft = tempfile::Builder::new()
        .make_in(directory, |path| std::fs::File::create_new(path))
        .with_context(cannot_write)?;
    copy(reply, tokio::fs::File::from_std(draft.as_file().try_clone()?)).await.with_context(cannot_write)?;
    draft.persist(&target).map(drop).with_context(cannot_write)
}

async fn copy(mut reply: sandlot_api::client::Response, mut to: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
    while let Some(chunk) = reply.chunk().await? {
        to.write_all(&chunk).await?;
    }
    Ok(to.flush().await?)
}
