local complete = require "gpu.command.complete"
local gpu = require "gpu"
local show = require "gpu.command.show"
local simulator = require "spec.support.simulator"

describe("gpu repl", function()
  after_each(simulator.cleanUp)

  local function session(input)
    return simulator
      .realMachine()
      :run({ simulator.interpreter, "bin/gpu", "repl", "-d", "cpu" }, { input = input })
  end

  it("has the module loaded, and prints expressions", function()
    local result =
      session "gpu.current()\nx = 6\nx * 7, nil\n=x\n\ngpu.tensor{1, 2}:totable()[2] == 2\r\n"
    assert.same({ status = 0, stdout = "CPU\n42\nnil\n6\ntrue\n", stderr = "" }, result)
  end)

  it(
    "reads on until a statement or an expression is whole",
    function()
      assert.equal(
        "1\n2\n3\n{1, a = {}}\na\nb\n",
        session("for i = 1, 2 do\nprint(i)\nend\n1 +\n2\n{1,\na = {}}\n[[a\nb]]\n").stdout
      )
    end
  )

  it("goes on after errors, and then ends with 1", function()
    local result = session "error('oops')\nx = = 1\nerror({code = 7})\n'still here'\nif true then\n"
    assert.same({ 1, "still here\n" }, { result.status, result.stdout })
    assert.matches(
      "^repl:1: oops\nrepl:1: unexpected symbol[^\n]*\n{code = 7}\nrepl:1: 'end' expected",
      result.stderr
    )
  end)

  it("outlives an error that cannot print itself", function()
    local result =
      session "error(setmetatable({}, { __tostring = function() error 'worse' end }))\n7\n"
    assert.same({ status = 1, stdout = "7\n", stderr = "repl:1: worse\n" }, result)
  end)

  it(
    "reads a script that starts with a byte order mark",
    function() assert.equal("1\n", session("\239\187\191print(1)\r\n").stdout) end
  )

  local has_editor = #simulator
    .realMachine()
    :run({ simulator.interpreter, "-e", "require 'readline'" }).stderr == 0
  simulator.itWith("script", "completes, recalls, and survives Ctrl-C on a terminal", function()
    if not has_editor then return pending "lua-readline is not installed" end
    local machine = simulator.realMachine()
    local keyboard = machine.folder .. "/keyboard"
    machine:run { "mkfifo", keyboard }
    local keys = assert(io.open(keyboard, "r+"))
    finally(function() keys:close() end)
    keys:setvbuf "no"
    local repl = machine:start(
      { "script", "-qefc", "exec " .. simulator.interpreter .. " bin/gpu repl", "/dev/null" },
      { inputFile = keyboard }
    )
    local function press(text, answer)
      local seen = #repl:output()
      keys:write(text)
      repl:await("^" .. ("."):rep(seen) .. ".-" .. answer)
    end
    repl:await "gpu> "
    press("2*#gpu.dev\t\t\t", "gpu.devices")
    press("\21tostring(gpu.us\t'cpu'):lower() .. 6*7\n", "cpu42.*gpu> ")
    press("\27[A\n", "cpu42.*gpu> ")
    for _ = 1, 2 do
      press("print(1000 + 1) while true do io.write '' end\n", "1001")
      press("\3", "interrupted!.*gpu> ")
    end
    keys:write "\4"
    assert.equal(0, repl:wait().status, (repl:output()))
    assert.matches("gpu.use'cpu'", machine:run({ "cat", machine.folder .. "/.gpu_history" }).stdout)
  end)

  simulator.itWith("script", "does without Torch7's module of the name readline", function()
    local torchs = "package.loaded.readline = { readline = error, setup = error }"
    local line = ("exec %s -e '%s' bin/gpu repl"):format(simulator.interpreter, torchs)
    local result = simulator
      .realMachine()
      :run({ "script", "-qefc", line, "/dev/null" }, { input = "6 * 7\nos.exit(0)\n" })
    assert.equal(0, result.status, result.stdout)
    assert.matches("install lua%-readline.*42", result.stdout)
  end)
end)

describe("the REPL's completion", function()
  local scope = { gpu = gpu, total = 1, t = gpu.zeros(1, { device = "cpu" }), d = gpu.device "cpu" }

  it("offers globals, fields and methods", function()
    assert.same({ "t", "total" }, (complete("print(t", scope)))
    assert.same({ "gpu.device", "gpu.devices" }, (complete("x = 'a'..gpu.devi", scope)))
    assert.same({ "t:totable" }, (complete("t:totab", scope)))
    assert.same({ "d.peakBandwidth", "d.peakGflops" }, (complete("d.pe", scope)))
    assert.same({ "d:totable" }, (complete("d:", scope)))
  end)

  it("offers nothing where it would have to run code", function()
    assert.same({}, (complete("f().t", scope)))
    assert.same({}, (complete("missing.field.", scope)))
  end)
end)

describe("the REPL's display", function()
  it("opens tables, in order, and stops at cycles and great lengths", function()
    local cycle = { 1, "two\n", b = true, a = { [2.5] = 0 }, ["c d"] = gpu.device "cpu" }
    cycle.self = cycle
    assert.equal(
      '{1, "two\\n", a = {[2.5] = 0}, b = true, ["c d"] = CPU, self = {...}}',
      show(cycle)
    )
    local long = {}
    for index = 1, 1000 do
      long[index] = index
    end
    assert.matches("^{\n  1,\n  2,\n.*  100,\n  ... 900 more\n}$", show(long))
  end)
end)

describe("the interpreter's own prompt", function()
  after_each(simulator.cleanUp)

  local with_lua_jit = _VERSION == "Lua 5.1" and not jit and pending or it
  with_lua_jit("has `gpu` after -lgpu, and only then (Lua 5.1 cannot)", function()
    local machine, lua = simulator.realMachine(), simulator.interpreter
    assert.matches(
      "CPU\n",
      machine:run({ lua, "-lgpu", "-i" }, { input = "=gpu.use 'cpu'\n" }).stdout
    )
    assert.equal(
      "true\n",
      machine:run({ lua, "-l", "gpu", "-e", "print(gpu == require 'gpu')" }).stdout
    )
    assert.equal(
      "nil\n",
      machine:run({ lua, "-", "-lgpu" }, { input = "require 'gpu' print(gpu)" }).stdout
    )
  end)
end)
