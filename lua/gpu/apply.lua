-- Torch7's apply, map and map2: a Lua function called for each element, on the host.
local cause = require "gpu.cause"
local native = require "gpu.native"

local gpu, Tensor = native.functions, native.types.Tensor

-- Elements fetched at a time, so that host memory stays small whatever the tensor's size.
local CHUNK = 65536

--- The operand as a vector with as many elements as the target; or nil, and why not.
---@param operand any
---@param target gpu.Tensor
---@return gpu.Tensor?, string?
local function flatten(operand, target)
  if not gpu.isTensor(operand) then return nil, "expected a tensor, not " .. type(operand) end
  if native.internal.tracks(operand) then
    return nil,
      "has no gradient, but a tensor depends on the parameters. Use tensor operations, "
        .. "or make it a constant with :detach()"
  end
  local fits, conformed = pcall(native.internal.conform, operand, target)
  if not fits then return nil, cause(conformed) end
  return conformed:contiguous():view(target:nElement())
end

--- Writes what `fn` returns to `part`, and tells whether it returned anything; or nil, and why not.
---@param fn function
---@param part gpu.Tensor
---@param values number[][] each operand's elements
---@return boolean?, string?
local function transform(fn, part, values)
  local x, y, z = values[1], values[2], values[3]
  local returned, any = {}, false
  for i = 1, #x do
    local value
    if z then
      value = fn(x[i], y[i], z[i])
    elseif y then
      value = fn(x[i], y[i])
    else
      value = fn(x[i])
    end
    if type(value) == "number" then
      x[i], any = value, true
    elseif value ~= nil then
      return nil, "the function must return a number or nil, not a " .. type(value)
    end
    returned[i] = value and 1 or 0
  end
  if not any then return false end
  local fits, results = pcall(part.new, x)
  if not fits then return nil, (cause(results):gsub("^entry %b[]: ", "")) end
  -- The others stay as they are: a Lua number may have rounded an int64.
  gpu.where(part, part.new(returned), results, part)
  return true
end

---@param name string
---@param fn fun(...: number): number?
---@param ... gpu.Tensor the target, then the other operands
local function each(name, fn, ...)
  local function check(result, problem)
    if problem then error(("tensor:%s: %s"):format(name, problem), 4) end
    return result
  end
  local target, operands = ..., {}
  for i = 1, select("#", ...) do
    operands[i] = check(flatten(select(i, ...), target))
  end
  if type(fn) ~= "function" then check(nil, "expected a function, not " .. type(fn)) end

  -- The target changes only once every call has returned.
  local result, changed = operands[1]:clone(), false
  for first = 1, target:nElement(), CHUNK do
    local length, values = math.min(CHUNK, target:nElement() - first + 1), {}
    for i, operand in ipairs(operands) do
      values[i] = operand:narrow(1, first, length):totable()
    end
    changed = check(transform(fn, result:narrow(1, first, length), values)) or changed
  end
  if not changed then return end
  local copied, problem = pcall(target.copy, target, result)
  if not copied then check(nil, cause(problem)) end
end

function Tensor:apply(fn)
  each("apply", fn, self)
  return self
end

function Tensor:map(other, fn)
  each("map", fn, self, other)
  return self
end

function Tensor:map2(second, third, fn)
  each("map2", fn, self, second, third)
  return self
end
