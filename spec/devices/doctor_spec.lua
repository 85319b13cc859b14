local gpu = require "gpu"
local simulator = require "spec.support.simulator"

local NVIDIA_VENDOR, MODULE =
  "/sys/bus/pci/devices/0000:1b:00.0/vendor", "/sys/module/nvidia/version"

local function examine(machine, env)
  return machine:call(function(module)
    local report = module.doctor()
    return report, tostring(report):gsub("\n         ", " "), select(2, pcall(module.use, 1))
  end, { env = env })
end

local function ids(list)
  local found = {}
  for index, item in ipairs(list) do
    found[index] = item.id
  end
  return found
end

local function without_driver(files)
  files["/dev/nvidiactl"] = false
  if files[MODULE] == nil then files[MODULE] = false end
  return {
    initError = 35,
    cudaVersion = 0,
    libraries = { driver = false, nvml = false },
    files = files,
  }
end

-- The problem's id, a pattern for its cause and remedy, the machine, and its environment.
local CASES = {
  {
    "no-hardware",
    "this machine has no NVIDIA GPU",
    without_driver { [NVIDIA_VENDOR] = "0x1002\n" },
  },
  { "no-driver", "has an NVIDIA GPU, but no driver.*Install it", without_driver {} },
  {
    "driver-not-loaded",
    "kernel module is not loaded.*modprobe",
    { initError = 100, nvmlError = 9, files = { [MODULE] = false, ["/dev/nvidiactl"] = false } },
  },
  {
    "no-device-file",
    "/dev/nvidiactl is missing.*nvidia%-smi",
    { initError = 999, nvmlError = 9, files = { ["/dev/nvidiactl"] = false } },
  },
  {
    "old-driver",
    "driver 470.82.01 runs CUDA up to 11.4, .* uses CUDA 1%d.%d, .* driver 5%d%d.*Update",
    { initError = 35, cudaVersion = 11040, driver = "470.82.01" },
  },
  {
    "driver-mismatch",
    "module %(575.57.08%) and its library %(580.65.06%).*Reboot",
    { initError = 803, nvmlError = 18, files = { [MODULE] = "575.57.08\n" } },
  },
  {
    "stub-library",
    "stub library /%S*libcuda.so%S* was loaded.*LD_LIBRARY_PATH",
    { initError = 34 },
  },
  {
    "container-without-gpu",
    "container was started without the GPU.*%-%-gpus all",
    without_driver { ["/.dockerenv"] = "", [MODULE] = "580.65.06\n" },
  },
  {
    "wsl-without-gpu",
    "WSL.*driver in Windows",
    without_driver {
      [NVIDIA_VENDOR] = "0x1414\n",
      ["/proc/sys/kernel/osrelease"] = "5.15.1-microsoft-standard-WSL2\n",
    },
  },
  {
    "permissions",
    "may not open /dev/nvidiactl.*Join the group",
    { initError = 100, nvmlError = 4, files = { ["/dev/nvidiactl"] = "forbidden" } },
  },
  {
    "visible-devices-empty",
    "CUDA_VISIBLE_DEVICES is empty.*Unset",
    {},
    { CUDA_VISIBLE_DEVICES = "" },
  },
  {
    "visible-devices-invalid",
    "CUDA_VISIBLE_DEVICES=4 does not begin with .*%(it has 4%).*from 0",
    {},
    { CUDA_VISIBLE_DEVICES = "4" },
  },
  { "visible-devices-invalid", "CUDA_VISIBLE_DEVICES=all ", {}, { CUDA_VISIBLE_DEVICES = "all" } },
  {
    "visible-devices-repeated",
    "=0,1,0 repeats a GPU.*once",
    {},
    { CUDA_VISIBLE_DEVICES = "0,1,0" },
  },
  {
    "rank-without-gpu",
    'local rank 5 under MPICH, was given no GPU.*gpu.use%("rank"%)',
    {},
    { MPI_LOCALRANKID = 5, CUDA_VISIBLE_DEVICES = "5" },
  },
  {
    "rank-without-gpu",
    "under Slurm, was given no GPU.*%-%-gres",
    { every = { forbidden = true } },
    { SLURM_JOB_ID = 7 },
  },
  {
    "prohibited",
    "GPU 1 is in prohibited compute mode.*nvidia%-smi %-c",
    { gpus = 1, { computeMode = "prohibited" } },
  },
  {
    "exclusive-mode",
    "exclusive compute mode, and process 5000001 has it.*wait",
    { gpus = 1, { computeMode = "exclusive", processes = { { pid = 5000001 } } } },
  },
  {
    "unsupported",
    "compute capability 6.1, and this build has code only for .*[Bb]uild gpu",
    { gpus = 1, { capability = 61 } },
  },
  { "lost", "lost contact with every GPU.*dmesg", { gpus = 1, { lost = true } } },
  {
    "mig-without-instance",
    "MIG is on, but no instance.*nvidia%-smi mig",
    { gpus = 1, { instances = 0 } },
  },
  { "container-without-gpu", "%-%-gpus all", { gpus = 0, files = { ["/.dockerenv"] = "" } } },
  { "fabric-manager", "nvidia%-fabricmanager", { initError = 802 } },
  { "mps", "MPS server turned this process away", { initError = 805 } },
  { "driver-failure", "error 999.*dmesg", { initError = 999 } },
}

describe("gpu.doctor", function()
  after_each(simulator.cleanUp)

  it("agrees with gpu.count about this machine", function()
    local report, printed = examine(simulator.realMachine())
    local count, why = gpu.count()
    assert.equal(count, #report.devices)
    assert.matches("^gpu +" .. gpu._VERSION:gsub("%p", "%%%0"), printed)
    if count == 0 then
      assert.equal(why, report.problems[1].cause .. ". " .. report.problems[1].remedy)
    end
    assert.equal(not report.targets, ids(report.problems)[1] == "cpu-only-build")
  end)
end)

simulator.describe("gpu.doctor", function()
  for _, case in ipairs(CASES) do
    it(("tells %s apart, and gpu.use gives the same cause in one line"):format(case[1]), function()
      local report, printed, refusal = examine(simulator.machine(case[3]), case[4])
      local problem = report.problems[1]
      assert.same({ false, { case[1] } }, { report.ok, ids(report.problems) })
      assert.matches(case[2], refusal)
      assert.equal(("gpu.use(1): %s. %s"):format(problem.cause, problem.remedy), refusal)
      assert.matches(
        ("Problem: %s.\nRemedy:  %s.\n\nNo GPU is ready."):format(problem.cause, problem.remedy),
        printed,
        1,
        true
      )
    end)
  end

  it("blames a lost GPU when CUDA fails with it in view", function()
    local machine = simulator.machine { initError = 999, [2] = { lost = true } }
    assert.matches("lost contact with a GPU.*others' UUIDs", machine:use(1))
  end)

  it("counts no GPU behind a driver that is too old", function()
    local machine = simulator.machine { initError = 35, cudaVersion = 11040, driver = "470.82.01" }
    local count, why = machine:call(function(module) return module.count() end)
    assert.equal(0, count)
    assert.matches("470.82.01", why)
  end)

  it("knows the toolkit's real stub, under the real runtime", function()
    local stub = os.getenv "GPU_BUILD" .. "/simulator/toolkit-stub"
    if not require("lfs").attributes(stub) then
      return pending "this toolkit has no stub library"
    end
    local report = examine(simulator.machine { libraries = { cudart = "real", driver = stub } })
    assert.equal("stub-library", report.problems[1].id)
    assert.matches("/stubs/libcuda.so", report.problems[1].cause, 1, true)
  end)

  it("finds all well on a sound machine, and creates no context", function()
    local machine = simulator.machine()
    local report, printed = machine:call(
      function(module) return module.doctor(), tostring(module.doctor()) end
    )
    assert.same({ true, {}, { "time-slicing" } }, { report.ok, report.problems, ids(report.notes) })
    assert.matches(
      "\nDriver +580.65.06, runs CUDA up to 1%d.%d, /.*\ncuBLAS +1%d.%d.%d"
        .. ".*\nGPU 3 +NVIDIA H200.*All is well.$",
      printed
    )
    assert.same({}, machine:contexts())
  end)

  it("reports a missing cuBLAS, as a product that needs it does", function()
    local machine = simulator.machine { libraries = { cublas = false } }
    local report = examine(machine)
    assert.same({ false, { "no-cublas" } }, { report.ok, ids(report.problems) })
    assert.matches(
      "libcublasLt.*LD_LIBRARY_PATH",
      machine:call(function(module)
        local a = module.empty(512, 512, { dtype = "float64" })
        return (select(2, pcall(module.matmul, a, a)))
      end)
    )
  end)

  it("reports what spoils only a part of the machine", function()
    for id, case in pairs {
      ["no-nvml"] = { { libraries = { nvml = false } } },
      lost = { { [2] = { lost = true } } },
      ["visible-devices-invalid"] = { {}, { CUDA_VISIBLE_DEVICES = "2,9,1" } },
      launcher = { {}, { LOCAL_RANK = "first" } },
    } do
      local report, printed = examine(simulator.machine(case[1]), case[2])
      assert.same({ true, { id } }, { report.ok, ids(report.problems) })
      assert.matches("Problem: .*Remedy: .*A GPU is ready.$", printed)
    end
  end)

  it("names the entry of CUDA_VISIBLE_DEVICES that is not read as it was meant", function()
    local machine = simulator.machine()
    for fence, cause in pairs {
      ["1,,2"] = 'entry 2 of CUDA_VISIBLE_DEVICES, "", names no GPU and so ends the list',
      ["0-3"] = 'entry 1 of CUDA_VISIBLE_DEVICES, "0-3", names only one GPU',
      ["0, 1,"] = false,
    } do
      local problem = examine(machine, { CUDA_VISIBLE_DEVICES = fence }).problems[1]
      assert.equal(cause, problem and problem.cause or false)
    end
  end)

  it("says what MPS, MIG and virtualisation mean for two programs on a GPU", function()
    local report, printed = examine(simulator.machine {
      { mps = true },
      { instances = 1 },
      { virtualization = "vgpu" },
      { virtualization = "passthrough", computeMode = "exclusive" },
    })
    assert.same(
      { "mps", "mig", "vgpu", "passthrough", "exclusive-mode", "time-slicing" },
      ids(report.notes)
    )
    assert.matches("MPS is on for GPU 1: programs there run at the same time", printed)
    assert.matches("MIG is on for GPU 2: an instance has its own", printed)
    assert.matches(
      "Neither MPS nor MIG is on for GPU 3: two programs on one GPU take turns",
      printed
    )
  end)

  it("warns when CUDA's numbers are not nvidia-smi's, or ranks outnumber GPUs", function()
    local _, printed = examine(simulator.machine(), { CUDA_VISIBLE_DEVICES = "0" })
    assert.matches("The 0 in CUDA_VISIBLE_DEVICES is nvidia%-smi's GPU 2.*PCI_BUS_ID", printed)
    _, printed = examine(simulator.machine(), { MPI_LOCALRANKID = 1, MPI_LOCALNRANKS = 6 })
    assert.matches("Launcher +MPICH, rank 2 of %?.*6 ranks and 4 GPUs", printed)
  end)
end)
