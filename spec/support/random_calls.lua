-- The body of fuzz_spec.lua: `rounds` calls of each public function, on the selected device.
local gpu = require "gpu"
local reference = require "spec.support.reference"
local types = require("gpu.native").types

local unpack = table.unpack or unpack

local DTYPES =
  { "float32", "float32", "float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8" }
local ODD_NUMBERS = {
  0,
  -1,
  -2,
  0.5,
  -0.0,
  255,
  1e300,
  0 / 0,
  math.huge,
  -math.huge,
  2 ^ 31,
  2 ^ 32 + 1,
  2 ^ 53,
  2 ^ 61,
  -2 ^ 61,
  2 ^ 63,
  -2 ^ 63,
}
local STRINGS = {
  "",
  "cpu",
  "float32",
  "int64",
  "x",
  "\0",
  "%s%n",
  "a.npy",
  "a.t7",
  "a.safetensors",
  ("long"):rep(999),
}
local OPTIONS = { "dtype", "pinned", "out", "alpha", "beta", "precision", "grid", "block" }

local function value_maker(random, device)
  local function pick(list) return list[random(1, #list)] end
  local recent, dtype, any = {}, "float32", nil

  local function tensor()
    if #recent > 0 and random(1, 3) == 1 then return pick(recent) end
    if random(1, 4) == 1 then dtype = pick(DTYPES) end
    local sizes = {}
    for d = 1, pick { 1, 1, 2, 2, 2, 2, 3, 7 } do
      sizes[d] = d > 3 and 1 or pick { 0, 1, 2, 2, 2, 2, 3, 3 }
    end
    local made = reference.scrambled(random, sizes, dtype):random(random(0, 1), random(1, 3))
    local twist = random(1, 16)
    if twist == 1 then made:free() end
    if twist == 2 then made = made.new() end
    if twist == 3 then made = made:cpu() end
    if twist == 4 then made = made:unsqueeze(1):expand(2, unpack(sizes)) end
    recent[random(1, math.min(#recent + 1, 4))] = made
    return made
  end

  local function list()
    local entries = {}
    for i = 1, random(0, 3) do
      entries[i] = random(1, 2) == 1 and random(1, 3) or any()
    end
    return entries
  end

  local makers = {
    Tensor = tensor,
    Buffer = function() return gpu.buffer(random(0, 24)) end,
    Device = function() return device end,
    Stream = gpu.stream,
    Event = gpu.event,
    Graph = function()
      return (gpu.capture(function() end))
    end,
  }
  local odd = {
    list,
    list,
    function() return pick(ODD_NUMBERS) end,
    function() return pick(ODD_NUMBERS) end,
    function() return pick(STRINGS) end,
    function() return random(1, 2) == 1 end,
    function() return nil end,
    function() return { [pick(OPTIONS)] = any() } end,
    function() return pick { io.stdin, tensor, error, coroutine.create(list) } end,
    function() return makers[pick { "Buffer", "Device", "Stream", "Event", "Graph" }]() end,
  }
  function any()
    local kind = random(1, 10)
    if kind <= 4 then return tensor() end
    return kind <= 7 and random(1, 3) or pick(odd)()
  end
  return any, makers
end

-- These would lift the limit, be slow, leave an export that nobody deletes, and trust any sizes.
local LEFT_OUT = { use = true, doctor = true, toDlpack = true, fromPointer = true }

local function public_functions()
  local found = {}
  local function add(owner, functions)
    for name, fn in pairs(functions) do
      if type(fn) == "function" and not LEFT_OUT[name] then
        found[#found + 1] = { owner = owner, name = owner .. "." .. name, fn = fn }
      end
    end
  end
  add("gpu", gpu)
  for owner, methods in pairs(types) do
    add(owner, methods)
  end
  table.sort(found, function(a, b) return a.name < b.name end)
  return found
end

return function(seed, rounds)
  local random, device = require "spec.support.random"(seed), gpu.current()
  gpu.use("cpu", { limit = "64MiB" })
  gpu.use(device, { limit = "64MiB" })
  local any, makers = value_maker(random, device)
  local returned, raised = 0, 0
  for _, entry in ipairs(public_functions()) do
    io.stderr:write(entry.name, "\n")
    for _ = 1, rounds do
      local count, arguments = random(1, 3) + (random(1, 3) == 1 and random(-1, 3) or 0), {}
      for i = 1, count do
        arguments[i] = (i == 1 and random(1, 8) > 1 and makers[entry.owner] or any)()
      end
      local succeeded, message = pcall(entry.fn, unpack(arguments, 1, count))
      assert(succeeded or not tostring(message):find "fatal fault", message)
      returned, raised = returned + (succeeded and 1 or 0), raised + (succeeded and 0 or 1)
      pcall(types.Event.synchronize, gpu.event()) -- a bad index is reported here
    end
  end
  assert(gpu.ones(3):sum() == 3)
  print(("%d returned, %d raised"):format(returned, raised))
end
