"""Passes arrays between a Lua state and NumPy or PyTorch: dlpack.py numpy|torch DEVICE."""
import ctypes
import sys
import threading

import numpy

NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
GLOBALS = -10002

lua = ctypes.CDLL("libluajit-5.1.so.2", ctypes.RTLD_GLOBAL)
lua.luaL_newstate.restype = lua.lua_touserdata.restype = ctypes.c_void_p
lua.lua_tolstring.restype = ctypes.c_char_p
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object
state = ctypes.c_void_p(lua.luaL_newstate())
lua.luaL_openlibs(state)


def run(source):
    if lua.luaL_loadstring(state, source.encode()) or lua.lua_pcall(state, 0, 1, 0):
        raise RuntimeError(lua.lua_tolstring(state, -1, None).decode())
    return ctypes.c_void_p(lua.lua_touserdata(state, -1))


def give(array):
    """Makes it Lua's x."""
    capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
    lua.lua_pushlightuserdata(state, ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, NAME)))
    lua.lua_setfield(state, GLOBALS, b"pointer")
    run("x = gpu.fromDlpack(pointer)")
    python.PyCapsule_SetName(capsule, USED)


class Export:
    def __init__(self, expression):
        self.pointer = run(f"return ({expression}):toDlpack()")

    def __dlpack_device__(self):
        return (1, 0) if device == "cpu" else (2, 0)

    def __dlpack__(self, **_):
        return python.PyCapsule_New(self.pointer, NAME, None)


def refusal(array):
    try:
        give(array)
    except RuntimeError as error:
        return str(error)


def drop_on_a_thread(arrays):
    thread = threading.Thread(target=arrays.pop)
    thread.start()
    thread.join()


xp, device = __import__(sys.argv[1]), sys.argv[2]
where = {} if xp is numpy else {"device": "cpu" if device == "cpu" else "cuda"}
run(f"gpu = require 'gpu' gpu.use '{device}'")

for name in "float32 float64 float16 bfloat16 int64 int32 uint8".split():
    if not hasattr(xp, name):
        continue
    theirs = xp.asarray([[1, 2, 3], [4, 5, 6]], dtype=getattr(xp, name), **where)
    give(theirs.T[1:])
    run(f"assert(x:dtype() == '{name}' and x[1][2] == 5 and x:stride(2) == 3) x:mul(10)")
    assert theirs.tolist() == [[1, 20, 30], [4, 50, 60]]

    run(f"y = gpu.range(1, 6):to '{name}':view(2, 3)")
    ours = xp.from_dlpack(Export("y:t():narrow(1, 2, 2)"))
    assert ours.dtype == theirs.dtype and ours.tolist() == [[2, 5], [3, 6]]
    ours *= 10
    run("assert(y[2][3] == 60)")

give(xp.asarray([True, False], **where))
run("assert(x:dtype() == 'uint8' and x:sum() == 1)")
give(xp.asarray(2.5, **where))
run("assert(x:dim() == 1 and x:item() == 2.5)")
give(xp.zeros((0, 3), **where))
run("assert(x:size(2) == 3 and x:nElement() == 0)")
assert tuple(xp.from_dlpack(Export("gpu.empty(0, 3)")).shape) == (0, 3)
assert "no dtype for int16" in refusal(xp.zeros(2, dtype=xp.int16, **where))
assert "no dtype for complex64" in refusal(xp.zeros(2, dtype=xp.complex64, **where))
if xp is numpy:
    assert "cannot be negative" in refusal(numpy.ones(3)[::-1])
    assert "read-only" in refusal(numpy.broadcast_to(numpy.ones(1), 3))

    # Their deleter is called when Lua's last view goes, and only then.
    theirs = numpy.ones(4)
    before = sys.getrefcount(theirs)
    give(theirs)
    run("view = x:narrow(1, 1, 2) x = nil gpu.trim()")
    assert sys.getrefcount(theirs) == before + 1
    run("view = nil gpu.trim()")
    assert sys.getrefcount(theirs) == before

# Neither side waits for the other's long work.
size = 256 if device == "cpu" else 8192
theirs = xp.ones((size, size), **where)
give(theirs @ theirs)
assert xp.from_dlpack(Export("x * x")).min() == size**3

# Ours is called on another thread: once while the state lives, and once after it has closed.
del ours, theirs
run("x, y = nil gpu.trim() before = gpu.memory().used")
held = [xp.from_dlpack(Export("gpu.ones(1000)")) for _ in range(2)]
run("gpu.trim() assert(gpu.memory().used == before + 8000)")
drop_on_a_thread(held)
run("assert(gpu.memory().used == before + 4000)")
lua.lua_close(state)
assert held[0].sum() == 1000
drop_on_a_thread(held)
print("agreed")
