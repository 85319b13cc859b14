-- The base of all layers: a callable table, and its parameters.
local check = require "gpu.nn.check"
local describe = require "gpu.nn.describe"
local gpu = require "gpu"
local tree = require "gpu.tree"

local layer = {}

--- A table of tensors and settings that can be called.
---@class gpu.Layer
---@field weight? gpu.Tensor
---@field bias? gpu.Tensor
---@field training? boolean
---@field [any] any
---@overload fun(...): gpu.Tensor, any

---@class gpu.LayerOptions
---@field dtype? string of the parameters; "float32"
---@field device? any the selected one by default

---@param name string such as "Linear"
---@param forward function takes the layer, and then the arguments of its call
---@return fun(fields: table): gpu.Layer
function layer.kind(name, forward)
  local title = "nn." .. name
  local class = {
    __name = title,
    __call = check.titled(title, forward),
    __tostring = describe.layer,
  }
  return function(fields) return setmetatable(fields, class) end
end

--- Checks a constructor's options, which always include `dtype` and `device`.
---@param options any
---@param names string[] the others
---@return table
function layer.options(options, names)
  local all = { "dtype", "device" }
  for i, name in ipairs(names) do
    table.insert(all, i, name)
  end
  return check.options(options, all)
end

--- A parameter with undefined contents.
---@param sizes integer[]
---@param options gpu.LayerOptions
---@return gpu.Tensor
function layer.empty(sizes, options)
  local tensor = gpu.empty(sizes, { dtype = options.dtype, device = options.device })
  if not tree.floating(tensor) then
    check.expected(options.dtype, "option 'dtype'", "a floating dtype")
  end
  return tensor
end

---@param sizes integer[]
---@param bound number
---@param options gpu.LayerOptions
---@return gpu.Tensor # uniform from -bound to bound
function layer.uniform(sizes, bound, options)
  return layer.empty(sizes, options):uniform(-bound, bound)
end

--- Marks a tensor as part of a layer's state that is never trained.
---@param tensor gpu.Tensor
---@return gpu.Tensor
function layer.buffer(tensor)
  tree.frozen[tensor] = "buffer"
  return tensor
end

return layer
