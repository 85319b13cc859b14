-- Makes Torch7's `require "cutorch"`, `require "cunn"` and `require "cudnn"` run on this module.

---@type boolean, any
local found, torch = pcall(require, "torch")
if not found then
  error(
    "gpu.torch: Torch7 is not installed for this Lua. Install its CPU packages (torch and nn; "
      .. "cutorch and cunn are not needed), or add them to LUA_PATH and LUA_CPATH.\n"
      .. tostring(torch),
    0
  )
end
if torch.getmetatable "torch.CudaTensor" then
  error('gpu.torch: another cutorch is already loaded. Put require "gpu.torch" first.', 0)
end

for _, name in ipairs { "cutorch", "cunn", "cudnn" } do
  package.preload[name] = function() return require("gpu.torch." .. name) end
end

require "gpu.torch.threads"

local handle = require "gpu.torch.handle"

---@class gpu.torch
local bridge = {}

---A torch.CudaTensor, or one of its kin, over the same memory.
---@param tensor gpu.Tensor
---@return userdata
function bridge.toTorch(tensor)
  require "cutorch"
  if not require("gpu").isTensor(tensor) then
    error("gpu.torch.toTorch: expected a tensor of this module, not " .. handle.describe(tensor), 2)
  end
  return handle.wrap(handle.alias(tensor))
end

---A tensor of this module over the same memory.
---@param tensor userdata a torch.CudaTensor or one of its kin
---@return gpu.Tensor
function bridge.fromTorch(tensor) return handle.alias(handle.check(tensor, "fromTorch")) end

return bridge
