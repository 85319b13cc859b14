-- Collectives, and how they fail.
local gpu = require "gpu"
local nccl = require "spec.support.nccl"
local simulator = require "spec.support.simulator"
local support = require "spec.support"
local fails, same = support.fails, support.same

require "gpu.distributed"

local SIGINT = 2

support.each_device("a group of one", function()
  local group = require("gpu.native").internal.joinGroup(1, 1, 1)

  it("leaves values as they are", function()
    for _, dtype in ipairs(support.dtypes) do
      local x = gpu.tensor({ { 1, 2, 3 }, { 4, 5, 6 } }, { dtype = dtype }):t()
      for _, operation in ipairs { "sum", "mean", "min", "max", "prod" } do
        assert.equal(x, group:allReduce(x, operation))
      end
      assert.equal(x, group:broadcast(x))
      local gathered = group:allGather(x)
      x:zero()
      same({ { { 1, 4 }, { 2, 5 }, { 3, 6 } } }, gathered)
      assert.equal(dtype, gathered:dtype())
    end
    assert.same({ 2.5, 7 }, { group:allReduce(2.5, "mean"), group:broadcast(7, 1) })
    same({ {} }, group:allGather(gpu.zeros(0)))
    group:barrier()
  end)

  it("refuses what a larger group would", function()
    local x = gpu.ones(2)
    fails(function() group:allReduce(x, "avg") end, "group:allReduce: ", 'max, prod, not "avg"')
    fails(function() group:allReduce "x" end, "must be a tensor or a number")
    fails(function() group:broadcast { 1 } end, "group:broadcast: ", "a table that holds tensors")
    fails(function() group:allReduce { x, loss = 1 } end, '"loss" is a number')
    fails(function() group:allReduce({ x }, "avg") end, 'not "avg"')
    fails(function() group.allReduce(x) end, "with a colon")
    fails(function() group:allReduce(gpu.ones(1):expand(2)) end, "its elements share memory")
    fails(function() group:broadcast(x, 0) end, "a rank from 1 to 1, not 0")
    fails(function() group:broadcast(x, 2) end, "a rank from 1 to 1, not 2")
    fails(function() group:allGather(gpu.ones(1, 1, 1, 1, 1, 1, 1, 1)) end, "7 at most, not 8")
    fails(function() gpu.capture(group.barrier, group) end, "a barrier is not possible inside")
    fails(function() gpu.capture(group.allReduce, group, 1) end, "sharing a number is not possible")
    x:free()
    fails(function() group:allReduce(x) end, "has been freed")
  end)
end)

nccl.describe("a group", function(new_machine, is_real)
  it("reduces, broadcasts and gathers every dtype #memcheck", function()
    local size = is_real and 2 or 3
    local ranks = nccl.job(
      new_machine(),
      size,
      function(gpu, _, dtypes, runs_kernels) -- luacheck: ignore 431
        local group, results = require("gpu.distributed").init(), {}
        for _, dtype in ipairs(dtypes) do
          local function mine()
            return gpu.tensor({ 2 * group.rank, 5 - group.rank }, { dtype = dtype })
          end
          local found =
            { gathered = group:allGather(mine()), broadcast = group:broadcast(mine(), 2) }
          for _, operation in ipairs { "sum", "min", "max", "prod" } do
            found[operation] = group:allReduce(mine(), operation)
          end
          if runs_kernels or dtype:find "float" then
            found.mean = group:allReduce(mine(), "mean")
          end
          for name, tensor in pairs(found) do
            found[name] = tensor:totable()
          end
          results[dtype] = found
        end
        group:allReduce(gpu.empty(0))
        group:barrier()
        local refusal = select(2, pcall(group.allReduce, group, gpu.ones(1, { device = "cpu" })))
        return results, group:allReduce(group.rank + 0.25), tostring(group), refusal
      end,
      { args = { support.dtypes, is_real } }
    )

    local expected = size == 2
        and { sum = { 6, 7 }, min = { 2, 3 }, max = { 4, 4 }, prod = { 8, 12 } }
      or { sum = { 12, 9 }, min = { 2, 2 }, max = { 6, 4 }, prod = { 48, 24 } }
    expected.broadcast, expected.gathered =
      { 4, 3 }, { { 2, 4 }, { 4, 3 }, size == 3 and { 6, 2 } or nil }
    for rank, process in ipairs(ranks) do
      local results, number, description, refusal = process:results()
      for _, dtype in ipairs(support.dtypes) do
        local is_float = dtype:find "float"
        expected.mean = is_real and { 3, is_float and 3.5 or 3 } or is_float and { 4, 3 }
        assert.same(expected, results[dtype], dtype)
      end
      assert.equal(size == 2 and 3.5 or 6.75, number)
      assert.matches(("^rank %d of %d on GPU %%d$"):format(rank, size), description)
      assert.matches("the tensor is on the CPU, but this rank's group is on GPU", refusal)
    end
  end)

  it("takes tables of tensors, and combines a tied one once", function()
    for _, process in
      ipairs(nccl.job(new_machine(), 2, function(gpu, _, runs_kernels) -- luacheck: ignore 431
        local group = require("gpu.distributed").init()
        local function mine(dtype)
          return gpu.tensor({ group.rank, 10 * group.rank }, { dtype = dtype })
        end
        local tied = mine "float32"
        local grads, model = { a = tied, b = { tied, mine "int64" } }, { size = 2, mine "float64" }
        -- Only real GPUs run the kernel that packs several into one message.
        grads.c = runs_kernels and gpu.tensor({ { 1, 2 }, { 3, group.rank } }):t() or nil
        assert(group:allReduce(grads) == grads and group:broadcast(model, 2) == model)
        return {
          tied:totable(),
          grads.b[2]:totable(),
          model[1]:totable(),
          grads.c and grads.c:totable(),
        }
      end, { args = { is_real } }))
    do
      assert.same(
        { { 3, 30 }, { 3, 30 }, { 2, 20 }, is_real and { { 2, 6 }, { 4, 3 } } or nil },
        process:results()
      )
    end
  end)

  if is_real then
    it("takes any strides, on any stream and in a graph #memcheck", function()
      for _, process in
        ipairs(nccl.job(new_machine(), 2, function(gpu) -- luacheck: ignore 431
          local group, found = require("gpu.distributed").init(), {}
          local x = gpu.range(1, 6):view(2, 3):mul(group.rank)
          found.gathered = group:allGather(x:t())[2]:totable()
          gpu.stream():run(group.allReduce, group, x:select(2, 1))
          gpu.stream():run(group.broadcast, group, x:narrow(2, 2, 2), 2)
          found.updated = x:totable()
          found.bytes =
            group:allReduce(gpu.tensor({ 249 + group.rank }, { dtype = "uint8" }), "mean")[1]
          local y = gpu.ones(2):mul(group.rank)
          local graph = gpu.capture(function() group:allReduce(y:add(1)) end)
          graph()
          graph()
          found.replayed = y:totable()
          return found
        end))
      do
        assert.same({
          gathered = { { 2, 8 }, { 4, 10 }, { 6, 12 } },
          updated = { { 3, 4, 6 }, { 12, 10, 12 } },
          bytes = 250,
          replayed = { 12, 12 },
        }, process:results())
      end
    end)
  end

  it("starts a recorded collective as soon as its tensors are ready, on a branch", function()
    for _, process in
      ipairs(nccl.job(new_machine(), 2, function(gpu, _, runs) -- luacheck: ignore 431
        local group, x = require("gpu.distributed").init(), gpu.ones(64, 64)
        local graph, total = gpu.capture(function()
          local early = { gpu.cumsum(x * group.rank, 1), gpu.cumsum(x, 2) }
          local late = x * x * x
          group:allReduce(early)
          return late:add(early[1])
        end)
        local order = {}
        for i, step in ipairs(graph:info().steps) do
          order[i] = step.name == "collective" and step.branch > 1 and "branch" or step.name
        end
        if runs then graph() end
        return table.concat(order, " "), runs and total[64][1]
      end, { args = { is_real } }))
    do
      local order, total = process:results()
      assert.matches("batched_copy branch batched_copy matmul matmul", order)
      assert.equal(is_real and 64 * 64 + 3 * 64, total)
    end
  end)

  it("queues work without waiting, and finishes it before the process ends", function()
    local machine = new_machine()
    local ranks = nccl.job(machine, 2, function(gpu, probe, signal) -- luacheck: ignore 431
      local group, x = require("gpu.distributed").init { timeout = 30 }, gpu.tensor { 1 }
      group:allReduce(x):totable()
      while group.rank == 2 and not io.open(signal) do
        probe.sleep(0.01)
      end
      if group.rank == 2 then probe.sleep(0.3) end
      group:allReduce(x)
      if group.rank == 2 then return x[1] end
      assert(not gpu.event():done())
      io.open(signal, "w"):close()
      os.exit(0) -- which runs no finaliser
    end, { args = { machine.folder .. "/queued" } })
    assert.equal(0, ranks[1]:wait().status)
    assert.equal(4, ranks[2]:results())
  end)

  -- Rank 2 joins, takes part in one collective, and then does as `absence` says.
  local function survivor(machine, timeout, absence, env)
    return nccl.job(machine, 2, function(gpu, probe, seconds, how) -- luacheck: ignore 431
      local group, x = require("gpu.distributed").init { timeout = seconds }, gpu.tensor { 1, 2 }
      local pinned = gpu.zeros(2, { pinned = true })
      group:allReduce(x):totable()
      print "joined"
      if group.rank == 2 then probe.sleep(how == "late" and seconds + 1.5 or 100) end
      local errors = {}
      -- Twice, as the error must not go away once it has been seen.
      local function attempt(name, fn, ...)
        errors[name] = not pcall(fn, ...) and select(2, pcall(fn, ...)) or "no error"
      end
      local is_copied = pcall(function() pinned:copy(group:allReduce(x)) end)
      if how == "interrupt" then
        print "waiting"
        return x:totable()
      end
      attempt("read", x.totable, x)
      if is_copied then attempt("pinned", pinned.totable, pinned) end
      attempt("wait", gpu.synchronize)
      attempt("collective", group.allReduce, group, x)
      attempt("barrier", group.barrier, group)
      return errors, gpu.ones(1, { device = "cpu" })[1]
    end, { args = { timeout, absence }, env = env })
  end

  local function assert_failed(process, cause)
    local errors, on_cpu = process:results()
    for _, message in pairs(errors) do
      assert.matches("the group has failed: " .. cause, message)
    end
    assert.equal(1, on_cpu)
  end

  local timeout = is_real and 3 or 1

  it("fails at every later read and wait when a rank is killed", function()
    local ranks = survivor(new_machine(), timeout, "killed")
    ranks[2]:await "joined"
    ranks[2]:kill()
    assert_failed(ranks[1], is_real and "" or "a collective did not finish within 1 seconds")
  end)

  it("gives a rank that comes too late an error, and not what the others left", function()
    local ranks = survivor(new_machine(), timeout, "late")
    assert_failed(ranks[1], "a collective did not finish")
    assert_failed(ranks[2], is_real and "" or "the ranks did not all .* or one has given up")
  end)

  it("lets Ctrl-C end the process long before the timeout", function()
    local ranks = survivor(new_machine(), 1000, "interrupt")
    ranks[1]:await "waiting"
    simulator.probe.sleep(0.1)
    ranks[1]:kill(SIGINT)
    local ended = ranks[1]:wait()
    assert.matches("interrupted!", ended.stderr)
    assert.equal(1, ended.status)
  end)

  it("lets an error end the process long before the timeout", function()
    local ranks = nccl.job(new_machine(), 2, function(gpu, probe) -- luacheck: ignore 431
      local group, x = require("gpu.distributed").init { timeout = 1000 }, gpu.tensor { 1 }
      group:allReduce(x):totable()
      if group.rank == 2 then probe.sleep(100) end
      group:allReduce(x)
      error "a mistake"
    end)
    local ended = ranks[1]:wait()
    assert.matches("a mistake", ended.stderr)
    assert.equal(1, ended.status)
  end)

  it("fails when the ranks make different calls", function()
    for _, difference in ipairs(is_real and { "dtype" } or { "dtype", "count", "operation" }) do
      for _, process in
        ipairs(nccl.job(new_machine(), 2, function(gpu, _, what) -- luacheck: ignore 431
          local group = require("gpu.distributed").init { timeout = 30 }
          local differs = { [what] = group.rank == 2 }
          local x =
            gpu.empty(differs.count and 3 or 2, { dtype = differs.dtype and "int32" or nil })
          return pcall(
            function() return group:allReduce(x, differs.operation and "max" or nil)[1] end
          )
        end, { args = { difference } }))
      do
        assert.matches("did not all make the same collective call", select(2, process:results()))
      end
    end
  end)

  if is_real then
    it("fails when a replayed collective waits for a rank in vain", function()
      local ranks = nccl.job(new_machine(), 2, function(gpu, probe) -- luacheck: ignore 431
        local group, x = require("gpu.distributed").init { timeout = 3 }, gpu.ones(2)
        local graph = gpu.capture(group.allReduce, group, x)
        graph()
        x:totable()
        if group.rank == 2 then probe.sleep(100) end
        graph()
        graph()
        return select(2, pcall(x.totable, x))
      end)
      assert.matches("did not finish within 3 seconds", ranks[1]:results())
    end)
    return
  end

  it("does not wait for the timeout where NCCL notices a death", function()
    local ranks = survivor(new_machine(), 1000, "killed", { GPU_SIMULATOR_NETWORK = "1" })
    ranks[2]:await "joined"
    ranks[2]:kill()
    assert_failed(ranks[1], "NCCL failed: remote process exited.*A rank has died")
  end)

  it("exits with its own status and output even if NCCL is still aborting", function()
    local ranks = nccl.job(new_machine(), 2, function(_, probe)
      require("gpu.distributed").init { timeout = 30 }
      probe.sleep(0.2) -- until the other has left its barrier too
      io.stdout:setvbuf "full"
      io.write "unflushed"
      os.exit(3)
    end, { env = { GPU_SIMULATOR_STUCK_ABORT = "1" } })
    ranks[2]:wait()
    assert.same({ status = 3, stdout = "unflushed", stderr = "" }, ranks[1]:wait())
  end)

  it("times each collective, not a run of them", function()
    for _, process in
      ipairs(nccl.job(new_machine(), 2, function(gpu, probe) -- luacheck: ignore 431
        local group, x = require("gpu.distributed").init { timeout = 1.5 }, gpu.tensor { 1 }
        for _ = 1, 8 do
          if group.rank == 2 then probe.sleep(0.25) end
          group:allReduce(x)
        end
        return x[1]
      end))
    do
      assert.equal(256, process:results())
    end
  end)

  it("keeps collectives in order across streams, and starts no other GPU", function()
    local machine = new_machine { workSeconds = 0.002 }
    local ranks = nccl.job(machine, 2, function(gpu) -- luacheck: ignore 431
      local group, streams = require("gpu.distributed").init(), { gpu.stream(), gpu.stream() }
      local tensors = { gpu.empty(1), gpu.empty(1) }
      for i, stream in ipairs(streams) do
        stream:run(group.allReduce, group, tensors[i])
      end
    end)
    ranks[1]:results()
    ranks[2]:results()
    local seals, contexts = {}, machine:contexts()
    for _, launch in ipairs(machine:log "launch") do
      if launch.pid == ranks[1].pid then table.insert(seals, launch) end
    end
    local last_of_first, first_of_second = seals[#seals - 3], seals[#seals - 2]
    assert.are_not.equal(last_of_first.stream, first_of_second.stream)
    assert.is_true(simulator.ordered(machine:log(), last_of_first, first_of_second))
    table.sort(contexts)
    assert.same({ 1, 2 }, contexts)
  end)
end)
