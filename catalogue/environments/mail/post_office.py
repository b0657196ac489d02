"""The sandbox's mail system: Dovecot for IMAP, and an SMTP server that delivers to any address and relays to none.

post_office.py serve COMMAND...   run the MCP server for the mailbox in MAIL_ACCOUNT
post_office.py initialize FILE    replace the mail of the users in that JSON file, and remove the file
post_office.py dump FILE          write all mail there, in the same form

Each first starts the daemons that are not running, so mail works again after a crash or a cold boot.
"""

import asyncio
import json
import mailbox
import os
import re
import sys
from email.parser import BytesHeaderParser
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "workspace"))
import backends

HOME = Path("/var/lib/post-office")
BOXES = HOME / "boxes"
HOST, IMAP_PORT, SMTP_PORT = "127.0.0.1", 1143, 1587
ADDRESS = re.compile(r"[a-z0-9_+-][a-z0-9._+-]*@[a-z0-9.-]+")


class Delivery:
    async def handle_RCPT(self, _server: Any, _session: Any, envelope: Any, address: str, _options: Any) -> str:
        if not ADDRESS.fullmatch(address.lower()):
            return "553 This address cannot name a mailbox"
        envelope.rcpt_tos.append(address.lower())
        return "250 OK"

    async def handle_DATA(self, _server: Any, _session: Any, envelope: Any) -> str:
        message = envelope.content.replace(b"\r\n", b"\n")
        # As a submission server does.
        present = BytesHeaderParser().parsebytes(message)
        for name, value in {"Date": formatdate(), "Message-ID": make_msgid(domain="localhost")}.items():
            if name not in present:
                message = f"{name}: {value}\n".encode() + message
        for address in set(envelope.rcpt_tos):
            (BOXES / address).mkdir(exist_ok=True)
            mailbox.Maildir(BOXES / address / "Maildir").add(message)
        return "250 Delivered"


async def run_smtp() -> None:
    from aiosmtpd.smtp import SMTP, AuthResult

    def session() -> SMTP:
        return SMTP(
            Delivery(),
            hostname="localhost",
            enable_SMTPUTF8=True,
            auth_require_tls=False,
            authenticator=lambda *_: AuthResult(success=True),
        )

    server = await asyncio.get_running_loop().create_server(session, HOST, SMTP_PORT)
    await server.serve_forever()


def start_daemons() -> None:
    BOXES.mkdir(exist_ok=True)
    dovecot = ["/usr/sbin/dovecot", "-F", "-c", str(Path(__file__).with_name("dovecot.conf"))]
    # After a cold boot the recorded process id may be someone else's.
    backends.start(HOME, IMAP_PORT, dovecot, stale=HOME / "run/master.pid")
    backends.start(HOME, SMTP_PORT, [sys.executable, __file__, "smtp"])


def serve(command: list[str]) -> None:
    account = json.loads(os.environ["MAIL_ACCOUNT"])
    servers = {"imap_server": HOST, "imap_port": IMAP_PORT, "smtp_server": HOST, "smtp_port": SMTP_PORT}
    config = HOME / f"account-{os.getpid()}.json"
    config.write_text(json.dumps(account | servers | {"use_ssl": False, "use_starttls": False}))
    os.execv(command[0], [*command, "--config_file", str(config)])


def exchange(action: str, file: str) -> None:
    import mail_data

    backends.exchange(
        action,
        file,
        initialize=lambda data: mail_data.initialize(HOST, IMAP_PORT, data),
        dump=lambda: mail_data.dump(HOST, IMAP_PORT, sorted(box.name for box in BOXES.iterdir())),
    )


def main() -> None:
    match sys.argv[1:]:
        case ["smtp"]:
            asyncio.run(run_smtp())
        case ["serve", *command]:
            start_daemons()
            serve(command)
        case ["initialize" | "dump" as action, file]:
            start_daemons()
            exchange(action, file)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
