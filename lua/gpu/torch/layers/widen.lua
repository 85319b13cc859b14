-- Upcasting float16 for the layers of the Torch7 bridge.

---Sums and small constants do not fit float16, so such layers compute in float32.
---@param tensor gpu.Tensor
---@return gpu.Tensor the tensor itself if it is wide enough
return function(tensor) return tensor:dtype() == "float16" and tensor:to "float32" or tensor end
