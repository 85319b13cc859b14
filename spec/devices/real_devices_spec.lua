-- What only real GPUs and the real nvidia-smi can show.
local gpu = require "gpu"
local simulator = require "spec.support.simulator"

local count, why = gpu.count()
if count == 0 then return pending("listing real GPUs: " .. why) end

describe("on real GPUs", function()
  after_each(simulator.cleanUp)

  local function ask(query)
    local rows = {}
    local result =
      simulator.realMachine():run { "nvidia-smi", query, "--format=csv,noheader,nounits" }
    for line in result.stdout:gmatch "[^\n]+" do
      local cells = {}
      for cell in (line .. ", "):gmatch "(.-), " do
        cells[#cells + 1] = cell
      end
      rows[#rows + 1] = cells
    end
    return rows
  end

  simulator.itWith("nvidia-smi", "the listing agrees with nvidia-smi", function()
    local rows = ask "--query-gpu=name,uuid,pci.bus_id,compute_cap,memory.total,clocks.max.sm"
    for _, device in ipairs(gpu.devices()) do
      if not device.mig then
        local memory = ("%d"):format(math.floor(device.totalMemory / 2 ^ 20))
        assert.same(rows[device.smiIndex + 1], {
          device.name,
          device.uuid,
          device.pci,
          device.capability,
          memory,
          tostring(device.clockMHz),
        })
      end
    end
  end)

  simulator.itWith(
    "nvidia-smi",
    "a process that only lists does not appear in nvidia-smi",
    function()
      local lister = simulator.realMachine():start(function(module, probe)
        print(module.devices(), module.doctor(), "listed")
        probe.sleep(60)
      end)
      lister:await "listed"
      for _, row in ipairs(ask "--query-compute-apps=pid") do
        assert.not_equal(lister.pid, tonumber(row[1]))
      end
      assert.is_true(lister:running())
    end
  )

  it("NVML and CUDA give the same account of each", function()
    local function describe_all(module)
      local all = {}
      for _, device in ipairs(module.devices()) do
        all[device.uuid] =
          { device.name, device.pci, device.capability, device.multiprocessors, device.peakGflops }
      end
      return all
    end
    local uuids = {}
    for index, device in ipairs(gpu.devices()) do
      uuids[index] = device.uuid
    end
    local machine = simulator.realMachine()
    assert.same(
      machine:call(describe_all),
      machine:call(describe_all, { env = { CUDA_VISIBLE_DEVICES = table.concat(uuids, ",") } })
    )
  end)

  it("a child forked after a GPU started is told so", function()
    assert.matches(
      "forked after CUDA started",
      simulator.realMachine():run(function(module, probe)
        module.use(1)
        local child = probe.fork()
        if child == 0 then probe.exit(print(select(2, pcall(module.zeros, 1)))) end
        probe.wait(child)
      end).stdout
    )
  end)
end)
