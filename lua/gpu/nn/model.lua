-- Functions of a whole model, which is any table of layers, tensors and further tables.
local check = require "gpu.nn.check"
local checkpoint = require "gpu.nn.checkpoint"
local describe = require "gpu.nn.describe"
local gpu = require "gpu"
local text = require "gpu.text"
local tree = require "gpu.tree"

---@class gpu.nn
local nn = {}

-- Its steps may be the user's own functions, whose errors must stay as they are.
local Sequential = { __name = "nn.Sequential", __tostring = describe.sequence }

function Sequential:__call(x)
  for i = 1, #self do
    local succeeded, result = pcall(self[i], x)
    if not succeeded then
      if type(result) ~= "string" or not result:find "^nn%." then error(result, 0) end
      error(("nn.Sequential: step %d: %s"):format(i, result), 2)
    end
    x = result
  end
  return x
end

--- A layer that passes its input through each step in turn.
---@param steps (gpu.Layer|function|table)[]
---@return gpu.Layer
function nn.Sequential(steps)
  if type(steps) ~= "table" or getmetatable(steps) then
    check.expected(steps, "the steps", "a list, as in nn.Sequential { first, second }")
  end
  local self, count = {}, 0
  for _ in pairs(steps) do
    count = count + 1
  end
  for i = 1, count do
    local step = steps[i]
    if
      not (type(step) == "function" or type(step) == "table" and (getmetatable(step) or {}).__call)
    then
      check.expected(step, "step " .. i, "a layer or a function")
    end
    self[i] = step
  end
  return setmetatable(self, Sequential)
end

--- The model's own tensors, not copies, under PyTorch's dotted names.
---@param model table
---@return table<string, gpu.Tensor>
function nn.state(model) return checkpoint.named(check.tree(model, "the model")) end

--- Copies a state into the model, once every name and shape has been checked.
---@generic T
---@param model T
---@param state table<string, gpu.Tensor>
---@param options? { partial?: boolean } with `partial`, what the state lacks stays as it is
---@return T
function nn.load(model, state, options)
  local partial =
    check.boolean(check.options(options, { "partial" }).partial, "option 'partial'", false)
  check.outside_grad()
  checkpoint.restore(nn.state(model), state, "the model", partial)
  return model
end

--- Sets every boolean field `training`, which dropout and batch normalization go by.
---@generic T
---@param model T
---@param on boolean
---@return T
function nn.training(model, on)
  check.boolean(on, "the mode")
  tree.walk(check.tree(model, "the model"), function(part)
    if type(part) == "table" and tree.has_mode(part) then part.training = on end
  end)
  return model
end

local DTYPES = {
  float32 = true,
  float64 = true,
  float16 = true,
  bfloat16 = true,
  int64 = false,
  int32 = false,
  uint8 = false,
}

--- Replaces the model's tensors by ones on a device, or its floating ones by ones of a dtype.
---@generic T
---@param model T
---@param target any a floating dtype or a device
---@return T
function nn.to(model, target)
  if type(model) ~= "table" then check.expected(model, "the model", "a layer or a table") end
  if target == nil or DTYPES[target] == false then
    check.expected(target, "the target", "a floating dtype or a device")
  end
  local device = not DTYPES[target] and gpu.device(target)
  -- All are converted before any is replaced, so that running out of memory changes nothing.
  local converted, places, first_in = {}, {}, {}
  tree.walk(model, function(tensor, name, parent, key)
    if type(tensor) == "table" or not (device or tree.floating(tensor)) then return end
    places[#places + 1] = { parent, key, tensor }
    local start = ("%.0f %.0f"):format(tensor:storageId(), tensor:storageOffset())
    local first = first_in[start]
    if first and tensor:isSetTo(first.tensor) then
      converted[tensor] = converted[first.tensor]
      return
    end
    converted[tensor], first_in[start] =
      tensor:to(device or target), { tensor = tensor, name = name }
    if first and converted[tensor] ~= tensor and tensor:nElement() > 0 then
      local problem = "%s and %s view one tensor in two ways, and would come apart. "
        .. "Keep one, and take the other view where it is used"
      check.fail(problem, check.value(first.name), check.value(name))
    end
  end)
  for _, place in ipairs(places) do
    local parent, key, tensor = place[1], place[2], place[3]
    parent[key], tree.frozen[converted[tensor]] = converted[tensor], tree.frozen[tensor]
    tree.lineage[tensor] = tree.lineage[tensor] or {}
    tree.lineage[converted[tensor]] = tree.lineage[tensor]
    if converted[tensor] ~= tensor then tree.conversions = tree.conversions + 1 end
  end
  return model
end

--- Keeps the part's tensors out of gradients and optimizers' steps; with false, lets them in again.
---@generic T
---@param part T
---@param frozen? boolean true by default
---@return T
function nn.freeze(part, frozen)
  frozen = check.boolean(frozen, "the second argument", true)
  for _, tensor in ipairs((tree.leaves(check.tree(part, "the part")))) do
    if tree.frozen[tensor] ~= "buffer" then tree.frozen[tensor] = frozen or nil end
  end
  tree.freezes = tree.freezes + 1
  return part
end

--- A table of the model's tensors, and the totals.
---@param model table
---@return string
function nn.summary(model)
  local tensors, names = tree.leaves(check.tree(model, "the model"))
  local rows, widths, first_name = {}, { 0, 0, 0, 0 }, {}
  for i, tensor in ipairs(tensors) do
    local note = first_name[tensor] and "same as " .. first_name[tensor]
      or tree.frozen[tensor] == true and "frozen"
      or not tree.trainable(tensor) and "not trained"
    first_name[tensor] = first_name[tensor] or names[i]
    rows[i] =
      { names[i], check.shape(tensor), tensor:dtype(), text.count(tensor:nElement()), note or "" }
    for column, width in ipairs(widths) do
      widths[column] = math.max(width, #rows[i][column])
    end
  end
  local lines = {}
  for i, row in ipairs(rows) do
    for column, width in ipairs(widths) do
      local padding = (" "):rep(width - #row[column])
      row[column] = column == #widths and padding .. row[column] or row[column] .. padding
    end
    lines[i] = table.concat(row, "  "):gsub(" +$", "")
  end
  local parameters, trainable, bytes = 0, 0, 0
  for _, tensor in ipairs((tree.distinct(model))) do
    local count = tensor:nElement()
    if tree.floating(tensor) and tree.frozen[tensor] ~= "buffer" then
      parameters = parameters + count
    end
    if tree.trainable(tensor) then trainable = trainable + count end
    bytes = bytes + count * tensor:elementSize()
  end
  lines[#lines + 1] = ("%s parameters, %s of them trainable; %.1f MiB"):format(
    text.count(parameters),
    text.count(trainable),
    bytes / 2 ^ 20
  )
  return table.concat(lines, "\n")
end

return nn
