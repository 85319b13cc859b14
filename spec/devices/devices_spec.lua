local gpu = require "gpu"
local simulator = require "spec.support.simulator"

local GIB = 2 ^ 30

local function listing(machine, env)
  return machine:call(function(module)
    local all = {}
    for index, device in ipairs(module.devices()) do
      all[index] = device:totable()
    end
    return all, tostring(module.devices())
  end, { env = env })
end

local function column(devices, field)
  local values = {}
  for index, device in ipairs(devices) do
    values[index] = device[field] == nil and "nil" or device[field]
  end
  return values
end

describe("the CPU as a device", function()
  it("has a kind, cores and memory, and no GPU's fields", function()
    local cpu = gpu.device "cpu"
    assert.same({ "cpu", "CPU", "CPU" }, { cpu.kind, cpu.name, tostring(cpu) })
    assert.is_true(cpu.cores >= 1 and cpu.freeMemory > 0 and cpu.totalMemory > 0)
    for _, field in ipairs {
      "index",
      "uuid",
      "pci",
      "utilization",
      "processes",
      "claims",
      "nonsense",
    } do
      assert.is_nil(cpu[field], field)
    end
  end)

  it("is always the same value, whose fields cannot be set", function()
    assert.is_true(rawequal(gpu.device "cpu", gpu.device " CPU\n"))
    assert.error_matches(function() gpu.device("cpu").name = "x" end, "cannot be set")
  end)

  it("is not counted or listed", function()
    local count, why = gpu.count()
    assert.equal(count, #gpu.devices())
    assert.equal(count == 0, type(why) == "string")
    for _, device in ipairs(gpu.devices()) do
      assert.equal("cuda", device.kind)
    end
  end)
end)

simulator.describe("listing", function()
  it("makes no call to CUDA, and follows nvidia-smi's order", function()
    local machine = simulator.machine()
    local devices = listing(machine)
    assert.same(
      { "NVIDIA H100 PCIe", "NVIDIA H20", "NVIDIA H200", "NVIDIA H100 NVL" },
      column(devices, "name")
    )
    assert.same({ 0, 1, 2, 3 }, column(devices, "smiIndex"))
    assert.same({}, machine:log())
  end)

  it("gives every field", function()
    local train = { pid = 5000001, name = "/usr/bin/python3", memory = 30 * GIB }
    local machine = simulator.machine { [3] = { processes = { train }, utilization = 97 } }
    local expected = {
      kind = "cuda",
      index = 3,
      smiIndex = 2,
      name = "NVIDIA H200",
      uuid = machine.gpus[3].uuid,
      pci = "00000000:3B:00.0",
      capability = "9.0",
      multiprocessors = 132,
      cores = 16896,
      clockMHz = 1980,
      peakGflops = 66908.16,
      peakBandwidth = 4814.304,
      totalMemory = 143771 * 2 ^ 20,
      computeMode = "default",
      mps = false,
      mig = false,
      virtualization = "none",
      freeMemory = 143771 * 2 ^ 20 - 30 * GIB,
      usedMemory = 30 * GIB,
      utilization = 97,
      temperature = 33,
      power = 70.25,
      processes = { train },
      claims = {},
    }
    assert.same(expected, listing(machine)[3])
    assert.same(
      expected,
      machine:call(function(module, _, names)
        local fields = {}
        for name in pairs(names) do
          fields[name] = module.device(3)[name]
        end
        return fields
      end, { args = { expected } })
    )
  end)

  it("works out the multiprocessors of other designs", function()
    local machine = simulator.machine {
      gpus = 3,
      { capability = 75, cores = 2560, clockMHz = 1590 },
      { capability = 80, cores = 6912, clockMHz = 1410 },
      { capability = 89, cores = 16384 },
    }
    local devices = listing(machine)
    assert.same({ 40, 108, 128 }, column(devices, "multiprocessors"))
    assert.near(19492, devices[2].peakGflops, 1)
  end)

  it("reads what changes afresh", function()
    local machine = simulator.machine()
    local watcher = machine:start(function(module, probe)
      local device = module.device(2)
      print("load " .. device.utilization)
      while device.utilization == 0 do
        probe.sleep(0.005)
      end
      return device.utilization, device.temperature, device.power, #device.processes
    end)
    watcher:await "load 0"
    machine:change(
      2,
      { utilization = 55, temperature = 80, power = 300, processes = { { pid = 5000001 } } }
    )
    assert.same({ 55, 80, 300, 1 }, { watcher:results() })
  end)

  it("leaves what NVML does not know nil, one by one", function()
    local machine =
      simulator.machine { gpus = 1, { unsupported = "MemoryInfo Utilization Processes" } }
    local devices, printed = listing(machine)
    for _, field in ipairs { "totalMemory", "freeMemory", "utilization", "processes" } do
      assert.is_nil(devices[1][field], field)
    end
    assert.equal(31, devices[1].temperature)
    assert.matches("H100 PCIe +%- +%- +31 C +70 W +%?", printed)
    assert.equal(1, machine:use("auto", { memory = "8GiB" }))
  end)

  it("follows CUDA_VISIBLE_DEVICES entry by entry, matched by UUID, with no context", function()
    local machine = simulator.machine()
    local devices, printed = listing(machine, { CUDA_VISIBLE_DEVICES = "3,0" })
    assert.same({ 1, 2 }, column(devices, "index"))
    assert.same({ 1, 2 }, column(devices, "smiIndex"))
    assert.same({ 32, 33 }, column(devices, "temperature"))
    assert.matches("CUDA_VISIBLE_DEVICES=3,0$", printed)
    devices = listing(
      machine,
      { CUDA_VISIBLE_DEVICES = machine.gpus[4].uuid .. "," .. machine.gpus[1].uuid }
    )
    assert.same({ 3, 0 }, column(devices, "smiIndex"))
    assert.same({}, machine:contexts())
  end)

  it("keeps nvidia-smi's order, and works, without NVML", function()
    for _, options in ipairs { { libraries = { nvml = false } }, { nvmlError = 999 } } do
      local machine = simulator.machine(options)
      local devices = listing(machine)
      assert.same(column(machine.gpus, "uuid"), column(devices, "uuid"))
      local h200 = devices[3]
      assert.same(
        { 16896, 66908.16, 4814.304, "default" },
        { h200.cores, h200.peakGflops, h200.peakBandwidth, h200.computeMode }
      )
      assert.same({}, { h200.smiIndex, h200.freeMemory, h200.processes })
      assert.same({}, machine:contexts())
      assert.equal(2, machine:use(2))
      assert.same({ 2 }, machine:contexts())
    end
  end)

  it("keeps the number of a lost GPU, and the rest work", function()
    local machine = simulator.machine { [2] = { lost = true } }
    local devices, printed = listing(machine)
    assert.same({ 0, 1, 2, 3 }, column(devices, "smiIndex"))
    assert.equal("lost", devices[2].problem.id)
    assert.matches("GPU 2 is lost", printed)
    assert.matches("GPU 2 is lost.*dmesg", machine:use(2))
    assert.equal(4, machine:use(4))
    assert.same({ 4 }, machine:contexts())
  end)

  it("leaves out a GPU that this process may not open", function()
    local devices = listing(simulator.machine { { forbidden = true } })
    assert.same({ "NVIDIA H20", "NVIDIA H200", "NVIDIA H100 NVL" }, column(devices, "name"))
  end)

  it("lists MIG instances by their own UUIDs", function()
    local machine = simulator.machine { gpus = 2, [2] = { instances = 2 } }
    assert.same({ false, true }, column(listing(machine), "mig"))
    local second = machine.gpus[4]
    local instance = listing(machine, { CUDA_VISIBLE_DEVICES = second.uuid })[1]
    assert.same({ second.uuid, 1, 16, 2048, second.memory }, {
      instance.uuid,
      instance.smiIndex,
      instance.multiprocessors,
      instance.cores,
      instance.freeMemory,
    })
    assert.is_nil(instance.utilization)
    assert.equal(1, machine:use(second.uuid, nil, { CUDA_VISIBLE_DEVICES = second.uuid }))
    assert.same({ 4 }, machine:contexts())
  end)
end)

simulator.describe("forking", function()
  it("is safe after listing, and each child can take its own GPU", function()
    local machine = simulator.machine()
    local statuses = machine:call(function(module, probe)
      local statuses = {}
      tostring(module.devices())
      for index = 1, module.count() do
        local child = probe.fork()
        if child == 0 then probe.exit(module.use(index).temperature) end
        statuses[index] = probe.wait(child)
      end
      return statuses
    end)
    assert.same({ 31, 32, 33, 34 }, statuses)
    assert.same({ 1, 2, 3, 4 }, machine:contexts())
  end)

  it("obeys a CUDA_VISIBLE_DEVICES that is set after listing", function()
    local machine = simulator.machine()
    local count, name, stale = machine:call(function(module, probe)
      local last = module.devices()[4]
      probe.setenv("CUDA_VISIBLE_DEVICES", "0")
      return module.count(), module.use(1).name, select(2, pcall(module.use, last))
    end)
    assert.same({ 1, "NVIDIA H200" }, { count, name })
    assert.matches("GPU 4 is no longer visible", stale)
    assert.same({ 3 }, machine:contexts())
  end)

  it("after CUDA started is named in the child's errors", function()
    local result = simulator.machine():run(function(module, probe)
      module.use(1)
      local tensor = module.zeros(4)
      local child = probe.fork()
      if child == 0 then
        print(select(2, pcall(module.use, "auto")))
        print(select(2, pcall(tensor.fill, tensor, 1)))
        print(module.use("cpu"), module.count())
        probe.exit(0)
      end
      print(probe.wait(child), tensor:fill(1):size(1))
    end)
    assert.matches(
      '^gpu.use%("auto"%): this process was forked[^\n]*\n'
        .. "[^\n]*fill: [^\n]*forked[^\n]*\nCPU\t4\n0\t4\n$",
      result.stdout
    )
  end)

  it("after other code started CUDA is named too", function()
    local result = simulator.machine():run(function(module, probe)
      probe.cuda("cudaGetDeviceCount", true)
      local child = probe.fork()
      if child == 0 then probe.exit(print(select(2, pcall(module.use, 1)))) end
      probe.wait(child)
    end)
    assert.matches("forked after CUDA started", result.stdout)
  end)
end)

simulator.describe("the table of GPUs", function()
  it("shows both numbers, memory, load, who is there, and the selection", function()
    local machine = simulator.machine {
      gpus = 3,
      [3] = {
        utilization = 97,
        processes = {
          { pid = 5000001, name = "/usr/bin/python3", memory = 90 * GIB },
          { pid = 5000002, name = "./a.out", memory = 2 ^ 29 },
        },
      },
    }
    local printed, pid = machine:call(function(module, probe)
      module.use(2, { exclusive = true })
      return tostring(module.devices()), probe.pid()
    end)
    -- luacheck: push no max line length
    assert.equal(
      table.concat({
        "   GPU  smi  Name              Memory                          Load  Temp  Power  Running",
        "     1    0  NVIDIA H100 PCIe  [..........]    0.0 / 79.6 GiB    0%  31 C   70 W  -",
        "*    2    1  NVIDIA H20        [..........]    0.5 / 95.6 GiB    0%  32 C   70 W  exe "
          .. pid
          .. " (526.0 MiB, exclusive)",
        "     3    2  NVIDIA H200       [######....]  90.5 / 140.4 GiB   97%  33 C   70 W  python3 5000001 (90.0 GiB)",
        "                                                                                  a.out 5000002 (512.0 MiB)",
      }, "\n"),
      printed
    )
    -- luacheck: pop
  end)

  it("makes the names of other processes harmless", function()
    local name = "\27]0;owned\7\r%s\194\155\226\128\174é"
    local devices, printed =
      listing(simulator.machine { { processes = { { pid = 5000001, name = name } } } })
    assert.equal("?]0;owned??%s???", devices[1].processes[1].name)
    assert.matches("?]0;owned??%s??? 5000001", printed, 1, true)
    assert.not_matches("[^\n -~]", printed)
  end)

  it("says why it is empty", function()
    local _, printed = listing(simulator.machine(), { CUDA_VISIBLE_DEVICES = "" })
    assert.matches("^No GPU: CUDA_VISIBLE_DEVICES is empty", printed)
  end)

  simulator.itWith("script", "has colour only when printed to a terminal", function()
    local machine = simulator.machine()
    local function shown(how, env)
      local line = ("%s -e '%srequire(\"gpu\").devices()))'"):format(simulator.interpreter, how)
      return machine:run({ "script", "-qec", line, "/dev/null" }, { env = env }).stdout
    end
    assert.matches("\27%[1m", shown "print((")
    assert.matches("^[^\27]*H200[^\27]*$", shown("print((", { NO_COLOR = "1" }))
    assert.matches("^[^\27]*H200[^\27]*$", shown "io.write(tostring(")
    assert.matches(
      "^[^\27]*H200[^\27]*$",
      machine:run(function(module) print(module.devices()) end).stdout
    )
  end)
end)
