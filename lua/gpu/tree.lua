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

---@param branch table
---@return table
local function shallow_copy(branch)
  local copy = {}
  for key, value in next, branch do
    copy[key] = value
  end
  return copy
end

--- A table's own fields, and those that it inherits through `__index` tables.
---@param branch table
---@return table fields the table itself if it inherits no tensor or table
---@return table? last of the chain, if its `__index` is a function
function tree.fields(branch)
  local fields, last = branch, branch
  for _ = 1, MOST_DEPTH do
    local metatable = debug.getmetatable(last)
    local parent = metatable and rawget(metatable, "__index")
    if type(parent) ~= "table" then return fields, type(parent) == "function" and last or nil end
    for key, value in next, parent do
      local may_lead = type(value) == "table" or type(value) == "userdata"
      if may_lead and rawget(fields, key) == nil and not tostring(key):find "^__" then
        if fields == branch then fields = shallow_copy(branch) end
        fields[key] = value
      end
    end
    last = parent
  end
  return fields
end

--- Whether it has or inherits a boolean field `training`.
---@param branch table
---@return boolean
function tree.has_mode(branch)
  for _ = 1, MOST_DEPTH do
    local mode, metatable = rawget(branch, "training"), debug.getmetatable(branch)
    branch = metatable and rawget(metatable, "__index")
    if mode ~= nil or type(branch) ~= "table" then return type(mode) == "boolean" end
  end
  return false
end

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

local function check_depth(depth)
  if depth > MOST_DEPTH then error(("tables nest more than %d deep"):format(MOST_DEPTH), 0) end
end

---@alias gpu.Visitor fun(value: any, name: string, parent?: table, key?: string|number)

---@param visit gpu.Visitor
local function descend(branch, prefix, visit, ancestors, depth)
  check_depth(depth)
  ancestors[branch] = true
  local fields = tree.fields(branch)
  for _, key in ipairs(sorted_keys(fields)) do
    local value = rawget(fields, key)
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
---@param wanted? fun(tensor: gpu.Tensor): boolean
---@return gpu.Tensor[] tensors, string[] names
function tree.leaves(root, wanted)
  local tensors, names, count = {}, {}, 0
  tree.walk(root, function(value, name)
    if type(value) == "table" or wanted and not wanted(value) then return end
    count = count + 1
    tensors[count], names[count] = value, name
  end)
  return tensors, names
end

--- Tells apart views that start at one element, such as a matrix's first row and first column.
---@param tensor gpu.Tensor
---@return integer|string
local function extent(tensor)
  local count, span = tensor:nElement(), 1
  if tensor:isContiguous() then return count end
  for d, size in ipairs(tensor:size()) do
    span = span + (size - 1) * tensor:stride(d)
  end
  return span == count and count or ("%d in %d"):format(count, span)
end

--- Whether it views a whole range of its storage, in whatever order.
---@param tensor gpu.Tensor
---@return boolean
function tree.is_dense(tensor) return extent(tensor) == tensor:nElement() end

local function earlier(first_of, tensor, storage)
  local elements = ("%.0f %.0f %s"):format(storage, tensor:storageOffset(), extent(tensor))
  local first = first_of[elements]
  first_of[elements] = first or tensor
  return first
end

--- Finds the tensors that view the same elements as an earlier one, as tied weights do.
---@param tensors gpu.Tensor[]
---@return table<integer, gpu.Tensor> # by position, that earlier one
function tree.twins(tensors)
  local twins, first_in, first_of = {}, {}, {}
  for i, tensor in ipairs(tensors) do
    local storage = tensor:storageId()
    if first_in[storage] then
      earlier(first_of, first_in[storage], storage)
      twins[i] = earlier(first_of, tensor, storage)
    else
      first_in[storage] = tensor
    end
  end
  return twins
end

--- The leaves, without twins.
---@param root table|gpu.Tensor
---@param wanted? fun(tensor: gpu.Tensor): boolean
---@return gpu.Tensor[] tensors, string[] names
function tree.distinct(root, wanted)
  local all, all_names = tree.leaves(root, wanted)
  local tensors, names, twins = {}, {}, tree.twins(all)
  for i, tensor in ipairs(all) do
    if not twins[i] then
      tensors[#tensors + 1], names[#names + 1] = tensor, all_names[i]
    end
  end
  return tensors, names
end

local function map(value, convert, results, depth, on_function)
  if results[value] ~= nil then return results[value] end
  results[value] = false -- a link back to a table on the path is passed over
  if type(value) == "table" then
    check_depth(depth)
    local fields, last = tree.fields(value)
    if last and on_function then on_function(last) end
    local copy
    for key, field in next, fields do
      local kind = type(field)
      local result = (kind == "table" or kind == "userdata")
        and map(field, convert, results, depth + 1, on_function)
      if result then
        copy = copy or {}
        copy[key] = result
      end
    end
    results[value] = copy or false
  elseif is_tensor(value) then
    results[value] = convert(value) or false
  end
  return results[value]
end

--- Plain tables with the same keys, and what `convert` returns for each tensor, in no fixed order.
--- Those for which it returns nothing are left out, and so are tables that stay empty.
---@param root table|gpu.Tensor
---@param convert fun(tensor: gpu.Tensor): any is called once for each
---@param on_function? fun(branch: table) is told of each table whose `__index` is a function
---@return any
function tree.map(root, convert, on_function)
  local results = {}
  return map(root, convert, results, 1, on_function) or nil
end

return tree
