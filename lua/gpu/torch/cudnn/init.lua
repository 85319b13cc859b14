-- What `require "cudnn"` loads: cudnn.torch's classes, as nn's layers under its names and fields.

require "cunn"
local nn = require "nn" ---@type any
local torch = require "torch" ---@type any

-- Scripts ask for the version of the interface, which is cudnn.torch's last. The switches choose
-- nothing, since this module picks each convolution's method itself.
local cudnn = { version = 7005, benchmark = false, fastest = false, verbose = false }
rawset(_G, "cudnn", cudnn) -- where torch.class puts the classes

require "gpu.torch.cudnn.convolution"
require "gpu.torch.cudnn.layers"
require "gpu.torch.cudnn.recurrent"

local CONVERTED = "BatchNormalization SpatialBatchNormalization VolumetricBatchNormalization "
  .. "SpatialConvolution SpatialDilatedConvolution SpatialFullConvolution SpatialCrossMapLRN "
  .. "VolumetricConvolution VolumetricDilatedConvolution VolumetricFullConvolution "
  .. "SpatialMaxPooling SpatialAveragePooling VolumetricMaxPooling VolumetricAveragePooling "
  .. "ReLU Tanh Sigmoid SoftMax LogSoftMax"

local to_cudnn, to_nn = { ["nn.SpatialConvolutionMM"] = "cudnn.SpatialConvolution" }, {}
for name in CONVERTED:gmatch "%S+" do
  to_cudnn["nn." .. name], to_nn["cudnn." .. name] = "cudnn." .. name, "nn." .. name
end

---nn has no groups, and no padding in its average of volumes.
---@param layer table
---@return boolean
local function needs_cudnn(layer)
  return (layer.groups or 1) > 1
    or torch.type(layer) == "cudnn.VolumetricAveragePooling"
      and layer.padT + layer.padW + layer.padH > 0
end

---Replaces each layer by its namesake in the other package, which shares its tensors.
---@param net table
---@param target table nn or cudnn
---@param is_excluded? fun(layer: table): any
---@return table
function cudnn.convert(net, target, is_excluded)
  if target ~= nn and target ~= cudnn then
    error("cudnn.convert: the second argument must be nn or cudnn", 2)
  end
  local names = target == nn and to_nn or to_cudnn
  return net:replace(function(layer)
    local name = names[torch.type(layer)]
    if not name or needs_cudnn(layer) or is_excluded and is_excluded(layer) then return layer end
    local twin = torch.factory(name)()
    for _, fields in ipairs { layer.impliedFields or {}, layer } do
      for key, value in pairs(fields) do
        twin[key] = value
      end
    end
    return twin
  end)
end

return cudnn
