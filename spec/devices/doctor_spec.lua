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

local function under_wsl(options)
  options.files = {
    ["/dev/dxg"] = "",
    ["/dev/nvidiactl"] = false,
    [MODULE] = false,
    ["/proc/sys/kernel/osrelease"] = "5.15.1-microsoft-standard-WSL2\n",
  }
  return options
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
    "driver-mismatch",
    "%(570.1%), /%S*/compat/libcuda.so.570.1, do not match. Remove that compatibility package",
    { initError = 803, driverFile = "compat/libcuda.so.570.1", files = { ["/.dockerenv"] = "" } },
  },
  {
    "driver-mismatch",
    "/lib/libcuda.so.570.1, do not match. A container must use the host's library",
    { initError = 803, driverFile = "usr/lib/libcuda.so.570.1", files = { ["/.dockerenv"] = "" } },
  },
  {
    "container-lost-gpu",
    "daemon%-reload.*Restart the container",
    {
      initError = 100,
      nvmlError = 999,
      files = { ["/.dockerenv"] = "", ["/dev/nvidiactl"] = "revoked" },
    },
  },
  {
    "container-lost-gpu",
    "Restart the container",
    { initError = 100, nvmlError = 999, files = { ["/.dockerenv"] = "" } },
  },
  {
    "permissions",
    "may not open /dev/nvidiactl. Restart the container.*%-%-group%-add",
    {
      initError = 100,
      nvmlError = 4,
      files = { ["/.dockerenv"] = "", ["/dev/nvidiactl"] = "forbidden" },
    },
  },
  {
    "container-without-gpu",
    'not libcuda.so.1.*"compute" in NVIDIA_DRIVER_CAPABILITIES',
    {
      initError = 35,
      cudaVersion = 0,
      libraries = { driver = false },
      files = { ["/.dockerenv"] = "" },
    },
  },
  {
    "wsl-library",
    "under WSL .* /usr/lib/wsl/lib .*libcuda.so.580.65.06 was loaded.*LD_LIBRARY_PATH",
    under_wsl { initError = 100, nvmlError = 9 },
    { CUDA_VISIBLE_DEVICES = "0" },
  },
  {
    "wsl-library",
    "/usr/lib/wsl/lib works, but none was loaded",
    under_wsl { initError = 35, cudaVersion = 0, libraries = { driver = false, nvml = false } },
  },
  {
    "wsl-without-gpu",
    "under WSL.*error 100.*wsl %-%-update.*/usr/lib/wsl/lib",
    under_wsl { initError = 100, nvmlError = 9, driverFile = "wsl/lib/libcuda.so.1.1" },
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
    "under Slurm, was given no GPU.*with %-%-gpus%-per%-node=N or %-%-gres",
    { every = { forbidden = true } },
    { SLURM_JOB_ID = 7 },
  },
  {
    "rank-without-gpu",
    "under Flux, was given no GPU.*Ask Flux",
    {},
    { FLUX_TASK_LOCAL_ID = 0, CUDA_VISIBLE_DEVICES = "-1" },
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
    "compute capability 5.0, and this build has code only for .*[Bb]uild gpu",
    { gpus = 1, { capability = 50 } },
  },
  { "unsupported", "capability 3.5, .*Use a card", { gpus = 1, { capability = 35 } } },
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

  it("counts no GPU where only NVML works", function()
    for cause, options in pairs {
      ["stub library"] = { initError = 34 },
      ["libcuda.so.1 is missing"] = {
        initError = 35,
        cudaVersion = 0,
        libraries = { driver = false },
      },
      ["do not match"] = { initError = 803, driverFile = "compat/libcuda.so.570.1" },
    } do
      local count, why = simulator.machine(options):call(function(module) return module.count() end)
      assert.equal(0, count, cause)
      assert.matches(cause, why)
    end
  end)

  it("passes over a GPU that needs PTX which the driver is too old to compile", function()
    local build = require("gpu.native").internal.installation()
    if not build.targets:find "compute" or build.targets:find "sm_12" then
      return pending "this build does not run that GPU from PTX"
    end
    local options = { gpus = 1, cudaVersion = build.runtimeVersion - 20, { capability = 120 } }
    local machine = simulator.machine(options)
    local report, _, refusal = examine(machine)
    assert.same({ false, { "old-driver" } }, { report.ok, ids(report.problems) })
    assert.matches("only PTX for GPU 1 .*cannot compile the PTX of CUDA.*CUDA_ARCH", refusal)
    assert.equal(0, machine:use("auto", { fallback = "cpu" }))
    assert.same({}, machine:contexts())

    local function launch(module) return module.ones(1):device().index end
    assert.equal(1, simulator.machine({ gpus = 1, { capability = 120 } }):call(launch))
    if not build.targets:find "sm_90" then return end
    options.gpus = 2
    assert.equal(2, simulator.machine(options):use "auto")
  end)

  it("knows the toolkit's real stub, under the real runtime", function()
    local stub = os.getenv "GPU_BUILD" .. "/simulator/toolkit-stub"
    if not require("lfs").attributes(stub) then
      return pending "this toolkit has no stub library"
    end
    local report = examine(simulator.machine { libraries = { cudart = "real", driver = stub } })
    assert.same({ "stub-library", {} }, { report.problems[1].id, report.devices })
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
    local report, printed = examine(machine)
    assert.same({ true, { "no-cublas" } }, { report.ok, ids(report.problems) })
    assert.matches("A GPU is ready.$", printed)
    assert.matches(
      "libcublasLt.*LD_LIBRARY_PATH",
      machine:call(function(module)
        local a = module.empty(512, 512, { dtype = "float64" })
        return (select(2, pcall(module.matmul, a, a)))
      end)
    )
  end)

  it("reports cuDNN, whose absence is no problem", function()
    local report, printed = examine(simulator.machine())
    assert.equal("9.14.2", report.cudnn.version)
    assert.matches("\ncuDNN +9.14.2, /", printed)
    report, printed = examine(simulator.machine { libraries = { cudnn = false } })
    assert.same({ {}, { "no-cudnn", "time-slicing" } }, { report.problems, ids(report.notes) })
    assert.matches("\ncuDNN +not found\n.*All is well.$", printed)
  end)

  it("reports cuSOLVER, whose absence is no problem", function()
    assert.matches("\ncuSOLVER +12.0.4, /", (select(2, examine(simulator.machine()))))
    local report, printed = examine(simulator.machine { libraries = { cusolver = false } })
    assert.same({ {}, { "no-cusolver", "time-slicing" } }, { report.problems, ids(report.notes) })
    assert.matches("\ncuSOLVER +not found\n.*All is well.$", printed)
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

  it("reports a rank that cannot be placed", function()
    local problem = examine(simulator.machine(), { PMIX_RANK = 1 }).problems[1]
    assert.equal("launcher", problem.id)
    assert.matches("^PMIX_RANK is set", problem.cause)
    assert.matches("^Set RANK", problem.remedy)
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
