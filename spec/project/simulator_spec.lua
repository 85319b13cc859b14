-- The other specs trust the simulated machine to notice mistakes, so these make them on purpose.
local simulator = require "spec.support.simulator"

simulator.describe("the stand-in for CUDA", function()
  local function visible(machine, env)
    return machine:call(function(_, probe)
      local failure, count = probe.cuda("cudaGetDeviceCount", true)
      local gpus = { error = failure ~= 0 and failure or nil }
      for ordinal = 0, count - 1 do
        probe.cuda("cudaSetDevice", ordinal)
        gpus[ordinal + 1] = probe.currentGpu()
      end
      return gpus
    end, { env = env })
  end

  it("puts the fastest first, unless asked for PCI order", function()
    local machine = simulator.machine()
    assert.same({ 3, 4, 1, 2 }, visible(machine))
    assert.same({ 1, 2, 3, 4 }, visible(machine, { CUDA_DEVICE_ORDER = "PCI_BUS_ID" }))
  end)

  it("reads CUDA_VISIBLE_DEVICES as the driver does", function()
    local machine = simulator.machine()
    local uuid = machine.gpus[2].uuid
    for value, expected in pairs {
      ["2,0"] = { 1, 3 },
      ["0,2,-1,1"] = { 3, 1 },
      [" 1gpu2,2ampere"] = { 4, 1 },
      [uuid:sub(1, 12):upper()] = { 2 },
      [uuid .. ",0"] = { 2 },
      [""] = { error = 100 },
      ["7,0"] = { error = 100 },
      ["all"] = { error = 100 },
      ["0,0"] = { error = 101 },
    } do
      assert.same(expected, visible(machine, { CUDA_VISIBLE_DEVICES = value }), value)
    end
  end)

  it("gives a thread that chose no device a context on CUDA's first", function()
    local machine = simulator.machine()
    machine:call(function(_, probe) probe.cuda("cudaFree", 0) end)
    assert.same({ 3 }, machine:contexts())
  end)

  it("rejects memory, streams and events on the wrong GPU, and freed memory", function()
    local machine = simulator.machine()
    machine:call(function(_, probe)
      local _, memory = probe.cuda("cudaMalloc", true, 64)
      local _, stream = probe.cuda("cudaStreamCreateWithFlags", true, 0)
      local _, event = probe.cuda("cudaEventCreateWithFlags", true, 0)
      probe.cuda("cudaSetDevice", 1)
      assert(probe.cuda("cudaMemsetAsync", memory, 0, 64, 0) ~= 0)
      assert(probe.cuda("cudaMemsetAsync", memory, 0, 64, stream) ~= 0)
      assert(probe.cuda("cudaEventRecord", event, 0) ~= 0)
      probe.cuda("cudaSetDevice", 0)
      assert(probe.cuda("cudaMemsetAsync", memory, 0, 64, stream) == 0)
      assert(probe.cuda("cudaMemsetAsync", memory, 0, 65, stream) ~= 0)
      probe.cuda("cudaFree", memory)
      assert(probe.cuda("cudaFree", memory) ~= 0)
    end)
    assert.same({
      "a memset on GPU 4 was given memory of GPU 3",
      "a stream of GPU 3 was used while GPU 4 was current",
      "an event of GPU 3 was recorded on GPU 4",
      "a copy runs past the end of memory 1",
      "memory was freed twice, or never allocated",
    }, machine:violations())
    assert.same(
      { "createStream", "createEvent" },
      { machine:leaks()[1].call, machine:leaks()[2].call }
    )
  end)

  it("finds the pointers among a kernel's arguments", function()
    local machine = simulator.machine()
    machine:run(function(gpu, probe)
      gpu.use(2)
      local tensor = gpu.empty(1000):fill(1)
      probe.cuda("cudaFree", tensor:pointer())
      assert(not pcall(tensor.fill, tensor, 2))
      probe.exit(0)
    end)
    local launch, block = machine:log("launch")[1], machine:log "free"[1]
    assert.same({ 2, block.memory }, { launch.gpu, launch.operands[1] })
    assert.matches("was given memory that is freed", machine:violations()[1])
  end)

  it("moves real bytes, and loses them between broken peers", function()
    local function carry(gpu) return gpu.tensor({ 1, 2, 3 }, { device = 1 }):to(2):totable() end
    assert.same({ 1, 2, 3 }, simulator.machine():call(carry))
    local broken = simulator.machine { peers = "broken" }
    assert.same(
      0,
      broken:call(function(_, probe)
        local _, from = probe.cuda("cudaMalloc", true, 8)
        probe.cuda("cudaMemsetAsync", from, 1, 8, 0)
        probe.cuda("cudaSetDevice", 1)
        local _, to = probe.cuda("cudaMalloc", true, 8)
        probe.cuda("cudaMemsetAsync", to, 2, 8, 0)
        probe.cuda("cudaMemcpyPeerAsync", to, 1, from, 0, 8, 0)
        return (select(2, probe.cuda("cudaMemcpy", true, to, 8, 4)))
      end)
    )
  end)

  it("fails the nth call, and keeps failing after a fatal fault", function()
    local results = simulator.machine():call(function(_, probe)
      local results = {}
      for _, code in ipairs { 2, 700 } do
        probe.failCall(2, code)
        for _ = 1, 3 do
          results[#results + 1] = probe.cuda("cudaStreamQuery", 0)
        end
      end
      return results
    end)
    assert.same({ 0, 2, 0, 0, 700, 700 }, results)
  end)

  it("tells ordered work from work that could race", function()
    local machine = simulator.machine()
    machine:call(function(_, probe)
      local _, memory = probe.cuda("cudaMalloc", true, 8)
      local _, a = probe.cuda("cudaStreamCreateWithFlags", true, 1)
      local _, b = probe.cuda("cudaStreamCreateWithFlags", true, 1)
      local _, event = probe.cuda("cudaEventCreateWithFlags", true, 0)
      probe.cuda("cudaMemsetAsync", memory, 0, 8, a)
      probe.cuda("cudaEventRecord", event, a)
      probe.cuda("cudaMemsetAsync", memory, 0, 8, b)
      probe.cuda("cudaStreamWaitEvent", b, event, 0)
      probe.cuda("cudaMemsetAsync", memory, 0, 8, b)
    end)
    local log, sets = machine:log(), machine:log "memset"
    assert.is_false(simulator.ordered(log, sets[1], sets[2]))
    assert.is_true(simulator.ordered(log, sets[1], sets[3]))
  end)
end)
