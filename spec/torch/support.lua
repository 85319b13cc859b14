-- What the specs that need Torch7 share. Without it on the Lua path they are pending.
local busted = require "busted"
local support = require "spec.support"

-- Torch7 can be loaded only once in a Lua state, but busted forgets modules and globals after each
-- file. So the first load is remembered where busted does not look.
local function load_once()
  local registry = debug.getregistry()
  if registry.torch_for_specs == nil then
    local function copy(source)
      local result = {}
      for key, value in pairs(source) do
        result[key] = value
      end
      return result
    end
    registry.torch_for_specs = false
    if not (pcall(require, "torch") and pcall(require, "nn") and pcall(require, "optim")) then
      return false
    end
    require "gpu.torch"
    require "cudnn"
    registry.torch_for_specs = { [_G] = copy(_G), [package.loaded] = copy(package.loaded) }
  end
  for place, saved in pairs(registry.torch_for_specs or {}) do
    for key, value in pairs(saved) do
      if rawget(place, key) == nil then rawset(place, key, value) end
    end
  end
  return registry.torch_for_specs ~= false
end

local torch7 = { present = load_once() }
local torch = package.loaded.torch

-- Describes `body` with `describer`, such as support.each_device, if Torch7 is there.
function torch7.describe(describer, title, body)
  if torch7.present then return describer(title, body) end
  busted.pending(title .. ": Torch7 (torch, nn and optim) is not on the Lua path")
end

function torch7.each_device(title, body) torch7.describe(support.each_device, title, body) end

-- Tensors and storages, at any depth, as tables of their sizes and elements.
function torch7.plain(value)
  if torch.isStorage(value) then return value:totable() end
  if torch.isTensor(value) then return { value:size():totable(), value:double():totable() } end
  if type(value) ~= "table" then return value end
  local result = {}
  for i, item in ipairs(value) do
    result[i] = torch7.plain(item)
  end
  return result
end

function torch7.same(expected, actual, tolerance, label)
  support.same(torch7.plain(expected), torch7.plain(actual), tolerance, label)
end

-- A copy of nested tensors in another type.
function torch7.cast(value, tensor_type)
  if torch.isTensor(value) then return value:clone():type(tensor_type) end
  if type(value) ~= "table" then return value end
  local result = {}
  for i, item in ipairs(value) do
    result[i] = torch7.cast(item, tensor_type)
  end
  return result
end

return torch7
