"""Runs as root in a guest, and stands in there for arXiv: one paper, on the guest's own loopback."""

import os
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "export.arxiv.org"
FEED = f"""<?xml version="1.0" encoding="UTF-8"?>
<feed xmlns="http://www.w3.org/2005/Atom" xmlns:opensearch="http://a9.com/-/spec/opensearch/1.1/"
      xmlns:arxiv="http://arxiv.org/schemas/atom">
  <opensearch:totalResults>1</opensearch:totalResults>
  <entry>
    <id>http://arxiv.org/abs/2401.00001v1</id>
    <updated>2024-01-01T00:00:00Z</updated>
    <published>2024-01-01T00:00:00Z</published>
    <title>Castles of Sand</title>
    <summary>On building them.</summary>
    <author><name>An Author</name></author>
    <link title="pdf" href="https://{HOST}/pdf/2401.00001v1" rel="related" type="application/pdf"/>
    <arxiv:primary_category term="cs.OS"/>
    <category term="cs.OS"/>
  </entry>
</feed>"""


class Feed(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-length", str(len(FEED)))
        self.end_headers()
        self.wfile.write(FEED.encode())


subject = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=DNS:{HOST}"]
key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "/tmp/key.pem"]
subprocess.run(["openssl", "req", "-x509", *subject, *key, "-out", "/tmp/cert.pem"], check=True)
with open(os.environ["REQUESTS_CA_BUNDLE"], "a") as bundle, open("/etc/hosts", "a") as hosts:
    bundle.write("\n" + Path("/tmp/cert.pem").read_text())
    hosts.write(f"127.0.0.1 {HOST}\n")
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/cert.pem", "/tmp/key.pem")
server = ThreadingHTTPServer(("127.0.0.1", 443), Feed)
server.socket = context.wrap_socket(server.socket, server_side=True)
if os.fork() == 0:
    server.serve_forever()
