"""GPU memory from PyTorch, from CuPy or straight from the driver, behind one interface."""

import ctypes
import importlib
import os
import weakref
from typing import Any, Protocol


class Tensor(Protocol):
    """Dropping the last reference gives the memory back to its allocator."""

    address: int
    size: int

    def write(self, content: bytes) -> None: ...

    def read(self) -> bytes: ...


class Allocator(Protocol):
    def allocate(self, size: int) -> Tensor: ...

    def empty_cache(self) -> None: ...


class TorchTensor:
    def __init__(self, torch: Any, size: int) -> None:  # noqa: ANN401
        self.torch = torch
        self.tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.address: int = self.tensor.data_ptr()
        self.size = size

    def write(self, content: bytes) -> None:
        self.tensor.copy_(self.torch.frombuffer(bytearray(content), dtype=self.torch.uint8))
        self.torch.cuda.synchronize()

    def read(self) -> bytes:
        return bytes(self.tensor.cpu().numpy().tobytes())


class Torch:
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        self.torch.cuda.synchronize()  # Makes the context current, before UCX looks for it.
        self.allocate(1)
        wanted = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
        if self.torch.cuda.memory_snapshot()[0].get("is_expandable", False) != wanted:
            raise RuntimeError("PyTorch has not followed PYTORCH_CUDA_ALLOC_CONF")

    def allocate(self, size: int) -> Tensor:
        return TorchTensor(self.torch, size)

    def empty_cache(self) -> None:
        self.torch.cuda.empty_cache()


class CupyTensor:
    def __init__(self, cupy: Any, size: int) -> None:  # noqa: ANN401
        self.array = cupy.empty(size, dtype="uint8")
        self.address: int = self.array.data.ptr
        self.size = size

    def write(self, content: bytes) -> None:
        self.array.set(importlib.import_module("numpy").frombuffer(content, dtype="uint8"))
        self.array.device.synchronize()

    def read(self) -> bytes:
        return bytes(self.array.get().tobytes())


class Cupy:
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")
        self.cupy.cuda.Device().synchronize()

    def allocate(self, size: int) -> Tensor:
        return CupyTensor(self.cupy, size)

    def empty_cache(self) -> None:
        self.cupy.get_default_memory_pool().free_all_blocks()


class DriverTensor:
    def __init__(self, driver: "Driver", size: int) -> None:
        self.driver = driver
        self.pointer = ctypes.c_void_p()
        driver.call("cuMemAlloc_v2", ctypes.byref(self.pointer), ctypes.c_size_t(size))
        weakref.finalize(self, driver.call, "cuMemFree_v2", self.pointer)
        self.address = self.pointer.value or 0
        self.size = size

    def write(self, content: bytes) -> None:
        self.driver.call("cuMemcpyHtoD_v2", self.pointer, content, ctypes.c_size_t(len(content)))
        self.driver.call("cuCtxSynchronize")

    def read(self, size: int | None = None) -> bytes:
        content = ctypes.create_string_buffer(size or self.size)
        self.driver.call("cuMemcpyDtoH_v2", content, self.pointer, ctypes.c_size_t(len(content)))
        return content.raw


class Driver:
    """It has no cache. A device index past the last GPU's stands for the first."""

    def __init__(self, device: int = 0) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.is_fake = hasattr(self.library, "fake_cuda_hold")
        context, count = ctypes.c_void_p(), ctypes.c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGetCount", ctypes.byref(count))
        self.device = device if device < count.value else 0
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if code := self.library[name](*arguments):
            raise RuntimeError(f"{name} gave CUDA error {code}")

    def allocate(self, size: int) -> DriverTensor:
        return DriverTensor(self, size)

    def empty_cache(self) -> None:
        self.call("cuCtxSynchronize")
