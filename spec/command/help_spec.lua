local annotations = require "gpu.help.annotations"
local foreign = require "gpu.help.foreign"
local gpu = require "gpu"
local nn = require "gpu.nn"
local optim = require "gpu.optim"
local owners = require "gpu.help.owners"
local show = require "gpu.command.show"
local simulator = require "spec.support.simulator"
local support = require "spec.support"
local topics = require "gpu.help.topics"

local CPU = { device = "cpu" }

local function has(text, part) assert.is_truthy(text:find(part, 1, true), text) end

local function command(words, input)
  local line = { simulator.interpreter, "bin/gpu", (table.unpack or unpack)(words) }
  return simulator.realMachine():run(line, { input = input })
end

describe("help", function()
  after_each(simulator.cleanUp)

  it("has a signature and a description for every public function, and for no other", function()
    for _, owner in ipairs(owners.list) do
      local entries = {}
      for _, entry in ipairs(annotations.members(owner.class)) do
        entries[entry.name] = entry
        if entry.parameters then assert.is_function(owner.members[entry.name], entry.name) end
      end
      for name, member in pairs(owner.members) do
        if type(member) == "function" and not name:find "^_" then
          local title, entry = owner.prefix .. name, entries[name]
          assert.is_truthy(entry and entry.parameters, title .. " has no signature")
          assert.is_true(#entry.text > 1, title .. " has no description")
          local text = topics.find(member)
          assert.matches("^[%w.:]*[.:]" .. name .. "%b()\n", text)
          assert.is_nil(text:find "^[^\n]*%(%)\n.*in front", title .. " names no arguments")
          assert.equal(text, topics.find(title))
        end
      end
    end
  end)

  it("gives both forms of a call, and spells out options, inherited ones too", function()
    has(topics.find(gpu.matmul), "gpu.matmul(a, b [, options])\na:matmul(b [, options])\n")
    has(topics.find "topk", "\nx:topk([k [, dimension]] [, largest [, sorted]])\n  The k smallest")
    assert.matches("beta2 +number +0.999 by default\n.*learningRate", topics.find "gpu.optim.adamw")
    assert.matches("^nn.Conv2d%(inputs, outputs, size.*padding.*dtype", topics.find(nn.Conv2d))
    assert.matches("^gpu.load%(.*\nnn.load%(.*\noptimizer:load%(", topics.find "load")
  end)

  it("describes modules and values", function()
    local layer = nn.Linear(2, 3, CPU)
    assert.matches("^gpu.Tensor\n.* narrow .* softmax ", topics.find(layer.weight))
    assert.equal(topics.find "nn.Linear", topics.find(layer))
    assert.equal(topics.find "nn", topics.find(nn))
    has(topics.find(optim.sgd(layer)), "optimizer:step")
    has(topics.find(gpu.compile(print)), "gpu.compile(fn)")
  end)

  it("points from a name that it lacks", function()
    for query, pointer in pairs {
      mtamul = "Did you mean gpu.matmul?",
      ["F.max_pool2d"] = "Did you mean nn.maxPool2d?",
      eigenvalues = "gpu.linalg.eigh",
      ["np.arange"] = "use gpu.range(",
      ["%["] = 'help on "gpu"',
      [""] = 'help on "gpu"',
      [("x"):rep(1e5)] = 'help on "gpu"',
    } do
      has(select(2, topics.find(query)), pointer)
    end
    has(select(2, topics.find(print)), "not one of this module's")
    has(select(2, topics.find(7)), "none for a number")
  end)

  it("recommends only what exists", function()
    local homes = { gpu = gpu, linalg = gpu.linalg, nn = nn, optim = optim, x = gpu.zeros(1, CPU) }
    for _, advice in pairs(foreign) do
      for home, name in
        advice:gsub('%b""', ""):gsub("gpu%.linalg%.", "linalg."):gmatch "(%a+)[.:](%w+)"
      do
        if homes[home] then assert.is_truthy(homes[home][name], advice) end
      end
    end
  end)

  it("is a command, which fails for an unknown name", function()
    assert.same(
      { status = 0, stdout = topics.find "topk" .. "\n", stderr = "" },
      command { "help", "topk" }
    )
    has(command({ "help" }).stdout, "Elementwise operations")
    assert.same(
      { status = 1, stdout = "", stderr = 'gpu: there is no "tpok". Did you mean gpu.topk?\n' },
      command { "help", "tpok" }
    )
  end)

  it("is not loaded with the module, where foreign names stay nil", function()
    local output = support.run_lua [[
      print(gpu.zeros(1, { device = "cpu" }).shape, gpu.arange, getmetatable(gpu))
      for name in pairs(package.loaded) do assert(not name:find "help", name) end]]
    assert.equal("nil\tnil\tnil\n", output)
  end)

  it("and pointers are in the REPL", function()
    local lines, expected = { "x = gpu.ones(2, 3)", "help", "help 'topk'", "x.dtype" }, ""
    for _, case in ipairs {
      { "nn.Linear(1, 2)", 'nn = require "gpu.nn"' },
      { "nn = require 'gpu.nn' assert(x.shape == nil)", "For shape, use x:size" },
      { "(x + 1).T", "For T, use x:t" },
      { "x:astype 'int32'", "For astype, use x:to" },
      { "gpu.arange(3)", "For arange, use gpu.range" },
      { "gpu.svd(x)", "Did you mean gpu.linalg.svd" },
      { "nn.ReLU()", "nn.relu" },
      { "nn.Linear(1, 2):eval()", "nn.training" },
      { "x:mean { dim = 1 }", "For dim, use a plain argument" },
      { "x:sum(axis=0)", "For axis" },
      { "require('gpu.optim').sgd(x, { lr = 1 })", "For lr, use learningRate" },
      { "x[0]", "repl:1: tensor.*the first row" },
      { "x:sum(0)", "the first row" },
      { "t = { x }\nprint(t)", "type t without print" },
      { "x * x", "gpu.cmul" },
      { "x > 0", "x:gt" },
      { "x[:, 1]", "both its ends" },
    } do
      lines[#lines + 1], expected = case[1], expected .. ".-" .. case[2]
    end
    local result = command({ "repl", "-d", "cpu" }, table.concat(lines, "\n") .. "\n")
    assert.matches("^" .. expected, result.stderr)
    has(result.stdout, topics.INTRODUCTION .. "\n" .. topics.find "topk" .. "\nfunction x:dtype()")
  end)

  it("and pointers leave right code alone", function()
    local input = "t = { shape = 1, dim = 2 }\nt.shape\nt.size\ngpu.current().kind\n'x.T'\n"
    assert.same(
      { status = 0, stdout = "1\nnil\ncpu\nx.T\n", stderr = "" },
      command({ "repl", "-d", "cpu" }, input)
    )
  end)
end)

describe("what is printed", function()
  it("for a checkpoint is a line for each tensor, in the order of their numbers", function()
    local state = {}
    for i = 1, 122 do
      state["layer" .. i .. ".weight"] = gpu.empty(i, 3, CPU)
    end
    state["layer2.weight"]:free()
    local text = show(state)
    assert.equal(123, select(2, text:gsub("\n", "")))
    has(text, '["layer2.weight"] = [freed tensor],\n  ["layer3.weight"] = [3x3 float32 tensor on')
    has(text, '\n  ["layer122.weight"] = [122x3 float32 tensor on the CPU]\n}')
    has(show { { { { { { deep = state["layer1.weight"] } } } } } }, "deep = [1x3 float32")
  end)

  it("for layers and optimizers is their sizes and settings", function()
    local convolution = nn.Conv2d(3, 40, 3, { padding = { 1, 0 }, device = "cpu" })
    local model = nn.Sequential { convolution, nn.relu, nn.Sequential { nn.Dropout(0.25) } }
    local total = ": 1,120 float32 parameters on the CPU"
    local heading = "nn.Conv2d(weight 40x3x3x3, bias 40, padding = {1, 0})"
    assert.equal(heading .. total, tostring(convolution))
    assert.equal(
      table.concat({
        "nn.Sequential" .. total,
        "  1  " .. heading,
        "  2  nn.relu",
        "  3  nn.Sequential",
        "       1  nn.Dropout(p = 0.25, training = true)",
      }, "\n"),
      tostring(model)
    )
    assert.equal(
      "optim.sgd(learningRate = 0.5, momentum = 0.9, weightDecay = 0)" .. total,
      tostring(optim.sgd(model, { learningRate = 0.5, momentum = 0.9 }))
    )
    has(tostring(optim.adamw(model)), "optim.adamw(learningRate = 0.001, beta1 = 0.9, beta2")
    convolution.weight:free()
    has(tostring(model), "nn.Sequential: freed")
  end)

  it("for a compiled function is its recordings", function()
    local double = gpu.compile(function(x) return x * 2 end)
    assert.equal("compiled function, with no recording yet", show(double))
    gpu.with("cpu", function() double(gpu.ones(3)) end)
    has(show(double), "compiled function, with 1 recording: gpu.Graph on the CPU: 1 operation")
  end)
end)
