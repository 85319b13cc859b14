-- The module: the native functions, and the parts that are written in Lua.
local native = require "gpu.native"

local gpu, Tensor = native.functions, native.types.Tensor

gpu._VERSION = "0.1.0"

--- Stands in for a function of a module that is loaded at the first call.
---@param module string
---@param name? string the function's name in the module; without it, the module is the function
---@return function
local function lazy(module, name)
  return function(...)
    local loaded = require(module)
    return (name and loaded[name] or loaded)(...)
  end
end

gpu.doctor = lazy "gpu.doctor"
gpu.help = lazy "gpu.help"
gpu.save = lazy("gpu.files", "save")
gpu.load = lazy("gpu.files", "load")
gpu.fromDlpack = lazy("gpu.exchange", "fromDlpack")
gpu.fromPointer = lazy("gpu.exchange", "fromPointer")
gpu.grad = lazy("gpu.autograd", "grad")
gpu.customGradient = lazy("gpu.autograd", "customGradient")
gpu.compile = lazy("gpu.compile", "compile")
gpu.graphs = lazy("gpu.compile", "graphs")
if jit then native.internal.onTensorForNumber(lazy "gpu.equality") end
gpu.linalg = {}
for name in ("cholesky det eigh inverse lstsq qr slogdet solve solveTriangular svd"):gmatch "%S+" do
  gpu.linalg[name] = lazy("gpu.linalg", name)
end
Tensor.__tostring = lazy "gpu.print"
native.types.Graph.__tostring = lazy "gpu.graph"

require "gpu.methods"
require "gpu.devices"
require "gpu.apply"
require "gpu.ops"
require "gpu.prompt"

---@cast gpu gpu
return gpu
