"""The order of scores."""

from flashbald.either import Array, contiguous, empty, is_cpu
from flashbald.ops.kernels import call


def descending(keys: Array, count: int) -> tuple[Array, Array]:
    """The highest of some float64 keys, and where they are. Equal ones keep their order."""
    if not is_cpu(device := keys.device):
        keys, order = keys.sort(descending=True, stable=True)
        return keys[:count], order[:count]
    assert keys.itemsize == 8
    count = min(count, size := keys.shape[0])
    top, order = empty(keys, count, "float64"), empty(keys, count, "int64")
    call("descending", device, contiguous(keys), size, count, top, order)
    return top, order
