-- nn.DataParallelTable: a module whose batch is split over several GPUs. Its fields are cunn's, so
-- that checkpoints pass both ways.

local cutorch = require "cutorch"
local handle = require "gpu.torch.handle"
local new_replicas = require "gpu.torch.data_parallel.replicas"
local torch = require "torch" ---@type any
require "nn"

local DataParallelTable, Container = torch.class("nn.DataParallelTable", "nn.Container")
DataParallelTable.__version = 3

-- What each copy was last given, and gave.
local PER_GPU = { "inputGpu", "outputGpu", "gradOutputGpu", "gradInputGpu" }

---@param fields table
local function forget_batches(fields)
  for _, name in ipairs(PER_GPU) do
    fields[name] = {}
  end
end

---@param message string
---@return function
local function refusing(message)
  return function() error("nn.DataParallelTable: " .. message, 2) end
end

---@param self table
---@param body function is called with the first GPU selected
local function on_first(self, body) return cutorch.withDevice(self.gpuAssignments[1], body) end

---@param batch any a tensor, or nested lists of them
---@param dimension integer
---@return integer the largest size along the dimension
local function count_samples(batch, dimension)
  if torch.isTensor(batch) then return batch:dim() > 0 and batch:size(dimension) or 0 end
  if type(batch) ~= "table" then
    error("nn.DataParallelTable: expected a tensor or a table, not " .. handle.describe(batch), 0)
  end
  local most = 0
  for _, part in ipairs(batch) do
    most = math.max(most, count_samples(part, dimension))
  end
  return most
end

---@param buffer any
---@param tensor_type string
---@return any the buffer, or one on the selected GPU if that will not do
local function reuse(buffer, tensor_type)
  return torch.typename(buffer) == tensor_type and buffer or torch.getmetatable(tensor_type).new()
end

---Copies one GPU's share of a batch to it. The first GPUs take one sample more than the rest.
---@param self table
---@param into any
---@param batch any
---@param index integer
---@return any
local function take_share(self, into, batch, index)
  if not torch.isTensor(batch) then
    local list = {}
    for i, part in ipairs(batch) do
      list[i] = take_share(self, type(into) == "table" and into[i], part, index)
    end
    return list
  end
  into = reuse(into, handle.inner[batch] and batch:type() or self.typeStr)
  local samples, gpus = count_samples(batch, self.dimension), #self.gpuAssignments
  local least, spare = math.floor(samples / gpus), samples % gpus
  local count = index <= spare and least + 1 or least
  if count == 0 then return into:resize(0) end
  local first = (index - 1) * least + math.min(index - 1, spare) + 1
  local share = batch:narrow(self.dimension, first, count)
  return into:resize(share:size()):copy(share)
end

---@param self table
---@param into any
---@param shares any[] what each GPU gave
---@return any on the selected GPU
local function join(self, into, shares)
  if type(shares[1]) == "table" then
    local list = {}
    for i = 1, #shares[1] do
      local parts = {}
      for index, share in ipairs(shares) do
        parts[index] = share[i]
      end
      list[i] = join(self, type(into) == "table" and into[i], parts)
    end
    return list
  end
  if not shares[1] then return torch.getmetatable(self.typeStr).new() end
  into = reuse(into, shares[1]:type())
  local sizes, ends = shares[1]:size(), { [0] = 0 }
  for i, share in ipairs(shares) do
    ends[i] = ends[i - 1] + count_samples(share, self.dimension)
  end
  if ends[1] == 0 then return into:resize(0) end
  sizes[self.dimension] = ends[#shares]
  into:resize(sizes)
  for i, share in ipairs(shares) do
    local count = ends[i] - ends[i - 1]
    if count > 0 then into:narrow(self.dimension, ends[i - 1] + 1, count):copy(share) end
  end
  return into
end

---Gives every GPU its share before any starts, so that no copy queues behind the first one's work.
---@param self table
---@param shares any[]
---@param batch any
local function distribute(self, shares, batch)
  self.impl:exec(
    function(_, i) shares[i] = take_share(self, shares[i], batch, i) end,
    self.usedGpus
  )
end

---@param dimension integer the batch's. cunn's other two arguments only chose how to copy.
function DataParallelTable:__init(dimension)
  if type(dimension) ~= "number" then
    error("nn.DataParallelTable: give the dimension of the batch, as in nn.DataParallelTable(1)", 0)
  end
  Container.__init(self)
  self.dimension, self.typeStr, self.gpuAssignments = dimension, "torch.CudaTensor", {}
  self.impl = new_replicas(self)
  forget_batches(self)
end

---@param module table on the first GPU. As in cunn, only the first one that is added counts.
---@param gpus integer|integer[]
function DataParallelTable:add(module, gpus)
  gpus = type(gpus) == "number" and { gpus } or gpus
  if type(gpus) ~= "table" or #gpus == 0 then
    error("nn.DataParallelTable:add: give a GPU's number, or a list of them, after the module", 2)
  end
  self.modules[1] = self.modules[1] or module
  for _, device in ipairs(gpus) do
    table.insert(self.gpuAssignments, device)
  end
  self.impl:applyChanges()
  return self
end

-- One thread queues the work of every GPU, so there are no others to prepare.
function DataParallelTable:threads() return self end

function DataParallelTable:syncParameters() self.impl:broadcastWeights() end

function DataParallelTable:updateOutput(input)
  self:syncParameters()
  self.usedGpus = math.max(1, math.min(#self.gpuAssignments, count_samples(input, self.dimension)))
  distribute(self, self.inputGpu, input)
  self.outputGpu = self.impl:exec(
    function(module, i) return module:updateOutput(self.inputGpu[i]) end,
    self.usedGpus
  )
  self.output = on_first(self, function() return join(self, self.output, self.outputGpu) end)
  return self.output
end

for _, method in ipairs { "backward", "updateGradInput", "accGradParameters" } do
  DataParallelTable[method] = function(self, _, gradOutput, scale)
    if not self.inputGpu[1] then error("nn.DataParallelTable: call forward first", 2) end
    distribute(self, self.gradOutputGpu, gradOutput)
    local results = self.impl:exec(
      function(module, i)
        return module[method](module, self.inputGpu[i], self.gradOutputGpu[i], scale or 1)
      end,
      self.usedGpus
    )
    if method ~= "updateGradInput" then self.impl:gatherGradients(self.usedGpus) end
    if method == "accGradParameters" or not self.gradInput then return nil end
    self.gradInputGpu = results
    self.gradInput = on_first(self, function() return join(self, self.gradInput, results) end)
    return self.gradInput
  end
end

function DataParallelTable:getParameters()
  local weights, gradients = self.impl:flatParameters()
  if weights then return weights, gradients end
  return on_first(self, function() return self.modules[1]:getParameters() end)
end
DataParallelTable.flattenParameters = DataParallelTable.getParameters

for _, method in ipairs { "training", "evaluate", "clearState" } do
  DataParallelTable[method] = function(self)
    if self.impl.layout then self.impl:exec(function(module) module[method](module) end) end
    if method == "clearState" then forget_batches(self) end
    on_first(self, function() Container[method](self) end)
    return self
  end
end

function DataParallelTable:apply(callback)
  on_first(self, function() Container.apply(self, callback) end)
  self.impl:applyChanges()
end

function DataParallelTable:type(tensor_type, cache)
  if not tensor_type then return self.typeStr end
  if not tensor_type:find "^torch%.Cuda" then
    error("nn.DataParallelTable holds only CUDA types. Convert its module, which is :get(1)", 2)
  end
  for _, module in ipairs(self.modules) do
    on_first(self, function() module:type(tensor_type, cache) end)
  end
  self.typeStr = tensor_type
  self.impl:applyChanges()
  return self
end

DataParallelTable.share = refusing "share with its module, which is :get(1)"
DataParallelTable.accUpdateGradParameters = refusing "call backward, and then updateParameters"

function DataParallelTable:__tostring__()
  return ("DataParallelTable: %d x %s"):format(#self.gpuAssignments, tostring(self.modules[1]))
end

function DataParallelTable:__write(file)
  local fields = {}
  for name, value in pairs(self) do
    fields[name] = value
  end
  forget_batches(fields)
  fields.flattenedParams = nil
  file:writeObject(self.gpuAssignments)
  file:writeObject(fields)
end

---`nn.DataParallelTable.deserializeNGPUs = n` spreads what is loaded over GPUs 1 to n.
---@param saved integer[]
---@return integer[]
local function devices_for(saved)
  local devices = {}
  for i = 1, DataParallelTable.deserializeNGPUs or #saved do
    devices[i] = DataParallelTable.deserializeNGPUs and i or saved[i]
    if devices[i] > cutorch.getDeviceCount() then
      local problem = "nn.DataParallelTable: the model needs GPU %d, and there are %d. "
        .. "Set nn.DataParallelTable.deserializeNGPUs to the number to use"
      error(problem:format(devices[i], cutorch.getDeviceCount()), 0)
    end
  end
  return devices
end

function DataParallelTable:__read(file, version)
  local devices = version >= 2 and devices_for(file:readObject())
  local fields = cutorch.withDevice(
    devices and devices[1] or nil,
    function() return file:readObject() end
  )
  for name, value in pairs(fields) do
    self[name] = value
  end
  self.gpuAssignments = devices or devices_for(self.gpuAssignments)
  self.modules, self.typeStr = { self.modules[1] }, self.typeStr or "torch.CudaTensor"
  self.impl, self.flattenedParams = new_replicas(self), nil
  forget_batches(self)
end
