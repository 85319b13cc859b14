-- Jobs of several ranks, for specs: on simulated GPUs with a stand-in for NCCL, and on real ones.
--
-- The stand-in moves real bytes between processes, asynchronously, and waits for a missing rank for
-- ever, as NCCL does. With GPU_SIMULATOR_NETWORK set, it reports a dead rank; with
-- GPU_SIMULATOR_STUCK_ABORT, aborting never returns; with GPU_SIMULATOR_NCCL_2_30, it words its
-- errors as that version does. With SLURM_GPUS_PER_TASK, no rank can reach another's GPU.
local busted = require "busted"
local gpu = require "gpu"
local simulator = require "spec.support.simulator"

local nccl = {}

local BUILT = os.getenv "GPU_BUILD"

--- The variables for a rank on `machine`, from any launcher.
function nccl.environment(machine, extra)
  local env = { TMPDIR = machine.folder, NCCL_COMM_ID = false, NCCL_COMM_BLOCKING = false }
  if machine.options.real then
    env.NCCL_SOCKET_IFNAME, env.NCCL_IB_DISABLE, env.NCCL_RAS_ENABLE = "lo", "1", "0"
  else
    env.LD_PRELOAD = ("%s %s/nccl/libnccl.so.2"):format(machine:environment().LD_PRELOAD, BUILT)
  end
  for name, value in pairs(extra or {}) do
    env[name] = value
  end
  return env
end

--- Starts one rank (from 1) as torchrun would. The options are those of `machine:start`.
function nccl.rank(machine, rank, size, program, options)
  options = options or {}
  local env = nccl.environment(machine, {
    RANK = tostring(rank - 1),
    LOCAL_RANK = tostring(rank - 1),
    WORLD_SIZE = tostring(size),
    LOCAL_WORLD_SIZE = tostring(size),
    MASTER_PORT = "29500",
    -- NCCL lets ranks share a GPU only if it takes them for different hosts.
    NCCL_HOSTID = machine.options.real and gpu.count() < size and "host" .. rank,
  })
  for name, value in pairs(options.env or {}) do
    env[name] = value
  end
  return machine:start(program, { env = env, args = options.args, under = options.under })
end

--- Starts all the ranks, and gives their processes.
function nccl.job(machine, size, program, options)
  local ranks = {}
  for rank = 1, size do
    ranks[rank] = nccl.rank(machine, rank, size, program, options)
  end
  return ranks
end

--- Describes `body(newMachine, isReal)` on simulated GPUs, and on real ones where there are any.
function nccl.describe(name, body)
  simulator.describe(name, function() body(simulator.machine, false) end)
  if gpu.count() == 0 then
    return busted.pending(name .. ", with the real NCCL: there is no GPU")
  end
  busted.describe(name .. ", with the real NCCL #real,", function()
    busted.after_each(simulator.cleanUp)
    body(simulator.realMachine, true)
  end)
end

return nccl
