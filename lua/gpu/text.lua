-- Quantities, devices and tensors as people read them.
local text = {}

local UNITS = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" }

---@param bytes number
---@return string # "512 B", "1.5 GiB"
function text.bytes(bytes)
  if bytes < 1024 then return ("%d B"):format(math.floor(bytes)) end
  local amount, unit = bytes / 1024, 1
  while amount >= 1023.95 do
    amount, unit = amount / 1024, unit + 1
  end
  return ("%.1f %s"):format(amount, UNITS[unit])
end

---@param count number
---@return string # "401,408"
function text.count(count)
  return (("%.0f"):format(count):reverse():gsub("%d%d%d", "%0,"):gsub(",$", ""):reverse())
end

---@param device gpu.Device
---@return string # "the CPU", "GPU 1"
function text.device(device)
  return device.kind == "cpu" and "the CPU" or ("GPU %d"):format(device.index)
end

---@param tensor gpu.Tensor
---@return string # "[2x3 float32 tensor on GPU 1]"
function text.tensor(tensor)
  if tensor:isFreed() then return "[freed tensor]" end
  local sizes = {}
  for d, size in ipairs(tensor:size()) do
    sizes[d] = ("%d"):format(size)
  end
  return ("[%s %s tensor on %s%s]"):format(
    #sizes > 0 and table.concat(sizes, "x") or "empty",
    tensor:dtype(),
    text.device(tensor:device()),
    tensor:isPinned() and ", pinned" or ""
  )
end

return text
