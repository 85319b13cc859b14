---@meta
-- Type annotations for matrix products.

---@class gpu.MatmulOptions
---@field out? gpu.Tensor
---@field alpha? number|gpu.Tensor scales the product
---@field beta? number|gpu.Tensor scales what `out` held
---@field precision? "full"|"tf32"
---@field dtype? gpu.Dtype the result's; "float32" widens that of 16-bit operands

---@alias gpu.Product fun(a: gpu.Tensor, b: gpu.Tensor, c?: gpu.Tensor): gpu.Tensor
---@alias gpu.AddedProduct fun(...: gpu.Tensor|number): gpu.Tensor

---@class gpu.Shared
---@field matmul fun(a: gpu.Tensor, b: gpu.Tensor, options?: gpu.MatmulOptions): gpu.Tensor
---@field mm gpu.Product two matrices
---@field mv gpu.Product a matrix and a vector
---@field ger gpu.Product the outer product
---@field bmm gpu.Product two batches
---@field addmm gpu.AddedProduct [beta,] [m,] [alpha,] a, b
---@field addmv gpu.AddedProduct [beta,] [m,] [alpha,] a, b
---@field addr gpu.AddedProduct [beta,] [m,] [alpha,] a, b
---@field baddbmm gpu.AddedProduct [beta,] [m,] [alpha,] a, b
---@field addbmm gpu.AddedProduct [beta,] [m,] [alpha,] a, b

---@class gpu
---@field matmulKernel fun(a: gpu.Tensor, b: gpu.Tensor, options?: gpu.MatmulOptions): string
