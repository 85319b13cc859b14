-- The remaining methods of a CUDA tensor, and the table that torch.f(x) dispatches to. This module
-- keeps Torch7's names and overloads, so a call only has to be unwrapped and wrapped again.

local adapt = require "gpu.torch.adapters"
local decomposing = require "gpu.torch.decompositions"
local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local on_host = require "gpu.torch.on_host"
local torch = require "torch" ---@type any

local inner, wrap = handle.inner, handle.wrap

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

---@param class table
---@param name string
---@param own? function this module's function of that name
---@param theirs function Torch7's, for the CPU
---@return function
local function implement(class, name, own, theirs)
  local lifted = decomposing(name, on_host.lift(class, theirs))
  return adapt(name, handle.tensorKinds[class].dtype, own and forward(name, own) or lifted, lifted)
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
    class[name .. "__"] = adapt(name, kind.dtype, forward(name:sub(3), operator), operator)
  end
end

return arithmetic
