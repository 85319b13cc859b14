local gpu = require "gpu"
local shuffle = require "spec.support.shuffle"
local support = require "spec.support"

local fails, same = support.fails, support.same

-- Compiled traces keep closures alive, and their tensors would count as leaks.
if jit then after_each(function() jit.flush() end) end

-- Queues work that keeps a GPU's stream behind the host for a while, and leaves most cores free.
local function delayer(device)
  if device.kind == "cpu" then
    return function() end
  end
  local from = gpu.zeros(2 ^ 22, { pinned = true })
  return function(where) gpu.empty(2 ^ 22, { device = where }):copy(from):free() end
end

support.each_device("a stream", function(device)
  it("belongs to the selected device, or to the one named", function()
    assert.equal(device, gpu.stream():device())
    gpu.use "cpu"
    local stream = gpu.stream(device)
    assert.equal(device, stream:device())
    assert.equal("cpu", gpu.current().kind)
    assert.matches(
      device.kind == "cpu" and "^stream on the CPU$" or "^stream on GPU",
      tostring(stream)
    )
  end)

  it("passes arguments and results through run, nils included", function()
    local function pack(...) return { n = select("#", ...), ... } end
    local results = pack(gpu.stream():run(function(...) return select("#", ...), ... end, 1, nil))
    assert.same({ n = 3, 2, 1 }, results)
    local many = { string.byte(("x"):rep(5000), 1, -1) }
    assert.equal(5000, select("#", gpu.stream():run(support.unpack, many)))
  end)

  it("selects its device inside run, and restores the selection, on error too", function()
    local stream, problem = gpu.stream(), {}
    gpu.use "cpu"
    assert.equal(device, stream:run(gpu.zeros, 2):device())
    assert.equal("cpu", gpu.current().kind)
    assert.equal(problem, select(2, pcall(stream.run, stream, error, problem)))
    assert.equal("cpu", gpu.current().kind)
  end)

  it("is done after synchronize, and gives itself back from wait", function()
    local stream, other, delay = gpu.stream(), gpu.stream(), delayer(device)
    other:run(delay, device)
    assert.equal(stream, stream:wait(other):wait(gpu.event()):wait(stream))
    stream:synchronize()
    assert.is_true(stream:done())
    assert.is_true(other:done())
  end)

  it("needs no call to hand a tensor on: to be read, overwritten or freed", function()
    local first, second, delay = gpu.stream(), gpu.stream(), delayer(device)
    local function late(stream, fn)
      return stream:run(function()
        delay(device)
        return fn()
      end)
    end
    local x = gpu.zeros(1000)
    late(first, function() x:fill(1) end)
    local doubled = second:run(function() return x * 2 end)
    local copied = late(first, function() return x:clone() end)
    second:run(function() x:fill(5) end)
    local last = late(first, function() return x + 1 end)
    second:run(function()
      x:free()
      gpu.empty(1000):fill(9)
    end)
    same({ 2, 1, 6 }, { doubled[1000], copied[1000], last[1000] })
  end)

  -- A few threads add all of these terms, so the next kernel has started long before they write.
  it("keeps each kind of kernel behind a slow one", function()
    local rows, terms = gpu.ones(20000, { dtype = "int64" }), gpu.rand(20000, 32)
    local first = rows:narrow(1, 1, 1)
    local function late() return gpu.zeros(32, 32):indexAdd(1, rows, terms) end
    for name, follow in pairs {
      add = function(x) return x:add(1) end,
      clone = function(x) return x:clone() end,
      transpose = function(x) return x:t():contiguous() end,
      random = function(x) return x:random(7, 7) end,
      sum = function(x) return x:sum(1) end,
      dot = function(x) return x:dot(x) end,
      cumsum = function(x) return x:cumsum(1) end,
      rowSoftmax = function(x) return x:softmax(2) end,
      columnSoftmax = function(x) return x:softmax(1) end,
      index = function(x) return x:index(1, first) end,
      indexAdd = function(x) return x:indexAdd(1, first, terms[1]) end,
    } do
      local settled = late()
      gpu.synchronize()
      same(follow(settled), follow(late()), 0, name)
    end
  end)

  it("finishes its work after it has been collected", function()
    local x, delay = gpu.zeros(10), delayer(device)
    for _ = 1, 20 do
      gpu.stream():run(function()
        delay(device)
        x:add(1)
      end)
      collectgarbage()
    end
    assert.equal(20, x[10])
  end)

  it("orders a replay against other streams", function()
    local x, stream, delay = gpu.zeros(10), gpu.stream(), delayer(device)
    local double = gpu.capture(function() x:mul(2) end)
    delay(device)
    x:add(1)
    stream:run(double)
    assert.equal(3, x:add(1)[1])
  end)

  it("gives the results of one stream, whichever streams a random program takes", function()
    local on_gpu = device.kind ~= "cpu"
    -- One size for each way that a copy from ordinary memory can go.
    for seed, size in ipairs(on_gpu and { 500, 500, 50000, 50000, 2500000 } or { 100, 1000 }) do
      local plan = { seed = seed, size = size, devices = { device }, streams = 0 }
      plan.steps = (size > 1e6 or on_gpu and support.sanitized) and 200 or 1000
      local expected = shuffle(plan)
      plan.streams, plan.delay = 4, delayer(device)
      local actual = shuffle(plan)
      assert.equal(#expected, #actual)
      for i = 1, #expected do
        assert.is_true(expected[i] == actual[i], ("seed %d: result %d differs"):format(seed, i))
      end
    end
  end)

  it("explains wrong arguments", function()
    local stream = gpu.stream()
    fails(function() stream:run(5) end, "stream:run", "function", "5")
    fails(function() stream.run(print) end, "stream:run", "colon")
    fails(function() stream:wait(gpu.zeros(1)) end, "stream:wait", "a stream or an event")
    fails(function() gpu.stream(0) end, "gpu.stream", "numbered from 1")
    fails(function() gpu.event(stream) end, "gpu.event")
    fails(function() gpu.event():elapsed(stream) end, "event:elapsed", "an event")
    fails(function() gpu.time(5) end, "gpu.time", "function")
  end)

  it("refuses to wait, mark or time inside gpu.capture", function()
    local stream = gpu.stream()
    fails(function() gpu.capture(stream.synchronize, stream) end, "inside gpu.capture")
    fails(function() gpu.capture(gpu.synchronize) end, "inside gpu.capture")
    fails(function() gpu.capture(gpu.event) end, "inside gpu.capture")
    fails(function() gpu.capture(gpu.time, print) end, "inside gpu.capture")
  end)
end)

support.each_device("an event", function(device)
  it("is done after synchronize, as are the events before it", function()
    local first = gpu.event()
    delayer(device)(device)
    local second = gpu.event()
    second:synchronize()
    assert.is_true(first:done() and second:done())
    assert.equal(device, second:device())
  end)

  it("measures seconds that add up, and that are negative backwards", function()
    local events = {}
    for i = 1, 3 do
      gpu.rand(300, 300):exp()
      events[i] = gpu.event()
    end
    local first, second = events[1]:elapsed(events[2]), events[2]:elapsed(events[3])
    assert.is_true(first > 0 and second > 0)
    same(first + second, events[1]:elapsed(events[3]), 1e-5)
    same(-first, events[2]:elapsed(events[1]), 1e-5)
  end)
end)

support.each_device("gpu.time", function(device)
  it("gives seconds and then the function's results, with its work finished", function()
    local stream, delay = gpu.stream(), delayer(device)
    local inside
    local seconds, sum, word = gpu.time(function(a, b)
      local start = gpu.event()
      stream:wait(start):run(delay, device)
      inside = { start, stream:run(gpu.event) }
      stream:run(gpu.ones, 1)
      return a + b, "word"
    end, 1, 2)
    assert.same({ 3, "word", true }, { sum, word, inside[2]:done() })
    assert.is_true(seconds >= inside[1]:elapsed(inside[2]))
  end)

  it("passes an error on unchanged", function()
    local problem = {}
    assert.equal(problem, select(2, pcall(gpu.time, error, problem)))
  end)
end)

support.each_gpu("a copy between ordinary memory and the GPU", function(device)
  local KIB, MIB = 2 ^ 10, 2 ^ 20
  -- No period that divides a chunk, so a misplaced one shows.
  local function pattern(bytes)
    local random, unit = support.random(bytes), {}
    for i = 1, 4099 do
      unit[i] = string.char(random(0, 255))
    end
    return table.concat(unit):rep(math.ceil(bytes / 4099)):sub(1, bytes)
  end

  for _, busy in ipairs { false, true } do
    it("keeps every byte at each size, " .. (busy and "behind work" or "when idle"), function()
      local delay = delayer(device)
      for _, bytes in ipairs {
        1,
        2 * KIB,
        2 * KIB + 1,
        2 * MIB + 1,
        8 * MIB,
        8 * MIB + 1,
        70 * MIB - 3,
      } do
        local content, buffer = pattern(bytes), gpu.buffer(bytes + 2):fill(33)
        local host = gpu.buffer(content, { device = "cpu" }):view "uint8"
        for _ = 1, busy and 20 or 0 do
          delay(device)
        end
        buffer:view("uint8"):narrow(1, 2, bytes):copy(host)
        host:zero()
        assert.is_true(buffer:read() == "!" .. content .. "!", bytes .. " bytes")
      end
    end)
  end
end)

support.each_device("examples/two_gpus.lua", function(device)
  it("gets the same sum from two streams as from one", function()
    local command = "%s examples/two_gpus.lua --size 200 --products 10 --useDevice %s"
    local output, status =
      support.shell(command:format(support.quote(support.interpreter), device.uuid or "cpu"))
    assert.equal(0, status, output)
    assert.matches("two streams share it.*speed%-up: %d", output)
  end)
end)
