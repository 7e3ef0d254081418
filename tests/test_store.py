import numpy as np
import pytest
import torch
from torch import nn

import flashbald as fb
from flashbald import atomic
from networks import Net


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 3))


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.float64])
@pytest.mark.parametrize("stream", [False, True])
def test_the_file_holds_the_samples(tmp_path, model, dtype, stream):
    x, path, options = torch.randn(1234, 5), tmp_path / "out.npy", {"seed": 0, "chunk_size": 9}
    expected = fb.sample(model, x, 6, dtype=dtype, **options)
    mapped = fb.sample(
        model, iter(x.split(50)) if stream else x, 6, out=path, dtype=dtype, **options
    )
    assert mapped.dtype == expected.dtype == (dtype or torch.float32)
    assert mapped.equal(expected)
    assert np.array_equal(stored := np.load(path, mmap_mode="r"), expected.numpy())
    assert fb.select(stored, 4, seed=0).indices.equal(fb.select(expected, 4, seed=0).indices)


def test_bfloat16_outputs_are_widened(tmp_path, model):
    mapped = fb.sample(model.bfloat16(), torch.randn(9, 5), 3, seed=0, out=tmp_path / "out.npy")
    assert mapped.dtype == torch.float32


def test_a_failure_leaves_the_old_file_and_a_success_leaves_its_readers(tmp_path, model):
    x, path = torch.randn(20, 5), tmp_path / "out.npy"
    old = fb.sample(model, x, 4, out=path)
    values, before = old.clone(), path.read_bytes()

    def batches():
        yield x
        raise OSError("the source failed")

    with pytest.raises(OSError, match="source failed"):
        fb.sample(model, batches(), 4, out=path, chunk_size=5)
    assert path.read_bytes() == before
    assert not list(tmp_path.glob("*.partial"))
    assert not fb.sample(model, x, 4, out=path).equal(values)
    assert old.equal(values)


def test_bad_input(tmp_path, model):
    x, path = torch.randn(9, 5), tmp_path / "out.npy"
    with pytest.raises(ValueError, match=r"ends in \.npy"):
        fb.sample(model, x, out=tmp_path / "out.pt")
    with pytest.raises(FileNotFoundError, match="no folder"):
        fb.sample(model, x, out=tmp_path / "absent/out.npy")
    with pytest.raises(ValueError, match="cannot hold bfloat16"):
        fb.sample(model, x, out=path, dtype=torch.bfloat16)
    with pytest.raises(TypeError, match="floating-point"):
        fb.sample(model, x, dtype=torch.int8)
    with atomic.exclusive(path), pytest.raises(BlockingIOError, match="another writer"):
        fb.sample(model, x, out=path)
    x[6] = 1e6
    with pytest.raises(ValueError, match=r"too large for torch\.float16 in row 6"):
        fb.sample(Net(lambda self, x: self.a(x), a=nn.Dropout()), x, out=path, dtype=torch.float16)
    assert not path.exists()
