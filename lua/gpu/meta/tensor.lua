---@meta
-- Type annotations for tensors and their views.

---@alias gpu.Dtype "float32"|"float64"|"float16"|"bfloat16"|"int64"|"int32"|"uint8"

---@class gpu.Options
---@field dtype? gpu.Dtype "float32" by default
---@field device? gpu.Which the selected one by default
---@field pinned? boolean host memory that GPUs copy asynchronously

--- Sizes are numbers or one table. In place of options, a tensor to resize and fill may come first.
---@alias gpu.Constructor fun(...: integer|integer[]|gpu.Options|gpu.Tensor): gpu.Tensor
--- In place of options, a tensor to resize and fill may come first.
---@alias gpu.Sequence fun(...: number|gpu.Options|gpu.Tensor): gpu.Tensor
---@alias gpu.Filling fun(value: number|gpu.Tensor, ...: integer|integer[]|gpu.Options): gpu.Tensor
---@alias gpu.Sibling fun(...: integer|table|gpu.Tensor): gpu.Tensor
---@alias gpu.Squeezing fun(x: gpu.Tensor, ...: integer|gpu.Tensor): any
---@alias gpu.Reshaping fun(x: gpu.Tensor, ...: integer|integer[]|gpu.Tensor): gpu.Tensor
---@alias gpu.Conversion fun(x: gpu.Tensor): gpu.Tensor

--- What is both a function, `gpu.view(x, 2, 3)`, and a method, `x:view(2, 3)`.
---@class gpu.Shared
---@field zeros gpu.Constructor sizes... [, options]: a tensor of zeros
---@field ones gpu.Constructor sizes... [, options]: a tensor of ones
---@field rand gpu.Constructor sizes... [, options]: a tensor of uniform numbers from 0 up to 1
---@field randn gpu.Constructor sizes... [, options]: a tensor of standard normal numbers
---@field eye gpu.Constructor rows [, columns] [, options]: a matrix with ones on its diagonal
--- From, from + step and so on, up to and including `to`.
---@field range gpu.Sequence from, to [, step] [, options]:
--- `count` (100) evenly spaced numbers, with both ends.
---@field linspace gpu.Sequence from, to [, count] [, options]:
---@field logspace gpu.Sequence from, to [, count] [, options]: 10 to the power of `linspace`
--- A view with other sizes, one of which may be -1, where the strides allow it.
---@field view gpu.Reshaping x, sizes...:
---@field viewAs gpu.Reshaping x, y: a view with the sizes of y
--- A view that repeats dimensions of size 1, and adds leading ones; a size of -1 stays as it is.
---@field expand gpu.Reshaping x, sizes...:
---@field expandAs gpu.Reshaping x, y: a view that expands to the sizes of y
---@field reshape gpu.Reshaping x, sizes...: a copy with other sizes, one of which may be -1
---@field permute gpu.Reshaping x, dimensions...: a view with the dimensions in that order
---@field unsqueeze gpu.Reshaping x, dimension: a view with a new dimension of size 1 there
--- A view without that dimension of size 1, or without all of them; of a single element, the
--- number.
---@field squeeze gpu.Squeezing x [, dimension]:
---@field totable fun(x: gpu.Tensor): table the elements, as nested tables
---@field numel fun(x: gpu.Tensor): integer the number of elements

--- Tensors on a GPU or on the CPU.
---@class gpu: gpu.Shared
---@field _VERSION string of this module
---@field full gpu.Filling value, sizes... [, options]: a tensor filled with that value
--- Contracts tensors by an equation of NumPy's, such as "bid,bjd->bij"; a result with no letters is
--- a number.
---@field einsum fun(equation: string, ...: gpu.Tensor): any
---@field empty gpu.Constructor sizes... [, options]: a tensor with undefined contents
--- A tensor of the numbers in a nested table.
---@field tensor fun(values: table, options?: gpu.Options): gpu.Tensor
--- Copies each source to its target, in order and in few launches.
---@field copyEach fun(targets: gpu.Tensor[], sources: gpu.Tensor[]): gpu.Tensor[]
---@field isTensor fun(value: any): boolean whether the value is a tensor

--- A strided view of memory on one device. Positions and dimensions count from 1: `x[1]` is the
--- first row, and `x[{ {}, { 1, 2 } }]` the first two columns. Methods such as `x:add(y)` work in
--- place, while `gpu.add(x, y)` and `x + y` make a new tensor. `a * b` is the matrix product.
---@class gpu.Tensor: gpu.Shared
---@field [integer|table] any a slice, or a number
--- A tensor with the dtype and device of x: with undefined contents, or empty, or from a table of
--- values, or a view of another.
---@field new gpu.Sibling sizes...:
---@field clone gpu.Conversion a contiguous copy
---@field contiguous gpu.Conversion x itself if it is contiguous, and otherwise a copy that is
---@field cpu gpu.Conversion a copy on the CPU, or x itself if it is there
---@field float gpu.Conversion a float32 copy, or x itself if it is that
---@field double gpu.Conversion a float64 copy, or x itself if it is that
---@field half gpu.Conversion a float16 copy, or x itself if it is that
---@field long gpu.Conversion an int64 copy, or x itself if it is that
---@field int gpu.Conversion an int32 copy, or x itself if it is that
---@field byte gpu.Conversion a uint8 copy, or x itself if it is that
---@field storage gpu.Conversion a vector over all the memory that x views
---@field t gpu.Conversion a transposed view of a matrix
--- Gives x these sizes; its storage grows if it must, and keeps its contents.
---@field resize gpu.Reshaping x, sizes...:
---@field resizeAs gpu.Reshaping x, y: gives x the sizes of y
--- Makes x the same view as y, any view of y's storage, or empty.
---@field set gpu.Reshaping x [, y [, offset [, sizes [, strides]]]]:
--- A view of these ranges of the first dimensions. To subtract, use `csub`.
---@field sub gpu.Reshaping x, from1, to1 [, from2, to2...]:
---@field dim fun(x: gpu.Tensor): integer the number of dimensions
---@field nDimension fun(x: gpu.Tensor): integer the number of dimensions
---@field nElement fun(x: gpu.Tensor): integer the number of elements
---@field elementSize fun(x: gpu.Tensor): integer the bytes in an element
---@field storageOffset fun(x: gpu.Tensor): integer where it starts in its storage, from 1
---@field storageId fun(x: gpu.Tensor): integer a number that views of one storage share
--- Whether its elements lie in row-major order, with no gaps.
---@field isContiguous fun(x: gpu.Tensor): boolean
---@field isPinned fun(x: gpu.Tensor): boolean whether it is in pinned host memory
---@field isFreed fun(x: gpu.Tensor): boolean whether its memory has been freed
---@field isSameSizeAs fun(x: gpu.Tensor, y: gpu.Tensor): boolean whether both have the same sizes
--- Whether both are the same view of one storage.
---@field isSetTo fun(x: gpu.Tensor, y: gpu.Tensor): boolean
---@field isSize fun(x: gpu.Tensor, ...: integer|integer[]): boolean whether it has these sizes
---@field dtype fun(x: gpu.Tensor): gpu.Dtype the type of its elements
---@field device fun(x: gpu.Tensor): gpu.Device where it is
---@field pointer fun(x: gpu.Tensor): lightuserdata the address of its first element
--- Releases its memory now; any later use, through any view, is an error.
---@field free fun(x: gpu.Tensor)
---@field item fun(x: gpu.Tensor): number the number in a tensor of one element
---@field bytes fun(x: gpu.Tensor): string the elements' bytes, in row-major order
--- Copies the source into x, across dtypes and devices; it has as many elements, or expands.
---@field copy fun(x: gpu.Tensor, source: gpu.Tensor): gpu.Tensor
--- A copy with that dtype, or on that device, or both; x itself if nothing has to change.
---@field to fun(x: gpu.Tensor, target: gpu.Dtype|gpu.Which, dtype?: gpu.Dtype): gpu.Tensor
--- A copy on that device, or on the selected one; x itself if it is there.
---@field cuda fun(x: gpu.Tensor, which?: gpu.Which): gpu.Tensor
--- A copy with the model's dtype, or x itself if it has that.
---@field typeAs fun(x: gpu.Tensor, model: gpu.Tensor): gpu.Tensor
--- A view of `length` positions of dimension d.
---@field narrow fun(x: gpu.Tensor, d: integer, start: integer, length: integer): gpu.Tensor
--- A view of one slice of dimension d; from a vector, a number.
---@field select fun(x: gpu.Tensor, d: integer, position: integer): any
--- A view with these two dimensions swapped.
---@field transpose fun(x: gpu.Tensor, d1: integer, d2: integer): gpu.Tensor
--- A view of sliding windows along dimension d, as a new last dimension.
---@field unfold fun(x: gpu.Tensor, d: integer, size: integer, step: integer): gpu.Tensor
---@operator add(gpu.Tensor|number): gpu.Tensor
---@operator sub(gpu.Tensor|number): gpu.Tensor
---@operator mul(gpu.Tensor|number): gpu.Tensor
---@operator div(gpu.Tensor|number): gpu.Tensor
---@operator mod(gpu.Tensor|number): gpu.Tensor
---@operator pow(gpu.Tensor|number): gpu.Tensor
---@operator unm: gpu.Tensor
local Tensor = {}

--- The size of dimension d, or an array of all the sizes.
---@param d integer
---@return integer
---@overload fun(self: gpu.Tensor): integer[]
function Tensor:size(d) end

--- The step in elements along dimension d, or an array of all the steps.
---@param d integer
---@return integer
---@overload fun(self: gpu.Tensor): integer[]
function Tensor:stride(d) end

--- Replaces each element with what `fn` returns, unless that is nil.
---@param fn fun(x: number): number?
---@return gpu.Tensor
function Tensor:apply(fn) end

--- As `apply`, where `fn` also gets the matching element of y.
---@param y gpu.Tensor
---@param fn fun(x: number, y: number): number?
---@return gpu.Tensor
function Tensor:map(y, fn) end

--- As `apply`, where `fn` also gets the matching elements of y and z.
---@param y gpu.Tensor
---@param z gpu.Tensor
---@param fn fun(x: number, y: number, z: number): number?
---@return gpu.Tensor
function Tensor:map2(y, z, fn) end
