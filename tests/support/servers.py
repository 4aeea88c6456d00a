"""A private Redis, and a next hop that records what it gets and fails on demand."""

import contextlib
import shutil
import socket
import socketserver
import subprocess
import threading
from collections import namedtuple
from pathlib import Path

import redis

from support.system import answers, free_port, need, wait_for

Delivery = namedtuple("Delivery", "commands recipients data")


class RedisServer:
    def __init__(self, folder, *options, port=None):
        self.folder, self.port = Path(folder), port or free_port()
        self.folder.mkdir(exist_ok=True)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.options = options
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        program = shutil.which("redis-server") or "valkey-server"
        options = (
            self.options if any("port" in str(each) for each in self.options) else [*self.options, "--port", self.port]
        )
        command = [program, *map(str, options), "--bind", "127.0.0.1"]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for(lambda: answers(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def tls_proxy(folder, certificate, upstream):
    """nginx in front of a port. Gives its own."""
    need("nginx")
    port, places = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{ access_log off; {" ".join(f"{name}_temp_path {folder};" for name in places)} server {{
          listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate};
          client_max_body_size 64m;
          location / {{ proxy_pass http://127.0.0.1:{upstream}; }}
        }} }}""")
    with subprocess.Popen(["nginx", "-c", folder / "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(lambda: answers(port))
            yield port
        finally:
            process.kill()


class NextHop:
    """`faults` maps a step (greeting, a verb, or dot) to a reply, "hang up" or "stall"."""

    def __init__(self, offers=("8BITMIME", "SMTPUTF8", "DSN", "XFORWARD NAME ADDR HELO IDENT"), tls=None):
        self.port, self.offers, self.tls = free_port(), offers, tls
        self.address = f"127.0.0.1:{self.port}"
        self.deliveries, self.faults, self.connections = [], {}, []
        self.resume = threading.Event()
        self.is_stalled = threading.Event()
        self._server = _Server(("127.0.0.1", self.port), _Session)
        self._server.hop = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def drop_connections(self):
        for link in self.connections:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.resume.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def say(self, step, reply):
        hop = self.server.hop
        fault = hop.faults.get(step)
        if fault == "stall":
            hop.is_stalled.set()
            hop.resume.wait(30)
        elif fault == "hang up":
            raise ConnectionResetError
        elif fault:
            reply = fault
        self.connection.sendall(reply.encode() + b"\r\n")
        return reply

    def handle(self):
        self.server.hop.connections.append(self.connection)
        with contextlib.suppress(OSError):
            self.converse()

    def converse(self):
        hop, commands, recipients, is_lmtp = self.server.hop, [], [], False
        self.say("greeting", "220 next hop")
        while line := self.rfile.readline().removesuffix(b"\r\n"):
            verb = line.split()[0].upper().decode("latin-1")
            if verb in ("EHLO", "LHLO"):
                is_lmtp = verb == "LHLO"
                offers = ["hop", *hop.offers, *(["STARTTLS"] if hop.tls else [])]
                self.say(verb, "".join(f"250-{offer}\r\n" for offer in offers) + "250 HELP")
            elif verb == "STARTTLS":
                self.say(verb, "220 go")
                self.connection = hop.tls.wrap_socket(self.connection, server_side=True)
                self.rfile = self.connection.makefile("rb")
            elif verb == "QUIT":
                self.say(verb, "221 bye")
                return
            elif verb == "RSET":
                commands, recipients = [], []
                self.say(verb, "250 ok")
            elif verb == "DATA":
                if self.say(verb, "354 go").startswith("354"):
                    self.take(commands, recipients, is_lmtp)
                    commands, recipients = [], []
            elif b"<unknown@" in line:
                self.say(verb, "550-5.1.1 no such user\r\n550 5.1.1 really")
            elif self.say(verb, "250 ok").startswith("250"):
                commands.append(line)
                recipients += [line.partition(b"<")[2].partition(b">")[0].decode()] if verb == "RCPT" else []

    def take(self, commands, recipients, is_lmtp):
        hop, lines = self.server.hop, []
        # As lenient as a server can be, so that a dot after a bare LF would end the message here.
        while (line := self.rfile.readline()) not in (b".\r\n", b".\n"):
            if not line:
                raise ConnectionResetError
            lines.append(line.removeprefix(b"."))
        if hop.faults.get("dot") in (None, "stall"):
            hop.deliveries.append(Delivery(commands, recipients, b"".join(lines)))
        for recipient in recipients if is_lmtp else [""]:
            self.say("dot", "452 4.2.2 mailbox full" if recipient.startswith("full@") else "250 Ok: queued as 4QUEUE1")
