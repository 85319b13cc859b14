-- What `require "cunn"` loads: the THNN functions through which nn's layers reach a CUDA tensor.

require "cutorch"
local nn = require "nn" ---@type any before its parts
local THNN = require "nn.THNN"
local torch = require "torch" ---@type any
require "gpu.torch.half_layers"
require "gpu.torch.overrides"

local SUPPORTED = "The supported layers are listed in docs/torch7.md of the gpu module."

---nn passes the result of :cdata() for each tensor: our box, or a CPU tensor's struct.
local function unbox(layer, value)
  if type(value) == "table" then return value.tensor end
  if type(value) ~= "cdata" then return value end
  local problem = "nn.%s: one of its tensors is on the CPU and another is not; "
    .. "call :cuda() on the module or criterion, its input and its target"
  error(problem:format(layer), 0)
end

local function unbox_all(layer, a, b, c, d, ...)
  a, b, c, d = unbox(layer, a), unbox(layer, b), unbox(layer, c), unbox(layer, d)
  if select("#", ...) == 0 then return a, b, c, d end
  return a, b, c, d, unbox_all(layer, ...)
end

local kernels = {}
for _, group in ipairs { "activations", "criteria", "lookup", "normalization" } do
  for layer, steps in pairs(require("gpu.torch.layers." .. group)) do
    for step, run in pairs(steps) do
      kernels[layer .. "_" .. step] = function(...) run(unbox_all(layer, ...)) end
    end
  end
end

---@param layer string
local function refuse(layer)
  error(("%s is not supported on CUDA tensors. %s"):format(layer, SUPPORTED), 0)
end

setmetatable(kernels, {
  __index = function(_, name)
    -- Several layers share a function, so ask the calling method whose it is.
    local _, caller = debug.getlocal(2, 1)
    local is_layer = torch.isTypeOf(caller, "nn.Module") or torch.isTypeOf(caller, "nn.Criterion")
    refuse(is_layer and torch.type(caller) or "nn." .. tostring(name):match "^[^_]*")
  end,
})

for _, name in ipairs { "torch.CudaTensor", "torch.CudaDoubleTensor", "torch.CudaHalfTensor" } do
  THNN.kernels[name] = kernels
  torch.getmetatable(name).THNN = kernels
end

-- getParameters gathers on the CPU, and so needs no second copy on the device.
nn.Module._flattenTensorBuffer["torch.CudaTensor"] = torch.FloatTensor.new
nn.Module._flattenTensorBuffer["torch.CudaDoubleTensor"] = torch.DoubleTensor.new
nn.Module._flattenTensorBuffer["torch.CudaHalfTensor"] = torch.FloatTensor.new

function nn.Module:cudaDouble(...) return self:type("torch.CudaDoubleTensor", ...) end
function nn.Module:cudaHalf(...) return self:type("torch.CudaHalfTensor", ...) end

function nn.DataParallelTable() refuse "nn.DataParallelTable" end

-- Torch7 finds a layer's methods through a C function for each of its ancestors, which costs a
-- small network a tenth of its time on the host. That function only adds the `__index__` hook.
for name in pairs(nn) do
  local class = torch.getmetatable("nn." .. name)
  if class and not class.__index__ then class.__index = class end
end

return {}
