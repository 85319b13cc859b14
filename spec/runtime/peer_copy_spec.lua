-- The routes that copies take on the simulated machine, and what they wait for.
local check_conflicts = require "spec.support.conflicts"
local simulator = require "spec.support.simulator"

local function count(entries, test)
  local found = 0
  for _, entry in ipairs(entries) do
    found = found + (test(entry) and 1 or 0)
  end
  return found
end

simulator.describe("a copy between GPUs", function()
  local BYTES = 20 * 2 ^ 20 + 3

  local function there_and_back(machine)
    return machine:call(function(gpu, _, bytes)
      local content = ("0123456789abc"):rep(math.ceil(bytes / 13)):sub(1, bytes)
      local here, there = gpu.buffer(content, { device = 1 }), gpu.buffer(bytes + 2, { device = 3 })
      local inner = there:view("uint8"):narrow(1, 2, bytes)
      for _ = 1, 2 do
        inner:copy(here:view "uint8")
      end
      return there:read() == "\0" .. content .. "\0" and inner:to(1):bytes() == content
    end, { args = { BYTES } })
  end

  local function direct_sizes(machine)
    local sizes = {}
    for _, copy in ipairs(machine:log "copy") do
      if copy.to ~= 0 and copy.from ~= 0 and copy.to ~= copy.from then
        sizes[#sizes + 1] = copy.bytes == BYTES and "data" or "test"
      end
    end
    return table.concat(sizes, " ")
  end

  for _, case in ipairs {
    { "goes peer to peer after one test in each direction", {}, "test data data test data" },
    { "does so without pools", { every = { noPools = true } }, "test data data test data" },
    { "goes through the host where peers are not offered", { peers = "unsupported" }, "" },
    { "goes through the host where peers lose data", { peers = "corrupt" }, "test test" },
    { "goes through the host where CUDA's own way does too", { peers = "broken" }, "test test" },
  } do
    it(case[1], function()
      local machine = simulator.machine(case[2])
      assert.is_true(there_and_back(machine))
      assert.equal(case[3], direct_sizes(machine))
      assert.same({ 1, 3 }, machine:contexts())
    end)
  end

  it("goes through the host while there is no memory for the test", function()
    local machine = simulator.machine()
    local content = machine:call(function(gpu)
      gpu.use(2, { limit = 1000 })
      return gpu.buffer(3):copy(gpu.buffer("abc", { device = 1 })):read()
    end)
    assert.same({ "abc", "" }, { content, direct_sizes(machine) })
  end)

  it("is refused inside gpu.capture", function()
    local message = simulator.machine():call(function(gpu)
      local x, y = gpu.empty(4), gpu.empty(4, { device = 2 })
      return select(2, pcall(gpu.capture, x.copy, x, y))
    end)
    assert.matches("could not replay a copy from GPU 2 to GPU 1", message)
  end)
end)

-- A launch outlasts the spec here, so a call that waited for one would never return.
simulator.describe("feeding a busy GPU", function()
  for _, peers in ipairs { "working", "corrupt" } do
    it("waits for nothing, with peers " .. peers, function()
      local machine = simulator.machine { launchSeconds = 1000, peers = peers }
      local other = machine:call(function(gpu)
        gpu.use(1)
        local busy, also_busy = gpu.ones(2 ^ 23), gpu.ones(2 ^ 23, { device = 2 })
        local ordinary = gpu.zeros(2 ^ 23, { device = "cpu" })
        for _, size in ipairs { 1, 2 ^ 10, 2 ^ 20, 2 ^ 23, 2 ^ 23 } do
          busy:narrow(1, 1, size):copy(ordinary:narrow(1, 1, size))
        end
        busy:copy(gpu.empty(2 ^ 23, { pinned = true }))
        gpu.empty(2 ^ 23, { pinned = true }):copy(busy):free()
        also_busy:copy(busy)
        for _ = 1, 500 do
          busy:add(1)
        end
        collectgarbage()
        return gpu.buffer("idle", { device = 3 }):read()
      end)
      assert.equal("idle", other)
      assert.is_true(check_conflicts(machine:log()) > 0)
      assert.equal(0, count(machine:log "free", function(entry) return entry.gpu == 0 end))
    end)
  end

  it("finds every file of kernels loaded, which CUDA would wait to do", function()
    local loaded = simulator.machine():call(function(gpu, probe)
      probe.failCall(0, 0, "cudaFuncGetAttributes")
      gpu.use(1)
      return probe.failCall(0)
    end)
    assert.is_true(loaded > 20)
  end)

  it("waits rather than pin memory without end", function()
    local machine = simulator.machine { launchSeconds = 1 }
    machine:call(function(gpu)
      local x = gpu.ones(2 ^ 24)
      for _ = 1, 12 do
        local pinned = gpu.empty(2 ^ 24, { pinned = true })
        x:narrow(1, 1, 1):copy(pinned:narrow(1, 1, 1))
        pinned:free()
      end
    end)
    assert.is_true(count(machine:log "allocate", function(entry) return entry.gpu == 0 end) <= 6)
  end)
end)

simulator.describe("pinned memory", function()
  local function pinned(machine, call)
    return count(machine:log(call), function(entry) return entry.gpu == 0 end)
  end

  it("is reused, and given back by gpu.trim", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      for size = 1000, 1020 do
        gpu.empty(size):copy(gpu.empty(size, { pinned = true }))
        collectgarbage()
      end
      gpu.trim()
    end)
    assert.same({ 1, {} }, { pinned(machine, "allocate"), machine:leaks() })
  end)

  it("is given back when much of it lies idle", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      for sixteenths = 9, 14 do
        gpu.empty(sixteenths * 2 ^ 24, { pinned = true }):free()
      end
    end)
    assert.same({ 6, 4 }, { pinned(machine, "allocate"), pinned(machine, "free") })
  end)

  it("is not handed to a forked child, which shares it with its parent", function()
    local status, content = simulator.machine():call(function(gpu, probe)
      local buffer = gpu.buffer(("x"):rep(2 ^ 24))
      gpu.buffer(10, { pinned = true }):free()
      local child = probe.fork()
      if child == 0 then
        local _, pinning = pcall(gpu.buffer, 10, { pinned = true })
        local _, reading = pcall(buffer.read, buffer)
        gpu.trim()
        local works = gpu.buffer("cpu", { device = "cpu" }):read() == "cpu"
        probe.exit(works and pinning:find "fork" and reading:find "fork" and 0 or 1)
      end
      return probe.wait(child), buffer:read(2 ^ 24)
    end)
    assert.same({ 0, "x" }, { status, content })
  end)
end)

simulator.describe("a large copy", function()
  it("reports a failure in any of its threads, and works the next time", function()
    local machine = simulator.machine()
    local messages, intact = machine:call(function(gpu, probe)
      -- More chunks than the most threads have slots for, so that some have to wait.
      local content, messages = ("abcdefg"):rep(2 ^ 23), {}
      local buffer = gpu.buffer(#content)
      for _, name in ipairs {
        "cudaHostAlloc",
        "cudaMemcpyAsync",
        "cudaEventRecord",
        "cudaEventQuery",
      } do
        for _, call in ipairs { "write", "read" } do
          gpu.trim()
          probe.failCall(name == "cudaHostAlloc" and 1 or 7, 999, name)
          messages[#messages + 1] =
            select(2, pcall(buffer[call], buffer, call == "write" and content or nil))
        end
      end
      local intact = buffer:write(content):read() == content
      gpu.trim()
      return messages, intact
    end)
    assert.equal(8, #messages)
    for _, message in ipairs(messages) do
      assert.matches("GPU 1 failed while", message:sub(1, 200))
    end
    assert.same({ true, {} }, { intact, machine:leaks() })
  end)
end)
