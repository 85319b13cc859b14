local gpu = require "gpu"

---log(1 + exp(x)), in a form where exp cannot overflow.
---@param x gpu.Tensor
---@return gpu.Tensor
return function(x) return gpu.abs(x):neg():exp():log1p():add(gpu.cmax(x, 0)) end
