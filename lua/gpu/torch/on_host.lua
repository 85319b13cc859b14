-- Runs a Torch7 function that this module lacks (a decomposition, or a rare layer) on CPU
-- copies of its tensors, and copies the results back.

local handle = require "gpu.torch.handle"
local kinds = require "gpu.torch.kinds"
local torch = require "torch" ---@type any

local unpack = table.unpack or unpack

local on_host = {}

---Torch7's HalfTensor has no arithmetic.
---@param kind gpu.torch.Kind
---@return string
function on_host.typeFor(kind) return (kind.hostTensor:gsub("Half", "Float")) end

---Unlike `equal`, this takes NaN for itself, so that an operand is not written to.
---@param copy any
---@param before any
---@return boolean
local function is_unchanged(copy, before)
  if copy:equal(before) then return true end
  return copy:isSameSizeAs(before) and copy:ne(before):equal(copy:ne(copy):cmul(before:ne(before)))
end

---@param class table the CUDA class that gets the function
---@param operation function
---@return function
function on_host.lift(class, operation)
  local own_kind = handle.tensorKinds[class]
  return function(...)
    local list, copies, originals, before = { ... }, {}, {}, {}
    for i, value in pairs(list) do
      local kind = handle.tensorKinds[getmetatable(value)]
      if kind and not copies[value] then
        local copy = value:type(on_host.typeFor(kind))
        copies[value], originals[copy], before[copy] = copy, value, copy:clone()
      end
      if kind then list[i] = copies[value] end
    end
    local results = { operation(unpack(list, 1, select("#", ...))) }
    for copy, original in pairs(originals) do
      if not is_unchanged(copy, before[copy]) then original:resize(copy:size()):copy(copy) end
    end
    for i, value in ipairs(results) do
      if originals[value] then
        results[i] = originals[value]
      elseif torch.isTensor(value) then
        local is_own = value:type() == on_host.typeFor(own_kind)
        results[i] = value:type((is_own and own_kind or kinds.byHostTensor[value:type()]).tensor)
      end
    end
    return unpack(results)
  end
end

return on_host
