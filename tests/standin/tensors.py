"""A make-believe CUDA device. Its tensors live in host memory, but obey torch's rules for devices,
so code that mixes them with CPU tensors fails as it would on a GPU."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from flashbald.ops import kernels

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
CROSSING = {aten.copy_, aten.to, aten._to_copy, aten.type_as, aten._pack_padded_sequence}
CROSSING |= {aten._has_compatible_shallow_copy_type}
WAITING = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal}
EMPTY = {aten.empty, aten.new_empty, aten.empty_like}

state = SimpleNamespace(
    in_kernel=False, round_trips=0, bytes_to_host=0, free_bytes=2**40, largest=0
)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.cpu()})"


def _check_devices(func, args, tensors):
    packet = func.overloadpacket
    if packet in INDEXING:  # CPU indices may index a device's tensor, but not the other way round.
        if not isinstance(args[0], OnDevice):
            raise RuntimeError(f"{func}: device indices or values for a CPU tensor")
        tensors = [args[0], *tree_leaves(args[2:3])]
    written = func._schema.is_mutable and not isinstance(args[0], OnDevice)
    strays = [x for x in tensors if not isinstance(x, OnDevice) and x.dim() > 0]
    if packet not in CROSSING and (strays or written):
        raise RuntimeError(f"{func}: expected all tensors to be on the same device")


def _dispatch(func, args, kwargs):
    if func is torch.ops.prim.device.default:
        return CPU if state.in_kernel else CUDA
    leaves = tree_leaves((args, kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    named = [x for x in leaves if isinstance(x, torch.device)]
    source = any(isinstance(x, OnDevice) for x in tensors)
    if func.namespace == "flashbald":  # Its Python implementation makes tensors of its own.
        with _Device():
            return func.redispatch(
                torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs
            )
    if not source and all(device.type == "cpu" for device in named):
        return func(*args, **kwargs)
    target = named[0].type == "cuda" if named else source
    if func is aten.to.other or func.overloadpacket is aten.type_as:
        target = isinstance(args[1], OnDevice)
    if source:
        _check_devices(func, args, tensors)
    packet = func.overloadpacket
    masked = packet is aten.index and any(x.dtype == torch.bool for x in tensors[1:])
    state.round_trips += packet in WAITING or masked or (source and not target)
    state.bytes_to_host += tensors[0].nbytes if source and not target else 0

    args, kwargs = tree_map(lambda x: CPU if isinstance(x, torch.device) else x, (args, kwargs))
    with mock.patch.object(state, "in_kernel", True), torch._C._DisableTorchDispatch():
        if packet is aten.cudnn_batch_norm:  # Torch picks it even with cuDNN off.
            result = *aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8)
        else:
            result = func(*args, **kwargs)
        if func._schema.is_mutable:
            return result

        def place(x):
            if not isinstance(x, torch.Tensor):
                return x
            if any(x is given for given in tensors):
                if isinstance(x, OnDevice) == target:
                    return x
                x = x.clone()
            if packet in EMPTY:
                x.untyped_storage().fill_(0xFF)  # NaN, for whatever reads it before writing it
            if not target:
                return x
            state.largest = max(state.largest, x.untyped_storage().nbytes())
            return torch.Tensor._make_subclass(OnDevice, x, dispatch_device=True)

        return tree_map(place, result)


class _Device(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


@contextlib.contextmanager
def simulated(backend):
    """`backend` runs our operators for the device; without one they fall back to torch's."""
    cuda = {
        "_lazy_init": lambda: None,
        "device": lambda _: contextlib.nullcontext(),
        "device_of": lambda _: contextlib.nullcontext(),
        "current_stream": lambda: SimpleNamespace(cuda_stream=0),
        "is_current_stream_capturing": lambda: False,
        "get_device_name": lambda _: "stand-in",
        "get_rng_state": lambda _: None,
        "set_rng_state": lambda *_: None,
        "mem_get_info": lambda _: (state.free_bytes, 2**40),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
    }
    torch._C._ensureCUDADeviceGuardSet()
    with contextlib.ExitStack() as scope:
        scope.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        scope.enter_context(mock.patch.object(kernels, "_cuda_backend", return_value=backend))
        scope.enter_context(torch.backends.cudnn.flags(enabled=False))
        # Otherwise torch.tensor(..., device=) would bypass the dispatcher.
        torch._C._set_only_lift_cpu_tensors(True)
        scope.callback(torch._C._set_only_lift_cpu_tensors, False)
        torch.__future__.set_overwrite_module_params_on_conversion(True)
        scope.callback(torch.__future__.set_overwrite_module_params_on_conversion, False)
        scope.enter_context(_Device())
        yield CUDA
