-- flatten, and tensors of one value.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local fail, match = common.fail, common.match

local arranging = {}

function arranging.full(value, ...)
  if type(value) ~= "number" and not (gpu.isTensor(value) and value:nElement() == 1) then
    fail "the value comes first, and must be a number or a tensor of one element"
  end
  if gpu.isTensor((...)) then fail "the sizes must be numbers or a list of them, not a tensor" end
  return gpu.empty(...):fill(value)
end

--- Makes `zerosLike` or `onesLike`.
local function like(value)
  return function(...)
    local model, options = ...
    if select("#", ...) > 2 or type(options) ~= "table" then
      match("(tensor [, options])", "T", ...)
    end
    match("(tensor [, options])", "T", model)
    local placement = { dtype = model:dtype(), device = model:device() }
    for key, option in pairs(options or {}) do
      placement[key] = option
    end
    if model:dim() == 0 then return gpu.empty(placement) end
    return gpu.empty(model:size(), placement):fill(value)
  end
end

arranging.zerosLike, arranging.onesLike = like(0), like(1)

function arranging.flatten(...)
  local tensor, from, to = match("(tensor [, from [, to]])", "Tnn", ...)
  if tensor:dim() == 0 and not from then return tensor:view(0) end
  from, to = common.dimension(from or 1, tensor:dim()), common.dimension(to or -1, tensor:dim())
  if to < from then fail("the dimensions from %d to %d run backwards", from, to) end
  local sizes = {}
  for d, size in ipairs(tensor:size()) do
    if d > from and d <= to then
      sizes[from] = sizes[from] * size
    else
      sizes[#sizes + 1] = size
    end
  end
  local fits, view = pcall(tensor.view, tensor, sizes)
  return fits and view or tensor:reshape(sizes)
end

return arranging
