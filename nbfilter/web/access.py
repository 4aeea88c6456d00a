"""The dashboard's token, and the secrets that follow from it. Any local user can reach loopback."""

import base64
import hmac
import os
import secrets
import tempfile
import time
from pathlib import Path

from nbfilter.config.schema import Config
from nbfilter.store.embedded.server import make_state_folder

SESSION_SECONDS = 12 * 3600
_MOST_SEALED_BYTES = 2400


def dashboard_token(config: Config) -> str:
    if config.listen.http_token:
        return config.listen.http_token
    path = Path(config.state_dir, "dashboard-token")
    if not path.exists() or not path.read_text().strip():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent)
        with open(descriptor, "w") as file:
            file.write(secrets.token_urlsafe(24) + "\n")
            if os.geteuid() == 0:
                os.fchown(descriptor, path.parent.stat().st_uid, -1)
        os.replace(temporary, path)
    return path.read_text().strip()


def is_same(given: object, secret: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, secret)


class Sessions:
    """Each is an empty file, so it outlives a reload, needs no Redis, and ends for good. All end with the token."""

    def __init__(self, token: str, state_dir: str) -> None:
        self.token, self._folder = token, Path(state_dir, "sessions")

    def _sign(self, text: str) -> str:
        return hmac.new(self.token.encode(), text.encode(errors="replace"), "sha256").hexdigest()

    def _file(self, cookie: str) -> Path:
        return self._folder / self._sign(f"session {cookie}")

    def begin(self) -> str:
        make_state_folder(self._folder)
        for file in filter(_has_expired, list(self._folder.iterdir())):
            file.unlink(missing_ok=True)
        self._file(cookie := secrets.token_urlsafe(24)).touch()
        return cookie

    def end(self, cookie: str) -> None:
        self._file(cookie).unlink(missing_ok=True)

    def is_valid(self, cookie: str) -> bool:
        return not _has_expired(self._file(cookie))

    def form_key(self, cookie: str) -> str:
        """Proves that a form came from our own page."""
        return self._sign(f"form {cookie}")

    def sealed(self, text: str) -> str:
        """For a cookie, which any other program on this host name could set."""
        encoded = base64.urlsafe_b64encode(text.encode(errors="replace")[:_MOST_SEALED_BYTES]).decode().rstrip("=")
        return f"{encoded}.{self._sign(f'text {encoded}')}"

    def opened(self, sealed: str) -> str:
        encoded, _, signature = sealed.partition(".")
        is_ours = is_same(signature, self._sign(f"text {encoded}"))
        return base64.urlsafe_b64decode(f"{encoded}==").decode(errors="ignore") if is_ours else ""


def _has_expired(session: Path) -> bool:
    try:
        return session.stat().st_mtime < time.time() - SESSION_SECONDS
    except FileNotFoundError:
        return True
