-- The copies of a nn.DataParallelTable's module, one for each listed GPU. The first is the module.

local cutorch = require "cutorch"
local handle = require "gpu.torch.handle"
local torch = require "torch" ---@type any

local inner = handle.inner

-- cunn's checkpoints hold one of these two, as the field `impl`.
local Replicas = torch.class("nn.DataParallelTable.Basic", {})
torch.class("nn.DataParallelTable.Threads", {})

---The stretches of storage that the tensors cover, each as the tensor that starts it and a length.
---Flat parameters are one, and so travel in one copy; tied ones count once.
---@param tensors any[]
---@return { tensor: integer, length: integer }[] spans
---@return string layout which changes when any of the tensors moves
local function find_spans(tensors)
  local places, layout = {}, {}
  for i, tensor in ipairs(tensors) do
    local view = handle.check(tensor, "nn.DataParallelTable")
    local first, length = view:storageOffset(), view:nElement() > 0 and 1 or 0
    for d = 1, view:dim() * length do
      length = length + (view:size(d) - 1) * view:stride(d)
    end
    places[i] = { tensor = i, storage = view:storageId(), first = first, length = length }
    layout[i] = ("%d:%d+%d"):format(view:storageId(), first, length)
  end
  table.sort(places, function(a, b)
    if a.storage ~= b.storage then return a.storage < b.storage end
    return a.first < b.first
  end)
  local spans = {}
  for _, place in ipairs(places) do
    local span = spans[#spans]
    if span and span.storage == place.storage and place.first <= span.first + span.length then
      span.length = math.max(span.length, place.first + place.length - span.first)
    elseif place.length > 0 then
      spans[#spans + 1] = place
    end
  end
  return spans, table.concat(layout, " ")
end

---@param tensors any[]
---@param spans { tensor: integer, length: integer }[]
---@return gpu.Tensor[]
local function view_spans(tensors, spans)
  local views = {}
  for i, span in ipairs(spans) do
    local start = inner[tensors[span.tensor]]
    views[i] = start:storage():narrow(1, start:storageOffset(), span.length)
  end
  return views
end

---@param dpt table
function Replicas:__init(dpt) self.dpt = dpt end

function Replicas:__write(file) file:writeObject { dpt = self.dpt } end

---The copies are made again before their next use.
function Replicas:applyChanges() self.layout = nil end

---Makes the copies, unless they still mirror the module's parameters.
function Replicas:setup()
  local module, devices = self.dpt.modules[1], self.dpt.gpuAssignments
  if not module then error("nn.DataParallelTable: add a module and its GPUs first", 0) end
  local weights, gradients = module:parameters()
  local weight_spans, weight_layout = find_spans(weights or {})
  local gradient_spans, gradient_layout = find_spans(gradients or {})
  local layout = table.concat({ table.concat(devices, " "), weight_layout, gradient_layout }, ";")
  if layout == self.layout and module == self.modules[1] then return end

  local flat = #weight_spans == 1 and #gradient_spans == 1 and {} or nil
  self.layout, self.modules, self.weights, self.gradients = nil, {}, {}, {}
  for i, device in ipairs(devices) do
    self.modules[i] = i == 1 and module
      or cutorch.withDevice(device, function() return module:clone() end)
    weights, gradients = self.modules[i]:parameters()
    self.weights[i] = view_spans(weights, weight_spans)
    self.gradients[i] = view_spans(gradients, gradient_spans)
    for _, gradient in ipairs(i > 1 and self.gradients[i] or {}) do
      gradient:zero()
    end
    if flat then
      flat[i] = { handle.wrap(self.weights[i][1]), handle.wrap(self.gradients[i][1]) }
    end
  end
  self.layout, self.dpt.flattenedParams = layout, flat
end

---Calls `body` for each of the first `count` copies, or for all, with its GPU selected.
---@param body fun(module: table, index: integer): any
---@param count? integer
---@return any[] results
function Replicas:exec(body, count)
  if not self.layout then self:setup() end
  local results = {}
  for i = 1, count or #self.modules do
    local device = self.dpt.gpuAssignments[i]
    results[i] = cutorch.withDevice(device, function() return body(self.modules[i], i) end)
  end
  return results
end

function Replicas:broadcastWeights()
  self:setup()
  for i = 2, #self.modules do
    for span, weights in ipairs(self.weights[1]) do
      self.weights[i][span]:copy(weights)
    end
  end
end

---Moves the gradients of the first `count` copies into the module's.
---@param count integer
function Replicas:gatherGradients(count)
  for i = 2, count do
    for span, sum in ipairs(self.gradients[1]) do
      sum:add(self.gradients[i][span]:to(sum:device()))
      self.gradients[i][span]:zero()
    end
  end
end

---@return any? weights, any? gradients the module's, if each are one stretch of storage already
function Replicas:flatParameters()
  local flat = {}
  for i, tensors in ipairs { self.dpt.modules[1]:parameters() } do
    local views = view_spans(tensors, (find_spans(tensors)))
    flat[i] = #views == 1 and handle.wrap(views[1]) or nil
  end
  if flat[1] and flat[2] then return flat[1], flat[2] end
end

return function(dpt) return torch.getmetatable("nn.DataParallelTable.Basic").new(dpt) end
