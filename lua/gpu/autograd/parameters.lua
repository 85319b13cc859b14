-- The parameters of one call of gpu.grad, and the tables in which their gradients are returned.
local cause = require "gpu.cause"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local tree = require "gpu.tree"

local parameters = {}

---@class gpu.Parameters
---@field [integer] gpu.Tensor in the order of their regions, which count from 0
---@field layout table|integer tables with the keys that lead to them, and their positions there

--- The `__index` functions of the model's tables, by metatable, while others stand in for them; and
--- those tables.
local watched, is_part = {}, {}

local function is_lost(tensor)
  return tree.trainable(tensor)
    and not internal.tracks(tensor)
    and internal.layout(tensor) ~= internal.layout(tensor:detach())
end

--- What an `__index` function leads to cannot be listed, so it is checked as it is used.
---@param part table
local function watch(part)
  local metatable = debug.getmetatable(part)
  is_part[part] = true
  if watched[metatable] then return end
  local index = metatable.__index
  watched[metatable] = index
  function metatable.__index(self, key)
    local value = index(self, key)
    local holds = is_part[self] and (type(value) == "table" or gpu.isTensor(value))
    if holds and select(3, internal.tapeState()) and tree.map(value, is_lost) then
      local problem = "gpu.grad: '%s' comes from an __index function, and would get no gradient. "
        .. "Keep it in a field or an __index table, or make it a constant with :detach()"
      error(problem:format(tostring(key)), 0)
    end
    return value
  end
end

function parameters.end_watch()
  for metatable, index in next, watched do
    metatable.__index, watched[metatable] = index, nil
  end
  if next(is_part) then is_part = {} end
end

--- Has the open tape track the trainable tensors.
---@param root any
---@return gpu.Parameters
function parameters.add(root)
  local found = {}
  if type(root) ~= "table" and not gpu.isTensor(root) then return found end
  local added, layout = pcall(tree.map, root, function(tensor)
    if not tree.trainable(tensor) then return nil end
    found[#found + 1] = tensor
    return internal.addParameter(tensor) + 1
  end, watch)
  if not added then error("gpu.grad: " .. cause(layout), 0) end
  found.layout = layout
  return found
end

--- Makes the gradients of parameters that view the same elements do so too, to be counted once.
---@param found gpu.Parameters
---@param gradient_of table<gpu.Tensor, gpu.Tensor>
local function tie(found, gradient_of)
  for i, first in pairs(tree.twins(found)) do
    local twin, memory = found[i], gradient_of[first]
    if memory:isContiguous() and not first:isContiguous() and tree.is_dense(first) then
      memory = memory.new(memory, 1, first:size(), first:stride()):copy(memory:clone())
      gradient_of[first] = memory
    end
    if twin:isSetTo(first) then
      gradient_of[twin] = memory
    elseif tree.is_dense(twin) then
      gradient_of[twin] = memory.new(memory, 1, twin:size(), twin:stride())
    end
  end
end

local function fill(layout, found, gradient_of)
  if type(layout) == "number" then return gradient_of[found[layout]] end
  if type(layout) == "table" and not gradient_of[layout] then
    gradient_of[layout] = layout -- a table that appears twice is filled once
    for key, value in next, layout do
      layout[key] = fill(value, found, gradient_of)
    end
  end
  return layout
end

--- After the backward pass.
---@param found gpu.Parameters
---@return table|gpu.Tensor
function parameters.gradients(found)
  local gradient_of = {}
  for i, parameter in ipairs(found) do
    gradient_of[parameter] = internal.deliverGradient(i - 1)
  end
  tie(found, gradient_of)
  local gradients = fill(found.layout, found, gradient_of)
  found.layout = 0 -- LuaJIT's compiled code may keep `found` alive, through `add`'s closure
  return gradients
end

return parameters
