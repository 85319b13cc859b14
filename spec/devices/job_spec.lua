local simulator = require "spec.support.simulator"

-- The variables of each launcher for rank 6 of 8, the third of 4 on its machine.
local LAUNCHERS = {
  torchrun = { RANK = 6, WORLD_SIZE = 8, LOCAL_RANK = 2, LOCAL_WORLD_SIZE = 4 },
  ["Open MPI"] = {
    OMPI_COMM_WORLD_RANK = 6,
    OMPI_COMM_WORLD_SIZE = 8,
    OMPI_COMM_WORLD_LOCAL_RANK = 2,
    OMPI_COMM_WORLD_LOCAL_SIZE = 4,
  },
  MVAPICH = {
    MV2_COMM_WORLD_RANK = 6,
    MV2_COMM_WORLD_SIZE = 8,
    MV2_COMM_WORLD_LOCAL_RANK = 2,
    MV2_COMM_WORLD_LOCAL_SIZE = 4,
  },
  MPICH = { PMI_RANK = 6, PMI_SIZE = 8, MPI_LOCALRANKID = 2, MPI_LOCALNRANKS = 4 },
  Slurm = {
    SLURM_PROCID = 6,
    SLURM_STEP_NUM_TASKS = 8,
    SLURM_LOCALID = 2,
    SLURM_NODEID = 2,
    SLURM_STEP_TASKS_PER_NODE = "2(x2),4",
  },
  jsrun = {
    JSM_NAMESPACE_RANK = 6,
    JSM_NAMESPACE_SIZE = 8,
    JSM_NAMESPACE_LOCAL_RANK = 2,
    JSM_NAMESPACE_LOCAL_SIZE = 4,
  },
  PALS = { PALS_RANKID = 6, PMI_SIZE = 8, PALS_LOCAL_RANKID = 2, PALS_LOCAL_SIZE = 4 },
  Flux = { FLUX_TASK_RANK = 6, FLUX_JOB_SIZE = 8, FLUX_TASK_LOCAL_ID = 2 },
}
local ALONE = { rank = 1, size = 1, localRank = 1, localSize = 1 }
-- Task 0 of `srun -n4 --pty --mpi=cray_shasta`.
local PTY_STEP = {
  SLURM_PTY_PORT = 40123,
  SLURM_PROCID = 0,
  SLURM_LOCALID = 0,
  SLURM_STEP_NUM_TASKS = 4,
  PALS_LOCAL_RANKID = 0,
  PMI_RANK = 0,
  PMI_SIZE = 4,
}
local BATCH_SCRIPT = { SLURM_JOB_ID = 77, SLURM_PROCID = 0, SLURM_LOCALID = 0, SLURM_NTASKS = 16 }

-- Later tables win, and no variable of a launcher that started the specs is left.
local function environment(...)
  local merged = {}
  for _, variables in pairs(LAUNCHERS) do
    for name in pairs(variables) do
      merged[name] = false
    end
  end
  for _, variables in ipairs { ... } do
    for name, value in pairs(variables) do
      merged[name] = value
    end
  end
  return merged
end

describe("reading the launcher", function()
  after_each(simulator.cleanUp)

  local function read(...)
    return simulator.realMachine():call(
      function() return (select(2, pcall(require("gpu.native").internal.job))) end,
      { env = environment(...) }
    )
  end

  it("gives all four numbers of each, counting from 1", function()
    for name, variables in pairs(LAUNCHERS) do
      local local_size = name ~= "Flux" and 4 or nil
      assert.same(
        { name = name, rank = 7, size = 8, localRank = 3, localSize = local_size },
        read(variables)
      )
    end
    assert.equal(8, read(LAUNCHERS.Flux, { FLUX_JOB_NNODES = 1 }).localSize)
  end)

  it("knows the other names that Flux and PALS give them", function()
    assert.same(
      { name = "Flux", rank = 7, size = 8, localRank = 3 },
      read { PMI_RANK = 6, PMI_SIZE = 8, FLUX_TASK_LOCAL_ID = 2 }
    )
    assert.same(
      { name = "PALS", rank = 7, size = 8, localRank = 3, localSize = 4 },
      read { PMI_RANK = 6, PMI_SIZE = 8, PMI_LOCAL_RANK = 2, PMI_LOCAL_SIZE = 4 }
    )
    assert.is_nil(read(LAUNCHERS.PALS, { PMI_SIZE = false }).size)
    assert.equal(12, read(LAUNCHERS.PALS, { PMI_SIZE = false, WORLD_SIZE = 12 }).size)
  end)

  it("is not misled by one that sets another's variables too", function()
    assert.equal("jsrun", read(LAUNCHERS.jsrun, LAUNCHERS["Open MPI"]).name)
    assert.equal("Slurm", read(LAUNCHERS.Slurm, LAUNCHERS.PALS).name)
    assert.equal("PALS", read(BATCH_SCRIPT, LAUNCHERS.PALS).name)
    assert.equal("Flux", read(LAUNCHERS.Slurm, LAUNCHERS.Flux).name)
  end)

  it("refuses any sign of a job that gives no local rank", function()
    local one_task = { SLURM_PROCID = 0, SLURM_LOCALID = 0, SLURM_STEP_NUM_TASKS = 1 }
    for sign, variables in pairs {
      PMI_SIZE = { PMI_RANK = 0, PMI_SIZE = 4 },
      PMI_RANK = { PMI_RANK = 2 },
      PMIX_RANK = { PMIX_RANK = 0, PMIX_NAMESPACE = "prterun-a-7@1" },
    } do
      for _, around in ipairs { {}, BATCH_SCRIPT, one_task } do
        assert.matches(sign .. " is set, as in one rank of a job", read(around, variables))
      end
    end
    assert.matches("PMI_ID is set", read { PMI_ID = 0 })
    assert.same(ALONE, read { PMI_RANK = 0, PMI_SIZE = 1 })
    assert.equal(1, read(one_task, { PMIX_RANK = 0, PMIX_NAMESPACE = "slurm.pmix.7.0" }).size)
  end)

  simulator.itWith("script", "is alone only when typed in the shell of srun --pty", function()
    -- Runs `line` on a new terminal, with the program's command line for its %s.
    local function read_on_terminal(line, ...)
      local under =
        { "sh", "-c", ('exec script -qec "%s" /dev/null'):format(line:format "$*"), "sh" }
      return simulator.realMachine():call(
        function() return require("gpu.native").internal.job() end,
        { env = environment(PTY_STEP, { SHELL = "/bin/sh" }, ...), under = under }
      )
    end
    local typed = "exec bash -mc '%s; :'"
    assert.same(ALONE, read_on_terminal(typed))
    assert.equal(4, read_on_terminal("exec %s").size, "srun --pty luajit")
    assert.equal(4, read_on_terminal("%s; :").size, "srun --pty sh train.sh")
    assert.equal(4, read_on_terminal([[exec setsid -w bash -mc '%s; :']]).size, "a step inside it")
    assert.equal(4, read_on_terminal(typed, { SLURM_PTY_PORT = false }).size)
    assert.equal(2, read_on_terminal(typed, { PMI_SIZE = 2 }).size, "PALS, typed there")
  end)

  it("is rank 1 of 1 outside one, and in a Slurm batch script", function()
    assert.same(ALONE, read())
    assert.same(ALONE, read(BATCH_SCRIPT))
    assert.same(ALONE, read { RANK = "captain", LOCAL_RANK = "" })
  end)

  it("takes the innermost, and mixes nothing in from the others", function()
    local inner = { PMI_ID = 1, MPI_LOCALRANKID = 1 }
    assert.same({ name = "MPICH", rank = 2, localRank = 2 }, read(LAUNCHERS.Slurm, inner))
    assert.equal("torchrun", read(LAUNCHERS.Slurm, LAUNCHERS["Open MPI"], LAUNCHERS.torchrun).name)
    assert.equal("Open MPI", read(BATCH_SCRIPT, LAUNCHERS["Open MPI"]).name)
  end)

  it("names a variable that makes no sense", function()
    for _, value in ipairs { "two", "-1", "1.5", "99999999999999999999" } do
      assert.matches(
        'LOCAL_RANK is "' .. value .. '", but must be a whole number',
        read { LOCAL_RANK = value },
        1,
        true
      )
    end
    assert.matches(
      "RANK is 8, but must be less than WORLD_SIZE",
      read(LAUNCHERS.torchrun, { RANK = 8 })
    )
    assert.equal(3, read({ LOCAL_RANK = " 2\r" }).localRank)
  end)
end)

simulator.describe('gpu.use("rank")', function()
  it("follows the local rank of every launcher, and is GPU 1 outside one", function()
    local machine = simulator.machine()
    for name, variables in pairs(LAUNCHERS) do
      assert.equal(3, machine:use("rank", nil, environment(variables)), name)
    end
    assert.equal(1, machine:use "RANK")
    assert.same({ 3, 3, 3, 3, 3, 3, 3, 3, 1 }, machine:contexts())
  end)

  it("refuses a rank that it cannot place, unless there is only one GPU to take", function()
    local env, options = { PMIX_RANK = 1 }, { fallback = "cpu" }
    assert.matches("PMIX_RANK is set.*LOCAL_RANK", simulator.machine():use("rank", options, env))
    assert.equal(1, simulator.machine({ gpus = 1 }):use("rank", options, env))
  end)

  it("takes the one GPU that a scheduler shows the rank", function()
    local machine = simulator.machine()
    assert.equal(
      1,
      machine:use("rank", nil, environment(LAUNCHERS.Slurm, { CUDA_VISIBLE_DEVICES = "3" }))
    )
    assert.same({ 2 }, machine:contexts())
    local confined = simulator.machine { every = { forbidden = true }, [4] = { forbidden = false } }
    assert.equal(1, confined:use("rank", nil, environment(LAUNCHERS.Slurm)))
    assert.same({ 4 }, confined:contexts())
  end)

  it("deals more ranks than GPUs round the ones that can serve", function()
    local function deal(machine, options)
      for rank = 0, 4 do
        machine:use("rank", options, { LOCAL_RANK = rank })
      end
      return machine:contexts()
    end
    assert.same({ 1, 2, 1, 2, 1 }, deal(simulator.machine { gpus = 2 }))
    assert.same({ 1, 4, 1, 4, 1 }, deal(simulator.machine(), { name = "H100" }))
    assert.same(
      { 3, 4, 3, 4, 3 },
      deal(simulator.machine { { computeMode = "prohibited" }, { lost = true } })
    )
  end)

  it("says so when a rank was given no GPU", function()
    local env = environment(LAUNCHERS["Open MPI"], { CUDA_VISIBLE_DEVICES = "2" })
    assert.matches(
      'local rank 2 under Open MPI, was given no GPU: its CUDA_VISIBLE_DEVICES is "2". Do not set',
      simulator.machine({ gpus = 2 }):use("rank", nil, env)
    )
  end)

  for name, launcher in pairs {
    ["Open MPI"] = { "mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n" },
    MPICH = { "mpiexec.mpich", "-n" },
  } do
    simulator.itWith(
      launcher[1],
      "gives each rank its GPU under the real mpiexec of " .. name,
      function()
        for ranks, expected in pairs { [2] = { 1, 2 }, [3] = { 1, 2, 1 } } do
          local under = { (unpack or table.unpack)(launcher) }
          under[#under + 1] = tostring(ranks)
          local machine, gpus = simulator.machine { gpus = 2 }, {}
          for _, results in
            ipairs(machine
              :start(function(gpu, probe)
                gpu.use "rank"
                return require("gpu.native").internal.job(), probe.currentGpu()
              end, { under = under })
              :allResults())
          do
            local job = results[1]
            assert.same({ name, ranks, ranks }, { job.name, job.size, job.localSize })
            gpus[job.rank] = results[2]
          end
          assert.same(expected, gpus)
          assert.equal(ranks, #machine:contexts())
        end
      end
    )
  end
end)
