-- The base of all optimizers: an update rule, and a state for each of a model's trainable tensors.
local check = require "gpu.nn.check"
local checkpoint = require "gpu.nn.checkpoint"
local describe = require "gpu.nn.describe"
local gpu = require "gpu"
local guards = require "gpu.compile.guards"
local internal = require("gpu.native").internal
local tree = require "gpu.tree"

local is_tensor = gpu.isTensor

-- PyTorch's names for each rule's moments.
local MOMENTS = {
  sgd = {},
  momentum = { "momentum_buffer" },
  nesterov = { "momentum_buffer" },
  adam = { "exp_avg", "exp_avg_sq" },
  adamw = { "exp_avg", "exp_avg_sq" },
}

--- Tensors that can share a launch.
---@class gpu.optim.Batch
---@field dtype string
---@field device gpu.Device
---@field settings table
---@field rate gpu.Tensor the learning rate, where a recorded step reads it

---@class gpu.optim.Slot
---@field tensor gpu.Tensor
---@field count integer how many elements the state was made for
---@field name string
---@field state gpu.Tensor laid out as src/core/plans/optimizer.h says
---@field batch gpu.optim.Batch

---@class gpu.optim.Inner
---@field model table|gpu.Tensor
---@field rule string
---@field settings table
---@field decays? fun(name: string, tensor: gpu.Tensor): any
---@field rate any a number, or a tensor of one element
---@field rate_tensor? gpu.Tensor the rate again, if it is one
---@field rates table<gpu.Device, gpu.Tensor>
---@field batches gpu.optim.Batch[]
---@field slots gpu.optim.Slot[]
---@field slot_of table<gpu.Tensor, gpu.optim.Slot|false> false for a second view of a tied tensor

---@param inner gpu.optim.Inner
local function publish_rate(inner)
  for _, rate in pairs(inner.rates) do
    if is_tensor(inner.rate) then
      rate:copy(inner.rate)
    else
      rate:fill(inner.rate)
    end
  end
end

---@param inner gpu.optim.Inner
---@param rate any
local function set_rate(inner, rate)
  if not (is_tensor(rate) and rate:nElement() == 1) then
    check.number(rate, "the learning rate", 0)
  end
  guards.add(inner, "rate")
  guards.add(inner, "rate_tensor")
  inner.rate, inner.rate_tensor = rate, is_tensor(rate) and rate or nil
  publish_rate(inner)
end

---@param inner gpu.optim.Inner
---@param tensor gpu.Tensor
---@param name string
---@return gpu.optim.Batch
local function batch_for(inner, tensor, name)
  local dtype, device, settings = tensor:dtype(), tensor:device(), inner.settings
  if inner.decays and not inner.decays(name, tensor) then settings = settings.undecayed end
  for _, batch in ipairs(inner.batches) do
    if batch.dtype == dtype and batch.device == device and batch.settings == settings then
      return batch
    end
  end
  if not inner.rates[device] then
    inner.rates[device] = gpu.empty(1, { dtype = "float64", device = device })
    publish_rate(inner)
  end
  local batch = { dtype = dtype, device = device, settings = settings, rate = inner.rates[device] }
  inner.batches[#inner.batches + 1] = batch
  return batch
end

--- Two tensors that overlapped would update those elements twice, and on a GPU at the same time.
---@param tensors gpu.Tensor[]
---@param names string[]
local function refuse_overlaps(tensors, names)
  local spans = {}
  for i, tensor in ipairs(tensors) do
    if not tensor:isContiguous() then
      check.writable(tensor, names[i])
    elseif tensor:nElement() > 0 then
      spans[#spans + 1] = {
        storage = tensor:storageId(),
        first = tensor:storageOffset(),
        count = tensor:nElement(),
        name = names[i],
      }
    end
  end
  table.sort(
    spans,
    function(a, b) return a.storage < b.storage or a.storage == b.storage and a.first < b.first end
  )
  for i = 2, #spans do
    local a, b = spans[i - 1], spans[i]
    if a.storage == b.storage and a.first + a.count > b.first then
      check.fail(
        "%s and %s share some of their elements. Keep one tensor in the model, "
          .. "and take views where they are used",
        check.value(a.name),
        check.value(b.name)
      )
    end
  end
end

--- Brings the slots up to date with the model, whose tensors may have been replaced or unfrozen.
---@param inner gpu.optim.Inner
---@param also? table<gpu.Tensor, true> frozen tensors that need a slot
local function adopt(inner, also)
  local function identity(tensor) return tree.lineage[tensor] or tensor end
  local earlier = {}
  for _, slot in ipairs(inner.slots) do
    earlier[identity(slot.tensor)] = slot
  end
  local function wanted(tensor)
    return tree.trainable(tensor) or earlier[identity(tensor)] or also and also[tensor]
  end
  local tensors, names = tree.distinct(inner.model, wanted)
  refuse_overlaps(tensors, names)
  local slots, slot_of = {}, {}
  for _, tensor in ipairs((tree.leaves(inner.model, wanted))) do
    slot_of[tensor] = false
  end
  for i, tensor in ipairs(tensors) do
    local slot = earlier[identity(tensor)]
    if slot and slot.count ~= tensor:nElement() then slot = nil end
    if not slot or slot.tensor ~= tensor then
      if internal.isRecording() and not guards.collecting() then
        check.fail(
          "%s has no state yet, and each replay would reset one "
            .. "that was made inside gpu.capture. Call optimizer:state() first",
          check.value(names[i])
        )
      end
      local batch = batch_for(inner, tensor, names[i])
      local length = internal.stateLength(tensor:nElement(), #MOMENTS[inner.rule])
      local state = gpu.zeros(
        length,
        { dtype = batch.dtype == "float64" and "float64" or "float32", device = batch.device }
      )
      if slot then state:copy(slot.state) end
      slot = { tensor = tensor, count = tensor:nElement(), batch = batch, state = state }
    end
    slots[i], slot_of[tensor] = slot, slot
    slot.name = names[i]
  end
  inner.slots, inner.slot_of = slots, slot_of
end

--- Walks the gradients beside the model. It makes no names, since it runs at every step.
---@param found table receives each slot's gradient, and marks the tables that have been visited
---@return boolean # false if a gradient has no slot
local function match(slot_of, part, gradient, found)
  if type(gradient) == "table" then
    if found[gradient] then return true end
    found[gradient] = true
    local fields = type(part) == "table" and tree.fields(part)
    for key, value in next, gradient do
      if not match(slot_of, fields and rawget(fields, key), value, found) then return false end
    end
    return true
  end
  if not is_tensor(gradient) then return true end
  local slot = slot_of[part]
  if slot then found[slot] = found[slot] or gradient end
  return slot ~= nil or is_tensor(part) and not tree.trainable(part)
end

---@param inner gpu.optim.Inner
---@param grads table|gpu.Tensor
---@return table<gpu.optim.Slot, gpu.Tensor>? found, gpu.optim.Slot? lacking
local function gradients_of(inner, grads)
  local found = {}
  if not match(inner.slot_of, inner.model, grads, found) then return nil end
  for _, slot in ipairs(inner.slots) do
    if not found[slot] and not tree.frozen[slot.tensor] then return nil, slot end
    if slot.count ~= slot.tensor:nElement() then return nil end
  end
  return found
end

---@param inner gpu.optim.Inner
---@param grads table|gpu.Tensor
---@return table<gpu.optim.Slot, gpu.Tensor>
local function find_gradients(inner, grads)
  local at_once = gradients_of(inner, grads)
  if at_once then return at_once end
  adopt(inner)
  local found, lacking = gradients_of(inner, grads)
  if found then return found end
  local advice = "Pass gpu.grad's first result, for the same model as the optimizer has"
  if lacking then
    check.fail("there is no gradient for %s. %s", check.value(lacking.name), advice)
  end
  local named, stray = checkpoint.named(inner.model), "one of its keys"
  for _, name in ipairs(select(2, tree.leaves(grads))) do
    if not named[name] then stray = check.value(name) end
  end
  check.fail("there is a gradient for %s, which the model does not have. %s", stray, advice)
  return {}
end

local methods = {}

---@param inner gpu.optim.Inner
---@param grads any
function methods.step(inner, grads)
  check.outside_grad()
  local found = find_gradients(inner, check.tree(grads, "the gradients"))
  local lists, copies, originals = {}, {}, {}
  for _, slot in ipairs(inner.slots) do
    local tensor, gradient, batch = slot.tensor, found[slot], slot.batch
    if not tree.frozen[tensor] then
      if
        not (
          gradient:isSameSizeAs(tensor)
          and gradient:dtype() == batch.dtype
          and gradient:device() == batch.device
        )
      then
        check.fail(
          "%s is %s on %s, but its gradient is %s on %s",
          check.value(slot.name),
          check.value(tensor),
          tostring(batch.device),
          check.value(gradient),
          tostring(gradient:device())
        )
      end
      if rawequal(gradient, tensor) then
        check.fail(
          "%s is given as its own gradient. Pass gpu.grad's first result, not the model",
          check.value(slot.name)
        )
      end
      if not tensor:isContiguous() then
        check.writable(tensor, slot.name)
        tensor = tensor:clone()
        copies[#copies + 1], originals[#originals + 1] = tensor, slot.tensor
      end
      local list = lists[batch] or { {}, {}, {} }
      local next = #list[1] + 1
      lists[batch], list[1][next], list[3][next] = list, tensor, slot.state
      list[2][next] = gradient:isContiguous() and gradient or gradient:clone()
    end
  end
  if guards.add(inner, "rate_tensor") then publish_rate(inner) end
  for _, batch in ipairs(inner.batches) do
    local list = lists[batch]
    if list then
      internal.optimize(inner.rule, batch.settings, batch.rate, list[1], list[2], list[3])
    end
  end
  if #copies > 0 then gpu.copyEach(originals, copies) end
end

---@param slot { name: string }
---@param field string
---@return string
local function state_name(slot, field) return (slot.name .. "." .. field):match "^%.?(.*)" end

---@param inner gpu.optim.Inner
---@param includes fun(slot: gpu.optim.Slot): any
---@return table<string, gpu.Tensor>
local function named_state(inner, includes)
  local rate = gpu.empty(1, { dtype = "float64", device = "cpu" })
  local named =
    { learningRate = is_tensor(inner.rate) and rate:copy(inner.rate) or rate:fill(inner.rate) }
  for _, slot in ipairs(inner.slots) do
    local count = slot.tensor:nElement()
    if count > 0 and includes(slot) then
      named[state_name(slot, "step")] = slot.state:narrow(1, 1, 1)
      for i, moment in ipairs(MOMENTS[inner.rule]) do
        named[state_name(slot, moment)] =
          slot.state:narrow(1, internal.stateLength(count, i - 1) + 1, count):viewAs(slot.tensor)
      end
    end
  end
  return named
end

---@param inner gpu.optim.Inner
function methods.state(inner)
  adopt(inner)
  return named_state(inner, function() return true end)
end

---@param inner gpu.optim.Inner
---@param state any
function methods.load(inner, state)
  check.outside_grad()
  if type(state) ~= "table" then
    check.expected(state, "the state", "what optimizer:state() gave")
  end
  local saved = {}
  for name, tensor in pairs(checkpoint.named(inner.model)) do
    saved[tensor] = saved[tensor]
      or tree.floating(tensor) and state[state_name({ name = name }, "step")] ~= nil
      or nil
  end
  adopt(inner, saved)
  local targets = named_state(
    inner,
    function(slot) return saved[slot.tensor] or not tree.frozen[slot.tensor] end
  )
  if is_tensor(state.learningRate) and state.learningRate:nElement() == 1 then
    check.number(state.learningRate:item(), "the state's learning rate", 0)
  end
  checkpoint.restore(targets, state, "the optimizer")
  -- A tensor that was frozen before its first step has no state there.
  for _, slot in ipairs(inner.slots) do
    if not targets[state_name(slot, "step")] then slot.state:zero() end
  end
  local rate = targets.learningRate:item()
  set_rate(inner, is_tensor(inner.rate) and inner.rate:fill(rate) or rate)
end

--- Updates a model in place, from the gradients that `gpu.grad` gives.
---@class gpu.Optimizer
---@field learningRate number|gpu.Tensor may be assigned at any time
---@field step fun(self: gpu.Optimizer, grads: table|gpu.Tensor) updates the model in place
---@field state fun(self: gpu.Optimizer): table<string, gpu.Tensor> its own tensors, by name
---@field load fun(self: gpu.Optimizer, state: table<string, gpu.Tensor>) copies a saved state back

-- A key that no walk of a tree follows, and that leaves every other assignment to `__newindex`.
local INNER = {}
local Optimizer = { __name = "gpu.Optimizer" }

local function inner_of(self) return self[INNER]() end

local public = {}
for name, method in pairs(methods) do
  public[name] = check.titled("optimizer:" .. name, function(self, argument)
    if getmetatable(self) ~= Optimizer then check.fail "call a method with a colon, not a dot" end
    return method(inner_of(self), argument)
  end)
end

function Optimizer:__tostring() return describe.optimizer(inner_of(self)) end

function Optimizer:__index(key)
  if key == "learningRate" then return guards.add(inner_of(self), "rate") end
  return public[key]
end

Optimizer.__newindex = check.titled("optimizer", function(self, key, value)
  if key ~= "learningRate" then
    check.fail("only learningRate can be assigned, not %s", check.value(key))
  end
  set_rate(inner_of(self), value)
end)

---@param model any
---@param rule string
---@param settings table<string, any> those of src/binding/nn.c
---@param rate any
---@param decays any
---@return gpu.Optimizer
local function new(model, rule, settings, rate, decays)
  if decays ~= nil and type(decays) ~= "function" then
    check.expected(decays, "option 'decays'", "a function")
  end
  settings.undecayed =
    { beta1 = settings.beta1, beta2 = settings.beta2, epsilon = settings.epsilon }
  ---@type gpu.optim.Inner
  local inner = {
    model = check.tree(model, "the model"),
    rule = rule,
    settings = settings,
    decays = decays,
    rate = 0,
    rates = {},
    batches = {},
    slots = {},
    slot_of = {},
  }
  set_rate(inner, rate)
  if #tree.distinct(model, tree.floating) == 0 then
    check.fail "the model has no floating tensors"
  end
  adopt(inner)
  return setmetatable({ [INNER] = function() return inner end }, Optimizer)
end

return { new = new, methods = public }
