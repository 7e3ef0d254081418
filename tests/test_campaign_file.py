import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import flashbald as fb
import labelling
from labelling import IDS, TRUTH, X


@pytest.fixture
def path(tmp_path):
    return tmp_path / "campaign.json"


def test_kills_lose_no_label_and_change_no_pick(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, labelling.__file__], **pipes) as runner:

        def attempt(path, moment):
            print(moment, path, file=runner.stdin, flush=True)
            accepted = []
            while not (line := runner.stdout.readline()).startswith("exit"):
                assert line, "the runner ended"
                accepted.append(line.strip())
            state = fb.Campaign.read(path) if path.exists() else None
            assert all(state.labels[i] == TRUTH[i] for i in accepted)
            return int(line.split()[1]), state

        status, unbroken = attempt(tmp_path / "unbroken.json", 10**9)
        assert status == 0 and len(unbroken.labels) == 12
        moments, kills = random.Random(0), 0
        for name in "abc":
            while (result := attempt(tmp_path / name, moments.randrange(400)))[0]:
                assert result[0] == -9
                kills += 1
            assert result[1] == unbroken
        assert kills > 15


def test_a_file_of_version_1_opens_whole(path):
    path.write_bytes(Path(__file__).with_name("campaign-v1.json").read_bytes())
    with fb.Campaign(path, X[:5], [7, "7", "naïve", 2**70, "=1+1"]) as campaign:
        state = campaign.state
    assert state.labels == {7: 2, "7": "café", 2**70: [0.5, 1.5]}
    assert (state.pending, state.skipped, state.batches) == (["naïve"], ["=1+1"], [["naïve"]])
    assert (state.seed, state.curve) == (2**62 + 1, [{"labels": 3, "accuracy": 0.25}])


def test_a_file_that_a_formatter_has_rewritten_opens(path):
    stored = Path(__file__).with_name("campaign-v1.json")
    text = json.dumps(json.loads(stored.read_bytes()), indent=2, sort_keys=True, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fb.Campaign.read(path) == fb.Campaign.read(stored)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: b"", "damaged"),
        (lambda text: text[:-40], "damaged"),
        (lambda text: text.replace(b'"point 3", 1', b'"point 3", 2'), "checksum"),
        (lambda text: b"\x80\x04\x95 a pickle", "no campaign file"),
        (lambda text: b'{"a": ' + b"[" * 10**6, "no campaign file"),
        (lambda text: b'{"learning_rate": 0.1}', "does not name the format"),
        (lambda text: text.replace(b'"version": 1', b'"version": 2'), "version 2.*upgrade"),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(path, spoil, message):
    with fb.Campaign(path, X, IDS) as campaign:
        campaign.tell({"point 3": 1})
    path.write_bytes(spoiled := spoil(path.read_bytes()))
    for _ in range(2):  # The first refusal gives the lock back.
        with pytest.raises(ValueError, match=message):
            fb.Campaign(path, X, IDS)
    assert path.read_bytes() == spoiled


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_opens(path, encoding):
    with fb.Campaign(path, X, IDS) as campaign:
        campaign.tell({"point 3": "café"})
    text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
    path.write_text(text, encoding, newline="\r\n")
    assert fb.Campaign.read(path) == campaign.state


def test_a_second_writer_is_refused_by_any_name(path):
    link = path.with_name("link.json")
    link.symlink_to(path)
    with fb.Campaign(path, X, IDS) as campaign:
        with pytest.raises(BlockingIOError, match="another writer"):
            fb.Campaign(link)
        code = "import sys, flashbald; flashbald.Campaign(sys.argv[1])"
        other = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
        assert "another writer" in other.stderr
        assert fb.Campaign.read(path) == campaign.state
    with pytest.raises(ValueError, match="closed"):
        campaign.tell({"point 1": 0})
    path.chmod(0o600)
    with fb.Campaign(link, X, IDS) as campaign:
        campaign.tell({"point 1": 0})
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600


def test_a_write_that_fails_changes_nothing(path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    with fb.Campaign(path, X, IDS) as campaign:
        before = campaign.state
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="no space"):
            campaign.tell({"point 1": 0})
        assert campaign.state == fb.Campaign.read(path) == before


def test_a_missing_file_is_not_made_without_a_pool(path):
    with pytest.raises(FileNotFoundError):
        fb.Campaign(path)
    assert not path.exists()
