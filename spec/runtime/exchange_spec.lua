local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

local PYTHON = support.quote(os.getenv "GPU_PYTHON" or "python3")
-- It needs the versioned capsules, and LuaJIT as a library.
local SUITS = "import ctypes, %s as xp; ctypes.CDLL('libluajit-5.1.so.2'); "
  .. "xp.ones(1).__dlpack__(max_version=(1, 0))"

local function collect()
  gpu.synchronize()
  gpu.trim()
  gpu.trim()
end

support.each_device("DLPack", function(device)
  it("shares a view of every dtype, which outlives its tensor", function()
    for _, dtype in ipairs(support.dtypes) do
      local x = gpu.range(1, 6):to(dtype):view(2, 3)
      local y = gpu.fromDlpack(x:t():narrow(1, 2, 2):toDlpack())
      assert.same({ dtype, device }, { y:dtype(), y:device() })
      y:mul(2)
      same({ { 1, 4, 6 }, { 4, 10, 12 } }, x)
      x:free()
      local again = gpu.fromDlpack(y:toDlpack())
      y:free()
      collect()
      gpu.zeros(6, { dtype = dtype })
      same({ { 4, 10 }, { 6, 12 } }, again)
    end
    collect()
  end)

  it("takes empty, expanded and pinned tensors", function()
    assert.equal(0, gpu.fromDlpack(gpu.empty(0, 3):toDlpack()):nElement())
    same({ 7, 7 }, gpu.fromDlpack(gpu.full(7, 1):expand(2):toDlpack()))
    local pinned = gpu.zeros(2, { pinned = true }):copy(gpu.ones(2))
    same({ 1, 1 }, gpu.fromDlpack(pinned:toDlpack()))
    collect()
  end)

  it("leaves a tensor free to grow", function()
    local x = gpu.ones(2)
    local y = gpu.fromDlpack(x:toDlpack())
    x:resize(1000):fill(3)
    same({ 1, 1 }, y)
    collect()
  end)

  it("keeps a graph's steps on the two tensors in order", function()
    local x = gpu.zeros(5)
    local y = gpu.fromDlpack(x:narrow(1, 2, 4):toDlpack())
    local graph, result = gpu.capture(function()
      x:narrow(1, 1, 4):add(1)
      return y + 1
    end)
    graph()
    same({ 2, 2, 2, 1 }, result)
    graph:free()
    collect()
  end)

  it("refuses what is no versioned tensor", function()
    local other = gpu.zeros(64, { device = "cpu" })
    local message = fails(
      function() gpu.fromDlpack(other:pointer()) end,
      "gpu.fromDlpack: ",
      "version 1"
    )
    assert.matches("^[^:]*exchange_spec.lua:%d+: ", message)
    fails(function() gpu.fromDlpack(other) end, "a light userdata or an FFI pointer")
  end)

  for _, library in ipairs(device.kind == "cpu" and { "numpy", "torch" } or { "torch" }) do
    it("goes to and from " .. library, function()
      local probe = ("%s -c %s"):format(PYTHON, support.quote(SUITS:format(library)))
      if not jit or support.sanitized or select(2, support.shell(probe)) ~= 0 then
        return pending("it needs LuaJIT, and a recent " .. library)
      end
      local command = "CUDA_VISIBLE_DEVICES=%s %s spec/runtime/dlpack.py %s %s"
      local which = device.uuid or "cpu"
      assert.same(
        { "agreed\n", 0 },
        { support.shell(command:format(device.uuid or "", PYTHON, library, which)) }
      )
    end)
  end
end)

support.each_device("gpu.fromPointer", function(device)
  it("views memory with strides, and keeps its owner for just as long", function()
    local watch = setmetatable({}, { __mode = "v" })
    local function wrap()
      local owner = gpu.range(1, 6)
      watch[1] = owner
      return gpu
        .fromPointer(owner:pointer(), "float32", { 2, 2 }, { strides = { 1, 3 }, owner = owner })
        :t()
    end
    local views = { wrap() }
    collect()
    same({ { 1, 2 }, { 4, 5 } }, views[1])
    views[1]:zero()
    same({ 0, 0, 3, 0, 0, 6 }, watch[1])
    fails(function() views[1]:set(views[1]:storage()):resize(100) end, "cannot grow")
    views[1] = nil
    collect()
    assert.is_nil(watch[1])
  end)

  it("takes an FFI array, which it keeps", function()
    if not jit then return pending "it needs LuaJIT" end
    local ffi = require "ffi"
    local x = gpu.fromPointer(ffi.new("int32_t[3]", 4, 5, 6), "int32", { 3 }, { device = "cpu" })
    collect()
    ffi.new("int32_t[3]", 0, 0, 0)
    same({ 4, 5, 6 }, x)
    local stray = ffi.cast("float *", 4096)
    fails(function() gpu.fromPointer(stray, "float32", { 1 }, { device = "cpu" }) end, "not host")
    fails(function() gpu.fromPointer(ffi.cast("float *", nil), "float32", { 1 }) end, "NULL")
  end)

  it("refuses wrong arguments, and the wrong device", function()
    local x, host = gpu.zeros(4), gpu.zeros(4, { device = "cpu" })
    local function wrong(part, ...)
      local arguments = { n = select("#", ...), ... }
      fails(
        function() gpu.fromPointer(support.unpack(arguments, 1, arguments.n)) end,
        "gpu.fromPointer: ",
        part
      )
    end
    wrong("light userdata", 4096, "float32", { 4 })
    wrong("float8", x:pointer(), "float8", { 4 })
    wrong("-4", x:pointer(), "float32", { -4 })
    wrong("1 sizes and 2 strides", x:pointer(), "float32", { 4 }, { strides = { 1, 1 } })
    wrong("cannot be negative", x:pointer(), "float32", { 4 }, { strides = { -1 } })
    wrong("stride", x:pointer(), "float32", { 4 }, { stride = { 1 } })
    if device.kind == "cpu" then return end
    wrong("not memory of CUDA's device", host:pointer(), "float32", { 4 })
    wrong("not host memory", x:pointer(), "float32", { 4 }, { device = "cpu" })
  end)
end)
