-- Draws the sizes, dtypes and layouts of a case's operands, and makes our side's tensors.
local gpu = require "gpu"
local new_random = require "spec.support.random"

--- A tensor's sizes, and what a case insists on.
---@class bench.Operand
---@field [integer] integer
---@field values? string a key of RANGES, or "indices", "words" or "padded", up to `highest`
---@field highest? integer
---@field dtype? gpu.Dtype
---@field layout? string
---@field broadcasts? boolean it may be drawn as one row or one column
---@field written? boolean it has memory of its own

--- One timing: a case with everything drawn. The peer gets it as JSON.
---@class bench.Row
---@field tensors table<string, table>
---@field numbers table<string, number>
---@field label string

local operands = {}

-- Uniform between the first two numbers for floats, and the last two for integers.
local RANGES = {
  any = { -3, 3, 0, 100 },
  positive = { 0.1, 4, 1, 7 },
  unit = { -1, 1, 0, 1 },
  ["near one"] = { 0.999, 1.001, 1, 1 },
  mask = { 0, 0, 0, 1 },
  ones = { 0, 0, 1, 1 },
  zeros = { 0, 0, 0, 0 },
}
local BOOLEAN = { mask = true, ones = true, zeros = true }
local LAYOUTS = { "contiguous", "transposed", "narrowed", "offset", "every other" }

-- The first is the dtype of the "small" and "large" rows. NumPy has no bfloat16.
local DTYPES = {
  wide = { "float32", "float64" },
  floats = { "float32", "float64", "float16", "bfloat16" },
  integers = { "int32", "int64", "uint8" },
  all = { "float32", "float64", "float16", "int64", "int32", "uint8", "bfloat16" },
}

-- The base 2 logarithms between which the number of elements lies.
local SMALL, LARGE = { 6, 12 }, { gpu = { 23, 24.5 }, cpu = { 19, 21 } }

---@return integer[] strides, integer offset
local function lay_out(sizes, layout, random)
  local rank, strides = #sizes, {}
  local order = {}
  for d = 1, rank do
    order[d] = rank + 1 - d
  end
  if layout == "transposed" and rank > 1 then
    order[1], order[2] = order[2], order[1]
  end
  local stride = layout == "every other" and 2 or 1
  for i, d in ipairs(order) do
    strides[d] = stride
    stride = stride * sizes[d] + (i == 1 and layout == "narrowed" and random(1, 9) or 0)
  end
  return strides, (layout == "offset" or layout == "narrowed") and 2 * random(0, 3) + 1 or 0
end

---@param operand bench.Operand
local function describe(operand, dtype, varies, random)
  local sizes, values = { (table.unpack or unpack)(operand) }, operand.values or "any"
  if varies and operand.broadcasts and random() < 0.5 then sizes[random(1, 2)] = 1 end
  local layout = operand.layout or varies and LAYOUTS[random(1, #LAYOUTS)] or "contiguous"
  local strides, offset = lay_out(sizes, layout, random)
  local span = offset + 1
  for d, size in ipairs(sizes) do
    span = span + (size - 1) * strides[d]
  end
  dtype = operand.dtype or operand.highest and "int64" or BOOLEAN[values] and "uint8" or dtype
  local range, first = RANGES[values] or { 0, 0, 1, operand.highest }, dtype:find "float" and 1 or 3
  return {
    sizes = sizes,
    strides = strides,
    offset = offset,
    span = span,
    layout = layout,
    dtype = dtype,
    values = values,
    low = range[first],
    high = range[first + 1],
    boolean = BOOLEAN[values],
    indices = operand.highest ~= nil,
    written = operand.written,
  }
end

local function label(row)
  local parts = {}
  for name, tensor in pairs(row.tensors) do
    local layout = tensor.layout == "contiguous" and "" or " " .. tensor.layout
    local shape = table.concat(tensor.sizes, "×")
    parts[#parts + 1] = ("%s %s %s%s"):format(name, shape, tensor.dtype, layout)
  end
  for name, number in pairs(row.numbers) do
    parts[#parts + 1] = name .. " " .. number
  end
  table.sort(parts)
  return table.concat(parts, ", ")
end

--- What is drawn depends on the seed and the case, and not on which other cases run.
---@param case bench.Case
---@param kind string "small", "large", "drawn" or "view"
---@param seed integer
---@param device "cpu"|"gpu"
---@return bench.Row
function operands.draw(case, kind, seed, device)
  for character in (case[1] .. kind .. (case.title or "")):gmatch "." do
    seed = (seed * 131 + character:byte()) % 1000003
  end
  local random = new_random(seed)
  local function between(low, high) return math.floor(2 ^ (low + random() * (high - low))) end

  local varies, large = kind == "drawn", kind == "drawn" or kind == "large"
  local bounds = large and LARGE[device] or SMALL
  local count = between(bounds[1], bounds[2])
  local n = varies and between(3, 16) or large and between(8, 13) or between(2, 6)
  local dtypes = DTYPES[case.dtypes or "floats"]
  local choices = #dtypes - (device == "cpu" and dtypes[#dtypes] == "bfloat16" and 1 or 0)
  local dtype = dtypes[varies and random(1, choices) or 1]

  local given, names = case.operands(math.max(math.floor(count / n), 4), n), {}
  local text = case[1]
    .. " "
    .. case[2]
    .. " "
    .. tostring(case[3])
    .. " "
    .. (case.setup or { "" })[1]
  for name in pairs(given) do
    if text:find("%f[%w]" .. name .. "%f[%W]") then names[#names + 1] = name end
  end
  table.sort(names)
  local row = { tensors = {}, numbers = {} }
  for _, name in ipairs(names) do
    if type(given[name]) == "number" then
      row.numbers[name] = given[name]
    else
      row.tensors[name] = describe(given[name], dtype, varies, random)
    end
  end
  row.label = label(row)
  return row
end

local function generate(tensor, count)
  local options = { dtype = tensor.dtype }
  if tensor.values == "words" then -- Zipf's law
    return gpu.empty(count):uniform(0, math.log(tensor.high)):exp():long()
  end
  local data = gpu.empty(count, options)
  if tensor.dtype:find "float" then return data:uniform(tensor.low, tensor.high) end
  data:random(tensor.low, tensor.high)
  return tensor.values == "padded" and data:maskedFill(gpu.rand(count):lt(0.2), 1) or data
end

-- Drawing the values anew for each row would take longer than the timings.
local pools = {}

local function storage_for(name, tensor)
  if tensor.indices then return generate(tensor, tensor.span) end
  local key = table.concat({ tostring(gpu.current()), name, tensor.values, tensor.dtype }, " ")
  if not pools[key] or pools[key]:nElement() < tensor.span then
    pools[key] = generate(tensor, math.ceil(tensor.span * 1.3))
  end
  return tensor.written and pools[key]:narrow(1, 1, tensor.span):clone() or pools[key]
end

--- Our call of a case, as a function, over new tensors on the selected device.
---@param case bench.Case
---@param row bench.Row
---@return function
function operands.bind(case, row)
  local names, values = { "gpu" }, { gpu }
  for name, number in pairs(row.numbers) do
    names[#names + 1], values[#values + 1] = name, number
  end
  for name, tensor in pairs(row.tensors) do
    local storage = storage_for(name, tensor)
    names[#names + 1] = name
    values[#values + 1] = storage.new(storage, tensor.offset + 1, tensor.sizes, tensor.strides)
  end
  local source = ("local %s = ... %s return function() %s %s end"):format(
    table.concat(names, ", "),
    case.setup and case.setup[1] or "",
    case.statement and "" or "return",
    case[1]
  )
  return assert((loadstring or load)(source))((table.unpack or unpack)(values))
end

return operands
