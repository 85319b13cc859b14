-- Wrappers for the functions in which this module differs from cutorch.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local integers = require "gpu.torch.integers"
local torch = require "torch" ---@type any
local truncate = require "gpu.torch.truncate"

local inner = handle.inner
local unpack = table.unpack or unpack

---Each gets this module's function, and Torch7's on a CPU copy.
---@alias gpu.torch.Adapter fun(operation: function, on_host: function): function

---@type table<string, gpu.torch.Adapter[]>, table<string, gpu.torch.Adapter[]>
local for_floats, for_integers = {}, {}

---@param names string
---@param adapter gpu.torch.Adapter
---@param only? table one of the two tables
local function adapt(names, adapter, only)
  for _, adapters in ipairs(only and { only } or { for_floats, for_integers }) do
    for name in names:gmatch "%S+" do
      adapters[name] = adapters[name] or {}
      table.insert(adapters[name], adapter)
    end
  end
end

---cutorch takes indices and masks of any type, from the CPU too.
---@param dtype string
---@param locate fun(list: any[]): integer finds that argument
---@return gpu.torch.Adapter
local function converting(dtype, locate)
  return function(operation)
    return function(...)
      local list = { ... }
      local place, first = locate(list), inner[list[1]]
      local given = list[place]
      if first and torch.isTensor(given) then
        if not inner[given] or inner[given]:dtype() ~= dtype then
          local converted = handle.wrap(gpu.empty({}, { dtype = dtype, device = first:device() }))
          list[place] = converted:resize(given:size()):copy(given)
        end
      end
      return operation(unpack(list))
    end
  end
end

adapt(
  "index indexAdd indexCopy indexFill gather scatter",
  converting("int64", function(list) return type(list[2]) == "number" and 3 or 4 end)
)
adapt("maskedFill maskedCopy", converting("uint8", function() return 2 end))
adapt("maskedSelect", converting("uint8", function(list) return #list end))

-- Finding nothing gives Torch7's empty tensor, which has no dimensions.
adapt("nonzero maskedSelect", function(operation)
  return function(...)
    local found = operation(...)
    return found:nElement() == 0 and found:resize() or found
  end
end)

local function truncate_all(first, ...)
  if select("#", ...) == 0 then return truncate(first) end
  return truncate(first), truncate_all(...)
end

local function truncating(operation)
  return function(...) return operation(truncate_all(...)) end
end

-- The numbers of these are all sizes and positions.
adapt("narrow select sub unfold view expand reshape zeros ones rand randn", truncating)
adapt("topk kthvalue eye diag tril triu randperm", truncating)

-- Torch7 leaves out an end that a fractional step misses by rounding; scripts count on that.
adapt("range", function(operation)
  return function(self, from, to, step, ...)
    local range = operation(self, from, to, step, ...)
    local count = math.floor((to - from) / (step or 1) + 1)
    return count == range:nElement() - 1 and range:resize(count) or range
  end
end)
adapt("range", truncating, for_integers)

-- cutorch takes the chance of stopping; this module, like Torch7 on the CPU, that of going on.
adapt("geometric", function(operation)
  return function(self, chance)
    return operation(self, type(chance) == "number" and 1 - chance or chance)
  end
end)

-- Torch7's give back their last argument.
adapt("indexAdd indexCopy indexFill", function(operation)
  return function(self, dimension, indices, source, ...)
    operation(self, dimension, indices, source, ...)
    return source
  end
end)

-- The sign of NaN is 0.
adapt("sign", function(operation)
  return function(...)
    local signs = operation(...)
    if inner[signs] then inner[signs]:maskedFill(inner[signs]:isnan(), 0) end
    return signs
  end
end, for_floats)

-- Torch7 takes the second operand unless the first beats it, which a NaN does not.
adapt("cmax cmin", function(operation)
  return function(...)
    local first, second = select(math.max(select("#", ...) - 1, 1), ...)
    if not inner[first] then return operation(...) end
    local is_nan, other = inner[first]:isnan(), inner[second] or second
    if rawequal(second, (...)) then other = other:clone() end
    local result = operation(...)
    gpu.where(inner[result], is_nan, other, inner[result])
    return result
  end
end, for_floats)

-- Beside a NaN, Torch7's median is wherever its search happens to end.
adapt("median", function(operation, on_host)
  return function(...)
    local source ---@type gpu.Tensor?
    for i = 1, select("#", ...) do
      source = inner[select(i, ...)] or source
    end
    return (source and source:isnan():any() and on_host or operation)(...)
  end
end, for_floats)

adapt("cdiv cfmod cmod cremainder", integers.dividing, for_integers)

-- cutorch scales the quotient, where this module divides the scaled dividend.
adapt("addcdiv", function(operation)
  return function(...)
    local list, count = { ... }, select("#", ...)
    local dividend, divisor = list[count - 1], list[count]
    if not (inner[dividend] and inner[divisor]) then return operation(...) end
    list[count - 1], list[count] = torch.cdiv(dividend, divisor), divisor.new { 1 }
    return operation(unpack(list, 1, count))
  end
end, for_integers)

-- What the function returns is cast too.
adapt("apply map map2", function(operation)
  return function(self, ...)
    local list, count, dtype = { ... }, select("#", ...), inner[self] and inner[self]:dtype()
    local transform = list[count]
    if type(transform) == "function" then
      list[count] = function(...) return integers.cast(transform(...), dtype) end
    end
    return operation(self, unpack(list, 1, count))
  end
end, for_integers)

adapt(
  [[fill add csub mul div fmod mod remainder pow addcmul addcdiv cmax cmin clamp lshift rshift
    bitand bitor bitxor lt le gt ge eq ne __add __sub __mul __div __mod]],
  function(operation) return integers.casting(operation) end,
  for_integers
)
adapt("maskedFill", function(operation) return integers.casting(operation, 3) end, for_integers)
adapt(
  "indexFill scatter",
  function(operation) return integers.casting(operation, 4) end,
  for_integers
)

---@param name string
---@param dtype string
---@param operation function
---@param on_host function
---@return function
return function(name, dtype, operation, on_host)
  for _, adapter in ipairs((integers.is(dtype) and for_integers or for_floats)[name] or {}) do
    operation = adapter(operation, on_host)
  end
  return operation
end
