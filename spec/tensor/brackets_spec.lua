local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same
local T = gpu.tensor

local function square() return gpu.range(1, 9):view(3, 3) end

support.each_device("brackets", function()
  for _, dtype in ipairs { "int64", "int32" } do
    local function at(values) return T(values, { dtype = dtype }) end

    it("pick along the first dimension at " .. dtype .. " indices", function()
      same({ 30, 10, 20 }, T({ 10, 20, 30 })[at { 3, 1, 2 }])
      same({ 30, 10, 20 }, at({ 10, 20, 30 })[at { 3, 1, 2 }])
      same({ { 7, 8, 9 }, { 7, 8, 9 } }, square()[at { 3, 3 }])
      same({ { 20, 30 }, { 10, 20 } }, T({ 10, 20, 30 })[at({ { 2, 1 }, { 3, 2 } }):t()])
      same({ { { 4, 5, 6 } }, { { 1, 2, 3 } } }, square()[at { { 2 }, { 1 } }])
      same({ { { 3, 1 } }, { { 6, 4 } }, { { 9, 7 } } }, square():index(2, at { { 3, 1 } }))
      assert.same({ 0, 3 }, square()[at({ 1 }):narrow(1, 1, 0)]:size())
    end)

    it("assign at " .. dtype .. " indices", function()
      local v, x = T { 10, 20, 30 }, square()
      v[at { 2 }] = 0
      same({ 10, 0, 30 }, v)
      v[at { { 3 }, { 1 } }] = T { { 1 }, { 2 } }
      same({ 2, 0, 1 }, v)
      v[at { { 1, 2 } }] = 7
      same({ 7, 7, 1 }, v)
      x[at { 3, 1 }] = T { -1, -2, -3 }
      same({ { -1, -2, -3 }, { 4, 5, 6 }, { -1, -2, -3 } }, x)
      fails(function() x[at { 1, 2 }] = gpu.ones(3, 2) end, "3x2", "2x3")
      fails(function() x[at { { 1, 2 } }] = gpu.ones(3, 2) end, "3x2", "1x2x3")
      fails(function() x[at { 1 }] = "0" end, "a number or a tensor")
      fails(function() return x[at { 4 }]:totable() end, "index 4 is out of range")
      fails(function() return x.new()[at { 1 }] end, "no positions")
    end)
  end

  it("take a mask of the tensor's sizes, and of no others", function()
    local x = square()
    same({ 8, 9 }, x[x:gt(7)])
    for _, sizes in ipairs { { 3 }, { 3, 1 }, { 1, 3 }, { 9 }, { 1 }, { 1, 3, 3 } } do
      local mask = gpu.ones(sizes, { dtype = "uint8" })
      fails(function() return x[mask] end, "3x3, not " .. table.concat(sizes, "x"))
      fails(function() x[mask] = 0 end, "nonzero")
      fails(function() x[mask] = -x end, "expandAs")
    end
    same(square(), x)
    same({ { 1, 2, 3 }, { 7, 8, 9 } }, x[T({ 1, 0, 1 }):byte():nonzero():view(-1)])
  end)

  it("refuse floating tensors", function()
    for _, dtype in ipairs(support.floats) do
      local x, key = T({ 10, 20, 30 }):to(dtype), T({ 3, 1, 2 }):to(dtype)
      fails(function() return x[key] end, "not " .. dtype, ":long()", ":ne(0)")
      fails(function() x[key:sub(3, 3)] = 0 end, ":long()")
      fails(function() x[key] = key end, ":long()")
      same({ 10, 20, 30 }, x)
    end
  end)

  it("take ranges with a positive step", function()
    local v, x = gpu.range(1, 7), square()
    same({ 1, 3, 5, 7 }, v[{ { 1, -1, 2 } }])
    same({ 2, 5 }, v[{ { 2, -1, 3 } }])
    same({ 2 }, v[{ { 2, 7, 2 ^ 61 } }])
    same({}, v[{ { 3, 2, 2 } }])
    x[{ { 1, 3, 2 }, { 1, -1, 2 } }] = 0
    same({ { 0, 2, 0 }, { 4, 5, 6 }, { 0, 8, 0 } }, x)
    for _, step in ipairs { 0, -1, 1.5, "2" } do
      fails(function() return v[{ { 1, 5, step } }] end, "the step of a range must be")
    end
    fails(function() return v[{ { 1, 5, 1, 1 } }] end, "{first, last [, step]}")
  end)
end)
