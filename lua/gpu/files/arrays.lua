-- Between the arrays of a file and tensors: types, shapes and names, in both directions.
local checks = require "gpu.files.checks"
local native = require "gpu.native"
local origins = require "gpu.files.origins"

local gpu, internal = native.functions, native.internal
local fail, show = checks.fail, checks.show

local arrays = {}

---@class gpu.FileArray
---@field encoding string
---@field sizes number[]? without them the tensor starts empty
---@field big_endian boolean?
---@field fortran_order boolean?

--- A tensor to read an array into, which remembers how the file had it.
---@param array gpu.FileArray
---@param options gpu.LoadOptions
---@param origin? gpu.Origin what else to remember
---@return gpu.Tensor
function arrays.allocate(array, options, origin)
  local dtype, sizes = internal.encoding(array.encoding), array.sizes
  origin = origin or {}
  origin.big_endian, origin.fortran_order = array.big_endian, array.fortran_order
  if options.dtype and dtype:find "float" then
    dtype = options.dtype
  elseif array.encoding ~= dtype then
    origin.encoding = array.encoding
  end
  if sizes and #sizes == 0 then
    sizes, origin.is_scalar = { 1 }, true
  end
  local placement = { dtype = dtype, device = options.device }
  local tensor = sizes and gpu.empty(sizes, placement) or gpu.empty(placement)
  if next(origin) then origins[tensor] = origin end
  return tensor
end

--- How to write a tensor: as it was loaded, if the format has that type and the values still fit.
---@param file gpu.File
---@param tensor gpu.Tensor
---@param known table<string, any> the format's encodings, which include all dtypes but bfloat16
---@return string
function arrays.encoding(file, tensor, known)
  local narrow = origins[tensor] and origins[tensor].encoding
  if narrow and known[narrow] and file:canWriteTensor(narrow, "little", tensor) then
    return narrow
  end
  return known[tensor:dtype()] and tensor:dtype() or "float32"
end

--- A tensor's sizes as a header spells them. One of no dimensions is empty, so it gets the size 0:
--- to other readers, no sizes mean one element.
---@param tensor gpu.Tensor
---@return string[]
function arrays.size_texts(tensor)
  if origins[tensor] and origins[tensor].is_scalar and tensor:isSize(1) then return {} end
  local texts = { "0" }
  for d = 1, tensor:dim() do
    texts[d] = ("%.0f"):format(tensor:size(d))
  end
  return texts
end

--- The keys of a table of named tensors, in any order.
---@param tensors any
---@param what string the kind of file
---@return string[]
function arrays.names(tensors, what)
  if type(tensors) ~= "table" then
    fail("%s holds a table of named tensors, not %s", what, show(tensors))
  end
  local names = {}
  for name, tensor in pairs(tensors) do
    if type(name) ~= "string" or not gpu.isTensor(tensor) then
      local problem = "%s maps names to tensors, not %s to %s. Use .t7 for those"
      fail(problem, what, show(name), show(tensor))
    end
    names[#names + 1] = name
  end
  return names
end

--- Reads the option `names`.
---@param names any
---@return fun(name: string): boolean is_wanted to be asked of every name in the file
---@return fun() check_all_found
function arrays.selection(names)
  if names == nil then
    return function() return true end, function() end
  end
  if type(names) ~= "table" then fail("option 'names' must be a list, not %s", show(names)) end
  local found = {}
  for key, name in pairs(names) do
    if type(key) ~= "number" or type(name) ~= "string" then
      fail("option 'names' must be a list of strings, not map %s to %s", show(key), show(name))
    end
    found[name] = false
  end
  local function is_wanted(name)
    if found[name] == nil then return false end
    found[name] = true
    return true
  end
  local function check_all_found()
    for _, name in pairs(names) do
      if not found[name] then fail("it has no tensor %s", show(name)) end
    end
  end
  return is_wanted, check_all_found
end

return arrays
