-- THNN's part of nn.LookupTable, on tensors of this module. The arguments are those that nn passes.

local gpu = require "gpu"
local widen = require "gpu.torch.layers.widen"

local LookupTable = {}

function LookupTable.accGradParameters(
  input,
  gradOutput,
  gradWeight,
  _,
  _,
  _,
  by_frequency,
  padding,
  scale
)
  local indices = input:to("int64"):contiguous():view(-1)
  local count, width = indices:nElement(), gradWeight:size(2)
  if gradOutput:nElement() ~= count * width then
    local problem = "gradOutput has %d elements, but the output has %d rows of %d"
    error(problem:format(gradOutput:nElement(), count, width), 0)
  end
  local rows = (widen(gradOutput):contiguous():view(count, width) * scale)
  if by_frequency then
    local options = { dtype = rows:dtype(), device = rows:device() }
    local uses =
      gpu.zeros(gradWeight:size(1), options):indexAdd(1, indices, gpu.ones(count, options))
    rows:cdiv(uses:index(1, indices):view(count, 1):expandAs(rows))
  end
  if padding ~= 0 then rows:maskedFill(indices:eq(padding):view(count, 1):expandAs(rows), 0) end
  gradWeight:indexAdd(1, indices, rows:to(gradWeight:dtype()))
end

function LookupTable.renorm(input, weight, maxNorm, power)
  if power <= 0 then error(("normType must be positive, not %g"):format(power), 0) end
  local indices = input:to "int64"
  local rows = widen(weight:index(1, indices))
  local norms = rows:norm(power, 2)
  local factors = gpu.where(norms:gt(maxNorm), (norms + 1e-7):cinv():mul(maxNorm), 1)
  -- A repeated index writes the same row again.
  weight:indexCopy(1, indices, rows:cmul(factors:expandAs(rows)):to(weight:dtype()))
end

return { LookupTable = LookupTable }
