-- luacheck: globals host
-- Every function here runs in spec/support/host/, a C program that embeds the module.
local gpu = require "gpu"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local BUILD = os.getenv "GPU_BUILD"
local HOST = os.getenv "GPU_HOST" or BUILD .. "/host"

-- Gives the results of each state, as lists.
local function in_states(machine, threads, rounds, fn, ...)
  local under = { HOST, tostring(threads), tostring(rounds) }
  return machine:start(fn, { under = under, args = { ... } }):allResults()
end

local function in_host(machine, fn, ...)
  local results = in_states(machine, 1, 1, fn, ...)[1]
  return support.unpack(results, 1, results.n)
end

-- Works in a state of its own beside others, and gives what it read back.
local function busy_state(gpu, _, devices) -- luacheck: ignore 431
  local device = gpu.use(devices[(host.thread - 1) % #devices + 1])
  local text = ("thread %d "):format(host.thread):rep(2 ^ 20 + 77)
  local stream, pinned = gpu.stream(), gpu.buffer(#text, { pinned = true })
  local sent = stream:run(gpu.buffer, text)
  local moved = sent:view("uint8"):to(devices[host.thread % #devices + 1])
  pinned:view("uint8"):copy(moved)
  local x = gpu.ones(40, 40)
  local graph = gpu.capture(function() x:mul(2) end)
  gpu.time(graph)
  local lent = host.lend(host.describe(x))
  stream:run(function() return lent * lent end)
  x:index(1, gpu.tensor({ 2, 1 }, { dtype = "int64" }))
  if host.thread == 1 then gpu.trim() end
  host.kept = { x, lent, stream, graph, gpu.event() } -- for lua_close to deal with
  return pinned:read() == text and moved:bytes() == text and x:device() == device
end

local function check_busy_states(machine, devices)
  local results = in_states(machine, 4, 3, busy_state, devices)
  assert.equal(12, #results)
  for _, result in ipairs(results) do
    assert.is_true(result[1])
  end
end

describe("a host", function()
  after_each(simulator.cleanUp)
  local function call(...) return in_host(simulator.realMachine(), ...) end

  it("finds only what the header declares exported", function()
    local header, declared, exported = assert(io.open "include/gpu.h"), {}, {}
    for name in header:read("*a"):gmatch "\nGPU_API int ([%w_]+)" do
      declared[name] = true
    end
    header:close()
    local module = support.quote(BUILD .. "/gpu/native.so")
    for name in support.shell("nm -D --defined-only " .. module):gmatch "(%S+)\n" do
      exported[name] = true
    end
    assert.is_true(declared.gpu_preload)
    assert.same(declared, exported)
  end)

  it("preloads the module with its Lua files in a folder that it names", function()
    local printed, odd_folder, no_package = call(function()
      for name in pairs(package.loaded) do
        if name:find "^gpu" then package.loaded[name] = nil end
      end
      package.path = ""
      host.preload "lua"
      local text = tostring(require("gpu").ones(2, { device = "cpu" }))
      local _, odd = host.preload "a;b"
      _G.package = nil
      return text, odd, select(2, host.preload())
    end)
    assert.matches("float32", printed)
    assert.matches("a;b", odd_folder)
    assert.matches("luaL_openlibs", no_package)
  end)

  it("lends its memory with no copy, at any strides", function()
    local rows, columns, same_address, selected = call(function(gpu) -- luacheck: ignore 431
      local data = host.memory()
      local x = host.lend { data = data, device = -1, dtype = "int32", size = { 2, 3 } }
      local t =
        host.lend { data = data, device = -1, dtype = "int32", size = { 3, 2 }, stride = { 1, 3 } }
      x:copy(gpu.range(1, 6, { device = "cpu" }))
      return x:totable(), t:totable(), x:pointer() == data, gpu.current()
    end)
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, rows)
    assert.same({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, columns)
    assert.is_true(same_address)
    assert.is_nil(selected)
  end)

  it("gets each loan back once: when freed, collected, or at the latest closed", function()
    local counts = call(function(gpu) -- luacheck: ignore 431
      local function lend(unreleased)
        return host.lend {
          data = host.memory(),
          device = -1,
          dtype = "uint8",
          size = { 8 },
          unreleased = unreleased,
        }
      end
      local freed, view = lend(), lend():narrow(1, 2, 2)
      host.kept = { lend(), lend(true), host.lend { device = -1, dtype = "uint8", size = { 0 } } }
      collectgarbage()
      local counts = { host.loans(), gpu.memory("cpu").used, view:numel() }
      freed:free()
      freed:free()
      counts[4], view = host.loans(), nil -- luacheck: ignore 311
      collectgarbage()
      counts[5] = host.loans()
      return counts
    end)
    assert.same({ 4, 0, 2, 3, 2 }, counts)
  end)

  it("is told what is wrong with a loan, and keeps the memory", function()
    local messages, loans = call(function()
      local messages = {}
      local function lend(changes)
        local tensor = { data = host.memory(), device = -1, dtype = "float32", size = { 2, 3 } }
        for key, value in pairs(changes) do
          tensor[key] = value or nil
        end
        return host.lend(tensor)
      end
      for name, changes in pairs {
        ["no dtype 'float'"] = { dtype = "float" },
        ["no dtype '(NULL)'"] = { dtype = false },
        ["from 0 to 8, not 9"] = { size = { 1, 1, 1, 1, 1, 1, 1, 1, 1 } },
        ["sizes cannot be NULL"] = { size = false, stride = { 1 } },
        ["size 2 is -3"] = { size = { 2, -3 } },
        ["stride 1 is -3"] = { stride = { -3, 1 } },
        ["reach past 2^59"] = { stride = { 2 ^ 62, 1 } },
        ["2x3 float32 tensor cannot be NULL"] = { data = false },
        ["not a multiple of 4"] = { offset = 2 },
        ["host memory has no stream"] = { stream = host.memory() },
      } do
        messages[name] = select(2, lend(changes))
      end
      local loans, lent = host.loans(), lend {}
      messages["cannot grow"] = select(2, pcall(lent.resize, lent, 100))
      return messages, loans
    end)
    assert.equal(0, loans)
    assert.matches("^gpu_push_tensor: ", messages["size 2 is -3"])
    local count = 0
    for expected, message in pairs(messages) do
      assert.matches(expected, message, 1, true)
      count = count + 1
    end
    assert.equal(11, count)
  end)

  it("learns the address and shape of a tensor or a buffer, and of nothing else", function()
    local view, buffer, others = call(function(gpu) -- luacheck: ignore 431
      gpu.use "cpu"
      local x = gpu.zeros(4, 5, { dtype = "float64" }):narrow(2, 2, 3):t()
      local view = host.describe(x)
      view.data, view.stream = view.data == x:pointer(), nil
      x:free()
      return view,
        host.describe(gpu.buffer(7)),
        {
          select(2, host.describe(x)),
          select(2, host.describe {}),
          (select(2, host.describe())),
        }
    end)
    assert.same(
      { data = true, device = -1, dtype = "float64", size = { 3, 4 }, stride = { 1, 5 } },
      view
    )
    assert.same({ "uint8", { 7 } }, { buffer.dtype, buffer.size })
    assert.matches("gpu_to_tensor: .* has been freed", others[1])
    assert.matches("needs a tensor or a buffer, not a table", others[2])
    assert.matches("needs a tensor or a buffer", others[3])
  end)

  it(
    "opens and closes states on the CPU, again and again on several threads",
    function() check_busy_states(simulator.realMachine(), { "cpu" }) end
  )

  it("shares the CPU's threads among states", function()
    local function work(gpu) -- luacheck: ignore 431
      gpu.use "cpu"
      gpu.manualSeed(1)
      local x = gpu.rand(700, 900)
      local _, order = x:t():tanh():sort(2)
      local picked = gpu.softmax(x, 1):index(1, order[1])
      x:indexAdd(1, order[2], picked):maskedSelect(x:gt(0.5))
      return x:cumsum(2):var() + x:max(1):sum()
    end
    local options = { under = { HOST, "3", "1" }, env = { OMP_NUM_THREADS = "4" } }
    local results = simulator.realMachine():start(work, options):allResults()
    assert.same({ results[1], results[1], results[1] }, results)
  end)
end)

simulator.describe("a host", function()
  it("opens and closes states on four GPUs at once, and leaks only the cache", function()
    for _, peers in ipairs { "working", "corrupt" } do
      local machine = simulator.machine { peers = peers }
      check_busy_states(machine, { 1, 2, 3, 4 })
      for _, leak in ipairs(machine:leaks()) do
        assert.is_true(leak.call == "createEvent" or leak.gpu == 0, leak.call .. " " .. leak.text)
      end
    end
  end)

  it(
    "does so with every state on one GPU",
    function() check_busy_states(simulator.machine(), { 2 }) end
  )

  it("names devices by CUDA's numbers, and starts no other", function()
    local machine = simulator.machine()
    local index, ordinal = in_host(machine, function()
      local x =
        host.lend { data = host.allocate(1, 64), device = 1, dtype = "uint8", size = { 64 } }
      return x:device().index, host.describe(x:clone()).device
    end)
    assert.same({ 4, 1, { 4 } }, { index, ordinal, machine:contexts() })
  end)

  it("is refused memory that is not where it says", function()
    local messages = in_host(simulator.machine(), function()
      local function refusal(data, device, size)
        return select(
          2,
          host.lend { data = data, device = device, dtype = "uint8", size = { size } }
        )
      end
      local data = host.allocate(1, 64)
      return {
        refusal(data, 0, 64),
        refusal(data, 1, 4096),
        refusal(host.memory(), 1, 8),
        refusal(data, 4, 8),
        (refusal(data, -2, 8)),
      }
    end)
    assert.matches("not memory of CUDA's device 0 (GPU 3)", messages[1], 1, true)
    assert.matches("the 4.0 KiB at", messages[2], 1, true)
    assert.matches("GPU_CPU", messages[3])
    assert.matches("CUDA has no device 4", messages[4])
    assert.matches("CUDA has no device -2", messages[5], 1, true)
  end)

  it("has its work ordered with Lua's, in both directions", function()
    local machine = simulator.machine()
    in_host(machine, function(gpu) -- luacheck: ignore 431
      local data, stream = host.allocate(0, 64), host.stream()
      host.fill(data, 1, 64, stream)
      local x =
        host.lend { data = data, device = 0, dtype = "uint8", size = { 64 }, stream = stream }
      local other = gpu.stream(x:device())
      other:run(x.add, x, 1)
      host.fill(data, 2, 64, host.describe(x).stream)
      other:run(x.add, x, 1)
    end)
    local log, fills, sums = machine:log(), machine:log "memset", machine:log "launch"
    assert.is_true(simulator.ordered(log, fills[1], sums[1]))
    assert.is_true(simulator.ordered(log, sums[1], fills[2]))
    assert.is_true(simulator.ordered(log, fills[2], sums[2]))
  end)

  it("gets a loan back only when its work has ended, and nothing waits for that", function()
    local counts = in_host(
      simulator.machine { workSeconds = 0.5 },
      function(gpu) -- luacheck: ignore 431
        local function lend()
          return host.lend { data = host.allocate(0, 8), device = 0, dtype = "uint8", size = { 8 } }
        end
        local used, counts = lend(), {}
        gpu.use(used:device())
        lend():free()
        used:add(1):free()
        counts[1] = host.loans()
        gpu.synchronize()
        counts[2] = host.loans()
        lend():add(1):free() -- still in use at lua_close
        return counts
      end
    )
    assert.same({ 1, 0 }, counts)
  end)

  it("keeps its device and its last error, and is not waited for at lua_close", function()
    local machine = simulator.machine { workSeconds = 1000 }
    local current, pending = in_host(machine, function(gpu, probe) -- luacheck: ignore 431
      local x = gpu.empty(8, { device = 1 })
      local pinned = gpu.empty(8, { device = 1, pinned = true })
      host.fill(host.allocate(1, 8), 0, 8, host.stream())
      probe.cuda("cudaSetDevice", 99)
      x:copy(pinned):index(1, gpu.ones(1, { device = 1, dtype = "int64" }))
      x:add(1):free()
      return probe.currentGpu(), (probe.cuda "cudaPeekAtLastError")
    end)
    assert.same({ 4, 101 }, { current, pending })
    for _, entry in ipairs(machine:log "free") do
      assert.not_equal(0, entry.gpu, "cudaFreeHost would have waited for the whole GPU")
    end
  end)

  it("runs the example, with a thread on each GPU", function()
    local machine = simulator.machine()
    local run = machine:run { BUILD .. "/embed", "examples/embed/gram.lua", "lua" }
    assert.equal(0, run.status, run.stderr)
    assert.equal(4, select(2, run.stdout:gsub("a 64x64 result", "")))
    local worked = {}
    for _, launch in ipairs(machine:log "launch") do
      worked[launch.gpu] = true
    end
    assert.same({ true, true, true, true }, worked)
  end)
end)

support.each_gpu("a host", function(device)
  after_each(simulator.cleanUp)

  it(
    "opens and closes states again and again on several threads",
    function() check_busy_states(simulator.realMachine(), { device.index }) end
  )

  it("shares memory with Lua, each side following the other's stream", function()
    local seen = {
      in_host(simulator.realMachine(), function(gpu, _, index) -- luacheck: ignore 431
        gpu.use(index)
        local bytes, ordinal = 2 ^ 28, host.describe(gpu.empty(1)).device
        local data, stream = host.allocate(ordinal, bytes), host.stream()
        local loan =
          { data = data, device = ordinal, dtype = "uint8", size = { bytes }, stream = stream }
        gpu.ones(8, { dtype = "uint8" }):add(1):max() -- loading a kernel would wait for the GPU
        for byte = 1, 100 do
          host.fill(data, byte, bytes, stream)
        end
        local x = host.lend(loan):add(1)
        local read = host.firstByte(data, host.describe(x).stream)
        loan.data = host.memory()
        return x:max(), read, select(2, host.lend(loan))
      end, device.index),
    }
    assert.same({ 101, 101 }, { seen[1], seen[2] })
    assert.matches("not memory of CUDA's device", seen[3])
  end)

  it("runs the example", function()
    local run = simulator.realMachine():run { BUILD .. "/embed", "examples/embed/gram.lua", "lua" }
    assert.equal(0, run.status, run.stderr)
    assert.matches("CUDA device 0: a 64x64 result that starts with 4000\n", run.stdout, 1, true)
    assert.equal(gpu.count(), select(2, run.stdout:gsub("\n", "")))
  end)

  it("passes pointers to cuBLAS in the example for the FFI", function()
    if not jit then return pending "the FFI is LuaJIT's" end
    local run =
      simulator.realMachine():run { simulator.interpreter, "examples/ffi_cublas.lua", device.uuid }
    assert.equal(0, run.status, run.stderr)
    assert.matches("on a stream of the module: largest error", run.stdout)
  end)
end)
