-- gpu.doctor(): what stands between this process and a GPU, and what to do about it.
local native = require "gpu.native"
local render = require "gpu.doctor.report"
local style = require "gpu.devices.style"

local gpu, internal = native.functions, native.internal

---@class gpu.Report
---@field ok boolean whether a GPU can be used
---@field problems gpu.Problem[]
---@field notes {id: string, text: string}[] what is no fault, but is worth knowing
---@field devices gpu.DeviceFields[]
---@field version string of this module
---@field targets string? the GPUs that this build has code for; nil in a CPU-only build
---@field driver {version: string?, cuda: string?, path: string?} `cuda`: the newest it runs
---@field runtime {version: string?, path: string?}
---@field cublas {version: string?, path: string?}
---@field cudnn {version: string?, path: string?}
---@field cusolver {version: string?, path: string?}
---@field visibleDevices string? CUDA_VISIBLE_DEVICES
---@field launcher gpu.Launcher?

local Report = {}

---@param report gpu.Report
---@return string
function Report.__tostring(report) return render(report, style.forCaller()) end

---@param number integer? 13000 for CUDA 13.0
---@return string?
local function cuda_version(number)
  return number and ("%d.%d"):format(math.floor(number / 1000), math.floor(number % 1000 / 10))
end

---@param number integer? 130100 for version 13.1.0 of cuBLAS, cuDNN or cuSOLVER
---@return string?
local function library_version(number)
  if not number then return nil end
  return ("%d.%d.%d"):format(math.floor(number / 1e4), math.floor(number / 100) % 100, number % 100)
end

---@param report gpu.Report
---@param id string
---@param format string
---@param ... any
local function note(report, id, format, ...)
  table.insert(report.notes, { id = id, text = format:format(...) })
end

-- What the ways of sharing a card mean for two programs on it.
local SHARING = {
  {
    id = "mps",
    applies = function(fields) return fields.mps end,
    text = "MPS is on for %s: programs there run at the same time instead of taking turns, and a "
      .. "fatal fault in one can end the others",
  },
  {
    id = "mig",
    applies = function(fields) return fields.mig end,
    text = "MIG is on for %s: an instance has its own cores and memory, so programs on two "
      .. "instances do not slow each other, and neither can use the rest of the card",
  },
  {
    id = "vgpu",
    applies = function(fields) return fields.virtualization == "vgpu" end,
    text = "A virtual GPU backs %s: other virtual machines may take turns on the card, and "
      .. "neither their programs nor their claims can be seen from here",
  },
  {
    id = "passthrough",
    applies = function(fields) return fields.virtualization == "passthrough" end,
    text = "The whole card is passed through to this virtual machine for %s: only programs in "
      .. "here share it",
  },
  {
    id = "exclusive-mode",
    applies = function(fields) return fields.computeMode == "exclusive" and not fields.mps end,
    text = "Exclusive compute mode is on for %s: a second program is refused while the first runs",
  },
  {
    id = "time-slicing",
    applies = function(fields)
      return fields.computeMode == "default" and not fields.mps and not fields.mig
    end,
    text = "Neither MPS nor MIG is on for %s: two programs on one GPU take turns, each at about "
      .. "half speed, and draw on the same memory",
  },
}

---@param report gpu.Report
local function note_sharing(report)
  for _, way in ipairs(SHARING) do
    local numbers = {}
    for _, fields in ipairs(report.devices) do
      if way.applies(fields) then numbers[#numbers + 1] = fields.index end
    end
    local label = (#numbers > 1 and "GPUs " or "GPU ") .. table.concat(numbers, ", ")
    if #numbers > 0 then note(report, way.id, way.text, label) end
  end
end

---Compares what CUDA_VISIBLE_DEVICES asks for with what CUDA made of it.
---@param report gpu.Report
local function examine_fence(report)
  local position, reordered = 0, false
  for entry in (report.visibleDevices:gsub("[,%s]+$", "") .. ","):gmatch "([^,]*)," do
    position = position + 1
    local fields, number = report.devices[position], tonumber(entry:match "^%s*(%d+)%s*$" or "")
    -- Of "0 1" or "0-3", CUDA reads the first number.
    local fault = not fields and "names no GPU and so ends the list"
      or entry:find "^%s*%d+%D+%d" and "names only one GPU"
    if fault then
      table.insert(report.problems, {
        id = "visible-devices-invalid",
        cause = ('entry %d of CUDA_VISIBLE_DEVICES, "%s", %s'):format(position, entry, fault),
        remedy = "Give it only UUIDs or only numbers from 0, separated by commas",
      })
      return
    end
    if number and fields.smiIndex and number ~= fields.smiIndex and not reordered then
      reordered = true
      note(
        report,
        "device-order",
        "The %d in CUDA_VISIBLE_DEVICES is nvidia-smi's GPU %d, because CUDA puts the fastest "
          .. "first: use UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID",
        number,
        fields.smiIndex
      )
    end
  end
end

---@param report gpu.Report
local function examine_job(report)
  local readable, job = pcall(internal.job)
  if not readable then
    local cause, remedy = tostring(job):match "(%u[%u%d_]+ is .-)%. (%u.*)$"
    table.insert(report.problems, { id = "launcher", cause = cause, remedy = remedy })
  elseif job.name then
    report.launcher = job
    local ranks, gpus = job.localSize or 0, #report.devices
    if gpus > 0 and ranks > gpus and not report.visibleDevices then
      note(
        report,
        "shared-ranks",
        "This machine has %d ranks and %d GPU%s, so ranks will share",
        ranks,
        gpus,
        gpus > 1 and "s" or ""
      )
    end
  end
end

---@return gpu.Report
return function()
  local found = internal.installation()
  ---@type gpu.Report
  local report = {
    ok = false,
    problems = { found.cuda },
    notes = {},
    devices = {},
    version = gpu._VERSION,
    targets = found.targets,
    driver = {
      version = found.driverVersion,
      cuda = cuda_version(found.driverCudaVersion),
      path = found.driverPath,
    },
    runtime = { version = cuda_version(found.runtimeVersion), path = found.runtimePath },
    cublas = { version = library_version(found.blasVersion), path = found.blasPath },
    cudnn = { version = library_version(found.cudnnVersion), path = found.cudnnPath },
    cusolver = { version = library_version(found.solverVersion), path = found.solverPath },
    visibleDevices = os.getenv "CUDA_VISIBLE_DEVICES",
  }
  for index, device in ipairs(gpu.devices()) do
    local fields = device:totable()
    report.devices[index] = fields
    report.problems[#report.problems + 1] = fields.problem
    report.ok = report.ok or not (fields.problem or found.cuda)
  end
  report.problems[#report.problems + 1] = found.blas
  report.problems[#report.problems + 1] = found.nvml
  if report.visibleDevices and not found.cuda then examine_fence(report) end
  if report.ok and not report.cudnn.version then
    note(
      report,
      "no-cudnn",
      "Convolutions work without cuDNN, but many are slower: install cuDNN 9, and add the folder "
        .. "of libcudnn.so.9 to LD_LIBRARY_PATH"
    )
  end
  if report.ok and not report.cusolver.version then
    note(
      report,
      "no-cusolver",
      "linalg.eigh and linalg.svd of large matrices need cuSOLVER: install the toolkit's, or add "
        .. "its folder to LD_LIBRARY_PATH"
    )
  end
  examine_job(report)
  note_sharing(report)
  return setmetatable(report, Report)
end
