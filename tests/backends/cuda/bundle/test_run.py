"""test_run.py TEST_CUDA FAULTS EMULATION: runs the bundle's scripts on the host emulation.

FAULTS, built from faults.cpp, stands in for the test programs.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).absolute().parent
TEST_CUDA, FAULTS, EMULATION = (Path(each).absolute() for each in sys.argv[1:4])
# Notes each start, and whether another program was running then.
WRAPPER = f"""#!/bin/sh
exec 9>"$BUNDLE/lock"
flock -n 9 || echo overlap >>"$BUNDLE/starts"
echo "blocking=$CUDA_LAUNCH_BLOCKING $*" >>"$BUNDLE/starts"
exec "{FAULTS}" "$@"
"""
SANITIZER = """#!/bin/sh
tool=$2
shift 6
"$@" && test "$tool $SPOOL_CUDA_NO_CACHE" != "racecheck 1" && exit
echo "========= Error: Race reported"
exit 1
"""


class BundleTest(unittest.TestCase):
    def setUp(self) -> None:
        self.bundle = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.bundle)
        for script in HERE.glob("*.py"):
            shutil.copy(script, self.bundle)
        for name in ("cuda", "nn", "autograd", "ops"):
            self.write(f"bin/test_{name}", WRAPPER)
        (self.bundle / "source").mkdir()
        (self.bundle / "source/bench").symlink_to(HERE.parents[3] / "bench")

    def write(self, name: str, text: str = "") -> Path:
        file = self.bundle / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def python(self, script: str, status: int, *arguments: str, **settings: str) -> str:
        """-S hides any PyTorch that is installed."""
        settings = {"BUNDLE": str(self.bundle), "SPOOL_CUDA_LIBRARY": str(EMULATION), **settings}
        done = subprocess.run(
            [sys.executable, "-BS", self.bundle / script, *arguments],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout

    def run_py(self, status: int, *arguments: str, **settings: str) -> str:
        return self.python("run.py", status, *arguments, **settings)

    def test_the_smoke_test_passes_and_the_libraries_are_found(self) -> None:
        self.write("bin/test_cuda", f'#!/bin/sh\nexec "{TEST_CUDA}" "$@"\n')
        files = [
            self.write("site/nvidia/cu13/lib/libcublas.so.13"),
            self.write("site/nvidia/cudnn/lib/libcudnn.so.9"),
            self.write("site/torch/lib/libcufft.so.12"),
            self.write("toolkit/lib64/libcusolver.so.12"),
        ]
        second_choice = self.write("toolkit/lib64/libcublas.so.13")
        folders = {"PYTHONPATH": f"{self.bundle}/site", "CUDA_HOME": f"{self.bundle}/toolkit"}
        output = self.run_py(0, "smoke", LD_LIBRARY_PATH="", **folders)
        self.assertRegex(output, r"smoke: passed in \d+ s: 6 passed")
        self.assertNotIn("tests:", output)
        self.assertNotIn(str(second_choice), output)
        for file in files:
            self.assertIn(str(file), output)

    def test_it_says_why_the_backend_did_not_load(self) -> None:
        output = self.run_py(1, SPOOL_CUDA_LIBRARY=f"{self.bundle}/absent.so")
        self.assertRegex(output, r"cuda:0 is not available: .*absent\.so")
        self.assertNotIn("tests:", output)

    def test_only_the_basics_stop_the_run(self) -> None:
        arguments = ("tests", "--filter=^nn/last")
        self.assertNotIn("tests:", self.run_py(1, *arguments, FAULTS="smoke: cuBLAS"))
        self.assertIn("tests: passed", self.run_py(1, *arguments, FAULTS="smoke: cuFFT"))

    def test_each_failure_is_rerun_alone_and_costs_no_other_case(self) -> None:
        output = self.run_py(1, "tests", "--filter=^nn/", FAULTS="sticky crash race")
        self.assertIn("5 passed, 3 failed", output)
        self.assertIn("nn/sticky: failed; alone it failed", output)
        self.assertIn("nn/crash: ended: Killed; alone it ended: Killed", output)
        self.assertIn("nn/race: failed; alone it passed", output)
        starts = (self.bundle / "starts").read_text()
        self.assertEqual(starts.count("blocking=1"), 3)
        self.assertNotIn("overlap", starts)

    def test_a_hang_is_ended(self) -> None:
        arguments = ("tests", "--filter=^nn/(hang|last)", "--limit=0.3", "--keep-going")
        output = self.run_py(1, *arguments, FAULTS="hang")
        self.assertIn("nn/hang: did not end within 0.3 s", output)
        self.assertIn("nn/last", (self.bundle / "logs/tests.log").read_text())

    def test_the_run_ends_at_its_deadline(self) -> None:
        output = self.run_py(
            1, "tests", "--filter=hang", "--within=1", "--keep-going", FAULTS="hang"
        )
        self.assertRegex(output, "tests: UNFINISHED .* out of time")

    def test_filter_and_skip_pick_the_cases(self) -> None:
        self.run_py(0, "tests", "--filter=^(cuda|nn)/.*(odd|last)", "--skip=1", FAULTS="sticky")
        lines = (self.bundle / "logs/tests.log").read_text().splitlines()
        expected = ["cuda/last", 'nn/kernels: barriers, "odd" <*> & \\', "nn/last"]
        self.assertEqual([line.partition(" s ")[2] for line in lines], expected)
        self.assertIn("no case is left", self.run_py(1, "tests", "--filter=nothing"))
        self.assertIn("'test' is no stage", self.run_py(2, "test"))

    def test_a_report_of_the_sanitizer_fails_its_stage(self) -> None:
        tools = self.write("tools/compute-sanitizer", SANITIZER).parent
        output = self.run_py(1, "dlpack", "sanitizer", PATH=f"{tools}:{os.environ['PATH']}")
        self.assertRegex(output, r"3 passed, 1 failed\n  racecheck/at its exit.*\n.*Race reported")
        self.assertRegex(output, "dlpack: skipped .* has no PyTorch")

    def mock_benchmark(self, name: str) -> str:
        text = (HERE / "mock_bench.py").read_text()
        return str(self.write(f"bin/{name}", f"#!{sys.executable} -S\n{text}"))

    def test_spool_is_timed_even_if_the_peer_does_not_compile(self) -> None:
        self.mock_benchmark("bench_spool")
        self.write("site/torch/lib/libtorch.so")
        self.write("source/broken.cpp", "#error no such function")
        output = self.run_py(1, "benchmark", "--filter=last", PYTHONPATH=f"{self.bundle}/site")
        self.assertRegex(output, "benchmark: FAILED .* 1 cases timed")
        self.assertRegex(output, "its build failed\n.*no such function")

    def test_the_benchmark_compares_results_and_outlasts_faults(self) -> None:
        programs = [self.mock_benchmark(name) for name in ("bench_spool", "bench_libtorch")]
        script, saved = "source/bench/gpu.py", self.bundle / "run.json"
        output = self.python(script, 1, *programs, "--filter=^(?!.*hangs)", f"--save={saved}")
        self.assertIn("libtorch: TF32 in convolutions on", output)
        run = json.loads(saved.read_text())
        self.assertEqual(list(run["wrong"]), ["gemm/differs", "ops/sticky/float32/dense/forward"])
        rows = ["ops/float op/float32/dense/forward", "ops/integer op/int64/dense/forward"]
        self.assertEqual(list(run["seconds"]), ["small/add", "gemm/differs", *rows, "layers/last"])
        output = self.python(script, 1, *programs, "--filter=hangs", "--limit=0.1")
        self.assertRegex(output, "gemm/hangs +did not end")
        self.assertIn("--skip 2", self.python(script, 3, *programs, "--skip=2", "--within=0"))


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[4:]])
