-- The remaining methods of a CUDA tensor, and the table that torch.f(x) dispatches to. This module
-- keeps Torch7's names and overloads, so a call only has to be unwrapped and wrapped again.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local on_host = require "gpu.torch.on_host"
local torch = require "torch" ---@type any
local truncate = require "gpu.torch.truncate"

local inner, wrap = handle.inner, handle.wrap
local unpack = table.unpack or unpack

local arithmetic = {}

---@param name string
---@param value any
---@return any
local function argument(name, value)
  if inner[value] then return inner[value] end
  if type(value) == "table" then -- the list that `cat` takes
    local list = {}
    for i, item in ipairs(value) do
      list[i] = argument(name, item)
    end
    return list
  end
  if type(value) ~= "userdata" then return value end
  return torch.typename(value) == "torch.LongStorage" and value:totable()
    or handle.check(value, name)
end

local function arguments(name, ...)
  local count, first, second = select("#", ...), ...
  if count == 0 then return end
  if count == 1 then return argument(name, first) end
  return argument(name, first), argument(name, second), arguments(name, select(3, ...))
end

---A result that the caller supplied has the same place among the arguments as among the results.
local function result(value, given)
  if type(value) ~= "userdata" then return value end
  return rawequal(value, inner[given]) and given or wrap(value)
end

---@param name string
---@param operation function
---@return function
local function forward(name, operation)
  return function(given, ...)
    local first, second = operation(argument(name, given), arguments(name, ...))
    if second == nil then return result(first, given) end
    return result(first, given), result(second, (...))
  end
end

---cutorch takes indices and masks of any type, from the CPU too.
---@param operation function
---@param dtype string
---@param locate fun(list: any[]): integer finds that argument
---@return function
local function converting(operation, dtype, locate)
  return function(...)
    local list = { ... }
    local place, first = locate(list), inner[list[1]]
    local given = list[place]
    if first and torch.isTensor(given) then
      if not inner[given] or inner[given]:dtype() ~= dtype then
        local converted = wrap(gpu.empty({}, { dtype = dtype, device = first:device() }))
        list[place] = converted:resize(given:size()):copy(given)
      end
    end
    return operation(unpack(list))
  end
end

local function after_dimension(list) return type(list[2]) == "number" and 3 or 4 end
local function after_self() return 2 end

local SELECTORS = {
  index = { "int64", after_dimension },
  indexAdd = { "int64", after_dimension },
  indexCopy = { "int64", after_dimension },
  indexFill = { "int64", after_dimension },
  gather = { "int64", after_dimension },
  scatter = { "int64", after_dimension },
  maskedFill = { "uint8", after_self },
  maskedCopy = { "uint8", after_self },
  maskedSelect = { "uint8", function(list) return #list end },
}

---Finding nothing gives Torch7's empty tensor, which has no dimensions.
---@param operation function
---@return function
local function searching(operation)
  return function(...)
    local found = operation(...)
    return found:nElement() == 0 and found:resize() or found
  end
end

local function truncate_all(first, ...)
  if select("#", ...) == 0 then return truncate(first) end
  return truncate(first), truncate_all(...)
end

---@param operation function one whose numbers are all sizes and positions
---@return function
local function truncating(operation)
  return function(...) return operation(truncate_all(...)) end
end

---Wrappers for the functions in which this module differs from cutorch.
---@type table<string, fun(operation: function): function>
local ADAPTERS = { nonzero = searching, maskedSelect = searching }
local SIZED = "narrow select sub unfold view expand reshape topk zeros ones rand randn"
for name in SIZED:gmatch "%S+" do
  ADAPTERS[name] = truncating
end

-- Torch7 leaves out an end that a fractional step misses by rounding; scripts count on that.
function ADAPTERS.range(operation)
  return function(self, from, to, step, ...)
    local range = operation(self, from, to, step, ...)
    local count = math.floor((to - from) / (step or 1) + 1)
    return count == range:nElement() - 1 and range:resize(count) or range
  end
end

-- cutorch takes the chance of stopping; this module, like Torch7 on the CPU, that of going on.
function ADAPTERS.geometric(operation)
  return function(self, chance)
    return operation(self, type(chance) == "number" and 1 - chance or chance)
  end
end

---@param class table
---@param name string
---@param own? function this module's function of that name
---@param theirs function Torch7's, for the CPU
---@return function
local function implement(class, name, own, theirs)
  local operation = own and forward(name, own) or on_host.lift(class, theirs)
  if ADAPTERS[name] then operation = ADAPTERS[name](operation) end
  local selector = SELECTORS[name]
  return selector and converting(operation, selector[1], selector[2]) or operation
end

local CONSTRUCTORS = {}
for name in ("zeros ones rand randn eye range linspace logspace randperm"):gmatch "%S+" do
  CONSTRUCTORS[name] = true
end

---Once a CUDA type is the default one, Torch7 also sends it the calls that have no tensor:
---torch.zeros(3), and torch.uniform(), which gives a number.
---@param class table
---@param name string
---@param operation function
---@param theirs function
---@return function
local function as_default(class, name, operation, theirs)
  return function(...)
    local first, other = ...
    if inner[first] or inner[other] or type(first) == "table" then return operation(...) end
    if CONSTRUCTORS[name] then return operation(class.new(), ...) end
    return theirs(...)
  end
end

local OPERATORS = {
  __add = function(a, b) return a + b end,
  __sub = function(a, b) return a - b end,
  __mul = function(a, b) return a * b end,
  __div = function(a, b) return a / b end,
  __mod = function(a, b) return a % b end,
  __unm = function(a) return -a end,
}

---Gives the class every method and function of its CPU twin that it does not have yet.
---@param class table
---@param kind gpu.torch.Kind
function arithmetic.define(class, kind)
  local twin = torch.getmetatable(on_host.typeFor(kind))
  local sample = gpu.empty(0, { device = "cpu" })
  for name, theirs in pairs(twin) do
    if type(theirs) == "function" and not (class[name] or name:find "^__") then
      class[name] = implement(class, name, sample[name], theirs)
    end
  end
  class.torch = {}
  for name, theirs in pairs(twin.torch) do
    class.torch[name] = as_default(class, name, implement(class, name, gpu[name], theirs), theirs)
  end
  for name, operator in pairs(OPERATORS) do
    class[name .. "__"] = forward(name:sub(3), operator)
  end
end

return arithmetic
