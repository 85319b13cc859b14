-- What `require "cunn"` loads: the THNN functions through which nn's layers reach a CUDA tensor.

require "cutorch"
local nn = require "nn" ---@type any before its parts
local THNN = require "nn.THNN"
local handle = require "gpu.torch.handle"
local kernels = require "gpu.torch.layers"
local torch = require "torch" ---@type any
require "gpu.torch.data_parallel"
require "gpu.torch.glimpse"
require "gpu.torch.half_layers"
require "gpu.torch.overrides"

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

-- nn.Bottle keeps sizes in tensors, which :cuda() moves with the rest. It reads them at every call,
-- and float16 would round them.
if nn.Bottle then
  local update_output = nn.Bottle.updateOutput
  function nn.Bottle:updateOutput(input)
    if handle.inner[self.inShape] then
      self.inShape, self.outShape = self.inShape:double(), self.outShape:double()
    end
    return update_output(self, input)
  end
end

-- Torch7 finds a layer's methods through a C function for each of its ancestors, which costs a
-- small network a tenth of its time on the host. That function only adds the `__index__` hook.
for name in pairs(nn) do
  local class = torch.getmetatable("nn." .. name)
  if class and not class.__index__ then class.__index = class end
end

local cunn = {}
rawset(_G, "cunn", cunn)
return cunn
