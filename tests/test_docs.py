import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import save_file

from launch import LOOPBACK, torchrun
from pools import ensemble

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(program):
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    words = (shlex.split(line, comments=True) for line in lines)
    found = [arguments for first, *arguments in words if first == program]
    assert found
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    links = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("arguments", commands("flashbald"), ids=" ".join)
def test_the_commands_run(arguments, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = ensemble(40, 12, 4).contiguous()
    np.save("predictions.npy", pool)
    np.savez("predictions.npz", logits=pool, labels=np.arange(40))
    save_file({"logits": pool}, "predictions.safetensors")
    for name, count in ("pool.csv", 40), ("labelled.csv", 5):
        Path(name).write_text("id\n" + "".join(f"image{i}\n" for i in range(count)))
    status, out, err = run(*arguments)
    assert (status, err) == (0, "")
    assert out


@pytest.mark.parametrize("arguments", commands("make"), ids=" ".join)
def test_make_knows_the_targets(arguments):
    """Running them is for `.ci/run`, as one of them is these tests."""
    assert subprocess.check_output(["make", "--dry-run", *arguments], cwd=ROOT)


def test_the_script_for_several_ranks_runs(tmp_path):
    page = ROOT / "docs" / "large-pools.md"
    setup = blocks(page, "python")[0].split("batches =")[0] + "pool = torch.randn(50, 8)\n"
    script = tmp_path / "script.py"
    script.write_text(
        f"{setup}{blocks(page, 'py')[0]}print(len(batch))\ndist.destroy_process_group()"
    )
    out = subprocess.check_output([*torchrun(2), script], env=LOOPBACK, timeout=300)
    assert out.count(b"10") == 2
