-- What CUDA is asked to do, and in what order, read from the simulated machine's log.
local check_conflicts = require "spec.support.conflicts"
local simulator = require "spec.support.simulator"

local ordered = simulator.ordered

-- The first launch or copy after each `probe.mark`, by its label; and the whole log.
local function marked(machine)
  local log, work, label = machine:log(), {}, nil
  for _, entry in ipairs(log) do
    if entry.call == "mark" then label = entry.label end
    if label and (entry.call == "launch" or entry.call == "copy") then
      work[label], label = entry, nil
    end
  end
  return work, log
end

simulator.describe("a stream", function()
  it("keeps its work on its own GPU, whichever is selected", function()
    local machine = simulator.machine()
    local inside, after = machine:call(function(gpu, probe)
      gpu.use(2)
      local elsewhere = gpu.empty(4)
      local inside = gpu.stream(4):run(function()
        probe.mark "own"
        gpu.ones(4)
        probe.mark "other"
        elsewhere:zero()
        return probe.currentGpu()
      end)
      probe.mark "outside"
      gpu.ones(4, { device = 4 })
      return inside, probe.currentGpu()
    end)
    local work = marked(machine)
    assert.same({ 4, 2, { 2, 4 } }, { inside, after, machine:contexts() })
    assert.same({ 4, 2, 4 }, { work.own.gpu, work.other.gpu, work.outside.gpu })
    assert.not_equal(work.own.stream, work.outside.stream)
  end)

  it("waits for conflicting work, and for no other", function()
    local machine = simulator.machine { workSeconds = 1000 }
    machine:call(function(gpu, probe)
      local x, first, second, apart = gpu.empty(4), gpu.empty(4), gpu.empty(4), gpu.empty(4)
      local pinned, batch = gpu.empty(4, { pinned = true }), gpu.empty(4)
      local function step(label, stream, fn, ...)
        probe.mark(label)
        stream:run(fn, ...)
      end
      local a, b, c, d = gpu.stream(), gpu.stream(), gpu.stream(), gpu.stream()
      step("write", a, x.fill, x, 1)
      step("apart", a, apart.fill, apart, 1)
      step("read", b, first.copy, first, x)
      step("reread", c, second.copy, second, x)
      step("upload", d, batch.copy, batch, pinned)
      step("overwrite", d, x.fill, x, 2)
    end)
    local work, log = marked(machine)
    local function follows(later, earlier) return ordered(log, work[earlier], work[later]) end
    assert.is_true(follows("read", "write") and follows("reread", "write"))
    assert.is_true(follows("overwrite", "read") and follows("overwrite", "reread"))
    assert.is_false(follows("reread", "read"))
    assert.is_false(follows("read", "apart") or follows("overwrite", "apart"))
    assert.is_false(follows("upload", "write"))
  end)

  it("frees shared memory after its last use, and holds up none of its users for that", function()
    local machine = simulator.machine { workSeconds = 1000 }
    machine:call(function(gpu, probe)
      local x, stream = gpu.ones(4), gpu.stream()
      probe.mark "read"
      stream:run(x.clone, x)
      x:free()
      probe.mark "next"
      gpu.ones(4)
    end)
    local work, log = marked(machine)
    assert.is_true(ordered(log, work.read, machine:log("free")[1]))
    assert.is_false(ordered(log, work.read, work.next))
  end)

  it("follows a stream or an event of another GPU when told to, up to that point", function()
    local machine = simulator.machine { workSeconds = 1000 }
    local done, refusal = machine:call(function(gpu, probe)
      local function step(label, stream)
        probe.mark(label)
        stream:run(gpu.ones, 4)
      end
      local a, b, c = gpu.stream(1), gpu.stream(2), gpu.stream(3)
      step("before", a)
      local event = a:run(gpu.event)
      step("between", a)
      step("afterEvent", b:wait(event))
      step("afterStream", c:wait(a))
      return a:done() or event:done(), select(2, pcall(event.elapsed, event, b:run(gpu.event)))
    end)
    local work, log = marked(machine)
    assert.is_true(ordered(log, work.before, work.afterEvent))
    assert.is_false(ordered(log, work.between, work.afterEvent))
    assert.is_true(ordered(log, work.between, work.afterStream))
    assert.is_false(done)
    assert.matches("GPU 1 and GPU 2", refusal)
  end)

  it("follows other code's work on memory whose pointer was taken", function()
    local machine = simulator.machine { workSeconds = 1000 }
    machine:call(function(gpu, probe)
      local x, a, b = gpu.empty(4), gpu.stream(), gpu.stream()
      a:run(function()
        local pointer = x:pointer()
        gpu.ones(4):add(x)
        assert(probe.cuda("cudaMemsetAsync", pointer, 0, 16, a:pointer()) == 0)
      end)
      probe.mark "read"
      b:run(x.clone, x)
    end)
    local work, log = marked(machine)
    assert.is_true(ordered(log, machine:log("memset")[1], work.read))
  end)

  it("costs no event for each call while the script holds none", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      local x = gpu.ones(4)
      coroutine.wrap(function() gpu.stream() end)()
      collectgarbage()
      for _ = 1, 50 do
        x = x + 1
      end
    end)
    assert.is_true(#machine:log "record" <= 3)
  end)

  it("does not repeat work when an event cannot be made after it", function()
    local machine = simulator.machine()
    local OUT_OF_MEMORY = 2
    local added = machine:call(function(gpu, probe, code)
      local stream, x = gpu.stream(), gpu.empty(4)
      probe.failCall(1, code, "cudaEventCreateWithFlags")
      return (pcall(stream.run, stream, x.add, x, 1))
    end, { args = { OUT_OF_MEMORY } })
    assert.same({ false, 1 }, { added, #machine:log "launch" })
  end)

  for _, peers in ipairs { "working", "unsupported" } do
    it("leaves no race in a random program on three GPUs, with peers " .. peers, function()
      -- Work that takes a while is seldom seen finished, which would excuse any order.
      local machine = simulator.machine { peers = peers, workSeconds = 0.002 }
      machine:call(function(gpu)
        local devices = { gpu.use(1), gpu.device(2), gpu.device(4) }
        for seed, size in ipairs { 100, 10000 } do
          require "spec.support.shuffle" {
            seed = seed,
            size = size,
            steps = 300,
            devices = devices,
            streams = 2,
          }
        end
      end)
      assert.is_true(check_conflicts(machine:log()) > 300)
      assert.same({ 1, 2, 4 }, machine:contexts())
    end)
  end
end)

simulator.describe("gpu.time", function()
  it("leaves out earlier work, on the stream that it uses and on others", function()
    local times = simulator.machine({ launchSeconds = 0.2 }):call(function(gpu)
      local x, y, stream = gpu.empty(4), gpu.empty(4), gpu.stream()
      local function work(tensor, launches)
        for _ = 1, launches do
          tensor:zero()
        end
      end
      work(x, 500)
      stream:run(work, y, 5)
      return {
        gpu.time(stream.run, stream, work, y, 1),
        gpu.time(function() gpu.stream():run(work, y, 1) end),
        (gpu.time(gpu.with, 2, function() gpu.ones(4) end)),
      }
    end)
    for i = 1, 3 do
      assert.is_true(times[i] > 0.199 and times[i] < 1, i .. ": " .. times[i])
    end
  end)
end)

simulator.describe("examples/two_gpus.lua", function()
  local function run(machine)
    local result =
      machine:run { simulator.interpreter, "examples/two_gpus.lua", "--size=64", "--products=40" }
    assert.equal(0, result.status, result.stderr)
    return result.stdout
  end

  it("shares the products among all the GPUs", function()
    local output, total = run(simulator.machine { launchSeconds = 0.005 }), 0
    for gpu = 1, 4 do
      local taken = tonumber(output:match(("on GPU %d, [^:]*: (%%d+) products"):format(gpu)))
      assert.is_true(taken >= 2)
      total = total + taken
    end
    assert.equal(40, total)
    assert.matches("speed%-up: %d", output)
  end)

  it("uses two streams on one GPU, and says so", function()
    local output = run(simulator.machine { gpus = 1 })
    assert.matches("one device, so two streams", output)
    assert.matches("stream 2 on GPU 1", output)
  end)
end)
