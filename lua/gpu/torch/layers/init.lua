-- THNN's table of functions for CUDA tensors. Those that no file here has run on the CPU.

local THNN = require "nn.THNN"
local ffi = require "ffi"
local handle = require "gpu.torch.handle"
local on_host = require "gpu.torch.on_host"
local titled = require("gpu.nn.check").titled
local torch = require "torch" ---@type any

local unpack = table.unpack or unpack

local GROUPS = "activations cells convolution criteria lookup normalization padding pooling"

---nn passes the result of :cdata() for each tensor: our box, or a CPU tensor's struct.
local function unbox(value)
  if type(value) == "table" then return value.tensor end
  if type(value) ~= "cdata" or ffi.istype("THGenerator*", value) then return value end
  local problem = "one of its tensors is on the CPU and another is not; "
    .. "call :cuda() on the module or criterion, its input and its target"
  error(problem, 0)
end

local function unbox_all(a, b, c, d, ...)
  a, b, c, d = unbox(a), unbox(b), unbox(c), unbox(d)
  if select("#", ...) == 0 then return a, b, c, d end
  return a, b, c, d, unbox_all(...)
end

---@param name string such as "SoftShrink_updateOutput"
---@return function
local function on_cpu(name)
  local run = on_host.lift(torch.getmetatable "torch.CudaTensor", function(real, ...)
    local list = { ... }
    for i, value in pairs(list) do
      if torch.isTensor(value) then list[i] = value:cdata() end
    end
    THNN.kernels[real][name](unpack(list, 1, select("#", ...)))
  end)
  return function(...)
    local list, real = { ... }, "torch.FloatTensor"
    for i, value in pairs(list) do
      if type(value) == "table" then
        local tensor = value.tensor
        if tensor:dtype() == "float64" then real = "torch.DoubleTensor" end
        list[i] = handle.wrap(tensor)
      else
        list[i] = unbox(value)
      end
    end
    run(real, unpack(list, 1, select("#", ...)))
  end
end

local kernels = {}

for group in GROUPS:gmatch "%S+" do
  for layer, steps in pairs(require("gpu.torch.layers." .. group)) do
    for step, run in pairs(steps) do
      kernels[layer .. "_" .. step] = titled("nn." .. layer, function(...) run(unbox_all(...)) end)
    end
  end
end

for name in pairs(THNN.kernels["torch.FloatTensor"]) do
  kernels[name] = kernels[name] or titled("nn." .. name:match "^[^_]*", on_cpu(name))
end

return kernels
