---@meta
-- Type annotations for linear algebra.

--- Linear algebra on float32 and float64 matrices. Dimensions before the last two are a batch.
---@class gpu.Linalg
local linalg = {}

--- The x for which a·x = b. A singular matrix is an error.
---@param a gpu.Tensor square
---@param b gpu.Tensor a vector, or a column for each problem
---@return gpu.Tensor x
function linalg.solve(a, b) end

--- The x for which a·x = b, where only a's lower triangle is read, or its upper.
---@param a gpu.Tensor square
---@param b gpu.Tensor a vector, or a column for each problem
---@param options? { upper?: boolean }
---@return gpu.Tensor x
function linalg.solveTriangular(a, b, options) end

--- The shortest x that brings a·x nearest to b, for a matrix of any shape and rank.
---@param a gpu.Tensor
---@param b gpu.Tensor a vector, or a column for each problem
---@param options? { rcond?: number } singular values up to this share of the largest count as 0
---@return gpu.Tensor x
function linalg.lstsq(a, b, options) end

--- The inverse. A singular matrix is an error.
---@param a gpu.Tensor square
---@return gpu.Tensor
function linalg.inverse(a) end

--- The lower triangular l for which a = l·lᵀ. Only a's lower triangle is read.
---@param a gpu.Tensor positive definite
---@return gpu.Tensor l
function linalg.cholesky(a) end

--- The thin factors of a = q·r.
---@param a gpu.Tensor
---@return gpu.Tensor q with orthonormal columns
---@return gpu.Tensor r upper triangular
function linalg.qr(a) end

--- The eigenvalues and eigenvectors of a symmetric matrix. Only its lower triangle is read.
---@param a gpu.Tensor square
---@return gpu.Tensor values ascending
---@return gpu.Tensor vectors as columns
function linalg.eigh(a) end

--- The thin singular value decomposition, a = u·diag(s)·vt.
---@param a gpu.Tensor
---@return gpu.Tensor u
---@return gpu.Tensor s descending
---@return gpu.Tensor vt
function linalg.svd(a) end

--- The determinant's sign and the logarithm of its magnitude: numbers, or tensors for a batch.
---@param a gpu.Tensor square
---@return number|gpu.Tensor sign
---@return number|gpu.Tensor log
function linalg.slogdet(a) end

--- The determinant: a number, or a tensor for a batch.
---@param a gpu.Tensor square
---@return number|gpu.Tensor
function linalg.det(a) end

---@class gpu
---@field linalg gpu.Linalg
