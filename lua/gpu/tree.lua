-- Models, gradients and checkpoints are trees: tensors in nested tables, among other values.
local gpu = require "gpu"

local is_tensor = gpu.isTensor

local tree = {}

local MOST_DEPTH = 100
local FLOATING = { float32 = true, float64 = true, float16 = true, bfloat16 = true }

--- The tensors that are not trained: true after nn.freeze, and "buffer" for those that never are.
---@type table<gpu.Tensor, true|"buffer">
tree.frozen = setmetatable({}, { __mode = "k" })

--- A token that nn.to gives both a tensor and its replacement, for an optimizer to follow.
---@type table<gpu.Tensor, table>
tree.lineage = setmetatable({}, { __mode = "k" })

--- How often nn.freeze and nn.to have changed a model, for compiled functions to notice.
tree.freezes, tree.conversions = 0, 0

---@param tensor gpu.Tensor
---@return boolean
function tree.floating(tensor) return FLOATING[tensor:dtype()] == true end

---@param tensor gpu.Tensor
---@return boolean
function tree.trainable(tensor) return not tree.frozen[tensor] and tree.floating(tensor) end

local function precedes(a, b)
  if type(a) ~= type(b) then return type(a) == "number" end
  return a < b
end

--- The keys that may lead to a tensor, in an order that is the same in every process.
---@param branch table
---@return (string|number)[]
local function sorted_keys(branch)
  local keys = {}
  for key, value in next, branch do
    if type(value) == "table" or type(value) == "userdata" and is_tensor(value) then
      if type(key) ~= "string" and type(key) ~= "number" then
        error(("a table has a %s as a key, where a name or a number must be"):format(type(key)), 0)
      end
      keys[#keys + 1] = key
    end
  end
  table.sort(keys, precedes)
  return keys
end

---@alias gpu.Visitor fun(value: any, name: string, parent?: table, key?: string|number)

---@param visit gpu.Visitor
local function descend(branch, prefix, visit, ancestors, depth)
  if depth > MOST_DEPTH then error(("tables nest more than %d deep"):format(MOST_DEPTH), 0) end
  ancestors[branch] = true
  for _, key in ipairs(sorted_keys(branch)) do
    local value = rawget(branch, key)
    if not ancestors[value] then
      local name = prefix .. (type(key) == "number" and key - 1 or key)
      visit(value, name, branch, key)
      if type(value) == "table" then descend(value, name .. ".", visit, ancestors, depth + 1) end
    end
  end
  ancestors[branch] = nil
end

--- Visits the root, and each table and tensor once for each path to it. A link back to a table
--- on the path is passed over. Names are dotted, and count from 0 in lists, as PyTorch's do.
---@param root table|gpu.Tensor
---@param visit gpu.Visitor
function tree.walk(root, visit)
  visit(root, "")
  if type(root) == "table" then descend(root, "", visit, {}, 1) end
end

---@param root table|gpu.Tensor
---@return gpu.Tensor[] tensors, string[] names
function tree.leaves(root)
  local tensors, names, count = {}, {}, 0
  tree.walk(root, function(value, name)
    if type(value) == "table" then return end
    count = count + 1
    tensors[count], names[count] = value, name
  end)
  return tensors, names
end

--- Tells apart views that start at one element, such as a matrix's first row and first column.
---@param tensor gpu.Tensor
---@return integer|string
function tree.extent(tensor)
  local count, span = tensor:nElement(), 1
  if tensor:isContiguous() then return count end
  for d, size in ipairs(tensor:size()) do
    span = span + (size - 1) * tensor:stride(d)
  end
  return span == count and count or ("%d in %d"):format(count, span)
end

--- The leaves, without those that view the same elements as an earlier one, as tied weights do.
---@param root table|gpu.Tensor
---@param wanted? fun(tensor: gpu.Tensor): boolean
---@return gpu.Tensor[] tensors, string[] names
function tree.distinct(root, wanted)
  local all, all_names = tree.leaves(root)
  local tensors, names, extents_at = {}, {}, {}
  for i, tensor in ipairs(all) do
    if not wanted or wanted(tensor) then
      local storage, offset, size = tensor:storageId(), tensor:storageOffset(), tree.extent(tensor)
      extents_at[storage] = extents_at[storage] or {}
      if extents_at[storage][offset] ~= size then
        extents_at[storage][offset] = size
        tensors[#tensors + 1], names[#names + 1] = tensor, all_names[i]
      end
    end
  end
  return tensors, names
end

--- Plain tables with the same keys, and what `convert` returns for each tensor.
---@param root table|gpu.Tensor
---@param convert fun(tensor: gpu.Tensor, name: string): any
---@return any
function tree.map(root, convert)
  if type(root) ~= "table" then return convert(root, "") end
  local copies = {}
  tree.walk(root, function(value, name, parent, key)
    if type(value) == "table" then copies[value] = {} end
    if parent and key then copies[parent][key] = copies[value] or convert(value, name) end
  end)
  return copies[root]
end

return tree
