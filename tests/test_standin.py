"""The kernels are clean under the sanitisers, and the stand-in notices when they are broken."""

import shutil
import subprocess
import sys

import pytest
import torch

import standin

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU has compute-sanitizer")


def run_kernel_tests(library, selection):
    command = sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-k", selection
    return subprocess.run(
        [*command, standin.ROOT / "tests/test_cuda_kernels.py"],
        env=standin.environment(library),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_the_sanitisers_find_nothing():
    result = run_kernel_tests(standin.build(sanitise=True), "forwards")
    assert result.returncode == 0, result.stdout[-6000:]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "test", "symptom"),
    [
        (
            "parallel.h",
            "__syncthreads();  // This step",
            "//",
            "test_groups_find",
            "AssertionError",
        ),
        (
            "groups.cu",
            "t < samples; t += 32",
            "t <= samples; t += 32",
            "test_groups_find",
            "heap-buffer-overflow",
        ),
    ],
    ids=["a removed barrier", "an index off by one"],
)
def test_a_planted_fault_is_caught(tmp_path, file, right, wrong, test, symptom):
    csrc = shutil.copytree(standin.ROOT / "csrc", tmp_path / "csrc")
    source = (csrc / "cuda" / file).read_text()
    assert source.count(right) == 1
    (csrc / "cuda" / file).write_text(source.replace(right, wrong))
    result = run_kernel_tests(standin.with_changed(csrc / "cuda/groups.cu"), test)
    assert result.returncode != 0
    assert symptom in result.stdout
