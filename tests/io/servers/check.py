"""Checks spool against real servers, and against boto3 and Hadoop's shell. Use ./run remote."""

import io
import os
import random
import signal
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
import unittest
import zipfile
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import boto3

from tests.io.servers.servers import HOST, KEY_ID, SECRET, Hadoop, SeaweedFS, make_certificate

MIB = 1 << 20
work: Path
seaweed: SeaweedFS
hadoop: Hadoop


def npy(size: int) -> bytes:
    """Random bytes, in the form in which spool writes them."""
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({size},), }}".ljust(117) + "\n"
    return b"\x93NUMPY\1\0\x76\0" + header.encode() + random.Random(size).randbytes(size)


def half_saveable() -> bytes:
    """A safetensors file whose second tensor .npz refuses, after two parts of the first."""
    size = 17 * MIB
    header = (
        f'{{"a":{{"dtype":"U8","shape":[{size}],"data_offsets":[0,{size}]}},'
        f'"b":{{"dtype":"BF16","shape":[1],"data_offsets":[{size},{size + 2}]}}}}'
    )
    return struct.pack("<Q", len(header)) + header.encode() + bytes(size + 2)


FILES = {
    "empty.npy": npy(0),
    "large.npy": npy(20 * MIB + 3),
    "table.csv": b"a,b\n" + b"".join(b"%d,x%d\n" % (i, i % 7) for i in range(300_000)),
    "a b+c=d&e.npy": npy(1),
    "what?#;.npy": npy(2),
    "date=2024/é 模型/~'(*).npy": npy(3),
}
OBJECTS = FILES | {"a//b.npy": npy(4), "100%25 of %.npy": npy(5)}


def local(name: str, contents: bytes | None = None) -> Path:
    path = work / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if contents is not None:
        path.write_bytes(contents)
    return path


def spool(*paths: object, **settings: str) -> subprocess.CompletedProcess[str]:
    """Copies each pair of paths. The last line of stderr is the peak memory in KiB."""
    return subprocess.run(
        ["time", "--format=%M", os.environ["REMOTE_COPY"], *map(str, paths)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=180,
    )


class Case(unittest.TestCase):
    def copy(self, *paths: object, **settings: str) -> int:
        """Returns the peak memory in bytes."""
        done = spool(*paths, **settings)
        self.assertEqual(done.returncode, 0, done.stderr)
        return int(done.stderr.split()[-1]) * 1024

    def refused(self, reason: str, *paths: object, **settings: str) -> str:
        done = spool(*paths, **settings)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn(reason, done.stderr)
        return done.stderr

    def assert_same(self, got: bytes, expected: bytes, name: str = "") -> None:
        self.assertTrue(got == expected, f"{name}: {len(got)} bytes, {len(expected)} expected")

    def check_memory(self, url: str) -> None:
        """Besides the tensor, only libcurl and a part or a few blocks are in memory."""
        small = self.copy(local("small.npy", npy(1)), url, url, local("back.npy"))
        contents = npy(100 * MIB)
        saving = self.copy(local("big.npy", contents), url)
        loading = self.copy(url, local("back.npy"))
        self.assert_same(local("back.npy").read_bytes(), contents)
        self.assertLess(max(saving, loading) - small, (100 + 20) * MIB)


class Servers(unittest.TestCase):
    def test_each_listens_on_loopback_alone(self) -> None:
        for server in (seaweed.server, hadoop.name_node, hadoop.data_node):
            hosts = {address.rpartition(":")[0] for address in server.addresses()}
            self.assertEqual(hosts, {HOST}, server.log.stem)


class S3(Case):
    @classmethod
    def setUpClass(cls) -> None:
        with closing(boto3.client("s3", endpoint_url=seaweed.endpoint)) as boto:
            for bucket in ("data.1", "public"):
                boto.create_bucket(Bucket=bucket)

    def setUp(self) -> None:
        self.boto = boto3.client("s3", endpoint_url=seaweed.endpoint)
        self.addCleanup(self.boto.close)

    def put(self, key: str, contents: bytes, bucket: str = "data.1") -> str:
        self.boto.upload_fileobj(io.BytesIO(contents), bucket, key)
        return f"s3://{bucket}/{key}"

    def get(self, key: str) -> bytes:
        return bytes(self.boto.get_object(Bucket="data.1", Key=key)["Body"].read())

    def test_boto3_reads_what_spool_wrote(self) -> None:
        for name, contents in OBJECTS.items():
            self.copy(local(f"in/{name}", contents), f"s3://data.1/spool/{name}")
            self.assert_same(self.get(f"spool/{name}"), contents, name)

    def test_spool_reads_what_boto3_wrote(self) -> None:
        for name, contents in OBJECTS.items():
            self.copy(self.put(f"boto/{name}", contents), local(f"out/{name}"))
            self.assert_same(local(f"out/{name}").read_bytes(), contents, name)

    def test_npz_in_parts(self) -> None:
        url = "s3://data.1/x.npz"
        self.copy(local("x.npy", FILES["large.npy"]), url, url, local("y.npy"))
        self.assert_same(local("y.npy").read_bytes(), FILES["large.npy"])
        with zipfile.ZipFile(io.BytesIO(self.get("x.npz"))) as archive:
            self.assert_same(archive.read("0.npy"), FILES["large.npy"])

    def test_empty_and_missing_objects(self) -> None:
        self.refused("it is empty", self.put("nothing", b""), local("y.npy"))
        self.refused("NoSuchKey", "s3://data.1/none", local("y.npy"))

    def test_key_that_the_server_takes_for_a_folder(self) -> None:
        self.refused("folder", local("x.npy", npy(MIB)), "s3://data.1/run/")

    def test_failed_save_leaves_the_old_object_and_no_upload(self) -> None:
        self.refused("bfloat16", local("half", half_saveable()), self.put("old.npz", b"old"))
        self.assertEqual(self.get("old.npz"), b"old")
        self.assertEqual(self.boto.list_multipart_uploads(Bucket="data.1").get("Uploads", []), [])

    def test_credentials(self) -> None:
        private, public = self.put("p.npy", npy(5)), self.put("p.npy", npy(5), "public")
        wrong = self.refused("SignatureDoes", private, local("y.npy"), AWS_SECRET_ACCESS_KEY="zzzz")
        self.assertNotIn("zzzz", wrong)
        none = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
        self.copy(public, local("y.npy"), **none)
        self.refused("no credentials", private, local("y.npy"), **none)
        keys = f"[work]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
        local(".aws/credentials", keys.encode())
        self.copy(private, public, AWS_PROFILE="work", AWS_REGION="eu-west-1", **none)

    def test_tls_is_verified(self) -> None:
        url, source = "s3://data.1/tls.npy", local("x.npy", FILES["large.npy"])
        tls = {"AWS_ENDPOINT_URL": seaweed.tls_endpoint}
        self.refused("certificate", source, url, **tls)
        self.copy(source, url, url, local("y.npy"), AWS_CA_BUNDLE=str(seaweed.certificate), **tls)
        self.assert_same(local("y.npy").read_bytes(), FILES["large.npy"])

    def test_trusted_certificate_for_another_host_is_refused(self) -> None:
        certificate, key = make_certificate(work, "127.0.0.9")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        with HTTPServer((HOST, 0), BaseHTTPRequestHandler) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.handle_request, daemon=True).start()
            self.refused(
                "subject name",
                *("s3://data.1/x.npy", local("y.npy")),
                AWS_ENDPOINT_URL=f"https://{HOST}:{server.server_port}",
                AWS_CA_BUNDLE=str(certificate),
            )

    def test_memory_is_bounded(self) -> None:
        self.check_memory("s3://data.1/big.npy")


class HDFS(Case):
    def setUp(self) -> None:
        self.root = f"hdfs://admin@{hadoop.address}"

    def test_hadoop_reads_what_spool_wrote(self) -> None:
        for name, contents in FILES.items():
            url = f"{self.root}/spool/{name}"
            old = local(f"old/{name}", b"old\n1\n" if name.endswith(".csv") else npy(9))
            self.copy(old, url, local(f"in/{name}", contents), url)
        hadoop.shell("-get", "/spool", str(work / "got"))
        got = {str(f.relative_to(work / "got")): f for f in work.glob("got/**/*") if f.is_file()}
        self.assertEqual(got.keys(), FILES.keys())  # so no draft is left
        for name, contents in FILES.items():
            self.assert_same(got[name].read_bytes(), contents, name)

    def test_spool_reads_what_hadoop_wrote(self) -> None:
        for name, contents in FILES.items():
            local(f"put/{name}", contents)
        hadoop.shell("-put", str(work / "put"), "/hadoop")
        for name, contents in FILES.items():
            self.copy(f"web{self.root}/hadoop/{name}", local(f"back/{name}"))
            self.assert_same(local(f"back/{name}").read_bytes(), contents, name)

    def test_failed_saves_leave_the_old_file_and_no_draft(self) -> None:
        url, new = f"{self.root}/team/old.npz", local("new.npy", npy(7))
        self.copy(local("old.npy", npy(6)), url)
        self.refused("bfloat16", local("half", half_saveable()), url)
        self.refused("folder", new, f"{self.root}/team")
        as_guest = url.replace("admin@", "")
        self.refused("user=guest", new, as_guest, HADOOP_USER_NAME="guest")
        # This version of Hadoop puts the draft for a%20b in the folder "a b".
        self.refused("misreads", new, f"{self.root}/team/a%20b/x.npy")
        self.copy(url, local("y.npy"))
        self.assert_same(local("y.npy").read_bytes(), npy(6))
        listing = hadoop.shell("-ls", "-R", "/team")
        self.assertIn("/team/old.npz", listing)
        self.assertNotIn(".spool-", listing)

    def test_wrong_paths(self) -> None:
        self.refused("no such file", f"{self.root}/none", local("y.npy"))
        source = local("x.npy", npy(8))
        self.copy(source, f"{self.root}/A.npy", source, f"{self.root}/%41.npy")
        self.refused("in its place", f"{self.root}/%41.npy", local("y.npy"))
        rpc = f"hdfs://{hadoop.rpc_address}/x"
        self.refused("HTTP port", rpc, local("y.npy"), SPOOL_REMOTE_ATTEMPTS="1")

    def test_memory_is_bounded(self) -> None:
        self.check_memory(f"{self.root}/big.npy")


def main() -> None:
    global work, seaweed, hadoop
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    programs = Path(os.environ["SERVERS"])
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spool-remote-")))
        os.environ["HOME"] = os.environ["TMPDIR"] = str(work)
        seaweed = SeaweedFS(programs, work / "seaweedfs", stack)
        hadoop = Hadoop(programs, work / "hadoop", stack)
        seaweed.wait()
        hadoop.wait()
        os.environ.update(
            AWS_ENDPOINT_URL=seaweed.endpoint,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_ACCESS_KEY_ID=KEY_ID,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_EC2_METADATA_DISABLED="true",
        )
        result = unittest.main(exit=False).result
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
