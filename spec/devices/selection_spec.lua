local simulator = require "spec.support.simulator"

describe("gpu.use, in a new process,", function()
  after_each(simulator.cleanUp)
  local NO_GPU = { CUDA_VISIBLE_DEVICES = "" }

  it("refuses what names no device, and says what does", function()
    local errors = simulator.realMachine():call(function(gpu)
      local errors = {}
      for index, which in ipairs {
        "fastest",
        "",
        "cuda:0",
        "0,1",
        "2x",
        "\27[2J",
        true,
        {},
        1.5,
        -1,
        0 / 0,
        1 / 0,
        "0",
        "a\0b",
      } do
        errors[index] = select(2, pcall(gpu.use, which))
      end
      errors.none = select(2, pcall(gpu.use))
      return errors, assert(gpu.current() == nil)
    end)
    for index, pattern in pairs {
      '^gpu.use%("fastest"%): "fastest" names no device. Give a GPU.s number, UUID.* "cpu"$',
      "names no device",
      '"cuda:0" elsewhere is 1 here',
      "set CUDA_VISIBLE_DEVICES",
      "names no device",
      "^[^\27]*$",
      "the device must be .* not true",
      "the device must be .* not a table",
      "^gpu.use%(1.5%): a GPU's number is a whole number from 1, not 1.5",
      "whole number from 1, not %-1",
      "whole number from 1",
      "whole number from 1",
      "GPUs are numbered from 1",
      "zero byte",
      none = "the device must be",
    } do
      assert.matches(pattern, errors[index])
    end
  end)

  it("refuses bad options before it selects", function()
    local machine = simulator.realMachine()
    for pattern, options in pairs {
      ["memroy"] = { memroy = "1G" },
      ["option 'memory'.*lots"] = { memory = "lots" },
      ["option 'memory' is in bytes.*\"8GiB\""] = { memory = 8 },
      ["option 'memory' is in bytes.*\"8000MiB\""] = { memory = " 8000 " },
      ["option 'limit' is in bytes.*\"4GiB\""] = { limit = 4 },
      ["option 'limit'.*%-1"] = { limit = -1 },
      ["option 'wait'.*%-1"] = { wait = -1 },
      ["option 'exclusive'"] = { exclusive = "yes" },
      ["option 'name'"] = { name = {} },
      ["option 'fallback' must be \"cpu\""] = { fallback = "tpu" },
    } do
      assert.matches(pattern, machine:use("cpu", options))
    end
  end)

  it("never takes the CPU silently", function()
    local implicit, explicit = simulator.realMachine():call(
      function(gpu)
        return select(2, pcall(gpu.zeros, 1)),
          select(2, pcall(gpu.use, 1)),
          assert(gpu.current() == nil)
      end,
      { env = NO_GPU }
    )
    assert.matches('no device is selected.*gpu.use%("cpu"%)', implicit)
    assert.matches("^gpu.use%(1%): [^\n]+$", explicit)
  end)

  it("falls back to the CPU with one line on standard error", function()
    local result = simulator.realMachine():run(function(gpu)
      print(gpu.use("auto", { fallback = " CPU", memory = "8G", limit = "1M" }), gpu.memory().limit)
      print((pcall(gpu.use, 0, { fallback = "cpu" })))
    end, { env = NO_GPU })
    assert.equal("CPU\t1048576\nfalse\n", result.stdout)
    assert.matches("^gpu: using the CPU, because [^\n]+\n$", result.stderr)
  end)

  it("keeps a limit until it is given another", function()
    local outcomes = simulator.realMachine():call(function(gpu)
      local outcomes = {}
      for index, options in ipairs { { limit = "1 MiB" }, {}, { limit = math.huge } } do
        gpu.use("cpu", options)
        outcomes[index] = pcall(gpu.buffer, 2 ^ 21)
      end
      return outcomes
    end)
    assert.same({ false, false, true }, outcomes)
  end)

  it("is undone by gpu.with, which passes on arguments, results and errors", function()
    local results, thrown, after = simulator.realMachine():call(function(gpu)
      local results = {
        gpu.with("cpu", function(...) return gpu.current().kind, select("#", ...), ... end, 1, nil),
      }
      local token = {}
      local _, thrown = pcall(gpu.with, "cpu", error, token)
      return results, thrown == token, gpu.current()
    end)
    assert.same({ { "cpu", 2, 1 }, true }, { results, thrown, after })
  end)
end)

simulator.describe("gpu.use", function()
  it("starts only the GPU named, and leaves it as the thread's CUDA device", function()
    for number = 1, 4 do
      local machine = simulator.machine()
      local current, same = machine:call(function(gpu, probe, which)
        local device = gpu.use(which)
        local a = gpu.ones(300, 300, { dtype = "float16" })
        local product = (a * a):cpu()
        return probe.currentGpu(),
          device == gpu.current() and device == a:device() and product:dim()
      end, { args = { number } })
      assert.same({ number, 2, { number } }, { current, same, machine:contexts() })
    end
  end)

  it("takes every way of naming a GPU", function()
    local machine = simulator.machine {
      [3] = { uuid = "GPU-20240607" .. simulator.machine().gpus[1].uuid:sub(13) },
    }
    local uuid = machine.gpus[3].uuid
    local names = {
      3,
      "3",
      " 3\r\n",
      "3.0",
      "+3",
      "GPU 3",
      "gpu  3",
      uuid,
      uuid:upper(),
      uuid:lower(),
      uuid:sub(1, 12),
      uuid:sub(5),
      "20240607",
      "00000000:3B:00.0",
      "0000:3b:00.0",
      "3b:00.0",
      " 3B:00 ",
    }
    local found = machine:call(function(gpu, _, all)
      local found = {}
      for _, name in ipairs(all) do
        found[name] = gpu.device(name).index
      end
      return found, assert(gpu.device(gpu.device(3)) == gpu.devices()[3] and gpu.current() == nil)
    end, { args = { names } })
    for _, name in ipairs(names) do
      assert.equal(3, found[name], name)
    end
    assert.same({}, machine:log())
  end)

  it("explains the numbering to one who asks for 0", function()
    local machine = simulator.machine { gpus = 2 }
    assert.equal(
      "gpu.use(0): GPUs are numbered from 1, as in Torch. nvidia-smi's GPU 0 is gpu.use(1)."
        .. " This machine has:\n  1  NVIDIA H100 PCIe  79.6 GiB free"
        .. "\n  2  NVIDIA H20  95.6 GiB free",
      machine:use(0)
    )
    assert.matches(
      "The first is gpu.use%(1%). CUDA_VISIBLE_DEVICES=1 leaves:\n  1  NVIDIA H20 ",
      machine:use(0, nil, { CUDA_VISIBLE_DEVICES = "1" })
    )
  end)

  it("lists the choices when a name fits none or several", function()
    local machine = simulator.machine { gpus = 2 }
    for number = 1, 2 do
      machine:change(number, { uuid = "GPU-abcd" .. machine.gpus[number].uuid:sub(9) })
    end
    assert.matches(
      "there is no GPU 3. This machine has:\n  1 ",
      machine:use(3, { fallback = "cpu" })
    )
    assert.matches("there is no GPU 1e%+?300", machine:use(1e300))
    assert.matches(
      "the UUID GPU%-abcd fits 2 GPUs.*\n  2  NVIDIA H20  GPU%-abcd",
      machine:use "GPU-abcd"
    )
    assert.matches("no GPU has the UUID GPU%-ffff", machine:use "GPU-ffff")
    assert.matches("no GPU has the PCI address 99:00.0.*00000000:2B:00.0", machine:use "99:00.0")
  end)

  it("takes no number for the start of a UUID", function()
    local machine = simulator.machine()
    machine:change(3, { uuid = "GPU-1234" .. machine.gpus[3].uuid:sub(9) })
    for _, which in ipairs { "gpu-1", "GPU-12", "GPU-123", "MIG-1", "gpu1", "GPU-1-34" } do
      assert.matches('names no device.*"GPU 1".*four digits', machine:use(which))
    end
    assert.matches("numbered from 1", machine:use "GPU 0")
    assert.same({}, machine:contexts())
    assert.equal(3, machine:use "gpu-1234")
  end)

  it("never crosses CUDA_VISIBLE_DEVICES", function()
    local machine = simulator.machine()
    local fence = { CUDA_VISIBLE_DEVICES = machine.gpus[2].uuid }
    for _, which in ipairs { 2, machine.gpus[3].uuid, "3b:00.0" } do
      assert.matches(
        "CUDA_VISIBLE_DEVICES=.* leaves:\n  1  NVIDIA H20[^\n]*$",
        machine:use(which, nil, fence)
      )
    end
    assert.equal(1, machine:use("auto", nil, fence))
    assert.same({ 2 }, machine:contexts())
  end)

  it("is GPU 1 for a program that never calls it", function()
    local machine = simulator.machine()
    assert.same(
      { 1, 1 },
      { machine:call(function(gpu) return gpu.zeros(1):device().index, #gpu.current().claims end) }
    )
    assert.same({ 1 }, machine:contexts())
  end)

  it("changes nothing when it fails", function()
    local machine = simulator.machine {
      [2] = { computeMode = "prohibited" },
      [3] = { startError = 999 },
      [4] = { processes = { { pid = 5000001, memory = 95800 * 2 ^ 20 } } },
    }
    local errors, state = machine:call(function(gpu, probe)
      local errors, claims = {}, 0
      gpu.use(1)
      for number = 2, 4 do
        errors[number] = select(2, pcall(gpu.use, number, { limit = "1B" }))
        claims = claims + #gpu.device(number).claims
      end
      assert(not pcall(gpu.use, 1, { memory = "1TiB", exclusive = true, limit = "1B" }))
      gpu.zeros(100)
      return errors,
        { gpu.current().index, probe.currentGpu(), claims, gpu.current().claims[1].exclusive }
    end)
    assert.matches(
      "^gpu.use%(2%): GPU 2 is in prohibited compute mode[^\n]*nvidia%-smi %-c",
      errors[2]
    )
    assert.matches("GPU 3 cannot be started: unknown error %(error 999%)", errors[3])
    assert.matches("GPU 4 has too little free memory even to start", errors[4])
    assert.same({ 1, 1, 0, false }, state)
    assert.same({ 1 }, machine:contexts())
  end)

  it("recovers whichever call to CUDA fails while it starts a GPU", function()
    local calls = simulator.machine():call(function(gpu, probe)
      probe.failCall(0)
      gpu.use(2)
      return probe.failCall(0)
    end)
    for nth = 1, calls do
      local machine = simulator.machine()
      local worked, selected = machine:call(function(gpu, probe, n)
        probe.failCall(n)
        return pcall(gpu.use, 2), gpu.current() and gpu.current().index
      end, { args = { nth } })
      assert.equal(worked and 2 or nil, selected, nth)
      assert.matches("^2?$", table.concat(machine:contexts()))
    end
  end)

  it("applies its conditions to a GPU that is named", function()
    local machine =
      simulator.machine { { processes = { { pid = 5000001, memory = 75 * 2 ^ 30 } } } }
    assert.equal(
      "gpu.use(1): GPU 1 has 4.6 GiB free, less than the 8.0 GiB asked for",
      machine:use(1, { memory = "8G" })
    )
    assert.matches("GPU 1 is in use by process 5000001", machine:use(1, { exclusive = true }))
    assert.matches('GPU 1 does not have "H200" in its name', machine:use(1, { name = "H200" }))
    assert.same({}, machine:log())
    assert.equal(1, machine:use(1, { memory = "4 GiB", name = "pcie" }))
  end)

  it("reads a size with a fraction however it is typed", function()
    local limits = simulator.machine():call(function(gpu)
      local limits = {}
      for i, text in ipairs { "1.5GiB", ".5 G", " 2. GB ", ".G", "1e3", "0x10", "-1G" } do
        limits[i] = pcall(gpu.use, "+1", { limit = text }) and gpu.memory().limit / 2 ^ 30
      end
      return limits
    end)
    assert.same({ 1.5, 0.5, 2, false, false, false, false }, limits)
  end)

  it("has its memory reported without being started", function()
    local machine =
      simulator.machine { { processes = { { pid = 5000001, memory = 75 * 2 ^ 30 } } } }
    local memory, free, total = machine:call(
      function(gpu) return gpu.memory(1), gpu.device(1).freeMemory, gpu.device(1).totalMemory end
    )
    assert.same({ used = 0, peak = 0, reserved = 0, free = free, total = total }, memory)
    assert.near(75 * 2 ^ 30, total - free, 2 ^ 30)
    assert.same({}, machine:contexts())
  end)

  it("limits one GPU and no other", function()
    assert.same({ false, true }, {
      simulator.machine():call(function(gpu)
        gpu.use(2, { limit = "1GiB" })
        return pcall(gpu.empty, 2 ^ 29), (pcall(gpu.empty, 2 ^ 29, { device = 3 }))
      end),
    })
  end)
end)

simulator.describe("gpu.with", function()
  it("restores the selection and the thread's CUDA device, on error too", function()
    local machine = simulator.machine()
    local seen = machine:call(function(gpu, probe)
      local seen = {}
      local function look() seen[#seen + 1] = gpu.current().index * 10 + probe.currentGpu() end
      gpu.use(2)
      gpu.with(4, function()
        look()
        assert(not pcall(gpu.with, 1, function() error(look()) end))
        look()
        gpu.use(1)
      end)
      look()
      assert(not pcall(gpu.with, 9, look))
      look()
      return seen
    end)
    assert.same({ 44, 11, 44, 22, 22 }, seen)
    assert.same({ 2, 4, 1 }, machine:contexts())
  end)

  it("starts no other GPU to go back to when none was selected", function()
    local machine = simulator.machine()
    assert.is_nil(machine:call(function(gpu)
      gpu.with(2, gpu.zeros, 10)
      collectgarbage()
      return gpu.current()
    end))
    assert.same({ 2 }, machine:contexts())
  end)
end)
