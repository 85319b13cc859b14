-- Seeded random programs of views, writes and arithmetic.
local gpu = require "gpu"
local support = require "spec.support"

local STEPS = 14

-- Each gives a view that can be written to.
local VIEWS = {
  function(x) return x end,
  function(x) return x:t() end,
  function(x, random)
    local d = random(2)
    local start = random(x:size(d))
    return x:narrow(d, start, random(x:size(d) - start + 1))
  end,
  function(x, random)
    local d = random(2)
    local pieces = x:chunk(random(2, 4), d)
    return pieces[random(#pieces)]
  end,
  function(x, random) return x[{ {}, { 1, -1, random(2, 3) } }] end,
  function(x) return x:isContiguous() and x:view(x:size(2), x:size(1)) or x end,
}

local function view_of(x, random)
  for _ = 1, random(2) do
    x = VIEWS[random(#VIEWS)](x, random)
  end
  return x
end

-- An operand for a result like `model`: a part of `x`, its overlapping windows, or what expands.
local function fitting(x, model, random)
  local rows, columns = model:size(1), model:size(2)
  if random(3) == 1 and x:size(2) >= rows + columns - 1 then
    return x[1]:unfold(1, columns, 1):narrow(1, 1, rows)
  end
  for d, size in ipairs { rows, columns } do
    local length = x:size(d) >= size and random(5) > 1 and size or 1
    x = x:narrow(d, random(x:size(d) - length + 1), length)
  end
  return x
end

local WRITES = {
  function(x, y) x:add(y) end,
  function(x, y) x:mul(y) end,
  function(x, y) x:copy(y) end,
  function(x, y) x:addcmul(0.5, y, y) end,
  function(x, y) x:lerp(y, 0.25) end,
  function(x, y) x[{ 1, 1 }] = y[{ -1, -1 }] * 0.5 end,
  function(x, y) x:maskedFill(x.new(x:size()):fill(1):tril():byte(), y:mean()) end,
  function(x, y) gpu.sin(x, y:expandAs(x)) end,
  function(x, y) x:indexAdd(1, gpu.ones(x:size(1), { dtype = "int64" }), y) end,
  function(x, y) x:addmm(0.5, 0.1, y:expandAs(x), x:t() * x) end,
  function(x) x:tanh() end,
  function(x) x:sin() end,
  function(x) x:softmax() end,
  function(x) x:fill(0.5) end,
}

local RESULTS = {
  function(x, y) return x + y end,
  function(x, y) return gpu.mul(x, y) end,
  function(x) return gpu.sigmoid(x) end,
  function(x) return x:clone() end,
  function(x) return (x * x:t()):tanh() end,
  function(x) return x:sum(2) / 2 end,
  function(x) return gpu.cat(x, x, 2) end,
  function(x) return x:cumsum(2) / 2 end,
}

-- The inputs are matrices, and the first is 4×6. With `impure` the program also writes to them and
-- draws random numbers. It returns a vector of its results, and its last temporary.
return function(seed, parameters, impure)
  local between = support.random(seed)
  local function random(low, high) return between(high and low or 1, high or low) end
  local constant = gpu.range(1, 24, { dtype = parameters[1]:dtype() }):cos():view(4, 6)
  local temporaries = { parameters[1]:clone(), constant }
  local function any()
    local choice = random(#parameters + #temporaries)
    return view_of(parameters[choice] or temporaries[choice - #parameters], random)
  end
  for _ = 1, STEPS do
    if impure and random(8) == 1 then
      local x = any()
      temporaries[#temporaries + 1] = x.new(x:size()):normal():mul(x)
    elseif random(5) <= 3 then
      local target = impure and any() or view_of(temporaries[random(#temporaries)], random)
      WRITES[random(#WRITES)](target, fitting(any(), target, random))
    else
      local x = any()
      temporaries[#temporaries + 1] = RESULTS[random(#RESULTS)](x, fitting(any(), x, random))
    end
  end
  local outputs = { temporaries[1]:flatten(), any():flatten() }
  for i = 2, #temporaries do
    if random(3) > 1 then outputs[#outputs + 1] = view_of(temporaries[i], random):flatten() end
  end
  return gpu.cat(outputs), temporaries[#temporaries]
end
