-- Finds a tensor's methods. This is in Lua so that LuaJIT can compile the lookup away.
local native = require "gpu.native"

local jit, type = rawget(_G, "jit"), type
local Tensor = native.types.Tensor
local subscript = Tensor.__index

--- Torch7 writes x.new(), with a dot, so it has to remember its tensor.
---@param tensor gpu.Tensor
---@return function
local function bound_new(tensor)
  return function(...) return Tensor.new(tensor, ...) end
end

---@param tensor gpu.Tensor
---@param key any
function Tensor.__index(tensor, key)
  if type(key) == "string" then return key == "new" and bound_new(tensor) or Tensor[key] end
  -- An error must name the user's line, and not this one. LuaJIT's tail calls leave no trace.
  if jit and type(key) ~= "userdata" then return subscript(tensor, key) end
  local returned, result = pcall(subscript, tensor, key)
  if not returned then error(result, 2) end
  return result
end
