-- How the ranks of a job find each other.
local lfs = require "lfs"
local nccl = require "spec.support.nccl"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local SIGINT, NOBODY = 2, 65534

-- Gives the sum of the ranks' values, or the error.
local function sum_of(_, _, value, options)
  local joined, group = pcall(require("gpu.distributed").init, options or { timeout = 30 })
  return joined and group:allReduce(value) or group
end

local function meeting_files(folder)
  local paths = {}
  for name in lfs.dir(folder) do
    if name:find "^%.lua%-gpu%-.*%-%d$" then table.insert(paths, folder .. "/" .. name) end
  end
  return paths
end

local function await_meeting_file(folder)
  for _ = 1, 3000 do
    if meeting_files(folder)[1] then return meeting_files(folder)[1] end
    simulator.probe.sleep(0.01)
  end
  error "no rank came to the meeting"
end

describe("gpu.distributed", function()
  after_each(simulator.cleanUp)

  it("is a group of one when run alone, with no device started", function()
    local rank, size, is_same, device, maps = simulator.realMachine():call(function(gpu)
      local init = require("gpu.distributed").init
      init():barrier()
      return init().rank,
        init().size,
        init() == init { timeout = 1 },
        gpu.current(),
        io.open("/proc/self/maps"):read "*a"
    end)
    assert.same({ 1, 1, true }, { rank, size, is_same, device })
    assert.is_nil(maps:find "libnccl")
  end)

  it("refuses bad options", function()
    for expected, options in pairs {
      ["gpu.distributed.init: the options must be a table, not a number"] = 60,
      ['no option "timeOut"'] = { timeOut = 1 },
      ["'timeout' must be a number, not a string"] = { timeout = "60" },
      ["above 0, not 0"] = { timeout = 0 },
      ["above 0, not "] = { timeout = 0 / 0 },
      ["'job' must not be empty"] = { job = "" },
    } do
      support.fails(function() require("gpu.distributed").init(options) end, expected)
    end
  end)

  it("refuses a launcher's variables that are wrong or incomplete", function()
    for expected, env in pairs {
      ['gpu.distributed.init: RANK is "x"'] = { RANK = "x", LOCAL_RANK = "0" },
      ["but not LOCAL_RANK"] = { RANK = "1", WORLD_SIZE = "2", MASTER_PORT = "29500" },
      ["PMI_SIZE is set, as in one rank"] = { PMI_RANK = "0", PMI_SIZE = "2" },
      ["PMIX_RANK is set, as in one rank"] = { PMIX_RANK = "0" },
      ["PALS gave this process a rank, but not the number of ranks. Set WORLD_SIZE"] = {
        PALS_LOCAL_RANKID = "0",
      },
    } do
      local message = simulator.realMachine():call(sum_of, { args = { 1 }, env = env })
      assert.matches(expected, tostring(message), 1, true)
    end
  end)

  it("says that several ranks need GPUs", function()
    local message = nccl
      .rank(simulator.realMachine(), 1, 2, function(gpu)
        gpu.use "cpu"
        return select(2, pcall(require("gpu.distributed").init))
      end)
      :results()
    assert.matches("a job of 2 ranks needs a GPU for each", message)
  end)
end)

simulator.describe("joining a group", function()
  local function start(machine, rank, value, env, options)
    return nccl.rank(machine, rank, 2, sum_of, { args = { value, options }, env = env })
  end

  for name, launcher in pairs {
    ["Open MPI"] = { "mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2" },
    MPICH = { "mpiexec.mpich", "-n", "2" },
  } do
    simulator.itWith(
      launcher[1],
      "keeps two jobs apart under the real mpiexec of " .. name,
      function()
        local machine, jobs = simulator.machine(), {}
        for job = 1, 2 do
          jobs[job] = machine:start(function(_, probe, number)
            -- So that one job's first rank waits while only the other's second is there.
            if require("gpu.native").internal.job().rank ~= number then probe.sleep(0.5) end
            local group = require("gpu.distributed").init { timeout = 30 }
            return group.rank, group:allReduce(10 ^ number * group.rank)
          end, { under = launcher, env = nccl.environment(machine), args = { job } })
          simulator.probe.sleep(0.1) -- Open MPI's own folder does not bear two starts at once
        end
        for job, process in ipairs(jobs) do
          local first, second = support.unpack(process:allResults())
          assert.same(
            { 3, 3 * 10 ^ job, 3 * 10 ^ job },
            { first[1] + second[1], first[2], second[2] }
          )
        end
        assert.same({}, meeting_files(machine.folder))
      end
    )
  end

  for name, variables_of in pairs {
    torchrun = function(job) return { MASTER_PORT = "2950" .. job } end,
    srun = function(job, rank)
      return {
        LOCAL_RANK = false,
        SLURM_JOB_ID = "77",
        SLURM_STEP_ID = tostring(job),
        SLURM_STEP_NUM_TASKS = "2",
        SLURM_PROCID = tostring(rank - 1),
        SLURM_LOCALID = tostring(rank - 1),
      }
    end,
    ["Intel MPI"] = function(job, rank)
      return {
        LOCAL_RANK = false,
        I_MPI_HYDRA_UUID = "924f0000-03a9-2cf0-1064-06001f5f405" .. job,
        PMI_SIZE = 2,
        PMI_RANK = rank - 1,
        MPI_LOCALRANKID = rank - 1,
      }
    end,
    Flux = function(job, rank)
      return {
        LOCAL_RANK = false,
        FLUX_JOB_ID = "fD2e73NP",
        FLUX_JOB_ID_PATH = ("/f%d/fD2e73NP"):format(job), -- ids repeat between instances
        FLUX_JOB_SIZE = 2,
        FLUX_TASK_RANK = rank - 1,
        FLUX_TASK_LOCAL_ID = rank - 1,
      }
    end,
    PALS = function(job, rank)
      return {
        LOCAL_RANK = false,
        PALS_APID = job,
        PALS_RANKID = rank - 1,
        PALS_LOCAL_RANKID = rank - 1,
      }
    end,
    jsrun = function(job, rank)
      return {
        LOCAL_RANK = false,
        LSB_JOBID = job,
        PMIX_NAMESPACE = 1,
        JSM_NAMESPACE_SIZE = 2,
        JSM_NAMESPACE_RANK = rank - 1,
        JSM_NAMESPACE_LOCAL_RANK = rank - 1,
      }
    end,
    NCCL_COMM_ID = function(job)
      return { NCCL_COMM_ID = "127.0.0.1:" .. job, MASTER_PORT = false, TMPDIR = "/nowhere" }
    end,
  } do
    it("keeps two jobs apart by the variables of " .. name, function()
      local machine, processes = simulator.machine(), {}
      for i, who in ipairs { { 1, 1 }, { 2, 2 }, { 2, 1 }, { 1, 2 } } do
        local job, rank = who[1], who[2]
        processes[i] = start(machine, rank, 10 ^ job * rank, variables_of(job, rank))
        if i == 2 then simulator.probe.sleep(0.3) end
      end
      for i, expected in ipairs { 30, 300, 300, 30 } do
        assert.equal(expected, processes[i]:results())
      end
    end)
  end

  it("fails if two jobs were given one address", function()
    local machine, env = simulator.machine(), { NCCL_COMM_ID = "127.0.0.1:1" }
    local first = start(machine, 1, 1, env, { job = "a" })
    local second = start(machine, 2, 1, env, { job = "b" })
    assert.matches("belongs to another job", first:results())
    assert.matches("belongs to another job", second:results())
  end)

  it("meets in the home folder when the job spans machines", function()
    local machine, env = simulator.machine(), { LOCAL_WORLD_SIZE = "1", TMPDIR = "/nowhere" }
    local first, second = start(machine, 1, 1, env), start(machine, 2, 2, env)
    assert.same({ 3, 3 }, { first:results(), second:results() })
  end)

  for _, stale in ipairs { "", ("x"):rep(128) } do
    it(("is not misled by a stale file of %d bytes"):format(#stale), function()
      local machine = simulator.machine()
      local killed = start(machine, 2, 100)
      local path = await_meeting_file(machine.folder)
      killed:kill()
      assert.equal("rw-------", lfs.attributes(path, "permissions"))
      local file = assert(io.open(path, "w"))
      file:write(stale)
      file:close()
      local first = start(machine, 1, 1)
      simulator.probe.sleep(0.3)
      assert.same({ 3, 3 }, { start(machine, 2, 2):results(), first:results() })
      assert.same({}, meeting_files(machine.folder))
    end)
  end

  -- Each leaves, under the second rank's name, a file that is not this user's alone.
  local plantings =
    { ["others can read"] = "chmod 644 $f", ["is a link"] = "mv $f $f.x && ln -s $f.x $f" }
  if support.shell "id -u" == "0\n" then
    plantings["is another user's"] = "chown " .. NOBODY .. " $f"
  end
  for name, command in pairs(plantings) do
    it("neither reads nor writes an id in a file that " .. name, function()
      local machine, brief = simulator.machine(), { timeout = 1 }
      local second = start(machine, 2, 2, nil, brief)
      local path = await_meeting_file(machine.folder)
      assert.same(
        { "", 0 },
        { support.shell(("f=%s; %s && printf %%128s x >$f"):format(support.quote(path), command)) }
      )
      assert.matches("rank 1 of 2 did not arrive", second:results())

      assert.same(
        { "", 0 },
        { support.shell(("f=%s; umask 77; : >$f; %s"):format(support.quote(path), command)) }
      )
      assert.matches(
        "rank 2 of 2 did not arrive",
        start(machine, 1, 1, nil, { timeout = 0.2 }):results()
      )
      assert.equal(0, lfs.attributes(path, "size"))
    end)
  end

  it("names the ranks that never arrive", function()
    local machine, brief = simulator.machine(), { args = { 1, { timeout = 1.5 } } }
    local first, third =
      nccl.rank(machine, 1, 4, sum_of, brief), nccl.rank(machine, 3, 4, sum_of, brief)
    assert.matches(
      "ranks 2, 4 of 4 did not arrive within 1.5 seconds.*NCCL_COMM_ID",
      first:results()
    )
    assert.matches("did not all connect within 1.5 seconds", third:results())
    assert.same({}, meeting_files(machine.folder))
  end)

  it("can be interrupted, at the meeting and inside NCCL", function()
    for _, env in ipairs { {}, { NCCL_COMM_ID = "127.0.0.1:1" } } do
      local machine = simulator.machine()
      local process = nccl.rank(machine, 1, 2, function(gpu)
        gpu.use "rank"
        local init = require("gpu.distributed").init
        print "waiting"
        init()
      end, { env = env })
      process:await "waiting"
      simulator.probe.sleep(0.2)
      process:kill(SIGINT)
      assert.matches("interrupted!", process:wait().stderr)
      assert.same({}, meeting_files(machine.folder))
    end
  end)

  it("says when two ranks have one GPU", function()
    local machine = simulator.machine { gpus = 1 }
    for _, process in ipairs { start(machine, 1, 1), start(machine, 2, 1) } do
      assert.matches("Duplicate GPU.*Each rank needs a GPU of its own", process:results())
    end
  end)

  it("says so in NCCL 2.30's words too", function()
    local machine, env = simulator.machine { gpus = 1 }, { GPU_SIMULATOR_NCCL_2_30 = 1 }
    for _, process in ipairs { start(machine, 1, 1, env), start(machine, 2, 1, env) } do
      assert.matches("configuration%. Each rank needs a GPU of its own", process:results())
    end
  end)

  it("says when Slurm has hidden the ranks' GPUs from each other", function()
    local machine, env = simulator.machine(), { SLURM_GPUS_PER_TASK = 1 }
    for _, process in ipairs { start(machine, 1, 1, env), start(machine, 2, 1, env) } do
      assert.matches("invalid device ordinal.*ask with %-%-gpus%-per%-node", process:results())
    end
  end)

  it("says what is wrong with its surroundings", function()
    local machine = simulator.machine()
    io.open(machine.folder .. "/lib/libnccl.so.2", "w"):close()
    for expected, env in pairs {
      ["nothing tells this job from others"] = { MASTER_PORT = false },
      ["but not the number of ranks"] = { WORLD_SIZE = false },
      ["NCCL_COMM_BLOCKING=1 would"] = { NCCL_COMM_BLOCKING = "1" },
      ["cannot create /nowhere/.*No such file.*'folder'"] = { TMPDIR = "/nowhere" },
      ["cannot load .*Install NCCL"] = { LD_PRELOAD = machine:environment().LD_PRELOAD },
    } do
      assert.matches(expected, start(machine, 1, 1, env):results())
    end
  end)

  it("hands the group on once its holder is gone, as when a host opens a new Lua state", function()
    for _, process in
      ipairs(nccl.job(simulator.machine(), 2, function(gpu)
        local function init_afresh()
          package.loaded["gpu.distributed"] = nil
          return require("gpu.distributed").init { timeout = 30 }
        end
        local held = { init_afresh() }
        local refusal = select(2, pcall(init_afresh))
        table.remove(held):allReduce(gpu.empty(1))
        return refusal, init_afresh():allReduce(2)
      end))
    do
      local refusal, sum = process:results()
      assert.matches("another Lua state of this one holds its group", refusal)
      assert.equal(4, sum)
    end
  end)
end)
