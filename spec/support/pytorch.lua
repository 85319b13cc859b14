-- Has PyTorch work out what a spec expects. $GPU_PYTHON names a Python that has it; else python3.
local busted = require "busted"
local gpu = require "gpu"
local support = require "spec.support"

local pytorch = {}

local PYTHON = support.quote(os.getenv "GPU_PYTHON" or "python3")
local FIND = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"

-- Tensors travel as numbered .npy files, which need no library on either side.
local PROGRAM = [[
import numpy, torch
F = torch.nn.functional
names = open("given").read().splitlines()
given = {name: torch.from_numpy(numpy.load(f"given{i}.npy")) for i, name in enumerate(names, 1)}
found = {}
%s
for i, tensor in enumerate(found.values(), 1):
    numpy.save(f"found{i}.npy", tensor.detach().numpy())
with open("found", "w") as file:
    file.writelines(name + "\n" for name in found)
]]

local function write(path, text)
  local file = assert(io.open(path, "w"))
  file:write(text)
  file:close()
end

-- An `it` that is pending without PyTorch.
function pytorch.it(title, body)
  if select(2, support.shell(PYTHON .. " -c " .. support.quote(FIND))) == 0 then
    return busted.it(title, body)
  end
  busted.pending(title .. ": PyTorch is not installed")
end

-- Runs Python source that reads the tensors in `given`, and gives those that it puts in `found`.
function pytorch.run(source, given, finally)
  local folder, names, found = support.scratch_folder(finally), {}, {}
  for name, tensor in pairs(given) do
    names[#names + 1] = name
    gpu.save(("%s/given%d.npy"):format(folder, #names), tensor)
  end
  write(folder .. "/given", table.concat(names, "\n"))
  write(folder .. "/program.py", PROGRAM:format(source))
  local output, status =
    support.shell(("cd %s && %s program.py"):format(support.quote(folder), PYTHON))
  assert(status == 0, output)
  local count = 0
  for name in io.lines(folder .. "/found") do
    count = count + 1
    found[name] = gpu.load(("%s/found%d.npy"):format(folder, count))
  end
  return found
end

return pytorch
