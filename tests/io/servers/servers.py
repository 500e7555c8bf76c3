"""Starts SeaweedFS, and Hadoop's NameNode and DataNode, on free ports of 127.0.0.1."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import urlopen

HOST = "127.0.0.1"
KEY_ID = "spool"
SECRET = "a/secret+for=tests"

# Spark's jars include another Jersey, and much that Hadoop has no use for.
UNWANTED_JARS = ("jersey", "hk2", "javax.ws.rs", "spark", "hive", "scala")
DEBIAN_JARS = ("jersey1-core", "jersey1-server", "jersey1-servlet", "jsr311-api", "asm")


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Server:
    def __init__(self, command: list[str], log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            # The kernel ends the server even if this process is killed.
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=log.parent,
                stdout=output,
                stderr=output,
            )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def addresses(self) -> list[str]:
        """Where it listens, by TCP or UDP."""
        table = subprocess.check_output(["ss", "-Hlntup"], text=True).splitlines()
        return [line.split()[4] for line in table if f"pid={self.process.pid}," in line]

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if is_ready():
                    return
            except OSError:
                pass
            time.sleep(0.3)
        raise RuntimeError(f"{self.log.stem} did not start:\n{self.log.read_text()[-4000:]}")


@contextmanager
def running(command: list[str], log: Path) -> Iterator[Server]:
    server = Server(command, log)
    try:
        yield server
    finally:
        server.stop()


def make_certificate(folder: Path, address: str) -> tuple[Path, Path]:
    """A self-signed certificate for an IP address, and its key."""
    certificate, key = folder / f"{address}.pem", folder / f"{address}.key"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        + ["-nodes", "-subj", "/CN=test", "-addext", f"subjectAltName=IP:{address}"]
        + ["-out", str(certificate), "-keyout", str(key)],
        check=True,
        capture_output=True,
    )
    return certificate, key


class SeaweedFS:
    """Anyone may read the bucket `public`, and only KEY_ID may do more."""

    def __init__(self, programs: Path, folder: Path, stack: ExitStack) -> None:
        folder.mkdir()
        identities = [
            {
                "name": "spool",
                "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
                "actions": ["Admin", "Read", "Write", "List"],
            },
            {"name": "anonymous", "actions": ["Read:public"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self.certificate, key = make_certificate(folder, HOST)
        names = ["s3.port.https"] + [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        options = {
            "dir": ".",
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 50,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "s3.cert.file": self.certificate,
            "s3.key.file": key,
            **self.ports,
        }
        command = [str(programs / "bin/weed"), "server", *(f"-{k}={v}" for k, v in options.items())]
        stack.callback(self.remove_sockets)
        self.server = stack.enter_context(running(command, folder / "SeaweedFS.log"))
        self.endpoint = f"http://{HOST}:{self.ports['s3.port']}"
        self.tls_endpoint = f"https://{HOST}:{self.ports['s3.port.https']}"

    def remove_sockets(self) -> None:
        """No option moves these out of /tmp."""
        for part in ("s3", "master", "volume", "filer"):
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def wait(self) -> None:
        self.server.wait_until(lambda: urlopen(f"{self.endpoint}/status", timeout=30).close() or 1)


class Hadoop:
    """Its superuser is `admin`, and its blocks are 4 MiB."""

    def __init__(self, programs: Path, folder: Path, stack: ExitStack) -> None:
        for application in ("hdfs", "datanode"):
            (folder / "webapps" / application / "WEB-INF").mkdir(parents=True)
            (folder / "webapps" / application / "WEB-INF/web.xml").write_text("<web-app/>")
        (folder / "webapps/static").mkdir()
        rpc, self.address, data, data_http, data_rpc = (f"{HOST}:{p}" for p in free_ports(5))
        self.rpc_address = rpc
        settings = {
            "fs.defaultFS": f"hdfs://{rpc}",
            "hadoop.tmp.dir": folder / "data",
            "dfs.namenode.http-address": self.address,
            "dfs.datanode.hostname": HOST,
            "dfs.datanode.address": data,
            "dfs.datanode.http.address": data_http,
            "dfs.datanode.ipc.address": data_rpc,
            "dfs.replication": 1,
            "dfs.blocksize": 4 << 20,
        }
        properties = "".join(
            f"<property><name>{name}</name><value>{value}</value></property>"
            for name, value in settings.items()
        )
        for name in ("core-site.xml", "hdfs-site.xml"):
            (folder / name).write_text(f"<configuration>{properties}</configuration>")
        (folder / "log4j.properties").write_text(
            "log4j.rootLogger=WARN,out\n"
            "log4j.appender.out=org.apache.log4j.ConsoleAppender\n"
            "log4j.appender.out.layout=org.apache.log4j.SimpleLayout\n"
        )
        # So that Java asks no name server.
        (folder / "hosts").write_text(f"{HOST} localhost {socket.gethostname()}\n")
        jars = sorted((programs / "pyspark/jars").glob("*.jar"))
        class_path = [str(folder)] + [f"/usr/share/java/{name}.jar" for name in DEBIAN_JARS]
        class_path += [str(jar) for jar in jars if not jar.name.startswith(UNWANTED_JARS)]
        self.java = [
            "/usr/lib/jvm/default-java/bin/java",
            *("-cp", os.pathsep.join(class_path)),
            *("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"),
            "-Djava.net.preferIPv4Stack=true",
            f"-Djdk.net.hosts.file={folder}/hosts",
            f"-Djava.io.tmpdir={folder}",
            "-DHADOOP_USER_NAME=admin",
        ]
        name_node = "org.apache.hadoop.hdfs.server.namenode.NameNode"
        data_node = "org.apache.hadoop.hdfs.server.datanode.DataNode"
        self.run(name_node, "-format")
        self.name_node = stack.enter_context(
            running([*self.java, name_node], folder / "NameNode.log")
        )
        self.data_node = stack.enter_context(
            running([*self.java, data_node], folder / "DataNode.log")
        )

    def wait(self) -> None:
        def live_nodes() -> int:
            query = "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
            with urlopen(f"http://{self.address}/{query}", timeout=30) as reply:
                beans = json.load(reply)["beans"]
            return sum(bean["NumLiveDataNodes"] for bean in beans if bean["CapacityTotal"] > 0)

        self.name_node.wait_until(self.name_node.addresses)
        self.data_node.wait_until(live_nodes)

    def run(self, *arguments: str) -> str:
        done = subprocess.run([*self.java, *arguments], capture_output=True, text=True, timeout=180)
        if done.returncode != 0:
            raise RuntimeError(f"{arguments} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def shell(self, *arguments: str) -> str:
        """Runs `hdfs dfs`, which speaks Hadoop's own protocol and not WebHDFS."""
        return self.run("org.apache.hadoop.fs.FsShell", *arguments)
