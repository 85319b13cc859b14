-- What a script does many times over must not cost more each time.
local simulator = require "spec.support.simulator"
local support = require "spec.support"

support.each_device("a tensor that grows a row at a time", function(device)
  local gpu = require "gpu"

  it("seldom moves, keeps its rows, and shows no spare room", function()
    local x, moves, address = gpu.empty(0), 0, nil
    for rows = 1, 2000 do
      x:resize(rows, 3)[rows]:fill(rows)
      if x:pointer() ~= address then moves = moves + 1 end
      address = x:pointer()
    end
    assert.is_true(moves < 40)
    assert.equal(6000, x:storage():nElement())
    support.same(gpu.range(1, 2000), x:select(2, 3))
    support.fails(function() x.new():set(x, 1, { 6001 }) end, "does not fit")
  end)

  it("takes no more than it needs the first time, or near a limit", function()
    local x = gpu.empty(1000)
    support.with_limit(device, 2 * 4400, function()
      local before = gpu.memory().used
      x:resize(1001)
      assert.equal(before + 4, gpu.memory().used)
    end)
    support.with_limit(device, 4100, function() x:resize(1002) end)
  end)
end)

simulator.describe("many streams", function()
  it("cost a few calls each, and none once they are collected and done", function()
    local made, waited, timed = simulator.machine({ workSeconds = 0 }):call(function(gpu, probe)
      local streams, shared = {}, gpu.ones(4)
      probe.failCall(0)
      for i = 1, 100 do
        streams[i] = gpu.stream()
        streams[i]:run(gpu.neg, shared):free()
      end
      local made = probe.failCall(0)
      shared:zero()
      for i = 1, #streams do
        streams[i] = nil
      end
      collectgarbage()
      gpu.synchronize()
      probe.failCall(0)
      gpu.synchronize()
      local waited = probe.failCall(0)
      gpu.time(shared.zero, shared)
      return made, waited, probe.failCall(0)
    end)
    assert.is_true(
      made < 100 * 30 and waited < 15 and timed < 40,
      made .. " " .. waited .. " " .. timed
    )
  end)

  it("that are dropped one after another are reused", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      for _ = 1, 500 do
        gpu.stream()
      end
    end)
    assert.is_true(#machine:log "createStream" < 100)
  end)

  it("that read one tensor, round after round, all come before the next write", function()
    local machine = simulator.machine { workSeconds = 1000 }
    machine:call(function(gpu)
      local streams, results, shared = {}, {}, gpu.empty(4)
      for i = 1, 20 do
        streams[i], results[i] = gpu.stream(), gpu.empty(4)
      end
      for i = 0, 69 do
        streams[i % 20 + 1]:run(gpu.neg, results[i % 20 + 1], shared)
      end
      shared:zero()
    end)
    local log, launches = machine:log(), machine:log "launch"
    assert.equal(71, #launches)
    for i = 1, 70 do
      assert.is_true(simulator.ordered(log, launches[i], launches[71]))
    end
  end)
end)
