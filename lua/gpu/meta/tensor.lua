---@meta
-- Type annotations for tensors and their views.

---@alias gpu.Dtype "float32"|"float64"|"float16"|"bfloat16"|"int64"|"int32"|"uint8"

---@class gpu.Options
---@field dtype? gpu.Dtype
---@field device? gpu.Which
---@field pinned? boolean host memory that GPUs copy asynchronously

---@alias gpu.Constructor fun(...: integer|integer[]|gpu.Options|gpu.Tensor): gpu.Tensor
---@alias gpu.Sequence fun(...: number|gpu.Options|gpu.Tensor): gpu.Tensor
---@alias gpu.Reshaping fun(x: gpu.Tensor, ...: integer|integer[]|gpu.Tensor): gpu.Tensor
---@alias gpu.Conversion fun(x: gpu.Tensor): gpu.Tensor

--- What is both a function, `gpu.view(x, 2, 3)`, and a method, `x:view(2, 3)`.
---@class gpu.Shared
---@field zeros gpu.Constructor sizes, then options
---@field ones gpu.Constructor sizes, then options
---@field rand gpu.Constructor uniform from 0 to 1
---@field randn gpu.Constructor standard normal
---@field eye gpu.Constructor rows [, columns]
---@field range gpu.Sequence from, to [, step]
---@field linspace gpu.Sequence from, to [, count]
---@field logspace gpu.Sequence 10 to the power of `linspace`
---@field view gpu.Reshaping other sizes, one of which may be -1
---@field viewAs gpu.Reshaping
---@field expand gpu.Reshaping repeats dimensions of size 1
---@field expandAs gpu.Reshaping
---@field reshape gpu.Reshaping a copy with other sizes
---@field permute gpu.Reshaping dimensions in another order
---@field unsqueeze gpu.Reshaping adds a dimension of size 1
---@field squeeze fun(x: gpu.Tensor, ...: integer|gpu.Tensor): any drops dimensions of size 1
---@field totable fun(x: gpu.Tensor): table
---@field numel fun(x: gpu.Tensor): integer

---@class gpu: gpu.Shared
---@field _VERSION string
---@field full fun(value: number|gpu.Tensor, ...: any): gpu.Tensor value, sizes, then options
---@field einsum fun(equation: string, ...: gpu.Tensor): any
---@field empty gpu.Constructor undefined contents
---@field tensor fun(values: table, options?: gpu.Options): gpu.Tensor
---@field copyEach fun(targets: gpu.Tensor[], sources: gpu.Tensor[]): gpu.Tensor[] in order
---@field isTensor fun(value: any): boolean

--- A strided view of memory on one device.
---@class gpu.Tensor: gpu.Shared
---@field [integer|table] any a slice, or a number
---@field new fun(...: integer|table|gpu.Tensor): gpu.Tensor of the same dtype and device
---@field clone gpu.Conversion
---@field contiguous gpu.Conversion
---@field cpu gpu.Conversion
---@field float gpu.Conversion
---@field double gpu.Conversion
---@field half gpu.Conversion
---@field long gpu.Conversion
---@field int gpu.Conversion
---@field byte gpu.Conversion
---@field storage gpu.Conversion
---@field t gpu.Conversion
---@field resize gpu.Reshaping
---@field resizeAs gpu.Reshaping
---@field set gpu.Reshaping
---@field sub gpu.Reshaping
---@field dim fun(x: gpu.Tensor): integer
---@field nDimension fun(x: gpu.Tensor): integer
---@field nElement fun(x: gpu.Tensor): integer
---@field elementSize fun(x: gpu.Tensor): integer
---@field storageOffset fun(x: gpu.Tensor): integer
---@field storageId fun(x: gpu.Tensor): integer
---@field isContiguous fun(x: gpu.Tensor): boolean
---@field isPinned fun(x: gpu.Tensor): boolean
---@field isFreed fun(x: gpu.Tensor): boolean
---@field isSameSizeAs fun(x: gpu.Tensor, y: gpu.Tensor): boolean
---@field isSetTo fun(x: gpu.Tensor, y: gpu.Tensor): boolean
---@field isSize fun(x: gpu.Tensor, ...: integer|integer[]): boolean
---@field dtype fun(x: gpu.Tensor): gpu.Dtype
---@field device fun(x: gpu.Tensor): gpu.Device
---@field pointer fun(x: gpu.Tensor): lightuserdata
---@field free fun(x: gpu.Tensor) any later use, through any view, is an error
---@field item fun(x: gpu.Tensor): number the only element
---@field bytes fun(x: gpu.Tensor): string
---@field copy fun(x: gpu.Tensor, source: gpu.Tensor): gpu.Tensor across dtypes and devices
---@field to fun(x: gpu.Tensor, target: gpu.Dtype|gpu.Which, dtype?: gpu.Dtype): gpu.Tensor
---@field cuda fun(x: gpu.Tensor, which?: gpu.Which): gpu.Tensor
---@field typeAs fun(x: gpu.Tensor, model: gpu.Tensor): gpu.Tensor
---@field narrow fun(x: gpu.Tensor, d: integer, start: integer, length: integer): gpu.Tensor
---@field select fun(x: gpu.Tensor, d: integer, position: integer): any a slice, or a number
---@field transpose fun(x: gpu.Tensor, d1: integer, d2: integer): gpu.Tensor
---@field unfold fun(x: gpu.Tensor, d: integer, size: integer, step: integer): gpu.Tensor
---@operator add(gpu.Tensor|number): gpu.Tensor
---@operator sub(gpu.Tensor|number): gpu.Tensor
---@operator mul(gpu.Tensor|number): gpu.Tensor
---@operator div(gpu.Tensor|number): gpu.Tensor
---@operator mod(gpu.Tensor|number): gpu.Tensor
---@operator pow(gpu.Tensor|number): gpu.Tensor
---@operator unm: gpu.Tensor
local Tensor = {}

---@param d integer
---@return integer
---@overload fun(self: gpu.Tensor): integer[]
function Tensor:size(d) end

---@param d integer
---@return integer
---@overload fun(self: gpu.Tensor): integer[]
function Tensor:stride(d) end

--- Replaces each element with what `fn` returns, unless that is nil.
---@param fn fun(x: number): number?
---@return gpu.Tensor
function Tensor:apply(fn) end

---@param y gpu.Tensor
---@param fn fun(x: number, y: number): number?
---@return gpu.Tensor
function Tensor:map(y, fn) end

---@param y gpu.Tensor
---@param z gpu.Tensor
---@param fn fun(x: number, y: number, z: number): number?
---@return gpu.Tensor
function Tensor:map2(y, z, fn) end
