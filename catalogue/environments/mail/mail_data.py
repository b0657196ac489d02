"""Mailboxes to and from the JSON of the email data routes, over IMAP."""

import email
import email.policy
import email.utils
import re
from datetime import UTC, datetime
from email.message import EmailMessage
from typing import Any

from imapclient import FLAGGED, SEEN, IMAPClient

HEADERS = {
    "subject": "Subject",
    "from_addr": "From",
    "to_addr": "To",
    "cc_addr": "Cc",
    "bcc_addr": "Bcc",
    "date": "Date",
    "message_id": "Message-ID",
}
FLAGS = {"is_read": SEEN, "is_important": FLAGGED}
# Maildir takes a dot as the step into a subfolder.
FOLDER = re.compile(r"[^./~*%\x00-\x1f][^./*%\x00-\x1f]{0,60}(\.[^./*%\x00-\x1f]{1,60}){0,3}")
MAX_ATTACHMENT_BYTES = 10 << 20


def parse_date(text: str | None) -> datetime:
    if not text:
        return datetime.now(UTC)
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        date = email.utils.parsedate_to_datetime(text)
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def compose(entry: dict[str, Any]) -> tuple[str, bytes, list[bytes], datetime]:
    """The arguments of an IMAP APPEND."""
    folder = entry.get("folder") or "INBOX"
    if not FOLDER.fullmatch(folder):
        raise ValueError(f"{folder!r} cannot name a folder")
    date = parse_date(entry.get("date"))
    made = {"date": email.utils.format_datetime(date), "message_id": email.utils.make_msgid(domain="localhost")}
    message = EmailMessage(policy=email.policy.SMTP)
    for field, header in HEADERS.items():
        if value := made["date"] if field == "date" else entry.get(field) or made.get(field):
            message[header] = value
    text, html = entry.get("body_text"), entry.get("body_html")
    if html and not text:
        message.set_content(html.encode(), "text", "html", params={"charset": "utf-8"})
    else:
        message.set_content((text or "").encode(), "text", "plain", params={"charset": "utf-8"})
        if html:
            message.add_alternative(html.encode(), "text", "html", params={"charset": "utf-8"})
    for attachment in entry.get("attachments") or []:
        # The format gives an attachment's size and not its bytes.
        size = attachment.get("size") or 0
        if not 0 <= size <= MAX_ATTACHMENT_BYTES:
            raise ValueError(f"an attachment's size must be from 0 to {MAX_ATTACHMENT_BYTES}")
        kind, _, subtype = (attachment.get("content_type") or "application/octet-stream").partition("/")
        message.add_attachment(bytes(size), kind, subtype, filename=attachment["filename"])
    return folder, message.as_bytes(), [flag for field, flag in FLAGS.items() if entry.get(field)], date


def describe(folder: str, number: int, raw: bytes, flags: tuple[bytes, ...]) -> dict[str, Any]:
    message = email.message_from_bytes(raw, policy=email.policy.default)
    entry: dict[str, Any] = {"email_id": str(number), "folder": folder}
    for field, header in HEADERS.items():
        absent = "" if field in ("subject", "from_addr", "to_addr") else None
        entry[field] = str(message[header]) if header in message else absent
    for field, subtype in (("body_text", "plain"), ("body_html", "html")):
        body = message.get_body((subtype,))
        entry[field] = None if body is None else body.get_content()
    entry["attachments"] = [
        {
            "filename": part.get_filename() or "",
            "content_type": part.get_content_type(),
            "size": len(part.get_payload(decode=True) or b""),
        }
        for part in message.iter_attachments()
    ]
    return entry | {field: flag in flags for field, flag in FLAGS.items()}


def folders(client: Any) -> list[str]:
    return sorted(name for flags, _, name in client.list_folders() if b"\\Noselect" not in flags)


def initialize(host: str, port: int, data: dict[str, Any]) -> None:
    """Composes every message before it changes anything."""
    messages: dict[str, list[tuple[str, bytes, list[bytes], datetime]]] = {}
    for user, contents in data["users"].items():
        messages[user] = []
        for index, entry in enumerate(contents.get("emails") or []):
            try:
                messages[user].append(compose(entry))
            except ValueError as error:
                raise ValueError(f"email {index} of {user}: {error}") from error
    for user, composed in messages.items():
        with IMAPClient(host, port, ssl=False) as client:
            client.login(user, "any")
            for folder in folders(client):
                client.select_folder(folder)
                client.delete_messages(client.search())
                client.close_folder()
            for folder, raw, flags, date in composed:
                if not client.folder_exists(folder):
                    client.create_folder(folder)
                client.append(folder, raw, flags, date)


def dump(host: str, port: int, users: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for user in users:
        emails = []
        with IMAPClient(host, port, use_uid=False, ssl=False) as client:
            client.login(user, "any")
            for folder in folders(client):
                client.select_folder(folder, readonly=True)
                for number, fetched in sorted(client.fetch(client.search(), ["BODY.PEEK[]", "FLAGS"]).items()):
                    emails.append(describe(folder, number, fetched[b"BODY[]"], fetched[b"FLAGS"]))
        found[user] = {"emails": emails}
    return {"users": found}
