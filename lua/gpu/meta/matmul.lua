---@meta
-- Type annotations for matrix products.

---@class gpu.MatmulOptions
---@field out? gpu.Tensor the tensor to write to
---@field alpha? number|gpu.Tensor scales the product
---@field beta? number|gpu.Tensor scales what `out` held
--- "tf32" lets a GPU round float32 operands to 11 bits; "full" by default
---@field precision? "full"|"tf32"
---@field dtype? gpu.Dtype the result's; "float32" widens that of 16-bit operands

--- Makes a new tensor. With one more tensor in front, as in `c:mm(a, b)`, it writes to that.
---@alias gpu.Product fun(a: gpu.Tensor, b: gpu.Tensor, c?: gpu.Tensor): gpu.Tensor
--- The function makes a new tensor. As a method, as in `m:addmm([alpha,] a, b)`, it works in place.
---@alias gpu.AddedProduct fun(...: gpu.Tensor|number): gpu.Tensor

---@class gpu.Shared
--- The matrix product, as `a * b`. A vector is a row on the left and a column on the right, and
--- dimensions before the last two are a batch.
---@field matmul fun(a: gpu.Tensor, b: gpu.Tensor, options?: gpu.MatmulOptions): gpu.Tensor
---@field mm gpu.Product a, b: the product of two matrices
---@field mv gpu.Product a, v: the product of a matrix and a vector
---@field ger gpu.Product u, v: the outer product of two vectors
---@field bmm gpu.Product a, b: the products of two batches of matrices
---@field addmm gpu.AddedProduct [beta,] m, [alpha,] a, b: beta·m + alpha·a·b, for matrices a and b
---@field addmv gpu.AddedProduct [beta,] m, [alpha,] a, v: beta·m + alpha·a·v, for a vector v
---@field addr gpu.AddedProduct [beta,] m, [alpha,] u, v: beta·m + alpha times the outer product
---@field baddbmm gpu.AddedProduct [beta,] m, [alpha,] a, b: beta·m + alpha·a·b, for batches
--- Beta·m + alpha times the sum of a batch's products.
---@field addbmm gpu.AddedProduct [beta,] m, [alpha,] a, b:

---@class gpu
--- Names the kernel that this product takes, without running it.
---@field matmulKernel fun(a: gpu.Tensor, b: gpu.Tensor, options?: gpu.MatmulOptions): string
