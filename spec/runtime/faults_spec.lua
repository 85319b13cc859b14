-- Fails each driver call in turn across a typical script, on the simulated machine.
local simulator = require "spec.support.simulator"

local OUT_OF_MEMORY, ILLEGAL_ADDRESS, UNKNOWN = 2, 700, 999

-- Runs in the child. Returns how many calls the script makes, and the message of each failed run.
local function run_failing(gpu, probe, code, recovers, only)
  local function script()
    gpu.use(2)
    local x, w = gpu.randn(64, 48), gpu.tensor { { 1, 2 }, { 3, 4 } }
    local pinned = gpu.ones(64, 48, { pinned = true })
    local stream = gpu.stream()
    stream:run(function() x:add(x:clone():copy(pinned)) end)
    local y = (x:double():t() * x:double()):float():softmax()
    y:index(1, gpu.randperm(48)):sort()
    local replay = gpu.capture(function() w:mm(w, w):add(gpu.rand(2, 2)) end)
    gpu.time(replay)
    gpu.event():synchronize()
    y:to(3):resize(100, 100):cpu()
    return y:sum(), y:totable()
  end

  local function count_calls()
    script()
    probe.failCall(0)
    script()
    return probe.failCall(0)
  end

  gpu.use(1) -- a driver that fails to start stays failed, and has specs of its own
  local messages, calls = {}, only or count_calls()
  for nth = only or 1, calls do
    probe.failCall(nth, code)
    local returned, message = pcall(script)
    probe.failCall(0)
    if not returned then messages[#messages + 1] = message end
    if recovers then script() end
    collectgarbage()
  end
  gpu.trim()
  gpu.use "cpu"
  return calls, messages, gpu.ones(3):sum()
end

simulator.describe("a failing driver call", function()
  local function check(code, only)
    local machine = simulator.machine()
    local recovers = code ~= ILLEGAL_ADDRESS
    local calls, messages, sum = machine:call(run_failing, { args = { code, recovers, only } })
    for _, message in ipairs(messages) do
      assert.matches("GPU %d", message)
    end
    assert.equal(3, sum)
    -- Closing hands one pinned block for each GPU, with its event, to the process's cache.
    local leaks = recovers and machine:leaks() or {}
    assert.is_true(#leaks <= 2 * 3)
    for _, leak in ipairs(leaks) do
      assert.is_true(
        leak.call == "createEvent" or (leak.gpu == 0 and leak.bytes == 4096),
        leak.text
      )
    end
    return calls, messages
  end

  it("is an error that names the GPU and leaks nothing, wherever it comes", function()
    local calls, messages = check(UNKNOWN)
    assert.is_true(#messages > calls / 2 and calls > 40)
  end)

  it("is the same while the GPUs start", function()
    for nth = 1, 24 do
      check(UNKNOWN, nth)
    end
  end)

  it("never has an update in place made twice, whichever of its launches lacks memory", function()
    for _, name in ipairs { "add", "addmm" } do
      for nth = 1, 4 do
        local machine = simulator.machine()
        machine:call(function(gpu, probe, method, launch)
          local x, y = gpu.empty(2049, 2049), gpu.empty(2049, 2049)
          probe.failCall(launch, 2, "cudaLaunchKernelExC")
          pcall(x[method], x, y, method == "addmm" and y or nil)
        end, { args = { name, nth } })
        local updates = 0
        for _, entry in ipairs(machine:log "launch") do
          if entry.kernel:find "map_packs" or entry.kernel:find "split_product" then
            updates = updates + 1
          end
        end
        assert.equal(1, updates, name .. ", launch " .. nth)
      end
    end
  end)

  it("is mostly survived when memory was short for a moment", function()
    local calls, messages = check(OUT_OF_MEMORY)
    assert.is_true(#messages < calls / 2)
  end)

  it("is known for fatal when cuBLAS is the first to meet it", function()
    local message = simulator.machine():call(function(gpu, probe)
      local a = gpu.empty(512, 512, { dtype = "float64" })
      probe.failCall(1, 700, "cublasLtMatmul")
      return select(2, pcall(gpu.mm, a, a))
    end)
    assert.matches("must restart", message)
  end)

  it(
    "says that the process must restart after a fatal fault, and leaves the CPU working",
    function()
      for nth = 30, 120, 5 do
        local _, messages = check(ILLEGAL_ADDRESS, nth)
        assert.matches("must restart", messages[1])
      end
    end
  )
end)
