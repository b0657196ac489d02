# Written by sdk/python/generate.py from the OpenAPI document. Do not edit.

"""What the server answers."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import SkipValidation

from ._model import Model


class ArchiveUnpacked(Model):
    bytes: int
    """The size of the archive as it was sent."""
    object: str
    """Always `archive`."""
    path: str


class CellError(Model):
    name: str
    """The exception's class, or else `ExitStatus`, `TimeoutError`, `KernelDied` or `ContextRestarted`."""
    traceback: str
    value: str


Language: TypeAlias = Annotated[Literal["python", "javascript", "bash"], SkipValidation]
CellResult: TypeAlias = dict[str, Any]
"""One thing that a cell showed, by media type. Images are in base64."""


class Cell(Model):
    """A cell that has ended."""

    context: str
    duration_ms: int
    error: CellError | None = None
    execution_count: int | None = None
    """Its number among the cells of this kernel, from 1. Null if the kernel did not finish it."""
    language: Language
    main_result: int | None = None
    """The index in `results` of the last expression's value, if it has one."""
    object: str
    """Always `cell`."""
    results: list[CellResult]
    stderr: str
    stdout: str
    """The first 1 MiB and the last 64 KiB, with a line between them that counts the rest."""
    truncated: bool
    """Output or results were left out."""


class CellOutput(Model):
    """Text that a cell printed."""

    data: str


class ResultEvent(Model):
    """The payload of a `result` event."""

    data: CellResult
    is_main: bool
    """It is the value of the cell's last expression."""


ErrorCode: TypeAlias = Annotated[
    Literal[
        "sandbox_not_found",
        "sandbox_ended",
        "snapshot_not_found",
        "execution_not_found",
        "execution_finished",
        "process_not_found",
        "file_not_found",
        "file_exists",
        "is_a_directory",
        "not_a_directory",
        "directory_not_empty",
        "not_utf8",
        "permission_denied",
        "disk_full",
        "program_not_found",
        "cwd_not_found",
        "unknown_user",
        "stdin_closed",
        "agent_outdated",
        "quota_exceeded",
        "invalid_request",
        "unauthorized",
        "insufficient_credits",
        "forbidden",
        "not_found",
        "method_not_allowed",
        "conflict",
        "payload_too_large",
        "rate_limited",
        "service_unavailable",
        "internal_error",
    ],
    SkipValidation,
]
"""The cause, more exactly than `type` gives it; where there is no more to tell, the same word. Later releases add
codes, so go by `type` for one that you do not know."""
ErrorKind: TypeAlias = Annotated[
    Literal[
        "invalid_request",
        "unauthorized",
        "insufficient_credits",
        "forbidden",
        "not_found",
        "method_not_allowed",
        "conflict",
        "payload_too_large",
        "rate_limited",
        "service_unavailable",
        "internal_error",
    ],
    SkipValidation,
]
"""What a program can branch on."""


class ErrorDetail(Model):
    code: ErrorCode
    message: str
    type: ErrorKind


class ErrorBody(Model):
    error: ErrorDetail
    request_id: str
    """Finds the call in the server's log."""


class CodeContext(Model):
    busy: bool
    """A cell is running, or its kernel is starting."""
    cwd: str
    """Where its kernel starts. A cell may have moved on from there."""
    language: Language
    name: str
    object: str
    """Always `context`."""
    user: str


class DataDump(Model):
    """The data of `canvas` or `google_cloud`, in the form that its `initialize` takes."""

    data: dict[str, Any]
    dumped_at: datetime
    sandbox_id: str
    server_name: str


class Deleted(Model):
    """Confirms that something is gone."""

    deleted: bool
    id: str
    object: str


class DownloadUrl(Model):
    download_url: str
    """Gives a tar.gz whose members are named `./x`, with no key, even once the sandbox has ended."""
    expires_in_minutes: int


ExecutionId: TypeAlias = str
SandboxId: TypeAlias = str
ExecutionStatus: TypeAlias = Annotated[Literal["running", "completed", "timeout", "cancelled"], SkipValidation]


class Execution(Model):
    background: bool
    command: str
    """The command line, or `argv` quoted for a shell, cut to 4096 bytes."""
    cpu_wait_ms: int | None = None
    """Of that, how long its sandbox waited for a CPU that others were using. Null until it ends, or if it was not
    counted."""
    duration_ms: int
    exit_code: int | None = None
    """128 plus the number of a fatal signal, and 124 after a timeout. Null while it runs, and if the sandbox ended
    first."""
    finished_at: datetime | None = None
    id: ExecutionId
    lossy: bool
    """The output was not all UTF-8, so the text has U+FFFD in places. `…/output` has the exact bytes."""
    message: str | None = None
    """Why it ended as it did, where the exit code does not say."""
    object: str
    """Always `execution`."""
    out_of_memory: bool
    pid: int | None = None
    """The id of its first process inside the sandbox. Null in a sandbox that an earlier release started."""
    sandbox_id: SandboxId
    signal: str | None = None
    """The signal that killed it, such as `SIGKILL`."""
    started_at: datetime
    status: ExecutionStatus
    stderr: str
    stderr_bytes: int
    stdout: str
    """Up to 1 MiB: the head and the tail, with a line between them that counts the rest. Empty in lists."""
    stdout_bytes: int
    """How much the command wrote, kept or not."""
    truncated: bool
    """Part of the output is left out here."""


class OutputChunk(Model):
    """The payload of a `stdout` or `stderr` event."""

    data: str
    skipped: int | None = None
    """Bytes before `data` that were no longer kept when they were read."""


class FileDeleted(Model):
    deleted: bool
    object: str
    """Always `file`."""
    path: str


FileKind: TypeAlias = Annotated[Literal["file", "dir", "symlink", "other"], SkipValidation]


class FileEntry(Model):
    group: str | None = None
    mode: str
    """Permission bits in octal."""
    modified_at: datetime | None = None
    name: str
    """Relative to the listed directory, or else the last part of the path. Bytes that are not UTF-8 show as
    U+FFFD."""
    owner: str | None = None
    """A name, or the number if it has none. A sandbox that an earlier release started does not tell it."""
    path: str | None = None
    """The absolute path. Left out in a listing."""
    size_bytes: int
    target: str | None = None
    """Where a symbolic link points."""
    target_type: FileKind | None = None
    """What a symbolic link leads to, unless it dangles."""
    type: FileKind


Encoding: TypeAlias = Annotated[Literal["utf8", "base64"], SkipValidation]
"""How bytes are written in a JSON string."""


class FileContent(Model):
    bytes: int
    """How many bytes of the file `content` holds."""
    content: str
    encoding: Encoding
    next_offset: int | None = None
    """Where to read on, if `limit` left some of the file unread."""
    object: str
    """Always `file`."""
    path: str


class FileListing(Model):
    entries: list[FileEntry]
    path: str
    truncated: bool
    """The directory holds more than is listed."""


FileOrListing: TypeAlias = FileContent | FileListing


class FileWritten(Model):
    bytes: int
    object: str
    """Always `file`."""
    path: str


ProjectId: TypeAlias = str
EndReason: TypeAlias = Annotated[
    Literal[
        "destroyed",
        "expired",
        "out_of_credit",
        "shutdown",
        "out_of_memory",
        "crashed",
        "unresponsive",
        "host_restarted",
        "start_failed",
        "node_lost",
    ],
    SkipValidation,
]
OnDeadline: TypeAlias = Annotated[Literal["destroy", "pause"], SkipValidation]
"""What happens to a sandbox when its lifetime is used up."""
PauseReason: TypeAlias = Annotated[Literal["requested", "storage_limit", "deadline", "idle", "server"], SkipValidation]


class Resources(Model):
    cpus: int
    disk_gib: int
    memory_mib: int


SnapshotId: TypeAlias = str
Status: TypeAlias = Annotated[
    Literal["provisioning", "running", "paused", "deleting", "deleted", "failed"], SkipValidation
]


class VolumeMount(Model):
    """A volume at a path of a sandbox."""

    name: str
    """The name or id of a volume of the sandbox's project."""
    path: str
    """An absolute path. The directory is made if it is missing."""
    read_only: bool = False


class Sandbox(Model):
    backend: str
    """`firecracker`, `qemu` or `gvisor`."""
    backend_reason: str
    """Why the server chose that backend."""
    cost_usd: float
    """The price of that time. An unmetered account is shown it but not charged."""
    created_at: datetime
    deleted_at: datetime | None = None
    end_detail: str | None = None
    """What happened, where the reason alone does not tell."""
    end_reason: EndReason | None = None
    expires_at: datetime | None = None
    """Its deadline. Null if it has none, and while a pause has stopped its clock."""
    group: str | None = None
    hostnames: list[str]
    """The names by which the other members of its group reach it."""
    id: SandboxId
    idle_pause_seconds: int | None = None
    image: str
    kept_until: datetime | None = None
    """While its clock is stopped, when it ends unless it is woken or extended."""
    labels: dict[str, str]
    memory_lost: bool
    """Its memory could not be restored on this host, so its disk booted cold."""
    name: str | None = None
    object: str
    """Always `sandbox`."""
    on_deadline: OnDeadline
    parent_id: SandboxId | None = None
    """The sandbox that it was forked from."""
    pause_reason: PauseReason | None = None
    paused_at: datetime | None = None
    project_id: ProjectId
    ready_at: datetime | None = None
    """When it first ran. The lifetime counts from here."""
    resources: Resources
    running_seconds: int
    """Time spent running so far, without pauses."""
    seconds_left: int | None = None
    """While its clock is stopped, the lifetime that a resume gives back."""
    size: str
    """The name of a size, or `custom`."""
    snapshot_id: SnapshotId | None = None
    """The named snapshot that it was created from."""
    status: Status
    timeout_minutes: int | None = None
    """The whole lifetime, extensions and further terms included, rounded up. Null without a deadline."""
    usd_per_hour: float
    user: str
    """Whom commands and file calls run as, unless they say otherwise."""
    volumes: list[VolumeMount]


class Group(Model):
    """It exists for as long as it has a member that has not ended."""

    name: str
    object: str
    """Always `group`."""
    project_id: ProjectId
    sandboxes: list[Sandbox]
    """Its members, oldest first."""


ImageSource: TypeAlias = Annotated[Literal["built_in", "pulled", "imported", "built"], SkipValidation]


class StartCommand(Model):
    """What is already running in each new sandbox of an image. Give one of `command`, `argv` and `entrypoint`.
    With neither `ready` nor `ready_port`, the image is ready when the command has exited with 0."""

    argv: list[str] | None = None
    command: str | None = None
    """For the shell."""
    entrypoint: bool = False
    """Runs the image's own `ENTRYPOINT` and `CMD`."""
    env: dict[str, str] = {}
    """For the command and the check, over the image's."""
    ready: str | None = None
    """A shell command, repeated until it exits with 0."""
    ready_port: int | None = None
    """A TCP port that must be listening."""
    timeout_seconds: int | None = None
    """How long it may take to be ready: 1 to 600, and 60 by default."""
    user: str | None = None
    """For the command and the check; by default the image's."""


class Image(Model):
    """A name that sandboxes can be created from."""

    bytes: int
    """Disk space on the server."""
    created_at: datetime | None = None
    """Null for a built-in image."""
    entrypoint: list[str]
    """`ENTRYPOINT` followed by `CMD`. It runs only as a start command."""
    env: dict[str, str]
    id: str
    """A hash of its content. Several names may share one."""
    name: str
    object: str
    """Always `image`."""
    source: ImageSource
    start: StartCommand | None = None
    user: str
    workdir: str


class ImageLog(Model):
    """The data of a `log` event."""

    data: str
    """Whole lines, each with its newline."""


class ImageRemoval(Model):
    """What removing a name would do now."""

    deletes_image: bool
    """It is the image's last name, so the image would go too."""
    needed_by: str | None = None
    """What needs the image, such as `sandbox sbx_…`. If set, the removal would be refused."""


class Initialized(Model):
    message: str
    sandbox_id: str
    status: str
    """Always `occupied`."""


NetworkActivity: TypeAlias = Annotated[Literal["connection", "lookup"], SkipValidation]
NetworkVerdict: TypeAlias = Annotated[Literal["allowed", "refused", "cut", "failed"], SkipValidation]


class NetworkLogEntry(Model):
    """A connection, or a look-up that got no answer."""

    address: str | None = None
    bytes_received: int
    bytes_sent: int
    """By the guest."""
    ended_at: datetime | None = None
    """Null while the connection is open."""
    intercepted: bool
    """The gateway opened its TLS to fill in secrets, or to check the requests to a private name."""
    kind: NetworkActivity
    name: str | None = None
    """Null if the guest dialled an address that it had not looked up."""
    port: int | None = None
    reason: str | None = None
    """Why the verdict is not `allowed`."""
    started_at: datetime
    verdict: NetworkVerdict


class Preview(Model):
    created_at: datetime
    port: int
    private: bool
    url: str
    """Unguessable. Whoever has it can use a public preview."""


class Process(Model):
    """The first process of a command or a terminal."""

    argv: list[str] | None = None
    """Null unless it was started with `argv`. Cut likewise."""
    command: str | None = None
    """The command line, or `argv` quoted for a shell, cut to about 4096 bytes. Null for a terminal's own shell."""
    cwd: str
    """Where it started."""
    execution_id: ExecutionId | None = None
    """Null for a terminal, and for a command that was copied from a fork's parent or a snapshot."""
    pid: int
    """Its id inside the sandbox."""
    terminal: bool
    """It can be joined with `…/terminal?pid=`."""
    user: str


class Registry(Model):
    """A registry that the account has credentials for."""

    name: str
    """`HOST` or `HOST:PORT`."""
    object: str
    """Always `registry`."""
    username: str


class Violation(Model):
    """One validation error of a request, as FastAPI writes it."""

    input: Any
    loc: list[Any]
    """`body` or `query`, then names and indices."""
    msg: str
    type: str


LocalErrorDetail: TypeAlias = str | list[Violation]
"""With status 422."""


class LocalError(Model):
    """The body of a failed call under `/local-sandbox`."""

    detail: LocalErrorDetail


class ServerOrigin(Model):
    note: str | None = None
    """How a stand-in differs."""
    package: str
    stand_in: bool
    """This is not the very server that the benchmark was made with."""
    version: str


class LocalServer(Model):
    auth_data: dict[str, Any] | dict[str, str] | None = None
    """How whoever acquired the sandbox reaches its mail. Any address and password are accepted."""
    benchmark: str | None = None
    id: str
    mcp_server_url: str
    """A Streamable HTTP endpoint. It needs no key, so treat it as one."""
    metadata: ServerOrigin
    server_name: str
    status: str
    """Always `occupied`."""
    tags: list[str] | None = None
    updated_at: datetime


class LocalSandbox(Model):
    benchmark: str | None = None
    created_at: datetime
    local_sandbox_id: SandboxId
    """Also its id under `/v1/sandboxes`."""
    message: str | None = None
    servers: list[LocalServer]
    status: str
    """Always `occupied`."""


class LocalSandboxChanged(Model):
    """The reply to a release or a reset."""

    local_sandbox_id: SandboxId
    message: str


class LocalSandboxes(Model):
    local_sandboxes: list[LocalSandbox]
    total_count: int


class EmailAttachment(Model):
    """On input, an attachment of `size` zero bytes."""

    content_type: str | None = None
    filename: str
    size: int | None = None


class Email(Model):
    attachments: list[EmailAttachment] | None = None
    bcc_addr: str | None = None
    body_html: str | None = None
    body_text: str | None = None
    cc_addr: str | None = None
    date: str | None = None
    """RFC 3339 or RFC 5322."""
    email_id: str | None = None
    """Its number in its folder. Ignored on input."""
    folder: str | None = None
    """`INBOX` by default."""
    from_addr: str
    is_important: bool | None = None
    is_read: bool | None = None
    message_id: str | None = None
    subject: str
    to_addr: str


class Mailbox(Model):
    emails: list[Email] | None = None


class MailData(Model):
    users: dict[str, Mailbox] = {}
    """By address."""


class MailDump(Model):
    data: MailData
    dumped_at: datetime
    sandbox_id: str
    server_name: str


class Metrics(Model):
    """What a sandbox uses now. A paused one uses only disk."""

    cpu_seconds: float
    """Since it last started or resumed."""
    cpu_wait_seconds: float | None = None
    """In that time, how long it waited for a CPU that others were using. Null unless it runs on a host that counts
    this."""
    disk_bytes: int
    measured_at: datetime
    memory_bytes: int
    object: str
    """Always `metrics`."""
    resources: Resources
    sandbox_id: SandboxId
    status: Status


NamedExecutionPhase: TypeAlias = Annotated[Literal["pending", "running", "completed", "failed"], SkipValidation]


class NamedExecutionLogs(Model):
    cursor: int
    """The byte offset to ask for next."""
    logs: str
    status: NamedExecutionPhase
    """Stays `running` until the reply that holds the end of the log."""


class NamedExecutionStarted(Model):
    execution_name: str
    message: str


class NamedExecutionStatus(Model):
    status: NamedExecutionPhase


NetworkDefault: TypeAlias = Annotated[Literal["allow", "deny"], SkipValidation]


class NetworkSecret(Model):
    """A credential that the guest never sees. The gateway puts it into the headers of HTTPS requests to its
    hosts."""

    env: str
    """The variable in which commands find a placeholder."""
    header: str | None = None
    """Also set this header to the value in every request to the hosts, with no placeholder needed."""
    hosts: list[str]
    """Names or wildcards; port 443 unless they say otherwise."""
    value: str | None = None
    """Never in a reply. Leave it out to keep the stored value, which needs `hosts` unchanged."""


class NetworkPolicy(Model):
    """A rule is a name, `*.name`, an address, a CIDR or `*`, with optional ports: `example.com:443,8000-8100`. A
    policy that has only `secrets` keeps the rules of the sandbox, or of its snapshot."""

    allow: list[str] | None = None
    default: NetworkDefault | None = None
    """For what no rule matches. If left out: `deny` when `allow` has a rule, otherwise `allow`."""
    deny: list[str] | None = None
    """Wins over `allow`."""
    secrets: list[NetworkSecret] | None = None
    """If left out, the sandbox keeps the secrets that it has."""


class OutputPage(Model):
    """A piece of one stream. As `utf8` it ends on a whole character."""

    data: str
    eof: bool
    """The command has finished and nothing follows this page."""
    next_offset: int
    offset: int
    """Where `data` starts: later than asked if the bytes there are no longer kept."""
    total_bytes: int
    """How much the command has written to this stream so far."""


class Snapshot(Model):
    """A sandbox's memory, processes and disk at one moment. It outlives the sandbox."""

    backend: str
    created_at: datetime
    id: SnapshotId
    image: str
    name: str | None = None
    object: str
    """Always `snapshot`."""
    project_id: ProjectId
    resources: Resources
    sandbox_id: SandboxId
    size: str
    size_bytes: int
    """What counts against the account's `max_stored_bytes`."""


class Volume(Model):
    created_at: datetime
    id: str
    name: str
    node: str | None = None
    """The node that has it, in a cluster."""
    object: str
    """Always `volume`."""
    project_id: ProjectId
    size_gib: int
    """All of it counts against the account's `max_stored_bytes`."""
    used_bytes: int | None = None
    """Null in a list, and while the volume's node is away."""


class Pool(Model):
    object: str
    """Always `pool`."""
    ready: int
    """Fewer than were asked for if the pool's memory ran out, or after two minutes, when it goes on filling."""


class PortClosed(Model):
    closed: bool
    port: int


class PreviewLink(Model):
    """A short-lived way into one private preview."""

    expires_at: datetime
    token: str
    """For scripts: send it in the header `X-Sandlot-Token`."""
    url: str
    """For browsers: it sets a cookie and redirects to the app."""


class Pruned(Model):
    freed_bytes: int
    names: list[str]
    """The names that were removed."""


class ServerLog(Model):
    log: str


class SignalSent(Model):
    pid: int
    signal: str
    """Its full name, such as `SIGTERM`."""


class StdinWritten(Model):
    bytes: int
    closed: bool


class ToolCall(Model):
    arguments: Any
    duration_ms: int
    """Time in the queue included."""
    error: Any
    """The JSON-RPC error, where there is no result."""
    is_error: bool
    """An error, or a result with `isError`."""
    number: int
    result: Any
    server_name: str
    started_at: datetime
    tool: str
    truncated: bool
    """A value was too long, and is a string that holds the start of its JSON."""


class ToolCalls(Model):
    cursor: int
    """What to ask for next."""
    dropped: int
    """How many of the oldest calls the history no longer holds."""
    has_more: bool
    tool_calls: list[ToolCall]
    """In the order in which they ended."""


OutputStream: TypeAlias = Annotated[Literal["stdout", "stderr"], SkipValidation]


class TranscriptPiece(Model):
    data: str
    """Whole characters. Bytes that are not UTF-8 become U+FFFD."""
    skipped: int
    """Bytes of this stream before `data` that are no longer kept."""
    stream: OutputStream


class Transcript(Model):
    data: list[TranscriptPiece]
    eof: bool
    """The command has finished and nothing follows."""
    restarted: bool
    """An offset was past its stream's end, as after a roll-back, so `data` starts at the beginning."""
    stderr_offset: int
    stdout_offset: int
    """Where to read on."""


class UploadUrl(Model):
    expires_in_minutes: int
    upload_url: str
    """Takes a `PUT` of a tar.gz, with no key."""


class WatchStarted(Model):
    """The payload of a watch's `start` event. No later change is missed."""

    path: str
    """The absolute path of the directory."""


FileChangeKind: TypeAlias = Annotated[
    Literal["create", "write", "remove", "rename", "attributes", "overflow"], SkipValidation
]


class FileChange(Model):
    """The payload of a watch's `change` event."""

    name: str
    """Relative to the watched directory. Empty for `overflow`."""
    type: FileChangeKind
