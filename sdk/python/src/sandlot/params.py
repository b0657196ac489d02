# Written by sdk/python/generate.py from the OpenAPI document. Do not edit.

"""What requests take."""

from typing import Any, Literal, TypeAlias

from typing_extensions import NotRequired, TypedDict


class AcquireLocalSandbox(TypedDict):
    benchmark: NotRequired[str | None]
    """Chooses each server's version and settings, and the first contents of `/data`."""
    server_names: Any
    """A list of names from the catalogue, or `"ALL"`."""
    test_account_email: NotRequired[str | None]
    """The default mailbox, Canvas user and git author."""
    ttl_seconds: NotRequired[int | None]
    """60 to 86400. Absent is 7200, and null is never."""


class CommitSandbox(TypedDict):
    name: str
    """The image's name. An image that has it already loses it."""
    stream: NotRequired[bool]
    """Answers with server-sent events: `log`, then `result` or `error`."""


Language: TypeAlias = Literal["python", "javascript", "bash"]


class CreateContext(TypedDict):
    cwd: NotRequired[str | None]
    """Where its kernel starts; the sandbox's working directory by default."""
    env: NotRequired[dict[str, str]]
    """Added to the variables of the image and the sandbox."""
    language: NotRequired[Language | None]
    """`python` by default."""
    name: NotRequired[str | None]
    """1 to 64 letters, digits, `-` and `_`; a random one by default."""
    user: NotRequired[str | None]
    """A name or `uid[:gid]`; the sandbox's user by default."""


class CreateLink(TypedDict):
    ttl_seconds: NotRequired[int | None]
    """1 to 604800; 3600 by default. A link never outlives the key that made it."""


NetworkDefault: TypeAlias = Literal["allow", "deny"]


class NetworkSecret(TypedDict):
    """A credential that the guest never sees. The gateway puts it into the headers of HTTPS requests to its
    hosts."""

    env: str
    """The variable in which commands find a placeholder."""
    header: NotRequired[str | None]
    """Also set this header to the value in every request to the hosts, with no placeholder needed."""
    hosts: list[str]
    """Names or wildcards; port 443 unless they say otherwise."""
    value: NotRequired[str | None]
    """Never in a reply. Leave it out to keep the stored value, which needs `hosts` unchanged."""


class NetworkPolicy(TypedDict):
    """A rule is a name, `*.name`, an address, a CIDR or `*`, with optional ports: `example.com:443,8000-8100`. A
    policy that has only `secrets` keeps the rules of the sandbox, or of its snapshot."""

    allow: NotRequired[list[str] | None]
    default: NotRequired[NetworkDefault | None]
    """For what no rule matches. If left out: `deny` when `allow` has a rule, otherwise `allow`."""
    deny: NotRequired[list[str] | None]
    """Wins over `allow`."""
    secrets: NotRequired[list[NetworkSecret] | None]
    """If left out, the sandbox keeps the secrets that it has."""


OnDeadline: TypeAlias = Literal["destroy", "pause"]
"""What happens to a sandbox when its lifetime is used up."""
ProjectId: TypeAlias = str
SnapshotId: TypeAlias = str


class VolumeMount(TypedDict):
    """A volume at a path of a sandbox."""

    name: str
    """The name or id of a volume of the sandbox's project."""
    path: str
    """An absolute path. The directory is made if it is missing."""
    read_only: NotRequired[bool]


class CreateSandbox(TypedDict):
    cpus: NotRequired[int | None]
    disk_gib: NotRequired[int | None]
    env: NotRequired[dict[str, str] | None]
    """Variables for every command, over the image's."""
    group: NotRequired[str | None]
    """Joins this group of the project, or begins it. Its members reach each other's TCP ports."""
    hostnames: NotRequired[list[str] | None]
    """Up to 16 names, such as `db`, by which the other members of `group` reach it."""
    idle_pause_seconds: NotRequired[int | None]
    """Pauses the sandbox after this long with no call and no open preview connection."""
    image: NotRequired[str | None]
    labels: NotRequired[dict[str, str] | None]
    memory_mib: NotRequired[int | None]
    name: NotRequired[str | None]
    network: NotRequired[NetworkPolicy | None]
    on_deadline: NotRequired[OnDeadline | None]
    """`destroy` by default."""
    project_id: NotRequired[ProjectId | None]
    """A project's id or name."""
    size: NotRequired[str | None]
    """`small` (the default), `medium` or `large`, unless the operator has changed them."""
    snapshot_id: NotRequired[SnapshotId | None]
    """Starts from a snapshot, with its image, size, processes and settings."""
    timeout_minutes: NotRequired[int | None]
    """The lifetime: 1 to 43200 (30 days), and 15 by default."""
    ttl_seconds: NotRequired[int | None]
    """The lifetime in seconds, 1 to 2592000, in place of `timeout_minutes`."""
    user: NotRequired[str | None]
    """Whom commands and file calls run as; the image's user by default."""
    volumes: NotRequired[list[VolumeMount] | None]
    """Volumes of its project to mount: at most 8."""


class CreateSnapshot(TypedDict):
    name: NotRequired[str | None]


class CreateVolume(TypedDict):
    name: str
    """1 to 63 letters, digits, `-`, `_` and `.`, beginning with a letter or a digit. It is unique in its
    project."""
    project_id: NotRequired[ProjectId | None]
    """A project's id or name."""
    size_gib: NotRequired[int | None]
    """1 to 4096; 1 by default."""


Encoding: TypeAlias = Literal["utf8", "base64"]
"""How bytes are written in a JSON string."""


class ExecRequest(TypedDict):
    """A command to run. Give `command` or `argv`."""

    argv: NotRequired[list[str] | None]
    """A program and its arguments, which no shell parses."""
    background: NotRequired[bool]
    """Answer once the command has started, and let it outlive the request."""
    command: NotRequired[str | None]
    """A shell command line."""
    cwd: NotRequired[str | None]
    """A relative path starts in the sandbox's working directory."""
    encoding: NotRequired[Encoding]
    """How `stdin` and the `data` of streamed events are written."""
    env: NotRequired[dict[str, str]]
    """Added to the variables of the image and the sandbox."""
    open_stdin: NotRequired[bool]
    """Leave the input open for `POST /v1/executions/{id}/stdin`."""
    stdin: NotRequired[str | None]
    """The command's input, which then ends."""
    stream: NotRequired[bool]
    """Answer with server-sent events: `start`, then `stdout` and `stderr`, then `exit` or `error`."""
    timeout_ms: NotRequired[int | None]
    """1000 to 600000; 60000 by default. In the background up to a day, and no limit by default."""
    user: NotRequired[str | None]
    """A name or `uid[:gid]`; the sandbox's user by default."""


class ExposePort(TypedDict):
    port: int
    private: NotRequired[bool | None]
    """Ask visitors for a key or a link. A new preview is public by default; an open one stays as it is."""


class ExtendSandbox(TypedDict):
    additional_minutes: NotRequired[int | None]
    """Added to the deadline: 1 to 43200 (30 days), and 15 by default."""
    additional_seconds: NotRequired[int | None]
    """The same in seconds, 1 to 2592000, in place of `additional_minutes`."""


class FillPool(TypedDict):
    """Apart from `count`, the fields are those of the creates that will follow."""

    count: int
    """1 to 1000, and no more than the account's `max_sandboxes`."""
    cpus: NotRequired[int | None]
    disk_gib: NotRequired[int | None]
    image: NotRequired[str | None]
    memory_mib: NotRequired[int | None]
    size: NotRequired[str | None]
    snapshot_id: NotRequired[SnapshotId | None]


class ForkGroup(TypedDict):
    name: str
    """The new group, which must not exist yet."""
    ttl_seconds: NotRequired[int | None]
    """Each copy's lifetime: 1 to 2592000 (30 days), and 900 by default."""


class ForkLocalSandbox(TypedDict):
    count: NotRequired[int | None]
    """1 by default."""
    ttl_seconds: NotRequired[int | None]
    """60 to 86400. Absent is 7200, and null is never."""


class ForkSandbox(TypedDict):
    count: NotRequired[int | None]
    """1 to 100; 1 by default."""
    memory: NotRequired[bool | None]
    """With `false` the children get the disk alone and start with no user process."""
    ttl_seconds: NotRequired[int | None]
    """Each child's lifetime: 1 to 2592000 (30 days), and 900 by default."""


class EmailAttachment(TypedDict):
    """On input, an attachment of `size` zero bytes."""

    content_type: NotRequired[str | None]
    filename: str
    size: NotRequired[int | None]


class Email(TypedDict):
    attachments: NotRequired[list[EmailAttachment] | None]
    bcc_addr: NotRequired[str | None]
    body_html: NotRequired[str | None]
    body_text: NotRequired[str | None]
    cc_addr: NotRequired[str | None]
    date: NotRequired[str | None]
    """RFC 3339 or RFC 5322."""
    email_id: NotRequired[str | None]
    """Its number in its folder. Ignored on input."""
    folder: NotRequired[str | None]
    """`INBOX` by default."""
    from_addr: str
    is_important: NotRequired[bool | None]
    is_read: NotRequired[bool | None]
    message_id: NotRequired[str | None]
    subject: str
    to_addr: str


class Mailbox(TypedDict):
    emails: NotRequired[list[Email] | None]


class MailData(TypedDict):
    users: NotRequired[dict[str, Mailbox]]
    """By address."""


class MakeDirectory(TypedDict):
    path: str
    """Missing parents are made too."""
    user: NotRequired[str | None]
    """Whose rights apply; the sandbox's user by default."""


class NamedExecution(TypedDict):
    execution_name: str


class PruneImages(TypedDict):
    all: NotRequired[bool]
    """Also removes built and imported images, which cannot be pulled again."""


class PullImage(TypedDict):
    if_missing: NotRequired[bool]
    """Does not ask the registry if the account has an image of that name."""
    name: str
    """An OCI reference, such as `python:3.13` or `registry.example/team/app@sha256:…`."""
    stream: NotRequired[bool]
    """Answers with server-sent events: `log`, then `result` or `error`."""


class RegistryLogin(TypedDict):
    """Not `Debug`: it holds a password."""

    password: str
    """A password or an access token. It is never returned."""
    username: str


class RestoreSandbox(TypedDict):
    snapshot_id: SnapshotId
    """A snapshot with the sandbox's image and size."""


class RunCode(TypedDict):
    code: str
    context: NotRequired[str | None]
    """A name; the language's by default. A context that does not exist is made."""
    env: NotRequired[dict[str, str]]
    """Environment variables for this cell alone."""
    language: NotRequired[Language | None]
    """The context's by default, and `python` for a new one."""
    stream: NotRequired[bool]
    """Answer with server-sent events: `stdout`, `stderr` and `result`, then `exit` or `error`."""
    timeout_ms: NotRequired[int | None]
    """Then the cell is interrupted: 1000 to 86400000; 60000 by default."""


Signal: TypeAlias = str | int
"""A name such as `SIGTERM` or `int`, or Linux's number for it."""


class SendSignal(TypedDict):
    signal: Signal


class StartCommand(TypedDict):
    """What is already running in each new sandbox of an image. Give one of `command`, `argv` and `entrypoint`.
    With neither `ready` nor `ready_port`, the image is ready when the command has exited with 0."""

    argv: NotRequired[list[str] | None]
    command: NotRequired[str | None]
    """For the shell."""
    entrypoint: NotRequired[bool]
    """Runs the image's own `ENTRYPOINT` and `CMD`."""
    env: NotRequired[dict[str, str]]
    """For the command and the check, over the image's."""
    ready: NotRequired[str | None]
    """A shell command, repeated until it exits with 0."""
    ready_port: NotRequired[int | None]
    """A TCP port that must be listening."""
    timeout_seconds: NotRequired[int | None]
    """How long it may take to be ready: 1 to 600, and 60 by default."""
    user: NotRequired[str | None]
    """For the command and the check; by default the image's."""


class TagImage(TypedDict):
    name: str
    """The new name. An image that has it already loses it."""


class WriteFile(TypedDict):
    content: str
    encoding: NotRequired[Encoding]
    mode: NotRequired[str | None]
    """Permission bits in octal, such as `"755"`. An existing file keeps its own by default."""
    path: str
    """A relative path starts in the sandbox's working directory. Missing parents are made."""
    user: NotRequired[str | None]
    """Whose rights apply; the sandbox's user by default."""
