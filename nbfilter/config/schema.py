"""Every setting, with its default and its description. `docs/configuration.md` is generated from this."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from nbfilter.features.parsing import MessageParser

Probability = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]
Megabytes = Annotated[float, Meta(gt=0, le=1_000_000)]


def _doc(description: str) -> Meta:
    return Meta(description=description)


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Redis(Section):
    url: Annotated[
        str,
        _doc("`redis://USER:PASSWORD@HOST:PORT/DB`, `rediss://` for TLS, or `unix://PATH`. Empty: a private server."),
    ] = ""
    cluster: Annotated[bool, _doc("`url` names any node of a Redis Cluster.")] = False
    cluster_nodes: Annotated[list[str], _doc("`HOST:PORT` of more of its nodes, for when that one is down.")] = []
    sentinels: Annotated[
        list[str], _doc("`HOST:PORT` of each Sentinel. The host in `url` is then the service name.")
    ] = []
    sentinel_password: Annotated[str, _doc("The password of the Sentinels themselves, if they have one.")] = ""
    ca_file: Annotated[str, _doc("Certificates to trust for `rediss://`, besides the system's.")] = ""
    prefix: Annotated[str, Meta(pattern=r"^[\w.:-]{1,40}$"), _doc("Starts every key.")] = "nbfilter"
    timeout: Annotated[Seconds, _doc("Seconds that a scan waits for Redis.")] = 1.0


class Listen(Section):
    smtp: Annotated[str, _doc("SMTP proxy, before the queue. An address is `HOST:PORT` or `unix:PATH`.")] = ""
    submission: Annotated[str, _doc("SMTP proxy for authenticated mail. Its envelope sender is trusted.")] = ""
    after_queue: Annotated[str, _doc("SMTP proxy for `content_filter`. It never rejects spam.")] = ""
    lmtp: Annotated[str, _doc("LMTP proxy in front of the mailbox server. It never rejects spam.")] = ""
    milter: Annotated[str, _doc("Milter for Postfix or Sendmail.")] = ""
    spamc: Annotated[str, _doc("The protocol of spamd, for Exim and `spamc`.")] = ""
    http: Annotated[str, _doc("Dashboard, metrics and health.")] = ""
    http_token: Annotated[
        str,
        Meta(pattern=r"^([!-~]{16,200})?\Z"),
        _doc("Opens the dashboard. Empty: a random one, kept in `state_dir`."),
    ] = ""
    allow: Annotated[list[str], _doc("Networks that may connect, besides loopback and unix sockets.")] = []
    socket_group: Annotated[
        str, _doc("The group that may open unix sockets. Empty: `postfix` where possible, else the folder's.")
    ] = ""
    tls_certificate: Annotated[str, _doc("A PEM certificate chain; with it, SMTP and LMTP offer STARTTLS.")] = ""
    tls_key: Annotated[str, _doc("Its private key, unless that is in the same file.")] = ""


class NextHop(Section):
    smtp: Annotated[str, _doc("Where the proxies pass mail on, and where receipts are sent.")] = ""
    submission: Annotated[str, _doc("Another next hop for the submission listener.")] = ""
    lmtp: Annotated[str, _doc("Another next hop for the LMTP listener.")] = ""
    tls: Annotated[
        Literal["auto", "always", "never"],
        _doc("STARTTLS with a verified certificate. `auto` requires it except on loopback and unix sockets."),
    ] = "auto"
    ca_file: Annotated[str, _doc("Certificates to trust in place of the system's.")] = ""
    timeout: Annotated[Seconds, _doc("Seconds to wait for a reply; 7 times that for a message after the queue.")] = 80.0


class Override(Section):
    unsure_above: Probability | None = None
    tag_above: Probability | None = None
    reject_above: Probability | Literal["never"] | None = None
    allow: list[str] = []
    block: list[str] = []


class Policy(Section):
    unsure_above: Annotated[Probability, _doc("From this probability, the verdict is `unsure`.")] = 0.5
    tag_above: Annotated[Probability, _doc("From this probability, mail is tagged as spam.")] = 0.95
    reject_above: Annotated[
        Probability | Literal["never"], _doc("From this probability, mail is refused before the queue.")
    ] = "never"
    overrides: Annotated[
        dict[str, Override],
        _doc("The three thresholds above, `allow` and `block`, for a domain or recipient: a table for each."),
    ] = {}
    never_reject: Annotated[
        list[str], _doc("Recipients or domains whose spam is only tagged. `postmaster` and `abuse` always are.")
    ] = []
    exempt: Annotated[list[str], _doc("Recipients or domains whose mail is neither tagged nor rejected.")] = []
    allow: Annotated[
        list[str],
        _doc("Never spam: `SENDER proved`, `SENDER from NETWORK`, `NETWORK`, or a sender alone, which can be forged."),
    ] = []
    allow_file: Annotated[str, _doc("More of `allow`, an entry a line.")] = ""
    block: Annotated[
        list[str],
        _doc("Always spam, in the same forms. A sender is an address, a domain, or `.domain` with its subdomains."),
    ] = []
    block_file: Annotated[str, _doc("More of `block`, an entry a line.")] = ""
    subject_tag: Annotated[
        str, Meta(pattern=r"^[^\x00-\x1f\x7f]{0,40}\Z"), _doc("Put before the subject of spam, such as `[SPAM]`.")
    ] = ""
    contact: Annotated[
        str, Meta(pattern=r"^[ -~]{0,150}\Z"), _doc("An address or link for refused senders, put in the 550 reply.")
    ] = ""
    tag_signed_subjects: Annotated[bool, _doc("Tag DKIM-signed subjects too, which breaks the signature.")] = False
    on_error: Annotated[Literal["pass", "defer"], _doc("What happens to mail that cannot be scored.")] = "pass"
    outgoing_spam_per_hour: Annotated[
        Annotated[int, Meta(ge=0)], _doc("More spam than this from one login is deferred. 0: no limit.")
    ] = 0
    min_training: Annotated[Positive, _doc("Messages of each class to learn before the first verdict.")] = 50


class Feedback(Section):
    spam_addresses: Annotated[list[str], _doc("Where users report spam.")] = []
    ham_addresses: Annotated[list[str], _doc("Where users report good mail.")] = []
    receipts: Annotated[bool, _doc("Answer each report with the score before and after.")] = False
    replies_are_ham: Annotated[bool, _doc("Learn as ham a message that an authenticated user answers.")] = False
    default_domain: Annotated[str, _doc("Completes logins that have no domain.")] = ""
    aliases: Annotated[dict[str, str], _doc("Addresses and logins that mean another user: `alias = user`.")] = {}
    aliases_file: Annotated[str, _doc("More of `aliases`, with `ALIAS USER` on each line.")] = ""
    daily_quota: Annotated[Positive, _doc("Reports a day from one user that reach the shared model.")] = 200
    hourly_corrections: Annotated[Positive, _doc("More reports an hour that contradict the model are a burst.")] = 100
    spool_dir: Annotated[str, _doc("Where reports wait to be learned. Empty: `spool` in `state_dir`.")] = ""


class Storage(Section):
    model_megabytes: Annotated[Megabytes, _doc("Redis memory for token counts. Past it, tokens are pruned.")] = 256
    journal_megabytes: Annotated[Megabytes, _doc("Redis memory for reports and older examples.")] = 128
    journal_days: Annotated[Positive, _doc("Days of running for which a report can be undone.")] = 90
    personal_megabytes: Annotated[Megabytes, _doc("Redis memory for users' own reports and correspondents.")] = 128
    scan_megabytes: Annotated[Megabytes, _doc("Redis memory for the record of recent scans.")] = 128
    scan_days: Annotated[Annotated[float, Meta(ge=0, le=3650)], _doc("Days that a scan is kept. 0: no record.")] = 7


class Limits(Section):
    message_megabytes: Annotated[Megabytes, _doc("The largest message.")] = 64
    in_flight_megabytes: Annotated[Megabytes, _doc("Mail that one worker holds at a time.")] = 256
    connections: Annotated[Positive, _doc("Open connections to one worker.")] = 1000
    recipients: Annotated[Positive, _doc("Recipients of one message.")] = 1000
    report_messages: Annotated[Positive, _doc("Messages attached to one report.")] = 200
    idle_seconds: Annotated[Seconds, _doc("Silence after which an SMTP, LMTP or spamc client is dropped.")] = 330


class Config(Section):
    model: Annotated[Literal["default", "textbook"], _doc("The classifier. A store keeps to one.")] = "default"
    state_dir: Annotated[
        str, _doc("Empty: `/var/lib/nbfilter` for root and its owner, else `~/.local/state/nbfilter`.")
    ] = ""
    workers: Annotated[Annotated[int, Meta(ge=0, le=256)], _doc("Processes that filter mail. 0: one per core.")] = 0
    log_level: Annotated[Literal["info", "warning", "error"], _doc("`info` logs a line per message.")] = "info"
    authserv_ids: Annotated[
        list[Annotated[str, Meta(pattern=r"^[^\s;/()\"]{1,253}\Z")]],
        _doc(
            "The verifiers whose `Authentication-Results` are trusted, by the name that starts it, or `microsoft365`."
        ),
    ] = []
    shadow: Annotated[bool, _doc("Score, record and learn, but leave mail's fate to another filter.")] = False
    postfix_dir: Annotated[str, _doc("Postfix's settings, for its aliases and for `doctor`. Empty: not read.")] = (
        "/etc/postfix"
    )
    redis: Redis = field(default_factory=Redis)
    listen: Listen = field(default_factory=Listen)
    next_hop: NextHop = field(default_factory=NextHop)
    policy: Policy = field(default_factory=Policy)
    feedback: Feedback = field(default_factory=Feedback)
    storage: Storage = field(default_factory=Storage)
    limits: Limits = field(default_factory=Limits)

    def reader(self) -> MessageParser:
        return MessageParser(self.model, self.policy.subject_tag, self.authserv_ids)
