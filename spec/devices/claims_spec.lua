local simulator = require "spec.support.simulator"

local GIB = 2 ^ 30

local function running(pid, gibibytes)
  return { processes = { { pid = pid, memory = gibibytes * GIB } } }
end

local function gpu_of(process) return tonumber(process:await "on GPU (%d+)") end

-- Forks jobs that all call gpu.use at one moment, and counts how many each GPU got.
local function stampede(machine, jobs, options)
  local herd = machine:start(function(gpu, probe, count, wishes)
    gpu.count()
    local moment = probe.now() + 0.1
    for _ = 1, count do
      if probe.fork() == 0 then
        probe.sleep(math.max(0, moment - probe.now()))
        local chosen, device = pcall(gpu.use, "auto", wishes)
        io.write(("<%d>\n"):format(chosen and device.index or 5))
        probe.sleep(120)
      end
    end
    probe.sleep(120)
  end, { args = { jobs, options }, env = { GPU_SIMULATOR_LAG = "/proc/net/unix" } })
  local counts = { 0, 0, 0, 0 }
  for number in herd:await("^" .. ("<%d>\n"):rep(jobs)):gmatch "%d" do
    counts[tonumber(number)] = (counts[tonumber(number)] or 0) + 1
  end
  herd:kill()
  return counts
end

simulator.describe('gpu.use("auto")', function()
  it("prefers an idle GPU, and then free memory", function()
    assert.equal(3, simulator.machine():use " Auto ")
    assert.equal(2, simulator.machine({ [3] = running(5000001, 1) }):use "auto")
    assert.equal(
      4,
      simulator.machine({ [3] = { utilization = 90 }, [2] = running(5000001, 1) }):use "auto"
    )
    local busy =
      { running(5000001, 1), running(5000002, 50), running(5000003, 100), running(5000004, 20) }
    assert.equal(1, simulator.machine(busy):use "auto")
  end)

  it("does not count a display server or the MPS server as a program", function()
    assert.equal(
      3,
      simulator.machine({ [3] = { display = 5000001 } }):use("auto", { exclusive = true })
    )
    assert.equal(3, simulator.machine({ [3] = { mps = true } }):use("auto", { exclusive = true }))
  end)

  it("keeps to a name and to free memory", function()
    local machine = simulator.machine { [4] = running(5000001, 20) }
    assert.equal(1, machine:use("auto", { name = "h100" }))
    assert.equal(3, machine:use("auto", { memory = "100G" }))
    assert.same({ 1, 3 }, machine:contexts())
  end)

  it("passes over every GPU that cannot serve, and says why of each", function()
    local machine = simulator.machine {
      gpus = 6,
      { computeMode = "prohibited" },
      { computeMode = "exclusive", processes = { { pid = 5000001 } } },
      { lost = true },
      { capability = 61, name = "Tesla P40" },
      running(5000002, 75),
      { memory = 4 * GIB },
    }
    assert.matches(
      table.concat({
        '^gpu.use%("auto"%): no GPU will do:',
        "GPU 1 is in prohibited compute mode, which admits no process",
        "GPU 2 is in exclusive compute mode, and process 5000001 has it",
        "GPU 3 is lost: the driver cannot reach it",
        "GPU 4 %(Tesla P40%) has compute capability 6.1, and this build has code only for [%w_ ]+",
        "GPU 5 has 4.6 GiB free, less than the 8.0 GiB asked for",
        "GPU 6 has 4.0 GiB in all, less than the 8.0 GiB asked for$",
      }, "\n  "),
      machine:use("auto", { memory = "8GiB" })
    )
    assert.same({}, machine:log())
    assert.equal(6, machine:use "auto")

    local fallen = machine:run(
      function(gpu) print(gpu.use("auto", { memory = "8GiB", fallback = "cpu" })) end
    )
    assert.equal("CPU\n", fallen.stdout)
    assert.matches(
      "^gpu: using the CPU, because no GPU will do: GPU 1 [^\n]*; GPU 6 [^\n]*\n$",
      fallen.stderr
    )
  end)

  it("goes on to the next GPU when one fails to start", function()
    local machine = simulator.machine { [3] = { startError = 46 } }
    assert.same(
      { 2, 0 },
      { machine:call(function(gpu) return gpu.use("auto").index, #gpu.device(3).claims end) }
    )
  end)

  it("joins an exclusive-mode GPU through MPS", function()
    local machine = simulator.machine {
      gpus = 1,
      { computeMode = "exclusive", mps = true, processes = { { pid = 5000001 } } },
    }
    assert.equal(1, machine:use "auto")
  end)

  it("asks each GPU itself for free memory where there is no NVML", function()
    local machine = simulator.machine { libraries = { nvml = false }, [3] = running(5000001, 135) }
    assert.equal(2, machine:use("auto", { memory = "20GiB" }))
  end)

  it("stays where it is when called again", function()
    assert.same({ 4, 4 }, {
      simulator
        .machine()
        :call(
          function(gpu) return gpu.use(4).index, gpu.use("auto", { exclusive = true }).index end
        ),
    })
  end)

  it("spreads the Lua states of one process, and forgets one that closes", function()
    local chosen = simulator.machine():call(function(gpu, probe)
      local choose = "return require('gpu').use('auto').index"
      local chosen = { gpu.use("auto").index, probe.inState(1, choose), probe.inState(2, choose) }
      probe.inState(1)
      chosen[4] = probe.inState(3, choose)
      probe.inState(2)
      probe.inState(3)
      return chosen
    end)
    assert.same({ 3, 2, 4, 2 }, chosen)
  end)

  it("forgets a GPU that a state chose only inside stream:run", function()
    local chosen = simulator.machine():call(function(gpu, probe)
      gpu.use "cpu"
      gpu.stream():run(gpu.use, "auto")
      local chosen = probe.inState(1, "return require('gpu').use('auto').index")
      probe.inState(1)
      return chosen
    end)
    assert.equal(3, chosen)
  end)

  it(
    "puts 8 jobs that start in the same instant 2 on each of 4 GPUs",
    function() assert.same({ 2, 2, 2, 2 }, stampede(simulator.machine(), 8)) end
  )

  it("spreads them as evenly in a container, and without NVML", function()
    assert.same({ 2, 2, 2, 2 }, stampede(simulator.machine { pidOffset = 5000000 }, 8))
    local machine, counts = simulator.machine { libraries = { nvml = false } }, { 0, 0, 0, 0 }
    for _ = 1, 8 do
      machine:occupy "auto"
    end
    for _, job in ipairs(machine.processes) do
      counts[gpu_of(job)] = counts[gpu_of(job)] + 1
    end
    assert.same({ 2, 2, 2, 2 }, counts)
  end)

  it(
    "gives 4 of 8 exclusive jobs a GPU each, and refuses the rest",
    function()
      assert.same({ 1, 1, 1, 1, 4 }, stampede(simulator.machine(), 8, { exclusive = true }))
    end
  )
end)

simulator.describe("a claim", function()
  local function claims_on(machine, number)
    return machine:call(
      function(gpu, _, which) return gpu.device(which).claims end,
      { args = { number } }
    )
  end

  it("is left by every way of using a GPU, and by none of looking", function()
    local machine = simulator.machine { hideProcesses = true }
    local job = machine:start(function(gpu, probe)
      gpu.use(1)
      gpu.with(2, function() end)
      gpu.zeros(1, { device = 4 })
      print(gpu.device "auto", gpu.devices())
      probe.sleep(120)
    end)
    job:await "Running"
    for number, count in ipairs { 1, 1, 0, 1 } do
      assert.equal(count, #claims_on(machine, number), number)
    end
    assert.same(
      { { pid = job.pid, name = "/proc/" .. simulator.probe.pid() .. "/exe", exclusive = false } },
      claims_on(machine, 1)
    )
  end)

  it("vanishes on kill -9, though a child of the process lives on", function()
    local machine = simulator.machine { gpus = 1 }
    local job = machine:start(function(gpu, probe)
      gpu.use(1, { exclusive = true })
      if probe.fork(true) == 0 then print("child " .. probe.pid()) end
      probe.sleep(20)
    end)
    local child = tonumber(job:await "child (%d+)")
    finally(function() simulator.probe.kill(child, 9) end)
    assert.is_true(claims_on(machine, 1)[1].exclusive)
    job:kill()
    assert.same({}, claims_on(machine, 1))
  end)

  it("that is exclusive turns away auto, but not one who names the GPU", function()
    local machine = simulator.machine { gpus = 1 }
    local first = machine:occupy(1, { exclusive = true })
    gpu_of(first)
    assert.equal(
      'gpu.use("auto"): GPU 1 is claimed exclusively by process ' .. first.pid,
      machine:use "auto"
    )
    assert.equal(1, machine:use(1))
  end)

  it("keeps an exclusive caller waiting until its holder is killed", function()
    local machine = simulator.machine { gpus = 1, hideProcesses = true }
    local first = machine:occupy(1)
    gpu_of(first)
    assert.matches(
      "after waiting 0.3 s, GPU 1 ",
      machine:use("auto", { exclusive = true, wait = 0.3 })
    )
    local second = machine:occupy("auto", { exclusive = true, wait = math.huge })
    simulator.probe.sleep(0.3)
    assert.same({ true, { 1 } }, { second:running(), machine:contexts() })
    first:kill()
    assert.equal(1, gpu_of(second))
  end)

  it("is not needed to see a program that a container hides", function()
    local machine = simulator.machine { gpus = 1, hideProcesses = true, running(5000001, 2) }
    assert.matches(
      "2.0 GiB in use by processes that cannot be seen",
      machine:use(1, { exclusive = true })
    )
  end)

  it("can be made exclusive by a process that NVML knows under another number", function()
    assert.is_true(simulator.machine({ pidOffset = 5000000 }):call(function(gpu)
      gpu.use(1)
      return gpu.use(1, { exclusive = true }).claims[1].exclusive
    end))
  end)

  it("on a GPU not yet started does not make another's process pass for this one", function()
    local machine = simulator.machine { gpus = 1, running(5000001, 1) }
    assert.matches(
      "in use by process 5000001",
      machine:call(function(gpu)
        require("gpu.native").internal.claim(1, {})
        return (select(2, pcall(gpu.use, 1, { exclusive = true })))
      end)
    )
  end)

  it("touches no file", function()
    local opened = simulator.machine():call(function(gpu)
      local lfs, opened = require "lfs", {}
      local function descriptors()
        local targets = {}
        for name in lfs.dir "/proc/self/fd" do
          targets[name] = lfs.symlinkattributes("/proc/self/fd/" .. name, "target")
        end
        return targets
      end
      gpu.devices()[1]:totable()
      local before = descriptors()
      require("gpu.native").internal.claim(1, {})
      for name, target in pairs(descriptors()) do
        if target ~= before[name] and not target:match "^/proc/" then
          opened[#opened + 1] = target
        end
      end
      return opened
    end)
    assert.matches("^socket:%[%d+%]$", table.concat(opened))
  end)

  local as_root = simulator.probe.user() == 0 and it or pending
  as_root("is seen from another user's account (only root can try this)", function()
    local machine = simulator.machine { gpus = 2, hideProcesses = true }
    local function job(user)
      return machine:start(function(gpu, probe, id)
        tostring(gpu.doctor()) -- loads what the other user may have no right to read
        gpu.use "cpu"
        probe.becomeUser(id)
        print(pcall(gpu.use, "auto", { exclusive = true }))
        probe.sleep(120)
      end, { args = { user } })
    end
    local first = job(61001)
    first:await "true\tGPU 2"
    job(61002):await "true\tGPU 1"
    assert.matches("GPU 2 ", job(61003):await "false.*")
    assert.equal(first.pid, claims_on(machine, 2)[1].pid)
  end)
end)

simulator.describe("waiting", function()
  it("ends when memory comes free", function()
    local machine = simulator.machine { gpus = 2, every = running(5000001, 75) }
    local job = machine:occupy("auto", { memory = "40G", wait = 60 })
    simulator.probe.sleep(0.3)
    assert.same({ true, {} }, { job:running(), machine:log() })
    machine:change(1, { processes = {} })
    assert.equal(1, gpu_of(job))
  end)

  it("does not begin when no GPU could ever do", function()
    local machine = simulator.machine()
    assert.matches(
      '^gpu.use%("auto"%): no GPU will do',
      machine:use("auto", { name = "B200", wait = math.huge })
    )
    assert.matches(
      "in all, less than the 1.0 TiB",
      machine:use("auto", { memory = "1T", wait = math.huge })
    )
  end)

  it("ends on Ctrl-C, without falling back", function()
    local job = simulator.machine({ gpus = 1, running(5000001, 1) }):start(function(gpu)
      print "waiting"
      gpu.use(1, { exclusive = true, wait = 600, fallback = "cpu" })
    end)
    job:await "waiting"
    simulator.probe.sleep(0.1)
    job:kill(2)
    assert.matches("interrupted", job:wait().stderr)
    assert.not_matches("using the CPU", job:wait().stderr)
  end)
end)
