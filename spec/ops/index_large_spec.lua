-- Sizes that plain Lua is too slow to check: a GPU is held to the CPU, or to what must be true.
local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

local HUGE = 2 ^ 31 + 4099

local function long(values) return gpu.tensor(values, { dtype = "int64" }) end

local function identical(expected, actual)
  assert.is_true(expected:bytes() == actual:bytes(), "the bits differ")
end

support.each_device("indexing past 2^31 elements", function()
  support.it_with_room(HUGE, "reaches the end", function()
    local x, ends = gpu.zeros(HUGE, { dtype = "uint8" }), long { HUGE, 1, 2 ^ 31 + 1, HUGE }
    x:indexCopy(1, ends, x.new { 1, 2, 3, 4 }):indexAdd(1, ends, x.new { 10, 10, 10, 10 })
    same({ 24, 12, 13, 24 }, x:gather(1, ends))
    same({ { 1 }, { 2 ^ 31 + 1 }, { HUGE } }, x:nonzero())
    same({ 12, 13, 24 }, x[x])
  end)
end)

support.each_gpu("large indexing and sorting", function(device)
  support.it_with_room(3 * HUGE, "walks more than 2^31 elements", function()
    local x = gpu.zeros(2, HUGE / 2 + 0.5, { dtype = "uint8" })
    x[2][-1] = 5
    local swapped = x:index(1, long { 2, 1 })
    same({ 5, 0 }, swapped:select(2, -1))
    same(
      { 10, 5 },
      swapped:indexAdd(1, long { 2, 1 }, x):indexCopy(1, long { 2 }, x[2]):select(2, -1)
    )
    local values, indices = swapped:view(-1):topk(2, true)
    same({ { 10, 5 }, { x:size(2), HUGE + 1 } }, { values, indices })
    assert.equal(5, x:maskedSelect(x, swapped:fill(1))[-1])
  end)

  support.it_with_room(26 * HUGE, "sorts a row of more than 2^31 elements", function()
    local x = gpu.ones(HUGE, { dtype = "uint8" })
    x[7], x[-2] = 2, 0
    local values, indices = x:sort()
    local places = long { 1, 2, HUGE - 1, HUGE }
    same({ 0, 1, 1, 2 }, values:index(1, places))
    same({ HUGE - 1, 1, HUGE, 7 }, indices:index(1, places))
  end)

  it("refuses a row of 2^32 elements before it allocates", function()
    fails(function() gpu.zeros(1):expand(2 ^ 32):sort() end, "fewer than 2^32")
  end)

  it("refuses more indices than a launch can take, and does not stop short", function()
    local x, index = gpu.zeros(1), long({ 1 }):expand(2 ^ 40 + 1)
    fails(function() x:indexFill(1, index, 7) end, "failed while indexing")
    same({ 0 }, x)
  end)

  it("sorts as the CPU does", function()
    gpu.manualSeed(1)
    for _, case in ipairs {
      { "float32", 1, 3000001 },
      { "float64", 3, 500001 },
      { "bfloat16", 20001, 100 },
      { "uint8", 350, 100003 },
      { "float32", 700, 1031 },
      { "float32", 50, 12289 },
      { "float16", 60, 9001 },
      { "float64", 300, 2048 },
      { "int64", 49, 5000 },
    } do
      local x = gpu.randn(case[2], case[3]):mul(50):to(case[1])
      local values, indices = x:cpu():sort(true)
      local on_gpu = { x:sort(true) }
      identical(values, on_gpu[1])
      identical(indices, on_gpu[2])
      for _, k in ipairs { 1, 100, math.min(1024, case[3]) } do
        identical(indices:narrow(2, 1, k), select(2, x:topk(k, true)))
      end
    end
  end)

  it("finds the distinct elements that the CPU does", function()
    gpu.manualSeed(1)
    for _, dtype in ipairs(support.dtypes) do
      local x = gpu.randn(200003):pow(7):mul(50):to(dtype)
      if dtype:find "float" then
        x:sub(1, 4):copy(gpu.tensor { 0 / 0, -(0 / 0), 0, -1 / math.huge })
      end
      local values, counts = x:cpu():unique()
      local on_gpu = { x:unique() }
      assert.is_true(values:bytes() == on_gpu[1]:bytes(), dtype)
      identical(counts, on_gpu[2])
    end
  end)

  it("moves many wide rows as the CPU does", function()
    gpu.manualSeed(3)
    for _, width in ipairs { 784, 792, 99, 101 } do
      local x, index = gpu.randn(12000, width), gpu.empty(12000, { dtype = "int64" }):random(12000)
      local function results(device_x, at)
        local rows = device_x:index(1, at)
        local copied = device_x:clone():indexCopy(1, at, device_x)
        return gpu.cat({ rows, copied, device_x:clone():indexFill(1, at, 3) }, 1)
      end
      identical(results(x:cpu(), index:cpu()), results(x, index))
    end
  end)

  it("scatters along many lines as the CPU does", function()
    gpu.manualSeed(4)
    for _, case in ipairs {
      { 40, 33, 9000 },
      { 7, 11, 50001 },
      { 700, 700, 300 },
      { 5, 3000, 130 },
      { 30011, 8000, 128 },
      { 50000, 2100, 128 },
      { 4500, 4100, 128 },
      { 70001, 20003, 128 },
      { 9000, 9001, 128, words = true },
    } do
      local index = gpu.empty(case[3], case[2], { dtype = "int64" }):random(case[1])
      if case.words then index:copy(gpu.rand(index:size()):mul(math.log(case[1])):exp()) end
      for _, dtype in ipairs { "float32", "float64", "float16" } do
        local x, source =
          gpu.randn(case[3], case[1]):to(dtype), gpu.randn(case[3], case[2]):to(dtype)
        if case[3] == 128 and dtype == "float32" then x = x:t():contiguous():t() end
        for _, name in ipairs { "scatterAdd", "scatter" } do
          identical(gpu[name](x:cpu(), 2, index:cpu(), source:cpu()), x[name](x, 2, index, source))
        end
      end
    end
  end)

  it("finds every index out of range in lines of no elements", function()
    local index = gpu.ones(128, 600, { dtype = "int64" })
    for _, name in ipairs { "scatter", "scatterAdd" } do
      fails(function()
        gpu[name](gpu.zeros(128, 0), 2, index, gpu.ones(128, 600))
        gpu.synchronize()
      end, "out of range")
    end
  end)

  it("adds along a few very long lines as the CPU does, and skips a bad index", function()
    gpu.manualSeed(5)
    for _, dtype in ipairs { "float32", "float64", "float16" } do
      local index = gpu.rand(3, 40001):mul(math.log(50000)):exp():long()
      local x, source = gpu.randn(50000, 3):to(dtype):t(), gpu.randn(40001, 3):to(dtype):t()
      source[2][7] = 0
      local expected = x:cpu():scatterAdd(2, index:cpu(), source:cpu())
      index[2][7] = 50001
      fails(function() x:scatterAdd(2, index, source):sum() end, "50001")
      identical(expected, x)
    end
  end)

  it("scatters as the CPU does, however often an index repeats", function()
    gpu.manualSeed(2)
    for _, case in ipairs { { 1000000, 1000000, 1 }, { 3, 300000, 1 }, { 5000, 20000, 96 } } do
      for _, dtype in ipairs { "float32", "bfloat16", "int64" } do
        local index = gpu.empty(case[2], { dtype = "int32" }):random(case[1])
        local source = gpu.randn(case[2], case[3]):mul(10):to(dtype)
        for _, name in ipairs { "indexAdd", "indexCopy" } do
          local expected = gpu.zeros(case[1], case[3], { dtype = dtype, device = "cpu" })
          local actual = gpu[name](expected:to(device), 1, index, source)
          identical(gpu[name](expected, 1, index:cpu(), source:cpu()), actual)
        end
      end
    end
  end)
end)
