-- Runs every cell of docs/from-numpy.md's tables, and compares those of a row.
local gpu = require "gpu"
local nn = require "gpu.nn"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local cases = {}
for line in io.lines "docs/from-numpy.md" do
  local numpy, torch, ours = line:match "^|(.-)|(.-)|(.*`.*)|$"
  if ours then
    local their_next = { numpy:gmatch "`(.-)`", (torch:gmatch "`(.-)`") }
    for code in ours:gsub(";.*", ""):gmatch "`(.-)`" do
      cases[#cases + 1] = { ours = code, numpy = their_next[1](), torch = their_next[2]() }
    end
  end
end

local function operands()
  local int64 = { dtype = "int64" }
  return {
    x = gpu.tensor { { 0.5, -1.25, 2 }, { 3.5, 0.25, -2 } },
    y = gpu.tensor { { 1, 2, -3 }, { 0.5, 4, 1 } },
    a = gpu.tensor { { 4, 1, 0 }, { 1, 3, 1 }, { 0, 1, 2 } },
    v = gpu.tensor { 2, -1, 3 },
    i = gpu.tensor({ 1, 0, 1 }, int64),
    labels = gpu.tensor({ 2, 0 }, int64),
  }
end

-- A statement is judged by what it leaves in x, and a layer by the sizes of its tensors.
local function evaluate(code, folder)
  local scope = operands()
  scope.gpu, scope.nn, scope.select, scope.model = gpu, nn, select, nn.Linear(3, 4)
  code = code:gsub('"(%w+%.%w+)"', function(name) return ("%q"):format(folder .. "/" .. name) end)
  local compile = rawget(_G, "setfenv")
      and function(source)
        local chunk = loadstring(source)
        return chunk and setfenv(chunk, scope)
      end
    or function(source) return load(source, source, "t", scope) end
  local value = assert(compile("return " .. code) or compile(code))()
  if value == nil then value = scope.x end
  if type(value) == "table" and (getmetatable(value) or value.weight) then
    local state, names, sizes = nn.state(value), {}, {}
    for name in pairs(state) do
      names[#names + 1] = name
    end
    table.sort(names)
    for k, name in ipairs(names) do
      sizes[k] = state[name]:numel()
    end
    value = sizes
  end
  return gpu.isTensor(value) and value or gpu.tensor(type(value) == "table" and value or { value })
end

local PYTHON = [[
import numpy as np
from torch import nn
def run(key, code, convert):
    scope = {name: convert(tensor.clone()) for name, tensor in given.items()}
    scope.update(np=np, torch=torch, nn=nn, F=F, model=nn.Linear(3, 4))
    try:
        value = eval(code, scope)
    except SyntaxError:
        value = exec(code, scope)
    value = scope["x"] if value is None else value
    value = value.state_dict() if isinstance(value, nn.Module) else value
    if isinstance(value, dict):
        value = [value[name].numel() for name in sorted(value)]
    value = value.detach().numpy() if torch.is_tensor(value) else value
    found[key] = torch.from_numpy(np.array(value, dtype=np.float64, ndmin=1))
]]

local theirs -- found once, since PyTorch is slow to start

support.each_device("the table from NumPy and PyTorch", function()
  local function ours(finally)
    local folder, values = support.scratch_folder(finally), {}
    for k, case in ipairs(cases) do
      local needs_zip = case.ours:find "npz" and not require("spec.files.support").has_npz()
      values[k] = not needs_zip and evaluate(case.ours, folder)
    end
    return values
  end

  it("has a column of ours that runs, beside at least one of theirs", function()
    assert.is_true(#ours(finally) > 60)
    for _, case in ipairs(cases) do
      assert.is_string(case.numpy or case.torch, case.ours)
    end
  end)

  pytorch.it("has the same values in every column", function()
    local lines, cleanups = { PYTHON }, {}
    local function later(cleanup) cleanups[#cleanups + 1] = cleanup end
    finally(function()
      for _, cleanup in ipairs(cleanups) do
        cleanup()
      end
    end)
    for k, case in ipairs(cases) do
      for library, convert in pairs { numpy = "torch.Tensor.numpy", torch = "torch.as_tensor" } do
        lines[#lines + 1] = case[library]
          and ("run('%s%d', %q, %s)"):format(library, k, case[library], convert)
      end
    end
    if not theirs then
      local found = pytorch.run(table.concat(lines, "\n"), operands(), later)
      theirs = {}
      for key, tensor in pairs(found) do
        theirs[key] = { sizes = tensor:size(), values = tensor:totable() }
      end
    end
    for k, value in ipairs(ours(later)) do
      for _, library in ipairs(value and { "numpy", "torch" } or {}) do
        local code, expected = cases[k][library], theirs[library .. k]
        if code then assert.same(expected.sizes, value:size(), code) end
        if code and not code:find "rand" then
          support.same(expected.values, value:double():totable(), 1e-4, code)
        end
      end
    end
  end)
end)
