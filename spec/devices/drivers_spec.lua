-- What some drivers and machines report in a way of their own.
local simulator = require "spec.support.simulator"

local GIB = 2 ^ 30

local function fields(machine, env)
  return machine:call(function(gpu)
    local all = {}
    for index, device in ipairs(gpu.devices()) do
      all[index] = device:totable()
    end
    return all
  end, { env = env })
end

simulator.describe("NVML's list of processes", function()
  for _, driver in ipairs { "535.43.02", "535.86.05", "535.98", "535.104.05" } do
    it("is read right under driver " .. driver, function()
      local processes = {}
      for index = 1, 3 do
        processes[index] = { pid = 5000000 + index, name = "job" .. index, memory = index * GIB }
      end
      local machine = simulator.machine { gpus = 1, driver = driver, { processes = processes } }
      assert.same(processes, fields(machine)[1].processes)
    end)
  end
end)

simulator.describe("one lost GPU", function()
  it("leaves the others known and usable", function()
    local machine = simulator.machine { { lost = true }, [4] = { utilization = 90 } }
    local found = fields(machine)
    assert.equal("lost", found[1].problem.id)
    for index = 2, 4 do
      assert.same({ 30 + index }, { found[index].temperature, found[index].problem })
    end
    assert.equal(3, machine:use "auto")
    assert.equal(2, machine:use("rank", nil, { LOCAL_RANK = 0 }))
  end)

  it("is told from the others when it is lost after the listing", function()
    local machine = simulator.machine { gpus = 2 }
    local process = machine:start(function(gpu, probe)
      local first, second = gpu.device(1), gpu.device(2)
      print "listed"
      while not first.problem do
        probe.sleep(0.01)
      end
      return first.problem.id, second.temperature, second.problem
    end)
    process:await "listed"
    machine:change(1, { lost = true })
    assert.same({ "lost", 32 }, { process:results() })
  end)

  it("leaves another card's MIG instance its own UUID and memory", function()
    local machine = simulator.machine { gpus = 2, { lost = true }, { instances = 2 } }
    local instance = machine.gpus[4]
    local found = fields(machine, { CUDA_VISIBLE_DEVICES = instance.uuid })[1]
    assert.same(
      { instance.uuid, 1, instance.memory },
      { found.uuid, found.smiIndex, found.freeMemory, found.problem }
    )
  end)
end)

simulator.describe("memory that Linux manages", function()
  local function allocates(machine, bytes)
    return machine:call(
      function(gpu, _, size) return (pcall(gpu.buffer, size)) end,
      { args = { bytes } }
    )
  end

  local function grace_hopper(unsupported)
    local meminfo = {}
    for name, gib in pairs {
      MemFree = 6,
      FilePages = 90,
      ["Active(file)"] = 30,
      ["Inactive(file)"] = 50,
    } do
      table.insert(meminfo, ("Node 1 %s: %d kB\n"):format(name, gib * 2 ^ 20))
    end
    return simulator.machine {
      gpus = 1,
      { memory = 96 * GIB, numaNode = 1, pageCache = 80 * GIB, unsupported = unsupported },
      files = { ["/sys/devices/system/node/node1/meminfo"] = table.concat(meminfo) },
    }
  end

  it("counts the page cache in a GH200's memory as free", function()
    local machine = grace_hopper()
    local found = fields(machine)[1]
    assert.same({ 96 * GIB, 0 }, { found.freeMemory, found.usedMemory })
    assert.equal(1, machine:use("auto", { memory = "60GiB", exclusive = true }))
    assert.is_true(allocates(machine, 20 * GIB))
    assert.is_false(allocates(machine, 97 * GIB))
  end)

  it(
    "allocates there under a driver whose NVML does not tell the node",
    function() assert.is_true(allocates(grace_hopper "Numa", 20 * GIB)) end
  )

  it("gives a GB10 the host's figures", function()
    if not require("gpu.native").internal.installation().targets:find "compute" then
      return pending "this build has no code for it"
    end
    local machine = simulator.machine {
      gpus = 1,
      { capability = 121, integrated = true, memory = 120 * GIB, pageCache = 119 * GIB },
      files = { ["/proc/meminfo"] = "MemFree: 1048576 kB\nMemAvailable: 2097152 kB\n" },
    }
    local found, total = fields(machine)[1], require("gpu").device("cpu").totalMemory
    assert.same(
      { total, 2 * GIB, total - 2 * GIB },
      { found.totalMemory, found.freeMemory, found.usedMemory }
    )
    assert.matches("has 2.0 GiB free", machine:use("auto", { memory = "2.1GiB" }))
    assert.same({}, machine:contexts())
    assert.equal(1, machine:use("auto", { memory = "1.5GiB", exclusive = true }))
    assert.is_true(allocates(machine, 1.5 * GIB))
    assert.is_false(allocates(machine, 3 * GIB))
  end)
end)
