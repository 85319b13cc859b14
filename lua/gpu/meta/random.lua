---@meta
-- Type annotations for random numbers.

--- Fills a tensor that is given first; without one, gives a number.
---@alias gpu.Sampler fun(...: gpu.Tensor|number): any

---@class gpu.Tensor
---@field uniform fun(x: gpu.Tensor, from?: number, to?: number): gpu.Tensor
---@field normal fun(x: gpu.Tensor, mean?: number, deviation?: number): gpu.Tensor
---@field logNormal fun(x: gpu.Tensor, mean?: number, deviation?: number): gpu.Tensor
---@field exponential fun(x: gpu.Tensor, rate?: number): gpu.Tensor
---@field cauchy fun(x: gpu.Tensor, median?: number, scale?: number): gpu.Tensor
---@field bernoulli fun(x: gpu.Tensor, p?: number|gpu.Tensor): gpu.Tensor
---@field geometric fun(x: gpu.Tensor, p: number): gpu.Tensor
---@field random fun(x: gpu.Tensor, from?: integer, to?: integer): gpu.Tensor

---@class gpu
---@field uniform gpu.Sampler
---@field normal gpu.Sampler
---@field logNormal gpu.Sampler
---@field exponential gpu.Sampler
---@field cauchy gpu.Sampler
---@field bernoulli gpu.Sampler
---@field geometric gpu.Sampler
---@field random gpu.Sampler
---@field manualSeed fun(seed: integer) seeds every device, without starting any
---@field seed fun(): integer takes an unpredictable seed
---@field initialSeed fun(which?: gpu.Which): integer
---@field getRNGState fun(which?: gpu.Which): string
---@field setRNGState fun(state: string, which?: gpu.Which)
