-- Defines a class of cudnn.torch.

local torch = require "torch" ---@type any

---@param name string
---@param parent? string nn's class of that name by default
---@param implied? table fields that the parent reads, and that cudnn.torch's checkpoints lack
---@return table class, table parent
return function(name, parent, implied)
  local class, base = torch.class("cudnn." .. name, parent or ("nn." .. name))
  class.impliedFields = implied
  for key, value in pairs(implied or {}) do
    class[key] = value
  end
  -- Some scripts call this on every layer that has it, before they save.
  function class:clearDesc() return self end
  return class, base
end
