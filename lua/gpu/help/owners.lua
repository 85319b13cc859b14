-- The modules and types that have public names.
local native = require "gpu.native"

local gpu, types = native.functions, native.types

---@class gpu.help.Owner
---@field word string what users call it
---@field prefix string what they write before a member's name
---@field class string in the annotations
---@field members table

---@type gpu.help.Owner[]
local list = {}

---@param word string
---@param prefix string
---@param class string
---@param members table
local function add(word, prefix, class, members)
  list[#list + 1] = { word = word, prefix = prefix, class = class, members = members }
end

add("gpu", "gpu.", "gpu", gpu)
add("tensor", "x:", "gpu.Tensor", types.Tensor)
add("linalg", "gpu.linalg.", "gpu.Linalg", gpu.linalg)
for _, word in ipairs { "nn", "optim", "distributed" } do
  add(word, word .. ".", "gpu." .. word, require("gpu." .. word))
end
add("optimizer", "optimizer:", "gpu.Optimizer", require("gpu.optim.optimizer").methods)
for name in ("Buffer Device Event Graph Group Kernel Stream"):gmatch "%S+" do
  add(name:lower(), name:lower() .. ":", "gpu." .. name, types[name])
end

local owners = { list = list }

--- Where a public function is found.
---@param fn function
---@return gpu.help.Owner?, string? name
function owners.of(fn)
  for _, owner in ipairs(list) do
    for name, member in pairs(owner.members) do
      if member == fn and not name:find "^_" then return owner, name end
    end
  end
end

return owners
