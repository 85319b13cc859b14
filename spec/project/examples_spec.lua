local nccl = require "spec.support.nccl"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local DATA = os.getenv "FASHION_MNIST" or "/usr/share/datasets/fashion-mnist"

local function run(arguments)
  local output, status =
    support.shell(support.quote(support.interpreter) .. " examples/" .. arguments)
  assert.equal(0, status, output)
  return output
end

describe("the demo", function()
  it(
    "multiplies on GPUs if there are any, and else on the CPU",
    function() assert.matches("multiplied two", run "demo.lua") end
  )
end)

local function with_data(title, body)
  if not jit then return pending(title .. ": it reads the data through LuaJIT's FFI") end
  if select(2, support.shell("test -d " .. support.quote(DATA))) ~= 0 then
    return pending(title .. ": dataset-fashion-mnist is not installed")
  end
  it(title, body)
end

-- The four figures of pca.lua, in float64.
local function pca_by_numpy()
  local script = [[
import glob, gzip, sys, numpy
def read(name, skip):
    path = glob.glob(f"{sys.argv[1]}/{name}-*")[0]
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        return numpy.frombuffer(file.read(), "u1", offset=skip)
x, test = (read(part + "-images", 16).reshape(-1, 784) / 255 for part in ("train", "t10k"))
targets, mean = numpy.eye(10)[read("train-labels", 8)], x.mean(0)
x -= mean
gram = x.T @ x
variances = numpy.linalg.eigvalsh(gram / (len(x) - 1))
weights = numpy.linalg.solve(gram + 100 * numpy.eye(784), x.T @ targets)
right = ((test - mean) @ weights + targets.mean(0)).argmax(1) == read("t10k-labels", 8)
kept = variances[-50:].sum() / variances.sum()
print(variances[-1], 100 * kept, numpy.linalg.norm(weights), 100 * right.mean())]]
  for _, python in ipairs { os.getenv "GPU_PYTHON" or "python3", "/usr/bin/python3" } do
    local command = support.quote(python) .. " -c "
    if select(2, support.shell(command .. "'import numpy'")) == 0 then
      local output, status =
        support.shell(command .. support.quote(script) .. " " .. support.quote(DATA))
      assert.equal(0, status, output)
      local figures = {}
      for figure in output:gmatch "%S+" do
        figures[#figures + 1] = tonumber(figure)
      end
      return figures
    end
  end
end

simulator.describe("with Fashion-MNIST, the example", function()
  with_data("train.lua stops a rank that does not see the checkpoint", function()
    local machine, ranks = simulator.machine(), {}
    run(
      ("train.lua --useDevice cpu --epochs 1 --steps 1 --checkpoint %s/1.t7"):format(
        support.quote(machine.folder)
      )
    )
    for rank = 1, 2 do
      local checkpoint = ("--checkpoint=%s/%d.t7"):format(machine.folder, rank)
      local words =
        { support.interpreter, "examples/train.lua", "--epochs=1", "--steps=1", checkpoint }
      ranks[rank] = nccl.rank(machine, rank, 2, words)
    end
    assert.matches("a folder that all the ranks see", ranks[2]:wait().stderr)
  end)
end)

support.each_device("with Fashion-MNIST, the example", function(device)
  local use = " --useDevice " .. (device.uuid or "cpu")
  local is_fast = device.kind == "cuda" and not support.sanitized

  with_data(
    "gram.lua finds the exact Gram matrix",
    function()
      assert.matches(
        "float64: trace 631470052347, entry %(400, 401%) 936906373",
        run("gram.lua" .. use)
      )
    end
  )

  with_data("pca.lua agrees with NumPy", function()
    local expected = pca_by_numpy()
    if not expected then return pending "NumPy is not installed" end
    local found = { run("pca.lua" .. use):match "([%d.]+);.- ([%d.]+)%%.- ([%d.]+);.- ([%d.]+)%%" }
    for i, tolerance in ipairs { 1e-5, 1e-5, 1e-4, 3e-4 } do
      support.same(expected[i], tonumber(found[i]), tolerance, "figure " .. i)
    end
  end)

  with_data("nearest.lua finds the exact neighbours", function()
    local images, right = is_fast and 10000 or 500, is_fast and 8497 or 426
    assert.matches(right .. " of " .. images, run("nearest.lua --images " .. images .. use))
  end)

  with_data("train.lua reaches 88%", function()
    if support.sanitized then
      return pending "the spec of resuming takes the same steps, but fewer"
    end
    assert.is_true(tonumber(run("train.lua" .. use):match "test accuracy ([%d.]+)") >= 88)
  end)

  with_data("cnn.lua reaches 93%", function()
    if not is_fast then return pending "it takes hours on the CPU" end
    assert.is_true(tonumber(run("cnn.lua" .. use):match "test accuracy ([%d.]+)") >= 93)
  end)

  with_data("train.lua refuses bad options before it trains", function()
    for options, cause in pairs {
      ["--epochs 1.5"] = "whole number",
      ["--rate nan"] = "above 0",
      ["--checkpoint /no/such/run.t7"] = "/no/such",
    } do
      local command = support.quote(support.interpreter) .. " examples/train.lua " .. options .. use
      local output, status = support.shell(command)
      assert.same(
        { 1, true, false },
        { status, output:find(cause) ~= nil, output:find "epoch 1/" ~= nil }
      )
    end
  end)

  local function check_resuming(command, folder)
    local resuming = command .. " --checkpoint " .. support.quote(folder .. "/run.t7")
    local whole = run(command):match "test accuracy.*"
    assert.not_equal(whole, run(resuming .. " --stopAfter 1"):match "test accuracy.*")
    local resumed = run(resuming)
    assert.equal(whole, resumed:match "test accuracy.*")
    assert.is_nil(resumed:find "epoch 1/")
  end

  with_data(
    "train.lua resumes to the same result",
    function()
      check_resuming("train.lua --epochs 3 --steps 20" .. use, support.scratch_folder(finally))
    end
  )

  with_data("cnn.lua resumes to the same result, on its first 8 images", function()
    local folder = support.scratch_folder(finally)
    for kind, lengths in pairs { ["images-idx3"] = { 16, 784 }, ["labels-idx1"] = { 8, 1 } } do
      local path = support.quote(("%s/t10k-%s-ubyte"):format(DATA, kind))
      local pipe = assert(io.popen(("gzip -dcf %s* 2>/dev/null"):format(path)))
      local start = pipe:read(lengths[1] + 8 * lengths[2])
      pipe:close()
      for _, part in ipairs { "train", "t10k" } do
        local file = assert(io.open(("%s/%s-%s-ubyte"):format(folder, part, kind), "wb"))
        file:write(start:sub(1, 4), string.char(0, 0, 0, 8), start:sub(9))
        file:close()
      end
    end
    check_resuming("cnn.lua --epochs 2 --batch 4 " .. support.quote(folder) .. use, folder)
  end)
end)
