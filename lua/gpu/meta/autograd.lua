---@meta
-- Type annotations for gradients and autocast.

---@class gpu.Shared
---@field detach fun(x: gpu.Tensor): gpu.Tensor the same memory, as a constant

---@class gpu
---@field grad fun(fn: function): function gives the gradient, then fn's results
---@field customGradient fun(forward: function, backward: function): function
---@field autocast fun(dtype: "bfloat16"|"float16"|"float32", fn: function, ...: any): ...
