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
      function() return (select(2, pcall(require("gpu.native").internal.launcher))) end,
      { env = environment(...) }
    )
  end

  it("gives all four numbers of each, counting from 1", function()
    for name, variables in pairs(LAUNCHERS) do
      assert.same(
        { name = name, rank = 7, size = 8, localRank = 3, localSize = 4 },
        read(variables)
      )
    end
  end)

  it("is rank 1 of 1 outside one, and in a Slurm batch script", function()
    local alone = { rank = 1, size = 1, localRank = 1, localSize = 1 }
    assert.same(alone, read())
    assert.same(alone, read(BATCH_SCRIPT))
    assert.same(alone, read { RANK = "captain", LOCAL_RANK = "" })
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
    assert.same({ 3, 3, 3, 3, 3, 1 }, machine:contexts())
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
                return require("gpu.native").internal.launcher(), probe.currentGpu()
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
