-- What `require "cutorch"` loads: the CUDA types, and the functions for devices, memory and seeds.

local gpu = require "gpu"
local kinds = require "gpu.torch.kinds"
local pinned = require "gpu.torch.pinned"
local streams = require "gpu.torch.streams"
local torch = require "torch" ---@type any
require "gpu.torch.alias_sampling"
require "gpu.torch.half_optim"
require "gpu.torch.storage"
require "gpu.torch.tensor"

---@type table<string, any>
local cutorch = { hasHalf = true }

local function on_cpu()
  local device = gpu.current()
  return device ~= nil and device.kind == "cpu"
end

---After gpu.use("cpu") the CPU is cutorch's only device. Otherwise the numbers are gpu.use's.
---@param call string
---@param which? integer|string
---@return any
local function resolve(call, which)
  if not on_cpu() then return which or gpu.current() or 1 end
  if which ~= nil and tonumber(which) ~= 1 then
    local problem = 'cutorch.%s(%s): after gpu.use("cpu") the only device is 1, the CPU'
    error(problem:format(call, tostring(which)), 3)
  end
  return "cpu"
end

---@return integer
function cutorch.getDeviceCount() return on_cpu() and 1 or (gpu.count()) end

---@return integer?
function cutorch.getDevice() return on_cpu() and 1 or gpu.device(resolve "getDevice").index end

---@param which integer|string
function cutorch.setDevice(which)
  if which == nil then error("cutorch.setDevice: expected a device number, counted from 1", 2) end
  gpu.use(resolve("setDevice", which))
end

---@param which integer|string
---@param body function
function cutorch.withDevice(which, body) return gpu.with(resolve("withDevice", which), body) end

---@param which? integer|string
---@return number free, number total
function cutorch.getMemoryUsage(which)
  local memory = gpu.memory(resolve("getMemoryUsage", which))
  return memory.free, memory.total
end

---@param which? integer|string
---@return table
function cutorch.getDeviceProperties(which)
  local device = gpu.device(resolve("getDeviceProperties", which))
  local major, minor = tostring(device.capability):match "^(%d+)%.?(%d*)"
  local domain, bus, slot = (device.pci or ""):match "^(%x+):(%x+):(%x+)"
  return {
    name = device.name,
    major = tonumber(major) or 0,
    minor = tonumber(minor) or 0,
    multiProcessorCount = device.multiprocessors,
    clockRate = device.clockMHz and device.clockMHz * 1000,
    totalGlobalMem = device.totalMemory,
    freeGlobalMem = device.freeMemory,
    pciDomainID = domain and tonumber(domain, 16),
    pciBusID = bus and tonumber(bus, 16),
    pciDeviceID = slot and tonumber(slot, 16),
  }
end

function cutorch.synchronize() gpu.synchronize() end

function cutorch.synchronizeAll()
  for index = 1, (gpu.count()) do
    gpu.synchronize(index)
  end
end

-- The module always caches device memory, and always tells the collector of it.
function cutorch.isCachingAllocatorEnabled() return true end
function cutorch.setHeapTracking() end

---@type table<gpu.Device, true>
local seeded_alone = {}

---@param seed integer
function cutorch.manualSeedAll(seed)
  gpu.manualSeed(seed)
  seeded_alone = {}
end

---Seeds the selected device, and also those that have had no seed of their own, so that a script
---is repeatable whether it seeds before or after it selects.
---@param seed integer
function cutorch.manualSeed(seed)
  local selected, states = gpu.current(), {}
  for device in pairs(seeded_alone) do
    if device ~= selected then states[device] = gpu.getRNGState(device) end
  end
  gpu.manualSeed(seed)
  for device, state in pairs(states) do
    gpu.setRNGState(state, device)
  end
  if selected then seeded_alone[selected] = true end
end

for name, plant in pairs { seed = cutorch.manualSeed, seedAll = cutorch.manualSeedAll } do
  cutorch[name] = function()
    local seed = math.floor(torch.seed(torch.Generator()) / 2 ^ 32)
    plant(seed)
    return seed
  end
end

function cutorch.initialSeed() return gpu.initialSeed() end
function cutorch.getRNGState()
  return torch.ByteTensor(torch.ByteStorage():string(gpu.getRNGState()))
end
function cutorch.setRNGState(state) gpu.setRNGState(state:clone():storage():string()) end

for _, kind in ipairs(kinds.all) do
  local name = "createCudaHost" .. kind.real .. "Tensor"
  cutorch[name] = function(...) return pinned.create(kind, ...) end
end
cutorch.createCudaHostTensor = cutorch.createCudaHostFloatTensor

for name, implementation in pairs(streams) do
  cutorch[name] = implementation
end

-- Torch7 scripts expect the global that the real package sets.
rawset(_G, "cutorch", cutorch)
return cutorch
