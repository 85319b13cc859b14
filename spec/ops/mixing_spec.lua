local gpu = require "gpu"
local support = require "spec.support"

local fails, same, tensor = support.fails, support.same, gpu.tensor

support.each_device("a tensor of one element", function()
  it("stands for a number", function()
    local y, mask = tensor { 4, 1, 2 }, tensor { 1, 0, 1 }:byte()
    for _, dtype in ipairs { "float32", "float64", "float16", "int64" } do
      for number, call in ipairs {
        function(x, s) return x:add(s, y) end,
        function(x, s) return gpu.csub(x, s, y) end,
        function(x, s) return x.new():add(x, s, y) end,
        function(x, s) return x:addcmul(s, y, y) end,
        function(x, s) return gpu.addcdiv(x, s, y, y * 2) end,
        function(x, s) return x:lerp(y, s) end,
        function(x, s) return x:clamp(s, 2.5) end,
        function(x, s) return x:clamp(nil, s) end,
        function(x, s) return x * s + s * x - s / x end,
        function(x, s) return x:fill(s) end,
        function(x, s) return x:maskedFill(mask, s) end,
        function(x, s) return gpu.where(x:lt(s), s, x) end,
        function(x, s)
          x[mask] = s
          return x
        end,
        function(x, s) return x:indexFill(1, tensor { 1, 3 }:long(), s) end,
      } do
        local actual = call(tensor { 1, 2, 3 }, tensor { 2 }:to(dtype))
        same(call(tensor { 1, 2, 3 }, 2), actual, 0, dtype .. " call " .. number)
        assert.equal("float32", actual:dtype())
      end
    end
  end)

  it("keeps its range beside 16-bit elements", function()
    local scaled = tensor { 2 ^ -10, 2 ^ -12 }:half() * tensor { 2 ^ 20 }
    same({ 1024, 256 }, scaled)
    assert.equal("float16", scaled:dtype())
  end)

  it("keeps its range as the scale of a 16-bit term", function()
    local small, large = gpu.full(2 ^ -14, 2):half(), gpu.full(2 ^ 14, 2):half()
    same({ 2 ^ -12, 2 ^ -12 }, gpu.zeros(2):half():addcdiv(tensor { 2 ^ -12 }, small, small))
    same({ 17, 17 }, gpu.addcmul(gpu.ones(2):half(), tensor { 16 }, large, small))
    same({ 17, 17 }, small.new():addcmul(gpu.ones(2):half(), tensor { 16 }, large, small))
  end)

  it("is the scale whatever the sizes, or an error", function()
    local row, s, m = tensor { 1, 2 }, tensor { 2 }, tensor { { 1, 2 }, { 3, 4 } }
    same({ { 3, 6 }, { 7, 10 } }, gpu.add(row, s, m))
    same({ { 3, 10 }, { 19, 34 } }, gpu.addcmul(row, s, m, m))
    fails(function() row:add(s, m) end, "x:add(s, 1, y)")
    local reused = gpu.empty(0):csub(s, m)
    fails(function() reused:csub(s, m) end, "x:csub(s, 1, y)")
    fails(function() gpu.addcdiv(reused, s, m, m) end, "x:addcdiv(s, 1, y, z)")
    same({ { 1, 0 }, { -1, -2 } }, reused)
    same({ 1, 2 }, row)
    same({ 11, 22 }, row:add(m:sum { 1, 2 }, row))
  end)

  it("is not rounded to fill an integer tensor", function()
    fails(function() gpu.ones(2):long():fill(tensor { 2.5 }) end, "Convert it")
    fails(function() gpu.ones(2):byte():fill(tensor { 300 }:long()) end, "Convert it")
    same({ 3, 3 }, gpu.ones(2):long():fill(tensor { 3 }:long()))
  end)

  it("leaves products and results as they are", function()
    same({ 3, 6 }, tensor { { 1 }, { 2 } } * tensor { 3 })
    same({ 3, 4 }, gpu.empty(0):add(tensor { 2 }, tensor { 1, 2 }))
    same({ 3 }, gpu.empty(0):add(tensor { 2 }, tensor { 1 }))
    local x = tensor { 1 }
    same({ 3 }, x:add(x, tensor { 2 }))
    same({ 6 }, x:add(tensor { 2 }, 1, tensor { 4 }))
    fails(function() x:add(tensor { 2 }, tensor { 4 }) end, "could be the scale")
    fails(function() gpu.ones(2):lerp(gpu.ones(2), gpu.ones(2)) end, "expected")
    fails(function() gpu.ones(2):long():mul(tensor { 0.5 }) end, "Convert with")
    same({ 6 }, x)
  end)

  it("is read anew by each replay, and is what a recording has for a number", function()
    local x, g, rate = gpu.zeros(2), tensor { 1, 2 }, tensor { 1 }
    local step, numbers = gpu.capture(function()
      x:add(rate, g)
      return {
        x:sum(),
        x[2],
        x:dot(g),
        x:argmax(),
        x:gt(3):mean(),
        gpu.diag(x):trace(),
        x:gt(0):sum(),
      }
    end)
    step()
    rate:fill(2)
    step()
    same({ { 9 }, { 6 }, { 15 }, { 2 }, { 0.5 }, { 9 }, { 2 } }, numbers)
  end)
end)

support.each_device("a mask", function()
  it("is an operand of floating arithmetic", function()
    for _, dtype in ipairs(support.floats) do
      local x = tensor { -1.5, 2.5 }:to(dtype)
      local mask = x:gt(0)
      same({ { -1.5, 3.5 }, { 1.5, -1.5 } }, { x + mask, mask - x })
      assert.equal(dtype, (mask - x):dtype())
      same({ 0, 2.5 }, x:mul(mask))
    end
  end)

  it("has a share for its mean", function()
    local mask = tensor { { 1, 0, 0 }, { 1, 1, 0 } }:byte()
    same({ 0.5, { { 1, 0.5, 0 } } }, { mask:mean(), mask:mean(1) })
  end)
end)
