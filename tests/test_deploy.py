"""What can be checked of the units, alerts and containers without running them."""

import re
import subprocess
import sys
from pathlib import Path

import yaml

from support.clients import Milter
from support.mail import HAM
from support.system import ROOT, need


def test_the_units_verify_and_the_service_is_hardened(tmp_path):
    need("systemd-analyze")
    for unit in (ROOT / "systemd").iterdir():
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/nbfilter/bin", str(Path(sys.executable).parent))
        )
    verified = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=20", tmp_path / "nbfilter.service"], check=True
    )


def test_the_alerts_fire_and_name_real_metrics(trained):
    need("promtool")
    folder = ROOT / "deploy" / "prometheus"
    subprocess.run(["promtool", "check", "rules", "alerts.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts.test.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "check", "metrics"], input=(exposed := _metrics(trained)).encode(), check=True)
    assert set(re.findall(r"nbfilter_\w+", (folder / "alerts.yml").read_text())) <= set(
        re.findall(r"nbfilter_\w+", exposed)
    )


def _metrics(site):
    with Milter(site.serve("milter", "http").ports["milter"]) as milter:
        milter.send(HAM, macros=b"{auth_authen}\0a@x\0")
    return site.get("/metrics")[1]


def test_the_containers_refer_to_what_exists():
    folder = ROOT / "deploy" / "docker"
    compose = yaml.safe_load((folder / "compose.yaml").read_text())
    assert compose["networks"]["default"]["ipam"]["config"][0]["subnet"] in (folder / "nbfilter.toml").read_text()
    for service in ("postfix", "nbfilter"):
        dockerfile = (ROOT / compose["services"][service]["build"]["dockerfile"]).read_text()
        sources = [name for line in re.findall(r"(?m)^COPY (.*) \S+$", dockerfile) for name in line.split()]
        assert sources
        assert all((ROOT / name).exists() for name in sources)
