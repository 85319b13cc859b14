-- The fields of a device, and the list of GPUs.
local native = require "gpu.native"

local gpu, internal, Device = native.functions, native.internal, native.types.Device

local identity = internal.deviceIdentity

---@param device gpu.Device
---@return table<string, any>
local function specification(device)
  return device.kind == "cpu" and identity(device) or internal.deviceSpecification(device)
end

---@param device gpu.Device
---@return table<string, any>
local function claims(device) return { claims = internal.deviceClaims(device) } end

-- For each field, the function that reads it along with its neighbours.
---@type table<string, fun(device: gpu.Device, field: string): table<string, any>>
local readers = { claims = claims }
for reader, fields in pairs {
  [identity] = "kind index smiIndex name uuid pci capability totalMemory mig",
  [specification] = "multiprocessors cores clockMHz peakGflops peakBandwidth virtualization",
  [internal.deviceActivity] = "computeMode mps freeMemory usedMemory utilization temperature "
    .. "power processes problem",
} do
  for field in fields:gmatch "%S+" do
    readers[field] = reader
  end
end

---@param device gpu.Device
---@param key any
---@return any
function Device.__index(device, key)
  local reader = readers[key]
  if reader then return reader(device, key)[key] end
  return Device[key]
end

---@param _ gpu.Device
---@param key any
function Device.__newindex(_, key)
  error(("a device's fields cannot be set, and %s is no exception"):format(tostring(key)), 2)
end

---@param device gpu.Device
---@return string
function Device.__tostring(device)
  local fields = identity(device)
  return fields.kind == "cpu" and "CPU" or ("GPU %d (%s)"):format(fields.index, fields.name)
end

---Every field that is known, read at one moment.
---@param device gpu.Device
---@return gpu.DeviceFields
function Device.totable(device)
  local fields = {}
  for _, reader in ipairs { identity, specification, internal.deviceActivity, claims } do
    for key, value in pairs(reader(device)) do
      fields[key] = value
    end
  end
  return fields
end

local List = {}

---@param list gpu.Device[]
---@return string
function List.__tostring(list)
  return require "gpu.devices.table"(list, require("gpu.devices.style").forCaller())
end

---@return gpu.Device[]
function gpu.devices()
  local list = {}
  for index = 1, (gpu.count()) do
    list[index] = gpu.device(index)
  end
  return setmetatable(list, List)
end

return { fields = readers }
