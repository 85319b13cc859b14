-- The checks of gpu.nn and gpu.optim. They raise bare causes, and return the value that passed.
local cause = require "gpu.cause"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local tree = require "gpu.tree"

local check = {}

---@param format string
function check.fail(format, ...) error(format:format(...), 0) end

---@param title string
---@param succeeded boolean
local function finish(title, succeeded, ...)
  if succeeded then return ... end
  -- Lua 5.1 counts the tail call of a lazy loader as a level.
  local caller = debug.getinfo(3, "S")
  error(title .. ": " .. cause(...), caller and caller.what == "tail" and 4 or 3)
end

--- Has a function's failures raised as those of the user's call, whichever step inside it failed.
---@generic F: function
---@param title string such as "nn.linear"
---@param fn F which has up to three results
---@return F
function check.titled(title, fn)
  return function(...)
    local first, second, third = finish(title, pcall(fn, ...))
    if third ~= nil then return first, second, third end
    if second ~= nil then return first, second end
    return first
  end
end

check.shape = require("gpu.ops.common").shape

---@param value any
---@return string # as the user would say it
function check.value(value)
  if gpu.isTensor(value) then
    return ("a %s %s tensor"):format(check.shape(value), value:dtype())
  end
  local kind = type(value)
  if kind == "string" then return '"' .. value:sub(1, 80):gsub("%c", "?") .. '"' end
  if kind == "number" or kind == "boolean" or kind == "nil" then return tostring(value) end
  return "a " .. kind
end

---@param value any
---@param what string
---@param expected string
function check.expected(value, what, expected)
  check.fail("%s must be %s, not %s", what, expected, check.value(value))
end

---@param value any
---@param what string such as "the weight"
---@param rank? integer
---@return gpu.Tensor
function check.tensor(value, what, rank)
  if not gpu.isTensor(value) then check.expected(value, what, "a tensor") end
  if rank and value:dim() ~= rank then
    check.fail(
      "%s must have %d dimension%s, but is %s",
      what,
      rank,
      rank == 1 and "" or "s",
      check.shape(value)
    )
  end
  return value
end

---@param value any
---@param what string
---@param rank? integer
---@return gpu.Tensor
function check.floating(value, what, rank)
  if not tree.floating(check.tensor(value, what, rank)) then
    check.fail(
      "%s must have a floating dtype, not %s. Convert it with :float()",
      what,
      value:dtype()
    )
  end
  return value
end

--- A floating vector, or nil.
---@param value any
---@param what string
---@param length integer
---@return gpu.Tensor?
function check.vector(value, what, length)
  if value ~= nil and (check.floating(value, what):dim() ~= 1 or value:size(1) ~= length) then
    check.fail("%s must be a vector of %d, but is %s", what, length, check.shape(value))
  end
  return value
end

---@param value any
---@param what string
---@return table|gpu.Tensor
function check.tree(value, what)
  if type(value) ~= "table" and not gpu.isTensor(value) then
    check.expected(value, what, "a layer, a table or a tensor")
  end
  return value
end

---@param value any
---@param what string
---@param lowest? integer 1 by default
---@return integer
function check.count(value, what, lowest)
  lowest = lowest or 1
  if not (type(value) == "number" and value >= lowest and value < 2 ^ 53 and value % 1 == 0) then
    check.expected(value, what, ("a whole number from %d up"):format(lowest))
  end
  return math.floor(value)
end

--- A finite number.
---@param value any
---@param what string
---@param lowest? number
---@param highest? number
---@return number
function check.number(value, what, lowest, highest)
  local finite = type(value) == "number" and value - value == 0
  if not finite or value < (lowest or value) or value > (highest or value) then
    local range = highest and ("a number from %g to %g"):format(lowest, highest)
      or lowest and ("a finite number from %g up"):format(lowest)
    check.expected(value, what, range or "a finite number")
  end
  return value
end

---@param options table
---@param name string
---@param default number
---@param lowest? number
---@param highest? number
---@return number
function check.number_option(options, name, default, lowest, highest)
  if options[name] == nil then return default end
  return check.number(options[name], "option '" .. name .. "'", lowest, highest)
end

---@param value any
---@param what string
---@param default? boolean what nil stands for, if it is allowed
---@return boolean
function check.boolean(value, what, default)
  if value == nil then value = default end
  if type(value) ~= "boolean" then check.expected(value, what, "true or false") end
  return value
end

---@param value any nil stands for the first choice
---@param what string
---@param choices string[]
---@return string
function check.choice(value, what, choices)
  for _, choice in ipairs(choices) do
    if value == nil or value == choice then return choice end
  end
  check.expected(value, what, '"' .. table.concat(choices, '" or "') .. '"')
  return value
end

local function is_among(name, names)
  for i = 1, #names do
    if names[i] == name then return true end
  end
  return false
end

---@param options any
---@param names string[]
---@return table # an empty one for nil
function check.options(options, names)
  if options == nil then return {} end
  if type(options) ~= "table" then check.expected(options, "the options", "a table") end
  for name in pairs(options) do
    if not is_among(name, names) then
      check.fail(
        "there is no option %s; the options are %s",
        check.value(name),
        table.concat(names, ", ")
      )
    end
  end
  return options
end

--- Refuses up front a change to many tensors, of which gpu.grad may need some as they are.
function check.outside_grad()
  if not select(2, internal.tapeState()) then return end
  check.fail "cannot change tensors inside gpu.grad. Call it after the gradient has been returned"
end

--- Refuses a tensor whose elements share memory, before anything has been updated.
---@param tensor gpu.Tensor
---@param name string
function check.writable(tensor, name)
  local passed, problem = pcall(tensor.copy, tensor, tensor) -- checks, and copies nothing
  if not passed then check.fail("%s cannot be updated: %s", check.value(name), cause(problem)) end
end

return check
