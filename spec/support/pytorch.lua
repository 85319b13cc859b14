-- Has PyTorch work out what a spec expects. $GPU_PYTHON names a Python that has it; else python3.
local busted = require "busted"
local gpu = require "gpu"
local support = require "spec.support"

local pytorch = {}

local PYTHON = support.quote(os.getenv "GPU_PYTHON" or "python3")
local FIND = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"

local PROGRAM = [[
import sys, numpy, torch
F = torch.nn.functional
given = {name: torch.from_numpy(array) for name, array in numpy.load(sys.argv[1]).items()}
found = {}
%s
numpy.savez(sys.argv[2], **{name: t.detach().numpy() for name, t in found.items()})
]]

-- An `it` that is pending without PyTorch.
function pytorch.it(title, body)
  if select(2, support.shell(PYTHON .. " -c " .. support.quote(FIND))) == 0 then
    return busted.it(title, body)
  end
  busted.pending(title .. ": PyTorch is not installed")
end

-- Runs Python source that reads the tensors in `given`, and gives those that it puts in `found`.
function pytorch.run(source, given, finally)
  local folder = support.scratch_folder(finally)
  gpu.save(folder .. "/given.npz", given)
  local file = assert(io.open(folder .. "/program.py", "w"))
  file:write(PROGRAM:format(source))
  file:close()
  local output, status = support.shell(
    ("cd %s && %s program.py given.npz found.npz"):format(support.quote(folder), PYTHON)
  )
  assert(status == 0, output)
  return gpu.load(folder .. "/found.npz")
end

return pytorch
