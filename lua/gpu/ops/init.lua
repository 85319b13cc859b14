-- The functions that are built from views, copies and other operations, each loaded at first use.
local cause = require "gpu.cause"
local native = require "gpu.native"

local homes = {
  ["gpu.ops.cutting"] = { "split", "chunk" },
  ["gpu.ops.einsum"] = { "einsum" },
}
local not_methods = { einsum = true }

--- Raises a failure as one of the user's call, whichever step inside it failed.
---@param title string
---@param succeeded boolean
local function finish(title, succeeded, ...)
  if succeeded then return ... end
  error(title .. ": " .. cause(...), 3)
end

---@param title string
---@param home string
---@param name string
local function entry(title, home, name)
  return function(...) return (finish(title, pcall(require(home)[name], ...))) end
end

for home, names in pairs(homes) do
  for _, name in ipairs(names) do
    native.functions[name] = entry("gpu." .. name, home, name)
    if not not_methods[name] then
      native.types.Tensor[name] = entry("tensor:" .. name, home, name)
    end
  end
end
