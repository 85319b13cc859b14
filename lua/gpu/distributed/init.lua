-- Joins the processes that a launcher started into a group.
local cause = require "gpu.cause"
local gpu = require "gpu"
local internal = require("gpu.native").internal

require "gpu.distributed.tables"

--- Processes that work together, each on its own GPU.
---@class gpu.distributed
local distributed = {}

local DEFAULT_TIMEOUT = 300
local OPTION_TYPES = { timeout = "number", job = "string", folder = "string" }

-- For each launcher, the variables that tell one job from another and are the same in all its
-- ranks. The first must be set.
local JOB_VARIABLES = {
  torchrun = { "MASTER_PORT", "MASTER_ADDR", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID" },
  ["Open MPI"] = { "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports" },
  Slurm = { "SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME" },
  Flux = { "FLUX_JOB_ID", "FLUX_JOB_ID_PATH", "FLUX_ENCLOSING_ID" },
  PALS = { "PALS_APID" },
  jsrun = { "PMIX_NAMESPACE", "LSB_JOBID" },
}

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param path string
---@return string # empty if it cannot be read
local function contents(path)
  local file = io.open(path, "rb")
  if not file then return "" end
  local text = file:read "*a"
  file:close()
  return text or ""
end

--- MPICH's and MVAPICH's launcher names the job in no variable, but each of its proxies has
--- mpiexec's address among its arguments. Intel MPI 2021's have not, and it sets a variable.
---@return string?
local function hydra_address()
  local process = contents("/proc/self/status"):match "\nPPid:%s*(%d+)"
  while process do
    local address = contents("/proc/" .. process .. "/cmdline"):match "%-%-control%-port.([!-~]+)"
    if address then return address end
    process = contents("/proc/" .. process .. "/status"):match "\nPPid:%s*(%d+)"
  end
end

---@param launcher string
---@return string?
local function job_identity(launcher)
  local names = JOB_VARIABLES[launcher]
  if not names then return variable "I_MPI_HYDRA_UUID" or hydra_address() end
  if not variable(names[1]) then return nil end
  local values = {}
  for index, name in ipairs(names) do
    values[index] = variable(name) or ""
  end
  return table.concat(values, "\n")
end

---@param options any
---@return string? complaint
local function check_options(options)
  if type(options) ~= "table" then return "the options must be a table, not a " .. type(options) end
  for name, value in pairs(options) do
    local expected = OPTION_TYPES[name]
    if not expected then
      return ('there is no option "%s"; the options are timeout, job, folder'):format(
        tostring(name)
      )
    end
    if type(value) ~= expected then
      return ("option '%s' must be a %s, not a %s"):format(name, expected, type(value))
    end
    if value == "" then return ("option '%s' must not be empty"):format(name) end
  end
  local timeout = options.timeout
  if timeout and (timeout <= 0 or timeout ~= timeout) then
    return "option 'timeout' must be a number of seconds above 0, not " .. timeout
  end
end

---@param options gpu.GroupOptions
---@return gpu.Group?
---@return string? complaint
local function join(options)
  local readable, job = pcall(internal.job)
  if not readable then return nil, cause(job) end
  local timeout = options.timeout or DEFAULT_TIMEOUT
  if job.size == 1 then return internal.joinGroup(1, 1, timeout) end
  if not job.size then
    local remedy = job.name == "Slurm" and "Start it with srun" or "Set WORLD_SIZE to it"
    return nil, job.name .. " gave this process a rank, but not the number of ranks. " .. remedy
  end
  local identity = job_identity(job.name)
  if not (identity or options.job or variable "NCCL_COMM_ID") then
    return nil,
      "nothing tells this job from others. Give all its ranks one MASTER_PORT (with RANK, "
        .. "WORLD_SIZE and LOCAL_RANK), one NCCL_COMM_ID, or one option 'job'"
  end
  local is_one_machine = job.localSize == job.size
  local folder = options.folder
    or not is_one_machine and variable "HOME"
    or variable "TMPDIR"
    or "/tmp"

  if not gpu.current() then gpu.use "rank" end
  -- NCCL allocates for itself, and a rank that ran out could not try again alone.
  gpu.trim()
  identity = ("%d\n%s"):format(job.size, options.job or identity or "")
  return internal.joinGroup(job.rank, job.size, timeout, identity, folder)
end

---@class gpu.GroupOptions
---@field timeout? number seconds to wait for the other ranks, now and in each collective; 300
---@field job? string the same in all ranks of this job and in no other; by default the launcher's
---@field folder? string where the ranks meet; all of them must see it

---@type gpu.Group?
local group

--- Gives this job's group, once all its ranks have called this. A process that no launcher started
--- is a group of one. Later calls give the same group.
---@param options? gpu.GroupOptions
---@return gpu.Group
function distributed.init(options)
  if options == nil then options = {} end
  local complaint = check_options(options)
  if not complaint and not group then
    group, complaint = join(options)
  end
  if complaint then error("gpu.distributed.init: " .. complaint, 2) end
  return assert(group)
end

return distributed
