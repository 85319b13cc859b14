---@meta
-- Type annotations for gradients and autocast.

---@class gpu.Shared
---@field detach fun(x: gpu.Tensor): gpu.Tensor the same memory, as a constant

---@class gpu
--- Makes a function that gives the gradient of fn's first result with respect to its first
--- argument, which is a tensor or a table of them, and then fn's results.
---@field grad fun(fn: function): function
--- Makes a function that calls `forward`, and whose gradients are what `backward(g, result, ...)`
--- returns.
---@field customGradient fun(forward: function, backward: function): function
--- Calls fn with products, convolutions and attention in that dtype.
---@field autocast fun(dtype: "bfloat16"|"float16"|"float32", fn: function, ...: any): ...
