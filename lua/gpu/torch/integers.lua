-- Torch7's rules for integer tensors, which are C's.

local handle = require "gpu.torch.handle"

local inner = handle.inner
local unpack = table.unpack or unpack

local integers = {}

local LIMITS = { int64 = 2 ^ 63, int32 = 2 ^ 31, uint8 = 2 ^ 31 }

---@param dtype string
---@return boolean
function integers.is(dtype) return LIMITS[dtype] ~= nil end

---A number as Torch7 casts it to an element, on x86: the fraction goes, and a byte wraps.
---@param value any a number, or a table of numbers and such tables; anything else is kept
---@param dtype string
---@return any
function integers.cast(value, dtype)
  local limit = LIMITS[dtype]
  if limit and type(value) == "number" then
    local whole = math.abs(value) < limit and math.modf(value) or -limit
    return dtype == "uint8" and whole % 256 or whole
  elseif limit and type(value) == "table" then
    local cast = {}
    for key, item in pairs(value) do
      cast[key] = integers.cast(item, dtype)
    end
    return cast
  end
  return value
end

---Casts a function's numbers to the type of its operands. A result or a mask, which may have
---another, never stands last among the tensors unless `from` is given.
---@param operation function
---@param from? integer the first argument that is an element, where the first tensor has the type
---@return function
function integers.casting(operation, from)
  return function(...)
    local list, count, operand = { ... }, select("#", ...), nil
    for i = 1, from and 1 or count do
      operand = inner[list[i]] or operand
    end
    for i = from or 1, operand and count or 0 do
      list[i] = integers.cast(list[i], operand:dtype())
    end
    return operation(unpack(list, 1, count))
  end
end

---cutorch's kernels do not stop at a divisor of 0, and scripts mask the result afterwards. The GPU
---sets every bit of it.
---@param operation function one whose last argument is the divisor
---@return function
function integers.dividing(operation)
  return function(...)
    local list, count = { ... }, select("#", ...)
    local divisor = inner[list[count]]
    if not divisor then return operation(...) end
    local is_zero = divisor:eq(0)
    list[count] = handle.wrap(divisor:clone():maskedFill(is_zero, 1))
    local result = operation(unpack(list, 1, count))
    inner[result]:maskedFill(is_zero, integers.cast(-1, divisor:dtype()))
    return result
  end
end

return integers
