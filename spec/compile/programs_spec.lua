-- Seeded random programs, compiled against plain.
local gpu = require "gpu"
local run = require "spec.support.programs"
local support = require "spec.support"

-- Each pair of arguments is apart, the same, or overlapping; `named` is also fn's upvalue.
local ARGUMENTS = {
  function(memory) return memory:narrow(1, 1, 4):clone(), memory:narrow(1, 5, 4):clone() end,
  function(memory) return memory:narrow(1, 1, 4), memory:narrow(1, 5, 4) end,
  function(memory) return memory:narrow(1, 1, 4), memory:narrow(1, 3, 4) end,
  function(memory) return memory:narrow(1, 2, 4), memory:t() end,
  function(memory)
    local x = memory:narrow(1, 3, 4)
    return x, x
  end,
  function(memory, named) return named, memory:narrow(1, 1, 4) end,
  function(memory, named) return memory:narrow(1, 1, 4), named:narrow(2, 2, 3) end,
}

-- Everything that three calls give and change.
local function observe(seed, wrap)
  gpu.manualSeed(seed)
  local random, named, seen = support.random(seed), gpu.randn(4, 6), {}
  local fn = wrap(function(x, rest) return run(seed, { x, rest.y, named }, true) end)
  local kinds = { random(1, #ARGUMENTS), random(1, #ARGUMENTS) }
  for call = 1, 3 do
    local memory = gpu.randn(8, 6)
    local x, y = ARGUMENTS[kinds[call == 2 and 2 or 1]](memory, named)
    local vector, last = fn(x, { y = y })
    seen[call] = { vector, last, x, y, memory }
  end
  return { seen, named, gpu.rand(1) }
end

support.each_device("random programs", function(device)
  it("give and change the same when they are compiled", function()
    -- On a GPU each recording compiles its fused kernels.
    for seed = 1, (support.sanitized or device.kind ~= "cpu") and 6 or 30 do
      local plain = observe(seed, function(fn) return fn end)
      support.same(plain, observe(seed, gpu.compile), 1e-4, "program " .. seed)
    end
  end)
end)
