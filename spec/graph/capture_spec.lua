local gpu = require "gpu"
local support = require "spec.support"
local fails, same = support.fails, support.same

support.each_device("gpu.capture", function(device)
  it("records without running, and runs at each replay", function()
    local count = gpu.zeros(2)
    local replay = gpu.capture(function() count:add(1) end)
    same({ 0, 0 }, count)
    replay()
    replay()
    same({ 2, 2 }, count)
  end)

  it("reads its inputs afresh, and returns the function's results", function()
    local input = gpu.zeros(2, 2)
    local replay, output = gpu.capture(function(x) return (x * x):add(1) end, input)
    input:copy(gpu.tensor { { 1, 2 }, { 3, 4 } })
    replay()
    same({ { 8, 11 }, { 16, 23 } }, output)
  end)

  it("keeps its temporaries through collections, frees and other allocations", function()
    local total = gpu.zeros(1000)
    local replay = gpu.capture(function()
      for i = 1, 20 do
        local step = gpu.ones(1000):mul(i)
        total:add(step + 1)
        if i % 2 == 0 then step:free() end
        collectgarbage()
      end
    end)
    gpu.trim()
    local bystander = gpu.ones(100000)
    replay()
    replay()
    same(gpu.ones(1000):mul(460), total)
    assert.is_true(gpu.ones(100000):bytes() == bystander:bytes())
  end)

  it("replays tensors made from tables as they were", function()
    local replay, result = gpu.capture(function() return gpu.tensor({ 1, 2 }):add(10) end)
    collectgarbage()
    replay()
    replay()
    same({ 11, 12 }, result)
  end)

  it("draws the random numbers that the same calls would", function()
    local function draw() return gpu.rand(5):add(gpu.randn(5)) end
    gpu.manualSeed(3)
    local expected = { draw(), gpu.rand(1), draw() }
    gpu.manualSeed(99)
    local replay, drawn = gpu.capture(draw)
    gpu.manualSeed(3)
    replay()
    same(expected[1], drawn)
    same(expected[2], gpu.rand(1))
    replay()
    same(expected[3], drawn)
  end)

  it("copies from pinned memory at each replay", function()
    local host, target = gpu.zeros(2, { pinned = true }), gpu.zeros(2)
    local replay = gpu.capture(function() target:copy(host):mul(2) end)
    for i = 1, 3 do
      host:fill(i)
      replay()
    end
    host:fill(-1)
    same({ 6, 6 }, target)
  end)

  it("refuses to read or wait while recording, and then works again", function()
    local tensor = gpu.ones(2)
    for _, forbidden in ipairs {
      function() return tensor[1]:item() end,
      function() return tensor:totable() end,
      function() return gpu.buffer(1):read() end,
      function()
        gpu.time(function() end)
      end,
      function() gpu.manualSeed(1) end,
      function()
        gpu.capture(function() end)
      end,
      gpu.synchronize,
      gpu.event,
    } do
      fails(function()
        gpu.capture(function()
          tensor:add(1)
          forbidden()
        end)
      end, "inside gpu.capture")
    end
    same({ 2, 2 }, tensor:add(1))
    if device.kind == "cpu" then return end
    local host = tensor:cpu()
    fails(function() gpu.capture(tensor.copy, tensor, host) end, "pinned")
    fails(function() gpu.capture(host.add, host, 1) end, "could not replay work on the CPU")
  end)

  it("refuses a replay whose tensors were freed or moved", function()
    for _, spoil in ipairs { function(t) t:free() end, function(t) t:resize(100) end } do
      local tensor = gpu.zeros(2)
      local replay = gpu.capture(function() tensor:add(1) end)
      spoil(tensor)
      fails(replay, "freed, or moved by a resize")
    end
  end)

  it("gives its memory back when freed", function()
    local total = gpu.zeros(1)
    gpu.trim()
    local before = gpu.memory().used
    local replay = gpu.capture(function() total:sum(gpu.ones(1024), 1) end)
    assert.equal(before + 4096, gpu.memory().used)
    replay()
    replay:free()
    assert.equal(before, gpu.memory().used)
    fails(replay, "has been freed")
  end)
end)
