local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same
local T = gpu.tensor

local function text(sizes) return table.concat(sizes, "x") end

local function counting(sizes, from)
  local x = gpu.empty(sizes)
  return gpu.range(from, from + x:nElement() - 1):view(sizes)
end

-- Each operand's sizes, then the outcome for a new result and in place.
local PAIRED, REFUSED, AMBIGUOUS = "paired", "do not match", "ambiguous"
local RULE = {
  { { 2, 3 }, { 3 }, { 2, 3 }, { 2, 3 } },
  { { 3 }, { 2, 3 }, { 2, 3 }, REFUSED },
  { { 1 }, { 2, 3 }, { 2, 3 }, REFUSED },
  { { 3 }, { 1, 3 }, { 1, 3 }, PAIRED },
  { { 3, 1 }, { 1, 3 }, { 3, 3 }, PAIRED },
  { { 3, 1 }, { 1, 4 }, { 3, 4 }, REFUSED },
  { { 3, 1, 2 }, { 1, 3, 2 }, { 3, 3, 2 }, REFUSED },
  { { 3, 1 }, { 4 }, { 3, 4 }, REFUSED },
  { { 4 }, { 3, 1 }, { 3, 4 }, REFUSED },
  { { 3, 1 }, { 3 }, AMBIGUOUS, PAIRED },
  { { 3 }, { 3, 1 }, AMBIGUOUS, PAIRED },
  { { 2, 1, 3 }, { 2, 3 }, AMBIGUOUS, PAIRED },
  { { 2, 3 }, { 6 }, PAIRED, PAIRED },
  { { 6 }, { 2, 3 }, PAIRED, PAIRED },
  { { 2, 3, 1 }, { 1, 2, 3 }, PAIRED, PAIRED },
  { { 2, 3 }, { 3, 2 }, REFUSED, REFUSED },
  { { 2, 3, 4 }, { 6, 4 }, REFUSED, REFUSED },
  { { 2, 3 }, { 2 }, REFUSED, REFUSED },
}

-- `run(a, b)` must do what it does once both operands have been given the outcome's sizes.
local function obeys(outcome, first, second, run, label)
  local a, b = counting(first, 1), counting(second, 2)
  if outcome == REFUSED or outcome == AMBIGUOUS then
    fails(function() run(a, b) end, outcome, text(first), text(second))
    return same(counting(first, 1), a)
  end
  local expected = outcome == PAIRED and run(a:clone(), b:reshape(first))
    or run(a:expand(outcome):clone(), b:expand(outcome):clone())
  same(expected, run(a, b), 0, label)
end

local ALLOCATING = {
  ["+"] = function(a, b) return a + b end,
  ["-"] = function(a, b) return a - b end,
  ["/"] = function(a, b) return a / b end,
  ["%"] = function(a, b) return a % b end,
  add = function(a, b) return gpu.add(a, 2, b) end,
  cmul = gpu.cmul,
  dist = gpu.dist,
  atan2 = gpu.atan2,
  lerp = function(a, b) return gpu.lerp(a, b, 0.5) end,
  addcmul = function(a, b) return gpu.addcmul(a, b, b) end,
  -- An `a` of one element is a scale, unless the result is empty.
  ["a result"] = function(a, b) return a.new(a:nElement() == 1 and 0 or 5):csub(a, b) end,
  comparison = function(a, b) return a:lt(b) end,
  where = function(a, b) return gpu.where(a:gt(1), b, 0) end,
  ["where's branches"] = function(a, b) return gpu.where(gpu.ones(1):byte(), a, b) end,
  maskedFill = function(a, b) return gpu.maskedFill(a, b:gt(3), 0) end,
}

local IN_PLACE = {
  add = function(a, b) return a:add(b) end,
  cmax = function(a, b) return a:cmax(b) end,
  addcdiv = function(a, b) return a:addcdiv(b, b) end,
  ["itself as the result"] = function(a, b) return gpu.csub(a, a, b) end,
  maskedFill = function(a, b) return a:maskedFill(b:gt(3), 0) end,
  maskedSelect = function(a, b) return a:maskedSelect(b:gt(3)) end,
  maskedCopy = function(a, b) return a:maskedCopy(b:gt(3), -a:maskedSelect(b:gt(3))) end,
  bernoulli = function(a, b) return a:bernoulli(b:gt(3):float()) end,
  map = function(a, b) return a:map(b, math.max) end,
}

support.each_device("the shapes of elementwise operands", function()
  it("give all pairs where both expand", function()
    same(
      { { 11, 21, 31 }, { 12, 22, 32 }, { 13, 23, 33 } },
      T { { 1 }, { 2 }, { 3 } } + T { { 10, 20, 30 } }
    )
    local a = T { { 1, 2 }, { 4, 8 } }
    same({ { { 0, 0 }, { -3, -6 } }, { { 3, 6 }, { 0, 0 } } }, a:unsqueeze(2) - a:unsqueeze(1))
  end)

  for _, row in ipairs(RULE) do
    local first, second, allocating, in_place = support.unpack(row)
    it(("follow the rule for %s and %s"):format(text(first), text(second)), function()
      for name, run in pairs(ALLOCATING) do
        obeys(allocating, first, second, run, name)
      end
      for name, run in pairs(IN_PLACE) do
        obeys(in_place, first, second, run, name)
      end
    end)
  end

  it("are explained where they are ambiguous", function()
    fails(function() return gpu.ones(3, 1) + gpu.ones(3) end, ":view(3, 1)", ":view(1, 3)", "3x3")
  end)

  it("are judged together where there are three", function()
    local column, row = T { { 1 }, { 0 } }, T { 5, 6 }
    same({ { 5, 6 }, { 1, 1 } }, gpu.where(column, row, gpu.ones(2, 2)))
    same({ { 6, 7 }, { 1, 1 } }, gpu.ones(2, 2):addcmul(column, row))
    assert.same({ 4, 2, 3 }, gpu.addcmul(gpu.ones(3), column, gpu.ones(4, 1, 1)):size())
    fails(function() gpu.ones(6):addcmul(gpu.ones(2, 3), gpu.ones(3, 2)) end, "2x3 and 3x2")
    fails(function() gpu.addcmul(gpu.ones(6), gpu.ones(2, 3), gpu.ones(3, 2)) end, "2x3 and 3x2")
  end)

  it("may have sizes of 0, and may not combine to too many elements", function()
    assert.same({ 0, 3 }, (gpu.ones(0, 1) + gpu.ones(1, 3)):size())
    local one = gpu.ones(1, 1)
    fails(function() return one:expand(2 ^ 40, 1) + one:expand(1, 2 ^ 40) end, "too large")
  end)

  it("hold for the slices that indexAdd adds", function()
    local x, at = gpu.zeros(2, 2, 3), T({ 2 }, { dtype = "int64" })
    fails(function() x:indexAdd(1, at, gpu.ones(1, 3, 2)) end, "2x3 and 3x2")
    same(6, x:indexAdd(1, at, gpu.ones(1, 6)):sum())
  end)

  it("do not bind copy and dot", function()
    local a, b = counting({ 2, 3 }, 1), counting({ 3, 2 }, 1)
    same(91, a:dot(b))
    same(a, gpu.zeros(2, 3):copy(b))
  end)
end)
