"""nbfilter as its users run it: a program with a settings file."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil

from nbfilter.demo.samples import samples
from support.system import free_port, wait_for

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("NBFILTER_")}
PROGRAM = [sys.executable, "-m", "nbfilter"]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class Nbfilter:
    """One installation. Settings are given as `section__key=value`."""

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.file, self.state = self.folder / "nbfilter.toml", self.folder / "state"
        self.settings = {"state_dir": str(self.state), "workers": 1, "postfix_dir": ""}
        self.ports = {}
        self.process = None
        self.configure(**settings)

    def configure(self, **settings):
        self.settings |= settings
        lines = [f"{key.replace('__', '.')} = {toml(value)}\n" for key, value in self.settings.items()]
        self.file.write_text("".join(lines))

    def command(self, *words):
        return [*PROGRAM, *map(str, words), "--config", str(self.file)]

    def run(self, *words, stdin=b"", status=0, env=None):
        """Standard output, then standard error."""
        done = subprocess.run(self.command(*words), input=stdin, capture_output=True, env=ENVIRONMENT | (env or {}))
        output = (done.stdout + done.stderr).decode()
        assert "Traceback" not in output, output
        assert done.returncode == status, output
        return output

    def rows(self, *words, **options):
        return [json.loads(line) for line in self.run(*words, "--json", **options).splitlines() if line[0] == "{"]

    def json(self, *words, **options):
        [row] = self.rows(*words, **options)
        return row

    def score(self, message, *flags):
        return self.json("score", "-", *flags, stdin=message)

    def learn(self, label, messages, *flags):
        folder = self.folder / f"mail-{os.urandom(4).hex()}"
        folder.mkdir()
        for number, message in enumerate(messages):
            (folder / f"{number:05}").write_bytes(message)
        return self.json("learn", f"--{label}", folder, *flags)

    def learn_samples(self):
        for label in ("ham", "spam"):
            self.learn(label, [message.as_bytes() for message in samples(label)])

    def serve(self, *listeners, popen=None, **settings):
        """Each listener named gets a port, in `ports`."""
        self.ports |= {name: free_port() for name in listeners}
        self.configure(**{f"listen__{name}": f"127.0.0.1:{self.ports[name]}" for name in listeners}, **settings)
        starts = len(self.events("started"))
        with (self.folder / "log").open("ab") as log, (self.folder / "errors").open("ab") as errors:
            options = {"args": self.command("serve"), "env": ENVIRONMENT} | (popen or {})
            self.process = subprocess.Popen(stdout=log, stderr=errors, **options)
        wait_for(lambda: len(self.events("started")) > starts or self.process.poll() is not None, 60)
        assert self.process.poll() is None, (self.folder / "errors").read_text()
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(30)
            self.process = None

    def check_no_bugs(self):
        """The catch-all lets mail pass, so without this a bug could pass too."""
        assert self.events("bug") == []
        with contextlib.suppress(FileNotFoundError):
            assert (self.folder / "errors").read_text() == ""

    def events(self, name):
        log = self.folder / "log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines if line.startswith(f'{{"event":"{name}"')]

    def children(self):
        """The maintenance process, then the workers."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] if "serve" in child.cmdline() else []
        return sorted(found, key=lambda child: (child.create_time(), child.pid))

    def private_redis(self):
        folder = str((self.state / "redis").resolve())
        processes = psutil.process_iter(["name", "cwd"])
        return [each for each in processes if each.info["cwd"] == folder and "server" in each.info["name"]]

    def kill_launcher(self, redis):
        launcher = redis.parent()
        assert "launcher.py" in " ".join(launcher.cmdline())
        launcher.kill()

    def get(self, path, data=None, **headers):
        request = urllib.request.Request(f"http://127.0.0.1:{self.ports['http']}{path}", data, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
