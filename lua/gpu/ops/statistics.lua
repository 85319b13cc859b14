-- mode, histc and multinomial, built from sorts, running sums and scatters.
local common = require "gpu.ops.common"
local gpu = require("gpu.native").functions

local deliver, fail, match, shape = common.deliver, common.fail, common.match, common.shape

local statistics = {}

--- Refuses, before anything has changed, a result of the wrong dtype or device.
---@param result gpu.Tensor?
---@param dtype gpu.Dtype
---@param operand gpu.Tensor
local function check_result(result, dtype, operand)
  if result then gpu.empty(0, { dtype = dtype, device = operand:device() }).new(result) end
end

---@param sizes integer[]
---@param operand gpu.Tensor
local function int64_zeros(sizes, operand)
  return gpu.zeros(sizes, { dtype = "int64", device = operand:device() })
end

function statistics.mode(...)
  local values, indices, tensor, dimension =
    match("([values, indices,] tensor [, dimension])", "ttTn", ...)
  if indices and not values and indices:dtype() == tensor:dtype() then
    values, indices = indices, nil
  end
  check_result(values, tensor:dtype(), tensor)
  check_result(indices, "int64", tensor)
  dimension = common.dimension(dimension or -1, tensor:dim())
  local size = tensor:size(dimension)
  if size == 0 then fail("dimension %d has no elements", dimension) end

  -- Number the runs of equal elements, count each, and find where the longest ends.
  local sorted, origins = tensor:sort(dimension)
  local starts = int64_zeros(tensor:size(), tensor):fill(1)
  local earlier = sorted:narrow(dimension, 1, size - 1)
  -- NaNs come last, and make one run.
  local changes = sorted:narrow(dimension, 2, size - 1):ne(earlier):cmul(earlier:eq(earlier))
  starts:narrow(dimension, 2, size - 1):copy(changes)
  local runs = gpu.cumsum(starts, dimension)
  local lengths = starts:zero():scatterAdd(dimension, runs, starts.new(1):fill(1))
  local _, longest = lengths:max(dimension)
  local last = runs:cumsum(lengths, dimension):gather(dimension, longest)
  return deliver(values, sorted:gather(dimension, last)),
    deliver(indices, origins:gather(dimension, last))
end

--- The bin of each element, from 1, or one more than the last for those that are not counted.
---@param elements gpu.Tensor a vector
---@param bins integer
---@param from number
---@param to number if equal to `from`, the range is that of the finite elements
---@return gpu.Tensor
local function bins_of(elements, bins, from, to)
  local x = elements:double()
  local counted = gpu.abs(x):lt(math.huge)
  local lowest, highest
  if from == to then
    lowest, highest =
      gpu.where(counted, x, math.huge):min(1), gpu.where(counted, x, -math.huge):max(1)
  else
    lowest, highest = x.new(1):fill(from), x.new(1):fill(to)
    -- In its own dtype, an element that was set to a bound equals it.
    local compared = elements:dtype():find "float" and elements or x
    counted:cmul(compared:ge(from)):cmul(compared:le(to))
  end
  -- Dividing last keeps whole numbers exact. Halves, and a factor of at most 1, cannot overflow.
  local scale = 2 ^ math.ceil(math.log(bins) / math.log(2))
  local start, span = lowest / 2, highest / 2 - lowest / 2
  local nearest = (x / 2):csub(start):mul(bins / scale):cdiv(span):mul(scale):round()
  -- Equal elements span no range, and go in the middle.
  nearest:maskedFill(nearest:ne(nearest), math.floor(bins / 2)):clamp(0, bins)
  -- The nearest edge decides. As a float32, 0.7 is a little less, but still starts its bin.
  local edge = (nearest / scale):cmul(span):div(bins / scale):add(start):mul(2)
  if elements:dtype() == "float32" then edge = edge:float():double() end
  local bin = nearest:long():add(x:ge(edge):long())
  return bin:clamp(1, bins):maskedFill(counted:eq(0), bins + 1)
end

---@param tensor gpu.Tensor
---@return boolean
local function holds_counts(tensor) return tensor:elementSize() >= 4 end

function statistics.histc(...)
  local result, tensor, bins, from, to =
    match("([result,] tensor [, bins [, min, max]])", "tTnnn", ...)
  bins, from, to = common.integer(bins or 100, "the number of bins", 1), from or 0, to or 0
  if not (from <= to and -math.huge < from and to < math.huge) then
    fail("the range from %s to %s must be finite and must not run backwards", from, to)
  end
  if result then check_result(result, result:dtype(), tensor) end
  if result and not holds_counts(result) then
    fail("a %s result cannot hold the counts. Give an int64 one", result:dtype())
  end

  local counts = int64_zeros({ bins + 1 }, tensor)
  if tensor:nElement() > 0 then
    counts:indexAdd(1, bins_of(tensor:contiguous():view(-1), bins, from, to), counts.new(1):fill(1))
  end
  counts = counts:narrow(1, 1, bins)
  if result then return deliver(result, counts) end
  return holds_counts(tensor) and counts:typeAs(tensor) or counts
end

--- For each draw, the first position in its row whose total is above it.
---@param totals gpu.Tensor
---@param draws gpu.Tensor
local function search(totals, draws)
  local found, left = int64_zeros(draws:size(), draws):fill(1), totals:size(2)
  while left > 1 do
    local half = math.floor(left / 2)
    found:add(half, totals:sub(1, -1, half, -1):gather(2, found):le(draws):long())
    left = left - half
  end
  return found
end

function statistics.multinomial(...)
  local result, given, count, replaces =
    match("([result,] weights, count [, replacement])", "tTNb", ...)
  count = common.integer(count, "the count", 1)
  check_result(result, "int64", given)
  if given:dim() > 2 or given:nElement() == 0 then
    fail("the weights must be a vector or a matrix with elements, not %s", shape(given))
  end
  local weights = given:double():contiguous():view(-1, given:size(-1))
  local needed = replaces and 1 or count
  if needed > weights:size(2) then
    fail("cannot draw %d of %d without replacement", count, weights:size(2))
  end
  local valid, largest = weights:gt(0):sum(2):ge(needed), weights:max(2)
  valid:cmul(weights:min(2):ge(0)):cmul(largest:lt(math.huge))
  if not common.isRecording() and valid:min() == 0 then
    fail("each row's weights must be finite and not negative, with at least %d above 0", needed)
  end

  local drawn
  if replaces and count > 1 then
    -- Scaled, the totals neither overflow nor are too small to draw below.
    local totals = gpu.cdiv(weights, largest):cumsum(2)
    local draws = weights.new(weights:size(1), count):uniform()
    drawn = search(totals, draws:cmul(totals:narrow(2, -1, 1):expandAs(draws)))
  else
    -- A race: each category arrives after an exponential time, at the rate of its weight.
    local times = weights.new():resizeAs(weights):exponential():log():csub(gpu.log(weights))
    drawn = select(2, times:topk(count))
  end
  -- A replay cannot stop to look, so there a bad row draws 0, which is reported as an index.
  if common.isRecording() then weights:gather(2, drawn:cmul(valid:long():expandAs(drawn))) end
  return deliver(result, given:dim() == 1 and drawn:view(count) or drawn)
end

return statistics
