-- Random shapes of products, in families. They come from math.random, which the caller seeds.
local gpu = require "gpu"

local shapes = {}

---@class ShapeFamily
---@field name string
---@field ranges integer[][] the least and the most of m, n, k, and of the batch if there is one
---@field target number for float32

---@type ShapeFamily[]
shapes.families = {
  { name = "small", target = 2.5, ranges = { { 16, 400 }, { 16, 400 }, { 16, 400 } } },
  { name = "medium", target = 2, ranges = { { 400, 2000 }, { 400, 2000 }, { 400, 2000 } } },
  { name = "large", target = 4, ranges = { { 2000, 8000 }, { 2000, 8000 }, { 2000, 8000 } } },
  { name = "few rows", target = 1.7, ranges = { { 1, 256 }, { 700, 12000 }, { 700, 8000 } } },
  { name = "long k", target = 2, ranges = { { 64, 1000 }, { 64, 1000 }, { 8000, 60000 } } },
  { name = "short k", target = 1.5, ranges = { { 2000, 20000 }, { 500, 4000 }, { 16, 128 } } },
  {
    name = "batched",
    target = 1.6,
    ranges = { { 64, 1024 }, { 64, 1024 }, { 32, 256 }, { 8, 200 } },
  },
}

---@class Shape
---@field [integer] integer m, n, k, and the size of the batch if there is one
---@field a_transposed? boolean
---@field b_transposed? boolean

---Sizes are log-uniform. Half of the shapes have multiples of 8; 40% of operands are transposed.
---@param family ShapeFamily
---@return Shape
function shapes.draw(family)
  local shape = { a_transposed = math.random() < 0.4, b_transposed = math.random() < 0.4 }
  local multiple = math.random() < 0.5 and 8 or 1
  for i, range in ipairs(family.ranges) do
    local size = range[1] * (range[2] / range[1]) ^ math.random()
    shape[i] = math.floor(size + 0.5)
    if i < 4 then shape[i] = math.ceil(shape[i] / multiple) * multiple end
  end
  return shape
end

---@param shape Shape
---@param dtype string
---@return gpu.Tensor a, gpu.Tensor b of normal numbers
function shapes.operands(shape, dtype)
  local function operand(rows, columns, transposed)
    local sizes = transposed and { columns, rows } or { rows, columns }
    if shape[4] then table.insert(sizes, 1, shape[4]) end
    local t = gpu.randn(sizes):to(dtype)
    return transposed and t:transpose(#sizes - 1, #sizes) or t
  end
  return operand(shape[1], shape[3], shape.a_transposed),
    operand(shape[3], shape[2], shape.b_transposed)
end

return shapes
