local gpu = require "gpu"
local support = require "spec.support"
local fails = support.fails

local MiB = 2 ^ 20

local function block(mebibytes) return gpu.empty(mebibytes * MiB, { dtype = "uint8" }) end

-- Counts the collections during `fn` by an object that is replaced each time it is finalised.
local function count_collections(fn)
  local count, running = 0, true
  local function arm()
    local object = newproxy and newproxy(true) or setmetatable({}, { __gc = true })
    getmetatable(object).__gc = function()
      count = count + 1
      if running then arm() end
    end
  end
  arm()
  fn()
  running = false
  return count
end

describe("tensor objects", function()
  it("are errors, and no more, in a finaliser that runs after their own", function()
    local outcome
    do
      local box = {}
      local owner = newproxy and newproxy(true) or setmetatable({}, { __gc = true })
      getmetatable(owner).__gc = function()
        local other = gpu.ones(3, { device = "cpu" })
        outcome = { gpu.isTensor(box[1]), box[1]:isFreed(), pcall(other.add, other, box[1]) }
      end
      box[1] = gpu.ones(3, { device = "cpu" })
    end
    collectgarbage()
    assert.same({ true, true, false }, { support.unpack(outcome, 1, 3) })
    assert.matches("has been freed", outcome[4])
  end)

  it("are collected though Lua's own heap hardly grows", function()
    if not pcall(collectgarbage, "isrunning") then return pending "this Lua cannot tell" end
    local x = gpu.ones(2, 2, { device = "cpu" })
    local pause = collectgarbage("setpause", 1000)
    finally(function() collectgarbage("setpause", pause) end)
    gpu.trim()
    local as_large_as_heap = collectgarbage "count" * 1024 / 190
    assert.is_true(count_collections(function()
      for _ = 1, math.max(as_large_as_heap, 2 ^ 15) + 10 do
        x:t()
      end
    end) > 0)
  end)
end)

support.each_device("memory", function(device)
  local function floor() return device.kind == "cpu" and 512 * MiB or gpu.memory().total / 16 end

  before_each(function()
    gpu.trim()
    gpu.resetPeak()
  end)

  it("counts what is used, and the peak", function()
    local before, tensor = gpu.memory(), gpu.zeros(1000)
    assert.equal(before.used + 4000, gpu.memory().used)
    tensor:free()
    local after = gpu.memory()
    assert.same({ before.used, before.used + 4000 }, { after.used, after.peak })
    assert.is_true(after.reserved >= after.used and after.free <= after.total and after.free > 0)
    assert.is_nil(after.limit)
  end)

  it("holds at most twice the live bytes and a floor while temporaries are dropped", function()
    for _, live in ipairs { 0, 600 } do
      gpu.trim()
      gpu.resetPeak()
      local kept, base = block(live), gpu.memory().used - live * MiB
      for _ = 1, 1000 do
        block(16)
      end
      local bound, memory = base + 2 * (live + 16) * MiB + floor(), gpu.memory()
      assert.is_true(memory.peak <= bound and memory.reserved <= bound)
      kept:free()
    end
  end)

  it("collects once for many temporaries, even near the limit", function()
    support.with_limit(device, 200 * MiB, function()
      local kept = block(180)
      local collections = count_collections(function()
        for _ = 1, 1000 do
          block(1)
        end
      end)
      assert.is_true(collections < 100, collections .. " collections")
      kept:free()
    end)
  end)

  it("reports running out with the figures, and carries on", function()
    local kept = gpu.ones(3)
    fails(
      function() gpu.empty(2 ^ 48) end,
      "gpu.empty",
      "out of memory",
      "asked for 1.0 PiB",
      "this process holds",
      "is free"
    )
    assert.same({ 2, 2, 2 }, (kept + gpu.ones(3)):totable())
    assert.is_true(gpu.memory().peak < 2 ^ 40)
  end)

  it("keeps to a limit, collecting before it refuses", function()
    support.with_limit(device, 10 * MiB, function()
      local kept = block(6)
      fails(function() block(6) end, "asked for 6.0 MiB", "its limit of")
      fails(function() gpu.buffer(6 * MiB) end, "out of memory")
      fails(function() kept:resize(7 * MiB) end, "out of memory")
      assert.equal(6 * MiB, kept:nElement())
      kept = nil -- luacheck: no unused
      assert.equal(9 * MiB, block(9):nElement())
      assert.is_true(gpu.memory().peak <= gpu.memory().limit)
    end)
  end)

  it("frees a tensor that only LuaJIT's compiled code still holds", function()
    support.with_limit(device, 10 * MiB, function()
      local passes = 0
      for _ = 1, 5 do
        local held = block(6)
        local pass = assert(support.load "local held = ... return function() return held end")(held)
        for _ = 1, 1000 do
          passes = passes + pass():dim()
        end
      end
      assert.equal(5000, passes)
    end)
  end)

  it("leaves a stopped collector stopped", function()
    if not pcall(collectgarbage, "isrunning") then return pending "this Lua cannot tell" end
    finally(function() collectgarbage "restart" end)
    support.with_limit(device, 10 * MiB, function()
      collectgarbage "stop"
      for _ = 1, 20 do
        block(4)
      end
      assert.is_false(collectgarbage "isrunning")
    end)
  end)

  it("gives cached memory back on trim", function()
    local before = gpu.memory().reserved
    block(512):fill(1)
    assert.is_true(gpu.memory().reserved >= 512 * MiB)
    gpu.trim()
    assert.is_true(gpu.memory().reserved <= before + 64 * MiB)
  end)
end)
