-- The optimizers' constructors, and clipping.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local internal = require("gpu.native").internal
local new_optimizer = require("gpu.optim.optimizer").new
local tree = require "gpu.tree"

--- Optimizers, with PyTorch's formulas and defaults.
---@class gpu.optim
local optim = {}

---@class gpu.OptimizerOptions
---@field learningRate? number|gpu.Tensor 0.001
---@field weightDecay? number 0; 0.01 for adamw
---@field decays? fun(name: string, tensor: gpu.Tensor): any which tensors decay; all by default

---@class gpu.SgdOptions: gpu.OptimizerOptions
---@field momentum? number 0
---@field nesterov? boolean

---@class gpu.AdamOptions: gpu.OptimizerOptions
---@field beta1? number 0.9
---@field beta2? number 0.999
---@field epsilon? number 1e-8

local function rate_of(options)
  if options.learningRate == nil then return 1e-3 end
  return options.learningRate
end

--- Gradient descent, with momentum if asked.
---@param model table|gpu.Tensor
---@param options? gpu.SgdOptions
---@return gpu.Optimizer
function optim.sgd(model, options)
  options =
    check.options(options, { "learningRate", "momentum", "weightDecay", "nesterov", "decays" })
  local momentum = check.number_option(options, "momentum", 0, 0)
  local nesterov = check.boolean(options.nesterov, "option 'nesterov'", false)
  if nesterov and momentum == 0 then check.fail "option 'nesterov' needs a momentum above 0" end
  local rule = nesterov and "nesterov" or momentum > 0 and "momentum" or "sgd"
  local settings =
    { beta1 = momentum, weightDecay = check.number_option(options, "weightDecay", 0, 0) }
  return new_optimizer(model, rule, settings, rate_of(options), options.decays)
end

local function adam(rule, default_decay, model, options)
  options =
    check.options(options, { "learningRate", "beta1", "beta2", "epsilon", "weightDecay", "decays" })
  local settings = {
    epsilon = check.number_option(options, "epsilon", 1e-8, 0),
    weightDecay = check.number_option(options, "weightDecay", default_decay, 0),
  }
  for name, default in pairs { beta1 = 0.9, beta2 = 0.999 } do
    settings[name] = check.number_option(options, name, default, 0, 1)
    if settings[name] == 1 then check.fail("option '%s' must be below 1", name) end
  end
  return new_optimizer(model, rule, settings, rate_of(options), options.decays)
end

--- Adam, whose weight decay is added to the gradient.
---@param model table|gpu.Tensor
---@param options? gpu.AdamOptions
---@return gpu.Optimizer
function optim.adam(model, options) return adam("adam", 0, model, options) end

--- AdamW, whose weight decay shrinks the parameters directly.
---@param model table|gpu.Tensor
---@param options? gpu.AdamOptions
---@return gpu.Optimizer
function optim.adamw(model, options) return adam("adamw", 0.01, model, options) end

--- Scales the gradients in place, if their joint norm is above the limit.
---@param grads table|gpu.Tensor
---@param limit number math.huge only measures
---@return gpu.Tensor # the norm before that, as one element
function optim.clipNorm(grads, limit)
  local tensors, names = tree.distinct(check.tree(grads, "the gradients"))
  if limit ~= math.huge then check.number(limit, "the limit", 0) end
  if limit ~= math.huge and select(3, internal.tapeState()) then check.outside_grad() end
  local lists, list_of, copies, originals = {}, {}, {}, {}
  for i, tensor in ipairs(tensors) do
    local dtype = tensor:dtype()
    if not list_of[dtype] then
      check.floating(tensor, check.value(names[i]))
      list_of[dtype] = {}
      lists[#lists + 1] = list_of[dtype]
    end
    if not tensor:isContiguous() then
      if limit < math.huge then check.writable(tensor, names[i]) end
      originals[#originals + 1], tensor = tensor, tensor:clone()
      copies[#copies + 1] = tensor
    end
    table.insert(list_of[dtype], tensor)
  end
  local squares = gpu.zeros(1, { dtype = "float64", device = tensors[1] and tensors[1]:device() })
  for _, rule in ipairs(limit < math.huge and { "squares", "clip" } or { "squares" }) do
    for _, list in ipairs(lists) do
      internal.optimize(rule, { limit = limit }, squares, list)
    end
  end
  if #copies > 0 and limit < math.huge then gpu.copyEach(originals, copies) end
  return squares:sqrt():to(list_of.float64 and "float64" or "float32")
end

for name, fn in pairs(optim) do
  optim[name] = check.titled("optim." .. name, fn)
end

return optim
