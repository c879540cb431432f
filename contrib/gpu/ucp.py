"""As much of UCP's C interface as the frameworks' tests need."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p

from gpu_memory import Tensor

IN_PROGRESS = 1
FEATURES_TAG_AND_RMA = 3


def parameters(*fields: int) -> "ctypes.Array[c_uint64]":
    """A structure of UCP's, whose mask names its first fields. They must each have 64 bits."""
    return (c_uint64 * 64)((1 << len(fields)) - 1, *fields)


class Session:
    """A context, a worker, and an endpoint to one peer. Each transfer waits for its end."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self.context, self.worker, self.ep = c_void_p(), c_void_p(), c_void_p()
        features = parameters(FEATURES_TAG_AND_RMA)
        self.call("ucp_init_version", 1, 13, features, None, byref(self.context))
        self.call("ucp_worker_create", self.context, parameters(), byref(self.worker))

    def close(self) -> None:
        self.library.ucp_worker_destroy(self.worker)
        self.library.ucp_cleanup(self.context)

    def call(self, name: str, *arguments: object) -> int:
        status = ctypes.c_int8(self.library[name](*arguments)).value
        if status < 0:
            raise RuntimeError(f"{name} gave UCX status {status}")
        return status

    def complete(self, name: str, *arguments: object) -> None:
        function = self.library[name]
        function.restype = ctypes.c_int64
        request = function(*arguments, parameters())
        if request < 0:
            raise RuntimeError(f"{name} gave UCX status {request}")
        if request != 0:
            while self.call("ucp_request_check_status", c_void_p(request)) == IN_PROGRESS:
                self.progress()
            self.library.ucp_request_free(c_void_p(request))

    def progress(self) -> None:
        self.library.ucp_worker_progress(self.worker)

    def address(self) -> bytes:
        address, size = c_void_p(), c_size_t()
        self.call("ucp_worker_get_address", self.worker, byref(address), byref(size))
        copy = ctypes.string_at(address, size.value)
        self.library.ucp_worker_release_address(self.worker, address)
        return copy

    def connect(self, address: bytes) -> None:
        copy = ctypes.create_string_buffer(address)
        self.call("ucp_ep_create", self.worker, parameters(ctypes.addressof(copy)), byref(self.ep))

    @contextmanager
    def registered(self, tensor: Tensor) -> Iterator[bytes]:
        """Gives the packed key."""
        memory, key, size = c_void_p(), c_void_p(), c_size_t()
        self.call(
            "ucp_mem_map", self.context, parameters(tensor.address, tensor.size), byref(memory)
        )
        self.call("ucp_rkey_pack", self.context, memory, byref(key), byref(size))
        yield ctypes.string_at(key, size.value)
        self.library.ucp_rkey_buffer_release(key)
        self.call("ucp_mem_unmap", self.context, memory)

    def unpack(self, packed: bytes) -> c_void_p:
        key = c_void_p()
        self.call("ucp_ep_rkey_unpack", self.ep, packed, byref(key))
        return key

    def destroy_key(self, key: c_void_p) -> None:
        self.library.ucp_rkey_destroy(key)

    def get(self, local: Tensor, remote: int, key: c_void_p) -> None:
        self.complete("ucp_get_nbx", self.ep, *extent_of(local), c_uint64(remote), key)

    def put(self, local: Tensor, remote: int, key: c_void_p) -> None:
        self.complete("ucp_put_nbx", self.ep, *extent_of(local), c_uint64(remote), key)
        self.complete("ucp_ep_flush_nbx", self.ep)

    def send(self, message: Tensor) -> None:
        self.complete("ucp_tag_send_nbx", self.ep, *extent_of(message), c_uint64(0))

    def receive(self, message: Tensor) -> None:
        self.complete(
            "ucp_tag_recv_nbx", self.worker, *extent_of(message), c_uint64(0), c_uint64(0)
        )


def extent_of(tensor: Tensor) -> tuple[c_void_p, c_size_t]:
    return c_void_p(tensor.address), c_size_t(tensor.size)
