local dkjson = require "dkjson"
local gpu = require "gpu"
local simulator = require "spec.support.simulator"

local LUA = simulator.interpreter
local SIGINT, SIGTERM = 2, 15

local function command(...) return { LUA, "bin/gpu", ... } end

describe("the gpu command", function()
  after_each(simulator.cleanUp)

  local function run(...)
    return simulator.realMachine():run(command(...), { env = { CUDA_VISIBLE_DEVICES = "" } })
  end

  it("has help and a version", function()
    assert.same(
      { status = 0, stdout = "gpu " .. gpu._VERSION .. "\n", stderr = "" },
      run "--version"
    )
    assert.matches("list.*doctor.*bench.*repl.*help.*run", run("--help").stdout)
    assert.matches("%-%-exclusive.*125 if no GPU", run("run", "--help").stdout)
  end)

  it("ends with 2 and the cause when it is misused", function()
    for cause, words in pairs {
      ["unknown command 'lsit'"] = { "lsit" },
      ["unknown option '--jsno'"] = { "--jsno" },
      ["no program to run"] = { "run", "--" },
      ["requires an argument"] = { "run", "--device" },
      ["'soon' is not a number of seconds"] = { "run", "--wait", "soon", "true" },
      ["--memory must be"] = { "run", "--memory", "lots", "true" },
      ['--memory is in bytes, and 8 is too few to be meant. Give a unit, as in "8GiB"'] = {
        "run",
        "-m",
        "8",
        "true",
      },
      ["numbered from 1"] = { "run", "--device", "0", "true" },
    } do
      local result = run((unpack or table.unpack)(words))
      assert.same({ 2, "" }, { result.status, result.stdout }, cause)
      assert.matches(cause, result.stderr, 1, true)
      assert.not_matches("%.lua", result.stderr)
    end
  end)

  it("says why, and fails, where there is no GPU", function()
    assert.same({ 1, "" }, { run().status, run().stdout })
    assert.matches("^gpu: no GPU: [^\n]+\n$", run().stderr)
    assert.same({ 1, "[]\n" }, { run("list", "--json").status, run("--json").stdout })
    assert.equal(1, run("doctor").status)
    assert.is_false(dkjson.decode(run("doctor", "--json").stdout).ok)
    assert.equal(1, run("bench").status)
    local refused = run("run", "echo", "ran")
    assert.same({ 125, "" }, { refused.status, refused.stdout })
  end)

  it("runs a program with its arguments untouched, and no shell", function()
    local words = { "a b", "", "$HOME", "`id`;*", "--device", "--", "-h", 'it\'s "so"\n' }
    local result = run("run", "-d", "cpu", "printf", "[%s]", (unpack or table.unpack)(words))
    assert.equal("[" .. table.concat(words, "][") .. "]", result.stdout)
  end)

  it("ends as the program ends", function()
    assert.equal(42, run("run", "--device=cpu", "--", "sh", "-c", "exit 42").status)
    assert.equal(-SIGTERM, run("run", "--device", "cpu", "--", "sh", "-c", "kill $$").status)
    assert.equal(126, run("run", "--device", "cpu", "--", "./Makefile").status)
    local missing = run("run", "--device", "cpu", "--", "no-such-program")
    assert.same(
      { 127, "gpu: cannot run 'no-such-program': No such file or directory\n" },
      { missing.status, missing.stderr }
    )
  end)

  it("measures the CPU", function()
    local result = run("bench", "--device", "cpu")
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches(
      "^CPU\n  float32 product, n = 512 +%d+  GFLOPS\n.*bfloat16.*copy.*GB/s.*%d  us\n$",
      result.stdout
    )
  end)
end)

simulator.describe("the gpu command", function()
  it("lists as a table or as JSON, without CUDA", function()
    local machine =
      simulator.machine { [2] = { processes = { { pid = 5000001, name = 'a"b\\' } } } }
    local plain, json = machine:run(command()), machine:run(command("list", "--json"))
    assert.same({ 0, 0 }, { plain.status, json.status })
    assert.equal(
      machine:call(function(module) return tostring(module.devices()) end) .. "\n",
      plain.stdout
    )
    local devices = dkjson.decode(json.stdout)
    assert.same(machine:call(function(module) return module.device(2):totable() end), devices[2])
    assert.matches('"processes":[]', json.stdout, 1, true)
    assert.same({}, machine:log())
  end)

  it("watches until it is interrupted", function()
    local machine = simulator.machine { gpus = 1 }
    local plain = machine:start(command("--watch", "--every", "0.02"))
    local json = machine:start(command("list", "--watch", "--json", "--every", "0.02"))
    plain:await " 0%%"
    machine:change(1, { utilization = 64 })
    plain:await " 64%%"
    assert.equal(64, dkjson.decode(json:await '([^\n]*"utilization":64[^\n]*)\n')[1].utilization)
    plain:kill(SIGINT)
    assert.same({ 130, "" }, { plain:wait().status, plain:wait().stderr })
    assert.not_matches("\27", plain:wait().stdout)
  end)

  it("ends the doctor with 0 when a GPU is ready", function()
    local result = simulator.machine():run(command "doctor")
    assert.equal(0, result.status)
    assert.matches("All is well.\n$", result.stdout)
  end)

  it("shows a program only the chosen GPU", function()
    local machine = simulator.machine()
    local function seen(options, env)
      options[#options + 1] = "--"
      return machine:call(function(module, probe)
        probe.cuda("cudaFree", 0)
        return ("%d of %d"):format(probe.currentGpu(), module.count())
      end, { under = command("run", (unpack or table.unpack)(options)), env = env })
    end
    assert.equal("2 of 1", seen { "--device", "2" })
    assert.equal("3 of 1", seen {})
    assert.equal("4 of 1", seen { "--name", "H100", "-xm", "1G" })
    assert.equal("4 of 1", seen({ "-d", "rank" }, { LOCAL_RANK = 3 }))
    assert.equal("1 of 1", seen({ "-d", "2" }, { CUDA_VISIBLE_DEVICES = "0,2" }))
    assert.same({ 2, 3, 4, 4, 1 }, machine:contexts())
  end)

  it("holds the claim for the life of any program, and hands on signals", function()
    local machine = simulator.machine { gpus = 1 }
    local script = "trap 'echo stopping; exit 3' TERM; exec 3>&- 4>&- 5>&-; echo started;"
      .. " while :; do sleep 0.02; done"
    local first = machine:start(command("run", "--exclusive", "--", "sh", "-c", script))
    first:await "started"
    local refused = machine:run(command("run", "true"))
    assert.same(
      { 125, "gpu: GPU 1 is claimed exclusively by process " .. first.pid .. "\n" },
      { refused.status, refused.stderr }
    )
    assert.matches("sh " .. first.pid .. " (exclusive)", machine:run(command()).stdout, 1, true)

    local second = machine:start(command("run", "--exclusive", "--wait", "60", "echo", "second"))
    simulator.probe.sleep(0.2)
    assert.is_true(second:running())
    first:kill(SIGTERM)
    assert.same({ status = 3, stdout = "started\nstopping\n", stderr = "" }, first:wait())
    assert.equal("second\n", second:wait().stdout)
    assert.same({}, machine:log())
  end)

  it("does not let its claim turn away the program that it runs", function()
    local machine = simulator.machine()
    local function choose(module)
      local device = module.use("auto", { exclusive = true })
      return device.name, #device.claims
    end
    assert.same(
      { "NVIDIA H20", 1 },
      { machine:call(choose, { under = command("run", "-x", "-d", "2") }) }
    )
    local through_shell = command("run", "-x", "-d", "2", "sh", "-c", '"$@"; true', "sh")
    assert.same({ "NVIDIA H20", 1 }, { machine:call(choose, { under = through_shell }) })
  end)

  it("stays exclusive, and one job, when the program claims the GPU too", function()
    local machine = simulator.machine { gpus = 1, hideProcesses = true }
    local job = machine:start(function(module, probe)
      print(module.use(1))
      probe.sleep(120)
    end, { under = command("run", "-x") })
    job:await "GPU 1"
    local claims = machine:call(function(module) return module.device(1).claims end)
    assert.same({ 1, job.pid, true }, { #claims, claims[1].pid, claims[1].exclusive })
  end)

  it("refuses to run on a GPU that admits no process", function()
    local result =
      simulator.machine({ { computeMode = "prohibited" } }):run(command("run", "-d", "1", "true"))
    assert.equal(125, result.status)
    assert.matches("prohibited", result.stderr)
  end)

  it("measures a GPU against its peak", function()
    local machine = simulator.machine { launchSeconds = 0.01 }
    local result = machine:run(command("bench", "-d", "3"))
    assert.same({ 0, "", { 3 } }, { result.status, result.stderr, machine:contexts() })
    assert.matches(
      "^GPU 3 %(NVIDIA H200%): at its peak 66908 GFLOPS and 4814 GB/s\n",
      result.stdout
    )
    assert.matches("tf32 product.*%% of the float32 peak.*upload, pinned.*download", result.stdout)
  end)

  it("runs examples/two_jobs.lua with each job where it was sent", function()
    local machine = simulator.machine { workSeconds = 0.001 }
    local result = machine:run { LUA, "examples/two_jobs.lua", "2", "4", "5" }
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("One after the other.*H20.*NVL.*Together.*H20.*NVL", result.stdout)
    local contexts = machine:contexts()
    table.sort(contexts)
    assert.same({ 2, 2, 4, 4 }, contexts)
  end)
end)
