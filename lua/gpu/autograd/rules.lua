-- The gradient of every native operation.
--
-- A rule has two entries for each operand in turn: what to save, and the formula. The letters are
--   a b c  the operands' values     A B C  their sizes, in the same places
--   y      the result               i      the indices that came with it, in b's place
-- A formula gets the result's gradient g, then a, b, c, y and the settings from the binding. It
-- returns what `tape.operation`'s backward would. With `false` for a formula the gradient is zero.
local gpu = require "gpu"

local conform = require("gpu.native").internal.conform
local div, mul, where = gpu.div, gpu.mul, gpu.where
local unpack = table.unpack or unpack

local FLAT = { false, false }

local function same(g) return g end

local function scaled(g, factor) return factor == 1 and g or mul(g, factor) end

local function is_number(value) return type(value) == "number" end

------------------------------------------------------------------------------- elementwise

--- The share of the gradient that goes to `a` in cmax or cmin. Two tensors split it where they tie.
local function chosen(strictly, loosely)
  local function share(g, a, b)
    if is_number(b) then return where(loosely(a, b), g, 0) end
    return where(strictly(a, b), g, where(loosely(a, b), g / 2, 0))
  end
  return { "ab", share, "ab", function(g, a, b) return share(g, b, a) end }
end

local function power_base(g, a, b)
  if not is_number(b) then return mul(g, gpu.pow(a, b - 1):mul(b):maskedFill(b:eq(0), 0)) end
  if b == 0 or b == 1 then return b == 1 and g end
  return (b == 2 and mul(a, g) or gpu.pow(a, b - 1):mul(g)):mul(b)
end

local function power_exponent(g, a, _, _, y)
  if a == 0 then return nil end
  local slope = mul(y, gpu.log(a))
  return (is_number(a) and slope or slope:maskedFill(a:eq(0), 0)):mul(g)
end

local function modulus_divisor(g, a, b, _, y) return (y - a):div(b):round():mul(g) end

--- An operand that stands for a number, as it was given.
local function unexpanded(b) return is_number(b) and b or b.new(b, b:storageOffset(), { 1 }) end

local function clamped_above(a, b, c) return a:gt(c):mul(a:ge(b)) end

local function one_less_square(a) return (1 - a):mul(1 + a) end

local function squares(a, b) return mul(a, a):add(is_number(b) and b * b or mul(b, b)) end

-- stylua: ignore
local rules = {
  add = { "", same, "", function(g, _, _, _, _, s) return scaled(g, s) end },
  csub = { "", same, "", function(g, _, _, _, _, s) return scaled(g, -s) end },
  mul = { "b", function(g, _, b) return mul(g, b) end, "a", function(g, a) return mul(g, a) end },
  div = {
    "b", function(g, _, b) return div(g, b) end,
    "by", function(g, _, b, _, y) return div(y, b):mul(g):neg() end,
  },
  addcmul = {
    "", same,
    "c", function(g, _, _, c, _, s) return scaled(mul(g, c), s) end,
    "b", function(g, _, b, _, _, s) return scaled(mul(g, b), s) end,
  },
  addcdiv = {
    "", same,
    "c", function(g, _, _, c, _, s) return scaled(div(g, c), s) end,
    "bc", function(g, _, b, c, _, s) return div(b, c):div(c):mul(g):mul(-s) end,
  },
  lerp = {
    "c", function(g, _, _, c) return mul(g, 1 - c) end,
    "c", function(g, _, _, c) return mul(g, c) end,
    "ab", function(g, a, b) return (b - a):mul(g) end,
  },
  pow = { "ab", power_base, "ay", power_exponent },
  fmod = { "", same, "aby", modulus_divisor },
  remainder = { "", same, "aby", modulus_divisor },
  atan2 = {
    "ab", function(g, a, b) return mul(g, b):div(squares(a, b)) end,
    "ab", function(g, a, b) return mul(g, a):div(squares(a, b)):neg() end,
  },
  lshift = {
    "b", function(g, _, b) return gpu.lshift(g, b) end,
    "y", function(g, _, _, _, y) return mul(g, y):mul(math.log(2)) end,
  },
  rshift = {
    "b", function(g, _, b) return gpu.rshift(g, b) end,
    "y", function(g, _, _, _, y) return mul(g, y):mul(-math.log(2)) end,
  },
  cmax = chosen(gpu.gt, gpu.ge),
  cmin = chosen(gpu.lt, gpu.le),
  clamp = {
    "abc", function(g, a, b, c) return where(a:ge(b):mul(a:le(c)), g, 0) end,
    "ab", function(g, a, b) return where(a:lt(b), g, 0) end,
    "abc", function(g, a, b, c) return where(clamped_above(a, b, c), g, 0) end,
  },
  where = {
    false, false,
    "a", function(g, a) return where(a, g, 0) end,
    "a", function(g, a) return where(a, 0, g) end,
    mask = 1,
  },
  maskedFill = {
    "b", function(g, _, b) return where(b, 0, g) end,
    false, false,
    "b", function(g, _, b) return where(b, g, 0) end,
    mask = 2,
  },
  sigmoidGradient = {
    "b", function(g, _, b) return gpu.sigmoidGradient(g, b) end,
    "ab", function(g, a, b) return mul(b, -2):add(1):mul(a):mul(g) end,
  },
  tanhGradient = {
    "b", function(g, _, b) return gpu.tanhGradient(g, b) end,
    "ab", function(g, a, b) return mul(b, -2):mul(a):mul(g) end,
  },
  neg = { "", function(g) return -g end },
  frac = { "", same },
  abs = { "a", function(g, a) return gpu.sign(a):mul(g) end },
  relu = { "y", function(g, _, _, _, y) return gpu.reluGradient(g, y) end },
  cinv = { "y", function(g, _, _, _, y) return mul(g, y):mul(y):neg() end },
  sqrt = { "y", function(g, _, _, _, y) return div(g, y):mul(0.5) end },
  rsqrt = { "y", function(g, _, _, _, y) return gpu.pow(y, 3):mul(g):mul(-0.5) end },
  exp = { "y", function(g, _, _, _, y) return mul(g, y) end },
  expm1 = { "a", function(g, a) return gpu.exp(a):mul(g) end },
  log = { "a", function(g, a) return div(g, a) end },
  log1p = { "a", function(g, a) return div(g, a + 1) end },
  sigmoid = { "y", function(g, _, _, _, y) return gpu.sigmoidGradient(g, y) end },
  tanh = { "y", function(g, _, _, _, y) return gpu.tanhGradient(g, y) end },
  erf = { "a", function(g, a) return mul(a, a):neg():exp():mul(g):mul(2 / math.sqrt(math.pi)) end },
  sin = { "a", function(g, a) return gpu.cos(a):mul(g) end },
  cos = { "a", function(g, a) return gpu.sin(a):mul(g):neg() end },
  tan = { "y", function(g, _, _, _, y) return mul(y, y):add(1):mul(g) end },
  asin = { "a", function(g, a) return one_less_square(a):rsqrt():mul(g) end },
  acos = { "a", function(g, a) return one_less_square(a):rsqrt():mul(g):neg() end },
  atan = { "a", function(g, a) return div(g, squares(a, 1)) end },
  sinh = { "a", function(g, a) return gpu.cosh(a):mul(g) end },
  cosh = { "a", function(g, a) return gpu.sinh(a):mul(g) end },
  gelu = { "a", function(g, a) return gpu.geluGradient(g, a) end },
  geluTanh = { "a", function(g, a) return gpu.geluTanhGradient(g, a) end },
  silu = { "a", function(g, a) return gpu.siluGradient(g, a) end },
  softplus = { "a", function(g, a) return gpu.softplusGradient(g, a) end },
  leakyRelu = {
    "ab", function(g, a, b) return gpu.leakyReluGradient(g, a, unexpanded(b)) end,
    "a", function(g, a) return gpu.cmin(a, 0):mul(g) end,
  },
  sign = FLAT, floor = FLAT, ceil = FLAT, round = FLAT, trunc = FLAT, fill = {},
}

for _, rule in pairs(rules) do
  rule.elementwise = true
end

-- Also every conversion: adding a gradient converts it back.
rules.copy = { "", same }

---------------------------------------------------------------------------------- products

local TRANSPOSED_A, TRANSPOSED_B = { false, true, false, true }, { false, false, true, true }

local function flipped(matrices) return matrices:transpose(-1, -2) end

local function rows_of(tensor) return tensor:contiguous():view(-1, tensor:size(-1)) end

--- alpha·a·b, laid out as the operand is whose gradient it is, which then needs no copy.
local function product(a, b, transposed, alpha, precision)
  local options = (alpha ~= 1 or precision ~= 0)
      and { alpha = alpha, precision = precision == 0 and "full" or "tf32" }
    or nil
  if not transposed then return gpu.matmul(a, b, options) end
  return flipped(gpu.matmul(flipped(b), flipped(a), options))
end

--- Puts back the dimensions that a product with a vector leaves out.
local function as_matrices(g, rank_a, rank_b)
  if rank_b == 1 then return g:unsqueeze(-1) end
  return rank_a == 1 and g:unsqueeze(-2) or g
end

--- Gives a float32 gradient and a 16-bit factor one dtype. Only bfloat16 has the gradient's range.
local function alike(g, factor)
  local dtype = factor:dtype()
  if dtype == g:dtype() then return g, factor end
  if dtype == "bfloat16" then return g:to(dtype), factor end
  return g, factor:to(g:dtype())
end

local function left_factor(g, _, b, _, _, alpha, _, precision, rank_a, rank_b, layout)
  g, b = alike(g, b)
  b = rank_b == 1 and b:unsqueeze(1) or flipped(b)
  return product(as_matrices(g, rank_a, rank_b), b, TRANSPOSED_A[layout + 1], alpha, precision)
end

local function right_factor(g, a, _, _, _, alpha, _, precision, rank_a, rank_b, layout)
  g, a = alike(g, a)
  g = as_matrices(g, rank_a, rank_b)
  if rank_a == 1 then a = a:unsqueeze(1) end
  -- One product sums over a batch that shares b.
  if rank_a > 2 and rank_b <= 2 then
    a, g = rows_of(a), rows_of(g)
  end
  return product(flipped(a), g, TRANSPOSED_B[layout + 1], alpha, precision):transpose(
    -1,
    rank_b == 1 and -2 or -1
  )
end

local function addend(g, _, _, _, _, _, beta) return scaled(g, beta) end

rules.matmul = { "b", left_factor, "a", right_factor, "", addend }

-- stylua: ignore
rules.ger = {
  "b", function(g, _, b, _, _, alpha) return product(g, b, false, alpha, 0) end,
  "a", function(g, a, _, _, _, alpha) return product(a, g, false, alpha, 0) end,
  "", addend,
}

local function cross(a, b, dimension) return gpu.cross(a, b, dimension > 0 and dimension or nil) end

-- stylua: ignore
rules.cross = {
  "b", function(g, _, b, _, _, dimension) return cross(b, g, dimension) end,
  "a", function(g, a, _, _, _, dimension) return cross(g, a, dimension) end,
}
rules.tril = { "", function(g, _, _, _, _, diagonal) return gpu.tril(g, diagonal) end }
rules.triu = { "", function(g, _, _, _, _, diagonal) return gpu.triu(g, diagonal) end }

-------------------------------------------------------------------------------- reductions

--- The dimensions of `a` over which a result with g's sizes was reduced.
local function reduced(g, a)
  local dimensions = {}
  for d = 1, a:dim() do
    if g:dim() < a:dim() or g:size(d) == 1 then dimensions[#dimensions + 1] = d end
  end
  return dimensions
end

--- Splits g evenly among the elements that tie for the extreme.
local function among_ties(g, ties)
  return where(ties, g, 0):div(
    gpu.sum(ties, reduced(g, ties)):to(g:elementSize() == 8 and "float64" or "float32")
  )
end

--- The product of the other elements, also where some are 0 or infinite, and where that of all
--- leaves the range of a float64.
local function product_of_others(g, a)
  local dimensions, x = reduced(g, a), a:double()
  local function among_others(marks) return gpu.sum(marks, dimensions):gt(marks:long()) end
  local is_zero, is_infinite = x:eq(0), x:isinf()
  local factors = where(is_zero, 1, where(is_infinite, gpu.sign(x), x))
  local whole, logs = gpu.prod(factors, dimensions), gpu.abs(factors):log()
  local signs = gpu.sign(factors)
  local sizes = (gpu.sum(logs, dimensions) - logs):exp()
  local has_infinite = among_others(is_infinite)
  local by_logs = sizes:maskedFill(has_infinite, math.huge):mul(signs):mul(signs:prod(dimensions))
  local is_normal = gpu.abs(whole):gt(1e-300):mul(whole:isfinite())
  local others = where(has_infinite:lt(is_normal), div(whole, factors), by_logs)
  return where(among_others(is_zero), 0, others):mul(g:double())
end

local function deviations(g, a) return a - gpu.mean(a, reduced(g, a)) end

local function norm(g, a, y, power)
  if power == 0 then return nil end
  if power == 1 then return gpu.sign(a):mul(g) end
  if math.abs(power) == math.huge then return among_ties(g, gpu.abs(a):eq(y)):mul(gpu.sign(a)) end
  local ratios = div(a, y):maskedFill(y:eq(0):expandAs(a), 0)
  if power == 2 then return ratios:mul(g) end
  return gpu.abs(ratios):pow(power - 1):mul(gpu.sign(a)):maskedFill(ratios:eq(0), 0):mul(g)
end

local function renorm(g, a, _, _, _, dimension, power, limit)
  local across = {}
  for d = 1, a:dim() do
    if d ~= dimension then across[#across + 1] = d end
  end
  local norms = gpu.norm(a, power, across)
  local shrunk, padded = norms:gt(limit), norms + 1e-7
  local factors = where(shrunk, limit / padded, 1)
  local of_norms = where(shrunk, mul(g, a):sum(across):mul(factors):div(padded), 0)
  return mul(g, factors):csub(norm(of_norms, a, norms, power))
end

local function sums_from_end(x, dimension)
  return x:flip(dimension):cumsum(dimension):flip(dimension)
end

--- A product in which 0 outweighs an overflow.
local function absorbing(a, b) return mul(a, b):maskedFill(a:eq(0):cmax(b:eq(0)), 0) end

--- The product before each element times s[i] = g[i] + a[i + 1]·s[i + 1], which is found by
--- doubling the reach of each term. Nothing is divided, so zeros and underflow need no care.
local function running_product(g, a, _, _, _, dimension)
  local length, x = a:size(dimension), a:double()
  if length == 1 then return g end
  local function part(tensor, first, count) return tensor:narrow(dimension, first, count) end
  local sums, links, reach = g:double():clone(), part(x, 2, length - 1), 1
  while true do
    local count = length - reach
    part(sums, 1, count):add(absorbing(links, part(sums, 1 + reach, count)))
    if count <= reach then break end
    links = absorbing(part(links, 1, count - reach), part(links, 1 + reach, count - reach))
    reach = 2 * reach
  end
  local later = part(sums, 2, length - 1)
  later:copy(absorbing(later, part(x, 1, length - 1):cumprod(dimension)))
  return sums
end

rules.sum = { "", same }
rules.mean = { "", function(g, _, _, _, _, count) return g / count end }
rules.prod = { "a", product_of_others }
rules.extreme = { "ay", function(g, a, _, _, y) return among_ties(g, a:eq(y)) end }
rules.var = {
  "a",
  function(g, a, _, _, _, count, biased)
    return deviations(g, a):mul(g):mul(2 / (count - 1 + biased))
  end,
}
rules.std = {
  "ay",
  function(g, a, _, _, y, count, biased)
    return deviations(g, a):mul(div(g, y):maskedFill(y:eq(0), 0):div(count - 1 + biased))
  end,
}
rules.norm = { "ay", function(g, a, _, _, y, _, _, power) return norm(g, a, y, power) end }
rules.logSumExp = {
  "ay",
  function(g, a, _, _, y)
    local weights = (a - y):exp() -- which sum to 1, but for the rounding of y
    return weights:mul(div(g, weights:sum(reduced(g, a))))
  end,
}
rules.renorm = { "a", renorm }
rules.cumsum = { "", function(g, _, _, _, _, dimension) return sums_from_end(g, dimension) end }
rules.cumprod = { "a", running_product }
rules.softmax = {
  "y",
  function(g, _, _, _, y, dimension)
    local weighted = mul(g, y)
    return weighted:addcmul(-1, y, weighted:sum(dimension))
  end,
}
rules.logSoftmax = {
  "y",
  function(g, _, _, _, y, dimension) return gpu.addcmul(g, -1, gpu.exp(y), g:sum(dimension)) end,
}

--------------------------------------------------------------------------------- arranging

---@param set integer with bit d - 1 for dimension d
local function flip(g, _, _, _, _, set)
  local dimensions = {}
  for d = 1, g:dim() do
    if set % 2 ^ d >= 2 ^ (d - 1) then dimensions[#dimensions + 1] = d end
  end
  return g:flip(dimensions)
end

--- Adds a margin's gradient to the elements that it repeats, next to the edge or at it.
local function fold_margin(inner, margin, d, mode, is_after)
  local width, size = margin:size(d), inner:size(d)
  if width == 0 then return end
  if mode == "reflect" then
    inner:narrow(d, is_after and size - width or 2, width):add(margin:flip(d))
  else
    inner:narrow(d, is_after and size or 1, 1):add(margin:sum(d))
  end
end

local function padded_source(g, sizes, mode, before)
  for d, size in ipairs(sizes) do
    local inner, after = g:narrow(d, before[d] + 1, size), g:size(d) - before[d] - size
    if type(mode) == "string" and size < g:size(d) then
      inner = inner:clone()
      fold_margin(inner, g:narrow(d, 1, before[d]), d, mode, false)
      fold_margin(inner, g:narrow(d, before[d] + size + 1, after), d, mode, true)
    end
    g = inner
  end
  return g
end

local function padding_value(g, sizes, _, before)
  local margins = g:clone()
  padded_source(margins, sizes, nil, before):zero()
  return margins:view(-1):sum(1)
end

rules.flip = { "", flip }
rules.pad = { "A", padded_source, "A", padding_value }

---------------------------------------------------------------------------------- indexing

--- The gradient of what was read at the indices is added back there.
local function added_back(method)
  return function(g, _, indices, _, _, dimension)
    return function(sum) sum[method](sum, dimension, indices, g:typeAs(sum)) end
  end
end

--- The gradient of what was overwritten is zero.
local function without(method)
  return function(g, _, indices, _, _, dimension)
    local cleared = g:clone()
    return cleared[method](cleared, dimension, indices, 0)
  end
end

local function int64(g) return { dtype = "int64", device = g:device() } end

local function ones_but(rank, dimension, size)
  local sizes = {}
  for d = 1, rank do
    sizes[d] = d == dimension and size or 1
  end
  return sizes
end

local function expands(sizes, tensor)
  local added = tensor:dim() - #sizes
  for d, size in ipairs(sizes) do
    if added < 0 or size ~= 1 and size ~= tensor:size(added + d) then return false end
  end
  return true
end

local function slices_first(tensor, dimension)
  for d = dimension, 2, -1 do
    tensor = tensor:transpose(d, d - 1)
  end
  return tensor
end

--- A source that does not expand to the slices has slices with as many elements.
local function to_slices(part, sizes, dimension)
  if expands(sizes, part) then return part end
  local source = part.new(unpack(sizes))
  slices_first(source, dimension):copy(slices_first(part, dimension):contiguous():view(-1))
  return source
end

--- Of equal indices, the last wins.
local function scattered_source(g, _, indices, _, _, dimension)
  local length = indices:size(dimension)
  local options = { dtype = length < 2 ^ 31 and "int32" or "int64", device = g:device() }
  local positions = gpu.range(1, length, options):view(ones_but(g:dim(), dimension, length))
  local winners = gpu.empty(g:size(), options):scatter(dimension, indices, positions)
  local lost = winners:gather(dimension, indices):ne(positions)
  return g:gather(dimension, indices):maskedFill(lost, 0)
end

local function copied_source(g, _, indices, sizes, _, dimension)
  local part, count = g:index(dimension, indices), indices:nElement()
  local flat, positions = indices:contiguous():view(count), gpu.range(1, count, int64(g))
  local lost = gpu.zeros(g:size(dimension), int64(g)):indexCopy(1, flat, positions):index(1, flat)
  local flat_sizes = g:size()
  flat_sizes[dimension] = count
  part:view(flat_sizes):maskedFill(lost:ne(positions):view(ones_but(g:dim(), dimension, count)), 0)
  return to_slices(part, sizes, dimension)
end

--- Without maskedSelect, which would wait for the GPU to know its size.
local function masked_source(g, _, mask)
  mask = conform(mask, g):ne(0)
  local positions = mask:view(-1):cumsum():cmax(1)
  return function(sum)
    local packed = g.new(sum:nElement()):zero()
    sum:add(packed:indexAdd(1, positions, where(mask, g, 0):view(-1)):typeAs(sum):viewAs(sum))
  end
end

rules.gather = { "b", added_back "scatterAdd" }
rules.index = { "b", added_back "indexAdd" }
-- Also topk, kthvalue, median, mode, and min and max along one dimension.
rules.sort = { "i", added_back "scatterAdd" }
rules.unique = {
  "ai",
  function(g, a, counts) -- to the first of equal elements
    local _, order = a:flatten():sort()
    local firsts = order:index(1, counts:cumsum():csub(counts):add(1))
    return g.new(a:nElement()):zero():indexCopy(1, firsts, g)
  end,
}
rules.scatter = { "b", without "scatter", false, false, "b", scattered_source }
rules.indexCopy = { "b", without "indexFill", false, false, "bC", copied_source }

-- stylua: ignore start
rules.scatterAdd = {
  "", same, false, false,
  "b", function(g, _, indices, _, _, dimension) return g:gather(dimension, indices) end,
}
rules.indexAdd = {
  "", same, false, false,
  "bC", function(g, _, indices, sizes, _, dimension)
    return to_slices(g:index(dimension, indices), sizes, dimension)
  end,
}
rules.maskedSelect = {
  "Ab", function(g, sizes, mask) return g.new(sizes):zero():maskedCopy(mask, g) end,
  false, false,
}
rules.maskedCopy = {
  "b", function(g, _, mask) return where(conform(mask, g), 0, g) end,
  false, false,
  "b", masked_source,
}
-- stylua: ignore end

return rules
