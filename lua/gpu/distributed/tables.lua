-- Lets group:allReduce and group:broadcast take tables of tensors, such as models and gradients.
local check = require "gpu.nn.check"
local gpu = require "gpu"
local tree = require "gpu.tree"

local Group, internal = require("gpu.native").types.Group, require("gpu.native").internal

-- Each collective has a fixed cost, so tensors travel together in buckets, at the price of two
-- copies. One that is large enough to hide that cost goes alone. There are several buckets where
-- the total allows, so that a graph can send the first while the backward pass goes on.
local FEWEST_BYTES, MOST_BYTES, ALONE_BYTES, BUCKETS = 2 ^ 20, 64 * 2 ^ 20, 16 * 2 ^ 20, 8

---@class gpu.Bucket
---@field [integer] gpu.Tensor of one dtype
---@field count integer of their elements
---@field last integer the position of its last tensor

--- A guess at the order in which a backward pass finishes gradients: lists of layers from their
--- ends, then the rest, such as embeddings. It goes by names alone, so all ranks agree on it.
---@param tensors gpu.Tensor[]
---@param names string[]
---@return gpu.Tensor[]
local function in_backward_order(tensors, names)
  local ordered = {}
  for _, listed in ipairs { true, false } do
    for i = #tensors, 1, -1 do
      local is_listed = ("." .. names[i] .. "."):find "%.%d+%." ~= nil
      if is_listed == listed then ordered[#ordered + 1] = tensors[i] end
    end
  end
  return ordered
end

---@param tensors gpu.Tensor[]
---@return gpu.Bucket[] # in the order in which they become full
local function fill_buckets(tensors)
  local buckets, open, total = {}, {}, 0
  for _, tensor in ipairs(tensors) do
    total = total + tensor:nElement() * tensor:elementSize()
  end
  local limit = math.max(FEWEST_BYTES, math.min(total / BUCKETS, MOST_BYTES))
  for i, tensor in ipairs(tensors) do
    local dtype, count, size = tensor:dtype(), tensor:nElement(), tensor:elementSize()
    local bucket, alone = open[dtype], count * size >= ALONE_BYTES
    if alone or not bucket or bucket.count * size >= limit then
      bucket = { count = 0 }
      buckets[#buckets + 1] = bucket
      if not alone then open[dtype] = bucket end
    end
    bucket[#bucket + 1], bucket.count, bucket.last = tensor, bucket.count + count, i
  end
  table.sort(buckets, function(a, b) return a.last < b.last end)
  return buckets
end

---@param bucket gpu.Bucket
---@param share fun(tensor: gpu.Tensor)
local function share_bucket(bucket, share)
  if #bucket == 1 then return share(bucket[1]) end
  local packed, members, parts, start = bucket[1].new(bucket.count), {}, {}, 1
  for i, tensor in ipairs(bucket) do
    members[i], parts[i] = tensor, packed:narrow(1, start, tensor:nElement()):viewAs(tensor)
    start = start + tensor:nElement()
  end
  gpu.copyEach(parts, members)
  share(packed)
  gpu.copyEach(members, parts)
  packed:free()
end

--- A number there would stay as it is on each rank, and look like a result.
---@param root table
local function refuse_numbers(root)
  for key, value in pairs(getmetatable(root) and {} or root) do
    if type(value) == "number" then
      check.fail(
        "only the tensors of a table are combined, but %s is a number. "
          .. "Pass it alone, or for a model pass nn.state(model)",
        check.value(key)
      )
    end
  end
end

local function has_elements(tensor) return tensor:nElement() > 0 end

for _, name in ipairs { "allReduce", "broadcast" } do
  local native = Group[name]
  Group[name] = check.titled("group:" .. name, function(group, value, setting, ...)
    if type(value) ~= "table" then return native(group, value, setting, ...) end
    if name == "allReduce" then refuse_numbers(value) end
    local tensors, names = tree.distinct(value, has_elements)
    if #tensors == 0 then
      check.expected(value, "argument 1", "a tensor, a number or a table that holds tensors")
    end
    for i, tensor in ipairs(tensors) do
      if internal.tracks(tensor) then check.outside_grad() end
      if group.size > 1 and tensor:device() ~= tensors[1]:device() then
        check.fail(
          "%s and %s are on different devices",
          check.value(names[1]),
          check.value(names[i])
        )
      end
    end
    -- A group of one changes nothing, but must refuse what a larger one would.
    for _, bucket in
      ipairs(
        group.size > 1 and fill_buckets(in_backward_order(tensors, names)) or { { tensors[1] } }
      )
    do
      share_bucket(bucket, function(tensor) native(group, tensor, setting) end)
    end
    return value
  end)
end
