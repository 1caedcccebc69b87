"""DLPack both ways, against a producer and a consumer that are written here from its specification.

python3 dlpack_test.py Host
python3 dlpack_test.py Device    with TESSERA_TEST_CUDART naming the emulated CUDA runtime
"""

import ctypes as c
import os
import threading
import unittest

import numpy as np
import tessera
from numpy.testing import assert_array_equal

CPU, CUDA = 1, 2
VALUES = np.arange(1, 13, dtype="float32").reshape(3, 4)
PRODUCERS = []
Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Managed(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("manager", c.c_void_p),
        ("deleter", Deleter),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
open_capsule = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
name_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))


class Producer:
    """3 x 4 floats at an address, with no strides and with an offset."""

    def __init__(self, address, device=(CPU, 0), major=1, flags=0, code=2):
        self.device, self.deletions = device, 0
        PRODUCERS.append(self)  # A consumer may call the deleter at any later time.
        tensor = Tensor(address - 64, device, 2, code, 32, 1, (c.c_int64 * 2)(3, 4), None, 64)
        self.managed = Managed((major, 0), None, Deleter(self.delete), flags, tensor)

    def delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, max_version, stream=None):
        return new_capsule(c.addressof(self.managed), NAME, None)


def consume(tile, **options):
    capsule = tile.__dlpack__(max_version=(1, 0), **options)
    managed = Managed.from_address(open_capsule(capsule, NAME))
    name_capsule(capsule, USED)
    return managed


class Host(unittest.TestCase):
    def setUp(self):
        self.ctx = tessera.init()

    def test_a_tensor_is_deleted_once_when_its_last_view_goes(self):
        producer = Producer(VALUES.ctypes.data)
        view = self.ctx.from_local(producer).T
        assert_array_equal(view.numpy(), VALUES.T)
        self.assertEqual(producer.deletions, 0)
        del view
        self.assertEqual(producer.deletions, 1)

    def test_a_refused_tensor_is_deleted_too(self):
        for flaw in ({"major": 2}, {"code": 3}):
            producer = Producer(VALUES.ctypes.data, **flaw)
            self.assertRaises(tessera.UnsupportedError, self.ctx.from_local, producer)
            self.assertEqual(producer.deletions, 1)

    def test_the_read_only_flag_is_kept(self):
        producer = Producer(VALUES.ctypes.data, flags=1)
        with self.assertRaisesRegex(tessera.ArgumentError, "read-only"):
            self.ctx.from_local(producer).assign(self.ctx.zeros((3, 4)))

    def test_a_producer_from_before_version_1(self):
        strided = VALUES[::-1, ::2]

        class Old:
            __dlpack_device__ = strided.__dlpack_device__

            def __dlpack__(self, stream=None):
                return strided.__dlpack__()

        assert_array_equal(self.ctx.from_local(Old()).numpy(), strided)

    def test_gpu_memory_is_refused_on_the_cpu(self):
        with self.assertRaisesRegex(tessera.ArgumentError, "on cuda:0"):
            self.ctx.from_local(Producer(4096, (CUDA, 0)))

    def test_an_export_is_described_in_full_and_is_deleted_in_any_thread(self):
        managed = consume(self.ctx.array(VALUES, dtype="bfloat16").local)
        tensor = managed.tensor
        self.assertEqual((managed.version[0], managed.flags, tensor.device[:]), (1, 1, [CPU, 0]))
        self.assertEqual((tensor.code, tensor.bits, tensor.lanes), (4, 16, 1))
        self.assertEqual((tensor.shape[: tensor.ndim], tensor.strides[:2]), ([3, 4], [4, 1]))
        self.assertEqual(c.string_at(tensor.data, 24), VALUES.view("u2")[:, 1::2].tobytes())
        self.assertRaises(BufferError, self.ctx.close)
        thread = threading.Thread(target=managed.deleter, args=(c.addressof(managed),))
        thread.start()
        thread.join()
        self.assertEqual(self.ctx.counters()["live_bytes"], 0)
        self.ctx.close()

    def test_a_capsule_that_nobody_takes_frees_its_tile(self):
        for version in (None, (1, 0)):
            self.ctx.array(VALUES).local.__dlpack__(max_version=version)
            self.assertEqual(self.ctx.counters()["live_bytes"], 0)


def cuda(call, *arguments):
    function = getattr(c.CDLL(os.environ["TESSERA_TEST_CUDART"]), "cuda" + call)
    assert function(*[c.c_void_p(a) if isinstance(a, int) else a for a in arguments]) == 0, call


def create(call, *arguments):
    result = c.c_void_p()
    cuda(call, c.byref(result), *arguments)
    return result.value


def pinned(values):
    memory = (c.c_float * 12).from_address(create("MallocHost", 48))
    array = np.ctypeslib.as_array(memory).reshape(3, 4)
    array[...] = values
    return array


class DeviceProducer(Producer):
    """Its values are still on their way, on a stream of its own."""

    NON_BLOCKING, TO_DEVICE = 1, 1

    def __init__(self, gpu):
        self.address = create("Malloc", 48)
        self.stream = create("StreamCreateWithFlags", self.NON_BLOCKING)
        super().__init__(self.address, (CUDA, gpu))
        self.write(0)
        cuda("StreamSynchronize", self.stream)
        self.write(VALUES)

    def write(self, values):
        source = pinned(values).ctypes.data
        cuda("MemcpyAsync", self.address, source, 48, self.TO_DEVICE, self.stream)

    def __dlpack__(self, *, max_version, stream):
        event = create("EventCreate")
        cuda("EventRecord", event, self.stream)
        cuda("StreamWaitEvent", stream, event, 0)
        return super().__dlpack__(max_version=max_version)

    def delete(self, _):
        """As an allocator would, it uses the memory for something else at once."""
        super().delete(_)
        self.write(-1)
        cuda("StreamSynchronize", self.stream)


class Device(unittest.TestCase):
    """An emulated stream runs only what is waited for, so a missing wait gives old values."""

    def setUp(self):
        self.ctx = tessera.init(device="cuda")
        self.addCleanup(self.ctx.close)

    def test_tessera_waits_for_the_producer(self):
        producer = DeviceProducer(self.ctx.gpu)
        x = self.ctx.from_local(producer)
        assert_array_equal((x * x).numpy(), VALUES**2)
        producer.write(2)
        assert_array_equal((-x).numpy(), -VALUES)  # Nothing has told Tessera to wait.
        self.ctx.follow(producer.stream)
        assert_array_equal((-x).numpy(), np.full((3, 4), -2))

    def test_memory_goes_back_only_when_the_gpu_has_read_it(self):
        producer = DeviceProducer(self.ctx.gpu)
        assert_array_equal((-self.ctx.from_local(producer)).numpy(), -VALUES)
        self.assertEqual(producer.deletions, 1)

    def test_the_consumer_waits_for_tessera_and_the_host_does_not(self):
        def read_on_another_stream(tile, is_ordered):
            stream, host = create("StreamCreateWithFlags", 1), pinned(0)
            managed = consume(tile, stream=stream if is_ordered else -1)
            self.assertEqual(managed.tensor.device[:], [CUDA, self.ctx.gpu])
            cuda("MemcpyAsync", host.ctypes.data, managed.tensor.data, 48, 2, stream)
            cuda("StreamSynchronize", stream)
            managed.deleter(c.addressof(managed))
            return host

        x = self.ctx.array(VALUES)
        y = x * x
        waits = self.ctx.counters()["device_waits"]
        self.assertFalse((read_on_another_stream(y.local, False) == VALUES**2).all())
        assert_array_equal(read_on_another_stream(y.local, True), VALUES**2)
        self.assertEqual(self.ctx.counters()["device_waits"], waits)

    def test_the_gpu_can_be_chosen(self):
        self.ctx.close()
        with tessera.init(device="cuda", gpu=3) as ctx:
            self.assertEqual(ctx.array(VALUES).local.__dlpack_device__(), (CUDA, 3))
        self.assertRaisesRegex(tessera.ArgumentError, "GPU -2", tessera.init, gpu=-2)

    def test_memory_of_another_gpu_is_refused(self):
        with self.assertRaisesRegex(tessera.ArgumentError, "on cuda:5.* cuda:0"):
            self.ctx.from_local(Producer(4096, (CUDA, 5)))


if __name__ == "__main__":
    unittest.main()
