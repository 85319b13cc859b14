-- gpu.grad and gpu.customGradient.
local gpu = require "gpu"
local hooks = require "gpu.autograd.hooks"
local parameters = require "gpu.autograd.parameters"
local tape = require "gpu.autograd.tape"
local tree = require "gpu.tree"

local internal, is_tensor = require("gpu.native").internal, gpu.isTensor
local shape = require("gpu.ops.common").shape
local unpack = table.unpack or unpack

local autograd = {}

local function pack(...) return { n = select("#", ...), ... } end

---@param value any
---@return string
local function describe(value)
  if is_tensor(value) then return ("a %s %s tensor"):format(shape(value), value:dtype()) end
  return value == nil and "nil" or "a " .. type(value)
end

---@param title string
---@param value any
---@param what string
local function check_callable(title, value, what)
  local metatable = type(value) == "table" and getmetatable(value)
  if type(value) == "function" or type(metatable) == "table" and metatable.__call then return end
  error(("%s: %s must be a function, not %s"):format(title, what, describe(value)), 3)
end

local function fail(format, ...) error("gpu.grad: " .. format:format(...), 0) end

local function check_loss(loss)
  if type(loss) == "number" then
    fail(
      "the function returned a Lua number, which has no gradient. Either it does not depend on "
        .. "the first argument, or item, totable or detach has cut it off"
    )
  end
  if not is_tensor(loss) or loss:nElement() ~= 1 or not tree.floating(loss) then
    fail(
      "the first result must be a floating tensor of one element, such as y:sum(), not %s",
      describe(loss)
    )
  end
end

local function run_backward(region, loss)
  internal.addGradient(region, gpu.ones(1, { dtype = loss:dtype(), device = loss:device() }))
  tape.unwind()
end

local function differentiate(fn, root, ...)
  local found = parameters.add(root)
  if #found == 0 then
    fail(
      "the first argument must be or hold a floating tensor that is not frozen, but it is %s",
      describe(root)
    )
  end
  local results = pack(internal.record(fn, root, ...))
  parameters.end_watch()
  check_loss(results[1])
  local region = internal.record(internal.addOperand, results[1])
  if region then internal.runRules(run_backward, region, results[1]) end
  return parameters.gradients(found), unpack(results, 1, results.n)
end

local function finish(succeeded, ...)
  tape.clear()
  parameters.end_watch()
  if succeeded then return ... end
  local problem = ...
  if type(problem) ~= "string" then error(problem, 0) end
  local own = problem:match "^gpu%.grad: (.*)"
  error(own and "gpu.grad: " .. own or problem, own and 2 or 0)
end

---@param fn function
---@return function
function autograd.grad(fn)
  check_callable("gpu.grad", fn, "the argument")
  return function(...)
    if select(2, internal.tapeState()) then
      error(
        "gpu.grad: cannot run inside another gpu.grad: a gradient of a gradient is not supported",
        2
      )
    end
    tape.clear() -- Ctrl-C may have kept the last call from doing so
    return finish(pcall(internal.withTape, hooks, differentiate, fn, ...))
  end
end

local function fail_custom(format, ...) error("gpu.customGradient: " .. format:format(...), 0) end

--- The user's function gets views of its own, which it may keep, and a `g` that it may write to.
local function call_users_rule(backward, g, ...)
  local values = pack(...)
  for i = 1, values.n do
    if is_tensor(values[i]) then values[i] = values[i].new(values[i]) end
  end
  return backward(g:clone(), unpack(values, 1, values.n))
end

---@param backward function
local function checked(backward)
  return function(g, needs, result, ...)
    local gradients = pack(internal.runUsersRule(call_users_rule, backward, g, result, ...))
    for i, needed in ipairs(needs) do
      local gradient, argument = gradients[i], select(i, ...)
      if
        needed
        and not (
          is_tensor(gradient)
          and tree.floating(gradient)
          and gradient:isSameSizeAs(argument)
        )
      then
        fail_custom(
          "argument %d is %s, but backward gave %s for it. "
            .. "Give a gradient of its sizes, or pass it with :detach()",
          i,
          describe(argument),
          describe(gradient)
        )
      end
    end
    return unpack(gradients, 1, #needs)
  end
end

--- Calls `forward` on constants, so that only `backward` decides the gradient.
local function call_forward(forward, ...)
  local arguments, length = pack(...), tape.length()
  for i = 1, arguments.n do
    if tape.tracks(arguments[i]) then arguments[i] = arguments[i]:detach() end
  end
  local results = pack(forward(unpack(arguments, 1, arguments.n)))
  if tape.length() > length or tape.tracks(results[1]) then
    fail_custom(
      "forward uses a tensor that depends on the parameters and is not "
        .. "one of its arguments. Pass it as one, outside any table"
    )
  end
  return results
end

---@param forward function
---@param backward function
---@return function
function autograd.customGradient(forward, backward)
  check_callable("gpu.customGradient", forward, "forward")
  check_callable("gpu.customGradient", backward, "backward")
  backward = checked(backward)
  return function(...)
    if not select(2, internal.tapeState()) then return forward(...) end
    local operands, newest = tape.operands(...), gpu.empty(0, { device = "cpu" }):storageId()
    local results = call_forward(forward, ...)
    if not operands then return unpack(results, 1, results.n) end
    local result = results[1]
    if not is_tensor(result) or not tree.floating(result) then
      fail_custom("forward must return a floating tensor first, not %s", describe(result))
    end
    for i = 2, results.n do
      if is_tensor(results[i]) and tree.floating(results[i]) then
        fail_custom(
          "only forward's first result has a gradient, but result %d is floating too. "
            .. "Join them into one tensor",
          i
        )
      end
    end
    if result:storageId() < newest then result = result:clone() end
    results[1] = tape.record(operands, backward, 1, result, result, ...)
    return unpack(results, 1, results.n)
  end
end

return autograd
