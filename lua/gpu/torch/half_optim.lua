-- In float16 an optimiser's squares overflow, and its epsilon and its small steps vanish. So optim
-- works on a float32 copy of half parameters, which stays in its state.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local torch = require "torch" ---@type any
local when_loaded = require "gpu.torch.when_loaded"

local inner = handle.inner
local unpack = table.unpack or unpack

local OPTIMISERS = "sgd asgd nag adagrad adadelta adam adamax rmsprop rprop cg lbfgs"
local SEARCHES_LINES = { cg = true, lbfgs = true }

---@param value any
---@return boolean
local function is_half(value) return torch.typename(value) == "torch.CudaHalfTensor" end

---@param half any
---@return any a torch.CudaTensor on the same device
local function widened(half) return handle.wrap(inner[half]:float()) end

---The copy keeps its extra bits, except where the script has changed the parameters since.
---@param state table
---@param x any
---@return any
local function master_of(state, x)
  local master, half = inner[state.float32Parameters], inner[x]
  if master and master:dtype() == "float32" and master:isSameSizeAs(half) then
    gpu.where(master, master:half():eq(half), master, half:float())
  else
    state.float32Parameters = widened(x)
  end
  return state.float32Parameters
end

---@param objective fun(x: any): any, any
---@param x any
---@param searches? boolean whether values are compared at points that float16 cannot tell apart
---@return fun(point: any): any, any
local function widened_objective(objective, x, searches)
  return function(point)
    local value, gradient = objective(x:copy(point))
    gradient = is_half(gradient) and widened(gradient) or gradient
    return searches and value + gradient:dot(point - widened(x)) or value, gradient
  end
end

---@param name string
---@param optimise function optim's own
---@param objective fun(x: any): any, any
---@param x any
---@param config table
---@param state table may be `config`
local function step(name, optimise, objective, x, config, state)
  local rates, decays = config.learningRates, config.weightDecays
  for _, fields in ipairs { config, state } do
    for key, value in pairs(fields) do
      if is_half(value) then fields[key] = widened(value) end
    end
  end
  local master = master_of(state, x)
  objective = widened_objective(objective, x, SEARCHES_LINES[name])
  local results = { optimise(objective, master, config, state) }
  config.learningRates, config.weightDecays = rates, decays -- which are the script's to change
  return x:copy(master), unpack(results, 2)
end

when_loaded("optim", function(optim)
  for name in OPTIMISERS:gmatch "%S+" do
    local own = optim[name]
    -- Scripts save these with their options, so no upvalue may lead to a C function.
    local function optimise(objective, x, config, state)
      if type(x) ~= "userdata" or x:type() ~= "torch.CudaHalfTensor" then
        return own(objective, x, config, state)
      end
      config = config or {}
      return require "gpu.torch.half_optim"(name, own, objective, x, config, state or config)
    end
    optim[name] = own and optimise
  end
end)

return step
