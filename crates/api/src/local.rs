//! Local sandboxes, in the shapes that Klavis's clients expect, and the catalogue behind them.
//!
//! Unlike those under `/v1`, requests under `/local-sandbox` ignore unknown fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::{SandboxId, Timestamp};

/// The status of every acquired sandbox and of its servers.
pub const OCCUPIED: &str = "occupied";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AcquireLocalSandbox {
    /// A list of names from the catalogue, or `"ALL"`.
    pub server_names: Value,
    /// Chooses each server's version and settings, and the first contents of `/data`.
    pub benchmark: Option<String>,
    /// The default mailbox, Canvas user and git author.
    pub test_account_email: Option<String>,
    /// 60 to 86400. Absent is 7200, and null is never.
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ForkLocalSandbox {
    /// 1 by default.
    pub count: Option<u32>,
    /// 60 to 86400. Absent is 7200, and null is never.
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocalSandbox {
    /// Also its id under `/v1/sandboxes`.
    pub local_sandbox_id: SandboxId,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Always `occupied`.
    pub status: String,
    #[schema(required)]
    pub benchmark: Option<String>,
    pub servers: Vec<LocalServer>,
    #[schema(required)]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocalServer {
    pub server_name: String,
    pub id: String,
    /// A Streamable HTTP endpoint. It needs no key, so treat it as one.
    pub mcp_server_url: String,
    /// Always `occupied`.
    pub status: String,
    #[schema(required)]
    pub benchmark: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    pub metadata: ServerOrigin,
    #[schema(required, schema_with = auth_data_schema)]
    pub auth_data: Option<AuthData>,
    #[schema(required)]
    pub tags: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServerOrigin {
    pub package: String,
    pub version: String,
    /// This is not the very server that the benchmark was made with.
    pub stand_in: bool,
    /// How a stand-in differs.
    #[schema(required)]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum AuthData {
    Mail(MailAccess),
    Api(ApiAccess),
}

/// One flat list, so that clients generated from an earlier document find their choices where they were.
fn auth_data_schema() -> OneOfBuilder {
    let null = ObjectBuilder::new().schema_type(Type::Null);
    OneOfBuilder::new().item(MailAccess::schema()).item(null).item(ApiAccess::schema())
}

/// How whoever acquired the sandbox reaches the HTTP API behind a server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApiAccess {
    /// The URLs for programs in the sandbox, under the same keys.
    pub in_sandbox: BTreeMap<String, String>,
    /// URLs, and what else its clients need.
    #[serde(flatten)]
    pub settings: BTreeMap<String, String>,
}

/// How whoever acquired the sandbox reaches its mail. Any address and password are accepted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MailAccess {
    pub email: String,
    pub password: String,
    pub name: String,
    pub imap_server: String,
    pub imap_port: u16,
    pub smtp_server: String,
    pub smtp_port: u16,
    pub use_ssl: bool,
    pub use_starttls: bool,
    #[schema(inline)]
    pub in_sandbox: MailAddresses,
}

/// Where a program in the sandbox reaches its mail.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MailAddresses {
    pub imap_server: String,
    pub imap_port: u16,
    pub smtp_server: String,
    pub smtp_port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocalSandboxes {
    pub local_sandboxes: Vec<LocalSandbox>,
    pub total_count: usize,
}

/// The reply to a release or a reset.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocalSandboxChanged {
    pub local_sandbox_id: SandboxId,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Initialized {
    pub sandbox_id: String,
    /// Always `occupied`.
    pub status: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UploadUrl {
    /// Takes a `PUT` of a tar.gz, with no key.
    pub upload_url: String,
    pub expires_in_minutes: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DownloadUrl {
    /// Gives a tar.gz whose members are named `./x`, with no key, even once the sandbox has ended.
    pub download_url: String,
    pub expires_in_minutes: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedExecution {
    pub execution_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedExecutionStarted {
    pub message: String,
    pub execution_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NamedExecutionPhase {
    /// Uploaded, and not started.
    Pending,
    Running,
    Completed,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedExecutionStatus {
    pub status: NamedExecutionPhase,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedExecutionLogs {
    /// Stays `running` until the reply that holds the end of the log.
    pub status: NamedExecutionPhase,
    pub logs: String,
    /// The byte offset to ask for next.
    pub cursor: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MailData {
    /// By address.
    #[serde(default)]
    pub users: BTreeMap<String, Mailbox>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Mailbox {
    pub emails: Option<Vec<Email>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Email {
    /// Its number in its folder. Ignored on input.
    pub email_id: Option<String>,
    pub subject: String,
    pub from_addr: String,
    pub to_addr: String,
    pub cc_addr: Option<String>,
    pub bcc_addr: Option<String>,
    /// RFC 3339 or RFC 5322.
    pub date: Option<String>,
    pub message_id: Option<String>,
    pub body_text: Option<String>,
    pub body_html: Option<String>,
    pub is_read: Option<bool>,
    pub is_important: Option<bool>,
    /// `INBOX` by default.
    pub folder: Option<String>,
    pub attachments: Option<Vec<EmailAttachment>>,
}

/// On input, an attachment of `size` zero bytes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EmailAttachment {
    pub filename: String,
    pub content_type: Option<String>,
    pub size: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MailDump {
    pub sandbox_id: String,
    pub server_name: String,
    #[schema(value_type = String, format = DateTime)]
    pub dumped_at: Timestamp,
    pub data: MailData,
}

/// The data of `canvas` or `google_cloud`, in the form that its `initialize` takes.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DataDump {
    pub sandbox_id: String,
    pub server_name: String,
    #[schema(value_type = String, format = DateTime)]
    pub dumped_at: Timestamp,
    pub data: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolCalls {
    /// In the order in which they ended.
    pub tool_calls: Vec<ToolCall>,
    /// What to ask for next.
    pub cursor: u64,
    pub has_more: bool,
    /// How many of the oldest calls the history no longer holds.
    pub dropped: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolCall {
    pub number: u64,
    pub server_name: String,
    pub tool: String,
    #[schema(value_type = Value)]
    pub arguments: Box<RawValue>,
    #[schema(required, value_type = Option<Value>)]
    pub result: Option<Box<RawValue>>,
    /// The JSON-RPC error, where there is no result.
    #[schema(required, value_type = Option<Value>)]
    pub error: Option<Box<RawValue>>,
    /// An error, or a result with `isError`.
    pub is_error: bool,
    /// A value was too long, and is a string that holds the start of its JSON.
    pub truncated: bool,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// Time in the queue included.
    pub duration_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServerLog {
    pub log: String,
}

/// The body of a failed call under `/local-sandbox`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocalError {
    pub detail: LocalErrorDetail,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum LocalErrorDetail {
    Text(String),
    /// With status 422.
    Violations(Vec<Violation>),
}

/// One validation error of a request, as FastAPI writes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Violation {
    #[serde(rename = "type")]
    pub kind: String,
    /// `body` or `query`, then names and indices.
    pub loc: Vec<Value>,
    pub msg: String,
    pub input: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Catalogue {
    pub servers: Vec<CatalogueServer>,
    pub benchmarks: Vec<CatalogueBenchmark>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CatalogueServer {
    pub name: String,
    pub description: String,
    /// Null for a server that cannot be had.
    #[schema(required)]
    pub origin: Option<ServerOrigin>,
    /// Why it cannot.
    #[schema(required)]
    pub unavailable: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CatalogueBenchmark {
    pub name: String,
    pub description: String,
    pub data: BenchmarkData,
    /// The servers that it changes.
    pub servers: BTreeMap<String, ServerOrigin>,
}

/// Where the first contents of `/data` come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BenchmarkData {
    Empty,
    /// From git, on first use.
    Fetched,
    Imported,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PrepareServers {
    /// Names, or `["ALL"]`. By default, all that the benchmark's client asks for.
    pub server_names: Option<Vec<String>>,
    pub benchmark: Option<String>,
}
