-- Reading elements waits for a GPU only if something may have written them.
local simulator = require "spec.support.simulator"
local support = require "spec.support"

simulator.describe("reading elements", function()
  it("makes no call to CUDA after the first, whatever else is queued", function()
    local total, calls = simulator.machine():call(function(gpu, probe)
      local host = gpu.range(1, 6000, { device = "cpu" }):view(100, 60)
      local x, other = host:to(1), gpu.empty(100, 60, { device = 1 })
      local total = x[50][1]
      other:add(x)
      probe.failCall(0)
      for i = 1, 100 do
        total = total + x[i][2] + x[{ i, 3 }] + x[i]:totable()[60] + x:sub(i, i, 4, 4):item()
      end
      return total, probe.failCall(0)
    end)
    assert.same({ 2941 + 4 * 60 * 4950 + 100 * 69, 0 }, { total, calls })
  end)

  it("of a large tensor fetches stretches, in either direction", function()
    local machine = simulator.machine()
    local wrong = machine:call(function(gpu)
      local x, wrong = gpu.range(1, 50001, { device = "cpu" }):to(1), 0
      for i = -50001, 50001 do
        if i ~= 0 and x[math.abs(i)] ~= math.abs(i) then wrong = wrong + 1 end
      end
      return wrong
    end)
    assert.equal(0, wrong)
    assert.is_true(#machine:log "copy" <= 16)
  end)

  it("fetches little where every read follows a write", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      local x = gpu.empty(16000)
      for i = 1, 3 do
        x[i] = x[i] + 1
      end
    end)
    assert.equal(4096, machine:log("copy")[3].bytes)
  end)

  it("goes to the GPU again after every kind of write", function()
    local stale = simulator.machine():call(function(gpu, probe)
      gpu.use(1)
      local once = { grid = 1, block = 1 }
      local kernel = gpu.kernel("__global__ void f(float *a, const float *b) {}", "f")
      local function replayed(fn, ...) return (gpu.capture(fn, ...)) end
      -- Each prepares a write to x.
      local writes = {
        element = function(x)
          return function() x[4] = 1 end
        end,
        view = function(x)
          return function() x:narrow(1, 3, 2):zero() end
        end,
        upload = function(x)
          return function() x:copy(gpu.empty(4, { device = "cpu" })) end
        end,
        pinned = function(x)
          return function() x:copy(gpu.empty(4, { pinned = true })) end
        end,
        peer = function(x)
          return function() x:copy(gpu.empty(4, { device = 2 })) end
        end,
        batch = function(x)
          return function() gpu.copyEach({ x, gpu.empty(4) }, { gpu.empty(4), gpu.empty(4) }) end
        end,
        stream = function(x)
          return function() gpu.stream():run(x.zero, x) end
        end,
        growth = function(x)
          return function() x:resize(400) end
        end,
        pointer = function(x)
          return function() x:pointer() end
        end,
        replay = function(x) return replayed(x.zero, x) end,
        kernel = function(x)
          return function() kernel(once, x, false) end
        end,
        ["a kernel that kept the address"] = function(x)
          kernel(once, false, x)
          return function() kernel(once, false, false) end
        end,
        ["a replay of that"] = function(x)
          kernel(once, false, x)
          return replayed(function() kernel(once, false, false) end)
        end,
      }
      local stale = {}
      for name, prepare in pairs(writes) do
        local x = gpu.empty(4)
        local write = prepare(x)
        local _ = x[1]
        write()
        probe.failCall(0)
        _ = x[1]
        if probe.failCall(0) == 0 then stale[#stale + 1] = name end
      end
      return stale
    end)
    assert.same({}, stale)
  end)

  it("sees what is written through a pointer that was taken long ago", function()
    local seen = simulator.machine():call(function(gpu, probe)
      local x, seen = gpu.empty(4, { dtype = "uint8" }), {}
      local pointer, stream = x:pointer(), gpu.stream():pointer()
      for byte = 1, 3 do
        assert(probe.cuda("cudaMemsetAsync", pointer, byte, 4, stream) == 0)
        gpu.synchronize()
        seen[byte] = x[2]
      end
      return seen
    end)
    assert.same({ 1, 2, 3 }, seen)
  end)

  it("keeps nothing from a read that failed", function()
    local failed, value = simulator.machine():call(function(gpu, probe)
      local x = gpu.tensor { 1, 2 }
      local _ = x[1]
      x:copy(gpu.tensor({ 3, 4 }, { device = "cpu" }))
      probe.failCall(1, 1, "cudaMemcpyAsync")
      return not pcall(x.select, x, 1, 1), x[1]
    end)
    assert.same({ true, 3 }, { failed, value })
  end)
end)

support.each_device("elements that are read between writes", function()
  it("are always the latest", function()
    local gpu, random = require "gpu", support.random(5)
    local x, stream, expected = gpu.zeros(40000), gpu.stream(), {}
    local step, steps = gpu.capture(function() x:add(1) end), 0
    for _ = 1, 300 do
      local at, kind = random(1, 8) * 5000 - random(0, 2), random(1, 6)
      if kind == 1 then
        step()
        steps = steps + 1
      elseif kind == 2 then
        stream:run(x.fill, x:narrow(1, at, 1), at)
        expected[at] = at - steps
      else
        assert.equal((expected[at] or 0) + steps, x[at])
      end
    end
    step:free()
  end)
end)
