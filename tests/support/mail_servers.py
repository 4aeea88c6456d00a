"""Private Postfix and Dovecot that run the files in deploy/, with only paths, ports and accounts changed."""

import contextlib
import os
import shutil
import smtplib
import subprocess
import tempfile
from pathlib import Path

import trustme
from imapclient import IMAPClient

from nbfilter.installer.dovecot import for_site
from nbfilter.mailservers.dovecot import DovecotSettings
from support.daemon import Nbfilter
from support.servers import NextHop
from support.system import ROOT, answers, free_port, need, wait_for

MODES = {
    "milter": ["milter.main.cf", "reports-milter.master.cf"],
    "before-queue": ["before-queue.master.cf", "reports-proxy.master.cf"],
    "after-queue": ["after-queue.master.cf", "reports-proxy.master.cf"],
    "lmtp": ["lmtp.main.cf", "reports-milter.master.cf"],
}
PASSWORD = "secret"

_MAIN = """
compatibility_level = 3.6
queue_directory = {base}/queue
data_directory = {base}/data
maillog_file = {base}/postfix.log
maillog_file_prefixes = {base}
myhostname = mx.example.org
mydestination =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.1/32
alias_maps =
alias_database =
notify_classes =
in_flow_delay = 0
local_header_rewrite_clients =
smtpd_peername_lookup = no
smtpd_authorized_xclient_hosts = 127.0.0.1
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
relayhost = [127.0.0.1]:{outside}
virtual_mailbox_domains = example.org
virtual_mailbox_maps = inline:{{alice@example.org=1, bob@example.org=1}}
smtpd_sasl_type = dovecot
smtpd_sasl_path = private/auth
smtpd_sender_login_maps = inline:{{alice@example.org=alice@example.org, bob@example.org=bob@example.org}}
"""
_SERVICES = """
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
lmtp unix - - y - - lmtp
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""
_SUBMISSION = """127.0.0.1:{port} inet n - y - - smtpd
  -o smtpd_sasl_auth_enable=yes
  -o smtpd_relay_restrictions=permit_sasl_authenticated,reject
"""
_DOVECOT = """
base_dir = {base}/run
state_dir = {base}/dovecot-state
log_path = {base}/dovecot.log
protocols = imap lmtp
listen = 127.0.0.1
postmaster_address = postmaster@example.org
ssl_cert = <{base}/server.pem
ssl_key = <{base}/server.pem
mail_location = maildir:~/Maildir
mail_fsync = never
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={base}/home/%n allow_all_users=yes
}}
namespace inbox {{
  inbox = yes
}}
service imap-login {{
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp}
  }}
}}
service auth {{
  unix_listener {base}/queue/private/auth {{
    user = postfix
  }}
}}
"""


class MailSystem:
    """Postfix, nbfilter and Dovecot in one of the four modes. `outside` gets all mail that leaves, bounces included."""

    def __init__(self, mode, verifiers="", postfix="", dovecot="", **settings):
        """`verifiers` are milters to run before nbfilter's. `postfix` and `dovecot` are more of their settings."""
        self._more = {"postfix": postfix, "dovecot": dovecot}
        self._verifiers = verifiers and f"{verifiers}, "
        need("postfix", "dovecot", "sievec", root=True)
        self.mode, self.outside = mode, NextHop()
        self.base = base = Path(tempfile.mkdtemp(prefix="nbf-", dir="/tmp"))  # short, and open to other users
        self.ports = {
            name: free_port()
            for name in ["smtp", "submission", "back", "users_back", "filter", "imap", "imaps", "lmtp"]
        }
        base.chmod(0o755)
        for name, user, group, mode_bits in (
            ("postfix", "root", "root", 0o755),
            ("queue", "root", "root", 0o755),
            ("queue/private", "postfix", "root", 0o700),
            ("queue/nbfilter", "root", "postfix", 0o2750),
            ("data", "postfix", "root", 0o700),
            ("home", "nobody", "nogroup", 0o700),
            ("spool", "root", "mail", 0o2770),
            ("spool-verdicts", "root", "root", 0o711),
            ("sieve", "root", "root", 0o755),
        ):
            (base / name).mkdir()
            shutil.chown(base / name, user, group)
            (base / name).chmod(mode_bits)
        self._write_postfix()
        self._write_dovecot()
        self.nbfilter = Nbfilter(base / "nbfilter", **self._filter_settings() | settings)

    def _deployed(self, name):
        text = (ROOT / "deploy" / name).read_text()
        for shipped, ours in {
            ":10025": f":{self.ports['filter']}",
            ":10027": f":{self.ports['users_back']}",
            ":10026": f":{self.ports['back']}",
            "/var/spool/postfix": f"{self.base}/queue",
            "/var/spool/nbfilter": f"{self.base}/spool",
            "/etc/dovecot/nbfilter": f"{self.base}/sieve",
            "$mail_access_groups nbfilter-report": "$mail_access_groups mail",
            "user = nbfilter": "user = root",
        }.items():
            text = text.replace(shipped, ours)
        return text

    def _write_postfix(self):
        files = {"main.cf": _MAIN.format(base=self.base, outside=self.outside.port), "master.cf": _SERVICES}
        files["main.cf"] += self._deployed("postfix/verifiers.main.cf") if self._verifiers else ""
        files["main.cf"] += self._more["postfix"]
        if self.mode != "lmtp":
            files["main.cf"] += f"virtual_transport = lmtp:inet:[127.0.0.1]:{self.ports['lmtp']}\n"
        if self.mode in ("milter", "lmtp"):
            files["main.cf"] += "nbfilter_milter =\n" * (self.mode == "lmtp")
            files["main.cf"] += f"smtpd_milters = {self._verifiers}$nbfilter_milter\n"
        files["master.cf"] += f"127.0.0.1:{self.ports['smtp']} inet n - y - - smtpd\n"
        for name in [*MODES[self.mode], "reports.main.cf"]:
            if name.startswith("reports-"):
                files["master.cf"] += _SUBMISSION.format(port=self.ports["submission"])
            files[name.partition(".")[2]] += self._deployed(f"postfix/{name}")
        for name, text in files.items():
            (self.base / "postfix" / name).write_text(text)
            os.utime(self.base / "postfix" / name, (0, 0))  # Postfix waits for a file that has just changed

    def _write_dovecot(self):
        authority = trustme.CA()
        self.ca_file = self.base / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.base / "server.pem")
        settings = _DOVECOT.format(base=self.base, password=PASSWORD, **self.ports)
        deployed = self._deployed("dovecot/nbfilter-2.3.conf") + self._deployed("dovecot/lmtp.conf")
        (self.base / "dovecot.conf").write_text(settings + self._more["dovecot"] + deployed)
        site = DovecotSettings(str(self.base / "dovecot.conf"))
        for name in ("verdict.sieve", "filing.sieve", "report.sieve", "nbfilter-verdict", "nbfilter-report"):
            (self.base / "sieve" / name).write_text(for_site(self._deployed(f"dovecot/{name}"), site))
            (self.base / "sieve" / name).chmod(0o755)

    def _filter_settings(self):
        sockets, back = f"unix:{self.base}/queue/nbfilter", f"127.0.0.1:{self.ports['back']}"
        proxy = {"listen__submission": f"{sockets}/submission.sock", "next_hop__smtp": back}
        proxy["next_hop__submission"] = f"127.0.0.1:{self.ports['users_back']}"
        milter = {"listen__milter": f"{sockets}/milter.sock"}
        return {
            "postfix_dir": f"{self.base}/postfix",
            "feedback__spool_dir": f"{self.base}/spool",
            "feedback__spam_addresses": ["spam@example.org"],
            "feedback__ham_addresses": ["ham@example.org"],
        } | {
            "milter": milter | {"next_hop__smtp": f"127.0.0.1:{self.ports['smtp']}"},
            "before-queue": proxy | {"listen__smtp": f"{sockets}/smtp.sock"},
            "after-queue": proxy | {"listen__after_queue": f"127.0.0.1:{self.ports['filter']}"},
            "lmtp": milter | {"listen__lmtp": f"{sockets}/lmtp.sock", "next_hop__lmtp": f"{sockets}/dovecot.sock"},
        }[self.mode]

    def postfix(self, program, *words, check=True):
        command = [program, "-c", self.base / "postfix", *words]
        return subprocess.run(command, check=check, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout

    def __enter__(self):
        settings = self.base / "dovecot.conf"
        subprocess.run(["sievec", "-c", settings, self.base / "sieve"], check=True, capture_output=True)
        self._dovecot = subprocess.Popen(["dovecot", "-F", "-c", settings], stdin=subprocess.DEVNULL)
        try:
            self.postfix("postfix", "start")
            wait_for(lambda: answers(self.ports["lmtp"]))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.postfix("postfix", "abort", check=False)
        self._dovecot.terminate()
        self.nbfilter.stop()
        self._dovecot.wait()
        shutil.rmtree(f"/run{self.base}", ignore_errors=True)  # the spool's overflow directory
        self.outside.close()
        try:
            self.nbfilter.check_no_bugs()
        finally:
            shutil.rmtree(self.base, ignore_errors=True)

    def submit(self, message, to, user="alice@example.org", sender=None):
        """As a user's mail client would. The reply's code and text."""
        with smtplib.SMTP("127.0.0.1", self.ports["submission"], "client.example.org") as client:
            client.login(user, PASSWORD)
            replies = [client.mail(user if sender is None else sender), *map(client.rcpt, to)]
            return next((reply for reply in replies if reply[0] >= 400), None) or client.data(message)

    def paths(self, user="alice", folder=""):
        maildir = self.base / "home" / user / "Maildir" / (folder and f".{folder}")
        return [*maildir.glob("new/*"), *maildir.glob("cur/*")]

    def find(self, message, user="alice"):
        """Waits for a message from `unique`. (its folder, the message as stored)."""
        mark = message.partition(b"Message-ID: <")[2].partition(b">")[0]

        def look():
            for folder in ("", "Junk", "Spam"):
                for path in self.paths(user, folder):
                    with contextlib.suppress(FileNotFoundError):
                        if mark in (stored := path.read_bytes()).partition(b"\n\n")[0]:
                            return folder or "INBOX", stored
            return None

        return wait_for(look)

    def queued(self):
        return len(self.postfix("postqueue", "-j").splitlines())

    def move(self, message, source, target, user="alice@example.org"):
        mark = message.partition(b"Message-ID: <")[2].partition(b">")[0].decode()
        with self.imap(target, user) as imap:
            imap.select_folder(source)
            [uid] = imap.search(["HEADER", "Message-ID", mark])
            imap.move([uid], target)

    def append(self, message, target, user="alice@example.org", flags=()):
        with self.imap(target, user) as imap:
            imap.append(target, message, flags)

    @contextlib.contextmanager
    def imap(self, needed_folder, user):
        with IMAPClient("127.0.0.1", self.ports["imap"], ssl=False) as imap:
            imap.login(user, PASSWORD)
            with contextlib.suppress(IMAPClient.Error):
                imap.create_folder(needed_folder)
            yield imap
