-- flatten, flip and pad, and tensors of one value.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local fail, match, shape = common.fail, common.match, common.shape

local arranging = {}

function arranging.full(value, ...)
  if type(value) ~= "number" and not (gpu.isTensor(value) and value:nElement() == 1) then
    fail "the value comes first, and must be a number or a tensor of one element"
  end
  if gpu.isTensor((...)) then fail "the sizes must be numbers or a list of them, not a tensor" end
  return gpu.empty(...):fill(value)
end

--- Makes `zerosLike` or `onesLike`.
local function like(value)
  return function(...)
    local model, options = ...
    if select("#", ...) > 2 or type(options) ~= "table" then
      match("(tensor [, options])", "T", ...)
    end
    match("(tensor [, options])", "T", model)
    local placement = { dtype = model:dtype(), device = model:device() }
    for key, option in pairs(options or {}) do
      placement[key] = option
    end
    if model:dim() == 0 then return gpu.empty(placement) end
    return gpu.empty(model:size(), placement):fill(value)
  end
end

arranging.zerosLike, arranging.onesLike = like(0), like(1)

function arranging.flatten(...)
  local tensor, from, to = match("(tensor [, from [, to]])", "Tnn", ...)
  if tensor:dim() == 0 and not from then return tensor:view(0) end
  from, to = common.dimension(from or 1, tensor:dim()), common.dimension(to or -1, tensor:dim())
  if to < from then fail("the dimensions from %d to %d run backwards", from, to) end
  local sizes = {}
  for d, size in ipairs(tensor:size()) do
    if d > from and d <= to then
      sizes[from] = sizes[from] * size
    else
      sizes[#sizes + 1] = size
    end
  end
  local fits, view = pcall(tensor.view, tensor, sizes)
  return fits and view or tensor:reshape(sizes)
end

---@return gpu.Tensor
local function positions(tensor, first, last, step)
  return gpu.range(first, last, step, { dtype = "int64", device = tensor:device() })
end

function arranging.flip(...)
  local tensor, dimensions = match("(tensor, dimension or list of them)", "TD", ...)
  for _, d in ipairs(common.dimensions(dimensions, tensor:dim())) do
    tensor = tensor:index(d, positions(tensor, tensor:size(d), 1, -1))
  end
  return tensor
end

--- For each dimension that is padded, {before, after}.
local function read_margins(tensor, given)
  if type(given) ~= "table" then fail "the margins must be a table such as { [2] = { 1, 1 } }" end
  local margins = {}
  for key, margin in pairs(given) do
    local d = common.dimension(key, tensor:dim())
    if margins[d] then fail("dimension %d is given twice", d) end
    if type(margin) ~= "table" or #margin ~= 2 then
      fail("the margins of dimension %d must be { before, after }", d)
    end
    margins[d] =
      { common.integer(margin[1], "a margin", 0), common.integer(margin[2], "a margin", 0) }
  end
  return margins
end

local function pad_with_value(tensor, margins, value)
  local sizes, ranges = tensor:size(), {}
  for d, size in ipairs(sizes) do
    local margin = margins[d] or { 0, 0 }
    sizes[d], ranges[d] = size + margin[1] + margin[2], { margin[1] + 1, margin[1] + size }
  end
  local padded = tensor.new(sizes):fill(value)
  if tensor:nElement() > 0 then padded[ranges]:copy(tensor) end
  return padded
end

local function pad_from_itself(tensor, margins, mode)
  local padded = tensor
  for d, size in ipairs(tensor:size()) do
    local before, after = (table.unpack or unpack)(margins[d] or { 0, 0 })
    local widest = math.max(before, after)
    if widest > 0 and size <= (mode == "reflect" and widest or 0) then
      fail("dimension %d of a %s tensor is too short to %s %d", d, shape(tensor), mode, widest)
    end
    if widest > 0 then
      local from = positions(tensor, -before, size - 1 + after, 1)
      if mode == "reflect" then from:abs():csub(size - 1):abs():neg():add(size - 1) end
      padded = padded:index(d, from:clamp(0, size - 1):add(1))
    end
  end
  return padded == tensor and tensor:clone() or padded
end

function arranging.pad(tensor, given, value, ...)
  match("(tensor, margins [, value or mode])", "T", tensor, ...)
  local margins = read_margins(tensor, given)
  if value == "reflect" or value == "replicate" then
    return pad_from_itself(tensor, margins, value)
  end
  if type(value) == "string" then
    fail('the mode must be "reflect" or "replicate", not "%s"', value)
  end
  return pad_with_value(tensor, margins, value == nil and 0 or value)
end

return arranging
