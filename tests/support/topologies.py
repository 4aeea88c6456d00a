"""Real Sentinel and Cluster set-ups, with TLS and an ACL user."""

import contextlib
import signal

import redis
import trustme

from support.servers import RedisServer
from support.system import free_port, wait_for

COMMANDS = (
    "+ping +select +info +wait +eval +scan +exists +del +unlink +rename +expire +persist +get +set +incr "
    "+hget +hmget +hgetall +hkeys +hvals +hlen +hexists +hscan +hset +hincrby +hdel "
    "+lindex +lrange +llen +lpush +rpush +lpop +lrem +ltrim "
    "+zadd +zcard +zmscore +zrange +zrangebylex +zrevrangebylex +zrem +zremrangebyrank +zremrangebyscore "
    "+command +cluster|slots +cluster|myid"
)
ACL = "user nbfilter on >secret ~nbfilter:* ~{nbfilter:* " + COMMANDS


class Servers:
    def __init__(self, folder):
        self.folder, self.all, authority = folder, [], trustme.CA()
        self.ca_file = str(folder / "ca.pem")
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    def start(self, *lines, flags=()):
        port = free_port()
        tls = [f"tls-{name}-file {self.folder}/server.pem" for name in ("cert", "key")]
        tls += [f"tls-ca-cert-file {self.ca_file}", "tls-auth-clients no", "tls-replication yes", f"tls-port {port}"]
        (self.folder / f"{port}.conf").write_text("\n".join([*tls, *lines]))
        server = RedisServer(self.folder / str(port), self.folder / f"{port}.conf", *flags, "--port", 0, port=port)
        server.client = redis.Redis("127.0.0.1", port, ssl=True, ssl_ca_certs=self.ca_file, protocol=2)
        self.all.append(server)
        return server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.all:
            server.kill()

    def data_server(self, *lines):
        return self.start(ACL, "appendonly yes", "repl-diskless-sync-delay 0", *lines)


def is_in_sync(replica):
    return replica.client.info().get("master_link_status") == "up"


def primary_of_model(servers):
    """The server that has the model, and that the others agree on. None during a failover."""
    with contextlib.suppress(redis.RedisError):
        nodes = [each for each in servers.all if "--sentinel" not in each.options]
        replicas = [each.client.info() for each in nodes if is_in_sync(each)]
        ports = {each["master_port"] for each in replicas}
        return next((each for each in nodes if each.port in ports and each.client.info()["role"] == "master"), None)
    return None


def freeze_until_replaced(servers, primary, meanwhile=lambda: None):
    """When it wakes, it takes writes for a while as if it were still the primary."""
    [replica] = [
        each for each in servers.all if each is not primary and each.client.info().get("master_port") == primary.port
    ]
    primary.process.send_signal(signal.SIGSTOP)
    try:
        meanwhile()
        wait_for(lambda: replica.client.info()["role"] == "master", 60)
    finally:
        primary.process.send_signal(signal.SIGCONT)
    return replica


def sentinel(servers):
    primary = servers.data_server()
    replica = servers.data_server(f"replicaof 127.0.0.1 {primary.port}")
    wait_for(lambda: is_in_sync(replica))
    lines = [f"sentinel monitor Mail 127.0.0.1 {primary.port} 2", "sentinel down-after-milliseconds Mail 1000"]
    watchers = [servers.start(*lines, "sentinel failover-timeout Mail 2000", flags=["--sentinel"]) for _ in range(3)]
    wait_for(lambda: all(each.client.sentinel_master("Mail")["num-other-sentinels"] == 2 for each in watchers))
    addresses = [f"127.0.0.1:{each.port}" for each in watchers]
    return primary, {"redis__url": "rediss://nbfilter:secret@Mail", "redis__sentinels": addresses}


def cluster(servers):
    buses = [free_port() for _ in range(4)]
    lines = ["cluster-enabled yes", "tls-cluster yes", "cluster-node-timeout 1500"]
    *primaries, replica = nodes = [servers.data_server(*lines, f"cluster-port {bus}") for bus in buses]
    for number, (node, bus) in enumerate(zip(nodes, buses, strict=True)):
        if node is not replica:
            node.client.execute_command("CLUSTER ADDSLOTSRANGE", number * 5462, min(number * 5462 + 5461, 16383))
        for other in nodes[:number]:
            other.client.execute_command("CLUSTER MEET", "127.0.0.1", node.port, bus)
    wait_for(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    primary = primaries[redis.crc.key_slot(b"{nbfilter:model}") // 5462]
    replica.client.execute_command("CLUSTER REPLICATE", primary.client.execute_command("CLUSTER MYID"))
    wait_for(lambda: is_in_sync(replica) and all("slave" in str(node.client.cluster("nodes")) for node in nodes))
    # The one node that the settings name is the one that will die.
    return primary, {"redis__url": f"rediss://nbfilter:secret@127.0.0.1:{primary.port}", "redis__cluster": True}
