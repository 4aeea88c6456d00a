"""The short form of tests/benchmarks/soak.py. The soak asserts its own requirements."""

import pytest

from support.soak import soak
from support.topologies import cluster, sentinel


@pytest.mark.parametrize("mode", ["before-queue", "milter"])
def test_no_mail_and_no_learning_is_lost(mode):
    figures = soak(mode, messages=700, reports=120, fault_seconds=0.25)
    assert figures["tries answered with 4xx"] + figures["of those, by way of the spool"] > 0


@pytest.mark.parametrize("topology", [sentinel, cluster])
def test_no_acknowledged_report_is_lost_in_a_failover(topology):
    assert soak("milter", messages=200, reports=40, topology=topology)["of those, by way of the spool"] > 0
