import itertools

import pytest
from hypothesis import settings

from nbfilter.config.loading import load_config
from nbfilter.store.model_store import TABLES
from nbfilter.store.opening import open_store
from support.daemon import Nbfilter
from support.servers import NextHop, RedisServer
from support.topologies import ACL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_prefixes = itertools.count()


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"), "--save", "")
    # So that every test shows that the documented rights are enough.
    server.client.execute_command("ACL SETUSER", *ACL.split()[1:])
    server.url = server.url.replace("//", "//nbfilter:secret@")
    yield server
    refused = server.client.execute_command("ACL", "LOG", 100)
    server.kill()
    assert not refused


@pytest.fixture
def own_redis(tmp_path):
    """One that a test may kill."""
    server = RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always", "--save", "")
    yield server
    server.kill()


@pytest.fixture
def hop():
    server = NextHop()
    yield server
    server.close()


@pytest.fixture
def install(tmp_path):
    """Makes installations, each with a private Redis unless told otherwise."""
    made = []

    def make(**settings):
        made.append(Nbfilter(tmp_path / f"site{len(made)}", **settings))
        return made[-1]

    yield make
    for each in made:
        each.stop()
    for each in made:
        each.check_no_bugs()


@pytest.fixture
def nbfilter(install, redis_server):
    """An untrained installation."""
    return install(redis__url=redis_server.url, redis__prefix=f"nbfilter:test{next(_prefixes)}")


@pytest.fixture(scope="session")
def sample_model(redis_server, tmp_path_factory):
    site = Nbfilter(tmp_path_factory.mktemp("model"), redis__url=redis_server.url, redis__prefix="nbfilter:samples")
    site.learn_samples()
    site.run("backup", site.folder / "model.gz")
    return site.folder / "model.gz"


@pytest.fixture
def trained(nbfilter, sample_model, redis_server):
    """An installation that has learned the demo's sample mail."""
    for table in TABLES:
        copy = f"{{{nbfilter.settings['redis__prefix']}:model}}:{table}"
        redis_server.client.copy(f"{{nbfilter:samples:model}}:{table}", copy)
    return nbfilter


@pytest.fixture
def config(nbfilter):
    return load_config(str(nbfilter.file))


@pytest.fixture
async def store(config):
    async with open_store(config, None) as opened:
        yield opened
