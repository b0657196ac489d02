//! One method for each call on sandboxes, executions, files, previews and snapshots.

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Body, Client, ClientError, Events, Method, Response};
use crate::executions::{ExecRequest, Execution, ExecutionQuery, OutputPage, OutputQuery, StdinQuery, StdinWritten};
use crate::files::{ArchiveQuery, ArchiveUnpacked, FileListing, FileQuery, FileWritten, PathQuery, UploadQuery};
use crate::previews::{CreateLink, ExposePort, Preview, PreviewLink};
use crate::sandboxes::{CreateSandbox, ExtendSandbox, ForkSandbox, Metrics, RestoreSandbox, Sandbox};
use crate::snapshots::{CreateSnapshot, Snapshot};
use crate::{ExecutionId, List, Page, SandboxId, SnapshotId};

type Result<T> = std::result::Result<T, ClientError>;

/// The largest page that the server gives.
const PAGE_SIZE: usize = 100;

/// The route `rest` of one sandbox.
fn of<'a>(id: &'a SandboxId, rest: &[&'a str]) -> Vec<&'a str> {
    [&["v1", "sandboxes", id.as_str()], rest].concat()
}

impl Client {
    /// Follows a paged list to its end, or to `most` items. `filter` must name no `limit` or `starting_after`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        filter: &impl Serialize,
        most: Option<usize>,
    ) -> Result<Vec<T>> {
        let most = most.unwrap_or(usize::MAX);
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        while items.len() < most {
            let limit = PAGE_SIZE.min(most - items.len());
            let request = self.request(Method::GET, path).query(filter).query(&[("limit", limit)]);
            let request = match &cursor {
                Some(cursor) => request.query(&[("starting_after", cursor)]),
                None => request,
            };
            let page: Page<T> = self.json(request).await?;
            items.extend(page.data);
            match page.next_cursor {
                Some(next) if page.has_more => cursor = Some(next),
                _ => break,
            }
        }
        Ok(items)
    }

    /// Answers once the sandbox is ready.
    pub async fn create_sandbox(&self, request: &CreateSandbox) -> Result<Sandbox> {
        self.post(&["v1", "sandboxes"], request).await
    }

    pub async fn sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.get(&of(id, &[])).await
    }

    pub async fn metrics(&self, id: &SandboxId) -> Result<Metrics> {
        self.get(&of(id, &["metrics"])).await
    }

    pub async fn destroy_sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.delete(&of(id, &[])).await
    }

    pub async fn extend_sandbox(&self, id: &SandboxId, request: &ExtendSandbox) -> Result<Sandbox> {
        self.post(&of(id, &["extend"]), request).await
    }

    pub async fn fork_sandbox(&self, id: &SandboxId, request: &ForkSandbox) -> Result<Vec<Sandbox>> {
        Ok(self.post::<List<_>>(&of(id, &["fork"]), request).await?.data)
    }

    pub async fn pause_sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.json(self.request(Method::POST, &of(id, &["pause"]))).await
    }

    pub async fn resume_sandbox(&self, id: &SandboxId) -> Result<Sandbox> {
        self.json(self.request(Method::POST, &of(id, &["resume"]))).await
    }

    pub async fn restore_sandbox(&self, id: &SandboxId, snapshot_id: SnapshotId) -> Result<Sandbox> {
        self.post(&of(id, &["restore"]), &RestoreSandbox { snapshot_id }).await
    }

    pub async fn create_snapshot(&self, id: &SandboxId, request: &CreateSnapshot) -> Result<Snapshot> {
        self.post(&of(id, &["snapshots"]), request).await
    }

    pub async fn delete_snapshot(&self, id: &SnapshotId) -> Result<()> {
        self.delete(&["v1", "snapshots", id.as_str()]).await.map(|IgnoredAny| ())
    }

    /// Answers when the command has finished, or with `background` when it has started.
    pub async fn exec(&self, id: &SandboxId, request: ExecRequest) -> Result<Execution> {
        self.post(&of(id, &["exec"]), &ExecRequest { stream: false, ..request }).await
    }

    /// The events are `start`, then `stdout` and `stderr`, then `exit` or `error`.
    pub async fn exec_streamed(&self, id: &SandboxId, request: ExecRequest) -> Result<Events> {
        self.events(self.request(Method::POST, &of(id, &["exec"])).json(&ExecRequest { stream: true, ..request })).await
    }

    pub async fn execution(&self, id: &ExecutionId, query: ExecutionQuery) -> Result<Execution> {
        self.get_with(&["v1", "executions", id.as_str()], &query).await
    }

    pub async fn stop_execution(&self, id: &ExecutionId) -> Result<Execution> {
        self.delete(&["v1", "executions", id.as_str()]).await
    }

    /// Without an `encoding` in the query, the page is UTF-8.
    pub async fn output(&self, id: &ExecutionId, query: OutputQuery) -> Result<OutputPage> {
        let query = OutputQuery { encoding: Some(query.encoding.unwrap_or_default()), ..query };
        self.get_with(&["v1", "executions", id.as_str(), "output"], &query).await
    }

    pub async fn write_stdin(&self, id: &ExecutionId, bytes: impl Into<Body>, close: bool) -> Result<StdinWritten> {
        let request = self.request(Method::POST, &["v1", "executions", id.as_str(), "stdin"]);
        self.json(request.query(&StdinQuery { close }).body(bytes)).await
    }

    pub async fn list_files(&self, id: &SandboxId, query: FileQuery) -> Result<FileListing> {
        self.get_with(&of(id, &["files"]), &FileQuery { list: true, ..query }).await
    }

    pub async fn upload_file(&self, id: &SandboxId, query: &UploadQuery, content: Body) -> Result<FileWritten> {
        self.json(self.request(Method::PUT, &of(id, &["files", "raw"])).query(query).body(content)).await
    }

    /// The reply's body is the file.
    pub async fn download_file(&self, id: &SandboxId, query: &PathQuery) -> Result<Response> {
        self.send(self.request(Method::GET, &of(id, &["files", "raw"])).query(query)).await
    }

    /// Unpacks a tar or tar.gz into a directory.
    pub async fn upload_archive(&self, id: &SandboxId, query: &PathQuery, archive: Body) -> Result<ArchiveUnpacked> {
        self.json(self.request(Method::PUT, &of(id, &["archive"])).query(query).body(archive)).await
    }

    /// The reply's body is the archive. The guest wrote it, so it is not to be trusted.
    pub async fn download_archive(&self, id: &SandboxId, query: &ArchiveQuery) -> Result<Response> {
        self.send(self.request(Method::GET, &of(id, &["archive"])).query(query)).await
    }

    pub async fn expose_port(&self, id: &SandboxId, request: ExposePort) -> Result<Preview> {
        self.post(&of(id, &["ports"]), &request).await
    }

    pub async fn previews(&self, id: &SandboxId) -> Result<Vec<Preview>> {
        Ok(self.get::<List<_>>(&of(id, &["ports"])).await?.data)
    }

    pub async fn create_link(&self, id: &SandboxId, port: u16, request: CreateLink) -> Result<PreviewLink> {
        self.post(&of(id, &["ports", &port.to_string(), "links"]), &request).await
    }

    pub async fn close_port(&self, id: &SandboxId, port: u16) -> Result<()> {
        self.delete(&of(id, &["ports", &port.to_string()])).await.map(|IgnoredAny| ())
    }
}
