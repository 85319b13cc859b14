-- A simulated machine with several GPUs, for specs. Child processes run the unchanged CUDA build
-- there, against stand-ins for cudart, the driver, NVML, cuBLASLt, cuDNN and cuSOLVER.
-- See README.md.
local Process = require "spec.support.simulator.process"
local busted = require "busted"
local history = require "spec.support.simulator.history"
local lfs = require "lfs"
local models = require "spec.support.simulator.models"

local probe = Process.probe
local BUILT = os.getenv "GPU_BUILD" .. "/simulator"
local DRIVER = BUILT .. "/libcuda.so.580.65.06"
local LIBRARIES = {
  cudart = { "libcudart.so.12", "libcudart.so.13" },
  driver = { "libcuda.so.1" },
  nvml = { "libnvidia-ml.so.1" },
  cublas = { "libcublasLt.so.12", "libcublasLt.so.13" },
  cudnn = { "libcudnn.so.9" },
  cusolver = { "libcusolver.so.11", "libcusolver.so.12" },
}
local FILES = {
  ["/dev/nvidiactl"] = "",
  ["/sys/module/nvidia/version"] = "580.65.06\n",
  ["/sys/bus/pci/devices/0000:00:01.0/vendor"] = "0x8086\n",
  ["/sys/bus/pci/devices/0000:00:01.0/class"] = "0x030000\n",
  ["/sys/bus/pci/devices/0000:1b:00.0/vendor"] = "0x10de\n",
  ["/sys/bus/pci/devices/0000:1b:00.0/class"] = "0x030200\n",
  ["/proc/sys/kernel/osrelease"] = "6.1.0-18-amd64\n",
}
-- What the real machine, or a launcher that started the specs, may have left in the environment.
local INHERITED = [[CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER LUA_GPU_CLAIM KUBERNETES_SERVICE_HOST
  LOCAL_RANK OMPI_COMM_WORLD_LOCAL_RANK MV2_COMM_WORLD_LOCAL_RANK MPI_LOCALRANKID SLURM_LOCALID
  JSM_NAMESPACE_LOCAL_RANK FLUX_TASK_LOCAL_ID PALS_LOCAL_RANKID PALS_RANKID PMI_LOCAL_RANK PMI_RANK
  PMI_SIZE PMI_ID PMIX_RANK RANK WORLD_SIZE SLURM_JOB_ID SLURM_GPUS_PER_TASK NO_COLOR]]

local simulator = { interpreter = Process.interpreter, probe = probe }
local Machine = {}
Machine.__index = Machine
local machines = {}

local function write(path, content)
  for slash in path:gmatch ".()/" do
    lfs.mkdir(path:sub(1, slash))
  end
  local file = assert(io.open(path, "wb"))
  assert(file:write(content))
  file:close()
end

local function remove(path)
  if lfs.symlinkattributes(path, "mode") == "directory" then
    for name in lfs.dir(path) do
      if name ~= "." and name ~= ".." then remove(path .. "/" .. name) end
    end
  end
  assert(os.remove(path))
end

function Machine:save()
  write(self.folder .. "/settings.new", models.settings(self.options, self.gpus))
  assert(os.rename(self.folder .. "/settings.new", self.folder .. "/settings"))
end

--- Changes a GPU under the programs that are running. `false` removes a setting.
function Machine:change(gpu, settings)
  for key, value in pairs(settings) do
    self.gpus[gpu][key] = value
  end
  self:save()
end

function Machine:environment(extra)
  local function before(name, path)
    return os.getenv(name) and path .. ":" .. os.getenv(name) or path
  end
  local variables = { GPU_SIMULATOR = self.folder, HOME = self.folder, TERM = "xterm" }
  if not self.options.real then
    for name in INHERITED:gmatch "%S+" do
      variables[name] = false
    end
    variables.LD_LIBRARY_PATH = before("LD_LIBRARY_PATH", self.folder .. "/lib")
    variables.LD_PRELOAD = (os.getenv "LD_PRELOAD" or "") .. " " .. BUILT .. "/files.so"
  end
  for name, value in pairs(extra or {}) do
    variables[name] = value
  end
  return variables
end

--- Starts `program`: a command line, or a function of (gpu, probe, ...) that has no upvalues.
--- Options: `env` (false unsets), `args`, `input`, and `under`, a command line to put in front.
function Machine:start(program, options)
  options = options or {}
  local stem = ("%s/process%d"):format(self.folder, #self.processes + 1)
  local process = Process.start(program, stem, self:environment(options.env), options)
  table.insert(self.processes, process)
  return process
end

--- Runs a program to its end, and gives {status, stdout, stderr}.
function Machine:run(program, options) return self:start(program, options):wait() end

--- Runs a function to its end, and gives what it returned.
function Machine:call(fn, options) return self:start(fn, options):results() end

--- What `gpu.use` gives in a new process: the GPU's number (0 for the CPU), or the error's text.
function Machine:use(which, options, env)
  return self:call(function(gpu, _, ...)
    local chosen, result = pcall(gpu.use, ...)
    return chosen and (result.index or 0) or result
  end, { args = { which, options }, env = env })
end

--- Starts a process that calls `gpu.use`, prints "on GPU n", and stays until it is killed.
function Machine:occupy(which, options)
  return self:start(function(gpu, probe, ...) -- luacheck: ignore 431
    print("on GPU " .. gpu.use(...).index)
    probe.sleep(120)
  end, { args = { which, options } })
end

--- What the processes did, in order; with `call`, only the entries of that kind.
function Machine:log(call) return history.read(self.folder .. "/log", call) end

--- The GPUs that got a context, in order.
function Machine:contexts()
  local gpus = {}
  for index, entry in ipairs(self:log "context") do
    gpus[index] = entry.gpu
  end
  return gpus
end

--- Wrong uses of CUDA. Any that a spec does not ask for fail it when it ends.
function Machine:violations()
  local found = {}
  for index, entry in ipairs(self:log "violation") do
    found[index - self.violationsSeen] = index > self.violationsSeen and entry.text or nil
  end
  self.violationsSeen = self.violationsSeen + #found
  return found
end

--- The log's entries for the memory, streams, events and graphs that were never given back.
function Machine:leaks() return history.leaks(self:log()) end

simulator.ordered = history.ordered

--- README.md lists the options.
function simulator.machine(options)
  options = options or {}
  local folder = os.tmpname()
  assert(os.remove(folder) and lfs.mkdir(folder))
  local machine = setmetatable({
    folder = folder,
    options = options,
    gpus = models.gpus(options),
    processes = {},
    violationsSeen = 0,
  }, Machine)
  table.insert(machines, machine)
  machine:save()
  write(folder .. "/log", "")
  write(folder .. "/contexts", "")

  local driver = options.driverFile and folder .. "/" .. options.driverFile or DRIVER
  if options.driverFile then
    local original = assert(io.open(DRIVER, "rb"))
    write(driver, original:read "*a")
    original:close()
  end
  lfs.mkdir(folder .. "/lib")
  for library, names in pairs(LIBRARIES) do
    for _, name in ipairs(names) do
      local path, instead = folder .. "/lib/" .. name, (options.libraries or {})[library]
      -- An empty file stops the search, which would otherwise go on to a real library.
      if instead == false then write(path, "") end
      if instead ~= false and instead ~= "real" then
        assert(lfs.link(instead or driver, path, true))
      end
    end
  end
  local changes = options.files or {}
  for _, files in ipairs { FILES, changes } do
    for path, content in pairs(files) do
      if changes[path] ~= false then write(folder .. "/root" .. path, content) end
    end
  end
  return machine
end

--- The machine that the specs run on, with the same ways to start programs.
function simulator.realMachine() return simulator.machine { real = true } end

--- Ends the processes and removes the folders of every machine made since the last call.
function simulator.cleanUp()
  local violations = {}
  for index = #machines, 1, -1 do
    local machine = table.remove(machines, index)
    for _, process in ipairs(machine.processes) do
      process:kill()
    end
    violations[#violations + 1] = machine:violations()[1]
    remove(machine.folder)
  end
  assert(#violations == 0, "CUDA was used wrongly: " .. table.concat(violations, "; "))
end

--- Why this build cannot run on the simulated GPUs, or nil if it can.
function simulator.obstacle()
  if not lfs.attributes(DRIVER) then return "this build has no CUDA" end
  local flavour = assert(BUILT:match "cuda[%d.]*%-([^/]*)/[^/]*/simulator$")
  local ptx = tonumber(flavour:match "ptx(%d+)") or math.huge
  if not flavour:find "90" and ptx > 90 then return "this build has no code for their design" end
end

--- Like `describe`, but pending where nothing can be simulated, and cleaning up after each spec.
function simulator.describe(name, body)
  local obstacle = simulator.obstacle()
  if obstacle then return busted.pending(("%s, on simulated GPUs: %s"):format(name, obstacle)) end
  busted.describe(name .. ", on simulated GPUs,", function()
    busted.after_each(simulator.cleanUp)
    body()
  end)
end

--- Like `it`, but pending unless `program` is on PATH.
function simulator.itWith(program, name, body)
  for folder in os.getenv("PATH"):gmatch "[^:]+" do
    if lfs.attributes(folder .. "/" .. program) then return busted.it(name, body) end
  end
  busted.pending(("%s: %s is not installed"):format(name, program))
end

return simulator
