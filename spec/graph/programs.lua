-- Seeded random programs over a few tensors, with views, overlaps, writes and random numbers.
local gpu = require "gpu"
local support = require "spec.support"

local programs = {}

local UNARY = { "neg", "abs", "tanh", "sigmoid", "sin", "floor", "relu", "sign", "erf" }
local BINARY = { "add", "csub", "cmul", "cmax", "cmin" }
local DTYPES = { "float32", "float32", "float32", "bfloat16", "float16", "float64" }
local SIDES = { 1, 3, 8, 8, 16, 24, 37 }

--- The tensors that the program of that seed works on.
function programs.inputs(seed)
  local random = support.random(seed)
  local side, dtype = SIDES[random(1, #SIDES)], DTYPES[random(1, #DTYPES)]
  gpu.manualSeed(seed)
  local inputs = {}
  for i = 1, 3 do
    inputs[i] = gpu.randn(2 * side, 2 * side):to(dtype)
  end
  return inputs
end

--- Runs it, and returns some of the tensors that it made.
function programs.run(seed, inputs)
  local random, side, dtype = support.random(seed + 1000), inputs[1]:size(1) / 2, inputs[1]:dtype()
  local function pick(list) return list[random(1, #list)] end
  local made = {}

  local function writable()
    local x = #made > 0 and random() < 0.65 and made[math.max(1, #made - random(0, 3))]
    if not x then
      local function start() return pick { 1, 1, side + 1, random(1, side + 1) } end
      x = pick(inputs)
      x = random() < 0.3 and x:view(-1):narrow(1, start(), side * side):view(side, side)
        or x:narrow(1, start(), side):narrow(2, start(), side)
    end
    return random() < 0.12 and x:t() or x
  end

  local function operand()
    local x, chance = writable(), random()
    if chance < 0.15 then return x:narrow(random(1, 2), random(1, side), 1):expandAs(x) end
    return x
  end

  local function number() return random(-8, 8) / 3 end
  local function make(x) made[#made + 1] = x end
  local steps = {
    function() make(gpu[pick(UNARY)](operand())) end,
    function() make(gpu[pick(BINARY)](operand(), operand())) end,
    function() make(gpu.add(operand(), number(), operand())) end,
    function() make(gpu.mul(operand(), number()):add(operand())) end,
    function() make(gpu.where(gpu.gt(operand(), operand()), operand(), number())) end,
    function() make(operand():clone():to(pick(DTYPES)):add(number()):to(dtype)) end,
    function() make(gpu.mul(operand(), 9):to("int32"):add(3):to(dtype):div(9)) end,
    function() make((operand() * operand()):div(side) + operand()) end,
    function() make(operand() + operand() * operand()) end,
    function() make(gpu.relu(operand() * operand())) end,
    function() make(gpu.csub(operand(), operand():sum(random(1, 2)):expand(side, side))) end,
    function() make(gpu.rand(side, side):to(dtype)) end,
    function() make(operand():clone()) end,
    function()
      local x = writable()
      x[pick(UNARY)](x)
    end,
    function()
      local x = writable()
      x[pick(BINARY)](x, operand())
    end,
    function() writable():addcmul(number(), operand(), operand()):clamp(-2, 2) end,
    function() writable():add(operand() * operand()) end,
    function() writable():copy(operand()) end,
    function() writable():narrow(random(1, 2), random(1, side), 1):fill(number()) end,
    function() writable():maskedFill(gpu.lt(operand(), 0), number()) end,
  }
  for _ = 1, random(3, 24) do
    pick(steps)()
  end
  return made[#made], made[random(1, 2 * #made + 1)]
end

return programs
