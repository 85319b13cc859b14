local gpu = require "gpu"
local lines = require "spec.support.lines"
local model = require "spec.support.reductions"
local reference = require "spec.support.reference"
local support = require "spec.support"
local fails, same = support.fails, support.same

local NAN, INF = 0 / 0, math.huge

local function matches_model(name, dtype, draw)
  it(name .. " of " .. dtype .. " matches plain Lua", function()
    local random = support.random(#name + #dtype)
    for _ = 1, 25 do
      local sizes = lines.sizes(random, 4, 6)
      if #sizes < 3 and random(1, 2) == 1 then sizes[random(1, #sizes)] = random(200, 600) end
      local elements = lines.array(lines.count(sizes), function(i) return draw(random, i) end)
      local x, dimension = lines.tensor(random, elements, sizes, dtype), random(1, #sizes)
      local epsilon = support.epsilon[dtype]
      local result = reference.scrambled(random, sizes, epsilon and dtype or "int64")
      if epsilon and random(1, 3) == 1 then result = x end
      assert.equal(result, gpu[name](result, x, dimension))
      local expected = model.along(name, elements, sizes, dimension)
      same(expected, lines.flat(result), epsilon and math.max(2 * epsilon, 1e-14))
    end
  end)
end

support.each_device("running totals", function()
  for _, dtype in ipairs(support.dtypes) do
    local signed = dtype ~= "uint8"
    matches_model(
      "cumsum",
      dtype,
      function(random) return random(signed and -9 or 0, 200) % 100 end
    )
    matches_model(
      "cumprod",
      dtype,
      function(random, i) return i % 211 == 2 and 2 or signed and random(0, 1) * 2 - 1 or 1 end
    )
  end

  it("allocate, and run along the first dimension by default", function()
    local x = gpu.tensor { { 1, 2 }, { 3, 4 } }
    same({ { 1, 2 }, { 4, 6 } }, x:cumsum())
    same({ { 1, 2 }, { 3, 12 } }, x:cumprod(-1))
    same({ { 1, 2 }, { 3, 4 } }, x)
    assert.equal(0, x.new():cumsum():dim())
  end)

  it("do not stall in 16 bits or wrap in 8", function()
    same(65536, gpu.ones(65536, { dtype = "bfloat16" }):cumsum()[-1])
    same({ 200, 400 }, gpu.tensor({ 200, 200 }, { dtype = "uint8" }):cumsum())
    local int = gpu.tensor({ 1, 2 }, { dtype = "int32" })
    same({ 1, 3 }, int:cumsum(int))
  end)

  it(
    "keep a product at 0 past factors that overflow",
    function() assert.is_false(gpu.range(0, 50000):cumprod():any()) end
  )

  it("may overlap their input", function()
    local x = gpu.ones(5000)
    x:narrow(1, 2, 4999):cumsum(x:narrow(1, 1, 4999))
    same(gpu.range(0, 4999):clamp(1, 4999), x)
  end)
end)

support.each_device("softmax", function()
  for _, dtype in ipairs(support.floats) do
    for _, name in ipairs { "softmax", "logSoftmax" } do
      matches_model(name, dtype, function(random) return random(-40, 40) / 8 end)
    end

    -- Short rows, long rows and columns take different kernels.
    for _, sizes in ipairs { { 6, 4 }, { 6, 3000 }, { 6, 40000 } } do
      it(("of %s is right with infinities, in lines of %d"):format(dtype, sizes[2]), function()
        local huge = dtype == "float16" and 60000 or dtype == "float64" and 1e308 or 3e38
        local x = gpu.empty(sizes, { dtype = dtype }):fill(-INF)
        x[{ 1, { -2, -1 } }], x[{ 2, { -2, -1 } }], x[{ 3, { -2, -1 } }] = 0, huge, -huge
        x[{ 5, 1 }], x[{ 5, 2 }], x[{ 6, 1 }], x[{ 6, 2 }] = 1, INF, 1, NAN
        local function check(name, live, dead)
          local fine, spoilt = { dead, live, live }, { NAN, NAN, NAN }
          for _, result in ipairs { gpu[name](x), gpu[name](x:t():contiguous(), 1):t() } do
            local ends = result:narrow(2, -3, 3)
            same({ fine, fine, fine, spoilt, spoilt, spoilt }, ends, support.epsilon[dtype])
          end
        end
        check("softmax", 0.5, 0)
        check("logSoftmax", math.log(0.5), -INF)
      end)
    end
  end

  it("works in place as a method, and along the last dimension by default", function()
    local x = gpu.zeros(2, 4)
    same(gpu.ones(2, 4) / 2, gpu.softmax(x, 1))
    same(gpu.zeros(2, 4), x)
    assert.equal(x, x:softmax())
    same(gpu.ones(2, 4) / 4, x)
    same({ math.log(0.5), math.log(0.5) }, x:logSoftmax(gpu.ones(2)), 1e-7)
  end)

  it("explains bad input", function()
    fails(function() gpu.ones(2, { dtype = "int32" }):softmax() end, "needs a floating dtype")
    fails(function() gpu.ones(2):softmax(2) end, "dimension 2 is out of range")
    fails(function() gpu.ones(1):expand(3):softmax() end, "share memory")
  end)
end)
