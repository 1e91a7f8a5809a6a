"""The calls of CUDA's runtime and driver that CuPy and critlab make, under their own names.

Annotations give the C types. A call fails by raising Refused or Fault.
"""

import ctypes
import functools
import itertools
import sys
import traceback
from collections import Counter
from ctypes import c_char_p as Text
from ctypes import c_int as Int
from ctypes import c_size_t as Size
from ctypes import c_uint as Unsigned
from ctypes import c_void_p as Pointer

from cuda.bindings.runtime import cudaDeviceProp

from tests.devices.gpu.mock.kernels import Function
from tests.devices.gpu.mock.machine import ILLEGAL_ADDRESS, OUT_OF_MEMORY, machine
from tests.devices.gpu.mock.streams import Access, Event, Fault, Refused, Stream

IntOut, WordOut = ctypes.POINTER(Int), ctypes.POINTER(ctypes.c_uint64)

CALLS = {}
_NAME, _CAPABILITY, _MULTIPROCESSORS, _VERSION = b"Mock GPU", (9, 0), 132, 13000
_ATTRIBUTES = {16: _MULTIPROCESSORS, 75: _CAPABILITY[0], 76: _CAPABILITY[1]}
_INVALID_VALUE, _UNAVAILABLE, _NO_CONTEXT, _NOT_FOUND = 1, 46, 201, 500
_TO_HOST, _NON_BLOCKING, _RELAXED = 2, 1, 2
_MESSAGES = {OUT_OF_MEMORY: "out of memory", ILLEGAL_ADDRESS: "an illegal memory access"}
_objects, _handles = {}, itertools.count(0x1000)


def _export(function, result=Int):
    pointer = ctypes.CFUNCTYPE(result, *function.__annotations__.values())(function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))  # CuPy calls it even as Python exits
    CALLS[function.__name__] = pointer


def call(function, needs_context=True):
    is_finalizing = sys.is_finalizing  # by then, this module's names may be gone

    @functools.wraps(function)
    def status_of(*arguments):
        if is_finalizing():
            return 0
        if needs_context and machine.fault:
            return ILLEGAL_ADDRESS
        try:
            function(*arguments)
        except Refused as refusal:
            return refusal.status
        except Exception as error:  # ctypes would swallow it
            machine.fault = str(error) if isinstance(error, Fault) else traceback.format_exc()
            print(f"Mock CUDA: {machine.fault}", file=sys.stderr)
            return ILLEGAL_ADDRESS
        return 0

    _export(status_of)


query = functools.partial(call, needs_context=False)


def _handle(thing):
    _objects[handle := next(_handles)] = thing
    return handle


def _stream(handle):
    return _objects[handle] if handle else machine.default_stream


def _card():
    return machine.card or 0


def _outside_capture(what):
    if machine.scheduler.capturing:
        raise Fault(f"{what} during a capture")


@functools.cache
def _message(status):
    return ctypes.create_string_buffer(_MESSAGES.get(status, f"error {status}").encode())


def _named(name, function):
    function.__name__ = name
    return function


# Errors, versions and cards

for _suffix in ("GetErrorName", "GetErrorString"):

    def _in_runtime(status: Int):
        return ctypes.addressof(_message(status))

    def _in_driver(status: Int, out: WordOut):
        out[0] = ctypes.addressof(_message(status))

    _export(_named("cuda" + _suffix, _in_runtime), Pointer)
    query(_named("cu" + _suffix, _in_driver))

for _name in ("cudaDriverGetVersion", "cudaRuntimeGetVersion", "cuDriverGetVersion"):

    def _version(out: IntOut):
        out[0] = _VERSION

    query(_named(_name, _version))

for _name in ("cudaGetDeviceCount", "cuDeviceGetCount"):

    def _count(out: IntOut):
        out[0] = len(machine.visible_cards)

    query(_named(_name, _count))

for _name in ("cudaDeviceGetAttribute", "cuDeviceGetAttribute"):

    def _attribute(out: IntOut, attribute: Int, card: Int):
        out[0] = _ATTRIBUTES.get(attribute, 0)

    query(_named(_name, _attribute))


@query
def cuInit(flags: Unsigned): ...


@query
def cudaGetLastError(): ...


@query
def cuDeviceGet(out: IntOut, card: Int):
    out[0] = card


@query
def cuDeviceGetName(out: Pointer, length: Int, card: Int):
    ctypes.memmove(out, _NAME, len(_NAME))


@query
def cuDeviceGetPCIBusId(out: Pointer, length: Int, card: Int):
    address = b"mock:%d" % machine.visible_cards[card]
    ctypes.memmove(out, address, len(address))


@query
def cudaGetDeviceProperties(out: Pointer, card: Int):
    ctypes.memset(out, 0, 512)
    properties = cudaDeviceProp(out)
    properties.name, properties.multiProcessorCount = _NAME.ljust(256, b"\0"), _MULTIPROCESSORS
    properties.major, properties.minor = _CAPABILITY


@query
def cudaGetDevice(out: IntOut):
    out[0] = _card()


@query
def cudaSetDevice(card: Int):
    if machine.visible_cards[card] in machine.settings.taken:
        raise Refused(_UNAVAILABLE)
    machine.card = card


@query
def cuCtxGetDevice(out: IntOut):
    if machine.card is None:
        raise Refused(_NO_CONTEXT)
    out[0] = machine.card


@call
def cuCtxSynchronize():
    if machine.card is None:
        raise Refused(_NO_CONTEXT)


# Memory


@call
def cudaMemGetInfo(free: WordOut, total: WordOut):
    total[0] = machine.settings.memory
    free[0] = max(0, total[0] - machine.memory.used[_card()])


@call
def cudaMalloc(out: WordOut, size: Size):
    out[0] = machine.memory.allocate(size, _card(), machine.settings.memory)


@call
def cudaFree(start: Pointer):
    _outside_capture("memory was freed")
    if start:
        machine.scheduler.synchronize_all()
        machine.memory.free(start)


def _touch(stream, name, start, size, writes, action):
    addresses, card = range(start, start + size), _card()

    def touch():
        machine.memory.require(addresses, card)
        action()
        return [Access(addresses, writes)]

    machine.scheduler.enqueue(_stream(stream), name, touch)


@call
def cudaMemcpyAsync(target: Pointer, source: Pointer, size: Size, kind: Int, stream: Pointer):
    _outside_capture("data was copied")

    def copy():
        if machine.settings.computes:
            ctypes.memmove(target, source, size)
        elif kind == _TO_HOST:
            ctypes.memset(target, 0x3F, size)  # a number near 1, in float32 and in float64

    _touch(stream, "a copy", source if kind == _TO_HOST else target, size, kind != _TO_HOST, copy)


@call
def cudaMemsetAsync(start: Pointer, byte: Int, size: Size, stream: Pointer):
    filled = size if machine.settings.computes else 0
    _touch(stream, "a fill", start, size, True, lambda: ctypes.memset(start, byte, filled))


# Streams, events and graphs


@call
def cudaStreamCreateWithPriority(out: WordOut, flags: Unsigned, priority: Int):
    assert flags == _NON_BLOCKING, "blocking streams are not mocked"
    out[0] = _handle(Stream())


@call
def cudaStreamSynchronize(stream: Pointer):
    machine.scheduler.synchronize(_stream(stream))


@call
def cudaEventCreateWithFlags(out: WordOut, flags: Unsigned):
    out[0] = _handle(Event(Counter(), None))


@call
def cudaEventRecord(event: Pointer, stream: Pointer):
    _objects[event] = Event(_stream(stream).clock, _stream(stream).capture)


@call
def cudaStreamWaitEvent(stream: Pointer, event: Pointer, flags: Unsigned):
    machine.scheduler.wait(_stream(stream), _objects[event])


@call
def cudaStreamIsCapturing(stream: Pointer, out: IntOut):
    out[0] = _stream(stream).capture is not None


@call
def cudaStreamBeginCapture(stream: Pointer, mode: Int):
    assert stream and mode == _RELAXED
    machine.scheduler.begin_capture(_stream(stream))


@call
def cudaStreamEndCapture(stream: Pointer, out: WordOut):
    out[0] = _handle(machine.scheduler.end_capture(_stream(stream)))


@call
def cudaGraphInstantiate(out: WordOut, graph: Pointer, flags: Size):
    machine.graphs.append(_objects[graph])
    out[0] = _handle(_objects[graph])


@call
def cudaGraphLaunch(graph: Pointer, stream: Pointer):
    machine.scheduler.enqueue(_stream(stream), "a graph", _objects[graph].run)


for _name in ("Stream", "Event", "Graph", "GraphExec"):

    def _destroy(handle: Pointer):
        del _objects[handle]

    call(_named(f"cuda{_name}Destroy", _destroy))


# Kernels


@call
def cuModuleLoadData(out: WordOut, image: Pointer):
    _outside_capture("a kernel was loaded")
    out[0] = _handle(Function(machine.ptx_of_latest_cubin, _card()))


@query
def cuModuleUnload(module: Pointer): ...


@call
def cuModuleGetFunction(out: WordOut, module: Pointer, name: Text):
    if name.decode() != _objects[module].name:
        raise Refused(_NOT_FOUND)
    out[0] = module


@call
def cuLaunchKernel(
    handle: Pointer,
    ctas: Unsigned,
    grid_y: Unsigned,
    grid_z: Unsigned,
    threads: Unsigned,
    block_y: Unsigned,
    block_z: Unsigned,
    dynamic_shared: Unsigned,
    stream: Pointer,
    parameters: ctypes.POINTER(Pointer),
    extra: Pointer,
):
    function, arrays, settings = _objects[handle], machine.arrays, machine.settings
    assert (grid_y, grid_z, block_y, block_z) == (1, 1, 1, 1)
    if not (0 < ctas < 2**31 and 0 < threads <= function.most_threads and function.card == _card()):
        raise Refused(_INVALID_VALUE)
    machine.launches += 1
    if machine.launches == settings.fatal_launch:
        raise Fault(f"{function.name} was told to fail")
    values = [
        int.from_bytes(ctypes.string_at(parameters[index], size), "little")
        for index, size in enumerate(function.parameter_sizes)
    ]

    def run():
        for addresses in arrays:
            machine.memory.require(addresses, function.card)
        if not settings.computes:
            return []
        chosen = range(ctas)[-settings.last_ctas :]
        return function.run(chosen, threads, dynamic_shared, settings.backwards, values, arrays)

    machine.scheduler.enqueue(_stream(stream), function.name, run)
