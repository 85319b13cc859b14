local gpu = require "gpu"
local support = require "spec.support"

local same, fails = support.same, support.fails

local function vector(...) return gpu.tensor { ... } end

-- The compiled function, and one that tells how often fn has run.
local function counted(fn)
  local runs = 0
  return gpu.compile(function(...)
    runs = runs + 1
    return fn(...)
  end),
    function() return runs end
end

support.each_device("gpu.compile", function(device)
  it("records once, has its effect once a call, and leaves its results to the caller", function()
    local total, results = vector(0, 0), {}
    local add, runs = counted(function(x) return total:add(x) * 2 end)
    for i = 1, 3 do
      results[i] = add(vector(i, 10))
    end
    results[1]:free()
    same({ { 6, 40 }, { 12, 60 }, { 14, 62 } }, { results[2], results[3], add(vector(1, 1)) })
    same({ 7, 31 }, total)
    assert.equal(1, runs())
    assert.equal(1, #gpu.graphs(add))
  end)

  it("records for each combination of sizes, dtypes, strides and other values", function()
    local scale, runs = counted(function(x, options) return x:contiguous():mul(options.by) end)
    for _ = 1, 2 do
      same({ 2, 4 }, scale(vector(1, 2), { by = 2 }))
      same({ 3, 6 }, scale(vector(1, 2), { by = 3 }))
      same({ 3 }, scale(vector(1), { by = 3 }))
      assert.equal("float64", scale(vector(1):double(), { by = 3 }):dtype())
      same(math.huge, 1 / scale(vector(1), { by = 0 }):item())
      same(-math.huge, 1 / scale(vector(1), { by = -1 / math.huge }):item())
      same({ 0 / 0 }, scale(vector(1), { by = 0 / 0 }))
      local matrix = gpu.ones(2, 2)
      same({ 2, 2 }, scale(matrix:select(2, 1), { by = 2 }))
      same(gpu.ones(2, 2), matrix)
    end
    assert.equal(8, runs())
    for _ = 1, 2 do
      assert.same({ 0, 3 }, scale(gpu.zeros(0, 3), { by = 2 }):size())
    end
    assert.equal(9, runs())
  end)

  it("passes nils, tables and other values both ways", function()
    local outer, class = { gpu.ones(1) }, {}
    local fn = gpu.compile(function(a, nothing, b)
      local y = a.x[1] + b
      local result = setmetatable({ y, y, view = y:narrow(1, 2, 1), outer = outer }, class)
      result.itself = result
      return nothing, result, a, b, b:narrow(1, 2, 1), "text", nil
    end)
    local earlier
    for i = 1, 2 do
      local a, b = { x = { vector(i, 2) } }, vector(9, 10, 20):narrow(1, 2, 2)
      assert.equal(7, select("#", fn(a, nil, b)))
      local nothing, result, a_again, b_again, view, text = fn(a, nil, b)
      assert.is_true(nothing == nil and text == "text" and result ~= earlier)
      assert.is_true(a_again == a and rawequal(b_again, b) and view:isSetTo(b:narrow(1, 2, 1)))
      assert.is_true(result.outer == outer and result.itself == result)
      assert.is_true(getmetatable(result) == class and rawequal(result[1], result[2]))
      result.view:zero()
      same({ 10 + i, 0 }, result[1])
      earlier = result
    end
  end)

  it("writes to its arguments, however they overlap", function()
    local shift = gpu.compile(function(x, y) return x:add(1):clone() + y end)
    for _ = 1, 2 do
      local x, y = vector(1, 2, 3), vector(0, 0)
      same({ 4, 6, 8 }, shift(x, x))
      same({ 7, 8 }, shift(x:narrow(1, 1, 2), x:narrow(1, 2, 2)))
      same({ 5, 5 }, shift(x:narrow(1, 2, 2), y))
      same({ 10, 10 }, shift(x:narrow(1, 1, 1), x:narrow(1, 2, 1):expand(2)) + 1)
      same({ 4, 5, 5 }, x)
    end
  end)

  it("tells an argument from an upvalue, even when they were one tensor", function()
    local base = { w = vector(1, 2) }
    local distance = gpu.compile(function(p) return p.w - base.w end)
    local bump = gpu.compile(function(x) return base.w:add(1) + x end)
    for _ = 1, 2 do
      base.w:copy(vector(1, 2))
      same({ 0, 0 }, distance(base))
      same({ 4, 3 }, distance { w = vector(5, 5) })
      same({ 4, 6 }, bump(base.w))
      same({ 3, 4 }, bump(vector(0, 0)))
    end
  end)

  it("serves batches from data that it also knows by name with two recordings", function()
    local data = { gpu.range(1, 8), { x = vector(1) }, { x = vector(2) }, { x = vector(3) } }
    local part, runs = counted(function(x) return x + data[1]:sum() end)
    local field, field_runs = counted(function(batch) return batch.x + #data end)
    for i = 1, 3 do
      same({ 36 + i }, part(data[1]:narrow(1, i, 1)))
      same({ 4 + i }, field(data[i + 1]))
    end
    assert.same({ 2, 2 }, { runs(), field_runs() })
  end)

  it("takes large arguments, the same or others", function()
    local double, runs = counted(function(x) return x:mul(2):max() end)
    local x = gpu.ones(2 ^ 20)
    same({ { 2 }, { 4 } }, { double(x), double(x) })
    assert.equal(1, runs())
    same({ { 6 }, { 8 }, { 10 } }, { double(gpu.full(3, 2 ^ 20)), double(x), double(x + -3) })
    assert.same({ 8, 2, 1 }, { x:min(), runs(), #gpu.graphs(double) })
  end)

  it("records twice for large arguments that are freed after each call", function()
    local highest, runs = counted(function(x) return x:max() end)
    for i = 1, 4 do
      local x = gpu.full(i, 2 ^ 20)
      same({ i }, highest(x))
      x:free()
    end
    assert.same({ 2, 1 }, { runs(), #gpu.graphs(highest) })
  end)

  it("assigns to its arguments' tables at each call", function()
    local advance, runs = counted(function(state)
      state.h, state.before = state.h * 2, state.h
    end)
    local state = { h = vector(1), before = vector(0) }
    for _ = 1, 3 do
      advance(state)
    end
    same({ { 8 }, { 4 } }, { state.h, state.before })
    assert.equal(1, runs())
  end)

  it("makes lazy state once, under an upvalue or keyed by an argument", function()
    local total, sums, a, b = nil, {}, vector(1), vector(10)
    local add, runs = counted(function(x)
      total = total or gpu.zeros(1)
      return total:add(x)
    end)
    local add_own = gpu.compile(function(x)
      sums[x] = sums[x] or gpu.zeros(1)
      return sums[x]:add(x):clone()
    end)
    for i = 1, 4 do
      same({ i }, add(vector(1)))
      same({ { i }, { 10 * i } }, { add_own(a), add_own(b) })
    end
    assert.equal(2, runs())
  end)

  it("stays right if it keeps a new tensor at every call, and says why that is slow", function()
    local output = support.run_lua(
      [[
      local gpu = require "gpu"
      local previous, level = gpu.zeros(1), gpu.zeros(1)
      local step = gpu.compile(function(x) level, previous = level + x - previous, x end)
      for i = 1, 60 do step(gpu.full(i, 1)) end
      print(level:item())]],
      device
    )
    assert.matches(":%d+: gpu.compile: 50 calls in a row.* keeps a new tensor in '%l+'\n60", output)
  end)

  it("follows tensors that are resized, set or freed", function()
    local w = vector(1, 2, 3)
    local sum = gpu.compile(function() return w:sum() end)
    same({ 6 }, sum())
    w:resize(2)
    same({ 3 }, sum())
    w:resize(1000):fill(1)
    same({ 1000 }, sum())
    w:set(vector(7))
    same({ 7 }, sum())
    w:free()
    fails(sum, "has been freed")
    fails(function() sum(w) end, "has been freed")

    local into = gpu.compile(function(result, x) gpu.add(result, x, 1) end)
    local consume = gpu.compile(function(x) x:free() end)
    for i = 1, 2 do
      local empty, long, x = gpu.empty(0), gpu.zeros(3), vector(i, 5)
      into(empty, x)
      into(long, x)
      same({ { i + 1, 6 }, { i + 1, 6 } }, { empty, long })
      consume(x)
      assert.is_true(x:isFreed())
    end
  end)

  it("follows upvalues and fields that are given other tensors, by itself too", function()
    local model, x = { layers = { { w = vector(1) } } }, vector(10)
    local sum, runs = counted(function() return model.layers[1].w + x end)
    same({ 11 }, sum())
    x = vector(20)
    same({ 21 }, sum())
    model.layers[1] = { w = vector(2) }
    same({ { 22 }, { 22 } }, { sum(), sum() })
    assert.same({ 3, 1 }, { runs(), #gpu.graphs(sum) })

    local a, b = vector(0), vector(1)
    local fibonacci = gpu.compile(function()
      a, b = b, a:add(b)
    end)
    for _ = 1, 6 do
      fibonacci()
    end
    same({ 13 }, b)
  end)

  it("follows each of several names for a tensor, a table or a storage", function()
    local first, model = vector(1), { w = vector(100) }
    local current, teacher, data = first, model, { all = vector(1, 2, 3), batch = {} }
    data.batch.x = data.all:narrow(1, 1, 1)
    local sum, runs = counted(
      function() return first + current + model.w + teacher.w + data.batch.x end
    )
    same({ { 203 }, { 203 } }, { sum(), sum() })
    current = vector(10)
    same({ 212 }, sum())
    teacher = { w = vector(1000) }
    same({ 1112 }, sum())
    data.batch.x = data.all:narrow(1, 3, 1)
    same({ { 1114 }, { 1114 } }, { sum(), sum() })
    assert.equal(4, runs())
  end)

  it("sees that two storages are the same imported memory", function()
    local function twin(x) return gpu.fromDlpack(x:toDlpack()) end
    local function bump(x, y) return x:add(1) + y end
    local both, x = gpu.compile(bump), vector(1, 2)
    same({ 12, 23 }, both(vector(1, 2), vector(10, 20)))
    same({ 4, 6 }, both(x, twin(x)))
    same({ 6, 8 }, both(twin(x), x))

    local named = gpu.compile(function(y) return bump(x, y) end)
    same({ 14, 25 }, named(vector(10, 20)))
    support.fails(function() named(twin(x)) end, "uses an argument's memory in another way")
    same({ 4, 5 }, x)
  end)

  it("follows an upvalue that was also its argument", function()
    local first = vector(1)
    local current = first
    local sum = gpu.compile(function(x) return x + current end)
    same({ 2 }, sum(first))
    current = vector(5)
    same({ { 6 }, { 6 } }, { sum(first), sum(first) })
  end)

  it("follows a tensor that it only returns, whole or in part", function()
    local whole, part = vector(1), vector(2, 3)
    local get = gpu.compile(function() return whole, part:narrow(1, 2, 1) end)
    same({ { 1 }, { 3 } }, { get() })
    whole = vector(4)
    same({ { 4 }, { 3 } }, { get() })
    part = vector(5, 6)
    same({ { 4 }, { 6 } }, { get() })
  end)

  it("follows fields that are keyed by an object, or inherited", function()
    local layer, class = {}, { w = vector(10) }
    local cache, object = { [layer] = vector(1) }, setmetatable({}, { __index = class })
    local sum = gpu.compile(function() return cache[layer] + object.w end)
    same({ 11 }, sum())
    cache[layer] = vector(2)
    same({ 12 }, sum())
    class.w = vector(20)
    same({ 22 }, sum())
  end)

  it("is not recorded at every call for an argument that it could also reach", function()
    local buffer, batch = vector(1, 2), {}
    local double, runs = counted(function(x) return x * 2 + #batch end)
    for i = 1, 6 do
      batch.x = i <= 3 and buffer:narrow(1, 1, 1) or vector(1)
      same({ 2 }, double(batch.x))
    end
    assert.equal(2, runs())
  end)

  it("sees into the functions that it is given and returns", function()
    local w = vector(1, 2)
    local function total() return w:sum() end
    local later = gpu.compile(function(get, x)
      local y = get() + x
      return function() return y end
    end)
    local first, second = later(total, vector(10)), later(total, vector(20))
    same({ { 13 }, { 23 } }, { first(), second() })
    local now = gpu.compile(function(get) return get() end)
    same({ 3 }, now(total))
    w:resize(1)
    same({ 1 }, now(total))
  end)

  it("draws what the plain calls draw, after a new seed too", function()
    local function draw() return gpu.rand(3) end
    local compiled = gpu.compile(draw)
    for seed = 1, 2 do
      gpu.manualSeed(seed)
      local expected = { draw(), draw(), draw() }
      gpu.manualSeed(seed)
      same(expected, { compiled(), draw(), compiled() })
    end
  end)

  it("follows autocast, and runs inside itself, gpu.capture and gpu.grad", function()
    local square = gpu.compile(function(x) return x * x end)
    local x = gpu.full(3, 1, 1)
    same({ { 9 } }, square(x))
    assert.equal("bfloat16", gpu.autocast("bfloat16", square, x):dtype())
    assert.equal("float32", square(x):dtype())
    same({ { 81 } }, gpu.compile(function(y) return square(square(y)) end)(x))
    same({ { 6 } }, gpu.grad(function(y) return square(y):sum() end)(x))
    local graph, y = gpu.capture(square, x)
    x:fill(4)
    graph()
    same({ { 16 } }, y)
  end)

  it("keeps a bounded number of recordings, the latest used", function()
    local fill, runs = counted(function(value) return gpu.full(value, 1) end)
    for value = 1, 40 do
      same({ { value }, { 1 } }, { fill(value), fill(1) })
    end
    assert.same({ 32, 40 }, { #gpu.graphs(fill), runs() })
  end)

  it("gives up recordings when memory runs out", function()
    local total = gpu.compile(function(count) return gpu.ones(count):cumsum():max() end)
    support.with_limit(device, 3e6, function()
      for count = 2e5, 2e5 + 5 do
        same({ count }, total(count))
      end
    end)
  end)

  it("records once for tensors that the module keeps notes on", function()
    local path = support.scratch_folder(finally) .. "/batch.t7"
    local double, runs = counted(function(x) return x * 2 end)
    for i = 1, 2 do
      gpu.save(path, vector(i))
      same({ 2 * i }, double(require("gpu.nn").freeze(gpu.load(path))))
    end
    assert.equal(1, runs())
  end)

  it("says what it cannot record and where, and changes nothing then", function()
    local x, state = vector(1), { n = 1 }
    local line = debug.getinfo(1, "l").currentline + 3
    local read = gpu.compile(function(y, fields)
      fields.n = 2
      return y:add(1):item() + 1
    end)
    fails(
      function() read(x, state) end,
      "spec.lua:" .. line .. ":",
      "reading a value",
      "gpu.compile"
    )
    same({ { 1 }, 1 }, { x, state.n })
    fails(function()
      gpu.compile(function(y) return y:item() end)(x)
    end, "compile_spec.lua:")
    assert.equal(state, select(2, pcall(gpu.compile(function() error(state) end))))
    line = debug.getinfo(1, "l").currentline + 2
    local show = gpu.compile(function(y)
      print(y)
      return y
    end)
    fails(function() show(x) end, "spec.lua:" .. line .. ":", "reading a value")
    fails(function() gpu.compile(x) end, "must be a function, not a tensor")
    fails(function() gpu.graphs(print) end, "a function from gpu.compile")
    local deep = {}
    for _ = 1, 200 do
      deep = { deep }
    end
    fails(function() read(deep) end, "more than 100 deep")
  end)

  it("gives lazy state its values even if the call then fails", function()
    local ones
    local fn = gpu.compile(function(fail)
      ones = ones or gpu.full(17, 2)
      assert(not fail, "asked to")
      return ones + 1
    end)
    fails(function() fn(true) end, "asked to")
    same({ 18, 18 }, fn(false))
  end)

  it("takes a batch from the CPU", function()
    local upload = gpu.compile(function(x) return x:to(device) + 1 end)
    for i = 1, 2 do
      same({ i + 1 }, upload(gpu.tensor({ i }, { device = "cpu" })))
    end
  end)
end)
